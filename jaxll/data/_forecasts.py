"""Tables of forecasts beside the target that they predict."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxll.data._losses import Place
from jaxll.data._tables.long import lookalikes, one_column_each, read_series
from jaxll.data._tables.sheet import Options, Sheet, listed
from jaxll.data._tables.sources import open_source, source_name
from jaxll.data._tables.times import Times
from jaxll.data._tables.wide import Blanks, Names, asleep_notes, means_asleep, read_wide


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

    def _take(self, rows: np.ndarray | slice) -> "Forecasts":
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
    asleep = means_asleep(blanks)
    options: dict[str, Any] = {"sheet": sheet, "header": header, "decimal": decimal, "na": na}
    roles: dict[str, Any] = {"columns": columns, "target": target, "series": series, "index": index}
    found = wide_sheet(source, **roles, **options, encoding=encoding)
    column, grouping = found.find(target), found.find_all(series)
    groups, group_names = read_series(found, *grouping) if grouping else (None, [])
    wide = read_wide(
        found, experts=experts, index=index, asleep=asleep, target=column, series=grouping
    )
    order, _, times, notes = ordered = wide.order(keep_order, groups, are_losses=False)
    fields, parts = wide.labelled(ordered, grouping), None
    if groups is not None:
        ends, labels = np.cumsum(np.bincount(groups)).tolist(), fields["labels"]
        parts = dict(zip(group_names, map(slice, [0, *ends], ends), strict=False))
        # Codes may differ in letter case alone, but then they are expected to share a date.
        for one, other in lookalikes(parts):
            if labels is None or not labels[parts[one]].isin(labels[parts[other]]).any():
                raise ValueError(
                    f"{found.source}: {one!r} and {other!r} count as two series; "
                    "spell them alike, or make them differ more"
                )
    # This keeps the lines, and frees the cells.
    places = dataclasses.replace(found, cells=found.cells[[]].iloc[order])
    return Forecasts(
        forecasts=wide.values[order],
        target=wide.target[order],
        **fields,
        series=parts,
        notes=wide.notes + notes + (asleep_notes(wide.values) if asleep else ()),
        _times=times,
        _place=functools.partial(_place, places, [*wide.roles.experts, column]),
    )


def wide_sheet(
    source: object,
    *,
    target: str,
    columns: Mapping[str, str] | None = None,
    series: str | None = None,
    index: Names = None,
    **options: Any,
) -> Sheet:
    """Open the source's table, with a column for each forecaster."""
    codes = [*listed(series), *listed(index), *listed((columns or {}).get("expert"))]
    found = open_source(source, Options(**options, codes=codes))
    if isinstance(found, np.ndarray):  # its columns are known by their numbers
        name = source_name(source)
        if found.ndim != 2 or not found.size:
            raise ValueError(f"{name}: the shape must be [rounds, columns], not {[*found.shape]}")
        names, cells = [""] * found.shape[1], pd.DataFrame(found)
        found = Sheet(source=name, names=names, cells=cells, has_header=False, unit="row")
    if not columns:
        return found
    return one_column_each(found, columns, target=target, series=series, index=index)


def _place(sheet: Sheet, columns: list[int], row: int, position: int) -> str:
    return sheet.place(row, columns[position])


def _place_among(place: Place, count: int, rows: np.ndarray | slice, row: int, column: int) -> str:
    return place(np.arange(count)[rows][row], column)
