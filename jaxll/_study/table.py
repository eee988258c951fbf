"""A study's results as a table of cells, which running, resuming, loading and merging all fill."""

import dataclasses
import json
import math
import threading
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Integer
from numpy.typing import ArrayLike

from jaxll._archive.migrations import Arrays, Header
from jaxll._core.describe import describe
from jaxll._core.final_state import FinalState
from jaxll._game.plan import even_saves
from jaxll._results.labels import Axes
from jaxll._results.result import Result

STATE = "\0"
"""A final state's arrays lie among the metrics, under names that start with this."""


@dataclasses.dataclass
class CellTable:
    """Arrays `[positions, seeds, saves, ...]`. What a cell does not have stays NaN."""

    axes: Axes
    save_at: Integer[np.ndarray, "#positions saves"]
    by_task: bool
    names: tuple[str, ...] | None

    def __post_init__(self) -> None:
        self.seeds, self.done = np.zeros(0, np.uint32), np.zeros((self.axes.size, 0), bool)
        self.save_at = np.broadcast_to(self.save_at, (self.axes.size, self.save_at.shape[-1]))
        self.arrays: Arrays = {}
        self.block_sizes: set[int] = set()
        self._shapes: dict[str, tuple[tuple[int, ...], np.dtype]] = {}  # for one cell and seed
        self._order, self._lock = np.zeros(0, int), threading.Lock()

    def add_seeds(self, seeds: np.ndarray) -> None:
        """Add an unfinished row for each. The arrays grow at the next `put`."""
        self.seeds = np.concatenate([self.seeds, seeds])
        self.done = np.hstack([self.done, np.zeros((self.axes.size, len(seeds)), bool)])

    def rows_of(self, seeds: np.ndarray) -> np.ndarray:
        """Return the row of each seed, or -1 if it has none."""
        if len(self._order) < len(self.seeds):
            self._order = np.argsort(self.seeds)
        rows = self._order[np.searchsorted(self.seeds, seeds, sorter=self._order) % len(self.seeds)]
        return np.where(self.seeds[rows] == seeds, rows, -1)

    def expect(self, arrays: Mapping[str, np.ndarray | jax.Array], rank: int) -> None:
        """Plan room for the shapes that these have after their first `rank` axes."""
        for name, array in arrays.items():
            shape, dtype = self._shapes.get(name, (array.shape[rank:], array.dtype))
            if len(shape) != array.ndim - rank:
                raise ValueError(f"{name} has different ranks in this study; do not record it")
            self._shapes[name] = tuple(map(max, shape, array.shape[rank:])), dtype

    def bytes_for(self, seeds: int, max_memory: float) -> int:
        """Return the size of the expected arrays with this many seeds, or refuse it."""
        each = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._shapes.values())
        if (needed := each * self.axes.size * seeds) > max_memory:
            raise ValueError(
                f"this run needs at least {needed / 1e9:.3g} GB for its results, but max_memory is "
                f"{max_memory / 1e9:.3g} GB; reduce seeds, the points in save_at, the swept values "
                "or record, split the run into shards, or raise max_memory"
            )
        return needed

    def put(self, positions: Sequence[int], rows: np.ndarray, arrays: Arrays) -> None:
        """Enter one cell's `[rows, saves, ...]` at each of its positions."""
        with self._lock:
            self.expect(arrays, 1)
            for name, (shape, dtype) in self._shapes.items():
                old = self.arrays.get(name)
                if old is None or old.shape != (*self.done.shape, *shape):
                    blank = np.nan if jax.dtypes.issubdtype(dtype, np.floating) else 0
                    self.arrays[name] = np.full((*self.done.shape, *shape), blank, dtype)
                    if old is not None:
                        self.arrays[name][tuple(map(slice, old.shape))] = old
            for position in positions:
                for name, array in arrays.items():
                    self.arrays[name][position, rows, *map(slice, array.shape[1:])] = array  # type: ignore[index]
                self.done[position, rows] = True

    def result(self, info: Header, exact: Arrays) -> Result:
        """Make the result. `exact` marks, for each metric, the positions without random draws."""
        shape = self.axes.shape
        save_at = self.save_at.reshape(*shape, -1)
        for axis in range(len(shape)):
            if (save_at == save_at.take([0], axis)).all():
                save_at = save_at.take([0], axis)
        arrays = {name: one.reshape(*shape, *one.shape[1:]) for name, one in self.arrays.items()}
        state = {name.removeprefix(STATE): one for name, one in arrays.items() if STATE in name}
        # A later study finds its states by these marks, if it has put the values in another order.
        for name, hashes in value_hashes(info["experiment"]).items() if state else ():
            if name in self.axes and hashes.keys() >= {*self.axes[name]}:
                marks = np.array([hashes[dict(at)[name]] for at in self.axes.places()], np.uint32)
                state[f"swept.{name}"] = np.full(state["rounds"].shape, marks.reshape(*shape, 1))
        return Result._from_arrays(
            metrics_in(arrays),
            final_state=FinalState.from_arrays(state) if state else None,
            seeds=self.seeds,
            save_at=save_at,
            by_task=self.by_task,
            names=self.names,
            axes=self.axes,
            info=json.dumps(info),
            exact={name: flags.reshape(shape) for name, flags in exact.items()},
        )


def metrics_in(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if STATE not in name}


def state_arrays(state: FinalState | None) -> Arrays:
    return {} if state is None else {STATE + n: array for n, array in state.to_arrays().items()}


def indexed(arrays: Arrays, *index: int | slice | np.ndarray) -> Arrays:
    return {name: array[index] for name, array in arrays.items()}


def describe_saves(points: ArrayLike) -> Any:
    return describe(np.array(points, np.int64))


def saves_in(described: Any, last: int) -> Sequence[int]:
    """Recover a described `save_at`, or nothing: a long one is a hash, which only even ones fit."""
    if isinstance(described, dict):
        points = even_saves(last, described["shape"][0])
        return points if describe_saves(points) == described else ()
    return described or ()


def value_hashes(experiment: Header) -> dict[str, dict[Hashable, int]]:
    """Hash the values on each axis with a label, such as "Hedge #1", that is only a position."""
    return {
        name: {
            label: zlib.crc32(json.dumps(value).encode())
            for label, value in zip(labels, experiment["sweep"][name], strict=True)
        }
        for name, labels in Axes.from_json(experiment["axes"]).items()
        if name in experiment["sweep"]
        and any(str(label).endswith(f" #{n}") for n, label in enumerate(labels))
    }
