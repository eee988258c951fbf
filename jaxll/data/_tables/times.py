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


class TimeColumn(NamedTuple):
    """`values` has each row's moment, its number, or for text its rank as first met."""

    column: int
    kind: Literal["dates", "numbers", "text"]
    values: np.ndarray
    offsets: np.ndarray | None = None  # these two as in `Dates`
    reading: int | None = None


class Times(NamedTuple):
    """When each row's target falls, and when its forecasts were made."""

    is_dated: bool
    moments: np.ndarray
    offsets: np.ndarray | None
    hours: np.ndarray | None  # a further column that tells apart the rows of one date
    cutoffs: np.ndarray | None

    def take(self, rows: np.ndarray | slice) -> Self:
        further = (None if x is None else x[rows] for x in (self.offsets, self.hours, self.cutoffs))
        return type(self)(self.is_dated, self.moments[rows], *further)


def read_time(sheet: Sheet, column: int, like: int | None = None) -> TimeColumn:
    """`like` is the reading of another column's dates, such as day first."""
    cells = sheet.cells[column]
    codes, spellings = pd.factorize(cells, use_na_sentinel=False)

    def place(code: int) -> str:
        return sheet.place(int((codes == code).argmax()), column)

    parsed = None
    if isinstance(spellings, pd.DatetimeIndex | pd.PeriodIndex):
        if spellings.hasnans:
            where = place(int(spellings.isna().argmax()))
            raise ValueError(f"{where}: the cell is empty; date the row, or set keep_order")
        stamps = spellings.to_timestamp() if isinstance(spellings, pd.PeriodIndex) else spellings
        parsed = dates.from_pandas(stamps)
    elif cells.dtype.kind == "m" or getattr(cells.dtype, "ordered", False):
        return TimeColumn(column, "numbers", np.argsort(spellings.argsort())[codes])
    elif (numbers := _numbers(spellings, sheet.decimal)) is not None:
        if (parsed := _compact_dates(numbers)) is None:
            return TimeColumn(column, "numbers", numbers[codes])
    else:
        texts = spellings.astype(str).fillna("").str.strip()
        if dates.is_date(texts[0]) or _is_meant_as_date(sheet.names[column], texts):
            parsed = dates.parse_dates(texts, place, like)
        if parsed is None:
            if _promises_order(sheet, column):
                _refuse_disorder(sheet, column, _numbers_within(texts))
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
    """A bad first cell, or months in another language, must not turn dates into mere labels."""
    has_year = re.search(r"(?<!\d)(19|20)\d\d(?!\d)", texts[0]) is not None
    templates = {re.sub(r"\d+", "0", text) for text in texts[:30]}
    is_named = _DATE_HEADER.fullmatch(name_key(name)) is not None
    return (is_named and has_year and len(templates) > 1) or any(map(dates.is_date, texts[1:4]))


def _numbers_within(texts: pd.Index) -> np.ndarray:
    """Return `[texts, fields]` for labels such as `week 3` and `Dec 24`; of others, the years."""
    fields = [dates.fields_of(text) for text in texts[:1000]]
    templates = {re.sub(r"\d+", "0", text) for text in texts[:1000]}
    shapes = {one.shape.replace("Y", "n") for one in fields}
    if len(shapes) > 1 or (len(templates) > 1 and "m" not in fields[0].shape):
        years = [int(one.digits[one.shape.index("Y")]) for one in fields if "Y" in one.shape]
        return np.array([*dict.fromkeys(years)], float)[:, None]
    return np.array([one.digits or ("0",) for one in fields], float)


def _promises_order(sheet: Sheet, column: int) -> bool:
    first = sheet.cells[column].iloc[0]
    return bool(_COUNTS_TIME.fullmatch(name_key(sheet.names[column]))) or dates.is_date(first)


