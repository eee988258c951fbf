"""Means with their intervals, against time or against a swept parameter."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxll._engine.replay import Replay
from jaxll._results.estimate import Estimate
from jaxll._results.labels import Axes as LabelledAxes
from jaxll._results.labels import Captions, Renaming, find_axis, is_number
from jaxll._results.result import Result
from jaxll._results.samples import quantiles_of, samples_of
from jaxll.plot import _style
from jaxll.plot._panels import Bounds, Drawn, PanelBounds, Panels, draw_bounds, part_of
from jaxll.plot._series import as_estimate, closed, gap_in, note_gaps, series_of, style_of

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
    means, spreads = {}, {}
    for name, source in sources.items():
        mean = means[name] = as_estimate(source, field, over, confidence)
        if mean.save_at is None:
            raise ValueError(f"the {mean.name} has no axis of saves; use plot.sweep")
        if spread is not None and isinstance(source, Result):
            runs = samples_of(source, field, over).values
            low, high = quantiles_of(runs, [(1 - spread) / 2, (1 + spread) / 2], axis=(-3, -2))
            spreads[name] = dataclasses.replace(mean, low=low, high=high)
    if len({one.by_task for one in means.values()}) != 1:
        raise ValueError("give one or more results, all counted in rounds or all in tasks")
    captions, panels = Captions(labels), Panels(means.values(), row, col, ax)
    for panel, own in panels:
        parts = {name: part for name, whole in means.items() if (part := part_of(whole, own))}
        for name, part in parts.items():
            shade = part_of(spreads[name], own) if name in spreads else None
            _draw_bands(panel, part, shade, captions, name)
        if points := [np.asarray(part.save_at).ravel() for part in parts.values()]:
            draw_bounds(panel, np.unique(np.concatenate(points)), bounds, own)
    *_, last = means.values()
    time = "task" if last.by_task else "round"
    is_paired = all(one._are_saves_paired for one in means.values())
    x_label = captions.get(time, time if is_paired else f"{time} of the first in each pair")
    y_label = _style.title(last.name, captions)
    return panels.finish(captions, _style.wrapped(x_label), y_label, log_x=log_x, log_y=log_y)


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
    ax: Axes | None = None,
) -> Axes:
    """One learner's regret with its meta and within-task parts, (5.4) of the thesis.

    The parts are lines and not a stack, since either can be negative. `pseudo` shows (5.2) and
    (5.3) instead. The other options are those of `regret`.
    """
    field = "pseudo_regret" if pseudo else "regret"
    parts = {"total": field, "meta": f"meta_{field}", "within-task": f"within_{field}"}
    means = [as_estimate(result, part, over, confidence) for part in parts.values()]
    if (axes := means[0].axes).size > 1:
        raise ValueError(f"split shows one learner; select() one along {', '.join(axes)}")
    arrays: dict[str, Any] = {
        key: np.stack([getattr(mean, key).ravel() for mean in means]) for key in means[0]._arrays()
    }
    whole = dataclasses.replace(means[0], axes=LabelledAxes({"part": tuple(parts)}), **arrays)
    return regret(whole, labels=labels, bounds=bounds, log_x=log_x, log_y=log_y, ax=ax)


def sweep(
    result: Result | Estimate,
    field: str = "regret",
    *,
    x: str | None = None,
    row: str | None = None,
    col: str | None = None,
    over: str | None = None,
    labels: Renaming = None,
    confidence: float = 0.95,
    bounds: PanelBounds = None,
    log_x: bool = False,
    log_y: bool = False,
    ax: Any = None,
) -> Drawn:
    """The final mean against a swept parameter, with intervals and a line for each other cell.

    `x` names the axis, by default the last that is no facet. A function in `bounds` is given its
    values. The other options are those of `regret`.
    """
    estimate, captions = as_estimate(result, field, over, confidence).final, Captions(labels)
    axes = estimate.axes
    free = axes.without(*(find_axis(name, axes) for name in (row, col) if name is not None))
    if not free:
        raise ValueError("sweep needs a result with an axis that is no facet; run with sweep={...}")
    if (x := find_axis(x or list(free)[-1], axes)) not in free:
        raise ValueError(f"{x} cannot be both x and a facet")
    is_numeric = all(map(is_number, axes[x]))
    if log_x and not is_numeric:
        raise ValueError(f"log_x needs numbers, but the labels of {x} are not")
    points = np.array(axes[x]) if is_numeric else np.arange(len(axes[x]))
    # The swept axis takes the last place, where a curve against time has its saves.
    moved: dict[str, Any] = {
        key: np.moveaxis(array, list(axes).index(x), -1)[..., np.argsort(points)]
        for key, array in estimate._arrays().items()
    }
    curves = dataclasses.replace(estimate, axes=axes.without(x), **moved)
    panels = Panels([curves], row, col, ax)
    for panel, own in panels:
        _draw_bars(panel, curves.select(own), np.sort(points), captions, is_numeric=is_numeric)
        draw_bounds(panel, points, bounds, own)
        if not is_numeric:
            _style.label_ticks(panel.xaxis, axes[x], captions)
            panel.set_xlim(-0.5, len(points) - 0.5)
    x_label, y_label = _style.wrapped(captions.axis(x)), _style.title(estimate.name, captions)
    return panels.finish(captions, x_label, y_label, log_x=log_x, log_y=log_y)


def _draw_bands(
    ax: Axes, mean: Estimate, spread: Estimate | None, captions: Captions, name: Hashable
) -> None:
    points, gaps = np.broadcast_to(np.asarray(mean.save_at), mean.value.shape), []
    for cell, caption, subject in series_of(mean, captions, name):
        x, value, low, high = (array[cell] for array in (points, mean.value, mean.low, mean.high))
        style = style_of(ax, subject, markers=len(x) <= 12)
        ax.plot(x, value, label=_style.wrapped(caption) or None, **style)
        shade = {"color": style["color"], "linewidth": 0}
        if spread is not None:
            ax.fill_between(x, spread.low[cell], spread.high[cell], alpha=0.12, **shade)
        if mean._has_intervals:
            ax.fill_between(x, *closed(value, low, high), alpha=0.25, **shade)
        # Seeds often agree in the first rounds, so only the last interval's absence is noted.
        ends = (low[-1], high[-1]) if mean._has_intervals else ()
        gaps.append((gap_in(value, *ends), caption))
    note_gaps(ax, gaps)


def _draw_bars(
    ax: Axes, mean: Estimate, points: np.ndarray, captions: Captions, *, is_numeric: bool
) -> None:
    count, gaps = mean.axes.size, []
    for number, (cell, caption, subject) in enumerate(series_of(mean, captions)):
        x, value, low, high = points, mean.value[cell], mean.low[cell], mean.high[cell]
        style = style_of(ax, subject, markers=len(x) <= 30 or not is_numeric)
        if not is_numeric:  # side by side, so that no marker hides another
            x, style["linestyle"] = x + 0.5 * (number - (count - 1) / 2) / count, "none"
        ax.plot(x, value, label=_style.wrapped(caption) or None, **style)
        ax.vlines(x, *closed(value, low, high), color=style["color"], linewidth=0.8)
        gaps.append((gap_in(value, low, high) if mean._has_intervals else gap_in(value), caption))
    note_gaps(ax, gaps)
