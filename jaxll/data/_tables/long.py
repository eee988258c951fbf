"""Long tables: one loss or one forecast in each row, beside the keys that say whose it is."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from jaxll.data._tables.keys import lookalikes, read_key, read_rounds, read_series
from jaxll.data._tables.limits import check_cells
from jaxll.data._tables.sheet import ASLEEP_ADVICE, Sheet
from jaxll.data._tables.times import cutoff_column, read_clocks
from jaxll.data._tables.wide import Names, Roles, find_roles

_HEADERS = {
    "task": ("task", "task id"),
    "round": ("round", "t", "step", "time", "timestamp", "date"),
    "representation": ("representation",),
    "hypothesis": ("hypothesis", "expert"),
    "loss": ("loss",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Long:
    """`losses` is `[T, M]` or `[K, n, G, H]`, with NaN where the sheet has none."""

    losses: np.ndarray
    lengths: np.ndarray
    tasks: tuple[str, ...]
    rounds: pd.Index
    representations: tuple[str, ...]
    hypotheses: tuple[str, ...]
    notes: tuple[str, ...]


def _pivot(
    sheet: Sheet,
    column: int,
    values: np.ndarray,
    keys: tuple[np.ndarray, ...],
    shape: tuple[int, ...],
    describe: Callable[..., str],
    advice: str = "",
) -> np.ndarray:
    """Put each row's value where its keys point. `describe` names a place that two rows claim."""
    check_cells(math.prod(shape), sheet.source)
    positions = np.ravel_multi_index(keys, shape)
    is_claimed = np.zeros(math.prod(shape), bool)
    is_claimed[positions] = True
    if is_claimed.sum() < len(positions):
        again = int(pd.Index(positions).duplicated().argmax())
        first = sheet.cells.index[(positions == positions[again]).argmax()]
        raise ValueError(
            f"{sheet.place(again, column)}: {describe(*(key[again] for key in keys))} "
            f"is already on {sheet.unit} {first}{advice}"
        )
    table = np.full(shape, np.nan)
    table.flat[positions] = values
    return table


def long_columns(sheet: Sheet, renamed: Mapping[str, str] | None) -> dict[str, int] | None:
    """The column that plays each role, or None if the table is wide."""
    given = renamed or {}
    renamed = {"hypothesis" if role == "expert" else role: given[role] for role in given}
    if len(renamed) < len(given):
        raise ValueError("columns has both 'expert' and 'hypothesis', which are one role")
    for role in renamed:
        if role not in _HEADERS:
            raise ValueError(
                f"columns has the role {role!r}; the roles are {', '.join(_HEADERS)} and expert"
            )
    found = {}
    for role, usual in _HEADERS.items():
        name = renamed.get(role) or next(filter(sheet.matching, usual), None)
        if name is not None:
            found[role] = name
    keys = found.keys() & {"task", "representation", "hypothesis"}
    if not renamed and len(keys) + ("loss" in found) < 2:
        return None
    needed = ["round", "hypothesis", "loss"] + ["representation"] * ("task" in found)
    for role in needed:
        if role not in found:
            raise ValueError(
                f"{sheet.source}: this long table has no {role!r} column; "
                f"add one, or set columns to say which it is, as in {role}=NAME"
            )
    return {role: sheet.find(name) for role, name in found.items()}


def refuse_unused_numbers(sheet: Sheet, columns: dict[str, int], index: Names) -> None:
    """A further column of numbers, such as a weight or a second loss, may change the meaning."""
    spare = find_roles(sheet, experts=None, index=index, taken=[*columns.values()]).experts
    for column in spare:
        if sheet.cells[column].notna().any():
            raise ValueError(
                f"{sheet.source}: {sheet.title(column)} holds numbers that a long table has no use "
                "for; name it with index, or say which is the loss with columns, as in loss=NAME"
            )


