"""A lifelong problem seen as one set of experts: the pairs (representation, hypothesis)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxll._core.spaces import JointPlay, Play
from jaxll.learners._experts.eligible import least_divisor


def as_play(weights: Float[Array, "*experts"]) -> Play:
    """A distribution over experts `[M]` or over pairs `[G, H]`, as its space wants it played."""

    if weights.ndim == 1:
        return weights
    meta = weights.sum(-1)
    is_empty = (meta <= least_divisor())[:, None]
    within = weights * (1 / jnp.where(is_empty, 1, meta[:, None]))
    return JointPlay(meta, jnp.where(is_empty, 1 / weights.shape[-1], within))
