"""Which targets each forecast may use, and the order of events that keeps to it.

The learner meets a row twice: it is asked for the row's weights, and later it learns from the
row's target. A row that is asked just before it is learned is one event, as in a plain game.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from jaxll.data._forecasts import Forecasts
from jaxll.data._tables.dates import DAY
from jaxll.data._tables.times import Rows, Times

_WEEKDAYS = np.arange(7) < 5


class Schedule(NamedTuple):
    rows: np.ndarray  # [events]
    learns: np.ndarray  # [events]; an event that does not learn only asks
    asked_at: np.ndarray  # [rows], the event that gives each row its weights

    @classmethod
    def of(cls, order: np.ndarray, known: np.ndarray, asks_each_row: bool = True) -> Self:
        """Schedule the rows to be learned in `order`, and row t asked after `known[t]` of them.

        Unless it `asks_each_row`, a row takes the weights of whichever row is learned next.
        """
        position = np.full(len(known), -1)
        position[order] = np.arange(len(order))
        turn = known if asks_each_row else count_below(order, np.arange(len(known)))
        apart = np.flatnonzero(position != turn)
        # The sort is stable, so a row that is asked comes before the next that is learned.
        events = np.argsort(np.concatenate([known[apart], np.arange(len(order))]), kind="stable")
        rows, learns = np.concatenate([apart, order])[events], events >= len(apart)
        asked_at = np.append(np.flatnonzero(learns), -1)[known]
        asked_at[rows[~learns]] = np.flatnonzero(~learns)
        return cls(rows, learns, asked_at)

    def events(self, table: Forecasts, start: int = 0, stop: int | None = None) -> Forecasts:
        """Return a table with a row for each event. One that only asks has no target."""
        events = table._take(self.rows[start:stop])
        events.target[~self.learns[start:stop]] = np.nan
        return events


def count_below(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """For each limit, count the values before the first that reaches it."""
    return np.searchsorted(np.maximum.accumulate(values), limits)


def first_unknown(times: Times, cutoffs: np.ndarray) -> np.ndarray:
    """Return the earliest moment whose target is still unknown at each cutoff."""
    if times.hours is not None and times.is_dated:
        # The hours stand apart, so a date counts only if the cutoff is that date, or a later one.
        return np.where(cutoffs % DAY, cutoffs // DAY * DAY, cutoffs + 1)
    return cutoffs + 1 if cutoffs.dtype.kind in "iu" else np.nextafter(cutoffs, np.inf)


class Timing(NamedTuple):
    delay: int = 0
    block: int = 1

    def note(self, table: Forecasts) -> str:
        delay, block = self
        issued = "each row is forecast" if block == 1 else f"rows are forecast {block:,} at a time,"
        which = "targets up to its cutoff" if table._has_cutoffs else "earlier targets"
        but = f" but the last {delay:,}" if delay else ""
        return f"timing: {issued} knowing all {which}{but} (delay={delay}, block={block})"

    def events(self, table: Forecasts, asks_each_row: bool) -> tuple[Forecasts, Rows]:
        """Return the events of every series as one table, and the event that weights each row."""
        if self == Timing() and not table._has_cutoffs:
            return table, slice(None)
        has_target = ~np.isnan(table.target)
        order, known = np.flatnonzero(has_target), has_target.cumsum() - has_target
        for rows in table._rows.values():
            own = np.flatnonzero(has_target[rows])
            times = None if table._times is None else table._times.take(rows)
            if times is not None and times.cutoffs is not None:  # windows may overlap
                own = own[np.argsort(times.moments[own], kind="stable")]
            earlier = known[rows.start]  # the targets of the series above
            order[earlier : earlier + len(own)] = rows.start + own
            known[rows] = earlier + self.known(own, rows.stop - rows.start, times)
        schedule = Schedule.of(order, known, asks_each_row)
        ends = count_below(
            schedule.rows, np.array([(r.start, r.stop) for r in table._rows.values()])
        )
        series = dict(zip(table._rows, map(slice, *ends.T.tolist()), strict=True))
        return dataclasses.replace(schedule.events(table), series=series), schedule.asked_at

    def known(self, order: np.ndarray, count: int, times: Times | None) -> np.ndarray:
        """Count the targets that each of a series' rows may use, where these come in `order`."""
        known = count_below(order, self.limits(count, times))
        if times is None or times.cutoffs is None:
            return known
        unknown = first_unknown(times, times.cutoffs)
        if times.hours is None:  # whatever the cutoff, another window may hold its own target
            unknown = np.minimum(unknown, times.moments)
        return np.minimum(known, count_below(times.moments[order], unknown))

    def limits(self, count: int, times: Times | None) -> np.ndarray:
        """For each row, return the first row whose target it may not use, cutoffs aside."""
        ticks, has_holidays = np.arange(count), False
        if times is not None and self != Timing():
            ticks, has_holidays = _ticks(times, self.block)
        starts = ticks // self.block * self.block
        if has_holidays:  # a horizon of two working days passes over a holiday
            return np.maximum(count_below(ticks, starts) - self.delay, 0)
        return count_below(ticks, starts - self.delay)


