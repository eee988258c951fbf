"""Special functions as formulas of plain arithmetic, so that they work on whole vectors.

Each is right to a few units in the last place. As in XLA, subnormal numbers count as zero.
"""

import functools
import math
from collections.abc import Callable
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxll._backends.native.tracing import trace
from jaxll._backends.program import Program, flatten
from jaxll._core.numerics import fit_polynomial, polynomial

_LN2 = math.log(2)
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058e-4


def _as_integer(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


@functools.cache
def _exp_series(dtype: np.dtype) -> list[float]:
    """Coefficients of e^r for |r| <= ln(2)/2. The first is 1, so that e^0 is exact."""
    taylor = [1 / math.factorial(k) for k in range(14)]
    if dtype == np.float64:
        return taylor
    # Least squares of the relative error at Chebyshev points is close to the best fit.
    r = np.cos(np.pi * (np.arange(64) + 0.5) / 64) * _LN2 / 2
    slope = np.polynomial.polynomial.polyfit(r, np.expm1(r) / r, 4, w=abs(r) * np.exp(-r))
    return [1.0, *map(float, slope)]


def _power(x: Array, *, is_binary: bool) -> Array:
    """e^x or 2^x, as 2^n e^r for the nearest whole n."""
    info, unit = jnp.finfo(x.dtype), 1.0 if is_binary else _LN2
    x = lax.min(
        lax.max(x, x.dtype.type(info.minexp * unit)), x.dtype.type((info.maxexp + 0.25) * unit)
    )
    # Adding this rounds to a whole number, and leaves the exponent of 2^(n - 1) in the low bits.
    # The series is doubled to make up for that, since 2^n alone may overflow.
    shifter = 1.5 * 2.0**info.nmant + info.maxexp - 2
    shifted = (x if is_binary else x * (1 / _LN2)) + shifter
    n = shifted - shifter
    rest = x - n if is_binary else x - n * _LN2_HIGH - n * _LN2_LOW
    series = [2 * term * (_LN2 / unit) ** k for k, term in enumerate(_exp_series(x.dtype))]
    scale = lax.bitcast_convert_type(_as_integer(shifted) << int(info.nmant), x.dtype)
    return polynomial(series, rest) * scale


def _expm1(x: Array) -> Array:
    terms = [1 / math.factorial(k) for k in range(1, 9 if x.dtype == np.float32 else 16)]
    return jnp.where(abs(x) < 0.5, x * polynomial(terms, x), jnp.exp(x) - 1)


def _logarithm(x: Array, minus_one: Array | None = None) -> Array:
    """ln x, as n ln 2 + 2 artanh(f / (2 + f)) for x = 2^n (1 + f) and the f nearest to 0."""
    places, bits = int(jnp.finfo(x.dtype).nmant), _as_integer(x)
    n = (bits - np.array(math.sqrt(0.5), x.dtype).view(bits.dtype)) >> places
    f = lax.bitcast_convert_type(bits - (n << places), x.dtype) - 1
    f = f if minus_one is None else jnp.where(n == 0, minus_one, f)
    s = f / (2 + f)
    terms = [2 / (2 * k + 1) for k in range(1, 5 if x.dtype == np.float32 else 11)]
    near_one = f - s * (f - s * s * polynomial(terms, s * s))
    value = n.astype(np.int32).astype(x.dtype) * _LN2 + near_one
    beyond = jnp.where(x == 0, -math.inf, jnp.where(x < 0, math.nan, x))
    return jnp.where((x > 0) & (x < math.inf), value, beyond)


def _tanh(x: Array) -> Array:
    grown = jnp.expm1(2 * jnp.clip(x, -20, 20))
    return grown / (grown + 2)


@functools.cache
def _erf_inv_series(low: float, high: float, degree: int, *, is_tail: bool) -> list[float]:
    """erf_inv(x) / x around the middle of a stretch of w = -ln(1 - x^2), or of its root."""

    @np.vectorize
    def ratio(offset: float) -> float:
        w = (offset + (low + high) / 2) ** (2 if is_tail else 1)
        x = math.sqrt(-math.expm1(-w))
        return -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / (math.sqrt(2) * x)

    return fit_polynomial(ratio, degree, (low - high) / 2, (high - low) / 2)


def _erf_inv(x: Array) -> Array:
    """In the variable w of Giles's method, which XLA uses too, with polynomials fitted here."""
    is_single = x.dtype == np.float32
    end, degrees = (4.0, (9, 9)) if is_single else (6.01, (21, 32))
    w = -jnp.log((1 - x) * (1 + x))
    middle = polynomial(_erf_inv_series(0, 5, degrees[0], is_tail=False), w - 2.5)
    series = _erf_inv_series(math.sqrt(5), end, degrees[1], is_tail=True)
    tail = polynomial(series, jnp.sqrt(w) - (math.sqrt(5) + end) / 2)
    return x * jnp.where(abs(x) == 1, math.inf, jnp.where(w < 5, middle, tail))


def _pow(x: Array, y: Array) -> Array:
    """For float32. The logarithm's error grows with the exponent, so it is taken in float64."""
    size = jnp.exp2((y.astype(np.float64) * jnp.log(abs(x).astype(np.float64))) * (1 / _LN2))
    is_whole, is_odd = y == jnp.floor(y), y - 2 * jnp.floor(y / 2) == 1
    size = jnp.where((y == 0) | (abs(x) == 1) & ((x == 1) | (y == y)), 1, size.astype(x.dtype))
    signed = jnp.where(is_odd & (_as_integer(x) < 0), -size, size)
    return jnp.where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _logaddexp(a: Array, b: Array) -> Array:
    top = jnp.maximum(a, b)
    return jnp.where(abs(top) < math.inf, top + jnp.log1p(jnp.exp(-abs(a - b))), top)


def in_total_order(x: Array) -> Array:
    """Return integers that are ordered as the floats are, from -NaN to NaN."""
    if x.dtype.kind != "f":
        return x
    bits = _as_integer(x)
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


FORMULAS: dict[str, Callable[..., Array]] = {
    "exp": functools.partial(_power, is_binary=False),
    "exp2": functools.partial(_power, is_binary=True),
    "expm1": _expm1,
    "log": _logarithm,
    "log1p": lambda x: _logarithm(1 + x, x),
    "logaddexp": _logaddexp,
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
    "tanh": _tanh,
    "erf_inv": _erf_inv,
    "pow": _pow,
    "is_finite": lambda x: abs(x) < math.inf,
    "sign": lambda x: jnp.where(
        x > 0, 1, jnp.where(x < 0, ~x.dtype.type(0) if x.dtype.kind != "f" else -1, x)
    ),
    "lt_to": lambda a, b: in_total_order(a) < in_total_order(b),
    "le_to": lambda a, b: in_total_order(a) <= in_total_order(b),
    "eq_to": lambda a, b: in_total_order(a) == in_total_order(b),
}


@functools.cache
def traced(name: str, dtypes: tuple[np.dtype, ...]) -> Program:
    """Return a formula's steps on single numbers."""
    with jax.enable_x64(name == "pow" or any(dtype.itemsize == 8 for dtype in dtypes)):
        return flatten(trace(FORMULAS[name], [jax.ShapeDtypeStruct((), dtype) for dtype in dtypes]))
