"""Long tables: one loss or one forecast in each row, beside the keys that say whose it is."""

import dataclasses
import math
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain

import numpy as np
import pandas as pd

from jaxll.data._tables.cells import is_error, text_of
from jaxll.data._tables.dates import is_date
from jaxll.data._tables.sheet import ASLEEP_ADVICE, Fields, Options, Sheet, check_limit, name_key
from jaxll.data._tables.times import TimeColumn, cutoff_column, read_clocks, read_time
from jaxll.data._tables.wide import Roles, find_roles

Key = tuple[np.ndarray, tuple[str, ...]]  # each row's position among the names, and the names

_HEADERS = {
    "task": ("task", "task id"),
    "round": ("round", "t", "step", "time", "timestamp", "date"),
    "representation": ("representation",),
    "hypothesis": ("hypothesis", "expert"),
    "loss": ("loss",),
}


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


def _read_key(sheet: Sheet, column: int | None) -> Key:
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


def _read_rounds(sheet: Sheet, time: TimeColumn) -> Key:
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


def _pivot(
    sheet: Sheet, values: np.ndarray, keys: tuple[np.ndarray, ...], expert: int, advice: str
) -> np.ndarray:
    """Put each row's value where its keys point. A repeat is blamed on the column `expert`."""
    shape = [int(key.max()) + 1 for key in keys]
    check_limit(math.prod(shape), "cells", f"{sheet.source}: ")
    positions = np.ravel_multi_index(keys, shape)
    if np.bincount(positions).max() > 1:
        sheet.refuse_repeats(pd.DataFrame(positions), expert, f" for the same round{advice}")
    table = np.full(shape, np.nan)
    table.flat[positions] = values
    return table


def long_columns(sheet: Sheet, renamed: Mapping[str, str] | None) -> dict[str, int] | None:
    """Find the column that plays each role, or return None if the table is wide."""
    renamed = renamed or {}
    given = {"hypothesis" if role == "expert" else role: renamed[role] for role in renamed}
    if len(given) < len(renamed) or given.keys() - _HEADERS.keys():
        roles = "task, round, representation, either hypothesis or expert, and loss"
        raise ValueError(f"columns has the roles {', '.join(renamed)}, but takes {roles}")
    usual = {role: next(filter(sheet.matching, _HEADERS[role]), None) for role in _HEADERS}
    found = {role: name for role in usual if (name := given.get(role) or usual[role]) is not None}
    if not given and len(found.keys() - {"round"}) < 2:
        return None
    for role in ["round", "hypothesis", "loss"] + ["representation"] * ("task" in found):
        if role not in found:
            advice = f"add one, or set columns to say which it is, as in {role}=NAME"
            raise sheet.error(f"this long table has no {role!r} column; {advice}")
    return {role: sheet.find(name) for role, name in found.items()}


def refuse_unused_numbers(sheet: Sheet, columns: dict[str, int], options: Options) -> None:
    """Refuse further numbers, such as a weight or a second loss, which may change the meaning."""
    for column in find_roles(sheet, options._replace(experts=None), columns.values()).experts:
        if sheet.cells[column].notna().any():
            raise sheet.error(
                f"{sheet.title(column)} holds numbers that a long table has no use for; name it "
                "with index, or say which is the loss with columns, as in loss=NAME"
            )


def read_long(sheet: Sheet, columns: dict[str, int], losses: np.ndarray, *, asleep: bool) -> Fields:
    """Arrange `losses`, one for each row, as `[T, M]` or `[K, n, G, H]`, with NaN if absent."""
    task, tasks = _read_key(sheet, columns.get("task"))
    moment, moments = _read_rounds(sheet, time := read_time(sheet, columns["round"]))
    representation, representations = _read_key(sheet, columns.get("representation"))
    hypothesis, hypotheses = _read_key(sheet, columns["hypothesis"])

    step, moments_of = _rank_within(task, moment)
    rank, hypotheses_of = _rank_within(representation, hypothesis)
    # Each representation may name its own hypotheses, as long as all have equally many.
    if not asleep and {*map(len, hypotheses_of)} == {len(hypotheses) / len(representations)}:
        names = np.array(hypotheses, dtype=object)[hypotheses_of]
        hypothesis, hypotheses = rank, tuple(map(" / ".join, names.T))
    keys, lengths = (task, step, representation, hypothesis), np.array([*map(len, moments_of)])
    table = _pivot(sheet, losses, keys, columns["hypothesis"], "")

    absent = np.isnan(table)
    absent[np.arange(lengths.max()) >= lengths[:, None]] = False
    if asleep:
        absent &= absent.all(axis=(2, 3), keepdims=True)
    if absent.any():
        k, t, g, h = np.argwhere(absent)[0]
        cell = tasks[k], moments[moments_of[k][t]], representations[g], hypotheses[h]
        headers = [role in columns and (sheet.names[columns[role]] or role) for role in _HEADERS]
        named = (f"{header} {key!r}" for header, key in zip(headers, cell, strict=False) if header)
        advice = "; at least one expert must be awake in a round" if asleep else ASLEEP_ADVICE
        for one, other in [*chain(*map(lookalikes, (tasks, representations, hypotheses)))][:1]:
            advice = f"; {one!r} and {other!r} count as two names{advice}"
        count = f"{absent.sum():,} missing in all"
        raise sheet.error(f"there is no loss for {', '.join(named)} ({count}){advice}")
    # Where every task counts from 0 or 1, a task may stop early but not leave a round out.
    if moments[0].lstrip("0") in ("", "1") and not any(own[0] for own in moments_of):
        for name, own in zip(tasks, moments_of, strict=True):
            if own[-1] >= len(own):
                skipped = moments[(own != np.arange(len(own))).argmax()]
                raise sheet.error(f"task {name!r} has no round {skipped!r}, but has later ones")

    notes, unordered = sheet.notes, "has no clear order of its own: taken in file order"
    if time.kind == "text":
        notes += (f"{sheet.title(time.column)} {unordered}",)
    notes += _unused(sheet, {*range(len(sheet.names))} - {*columns.values()})
    if "representation" not in columns:
        rounds = pd.Index(moments, name=sheet.names[time.column])
        labels = {"labels": rounds, "_keys": rounds.to_frame(False, rounds.name or "index")}
        return {"losses": table[0, :, 0], "names": hypotheses, "notes": notes} | labels
    fields = {"losses": table, "tasks": tasks, "names": representations, "hypotheses": hypotheses}
    if np.ptp(lengths):
        notes += (f"tasks have {lengths.min()} to {lengths.max()} rounds",)
    return fields | {"notes": notes, "task_lengths": lengths if np.ptp(lengths) else None}


