"""Series side by side, in batches of a few shapes, so that little is compiled."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxll.data._forecasts import Forecasts

_BATCH_CELLS = 2**21
_MOST_SERIES = 256
_SHORTEST = 64

Rows = np.ndarray | slice


class Batch(NamedTuple):
    """Rounds past a series' end, and series past the last name, have zeros and no target."""

    table: Forecasts
    names: Sequence[Hashable]
    rows: Sequence[Rows]  # for each series, the table's row in each round
    forecasts: Float[np.ndarray, "series rounds experts"]
    target: Float[np.ndarray, "series rounds"]

    @classmethod
    def of(
        cls, table: Forecasts, names: Sequence[Hashable], rows: Sequence[Rows], shape: Sequence[int]
    ) -> Self:
        forecasts, target = np.zeros((*shape, len(table.names))), np.full(shape, np.nan)
        for series, own in enumerate(rows):
            count = len(given := table.target[own])
            forecasts[series, :count], target[series, :count] = table.forecasts[own], given
        return cls(table, names, rows, forecasts, target)

    def place(self, series: int, round: int, column: int = -1) -> str:
        """Name a cell for an error message. The last column is the target."""
        row = np.arange(len(self.table.target))[self.rows[series]][round]
        return self.table._place(int(row), int(column))


class Group(NamedTuple):
    """The series of one batch, and its shape."""

    names: tuple[Hashable, ...]
    rows: tuple[slice, ...]
    shape: tuple[int, int]
    num_targets: int | None  # in each series, if the learner reads its horizon


def groups(table: Forecasts, *, by_horizon: bool) -> Iterator[Group]:
    alike = defaultdict(list)
    for name, rows in (table.series or {None: slice(0, len(table.target))}).items():
        known = max(1, int((~np.isnan(table.target[rows])).sum())) if by_horizon else None
        alike[padded_length(rows.stop - rows.start), known].append((name, rows))
    for (length, known), series in alike.items():
        room = min(_MOST_SERIES, max(1, _BATCH_CELLS // (length * len(table.names))))
        width = min(room, _rounded_up(len(series)))
        for start in range(0, len(series), width):
            names, spans = zip(*series[start : start + width], strict=True)
            yield Group(names, spans, (width, length), known)


def padded_length(num_rounds: int) -> int:
    return _rounded_up(max(int(num_rounds), _SHORTEST))


def _rounded_up(count: int) -> int:
    """Round to a power of two; past 32,768, where a run outlasts compiling, by at most 1/8."""
    power = 1 << (count - 1).bit_length()
    step = power if power <= 2**15 else power // 16
    return -(-count // step) * step
