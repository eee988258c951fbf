"""Final values, as a heat map or as paired differences."""

import numpy as np
from matplotlib.axes import Axes

from jaxll._results.estimate import Estimate
from jaxll._results.labels import Captions, Renaming, find_axis
from jaxll._results.result import Result
from jaxll.plot import _style
from jaxll.plot._series import COLOURS, as_estimate, check_count, closed, gap_in, series_of

MAX_ROWS = 100
_MAX_ANNOTATED = 8


def heatmap(
    result: Result | Estimate,
    field: str = "regret",
    *,
    x: str | None = None,
    over: str | None = None,
    labels: Renaming = None,
    ax: Axes | None = None,
) -> Axes:
    """The final mean over two axes, with `x` (by default the last) across.

    Values of both signs get a diverging scale that is centred on 0. For one expert's weight, pass
    `result.mean("meta_weights").select(representation=...)`.
    """
    estimate, captions = as_estimate(result, field, over).final, Captions(labels)
    if len(axes := estimate.axes) != 2:
        raise ValueError(f"heatmap needs two axes, but has {list(axes)}; sweep or select() to two")
    across = find_axis(x or list(axes)[-1], axes)
    (up,), values = axes.without(across), np.moveaxis(estimate.value, list(axes).index(across), 1)
    ax = _style.axes_or_new(ax)
    image = ax.imshow(values, "viridis", origin="lower", aspect="auto", interpolation="nearest")
    least, most = image.get_clim()
    if least < 0 < most:
        image.set(cmap="RdBu_r", clim=(-max(-least, most), max(-least, most)))
    image.set_cmap(image.cmap.with_extremes(bad=_style.GREY))
    size = _style.small_font(ax)
    if max(values.shape) <= _MAX_ANNOTATED:
        for (row, column), value in np.ndenumerate(values):
            lightness = np.dot(image.cmap(image.norm(value))[:3], (0.3, 0.59, 0.11))
            colour = "black" if lightness > 0.5 and np.isfinite(value) else "white"
            text = format(value, ".0f" if 100 <= abs(value) < 1e5 else ".2g").replace("nan", "NaN")
            ax.text(column, row, text, color=colour, fontsize=size - 1, ha="center", va="center")
    elif gap := gap_in(values):
        ax.set_title(f"grey: {gap}", loc="right", color=_style.RED, fontsize=size)
    _style.add_colour_bar(ax, image, _style.title(estimate.name, captions))
    for axis, name in ((ax.xaxis, across), (ax.yaxis, up)):
        _style.label_ticks(axis, axes[name], captions)
        axis.set_label_text(_style.wrapped(captions.axis(name)))
    return ax


def differences(
    result: Result | Estimate,
    field: str = "regret",
    *,
    baseline: object = None,
    over: str | None = None,
    labels: Renaming = None,
    confidence: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Final paired differences, a row for each, with intervals that hold together.

    A marker is filled where its interval excludes 0. For other options, pass what
    `Result.differences` returns.
    """
    if isinstance(result, Result):
        result = result.differences(field, baseline=baseline, over=over, confidence=confidence)
    estimate, captions = as_estimate(result, field, over).final, Captions(labels)
    check_count(estimate.value.size, MAX_ROWS)
    value, low, high = estimate.value.ravel(), estimate.low.ravel(), estimate.high.ravel()
    rows, colour, is_clear = np.arange(len(value)), COLOURS[0], (low > 0) | (high < 0)
    ax = _style.axes_or_new(ax, (_style.COLUMN[0], 1.2))
    ax.axvline(0, color=_style.GREY, linewidth=0.8)
    ax.hlines(rows, *closed(value, low, high), color=colour, linewidth=1.3)
    for kept, face in ((is_clear, colour), (~is_clear, "white")):
        ax.plot(value[kept], rows[kept], "o", color=colour, markerfacecolor=face, markersize=4)
    texts = [_style.wrapped(caption, 60) for _, caption, _ in series_of(estimate, captions)]
    gaps = map(gap_in, value, low, high)
    ax.set_yticks(rows, [f"{t} ({gap})" if gap else t for t, gap in zip(texts, gaps, strict=True)])
    _style.make_room(ax.yaxis)
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=_style.title(estimate.name, captions))
    ax.locator_params(axis="x", nbins=4)
    return ax
