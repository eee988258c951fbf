"""How a `Combiner` knows a row again: by its stamp, the text of the columns that tell its time."""

import re
from collections.abc import Sequence, Sized
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import text_of
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.sheet import Sheet
from jaxll.data._tables.times import Ordered, cutoff_column, order_rows, read_time
from jaxll.data._tables.wide import Wide
from jaxll.data._timing import count_below, first_unknown

_RECENT = 128  # rows, whose stamps are parsed again beside the new ones
_ALIKE = "; write them alike, or a row could be counted twice"


class Stamps(NamedTuple):
    """ISO dates and pandas' own are written in one form, in UTC. Others stay as they were typed.

    `01/02/2025` has no meaning until later rows settle which of its numbers is the day.
    """

    clocks: Sequence[str] = ()  # the columns' names; without any, rows go by their index
    texts: np.ndarray = np.zeros((0, 1), str)  # [rows, clocks]
    offsets: np.ndarray = np.zeros(0, np.int64)  # [rows], the local clock less UTC
    has_zone: bool | None = None  # None until rows show it
    is_timed: bool = True  # False for those of an old file that cannot be parsed

    def stamp(self, new: Wide) -> Self:
        """Stamp new rows, by the columns that stamped these."""
        sheet, clocks, columns, offsets = new.sheet, new.roles.clocks, [], None
        if self.clocks:
            clocks = [column for name in self.clocks for column in sheet.matching(name)]
        for column in clocks or range(sheet.num_index_columns):
            cells = sheet.cells[column]
            is_iso = cells.dtype.kind in "OM" and _is_iso(text_of(cells.iloc[0]))
            time = read_time(sheet, column) if is_iso or sheet.holds_times(column) else None
            if time is not None and time.kind == "dates":
                columns.append(np.datetime_as_string(time.values.astype("M8[us]"), "auto").tolist())
                offsets = time.offsets if offsets is None else offsets
            else:
                columns.append([text_of(cell).removesuffix(".0") for cell in cells.tolist()])
        if not clocks:
            index = [*map(" ".join, zip(*columns, strict=True))] or range(len(new.target))
            columns = [[*map(str, index)]]
        return self._replace(
            clocks=[sheet.names[column] for column in clocks],
            texts=np.array(columns).T,
            offsets=np.zeros(len(new.target), np.int64) if offsets is None else offsets,
            has_zone=offsets is not None,
        )

    def find(self, new: Self, source: str) -> np.ndarray:
        """Return where each new row already stands, or -1."""
        if not len(self.texts) or len(new.clocks) != len(self.clocks):
            return np.full(len(new.texts), -1)
        for old, now in zip(self.texts[-1].tolist(), new.texts[0].tolist(), strict=True):
            if (is_date(old) or is_date(now)) and _spelling(old) != _spelling(now):
                raise ValueError(f"{source}: earlier dates are like {old!r}, not {now!r}{_ALIKE}")
        if self.has_zone not in (None, new.has_zone):
            which = "the rows so far" if self.has_zone else "these rows"
            raise ValueError(f"{source}: only {which} have a time zone{_ALIKE}")
        # Comparing every stamp as text would cost more than the rest of a day's work.
        likely = np.flatnonzero(np.isin(_checksums(self.texts), _checksums(new.texts)))
        rows = {tuple(self.texts[row].tolist()): row for row in likely}
        return np.array([rows.get(tuple(stamp), -1) for stamp in new.texts.tolist()])

    def extended(self, new: Self, is_unseen: np.ndarray, sheet: Sheet) -> Self:
        """Append the unseen rows of `sheet`, and refuse one that is out of order."""
        if len(self.texts) and len(new.clocks) != len(self.clocks):
            raise ValueError(
                f"{sheet.source}: the rows so far are known by {_listed(self.clocks)}, "
                f"but these by {_listed(new.clocks)}"
            )
        # A file of version 1 has no offsets, so the first new row lends its own.
        offsets = self.offsets if self.has_zone is not None else self.offsets + new.offsets[0]
        texts = np.append(self.texts.reshape(-1, new.texts.shape[1]), new.texts[is_unseen], axis=0)
        offsets = np.append(offsets, new.offsets[is_unseen])
        joined = new._replace(clocks=self.clocks or new.clocks, texts=texts, offsets=offsets)
        lines = ["of the state"] * min(len(self.texts), _RECENT) + [*sheet.cells.index[is_unseen]]
        new.parse(new._sheet(sheet.cells.index, sheet.source, sheet.unit))
        new.parse(joined._sheet(lines, sheet.source, sheet.unit))
        return joined

    def parse(self, sheet: Sheet | None = None) -> Ordered:
        """Parse them, or a sheet of some, and refuse a row that is out of order or comes twice."""
        sheet = sheet or self._sheet(range(len(self.texts)))
        clocks = [*range(len(sheet.names))] if self.is_timed else []
        return order_rows(sheet, clocks, "check", None, are_losses=False)

    def count_until_cutoffs(self, new: Wide) -> np.ndarray | int:
        """Count, for each new row, the stamps up to its cutoff; all, if it has none."""
        column, count = cutoff_column(new.sheet, new.roles.clocks), len(self.texts)
        if column is None or new.roles.clocks == [column] or not (count and self.is_timed):
            return count
        for start in (max(count - _RECENT, 0), 0):
            _, leader, times, _ = self.parse(past := self._sheet(range(start, count)))
            if leader is None or times is None:
                break
            time = read_time(past, leader)
            cutoffs = read_time(new.sheet, column, time.reading)
            if cutoffs.kind != time.kind or (self.has_zone and cutoffs.offsets is None):
                break
            if not start or cutoffs.values.min() > times.moments[0]:
                return start + count_below(times.moments, first_unknown(times, cutoffs.values))
        raise ValueError(
            f"{new.sheet.source}: {new.sheet.title(column)} cannot be compared with the times of "
            "the rows so far; write them alike"
        )

    def _sheet(self, lines: Sized, source: str = "the state", unit: str = "row") -> Sheet:
        """Tabulate the last stamps, one for each of the `lines` that an error may name."""
        cells = pd.DataFrame(self.texts[-len(lines) :], index=lines, dtype=object)
        return Sheet(source=source, names=[*self.clocks] or ["index"], cells=cells, unit=unit)


def _listed(clocks: Sequence[str]) -> str:
    return " and ".join(repr(name or "the index") for name in clocks) or "their numbers"


def _is_iso(text: str) -> bool:
    return pd.notna(pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True))


def _spelling(stamp: str) -> str:
    """Return the same for all dates in one format."""
    if _is_iso(stamp):
        return "ISO"
    # A whole date may lose its century, whereas "week 99" just goes on counting.
    digits = r"\d\d?" if len(re.findall(r"\w+", stamp)) > 2 else r"\d+"
    return re.sub(digits, "0", re.sub(r"[^\W\d]+\.?", "a", stamp))


def _checksums(texts: np.ndarray) -> np.ndarray:
    """Hash each stamp's first column. NumPy pads text with zeros, which add nothing."""
    letters = np.ascontiguousarray(texts[:, :1]).view(np.uint32)
    return letters @ np.uint32(31) ** np.arange(letters.shape[1], dtype=np.uint32)
