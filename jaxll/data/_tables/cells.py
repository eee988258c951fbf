"""What one cell holds: a number as people spell them, a missing value, or text."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real

import numpy as np

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
# Stands for a workbook's formula that has no saved value, in the form of a spreadsheet's error.
UNCALCULATED = "#UNCALCULATED!"
NO_SAVED_VALUE = "a formula has no saved value; recalculate the workbook and save it again"
REMOVE_UNIT = "is not a number; remove its unit or currency"

_TRUTH = {"true": 1.0, "false": 0.0}
_PLAIN = re.compile(r"-?\d+([.,]\d+)?")
_INFINITE = re.compile(r"[+-]?inf(inity)?")
_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_WITH_UNIT = re.compile(
    r"-?([^\w\s]{1,2}|[A-Z]{3}(?= \d+[.,]))\s?-?\d[\d.,]*|-?[\d.,]*[.,]\d+\s?\D{1,8}"
    r"|-?\d+(\s[A-Z]{3}|\s?[^\w\s.)])"
)
_ONES = str.maketrans("23456789", "1" * 8)
_OTHER_MARK = {".": ",", ",": "."}
_SPELLING = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}


def text_of(cell: object) -> str:
    """The cell as text, without the spaces or NULs that pad it; empty for None and NaN."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return str(cell).rstrip("\0").strip()


def is_missing(cell: object) -> bool:
    return text_of(cell).lower() in MISSING


def is_error(cell: object) -> bool:
    """Whether the cell is a spreadsheet's error, such as #DIV/0!."""
    return _ERROR.fullmatch(text_of(cell)) is not None


def starts_with_digit(cell: object) -> bool:
    return text_of(cell)[:1].isdecimal()


def has_unit(cell: object) -> bool:
    """Whether the cell is a number with a unit or a currency, such as 0.5 kg or $12."""
    return _WITH_UNIT.fullmatch(text_of(cell)) is not None and not is_number(cell)


def is_number(cell: object) -> bool:
    if isinstance(cell, str) and _PLAIN.fullmatch(cell):
        return True
    return any(to_number(cell, mark) is not None for mark in _OTHER_MARK)


def to_number(cell: object, decimal: str | None) -> float | None:
    """The cell's value, NaN if it is missing, or None if it is no number.

    With an unknown decimal mark, a cell such as 1,234 that has two readings is no number.
    """
    if isinstance(cell, Real | Decimal | np.bool_):
        return float(cell)
    if decimal is None:
        values = {to_number(cell, mark) for mark in _OTHER_MARK} - {None}
        return values.pop() if len(values) == 1 else None
    text = unicodedata.normalize("NFKC", text_of(cell)).lower().replace("\u2212", "-")
    if text in MISSING:
        return math.nan
    if text in _TRUTH:
        return _TRUTH[text]
    if _INFINITE.fullmatch(text):
        return float(text)
    divisor = 1
    if text.endswith("%"):
        text, divisor = text[:-1].rstrip(), 100
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if not _SPELLING[decimal].fullmatch(text):
        return None
    digits = re.sub(rf"[{_OTHER_MARK[decimal]} '\u2019]", "", text)
    return float(digits.replace(",", ".")) / divisor


def is_value(cell: object) -> bool:
    """Whether the cell holds a number, not just the absence of one."""
    return not is_missing(cell) and is_number(cell)


def decimal_mark(cells: Iterable[object], *, semicolons: bool = False) -> str | None:
    """The decimal mark that the cells prove, or None if they prove neither."""
    # Only whether a digit is 0 can matter, which leaves few spellings to try.
    texts = Counter(cell.translate(_ONES) for cell in cells if isinstance(cell, str))
    readable = {
        mark: sum(count for text, count in texts.items() if to_number(text, mark) is not None)
        for mark in _OTHER_MARK
    }
    if readable["."] != readable[","]:
        return max(readable, key=readable.__getitem__)
    # 1.234 means what it says, except beside semicolons, where a point often groups thousands.
    numbers = "".join(text for text in texts if is_number(text))
    return "." if "." in numbers and not semicolons else None