def _ticks(times: Times, block: int) -> tuple[np.ndarray, bool]:
    """Count the clock's steps from the first row to each; the rows, if it has no regular step.

    The clock has only the hours and the weekdays that the table has, so nights and weekends are
    no gaps in a table of trading hours. Also return whether it leaves out weekdays in that way.
    """
    wall = times.moments if times.offsets is None else times.moments + times.offsets
    steps, rows = np.diff(wall), np.arange(len(wall))
    if times.hours is None and (steps == steps[:1]).all():
        return rows, False
    positions, has_holidays = wall, False
    if times.is_dated:
        days, has_holidays = _day_numbers((wall // DAY).astype("datetime64[D]"))
        seen, slot = np.unique(
            wall % DAY if times.hours is None else times.hours, return_inverse=True
        )
        positions, per_day = days * len(seen) + slot, len(seen)
        # A block that does not fit the table's day, as 24 does not fit 23 hours, counts all hours.
        fits = days[-1] > 1 if block == 1 else not (block % per_day and per_day % block)
        if times.hours is None and not fits:
            positions = days * DAY + wall % DAY
    steps = np.diff(positions)
    forward = steps[steps > 0]
    if len(forward) and (np.diff(times.moments) >= 0).all():
        # Serial dates are rounded, and loggers are a few seconds late.
        counts = steps / forward.min()
        ticks = np.append(0, counts.round().astype(int).cumsum())
        is_regular = np.allclose(counts, counts.round(), 0, 0.05)
        is_dense = np.mean(np.diff(ticks) == 1) >= 0.5
        # 202412 to 202501 is no gap, so numbers that leave out most steps are no clock.
        if is_regular and is_dense and (times.is_dated or ticks[-1] < 2 * len(ticks)):
            return np.maximum.accumulate(ticks), has_holidays  # an hour comes twice in autumn
        if np.ptp(np.diff(times.moments)) == 0:  # it is regular in UTC
            return rows, False
    if block > 1 and times.cutoffs is None:
        raise ValueError(
            "the rows' times have no regular step, so blocks cannot follow the clock; add a "
            "cutoff column, or set keep_order to count rows"
        )
    return rows, False


def _day_numbers(days: np.ndarray) -> tuple[np.ndarray, bool]:
    """Number the days in their own step: months, if they are months apart, or working days."""
    gaps = np.diff(np.unique(days)).astype(int)
    months = days.astype("datetime64[M]").astype(int)
    if len(gaps) and gaps.min() >= 25 and (gaps % 7).any() and len({*months}) > len(gaps):
        numbers, has_holidays = months, False
    else:
        is_open = np.bincount((days.astype(int) + 3) % 7, minlength=7) > 0  # 1970 began on Thursday
        if gaps.sum() < 14:  # too short to tell a closed weekday from a missing one
            is_open = _WEEKDAYS | is_open[5:].any()
        numbers = np.busday_count(days[0], days, weekmask=is_open.tolist())
        has_holidays = bool(numbers[-1] < gaps.sum() and (gaps == 1).any())
    numbers = numbers - numbers[0]
    return numbers // max(np.gcd.reduce(numbers), 1), has_holidays
