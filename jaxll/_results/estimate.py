"""A statistic with its confidence interval."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from jaxll._archive.files import PathLike
from jaxll._results.captions import Captions, Renaming
from jaxll._results.labels import Axes, find_axis, find_labels, label_columns
from jaxll._results.pivot import AxisNames, pivot_of, pivoted
from jaxll._results.tables import TextTable, deliver, each, interval_texts, number_text
from jaxll._results.text import csv_table

if TYPE_CHECKING:
    import pandas as pd

REPR_ROWS = 12
_ARRAYS = ("value", "low", "high", "standard_error", "p_value")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimate:
    """A statistic over seeds, as `Result.mean`, `quantile`, `differences` and `slope` return it.

    The arrays are float64, with one axis for each of `axes`, and then one for the saves unless
    `save_at` is None. `np.asarray(estimate)` is `value`.

    Attributes:
        name: what is estimated.
        value: the estimate.
        low: the interval's lower end; -inf where the seeds give none: they are too few, or they
            all agree though the run is random.
        high: its upper end; likewise inf.
        standard_error: NaN where there is no interval, and None for a quantile.
        p_value: for differences, two-sided against 0 and corrected like the interval.
        confidence: the probability that the interval covers the truth, at one save.
        num_seeds: how many seeds it rests on.
        over: the axis of instances that it is averaged over, if any.
        num_instances: how many of those.
        num_comparisons: how many intervals hold together with that probability.
        axes: the name and labels of each leading axis.
        save_at: as in `Result`; None where there is no axis of saves.
        by_task: as in `Result`.
    """

    name: str
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    standard_error: np.ndarray | None = None
    p_value: np.ndarray | None = None
    confidence: float
    num_seeds: int
    over: str | None = None
    num_instances: int = 1
    num_comparisons: int = 1
    axes: Axes
    save_at: np.ndarray | None = None
    by_task: bool = False
    _are_saves_paired: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.axes, Axes):  # a plain dict, as from `dataclasses.replace`
            object.__setattr__(self, "axes", Axes(self.axes))

    @property
    def final(self) -> "Estimate":
        """The same at the last save, without that axis."""
        if self.save_at is None:
            return self
        last = {name: array[..., -1][()] for name, array in self._arrays().items()}
        return dataclasses.replace(self, save_at=None, **last)

    def select(self, labels: Mapping[str, object] | None = None, /, **named: object) -> "Estimate":
        """A part, by the labels of `axes`, as in `Result.select`. The intervals do not change."""
        axes, arrays = self.axes, self._arrays()
        if self.save_at is not None and self.save_at.ndim > 1:
            arrays["save_at"] = np.broadcast_to(self.save_at, self.value.shape)
        for written, wanted in {**(labels or {}), **named}.items():
            name = find_axis(written, axes)
            index, position = find_labels(name, axes[name], wanted), list(axes).index(name)
            arrays = {key: np.take(array, index, position) for key, array in arrays.items()}
            axes = axes.narrowed(name, index)
        return dataclasses.replace(self, axes=axes, **arrays)

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each entry: its labels, `save_at`, `value`, `low`, `high` and the rest."""
        import pandas as pd

        columns = label_columns(self.axes, self.value.shape)
        if self.save_at is not None:
            columns["save_at"] = np.broadcast_to(self.save_at, self.value.shape).ravel()
        return pd.DataFrame(columns | {name: a.ravel() for name, a in self._arrays().items()})

    def to_csv(self, path: PathLike | None = None) -> str:
        """`to_pandas()` as CSV. The text is returned, and also written to `path` if given."""
        return deliver(csv_table(self.to_pandas(), nan="NaN"), path)

    def to_markdown(
        self,
        path: PathLike | None = None,
        *,
        rows: AxisNames = None,
        columns: AxisNames = None,
        labels: Renaming = None,
    ) -> str:
        """A Markdown table of the values at the last save, laid out as in `Result.to_latex`."""
        return deliver(self._table(rows, columns, labels).markdown(), path)

    def to_latex(
        self,
        path: PathLike | None = None,
        *,
        rows: AxisNames = None,
        columns: AxisNames = None,
        labels: Renaming = None,
    ) -> str:
        """The same as a booktabs `tabular`."""
        return deliver(self._table(rows, columns, labels).latex(), path)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype=dtype, copy=copy or None)

    def __repr__(self) -> str:
        return self._table().plain(REPR_ROWS)

    @property
    def _has_intervals(self) -> bool:
        return self.num_seeds > 1 or (self.over is not None and bool(np.isfinite(self.low).any()))

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}

    def _table(
        self, rows: AxisNames = None, columns: AxisNames = None, labels: Renaming = None
    ) -> TextTable:
        last, captions = self.final, Captions(labels)
        titles, texts = [captions.get(self.name, self.name)], interval_columns([last])
        if last.p_value is not None:
            p_texts = each(_p_text, last.p_value[..., None])
            titles, texts = [*titles, "p"], np.concatenate([texts, p_texts], -1)
        pivot = pivot_of(self.axes, rows, columns)
        return pivoted(self.axes, titles, texts, pivot, captions, footnote([last]))


def interval_columns(shown: Sequence[Estimate]) -> np.ndarray:
    """Write each value with its interval, as `[*cells, estimates]`."""
    value, low, high = _stacked(shown)
    if any(estimate._has_intervals for estimate in shown):
        return interval_texts(value, low, high)
    return each(number_text, value)


def _stacked(shown: Sequence[Estimate]) -> list[np.ndarray]:
    return [
        np.stack([getattr(one, name) for one in shown], -1) for name in ("value", "low", "high")
    ]


def _p_text(p_value: float) -> str:
    return "<0.0001" if p_value < 1e-4 else f"{p_value:.2g}".replace("nan", "NaN")


def footnote(shown: Sequence[Estimate]) -> str:
    """Say what the intervals of a table are. Its estimates rest on the same samples."""
    estimate, (value, low, high) = shown[0], _stacked(shown)
    source = f"{estimate.num_seeds:,} seed{'s' * (estimate.num_seeds > 1)}"
    if estimate.over is not None:
        source = f"{estimate.num_instances:,} values of {estimate.over}, with {source} each"
    note = f"{100 * estimate.confidence:g}% confidence intervals from {source}"
    if estimate.num_comparisons > 1:
        note += f", Bonferroni-corrected for {estimate.num_comparisons} comparisons"
    notes = [f"{note}."]
    if not any(one._has_intervals for one in shown):
        notes = ["One seed, so no intervals."]
    elif np.array_equal(low, high):
        notes = [f"The intervals from {source} have no width: the seeds agree."]
    elif (np.isfinite(value) & (np.isinf(low) | np.isinf(high))).any():
        notes += [
            "An infinite end: the seeds are too few to bound that side."
            if estimate.standard_error is None
            else "Ends at ± inf: no interval, as the runs agree and may have missed a rare outcome."
        ]
    if np.isnan(value).any():
        notes += ["NaN: some seed has no value."]
    return " ".join(notes)
