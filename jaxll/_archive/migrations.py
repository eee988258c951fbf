"""Chains of steps that bring stored data up to date. Each chain lives beside what it describes.

A step turns one version into the next, and is never changed or removed once released.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from jaxll import __version__
from jaxll._archive.files import PathLike, read_archive, write_archive

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]
Parts = dict[str, Any]
_Class = TypeVar("_Class", bound=type)

# No field can have this name.
_REVISION = "#revision"


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file. `steps[n]` turns the contents of version n + 1 into those of n + 2."""

    kind: str
    steps: tuple[Callable[[Header, Arrays], tuple[Header, Arrays]], ...] = ()

    @property
    def version(self) -> int:
        return len(self.steps) + 1

    def write(
        self,
        path: PathLike,
        header: Mapping[str, Any],
        arrays: Mapping[str, Any],
        *,
        tidy: bool = True,
    ) -> None:
        write_archive(
            path, kind=self.kind, version=self.version, header=header, arrays=arrays, tidy=tidy
        )

    def read(self, path: PathLike) -> tuple[Header, Arrays]:
        """The contents in today's layout. The header's `version` stays that of the file."""
        header, arrays = read_archive(path, kind=self.kind, version=self.version)
        for step in self.steps[header["version"] - 1 :]:
            try:
                header, arrays = step(header, arrays)
            except KeyError as error:
                raise ValueError(f"{path} is damaged: it has no {error}") from None
        return header, arrays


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
    """What to store among the parts of an object, so that `brought_up_to_date` knows their age."""
    steps = getattr(kind, "_stored_steps", ())
    return {_REVISION: len(steps)} if steps else {}


def brought_up_to_date(kind: type, parts: Parts) -> Parts:
    """The stored parts of an object of this class, after the steps that they have not had."""
    steps, parts = getattr(kind, "_stored_steps", ()), dict(parts)
    done = int(parts.pop(_REVISION, 0))
    if done > len(steps):
        raise ValueError(
            f"{kind.__name__} was stored in a newer form than jaxll {__version__} knows; upgrade"
        )
    for step in steps[done:]:
        parts = step(parts)
    return parts | revision_of(kind)
