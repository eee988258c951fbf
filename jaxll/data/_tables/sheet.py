"""A table as found in a source: named columns, and the place of every cell for error messages."""

import dataclasses
import difflib
import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import text_of, to_number, why_no_number

Names = str | Sequence[str] | None
Blanks = Literal["error", "asleep"]
Place = Callable[..., str]  # names the cell at a position, for an error message
Fields = dict[str, Any]  # of `Losses` or `Forecasts`, by name

ASLEEP_ADVICE = "; set blanks to 'asleep' if the expert gave no answer"
# Each is checked before the memory is spent.
LIMITS = {
    "bytes": (4 * 2**30, "keep fewer rows or columns, or save it as Parquet"),
    "bytes of workbook": (2**30, "keep fewer rows or columns, or save it as CSV or Parquet"),
    "cells": (250_000_000, "keep fewer rounds or experts"),
    "columns": (100_000, "give one row to each round, or save the losses as .npy"),
}


def check_limit(count: int, what: str, where: str = "") -> None:
    limit, advice = LIMITS[what]
    if count > limit:
        raise ValueError(f"{where}the table is past the limit of {limit:,} {what}; {advice}")


def name_key(name: str) -> str:
    """Return the one form in which headers, sheets, tasks and experts are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def listed(names: Names) -> list[str]:
    """Accept one name where a list of them is expected."""
    several = () if names is None else [names] if isinstance(names, str | int) else names
    return [*map(str, several)]


def without_codes(values: np.ndarray, na: frozenset[str], decimal: str | None) -> np.ndarray:
    """Put NaN for the numbers that stand for a blank, such as -999."""
    codes = [*{to_number(text, decimal) or to_number(text, ".") for text in na} - {None}]
    return np.where(np.isin(values, np.array(codes)), np.nan, values) if codes else values


class Options(NamedTuple):
    """The arguments of `read_losses` and `read_forecasts` that say how to read a table."""

    blanks: Blanks = "error"
    na: Sequence[str | float] = ()
    experts: Names = None
    index: Names = None  # type: ignore[assignment]  # it hides tuple.index
    keep_order: bool = False
    columns: Mapping[str, str] | None = None
    sheet: str | None = None
    header: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    target: str | None = None
    series: str | None = None

    @property
    def asleep(self) -> bool:
        return self.blanks == "asleep"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sheet:
    """A table whose `cells` have the columns 0, 1, ..., and the source's line numbers as index."""

    source: str = ""
    names: list[str]
    cells: pd.DataFrame
    has_header: bool = True
    decimal: str | None = None
    unit: str = "line"  # or "row", as the user's program calls them
    notes: tuple[str, ...] = ()
    na: frozenset[str] = frozenset()  # further spellings of a blank
    num_index_columns: int = 0  # the first columns were a DataFrame's index

    def title(self, column: int) -> str:
        return f"column {self.names[column] or column + 1!r}"

    def place(self, row: int, column: int) -> str:
        return f"{self.source}, {self.unit} {self.cells.index[row]}, {self.title(column)}"

    def error(self, problem: str) -> ValueError:
        return ValueError(f"{self.source}: {problem}")

    def refuse(self, is_bad: np.ndarray, column: int, problem: str, advice: str = "") -> None:
        """Raise for the first bad row, if any: its cell either is empty or has the `problem`."""
        if is_bad.any():
            cell = self.cells[column].iloc[row := int(is_bad.argmax())]
            text = "" if pd.isna(cell) else text_of(cell)[:40]
            found = f"{text!r} {problem}" if text else "the cell is empty"
            raise ValueError(f"{self.place(row, column)}: {found}{advice}")

    def refuse_repeats(self, keys: pd.DataFrame, column: int, advice: str) -> None:
        """Raise for the first row whose keys an earlier one has, and name both."""
        if (again := keys.duplicated().to_numpy()).any():
            first = self.cells.index[(keys == keys.iloc[again.argmax()]).all(axis="columns")][0]
            self.refuse(again, column, f"is already on {self.unit} {first}", advice)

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
        """List the columns with this header; letter case only breaks a tie."""
        alike = self._by_name.get(name_key(name), [])
        return [j for j in alike if self.names[j] == name] or alike

    def find(self, name: object) -> int:
        """Find the one column with this header, or with this number from 1 if there are none."""
        name, width = str(name), len(self.names)  # a DataFrame's columns may be named by numbers
        if not self.has_header:
            if name.isdecimal() and 1 <= int(name) <= width:
                return int(name) - 1
            raise self.error(f"there is no header, so give {name!r} as a number from 1 to {width}")
        if len(found := self.matching(name)) > 1:
            raise self.error(f"{len(found)} columns are named {name!r}; rename one")
        if not found:
            closest = ", ".join(map(repr, difflib.get_close_matches(name, self.names, 12, 0)))
            raise self.error(f"no column is named {name!r}; the closest are {closest}")
        return found[0]

    def find_all(self, names: Names) -> list[int]:
        return [*dict.fromkeys(map(self.find, listed(names)))]

    def numbers(self, column: int, *, allow_blanks: bool = False, advice: str = "") -> np.ndarray:
        """Return a column as finite floats, with NaN for blanks where these are allowed."""
        cells = self.cells[column]
        is_parsed = cells.dtype.kind in "biuf"
        values = cells.to_numpy(dtype=float, na_value=np.nan) if is_parsed else self._parse(column)
        values = without_codes(values, self.na, self.decimal) if self.na else values
        if not np.isfinite(values).all():
            problem = "is not a finite number"
            self.refuse(np.isinf(values), column, problem)
            self.refuse(np.isnan(values) & (not allow_blanks), column, problem, advice)
        return values

    def _parse(self, column: int) -> np.ndarray:
        codes, spellings = pd.factorize(self.cells[column].astype(object))
        values = np.full(len(spellings) + 1, np.nan)  # blanks have code -1
        if self.decimal == ".":
            # pandas reads the plain spellings far faster, which leaves few for the loop.
            values[:-1] = pd.to_numeric(spellings.astype(str), errors="coerce")
        for code in np.flatnonzero(np.isnan(values[:-1])):
            cell = spellings[code]
            value = np.nan if text_of(cell) in self.na else to_number(cell, self.decimal)
            if value is None:
                self.refuse(codes == code, column, why_no_number(cell, self.decimal))
            values[code] = value
        return values[codes]
