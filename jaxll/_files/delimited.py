"""CSV, TSV and their relatives. Beautiful Soup decodes them; csv and pandas split them."""

import codecs
import csv
import io
import warnings
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from jaxll._files import limits
from jaxll._files.cells import decimal_mark, is_value
from jaxll._files.layout import HEAD_CELLS, HEAD_ROWS, find_layout
from jaxll._files.sheet import Sheet

# A table has too few letters for statistical detectors, which misread short UTF-8 files.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_SAMPLE_BYTES = 4 * 2**20
_SEPARATORS = "\t;|, "


def read_delimited(
    content: Path | bytes,
    *,
    source: str,
    header: int | None,
    decimal: str | None,
    encoding: str | None,
) -> Sheet:
    """Study the start of the file, then let pandas read all of it in one pass."""
    from bs4 import UnicodeDammit

    with _open(content) as stream:
        sample = stream.read(_SAMPLE_BYTES)
        size = stream.seek(0, io.SEEK_END)
    if size > len(sample):
        sample = sample.rpartition(b"\n")[0] or sample  # not to end inside a character
    if sample in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16):
        raise ValueError(f"{source}: the file is empty")
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"encoding {encoding!r} is unknown; an example is 'cp1251'") from None
    encoding = encoding or UnicodeDammit(sample, user_encodings=_ENCODINGS).original_encoding
    num_lines = (sample.count(b"\n") or sample.count(b"\r")) * size // len(sample)
    try:
        return _read(content, source, header, decimal, encoding, num_lines)
    except UnicodeError:
        raise ValueError(
            f"{source}: cannot be read as {encoding}; save it as UTF-8, or set encoding"
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        reason = str(error).split("C error: ")[-1].strip()
        raise ValueError(f"{source}: cannot be read as a table: {reason}") from None


def _open(content: Path | bytes) -> BinaryIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _read(
    content: Path | bytes,
    source: str,
    header: int | None,
    decimal: str | None,
    encoding: str | None,
    estimated_lines: int,
) -> Sheet:
    with io.TextIOWrapper(_open(content), encoding, newline="") as stream:
        head = [line.lstrip("\ufeff") for line in islice(stream, 2 * HEAD_ROWS)]
    separator = _separator(head)
    rows, lines = _split(head, separator)
    limits.check_columns(max(map(len, rows), default=0), source)
    layout = find_layout(rows, lines, source=source, header=header, unit="line")
    width = len(layout.names)
    limits.check_cells(estimated_lines * width, source)
    body = rows[layout.start :]
    if not body:
        raise ValueError(f"{source}: there are no rows of numbers below the header")
    decimal = decimal or decimal_mark(
        (row[j] for row in body for j in layout.numeric if j < len(row)),
        semicolons=separator == ";",
    )
    # Without a known mark, 1.234 must reach the code that refuses it, and not be read by pandas.
    is_unsure = decimal is None and separator == ";"
    # pandas reads a path on several cores, unless given options such as nrows or usecols.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(
            content if isinstance(content, Path) else io.BytesIO(content),
            compression=None,
            encoding=encoding,
            sep=separator,
            decimal=decimal or ("," if is_unsure else "."),
            header=None,
            names=range(width),
            index_col=False,
            skiprows=layout.start,
            skipinitialspace=True,
            skip_blank_lines=False,  # so that a row's position gives its line
            keep_default_na=False,
            na_values=[""],
        )
    limits.check_cells(cells.size, source)  # in case the estimate was low
    cells.index += lines[layout.start]
    if any('"' in line for line in head):  # quoted cells may span several lines
        texts = (cells[j].astype(str) for j in cells if cells[j].dtype.kind == "O")
        inside = sum((text.str.count("\n").fillna(0) for text in texts), np.zeros(len(cells)))
        cells.index += (np.cumsum(inside) - inside).astype(int)
    return layout.sheet(cells, decimal)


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
    return max(present, key=count_numbers, default=",")
