"""JAX's persistent compilation cache, for the command line."""

import atexit
import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
from jax._src import compilation_cache

MAX_BYTES = 256 * 2**20


def use_compilation_cache(folder: Path | str | None) -> None:
    """Keep compiled programs under `folder`, or $JAXLL_CACHE, or the user's cache folder.

    This sets global flags, so only commands call it. JAX's own settings come before the default.
    """
    if not jax.config.values["jax_enable_compilation_cache"]:
        return
    folder = folder or os.environ.get("JAXLL_CACHE")
    if folder:
        programs = _private_folder(Path(folder).expanduser())
    elif jax.config.values["jax_compilation_cache_dir"]:
        return
    else:
        try:
            home = Path(os.environ.get("XDG_CACHE_HOME", ""))
            home = home if home.is_absolute() else Path.home() / ".cache"
            programs = _private_folder(home / "jaxll")
        except (OSError, RuntimeError):
            return  # no home that can be written to, which only costs time
    jax.config.update("jax_compilation_cache_dir", str(programs))
    # By default JAX keeps only what took a second to compile, which leaves out small studies.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    # JAX compiles afresh if the disk is full, or another command is still writing an entry.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    read = compilation_cache.get_executable_and_time
    compilation_cache.get_executable_and_time = functools.partial(_read_or_delete, read, programs)  # type: ignore[assignment]
    # JAX's own limit locks the folder and reads all of it for each program that it stores.
    # A command that was killed did not trim, so the next does it first.
    trim(programs)
    atexit.register(trim, programs)


def _read_or_delete(read: Callable[..., object], folder: Path, key: str, *rest: object) -> object:
    """JAX never writes over an entry, so one that a kill cut short would miss for good."""
    try:
        return read(key, *rest)
    except Exception:
        with contextlib.suppress(OSError):
            (folder / f"{key}-cache").unlink()
        raise


def _private_folder(parent: Path) -> Path:
    """The cache holds machine code, and the constants of the programs: nobody else may touch it."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    parent.mkdir(0o700, parents=True, exist_ok=True)
    (folder := parent / f"programs-{user}").mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    is_open = os.name == "posix" and status.st_mode & 0o077
    if is_open or folder.is_symlink() or status.st_uid != user:
        raise PermissionError(f"the cache {folder} is open to other users; choose another")
    return folder


def trim(folder: Path) -> None:
    """Delete what was used longest ago, down to `MAX_BYTES`, and what a full disk left empty."""
    entries = []
    for path in (*folder.glob("*-cache"), *folder.glob("*-kernel")):
        with contextlib.suppress(OSError):  # another command may be trimming too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    kept = 0
    for _, size, path in sorted(entries, reverse=True):
        kept += size
        if kept > MAX_BYTES or size == 0:
            with contextlib.suppress(OSError):
                path.unlink()
