"""CSV, TSV and their relatives. The csv module studies their start, and pandas reads them."""

import codecs
import contextlib
import csv
import functools
import io
import re
import warnings
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from jaxll._archive.text import decode_text
from jaxll.data._tables import limits
from jaxll.data._tables.cells import decimal_mark, is_value
from jaxll.data._tables.layout import HEAD_CELLS, HEAD_ROWS, Layout, find_layout
from jaxll.data._tables.sheet import Options, Sheet, name_key

_HEAD_CHARACTERS = 2**25
_SEPARATORS = "\t;|, "
_MISCOUNTED = re.compile(r'\r(?!\n)| "')
_CODE_HEADERS = ("expert", "hypothesis", "representation", "task")
_TIME_HEADERS = ("date", "datum", "month")
_ZERO_PADDED = re.compile(r"0\d+")
_ALTERED_NAME = re.compile(r"0\d+|\d+[.,]\d+|\d{16,}")


def read_delimited(content: Path | bytes, source: str, options: Options) -> Sheet:
    """Study the start of the file, then let pandas read all of it in one pass."""
    encoding = options.encoding
    raw = content.read_bytes() if isinstance(content, Path) else content
    try:
        clean = raw if encoding is None and raw.isascii() else decode_text(raw, encoding).encode()
    except LookupError:
        raise ValueError(f"encoding {encoding!r} is unknown; an example is 'cp1251'") from None
    except UnicodeError:
        raise ValueError(
            f"{source}: cannot be read as {encoding}; save it as UTF-8, or set encoding"
        ) from None
    if not clean:
        raise ValueError(f"{source}: the file is empty")
    # pandas reads a path on several cores, so a file that is UTF-8 already is read where it lies.
    content = content if clean == raw.removeprefix(codecs.BOM_UTF8) else clean
    num_lines, has_quotes = clean.count(b"\n") or clean.count(b"\r"), b'"' in clean
    del raw, clean
    try:
        return _read(content, source, options, num_lines, has_quotes)
    except csv.Error as error:
        raise ValueError(f"{source}: cannot be read as a table: {error}") from None


def _open(content: Path | bytes, newline: str | None = None) -> TextIO:
    binary = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
    return io.TextIOWrapper(binary, "utf-8-sig", newline=newline)


def _read(
    content: Path | bytes, source: str, options: Options, num_lines: int, has_quotes: bool
) -> Sheet:
    with _open(content, newline="") as stream:
        head = _head(stream)
    separator = _separator(head)
    rows, lines = _split(head, separator)
    limits.check_columns(max(map(len, rows), default=0), source)
    layout = find_layout(rows, lines, source=source, header=options.header, unit="line")
    width = len(layout.names)
    limits.check_cells((num_lines - layout.start) * width, source)
    body = rows[layout.start :]
    if not body:
        raise ValueError(f"{source}: there are no rows of numbers below the header")
    decimal = options.decimal or decimal_mark(
        (row[j] for row in body for j in layout.numeric if j < len(row)),
        semicolons=separator == ";",
    )
    # Without a known mark, 1.234 must reach the code that refuses it, and not be read by pandas.
    is_unsure = decimal is None and separator == ";"
    coded = [j for j, name in enumerate(layout.names) if _is_code(name, j, options.codes)]
    spelt = [j for j in coded if j in layout.numeric and not _is_counter(body, j)]
    spelt += _spelt_columns(layout, body)
    read_body = functools.partial(
        _read_body,
        content,
        above=head[: lines[layout.start] - 1],
        sep=separator,
        decimal=decimal or ("," if is_unsure else "."),
        names=range(width),
    )
    # Asking for text is slow. But pandas types a large file in chunks, and makes numbers of a
    # chunk of codes such as 3.10, even below A1.
    cells = read_body(dtype=dict.fromkeys(spelt, str) or None)
    if any(pd.api.types.infer_dtype(cells[j]).startswith(("mixed", "floating")) for j in coded):
        cells = read_body(dtype=dict.fromkeys(spelt + coded, str))
    limits.check_cells(cells.size, source)  # in case line endings are mixed
    cells.index += lines[layout.start]
    if has_quotes:
        cells.index += _lines_inside_cells(cells, separator, layout)
    sheet = layout.sheet(cells, decimal)
    for column in (j for j, name in enumerate(sheet.names) if _is_code(name, j, options.codes)):
        sheet.cells[column] = _as_written(sheet.cells[column])
    return sheet


def _is_code(name: str, column: int, codes: Collection[str]) -> bool:
    return (name_key(name) or str(column + 1)) in (*_CODE_HEADERS, *map(name_key, codes))


def _is_counter(body: list[list[str]], column: int) -> bool:
    """Whether a long file starts with ever new whole numbers, which are slow to read as text."""
    cells = {row[column] for row in body if column < len(row) and row[column].isdecimal()}
    return len(cells) == len(body) > HEAD_ROWS // 2


