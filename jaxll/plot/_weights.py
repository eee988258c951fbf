"""Each expert's weight against time, and a combined forecast's loss on the user's own dates."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from jaxll._core.checks import as_choice, as_count, as_names
from jaxll._engine.replay import Replay
from jaxll._results.result import Result
from jaxll.plot import _style
from jaxll.plot._series import DASHES, MAX_SERIES, as_result, expert, gap_in, note_gaps, style_of
from jaxll.plot._style import escaped

_MAX_POINTS = 2000
_MAX_CAPTIONS = 16
# In black and grey, which leaves the experts the colours that they have in `weights`.
_MIXTURES: dict[str, dict[str, Any]] = {
    "combined": {"color": "black", "linewidth": 2.0},
    "uniform": {"color": _style.GREY, "linewidth": 1.0, "linestyle": DASHES[1]},
    "best convex": {"color": _style.GREY, "linewidth": 1.0, "linestyle": DASHES[3]},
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


def weights(
    result: Result | Replay | Combined,
    *,
    names: Sequence[str] | None = None,
    representation: int | None = None,
    top: int = 8,
    as_heatmap: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The weight of each expert against time; for a lifelong learner, of each representation.

    A long replay is averaged into 2,000 steps.

    Args:
        result: a `Replay`, or the `Result` of one learner with `"weights"` or `"meta_weights"`
            recorded, whose seeds are averaged; or a `data.Combination`, drawn on its own dates.
        names: captions; by default the result's own.
        representation: show the weights over this representation's hypotheses instead.
        top: how many to draw, by their mean weight. The others are summed into one grey line.
        as_heatmap: a row for every expert in place of lines; clearer where weights move fast.
        ax: where to draw.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.Hedge(1.0), [[0, 1], [0, 1]])
    >>> len(jaxll.plot.weights(played, names=["good", "bad"]).lines)
    2
    """
    top = as_count("top", top, maximum=MAX_SERIES)
    if not isinstance(result, Result | Replay | Combined):
        raise ValueError(f"expected a Result or a Replay to plot, got {type(result).__name__}")
    is_meta = representation is None and getattr(result, "meta_weights", None) is not None
    x, values, unit = _paths(result, "meta_weights" if is_meta else "weights", representation)
    count, quantity = values.shape[1], "meta weight" if is_meta else "weight"
    has_names = representation is None and result.names and len(result.names) == count
    captions = as_names(names, count) or (has_names and result.names) or [*map(str, range(count))]
    ax, start = _style.axes_or_new(ax), 0.0
    ax.set_xlabel(unit)
    if isinstance(result, Combined):
        x = _time_axis(ax, result)
        start = x[0] - (np.diff(x[:2]).sum() or 1)
    x, values = _thinned(x), _thinned(values)
    if as_heatmap:
        edges, rows, least = np.append(start, x), np.arange(count + 1) - 0.5, min(0, values.min())
        mesh = ax.pcolormesh(edges, rows, values.T, cmap="viridis", vmin=least, rasterized=True)
        ticks = range(0, count, -(-count // _MAX_CAPTIONS))
        ax.set_yticks(ticks, [escaped(captions[row]) for row in ticks])
        ax.set_ylim(rows[-1], rows[0])
        _style.add_colour_bar(ax, mesh, quantity)
    else:
        _draw_heaviest(ax, x, values, captions, top)
        ax.set_ylabel(quantity)
    note_gaps(ax, zip(map(gap_in, values.T), captions, strict=True))
    return ax


def cumulative_loss(
    combination: Combined, *, baseline: str | None = None, top: int = 4, ax: Axes | None = None
) -> Axes:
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
    top = as_count("top", top, minimum=0, maximum=MAX_SERIES)
    losses = combination._round_losses()[0]
    own = np.where(np.isnan(losses["combined"]), 0, losses["combined"])  # rows with no target
    totals = {name: np.where(np.isnan(row), own, row).cumsum() for name, row in losses.items()}
    level = 0 if baseline is None else totals[as_choice("baseline", baseline, totals)]
    experts = [*totals][-len(combination.names) :]
    rows = np.linspace(0, len(own) - 1, min(len(own), _MAX_POINTS)).round().astype(int)
    ax = _style.axes_or_new(ax)
    x = _time_axis(ax, combination)
    for name in (*_MIXTURES, *sorted(experts, key=lambda name: totals[name][-1])[:top]):
        if (style := _MIXTURES.get(name)) is None:
            position = experts.index(name)
            style = style_of(ax, expert(combination.names[position], position), markers=False)
        ax.plot(x[rows], (totals[name] - level)[rows], label=escaped(name), **style)
    ax.set_ylabel("cumulative loss" + ("" if baseline is None else escaped(f" less {baseline}")))
    ax.yaxis.set_major_formatter("{x:.4g}")  # a common factor would sit under the legend
    _style.add_legend(ax, above=True)
    return ax


def _paths(
    source: Result | Replay | Combined, field: str, representation: int | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the times, the weights `[times, experts]`, and what the times count."""
    if (values := getattr(source, field)) is None:
        raise ValueError('the run kept no such weights; pass record="weights" or "meta_weights"')
    values = np.asarray(values)
    if isinstance(source, Result):
        if source.axes.size > 1:
            raise ValueError(f"weights shows one learner; select() along {', '.join(source.axes)}")
        values = values.mean(tuple(range(len(source.axes) + 1)), dtype=np.float64)
        x, by_task, is_joint = source.save_at.ravel(), source.by_task, values.ndim == 3
        if is_joint and representation is None:
            raise ValueError('choose a representation, or run with record="meta_weights"')
    else:
        by_task = isinstance(source, Replay) and as_result(source).by_task
        is_joint = getattr(source, "meta_weights", None) is not None
        steps = values.shape[1] if by_task and values.ndim > 2 else 1
        x = np.arange(1, len(values) * steps + 1) / steps
    if representation is not None:
        if not is_joint:
            raise ValueError("representation needs the weights of a lifelong learner")
        last = values.shape[-2] - 1
        values = values[..., as_count("representation", representation, minimum=0, maximum=last), :]
    values = values.reshape(len(x), -1)
    # In a replay, the rounds past the end of a short task hold zeros.
    played = values.any(1) if is_joint and isinstance(source, Replay) else slice(None)
    return x[played], values[played], "task" if by_task else "round"


def _draw_heaviest(
    ax: Axes, x: np.ndarray, values: np.ndarray, captions: Sequence[str], top: int
) -> None:
    ranking = np.argsort(-np.abs(values).mean(0), kind="stable")
    for column in np.sort(ranking[:top]):
        style = style_of(ax, expert(captions[column], column), markers=len(x) <= 12)
        ax.plot(x, values[:, column], label=_style.wrapped(captions[column]), **style)
    if len(rest := ranking[top:]):
        total = values[:, rest].sum(1)
        ax.plot(x, total, color="#999999", linewidth=0.8, label=f"other {len(rest)}")
    if values.min() >= 0:
        ax.set_ylim(bottom=-0.02 * values.max())
    _style.add_legend(ax, above=True)


def _time_axis(ax: Axes, combination: Combined) -> np.ndarray:
    """Label the x axis, with the timing that was assumed, and return each row's place on it."""
    moments = combination._moments()
    ax.set_xlabel(f"{escaped(moments.name or 'round')} ({combination._timing})")
    if moments.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return dates.date2num(moments.to_numpy())
    if moments.dtype.kind in "iuf" and moments.is_monotonic_increasing and moments.is_unique:
        return moments.to_numpy(float)
    rows = np.array(ticker.MaxNLocator(4, integer=True).tick_values(0, len(moments) - 1), int)
    rows = rows[(rows >= 0) & (rows < len(moments))]
    ax.set_xticks(rows, [escaped(moments[row]) for row in rows])
    return np.arange(len(moments), dtype=float)


def _thinned(values: np.ndarray) -> np.ndarray:
    if len(values) <= _MAX_POINTS:
        return values
    return np.array([part.mean(0, np.float64) for part in np.array_split(values, _MAX_POINTS)])
