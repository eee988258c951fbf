"""The columns that tell the time, parsed, and the order in which they put the rows."""

import re
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxll.data._tables import dates
from jaxll.data._tables.cells import text_of, to_number
from jaxll.data._tables.sheet import Sheet, name_key

# When the forecasts were made, where another column says what they are for.
_ISSUED = re.compile(
    r"(cut ?off|origin|as ?of|issued?|forecast(ed)?|fcst|reference|run|init|submitted|created|made"
    r"|predict(ed|ion)|generated|published|snapshot|vintage|train(ing)? end)"
    r"( (origin|date|time|datetime|at|on))?"
)
_DATE_HEADER = re.compile(r"ds|date|date ?time|time|time ?stamp|datum|fecha|month|cutoff")
# Unlike `trial` or `index`, these promise an order.
_COUNTS_TIME = re.compile(
    r"(t|round|step|iter|iteration|epoch|period|second|minute|hour|day|week|quarter|year"
    rf"|{_DATE_HEADER.pattern})( \(.*\)| no\.?| number)?"
)
_DAY_OF_MONTH = re.compile(r"[0-3]\d\.(0[1-9]|1[0-2])")
_REPEAT_ADVICE = (
    "; set series if a column tells several series apart, columns if each row holds one expert, "
    "index to add a column such as the hour, or keep_order to play the rows as they stand"
)
_ONE_SERIES = "; a Combiner takes one series, with one row for each moment"

Mode = Literal["sort", "check", "keep"]
Rows = np.ndarray | slice  # an order of the rows; a slice, if they stay as they are, copies nothing


class TimeColumn(NamedTuple):
    """A parsed column, whose `values` are moments, numbers, or for text the ranks as first met."""

    column: int
    kind: Literal["dates", "numbers", "text"]
    values: np.ndarray
    offsets: np.ndarray | None = None  # these two as in `Dates`
    reading: int | None = None


class Times(NamedTuple):
    """The time of each row's target, and the time at which its forecasts were made."""

    is_dated: bool
    moments: np.ndarray
    offsets: np.ndarray | None
    hours: np.ndarray | None  # a further column that tells apart the rows of one date
    cutoffs: np.ndarray | None

    def take(self, rows: Rows) -> Self:
        further = (None if x is None else x[rows] for x in (self.offsets, self.hours, self.cutoffs))
        return type(self)(self.is_dated, self.moments[rows], *further)


def read_time(sheet: Sheet, column: int, like: int | None = None) -> TimeColumn:
    """Parse a column of times. `like` is the reading of another's dates, such as day first."""
    cells = sheet.cells[column]
    codes, spellings = pd.factorize(cells, use_na_sentinel=False)

    def refuse(is_bad: np.ndarray, problem: str, advice: str) -> None:
        sheet.refuse(is_bad[codes], column, problem, advice)

    if cells.dtype.kind == "m" or getattr(cells.dtype, "ordered", False):
        return TimeColumn(column, "numbers", np.argsort(spellings.argsort())[codes])
    if isinstance(spellings, pd.DatetimeIndex | pd.PeriodIndex):
        refuse(spellings.isna(), "is no date", dates.KEEP_ORDER_ADVICE)
        stamps = spellings.to_timestamp() if isinstance(spellings, pd.PeriodIndex) else spellings
        parsed: dates.Dates | None = dates.from_pandas(stamps)
    elif (numbers := _numbers(spellings, sheet.decimal)) is not None:
        if (parsed := _compact_dates(numbers)) is None:
            return TimeColumn(column, "numbers", numbers[codes])
    else:
        texts = spellings.astype(str).fillna("").str.strip()
        is_dated = _is_meant_as_date(sheet.names[column], texts)
        parsed = dates.parse_dates(texts, refuse, like) if is_dated else None
    if parsed is None:
        _check_count(sheet, column, _numbers_within(texts))
        return TimeColumn(column, "text", codes)
    offsets = None if parsed.offsets is None else parsed.offsets[codes]
    return TimeColumn(column, "dates", parsed.moments[codes], offsets, parsed.reading)


def _numbers(spellings: pd.Index, decimal: str | None) -> np.ndarray | None:
    """Return the cells as numbers if all are numbers or times of day."""
    if spellings.dtype.kind in "iuf":
        return None if spellings.hasnans else spellings.to_numpy()
    if all(_DAY_OF_MONTH.fullmatch(text_of(cell)) for cell in spellings):
        return None  # 31.10 comes before 15.11
    numbers = []
    for text in map(text_of, spellings):
        clock = dates.time_of_day(text)
        number = clock[0] if clock else int(text) if text.isdecimal() else to_number(text, decimal)
        if number is None or number != number or text.isalpha():  # `NA` and `true` are words here
            return None
        numbers.append(number)
    return np.array(numbers)


