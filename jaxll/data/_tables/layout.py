"""Find the table in a file: below titles, with or without a header, and above any footers."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxll.data._tables import cells as kinds
from jaxll.data._tables.cells import is_number, is_value, text_of
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.labels import is_label_name
from jaxll.data._tables.sheet import Options, Sheet, name_key

HEAD_ROWS = 200

_LONGEST_FOOTER = 30
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def find_table(
    rows: Mapping[int, Sequence[object]], options: Options, unit: str, *, semicolons: bool = False
) -> Sheet:
    """Find the header and the start of the data among a file's first rows, given by number."""
    lines, width = [*rows], max(map(len, rows.values()), default=0)
    padded = [[*row, *[""] * (width - len(row))] for row in rows.values()]
    head = pd.DataFrame(padded, lines, dtype=object)
    texts = np.vectorize(text_of, [object])(head)
    codes, distinct = pd.factorize(texts.ravel())

    def where(test: Callable[[str], bool]) -> np.ndarray:
        return np.fromiter(map(test, distinct), bool)[codes].reshape(texts.shape)

    values, missing = where(is_value), where(kinds.is_missing)
    words = ~values & ~missing
    numeric = values.sum(axis=0) >= np.maximum(1, words[values.any(axis=1)].sum(axis=0))
    if not numeric.any():
        for i, j in np.argwhere(where(kinds.is_spoilt_number))[:1]:
            why = kinds.why_no_number(texts[i, j])
            raise ValueError(f"{unit} {lines[i]}: {texts[i, j]!r} {why}")
        raise ValueError(f"there are no rows of numbers in the first {HEAD_ROWS} {unit}s")
    # `true` and `inf` are values, except in the first row that has any, above plain numbers.
    top = values.any(axis=1).argmax()
    spelt, below = (values & where(str.isalpha))[:, values[top]], values[top + 1 :, values[top]]
    if spelt[top].all() and below.any() and not spelt[top + 1 :].any():
        words[top], values[top] = ~missing[top], False

    # The rest looks only at the columns of numbers. A gap is NA, #DIV/0! or the like.
    gaps = ((missing & (texts != "")) | where(kinds.is_error))[:, numeric]
    values, words = values[:, numeric], words[:, numeric]
    is_text_row = ~values.any(axis=1) & (words & ~gaps).any(axis=1)
    first, header = int(values.any(axis=1).argmax()), options.header
    if header is None:
        end = np.append(values.all(axis=1), True).argmax()  # the first complete row
        is_one_column = not (any(texts[end:, 1:].flat) or numeric[1:].any())
        may_name = is_text_row & ((texts[:, 1:] != "").any(axis=1) | is_one_column)
        at = _best_header(texts, np.flatnonzero(may_name[:end]), lines)
        if at is None and _numbers_are_header(texts[first:], f"{unit} {lines[first]}"):
            at = first
    elif header == 0 or header in lines:
        at = lines.index(header) if header else None
    else:
        raise ValueError(f"header must be 0 or a {unit} from 1 to {lines[-1]}, not {header}")

    if at is None:
        # Rows of missing values above the first number are data, not titles.
        names, start = [""] * len(numeric), [*gaps[:first].any(axis=1), True].index(True)
    else:
        names = _names([*map(text_of, rows[lines[at]])], texts[at + 1 :])
        start = at + 1
        if start < len(lines) and is_text_row[start] and _are_units(texts[start], numeric):
            start += 1
    if start == len(lines):
        raise ValueError("there are no rows of numbers below the header")
    skipped = ", ".join(str(lines[i]) for i in range(start) if i != at and any(texts[i]))
    numbers = head.to_numpy()[start:, numeric].ravel()
    return Sheet(
        names=names,
        cells=head.iloc[start:],
        has_header=at is not None,
        decimal=options.decimal or kinds.decimal_mark(numbers, semicolons=semicolons),
        unit=unit,
        notes=(f"skipped {unit} {skipped} above the data",) if skipped else (),
    )


def _best_header(texts: np.ndarray, candidates: np.ndarray, lines: list[int]) -> int | None:
    """Pick the row of text that names the most columns."""
    scores = {
        i: (len({*row} - {""}), not row[0].startswith("#"), any(map(is_label_name, row)))
        for i, row in zip(candidates, texts[candidates], strict=True)
    }
    tied = [i for i in scores if scores[i] == max(scores.values())]
    # Of two, the first may be a title that empty rows set off.
    if len(tied) > 1 and (tied[-1] == tied[-2] + 1 or any(texts[tied[-2] + 1 : tied[-1]].flat)):
        raise ValueError(
            f"lines {lines[tied[0]]} and {lines[tied[1]]} could each be the header; "
            "delete one, or set header to the right one's number"
        )
    return max(tied, default=None)


