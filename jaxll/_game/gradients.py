"""Refusing a gradient that would silently miss its path through a user's own discrete draw.

JAX gives `uniform < mean` a derivative of 0, though its expectation moves with the mean.
"""

import enum
import functools
import operator
from collections.abc import Callable, Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jaxtyping import PyTree

from jaxll._core.dataflow import propagate
from jaxll._core.streams import refuse_gradient

_COMPARISONS = ("lt", "le", "gt", "ge")
_STEPS = ("floor", "ceil", "round", "sign", "argmax", "argmin")


class _Mark(enum.Flag):
    NONE = 0
    MOVES = enum.auto()  # with what is differentiated
    DRAWN = enum.auto()
    DECIDED = enum.auto()  # booleans from a value that is both


def call_watching_draws(method: Callable[..., PyTree], /, *arguments: PyTree) -> PyTree:
    """Call a method. Under differentiation, raise if it rounds a draw that the gradient moves."""
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    watch = jax.custom_jvp(lambda arrays: ())  # it computes nothing, but its rule sees what moves

    def inspect(primals: PyTree, tangents: PyTree) -> tuple[tuple[()], tuple[()]]:
        program = jax.make_jaxpr(lambda arrays: method(*eqx.combine(arrays, rest)))(*primals)
        is_still = [isinstance(one, SymbolicZero) for one in jax.tree.leaves(tangents)]
        _follow(program, [_Mark.NONE if one else _Mark.MOVES for one in is_still])
        return (), ()

    watch.defjvp(inspect, symbolic_zeros=True)
    watch(arrays)
    return method(*arguments)


def _follow(program: ClosedJaxpr, inputs: list[_Mark]) -> list[_Mark]:
    return propagate(program, inputs, lambda _: _Mark.NONE, _results)


def _union(marks: Iterable[_Mark]) -> _Mark:
    return functools.reduce(operator.or_, marks, _Mark.NONE)


def _results(place: int, equation: JaxprEqn, operands: list[_Mark]) -> list[_Mark]:
    """Mark an operation's results, or refuse one that makes a step of a draw that moves."""
    name, params, mark = equation.primitive.name, equation.params, _union(operands)
    is_both = _Mark.MOVES | _Mark.DRAWN in mark
    if name == "random_bits" or params.get("name") == "threefry":
        return [_Mark.DRAWN] * len(equation.outvars)
    if name == "jit":
        return _follow(params["jaxpr"], operands)
    if name == "cond" and _Mark.DECIDED not in operands[0]:
        arms = [_follow(arm, operands[1:]) for arm in params["branches"]]
        return [*map(_union, zip(*arms, strict=True))]
    # A draw against a threshold that moves is a coin. A mixed value may only be being clipped.
    if name in _COMPARISONS and is_both and _Mark.DRAWN not in operands:
        return [_Mark.DECIDED]
    if name == "select_n" and _Mark.MOVES in _union(operands[1:]):
        mark &= ~_Mark.DECIDED  # it was a clip, whose derivative is right
    is_float = [jnp.issubdtype(one.aval.dtype, jnp.floating) for one in equation.outvars]  # type: ignore[attr-defined]
    is_rounded = name in _COMPARISONS + _STEPS and is_both
    if is_rounded or name == "cond" or (_Mark.DECIDED in mark and any(is_float)):
        refuse_gradient()
    return [mark if own and name != "stop_gradient" else mark & ~_Mark.MOVES for own in is_float]