def _refuse_disorder(sheet: Sheet, column: int, firsts: np.ndarray) -> None:
    """Check a count that may start again, as weeks do, on its values as first met.

    Either the first or the last of its fields may be the slowest.
    """
    for fields in (firsts.T, firsts.T[::-1]):
        steps = np.diff(np.argsort(np.lexsort(fields)))
        if (steps < 0).sum() <= min(1, (steps > 0).sum()):
            return
    raise ValueError(
        f"{sheet.source}: {sheet.title(column)} is out of order; sort the rows, write full dates "
        "such as 2025-01-31, or set keep_order"
    )


def read_clocks(sheet: Sheet, columns: list[int]) -> list[TimeColumn]:
    """Beside good dates, pass over a column of remarks that merely starts with a date."""
    clocks, errors = [], []
    for column in columns:
        try:
            clocks.append(read_time(sheet, column))
        except ValueError as error:
            if _COUNTS_TIME.fullmatch(name_key(sheet.names[column])):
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
        if column in dated and any(
            (later > dated[column]).mean() > 0.5 for later in dated.values()
        ):
            return column
    return None


class Ordered(NamedTuple):
    rows: np.ndarray | slice
    leader: int | None  # the column that orders the rows
    times: Times | None  # in the new order
    notes: tuple[str, ...]


def order_rows(
    sheet: Sheet,
    clocks: list[int],
    *,
    series: np.ndarray | None = None,
    mode: Literal["sort", "check", "keep"],
    advice: str,
    are_losses: bool = False,
) -> Ordered:
    """Put the rows in order of series, and then of time, which must take each moment once.

    `series` numbers each row's series, and `advice` ends the error for a moment that comes twice.
    """
    group = np.zeros(len(sheet.cells), np.int8) if series is None else series
    rows = np.argsort(group, kind="stable") if (group[1:] < group[:-1]).any() else slice(None)
    issued = None if are_losses else cutoff_column(sheet, clocks)
    if clocks == [issued] and not sheet.cells[clocks].assign(series=group).duplicated().any():
        issued = None  # it is the only date, and so each row's own
    if not clocks or (mode == "keep" and issued is None):
        return Ordered(rows, None, None, ())
    read = read_clocks(sheet, [column for column in clocks if column != issued])
    keys = _keys(sheet, read, rows, np.diff(group[rows]) == 0)
    cutoff = None if issued is None else _read_cutoff(sheet, issued, keys)
    leader = keys[0]
    if are_losses and leader.kind != "dates":
        # Losses often repeat a step or an epoch, so a count need only run forwards.
        count = next((key for key in keys if np.ptp(key.values)), leader)
        if count.kind == "numbers" and _promises_order(sheet, count.column):
            _refuse_disorder(sheet, count.column, pd.unique(count.values)[:, None])
        return Ordered(rows, None, None, ())
    notes: tuple[str, ...] = ()
    if mode != "keep":
        rows, notes = _sorted(sheet, keys, cutoff, group, rows, mode == "sort", advice)
    is_dated, times = leader.kind == "dates", None
    if is_dated or (leader.kind == "numbers" and len(keys) == 1):
        # A column of hours matters only where a date comes twice.
        counts = (key.values for key in keys[1:] if key.kind == "numbers")
        hours = next(counts, None) if (np.diff(leader.values[rows]) == 0).any() else None
        cutoffs = None if cutoff is None else cutoff.values
        times = Times(is_dated, leader.values, leader.offsets, hours, cutoffs).take(rows)
    return Ordered(rows, leader.column, times, notes)