def read_long(sheet: Sheet, columns: dict[str, int], losses: np.ndarray, *, asleep: bool) -> Long:
    """Arrange `losses`, which has one for each of the sheet's rows."""
    notes: list[str] = []
    task, tasks = read_key(sheet, columns.get("task"))
    moment, moments = read_rounds(sheet, columns["round"], notes)
    representation, representations = read_key(sheet, columns.get("representation"))
    hypothesis, hypotheses = read_key(sheet, columns["hypothesis"])

    step, lengths, moment_at = _rank_within(task, moment, len(tasks))
    rank, counts, hypothesis_at = _rank_within(representation, hypothesis, len(representations))
    # Each representation may name its own hypotheses, as long as all have equally many.
    has_own_names = len(counts) > 1 and counts.sum() == len(hypotheses) and np.ptp(counts) == 0
    if has_own_names and not asleep:
        own = np.array(hypotheses, dtype=object)[hypothesis_at].reshape(len(counts), -1)
        hypothesis, hypotheses = rank, tuple(" / ".join(names) for names in own.T)
    shape = (len(tasks), int(lengths.max()), len(representations), len(hypotheses))
    starts = np.cumsum(lengths) - lengths

    def describe(k: int, t: int, g: int, h: int) -> str:
        name = own[g, h] if has_own_names and not asleep else hypotheses[h]
        keys = tasks[k], moments[moment_at[starts[k] + t]], representations[g], name
        pairs = zip(_HEADERS, keys, strict=False)
        return ", ".join(f"{role} {key!r}" for role, key in pairs if role in columns)

    keys = task, step, representation, hypothesis
    table = _pivot(sheet, columns["loss"], losses, keys, shape, describe)
    absent = np.isnan(table)
    absent[np.arange(shape[1]) >= lengths[:, None]] = False
    if asleep:
        absent &= absent.all(axis=(2, 3), keepdims=True)
    if absent.any():
        advice = "; at least one expert must be awake in a round" if asleep else ASLEEP_ADVICE
        for names in (tasks, representations, hypotheses):
            for one, other in [*lookalikes(names)][:1]:
                advice = f"; {one!r} and {other!r} count as two names{advice}"
        raise ValueError(
            f"{sheet.source}: there is no loss for {describe(*np.argwhere(absent)[0])} "
            f"({absent.sum():,} missing in all){advice}"
        )
    _refuse_skipped_rounds(sheet.source, tasks, moments, np.split(moment_at, starts[1:]))
    unused = [sheet.title(j) for j in range(len(sheet.names)) if j not in columns.values()]
    if unused:
        notes.append("not used: " + ", ".join(unused))
    return Long(
        losses=table if "representation" in columns else table[0, :, 0],
        lengths=lengths,
        tasks=tasks,
        rounds=pd.Index(moments, name=sheet.names[columns["round"]]),
        representations=representations,
        hypotheses=hypotheses,
        notes=tuple(notes),
    )


