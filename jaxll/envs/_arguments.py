"""Checks that the environments share. A traced array cannot raise, so a bad one becomes NaN."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core import checks
from jaxll._core.checks import REALS, Numbers, Range, is_traced

Shape = tuple[int, ...]
Ranks = Mapping[int, str] | None  # each accepted rank with its description, as in {2: "[T, M]"}


def as_finite(name: str, value: ArrayLike, ranks: Ranks = None, bounds: Range = REALS) -> Numbers:
    """Return finite floats within `bounds`."""
    return checks.check_within(name, checks.as_array(name, value, shapes=ranks), bounds)


def as_shaped(name: str, value: ArrayLike, *shapes: Shape) -> Numbers:
    """Return floats that have one of these shapes."""
    if (array := checks.as_array(name, value)).shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"{name} has shape {list(array.shape)}, but must have shape {wanted}")
    return array


def require(name: str, values: Numbers, is_valid: Numbers, rule: str) -> Numbers:
    """Return `values`, or name the first one that is not valid and the `rule` that it breaks.

    Where `is_valid` judges whole rows, the row is named without its values.
    """
    if is_traced(is_valid):
        return checks.nan_unless(is_valid, values)
    if not is_valid.all():
        place = np.argwhere(~is_valid)[0].tolist()
        value = f" is {values[*place]:g}, but" if values.shape == is_valid.shape else ""
        raise ValueError(f"{name}{place or ''}{value} {rule}")
    return values


def as_whole(name: str, values: Numbers, bounds: Range) -> Numbers:
    """Return int32 within `bounds`. Traced values stay floats, so that bad ones can be NaN."""
    values = checks.check_within(name, values, bounds)
    values = require(name, values, values % 1 == 0, "must be a whole number")
    return values if is_traced(values) else values.astype(np.int32)


def as_horizon(num_rounds: int | None) -> int | None:
    return None if num_rounds is None else checks.as_count("num_rounds", num_rounds)


def check_broadcasts(name: str, shape: Shape, axes: str, full: tuple[int | None, ...]) -> None:
    """Refuse a shape that does not broadcast to `full`, in which None allows any size."""
    pairs = zip(shape[::-1], full[::-1], strict=False)
    if len(shape) > len(full) or any(size and own not in (1, size) for own, size in pairs):
        sizes = ", ".join(str(size or "any") for size in full)
        raise ValueError(f"{name} of shape {list(shape)} does not broadcast to {axes} = [{sizes}]")
