"""Where a command may write: over no file unasked, and not while another command writes there."""

import contextlib
import errno
import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)


def claim(folder: Path, names: Iterable[str], *, overwrite: bool) -> None:
    """Fail before a long run, and not after it, if its files could not be written."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, but {folder} is a file")
    if not overwrite and (taken := _taken(folder, names)):
        raise ValueError(
            f"{folder} already has {', '.join(taken)}; choose another --out, or pass --overwrite"
        )
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise PermissionError(errno.EACCES, "is not a folder that can be written to", str(nearest))


@contextlib.contextmanager
def reserved(folder: Path, names: Iterable[str], *, option: str = "--out") -> Iterator[None]:
    """Stop any other command that wants these files. A killed command's locks end with it."""
    import filelock

    with contextlib.ExitStack() as stack:
        for made in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            made.mkdir(exist_ok=True)
            stack.callback(_attempt, made.rmdir)  # which removes it only if it is still empty
        for name in names:
            lock = folder / f".{name}.lock"
            try:
                stack.enter_context(filelock.FileLock(lock, timeout=0))
            except filelock.Timeout:
                raise ValueError(
                    f"another command is writing {folder / name}; choose another {option}"
                ) from None
            except (OSError, NotImplementedError) as error:
                # Some network file systems have no locks. filelock reports ENOSYS in its own way.
                if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                    raise
            stack.callback(_attempt, lock.unlink)  # Windows refuses; there, filelock does it
        yield


def still_free(folder: Path, names: Iterable[str], *, overwrite: bool) -> Path:
    """Return `folder`, or a new one inside it if another program wrote there during the run."""
    if overwrite or not (taken := _taken(folder, names)):
        return folder
    warnings.warn(f"{', '.join(taken)} appeared in {folder} during the run", stacklevel=1)
    (inner := folder / f"run-{uuid.uuid4().hex[:8]}").mkdir()
    return inner


def _taken(folder: Path, names: Iterable[str]) -> list[str]:
    from jaxll._archive.files import is_taken

    return [name for name in names if is_taken(folder / name)]


def _attempt(removal: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        removal()
