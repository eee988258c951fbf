"""Newton's method inside a round, to a tolerance that suits the dtype."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

MAX_STEPS = 60
# In units of the dtype's epsilon: above the rounding error of a residual over a million terms.
TOLERANCE = 64
Point = TypeVar("Point")


def solve(improve: Callable[[Point], tuple[Point, Array]], start: Point) -> Point:
    """Repeat `improve(point) -> (better point, residual at point)` until the residual vanishes.

    Compiled code cannot raise, so failure after `MAX_STEPS` steps is reported as NaN.
    """

    residual = jnp.asarray(jnp.inf, jax.tree.leaves(start)[0].dtype)
    tolerance = TOLERANCE * jnp.finfo(residual.dtype).eps
    point, residual, _ = jax.lax.while_loop(
        lambda carry: (abs(carry[1]) > tolerance) & (carry[2] < MAX_STEPS),
        lambda carry: (*improve(carry[0]), carry[2] + 1),
        (start, residual, jnp.zeros((), jnp.int32)),  # and the count of steps
    )
    return jax.tree.map(lambda x: jnp.where(abs(residual) <= tolerance, x, jnp.nan), point)
