"""Refuse the numbers in a table of forecasts that no arithmetic could learn from."""

import numpy as np

from jaxll.data._batches import Batch
from jaxll.data._scoring import Loss

# A fill value such as 1e20 would leave nothing of the other losses in a learner's sums.
WILD_RATIO = 1e9
# Learners square the squared errors.
SMALLEST, LARGEST = 1e-30, 1e30

_WILD = [
    f"{{:g}} is over {WILD_RATIO:g} times every {other}; correct it, or name it as a blank with na"
    for other in ("target", "forecast")
]
_OUT_OF_REACH = (
    f"{{:g}}, the largest number, is outside [{SMALLEST:g}, {LARGEST:g}]; change the units"
)


def check_magnitudes(batch: Batch, loss: Loss) -> None:
    def refuse(is_bad: np.ndarray, values: np.ndarray, problem: str) -> None:
        if is_bad.any():
            first = np.unravel_index(is_bad.argmax(), is_bad.shape)
            raise ValueError(f"{batch.place(*map(int, first))}: {problem.format(values[first])}")

    if loss.name == "percentage":
        refuse(
            batch.target == 0, batch.target, "the target is 0, so the percentage loss is undefined"
        )
    both = batch.forecasts, batch.target
    # NaN is a sleeper or a target that is not known.
    largest = [np.nanmax(abs(x).reshape(len(x), -1), axis=1, initial=0) for x in both]
    for values, own, other, wild in zip(both, largest, largest[::-1], _WILD, strict=True):
        limit = np.where(other > 0, WILD_RATIO * other, np.inf)
        if (own > limit).any():
            refuse((limit < abs(values).T).T, values, wild)
    overall = np.maximum(*largest)
    if (is_odd := (overall > LARGEST) | ((overall > 0) & (overall < SMALLEST))).any():
        for values in both:
            refuse(((overall == abs(values).T) & is_odd).T, values, _OUT_OF_REACH)
