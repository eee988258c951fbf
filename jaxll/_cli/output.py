"""What a command writes: notes, and files, never over one unasked or beside another command."""

import contextlib
import errno
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from jaxll._archive.files import is_taken
from jaxll._results.text import one_line

_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)

RESULT = "result.npz"
TABLES = ("summary.csv", "summary.md", "summary.tex", "curves.csv", "differences.csv")
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
IMAGE_TYPES = ("png", "pdf")
_FIGURES = ("regret", "split", "weights", "sweep", "heatmap", "differences")
REPORT = (RESULT, *TABLES, *(f"{name}.{kind}" for name in _FIGURES for kind in IMAGE_TYPES))
"""Every file that the report of a run can have."""


def note(message: Warning | str, *_: object, **__: object) -> None:
    """Tell the user something on stderr. This also stands in for `warnings.showwarning`."""
    with contextlib.suppress(OSError):  # a closed terminal must not end a long run
        print(f"jaxll: note: {one_line(message)}", file=sys.stderr)


def show(notes: Iterable[str], text: str) -> None:
    for line in notes:
        note(line)
    print(text, flush=True)


@contextlib.contextmanager
def reserved(
    folder: Path, names: Sequence[str], *, overwrite: bool, option: str = "--out"
) -> Iterator[None]:
    """Check that these files are free, make the folder, and stop any other command that wants them.

    A folder that cannot be written to fails here, before a long run and not after it. A killed
    command's locks end with it.
    """
    import filelock

    check_free(folder, names, overwrite=overwrite)
    with contextlib.ExitStack() as stack:
        for made in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
            made.mkdir(exist_ok=True)
            stack.callback(_attempt, made.rmdir)  # which removes it only if it is still empty
        for name in [RESULT] if RESULT in names else names:  # it stands for its whole report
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
    note(f"{taken} appeared in {folder} during the run")
    (inner := folder / f"run-{uuid.uuid4().hex[:8]}").mkdir()
    return inner


def _taken(folder: Path, names: Iterable[str]) -> str:
    return ", ".join(name for name in names if is_taken(folder / name))


def _attempt(removal: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        removal()
