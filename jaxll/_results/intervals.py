"""The confidence interval of a mean, and its p-value. docs/results.md gives the method."""

import math
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxll._core.checks import as_number

Numbers = Float[np.ndarray, "..."]
Runs = Float[np.ndarray, "*cells instances seeds saves"]

_CHUNK = 2**22
_FEWEST_FOR_SKEW = 8


def as_confidence(confidence: object) -> float:
    confidence = as_number("confidence", confidence, low=-math.inf)
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.95, got {confidence:g}")
    return confidence


def _student(freedom: int, confidence: float | Numbers) -> Numbers:
    """Return the two-sided critical value of Student's distribution."""
    # scipy.stats takes a second to import; this is the function that its t.ppf calls.
    return -scipy.special.stdtrit(max(freedom, 1), (1 - confidence) / 2)


class Mean(NamedTuple):
    """The mean of `size` independent samples."""

    value: Numbers
    error: Numbers
    """The standard error; NaN where the samples say nothing about it."""
    skew: Numbers
    """Hall's a, skewness / (3 sqrt(size)); 0 where normal samples would show as much by chance."""
    size: int

    @property
    def _max_stretch(self) -> float:
        """How many times Student's the long side may be.

        Hall's cubic is flat near one outlier, where its inverse reaches four times. In simulation,
        coverage gains nothing past twice, except with few samples.
        """
        return max(2, 10 / math.sqrt(self.size))

    def reach(self, confidence: float | Numbers) -> tuple[Numbers, Numbers]:
        """Return how far the interval goes below the value, and above.

        It is Student's, lengthened on the side of the tail to Hall's.
        """
        limit = _student(self.size - 1, confidence)
        sides = []
        for a in (self.skew, -self.skew):
            # The inverse of Hall's cubic, written so that it holds at a = 0.
            root = np.cbrt(1 + 3 * a * (limit - a / 2))
            halls = 3 * (limit - a / 2) / (root**2 + root + 1)
            side = np.clip(halls, limit, self._max_stretch * limit) * self.error
            sides.append(np.where(np.isnan(self.error), np.inf, side))
        return sides[0], sides[1]

    def p_value(self) -> Numbers:
        """Test against 0, two-sided: the level at which the interval just reaches it."""
        with np.errstate(divide="ignore", invalid="ignore"):
            score, a = np.abs(self.value / self.error), np.sign(self.value) * self.skew
            halls = np.where(a == 0, score, score + a * score**2 + a**2 * score**3 / 3 + a / 2)
            score = np.clip(halls, score / self._max_stretch, score)
        score = np.where((self.value == 0) | np.isnan(self.error), 0, score)
        tail = scipy.special.stdtr(max(self.size - 1, 1), -score)
        return np.where(np.isfinite(self.value), 2 * tail, np.nan)


def mean_of(samples: Numbers, *, axis: int, is_exact: ArrayLike = False) -> Mean:
    """Average samples. Those that agree give no error, unless `is_exact` says they must."""
    samples = np.moveaxis(np.asarray(samples), axis, 0)
    size = len(samples)
    # Chunks keep the memory flat, and centring on a sample makes zero variance exactly zero.
    origin = np.where(np.isfinite(samples[0]), samples[0], 0).astype(np.float64)
    chunks = np.array_split(samples, min(size, max(1, samples.size // _CHUNK)))
    with np.errstate(divide="ignore", invalid="ignore"):
        shift = sum((chunk - origin).sum(0) for chunk in chunks) / size
        squares = cubes = np.zeros_like(origin)
        for chunk in chunks:
            centred = chunk - origin - shift
            powers = centred * centred
            squares, cubes = squares + powers.sum(0), cubes + (powers * centred).sum(0)
        value, deviation = origin + shift, np.sqrt(squares / max(size - 1, 1))
        last_bits = 2 * np.finfo(np.result_type(samples, np.float32)).eps * np.abs(value)
        agree = deviation <= last_bits
        error = np.where(agree, np.where(is_exact, 0, np.nan), deviation / math.sqrt(size))
        skew = np.zeros_like(value)
        if size >= _FEWEST_FOR_SKEW:
            skew = size / ((size - 1) * (size - 2)) * cubes / deviation**3
            by_chance = math.sqrt(6 * size * (size - 1) / ((size - 2) * (size + 1) * (size + 3)))
            skew = np.where(np.abs(skew) > by_chance, skew, 0)
    return Mean(value, error, skew / (3 * math.sqrt(size)), size)


class CrossedMean:
    """The mean of instances that all met the same seeds.

    Luck that they share does not show between instances, only between seeds. So the variance is
    that of the instances' means plus that of the seeds' means, less the noise that both contain.
    One seed, or seeds that agree, give no interval unless nothing depends on the seed.
    """

    def __init__(self, samples: Runs, *, is_exact: ArrayLike) -> None:
        count, seeds = samples.shape[-3:-1]
        by_instance, by_seed = (samples.mean(axis, np.float64, keepdims=True) for axis in (-2, -3))
        of_instances = mean_of(by_instance[..., 0, :], axis=-2)
        of_seeds = mean_of(by_seed[..., 0, :, :], axis=-2, is_exact=is_exact)
        # Instances that agree add no error where the seeds show some.
        error = np.where(np.isnan(of_instances.error) & (of_seeds.error > 0), 0, of_instances.error)
        self._means = of_instances._replace(error=error), of_seeds
        self._freedom = max((count - 1) * (seeds - 1), 1)
        with np.errstate(invalid="ignore"):
            noise = samples - by_instance - by_seed + of_seeds.value[..., None, None, :]
            self._overlap = np.square(noise).sum((-3, -2)) / self._freedom / (count * seeds)
        self.value, self.error = of_instances.value, _combined(error, of_seeds.error, self._overlap)

    def reach(self, confidence: float | Numbers) -> tuple[Numbers, Numbers]:
        """Combine the two intervals, each at its own degrees of freedom.

        A pooled number of degrees fails with few seeds, which often look alike by chance.
        """
        overlap = _student(self._freedom, confidence) ** 2 * self._overlap
        first, second = (mean.reach(confidence) for mean in self._means)
        return _combined(first[0], second[0], overlap), _combined(first[1], second[1], overlap)

    def p_value(self) -> Numbers:
        """Find the level at which the interval just reaches 0, by bisection of its logarithm."""
        low, high = np.full_like(self.value, math.log(1e-15)), np.zeros_like(self.value)
        for _ in range(40):
            middle = (low + high) / 2
            below, above = self.reach(-np.expm1(middle))
            holds_zero = (self.value <= below) & (-self.value <= above)
            low, high = np.where(holds_zero, middle, low), np.where(holds_zero, high, middle)
        return np.where(np.isfinite(self.value), np.exp(high), np.nan)


def _combined(first: Numbers, second: Numbers, overlap: Numbers) -> Numbers:
    """Add two errors in squares, less their overlap. The sum is never shorter than either."""
    squares = np.maximum(first, second) ** 2
    return np.sqrt(np.maximum(squares, first**2 + second**2 - overlap))
