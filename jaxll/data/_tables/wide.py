"""Wide tables: a row for each round, and a column for each expert."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxll.data._tables import labels
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.sheet import ASLEEP_ADVICE, Fields, Names, Sheet
from jaxll.data._tables.times import Ordered, Rows, order_rows

Blanks = Literal["error", "asleep"]

# As statsforecast names the ends of a model's prediction interval.
_INTERVAL_END = re.compile(r"(.+)-(lo|hi)-[\d.]+")
_REPEAT_ADVICE = (
    "set series if a column tells several series apart, columns if each row holds one expert, "
    "index to add a column such as the hour, or keep_order to play the rows as they stand"
)


def means_asleep(blanks: str) -> bool:
    if blanks not in ("error", "asleep"):
        raise ValueError(f"blanks must be 'error' or 'asleep', not {blanks!r}")
    return blanks == "asleep"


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
    sheet: Sheet,
    *,
    experts: Names,
    index: Names,
    taken: Collection[int] = (),
    known: Collection[str] | None = None,
) -> Roles:
    """Give a role to every column but those `taken`, such as the target.

    For the new rows of a longer table, `known` has the experts of its earlier rows.
    """
    chosen, columns = sheet.find_all(index), sheet.find_all(experts)
    if set(columns) & {*taken, *chosen}:
        raise ValueError("experts must not include the target, the series or the index column")
    spoken_for = {*taken, *chosen, *columns}
    others = [j for j in range(len(sheet.names)) if j not in spoken_for]
    unknown = [j for j in others if sheet.names[j] not in (known or ())]
    verdicts = {j: labels.labels_rows(sheet, j, is_excerpt=known is not None) for j in unknown}
    found = [j for j in unknown if verdicts[j] is not False]
    if experts is None:
        labels.refuse_doubtful(sheet, [j for j in found if verdicts[j] is None])
        columns = sorted({*others} - {*found})
        for column in found:
            labels.refuse_numbers_with_units(sheet, column, is_excerpt=known is not None)
    clocks = chosen + [j for j in found if labels.tells_time(sheet, j)]
    return Roles(columns, chosen + found, clocks, chosen)


@dataclasses.dataclass(frozen=True)
class Wide:
    """A sheet's numbers, in its own order. NaN is a sleeper, or a target that is not known."""

    sheet: Sheet
    roles: Roles
    names: tuple[str, ...]
    values: np.ndarray
    target: np.ndarray
    notes: tuple[str, ...]

    def order(self, keep: bool, series: np.ndarray | None, *, are_losses: bool) -> Ordered:
        """Put the rows in the order of play. `series` numbers each row's series."""
        return order_rows(
            self.sheet,
            self.roles.clocks,
            series=series,
            mode="keep" if keep else "sort",
            advice=_REPEAT_ADVICE,
            are_losses=are_losses,
        )

    def labelled(self, ordered: Ordered, series: Sequence[int] = ()) -> Fields:
        """Return the fields that name the experts and the ordered rows."""
        sheet, roles, (rows, leader, times, _) = self.sheet, self.roles, ordered
        dated = [j for j in roles.labels if is_date(sheet.cells[j].iloc[0])]
        if times is not None and leader is not None and (times.is_dated or not dated):
            dated = [leader]
        shown = None
        for column in [*roles.chosen, *dated, *roles.clocks, *roles.labels][:1]:
            shown = pd.Index(sheet.cells[column].iloc[rows]).rename(sheet.names[column] or None)
        return {"names": self.names, "labels": shown, "_keys": self.keys(rows, series)}

    def keys(self, rows: Rows, series: Sequence[int] = ()) -> pd.DataFrame:
        """Return every column that labels the rows."""
        cells = self.sheet.cells[[*series, *self.roles.labels]].iloc[rows].reset_index(drop=True)
        names = [self.sheet.names[j] or ("series" if j in series else "index") for j in cells]
        return cells.set_axis(names, axis="columns")


def read_wide(
    sheet: Sheet,
    *,
    experts: Names,
    index: Names,
    asleep: bool,
    target: int | None = None,
    series: Sequence[int] = (),
    known: Collection[str] | None = None,
) -> Wide:
    """Read losses, forecasts of a `target`, or further forecasts by the experts `known`."""
    observed, taken = np.full(len(sheet.cells), np.nan), [*series]
    if target is not None:
        observed, taken = sheet.numbers(target, allow_blanks=True), [target, *series]
    roles = find_roles(sheet, experts=experts, index=index, taken=taken, known=known)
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
    if experts is None:
        truth = None if target is None else observed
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
