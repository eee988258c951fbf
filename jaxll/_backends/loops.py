"""The two ways to trace a schedule's loops."""

import dataclasses
import math
from collections.abc import Callable

import equinox.internal
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._backends.xla.lanes import vmap_lanes
from jaxll._core.streams import BATCH
from jaxll._core.sums import select
from jaxll._game.faults import Fault
from jaxll._game.loops import Carry, Index


@dataclasses.dataclass(frozen=True)
class Scans:
    """The plain back end's: what a run means, and where its reverse derivatives come from."""

    differentiable: bool = False
    tasks = 1
    known_lengths = True

    def repeat(
        self,
        body: Callable[[Array, Carry], Carry],
        carry: Carry,
        start: Index,
        count: Index,
        *,
        at_most: int,
        of_rounds: bool = False,
    ) -> Carry:
        def turn(counted: tuple[Array, Carry], _: None) -> tuple[tuple[Array, Carry], None]:
            number, carry = counted
            if isinstance(count, int) and count == at_most:
                carry = body(start + number, carry)
            else:
                carry = lax.cond(number < count, body, lambda _, same: same, start + number, carry)
            return (number + 1, carry), None

        if self.differentiable and at_most > 1:
            turn = jax.checkpoint(turn, prevent_cse=False)  # keep carries only, to go backwards
        return lax.scan(turn, (jnp.zeros((), jnp.int32), carry), length=at_most)[0][1]

    def side_by_side(self, function: Callable[[Array], PyTree], labels: Array) -> PyTree:
        return jax.vmap(function, out_axes=-1)(labels)


@dataclasses.dataclass(frozen=True)
class Whiles:
    """The tuned back end's, which take only the turns that are needed."""

    tasks: int
    known_lengths: bool  # on an accelerator, whose host would otherwise read each loop's test
    unroll: int = 1  # rounds in each turn, if lengths are known
    differentiable: bool = False  # forwards only

    def repeat(
        self,
        body: Callable[[Array, Carry], Carry],
        carry: Carry,
        start: Index,
        count: Index,
        *,
        at_most: int,
        of_rounds: bool = False,
    ) -> Carry:
        is_known = isinstance(count, int)
        if is_known and count == 1:
            return body(jnp.asarray(start, jnp.int32), carry)
        is_padded = self.known_lengths and not is_known
        stop = at_most if is_padded else count
        together = math.gcd(int(stop), self.unroll) if of_rounds and self.known_lengths else 1

        def turn(counted: tuple[Array, Carry]) -> tuple[Array, Carry]:
            number, carry = counted
            for _ in range(together):
                after = body(start + number, carry)
                carry = select(number < count, after, carry) if is_padded else after
                number += 1
            return number, carry

        def goes_on(counted: tuple[Array, Carry]) -> Array:
            is_long = at_most > BATCH and not self.known_lengths
            return (counted[0] < stop) & _any_is_sound(counted[1]) if is_long else counted[0] < stop

        # A NumPy zero is a literal, so that the loop's start is known.
        return lax.while_loop(goes_on, turn, (np.int32(0), carry))[1]  # type: ignore[arg-type]

    def side_by_side(self, function: Callable[[Array], PyTree], labels: Array) -> PyTree:
        return vmap_lanes(function, labels)


def _any_is_sound(carry: PyTree) -> Array:
    """All results after a fault are NaN, so a block in which every seed has one may end."""
    parts = jax.tree.leaves(carry, lambda part: isinstance(part, Fault))
    fault = next(part for part in parts if isinstance(part, Fault))
    return equinox.internal.unvmap_any(fault.kind == 0)