def _compact_dates(numbers: np.ndarray) -> dates.Dates | None:
    """Read 20250131 as a date."""
    if not 1900_01_01 <= numbers.min() <= numbers.max() <= 2100_12_31 or (numbers % 1).any():
        return None
    days = pd.to_datetime(numbers.astype(int).astype(str), format="%Y%m%d", errors="coerce")
    return None if days.hasnans else dates.from_pandas(days)


def _is_meant_as_date(name: str, texts: pd.Index) -> bool:
    """Tell dates from mere labels, even with a bad first cell or months in another language."""
    has_year = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", texts[0]) is not None
    templates = {re.sub(r"\d+", "0", text) for text in texts[:30]}
    is_named = _DATE_HEADER.fullmatch(name_key(name)) is not None
    return (is_named and has_year and len(templates) > 1) or any(map(dates.is_date, texts[:4]))


def _numbers_within(texts: pd.Index) -> np.ndarray:
    """Return `[texts, fields]` for labels such as `week 3` and `Dec 24`; of others, the years."""
    fields = [dates.fields_of(text) for text in texts[:1000]]
    templates = {re.sub(r"\d+", "0", text) for text in texts[:1000]}
    shapes = {shape.replace("Y", "n") for shape, _ in fields}
    if len(shapes) > 1 or (len(templates) > 1 and "m" not in min(shapes)):
        years = [int(digits[shape.index("Y")]) for shape, digits in fields if "Y" in shape]
        return np.array([*dict.fromkeys(years)], float)[:, None]
    return np.array([digits or ["0"] for _, digits in fields], float)


def _check_count(sheet: Sheet, column: int, firsts: np.ndarray) -> None:
    """Refuse a column that promises an order, if its values as first met do not keep it.

    It may start again, as weeks do, and either its first or its last field may be the slowest.
    """
    if not (_counts_time(sheet, column) or dates.is_date(sheet.cells[column].iloc[0])):
        return
    steps = (np.diff(np.argsort(np.lexsort(fields))) for fields in (firsts.T, firsts.T[::-1]))
    if all((step < 0).sum() > min(1, (step > 0).sum()) for step in steps):
        advice = "sort the rows, write full dates such as 2025-01-31, or set keep_order"
        raise sheet.error(f"{sheet.title(column)} is out of order; {advice}")


def _counts_time(sheet: Sheet, column: int) -> bool:
    return _COUNTS_TIME.fullmatch(name_key(sheet.names[column])) is not None


def read_clocks(sheet: Sheet, columns: list[int]) -> list[TimeColumn]:
    """Parse these columns. Beside good dates, pass over remarks that merely start with a date."""
    clocks, errors = [], []
    for column in columns:
        try:
            clocks.append(read_time(sheet, column))
        except ValueError as error:
            if _counts_time(sheet, column):
                raise
            errors.append(error)
    if errors and not any(clock.kind == "dates" for clock in clocks):
        raise errors[0]
    return clocks


def cutoff_column(sheet: Sheet, clocks: list[int]) -> int | None:
    """Find the column that says when the forecasts were made."""
    if named := [j for j in sheet.matching("cutoff") if j in clocks]:
        return named[0]
    for column in (j for j in clocks if clocks[1:] and _ISSUED.fullmatch(name_key(sheet.names[j]))):
        # `forecast_date` may as well be the target's, so another date must mostly come later.
        dated = {c.column: c.values for c in read_clocks(sheet, clocks) if c.kind == "dates"}
        if column in dated and any((dated[j] > dated[column]).mean() > 0.5 for j in dated):
            return column
    return None


class Ordered(NamedTuple):
    rows: Rows
    leader: int | None = None  # the column that orders the rows
    times: Times | None = None  # in the new order
    notes: tuple[str, ...] = ()


def order_rows(
    sheet: Sheet, clocks: list[int], mode: Mode, series: np.ndarray | None, *, are_losses: bool
) -> Ordered:
    """Put the rows in order of series, and then of time, which must take each moment once.

    `series` numbers each row's series. A `Combiner` may only check the order.
    """
    group = np.zeros(len(sheet.cells), np.int8) if series is None else series
    rows = np.argsort(group, kind="stable") if (group[1:] < group[:-1]).any() else slice(None)
    issued = None if are_losses else cutoff_column(sheet, clocks)
    if clocks == [issued] and not sheet.cells[clocks].assign(series=group).duplicated().any():
        issued = None  # it is the only date, and so each row's own
    if not clocks or (mode == "keep" and issued is None):
        return Ordered(rows)
    together = np.diff(group[rows]) == 0  # which neighbours are of one series
    keys = _keys(sheet, read_clocks(sheet, [j for j in clocks if j != issued]), rows, together)
    cutoffs = None if issued is None else _read_cutoffs(sheet, issued, keys)
    leader = keys[0]
    if are_losses and leader.kind != "dates":
        # Losses often repeat a step or an epoch, so a count need only run forwards.
        if (count := next((key for key in keys if np.ptp(key.values)), leader)).kind == "numbers":
            _check_count(sheet, count.column, pd.unique(count.values)[:, None])
        return Ordered(rows)

    notes: tuple[str, ...] = ()
    if mode != "keep":
        rows, notes = _sorted(sheet, keys, cutoffs, group, rows, mode == "sort")
    # A column of hours matters only where a date comes twice.
    counts = (key.values for key in keys[1:] if key.kind == "numbers")
    hours = next(counts, None) if (np.diff(leader.values[rows]) == 0).any() else None
    times = Times(leader.kind == "dates", leader.values, leader.offsets, hours, cutoffs)
    return Ordered(rows, leader.column, times.take(rows) if _is_timeline(keys) else None, notes)


