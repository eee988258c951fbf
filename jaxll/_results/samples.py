"""One metric of a result, laid out for statistics."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Integer

from jaxll._core.checks import is_traced
from jaxll._results.arrays import BUILT_IN, LabelledArrays
from jaxll._results.estimate import Estimate
from jaxll._results.intervals import CrossedMean, Mean, crossed_mean, mean_of
from jaxll._results.labels import Axes, find_axis


@dataclasses.dataclass(frozen=True, kw_only=True)
class Samples:
    """The cells are those of `axes`: the result's without `over`, and then the metric's own."""

    values: Float[np.ndarray, "*cells instances seeds saves"]
    regret: Float[np.ndarray, "*cells instances seeds saves"]
    """Of the same runs. Its size tells how much rounding they have gathered."""
    save_at: Integer[np.ndarray, "*cells saves"]
    is_exact: Bool[np.ndarray, "*cells 1"]
    axes: Axes
    by_task: bool
    over: str | None
    """The axis of the instances. Without one, there is one instance."""

    def mean(self) -> Mean | CrossedMean:
        """Average over instances and seeds, to `[*cells, saves]`."""
        if self.over is None:
            return mean_of(self.values[..., 0, :, :], axis=-2, is_exact=self.is_exact)
        return crossed_mean(self.values, is_exact=self.is_exact)

    def estimate_mean(self, name: str, confidence: float) -> Estimate:
        mean = self.mean()
        below, above = mean.reach(confidence)
        with np.errstate(invalid="ignore"):
            ends = {"low": mean.value - below, "high": mean.value + above}
        return self.estimate(name, confidence, value=mean.value, standard_error=mean.error, **ends)

    def estimate(self, name: str, confidence: float, **parts: Any) -> Estimate:
        """`parts` are the arrays, and whatever else differs from these samples."""
        save_at = parts.pop("save_at", self.save_at)
        if save_at is not None and save_at.size:
            rows = save_at.reshape(-1, save_at.shape[-1])
            save_at = rows[0] if (rows == rows[0]).all() else save_at
        shared: dict[str, Any] = {
            "num_seeds": self.values.shape[-2],
            "over": self.over,
            "num_instances": self.values.shape[-3],
            "axes": self.axes,
            "save_at": save_at,
            "by_task": self.by_task,
        }
        return Estimate(name=name, confidence=confidence, **shared | parts)

    def map(self, index: Callable[[np.ndarray], np.ndarray], axes: Axes | None = None) -> Self:
        """Index all the arrays alike."""
        return dataclasses.replace(
            self,
            values=index(self.values),
            regret=index(self.regret),
            save_at=index(self.save_at),
            is_exact=index(self.is_exact),
            axes=self.axes if axes is None else axes,
        )

    def at(self, axis: str, position: int) -> Self:
        """Keep one label of an axis, and drop the axis."""
        where = (slice(None),) * list(self.axes).index(axis) + (position,)
        return self.map(lambda array: array[where], self.axes.without(axis))

    @property
    def final(self) -> Self:
        return self.map(lambda array: array[..., -1:])


def samples_of(result: LabelledArrays, field: str, over: str | None = None) -> Samples:
    array = result._find(field) if isinstance(field, str) else None
    if array is None:
        why = ", since the run could not know it or did not record it" * (field in BUILT_IN)
        raise ValueError(f"this result has no {field}{why}; it has {', '.join(result.metrics)}")
    if is_traced(array):
        raise ValueError("statistics are made outside jit; inside, use result.regret.mean(-2)")
    if np.iscomplexobj(array):
        raise ValueError(f"{field} is complex; record its parts or its size for statistics")
    axes, inner, array = result.axes, result._inner_axes(field), np.asarray(array)
    # Counts and flags become floats.
    array = array.astype(np.result_type(array, np.float32), copy=False)
    values = np.moveaxis(array, (len(axes), len(axes) + 1), (-2, -1))
    cells = values.shape[:-2]

    def for_each_entry(whole: np.ndarray, *tail: int) -> np.ndarray:
        """Broadcast `[..., *tail]` along the metric's own axes."""
        added = tuple(range(-len(inner) - len(tail), -len(tail)))
        return np.broadcast_to(np.expand_dims(whole, added), (*cells, *tail))

    save_at = for_each_entry(result.save_at, values.shape[-1])
    is_exact = for_each_entry(result._is_exact(field)[..., None], 1)
    regret = values
    if result.regret is not None:
        regret = for_each_entry(np.asarray(result.regret), *values.shape[-2:])
    if over is None:
        values, regret = values[..., None, :, :], regret[..., None, :, :]
    else:
        over = find_axis(over, axes)
        position, axes = list(axes).index(over), axes.without(over)
        if values.shape[position] < 2:
            raise ValueError(f"an interval over {over} needs at least two of its values")
        if np.ptp(save_at, axis=position).any():
            raise ValueError(f"the values of {over} differ in their save_at, so they have no mean")
        values, regret = np.moveaxis(values, position, -3), np.moveaxis(regret, position, -3)
        save_at, is_exact = save_at.take(0, position), np.asarray(is_exact.all(position))
    return Samples(
        values=values,
        regret=regret,
        save_at=save_at,
        is_exact=is_exact,
        axes=Axes(axes | inner, axes.ranks),
        by_task=result.by_task,
        over=over,
    )
