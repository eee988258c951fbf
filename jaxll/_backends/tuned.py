"""The tuned back end: a native kernel on a CPU, and otherwise XLA with the seeds last."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox.internal
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._backends import kernels
from jaxll._backends.lane import Lane
from jaxll._backends.plain import Plain
from jaxll._backends.program import flatten, varying
from jaxll._backends.xla.lanes import Evaluator, vmap_lanes
from jaxll._core.streams import BATCH
from jaxll._core.sums import select
from jaxll._game import loops
from jaxll._game.faults import Fault


@dataclasses.dataclass(frozen=True)
class Whiles:
    tasks: int
    known_lengths: bool  # on an accelerator, whose host would otherwise read each loop's test
    unroll: int = 1  # rounds in each turn, if lengths are known
    differentiable: bool = False  # forwards only

    def repeat(
        self,
        body: Callable[[Array, loops.Carry], loops.Carry],
        carry: loops.Carry,
        start: loops.Index,
        count: loops.Index,
        *,
        at_most: int,
        of_rounds: bool = False,
    ) -> loops.Carry:
        is_known = isinstance(count, int)
        if is_known and count == 1:
            return body(jnp.asarray(start, jnp.int32), carry)
        is_padded = self.known_lengths and not is_known

        stop: Any = at_most if is_padded else count
        together = math.gcd(stop, self.unroll) if of_rounds and self.known_lengths else 1

        def turn(counted: tuple[Array, loops.Carry]) -> tuple[Array, loops.Carry]:
            number, carry = counted
            for _ in range(together):
                after = body(start + number, carry)
                carry = select(number < count, after, carry) if is_padded else after
                number += 1
            return number, carry

        def goes_on(counted: tuple[Array, loops.Carry]) -> Array:
            is_long = at_most > BATCH and not self.known_lengths
            return (counted[0] < stop) & _any_is_sound(counted[1]) if is_long else counted[0] < stop

        zero: Any = np.int32(0)  # a literal, so that the loop's start is known
        return lax.while_loop(goes_on, turn, (zero, carry))[1]

    def side_by_side(self, function: Callable[[Array], PyTree], labels: Array) -> PyTree:
        return vmap_lanes(function, labels)


def _any_is_sound(carry: PyTree) -> Array:
    """All results after a fault are NaN, so a block in which every seed has one may end."""
    parts = jax.tree.leaves(carry, lambda part: isinstance(part, Fault))
    fault = next(part for part in parts if isinstance(part, Fault))
    return equinox.internal.unvmap_any(fault.kind == 0)


@dataclasses.dataclass(frozen=True)
class TunedBackend:
    seeds: int
    loops: Whiles

    def is_native(self, lane: Lane) -> bool:
        return not self.loops.known_lengths and kernels.obstacle(lane, self.seeds) is None

    def account(self, lane: Lane) -> str:
        if self.loops.known_lengths:
            return f"tuned, {self.loops.tasks} tasks side by side"
        if not self.is_native(lane):
            return f"tuned, through XLA because of {kernels.obstacle(lane, self.seeds)}"
        lanes = kernels.lowered_for(lane, lane.own, self.seeds).lanes
        layout = f"{lanes} seeds in each vector" if lanes > 1 else "one seed at a time"
        return f"tuned, as a native kernel with {layout}"

    def run(self, lane: Lane, shared: PyTree, own: PyTree) -> PyTree:
        program = flatten(lane.jaxpr)
        if program.makes_refs:  # a mutable array cannot leave the `jax.vmap` of a single step
            return Plain(self.seeds).run(lane, shared, own)
        is_many = self.seeds > 1
        batched = varying(program, [program.inputs[place] for place in lane.own if is_many])
        own = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1) if is_many else x[0], own)
        evaluator = Evaluator(self.seeds, batched, self.loops.known_lengths)
        results = evaluator.results(program, jax.tree.leaves((shared, own)))
        return lane.played([jnp.moveaxis(result, -1, 0) for result in results])
