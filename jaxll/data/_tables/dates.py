"""The one parser of dates: ISO, local spellings, quarters and weeks, with any time of day.

pandas reads ISO dates. Its guess at other formats is made from one cell, and fails on `Dec 2024`
or `1/25/24`. So those are cut into fields here, and read in every way that the fields allow.
"""

import datetime
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import text_of

SECOND = 10**6  # moments are whole microseconds since 1970
DAY = 86_400 * SECOND

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_MONTHS = {"mrz": 3, "mrt": 3} | {
    name[:length]: month
    for names in _MONTH_NAMES
    for month, name in enumerate(names.split(), 1)
    for length in (3, 4, len(name))
}
_FIELD = re.compile(r"(?:(q|w|wk|kw|week|m)\W?)(\d\d?)(?!\d)|(\d)q|(\d+)|([^\W\d_]+)")
_CLOCK = re.compile(
    r"(?<!\d)(\d\d?)(?::(\d\d)(?::(\d\d(?:\.\d+)?))?|(?= ?[ap]\.?m\b))\s*(?:([ap])\.?m\b\.?)?"
    r"\s*(z\b|utc|gmt)?(?:([+-])(\d\d?):?(\d\d)?)?"
)
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)[t_ ](\d\d)(\d\d)(\d\d)?")
# A date's shape has Y for four digits, n for fewer, and m, q or w for a field that names itself.
# Its readings give each field's meaning: with the day first, the month first, the year first.
_READINGS = {
    **{"Ynn": "ymd", "nnY": "dmy mdy", "nnn": "dmy mdy ymd", "Yn": "ym yw", "nY": "my wy"},
    **{"nmY": "dmy", "nmn": "dmy", "mnY": "mdy", "mnn": "mdy", "Ymn": "ymd"},
    **{"mY": "my", "Ym": "ym", "mn": "my", "qY": "qy", "Yq": "yq", "qn": "qy"},
    **{"wY": "wy", "Yw": "yw", "Ywn": "ywd"},
    **{"Ynnn": "ymdH", "nnYn": "dmyH mdyH", "Ynnnn": "ymdHM", "nnYnn": "dmyHM mdyHM"},
}
_ENOUGH_TO_SEE_A_TREND = 6


class Dates(NamedTuple):
    moments: np.ndarray  # in UTC, if they have a zone
    offsets: np.ndarray | None  # the local clock less UTC; None without a zone
    reading: int = 0  # which of a shape's readings was taken


class Fields(NamedTuple):
    shape: str
    digits: tuple[str, ...]


def fields_of(text: str) -> Fields:
    """Cut a date into its numbers. Words such as `Monday` and `of` are passed over."""
    found, has_other_words = [], False
    for marker, marked, quarter, number, word in _FIELD.findall(text.casefold()):
        if marker or quarter:
            found.append(("w" if "w" in marker else marker or "q", marked or quarter))
        elif number:
            found.append(("Y" if len(number) == 4 else "n", number))
        elif word in _MONTHS:
            found.append(("m", str(_MONTHS[word])))
        else:
            has_other_words = True
    if has_other_words and {kind for kind, _ in found} == {"Y", "n"} and len(found) == 2:
        found.append(("?", "0"))  # the word may be a month in another language, or H for a half
    if len(found) == 6:  # a period, from one day to another
        found = found[:3]
    return Fields("".join(kind for kind, _ in found), tuple(digits for _, digits in found))


def _start(fields: Fields, reading: int) -> int | None:
    """Return the moment at which the date starts, or None if there is no such date."""
    if fields.shape not in _READINGS:
        return None
    readings = _READINGS[fields.shape].split()
    given = dict(zip(readings[min(reading, len(readings) - 1)], fields.digits, strict=True))
    if len(given["y"]) not in (2, 4):
        return None
    parts = {"m": 1, "d": 1, "H": 0, "M": 0} | {
        meaning: int(digits) for meaning, digits in given.items()
    }
    year = parts["y"] + (0 if len(given["y"]) == 4 else 2000 if parts["y"] < 69 else 1900)
    try:
        if "w" in parts:
            date = datetime.date.fromisocalendar(year, parts["w"], parts["d"])
        else:
            date = datetime.date(
                year, 3 * parts["q"] - 2 if "q" in parts else parts["m"], parts["d"]
            )
    except (ValueError, OverflowError):
        return None
    minutes = 60 * parts["H"] + parts["M"]
    return (date - datetime.date(1970, 1, 1)).days * DAY + 60 * minutes * SECOND


def _split(text: str) -> tuple[str, str]:
    """Return the date and the time of day. Of a period, `start - end`, return the start."""
    text = _COMPACT.sub(r"\1-\2-\3 \4:\5:\6", text.casefold()).removesuffix(":")
    if ":" in text or "m" in text:
        text = text.split(" - ")[0] if text.count(":") in (2, 4) else text
        if clock := _CLOCK.search(text):
            return f"{text[: clock.start()]} {text[clock.end() :]}", clock[0]
    return text, ""


