"""Squint's weight under the conjugate prior, without cancellation.

The paper's closed form divides by V a difference that vanishes with it. Instead, as for
`squint_weight`, the integral over [0, 1/2] is a difference of two tails, and a Taylor series about
eta = 1/4 takes over near the origin. With s = sqrt(V), the tails need A(z) and B(z), the integrals
of exp(-z u - u^2) and of u times it over u >= 0. Since z A + 2 B = 1, their ratio gives both.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxll._core.numerics import fit_polynomial, polynomial

# (z + pivot) B/A is smooth in 1/(z + pivot), which maps [0, inf] onto [0, 1/pivot].
_PIVOT = 5.0
_CENTRE = 0.5 / _PIVOT


@functools.cache
def _ratio_coefficients(degree: int) -> list[float]:
    from scipy.special import erfcx

    def smooth(offset: np.ndarray) -> np.ndarray:
        z = 1 / (offset + _CENTRE) - _PIVOT
        fraction = np.zeros_like(z)
        for order in range(300, 0, -1):
            fraction = order / (z + 2 * fraction)
        return (z + _PIVOT) * np.where(
            z > 2, fraction, 1 / (math.sqrt(math.pi) * erfcx(z / 2)) - z / 2
        )

    return fit_polynomial(smooth, degree, -_CENTRE, _CENTRE)


def _tail(z: Array, shift: Array | float, degree: int) -> Array:
    """B(z) + shift A(z), for z >= 0."""
    inverse = 1 / (z + _PIVOT)
    ratio = polynomial(_ratio_coefficients(degree), inverse - _CENTRE) * inverse
    return (ratio + shift) / (z + 2 * ratio)


def _central_series(slope: Array, curvature: Array, tolerance: float) -> Array:
    """The integral over [-1, 1] of (1 + x)/16 exp(slope x - curvature x^2)."""

    def coefficient(i: int, j: int) -> float:
        return (-1) ** j / (8 * math.factorial(i) * math.factorial(j) * (i + i % 2 + 2 * j + 1))

    def row(i: int) -> list[float]:
        """The terms that matter for |slope| < 1/2 and curvature < 1/16."""
        terms = (coefficient(i, j) for j in range(16))
        return [term for j, term in enumerate(terms) if abs(term) > tolerance * 2**i * 16**j]

    return polynomial([polynomial(row(i), curvature) for i in range(16) if row(i)], slope)


def conjugate_weight(regret: Array, variance: Array) -> Array:
    """The integral of eta exp(eta regret - eta^2 variance) over eta in [0, 1/2], elementwise."""
    degree, tolerance, least = (
        (26, 1e-16, 1e-30) if regret.dtype == jnp.float64 else (8, 1e-7, 1e-12)
    )
    floored = jnp.where(variance > least, variance, least)
    per_root = lax.rsqrt(floored)

    # The exponent's slopes at eta = 0 and, negated, at eta = 1/2, in units of s.
    start, end = regret * per_root, (variance - regret) * per_root
    rises, falls = start > 0, end >= 0
    half_root = floored * per_root / 2
    at_start = _tail(jnp.where(rises, start, -start), 0.0, degree)
    at_end = _tail(jnp.where(falls, end, -end), jnp.where(falls, half_root, -half_root), degree)
    slope = regret / 4 - variance / 8
    ends = at_start - jnp.exp(2 * slope) * at_end

    # One exponential serves both the peak of the integrand and the series.
    is_central = (variance < 1) & (slope * slope < 0.25)
    peak = jnp.where(rises & falls, start, 0)
    height = jnp.exp(jnp.where(is_central, slope + variance / 16, peak * peak / 4))
    slope, curvature = jnp.where(is_central, slope, 0), jnp.where(is_central, variance / 16, 0)
    series = _central_series(slope, curvature, tolerance)
    tails = (ends + math.sqrt(math.pi) / 2 * peak * height) * per_root**2
    return jnp.where(is_central, height * series, tails)