def _rank_within(group: np.ndarray, member: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each row's rank among the members of its group, and each group's members."""
    span = int(member.max()) + 1
    codes, pairs = pd.factorize(group * span + member, sort=True)
    starts = np.flatnonzero(np.diff(pairs // span, prepend=-1))
    return codes - starts[group], np.split(pairs % span, starts[1:])


def _unused(sheet: Sheet, columns: set[int]) -> tuple[str, ...]:
    return (f"not used: {', '.join(map(sheet.title, sorted(columns)))}",) if columns else ()


def one_column_each(sheet: Sheet, columns: Mapping[str, str], options: Options) -> Sheet:
    """Make a wide table of forecasts. Each row keeps the number of its round's first line."""
    if "expert" not in columns or columns.keys() - {"expert", "forecast"}:
        raise ValueError("for forecasts, columns takes expert=NAME, and forecast=NAME if need be")
    author, truth = sheet.find(columns["expert"]), sheet.find(options.target)
    grouping, own = (
        sheet.find_all(options.series),
        options._replace(experts=columns.get("forecast")),
    )
    roles = find_roles(sheet, own, [author, truth, *grouping])
    if len(roles.experts) != 1:
        which = " or ".join(map(sheet.title, roles.experts[:2])) or "no column"
        raise sheet.error(f"{which} could hold the forecast; set columns, as in forecast=NAME")
    if not roles.clocks:
        raise sheet.error("no column dates the forecasts; name one with index")
    expert, names = _read_key(sheet, author)
    row, filed = _rounds_of(sheet, roles, grouping, expert)
    advice = "; set series if a column tells several series apart"
    values = sheet.numbers(roles.experts[0], allow_blanks=True)
    forecasts = _pivot(sheet, values, (row, expert), author, advice)
    given = sheet.numbers(truth, allow_blanks=True)
    observed = pd.Series(given).groupby(row).first().to_numpy()
    differs = ~np.isnan(given) & (given != observed[row])
    sheet.refuse(differs, truth, "is not the target of an earlier row of this date")

    kept = grouping + roles.clocks
    # Rounds are numbered as first met, so each one's first row raises the maximum.
    labels = sheet.cells[kept][np.diff(np.maximum.accumulate(row), prepend=-1) > 0].copy()
    for dates in filed:  # a round takes the earliest
        labels[dates.name] = sheet.cells[dates.name].iloc[dates.groupby(row).idxmin()].array
    numbers = pd.DataFrame(np.column_stack([observed, forecasts]), index=labels.index)
    return dataclasses.replace(
        sheet,
        names=[*(sheet.names[j] for j in (*kept, truth)), *names],
        cells=pd.concat([labels, numbers], axis="columns", ignore_index=True),
        notes=sheet.notes + _unused(sheet, {*roles.labels} - {*kept}),
        num_index_columns=len(kept),
    )


def _rounds_of(
    sheet: Sheet, roles: Roles, grouping: list[int], expert: np.ndarray
) -> tuple[np.ndarray, list[pd.Series]]:
    """Number each row's round. Models that filed on different days for one date share a round.

    Also return the columns of such filing dates.
    """
    times = read_clocks(sheet, roles.clocks)
    series = {column: read_series(sheet, column)[0] for column in grouping}
    keys, filed = pd.DataFrame(series | {time.column: time.values for time in times}), []
    dated = sorted((t for t in times if t.kind == "dates"), key=lambda t: t.values.mean())
    for column in (time.column for time in dated[:-1] if time.column not in roles.chosen):
        if not keys.drop(columns=column).assign(expert=expert).duplicated().any():
            filed.append(keys.pop(column))
    issued = cutoff_column(sheet, roles.clocks)
    # Several horizons make several rounds of a date, in which the models must still meet.
    if issued is not None and issued in keys and len(dated) > 1 and expert.any():
        advice = "keep one horizon, or name a column of horizons with index"
        if pd.Series(expert).groupby(keys[issued]).nunique().max() == 1:
            raise sheet.error(f"no two models share a value of {sheet.title(issued)}; {advice}")
    return keys.groupby([*keys], sort=False).ngroup().to_numpy(), filed
