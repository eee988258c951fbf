"""One set of within-task runs for many meta learners.

The run is mapped over the index of a member, on which only the weights that are played depend.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.describe import to_numpy
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze, signature
from jaxll._core.records import Problem, Round
from jaxll._core.spaces import JointSimplex
from jaxll._game.game import RunInputs
from jaxll._game.plan import Plan
from jaxll._game.recording import FINAL_STATE
from jaxll._study.grid.cells import Cell
from jaxll.learners._lifelong.lifelong import Computed, Lifelong, MetaLevel, TwoLevel, WithinLevel


class Unit(NamedTuple):
    """Cells that one run computes together. With several, its results gain an axis of cells."""

    inputs: RunInputs  # frozen
    plan: Plan
    cells: list[Cell]

    @property
    def members(self) -> PyTree:
        # A shared learner's index is its first leaf.
        return {0: np.arange(len(self.cells), dtype=np.int32)} if len(self.cells) > 1 else None


class _Metas(NamedTuple):
    states: list[PyTree]
    weights: Float[Array, "members G"]  # those that await their losses


class _Families(eqx.Module):
    """A meta level that runs every member, and plays the weights of one."""

    member: Int32[Array | np.ndarray, ""]
    # Meta levels that differ only in their numbers are stacked, so that one copy is compiled.
    families: tuple[MetaLevel, ...]
    sizes: tuple[int, ...] = eqx.field(static=True)

    @property
    def is_fixed_within_tasks(self) -> bool:
        return all(family.is_fixed_within_tasks for family in self.families)

    def _map(self, function: Callable[..., PyTree], *parts: Sequence[PyTree]) -> list[PyTree]:
        rows = zip(self.sizes, self.families, *parts, strict=True)
        return [eqx.filter_vmap(function, axis_size=size)(*stacked) for size, *stacked in rows]

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Metas:
        shape = sum(self.sizes), problem.space.loss_shape[0]
        return _Metas(self._map(lambda level: level.init(problem, key)), jnp.zeros(shape))

    def play(self, metas: _Metas, round: Round) -> tuple[_Metas, Array]:
        played = self._map(lambda level, state: level.play(state, round), metas.states)
        weights = jnp.concatenate([weights for _, weights in played])
        return _Metas([state for state, _ in played], weights), weights[self.member]

    def after_round(self, metas: _Metas, _: Array, loss: Computed, round: Round) -> _Metas:
        own = metas.states, jnp.split(metas.weights, np.cumsum(self.sizes)[:-1])
        states = self._map(lambda level, *row: level.after_round(*row, loss, round), *own)
        return _Metas(states, jnp.zeros_like(metas.weights))

    def after_task(self, metas: _Metas, task_losses: dict[str, Computed]) -> _Metas:
        states = self._map(lambda level, state: level.after_task(state, task_losses), metas.states)
        return metas._replace(states=states)


class _Shared(TwoLevel):
    meta: _Families
    within: Learner

    def _levels(self) -> tuple[_Families, WithinLevel]:
        meta_losses = sorted({family.meta_loss for family in self.meta.families})
        return self.meta, WithinLevel(self.within, tuple(meta_losses))


def make_units(cells: Sequence[Cell]) -> list[Unit]:
    groups: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[_sharing_key(cell)].append(cell)
    return [_share(g) if len(g) > 1 else Unit(g[0].frozen, g[0].plan, g) for g in groups.values()]


def _sharing_key(cell: Cell) -> Hashable:
    """Return a key that is equal for cells whose within-task runs are the same."""
    (learner, _, metrics), plan = cell.frozen, cell.plan
    can_share = type(learner) is Lifelong and isinstance(cell.env.space, JointSimplex)
    is_state_read = metrics or cell.clock or FINAL_STATE in plan.record
    if not (can_share and plan.oblivious) or plan.sleeping or is_state_read:
        return id(cell)
    within = learner.within  # type: ignore[attr-defined]
    numbers = tuple(to_numpy(leaf).tobytes() for leaf in jax.tree.leaves(within))
    return cell.components[1], dataclasses.replace(plan, staged=False), signature(within), numbers


def _share(cells: list[Any]) -> Unit:
    """Make one run of them. Its cells come in the order of its results."""
    alike: dict[Hashable, list[tuple[MetaLevel, Cell]]] = defaultdict(list)
    for cell in cells:
        level = freeze(cell.learner._levels()[0])
        alike[signature(level)].append((level, cell))
    families = tuple(jax.tree.map(_stack, *(level for level, _ in f)) for f in alike.values())
    meta = _Families(np.zeros((), np.int32), families, tuple(map(len, alike.values())))
    learner = _Shared(meta, freeze(cells[0].learner.within))
    plan = dataclasses.replace(cells[0].plan, staged=all(cell.plan.staged for cell in cells))
    ordered = [cell for family in alike.values() for _, cell in family]
    return Unit(cells[0].frozen._replace(learner=learner), plan, ordered)


def _stack(*leaves: PyTree) -> PyTree:
    return (jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np).stack(leaves)
