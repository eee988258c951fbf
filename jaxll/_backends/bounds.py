"""What is certain about a value before the run, so that a test it must pass costs nothing."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jaxtyping import ArrayLike

Bounds = tuple[float, float]
"""Of every entry. A value that may be NaN has none."""

_KEEP_ENTRIES = ("broadcast_in_dim", "reshape", "squeeze", "slice", "transpose")


def bounds_of_number(value: ArrayLike, kind: ShapedArray) -> Bounds | None:
    if not jnp.isdtype(kind.dtype, ("bool", "integral", "real floating")):
        return None
    number = np.asarray(value, kind.dtype).item()
    is_minus_zero = number == 0 and math.copysign(1, number) < 0
    return None if math.isnan(number) or is_minus_zero else (number, number)


def bounds_of(
    name: str, known: Sequence[Bounds | None], operands: Sequence[ShapedArray]
) -> Bounds | None:
    """Those of a primitive's result. They follow a drawn bit, and the numbers 0 and 1."""
    first, last = (known[0], known[-1]) if known else (None, None)
    if name in _KEEP_ENTRIES:
        return first
    if name == "and" and (1, 1) in known:
        return (1, 1) if first == last else (0, 1)
    if name == "convert_element_type":
        # Every type holds 0 and 1 exactly, and so keeps what lies between them there.
        if first in ((0, 0), (1, 1)):
            return first
        is_bit = operands[0].dtype == bool or (first and first[0] >= 0 and first[1] <= 1)
        return (0, 1) if is_bit else None
    if name in ("ge", "le") and first and last:
        smaller, larger = (last, first) if name == "ge" else (first, last)
        return (1, 1) if smaller[1] <= larger[0] else None
    return first if name == "reduce_and" and first == (1, 1) else None


def unchanged_operand(name: str, known: Sequence[Bounds | None]) -> int | None:
    """The place of the operand that a product with 1 gives back."""
    return 1 - known.index((1, 1)) if name == "mul" and (1, 1) in known else None
