"""One metric of a result, laid out for statistics, which are computed in float64 on the host."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy
from jaxtyping import Bool, Integer
from numpy.typing import ArrayLike

from jaxll._core.checks import is_traced
from jaxll._results.arrays import BUILT_IN, LabelledArrays
from jaxll._results.estimate import Estimate
from jaxll._results.intervals import CrossedMean, Mean, Numbers, Runs, as_confidence, mean_of
from jaxll._results.labels import Axes, cell_text, common_row, find_axis, is_number

# Rounding, in units of the last place: what storing a number costs, and what a run can gather.
# The regrets of two forms of one rule differed by up to 193 after 100,000 rounds.
_STORED, _GATHERED = 4, 512
_ARRAYS = ("values", "regret", "save_at", "is_exact")


@dataclasses.dataclass(frozen=True)
class Samples:
    """A metric's runs. Its `axes` are the result's without `over`, and then the metric's own."""

    values: Runs
    regret: Runs
    """Of the same runs. Its size tells how much rounding they have gathered."""
    save_at: Integer[np.ndarray, "*cells saves"]
    is_exact: Bool[np.ndarray, "*cells 1"]
    axes: Axes
    name: str
    by_task: bool
    over: str | None
    """The axis of the instances. Without one, there is one instance."""
    confidence: float

    def map(self, index: Callable[[np.ndarray], np.ndarray], **changes: Any) -> Self:
        """Index all the arrays alike."""
        changes |= {name: index(getattr(self, name)) for name in _ARRAYS}
        return dataclasses.replace(self, **changes)

    def at(self, axis: str, position: int) -> Self:
        """Keep one label of an axis, and drop the axis."""
        where = (slice(None),) * list(self.axes).index(axis) + (position,)
        return self.map(lambda array: array[where], axes=self.axes.without(axis))

    @property
    def final(self) -> Self:
        return self.map(lambda array: array[..., -1:])

    def estimate(self, **parts: Any) -> Estimate:
        """Label the arrays in `parts`, which also has whatever differs from these samples."""
        own = {key: getattr(self, key) for key in ("name", "confidence", "over", "axes", "by_task")}
        own["num_instances"], own["num_seeds"] = self.values.shape[-3:-1]
        return Estimate(save_at=common_row(parts.pop("save_at", self.save_at)), **own | parts)

    def mean(self) -> Estimate:
        return self.estimate(**_interval(self._average(), self.confidence))

    def quantile(self, levels: np.ndarray) -> Estimate:
        ordered = np.sort(np.moveaxis(self.values[..., 0, :, :], -2, 0), axis=0)
        count, tail = len(ordered), (1 - self.confidence) / 2

        def ranked(rank: np.ndarray) -> Numbers:
            """Take order statistics, counted from 1; infinite beyond a random sample."""
            values = ordered[np.clip(rank, 1, count).astype(int) - 1].astype(np.float64)
            rank = np.reshape(rank, levels.shape + (1,) * (ordered.ndim - 1))
            is_beyond = ((rank < 1) | (rank > count)) & ~self.is_exact
            values = np.where(is_beyond, np.where(rank < 1, -np.inf, np.inf), values)
            # A NaN has no rank, though it is sorted last.
            return np.where(np.isnan(ordered[-1]), np.nan, values)

        added = {"quantile": tuple(levels.tolist())} if levels.ndim else {}
        return self.estimate(
            name=f"{self.name} quantile" if added else f"{self.name} {float(levels):g}-quantile",
            value=quantiles_of(ordered, levels, axis=0),
            # The count of samples below a quantile is binomial, whatever their distribution.
            low=ranked(scipy.stats.binom.ppf(tail, count, levels)),
            high=ranked(scipy.stats.binom.ppf(1 - tail, count, levels) + 1),
            axes=Axes(added | self.axes, self.axes.ranks),
        )

    def differences(self, pairs: Sequence[tuple[Self, Self]], axes: Axes, family: int) -> Estimate:
        """Estimate a - b for each pair, with intervals of which `family` hold together."""
        parts = []
        for a, b in pairs:
            gap, rounding = a._minus(b)
            p_value = np.where(np.isnan(rounding), np.minimum(1, family * gap.p_value()), 1)
            # More seeds do not average rounding out: on a recorded table it is the same in each.
            part = _interval(gap, 1 - (1 - self.confidence) / family, at_least=rounding)
            parts.append(part | {"p_value": p_value, "save_at": a.save_at})
        return self.estimate(
            **{key: np.reshape([one[key] for one in parts], (*axes.shape, -1)) for key in parts[0]},
            name=f"{self.name} difference",
            num_comparisons=family,
            axes=axes,
            _are_saves_paired=all((a.save_at == b.save_at).all() for a, b in pairs),
        )

    def among_best(self, axis: str, sign: int) -> Bool[np.ndarray, "*cells"]:
        """Mark the least final `sign * mean` along `axis`, and those not significantly above it.

        The true best is left out only if one of the k - 1 others beats it significantly, so k - 1
        is the size of the family. Without a test, only rounding ties.
        """
        position, others = list(self.axes).index(axis), len(self.axes[axis]) - 1
        means = sign * self.final._average().value
        best = np.where(np.isnan(means), np.inf, means).argmin(position, keepdims=True)

        def of_best(array: np.ndarray) -> np.ndarray:
            index = best.reshape(best.shape + (1,) * (array.ndim - best.ndim))
            return np.take_along_axis(array, index, position)

        gap, rounding = self._minus(self.map(of_best), saves=slice(-1, None))
        is_close = ~np.isnan(gap.error) & (others * gap.p_value() >= 1 - self.confidence)
        return ((is_close | ~np.isnan(rounding)) & np.isfinite(means))[..., 0]

    def slope(self, against: str, *, log_x: bool, log_y: bool) -> Estimate:
        axes, values, points, is_exact = self.axes, self.values, self.save_at, self.is_exact
        if (against := find_axis(against, [*axes, "save_at"])) != "save_at":
            if not all(map(is_number, axes[against])):
                raise ValueError(f"a slope against {against} needs its labels to be numbers")
            position, points = list(axes).index(against), np.array(axes[against])
            axes, values = axes.without(against), np.moveaxis(values[..., -1], position, -1)
            is_exact = np.asarray(is_exact.all(position))
        means = values.mean((-3, -2), dtype=np.float64)
        points = np.broadcast_to(points, means.shape)
        if (np.ptp(points, axis=-1) == 0).any():
            raise ValueError(f"a slope against {against} needs at least two different points")
        if log_x and points.min() <= 0:
            raise ValueError(f"{against} = {points.min():g} has no logarithm; pass log_x=False")
        if log_y and (bad := ~(means > 0) | np.isinf(means)).any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            where = cell_text(axes | {against: points[first[:-1]].tolist()}, first)
            raise ValueError(
                f"the mean {self.name} is {means[first]:.4g} at {where}, and a log slope needs it "
                "positive and finite; select the points where it is, or pass log_y=False"
            )
        x = np.log(points) if log_x else points
        x = x - x.mean(-1, keepdims=True)
        coefficients = x / np.square(x).sum(-1, keepdims=True)
        # The points share their seeds, so each seed gets the whole fit, linearised at the means.
        gradient = coefficients / means if log_y else coefficients
        slopes = np.einsum("...isp,...p->...is", values, gradient)[..., None]
        if log_y:
            slopes += (coefficients * np.log(means)).sum(-1)[..., None, None, None]
        name = f"slope of {'ln ' * log_y}{self.name} against {'ln ' * log_x}{against}"
        fits = dataclasses.replace(self, values=slopes, is_exact=is_exact, axes=axes, name=name)
        return fits.mean().final

    def _average(self) -> Mean | CrossedMean:
        """Average over instances and seeds, to `[*cells, saves]`."""
        if self.over is None:
            return mean_of(self.values[..., 0, :, :], axis=-2, is_exact=self.is_exact)
        return CrossedMean(self.values, is_exact=self.is_exact)

    def _minus(self, other: Self, saves: slice = slice(None)) -> tuple[Mean | CrossedMean, Numbers]:
        """Return the mean gap, and the size of rounding where every gap is within it, else NaN."""
        with np.errstate(invalid="ignore"):
            gaps = self.values[..., saves].astype(np.float64) - other.values[..., saves]
        rounding = np.maximum(self._rounding(), other._rounding())[..., saves]
        paired = dataclasses.replace(self, values=gaps, is_exact=self.is_exact & other.is_exact)
        return paired._average(), np.where(np.abs(gaps).max((-3, -2)) <= rounding, rounding, np.nan)

    def _rounding(self) -> Numbers:
        """Bound the rounding of each run, `[*cells, saves]`.

        Sums are compensated, so what a run gathers comes from its weights. That moves a total loss
        by as much as it moves the regret, however much larger the total is.
        """
        # A sum that has cancelled keeps the errors of its largest value so far.
        size, regret = (
            np.maximum.accumulate(np.abs(one).max((-3, -2), initial=0, where=np.isfinite(one)), -1)
            for one in (self.values, self.regret)
        )
        eps = np.float64(np.finfo(self.values.dtype).eps)
        return _STORED * eps * size + _GATHERED * eps * np.minimum(size, regret)


