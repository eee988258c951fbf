"""Wide tables: a row for each round, and a column for each expert."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxll.data._tables import labels
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.sheet import ASLEEP_ADVICE, Options, Sheet
from jaxll.data._tables.times import Ordered, Rows

# As statsforecast names the ends of a model's prediction interval.
_INTERVAL_END = re.compile(r"(.+)-(lo|hi)-[\d.]+")


def asleep_notes(values: np.ndarray) -> tuple[str, ...]:
    count = int(np.isnan(values).sum())
    return (f"{count:,} of {values.size:,} cells are blank and count as asleep",) if count else ()


class Roles(NamedTuple):
    """The columns by their use. Those that the user named come first among the labels."""

    experts: list[int]
    labels: list[int]
    clocks: list[int]  # the labels that may tell the time
    chosen: list[int]  # the labels that the user named


def find_roles(
    sheet: Sheet, options: Options, taken: Collection[int], known: Collection[str] | None = None
) -> Roles:
    """Give a role to every column but those `taken`, such as the target.

    For the new rows of a longer table, `known` has the experts of its earlier rows.
    """
    chosen, columns = sheet.find_all(options.index), sheet.find_all(options.experts)
    if set(columns) & {*taken, *chosen}:
        raise ValueError("experts must not include the target, the series or the index column")
    spoken_for = {*taken, *chosen, *columns}
    others = [j for j in range(len(sheet.names)) if j not in spoken_for]
    unknown = [j for j in others if sheet.names[j] not in (known or ())]
    verdicts = {j: labels.labels_rows(sheet, j, is_excerpt=known is not None) for j in unknown}
    found = [j for j in unknown if verdicts[j] is not False]
    if options.experts is None:
        labels.refuse_doubtful(sheet, [j for j in found if verdicts[j] is None])
        columns = sorted({*others} - {*found})
        for column in found:
            labels.refuse_numbers_with_units(sheet, column, is_excerpt=known is not None)
    clocks = chosen + [j for j in found if labels.tells_time(sheet, j)]
    return Roles(columns, chosen + found, clocks, chosen)


class Wide(NamedTuple):
    """A sheet's numbers, in its own order. NaN is a sleeper, or a target that is not known."""

    sheet: Sheet
    roles: Roles
    names: tuple[str, ...]
    values: np.ndarray
    target: np.ndarray
    notes: tuple[str, ...]

    def labels(self, ordered: Ordered) -> pd.Index | None:
        """Pick the column that labels the rows best: the user's, or else the time."""
        sheet, roles, (rows, leader, times, _) = self.sheet, self.roles, ordered
        dated = [j for j in roles.labels if is_date(sheet.cells[j].iloc[0])]
        if times is not None and leader is not None and (times.is_dated or not dated):
            dated = [leader]
        for column in [*roles.chosen, *dated, *roles.clocks, *roles.labels]:
            return pd.Index(sheet.cells[column].iloc[rows]).rename(sheet.names[column] or None)
        return None

    def keys(self, rows: Rows, series: Sequence[int] = ()) -> pd.DataFrame:
        """Return every column that labels the rows."""
        cells = self.sheet.cells[[*series, *self.roles.labels]].iloc[rows].reset_index(drop=True)
        names = [self.sheet.names[j] or ("series" if j in series else "index") for j in cells]
        return cells.set_axis(names, axis="columns")


def read_wide(sheet: Sheet, options: Options, known: Collection[str] | None = None) -> Wide:
    """Read losses, forecasts of a target, or further forecasts by the experts `known`."""
    target, asleep = sheet.find_all(options.target), options.asleep
    observed = np.full(len(sheet.cells), np.nan)
    if target:
        observed = sheet.numbers(*target, allow_blanks=True)
    roles = find_roles(sheet, options, target + sheet.find_all(options.series), known)
    if not roles.experts:
        raise sheet.error("no column of numbers is left to be an expert")
    names = _expert_names(sheet, roles.experts)
    values = np.empty((len(observed), len(names)), order="F")
    for j, column in enumerate(roles.experts):
        values[:, j] = sheet.numbers(column, allow_blanks=asleep, advice=ASLEEP_ADVICE)
    if asleep:
        advice = "; every expert is asleep in this row, and at least one must be awake"
        sheet.refuse(np.all(np.isnan(values), axis=1), roles.experts[0], "is a blank", advice)
    notes = sheet.notes
    if options.experts is None:
        truth = observed if target else None
        if known is not None:  # tomorrow's rows have no target to compare with
            truth = np.where(np.isnan(observed), np.nanmedian(values, axis=1), observed)
        doubtful = labels.doubtful_experts(values, labels.are_integers(sheet, roles.experts), truth)
        new = (roles.experts[j] for j in doubtful)
        labels.refuse_doubtful(sheet, [j for j in new if sheet.names[j] not in (known or ())])
        for end in filter(None, map(_INTERVAL_END.fullmatch, () if truth is None else names)):
            if end[1] in names:
                doubt = f"column {end[0]!r} looks like the end of an interval around {end[1]!r}"
                raise sheet.error(f"{doubt}; list the forecasts to combine with experts")
        if found := roles.labels[len(roles.chosen) :]:
            notes += ("not experts: " + ", ".join(map(sheet.title, found)),)
    return Wide(sheet, roles, names, values, observed, notes)


def _expert_names(sheet: Sheet, columns: list[int]) -> tuple[str, ...]:
    if not sheet.has_header:
        return tuple(f"expert {i + 1}" for i in range(len(columns)))
    names = [sheet.names[column] for column in columns]
    if "" in names:
        column = columns[names.index("")]
        where = sheet.place(int(sheet.cells[column].notna().argmax()), column)
        raise ValueError(f"{where}: the row has a value here, but the header has no name")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise sheet.error(f"two experts are named {repeated[0]!r}; rename one")
    return tuple(names)
