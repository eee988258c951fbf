"""Whether two forecasts' mean losses differ, when neighbouring rounds are alike.

This is the Diebold-Mariano statistic with an equal-weighted cosine estimate of the variance. The
slowest cosine components of a stationary series are nearly independent, and each has about the
variance of its mean. So their mean square gives a t statistic, with one degree of freedom each.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

RoundLosses = Float[np.ndarray, " rounds"]

_ROUNDING = 1e-12


class Paired(NamedTuple):
    difference: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan


def paired_test(own: RoundLosses, other: RoundLosses, *, span: int = 1) -> Paired:
    """Test the mean of `own - other`, with a 95% interval. `span` rounds may share their luck."""
    from scipy import fft, special

    if not len(own):
        return Paired(math.nan)
    differences = own - other
    mean, noise = float(differences.mean()), _ROUNDING * (own + other).mean()
    if abs(differences).max() <= noise:
        return Paired(0.0, 0.0, 0.0, 1.0)
    if len(own) < 4 * span or differences.std() <= noise:
        return Paired(mean)
    count = _components(differences - mean, span)
    slowest = fft.dct(differences, norm="ortho")[1 : count + 1]
    error = math.sqrt((slowest**2).mean() / len(own)) + noise
    reach = error * special.stdtrit(count, 0.975)
    return Paired(mean, mean - reach, mean + reach, 2 * special.stdtr(count, -abs(mean) / error))


def _components(centred: RoundLosses, span: int) -> int:
    """Count the cosines that are slower than the dependence which `span` and neighbours show."""
    rounds = len(centred)
    correlation = max(0.0, centred[1:] @ centred[:-1] / (centred @ centred))
    limits = 0.4 * rounds ** (2 / 3), 0.12 * rounds * (1 - correlation), rounds / (3 * span)
    return max(1, int(min(limits)))
