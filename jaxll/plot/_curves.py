"""Regret against time."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxll._engine.replay import Replay
from jaxll._results.captions import Captions, Renaming
from jaxll._results.estimate import Estimate
from jaxll._results.labels import Axes as LabelledAxes
from jaxll._results.result import Result
from jaxll._results.samples import samples_of
from jaxll._results.statistics import quantiles_of
from jaxll.plot import _style
from jaxll.plot._facets import Drawn, Facets, PanelBounds
from jaxll.plot._series import closed, gap_in, note_gaps, series_of, style_of
from jaxll.plot._style import Bounds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Source = Result | Estimate | Replay


def regret(
    result: Source | Mapping[str, Source],
    field: str = "regret",
    *,
    row: str | None = None,
    col: str | None = None,
    over: str | None = None,
    labels: Renaming = None,
    confidence: float = 0.95,
    spread: float | None = None,
    bounds: PanelBounds = None,
    log_x: bool = False,
    log_y: bool = False,
    ax: Any = None,
) -> Drawn:
    """Mean regret against time, with a line and a confidence band for each learner or cell.

    Args:
        result: a `Result`, a `Replay`, an `Estimate` such as `result.quantile(0.9)`, or a dict of
            those by caption.
        field: which regret, or any other metric.
        row: an axis with a row of panels for each label. With facets, the figure is returned.
        col: likewise for columns.
        over: an axis of instances, as in `Result.mean`.
        labels: what to call labels, axes and fields, and `"round"` or `"task"`. Names are text
            unless they are `Math`.
        confidence: of the band, at each save.
        spread: also shade, more faintly, this central share of the seeds, such as 0.9.
        bounds: curves in grey, by caption: a function of the save points, an array or a number.
            With facets, also a function that gives such a dict from a panel's `{axis: label}`.
        log_x: a logarithmic time axis.
        log_y: a logarithmic regret axis; a symmetric one if some mean is not positive.
        ax: where to draw; with facets, an array of axes.

    >>> import jaxll
    >>> env = jaxll.envs.Bernoulli([0.3, 0.5])
    >>> result = jaxll.simulate(jaxll.learners.Hedge(), env, key=0, seeds=4, num_rounds=50)
    >>> jaxll.plot.regret(result, bounds={"sqrt(T)": lambda t: t**0.5}).get_xlabel()
    'round'
    """
    if spread is not None and not 0 < spread <= 1:
        raise ValueError(f"spread must be a share of the seeds in (0, 1], got {spread}")
    sources: dict[Any, Source] = dict(result) if isinstance(result, Mapping) else {None: result}
    estimates = {name: _over_time(one, field, confidence, over) for name, one in sources.items()}
    if len({estimate.by_task for estimate in estimates.values()}) != 1:
        raise ValueError("give one or more results, all counted in rounds or all in tasks")
    spreads = {
        name: _with_spread(estimates[name], source, field, spread)
        for name, source in sources.items()
        if spread is not None and isinstance(source, Result)
    }
    captions, facets = Captions(labels), Facets([*estimates.values()], row, col)
    _style.check_count(sum(map(facets.count_lines, estimates.values())))
    for panel in facets.open(ax, captions):
        points = []
        for name, whole in estimates.items():
            if (part := panel.part_of(whole)) is not None:
                edges = panel.part_of(spreads[name]) if name in spreads else None
                _draw(panel.ax, part, name, edges, captions)
                points.append(np.ravel(_points(part)))
        if points:
            panel.draw_bounds(np.unique(np.concatenate(points)), bounds)
    last = [*estimates.values()][-1]
    time = "task" if last.by_task else "round"
    x_label = time if last._are_saves_paired else f"{time} of the first in each pair"
    y_label = _style.title(last.name, captions)
    return facets.finish(
        _style.wrapped(captions.get(time, x_label)), y_label, log_x=log_x, log_y=log_y
    )


def split(
    result: Result | Replay,
    *,
    pseudo: bool = False,
    over: str | None = None,
    labels: Renaming = None,
    confidence: float = 0.95,
    bounds: Bounds = None,
    log_x: bool = False,
    log_y: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """One learner's regret with its meta and within-task parts, (5.4) of the thesis.

    The parts are lines and not a stack, since either can be negative. `pseudo` shows (5.2) and
    (5.3) instead. The other options are those of `regret`.
    """
    field = "pseudo_regret" if pseudo else "regret"
    parts = {"total": field, "meta": f"meta_{field}", "within-task": f"within_{field}"}
    estimates = [_over_time(result, part, confidence, over) for part in parts.values()]
    total = estimates[0]
    if (count := total.final.value.size) > 1:
        raise ValueError(
            f"split shows one learner, but there are {count} cells; "
            f"select() one along {', '.join(total.axes)}"
        )
    arrays: dict[str, Any] = {
        key: np.stack([one._arrays()[key].ravel() for one in estimates]) for key in total._arrays()
    }
    whole = dataclasses.replace(
        total, name=field, axes=LabelledAxes({"part": tuple(parts)}), **arrays
    )
    return regret(whole, labels=labels, bounds=bounds, log_x=log_x, log_y=log_y, ax=ax)


def _over_time(source: Source, field: str, confidence: float, over: str | None) -> Estimate:
    source = _as_result(source) if isinstance(source, Replay) else source
    return _style.as_estimate(source, field, confidence, over)


def _as_result(played: Replay) -> Result:
    """With one seed, and a save after every round or task."""
    if np.ndim(played.regret) != 1:
        raise ValueError("a plot shows one replay, but this is a batch of them")
    split = {"meta_regret": played.meta_regret, "within_regret": played.within_regret}
    arrays = {"regret": played.regret, **split, **played.metrics}
    return Result._from_arrays(
        {name: np.asarray(array)[None] for name, array in arrays.items() if array is not None},
        seeds=np.zeros(1, np.uint32),
        save_at=np.arange(1, len(played.regret) + 1),
        by_task=played.meta_regret is not None,
        names=played.names,
    )


def _points(estimate: Estimate) -> np.ndarray:
    if estimate.save_at is None:
        raise ValueError(f"the {estimate.name} has no axis of saves; use plot.sweep")
    return estimate.save_at


def _with_spread(mean: Estimate, result: Result, field: str, share: float) -> Estimate:
    """With the central share of all its runs in place of the interval."""
    runs = samples_of(result, field, mean.over).values
    low, high = quantiles_of(runs, [(1 - share) / 2, (1 + share) / 2], axis=(-3, -2))
    return dataclasses.replace(mean, low=low, high=high)


def _draw(
    ax: "Axes", estimate: Estimate, name: Any, edges: Estimate | None, captions: Captions
) -> None:
    points, gaps = np.broadcast_to(_points(estimate), estimate.value.shape), []
    for series in series_of(estimate, captions, name=name):
        cell = series.cell
        x, value, low, high = (
            a[cell] for a in (points, estimate.value, estimate.low, estimate.high)
        )
        style = style_of(ax, series.subject, series.variant, markers=len(x) <= 12)
        ax.plot(x, value, label=_style.wrapped(series.caption) or None, **style)
        shade: dict[str, Any] = {"color": style["color"], "linewidth": 0}
        if edges is not None:
            ax.fill_between(x, edges.low[cell], edges.high[cell], alpha=0.12, **shade)
        if estimate._has_intervals:
            ax.fill_between(x, closed(value, low), closed(value, high), alpha=0.25, **shade)
        # Seeds often agree in the first rounds, so only the last interval's absence is noted.
        ends = (low[-1], high[-1]) if estimate._has_intervals else ()
        gaps.append((gap_in(value, *ends), series.caption))
    note_gaps(ax, gaps)
