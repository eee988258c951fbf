"""Tests between cells that met the same random draws."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from jaxll._results.intervals import Numbers
from jaxll._results.samples import Samples

# Rounding, in units of the last place: what storing a number costs, and what a run can gather.
# The regrets of two forms of one rule differed by up to 193 after 100,000 rounds.
_STORED, _GATHERED = 4, 512


def compare(a: Samples, b: Samples, confidence: float, family: int) -> dict[str, Numbers]:
    """Return the arrays of the estimate of a - b, which is one of `family` comparisons."""
    gaps, rounding = _gaps(a, b)
    mean = gaps.mean()
    # More seeds do not average rounding out: on a recorded table it is the same in each.
    below, above = (np.fmax(side, rounding) for side in mean.reach(1 - (1 - confidence) / family))
    with np.errstate(invalid="ignore"):
        return {
            "value": mean.value,
            "low": mean.value - below,
            "high": mean.value + above,
            "standard_error": mean.error,
            "p_value": np.where(np.isnan(rounding), np.minimum(1, family * mean.p_value()), 1),
        }


def among_best(
    samples: Samples, axis: str, confidence: float, *, sign: int
) -> Bool[np.ndarray, "*cells"]:
    """Mark the least `sign * mean` along `axis`, and those not significantly above it.

    `samples` has one save. The true best is left out only if one of the k - 1 others beats it
    significantly, so k - 1 is the size of the family. Without a test, only rounding makes a tie.
    """
    position, count = list(samples.axes).index(axis), len(samples.axes[axis])
    means = sign * samples.mean().value
    best = np.where(np.isnan(means), np.inf, means).argmin(position, keepdims=True)
    leader = samples.map(
        lambda array: np.take_along_axis(
            array, np.expand_dims(best, tuple(range(best.ndim, array.ndim))), position
        )
    )
    gaps, rounding = _gaps(samples, leader)
    mean = gaps.mean()
    is_close = ~np.isnan(mean.error) & ((count - 1) * mean.p_value() >= 1 - confidence)
    return ((is_close | ~np.isnan(rounding)) & np.isfinite(means))[..., 0]


def _gaps(a: Samples, b: Samples) -> tuple[Samples, Numbers]:
    """Return a - b, and the size of rounding where every run's gap is within it, or else NaN."""
    with np.errstate(invalid="ignore"):
        gaps = a.values.astype(np.float64) - b.values
    rounding = np.maximum(_rounding(a), _rounding(b))
    rounding = np.where(np.abs(gaps).max((-3, -2)) <= rounding, rounding, np.nan)
    return dataclasses.replace(a, values=gaps, is_exact=a.is_exact & b.is_exact), rounding


def _rounding(samples: Samples) -> Numbers:
    """Bound the rounding of each run, `[*cells, saves]`.

    Sums are compensated, so what a run gathers comes from its weights. That moves a total loss
    by as much as it moves the regret, however much larger the total is.
    """
    # A sum that has cancelled keeps the errors of its largest value so far.
    size, regret = (
        np.maximum.accumulate(np.abs(runs).max((-3, -2), initial=0, where=np.isfinite(runs)), -1)
        for runs in (samples.values, samples.regret)
    )
    eps = np.float64(np.finfo(samples.values.dtype).eps)
    return _STORED * eps * size + _GATHERED * eps * np.minimum(size, regret)
