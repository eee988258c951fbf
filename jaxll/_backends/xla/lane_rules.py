"""How each primitive acts on values whose last axis holds the lanes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax

from jaxll._backends.program import Node, ProgramStep

ELEMENTWISE = frozenset(
    {
        *("abs", "add", "and", "ceil", "clamp", "convert_element_type", "copy", "cos", "div"),
        *("eq", "erf", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "integer_pow"),
        *("is_finite", "le", "log", "log1p", "logistic", "lt", "max", "min", "mul", "mulhi"),
        *("ne", "neg", "not", "or", "pow", "rem", "round", "rsqrt", "select_n", "shift_left"),
        *("shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sqrt", "square"),
        *("stop_gradient", "bitcast_convert_type", "sub", "tanh", "xor"),
    }
)
_NEED_EQUAL_SHAPES = frozenset({"select_n", "clamp"})


def bind(step: ProgramStep, *operands: Any) -> list[Any]:
    primitive = step.equation.primitive
    with step.equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(step.params))
    return list(result) if primitive.multiple_results else [result]


def spread(value: Any, is_batched: bool, shape: Sequence[int], lanes: int) -> Any:
    """Broadcast to `[*shape, lanes]` a value that is a scalar or has the rank of `shape`."""
    rank = jax.typeof(value).ndim - is_batched
    axes = (*range(rank), len(shape)) if is_batched else tuple(range(rank))
    return lax.broadcast_in_dim(value, (*shape, lanes), axes)


def apply(step: ProgramStep, operands: list[Any], batched: list[bool], lanes: int) -> list[Any]:
    """Run a step that has at least one batched operand. Every result is batched."""
    name, params, first = step.name, step.params, operands[0]
    shape = step.outputs[0].aval.shape if step.outputs else ()

    def widened(count: int) -> list[Any]:
        parts = zip(operands[:count], batched, step.inputs, strict=False)
        return [spread(value, flag, node.aval.shape, lanes) for value, flag, node in parts]

    def at_lane_zero(starts: list[Any]) -> list[Any]:
        return [*starts, lax.full((), 0, jax.typeof(starts[0]).dtype)]

    if name in ELEMENTWISE and _keeps_shape(step):

        def fitted(value: Any, flag: bool, node: Node) -> Any:
            # Leaving alone what already fits shortens tracing.
            fits = (
                node.aval.shape == shape
                if flag
                else not node.aval.shape and name not in _NEED_EQUAL_SHAPES
            )
            return value if fits else spread(value, flag, shape, lanes)

        return bind(step, *map(fitted, operands, batched, step.inputs))
    if name == "broadcast_in_dim":
        axes = (*params["broadcast_dimensions"], len(shape))
        return [lax.broadcast_in_dim(first, (*shape, lanes), axes)]
    if name in ("reshape", "squeeze") and (name == "squeeze" or params["dimensions"] is None):
        return [lax.reshape(first, (*shape, lanes))]
    if name == "concatenate":
        return bind(step, *widened(len(operands)))
    if name == "dynamic_slice" and shape and not any(batched[1:]):
        starts, sizes = at_lane_zero(operands[1:]), (*shape, lanes)
        return [lax.dynamic_slice(first, starts, sizes, allow_negative_indices=False)]
    if name == "dynamic_update_slice" and shape and not any(batched[2:]):
        target, update = widened(2)
        starts = at_lane_zero(operands[2:])
        return [lax.dynamic_update_slice(target, update, starts, allow_negative_indices=False)]
    return _vmap_last(lambda *values: bind(step, *values), batched)(*operands)


def _keeps_shape(step: ProgramStep) -> bool:
    """A bitcast between types of different widths adds or removes an axis."""
    is_bitcast = step.name == "bitcast_convert_type"
    return not is_bitcast or step.inputs[0].aval.shape == step.outputs[0].aval.shape


def _vmap_last(function: Callable[..., Any], batched: list[bool]) -> Callable[..., Any]:
    return jax.vmap(function, tuple(-1 if flag else None for flag in batched), -1)
