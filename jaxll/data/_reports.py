"""What is reported of a run over a user's table: a summary for JSON, and tables to save."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxll.data._batches import Rows
from jaxll.data._losses import Losses
from jaxll.data._timing import has_cutoffs

if TYPE_CHECKING:
    from jaxll._engine.replay import Replay
    from jaxll.data._combination import Combination

Report = dict[str, Any]


def loss_report(table: Losses, played: "Replay") -> Report:
    """A representation's mean loss is that of its best hypothesis in each task."""
    weights = np.asarray(played.weights)
    awake = np.broadcast_to(True if table.awake is None else table.awake, table.losses.shape)
    incurred = (weights * table.losses).sum(axis=-1)
    report: Report = {"regret": float(played.regret[-1]), "notes": table.notes}
    if table.tasks is None:
        means = _means(table.losses, awake)
        return report | _of_experts(table.names, weights[-1], means, incurred, awake)
    assert played.meta_regret is not None and played.within_regret is not None
    real = _real_rounds(table)
    counted = real[..., None, None] & awake
    risks = np.ma.masked_array(table.losses, ~counted).mean(axis=1).min(axis=2)
    means = np.ma.filled(np.ma.average(risks, axis=0, weights=real.sum(axis=1)), np.nan)
    meta = np.asarray(played.meta_weights)
    meta = np.broadcast_to(meta[:, None] if meta.ndim == 2 else meta, incurred.shape)[real]
    own = (meta * incurred[real]).sum(axis=-1)
    return report | {
        **_of_experts(table.names, meta[-1], means, own, awake[real].any(axis=-1)),
        "tasks": len(table.tasks),
        "hypotheses": table.hypotheses,
        "meta_regret": float(played.meta_regret[-1]),
        "within_regret": float(played.within_regret[-1]),
    }


def forecast_report(combined: "Combination", keys: pd.DataFrame, rows: Rows) -> Report:
    """`keys` labels the combination's `rows`; those without a target at their end are listed."""
    report = _of_series(combined, keys, rows) | _timing(combined)
    if not report["rounds"]:
        return report
    summary = combined.summary()
    cells = summary.astype(object).where(summary.notna(), None).to_dict(orient="index")
    return report | {"summary": cells, **summary.attrs}


def _of_series(combined: "Combination", keys: pd.DataFrame, rows: Rows) -> Report:
    table = combined._table
    known = ~np.isnan(table.target)
    means = np.array([*combined.expert_mean_losses.values()])
    awake = ~np.isnan(table.forecasts[known])
    ahead = np.flatnonzero(np.logical_and.accumulate(~known[rows][::-1])[::-1])
    labels = keys.iloc[ahead].astype(str).fillna("").to_numpy().tolist() if len(ahead) else []
    pairs = zip(labels, combined.forecast[rows][ahead].tolist(), strict=True)
    return {
        "regret": float(combined.regret[-1]),
        **_of_experts(table.names, combined.weights[-1], means, combined.losses[known], awake),
        "mean_loss": combined.mean_loss if known.any() else None,
        "forecasts": [{"labels": label, "forecast": value} for label, value in pairs],
        "notes": combined.notes,
    }


def series_report(combined: Mapping[Hashable, "Combination"], keys: pd.DataFrame) -> Report:
    """Report on each series, and on the mean losses over the rows of all."""
    reports, start, totals, better = {}, 0, np.zeros(2), 0
    for name, one in combined.items():
        own = keys.iloc[start : (start := start + len(one.forecast)), 1:]
        reports[str(name)] = _of_series(one, own, slice(None))
        table, loss = one._table, one._loss
        known = ~np.isnan(table.target)
        uniform = loss(loss.errors(np.nanmean(table.forecasts, axis=1), table.target))
        sums = one.losses[known].sum(), uniform[known].sum()
        totals, better = totals + sums, better + int(sums[0] < sums[1])
    rounds = sum(report["rounds"] for report in reports.values())
    counts = Counter(note for one in combined.values() for note in one.notes)
    notes = [note for note, count in counts.items() if count == len(combined)]
    if odd := sum(len(one.notes) > len(notes) for one in combined.values()):
        example = next(note for note in counts if note not in notes)
        notes.append(f"{odd:,} series have notes of their own, such as: {example}")
    return {
        **_timing(next(iter(combined.values()))),
        "notes": notes,
        "rounds": rounds,
        "mean_loss": totals[0] / rounds,
        "uniform_mean_loss": totals[1] / rounds,
        "series_ahead_of_uniform": better,
        "series": reports,
    }


def _timing(combined: "Combination") -> Report:
    return {
        "cutoffs": has_cutoffs(combined._table._times),
        "delay": combined.delay,
        "block": combined.block,
    }


def _of_experts(
    names: tuple[str, ...], last: np.ndarray, means: np.ndarray, own: np.ndarray, awake: np.ndarray
) -> Report:
    """`own` has the learner's loss in each round."""
    counts = awake.sum(axis=0)

    def if_awake(values: np.ndarray) -> list[float | None]:
        return [
            float(value) if count else None for value, count in zip(values, counts, strict=True)
        ]

    return {
        "rounds": len(own),
        "experts": names,
        "last_weights": last.tolist(),
        "mean_losses": if_awake(means),
        "awake_rounds": counts.tolist(),
        "learner_mean_losses": if_awake(_means(np.broadcast_to(own[:, None], awake.shape), awake)),
    }


def _means(losses: np.ndarray, awake: np.ndarray) -> np.ndarray:
    return losses.sum(axis=0, where=awake) / np.maximum(awake.sum(axis=0), 1)


def row_keys(keys: pd.DataFrame | None, labels: pd.Index | None, count: int) -> pd.DataFrame:
    """Return the columns that label the rows, or their numbers from 1."""
    if keys is not None and not keys.empty:
        return keys
    if labels is None:
        return pd.DataFrame({"round": np.arange(1, count + 1)})
    return pd.DataFrame({labels.name or "index": labels})


def beside(keys: pd.DataFrame, values: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    return pd.concat([keys, pd.DataFrame(values, columns=list(names))], axis="columns")


def weights_frame(table: Losses, played: "Replay") -> pd.DataFrame:
    """Tabulate the weights by round; by task, if those over representations last that long."""
    weights = np.asarray(played.weights if table.tasks is None else played.meta_weights)
    if table.tasks is None:
        keys = row_keys(table._keys, table.labels, len(weights))
    elif weights.ndim == 2:
        keys = pd.DataFrame({"task": table.tasks})
    else:
        task, round = np.nonzero(_real_rounds(table))
        keys = pd.DataFrame({"task": np.array(table.tasks)[task], "round": round + 1})
        weights = weights[task, round]
    return beside(keys, weights, table.names)


def _real_rounds(table: Losses) -> np.ndarray:
    """Mark the rounds `[K, n]` that are within their task's length."""
    if table.task_lengths is None:
        return np.ones(table.losses.shape[:2], dtype=bool)
    return np.arange(table.losses.shape[1]) < table.task_lengths[:, None]
