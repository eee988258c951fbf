"""The labels of a result's axes: finding them, and writing them for a reader."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxll._results.text import joined

Labels = Mapping[str, tuple[Any, ...]] | Iterable[tuple[str, tuple[Any, ...]]]
Place = frozenset[tuple[str, Hashable]]
"""A cell's label on each axis. It does not depend on the order of the axes or of their labels."""
Renaming = Mapping[Any, str] | None

_NAMED = ("learner", "env", "pair", "expert", "representation", "part")


class Axes(dict[str, tuple[Any, ...]]):
    """The labels along each axis, by its name. A cell's *position* is its flat index."""

    def __init__(self, labels: Labels = (), ranks: Mapping[Hashable, int] | None = None) -> None:
        super().__init__(labels)
        # Where each learner stood before any selection, so that it keeps its colour.
        self.ranks = ranks or {label: n for n, label in enumerate(self.get("learner", ()))}

    @classmethod
    def from_json(cls, pairs: Iterable[Sequence[Any]]) -> "Axes":
        return cls((name, plain_label(labels)) for name, labels in pairs)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def places(self) -> Iterator[Place]:
        """Yield the place of each cell, in the order of the positions."""
        choices = ([(name, label) for label in labels] for name, labels in self.items())
        return map(frozenset, itertools.product(*choices))

    def text(self, position: int) -> str:
        """Name the cell at a position, for a message."""
        return cell_text(self, np.unravel_index(position, self.shape)) if self else "this study"

    def narrowed(self, name: str, wanted: object) -> tuple["Axes", tuple[Any, ...]]:
        """Select labels of one axis, and return the axes that remain and the index for arrays."""
        index = find_labels(name, self[name], wanted)
        kept, ranks = tuple(self[name][at] for at in np.atleast_1d(index)), self.ranks
        if name == "learner":
            ranks = {label: ranks[label] for label in kept if label in ranks}
        axes, before = Axes({**self, name: kept}, ranks), (slice(None),) * list(self).index(name)
        return axes.without(name) if isinstance(index, int) else axes, (*before, index)

    def without(self, *names: str) -> "Axes":
        return Axes({name: self[name] for name in self if name not in names}, self.ranks)

    def columns(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """List the labels of each entry of a flattened array whose first axes are these."""
        grids = np.indices(shape, sparse=True)
        return {
            name: np.broadcast_to(label_array(labels)[grid], shape).ravel()
            for (name, labels), grid in zip(self.items(), grids, strict=False)
        }


class Pair(str):
    """The label "a - b", which keeps a and b so that each can be renamed."""

    parts: tuple[Hashable, Hashable]

    @classmethod
    def of(cls, first: Hashable, second: Hashable) -> Self:
        pair = cls(f"{label_text(first)} - {label_text(second)}")
        pair.parts = (first, second)
        return pair


class Captions(dict[Hashable, str]):
    """The names that the user gave in `labels=` to labels, axes and fields."""

    def __init__(self, renaming: Renaming = None) -> None:
        names = {} if renaming is None else renaming
        if not (isinstance(names, Mapping) and all(isinstance(n, str) for n in names.values())):
            example = {"env.tau": "delay"}
            raise ValueError(f"labels must map names to strings, as in {example}, got {names!r}")
        super().__init__(names)

    def label(self, label: Hashable) -> str:
        if isinstance(label, Pair):
            return self.get(label, joined(" - ", *map(self.label, label.parts)))
        return self.get(label, label_text(label))

    def axis(self, name: str, *, short: bool = False) -> str:
        """Caption an axis, which goes by its path or by the end of it."""
        end = name.rpartition(".")[2]
        return self.get(name, self.get(end, end if short else name))

    def cell(self, labels: Iterable[tuple[str, Hashable]]) -> str:
        """Write (axis, label) pairs as in "squint, gap = 0.1". A name needs no axis."""
        parts = []
        for axis, label in labels:
            title = "" if axis in _NAMED and isinstance(label, str) else self.axis(axis, short=True)
            parts.append(joined(" = ", title, self.label(label)))
        return joined(", ", *parts)


def plain_label(label: object) -> Any:
    """Make a label hashable and safe in JSON: a scalar, a string or nested tuples."""
    if isinstance(label, np.ndarray) and label.ndim == 1 and label.dtype.kind == "i":
        return tuple(label.tolist())  # every result's `save_at` comes through here
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(plain_label(item) for item in label)
    is_scalar = label is None or isinstance(label, str | int | float)
    return label if is_scalar else " ".join(repr(label).split())


def is_number(label: object) -> bool:
    return isinstance(label, int | float) and not isinstance(label, bool)


def label_text(label: object) -> str:
    if isinstance(label, tuple):
        return f"[{', '.join(map(label_text, label))}]"
    if isinstance(label, str):  # which may be `Math`
        return label
    return f"{label:.7g}" if isinstance(label, float) else str(label)


def label_array(labels: Sequence[object]) -> np.ndarray:
    """Give one entry for each label: numbers if they all are, and text otherwise."""
    if all(map(is_number, labels)):
        return np.array(labels)
    return np.array([str(label_text(label)) for label in labels], dtype=object)


def listed(labels: Sequence[object], limit: int = 8) -> str:
    shown = labels if len(labels) <= limit else [*labels[: limit - 2], "...", labels[-1]]
    return ", ".join(map(label_text, shown))


def cell_text(axes: Mapping[str, Sequence[object]], index: Sequence[Any]) -> str:
    """Name a cell in a message, as in "learner = squint, env.gap = 0.1"."""
    places = zip(axes.items(), index, strict=True)
    return ", ".join(f"{name} = {label_text(labels[at])}" for (name, labels), at in places)


def common_row(array: np.ndarray) -> np.ndarray:
    """Return the one row, such as `save_at`, that all cells share; or else the whole array."""
    rows = array.reshape(-1, array.shape[-1])
    return rows[0] if len(rows) and (rows == rows[0]).all() else array


def find_axis(name: str, names: Iterable[str]) -> str:
    """Find an axis by its name, or by the end of its path: `scale` finds `learner.scale`."""
    names = list(names)
    found = [name] if name in names else [path for path in names if path.endswith(f".{name}")]
    if len(found) != 1:
        problem = f"{name!r} could be several axes" if found else f"there is no axis {name!r}"
        raise ValueError(f"{problem}; the choices are: {', '.join(found or names) or 'none'}")
    return found[0]


def find_labels(axis: str, labels: Sequence[Any], wanted: object) -> int | np.ndarray:
    """Find one position for a label, or several for a list or a slice, which keeps both ends."""
    positions = {label: position for position, label in enumerate(labels)}

    def snapped(label: Any) -> Any:
        return label if label in positions else _nearby(label, labels)

    def find(label: object) -> int:
        if (label := snapped(label)) not in positions:
            raise ValueError(f"{axis} has no label {label!r}; its labels are: {listed(labels)}")
        return positions[label]

    if isinstance(wanted, slice):
        if wanted.step is not None or not all(map(is_number, labels)):
            raise ValueError(f"a slice of {axis} needs numeric labels, and takes no step")
        low = -math.inf if wanted.start is None else snapped(plain_label(wanted.start))
        high = math.inf if wanted.stop is None else snapped(plain_label(wanted.stop))
        found = [position for position, label in enumerate(labels) if low <= label <= high]
    else:
        wanted = plain_label(list(wanted) if isinstance(wanted, range) else wanted)
        if not isinstance(wanted, tuple) or wanted in positions:
            return find(wanted)
        found = [*map(find, wanted)]
    if not found:
        raise ValueError(f"nothing of {axis} is selected; its labels are: {listed(labels)}")
    if len(set(found)) < len(found):
        raise ValueError(f"the selection of {axis} repeats a label")
    return np.array(found)


def _nearby(wanted: Any, labels: Sequence[object]) -> Any:
    """Return the float label that differs from `wanted` by float32 rounding, or else `wanted`."""
    floats = [label for label in labels if isinstance(label, float) and math.isfinite(label)]
    if not floats or not is_number(wanted):
        return wanted
    nearest, *others = sorted(floats, key=lambda label: abs(label - wanted))
    # The 0 in the middle of a range is off by the rounding of its neighbours.
    slack = 1e-6 * abs(others[0]) if wanted == 0 and min(floats) < 0 < max(floats) else 0.0
    return nearest if math.isclose(nearest, wanted, rel_tol=1e-6, abs_tol=slack) else wanted