def _keys(
    sheet: Sheet, clocks: list[TimeColumn], rows: np.ndarray | slice, together: np.ndarray
) -> list[TimeColumn]:
    """Pick the clocks that order the rows, the slowest first: a date and its hour, say."""
    if len(clocks) < 2:
        return clocks
    steps = {clock.column: np.diff(clock.values[rows])[together] for clock in clocks}
    rising = [c for c in clocks if c.kind != "text" and (steps[c.column] > 0).all()]
    others = sorted(
        (clock for clock in clocks if clock.kind != "dates"),
        key=lambda clock: np.count_nonzero(steps[clock.column]),
    )
    dated = [clock for clock in clocks if clock.kind == "dates"]
    if not dated:
        return [c for c in clocks if _is_ds(sheet, c)] or rising[:1] or others
    # The day and not its month; of two as fine, the target's and not the day of filing.
    date = dated[0]
    if dated[1:]:
        date = max(dated, key=lambda clock: (len(pd.unique(clock.values)), clock.values.mean()))
    # A count of the rows would tell apart any two rows of one date.
    counters = {clock.column for clock in rising if np.ptp(date.values)}
    return [date, *(clock for clock in others if clock.column not in counters)]


def _is_ds(sheet: Sheet, clock: TimeColumn) -> bool:
    """`ds` is the time in statsforecast's tables, even where it is a number."""
    return name_key(sheet.names[clock.column]) == "ds"


def _read_cutoff(sheet: Sheet, column: int, keys: list[TimeColumn]) -> TimeColumn:
    if keys and (keys[0].kind == "dates" or (keys[0].kind == "numbers" and not keys[1:])):
        time, cutoff = keys[0], read_time(sheet, column, keys[0].reading)
        if time.kind == cutoff.kind and (time.offsets is None) == (cutoff.offsets is None):
            return cutoff
    raise ValueError(
        f"{sheet.source}: {sheet.title(column)} says when the forecasts were made, so another "
        "must say what time they are for; write the two alike, with a time zone or without"
    )


def _sorted(
    sheet: Sheet,
    keys: list[TimeColumn],
    cutoff: TimeColumn | None,
    group: np.ndarray,
    rows: np.ndarray | slice,
    may_sort: bool,
    advice: str,
) -> tuple[np.ndarray | slice, tuple[str, ...]]:
    first, together = keys[0], np.diff(group[rows]) == 0
    tied, back = together.copy(), np.zeros_like(together)
    for key in keys:
        before, after = key.values[rows][:-1], key.values[rows][1:]
        if key.kind != "text" or key is first:
            back |= tied & (after < before)
        tied &= after == before
    if not (tied | back).any():
        return rows, ()

    moments = pd.DataFrame({"series": group, **{str(key.column): key.values for key in keys}})
    has_ties = moments.iloc[:, :2].duplicated().any()
    # Windows that overlap forecast a moment several times. They are played one after another.
    by_window = cutoff is not None and may_sort and has_ties
    if cutoff is not None and by_window:
        moments.insert(1, "cutoff", cutoff.values)
    if (repeated := moments.duplicated().to_numpy()).any():
        row = int(repeated.argmax())
        earlier = sheet.cells.index[(moments == moments.iloc[row]).all(axis="columns")][0]
        raise ValueError(
            f"{_cell(sheet, row, first)} is already on {sheet.unit} {earlier}; {advice}"
        )
    if by_window:
        return np.lexsort([moments[name].to_numpy() for name in moments.columns[::-1]]), ()
    # Other numbers may start again, as weeks do.
    if not may_sort or has_ties or not (first.kind == "dates" or _is_ds(sheet, first)):
        row = int(np.arange(len(group))[rows][back.argmax() + 1])
        way_out = ", or set keep_order" if may_sort else ""
        raise ValueError(f"{_cell(sheet, row, first)} is out of order; sort the rows{way_out}")
    how = "runs backwards" if back[together].all() else "is out of order"
    note = f"{sheet.title(first.column)} {how}; the rows are played in the order of time"
    return np.lexsort((first.values, group)), (note,)


def _cell(sheet: Sheet, row: int, clock: TimeColumn) -> str:
    return f"{sheet.place(row, clock.column)}: {text_of(sheet.cells[clock.column].iloc[row])!r}"
