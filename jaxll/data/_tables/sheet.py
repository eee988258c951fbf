"""A table as found in a source: named columns, and the place of every cell for error messages."""

import dataclasses
import difflib
import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import (
    NO_SAVED_VALUE,
    REMOVE_UNIT,
    UNCALCULATED,
    has_unit,
    is_number,
    text_of,
    to_number,
)

ASLEEP_ADVICE = "; set blanks to 'asleep' if the expert gave no answer"


def name_key(name: str) -> str:
    """Return the one form in which headers, sheets, tasks and experts are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def listed(names: str | Sequence[str] | None) -> list[str]:
    """Accept one name where a list of them is expected."""
    several = () if names is None else [names] if isinstance(names, str | int) else names
    return [*map(str, several)]


def without_codes(values: np.ndarray, na: frozenset[str], decimal: str | None) -> np.ndarray:
    """Put NaN for the numbers that stand for a blank, such as -999."""
    codes = [to_number(text, decimal) or to_number(text, ".") for text in na]
    return np.where(np.isin(values, [code for code in codes if code is not None]), np.nan, values)


class Options(NamedTuple):
    """How to read a file, as in `read_losses`."""

    sheet: str | None = None
    header: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: Sequence[str | float] = ()
    codes: Sequence[str] = ()  # columns that hold names, even where these look like numbers


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sheet:
    """`cells` has columns 0, 1, ... and is indexed by line (or row) number in the source."""

    source: str
    names: list[str]
    cells: pd.DataFrame
    has_header: bool = True
    decimal: str | None = None
    unit: str = "line"
    notes: tuple[str, ...] = ()
    na: frozenset[str] = frozenset()  # further spellings of a blank
    num_index_columns: int = 0  # the first columns were a DataFrame's index

    def title(self, column: int) -> str:
        name = self.names[column]
        return f"column {name!r}" if name else f"column {column + 1}"

    def place(self, row: int, column: int) -> str:
        return f"{self.source}, {self.unit} {self.cells.index[row]}, {self.title(column)}"

    def holds_times(self, column: int) -> bool:
        dtype = self.cells[column].dtype
        return dtype.kind in "Mm" or isinstance(dtype, pd.PeriodDtype)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(name_key(name), []).append(column)
        return columns

    def matching(self, name: str) -> list[int]:
        """The columns with this header; letter case only breaks a tie."""
        alike = self._by_name.get(name_key(name), [])
        return [j for j in alike if self.names[j] == name] or alike

    def find(self, name: object) -> int:
        """The one column with this header, or with this number (from 1) if there is no header."""
        name = str(name)  # a DataFrame's columns may be named by numbers
        found = self.matching(name)
        if not self.has_header and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(f"{self.source}: {len(found)} columns are named {name!r}; rename one")
        if not self.has_header:
            raise ValueError(
                f"{self.source}: there is no header, so give {name!r} as a column number "
                f"from 1 to {len(self.names)}"
            )
        closest = difflib.get_close_matches(name, self.names, n=12, cutoff=0)
        raise ValueError(
            f"{self.source}: no column is named {name!r}; the closest are "
            + ", ".join(map(repr, closest))
        )

    def find_all(self, names: str | Sequence[str] | None) -> list[int]:
        return [*dict.fromkeys(map(self.find, listed(names)))]

    def numbers(self, column: int, *, allow_blanks: bool = False, advice: str = "") -> np.ndarray:
        """A column as finite floats, with NaN for blanks where these are allowed."""
        cells = self.cells[column]
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(dtype=float, na_value=np.nan)
        else:
            values = self._parse(column)
        if self.na:
            values = without_codes(values, self.na, self.decimal)
        bad = np.isinf(values) if allow_blanks else ~np.isfinite(values)
        if bad.any():
            row = int(bad.argmax())
            text = "" if pd.isna(cells.iloc[row]) else text_of(cells.iloc[row])
            problem = f"{text!r} is not a finite number" if text else "the cell is empty"
            advice = advice if np.isnan(values[row]) else ""
            raise ValueError(f"{self.place(row, column)}: {problem}{advice}")
        return values

    def _parse(self, column: int) -> np.ndarray:
        codes, spellings = pd.factorize(self.cells[column].astype(object))
        values = np.full(len(spellings) + 1, np.nan)  # blanks have code -1
        if self.decimal == ".":
            # pandas reads the plain spellings far faster, which leaves few for the loop.
            values[:-1] = pd.to_numeric(spellings.astype(str), errors="coerce")
        for code in np.flatnonzero(np.isnan(values[:-1])):
            is_blank = text_of(spellings[code]) in self.na
            value = np.nan if is_blank else to_number(spellings[code], self.decimal)
            if value is None:
                where = self.place(int((codes == code).argmax()), column)
                raise ValueError(f"{where}: {self.why_no_number(spellings[code])}")
            values[code] = value
        return values[codes]

    def why_no_number(self, cell: object) -> str:
        if text_of(cell) == UNCALCULATED:
            return NO_SAVED_VALUE
        shown = repr(text_of(cell)[:40])
        if has_unit(cell):
            return f"{shown} {REMOVE_UNIT}"
        if not is_number(cell):
            return f"{shown} is not a number; if it stands for a blank, name it with na"
        if self.decimal is None:
            return f"{shown} may have a decimal or a thousands mark; set decimal to '.' or ','"
        return f"{shown} is not a number with the table's decimal mark {self.decimal!r}"
