"""Tables of forecasts beside the target that they predict."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxll.data._tables.long import lookalikes, one_column_each, read_series
from jaxll.data._tables.sheet import Blanks, Names, Options, Place, Sheet
from jaxll.data._tables.sources import open_source, source_name
from jaxll.data._tables.times import Mode, Rows, Times, order_rows
from jaxll.data._tables.wide import asleep_notes, read_wide


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecasts:
    """Forecasts and their target, as `read_forecasts` returns them, in the order of time.

    Attributes:
        forecasts: `[T, M]`, float64, with NaN where an expert is asleep.
        target: `[T]`, with NaN where it is not known.
        names: those of the M experts.
        labels: what labels the T rounds, such as dates, if anything does.
        series: for several series, which stand one below another, the rows of each.
        notes: one sentence for everything that was skipped or sorted.
    """

    forecasts: np.ndarray
    target: np.ndarray
    names: tuple[str, ...]
    labels: pd.Index | None = None
    series: Mapping[Hashable, slice] | None = None
    notes: tuple[str, ...] = ()
    _keys: pd.DataFrame | None = None  # every column that labels the rounds
    _times: Times | None = None
    _place: Place = "row {}, column {}".format  # column -1 is the target

    def __post_init__(self) -> None:
        forecasts, target = self.forecasts, self.target
        if isinstance(forecasts, pd.DataFrame) or isinstance(target, pd.Series):
            from jaxll._core.labelled import check_aligned, check_forwards  # which import JAX

            check_aligned({"forecasts": forecasts, "target": target})
            check_forwards("target", target)
            if sorted(map(str, getattr(forecasts, "columns", ()))) == sorted(self.names):
                forecasts = forecasts.rename(columns=str)[[*self.names]]  # type: ignore[attr-defined]
        object.__setattr__(self, "forecasts", np.asarray(forecasts, float))
        object.__setattr__(self, "target", np.asarray(target, float))

    def __repr__(self) -> str:
        series = f", series={len(self.series)}" if self.series else ""
        return "\n  ".join([f"Forecasts(shape={self.forecasts.shape}{series})", *self.notes])

    @property
    def _has_cutoffs(self) -> bool:
        return self._times is not None and self._times.cutoffs is not None

    @property
    def _rows(self) -> Mapping[Hashable, slice]:
        """The rows of each series. A table of one series has it under the name None."""
        return self.series or {None: slice(0, len(self.target))}

    def _take(self, rows: Rows) -> "Forecasts":
        return Forecasts(
            forecasts=self.forecasts[rows],
            target=self.target[rows],
            names=self.names,
            labels=None if self.labels is None else self.labels[rows],
            _times=None if self._times is None else self._times.take(rows),
            _place=functools.partial(_place_among, self._place, len(self.target), rows),
        )


def read_forecasts(
    source: object,
    *,
    target: str,
    series: str | None = None,
    blanks: Blanks = "error",
    na: Sequence[str | float] = (),
    experts: Sequence[str] | None = None,
    index: Names = None,
    keep_order: bool = False,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Forecasts:
    """Read a table with a row for each round, a target column and a column for each forecaster.

    The arguments that are not listed here are those of `read_losses`.

    Args:
        target: the column's header, or its number from 1 if the source has no header. A blank in
            it is a target that is not known, such as tomorrow's.
        series: the column that says which series a row belongs to, such as statsforecast's
            `unique_id`.
        columns: for a table with one forecast in each row, the column that names its forecaster,
            as in `{"expert": "model"}`.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"load": [51.0, 49.5], "gam": [50.0, 49.0], "ar": [53.0, 51.5]})
    >>> read_forecasts(frame, target="load").names
    ('gam', 'ar')
    """
    options = Options(
        blanks, na, experts, index, keep_order, columns, sheet, header, decimal, encoding
    )._replace(target=str(target), series=None if series is None else str(series))
    return in_order(wide_sheet(source, options), options)


def in_order(sheet: Sheet, options: Options) -> Forecasts:
    """Read a wide table, and order its rows by series and time. Without a target it has losses."""
    target, grouping = sheet.find_all(options.target), sheet.find_all(options.series)
    groups, group_names = read_series(sheet, *grouping) if grouping else (None, [])
    wide = read_wide(sheet, options)
    mode: Mode = "keep" if options.keep_order else "sort"
    ordered = order_rows(sheet, wide.roles.clocks, mode, groups, are_losses=not target)
    rows, labels, parts = ordered.rows, wide.labels(ordered), None
    if groups is not None:
        ends = np.cumsum(np.bincount(groups)).tolist()
        parts = dict(zip(group_names, map(slice, [0, *ends], ends), strict=False))
        # Codes may differ in letter case alone, but then they are expected to share a date.
        for one, other in lookalikes(parts):
            if labels is None or not labels[parts[one]].isin(labels[parts[other]]).any():
                advice = "spell them alike, or make them differ more"
                raise sheet.error(f"{one!r} and {other!r} count as two series; {advice}")
    sleepers = asleep_notes(wide.values) if options.asleep and target else ()
    # This keeps the lines, and frees the cells.
    places = dataclasses.replace(sheet, cells=sheet.cells[[]].iloc[rows])
    return Forecasts(
        forecasts=wide.values[rows],
        target=wide.target[rows],
        names=wide.names,
        labels=labels,
        series=parts,
        notes=wide.notes + ordered.notes + sleepers,
        _keys=wide.keys(rows, grouping),
        _times=ordered.times,
        _place=functools.partial(_place, places, wide.roles.experts + target),
    )


def wide_sheet(source: object, options: Options) -> Sheet:
    """Open the source's table, with a column for each forecaster."""
    found = open_source(source, options)
    if isinstance(found, np.ndarray):  # its columns are known by their numbers
        name = source_name(source)
        if found.ndim != 2 or not found.size:
            raise ValueError(f"{name}: the shape must be [rounds, columns], not {[*found.shape]}")
        names, cells = [""] * found.shape[1], pd.DataFrame(found)
        found = Sheet(source=name, names=names, cells=cells, has_header=False, unit="row")
    return one_column_each(found, options.columns, options) if options.columns else found


def _place(sheet: Sheet, columns: list[int], row: int, position: int) -> str:
    return sheet.place(row, columns[position])


def _place_among(place: Place, count: int, rows: Rows, row: int, column: int) -> str:
    return place(np.arange(count)[rows][row], column)