def _rank_within(
    group: np.ndarray, member: np.ndarray, num_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's rank among its group's members, the groups' sizes, and their members in turn."""
    span = int(member.max()) + 1
    codes, pairs = pd.factorize(group * span + member, sort=True)
    sizes = np.bincount(pairs // span, minlength=num_groups)
    return codes - (np.cumsum(sizes) - sizes)[group], sizes, pairs % span


def _refuse_skipped_rounds(
    source: str, tasks: tuple[str, ...], rounds: tuple[str, ...], held: list[np.ndarray]
) -> None:
    """Where every task counts from 0 or 1, a task may stop early but not leave a round out."""
    if rounds[0].lstrip("0") not in ("", "1") or any(own[0] for own in held):
        return
    for task, own in zip(tasks, held, strict=True):
        if (skipped := own != np.arange(len(own))).any():
            raise ValueError(
                f"{source}: task {task!r} has no round {rounds[skipped.argmax()]!r}, "
                "though it has later ones"
            )


def one_column_each(
    sheet: Sheet, columns: Mapping[str, str], *, target: str, series: str | None, index: Names
) -> Sheet:
    """Make a wide table of forecasts. Each row keeps the number of its round's first line."""
    if "expert" not in columns or columns.keys() - {"expert", "forecast"}:
        raise ValueError("for forecasts, columns takes expert=NAME, and forecast=NAME if need be")
    author, truth = sheet.find(columns["expert"]), sheet.find(target)
    grouping = sheet.find_all(series)
    taken = [author, truth, *grouping]
    roles = find_roles(sheet, experts=columns.get("forecast"), index=index, taken=taken)
    if len(roles.experts) != 1:
        which = " and ".join(map(sheet.title, roles.experts[:2]))
        raise ValueError(
            f"{sheet.source}: {f'{which} could each hold' if which else 'no column holds'} "
            "the forecast; set columns to say which, as in forecast=NAME"
        )
    if not roles.clocks:
        raise ValueError(f"{sheet.source}: no column dates the forecasts; name one with index")
    expert, names = read_key(sheet, author)
    row, earliest = _rounds_of(sheet, roles, grouping, expert)
    forecasts = _pivot(
        sheet,
        author,
        sheet.numbers(roles.experts[0], allow_blanks=True),
        (row, expert),
        (int(row.max()) + 1, len(names)),
        lambda _, j: f"a forecast by {names[j]!r} for this date",
        "; set series if a column tells several series apart",
    )
    given = sheet.numbers(truth, allow_blanks=True)
    observed = pd.Series(given).groupby(row).first().to_numpy()
    if (differs := ~np.isnan(given) & (given != observed[row])).any():
        where = sheet.place(int(differs.argmax()), truth)
        raise ValueError(f"{where}: an earlier row of this date has another target")

    kept = grouping + roles.clocks
    # Rounds are numbered as first met, so each one's first row raises the maximum.
    labels = sheet.cells[kept][np.diff(np.maximum.accumulate(row), prepend=-1) > 0].copy()
    for column, rows in earliest.items():
        labels[column] = sheet.cells[column].iloc[rows].array
    numbers = pd.DataFrame(np.column_stack([observed, forecasts]), index=labels.index)
    unused = ", ".join(sheet.title(j) for j in roles.labels if j not in kept)
    return dataclasses.replace(
        sheet,
        names=[*(sheet.names[j] for j in (*kept, truth)), *names],
        cells=pd.concat([labels, numbers], axis="columns", ignore_index=True),
        notes=sheet.notes + ((f"not used: {unused}",) if unused else ()),
        num_index_columns=len(kept),
    )


def _rounds_of(
    sheet: Sheet, roles: Roles, grouping: list[int], expert: np.ndarray
) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Number each row's round. Models that filed on different days for one date share a round.

    Also return, for each column of such filing dates, each round's row with the earliest.
    """
    times = read_clocks(sheet, roles.clocks)
    keys = pd.DataFrame(
        {column: read_series(sheet, column)[0] for column in grouping}
        | {time.column: time.values for time in times}
    )
    dated = sorted((t for t in times if t.kind == "dates"), key=lambda t: t.values.mean())
    filed = []
    for column in (time.column for time in dated[:-1] if time.column not in roles.chosen):
        if not keys.drop(columns=column).assign(expert=expert).duplicated().any():
            filed.append(keys.pop(column))
    row = keys.groupby([*keys], sort=False).ngroup().to_numpy()
    issued = cutoff_column(sheet, roles.clocks)
    if issued is not None and issued in keys and len(dated) > 1:
        # Several horizons make several rounds of a date, in which the models must still meet.
        met = pd.crosstab(keys[issued], expert).to_numpy() > 0
        if met.shape[1] > 1 and (met.sum(axis=1) == 1).all():
            raise ValueError(
                f"{sheet.source}: no two models share a value of {sheet.title(issued)}; keep one "
                "horizon, or name a column of horizons with index"
            )
    return row, {dates.name: dates.groupby(row).idxmin().to_numpy() for dates in filed}
