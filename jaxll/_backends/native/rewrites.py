"""Primitives that are written in JAX in terms of simpler ones, before the first pass."""

import functools
import math
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.extend.random import threefry_prng_impl as _THREEFRY
from jaxtyping import Array

from jaxll._backends.native import lapack
from jaxll._backends.native.functions import in_total_order
from jaxll._backends.native.ops import Unsupported, machine_type
from jaxll._backends.native.tracing import trace
from jaxll._core.scans import scan_layout
from jaxll._core.streams import threefry

Arrays = list[Array]


def rewrite(equation: JaxprEqn) -> ClosedJaxpr | None:
    """Return a program that stands for the equation, or None if it stays as it is."""
    name, params = equation.primitive.name, equation.params
    operands = [cast(ShapedArray, atom.aval) for atom in equation.invars]
    stays = {
        "while": lambda: not params["cond_jaxpr"].out_avals[0].shape,
        "dot_general": lambda: not lapack.is_large_product(equation, *operands),
        "cond": lambda: not params.get("branches_platforms"),
        "bitcast_convert_type": lambda: operands[0].shape == _result(equation).shape,
    }
    if name not in _REWRITES or equation.effects or stays.get(name, bool)():
        return None
    try:
        for aval in operands + [_result(equation, n) for n in range(len(equation.outvars))]:
            machine_type(aval.dtype)
        with equation.ctx.manager:
            return trace(functools.partial(_REWRITES[name], equation), operands)
    except Unsupported:
        return None  # the first pass refuses it by name


def _result(equation: JaxprEqn, place: int = 0) -> ShapedArray:
    return cast(ShapedArray, equation.outvars[place].aval)


def _scan(equation: JaxprEqn, *operands: Array) -> Arrays:
    body, length, reverse = (equation.params[key] for key in ("jaxpr", "length", "reverse"))
    num_consts, num_carry = scan_layout(equation)
    first_x = num_consts + num_carry
    consts, carry = operands[:num_consts], list(operands[num_consts:first_x])

    def turn(state: tuple[Array, Arrays, Arrays]) -> tuple[Array, Arrays, Arrays]:
        count, carry, ys = state
        row, options = length - 1 - count if reverse else count, {"allow_negative_indices": False}
        xs = (lax.dynamic_index_in_dim(x, row, 0, False, **options) for x in operands[first_x:])
        out = jaxpr_as_fun(body)(*consts, *carry, *xs)
        pairs = zip(ys, out[num_carry:], strict=True)
        ys = [lax.dynamic_update_index_in_dim(*pair, row, 0, **options) for pair in pairs]
        return count + 1, out[:num_carry], ys

    ys = [jnp.zeros((length, *y.shape), y.dtype) for y in body.out_avals[num_carry:]]
    if length:
        _, carry, ys = lax.while_loop(
            lambda state: state[0] < length, turn, (jnp.int32(0), carry, ys)
        )
    return carry + ys


def _mapped_while(equation: JaxprEqn, *operands: Array) -> Arrays:
    """A loop that `jax.vmap` has batched: its test is an array."""
    params = equation.params
    middle = params["cond_nconsts"]
    end = middle + params["body_nconsts"]

    def goes_on(carry: Arrays) -> Array:
        return jaxpr_as_fun(params["cond_jaxpr"])(*operands[:middle], *carry)[0]

    def turn(carry: Arrays) -> Arrays:
        test, after = (
            goes_on(carry),
            jaxpr_as_fun(params["body_jaxpr"])(*operands[middle:end], *carry),
        )
        return [
            lax.select(lax.broadcast_in_dim(test, old.shape, range(test.ndim)), new, old)
            for new, old in zip(after, carry, strict=True)
        ]

    return lax.while_loop(lambda carry: goes_on(carry).any(), turn, list(operands[end:]))


def _for_the_cpu(equation: JaxprEqn, index: Array, *operands: Array) -> Arrays:
    """The branch of `lax.platform_dependent` that names the CPU, or else its default."""
    branches = zip(equation.params["branches"], equation.params["branches_platforms"], strict=True)
    return jaxpr_as_fun(next(one for one, names in branches if not names or "cpu" in names))(
        *operands
    )


def _first_extreme(equation: JaxprEqn, x: Array) -> Array:
    """argmax or argmin. A NaN wins, as in NumPy."""
    (axis,), dtype = equation.params["axes"], _result(equation).dtype
    best = (jnp.max if equation.primitive.name == "argmax" else jnp.min)(x, axis, keepdims=True)
    places = lax.broadcasted_iota(dtype, x.shape, axis)
    return jnp.where((x == best) | (x != x), places, x.shape[axis] - 1).min(axis)


def _sorted(keys: Arrays, axis: int) -> Array:
    """Return the stable order of integer keys, by a bitonic network, on which no lanes disagree.

    Every comparison puts the smaller entry first, so the missing entries of a length that is no
    power of two behave as if they were infinite, and never move.
    """
    count = keys[0].shape[axis]
    columns = [jnp.moveaxis(key, axis, 0) for key in keys]
    columns.append(lax.broadcasted_iota(np.int32, columns[0].shape, 0))
    levels = range(1, max(count - 1, 0).bit_length() + 1)
    flips = [f for n in levels for f in (2**n - 1, *(2**k for k in reversed(range(n - 1))))]
    places = jnp.arange(count, dtype=np.int32)

    def exchange(columns: Arrays, flip: Array) -> tuple[Arrays, None]:
        partners = jnp.where(places ^ flip < count, places ^ flip, places)
        theirs = [jnp.take(column, partners, 0, mode="clip") for column in columns]
        is_ahead = columns[-1] < theirs[-1]
        for own, other in zip(columns[-2::-1], theirs[-2::-1], strict=True):
            is_ahead = (own < other) | ((own == other) & is_ahead)
        stays = is_ahead == lax.broadcast_in_dim(places < partners, is_ahead.shape, [0])
        return [jnp.where(stays, *pair) for pair in zip(columns, theirs, strict=True)], None

    if count > 1:
        columns, _ = lax.scan(exchange, columns, jnp.array(flips, np.int32))
    return jnp.moveaxis(columns[-1], 0, axis)


