"""Small numerical pieces that many learners share. Experts lie along the last axis.

The longer ones are jitted so that each is traced once, even in a user's run.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

LOG2_E = math.log2(math.e)
"""A power of 2 takes two multiplications fewer than `exp`, which tells in the hottest loops."""


def polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """Horner's rule, lowest power first. `jnp.polyval` is a loop, which is slower."""
    return functools.reduce(lambda total, term: total * x + term, reversed(coefficients))


def fit_polynomial(function: Any, degree: int, low: float, high: float) -> list[float]:
    """The coefficients that interpolate a function at the Chebyshev points of an interval."""
    fit = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return [float(term) for term in fit.convert(kind=np.polynomial.Polynomial).coef]


def normalise(weights: Array) -> Array:
    """Divide by the sum, which must be positive."""
    return weights * (1 / weights.sum(-1, keepdims=True))


@jax.jit
def normalise_or_uniform(weights: Array, awake: Array | None = None) -> Array:
    """Normalise over the awake experts; uniform over them if they have no weight."""
    fallback = jnp.ones((), weights.dtype)
    if awake is not None:
        weights = jnp.where(awake, weights, 0)
        fallback = (awake | ~awake.any(-1, keepdims=True)).astype(weights.dtype)
    is_empty = weights.sum(-1, keepdims=True) <= jnp.finfo(weights.dtype).tiny
    return normalise(jnp.where(is_empty, fallback, weights))


@jax.jit
def softmax(logits: Array, awake: Array | None = None) -> Array:
    """Weights proportional to exp(logits), among the awake experts so that none underflows."""
    return normalise(scaled_exp(logits, awake))


def scaled_exp(logits: Array, awake: Array | None = None) -> Array:
    """exp(logits), scaled so that the largest of an awake expert is 1."""
    if awake is not None:
        lowest = jnp.finfo(logits.dtype).min
        logits = jnp.where(awake, jnp.maximum(logits, lowest / 2), lowest)
    return jnp.exp2((logits - largest(logits)) * LOG2_E)


def largest(values: Array) -> Array:
    """`max(-1, keepdims=True)` with no gradient, for a shift that changes nothing."""
    return lax.stop_gradient(values).max(-1, keepdims=True)


def add_log_prior(logits: Array, prior: Any) -> Array:
    """`logits + ln(prior)`; minus infinity where the prior is 0, and `logits` if it is None."""
    if prior is None:
        return logits
    is_zero = prior == 0
    return logits + jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, prior)))


@jax.custom_jvp
def maximum(values: Array) -> Array:
    """`values.max(-1)`, whose derivative is never 0/0.

    JAX averages over the entries that equal the maximum. There are none if the compiler computes
    the entries twice and rounds them differently.
    """
    return values.max(-1)


@maximum.defjvp
def _follow_maximum(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (values,), top = primals, maximum(*primals)
    is_first = jax.nn.one_hot(jnp.argmax(values, -1), values.shape[-1], dtype=bool)
    is_top = is_first | (values == top[..., None])
    return top, jnp.where(is_top, tangents[0], 0).sum(-1) / is_top.sum(-1, dtype=values.dtype)


@jax.jit
def mix(weights: Array, loss: Array) -> tuple[Array, Array]:
    """The mixed loss <weights, loss> and the regret to each expert, mixed - loss.

    The second pass recovers what rounding took from the first. Without it, an expert holding
    nearly all the weight gets an error of 1e-8 every round, more than its true regret.
    """
    mixed = (weights * loss).sum(-1, keepdims=True)
    regret = mixed - loss
    return mixed[..., 0], regret - (weights * regret).sum(-1, keepdims=True)
