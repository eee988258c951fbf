"""Columns of names, such as series, tasks and experts: which cells name the same thing."""

import unicodedata
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import is_error, text_of
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.sheet import Sheet, name_key
from jaxll.data._tables.times import TimeColumn

Key = tuple[np.ndarray, tuple[str, ...]]  # each row's position among the names, and the names


def _distinct(sheet: Sheet, column: int) -> tuple[np.ndarray, pd.Index, pd.Index]:
    """Return each row's code, and the cells as first met, as they are and as text."""
    cells = sheet.cells[column]
    codes, spellings = pd.factorize(cells)
    is_number = cells.dtype.kind in "iu"
    texts = spellings.astype(str) if is_number else pd.Index([*map(text_of, spellings.array)], str)
    is_bad = texts == "" if is_number else [not text or is_error(text) for text in texts.tolist()]
    problem = "is a formula that failed or has no saved value"
    sheet.refuse(np.append(is_bad, True)[codes], column, problem)  # blanks have code -1
    return codes, spellings, texts.str.removesuffix(".0") if cells.dtype.kind == "f" else texts


def _merged(codes: np.ndarray, forms: Iterable, sort: bool = False) -> tuple[np.ndarray, ...]:
    """Give one code to the names of one form. Return the new codes, and each one's first name."""
    merged, _ = pd.factorize(pd.Index(forms), sort=sort)
    return merged[codes], np.unique(merged, return_index=True)[1]


def read_key(sheet: Sheet, column: int | None) -> Key:
    """Read tasks or experts: numbers and ISO dates sorted, and other names as first met."""
    if column is None:
        return np.zeros(len(sheet.cells), dtype=np.intp), ("1",)
    codes, spellings, texts = _distinct(sheet, column)
    codes, first = _merged(codes, map(name_key, texts))
    texts, values = texts[first], spellings[first]
    if values.dtype.kind == "O" and not getattr(values.dtype, "ordered", sheet.holds_times(column)):
        if is_date(texts[0]):
            values = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        else:
            values = pd.to_numeric(texts.str.replace(sheet.decimal or ".", "."), errors="coerce")
    order = np.arange(len(texts)) if values.hasnans else values.argsort(kind="stable")
    return np.argsort(order)[codes], tuple(texts[order])


def read_rounds(sheet: Sheet, time: TimeColumn) -> Key:
    """Read rounds in the order of time, however a moment is spelt; as first met, if it has none."""
    codes, _, texts = _distinct(sheet, time.column)
    moments = np.empty(len(texts), time.values.dtype)
    moments[codes] = time.values
    is_text = time.kind == "text"
    codes, first = _merged(codes, map(name_key, texts) if is_text else moments, sort=not is_text)
    return codes, (*texts[first].tolist(),)


def read_series(sheet: Sheet, column: int) -> tuple[np.ndarray, list[Hashable]]:
    """Number each row's series as first met, and name the series as the table does.

    Codes such as `N` and `n` may be two series, so only the encoding of an accent is ignored.
    """
    codes, spellings, texts = _distinct(sheet, column)
    codes, first = _merged(codes, (unicodedata.normalize("NFC", text) for text in texts))
    pairs = zip(spellings[first].tolist(), texts[first], strict=True)
    return codes, [text if isinstance(name, str) else name for name, text in pairs]


def lookalikes(names: Iterable[Hashable]) -> Iterator[tuple[Hashable, Hashable]]:
    """Yield the pairs that a slip of the keyboard could have made of one name."""
    seen: dict[str, Hashable] = {}
    for name in names:
        form = name_key(str(name)).replace(" ", "").strip(".,;:*")
        if (other := seen.setdefault(form, name)) != name:
            yield other, name
