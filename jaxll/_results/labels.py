"""The labels of a result's axes."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Axis = tuple[str, tuple[Any, ...]]
Place = frozenset[tuple[str, Hashable]]
"""A cell's label on each axis. It does not depend on the order of the axes or of their labels."""


class Axes(dict[str, tuple[Any, ...]]):
    """The labels along each axis, by its name. A cell's *position* is its flat index."""

    def __init__(
        self,
        labels: Mapping[str, tuple[Any, ...]] | Iterable[Axis] = (),
        ranks: Mapping[Hashable, int] | None = None,
    ) -> None:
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

    def narrowed(self, name: str, index: int | list[int]) -> "Axes":
        """Index one axis. A single position drops it."""
        kept, ranks = tuple(self[name][at] for at in np.atleast_1d(index)), self.ranks
        if name == "learner":
            ranks = {label: ranks[label] for label in kept if label in ranks}
        axes = Axes({**self, name: kept}, ranks)
        return axes.without(name) if isinstance(index, int) else axes

    def without(self, name: str) -> "Axes":
        return Axes({other: self[other] for other in self if other != name}, self.ranks)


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
    return f"{label:.7g}" if isinstance(label, float) else str(label)


def listed(labels: Sequence[object], limit: int = 8) -> str:
    shown = labels if len(labels) <= limit else [*labels[: limit - 2], "...", labels[-1]]
    return ", ".join(map(label_text, shown))


def cell_text(axes: Mapping[str, Sequence[object]], index: Sequence[Any]) -> str:
    """Name a cell in a message, as in "learner = squint, env.gap = 0.1"."""
    places = zip(axes.items(), index, strict=True)
    return ", ".join(f"{name} = {label_text(labels[at])}" for (name, labels), at in places)


def find_axis(name: str, names: Iterable[str]) -> str:
    """Find an axis by its name, or by the end of its path: `scale` finds `learner.scale`."""
    names = list(names)
    found = [name] if name in names else [path for path in names if path.endswith(f".{name}")]
    if len(found) != 1:
        problem = f"{name!r} could be several axes" if found else f"there is no axis {name!r}"
        raise ValueError(f"{problem}; the choices are: {', '.join(found or names) or 'none'}")
    return found[0]


def find_label(axis: str, labels: Sequence[object], wanted: object) -> int:
    """Return the position of a label. A float may be off by float32 rounding."""
    wanted = _snapped(plain_label(wanted), labels)
    if wanted not in labels:
        raise ValueError(f"{axis} has no label {wanted!r}; its labels are: {listed(labels)}")
    return labels.index(wanted)


def _snapped(wanted: Any, labels: Sequence[object]) -> Any:
    """Return the float label that differs from `wanted` only by rounding, or else `wanted`."""
    floats = [label for label in labels if isinstance(label, float) and math.isfinite(label)]
    if wanted in labels or not floats or not is_number(wanted):
        return wanted
    nearest, *others = sorted(floats, key=lambda label: abs(label - wanted))
    # The 0 in the middle of a range is off by the rounding of its neighbours.
    has_both_signs = min(floats) < 0 < max(floats)
    slack = 1e-6 * abs(others[0]) if wanted == 0 and has_both_signs else 0.0
    return nearest if math.isclose(nearest, wanted, rel_tol=1e-6, abs_tol=slack) else wanted


def find_labels(axis: str, labels: Sequence[Any], wanted: object) -> int | list[int]:
    """Find one position for a label, or several for a list or a slice, which keeps both ends."""
    if isinstance(wanted, slice):
        if wanted.step is not None or not all(map(is_number, labels)):
            raise ValueError(f"a slice of {axis} needs numeric labels, and takes no step")
        low = -math.inf if wanted.start is None else wanted.start
        high = math.inf if wanted.stop is None else wanted.stop
        low, high = (_snapped(plain_label(end), labels) for end in (low, high))
        positions = [index for index, label in enumerate(labels) if low <= label <= high]
    else:
        wanted = plain_label(list(wanted) if isinstance(wanted, range) else wanted)
        if not isinstance(wanted, tuple) or wanted in labels:
            return find_label(axis, labels, wanted)
        exact = {label: position for position, label in enumerate(labels)}
        positions = [
            exact[one] if one in exact else find_label(axis, labels, one) for one in wanted
        ]
    if not positions:
        raise ValueError(f"nothing of {axis} is selected; its labels are: {listed(labels)}")
    if len(set(positions)) < len(positions):
        raise ValueError(f"the selection of {axis} repeats a label")
    return positions


def label_array(labels: Sequence[object]) -> np.ndarray:
    """Give one entry for each label: numbers if they all are, and text otherwise."""
    if all(map(is_number, labels)):
        return np.array(labels)
    return np.array([label_text(label) for label in labels], dtype=object)


def label_columns(
    axes: Mapping[str, Sequence[object]], shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """List the labels of each entry of a flattened array whose first axes are `axes`."""
    columns = {}
    for position, (name, labels) in enumerate(axes.items()):
        column = label_array(labels).reshape(-1, *[1] * (len(shape) - position - 1))
        columns[name] = np.broadcast_to(column, shape).ravel()
    return columns
