"""`lax.scan` under `jax.vmap`: what a run means, and where its derivatives come from."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._backends.lane import Lane
from jaxll._game.loops import Carry, Index


@dataclasses.dataclass(frozen=True)
class Scans:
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
class Plain:
    seeds: int
    loops = Scans()

    def is_native(self, lane: Lane) -> bool:
        return False

    def account(self, lane: Lane) -> str:
        return "plain"

    def run(self, lane: Lane, shared: PyTree, own: PyTree) -> PyTree:
        return jax.vmap(functools.partial(lane, shared))(own)
