"""Fill a study's table from parts: a checkpoint's blocks, or whole results."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Integer, UInt32

from jaxll._archive.migrations import Arrays, Header
from jaxll._core.sameness import Identity
from jaxll._game.recording import FINAL_STATE
from jaxll._results.labels import Axes
from jaxll._results.result import Result
from jaxll._study.table import final_states
from jaxll._study.table.cells import Config, saves_in
from jaxll._study.table.store import Store, of_cell


class Part(NamedTuple):
    """Some seeds of some cells."""

    identities: Sequence[Identity]
    seeds: UInt32[np.ndarray, " seeds"]
    arrays: Arrays  # [cells, seeds, saves, ...]
    done: Bool[np.ndarray, "cells seeds"] | None = None  # None if all are


class Layout(NamedTuple):
    """All of a result but its seeds and numbers."""

    axes: Axes
    save_at: Integer[np.ndarray, "positions saves"]
    by_task: bool
    names: tuple[str, ...] | None
    record: Sequence[str]  # its strings, and the names of the user's metrics
    switches: int | None

    def unite(self, store: Store, part: Part, positions: Iterable[Sequence[int]]) -> bool:
        """Enter each of the part's cells at its positions. Returns whether any seed was wanted."""
        rows = store.rows_of(part.seeds)
        for index, (identity, targets) in enumerate(zip(part.identities, positions, strict=True)):
            wanted = rows >= 0 if part.done is None else (rows >= 0) & part.done[index]
            if targets and wanted.any():
                arrays = of_cell(part.arrays, (index, wanted))
                store.put(
                    targets, rows[wanted], self._asked_of(arrays, identity.config, targets[0])
                )
        return bool((rows >= 0).any())

    def _asked_of(self, arrays: Arrays, config: Config, position: int) -> Arrays:
        """Drop the metrics and saves that a stored cell has and this study does not ask for."""
        if unasked := {*config["record"]} - {*self.record}:
            arrays = {n: a for n, a in arrays.items() if _owner(n, config["record"]) not in unasked}
        if self.switches is None:
            arrays = {name: array for name, array in arrays.items() if name != "switching_regret"}
        metrics, points = final_states.metrics_in(arrays), self.save_at[position]
        if next(iter(metrics.values())).shape[1] == len(points):
            return arrays
        stored: Any = saves_in(config["save_at"], int(points[-1]))
        return arrays | of_cell(metrics, (slice(None), np.searchsorted(stored, points)))

    def result(
        self, arrays: Arrays, seeds: np.ndarray, info: Header, exact: Arrays | None
    ) -> Result:
        """Make a result of `arrays` `[positions, seeds, saves, ...]` and `exact` `[positions]`."""
        if FINAL_STATE in self.record:
            arrays = final_states.value_marks(self.axes, info["experiment"], len(seeds)) | arrays
        shape = self.axes.shape
        save_at = self.save_at.reshape(*shape, -1)
        for axis in range(len(shape)):
            if (save_at == save_at.take([0], axis)).all():
                save_at = save_at.take([0], axis)
        arrays = {name: array.reshape(*shape, *array.shape[1:]) for name, array in arrays.items()}
        return Result._from_arrays(
            final_states.metrics_in(arrays),
            final_state=final_states.from_arrays(arrays),
            seeds=seeds,
            save_at=save_at,
            by_task=self.by_task,
            names=self.names,
            axes=self.axes,
            info=json.dumps(info),
            exact={name: flags.reshape(shape) for name, flags in (exact or {}).items()},
        )


def _owner(array: str, record: Sequence[str]) -> str | None:
    """Find the entry of `record` that gave an array. A metric's parts are named `metric.part`."""
    if final_states.STATE in array:
        return FINAL_STATE
    return max(
        (name for name in record if f"{array}.".startswith(f"{name}.")), key=len, default=None
    )