def _sort(equation: JaxprEqn, *operands: Array) -> Arrays:
    def key_of(x: Array) -> Array:  # zeros are equal, and so are NaNs, which come last
        return in_total_order(
            jnp.where(x == 0, 0, jnp.where(x != x, math.nan, x)) if x.dtype.kind == "f" else x
        )

    axis = equation.params["dimension"]
    order = _sorted([key_of(x) for x in operands[: equation.params["num_keys"]]], axis)
    return [jnp.take_along_axis(x, order, axis, mode="clip") for x in operands]


def _top_k(equation: JaxprEqn, x: Array) -> Arrays:
    axis = equation.params.get("axis", -1)
    order = lax.slice_in_dim(
        _sorted([~in_total_order(x)], axis), 0, equation.params["k"], axis=axis
    )
    return [jnp.take_along_axis(x, order, axis, mode="clip"), order]


def _change_of_width(equation: JaxprEqn, x: Array) -> Array:
    """A bitcast that splits or joins words, the lowest first."""
    own, new = (np.dtype(f"u{dtype.itemsize}") for dtype in (x.dtype, _result(equation).dtype))
    narrow, wide = sorted([own, new], key=lambda dtype: dtype.itemsize)
    shifts = jnp.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
    bits = lax.bitcast_convert_type(x, own).astype(wide)
    words = (bits << shifts).sum(-1, dtype=wide) if new == wide else bits[..., None] >> shifts
    return lax.bitcast_convert_type(words.astype(new), _result(equation).dtype)


def _same_precision(equation: JaxprEqn, x: Array) -> Array:
    """`jax.checkpoint` rounds values to the precision that they already have."""
    info, params = jnp.finfo(x.dtype), equation.params
    if params["mantissa_bits"] < info.nmant or params["exponent_bits"] < info.nexp:
        raise Unsupported("reduce_precision")
    return x


def _on_keys(function: Callable[..., Array], keys: Array, *others: Array) -> Array:
    """Apply a function of one key's words to each key."""
    shape = jnp.broadcast_shapes(keys.shape, *(other.shape for other in others))
    for _ in shape:
        function = jax.vmap(function)
    words = jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2))
    return function(words, *(jnp.broadcast_to(other, shape) for other in others))


def _as_keys(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _gamma(equation: JaxprEqn, keys: Array, shapes: Array) -> Array:
    """JAX's own sampler, since no other gives the same draws. It has no public name."""
    from jax._src.random.core import _gamma_one

    each = math.prod(shapes.shape[keys.ndim :])
    keys = jax.vmap(lambda key: jax.random.split(key, each))(keys.ravel()).ravel()
    draw = functools.partial(_gamma_one, log_space=equation.params["log_space"])
    return lax.map(lambda pair: draw(*pair), (keys, shapes.ravel())).reshape(shapes.shape)


def _counters(equation: JaxprEqn) -> Arrays:
    """The high and low words of each entry's position, of which there are fewer than 2^31."""
    shape = _result(equation).shape
    return [jnp.zeros(shape, np.uint32), lax.iota(np.uint32, math.prod(shape)).reshape(shape)]


_REWRITES: dict[str, Callable[..., object]] = {
    **lapack.REWRITES,
    "scan": _scan,
    "while": _mapped_while,
    "cond": _for_the_cpu,
    "argmax": _first_extreme,
    "argmin": _first_extreme,
    "sort": _sort,
    "top_k": _top_k,
    "bitcast_convert_type": _change_of_width,
    "reduce_precision": _same_precision,
    "empty": lambda e: jnp.zeros(e.params["shape"], e.params["dtype"]),
    "tile": lambda e, x: jnp.broadcast_to(
        x.reshape([n for extent in x.shape for n in (1, extent)]),
        [n for pair in zip(e.params["reps"], x.shape, strict=True) for n in pair],
    ).reshape(_result(e).shape),
    "threefry2x32": lambda _, *words: threefry(*jnp.broadcast_arrays(*words)),
    "iota_2x32_shape": _counters,
    "random_seed": lambda _, seeds: _as_keys(
        jnp.vectorize(_THREEFRY.seed, signature="()->(2)")(seeds)
    ),
    "random_fold_in": lambda _, *given: _as_keys(_on_keys(_THREEFRY.fold_in, *given)),
    "random_split": lambda e, keys: _as_keys(
        _on_keys(lambda key: _THREEFRY.split(key, e.params["shape"]), keys)
    ),
    "random_bits": lambda e, keys: _on_keys(
        lambda key: _THREEFRY.random_bits(key, e.params["bit_width"], e.params["shape"]), keys
    ),
    "random_gamma": _gamma,
    # Newer versions of JAX trace `searchsorted` and a few others as one step, and expand it later.
    "call_hi_primitive": lambda e, *given: e.primitive.to_lojax(*given, **e.params),
}
