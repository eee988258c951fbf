"""CSV, TSV and their relatives. The csv module studies their start, and pandas reads them."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from jaxll._archive.text import decode_text
from jaxll.data._tables.cells import is_value
from jaxll.data._tables.layout import HEAD_ROWS, find_table, with_body
from jaxll.data._tables.sheet import Options, Sheet, check_limit, listed, name_key

_HEAD_CHARACTERS = 2**25
_HEAD_CELLS = 20_000
_CODE_HEADERS = ("expert", "hypothesis", "representation", "task")
_NUMBER_ROLES = ("round", "loss", "forecast")
# Labels that pandas would change by reading them as numbers: 007, or under a date's header 01.10.
_ALTERED = dict.fromkeys(("date", "datum", "month"), r"0\d+|\d+[.,]\d+|\d{16,}")


def read_delimited(content: Path | bytes, options: Options) -> Sheet:
    """Study the start of the file, then let pandas read all of it in one pass."""
    raw = content.read_bytes() if isinstance(content, Path) else content
    is_plain = options.encoding is None and raw.isascii()
    clean = raw if is_plain else decode_text(raw, options.encoding).encode()
    if not clean:
        raise ValueError("the file is empty")
    # pandas reads a path on several cores, so a file that is UTF-8 already is read where it lies.
    content = content if clean == raw.removeprefix(codecs.BOM_UTF8) else clean
    num_lines, has_quotes = clean.count(b"\n") or clean.count(b"\r"), b'"' in clean
    del raw, clean

    lines, separator, rows = _start_of(content)
    head = find_table(rows, options, "line", semicolons=separator == ";")
    start = head.cells.index[0]
    check_limit((num_lines + 1 - start) * len(head.names), "cells")
    # These columns hold names, even where those look like numbers.
    keys = [name for role, name in (options.columns or {}).items() if role not in _NUMBER_ROLES]
    named = listed([*listed(options.series), *listed(options.index), *keys])
    codes = {*_CODE_HEADERS, *map(name_key, named)}

    def coded(sheet: Sheet) -> list[int]:
        return [j for j, name in enumerate(sheet.names) if (name_key(name) or str(j + 1)) in codes]

    # Asking for text is slow, so it is done only where the first rows call for it. But pandas types
    # a large file in chunks, and makes numbers of a chunk of codes such as 3.10, even below A1.
    spelt = _spelt_columns(head, coded(head))
    cells = _read_body(content, head, lines[: start - 1], separator, spelt)
    if any(pd.api.types.infer_dtype(cells[j]).startswith(("mixed", "float")) for j in coded(head)):
        cells = _read_body(content, head, lines[: start - 1], separator, spelt + coded(head))
    check_limit(cells.size, "cells")  # in case line endings are mixed
    cells.index += start
    if has_quotes:
        cells.index += _lines_inside_cells(cells, separator)
    sheet = with_body(head, cells)
    for column in coded(sheet):
        sheet.cells[column] = _as_written(sheet.cells[column])
    return sheet


def _open(content: Path | bytes, newline: str | None = None) -> TextIO:
    binary = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
    return io.TextIOWrapper(binary, "utf-8-sig", newline=newline)


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of the line on which it begins."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; perhaps a quote is never closed") from None


def _start_of(content: Path | bytes) -> tuple[list[str], str, dict[int, list[str]]]:
    """Return the first lines, the separator, and the first rows; fewer of a very wide file."""
    lines: list[str] = []
    room = _HEAD_CHARACTERS
    with _open(content, newline="") as stream:
        while len(lines) < 2 * HEAD_ROWS and (text := stream.readline(room)):
            lines.append(text)
            room -= len(text)
    separator, rows, count = _separator(lines), {}, 0
    for line, row in islice(_rows(lines, separator), HEAD_ROWS):
        check_limit(len(row), "columns")
        rows[line], count = row, count + len(row)
        if count > _HEAD_CELLS and len(rows) > 5:
            break
    return lines, separator, rows


def _separator(lines: list[str]) -> str:
    """Pick the separator under which most cells are numbers. csv.Sniffer trips on `0,5;0,25`."""

    def count_numbers(separator: str) -> int:
        return sum(is_value(cell) for _, row in _rows(sample, separator) for cell in row)

    sample = [line[:2000] for line in lines[:HEAD_ROWS][-20:] + lines[:20]]
    present = [mark for mark in "\t;|, " if any(mark in line for line in sample)]
    if present[:-1] and any(re.search(r'[\t;|,]"\w', line) for line in sample):
        present = [mark for mark in present if mark != " "]  # its spaces are within quoted cells
    return max(present, key=count_numbers, default=",")


def _spelt_columns(head: Sheet, coded: list[int]) -> list[int]:
    """List the columns that look like numbers, but whose spelling matters."""
    spelt = []
    for j, column in enumerate(head.cells.to_numpy().T):
        altered = re.compile(_ALTERED.get(name_key(head.names[j]), r"0\d+"))
        # A long file's ever new whole numbers are a counter, which is very slow to read as text.
        is_counter = len({*filter(str.isdecimal, column)}) == len(column) > HEAD_ROWS // 2
        is_code = j in coded and not is_counter and any(map(is_value, column))
        if is_code or any(map(altered.fullmatch, column)):
            spelt.append(j)
    return spelt


def _read_body(
    content: Path | bytes, head: Sheet, above: list[str], separator: str, as_text: list[int]
) -> pd.DataFrame:
    """Read a row for each line below those `above`."""
    # pandas' skiprows miscounts around quotes and bare carriage returns, and loses data.
    is_tricky = any(re.search(r'\r(?!\n)| "', line) or line.count('"') % 2 for line in above)
    is_direct, width = isinstance(content, Path) and not is_tricky, len(head.names)
    ignoring = warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning)
    with _open(content) as stream, ignoring:
        passed = [] if is_direct else [*islice(stream, len(above))]
        try:
            # Options such as nrows or usecols would keep pandas to one core.
            return pd.read_csv(
                content if is_direct else stream,
                encoding="utf-8-sig",
                compression=None,
                sep=separator,
                # Without a known mark, 1.234 beside semicolons must stay text, to be refused.
                decimal=head.decimal or ("," if separator == ";" else "."),
                names=range(width),
                index_col=False,
                dtype=dict.fromkeys(as_text, str) or None,
                skiprows=len(above) - len(passed),
                skipinitialspace=True,
                skip_blank_lines=False,  # so that a row's position gives its line
                keep_default_na=False,
                na_values=[""],
            )
        except pd.errors.ParserError as error:
            fault = str(error).strip()
        # That message counts rows, and not the lines that users see.
        stream.seek(0)
        for line, row in _rows(stream, separator):
            if len(row) > width:
                raise ValueError(f"Expected {width} fields in line {line}, saw {len(row)}")
        raise ValueError(f"a quote in line {line} is never closed" if "EOF" in fault else fault)


def _lines_inside_cells(cells: pd.DataFrame, separator: str) -> np.ndarray:
    """Count, for each row, the line breaks in the quoted cells above it."""
    texts = [cells[j].astype(str).fillna("") for j in cells if cells[j].dtype.kind == "O"]
    counts = np.array([text.str.count("\n") for text in texts], int).reshape(-1, len(cells))
    above = np.cumsum(counts.sum(axis=0)) - counts.sum(axis=0)
    for j, row in np.argwhere(counts):
        # Two stray quotes, such as ditto marks, make one cell of the rows between them.
        pieces, count = re.split(f"[{separator}\n]", texts[j].iloc[row]), counts[j, row]
        is_rows = len(pieces) - 1 == count * cells.shape[1]
        if is_rows and sum(map(is_value, pieces)) >= count * sum(map(is_value, cells.iloc[row])):
            line = cells.index[row] + above[row]
            raise ValueError(f"quotes join lines {line} to {line + count} in one row; remove them")
    return above


def _as_written(cells: pd.Series) -> pd.Series:
    """Make numbers of codes only if nothing is lost: 7 and 12, but not 007, or 3.1 and 3.10."""
    if cells.dtype.kind != "O" or not is_value(cells.iloc[0]):
        return cells
    codes, texts = pd.factorize(cells)
    numbers = pd.to_numeric(texts, errors="coerce")
    if [*map(str, numbers.tolist())] != [*texts] or numbers.hasnans or (codes < 0).any():
        return cells
    return pd.Series(numbers.to_numpy()[codes], cells.index)
