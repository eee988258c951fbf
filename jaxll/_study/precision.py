"""Running until a mean is known well enough."""

import math
import warnings
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core.checks import as_number
from jaxll._results.arrays import BUILT_IN
from jaxll._results.intervals import mean_of
from jaxll._results.labels import cell_text
from jaxll._results.result import Result
from jaxll._results.samples import samples_of

PILOT = 256
"""Seeds in the first stage."""

_MOST_GROWTH = 16
_LEAST_GROWTH = 1.25


def as_targets(precision: object) -> dict[str, float]:
    """Return the half-width wanted for each field."""
    targets = precision if isinstance(precision, Mapping) else {"regret": precision}
    if not targets:
        raise ValueError("precision is empty; give a half-width, such as {'regret': 0.5}")
    return {name: as_number("precision", value, positive=True) for name, value in targets.items()}


def until_precise(
    extended: Callable[[int], Result], *, most: int, targets: dict[str, float], confidence: float
) -> Result:
    """Call `extended(count)`, the result of the first `count` seeds, until it is precise enough."""
    if most < PILOT:
        raise ValueError(f"with precision, seeds is the most to use and must be at least {PILOT}")
    count = PILOT
    while True:
        needed = _seeds_for(result := extended(count), targets, confidence)
        if (total := min(next_count(count, needed), most)) == count:
            break
        count = total
        del result  # so that the next stage can free each array as it replaces it
    if needed > count:
        why = f"this precision needs about {needed:.0f}"
        if needed == math.inf:
            why = "they all agree in a cell that is random, so its mean has no interval"
        warnings.warn(f"all {count} seeds were used, but {why}", stacklevel=3)
    record = {"half_width": targets, "confidence": confidence, "reached": needed <= count}
    return result._with_info(result.info | {"precision": record})


def _seeds_for(result: Result, targets: dict[str, float], confidence: float) -> float:
    needed = 0.0
    for name, half_width in targets.items():
        if name not in result.metrics:
            known = ", ".join(sorted(result.metrics))
            raise ValueError(f"precision names {name!r}, but this run has only {known}")
        samples = samples_of(result, name)
        last = samples.values[..., 0, :, -1]
        # A cell that cannot know a built-in, as a table has no pseudo-regret, holds only NaN.
        has_it = ~(np.isnan(last).all(-1) & (name in BUILT_IN and name != "regret"))
        if (bad := ~np.isfinite(last) & has_it[..., None]).any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            where = cell_text(samples.axes | {"seed": result.seeds.tolist()}, first)
            raise ValueError(f"{name} is {last[first]} at {where}, so its mean has no precision")
        is_exact = samples.is_exact[..., 0][has_it]
        needed = max(needed, seeds_needed(last[has_it], half_width, confidence, is_exact))
    return needed


def seeds_needed(
    samples: np.ndarray, half_width: float, confidence: float, is_exact: ArrayLike = False
) -> float:
    """Estimate the seeds that each row of `[..., seeds]` needs; inf if one has no interval.

    Stopping as soon as the interval is narrow enough favours samples whose variance came out
    low, and so loses coverage. The rule here, which is this project's, raises the variance by
    two of its own standard errors, which is most where tails are heavy.
    """
    count, mean = samples.shape[-1], mean_of(samples, axis=-1, is_exact=is_exact)
    squares = (samples - mean.value[..., None]) ** 2
    margin = 2 * squares.std(-1, ddof=1) / math.sqrt(count)
    raised = mean._replace(error=np.sqrt(mean.error**2 + margin / count))
    reach = np.max(raised.reach(confidence), initial=0.0)
    return float(count * (reach / half_width) ** 2)


def next_count(count: int, needed: float) -> int:
    """Return the total after one more stage, or `count` itself to stop."""
    if needed <= count:
        return count
    return math.ceil(min(max(needed, _LEAST_GROWTH * count), _MOST_GROWTH * count))
