"""Means, quantiles, differences and slopes, all computed in float64 on the host."""

import dataclasses
import itertools

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core.checks import as_array, as_choice, check_within
from jaxll._results.arrays import LabelledArrays
from jaxll._results.captions import Pair
from jaxll._results.differences import compare
from jaxll._results.estimate import Estimate
from jaxll._results.intervals import Numbers, as_confidence
from jaxll._results.labels import Axes, cell_text, find_axis, find_label, is_number
from jaxll._results.samples import samples_of


class Statistics(LabelledArrays):
    """The methods of a `Result` that return an `Estimate`."""

    def mean(
        self, field: str = "regret", *, over: str | None = None, confidence: float = 0.95
    ) -> Estimate:
        """The mean over seeds, `[..., saves]`, with an interval that allows for skew at each save.

        The mean of `regret` estimates the expected regret. A field with an entry for each expert
        gains that axis before the saves. `over` names an axis of instances, such as `"env.key"`:
        the mean and its interval are then over that axis's values, each averaged over its seeds.
        """
        return samples_of(self, field, over).estimate_mean(field, as_confidence(confidence))

    def quantile(
        self, q: ArrayLike, field: str = "regret", *, confidence: float = 0.95
    ) -> Estimate:
        """The q-quantile over seeds; a list of levels adds a first axis.

        The interval lies between two order statistics, and covers with at least the stated
        probability for any distribution. An end is infinite if the seeds are too few.
        """
        from scipy.stats import binom

        samples, confidence = samples_of(self, field), as_confidence(confidence)
        levels = as_array("q", q, shapes={0: "[] (one level)", 1: "[levels]"})
        check_within("q", levels, (0, 1))
        ordered = np.sort(np.moveaxis(samples.values[..., 0, :, :], -2, 0), axis=0)
        count, tail = len(ordered), (1 - confidence) / 2
        added = {"quantile": tuple(levels.tolist())} if levels.ndim else {}

        def ranked(rank: np.ndarray) -> Numbers:
            """Order statistics, counted from 1; infinite beyond the sample, if it is random."""
            values = ordered[np.clip(rank, 1, count).astype(int) - 1].astype(np.float64)
            rank = np.reshape(rank, levels.shape + (1,) * (ordered.ndim - 1))
            is_beyond = ((rank < 1) | (rank > count)) & ~samples.is_exact
            values = np.where(is_beyond, np.where(rank < 1, -np.inf, np.inf), values)
            # A NaN has no rank, though it is sorted last.
            return np.where(np.isnan(ordered[-1]), np.nan, values)

        return samples.estimate(
            f"{field} quantile" if levels.ndim else f"{field} {float(levels):g}-quantile",
            confidence,
            value=quantiles_of(ordered, levels, axis=0),
            # The count of samples below a quantile is binomial, whatever their distribution.
            low=ranked(binom.ppf(tail, count, levels)),
            high=ranked(binom.ppf(1 - tail, count, levels) + 1),
            axes=Axes({**added, **samples.axes}, samples.axes.ranks),
        )

    def differences(
        self,
        field: str = "regret",
        *,
        baseline: object = None,
        axis: str | None = None,
        over: str | None = None,
        confidence: float = 0.95,
        correction: str | None = "bonferroni",
    ) -> Estimate:
        """Mean differences paired by seed, with intervals and p-values.

        The first axis, `pair`, replaces `axis`. Its label "a - b" is negative where a has less.
        A difference within rounding is never significant. Across horizons the cells are compared
        save by save, and `save_at` is a's.

        Args:
            field: what to compare.
            baseline: a label along `axis`, to subtract from each of the others; or a `Result` of
                the same key and seeds, to subtract cell by cell. By default, all pairs. Only
                `run` records its key, so that of `simulate` cannot be checked.
            axis: `"learner"` by default, or else the first.
            over: an axis of instances, as in `mean`; the differences are paired by instance too.
            confidence: the probability that all intervals at one save hold together.
            correction: `"bonferroni"` counts every pair in every cell. None corrects nothing.
        """
        samples, confidence = samples_of(self, field, over), as_confidence(confidence)
        if correction is not None:
            as_choice("correction", correction, ("bonferroni",))
        axes = samples.axes
        if isinstance(baseline, LabelledArrays):
            if axis is not None:
                raise ValueError("axis does not apply when the baseline is another Result")
            _check_paired(self, baseline)
            pairs = [(samples, samples_of(baseline, field, over if baseline.axes else None))]
        elif axes:
            axis = find_axis(axis or ("learner" if "learner" in axes else next(iter(axes))), axes)
            labels, indices = axes[axis], _pairs_of(axis, axes[axis], baseline)
            pairs = [(samples.at(axis, a), samples.at(axis, b)) for a, b in indices]
            named = tuple(Pair(labels[a], labels[b]) for a, b in indices)
            axes = Axes({"pair": named, **axes.without(axis)}, axes.ranks)
        else:
            raise ValueError(
                "differences need a dict of learners, a sweep, or a Result as baseline"
            )
        cells, family = axes.shape, axes.size if correction else 1
        parts = [compare(a, b, confidence, family) | {"save_at": a.save_at} for a, b in pairs]
        return samples.estimate(
            f"{field} difference",
            confidence,
            **{key: np.reshape([part[key] for part in parts], (*cells, -1)) for key in parts[0]},
            num_comparisons=family,
            axes=axes,
            _are_saves_paired=all((a.save_at == b.save_at).all() for a, b in pairs),
        )

    def slope(
        self,
        field: str = "regret",
        *,
        against: str = "save_at",
        log_x: bool = True,
        log_y: bool = True,
        over: str | None = None,
        confidence: float = 0.95,
    ) -> Estimate:
        """The least-squares slope of the mean, by default on log-log axes: a growth exponent.

        `against` is `"save_at"`, or a swept axis, along which the last save is used; `select` the
        range first. The interval (the delta method, over seeds) is for Monte Carlo error, and does
        not say that the curve is straight. A log slope of a mean that is not positive is refused.
        """
        samples, confidence = samples_of(self, field, over), as_confidence(confidence)
        axes, values, points = samples.axes, samples.values, samples.save_at
        against, is_exact = find_axis(against, [*axes, "save_at"]), samples.is_exact
        if against != "save_at":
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
                f"the mean {field} is {means[first]:.4g} at {where}, and a log slope needs it "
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
        samples = dataclasses.replace(samples, values=slopes, is_exact=is_exact, axes=axes)
        name = f"slope of {'ln ' * log_y}{field} against {'ln ' * log_x}{against}"
        return samples.estimate_mean(name, confidence).final


