"""How a `Combiner` knows a row again: by its stamp, the text of the columns that tell its time."""

import re
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import text_of
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.sheet import Sheet
from jaxll.data._tables.times import Ordered, order_rows, read_time
from jaxll.data._tables.wide import Wide

_REPEAT_ADVICE = "a Combiner takes one series, with one row for each moment"


class Stamps(NamedTuple):
    """ISO dates and pandas' own are written in one form, in UTC. Others stay as they were typed.

    `01/02/2025` has no meaning until later rows settle which of its numbers is the day.
    """

    clocks: tuple[str, ...] = ()  # the columns' names; without any, rows go by their index
    texts: np.ndarray = np.zeros((0, 1), str)  # [rows, clocks]
    offsets: np.ndarray = np.zeros(0, np.int64)  # [rows], the local clock less UTC
    has_zone: bool | None = None  # None until rows show it

    @classmethod
    def of(cls, new: Wide) -> Self:
        sheet, clocks, columns, offsets = new.sheet, new.roles.clocks, [], None
        for column in clocks or range(sheet.num_index_columns):
            cells = sheet.cells[column]
            is_iso = cells.dtype.kind in "OM" and _is_iso(text_of(cells.iloc[0]))
            if (is_iso or sheet.holds_times(column)) and (
                time := read_time(sheet, column)
            ).kind == "dates":
                columns.append(np.datetime_as_string(time.values.astype("M8[us]"), unit="auto"))
                offsets = time.offsets if offsets is None else offsets
            else:
                columns.append(np.array([text_of(c).removesuffix(".0") for c in cells.tolist()]))
        if not clocks:
            numbers = [*map(" ".join, zip(*columns, strict=True))] or range(len(new.target))
            columns = [np.array([*map(str, numbers)])]
        return cls(
            tuple(sheet.names[j] for j in clocks),
            np.array([column.tolist() for column in columns], str).T,
            np.zeros(len(new.target), np.int64) if offsets is None else offsets,
            offsets is not None,
        )

    def find(self, new: Self, source: str) -> np.ndarray:
        """Return where each new row already stands, or -1."""
        at = np.full(len(new.texts), -1)
        if not len(self.texts) or len(new.clocks) != len(self.clocks):
            return at
        if self.has_zone not in (None, new.has_zone):
            before, now = ("a", "none") if self.has_zone else ("no", "one")
            raise ValueError(
                f"{source}: the rows so far have {before} time zone, but these have {now}; "
                "write them alike, or a row could be counted twice"
            )
        for old, now in zip(self.texts[-1].tolist(), new.texts[0].tolist(), strict=True):
            if (is_date(old) or is_date(now)) and _spelling(old) != _spelling(now):
                raise ValueError(
                    f"{source}: the rows so far have dates such as {old!r}, but these such as "
                    f"{now!r}; write them alike, or a row could be counted twice"
                )
        # Comparing every stamp as text would cost more than the rest of a day's work.
        likely = np.flatnonzero(np.isin(_checksums(self.texts), _checksums(new.texts)))
        rows = {tuple(self.texts[row].tolist()): row for row in likely}
        return np.array([rows.get(tuple(stamp), -1) for stamp in new.texts.tolist()])

    def extended(self, new: Self, rows: np.ndarray) -> Self:
        offsets = self.offsets if self.has_zone is not None else self.offsets + new.offsets[0]
        return type(self)(
            self.clocks or new.clocks,
            np.concatenate([self.texts.reshape(-1, new.texts.shape[1]), new.texts[rows]]),
            np.concatenate([offsets, new.offsets[rows]]),
            new.has_zone,
        )

    def sheet(self, start: int = 0, source: str = "the state") -> Sheet:
        cells = pd.DataFrame(
            self.texts[start:], index=range(start + 1, len(self.texts) + 1), dtype=object
        )
        return Sheet(source=source, names=[*self.clocks] or ["index"], cells=cells, unit="row")


def check_order(sheet: Sheet) -> Ordered:
    """Parse a sheet of stamps, and refuse a row that is out of order or comes twice."""
    return order_rows(sheet, [*range(len(sheet.names))], mode="check", advice=_REPEAT_ADVICE)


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
