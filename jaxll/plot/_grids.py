"""Final values across learners and swept parameters."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxll._results.captions import Captions, Renaming
from jaxll._results.estimate import Estimate
from jaxll._results.labels import find_axis, is_number
from jaxll._results.result import Result
from jaxll.plot import _style
from jaxll.plot._facets import Drawn, Facets, PanelBounds
from jaxll.plot._series import closed, gap_in, note_gaps, series_of, style_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ROWS = 100
_MAX_TICKS = 10
_MAX_ANNOTATED = 8
_ROW_HEIGHT = 0.15  # inches for a line of text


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
    estimate = _style.as_estimate(result, field, confidence, over).final
    captions, facets = Captions(labels), Facets([estimate], row, col)
    free = [axis for axis in estimate.axes if axis not in facets.axes]
    if not free:
        raise ValueError("sweep needs a result with an axis that is no facet; run with sweep={...}")
    name = find_axis(x or free[-1], estimate.axes)
    if name not in free:
        raise ValueError(f"{name} cannot be both x and a facet")
    ticks = estimate.axes[name]
    is_numeric = all(map(is_number, ticks))
    if log_x and not is_numeric:
        raise ValueError(f"log_x needs numbers, but the labels of {name} are not")
    _style.check_count(facets.count_lines(estimate, without=name))
    points = np.array(ticks) if is_numeric else np.arange(len(ticks))
    order = np.argsort(points)
    for panel in facets.open(ax, captions):
        _draw_sweep(panel.ax, estimate.select(panel.labels), name, points, captions)
        panel.draw_bounds(points[order], bounds, order)
        if not is_numeric:
            _label_ticks(panel.ax, "x", ticks, captions)
            panel.ax.set_xlim(-0.5, len(ticks) - 0.5)
    x_label, y_label = _style.wrapped(captions.axis(name)), _style.title(estimate.name, captions)
    return facets.finish(x_label, y_label, log_x=log_x, log_y=log_y)


def _draw_sweep(
    ax: "Axes", estimate: Estimate, name: str, points: np.ndarray, captions: Captions
) -> None:
    order, is_numeric = np.argsort(points), all(map(is_number, estimate.axes[name]))
    arrays = [
        np.moveaxis(array, list(estimate.axes).index(name), -1)[..., order]
        for array in (estimate.value, estimate.low, estimate.high)
    ]
    lines, gaps = list(series_of(estimate, captions, without=name)), []
    for number, series in enumerate(lines):
        value, low, high = (array[series.cell] for array in arrays)
        x, has_markers = points[order], len(points) <= 30 or not is_numeric
        style = style_of(ax, series.subject, series.variant, markers=has_markers)
        if not is_numeric:  # side by side, so that no marker hides another
            x, style["linestyle"] = x + 0.5 * (number - (len(lines) - 1) / 2) / len(lines), "none"
        ax.plot(x, value, label=_style.wrapped(series.caption) or None, **style)
        ax.vlines(x, closed(value, low), closed(value, high), color=style["color"], linewidth=0.8)
        ends = (low, high) if estimate._has_intervals else ()
        gaps.append((gap_in(value, *ends), series.caption))
    note_gaps(ax, gaps)


def heatmap(
    result: Result | Estimate,
    field: str = "regret",
    *,
    x: str | None = None,
    over: str | None = None,
    labels: Renaming = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The final mean over two axes, with `x` (by default the last) across.

    Values of both signs get a diverging scale that is centred on 0. For one expert's weight, pass
    `result.mean("meta_weights").select(representation=...)`.
    """
    estimate, captions = _style.as_estimate(result, field, 0.95, over).final, Captions(labels)
    if len(estimate.axes) != 2:
        raise ValueError(
            f"heatmap needs two axes, but there are {len(estimate.axes)} "
            f"({', '.join(estimate.axes) or 'none'}); sweep or select() until two remain"
        )
    across = find_axis(x or list(estimate.axes)[-1], estimate.axes)
    (up,) = (name for name in estimate.axes if name != across)
    values = estimate.value if across == list(estimate.axes)[-1] else estimate.value.T
    finite = values[np.isfinite(values)]
    colours: dict[str, Any] = {"cmap": "viridis"}
    if (finite < 0).any() and (finite > 0).any():
        colours = {"cmap": "RdBu_r", "vmin": -np.abs(finite).max(), "vmax": np.abs(finite).max()}
    ax = _style.axes_or_new(ax)
    image = ax.imshow(values, origin="lower", aspect="auto", interpolation="nearest", **colours)
    image.set_cmap(image.cmap.with_extremes(bad=_style.GREY))
    if max(values.shape) <= _MAX_ANNOTATED:
        for (row, column), value in np.ndenumerate(values):
            lightness = np.dot(image.cmap(image.norm(value))[:3], (0.3, 0.59, 0.11))
            text = f"{value:.0f}" if 100 <= abs(value) < 1e5 else f"{value:.2g}"
            ax.text(
                column,
                row,
                text.replace("nan", "NaN"),
                color="black" if lightness > 0.5 and np.isfinite(value) else "white",
                fontsize=_style.small_font(ax) - 1,
                ha="center",
                va="center",
            )
    elif gap := gap_in(values):
        ax.set_title(f"grey: {gap}", loc="right", color=_style.RED, fontsize=_style.small_font(ax))
    _style.add_colour_bar(ax, image, _style.title(estimate.name, captions))
    _label_ticks(ax, "x", estimate.axes[across], captions)
    _label_ticks(ax, "y", estimate.axes[up], captions)
    ax.set(xlabel=_style.wrapped(captions.axis(across)), ylabel=_style.wrapped(captions.axis(up)))
    return ax


