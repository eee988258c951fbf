"""A study's results as a table of cells, which running, resuming, loading and merging all fill."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Integer
from numpy.typing import ArrayLike

from jaxll._archive.migrations import Arrays, Header
from jaxll._core.describe import describe
from jaxll._game.plan import even_saves
from jaxll._results.labels import Axes
from jaxll._results.result import Result
from jaxll._study import final_states

Shapes = dict[str, jax.ShapeDtypeStruct]
"""The shape of each array, for one cell and seed."""


def shapes_of(arrays: Mapping[str, np.ndarray | jax.Array], rank: int) -> Shapes:
    """Return their shapes without the first `rank` axes."""
    return {name: jax.ShapeDtypeStruct(a.shape[rank:], a.dtype) for name, a in arrays.items()}


def check_memory(needed: int, limit: float) -> None:
    if needed > limit:
        raise ValueError(
            f"this run needs at least {needed / 1e9:.3g} GB for its results, but max_memory is "
            f"{limit / 1e9:.3g} GB; reduce seeds, the points in save_at, the swept values or "
            "record, split the run into shards, or raise max_memory"
        )


def describe_saves(points: ArrayLike) -> Any:
    return describe(np.array(points, np.int64))


def saves_in(described: Any, last: int) -> Sequence[int]:
    """Recover a described `save_at`, or nothing: a long one is a hash, which only even ones fit."""
    if isinstance(described, dict):
        points = even_saves(last, described["shape"][0])
        return points if describe_saves(points) == described else ()
    return described or ()


class Store:
    """Arrays `[positions, seeds, saves, ...]`. What a cell does not have stays NaN."""

    def __init__(self, size: int, seeds: np.ndarray) -> None:
        self.seeds = seeds
        self.arrays: Arrays = {}
        self.done = np.zeros((size, len(seeds)), bool)
        self.block_sizes: set[int] = set()
        self._order: np.ndarray | None = None
        self._lock = threading.Lock()

    def widest(self, shapes: Iterable[Shapes]) -> Shapes:
        """Return the shapes that the arrays need to hold these as well."""
        widest = shapes_of(self.arrays, 2)
        for name, like in (item for fields in shapes for item in fields.items()):
            if (other := widest.setdefault(name, like)).ndim != like.ndim:
                raise ValueError(f"{name} has different ranks in this study; do not record it")
            if other.shape != like.shape:
                widest[name] = like.update(shape=tuple(map(max, other.shape, like.shape)))
        return widest

    def widen(self, shapes: Shapes) -> None:
        """Add arrays, or pad them, to give them the shapes that `widest` returned."""
        for name, like in shapes.items():
            old = self.arrays.get(name)
            if old is None or old.shape[2:] != like.shape:
                blank = np.nan if jax.dtypes.issubdtype(like.dtype, np.floating) else 0
                self.arrays[name] = np.full((*self.done.shape, *like.shape), blank, like.dtype)
                if old is not None:
                    self.arrays[name][tuple(map(slice, old.shape))] = old

    def rows_of(self, seeds: np.ndarray) -> np.ndarray:
        """Return the row of each seed, or -1 if it has none."""
        if self._order is None:
            self._order = np.argsort(self.seeds)
        rows = self._order[np.searchsorted(self.seeds, seeds, sorter=self._order) % len(self.seeds)]
        return np.where(self.seeds[rows] == seeds, rows, -1)

    def put(self, positions: Sequence[int], rows: np.ndarray, arrays: Arrays) -> None:
        """Enter one cell's `[rows, saves, ...]` at each of its positions."""
        with self._lock:
            own = self.arrays
            if any(n not in own or own[n].shape[2:] != a.shape[1:] for n, a in arrays.items()):
                self.widen(self.widest([shapes_of(arrays, 1)]))
            for position in positions:
                for name, array in arrays.items():
                    own[name][position, rows, *map(slice, array.shape[1:])] = array  # type: ignore[index]
                self.done[position, rows] = True


def indexed(arrays: Arrays, *index: int | slice | np.ndarray) -> Arrays:
    return {name: array[index] for name, array in arrays.items()}


class Layout(NamedTuple):
    """All of a result but its seeds and numbers."""

    axes: Axes
    save_at: Integer[np.ndarray, "positions saves"]
    by_task: bool
    names: tuple[str, ...] | None

    def result(self, arrays: Arrays, seeds: np.ndarray, info: Header, exact: Arrays) -> Result:
        """Make a result of `arrays` `[positions, seeds, saves, ...]` and `exact` `[positions]`."""
        shape = self.axes.shape
        save_at = self.save_at.reshape(*shape, -1)
        for axis in range(len(shape)):
            if (save_at == save_at.take([0], axis)).all():
                save_at = save_at.take([0], axis)
        arrays = {name: array.reshape(*shape, *array.shape[1:]) for name, array in arrays.items()}
        return Result._from_arrays(
            final_states.metrics_in(arrays),
            final_state=final_states.from_arrays(arrays, self.axes, info["experiment"]),
            seeds=seeds,
            save_at=save_at,
            by_task=self.by_task,
            names=self.names,
            axes=self.axes,
            info=json.dumps(info),
            exact={name: flags.reshape(shape) for name, flags in exact.items()},
        )
