"""Find the table among the first rows of a file: below titles, with or without a header."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import pandas as pd

from jaxll.data._tables.cells import (
    NO_SAVED_VALUE,
    REMOVE_UNIT,
    UNCALCULATED,
    has_unit,
    is_error,
    is_missing,
    is_number,
    is_value,
    text_of,
)
from jaxll.data._tables.labels import is_label_name
from jaxll.data._tables.margins import without_margins
from jaxll.data._tables.sheet import Sheet

HEAD_ROWS = 200
HEAD_CELLS = 20_000

Row = Sequence[object]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The data begins at row `start`, counted from 0; `numeric` lists the columns of numbers."""

    names: list[str]
    has_header: bool
    start: int
    numeric: list[int]
    notes: tuple[str, ...]
    source: str
    unit: str

    def sheet(self, cells: pd.DataFrame, decimal: str | None) -> Sheet:
        """The table, given all the rows from `start` on."""
        return without_margins(
            Sheet(
                source=self.source,
                names=self.names,
                cells=cells,
                has_header=self.has_header,
                decimal=decimal,
                unit=self.unit,
                notes=self.notes,
            )
        )


def find_layout(
    rows: Sequence[Row], lines: Sequence[int], *, source: str, header: int | None, unit: str
) -> Layout:
    """`lines` numbers the rows as the user sees them; `header` is such a number, or 0 for none."""
    texts = [[text_of(cell) for cell in row] for row in rows]
    numeric = _numeric_columns(texts)
    if not numeric:
        if any(UNCALCULATED in row for row in texts):
            raise ValueError(f"{source}: {NO_SAVED_VALUE}")
        for line, row in zip(lines, texts, strict=True):
            if cell := next(filter(has_unit, row), None):
                raise ValueError(f"{source}, {unit} {line}: {cell!r} {REMOVE_UNIT}")
        raise ValueError(f"{source}: there are no rows of numbers in the first {HEAD_ROWS} {unit}s")
    width = max(map(len, texts))
    padded = [row + [""] * (width - len(row)) for row in texts]
    _quote_words_of_header(padded)
    first = next((i for i, row in enumerate(padded) if any(is_value(row[j]) for j in numeric)), 0)
    if header is None:
        at = _named_header(padded, numeric, lines, f"{source}: {unit}s")
        if at is None and _numbers_are_header(padded[first:], f"{source}, {unit} {lines[first]}"):
            at = first
    elif header == 0:
        at = None
    elif header in lines:
        at = lines.index(header)
    else:
        raise ValueError(f"header must be 0 or a {unit} from 1 to {lines[-1]}, not {header}")

    if at is None:
        # Rows of missing values above the first number are data, not titles.
        marked = (i for i in range(first) if any(_is_gap(padded[i][j]) for j in numeric))
        names, start = [""] * width, next(marked, first)
    else:
        names, start = _names(texts[at], padded[at + 1 :], width), at + 1
        if start < len(padded) and _is_units_row(padded[start], numeric):
            start += 1
    skipped = [str(lines[i]) for i in range(start) if i != at and any(padded[i])]
    notes = (f"skipped {unit} {', '.join(skipped)} above the data",) if skipped else ()
    return Layout(
        names=names,
        has_header=at is not None,
        start=start,
        numeric=numeric,
        notes=notes,
        source=source,
        unit=unit,
    )


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    data = [row for row in rows if any(map(is_value, row))]
    return [
        j
        for j, column in enumerate(zip_longest(*data, fillvalue=""))
        if _is_numeric(Counter(column))
    ]


def _is_numeric(cells: Counter[str]) -> bool:
    values = sum(count for cell, count in cells.items() if is_value(cell))
    return values >= max(1, sum(count for cell, count in cells.items() if not is_number(cell)))


