"""The work of `jaxll replay`: play a table, save what was asked for, and make the JSON report."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import jaxll
from jaxll._cli.options import ReplayOptions
from jaxll._cli.output import reserved
from jaxll._cli.replay_text import Report
from jaxll._core.learner import Learner
from jaxll._experiments.names import Place, make_learner, make_record
from jaxll._results.tables import deliver
from jaxll._results.text import csv_table
from jaxll._study.cache import use_compilation_cache
from jaxll.data._combination import BENCHMARKS, Combination
from jaxll.data._losses import Losses
from jaxll.data._tables.wide import asleep_notes

Rows = np.ndarray | slice


def replay_losses(options: ReplayOptions) -> Report:
    table = jaxll.data.read_losses(options.file, **options.reading())
    name, learner = _learner(options, "ada-hedge" if table.tasks is None else "adaptive-lifelong")
    record = make_record(options.record or [], Place("--record"))
    played = jaxll.replay(learner, table, key=options.key, record=record)
    last = {field: _or_none(saves[-1]) for field, saves in played.metrics.items()}
    weights, keys = np.asarray(played.weights), table._keys
    awake = np.broadcast_to(True if table.awake is None else table.awake, table.losses.shape)
    incurred = (weights * table.losses).sum(axis=-1)
    if table.tasks is None:
        report = _of_experts(table.names, weights[-1], _means(table.losses, awake), incurred, awake)
    else:
        report, keys, weights = _of_tasks(table, np.asarray(played.meta_weights), incurred, awake)
        report |= {part: last.pop(part) for part in ("meta_regret", "within_regret")}
    if options.save_weights:
        _save(options.save_weights, keys, weights, table.names)
    report |= {"regret": last.pop("regret"), "notes": table.notes, "learner": name}
    return report | {"metrics": last} if options.record else report


def _learner(options: ReplayOptions, default: str) -> tuple[str, Learner]:
    use_compilation_cache(None)
    (name,) = options.learner or [default]
    return name, make_learner(name, where="--learner")


def _of_tasks(
    table: Losses, meta: np.ndarray, incurred: np.ndarray, awake: np.ndarray
) -> tuple[Report, pd.DataFrame, np.ndarray]:
    """Report on the representations. Also label their weights: by task, if they last that long."""
    tasks, length = np.array(table.tasks), incurred.shape[1]
    lengths = np.full(len(tasks), length) if table.task_lengths is None else table.task_lengths
    is_real = np.arange(length) < lengths[:, None]
    # A representation's mean loss is that of its best hypothesis in each task.
    counted = np.ma.masked_array(table.losses, ~(is_real[..., None, None] & awake))
    means = np.ma.average(counted.mean(axis=1).min(axis=2), axis=0, weights=lengths).tolist()
    task, round = np.nonzero(is_real)
    by_round = meta[task] if meta.ndim == 2 else meta[is_real]
    own = (by_round * incurred[is_real]).sum(axis=-1)
    report = _of_experts(table.names, by_round[-1], means, own, awake[is_real].max(axis=-1))
    report |= {"tasks": len(tasks), "hypotheses": table.hypotheses}
    if meta.ndim == 2:
        return report, pd.DataFrame({"task": tasks}), meta
    return report, pd.DataFrame({"task": tasks[task], "round": round + 1}), by_round


def replay_forecasts(options: ReplayOptions) -> Report:
    name, learner = _learner(options, "ada-hedge")
    if options.state:
        with reserved(options.state.parent, [options.state.name], overwrite=True, option="--state"):
            combined, keys, rows = _go_on(learner, options.state, options)
    else:
        table = jaxll.data.read_forecasts(options.file, series=options.series, **options.reading())
        combined = jaxll.data.combine(learner, table, **options.method(), **options.timing())
        keys, rows = table._keys, slice(None)
    if isinstance(combined, Combination):
        parts, report = [combined], _of_series(combined, keys, rows)
    else:
        parts, report = [*combined.values()], _of_many_series(combined, keys)
    if options.series is None and report["rounds"]:
        # The text shows no test against each expert, whose cost grows with the history.
        summary = combined._summary(None if options.json else len(BENCHMARKS)).replace(np.nan, None)
        report |= {"summary": summary.to_dict(orient="index"), **summary.attrs}
    if options.save_forecast:
        columns = np.hstack([[part._table.target, part.forecast, part.losses] for part in parts])
        _save(options.save_forecast, keys, columns.T[rows], ["target", "forecast", "loss"])
    if options.save_weights:
        weights = np.vstack([part.weights for part in parts])
        _save(options.save_weights, keys, weights[rows], parts[0].names)
    if options.save_plot:
        _save_plot(options.save_plot, combined)
    one = parts[0]
    timing = {"cutoffs": one._table._has_cutoffs, "delay": one.delay, "block": one.block}
    return report | timing | {"learner": name, "loss": one._loss.name}


def _go_on(
    learner: Learner, state: Path, options: ReplayOptions
) -> tuple[Combination, pd.DataFrame, Rows]:
    """Add the file to the state. Return the backtest of all, and the file's keys and rows in it."""
    reading = options.reading()
    roles = {role: reading[role] for role in ("target", "experts", "index")}
    combiner = jaxll.data.Combiner(learner, **roles, **options.method())
    if state.exists():
        combiner._resume(state, same_code=options.same_code)
    new = combiner._add(options.file, **reading)
    combined = combiner.backtest(**options.timing())
    combiner.save(state)
    notes = new.wide.notes + asleep_notes(new.wide.values) + combined.notes
    return dataclasses.replace(combined, notes=notes), new.wide.keys(slice(None)), new.at


