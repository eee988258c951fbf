"""The one parser of dates: ISO, local spellings, quarters and weeks, with any time of day.

pandas reads ISO dates. Its guess at other formats is made from one cell, and fails on `Dec 2024`
or `1/25/24`. So those are cut into fields here, and read in every way that the fields allow.
"""

import contextlib
import datetime
import math
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import text_of

SECOND = 10**6  # moments are whole microseconds since 1970
DAY = 86_400 * SECOND
KEEP_ORDER_ADVICE = "; write a date like 2025-01-31, delete the row, or set keep_order"

# As `Sheet.refuse`: raises for the first text that is marked, given its problem and the advice.
Refuse = Callable[[np.ndarray, str, str], None]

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
_LONGEST_DAY = 26 * 3600 * SECOND  # markets write 24:00, and 25:00 when the clocks go back


class Dates(NamedTuple):
    moments: np.ndarray  # in UTC, if they have a zone
    offsets: np.ndarray | None  # the local clock less UTC; None without a zone
    reading: int = 0  # which of a shape's readings was taken


def fields_of(text: str) -> tuple[str, list[str]]:
    """Cut a date into its shape and its numbers. Pass over words such as `Monday` and `of`."""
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
    found = found[:3] if len(found) == 6 else found  # a period, from one day to another
    shape, digits = "".join(kind for kind, _ in found), [number for _, number in found]
    if has_other_words and shape in ("Yn", "nY"):
        return f"{shape}?", [*digits, "0"]  # the word may be a foreign month, or H for a half
    return shape, digits


def _start(shape: str, digits: list[str], reading: int) -> float:
    """Return the moment at which the date starts, or NaN if there is no such date."""
    readings = _READINGS.get(shape, "").split() or [""]
    given = dict(zip(readings[min(reading, len(readings) - 1)], digits, strict=False))
    if len(given.get("y", "")) not in (2, 4):
        return np.nan
    parts = {"m": 1, "d": 1, "H": 0, "M": 0} | {key: int(given[key]) for key in given}
    year = parts["y"] + (0 if len(given["y"]) == 4 else 2000 if parts["y"] < 69 else 1900)
    month = 3 * parts["q"] - 2 if "q" in parts else parts["m"]
    make = datetime.date.fromisocalendar if "w" in parts else datetime.date
    try:
        days = (make(year, parts.get("w", month), parts["d"]) - datetime.date(1970, 1, 1)).days
    except (ValueError, OverflowError):
        return np.nan
    return days * DAY + (60 * parts["H"] + parts["M"]) * 60 * SECOND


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
    return not all(math.isnan(_start(*fields, reading)) for reading in range(3))


def from_pandas(dates: pd.DatetimeIndex) -> Dates:
    wall = dates.tz_localize(None).as_unit("us").asi8
    moments = dates.as_unit("us").asi8
    return Dates(moments, None if dates.tz is None else wall - moments)


def parse_dates(texts: pd.Index, refuse: Refuse, like: int | None) -> Dates | None:
    """Parse distinct texts, given in the file's order. Return None if they have no year.

    `like` is the reading that another column of the table had.
    """
    mixed_zones = warnings.catch_warnings(action="error", category=FutureWarning)  # in pandas 2
    with mixed_zones, contextlib.suppress(ValueError, FutureWarning):
        if not (iso := pd.to_datetime(texts, format="ISO8601")).hasnans:
            return from_pandas(iso)
    # Days and times of day repeat, so each is parsed once. Mostly the first space parts them.
    spelt = texts.tolist()
    parts = [[text.partition(" ")[side] for text in spelt] for side in (0, 2)]
    if not all(map(time_of_day, {*parts[1]})):
        parts = [[*part] for part in zip(*map(_split, spelt), strict=True)]
    (day_of, days), (clock_of, clocks) = (pd.factorize(np.array(part, object)) for part in parts)
    fields = [fields_of(day) for day in days]
    starts = np.array([[_start(*one, reading) for one in fields] for reading in range(3)], float)
    if fields[0][0] == "mn" and not _are_months(fields, starts[0]):
        return None
    is_bad = np.isnan(starts[:, day_of])
    possible = np.flatnonzero(~is_bad.any(axis=1)).tolist()
    if not possible:  # blame the reading that gets furthest
        refuse(is_bad[is_bad.argmax(axis=1).argmax()], "is no date", KEEP_ORDER_ADVICE)
    times, offsets = np.array([time_of_day(c) or (0, np.nan) for c in clocks])[clock_of].T
    refuse(times >= _LONGEST_DAY, "has no such hour", KEEP_ORDER_ADVICE)
    has_zone, offsets = ~np.isnan(offsets), np.nan_to_num(offsets).astype(np.int64)
    unlike = f"or {texts[0]!r} has a time zone, but not both"
    refuse(has_zone != has_zone[0], unlike, "; write them alike")
    within_day = times.round().astype(np.int64) - offsets
    readings = {r: starts[r, day_of].astype(np.int64) + within_day for r in possible}
    reading = like if like in readings else _choose(readings)
    doubt = "may have the day or the month first, which changes the rows' order"
    refuse(np.full(len(texts), reading is None), doubt, "; sort them by date, or write 2025-01-31")
    assert reading is not None
    return Dates(readings[reading], offsets if has_zone[0] else None, reading)


def _are_months(fields: list[tuple[str, list[str]]], starts: np.ndarray) -> bool:
    """Tell `Dec-24`, a month, from `Dec 24`, a day: the number seldom changes, nor turns back."""
    years, steps = {digits[-1] for shape, digits in fields if shape == "mn"}, np.diff(starts)
    is_steady = all(steps > 0) or all(steps < 0)
    return is_steady and 2 * len(years) <= len(fields) and all(one[0] == "mn" for one in fields)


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
