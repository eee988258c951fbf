"""The one stored form: an npz file with a JSON header, written atomically and without pickle."""

import contextlib
import errno
import functools
import io
import json
import os
import shutil
import stat
import time
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxll import __version__
from jaxll._archive.leftovers import remove_leftovers, temporary_name

PathLike = str | os.PathLike[str]

_HEADER = "header"
_PREFIX = "jaxll."
_RENAME_SECONDS = 5
# What zipfile and NumPy raise on bytes that are cut short or changed.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


@contextlib.contextmanager
def atomic_file(path: PathLike, *, tidy: bool = True) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` once it is whole and on the disk, or not at all.

    A file that is replaced keeps its permissions. A pipe, a device or an open descriptor such as
    `/dev/stdout` is not replaced: it receives the bytes once they are all there.
    With `tidy`, what killed saves left in the folder is removed first, which lists the folder.
    """
    target = Path(path).expanduser()
    try:
        with _streaming(target) if _is_stream(target) else _replacing(target, tidy) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def is_taken(path: PathLike) -> bool:
    """Whether writing to `path` would replace something."""
    target = Path(path).expanduser()
    return os.path.lexists(target) and not _is_stream(target)


def _is_stream(path: Path) -> bool:
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """N, if `path` leads to /dev/fd/N. That may be a plain file, which a shell holds open."""
    if not path.exists():
        return None
    while os.path.realpath(path.parent) != os.path.realpath("/dev/fd"):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


@contextlib.contextmanager
def _streaming(path: Path) -> Iterator[IO[bytes]]:
    whole = io.BytesIO()  # an archive's writer seeks, which a stream cannot follow
    yield whole
    descriptor = _descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        stream.write(whole.getvalue())


@contextlib.contextmanager
def _replacing(path: Path, tidy: bool) -> Iterator[IO[bytes]]:
    target = Path(os.path.realpath(path))
    if tidy:
        remove_leftovers(target.parent)
    temporary = target.with_name(temporary_name())
    is_new = not target.is_file()
    if not (is_new or os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "is read-only")
    opener = functools.partial(os.open, mode=0o666 if is_new else 0o600)
    try:
        with open(temporary, "xb", opener=opener) as file:
            yield file
            file.flush()
            if not is_new:
                _copy_permissions(target, temporary)
            os.fsync(file.fileno())
        _rename(temporary, target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    _sync_folder(target.parent)


def _rename(temporary: Path, target: Path) -> None:
    """Windows replaces no file while a reader or a virus scanner has it open, so wait for those."""
    deadline = time.monotonic() + _RENAME_SECONDS
    while True:
        try:
            return os.replace(temporary, target)
        except PermissionError as error:
            if time.monotonic() > deadline:
                why = "cannot be replaced; if another program has it open, close it there"
                raise PermissionError(error.errno, why) from None
            time.sleep(0.05)


def _copy_permissions(source: Path, copy: Path) -> None:
    old = source.stat()
    # Only root may give a file away, and some file systems have neither owners nor modes.
    for owner in ((-1, old.st_gid), (old.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(copy, *owner)
    with contextlib.suppress(OSError):
        shutil.copystat(source, copy)  # with any access control list
        os.utime(copy)
        if copy.stat().st_gid != old.st_gid:
            copy.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)


def write_archive(
    path: PathLike,
    *,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, Any],
    tidy: bool = True,
) -> None:
    """Store `arrays` at exactly `path`. The header gains `format`, `version` and `written_by`."""
    stored: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in stored.items():
        if name == _HEADER or array.dtype.kind not in "biufcSU":
            raise ValueError(f"the array {name!r} of type {array.dtype} cannot be stored")
    own = {"format": _PREFIX + kind, "version": version, "written_by": __version__}
    stored[_HEADER] = np.array(json.dumps({**header, **own}).encode())
    with atomic_file(path, tidy=tidy) as file:
        np.savez(file, **stored)


def read_archive(
    path: PathLike, *, kind: str, version: int, header_only: bool = False
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a file of this `kind`, in any format up to `version`.

    A file that is damaged, foreign or newer raises ValueError; one that cannot be opened, OSError.
    """
    with Path(path).expanduser().open("rb") as file:
        with _refusing_damage(path, kind):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            has_header = _HEADER in archive.files
            header = json.loads(np.asarray(archive[_HEADER]).item()) if has_header else None
        _check_header(header, path, kind, version)
        assert header is not None
        if header_only:
            return header, {}
        with _refusing_damage(path, kind):
            # NumPy stops where an array's own header says it ends, which can skip the checksum.
            if broken := zipfile.ZipFile(file).testzip():
                raise ValueError(f"the checksum of {broken} is wrong")
            return header, {name: archive[name] for name in archive.files if name != _HEADER}


def _check_header(header: Any, path: PathLike, kind: str, version: int) -> None:
    found = header.get("format") if isinstance(header, dict) else None
    if not (isinstance(found, str) and found.startswith(_PREFIX)):
        raise ValueError(f"{path} is not a jaxll {kind}: it has no jaxll header")
    if found != _PREFIX + kind:
        raise ValueError(f"{path} is a jaxll {found.removeprefix(_PREFIX)}, not a {kind}")
    if not isinstance(header.get("version"), int) or header["version"] < 1:
        raise ValueError(f"{path} is damaged: its header has no valid format version")
    if header["version"] > version:
        raise ValueError(
            f"{path} is a {kind} in the newer format version {header['version']}, but jaxll "
            f"{__version__} reads up to version {version}; upgrade jaxll to open it"
        )


@contextlib.contextmanager
def _refusing_damage(path: PathLike, kind: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a jaxll {kind}: {error}") from None


def _sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows and some network file systems cannot sync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
