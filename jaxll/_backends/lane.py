"""One seed's run as a traced program, which is all that a back end sees of the game."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array, Int32, PRNGKeyArray, PyTree, UInt32

from jaxll._backends.garbage import without_collecting
from jaxll._core.final_state import FinalState
from jaxll._core.fingerprint import fingerprint, trace_afresh
from jaxll._core.leaves import is_built_in
from jaxll._game.game import RunInputs, SeedGame
from jaxll._game.loops import Loops
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played, play

Leaves = dict[int, Array]
"""Values for some leaves of the inputs, which are named by their positions."""


class SharedArgs(NamedTuple):
    """The arguments that all lanes share."""

    inputs: RunInputs
    key: PRNGKeyArray
    members: Leaves | None = None  # each lane plays all of these, and shares what work it can
    clock: tuple[Int32[Array, ""], Int32[Array, ""]] | None = None  # an earlier run's


class PerSeedArgs(NamedTuple):
    """The arguments that differ between lanes, which lie along the first axis."""

    seeds: UInt32[Array, " lanes"]
    swept: Leaves | None = None
    state: PyTree = None  # the learner's, at the end of an earlier run


def play_lane(loops: Loops, plan: Plan, shared: SharedArgs, per_seed: PerSeedArgs) -> Played:
    leaves, structure = jax.tree.flatten(shared.inputs)
    earlier = None if shared.clock is None else FinalState(per_seed.state, *shared.clock, {})

    def play_member(changed: Leaves) -> Played:
        changed = (per_seed.swept or {}) | changed
        inputs = jax.tree.unflatten(structure, [changed.get(*pair) for pair in enumerate(leaves)])
        options = {"seed": per_seed.seeds, "differentiable": loops.differentiable}
        return play(SeedGame.of(inputs, plan, shared.key, earlier=earlier, **options), loops)  # type: ignore[arg-type]

    return jax.vmap(play_member)(shared.members) if shared.members else play_member({})


@dataclasses.dataclass(frozen=True)
class Lane:
    """One seed's traced run, from the leaves of its arguments to those of its results."""

    identity: Hashable
    jaxpr: ClosedJaxpr = dataclasses.field(compare=False)
    shapes: Played = dataclasses.field(compare=False)
    per_seed: tuple[int, ...]  # the places of the last inputs, which differ between seeds

    def __call__(self, shared: SharedArgs, per_seed: PerSeedArgs) -> Played:
        return self.played(jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves((shared, per_seed))))

    def played(self, leaves: list[Array]) -> Played:
        return jax.tree.unflatten(jax.tree.structure(self.shapes), leaves)


@without_collecting()
def trace_lane(loops: Loops, plan: Plan, shared: SharedArgs, per_seed: PerSeedArgs) -> Lane:
    """Our own code is traced once. A user's may read anything, so it is traced on every call."""
    shapes = (
        jax.tree.map(_shape, shared),
        jax.tree.map(functools.partial(_shape, skipped=1), per_seed),
    )
    first = len(jax.tree.leaves(shared))
    places = tuple(range(first, first + len(jax.tree.leaves(per_seed))))
    if is_built_in(shared.inputs):
        traced = _remembered.trace(loops, plan, *shapes)
        return Lane(traced.jaxpr.jaxpr, traced.jaxpr, traced.out_info, places)
    jaxpr, results = trace_afresh(functools.partial(play_lane, loops, plan), *shapes)
    return Lane((fingerprint(jaxpr), jax.tree.structure(results)), jaxpr, results, places)


def _shape(leaf: Array, skipped: int = 0) -> jax.ShapeDtypeStruct:
    dtype = leaf.dtype if isinstance(leaf, jax.Array) else jax.typeof(leaf).dtype
    return jax.ShapeDtypeStruct(leaf.shape[skipped:], dtype)


_remembered = jax.jit(play_lane, static_argnums=(0, 1))
