"""A statistic with its confidence interval."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from jaxll._archive.files import PathLike
from jaxll._results.labels import Axes, Captions, Renaming, find_axis
from jaxll._results.tables import AxisNames, Pivot, TextTable, deliver, interval_texts
from jaxll._results.text import csv_table

if TYPE_CHECKING:
    import pandas as pd

REPR_ROWS = 12
_ARRAYS = ("value", "low", "high", "standard_error", "p_value")
_TOO_FEW = "An infinite end: the seeds are too few to bound that side"
_ALL_AGREE = "Ends at ± inf: no interval, as the runs agree and may have missed a rare outcome"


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
        for name, wanted in {**(labels or {}), **named}.items():
            axes, where = axes.narrowed(find_axis(name, axes), wanted)
            arrays = {key: array[where] for key, array in arrays.items()}
        return dataclasses.replace(self, axes=axes, **arrays)

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each entry: its labels, `save_at`, `value`, `low`, `high` and the rest."""
        import pandas as pd

        columns = self.axes.columns(self.value.shape)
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
        titles, (texts, note) = [captions.get(self.name, self.name)], written([last])
        if last.p_value is not None:
            p_texts = ["<0.0001" if p < 1e-4 else f"{p:.2g}" for p in last.p_value.flat]
            column = np.char.replace(p_texts, "nan", "NaN").reshape(texts.shape)
            titles, texts = [*titles, "p"], np.concatenate([texts, column], -1)
        return Pivot(self.axes, rows, columns).table(titles, texts, captions, note)


def written(shown: Sequence[Estimate]) -> tuple[np.ndarray, str]:
    """Write estimates from the same samples as `[*cells, estimates]`, with a table's footnote."""
    value, low, high = np.stack([[one.value, one.low, one.high] for one in shown], -1)
    first, missing = shown[0], " NaN: some seed has no value." * bool(np.isnan(value).any())
    if not any(one._has_intervals for one in shown):
        return interval_texts(value, value, value), f"One seed, so no intervals.{missing}"
    source = f"{first.num_seeds:,} seed{'s' * (first.num_seeds > 1)}"
    if first.over is not None:
        source = f"{first.num_instances:,} values of {first.over}, with {source} each"
    note = f"{100 * first.confidence:g}% confidence intervals from {source}"
    if first.num_comparisons > 1:
        note += f", Bonferroni-corrected for {first.num_comparisons} comparisons"
    if np.array_equal(low, high):
        note = f"The intervals from {source} have no width: the seeds agree"
    elif (np.isfinite(value) & (np.isinf(low) | np.isinf(high))).any():
        note += ". " + (_TOO_FEW if first.standard_error is None else _ALL_AGREE)
    return interval_texts(value, low, high), f"{note}.{missing}"
