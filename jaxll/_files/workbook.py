"""Excel workbooks."""

from pathlib import Path

import pandas as pd

from jaxll._files import limits
from jaxll._files.cells import decimal_mark, is_value
from jaxll._files.containers import as_format, choose, require, unpacked_size
from jaxll._files.layout import HEAD_ROWS, find_layout
from jaxll._files.sheet import Sheet


def read_workbook(
    path: Path, name: str, sheet: str | None, header: int | None, decimal: str | None
) -> Sheet:
    require("openpyxl", name)
    import openpyxl

    limits.check_bytes(unpacked_size(path, name, "xlsx"), name, workbook=True)
    grids: dict[str, list[tuple[object, ...]]] = {}
    # openpyxl and not pandas, which turns #DIV/0! into a blank and so into a sleeping expert.
    with as_format(name, "xlsx"), path.open("rb") as stream:
        for page in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            if sheet is not None or page.sheet_state == "visible":
                page.reset_dimensions()  # some programs record a wrong size
                grids[page.title] = list(page.values)
    counts = {
        title: sum(any(map(is_value, row)) for row in rows[:HEAD_ROWS])
        for title, rows in grids.items()
    }
    # A cover page may have a number or two, such as a year.
    enough = 1 if sheet is not None else min(3, max([1, *counts.values()]))
    title = choose([title for title in grids if counts[title] >= enough], sheet, name, "sheet")
    rows = grids[title]
    width = max(map(len, rows))
    limits.check_cells(len(rows) * width, name)
    rows = [(*row, *[None] * (width - len(row))) for row in rows]
    source = f"{name}, sheet {title!r}" if len(grids) > 1 else name
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)
    head = cells.head(HEAD_ROWS)
    layout = find_layout(
        head.to_numpy().tolist(), list(head.index), source=source, header=header, unit="row"
    )
    numbers = head.iloc[layout.start :, layout.numeric].to_numpy().ravel()
    return layout.sheet(cells.iloc[layout.start :], decimal or decimal_mark(numbers))