def _as_written(cells: pd.Series) -> pd.Series:
    """Make numbers of codes only if nothing is lost: 7 and 12, but not 007, or 3.1 and 3.10."""
    if cells.dtype.kind != "O" or not is_value(cells.iloc[0]):
        return cells
    codes, texts = pd.factorize(cells)
    numbers = pd.to_numeric(texts, errors="coerce")
    if [*map(str, numbers.tolist())] != [*texts] or numbers.hasnans or (codes < 0).any():
        return cells
    return pd.Series(numbers.to_numpy()[codes], cells.index)


def _head(stream: TextIO) -> list[str]:
    """The first lines, but only enough of a very wide file to count its columns."""
    lines: list[str] = []
    room = _HEAD_CHARACTERS
    while len(lines) < 2 * HEAD_ROWS and (line := stream.readline(room)):
        lines.append(line)
        room -= len(line)
    return lines


def _read_body(content: Path | bytes, *, above: list[str], **options: Any) -> pd.DataFrame:
    """A row for each line below those `above`."""
    with (
        _open(content) as stream,
        warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
    ):
        # pandas reads a path on several cores, unless given options such as nrows or usecols.
        # But its skiprows miscounts around quotes and bare carriage returns, and loses data.
        is_plain = not any(_MISCOUNTED.search(line) or line.count('"') % 2 for line in above)
        if isinstance(content, Path) and is_plain:
            options |= {"filepath_or_buffer": content, "encoding": "utf-8-sig"}
            unseen = 0
        else:
            options |= {"filepath_or_buffer": stream}
            unseen = len([*islice(stream, len(above))])
        try:
            return pd.read_csv(
                **options,
                compression=None,
                header=None,
                index_col=False,
                skiprows=len(above) - unseen,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that a row's position gives its line
                keep_default_na=False,
                na_values=[""],
            )
        except pd.errors.ParserError as error:
            fault = _faulty_line(content, len(above), options["sep"], len(options["names"]))
            raise csv.Error(fault or str(error).strip()) from None


def _faulty_line(content: Path | bytes, skipped: int, separator: str, width: int) -> str | None:
    """Say what pandas stumbled on. Its own message counts rows, not the lines that users see."""
    with _open(content) as stream:
        # A quote that is never closed swallows this last line.
        lines = chain(islice(stream, skipped, None), ["\n"] * 2)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        start = end = skipped
        row: list[str] = []
        with contextlib.suppress(csv.Error):  # the open quote's cell has grown past csv's limit
            for row in reader:
                start, end = end, skipped + reader.line_num
                if len(row) > width:
                    return f"Expected {width} fields in line {start + 1}, saw {len(row)}"
            if not row:
                return None
            end = start
    return f"a quote in line {end + 1} is never closed"


def _spelt_columns(layout: Layout, body: list[list[str]]) -> Iterator[int]:
    """Yield the labels that pandas would change by reading numbers, such as 007 or 01.10."""
    for j in layout.numeric:
        spelling = _ALTERED_NAME if name_key(layout.names[j]) in _TIME_HEADERS else _ZERO_PADDED
        if any(spelling.fullmatch(row[j]) for row in body if j < len(row)):
            yield j


def _lines_inside_cells(cells: pd.DataFrame, separator: str, layout: Layout) -> np.ndarray:
    """Count, for each row, the line breaks in the quoted cells above it."""
    texts = [cells[j].astype(str).fillna("") for j in cells if cells[j].dtype.kind == "O"]
    counts = [text.str.count("\n").to_numpy(dtype=int) for text in texts]
    inside = sum(counts, np.zeros(len(cells), dtype=int))
    above = np.cumsum(inside) - inside
    for text, count in zip(texts, counts, strict=True):
        for row in np.flatnonzero(count):
            # Two stray quotes, such as ditto marks, make one cell of the rows between them.
            pieces = re.split(f"[{separator}\n]", text.iloc[row])
            is_rows = len(pieces) - 1 == count[row] * cells.shape[1]
            if is_rows and sum(map(is_value, pieces)) >= count[row] * len(layout.numeric):
                line = cells.index[row] + above[row]
                raise csv.Error(
                    f"quotes join lines {line} to {line + count[row]} into one row; remove them"
                )
    return above


def _split(head: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the line on which each begins."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    lines, count = [1], 0
    for row in islice(reader, HEAD_ROWS):
        rows.append(row)
        lines.append(reader.line_num + 1)
        count += len(row)
        if count > HEAD_CELLS and len(rows) > 5:
            break
    return rows, lines[:-1]


def _separator(head: list[str]) -> str:
    """The separator under which most cells are numbers; `csv.Sniffer` trips on decimal commas."""

    def count_numbers(separator: str) -> int:
        rows, _ = _split(sample, separator)
        return sum(is_value(cell) for row in rows for cell in row)

    sample = [line[:2000] for line in head[:HEAD_ROWS][-20:] + head[:20]]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in sample)]
    if present[:-1] and any(re.search(r'[\t;|,]"\w', line) for line in sample):
        present = [mark for mark in present if mark != " "]  # its spaces are within quoted cells
    return max(present, key=count_numbers, default=",")
