"""Whether two runs computed the same thing, whatever Python objects their code was made of.

Tracing runs the user's code, so a traced program holds every number that the code reads, from a
class attribute, a closure or a global. Equal programs need no further check, and programs that
differ only in those numbers are different computations. Any other pair, as after an upgrade or a
rewrite, is judged by the results of the same seeds.
"""

import functools
import uuid
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxll import __version__
from jaxll._backends.lane import Lane
from jaxll._core.describe import digest, to_numpy
from jaxll._core.leaves import freeze, is_ours, parts_of
from jaxll._game.game import Sides
from jaxll._results.arrays import BUILT_IN
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.hashing import Program, program_of
from jaxll._study.schedule.jobs import reference_lane
from jaxll._study.schedule.programs import Traces
from jaxll._study.schedule.sharing import signature
from jaxll._study.table.final_states import STATE, metrics_in
from jaxll._study.table.store import Arrays

_ROUNDING = 512  # units in the last place of an array's largest entry


class Programs:
    """The programs of a grid's cells, each traced when it is first needed."""

    def __init__(self, grid: Grid, key: PRNGKeyArray, traces: Traces) -> None:
        self._grid, self._key, self._traces = grid, key, traces
        self._known: dict[Hashable, Lane] = {}
        self._parts: dict[int, _Part] = {}

    def of(self, cell: Cell) -> Program:
        return _hashed(self.lane(cell))

    def lane(self, cell: Cell) -> Lane:
        """As a CPU runs many seeds of it: the same everywhere, and mostly the trace that runs."""
        kind = *(part.signature for part in self._parts_of(cell)), cell.plan
        if kind not in self._known:
            self._known[kind] = self._trace(cell)
        return self._known[kind]

    def _trace(self, cell: Cell) -> Lane:
        sides = Sides(*(part.frozen for part in self._parts_of(cell)))
        return reference_lane(cell, sides, self._key, self._traces)

    def fingerprint(self, cell: Cell) -> str:
        """Equal only for cells in which every seed has the same results, up to rounding."""
        program = self.of(cell).whole or uuid.uuid4().hex
        arguments = "".join(part.numbers for part in self._parts_of(cell))
        return digest((program + arguments + numbers_of((cell.start, self._key))).encode())

    def record(self) -> dict[str, Any]:
        """For `Result.info`. The release stands for code of ours, which spares hashing it."""
        ours = Program(*[f"jaxll {__version__}"] * 2)
        places: dict[Program, int] = {}
        cells = np.zeros(self._grid.size, int)
        for cell in self._grid.cells:
            is_ours = all(part.is_ours for part in self._parts_of(cell))
            program = ours if is_ours else self.of(cell)
            cells[cell.positions] = places.setdefault(program, len(places))
        return {"distinct": list(places), "cells": cells.tolist()}

    def _parts_of(self, cell: Cell) -> list["_Part"]:
        trees = cell.learner, cell.env, cell.metrics
        self._parts |= {id(tree): _Part(tree) for tree in trees if id(tree) not in self._parts}
        return [self._parts[id(tree)] for tree in trees]


class _Part:
    """A learner, an environment or the metrics, which many cells may share."""

    def __init__(self, tree: Any) -> None:
        self._tree, self.is_ours = tree, all(map(is_ours, parts_of(tree)))

    @property
    def frozen(self) -> Any:
        return freeze(self._tree)

    @functools.cached_property
    def signature(self) -> Any:
        return signature(freeze(self._tree, shapes_only=True))

    @functools.cached_property
    def numbers(self) -> str:
        return numbers_of(self.frozen)


def numbers_of(tree: PyTree) -> str:
    return digest(*map(to_numpy, jax.tree.leaves(tree)))


@functools.lru_cache(maxsize=256)
def _hashed(lane: Lane) -> Program:
    return program_of(lane.jaxpr, sorted(lane.shapes.metrics))


def disagreement(before: Arrays, now: Arrays, dtype: Any) -> str | None:
    """The first array in which two results of one cell differ by more than rounding."""
    sizes = {name: np.abs(a[np.isfinite(a)]).max(initial=0) for name, a in now.items()}
    # A part of the regret carries the rounding of the whole.
    regrets = [name for name in sizes if name in BUILT_IN and name.endswith("regret")]
    sizes |= dict.fromkeys(regrets, max((sizes[name] for name in regrets), default=0))
    for name in sorted({*before, *now}, key=lambda name: (name != "regret", STATE in name, name)):
        title = "final_state" if STATE in name else name
        old, new = before.get(name), now.get(name)
        if old is None or new is None or old.shape != new.shape:
            shapes = ("none" if array is None else list(array.shape) for array in (old, new))
            return "the shape of {} went from {} to {}".format(title, *shapes)
        slack = _ROUNDING * np.finfo(dtype).eps * sizes[name] * (new.dtype.kind == "f")
        if (differs := ~np.isclose(old, new, rtol=0, atol=slack, equal_nan=True)).any():
            return f"{title} went from {old[differs][-1]:.6g} to {new[differs][-1]:.6g}"
    return None


def witness_of(arrays: Arrays) -> dict[str, list[float]]:
    """One seed's results in brief: the mean size and the mean of each metric's finite entries."""
    finite = {name: a[np.isfinite(a)].astype(np.float64) for name, a in metrics_in(arrays).items()}
    return {name: [abs(a).mean(), a.mean()] for name, a in finite.items() if a.size}
