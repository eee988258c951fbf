"""What the readers of binary formats share: opening one, and choosing among its parts."""

import contextlib
import importlib.util
import zipfile
from collections.abc import Iterator
from pathlib import Path

from jaxll.data._tables.sheet import name_key


@contextlib.contextmanager
def as_format(name: str, kind: str) -> Iterator[None]:
    """Name the file in whatever a format's library says about damage."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl alone raises TypeError, IndexError and SyntaxError
        raise ValueError(f"{name}: cannot be read as {kind}: {error}") from None


def require(module: str, name: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{name}: reading this format needs {module}: pip install {module}")


def unpacked_size(path: Path, name: str, kind: str) -> int:
    with as_format(name, kind), zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def choose(options: list[str], wanted: str | None, name: str, kind: str) -> str:
    found = [own for own in options if wanted is None or name_key(own) == name_key(wanted)]
    if len(found) == 1:
        return found[0]
    if not options:
        raise ValueError(f"{name}: no {kind} has rows of numbers")
    problem = f"several {kind}s hold numbers" if found else f"no {kind} {wanted!r} holds numbers"
    raise ValueError(f"{name}: {problem}; set sheet to one of {', '.join(map(repr, options))}")
