"""Factorisations, solves and large products, as calls to SciPy's LAPACK, which XLA uses too.

All of a routine's arrays lie end to end in one vector for each matrix, which the call overwrites.
"""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive, jaxpr_as_fun
from jaxtyping import Array

from jaxll._backends.native.ops import Unsupported

# Threads take turns at a lock in OpenBLAS, so up to this size the simplest two are written in JAX.
_SMALL = 48
# Past this many multiplications, a blocked product beats a plain loop nest.
_LARGE_PRODUCT = 2**18
_CALL = Primitive("lapack")
_CALL.def_abstract_eval(lambda vectors, **_: vectors)


class Place(NamedTuple):
    """Where an array begins in the vector."""

    offset: int


class _Workspace(NamedTuple):
    size: int


def address_of(routine: str) -> int:
    from scipy.linalg import cython_blas, cython_lapack

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[routine]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    api = ctypes.pythonapi
    return pointer(("PyCapsule_GetPointer", api))(
        capsule, name(("PyCapsule_GetName", api))(capsule)
    )


def _call(routine: str, *arguments: Array | _Workspace | str | float) -> list[Array]:
    """Return the matrices among the arguments, as the routine leaves them."""
    matrices = [one for one in arguments if isinstance(one, jax.Array)]
    if not all(one.size for one in matrices):
        raise Unsupported("an empty matrix")
    columns = [one.mT.reshape(*one.shape[:-2], -1) for one in matrices]
    starts = list(itertools.accumulate((one.shape[-1] for one in columns), initial=0))
    passed, places, size = list[object](), iter(starts), starts[-1]
    for one in arguments:
        if isinstance(one, _Workspace):
            passed.append(Place(size))
            size += one.size
        else:
            passed.append(Place(next(places)) if isinstance(one, jax.Array) else one)
    routine = ("s" if columns[0].dtype == np.float32 else "d") + routine
    after = _CALL.bind(
        jnp.concat(columns, axis=-1), routine=routine, passed=tuple(passed), size=size
    )
    parts = zip(jnp.split(after, starts[1:-1], -1), matrices, strict=True)
    return [part.reshape(like.mT.shape).mT for part, like in parts]


def _blank(like: Array, rows: int = 1, columns: int = 1) -> Array:
    """Room for a result of each matrix. Integers take it too."""
    return jnp.zeros((*like.shape[:-2], rows, columns), like.dtype)


def _integers(column: Array) -> Array:
    words = lax.bitcast_convert_type(column, np.int32)
    return words.reshape(*column.shape[:-2], -1)[..., : column.shape[-2]]


def _unless_failed(info: Array, result: Array, is_finite: Array | bool = True) -> Array:
    return jnp.where((_integers(info)[..., None] == 0) & is_finite, result, math.nan)


def _finite(a: Array) -> tuple[Array, Array]:
    """The routines that iterate must not meet a NaN."""
    is_finite = jnp.isfinite(a).all((-2, -1), keepdims=True)
    return jnp.where(is_finite, a, 0), is_finite


