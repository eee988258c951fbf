"""Excel workbooks. openpyxl and not pandas, which makes #DIV/0! a blank, and so a sleeper."""

import dataclasses
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from jaxll.data._tables import limits
from jaxll.data._tables.cells import UNCALCULATED, decimal_mark, is_value
from jaxll.data._tables.containers import as_format, choose, require, unpacked_size
from jaxll.data._tables.layout import HEAD_ROWS, find_layout
from jaxll.data._tables.sheet import Options, Sheet

Row = list[object]


def read_workbook(path: Path, name: str, options: Options) -> Sheet:
    sheet, header, decimal = options.sheet, options.header, options.decimal
    require("openpyxl", name)
    import openpyxl

    limits.check_bytes(unpacked_size(path, name, "xlsx"), name, workbook=True)
    with path.open("rb") as stream:
        with as_format(name, "xlsx"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            counts = {}
            for page in book.worksheets:
                if sheet is not None or page.sheet_state == "visible":
                    page.reset_dimensions()  # some programs record a wrong size
                    top = islice(page.values, HEAD_ROWS)
                    counts[page.title] = sum(any(map(is_value, _trimmed(row))) for row in top)
        title = _choose_sheet(counts, sheet, name)
        with as_format(name, "xlsx"):
            rows = [_trimmed(map(_saved_value, row)) for row in book[title].rows]
    source = f"{name}, sheet {title!r}" if len(counts) > 1 else name
    width = max(map(len, rows), default=0)
    limits.check_cells(len(rows) * width, name)
    for row in rows:
        row += [None] * (width - len(row))
    merged = []
    if not all(map(all, rows)):
        # Only a sheet that is loaded whole shows its merged cells, so that waits for a blank or 0.
        with path.open("rb") as stream, as_format(name, "xlsx"):
            page = openpyxl.load_workbook(stream)[title]
        _mark_uncalculated(rows, page)
        merged = [cells.bounds for cells in page.merged_cells.ranges]
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)
    head = cells.head(HEAD_ROWS)
    layout = find_layout(
        head.to_numpy().tolist(), list(head.index), source=source, header=header, unit="row"
    )
    numbers = head.iloc[layout.start :, layout.numeric].to_numpy().ravel()
    for column, first, _, last in merged:
        # Only the top cell holds the value. pandas writes repeated keys in this way.
        if layout.start < first <= len(cells) and column <= width:
            cells.iloc[first:last, column - 1] = cells.iat[first - 1, column - 1]
    table = layout.sheet(cells.iloc[layout.start :], decimal or decimal_mark(numbers))
    return dataclasses.replace(table, cells=table.cells.infer_objects())


def _choose_sheet(counts: dict[str, int], wanted: str | None, name: str) -> str:
    """`counts` has each sheet's rows with numbers. A cover page may have a year or two."""
    if len(counts) == 1:
        return choose(list(counts), wanted, name, "sheet")
    enough = 1 if wanted is not None else min(3, max([1, *counts.values()]))
    return choose([title for title in counts if counts[title] >= enough], wanted, name, "sheet")


def _saved_value(cell: Any) -> object:
    is_empty_text = cell.value is None and cell.data_type == "str"  # as =IF(..., "") gives
    return "" if is_empty_text else cell.value


def _mark_uncalculated(rows: list[Row], page: Any) -> None:
    """Libraries save every formula with no value, or with 0, for Excel to calculate on opening."""
    formulas = [
        (row, j, str(cell.value))
        for row, cells in zip(rows, page.iter_rows(max_col=len(rows[0])), strict=False)
        for j, cell in enumerate(cells)
        if cell.data_type == "f"
    ]
    is_stale = not any(row[j] for row, j, _ in formulas)
    for row, j, formula in formulas:
        if row[j] is None or (is_stale and not (row[j] == "" and '""' in formula)):
            row[j] = UNCALCULATED


def _trimmed(cells: Iterable[object]) -> Row:
    """Drop the empty cells at the end, which a format alone puts in the file."""
    row = list(cells)
    while row and row[-1] is None:
        row.pop()
    return row
