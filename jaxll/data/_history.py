"""The rows that a `Combiner` has seen. What has been learned or issued is never rewritten."""

import dataclasses
from typing import Self

import numpy as np
import pandas as pd

from jaxll.data._forecasts import Forecasts
from jaxll.data._stamps import Stamps, check_order
from jaxll.data._tables import labels
from jaxll.data._tables.sheet import Sheet, name_key
from jaxll.data._tables.times import cutoff_column, read_time
from jaxll.data._tables.wide import Wide, read_wide
from jaxll.data._timing import count_below, first_unknown

# A target that went through a text file may have lost its last digits.
_SAME = 1e-9
_RECENT = 128  # rows, whose stamps are parsed again beside the new ones
_PROBATION = 12  # rows, in which a new expert may yet prove to be a code


@dataclasses.dataclass(frozen=True, kw_only=True)
class History:
    """`widths[t]` experts had joined by row t. `order` has the rows as their targets came."""

    names: tuple[str, ...] = ()
    stamps: Stamps = dataclasses.field(default_factory=Stamps)
    is_timed: bool = True  # False for the stamps of an old file that cannot be parsed
    forecasts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)))
    target: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))
    widths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    order: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))

    @property
    def num_past(self) -> int:
        """The rows up to the last that has a target. Later ones may still be forecast again."""
        return int(self.order.max(initial=-1)) + 1

    def read(
        self,
        sheet: Sheet,
        target: int | None,
        *,
        experts: list[str] | None,
        index: list[str] | None,
        asleep: bool = True,
    ) -> Wide:
        """Read new rows. They may leave out a listed expert or label that earlier rows had."""
        # A header in other letters is the same expert, as it would be the same target.
        spelt = {
            sheet.names[found[0]]: name
            for name in self.names
            if len(found := sheet.matching(name)) == 1
        } | {name: name for name in self.names}
        index = [*self.stamps.clocks, *(index or ())]
        if self.names or target is None:
            index = [*filter(sheet.matching, index)]
        if experts is not None:
            absent = {name_key(name) for name in self.names if not sheet.matching(name)}
            experts = [name for name in experts if name_key(name) not in absent]
        new = read_wide(
            sheet, experts=experts, index=index, asleep=asleep, target=target, known={*spelt}
        )
        return dataclasses.replace(new, names=tuple(spelt.get(name, name) for name in new.names))

    def stamps_of(self, new: Wide) -> Stamps:
        """Stamp new rows by the columns that stamped the old."""
        if self.stamps.clocks:
            clocks = [j for name in self.stamps.clocks for j in new.sheet.matching(name)]
            new = dataclasses.replace(new, roles=new.roles._replace(clocks=clocks))
        return Stamps.of(new)

    def positions(self, new: Wide) -> np.ndarray:
        return self.stamps.find(self.stamps_of(new), new.sheet.source)

    def extended(self, new: Wide) -> Self:
        """Add the rows not seen before, and the targets that were missing."""
        sheet, stamps, count = new.sheet, self.stamps_of(new), len(self.target)
        if count and len(stamps.clocks) != len(self.stamps.clocks):
            raise ValueError(
                f"{sheet.source}: the rows so far are known by {_listed(self.stamps.clocks)}, "
                f"but these by {_listed(stamps.clocks)}"
            )
        at = self.stamps.find(stamps, sheet.source)
        unseen, is_open = at < 0, at >= self.num_past
        joined = self.stamps.extended(stamps, unseen)
        self._check_order(stamps, 0, sheet, [*sheet.cells.index])
        start = max(count - _RECENT, 0)
        lines = [*["of the state"] * (count - start), *sheet.cells.index[unseen]]
        self._check_order(joined, start, sheet, lines)
        names, forecasts, given = self._aligned(new)
        self._check_past(new, at, given)

        # A blank in a row that comes again takes nothing back.
        rows, again = at[is_open], given[is_open]
        forecasts[rows] = np.where(np.isnan(again), forecasts[rows], again)
        # A new expert joins at the first row that it forecasts, and leaves earlier ones alone.
        joins = rows[~np.isnan(again[:, len(self.names) :]).all(axis=1)].min(initial=count)
        at[unseen] = np.arange(count, count + unseen.sum())
        target = np.concatenate([self.target, np.full(unseen.sum(), np.nan)])
        arrives = np.isnan(target[at]) & ~np.isnan(new.target)
        target[at[arrives]] = new.target[arrives]
        # A late target is learned after the stored rows, whose forecasts were made without it.
        turn = np.select([is_open, ~unseen], [0, 1], 2)[arrives]
        return dataclasses.replace(
            self,
            names=names,
            stamps=joined,
            forecasts=np.concatenate([forecasts, given[unseen]]),
            target=target,
            widths=np.append(self.widths[:joins], np.full(len(target) - joins, len(names))),
            order=np.append(self.order, at[arrives][np.argsort(turn, kind="stable")]),
        )

    def refuse_codes(self, new: Wide) -> None:
        """Judge the newest experts on all their rows, since one day's are too few for a pattern."""
        start = int(np.searchsorted(self.widths, self.widths[-1]))
        rows, first = slice(start, self.num_past), self.widths[start - 1] if start else 0
        if not 4 <= self.num_past - start < _PROBATION + len(new.target):
            return
        columns = new.roles.experts
        positions = np.array([*map(self.names.index, new.names)])
        values = self.forecasts[rows, positions]
        is_integer = labels.are_integers(new.sheet, columns) & ~(values % 1 > 0).any(axis=0)
        is_suspect = labels.are_patterned(values) & (positions >= first)
        doubtful = labels.doubtful_experts(values, is_integer, self.target[rows])
        labels.refuse_doubtful(new.sheet, [columns[j] for j in doubtful if is_suspect[j]])

    def _before_cutoffs(self, new: Wide) -> np.ndarray | int:
        """Count, for each new row, the stored rows up to its cutoff; all, if it has none."""
        column, count = cutoff_column(new.sheet, new.roles.clocks), len(self.target)
        if column is None or new.roles.clocks == [column] or not (count and self.is_timed):
            return count
        for start in (max(count - _RECENT, 0), 0):
            _, leader, times, _ = check_order(past := self.stamps.sheet(start))
            if leader is None or times is None:
                break
            time = read_time(past, leader)
            cutoffs = read_time(new.sheet, column, time.reading)
            lost_zone = self.stamps.has_zone and cutoffs.offsets is None
            if cutoffs.kind != time.kind or lost_zone:
                break
            if not start or cutoffs.values.min() > times.moments[0]:
                return start + count_below(times.moments, first_unknown(times, cutoffs.values))
        raise ValueError(
            f"{new.sheet.source}: {new.sheet.title(column)} cannot be compared with the times of "
            "the rows so far; write them alike"
        )

    def table(self, *, with_times: bool = False) -> Forecasts:
        """Parsing every stamp takes ever longer, so a day's work goes without the times."""
        table = Forecasts(
            forecasts=self.forecasts, target=self.target, names=self.names, _place=self.place
        )
        stamps = self.stamps
        if not (with_times and stamps.clocks):
            return table
        _, leader, times, _ = check_order(stamps.sheet()) if self.is_timed else (0, 0, None, 0)
        if times is not None and stamps.has_zone:
            times = times._replace(offsets=stamps.offsets)
        shown = pd.Index(stamps.texts[:, leader or 0], name=stamps.clocks[leader or 0] or None)
        return dataclasses.replace(table, labels=shown, _times=times)

    def place(self, row: int, column: int) -> str:
        cell = f"column {self.names[column]!r}" if 0 <= column < len(self.names) else "the target"
        return f"the row {' '.join(self.stamps.texts[row])}, {cell}"

    def _aligned(self, new: Wide) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
        """Return all the experts, and the old and the new forecasts with a column for each."""
        names = tuple(dict.fromkeys(self.names + new.names))
        old, given = (
            np.full((len(rows), len(names)), np.nan) for rows in (self.target, new.target)
        )
        old[:, : len(self.names)] = self.forecasts
        given[:, [*map(names.index, new.names)]] = new.values
        return names, old, given

    def asking(self, new: Wide) -> tuple[Forecasts, np.ndarray, np.ndarray]:
        """Append rows to be forecast to the table, as rows that never get a target.

        Also return, for each, the first row whose target it may not use, and its width.
        """
        (names, old, given), at, count = self._aligned(new), self.positions(new), len(self.target)
        is_past = (at >= 0) & (at < self.num_past)
        if not self.stamps.clocks:  # a row number says little, so the forecasts must agree too
            stored, again = self.forecasts[at[is_past]], given[is_past, : len(self.names)]
            is_past[is_past] = np.isclose(stored, again, _SAME, 0, equal_nan=True).all(axis=1)
        widths = np.full(len(given), len(names))
        widths[is_past] = self.widths[at[is_past]]
        given[np.arange(len(names)) >= widths[:, None]] = np.nan
        is_empty = np.isnan(given).all(axis=1)  # a past row that has only later experts
        given[is_empty] = old[at[is_empty]]

        def place(row: int, column: int) -> str:
            if row < count:
                return self.place(row, column)
            line = f"{new.sheet.source}, {new.sheet.unit} {new.sheet.cells.index[row - count]}"
            return f"{line}, column {names[column]!r}"

        table = Forecasts(
            forecasts=np.concatenate([old, given]),
            target=np.append(self.target, np.full(len(given), np.nan)),
            names=names,
            _place=place,
        )
        limits = np.where(is_past, at[is_past].min(initial=count), count)
        return table, np.minimum(limits, self._before_cutoffs(new)), widths

    def _check_order(self, stamps: Stamps, start: int, source: Sheet, lines: list[object]) -> None:
        if self.is_timed:
            sheet = stamps.sheet(start, source.source)
            cells = sheet.cells.set_axis(pd.Index(lines))
            check_order(dataclasses.replace(sheet, cells=cells, unit=source.unit))

    def _check_past(self, new: Wide, at: np.ndarray, given: np.ndarray) -> None:
        rows = np.flatnonzero(at >= 0)
        old, again = self.target[at[rows], None], new.target[rows, None]
        advice = "a past target cannot change; to correct it, start a new state from all the rows"
        if not self.stamps.clocks:
            # A row number says little, so the forecasts must agree too.
            old = np.hstack([old, np.where(np.isnan(old), np.nan, self.forecasts[at[rows]])])
            again = np.hstack([again, given[rows, : len(self.names)]])
            advice += ". If this is a new row, give the rows dates, or numbers that go on counting"
        if (differs := abs(old - again) > _SAME * abs(old)).any():
            row, column = np.argwhere(differs)[0]
            raise ValueError(
                f"{self.place(at[rows[row]], column - 1)} was {old[row, column]:.12g}, "
                f"and is now {again[row, column]:.12g}; {advice}"
            )


def _listed(clocks: tuple[str, ...]) -> str:
    return " and ".join(repr(name or "the index") for name in clocks) or "their numbers"