def samples_of(
    result: LabelledArrays, field: str, over: str | None = None, confidence: float = 0.95
) -> Samples:
    array = result._find(field) if isinstance(field, str) else None
    if array is None:
        why = ", since the run could not know it or did not record it" * (field in BUILT_IN)
        raise ValueError(f"this result has no {field}{why}; it has {', '.join(result.metrics)}")
    if is_traced(array):
        raise ValueError("statistics are made outside jit; inside, use result.regret.mean(-2)")
    if np.iscomplexobj(array):
        raise ValueError(f"{field} is complex; record its parts or its size for statistics")
    axes, inner = result.axes, result._inner_axes(field)
    over = None if over is None else find_axis(over, axes)
    # Counts and flags become floats.
    array = np.asarray(array, np.result_type(array.dtype, np.float32))

    def laid_out(whole: ArrayLike, added: int = len(inner)) -> np.ndarray:
        """Give `[..., seeds, saves]` the metric's own axes, and put all in the order of `Runs`."""
        whole = np.broadcast_to(np.expand_dims(whole, tuple(range(-added, 0))), array.shape)
        whole = np.moveaxis(whole, (len(axes), len(axes) + 1), (-2, -1))
        return np.moveaxis(whole, list(axes).index(over), -3) if over else whole[..., None, :, :]

    values, save_at = laid_out(array, 0), laid_out(result.save_at[..., None, :])[..., 0, :]
    regret = values if result.regret is None else laid_out(np.asarray(result.regret))
    is_exact = laid_out(result._is_exact(field)[..., None, None])[..., 0, :1]
    if over and values.shape[-3] < 2:
        raise ValueError(f"an interval over {over} needs at least two of its values")
    if over and np.ptp(save_at, axis=-2).any():
        raise ValueError(f"the values of {over} differ in their save_at, so they have no mean")
    cells = Axes((axes.without(over) if over else axes) | inner, axes.ranks)
    save_at, is_exact = save_at[..., 0, :], np.asarray(is_exact.all(-2))  # over the instances
    level = as_confidence(confidence)
    return Samples(values, regret, save_at, is_exact, cells, field, result.by_task, over, level)


def quantiles_of(values: Numbers, levels: ArrayLike, *, axis: int | tuple[int, ...]) -> Numbers:
    """Take NumPy's quantiles, but not NaN beside an infinite sample, such as a time never met."""
    levels = np.asarray(levels, np.float64)
    with np.errstate(invalid="ignore"):
        between = np.quantile(values, levels, axis=axis).astype(np.float64)
        if not np.isnan(between).any():
            return between
        below, above = (np.quantile(values, levels, axis, method=m) for m in ("lower", "higher"))
        return np.where(np.isnan(between), np.where(below == above, below, below + above), between)


def _interval(
    mean: Mean | CrossedMean, confidence: float, at_least: ArrayLike = np.nan
) -> dict[str, Numbers]:
    """Return the arrays of an `Estimate`. Each side reaches `at_least`, where that is a number."""
    below, above = (np.fmax(side, at_least) for side in mean.reach(confidence))
    with np.errstate(invalid="ignore"):
        low, high = mean.value - below, mean.value + above
    return {"value": mean.value, "low": low, "high": high, "standard_error": mean.error}
