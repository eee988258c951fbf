"""The one stored form, an npz file with a JSON header, and the steps that bring it up to date.

A step turns one version into the next, and is never changed or removed once released. Each chain
of steps lives beside what it describes.
"""

import contextlib
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxll import __version__
from jaxll._archive.files import PathLike, atomic_file

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]
Parts = dict[str, Any]
_Class = TypeVar("_Class", bound=type)

# No field can have this name.
_REVISION = "#revision"


class Format(NamedTuple):
    """A kind of file. `steps[n]` turns the contents of version n + 1 into those of n + 2."""

    kind: str
    steps: tuple[Callable[[Header, Arrays], tuple[Header, Arrays]], ...] = ()

    @property
    def version(self) -> int:
        return len(self.steps) + 1

    def write(
        self, path: PathLike, header: Header, arrays: Mapping[str, ArrayLike], *, tidy: bool = True
    ) -> None:
        """Store `arrays` at exactly `path`, atomically and without pickle."""
        stored: dict[str, Any] = {name: np.asarray(array) for name, array in arrays.items()}
        for name, array in stored.items():
            if name == "header" or array.dtype.kind not in "biufcSU":
                raise ValueError(f"the array {name!r} of type {array.dtype} cannot be stored")
        own = {"format": f"jaxll.{self.kind}", "version": self.version, "written_by": __version__}
        with atomic_file(path, tidy=tidy) as file:
            np.savez(file, **stored, header=np.array(json.dumps(header | own).encode()))

    def read(self, path: PathLike, *, header_only: bool = False) -> tuple[Header, Arrays]:
        """Return the contents in today's layout. The header's `version` stays that of the file.

        With `header_only`, a file that needs no step is not read further. A file that is damaged,
        foreign or newer raises ValueError; one that cannot be opened, OSError.
        """
        with Path(path).expanduser().open("rb") as file:
            with self._refusing_damage(path):
                archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
                header = json.loads(archive["header"].item()) if "header" in archive else {}
                found, version = str(header.get("format")), header.get("version", 0)
            self._check(path, found, version)
            if header_only and version == self.version:
                return header, {}
            with self._refusing_damage(path):
                # NumPy stops where an array's own header says it ends, which can skip the checksum.
                if broken := zipfile.ZipFile(file).testzip():
                    raise ValueError(f"the checksum of {broken} is wrong")
                arrays = {name: archive[name] for name in archive.files if name != "header"}
        with blaming(path, "cannot be brought up to date"):
            for step in self.steps[version - 1 :]:
                header, arrays = step(header, arrays)
        return header, arrays

    def _check(self, path: PathLike, found: str, version: object) -> None:
        if not found.startswith("jaxll."):
            raise ValueError(f"{path} is not a jaxll {self.kind}: it has no jaxll header")
        if found != f"jaxll.{self.kind}":
            raise ValueError(f"{path} is a {found.replace('.', ' ', 1)}, not a {self.kind}")
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"{path} is damaged: its header has no valid format version")
        if version > self.version:
            raise ValueError(
                f"{path} is a {self.kind} in the newer format version {version}, but jaxll "
                f"{__version__} reads up to version {self.version}; upgrade jaxll to open it"
            )

    @contextlib.contextmanager
    def _refusing_damage(self, path: PathLike) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise many kinds on changed bytes
            raise ValueError(f"{path} is damaged, or is not a jaxll {self.kind}: {error}") from None


@contextlib.contextmanager
def blaming(name: object, verdict: str = "is damaged") -> Iterator[None]:
    """Blame a file for what goes wrong with its contents, unless the error already names it."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{name} is damaged: it has no {error}") from None
    except (IndexError, TypeError, ValueError) as error:
        is_named = str(error).startswith(f"{name} ")
        raise ValueError(str(error) if is_named else f"{name} {verdict}: {error}") from None


def revised(*steps: Callable[[Parts], Parts]) -> Callable[[_Class], _Class]:
    """Mark a class whose stored parts have changed, with a step for each change, oldest first.

    On a learner or an environment, a step maps the fields by name, as `describe` gives them. A
    new field needs no step if its default is the old behaviour.

    On the class of a state, a step maps the arrays by their path within it, such as
    `"regret._recent"`; a state that was one array has the path `""`. Inside a wrapper the arrays
    may have leading axes. A step passes on the entries that it does not know.
    """

    def mark(kind: _Class) -> _Class:
        kind._stored_steps = steps  # type: ignore[attr-defined]
        return kind

    return mark


def revision_of(kind: type) -> dict[str, int]:
    """Return what to store among the parts of an object to tell their age."""
    steps = getattr(kind, "_stored_steps", ())
    return {_REVISION: len(steps)} if steps else {}


def brought_up_to_date(kind: type, parts: Parts) -> Parts:
    """Return an object's stored parts, after the steps that they have not had."""
    steps, parts = getattr(kind, "_stored_steps", ()), dict(parts)
    done = int(parts.pop(_REVISION, 0))
    if done > len(steps):
        raise ValueError(
            f"{kind.__name__} was stored in a newer form than jaxll {__version__} knows; upgrade"
        )
    for step in steps[done:]:
        parts = step(parts)
    return parts | revision_of(kind)
