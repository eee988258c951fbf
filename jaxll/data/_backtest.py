"""Play each series of a table on its schedule, a batch at a time, and score the weights."""

from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxll.data._batches import Batch, Group, groups, padded_length
from jaxll.data._combination import Combination
from jaxll.data._forecasts import Forecasts
from jaxll.data._method import Method, Weights
from jaxll.data._ranges import rescaling_note
from jaxll.data._timing import Schedule, Timing, has_cutoffs


def backtest(method: Method, table: Forecasts, timing: Timing) -> dict[Hashable, Combination]:
    """A second thread scores each batch while the next is played."""
    method, scored = method.fitted(table.forecasts), []
    with ThreadPoolExecutor(1) as scorer:
        for group in groups(table, by_horizon=method.reads_horizon(len(table.names))):
            batch = Batch.of(table, group.names, group.rows, group.shape)
            if timing == Timing() and not has_cutoffs(table._times):
                weights = method.play(batch, group.num_targets)  # each row is one event
                notes = method.range_notes(batch, weights)
            else:
                weights, notes = _play_late(method, table, group, timing)
            scored.append(scorer.submit(score, method, batch, weights, timing, notes))
    return {name: one for part in scored for name, one in part.result().items()}


def _play_late(
    method: Method, table: Forecasts, group: Group, timing: Timing
) -> tuple[Weights, list[tuple[str, ...]]]:
    schedules: list[Schedule] = []
    for part in (_part(table, rows) for rows in group.rows):
        order, times = np.flatnonzero(~np.isnan(part.target)), part._times
        if times is not None and has_cutoffs(times):  # windows may overlap
            order = order[np.argsort(times.moments[order], kind="stable")]
        schedules.append(timing.schedule(order, len(part.target), times))
    rows = [span.start + one.rows for span, one in zip(group.rows, schedules, strict=True)]
    shape = group.shape[0], padded_length(max(map(len, rows)))
    events = Batch.of(table, group.names, rows, shape)
    for target, one in zip(events.target, schedules, strict=False):
        target[np.flatnonzero(~one.learns)] = np.nan
    played, weights = (
        method.play(events, group.num_targets),
        np.zeros((*group.shape, len(table.names))),
    )
    for series, one in enumerate(schedules):
        weights[series, : len(one.asked_at)] = played[series, one.asked_at]
    return weights, method.range_notes(events, played)


def score(
    method: Method,
    batch: Batch,
    weights: Weights,
    timing: Timing,
    range_notes: Sequence[tuple[str, ...]],
) -> dict[Hashable, Combination]:
    rules, loss, table = method.rules, method.rules.loss, batch.table
    experts = loss(loss.errors(batch.forecasts, batch.target[..., None]))
    counted, known = ~np.isnan(experts), ~np.isnan(batch.target)
    experts[~counted] = 0
    awake = np.nan_to_num(batch.forecasts) if rules.sleeping else batch.forecasts
    forecast = np.einsum("stm,stm->st", weights, awake)
    losses, counts = loss(loss.errors(forecast, batch.target)), counted.sum(axis=1)
    with np.errstate(invalid="ignore"):  # there is no mean of no rounds
        means = experts.sum(axis=1) / counts
        mean_loss = losses.sum(axis=1, where=known) / known.sum(axis=1)
    # In place, each expert's losses become the regret against it, on the rows that it was awake.
    np.subtract(losses[..., None], experts, out=experts, where=counted).cumsum(axis=1, out=experts)
    regret = np.ascontiguousarray(np.moveaxis(experts, -1, 0)).max(axis=0)
    combined = {}
    for series, (name, rows) in enumerate(zip(batch.names, batch.rows, strict=True)):
        part = _part(table, rows)
        played, notes = (series, slice(len(part.target))), [*table.notes, timing.note(part._times)]
        if count := int(np.isnan(part.target).sum()):
            notes.append(f"rows with no target, which are forecast and teach nothing: {count:,}")
        if rules.rescale:
            notes.append(rescaling_note(*rules.loss_range))
        combined[name] = Combination(
            forecast=forecast[played],
            weights=weights[played],
            names=part.names,
            losses=losses[played],
            mean_loss=float(mean_loss[series]),
            expert_mean_losses=dict(zip(part.names, means[series].tolist(), strict=True)),
            awake_rounds=dict(zip(part.names, counts[series].tolist(), strict=True)),
            regret=regret[played],
            labels=part.labels,
            delay=timing.delay,
            block=timing.block,
            notes=(*notes, *range_notes[series]),
            _table=part,
            _loss=loss,
        )
    return combined


def _part(table: Forecasts, rows: np.ndarray | slice) -> Forecasts:
    if table.series is None:
        return table
    return Forecasts(
        forecasts=table.forecasts[rows],
        target=table.target[rows],
        names=table.names,
        labels=None if table.labels is None else table.labels[rows],
        _times=None if table._times is None else table._times.take(rows),
    )
