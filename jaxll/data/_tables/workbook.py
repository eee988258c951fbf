"""Excel workbooks, read by openpyxl. pandas would make #DIV/0! a blank, and so a sleeper."""

import dataclasses
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from jaxll.data._tables.cells import UNCALCULATED, is_value
from jaxll.data._tables.layout import HEAD_ROWS, find_table, with_body
from jaxll.data._tables.sheet import Options, Sheet, check_limit, name_key

Cells = Iterable[Any]  # a row of openpyxl's, which is optional and has no types


def read_workbook(path: Path, options: Options) -> Sheet:
    import openpyxl

    with path.open("rb") as stream:
        book, counts = openpyxl.load_workbook(stream, read_only=True, data_only=True), {}
        for page in book.worksheets:
            if options.sheet is not None or page.sheet_state == "visible":
                page.reset_dimensions()  # some programs record a wrong size
                top = map(_saved_values, islice(page.rows, HEAD_ROWS))
                counts[page.title] = sum(any(map(is_value, row)) for row in top)
        # A cover page may have a year or two.
        enough = 1 if options.sheet is not None else min(3, max([1, *counts.values()]))
        titles = [title for title in counts if counts[title] >= enough or len(counts) == 1]
        title = choose_part(titles, options.sheet, "sheet")
        rows = [*map(_saved_values, book[title].rows)]
        check_limit(len(rows) * (width := max(map(len, rows), default=0)), "cells")
        rows, merged = [row + [None] * (width - len(row)) for row in rows], []
        if not all(map(all, rows)):
            # Only a sheet loaded whole shows formulas and merged cells, which leave a blank or 0.
            page = openpyxl.load_workbook(stream)[title]
            _mark_uncalculated(rows, page.iter_rows(max_col=width))
            merged = [cells.bounds for cells in page.merged_cells.ranges]
    head = find_table(dict(enumerate(rows[:HEAD_ROWS], 1)), options, "row")
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)
    for column, first, _, last in merged:
        # Only the top cell holds the value. pandas writes repeated keys in this way.
        if head.cells.index[0] <= first <= len(rows) and column <= width:
            cells.loc[first:last, column - 1] = rows[first - 1][column - 1]
    table = with_body(head, cells.loc[head.cells.index[0] :])
    source = f"{path}, sheet {title!r}" if len(counts) > 1 else ""
    return dataclasses.replace(table, source=source, cells=table.cells.infer_objects())


def choose_part(parts: list[str], wanted: str | None, kind: str) -> str:
    """Pick the sheet or array that the user named, or the only one."""
    found = [part for part in parts if wanted is None or name_key(part) == name_key(wanted)]
    if len(found) == 1:
        return found[0]
    if not parts:
        raise ValueError(f"no {kind} has rows of numbers")
    problem = f"several {kind}s hold numbers" if found else f"no {kind} {wanted!r} holds numbers"
    raise ValueError(f"{problem}; set sheet to one of {', '.join(map(repr, parts))}")


def _saved_values(cells: Cells) -> list[object]:
    """Return a row's values, without the empty cells at its end that only carry a format."""
    # =IF(..., "") saves no value, but has the type of text.
    row = ["" if cell.value is None and cell.data_type == "str" else cell.value for cell in cells]
    while row and row[-1] is None:
        row.pop()
    return row


def _mark_uncalculated(rows: list[list[object]], as_written: Iterable[Cells]) -> None:
    """Mark the formulas that a library saved with no value, or all with 0, for Excel to fill."""
    formulas = [
        (row, j, str(cell.value))
        for row, cells in zip(rows, as_written, strict=False)
        for j, cell in enumerate(cells)
        if cell.data_type == "f"
    ]
    is_stale = not any(row[j] for row, j, _ in formulas)
    for row, j, formula in formulas:
        if row[j] is None or (is_stale and not (row[j] == "" and '""' in formula)):
            row[j] = UNCALCULATED
