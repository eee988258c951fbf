"""The work of `jaxll replay`: play a table, save what was asked for, and make the JSON report."""

from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import jaxll
from jaxll._cli.output import reserved
from jaxll._cli.replay_text import Report
from jaxll._cli.run import typed_record, use_cache
from jaxll._cli.table_options import ReplayOptions
from jaxll._experiments.names import make_learner
from jaxll._results.tables import deliver
from jaxll._results.text import csv_table
from jaxll.data._combination import Combination
from jaxll.data._forecasts import wide_sheet
from jaxll.data._losses import Losses
from jaxll.data._tables.wide import asleep_notes, means_asleep


def replay_losses(options: ReplayOptions) -> Report:
    table = jaxll.data.read_losses(options.file, **options.reading())
    default = "ada-hedge" if table.tasks is None else "adaptive-lifelong"
    (name,) = options.learner or [default]
    use_cache(None)
    learner, record = make_learner(name, where="--learner"), typed_record(options.record)
    played = jaxll.replay(learner, table, key=options.key, record=record)
    weights, keys = np.asarray(played.weights), table._keys
    awake = np.broadcast_to(True if table.awake is None else table.awake, table.losses.shape)
    incurred = (weights * table.losses).sum(axis=-1)
    if table.tasks is None:
        report = _of_experts(table.names, weights[-1], _means(table.losses, awake), incurred, awake)
    else:
        weights = np.asarray(played.meta_weights)
        report, keys, weights = _of_tasks(table, weights, incurred, awake)
        report |= {
            part: float(played.metrics[part][-1]) for part in ("meta_regret", "within_regret")
        }
    _save(options.save_weights, keys, weights, table.names)
    report |= {"regret": float(played.regret[-1]), "notes": table.notes, "learner": name}
    if options.record:
        asked = {field: np.asarray(saves[-1], float) for field, saves in played.metrics.items()}
        report["metrics"] = {
            field: _or_none(asked[field]) for field in asked if field not in report
        }
    return report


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
    report = _of_experts(table.names, by_round[-1], means, own, awake[is_real].any(axis=-1))
    report |= {"tasks": len(tasks), "hypotheses": table.hypotheses}
    if meta.ndim == 2:
        return report, pd.DataFrame({"task": tasks}), meta
    return report, pd.DataFrame({"task": tasks[task], "round": round + 1}), by_round


def replay_forecasts(options: ReplayOptions) -> Report:
    """Backtest the file. With a state, add its rows to that, and report on all that it has."""
    reading, (name,) = options.reading(), options.learner or ["ada-hedge"]
    use_cache(None)
    learner, rows = make_learner(name, where="--learner"), slice(None)
    method = options.scoring() | {"gradient": options.gradient, "key": options.key}
    timing = {"delay": options.delay or 0, "block": 1 if options.block is None else options.block}
    if options.state is None:
        table = jaxll.data.read_forecasts(options.file, series=options.series, **reading)
        combined, keys, notes = (
            jaxll.data.combine(learner, table, **method, **timing),
            table._keys,
            (),
        )
    else:
        asleep, experts, _ = map(reading.pop, ("blanks", "experts", "keep_order"))
        combiner = jaxll.data.Combiner(
            learner, target=options.target, experts=experts, index=options.index, **method
        )
        with reserved(options.state.parent, [options.state.name], option="--state"):
            if options.state.exists():
                combiner._resume(options.state, same_code=options.same_code)
            new = combiner._read(wide_sheet(options.file, **reading), asleep=means_asleep(asleep))
            # The backtest plays every row, so it makes the checks that `update` would.
            combiner._history = combiner._extended(new)
            combined = combiner.backtest(**timing)
            combiner.save(options.state)
        keys, rows, notes = (
            new.wide.keys(rows),
            new.at,
            new.wide.notes + asleep_notes(new.wide.values),
        )
    if options.series is None:
        parts, report = [combined], _of_series(combined, keys, rows) | _of_rivals(combined)
    else:
        parts, report = [*combined.values()], _of_many_series(combined, keys)
    if options.save_forecast:
        columns = np.hstack([[part._table.target, part.forecast, part.losses] for part in parts])
        _save(options.save_forecast, keys, columns.T[rows], ["target", "forecast", "loss"])
    if options.save_weights:
        _save(
            options.save_weights,
            keys,
            np.vstack([part.weights for part in parts])[rows],
            parts[0].names,
        )
    if options.save_plot:
        _save_plot(options.save_plot, combined)
    report |= {
        "cutoffs": parts[0]._table._has_cutoffs,
        "delay": parts[0].delay,
        "block": parts[0].block,
    }
    return report | {"notes": notes + report["notes"], "learner": name, "loss": method["loss"]}


