"""The checks of `Live`'s arguments that must come before they are cast to the working precision.

They run in every round, so each starts with a quick test, and calls slower code to word an error.
Shapes are left to `Stepper`, which checks them when it is compiled for new ones.
"""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._core.checks import REALS, Range, as_array, check_within
from jaxll._core.spaces import Space
from jaxll._game.faults import LARGE_LOSS
from jaxll._game.stepper import check_rounding

_WORDS = {"i": (-(2**31), 2**31 - 1), "u": (0, 2**32 - 1)}


class Inputs:
    """The range of the losses, and the constant that is taken off them before they are cast."""

    def __init__(self, space: Space, loss_range: Range, offset: float) -> None:
        self.space, self.loss_range, self.offset = space, loss_range, offset
        self._dtype = jax.dtypes.canonicalize_dtype(float)
        self._largest = float(np.finfo(self._dtype).max)
        self._is_wide = max(offset - loss_range[0], loss_range[1] - offset) > LARGE_LOSS

    def prepare(self, given: dict[str, PyTree], awake: PyTree = None, spread: PyTree = 0) -> None:
        """Replace a round's arguments by checked arrays, less the offset of the losses."""
        # Only what the learner sees has to be in its range, and only that has the offset.
        seen = ("shown", "hint") if "shown" in given else ("loss", "hint", "incurred")
        bounds = {"shown" if "shown" in given else "loss": self.loss_range}
        for name, value in given.items():
            if name == "awake":
                awake = given[name] = np.asarray((marks := _as_numbers(name, value)) == 1)
                if not np.count_nonzero(marks) == np.count_nonzero(awake) > 0:
                    raise ValueError("awake must be booleans, of which at least one is true")
            elif name in ("context", "label"):
                given[name] = self._side_information(name, value)
            else:
                array = _as_numbers(name, value)
                # Integers would be cut to 32 bits.
                array = array.astype(float) if self.offset or array.dtype.kind != "f" else array
                self._check(name, array, bounds.get(name, REALS), awake)
                is_shifted = self.offset and name in seen
                given[name] = np.asarray(array - self.offset) if is_shifted else array
        loss = given.get("loss") if self._is_wide or "shown" in given else None
        if loss is not None and not _is_within(loss, -LARGE_LOSS, LARGE_LOSS, awake):
            check_rounding(self.space, loss, given.get("incurred"), awake, spread, self._dtype)

    def _check(self, name: str, array: np.ndarray, bounds: Range, awake: PyTree = None) -> None:
        """Refuse awake entries that are outside `bounds`, or too large for the dtype."""
        low, high = max(bounds[0], -self._largest), min(bounds[1], self._largest)
        if not _is_within(array, low, high, awake):
            awake = awake if np.shape(awake) == array.shape else None
            for ends in (bounds, (low, high)):
                check_within(name, as_array(name, array), ends, where=awake)

    def _side_information(self, name: str, value: PyTree) -> PyTree:
        """Keep integers as they are, since a learner may index with them."""
        if isinstance(value, Mapping):
            return {key: self._side_information(f"{name}[{key!r}]", value[key]) for key in value}
        if value is None:
            return None
        array = _as_numbers(name, value)
        is_cut = array.itemsize > self._dtype.itemsize
        self._check(name, array, _WORDS.get(array.dtype.kind, REALS) if is_cut else REALS)
        return array


def _as_numbers(name: str, value: PyTree) -> np.ndarray:
    """Convert as `as_array` does, without its cost for plain input, and keeping integers."""
    try:
        array = np.asanyarray(value)
    except ValueError:
        return as_array(name, value)
    is_plain = type(array) is np.ndarray and array.dtype.kind in "fiub" and array.size
    return array if is_plain else as_array(name, value)


def _is_within(array: np.ndarray, low: float, high: float, awake: np.ndarray | None) -> bool:
    """`argmin` finds a NaN too, and on a small array costs a fraction of what `min` does."""
    array = array[awake] if awake is not None and awake.shape == array.shape else array
    return low <= array.item(array.argmin()) and array.item(array.argmax()) <= high
