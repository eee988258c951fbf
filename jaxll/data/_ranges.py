"""The range that losses must lie in, and clipping or rescaling to it."""

from collections.abc import Callable

import numpy as np


def checked_range(loss_range: tuple[float, float]) -> tuple[float, float]:
    if np.shape(loss_range) != (2,) or not -np.inf < loss_range[0] < loss_range[1] < np.inf:
        raise ValueError(f"loss_range must be a finite pair with low < high, not {loss_range}")
    return float(loss_range[0]), float(loss_range[1])


def rescaling_note(low: float, high: float) -> str:
    if high == np.inf:
        return "the learner is shown each round's losses over the largest so far"
    return f"the losses are rescaled from [{low:g}, {high:g}] to [0, 1]"


def fit_range(
    values: np.ndarray,
    place: Callable[..., str],
    low: float,
    high: float,
    *,
    clip: bool,
    rescale: bool | None = None,
) -> tuple[str, ...]:
    """Bring `values` into range in place, and say what was done. None: no rescaling on offer."""
    least, most = np.nanmin(values), np.nanmax(values)
    if rescale:
        values -= least
        values /= (most - least) or 1.0
        return (
            f"rescaled the losses from [{least:g}, {most:g}] to [0, 1]; "
            f"regret times {most - least:g} is in the original units",
        )
    if low <= least and most <= high:
        return ()
    outside = (values < low) | (values > high)
    if clip:
        count = np.count_nonzero(~np.isnan(values))
        np.clip(values, low, high, out=values)
        return (f"clipped {outside.sum():,} of {count:,} losses to [{low:g}, {high:g}]",)
    fixes = "clip" if rescale is None else "rescale or clip"
    first = np.unravel_index(outside.argmax(), values.shape)
    raise ValueError(
        f"{place(*first)}: the loss {values[first]:.15g} is outside [{low:g}, {high:g}]; "
        f"the table spans [{least:g}, {most:g}], so widen the loss range, or ask to {fixes}"
    )
