"""What one cell holds: a number as people spell them, a missing value, or text."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real

import numpy as np

# Stands for a workbook's formula that has no saved value, in the form of a spreadsheet's error.
UNCALCULATED = "#UNCALCULATED!"

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_MISSING, math.nan)
_PLAIN = re.compile(r"-?\d+([.,]\d+)?")
_AS_IN_ACCOUNTS = re.compile(r"\((.*)\)|(.*)-")  # both (2.5) and 2.5- are negative
_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_WITH_UNIT = re.compile(
    r"-?([^\w\s]{1,2}|[A-Z]{3}(?= \d+[.,]))\s?-?\d[\d.,]*|-?[\d.,]*[.,]\d+\s?\D{1,8}"
    r"|-?\d+(\s[A-Z]{3}|\s?[^\w\s.)])"
)
_ONES = str.maketrans("23456789", "1" * 8)
# For each decimal mark, the characters that may group thousands.
_GROUPING = {".": "[, '\u2019]", ",": "[. '\u2019]"}
_SPELLING = {
    mark: re.compile(
        rf"[+-]?(((\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[+-]?\d+)?|inf|infinity)"
    )
    for mark, grouping in _GROUPING.items()
}


def text_of(cell: object) -> str:
    """Return the cell as text, without the spaces or NULs that pad it; empty for None and NaN."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    return str(cell).rstrip("\0").strip()


def is_missing(cell: object) -> bool:
    return text_of(cell).lower() in _MISSING


def is_error(cell: object) -> bool:
    """Tell whether the cell is a spreadsheet's error, such as #DIV/0!."""
    return _ERROR.fullmatch(text_of(cell)) is not None


def is_spoilt_number(cell: object) -> bool:
    """Tell whether the cell was meant as a number, but is an error or has a unit, as $12 has."""
    return is_error(cell) or bool(_WITH_UNIT.fullmatch(text_of(cell)) and not is_number(cell))


def is_number(cell: object) -> bool:
    """Tell whether the cell is missing, or a number under either decimal mark."""
    is_plain = isinstance(cell, str) and _PLAIN.fullmatch(cell) is not None
    return is_plain or any(to_number(cell, mark) is not None for mark in ".,")


def is_value(cell: object) -> bool:
    """Tell whether the cell holds a number, and not just the absence of one."""
    return not is_missing(cell) and is_number(cell)


def to_number(cell: object, decimal: str | None) -> float | None:
    """Return the cell's value, NaN if it is missing, or None if it is no number.

    With an unknown decimal mark, a cell such as 1,234 that has two readings is no number.
    """
    # Testing for `Real` is slow, and most cells that get here are text.
    if not isinstance(cell, str) and isinstance(cell, Real | Decimal | np.bool_):
        return float(cell)
    if decimal is None:
        values = {to_number(cell, mark) for mark in ".,"} - {None}
        return values.pop() if len(values) == 1 else None
    text = unicodedata.normalize("NFKC", text_of(cell)).lower().replace("\u2212", "-")
    if text in _WORDS:
        return _WORDS[text]
    number = text.removesuffix("%").rstrip()
    if negative := _AS_IN_ACCOUNTS.fullmatch(number):
        number = f"-{negative[1] or negative[2]}"
    if not _SPELLING[decimal].fullmatch(number):
        return None
    value = float(re.sub(_GROUPING[decimal], "", number).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def why_no_number(cell: object, decimal: str | None = None) -> str:
    """Say what is wrong with the cell, in words that follow its text."""
    if text_of(cell) == UNCALCULATED:
        return "means that a formula has no saved value; recalculate the workbook and save it"
    if is_spoilt_number(cell) and not is_error(cell):
        return "is not a number; remove its unit or currency"
    if not is_number(cell):
        return "is not a number; if it stands for a blank, name it with na"
    if decimal is None:
        return "may have a decimal or a thousands mark; set decimal to '.' or ','"
    return f"is not a number with the table's decimal mark {decimal!r}"


def decimal_mark(cells: Iterable[object], *, semicolons: bool = False) -> str | None:
    """Return the decimal mark that the cells prove, or None if they prove neither."""
    # Only whether a digit is 0 can matter, which leaves few spellings to try.
    texts = Counter(cell.translate(_ONES) for cell in cells if isinstance(cell, str))
    points, commas = (sum(texts[t] for t in texts if to_number(t, m) is not None) for m in ".,")
    if points != commas:
        return "." if points > commas else ","
    # 1.234 means what it says, except beside semicolons, where a point often groups thousands.
    return "." if not semicolons and any("." in text for text in filter(is_number, texts)) else None