def _quote_words_of_header(rows: list[list[str]]) -> None:
    """`true` and `inf` are values, except in the first such row above plain numbers."""
    with_values = (row for row in rows if any(map(is_value, row)))
    top = next(with_values)
    words = [j for j, cell in enumerate(top) if is_value(cell)]
    if not all(top[j].isalpha() for j in words):
        return
    below = [row[j] for row in with_values for j in words if is_value(row[j])]
    if below and not any(map(str.isalpha, below)):
        for j in words:
            top[j] = repr(top[j])


def _is_gap(cell: str) -> bool:
    return bool(cell) and (is_missing(cell) or is_error(cell))


def _is_text_row(row: list[str], numeric: list[int]) -> bool:
    over_numbers = [row[j] for j in numeric if row[j]]
    return not any(map(is_value, over_numbers)) and not all(map(_is_gap, over_numbers))


def _is_units_row(row: list[str], numeric: list[int]) -> bool:
    """Units are bracketed or dashes, or repeat beside an empty label; other text is a bad cell."""
    units = [row[j] for j in numeric if row[j]]
    labels = [row[j] for j in sorted({*range(len(row))} - {*numeric})]
    if not _is_text_row(row, numeric) or any(re.search(r"\d[.,]\d|^\d", cell) for cell in row):
        return False
    repeat = len(set(units)) < len(units) and labels[:1] == [""]
    return repeat or all(unit[0] in "[(-" for unit in units)


def _named_header(
    rows: list[list[str]], numeric: list[int], lines: Sequence[int], where: str
) -> int | None:
    """The row of text, above the first complete row of numbers, that names the most columns."""
    is_complete = (all(is_value(row[j]) for j in numeric) for row in rows)
    end = next((i for i, complete in enumerate(is_complete) if complete), len(rows))
    one_column = not any(any(row[1:]) for row in rows[end:]) and numeric == [0]

    def score(i: int) -> tuple[int, bool, bool]:
        row = rows[i]
        return len(set(row) - {""}), not row[0].startswith("#"), any(map(is_label_name, row))

    candidates = [
        i
        for i, row in enumerate(rows[:end])
        if _is_text_row(row, numeric) and (one_column or any(row[1:]))
    ]
    if not candidates:
        return None
    best = max(map(score, candidates))
    tied = [i for i in candidates if score(i) == best]
    if len(tied) == 1:
        return tied[0]
    between = rows[tied[-2] + 1 : tied[-1]]
    if between and not any(map(any, between)):  # a title, set off by empty rows
        return tied[-1]
    raise ValueError(
        f"{where} {lines[tied[0]]} and {lines[tied[1]]} could each be the header; "
        "delete one, or set header to the right one's number"
    )


def _numbers_are_header(rows: list[list[str]], where: str) -> bool:
    """Whether a first row with numbers names the columns: `date,0.1,0.5` or pandas' `0,1,2`."""
    top, below = rows[0], rows[1:]
    if any(map(is_label_name, top)):
        return True
    filled = [cell for cell in top if cell]
    counts = [[str(start + i) for i in range(len(filled))] for start in (0, 1)]
    if filled not in counts or len(filled) < 2 or not below:
        return False
    if not top[0] and any(row[0] for row in below):
        return True
    if any(cell.lstrip("-").isdecimal() for row in below for cell in row):
        return False
    if filled == ["0", "1"]:
        raise ValueError(
            f"{where}: 0 and 1 could be column names or losses; "
            "set header to this number if they are names, or to 0 if not"
        )
    return True


def _names(header: list[str], below: list[list[str]], width: int) -> list[str]:
    names = list(header)
    if names and names[0].startswith("# "):  # as numpy.savetxt writes a header
        names[0] = names[0][2:].strip()
    elif names[:1] == ["#"] and len(names) == width and not any(row[-1] for row in below):
        names = names[1:]
    elif len(names) == width - 1 and all(row[-1] for row in below if any(row)):
        names = ["", *names]  # R's write.table gives the row names no header
    return names + [""] * (width - len(names))
