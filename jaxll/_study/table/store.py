"""The arrays that blocks are written into."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxll._archive.migrations import Arrays

Shapes = Mapping[str, jax.ShapeDtypeStruct]
"""The shape of each array, for one cell and seed."""


def shapes_of(arrays: Arrays, rank: int) -> Shapes:
    """Return their shapes without the first `rank` axes."""
    return {name: jax.ShapeDtypeStruct(a.shape[rank:], a.dtype) for name, a in arrays.items()}


def widest(shapes: Iterable[Shapes]) -> Shapes:
    """Return, for each field, the smallest shape that holds all of its shapes."""
    result: dict[str, jax.ShapeDtypeStruct] = {}
    for name, like in (item for fields in shapes for item in fields.items()):
        other = result.get(name, like)
        if other.ndim != like.ndim:
            raise ValueError(f"{name} has different ranks in this study; do not record it")
        result[name] = jax.ShapeDtypeStruct(tuple(map(max, other.shape, like.shape)), like.dtype)
    return result


def check_memory(needed: int, limit: float, *, what: str) -> None:
    if needed > limit:
        raise ValueError(
            f"this run needs at least {needed / 1e9:.3g} GB for {what}, but max_memory is "
            f"{limit / 1e9:.3g} GB; reduce seeds, the points in save_at, the swept values or "
            "record, split the run into shards, or raise max_memory"
        )


class Store:
    """Results `[positions, seeds, saves, ...]`. What a cell does not have stays NaN."""

    def __init__(self, size: int, seeds: np.ndarray) -> None:
        self.seeds = seeds
        self.arrays: Arrays = {}
        self.done = np.zeros((size, len(seeds)), bool)
        self.block_sizes: set[int] = set()
        self._order: np.ndarray | None = None
        self._lock = threading.Lock()

    @property
    def shapes(self) -> Shapes:
        return shapes_of(self.arrays, 2)

    def bytes_per_seed(self, shapes: Shapes) -> int:
        return len(self.done) * sum(like.size * like.dtype.itemsize for like in shapes.values())

    def reserve(self, shapes: Shapes) -> None:
        """Add or widen arrays until they hold these shapes."""
        for name, like in widest([self.shapes, shapes]).items():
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
        places = np.searchsorted(self.seeds, seeds, sorter=self._order) % len(self.seeds)
        return np.where(self.seeds[self._order[places]] == seeds, self._order[places], -1)

    def put(self, positions: Sequence[int], rows: np.ndarray, arrays: Arrays) -> None:
        """Enter one cell's `[rows, saves, ...]`. What was entered before stays as it is."""
        with self._lock:
            own = self.arrays
            if any(n not in own or own[n].shape[2:] != a.shape[1:] for n, a in arrays.items()):
                self.reserve(shapes_of(arrays, 1))
            for position in positions:
                is_new = ~self.done[position, rows]
                source = slice(None) if is_new.all() else is_new
                for name, array in arrays.items():
                    target: Any = (position, rows[source], *map(slice, array.shape[1:]))
                    self.arrays[name][target] = array[source]
                self.done[position, rows] = True


def of_cell(arrays: Arrays, index: Any) -> Arrays:
    return {name: array[index] for name, array in arrays.items()}