def _at(array: Array, index: Array, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(array, index, 1, axis, allow_negative_indices=False)


def _cholesky(equation: JaxprEqn, a: Array) -> Array:
    if not 0 < (n := a.shape[-1]) <= _SMALL:
        factor, info = _call("potrf", "L", n, a, n, _blank(a))
        return _unless_failed(info, factor)
    places, given = jnp.arange(n, dtype=np.int32), a.mT

    def add_row(j: Array, upper: Array) -> Array:
        known = jnp.where(places[:, None] < j, _at(upper, j, -1) * upper, 0)
        row = _at(given, j, -2) - known.sum(-2, keepdims=True)
        row = jnp.where(places >= j, row / jnp.sqrt(_at(row, j, -1)), 0)
        return lax.dynamic_update_slice_in_dim(upper, row, j, -2)

    upper = lax.fori_loop(np.int32(0), np.int32(n), add_row, jnp.zeros_like(a))
    return jnp.where(jnp.isnan(upper[..., -1:, -1:]), math.nan, upper.mT)


def _triangular_solve(equation: JaxprEqn, a: Array, b: Array) -> Array:
    flags = {"left_side": "RL", "lower": "UL", "transpose_a": "NT", "unit_diagonal": "NU"}
    left, lower, transposed, unit = given = [bool(equation.params[name]) for name in flags]
    if not 0 < (n := a.shape[-1]) <= _SMALL:
        letters = (pair[flag] for pair, flag in zip(flags.values(), given, strict=True))
        return _call("trsm", *letters, *b.shape[-2:], 1.0, a, n, b, b.shape[-2])[1]
    a, lower = (a.mT, not lower) if transposed == left else (a, lower)
    places = jnp.arange(n, dtype=np.int32)[:, None]

    def substitute(step: Array, x: Array) -> Array:
        column = _at(a, i := step if lower else n - 1 - step, -1)
        solved = _at(x, i, -2) if unit else _at(x, i, -2) / _at(column, i, -2)
        is_left = places > i if lower else places < i
        return jnp.where(is_left, x - column * solved, jnp.where(places == i, solved, x))

    x = lax.fori_loop(np.int32(0), np.int32(n), substitute, b if left else b.mT)
    return x if left else x.mT


def is_large_product(equation: JaxprEqn, a: ShapedArray, b: ShapedArray) -> bool:
    (summed, _), (batch, _) = equation.params["dimension_numbers"]
    products = a.size * b.size // max(1, math.prod(a.shape[axis] for axis in (*summed, *batch)))
    is_plain = a.dtype.kind == "f" and equation.params["preferred_element_type"] in (None, a.dtype)
    return (
        is_plain and a.dtype == b.dtype and products > max(_LARGE_PRODUCT, 4 * a.size, 4 * b.size)
    )


def _product(equation: JaxprEqn, *operands: Array) -> Array:
    def as_matrices(x: Array, summed: Sequence[int], batch: Sequence[int]) -> Array:
        x = jnp.moveaxis(x, (*batch, *summed), range(len(batch) + len(summed)))
        return lax.collapse(lax.collapse(x, len(batch) + len(summed)), len(batch), -1)

    a, b = map(as_matrices, operands, *equation.params["dimension_numbers"])
    (k, m), n = a.shape[-2:], b.shape[-1]
    # BLAS reads columns, so it is asked for the transpose, b' a.
    *_, c = _call("gemm", "N", "N", n, m, k, 1.0, b.mT, n, a, k, 0.0, _blank(a, n, m), n)
    return c.mT.reshape(equation.outvars[0].aval.shape)  # type: ignore[attr-defined]


def _eigh(equation: JaxprEqn, a: Array) -> list[Array]:
    n, is_lower = a.shape[-1], equation.params["lower"]
    if equation.params["subset_by_index"] or equation.params.get("algorithm"):
        raise Unsupported("eigh")
    a, is_finite = _finite(jnp.tril(a) if is_lower else jnp.triu(a))
    room = (one for size in (1 + 6 * n + 2 * n * n, 3 + 5 * n) for one in (_Workspace(size), size))
    *both, info = _call("syevd", "V", "UL"[is_lower], n, a, n, _blank(a, n), *room, _blank(a))
    vectors, values = (_unless_failed(info, one, is_finite) for one in both)
    return [vectors, values[..., 0]]


def _svd(equation: JaxprEqn, a: Array) -> list[Array]:
    (m, n), params, k = a.shape[-2:], equation.params, min(a.shape[-2:])
    if params["subset_by_index"] or params["algorithm"] or not params["compute_uv"]:
        raise Unsupported("svd")
    job, columns, rows = ("A", m, n) if params["full_matrices"] else ("S", k, k)
    (a, is_finite), size = _finite(a), 4 * k * k + 7 * k + max(m, n)
    factors = _blank(a, k), _blank(a, m, columns), m, _blank(a, rows, n), rows
    room = _Workspace(size), size, _Workspace(8 * k)
    _, *found, info = _call("gesdd", job, m, n, a, m, *factors, *room, _blank(a))
    values, left, right = (_unless_failed(info, one, is_finite) for one in found)
    return [values[..., 0], left, right]


def _lu(equation: JaxprEqn, a: Array) -> list[Array]:
    m, n = a.shape[-2:]
    factors, pivots, _ = _call("getrf", m, n, a, m, _blank(a, min(m, n)), _blank(a))
    pivots, rows = _integers(pivots) - 1, lax.broadcasted_iota(np.int32, a.shape[:-1], a.ndim - 2)

    def undo_swap(step: Array, order: Array) -> Array:
        row = min(m, n) - 1 - step
        other = _at(pivots, row, -1)
        return jnp.where(order == row, other, jnp.where(order == other, row, order))

    return [factors, pivots, lax.fori_loop(np.int32(0), np.int32(min(m, n)), undo_swap, rows)]


def _linear_solve(equation: JaxprEqn, *operands: Array) -> list[Array]:
    """`jnp.linalg.solve` holds its solver beside the products that its derivatives need."""
    counts = equation.params["const_lengths"]
    own = operands[counts.matvec + counts.vecmat :][: counts.solve]
    return jaxpr_as_fun(equation.params["jaxprs"].solve)(*own, *operands[sum(counts) :])


REWRITES: dict[str, Callable[..., object]] = {
    "dot_general": _product,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "eigh": _eigh,
    "svd": _svd,
    "lu": _lu,
    "custom_linear_solve": _linear_solve,
}