def _keys(
    sheet: Sheet, clocks: list[TimeColumn], rows: Rows, together: np.ndarray
) -> list[TimeColumn]:
    """Pick the clocks that order the rows, the slowest first: a date and its hour, say."""
    if len(clocks) < 2:
        return clocks
    steps = {clock.column: np.diff(clock.values[rows])[together] for clock in clocks}
    others = [clock for clock in clocks if clock.kind != "dates"]
    counters = {c.column: c for c in others if c.kind == "numbers" and (steps[c.column] > 0).all()}
    others.sort(key=lambda clock: np.count_nonzero(steps[clock.column]))
    if not (dated := [clock for clock in clocks if clock.kind == "dates"]):
        return [c for c in clocks if _is_ds(sheet, c)] or [*counters.values()][:1] or others
    if len(dated) > 1:  # the day and not its month; of two as fine, the target's, which is later
        dated = [max(dated, key=lambda clock: (len(pd.unique(clock.values)), clock.values.mean()))]
    # A count of the rows would tell apart any two rows of one date.
    return dated + [c for c in others if c.column not in counters or not np.ptp(dated[0].values)]


def _is_ds(sheet: Sheet, clock: TimeColumn) -> bool:
    """Tell whether it is statsforecast's `ds`, which is the time even where it is a number."""
    return name_key(sheet.names[clock.column]) == "ds"


def _is_timeline(keys: list[TimeColumn]) -> bool:
    """Tell whether the first key's values are moments; a year beside a week is none."""
    kinds = [key.kind for key in keys]
    return kinds[:1] == ["dates"] or kinds == ["numbers"]


def _read_cutoffs(sheet: Sheet, column: int, keys: list[TimeColumn]) -> np.ndarray:
    if _is_timeline(keys):
        time, cutoff = keys[0], read_time(sheet, column, keys[0].reading)
        if time.kind == cutoff.kind and (time.offsets is None) == (cutoff.offsets is None):
            return cutoff.values
    raise sheet.error(
        f"{sheet.title(column)} says when the forecasts were made, so another must say what time "
        "they are for; write the two alike, with a time zone or without"
    )


def _sorted(
    sheet: Sheet,
    keys: list[TimeColumn],
    cutoffs: np.ndarray | None,
    group: np.ndarray,
    rows: Rows,
    may_sort: bool,
) -> tuple[Rows, tuple[str, ...]]:
    """Sort `rows`, which are in order of series, by time too, and say so if that moved any."""
    leader, together = keys[0], np.diff(group[rows]) == 0
    # Compare each row's time with that of the row before, key by key.
    tied, back = together, np.zeros_like(together)
    for key in keys:
        before, after = key.values[rows][:-1], key.values[rows][1:]
        if key.kind != "text" or key is leader:
            back |= tied & (after < before)
        tied = tied & (after == before)
    if not (tied | back).any():
        return rows, ()

    moments = pd.DataFrame(dict(enumerate([group, *(key.values for key in keys)])))
    has_ties = moments[[0, 1]].duplicated().any()
    # Windows that overlap forecast a moment several times. They are played one after another.
    if by_window := cutoffs is not None and may_sort and has_ties:
        moments.insert(1, "cutoff", cutoffs)
    sheet.refuse_repeats(moments, leader.column, _REPEAT_ADVICE if may_sort else _ONE_SERIES)
    # Other numbers may start again, as weeks do, so sorting them would be a guess.
    is_sortable = may_sort and not has_ties and (leader.kind == "dates" or _is_ds(sheet, leader))
    if not (by_window or is_sortable):
        is_early = np.zeros(len(group), bool)
        is_early[rows] = np.append(False, back)
        way_out = ", or set keep_order" if may_sort else ""
        sheet.refuse(is_early, leader.column, f"is out of order; sort the rows{way_out}")
    how = "runs backwards" if back[together].all() else "is out of order"
    note = f"{sheet.title(leader.column)} {how}; the rows are played in the order of time"
    return np.lexsort([moments[j] for j in moments.columns[::-1]]), () if by_window else (note,)
