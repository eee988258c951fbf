"""The rows that a `Combiner` has seen. What has been learned or issued is never rewritten."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxll.data._forecasts import Forecasts
from jaxll.data._stamps import Stamps
from jaxll.data._tables import labels
from jaxll.data._tables.sheet import Options, Sheet, listed, name_key
from jaxll.data._tables.wide import Wide, read_wide

# A target that went through a text file may have lost its last digits.
_SAME = 1e-9
_PROBATION = 12  # rows, in which a new expert may yet prove to be a code


class NewRows(NamedTuple):
    """The rows of one call, matched to those of a `History`."""

    wide: Wide
    names: tuple[str, ...]  # the experts so far, and then the new ones
    columns: list[int]  # where the sheet's experts stand among them
    forecasts: np.ndarray  # [rows, names]
    stamps: Stamps
    at: np.ndarray  # where each row stands in the history, or would if it were added


class History(NamedTuple):
    """`widths[t]` experts had joined by row t. `order` has the rows as their targets came."""

    names: tuple[str, ...] = ()
    stamps: Stamps = Stamps()
    forecasts: np.ndarray = np.zeros((0, 0))
    target: np.ndarray = np.zeros(0)
    widths: np.ndarray = np.zeros(0, int)
    order: np.ndarray = np.zeros(0, int)

    @property
    def num_past(self) -> int:
        """The rows up to the last that has a target. Later ones may still be forecast again."""
        return int(self.order.max(initial=-1)) + 1

    def read(self, sheet: Sheet, options: Options) -> NewRows:
        """Read new rows. They may leave out a listed expert or label that earlier rows had."""
        # A header in other letters is the same expert, as it would be the same target.
        found = {name: sheet.matching(name) for name in self.names}
        spelt = {sheet.names[own[0]]: name for name, own in found.items() if len(own) == 1}
        spelt |= {name: name for name in self.names}
        index = [*self.stamps.clocks, *listed(options.index)]
        if self.names or options.target is None:
            index = [*filter(sheet.matching, index)]
        if (experts := options.experts) is not None:
            absent = {name_key(name) for name in self.names if not found[name]}
            experts = [name for name in experts if name_key(name) not in absent]
        wide = read_wide(sheet, options._replace(experts=experts, index=index), known=spelt)
        given = [spelt.get(name, name) for name in wide.names]
        names, stamps = (*dict.fromkeys([*self.names, *given]),), self.stamps.stamp(wide)
        columns = [*map(names.index, given)]
        forecasts = np.full((len(wide.target), len(names)), np.nan)
        forecasts[:, columns] = wide.values
        at = self.stamps.find(stamps, sheet.source)
        at[at < 0] = len(self.target) + np.arange((at < 0).sum())
        return NewRows(wide, names, columns, forecasts, stamps, at)

    def extended(self, new: NewRows) -> Self:
        """Add the rows not seen before, and the targets that were missing."""
        at, is_open, is_unseen = new.at, new.at >= self.num_past, new.at >= len(self.target)
        stamps = self.stamps.extended(new.stamps, is_unseen, new.wide.sheet)
        self._check_past(new, np.flatnonzero(~is_unseen))
        forecasts, target = self._with_room(new, is_unseen.sum())
        # A blank in a row that comes again takes nothing back.
        rows, given = at[is_open], new.forecasts[is_open]
        forecasts[rows] = np.where(np.isnan(given), forecasts[rows], given)
        # A new expert joins at the first row that it forecasts, and leaves earlier ones alone.
        by_new_experts = ~np.isnan(given[:, len(self.names) :]).all(axis=1)
        joins = rows[by_new_experts].min(initial=len(self.target))
        widths = np.append(self.widths[:joins], np.full(len(target) - joins, len(new.names)))
        arrives = np.isnan(target[at]) & ~np.isnan(new.wide.target)
        target[at[arrives]] = new.wide.target[arrives]
        # A late target is learned after the stored rows, whose forecasts were made without it.
        turns = is_open & ~is_unseen, ~is_open, is_unseen
        order = np.concatenate([self.order, *(at[arrives & turn] for turn in turns)])
        return type(self)(new.names, stamps, forecasts, target, widths, order)

    def refuse_codes(self, new: NewRows) -> None:
        """Judge the newest experts on all their rows, since one day's are too few for a pattern."""
        start = int(np.searchsorted(self.widths, self.widths[-1]))
        rows, first = slice(start, self.num_past), self.widths[start - 1] if start else 0
        if not 4 <= self.num_past - start < _PROBATION + len(new.at):
            return
        sheet, experts = new.wide.sheet, new.wide.roles.experts
        values = self.forecasts[rows, new.columns]
        is_integer = labels.are_integers(sheet, experts) & ~(values % 1 > 0).any(axis=0)
        is_suspect = labels.are_patterned(values) & (np.array(new.columns) >= first)
        doubtful = labels.doubtful_experts(values, is_integer, self.target[rows])
        labels.refuse_doubtful(sheet, [experts[j] for j in doubtful if is_suspect[j]])

    def asking(self, new: NewRows) -> tuple[Forecasts, np.ndarray, np.ndarray]:
        """Append rows to be forecast to the table, as rows that never get a target.

        Also return, for each, the first row whose target it may not use, and its width.
        """
        at, count, sheet, is_past = new.at, len(self.target), new.wide.sheet, new.at < self.num_past
        if not self.stamps.clocks:  # a row number says little, so the forecasts must agree too
            stored, again = self.forecasts[at[is_past]], new.forecasts[is_past, : len(self.names)]
            is_past[is_past] = np.isclose(stored, again, _SAME, 0, equal_nan=True).all(axis=1)
        widths = np.full(len(at), len(new.names))
        widths[is_past] = self.widths[at[is_past]]
        forecasts, target = self._with_room(new, len(at))
        has_joined = np.arange(len(new.names)) < widths[:, None]
        forecasts[count:] = np.where(has_joined, new.forecasts, np.nan)
        is_empty = np.isnan(forecasts[count:]).all(axis=1)  # a past row that has only later experts
        forecasts[count:][is_empty] = forecasts[at[is_empty]]

        def place(row: int, column: int) -> str:
            if row < count:
                return self.place(row, column)
            line = sheet.cells.index[row - count]
            return f"{sheet.source}, {sheet.unit} {line}, column {new.names[column]!r}"

        table = Forecasts(forecasts=forecasts, target=target, names=new.names, _place=place)
        limits = np.where(is_past, at[is_past].min(initial=count), count)
        return table, np.minimum(limits, self.stamps.count_until_cutoffs(new.wide)), widths

    def table(self, *, with_times: bool = False) -> Forecasts:
        """Parsing every stamp takes ever longer, so a day's work goes without the times."""
        table = Forecasts(
            forecasts=self.forecasts, target=self.target, names=self.names, _place=self.place
        )
        if not (with_times and (stamps := self.stamps).clocks):
            return table
        _, leader, times, _ = stamps.parse()
        if times is not None and stamps.has_zone:
            times = times._replace(offsets=stamps.offsets)
        shown = pd.Index(stamps.texts[:, leader or 0], name=stamps.clocks[leader or 0] or None)
        return dataclasses.replace(table, labels=shown, _times=times)

    def place(self, row: int, column: int) -> str:
        cell = f"column {self.names[column]!r}" if 0 <= column < len(self.names) else "the target"
        return f"the row {' '.join(self.stamps.texts[row])}, {cell}"

    def _with_room(self, new: NewRows, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Copy the forecasts and the target, with NaN for `count` more rows and any new expert."""
        room = (0, count), (0, len(new.names) - len(self.names))
        forecasts = np.pad(self.forecasts, room, constant_values=np.nan)
        return forecasts, np.append(self.target, np.full(count, np.nan))

    def _check_past(self, new: NewRows, rows: np.ndarray) -> None:
        at = new.at[rows]
        old, again = self.target[at, None], new.wide.target[rows, None]
        advice = "a past target cannot change; to correct it, start a new state from all the rows"
        if not self.stamps.clocks:  # here too the forecasts must agree
            old = np.hstack([old, np.where(np.isnan(old), np.nan, self.forecasts[at])])
            again = np.hstack([again, new.forecasts[rows, : len(self.names)]])
            advice += ". If this is a new row, give the rows dates, or numbers that go on counting"
        for row, column in np.argwhere(abs(old - again) > _SAME * abs(old)):
            raise ValueError(
                f"{self.place(at[row], column - 1)} was {old[row, column]:.12g}, "
                f"and is now {again[row, column]:.12g}; {advice}"
            )