def _of_series(combined: Combination, keys: pd.DataFrame, rows: np.ndarray | slice) -> Report:
    """`keys` labels the combination's `rows`; those without a target at their end are listed."""
    table, known = combined._table, ~np.isnan(combined.losses)
    means, awake = (
        _or_none([*combined.expert_mean_losses.values()]),
        ~np.isnan(table.forecasts[known]),
    )
    ahead = np.flatnonzero(np.logical_and.accumulate(~known[rows][::-1])[::-1])
    labels = (
        _labels(keys, len(known[rows])).iloc[ahead].astype(str).fillna("").to_numpy().tolist()
        if len(ahead)
        else []
    )
    pairs = zip(labels, combined.forecast[rows][ahead].tolist(), strict=True)
    return _of_experts(table.names, combined.weights[-1], means, combined.losses[known], awake) | {
        "regret": float(combined.regret[-1]),
        "mean_loss": _or_none(combined.mean_loss),
        "forecasts": [{"labels": label, "forecast": value} for label, value in pairs],
        "notes": combined.notes,
    }


def _of_rivals(combined: Combination) -> Report:
    if np.isnan(combined.mean_loss):  # no row has a target yet
        return {}
    summary = combined.summary()
    return {"summary": summary.replace(np.nan, None).to_dict(orient="index"), **summary.attrs}


def _of_many_series(combined: dict[Hashable, Combination], keys: pd.DataFrame) -> Report:
    """Report on each series, and on the mean losses over the rows of all."""
    reports, totals, start = {}, [], 0
    for name, one in combined.items():
        own = keys.iloc[start : (start := start + len(one.forecast)), 1:]
        reports[str(name)], table, loss = _of_series(one, own, slice(None)), one._table, one._loss
        uniform = loss(loss.errors(np.nanmean(table.forecasts, axis=1), table.target))
        totals.append(np.nansum([one.losses, uniform], axis=1))
    (paid, by_uniform), rounds = (
        np.transpose(totals),
        sum(one["rounds"] for one in reports.values()),
    )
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


def _or_none(values: np.ndarray | list[float] | float) -> object:
    """Convert numbers for JSON, which has none that is not finite."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def _labels(keys: pd.DataFrame | None, count: int) -> pd.DataFrame:
    return pd.DataFrame({"round": range(1, count + 1)}) if keys is None or keys.empty else keys


def _save(
    path: Path | None, keys: pd.DataFrame | None, values: np.ndarray, names: Sequence[str]
) -> None:
    if path:
        columns = _labels(keys, len(values)), pd.DataFrame(values, columns=[*names])
        deliver(csv_table(pd.concat(columns, axis="columns")), path)


def _save_plot(path: Path, combined: Combination) -> None:
    from matplotlib.figure import Figure

    from jaxll.plot._style import for_paper, save_figure

    figure = Figure(figsize=(6, 5.5), dpi=200, layout="constrained")
    upper, lower = map(for_paper, figure.subplots(2))
    jaxll.plot.weights(combined, ax=upper)
    jaxll.plot.cumulative_loss(combined, baseline="uniform", ax=lower)
    save_figure(figure, path)
