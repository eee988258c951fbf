"""What identifies each cell of a grid, and which of its metrics no random draw reaches."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping

import jax
import numpy as np
from jaxtyping import Bool, PRNGKeyArray, PyTree

from jaxll._backends.lane import Lane
from jaxll._core.describe import Hashes, describe, digest, to_numpy
from jaxll._core.fingerprint import Fingerprint, fingerprint
from jaxll._core.leaves import freeze, is_built_in, signature
from jaxll._core.sameness import (
    BUILT_IN,
    UNKNOWN,
    Identity,
    code_fingerprint,
    numbers_in,
    revisions_in,
)
from jaxll._core.spaces import JointSimplex
from jaxll._engine.exactness import fixed_metrics
from jaxll._game.game import RunInputs
from jaxll._game.plan import Plan
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.schedule.jobs import reference_lane
from jaxll._study.schedule.programs import Traces
from jaxll._study.table.cells import Config, describe_saves


class _Side:
    """A learner, an environment or the metrics. Many cells share each, so it is examined once."""

    def __init__(self, tree: PyTree, hashes: Hashes) -> None:
        self.tree, self.config = tree, describe(tree, hashes)
        self.is_built_in, self.revisions = is_built_in(tree), revisions_in(tree)

    @functools.cached_property
    def signature(self) -> Hashable:
        return signature(freeze(self.tree, shapes_only=True))

    @functools.cached_property
    def outline(self) -> str:
        """Its config, with shapes in place of the numbers that a trace takes as arguments."""
        shapes = jax.tree.map(lambda leaf: str(leaf.shape), freeze(self.tree, shapes_only=True))
        return repr(describe(shapes))

    @functools.cached_property
    def numbers(self) -> str:
        return numbers_in(self.tree)


class Identities:
    """Built-ins need no trace. A user's code is traced once for each shape, and that trace runs."""

    def __init__(
        self, grid: Grid, key: PRNGKeyArray, dtype: str, traces: Traces | None, call: str
    ) -> None:
        """`call` is unique to this call of `run`, and the same in all of its processes.

        Without `traces` nothing is traced, since code that is being debugged may not allow it.
        """
        self._grid, self._key, self._traces, self._call = grid, key, traces, call
        self.shared = {"key": describe(key), "dtype": dtype}
        self._sides: dict[int, _Side] = {}
        self._lanes: dict[Hashable, Lane] = {}
        self._of_plan = functools.cache(_plan_config)

    @functools.cached_property
    def by_position(self) -> list[Identity]:
        own = [self.of(cell) for cell in self._grid.cells]
        return [own[number] for number in self._grid.cell_numbers]

    def __getitem__(self, cell: Cell) -> Identity:
        return self.by_position[cell.positions[0]]

    def of(self, cell: Cell) -> Identity:
        sides = learner, env, metrics = self._sides_of(cell)
        config = {"learner": learner.config, "env": env.config} | self.shared
        config |= self._plan(cell)
        config["record"] = [*cell.plan.record, *sorted(cell.metrics)]
        config["metrics"] = metrics.config
        config["state"] = cell.start and digest(*map(to_numpy, jax.tree.leaves(cell.start)))
        if all(side.is_built_in for side in sides):
            code = BUILT_IN
        elif self._traces is None:
            code = UNKNOWN
        else:
            numbers = "".join(side.numbers for side in sides)
            trace = _fingerprint(self._lane(cell))
            # The last two let `merge` compare cells that differ only in a swept number.
            outline = fingerprint([side.outline for side in sides], repr(self._plan(cell))).digest
            code = f"{code_fingerprint(trace, numbers, self._call)} {outline} {trace.digest}"
        return Identity(config, learner.revisions | env.revisions | metrics.revisions, code)

    def saved_at(self, cell: Cell, points: tuple[int, ...]) -> Identity:
        """Return the identity that the cell would have with other saves."""
        return self.of(cell._replace(plan=dataclasses.replace(cell.plan, save_at=points)))

    def exact(self, metrics: Mapping[str, np.ndarray]) -> dict[str, Bool[np.ndarray, " positions"]]:
        """Mark, for each metric `[positions, seeds, saves, ...]`, the deterministic cells."""
        exact = {name: np.zeros(self._grid.axes.size, bool) for name in metrics}
        # A cell that was restored, or shared its run, has no trace yet. It needs none if its seeds
        # differ in every metric.
        may_be = np.any([_seeds_agree(array[:, :64, -1]) for array in metrics.values()], axis=0)
        for cell in (cell for cell in self._grid.cells if may_be[cell.positions[0]]):
            for name in fixed_metrics(self._lane(cell)):
                exact[name][cell.positions] = True
        return exact

    def _plan(self, cell: Cell) -> Config:
        return self._of_plan(cell.plan, isinstance(cell.env.space, JointSimplex))

    def _lane(self, cell: Cell) -> Lane:
        assert self._traces is not None
        sides = self._sides_of(cell)
        kind = *(side.signature for side in sides), cell.plan
        if kind not in self._lanes:
            frozen = RunInputs(*(freeze(side.tree) for side in sides))
            self._lanes[kind] = reference_lane(cell, frozen, self._key, self._traces)
        return self._lanes[kind]

    def _sides_of(self, cell: Cell) -> list[_Side]:
        for tree in (tree for tree in cell.sides if id(tree) not in self._sides):
            self._sides[id(tree)] = _Side(tree, self._grid.hashes)
        return [self._sides[id(tree)] for tree in cell.sides]


def _plan_config(plan: Plan, is_joint: bool) -> Config:
    """Describe a plan, but not its back end and schedule, which change only rounding."""
    horizon = plan.num_rounds, plan.num_tasks
    is_default = plan.by_task == (is_joint or plan.num_tasks > 1)
    return {
        "num_rounds": plan.num_rounds,
        "num_tasks": plan.num_tasks,
        "tuned_for": None if plan.tuned_for in (None, horizon) else list(plan.tuned_for),
        "save_by": None if is_default else "task" if plan.by_task else "round",
        "save_at": describe_saves(plan.save_at),
        "switches": plan.switches,
    }


@functools.lru_cache(maxsize=256)
def _fingerprint(lane: Lane) -> Fingerprint:
    """The names of the results count too, since a block stores its arrays under them."""
    results = jax.tree.leaves_with_path((lane.shapes.metrics, lane.shapes.final_state))
    return fingerprint(lane.jaxpr, [jax.tree_util.keystr(path) for path, _ in results])


def _seeds_agree(last: np.ndarray) -> Bool[np.ndarray, " positions"]:
    is_close = np.isclose(last, last[:, :1], rtol=1e-3, atol=1e-5, equal_nan=True)
    return is_close.reshape(len(last), -1).all(1)
