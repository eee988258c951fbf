"""What people leave around a table's data: empty rows and columns, footnotes and totals."""

import dataclasses
import re
from itertools import islice, takewhile

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import is_number, is_value, starts_with_digit, text_of
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.labels import is_label_name
from jaxll.data._tables.sheet import Sheet, name_key

_LONGEST_FOOTER = 30
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def without_margins(sheet: Sheet) -> Sheet:
    cells, notes = sheet.cells, list(sheet.notes)
    empty = np.arange(len(cells))
    for column in cells:
        empty = empty[_is_blank(cells[column].iloc[empty])]
        if not len(empty):
            break
    if len(empty):
        cells = cells.drop(index=cells.index[empty])
        # The empty rows had made floats of whole numbers.
        floats = cells.select_dtypes(float)
        is_whole = ((floats.round() == floats) & (floats.abs() < 2**53)).all()
        cells = cells.astype(dict.fromkeys(floats.columns[is_whole], "int64"))
    clocks = _first_times(cells, sheet.names)
    is_footer = (_is_footer(cells, -count, clocks) for count in range(1, len(cells)))
    footers = len([*takewhile(bool, islice(is_footer, _LONGEST_FOOTER + 1))])
    if 0 < footers <= _LONGEST_FOOTER:
        for line, row in cells.iloc[-footers:].iterrows():
            first = next(filter(None, map(text_of, row)))
            notes.append(f"skipped {sheet.unit} {line} below the table: {first[:40]!r}")
        cells = cells.iloc[:-footers]
    if cells.empty:
        raise ValueError(f"{sheet.source}: there are no rows of numbers")
    kept = [
        j
        for j, name in enumerate(sheet.names)
        if name or not (_is_blank(cells[j].iloc[:1]).all() and _is_blank(cells[j]).all())
    ]
    return dataclasses.replace(
        sheet,
        cells=cells[kept].set_axis(range(len(kept)), axis="columns"),
        names=[sheet.names[j] for j in kept],
        notes=tuple(notes),
    )


def _is_blank(cells: pd.Series) -> np.ndarray:
    blank = cells.isna().to_numpy()
    if cells.dtype.kind == "O":
        return blank | cells.astype(str).str.strip().eq("").to_numpy()
    return blank


def _first_times(cells: pd.DataFrame, names: list[str]) -> dict[int, str]:
    """Return the top cell of each column that has dates, or that counts the rounds."""
    top, clocks = cells.head(5).to_numpy(object), {}
    for column, name in enumerate(names if len(top) else ()):
        texts = [text_of(cell) for cell in top[:, column] if column == 0 or cell is top[0, column]]
        steps = np.diff([int(text) for text in texts if text.isdecimal()])
        counts = len(steps) > 1 and steps.min() == steps.max() > 0
        is_named = is_label_name(name) and (len(name) > 1 or column == 0)  # not expert K
        is_code = name_key(name).split()[-1:] in (["id"], ["task"])  # 1, 2, and then A7
        is_count = is_value(texts[0]) and (counts or is_named) and not is_code
        if is_count or (not is_value(texts[0]) and is_date(texts[0])):
            clocks[column] = texts[0]
    return clocks


def _is_footer(cells: pd.DataFrame, position: int, clocks: dict[int, str]) -> bool:
    """A footer starts with words. It has no time where other rows do, or nothing but text."""
    row = [text_of(cell) for cell in cells.iloc[position]]
    filled = [cell for cell in row if cell]
    if is_number(filled[0]) or starts_with_digit(filled[0]):
        return False
    is_total = _TOTAL.fullmatch(filled[0]) is not None
    for column, top in clocks.items():
        if is_total and row[column].isdecimal():  # a row of totals may sum the rounds too
            above = pd.to_numeric(cells[column].iloc[:position], errors="coerce")
            if above.max() < float(row[column]) == above.sum():
                continue
        # Below 2025-01-31, `Printed 2025-02-01` is no time.
        if starts_with_digit(row[column]) if starts_with_digit(top) else is_date(row[column]):
            return False
    if clocks or is_total or filled[0].startswith(("# ", "```")):
        return True
    # One word alone is more likely a bad cell, or the label of a blank row.
    return len(filled) == 1 and len(row) > 1 and " " in filled[0]
