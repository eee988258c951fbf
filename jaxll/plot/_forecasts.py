"""A combined forecast against the user's own dates."""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from jaxll._core.checks import as_choice, as_count
from jaxll._results.text import plot_text
from jaxll.plot import _style
from jaxll.plot._series import expert, style_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 2000
# In black and grey, which leaves the experts the colours that they have in `weights`.
_MIXTURES: dict[str, dict[str, Any]] = {
    "combined": {"color": "black", "linewidth": 2.0},
    "uniform": {"color": _style.GREY, "linewidth": 1.0, "linestyle": _style.DASHES[1]},
    "best convex": {"color": _style.GREY, "linewidth": 1.0, "linestyle": _style.DASHES[3]},
}


@runtime_checkable
class Combined(Protocol):
    """`data.Combination`, which this layer cannot import."""

    @property
    def weights(self) -> np.ndarray: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def _timing(self) -> str: ...

    def _moments(self) -> Any: ...

    def _round_losses(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]: ...


def cumulative_loss(
    combination: Combined, *, baseline: str | None = None, top: int = 4, ax: "Axes | None" = None
) -> "Axes":
    """The total loss so far of the combined forecast, the plain mean, the best mixture and experts.

    While an expert sleeps it is charged the combined forecast's loss, so sleeping gains it nothing.

    Args:
        combination: from `data.combine`.
        baseline: a row of its `summary()`, such as "uniform", to take off every curve.
        top: how many experts to draw, the best first.
        ax: where to draw.

    >>> import jaxll, pandas as pd
    >>> frame = pd.DataFrame({"y": [2.0, 2.5], "low": [1.0, 1.5], "high": [3.5, 3.0]})
    >>> table = jaxll.data.read_forecasts(frame, target="y")
    >>> len(cumulative_loss(jaxll.data.combine(jaxll.learners.MLPoly(), table)).lines)
    5
    """
    if not isinstance(combination, Combined):
        raise ValueError(f"expected one Combination to plot, got {type(combination).__name__}")
    top = as_count("top", top, minimum=0, maximum=_style.MAX_SERIES)
    losses = combination._round_losses()[0]
    own = np.where(np.isnan(losses["combined"]), 0, losses["combined"])  # rows with no target
    totals = {name: np.where(np.isnan(row), own, row).cumsum() for name, row in losses.items()}
    level = 0 if baseline is None else totals[as_choice("baseline", baseline, totals)]
    experts = [*totals][-len(combination.names) :]
    rows = np.linspace(0, len(own) - 1, min(len(own), _MAX_POINTS)).round().astype(int)
    ax = _style.axes_or_new(ax)
    x = time_axis(ax, combination)
    for name in (*_MIXTURES, *sorted(experts, key=lambda name: totals[name][-1])[:top]):
        if (style := _MIXTURES.get(name)) is None:
            position = experts.index(name)
            style = style_of(ax, expert(combination.names[position], position), markers=False)
        ax.plot(x[rows], (totals[name] - level)[rows], label=plot_text(name), **style)
    ax.set_ylabel("cumulative loss" + ("" if baseline is None else plot_text(f" less {baseline}")))
    ax.yaxis.set_major_formatter("{x:.4g}")  # a common factor would sit under the legend
    _style.add_legend(ax, above=True)
    return ax


def time_axis(ax: "Axes", combination: Combined) -> np.ndarray:
    """Label the x axis, with the timing that was assumed, and return each row's place on it."""
    from matplotlib import dates, ticker

    moments = combination._moments()
    timing = combination._timing
    ax.set_xlabel(f"{plot_text(moments.name or 'round')} ({timing})")
    if moments.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return dates.date2num(moments.to_numpy())
    if moments.dtype.kind in "iuf" and moments.is_monotonic_increasing and moments.is_unique:
        return moments.to_numpy(float)
    rows = np.array(ticker.MaxNLocator(4, integer=True).tick_values(0, len(moments) - 1), int)
    rows = rows[(rows >= 0) & (rows < len(moments))]
    ax.set_xticks(rows, [plot_text(moments[row]) for row in rows])
    return np.arange(len(moments), dtype=float)
