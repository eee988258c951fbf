"""Weights among the experts that may be played: those awake and of positive prior."""

import math

import jax.numpy as jnp
from jaxtyping import Array

from jaxll._core.checks import Numbers, Prior
from jaxll._core.numerics import normalise


def log_count(num_experts: int) -> float:
    """ln M for use in a rate. One expert needs no rate, but a rate of 0 would divide by 0."""
    return math.log(max(num_experts, 2))


def least_divisor() -> float:
    """A tiny number whose square is still normal, so that dividing by it has a finite gradient."""
    return float(jnp.finfo(jnp.result_type(float)).tiny) ** 0.45


def or_one(size: Numbers) -> Array:
    """A divisor for what is 0 wherever `size` is."""
    return jnp.where(size == 0, 1, size)


def eligible(prior: Prior, awake: Array | None = None) -> Array | None:
    """Booleans, or None for everyone. Sleep is ignored if it would leave no one."""
    possible = None if prior is None else jnp.asarray(prior != 0)
    if awake is None:
        return possible
    return masked(awake | ~masked(awake, possible, False).any(-1, keepdims=True), possible, False)


def masked(values: Array, mask: Array | None, fill: float = 0.0) -> Array:
    return values if mask is None else jnp.where(mask, values, fill)


def times_prior(weights: Array, prior: Prior) -> Array:
    return weights if prior is None else weights * prior


def below_best(scores: Array, mask: Array | None) -> Array:
    """Each score minus the largest that `mask` keeps; 0 where it drops one."""
    best = masked(scores, mask, -jnp.inf).max(-1, keepdims=True)
    return masked(scores - best, mask)


def normalise_or_prior(weights: Array, prior: Prior) -> Array:
    """Proportional to prior times weights, or the prior itself if that product is all 0."""

    weights = times_prior(weights, prior)
    total = weights.sum(-1, keepdims=True)
    fallback = 1 / weights.shape[-1] if prior is None else normalise(jnp.asarray(prior))
    return jnp.where(total == 0, fallback, weights * (1 / or_one(total)))
