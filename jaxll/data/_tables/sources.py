"""Open whatever the user has: a text file, a workbook, Parquet, NumPy files, or data in memory."""

import dataclasses
import gzip
import os
import zipfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import UNCALCULATED, decimal_mark, is_value, text_of
from jaxll.data._tables.delimited import read_delimited
from jaxll.data._tables.layout import HEAD_ROWS, find_table, with_body
from jaxll.data._tables.sheet import LIMITS, Options, Sheet, check_limit, name_key, without_codes

Cells = Iterable[Any]  # a row of openpyxl's, which is optional and has no types

_UNREAD = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".pkl", ".mat", ".rds", ".h5", ".zip"}


def source_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    return "the DataFrame" if isinstance(source, pd.DataFrame) else "the array"


def open_source(source: object, options: Options) -> Sheet | np.ndarray:
    """Return the table in `source`, or its array of real numbers if it has no named columns."""
    if options.blanks not in ("error", "asleep"):
        raise ValueError(f"blanks must be 'error' or 'asleep', not {options.blanks!r}")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}")
    if hasattr(source, "read") and not isinstance(source, pd.DataFrame):
        raise ValueError("source must be a path, a DataFrame or an array, not an open file")
    name = source_name(source)
    try:
        if isinstance(source, str | os.PathLike):
            source = _read_file(Path(source).expanduser(), options)
        found = source if isinstance(source, Sheet) else _from_memory(source, options.decimal)
    except (MemoryError, FileNotFoundError, PermissionError):
        raise
    except ModuleNotFoundError as error:
        raise ImportError(f"{name}: to read this format, pip install {error.name}") from None
    except Exception as error:  # openpyxl alone raises TypeError, IndexError and SyntaxError
        raise ValueError(f"{name}: cannot be read: {error}") from error
    given = [options.na] if isinstance(options.na, str | int | float) else options.na
    na = frozenset(map(text_of, given))
    if isinstance(found, Sheet):
        return dataclasses.replace(found, source=found.source or name, na=na)
    return without_codes(found, na, options.decimal)


def _read_file(path: Path, options: Options) -> Sheet | pd.DataFrame | np.ndarray:
    suffix = path.suffix.lower()
    check_limit(path.stat().st_size, "bytes")
    if suffix in _UNREAD:
        raise ValueError(f"{suffix} is not supported; save it as CSV, xlsx, Parquet, npy or npz")
    if suffix in (".xlsx", ".xlsm"):
        check_limit(_unpacked_size(path), "bytes of workbook")
        return _read_workbook(path, options)
    if suffix in (".parquet", ".pq"):
        import pyarrow.parquet

        metadata = pyarrow.parquet.read_metadata(path)
        check_limit(metadata.num_rows * metadata.num_columns, "cells")
        return pd.read_parquet(path)
    if suffix == ".npy":
        return np.lib.format.open_memmap(path, mode="r")
    if suffix == ".npz":
        return _read_npz(path, options.sheet)
    if suffix != ".gz" and path.is_file():
        return read_delimited(path, options)
    with (gzip.open if suffix == ".gz" else open)(path, "rb") as file:  # a pipe is read only once
        content = file.read(LIMITS["bytes"][0] + 1)
    check_limit(len(content), "bytes")
    return read_delimited(content, options)


def _from_memory(data: object, decimal: str | None) -> Sheet | np.ndarray:
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, decimal)
    array = np.asarray(data)
    check_limit(array.size, "cells")
    if array.dtype.names and array.ndim == 1:
        return _from_frame(pd.DataFrame(array), decimal)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it must hold real numbers, not {array.dtype}")
    values = array.astype(float)
    return np.where(data.mask, np.nan, values) if isinstance(data, np.ma.MaskedArray) else values


def _from_frame(frame: pd.DataFrame, decimal: str | None) -> Sheet:
    """Make columns of the index, unless it is pandas' default."""
    check_limit(frame.size, "cells")
    if frame.empty:
        raise ValueError("there are no rows of numbers")
    levels_of = (own if isinstance(own, tuple) else (own,) for own in frame.columns)
    names = [" ".join(filter(None, map(text_of, own))) for own in levels_of]
    levels = [*map(text_of, frame.index.names)]
    if not any(levels) and frame.index.equals(pd.RangeIndex(len(frame))):
        levels = []
    index = [pd.Series(frame.index.get_level_values(j)) for j in range(len(levels))]
    cells = pd.concat([*index, frame.reset_index(drop=True)], axis="columns", ignore_index=True)
    decimal = decimal or decimal_mark(cells.head(20).to_numpy(dtype=object).ravel())
    names, added = levels + names, len(levels)
    return Sheet(names=names, cells=cells, decimal=decimal, unit="row", num_index_columns=added)


def _unpacked_size(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _choose(parts: list[str], wanted: str | None, kind: str) -> str:
    """Pick the sheet or array that the user named, or the only one."""
    found = [part for part in parts if wanted is None or name_key(part) == name_key(wanted)]
    if len(found) == 1:
        return found[0]
    if not parts:
        raise ValueError(f"no {kind} has rows of numbers")
    problem = f"several {kind}s hold numbers" if found else f"no {kind} {wanted!r} holds numbers"
    raise ValueError(f"{problem}; set sheet to one of {', '.join(map(repr, parts))}")


def _read_npz(path: Path, key: str | None) -> pd.DataFrame | np.ndarray:
    """Return the array called `key` or "losses", the only one, or equal vectors as columns."""
    check_limit(_unpacked_size(path), "bytes")
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: np.asarray(array) for name, array in archive.items()}
    shapes = {array.shape for array in arrays.values()}
    if key is None and len(arrays) > 1 and len(shapes) == 1 and len(min(shapes)) == 1:
        return pd.DataFrame(arrays)
    if key is None and "losses" in arrays and "awake" in arrays:
        raise ValueError(
            "'awake' would be ignored; store NaN in 'losses' and set blanks to 'asleep', "
            "or set sheet to 'losses'"
        )
    key = key or ("losses" if "losses" in arrays else None)
    return arrays[_choose([*arrays], key, "array")]


def _read_workbook(path: Path, options: Options) -> Sheet:
    """Read it with openpyxl. pandas would make #DIV/0! a blank, and so a sleeper."""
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
        title = _choose(titles, options.sheet, "sheet")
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