def time_of_day(text: str) -> tuple[float, float] | None:
    """Return the time since midnight, and the zone's offset or NaN."""
    if not (clock := _CLOCK.fullmatch(text.casefold())):
        return None
    hour, minute, second, half, is_utc, sign, zone_hours, zone_minutes = clock.groups()
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    offset = 0 if is_utc else np.nan
    if sign:
        offset = int(f"{sign}60") * (60 * int(zone_hours) + int(zone_minutes or 0))
    return SECOND * (3600 * hours + 60 * int(minute or 0) + float(second or 0)), SECOND * offset


def is_date(cell: object) -> bool:
    fields = fields_of(_split(text_of(cell)[:80])[0])
    return any(_start(fields, reading) is not None for reading in range(3))


def from_pandas(dates: pd.DatetimeIndex) -> Dates:
    wall = dates.tz_localize(None).as_unit("us").asi8
    moments = dates.as_unit("us").asi8
    return Dates(moments, None if dates.tz is None else wall - moments)


def parse_dates(texts: pd.Index, place: Callable[[int], str], like: int | None) -> Dates | None:
    """Parse distinct texts, given in the file's order. Return None if they have no year.

    `place` names a text's cell. `like` is the reading that another column of the table had.
    """
    with warnings.catch_warnings(action="error", category=FutureWarning):  # pandas 2: mixed zones
        try:
            if not (iso := pd.to_datetime(texts, format="ISO8601")).hasnans:
                return from_pandas(iso)
        except (ValueError, FutureWarning):
            pass
    # Days and times of day repeat, so each is parsed once. Mostly the first space parts them.
    spelt = texts.tolist()
    parts = [[text.partition(" ")[side] for text in spelt] for side in (0, 2)]
    if not all(map(time_of_day, {*parts[1]})):
        parts = [[*part] for part in zip(*map(_split, spelt), strict=True)]
    (day_of, days), (clock_of, clocks) = (pd.factorize(np.array(part, object)) for part in parts)
    fields = [fields_of(day) for day in days]
    if fields[0].shape == "mn" and not _are_months(fields):
        return None
    times, offsets = np.array([time_of_day(c) or (0, np.nan) for c in clocks])[clock_of].T
    by_reading = np.array([[_start(one, r) for one in fields] for r in range(3)], float)[:, day_of]
    is_bad = np.isnan(by_reading)
    if is_bad.any(axis=1).all():
        bad = int(is_bad.argmax(axis=1).max())
        found = f"{texts[bad][:40]!r} is no date" if texts[bad] else "the cell is empty"
        raise ValueError(
            f"{place(bad)}: {found}; write one like 2025-01-31, delete the row, or set keep_order"
        )
    has_zone = ~np.isnan(offsets)
    if (is_odd := has_zone != has_zone[0]).any():
        raise ValueError(
            f"{place(int(is_odd.argmax()))}: only one of {texts[is_odd.argmax()]!r} and "
            f"{texts[0]!r} has a time zone; write them alike"
        )
    offsets = np.nan_to_num(offsets).astype(np.int64)
    readings = {
        r: by_reading[r].astype(np.int64) + times.round().astype(np.int64) - offsets
        for r in np.flatnonzero(~is_bad.any(axis=1)).tolist()
    }
    reading = like if like is not None and like in readings else _choose(readings)
    if reading is None:
        raise ValueError(
            f"{place(0)}: dates such as {texts[0]!r} may have the day or the month first, which "
            "changes their order; sort the rows by date, or write the dates as 2025-01-31"
        )
    return Dates(readings[reading], offsets if has_zone[0] else None, reading)


def _are_months(fields: list[Fields]) -> bool:
    """Tell `Dec-24`, a month, from `Dec 24`, a day: the number seldom changes, nor turns back."""
    if any(one.shape != "mn" for one in fields):
        return False
    days = np.array([_start(one, 0) for one in fields], float)
    steps, years = np.diff(days), {one.digits[1] for one in fields}
    return 2 * len(years) <= len(days) and bool((steps > 0).all() or (steps < 0).all())


def _choose(readings: dict[int, np.ndarray]) -> int | None:
    """Take a reading whose order is beyond doubt: that of every reading, or that of the file."""
    fit = list(readings)
    if len({moments.argsort(kind="stable").tobytes() for moments in readings.values()}) > 1:
        steps = {reading: np.diff(moments) for reading, moments in readings.items()}
        fit = [r for r in steps if (steps[r] >= 0).all()] or [
            r for r in steps if len(steps[r]) >= _ENOUGH_TO_SEE_A_TREND and (steps[r] <= 0).all()
        ]

    def unevenness(reading: int) -> int:
        # The firsts of 24 months could be twelve days in each of two Januaries.
        steps = np.diff(np.unique(readings[reading]))
        return round(np.log2(steps.max() / steps.min())) if len(steps) else 0

    return min(fit, key=unevenness, default=None)
