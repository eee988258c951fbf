"""Squint's weight in closed form, without logarithms and without cancellation.

With s = sqrt(V), let T(x) = sqrt(pi)/(2s) erfcx(x/2s), the integral over [0, inf) of
exp(-eta x - eta^2 V). The weight is T(-R) - exp(R/2 - V/4) T(V - R). For x < 0 the reflection
T(x) = sqrt(pi)/s exp(x^2/4V) - T(-x) applies; when both arguments are negative its two
exponentials cancel exactly and are left out. Near the origin the difference itself cancels, so a
Taylor series about eta = 1/4 takes over.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.numerics import LOG2_E, fit_polynomial, polynomial

# erfcx(z/2) (z + pivot) is smooth in 1/(z + pivot), which maps [0, inf] onto [0, 1/pivot].
_PIVOT = 5.0


class _Precision(NamedTuple):
    tail_degree: int
    centre: float  # of the tail's polynomial; a high degree cancels unless it is centred
    series_degree: int
    least_variance: float


_SINGLE = _Precision(8, 0.0, 3, 1e-12)
_DOUBLE = _Precision(26, 0.5 / _PIVOT, 8, 1e-30)


def _erfcx(x: float) -> float:
    """exp(x^2) erfc(x). JAX's own returns 0 near 9.3 in float32, and SciPy's is slow to import."""
    if x < 2:
        return math.exp(x * x) * math.erfc(x)
    fraction = functools.reduce(lambda rest, k: x + k / 2 / rest, range(100, 0, -1), x)  # Laplace's
    return 1 / (math.sqrt(math.pi) * fraction)


@functools.cache
def _tail_coefficients(degree: int, centre: float) -> list[float]:
    def smooth(offset: float) -> float:
        shifted = 1 / (offset + centre)
        return math.sqrt(math.pi) / 2 * shifted * _erfcx((shifted - _PIVOT) / 2)

    return fit_polynomial(np.vectorize(smooth), degree, -centre, 1 / _PIVOT - centre)


def _tail(x: Array, root: Array, precision: _Precision) -> Array:
    """T(|x|), where `root` is s."""
    inverse = 1 / (abs(x) + _PIVOT * root)
    coefficients = _tail_coefficients(precision.tail_degree, precision.centre)
    offset = root * inverse - precision.centre if precision.centre else root * inverse
    return polynomial(coefficients, offset) * inverse


def _central_series(slope_squared: Array, curvature: Array, degree: int) -> Array:
    """The integral over [0, 1/4] of 2 cosh(slope x) exp(-curvature x^2)."""

    def coefficient(i: int, j: int) -> float:
        power = 2 * i + 2 * j + 1
        return 2 * (-1) ** j / (math.factorial(2 * i) * math.factorial(j) * power * 4**power)

    rows = [[coefficient(i, j) for j in range(degree + 1 - i)] for i in range(degree + 1)]
    return polynomial([polynomial(row, curvature) for row in rows], slope_squared)


def squint_weight(regret: ArrayLike, variance: ArrayLike) -> Array:
    """The integral of exp(eta regret - eta^2 variance) over eta in [0, 1/2], elementwise.

    The relative error is under 1e-5 in float32 and 1e-12 in float64 on every state that Squint
    reaches, and the gradient is finite there. No logarithm is taken, because Squint's potential
    keeps expert i's weight under 1/2 + (1 + ln(1 + t))/(2 prior_i). Other states can overflow.

    >>> import jaxll
    >>> float(jaxll.learners.squint_weight(0.0, 0.0))
    0.5
    """
    return _weight(jnp.asarray(regret) * 1.0, jnp.asarray(variance) * 1.0)


@jax.jit
def _weight(regret: Array, variance: Array) -> Array:
    precision = _DOUBLE if jnp.result_type(regret, variance) == jnp.float64 else _SINGLE
    least = precision.least_variance
    root = jnp.sqrt(jnp.where(variance > least, variance, least))

    # The integrand's slopes at eta = 0 and, negated, at eta = 1/2.
    start, end = regret, variance - regret
    rises, falls = start >= 0, end >= 0
    slope = regret - variance / 2  # of the exponent, at eta = 1/4
    at_start = _tail(start, root, precision)
    at_end = _tail(end, root, precision) * jnp.exp2(slope * (LOG2_E / 2))
    ends = jnp.where(rises, -at_start, at_start) + jnp.where(falls, -at_end, at_end)

    has_peak, per_root = rises & falls, 1 / root
    peak = jnp.exp2((jnp.where(has_peak, start, 0) * per_root) ** 2 * (LOG2_E / 4)) * per_root
    closed = jnp.where(has_peak, ends + math.sqrt(math.pi) * peak, ends)
    series = _central_series(slope * slope, variance, precision.series_degree)
    is_central = (variance < 1) & (abs(slope) < 2)
    return jnp.where(is_central, jnp.exp(slope / 4 + variance / 16) * series, closed)


# The conjugate prior's weight has a closed form too, but the paper's divides by V a difference that
# vanishes with it. So it is built as above, from two tails and a series. The tails need A(z) and
# B(z), the integrals of exp(-z u - u^2) and of u times it over u >= 0. Since z A + 2 B = 1, their
# ratio gives both, and (z + pivot) B/A is smooth in 1/(z + pivot).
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


def _conjugate_tail(z: Array, shift: Array | float, degree: int) -> Array:
    """B(z) + shift A(z), for z >= 0."""
    inverse = 1 / (z + _PIVOT)
    ratio = polynomial(_ratio_coefficients(degree), inverse - _CENTRE) * inverse
    return (ratio + shift) / (z + 2 * ratio)


def _conjugate_series(slope: Array, curvature: Array, tolerance: float) -> Array:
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
    at_start = _conjugate_tail(jnp.where(rises, start, -start), 0.0, degree)
    at_end = _conjugate_tail(
        jnp.where(falls, end, -end), jnp.where(falls, half_root, -half_root), degree
    )
    slope = regret / 4 - variance / 8
    ends = at_start - jnp.exp(2 * slope) * at_end

    # One exponential serves both the peak of the integrand and the series.
    is_central = (variance < 1) & (slope * slope < 0.25)
    peak = jnp.where(rises & falls, start, 0)
    height = jnp.exp(jnp.where(is_central, slope + variance / 16, peak * peak / 4))
    slope, curvature = jnp.where(is_central, slope, 0), jnp.where(is_central, variance / 16, 0)
    series = _conjugate_series(slope, curvature, tolerance)
    tails = (ends + math.sqrt(math.pi) / 2 * peak * height) * per_root**2
    return jnp.where(is_central, height * series, tails)
