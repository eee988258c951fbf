"""Gaussian draws from a round's uniform ones."""

import math

from jax import lax
from jaxtyping import Array, Float


def standard_normal(uniform: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The normal quantile of draws on [0, 1), at their grid's midpoints, so that it is finite."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1 + 2.0**-24)
