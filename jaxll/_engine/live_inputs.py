"""The checks of `Live`'s arguments that must come before they are cast to the working precision.

They run in every round, so each starts with a quick test, and calls slower code to word an error.
"""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Range, as_array, check_within
from jaxll._core.spaces import Space
from jaxll._game.faults import LARGE_LOSS
from jaxll._game.player import Move
from jaxll._game.stepper import check_rounding


class Inputs:
    """Replaces a round's arguments, in their dict, by checked arrays less the losses' offset."""

    def __init__(self, space: Space, loss_range: Range, offset: float) -> None:
        self.shape, self.loss_range, self.offset = space.loss_shape, loss_range, offset
        self._space, self._dtype = space, jax.dtypes.canonicalize_dtype(float)
        self._largest = float(np.finfo(self._dtype).max)
        # Losses between these ends need no closer look.
        self._safe = (
            max(loss_range[0], offset - LARGE_LOSS),
            min(loss_range[1], offset + LARGE_LOSS),
        )

    def prepare_play(self, given: dict[str, PyTree]) -> None:
        if "awake" in given:
            marks = _as_numbers("awake", given["awake"], self.shape)
            given["awake"] = np.asarray(marks == 1)
            if not np.count_nonzero(marks) == np.count_nonzero(given["awake"]) > 0:
                raise ValueError("awake must be booleans, of which at least one is true")
        if "hint" in given:
            hint = self._finite("hint", given["hint"], self.shape, given.get("awake"))
            given["hint"] = self._shifted(hint)
        if "context" in given:
            given["context"] = self._side_information("context", given["context"])

    def prepare_update(self, given: dict[str, PyTree], move: Move, spread: ArrayLike) -> None:
        loss = given["loss"] = _as_numbers("loss", given.get("loss"))
        awake: PyTree = move.round.awake
        if loss.shape != self.shape:
            # A bandit learner may be given its arm's loss alone.
            _as_numbers("loss", loss, self.shape if move.chosen is None or loss.ndim else ())
            awake = None
        if "incurred" in given:
            given["incurred"] = self._finite("incurred", given["incurred"], ())
        if "label" in given:
            given["label"] = self._side_information("label", given["label"])
        # Only what the learner sees has to be in its range, and only that has the offset.
        bounds, safe = self.loss_range, self._safe
        if "shown" in given:
            given["shown"] = self._shifted(
                self._finite("shown", given["shown"], None, awake, bounds)
            )
            bounds, safe = REALS, (-LARGE_LOSS, LARGE_LOSS)
        elif self.offset:
            given |= {
                name: self._shifted(given[name]) for name in given.keys() & {"loss", "incurred"}
            }
        if not _is_within(loss if awake is None else loss[awake], *safe):
            self._finite("loss", loss, None, awake, bounds)
            incurred = given.get("incurred")
            check_rounding(self._space, given["loss"], incurred, awake, spread, self._dtype)  # type: ignore[arg-type]

    def _finite(
        self,
        name: str,
        value: ArrayLike,
        shape: tuple[int, ...] | None,
        awake: np.ndarray | None = None,
        bounds: Range = REALS,
    ) -> np.ndarray:
        """Return `value` as an array, if its awake entries are in `bounds` and fit the dtype."""
        array = _as_numbers(name, value, shape)
        awake = awake if awake is not None and awake.shape == array.shape else None
        low, high = max(bounds[0], -self._largest), min(bounds[1], self._largest)
        if not _is_within(array if awake is None else array[awake], low, high):
            for ends in (bounds, (low, high)):
                check_within(name, as_array(name, array), ends, where=awake)
        return array

    def _side_information(self, name: str, value: PyTree) -> PyTree:
        """Integers stay integers, since a learner may index with them."""
        if isinstance(value, Mapping):
            return {n: self._side_information(f"{name}[{n!r}]", value[n]) for n in value}
        if value is None:
            return None
        array = self._finite(name, value, None)
        if array.dtype.kind in "iu" and array.itemsize > self._dtype.itemsize:
            ends = (0, 2**32 - 1) if array.dtype.kind == "u" else (-(2**31), 2**31 - 1)
            self._finite(name, array, None, bounds=ends)
        return array

    def _shifted(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array.astype(float) - self.offset) if self.offset else array


def _as_numbers(name: str, value: PyTree, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """`as_array`, without its cost for plain input, and keeping integers and booleans."""
    try:
        array = np.asanyarray(value)
    except ValueError:
        array = None
    if type(array) is not np.ndarray or array.dtype.kind not in "fiub" or not array.size:
        array = as_array(name, value)
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, got {list(array.shape)}")
    return array


def _is_within(array: np.ndarray, low: float, high: float) -> bool:
    """`argmin` finds a NaN too, and on a small array costs a fraction of what `min` does."""
    return low <= array.item(array.argmin()) and array.item(array.argmax()) <= high