def _numbers_are_header(rows: np.ndarray, where: str) -> bool:
    """Tell whether a first row with numbers is a header: `date,0.1,0.5` or pandas' `0,1,2`."""
    top, below = rows[0], rows[1:]
    if any(map(is_label_name, top)):
        return True
    filled = [cell for cell in top if cell]
    counts = [[str(start + i) for i in range(len(filled))] for start in (0, 1)]
    if filled not in counts or len(filled) < 2 or not len(below):
        return False
    if not top[0] and any(below[:, 0]):
        return True
    if any(cell.lstrip("-").isdecimal() for cell in below.flat):
        return False
    if filled == ["0", "1"]:
        raise ValueError(
            f"{where}: 0 and 1 could be column names or losses; "
            "set header to this number if they are names, or to 0 if not"
        )
    return True


def _are_units(row: np.ndarray, numeric: np.ndarray) -> bool:
    """Tell units from bad cells: they are bracketed or dashes, or repeat beside an empty label."""
    units = [cell for cell in row[numeric] if cell]
    if any(re.search(r"\d[.,]\d|^\d", cell) for cell in row):
        return False
    repeat = len(set(units)) < len(units) and [*row[~numeric][:1]] == [""]
    return repeat or all(unit[0] in "[(-" for unit in units)


def _names(header: list[str], below: np.ndarray) -> list[str]:
    width, last = below.shape[1], below[:, -1]
    if header and header[0].startswith("# "):  # as numpy.savetxt writes a header
        header[0] = header[0][2:].strip()
    elif header[:1] == ["#"] and len(header) == width and not any(last):
        header = header[1:]
    elif len(header) == width - 1 and all(row[-1] for row in below if any(row)):
        header = ["", *header]  # R's write.table gives the row names no header
    return header + [""] * (width - len(header))


def with_body(head: Sheet, cells: pd.DataFrame) -> Sheet:
    """Give the table all of its rows, less empty rows, footers and unnamed empty columns."""
    empty = np.arange(len(cells))
    for column in cells:
        if not len(empty := empty[_is_blank(cells[column].iloc[empty])]):
            break
    if len(empty) == len(cells):
        raise ValueError("there are no rows of numbers")
    if len(empty):
        cells = cells.drop(index=cells.index[empty])
        # The empty rows had made floats of whole numbers.
        floats = cells.select_dtypes(float)
        is_whole = ((floats.round() == floats) & (floats.abs() < 2**53)).all()
        cells = cells.astype(dict.fromkeys(floats.columns[is_whole], "int64"))
    clocks = _first_times(cells, head.names)
    counts = range(min(len(cells) - 1, _LONGEST_FOOTER + 1))
    footers = next((n for n in counts if not _is_footer(cells, -1 - n, clocks)), len(counts))
    end, notes = len(cells) - (footers if footers <= _LONGEST_FOOTER else 0), head.notes
    for line, row in cells.iloc[end:].iterrows():
        first = next(filter(None, map(text_of, row)))
        notes += (f"skipped {head.unit} {line} below the table: {first[:40]!r}",)
    cells = cells.iloc[:end]
    unnamed = (j for j in cells if not (head.names[j] or text_of(cells.iat[0, j])))
    kept = cells.columns.drop([j for j in unnamed if _is_blank(cells[j]).all()])
    cells = cells[kept].set_axis(range(len(kept)), axis="columns")
    return dataclasses.replace(head, cells=cells, names=[head.names[j] for j in kept], notes=notes)


def _is_blank(cells: pd.Series) -> np.ndarray:
    is_space = cells.dtype.kind == "O" and cells.astype(str).str.strip().eq("").to_numpy()
    return cells.isna().to_numpy() | is_space


def _first_times(cells: pd.DataFrame, names: list[str]) -> dict[int, str]:
    """Return the top cell of each column that has dates, or that counts the rounds."""
    steps = np.diff([int(text) for text in map(text_of, cells[0].head(5)) if text.isdecimal()])
    first_counts, clocks = len(steps) > 1 and steps.min() == steps.max() > 0, {}
    for column, top in enumerate(map(text_of, cells.head(1).to_numpy(object)[0])):
        name = names[column]
        is_named = is_label_name(name) and (len(name) > 1 or column == 0)  # not expert K
        counts = is_named or (column == 0 and first_counts)
        is_code = name_key(name).split()[-1:] in (["id"], ["task"])  # 1, 2, and then A7
        if (counts and not is_code) if is_value(top) else is_date(top):
            clocks[column] = top
    return clocks


def _is_footer(cells: pd.DataFrame, position: int, clocks: dict[int, str]) -> bool:
    """Tell whether a row starts with words, and has no time where others do or nothing but text."""
    row = [text_of(cell) for cell in cells.iloc[position]]
    first, *rest = filter(None, row)
    if is_number(first) or first[0].isdecimal():
        return False
    is_total = _TOTAL.fullmatch(first) is not None
    for column, top in clocks.items():
        if is_total and row[column].isdecimal():  # a row of totals may sum the rounds too
            above = pd.to_numeric(cells[column].iloc[:position], errors="coerce")
            if above.max() < float(row[column]) == above.sum():
                continue
        # Below 2025-01-31, `Printed 2025-02-01` is no time.
        if row[column][:1].isdecimal() if top[0].isdecimal() else is_date(row[column]):
            return False
    # One word alone is more likely a bad cell, or the label of a blank row.
    is_remark = first.startswith(("# ", "```")) or (not rest and len(row) > 1 and " " in first)
    return bool(clocks) or is_total or is_remark