def differences(
    result: Result | Estimate,
    field: str = "regret",
    *,
    baseline: Any = None,
    over: str | None = None,
    labels: Renaming = None,
    confidence: float = 0.95,
    ax: "Axes | None" = None,
) -> "Axes":
    """Final paired differences, a row for each, with intervals that hold together.

    A marker is filled where its interval excludes 0. For other options, pass what
    `Result.differences` returns.
    """
    if isinstance(result, Result):
        result = result.differences(field, baseline=baseline, over=over, confidence=confidence)
    estimate, captions = _style.as_estimate(result, field, confidence, over).final, Captions(labels)
    _style.check_count(estimate.value.size, MAX_ROWS)
    value, low, high = estimate.value.ravel(), estimate.low.ravel(), estimate.high.ravel()
    rows = np.arange(len(value))
    ax = _style.axes_or_new(ax, (_style.COLUMN[0], 1.2))
    ax.axvline(0, color=_style.GREY, linewidth=0.8)
    colour, is_clear = _style.COLOURS[0], (low > 0) | (high < 0)
    ax.hlines(rows, closed(value, low), closed(value, high), color=colour, linewidth=1.3)
    for kept, face in ((is_clear, colour), (~is_clear, "white")):
        ax.plot(value[kept], rows[kept], "o", color=colour, markerfacecolor=face, markersize=4)
    texts = []
    for series, *numbers in zip(series_of(estimate, captions), value, low, high, strict=True):
        gap = gap_in(*numbers)
        texts.append(_style.wrapped(series.caption, 60) + (f" ({gap})" if gap else ""))
    ax.set_yticks(rows, texts)
    _make_room(ax, "y")
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=_style.title(estimate.name, captions))
    ax.locator_params(axis="x", nbins=4)
    return ax


def _label_ticks(ax: "Axes", side: str, labels: tuple[Any, ...], captions: Captions) -> None:
    """Thin out numbers, which can be interpolated, but never names."""
    step = -(-len(labels) // _MAX_TICKS) if all(map(is_number, labels)) else 1
    texts = [
        captions.get(one, f"{one:.3g}") if isinstance(one, float) else captions.label(one)
        for one in labels[::step]
    ]
    if len(set(texts)) < len(texts):
        texts = [captions.label(one) for one in labels[::step]]
    is_crowded = side == "x" and len(texts) * max(map(len, texts)) > 13 * _style.inches(ax)
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axis = ax.xaxis if side == "x" else ax.yaxis
    axis.set_ticks(range(0, len(labels), step), [*map(_style.wrapped, texts)], **slant)
    _make_room(ax, side)


def _make_room(ax: "Axes", side: str) -> None:
    """Enlarge the figure until the names along one side neither touch nor squeeze the axes."""
    texts = (ax.xaxis if side == "x" else ax.yaxis).get_ticklabels()
    lines = max(text.get_text().count("\n") + 1 for text in texts)
    boxes, dpi = [text.get_window_extent() for text in texts], ax.figure.dpi
    needed = len(texts) * (lines * _ROW_HEIGHT + 0.02) * dpi
    if side == "x":
        depth = max(box.height for box in boxes) - 0.3 * dpi
        _style.grow(ax, width=max(0, needed - ax.bbox.width), height=max(0, depth))
    else:
        depth = max(box.width for box in boxes) - 1.0 * dpi
        _style.grow(ax, width=max(0, depth), height=max(0, needed - 0.8 * ax.bbox.height))
