"""Arguments that carry labels, as pandas and xarray objects do, which NumPy would drop."""

import dataclasses
import itertools
import reprlib
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
from jaxtyping import PyTree

if TYPE_CHECKING:
    import pandas as pd

Labels = tuple[tuple[str, ...], ...]
"""Along each axis."""
_EXPERTS = "experts"
_BY_EXPERT = ("loss", "awake", "hint")
# The last axis's labels of each copied argument, by the copy's id, so that it stays a plain array.
_KEPT: dict[int, tuple[str, "pd.Index"]] = {}


def indexes_of(value: object) -> list["pd.Index"]:
    """Return the labels along each axis; none for an array or a list."""
    if hasattr(value, "iloc"):
        return value.axes  # type: ignore[attr-defined]
    return [*map(value.get_index, value.dims)] if hasattr(value, "coords") else []  # type: ignore[attr-defined]


def check_aligned(arguments: Mapping[str, object], *, axes: Iterable[int] = (0,)) -> None:
    """Refuse arguments that are paired by position along these `axes`, if labels disagree.

    Axis 0 holds rows, and -1 experts. Nothing is reordered, since after a `reset_index` the
    positions are right and the labels wrong.
    """
    indexes = {name: indexes_of(value) for name, value in arguments.items()}
    for axis in axes:
        along = {name: own[axis] for name, own in indexes.items() if -len(own) <= axis < len(own)}
        for (first, one), (second, other) in itertools.combinations(along.items(), 2):
            if len(one) == len(other) and _disagree(one, other, may_lag=axis == 0):
                place = next(n for n in range(len(one)) if str(one[n]) != str(other[n]))
                raise ValueError(
                    f"{first} and {second} have their {'columns' if axis > 0 else 'index'} in "
                    f"different orders: {one[place]} stands beside {other[place]}; align them, or "
                    "pass NumPy arrays to pair them by position"
                )


def _disagree(one: "pd.Index", other: "pd.Index", *, may_lag: bool) -> bool:
    if one.equals(other):
        return False
    if not (one.is_unique and other.is_unique):
        return Counter(one) == Counter(other)
    places = other.get_indexer(one)
    shared = np.flatnonzero(places >= 0)
    moves = places[shared] - shared
    if not may_lag:
        return bool(moves.any())
    # Rows keep their pairing on purpose under a lag, or where only one side was renumbered.
    is_renumbered = any(np.array_equal(index, np.arange(len(index))) for index in (one, other))
    return bool((np.diff(places[shared]) < 0).any() if is_renumbered else np.diff(moves).any())


def keep_labels(name: str, given: object, copy: np.ndarray) -> None:
    """Remember the labels for `check_order`, since a learner meets its experts only in a run."""
    indexes = indexes_of(given)
    if kept := (name, indexes[-1]) if indexes else _KEPT.get(id(given)):
        _KEPT[id(copy)] = kept
        weakref.finalize(copy, _KEPT.pop, id(copy))


def check_order(learner: PyTree, names: Sequence[str] | None, env: PyTree = None) -> None:
    """Refuse a prior, or the like, that has the experts' labels in another order."""
    own, others = (
        [_KEPT[id(leaf)] for leaf in jax.tree.leaves(side) if id(leaf) in _KEPT] if _KEPT else []
        for side in (learner, env)
    )
    for (name, one), (_, other) in itertools.product(own, [*others, ("", names or ())]):
        if len(one) == len(other):
            given, wanted = [*map(str, one)], [*map(str, other)]
            if given != wanted and sorted(given) == sorted(wanted):
                raise ValueError(
                    f"{name} and the experts have their labels in different orders; reindex it "
                    f"by {reprlib.repr(wanted)}, or pass a NumPy array to pair them by position"
                )


def check_forwards(name: str, value: object) -> None:
    """Refuse a table whose index says that its rows run from the newest to the oldest."""
    for index in indexes_of(value)[:1]:
        is_time = index.inferred_type in ("datetime64", "datetime", "date", "period")
        if index.inferred_type == "string":  # as `read_csv` leaves ISO dates, which sort as text
            is_time = index.str.match(r"\d{4}-\d\d-\d\d").all()
        if is_time and index.is_monotonic_decreasing and index[0] != index[-1]:
            raise ValueError(
                f"the index of {name} runs backwards in time, from {index[0]} to {index[-1]}; "
                "call sort_index(), or pass a NumPy array to play the rows as they stand"
            )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Names:
    """The labels that came first, for the experts and for each piece of side information."""

    known: tuple[tuple[str, Labels], ...] = ()

    @property
    def experts(self) -> Labels | None:
        return dict(self.known).get(_EXPERTS)

    def match(
        self, given: Mapping[str, PyTree], shape: tuple[int, ...], learner: PyTree
    ) -> tuple[Self, dict[str, PyTree]]:
        """Order each argument of a round whose losses have this `shape`, and drop those of None."""
        ordered = {name: value for name, value in given.items() if value is not None}
        if all(isinstance(value, np.ndarray) for value in ordered.values()):
            return self, ordered
        known = dict(self.known)
        for name, value in ordered.items():
            if not (name in _BY_EXPERT or (name == "shown" and np.shape(value) == shape)):
                ordered[name] = _in_order(known, name, value)
            elif (axes := _labels(value)) and (_EXPERTS in known or np.shape(value) == shape):
                _check_same_labels(name, axes, known.get(_EXPERTS, axes))
                ordered[name] = _in_order(known, _EXPERTS, value)
        if _EXPERTS in known and not self.experts:
            check_order(learner, known[_EXPERTS][0])
        return type(self)(tuple(known.items())) if known else self, ordered


def _check_same_labels(name: str, axes: Labels, first: Labels) -> None:
    for labels, wanted in zip(axes, first, strict=False):
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise ValueError(f"{name} has the label {repeated[0]!r} more than once")
        if odd := sorted({*labels} ^ {*wanted}):
            problem = "lacks" if odd[0] in wanted else "has the unknown label"
            raise ValueError(
                f"{name} {problem} {odd[0]!r}; labels are matched to those that came first, "
                "so give the same ones, or an array to match by position"
            )


def _in_order(known: dict[str, Labels], name: str, value: PyTree) -> PyTree:
    """Put `value` in the order of `known[name]`, which the first value with labels sets.

    Labels that change, as dates do, go by position.
    """
    if isinstance(value, Mapping):
        parts = {key: _in_order(known, f"{name}[{key!r}]", part) for key, part in value.items()}
        return value if all(parts[key] is value[key] for key in parts) else parts
    if not (axes := _labels(value)):
        return value
    array, first = np.asarray(value), known.setdefault(name, axes)
    for axis, (labels, wanted) in enumerate(zip(axes, first, strict=False)):
        places = {label: place for place, label in enumerate(labels)}
        if len(places) == len(labels) == len(wanted) and places.keys() == {*wanted}:
            array = array.take([places[label] for label in wanted], axis)
    return array


def _labels(value: object) -> Labels:
    return tuple(tuple(map(str, index)) for index in indexes_of(value))