def quantiles_of(values: Numbers, levels: ArrayLike, *, axis: int | tuple[int, ...]) -> Numbers:
    """Take NumPy's quantiles, but not NaN beside an infinite sample, such as a time never met."""
    levels = np.asarray(levels, np.float64)
    with np.errstate(invalid="ignore"):
        between = np.quantile(values, levels, axis=axis).astype(np.float64)
        if not np.isnan(between).any():
            return between
        below, above = (
            np.quantile(values, levels, axis=axis, method=m) for m in ("lower", "higher")
        )
        return np.where(np.isnan(between), np.where(below == above, below, below + above), between)


def _pairs_of(axis: str, labels: tuple[object, ...], baseline: object) -> list[tuple[int, int]]:
    if len(labels) < 2:
        raise ValueError(f"differences need at least two labels along {axis}, but it has one")
    if baseline is None:
        return list(itertools.combinations(range(len(labels)), 2))
    base = find_label(axis, labels, baseline)
    return [(index, base) for index in range(len(labels)) if index != base]


def _check_paired(result: LabelledArrays, other: LabelledArrays) -> None:
    keys = [one.info["key"] for one in (result, other) if "key" in one.info]
    agreements = {
        "seeds": np.array_equal(result._seed_ids(), other._seed_ids()),
        "save_at": np.array_equal(result.save_at, other.save_at),
        "axes": not other.axes or list(other.axes.items()) == list(result.axes.items()),
        "key": len(keys) < 2 or keys[0] == keys[1],
    }
    for name, agrees in agreements.items():
        if not agrees:
            raise ValueError(f"the baseline differs in its {name}, so the runs are not paired")
