"""Tracing the compiler's own formulas, whatever the caller has asked of JAX."""

from collections.abc import Callable, Sequence

import jax
from jax.extend.core import ClosedJaxpr


def trace(function: Callable[..., object], operands: Sequence[object]) -> ClosedJaxpr:
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        return jax.make_jaxpr(lambda *given: function(*given))(*operands)
