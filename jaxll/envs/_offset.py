"""Taking a large constant off losses, in float64, before float32 rounds their differences away."""

import math
from collections.abc import Iterable
from typing import Self

import equinox as eqx
import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxll._core.checks import Numbers, Range, as_range, is_traced

_FAR = 256
"""Numbers are far from 0 at this many times their spread, of which float32 then loses 1e-5."""


@jax.tree_util.register_pytree_node_class
class ShiftedRange(tuple[float, float]):
    """(low, high) less an offset, which it keeps so that a sweep can copy its environment."""

    offset: float

    def __new__(cls, ends: Iterable[float], offset: float = 0.0) -> Self:
        shifted = super().__new__(cls, ends)
        shifted.offset = offset
        return shifted

    def tree_flatten(self) -> tuple[tuple[float, ...], None]:
        return (*self, self.offset), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[float, ...]) -> Self:
        return cls(leaves[:2], leaves[2])


class ShiftedArray(eqx.Module):
    """An array kept less an offset. NumPy reads it as it was given."""

    values: Numbers
    offset: float

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.asarray(self.values, float) + self.offset, dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def offset_of(loss_range: Range) -> float:
    return loss_range.offset if isinstance(loss_range, ShiftedRange) else 0.0


def as_given_range(loss_range: Range) -> Range:
    """Check a `loss_range` argument, and put back any offset."""
    low, high = as_range("loss_range", loss_range)
    return low + offset_of(loss_range), high + offset_of(loss_range)


def _is_far(low: float, high: float) -> bool:
    return low < high and max(low, -high) > _FAR * (high - low)


def shift_range(loss_range: Range, losses: list[Numbers], where: Numbers | None = None) -> Range:
    """Take an offset off the range: its low end if it is far from 0, or else the least loss.

    The losses count only if the range is wide, so a range such as (0, 1) is never moved.
    """
    if is_traced(loss_range):
        return loss_range
    low, high = loss_range
    offset = low if _is_far(low, high) else 0.0
    if max(offset - low, high - offset) > _FAR and not is_traced(losses, where):
        played = True if where is None else where
        least = min(float(np.min(part, initial=math.inf, where=played)) for part in losses)
        most = max(float(np.max(part, initial=-math.inf, where=played)) for part in losses)
        if _is_far(least - offset, most - offset):
            offset = least
        if max(most - offset, offset - least) > _FAR:
            for part in (part for part in losses if part.ndim > 1):
                _check_each_round(np.asarray(part, float) - offset, played)
    return ShiftedRange((low - offset, high - offset), offset) if offset else loss_range


def _check_each_round(losses: np.ndarray, played: Numbers | bool) -> None:
    """Refuse losses whose level moves by far more than they differ, which no offset can save."""
    axes = tuple(range(-1 if losses.ndim < 3 else -2, 0))

    def spread(values: np.ndarray) -> np.ndarray:
        most = values.max(axes, initial=-math.inf, where=played)
        return (most - values.min(axes, initial=math.inf, where=played)).clip(0)

    with np.errstate(invalid="ignore", over="ignore"):  # a sleeper's loss may be anything
        lost = spread(losses - losses.astype(jax.numpy.result_type(float)))
    if lost.sum() > 0.01 * spread(losses).sum():
        place = np.argwhere(lost == lost.max())[0].tolist()
        raise ValueError(
            f"the losses of the round at {place} lie so far from 0 that rounding loses their "
            "differences; subtract each round's least loss, or enable JAX's x64 mode"
        )


def less_offset(values: Numbers, loss_range: Range) -> Numbers:
    """Return losses in the units of a shifted range."""
    if not isinstance(loss_range, ShiftedRange):
        return values
    shifted = values.astype(float) - loss_range.offset
    # Float32 losses may pass the check of the given range by a rounding error.
    return shifted.clip(*loss_range) if not is_traced(shifted) else shifted


def check_resolved(name: str, *arrays: Numbers, steps: int = 1000) -> None:
    """Refuse numbers that no offset can save, since learners must predict them as they are."""
    if is_traced(arrays):
        return
    least, most = min(part.min() for part in arrays), max(part.max() for part in arrays)
    step = max(least, -most) * np.finfo(jax.numpy.result_type(float)).eps
    if 0 < most - least < steps * step:
        raise ValueError(
            f"{name} lie between {least:.10g} and {most:.10g}, where rounding loses their "
            f"differences; subtract {least:.10g} from them, or enable JAX's x64 mode"
        )
