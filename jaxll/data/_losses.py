"""Tables of losses, wide or long, checked against their range."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxll.data._forecasts import in_order
from jaxll.data._tables.long import long_columns, read_long, refuse_unused_numbers
from jaxll.data._tables.sheet import ASLEEP_ADVICE, Blanks, Names, Options, Place
from jaxll.data._tables.sources import open_source, source_name
from jaxll.data._tables.wide import asleep_notes

if TYPE_CHECKING:
    from jaxll.envs import Table

Range = tuple[float, float]
# Brings losses into range in place, given what names a cell, and says what it did.
Fit = Callable[[np.ndarray, Place], tuple[str, ...]]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Losses:
    """A table of losses with its names, as `read_losses` returns it.

    Attributes:
        losses: `[T, M]`, or `[K, n, G, H]` for a lifelong table; float64.
        awake: of the same shape, or None if no expert sleeps.
        loss_range: the range that the losses lie in.
        names: those of the M experts, or of the G representations.
        hypotheses: the H names of a lifelong table.
        tasks: its K names.
        task_lengths: `[K]` if its tasks differ in length. Rounds past a task's end hold the lowest
            loss and are never played.
        labels: what labels the T rounds, such as dates, if anything does.
        notes: one sentence for everything that was skipped, filled, clipped or rescaled.
    """

    losses: np.ndarray
    awake: np.ndarray | None = None
    loss_range: tuple[float, float] = (0.0, 1.0)
    names: tuple[str, ...]
    hypotheses: tuple[str, ...] | None = None
    tasks: tuple[str, ...] | None = None
    task_lengths: np.ndarray | None = None
    labels: pd.Index | None = None
    notes: tuple[str, ...] = ()
    _keys: pd.DataFrame | None = None  # every column that labels the rounds

    def __repr__(self) -> str:
        summary = f"Losses(shape={self.losses.shape}, loss_range={self.loss_range})"
        return "\n  ".join([summary, *self.notes])

    def to_env(self) -> "Table":
        """The table as an environment, for `jaxll.replay`, `jaxll.run` and `jaxll.certify`."""
        from jaxll.envs import Table

        return Table(
            self.losses,
            loss_range=self.loss_range,
            awake=self.awake,
            task_lengths=self.task_lengths,
            names=self.names,
        )


def read_losses(
    source: object,
    *,
    loss_range: tuple[float, float] = (0.0, 1.0),
    rescale: bool = False,
    clip: bool = False,
    blanks: Blanks = "error",
    experts: Sequence[str] | None = None,
    na: Sequence[str | float] = (),
    index: Names = None,
    keep_order: bool = False,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Losses:
    """Read a table of losses from a file, a DataFrame or an array, without importing JAX.

    A wide table has a row for each round and a column for each expert; dates, counters and text
    label the rows. A long table has the columns task, round, representation, hypothesis and loss,
    or round, expert and loss for a single task. An array is `[T, M]` or `[K, n, G, H]`.

    Args:
        source: a path (CSV, TSV, either gzipped, xlsx, Parquet, npy, npz), DataFrame or array.
        loss_range: a loss outside it is an error, unless `rescale` or `clip` is set.
        rescale: map the table's smallest loss to 0 and its largest to 1.
        clip: move each loss outside `loss_range` to the nearer end.
        blanks: "asleep" takes an empty or NA cell to mean that the expert sits that round out.
        experts: the columns of a wide table to use, in this order.
        na: further cells that count as blank, such as `["-", -999]`.
        index: the column or columns that label the rows, where they are not recognised.
        keep_order: play a wide table's rows as they stand. By default they are sorted by date,
            and a date that comes twice is an error.
        columns: a long table's headers by role, as in `{"task": "site", "loss": "error"}`.
        sheet: the sheet of a workbook, or the array of an npz file.
        header: the header's line, counted from 1, or 0 if there is none.
        decimal: "." or ",", for a file whose numbers could have either.
        encoding: for a file that is not in UTF-8, UTF-16 or Windows-1252.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"date": ["2025-01-06", "2025-01-13"], "a": [1, 3], "b": [5, 2]})
    >>> table = read_losses(frame, rescale=True)
    >>> table.names, table.losses.tolist()
    (('a', 'b'), [[0.0, 1.0], [0.5, 0.25]])
    """
    ends = checked_range(loss_range)
    if rescale and clip:
        raise ValueError("set either rescale or clip, not both")
    options = Options(
        blanks, na, experts, index, keep_order, columns, sheet, header, decimal, encoding
    )
    found, asleep = open_source(source, options), options.asleep
    fit = functools.partial(fit_range, ends=ends, rescale=rescale, clip=clip)
    if isinstance(found, np.ndarray):
        if experts or index or columns:
            raise ValueError("experts, index and columns need a table with named columns")
        table = _from_array(found, source_name(source), asleep, fit)
    elif roles := None if experts and not columns else long_columns(found, columns):
        if experts or keep_order:
            raise ValueError(f"{found.source}: experts and keep_order do not apply to a long table")
        if "loss" not in (columns or ()) or index:
            refuse_unused_numbers(found, roles, options)
        losses = found.numbers(roles["loss"], allow_blanks=asleep, advice=ASLEEP_ADVICE).copy()
        notes = fit(losses, lambda row: found.place(row, roles["loss"]))
        fields = read_long(found, roles, losses, asleep=asleep)
        table = Losses(**fields | {"notes": fields["notes"] + notes})
    else:
        wide = in_order(found, options)
        losses, notes = wide.forecasts, wide.notes + fit(wide.forecasts, wide._place)
        table = Losses(
            losses=losses, names=wide.names, labels=wide.labels, notes=notes, _keys=wide._keys
        )
    return with_sleepers(table, (0.0, 1.0) if rescale else ends)


def checked_range(loss_range: Range) -> Range:
    if np.shape(loss_range) != (2,) or not -np.inf < loss_range[0] < loss_range[1] < np.inf:
        raise ValueError(f"loss_range must be a finite pair with low < high, not {loss_range}")
    return float(loss_range[0]), float(loss_range[1])


def fit_range(
    values: np.ndarray, place: Place, ends: Range, *, clip: bool, rescale: bool | None = None
) -> tuple[str, ...]:
    """Bring `values` into range in place, and say what was done. None: no rescaling on offer."""
    (low, high), least, most = ends, np.nanmin(values), np.nanmax(values)
    if rescale:
        values -= least
        values /= (most - least) or 1.0
        return (
            f"rescaled the losses from [{least:g}, {most:g}] to [0, 1]; "
            f"regret times {most - least:g} is in the original units",
        )
    if low <= least and most <= high:
        return ()
    outside = (values < low) | (values > high)
    if clip:
        count = np.count_nonzero(~np.isnan(values))
        np.clip(values, low, high, out=values)
        return (f"clipped {outside.sum():,} of {count:,} losses to [{low:g}, {high:g}]",)
    fixes = "clip" if rescale is None else "rescale or clip"
    first = np.unravel_index(outside.argmax(), values.shape)
    raise ValueError(
        f"{place(*first)}: the loss {values[first]:.15g} is outside [{low:g}, {high:g}]; "
        f"the table spans [{least:g}, {most:g}], so widen the loss range, or ask to {fixes}"
    )


def with_sleepers(table: Losses, loss_range: Range) -> Losses:
    """Turn each NaN into a sleeper with the lowest loss."""
    losses = table.losses
    if table.task_lengths is not None:
        losses[np.arange(losses.shape[1]) >= table.task_lengths[:, None]] = loss_range[0]
    if notes := asleep_notes(losses):
        table = dataclasses.replace(table, awake=~np.isnan(losses), notes=table.notes + notes)
        losses[np.isnan(losses)] = loss_range[0]
    return dataclasses.replace(table, loss_range=loss_range)


def _from_array(values: np.ndarray, name: str, asleep: bool, fit: Fit) -> Losses:
    if values.ndim not in (2, 4) or not values.size:
        raise ValueError(
            f"{name}: the shape must be [rounds, experts] or "
            f"[tasks, rounds, representations, hypotheses], none empty, not {list(values.shape)}"
        )

    def place(*position: int) -> str:
        return f"{name}, position {[int(i) for i in position]}"

    if (is_bad := np.isinf(values) if asleep else ~np.isfinite(values)).any():
        first = np.unravel_index(is_bad.argmax(), values.shape)
        advice = ASLEEP_ADVICE if np.isnan(value := values[first]) else ""
        raise ValueError(f"{place(*first)}: {value} is not a finite number{advice}")
    for round in np.argwhere(np.isnan(values).all(axis=1 if values.ndim == 2 else (2, 3))):
        raise ValueError(f"{place(*round)}: every expert is asleep")

    def numbered(word: str, axis: int) -> tuple[str, ...]:
        return tuple(f"{word} {i + 1}" for i in range(values.shape[axis]))

    notes = fit(values, place)
    if values.ndim == 2:
        return Losses(losses=values, names=numbered("expert", 1), notes=notes)
    tasks, names, hypotheses = map(numbered, ("task", "representation", "hypothesis"), (0, 2, 3))
    return Losses(losses=values, tasks=tasks, names=names, hypotheses=hypotheses, notes=notes)