def _of_series(combined: Combination, keys: pd.DataFrame, rows: Rows) -> Report:
    """`keys` labels the combination's `rows`; those without a target at their end are listed."""
    table, known, forecast = combined._table, ~np.isnan(combined.losses), combined.forecast[rows]
    ahead = np.flatnonzero(np.logical_and.accumulate(~known[rows][::-1])[::-1])
    labels = _labels(keys, len(forecast)).iloc[ahead].astype(str).fillna("") if len(ahead) else []
    pairs = zip(np.asarray(labels).tolist(), forecast[ahead].tolist(), strict=True)
    means = _or_none([*combined.expert_mean_losses.values()])
    awake = ~np.isnan(table.forecasts[known])
    return _of_experts(table.names, combined.weights[-1], means, combined.losses[known], awake) | {
        "regret": float(combined.regret[-1]),
        "mean_loss": _or_none(combined.mean_loss),
        "forecasts": [{"labels": label, "forecast": value} for label, value in pairs],
        "notes": combined.notes,
    }


def _of_many_series(combined: dict[Hashable, Combination], keys: pd.DataFrame) -> Report:
    """Report on each series, and on the mean losses over the rows of all."""
    reports, totals, start = {}, [], 0
    for name, one in combined.items():
        own = keys.iloc[start : (start := start + len(one.forecast)), 1:]
        reports[str(name)], table, loss = _of_series(one, own, slice(None)), one._table, one._loss
        uniform = loss(loss.errors(np.nanmean(table.forecasts, axis=1), table.target))
        totals.append(np.nansum([one.losses, uniform], axis=1))
    paid, by_uniform = np.transpose(totals)
    rounds = sum(report["rounds"] for report in reports.values())
    counts = Counter(note for one in combined.values() for note in one.notes)
    notes = tuple(note for note, count in counts.items() if count == len(combined))
    if odd := sum(len(one.notes) > len(notes) for one in combined.values()):
        example = next(note for note in counts if note not in notes)
        notes += (f"{odd:,} series have notes of their own, such as: {example}",)
    return {
        "notes": notes,
        "rounds": rounds,
        "mean_loss": paid.sum() / rounds,
        "uniform_mean_loss": by_uniform.sum() / rounds,
        "series_ahead_of_uniform": int((paid < by_uniform).sum()),
        "series": reports,
    }


def _of_experts(
    names: Sequence[str], last: np.ndarray, means: object, own: np.ndarray, awake: np.ndarray
) -> Report:
    """`own` has the learner's loss in each round."""
    return {
        "rounds": len(own),
        "experts": names,
        "last_weights": last.tolist(),
        "mean_losses": means,
        "awake_rounds": awake.sum(axis=0).tolist(),
        "learner_mean_losses": _means(np.broadcast_to(own[:, None], awake.shape), awake),
    }


def _means(losses: np.ndarray, awake: np.ndarray) -> object:
    with np.errstate(invalid="ignore"):
        return _or_none(losses.sum(axis=0, where=awake) / awake.sum(axis=0))


def _or_none(values: ArrayLike) -> object:
    """Convert numbers for JSON, which has none that is not finite."""
    return np.where(np.isfinite(values), np.asarray(values, float), np.array(None)).tolist()


def _labels(keys: pd.DataFrame | None, count: int) -> pd.DataFrame:
    return pd.DataFrame({"round": range(1, count + 1)}) if keys is None or keys.empty else keys


def _save(path: Path, keys: pd.DataFrame | None, values: np.ndarray, names: Sequence[str]) -> None:
    columns = _labels(keys, len(values)), pd.DataFrame(values, columns=[*names])
    deliver(csv_table(pd.concat(columns, axis="columns")), path)


def _save_plot(path: Path, combined: Combination) -> None:
    from jaxll.plot._style import figure_for_file, save_figure

    figure, (upper, lower) = figure_for_file((6, 5.5), rows=2)
    jaxll.plot.weights(combined, ax=upper)
    jaxll.plot.cumulative_loss(combined, baseline="uniform", ax=lower)
    save_figure(figure, path)
