"""The mixability gap of exponential weights, which AdaHedge and FlipFlop turn into a rate."""

import math

import jax.numpy as jnp
from jaxtyping import Array

from jaxll._core.numerics import largest, polynomial
from jaxll.learners._experts.eligible import log_count

_SERIES_REACH = 0.25
_LARGEST_EXPONENT = 40.0


def rate_for_gap(gap: Array, num_experts: int) -> Array:
    """ln(M)/gap, and 0 in place of the infinite rate where the gap is 0."""
    return jnp.where(gap == 0, 0, log_count(num_experts) / jnp.where(gap == 0, 1, gap))


def weights_and_logs(logits: Array) -> tuple[Array, Array]:
    """The softmax of logits that peak at 0, and its logarithm, which cannot underflow."""
    weights = jnp.exp(logits)
    total = weights.sum(-1)
    return weights * (1 / total), logits - jnp.log(total)


def mixability_gap(weights: Array, log_weights: Array, regret: Array, gap: Array) -> Array:
    """ln(sum_i w_i exp(rate r_i))/rate at the rate ln(M)/gap, for regrets of mean 0 under w.

    The sum is taken as 1 + sum_i w_i (e^x - 1 - x), in which nothing cancels: late in a long run
    the gap is far below the rounding error of the plain formula.
    """
    limits, per_rate = jnp.finfo(regret.dtype), gap / log_count(len(regret))
    # The exponents are in the units of the losses, in which an infinite rate does not overflow.
    is_played = log_weights > limits.min / 4
    lead = jnp.where(is_played, log_weights, 0) * per_rate + regret
    top = largest(jnp.where(is_played, lead, -jnp.inf))[..., 0]
    floor = jnp.maximum(limits.eps**2 * top, 1024 * limits.tiny)
    per_rate = jnp.where(per_rate < floor, floor, per_rate)
    rate = 1 / per_rate

    # A sum this large could overflow, but cannot cancel, so the plain formula takes over.
    is_large = top > _LARGEST_EXPONENT * per_rate
    shift = jnp.where(is_large, top, 0)
    exponent = jnp.minimum(rate * (lead - shift), _LARGEST_EXPONENT + 1)
    grown = jnp.exp(jnp.where(is_played, exponent, -jnp.inf))
    is_small = abs(rate * regret) < _SERIES_REACH
    step = rate * jnp.where(is_small, regret, 0)
    powers = range(2, 13 if step.dtype == jnp.float64 else 6)
    series = step**2 * polynomial([1 / math.factorial(power) for power in powers], step)
    terms = jnp.where(is_small, weights * series, grown - weights - rate * (weights * regret))
    excess = jnp.where(is_large, grown, terms).sum(-1) - is_large.astype(float)
    return shift + per_rate * jnp.log1p(jnp.maximum(excess, -0.5))
