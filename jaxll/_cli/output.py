"""Where a command may write: over no file unasked, and not while another command writes there."""

import contextlib
import errno
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)

RESULT = "result.npz"
TABLES = ("summary.csv", "summary.md", "summary.tex", "curves.csv", "differences.csv")
IMAGE_TYPES = ("png", "pdf")
_FIGURES = ("regret", "split", "weights", "sweep", "heatmap", "differences")
REPORT = (RESULT, *TABLES, *(f"{name}.{kind}" for name in _FIGURES for kind in IMAGE_TYPES))
"""Every file that the report of a run can have."""


@contextlib.contextmanager
def reserved(folder: Path, names: Iterable[str], *, option: str = "--out") -> Iterator[None]:
    """Make the folder, and stop any other command that wants these files in it.

    A folder that cannot be written to fails here, before a long run and not after it. A killed
    command's locks end with it.
    """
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
                problem = f"another command is writing {folder / name}"
                raise ValueError(f"{problem}; choose another {option}") from None
            except (OSError, NotImplementedError) as error:
                # Some network file systems have no locks. filelock reports ENOSYS in its own way.
                if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                    raise
            stack.callback(_attempt, lock.unlink)  # Windows refuses; there, filelock does it
        yield


def check_free(folder: Path, names: Iterable[str], *, overwrite: bool) -> None:
    if folder.is_file():
        raise ValueError(f"--out must be a folder, but {folder} is a file")
    if not overwrite and (taken := _taken(folder, names)):
        raise ValueError(f"{folder} already has {taken}; choose another --out, or pass --overwrite")


def still_free(folder: Path, names: Iterable[str], *, overwrite: bool) -> Path:
    """Return `folder`, or a new one inside it if another program wrote there during the run."""
    if overwrite or not (taken := _taken(folder, names)):
        return folder
    warnings.warn(f"{taken} appeared in {folder} during the run", stacklevel=1)
    (inner := folder / f"run-{uuid.uuid4().hex[:8]}").mkdir()
    return inner


def _taken(folder: Path, names: Iterable[str]) -> str:
    from jaxll._archive.files import is_taken

    return ", ".join(name for name in names if is_taken(folder / name))


def _attempt(removal: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        removal()
