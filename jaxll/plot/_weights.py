"""Weights against time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxll._core.checks import as_count, as_names
from jaxll._engine.replay import Replay
from jaxll._results.result import Result
from jaxll._results.text import plot_text
from jaxll.plot import _style
from jaxll.plot._forecasts import Combined, time_axis
from jaxll.plot._series import expert, gap_in, note_gaps, style_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 2000
_MAX_CAPTIONS = 16


class _Paths(NamedTuple):
    x: np.ndarray
    weights: np.ndarray  # [points, experts]
    by_task: bool
    is_meta: bool


def weights(
    result: Result | Replay | Combined,
    *,
    names: Sequence[str] | None = None,
    representation: int | None = None,
    top: int = 8,
    as_heatmap: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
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
    top = as_count("top", top, maximum=_style.MAX_SERIES)
    if isinstance(result, Result):
        paths = _of_result(result, representation)
    elif isinstance(result, Replay):
        paths = _of_replay(result, representation)
    elif isinstance(result, Combined):
        values = _of_representation(result.weights, representation, is_joint=False)
        paths = _Paths(np.arange(len(values)), values, by_task=False, is_meta=False)
    else:
        raise ValueError(f"expected a Result or a Replay to plot, got {type(result).__name__}")
    count = paths.weights.shape[1]
    own = result.names if representation is None else None
    own = own if own and len(own) == count else tuple(map(str, range(count)))
    captions = as_names(names, count) or own
    ax = _style.axes_or_new(ax)
    ax.set_xlabel("task" if paths.by_task else "round")
    start = 0.0
    if isinstance(result, Combined):
        paths = paths._replace(x=time_axis(ax, result))
        start = paths.x[0] - (np.diff(paths.x[:2]).sum() or 1)
    x, values = _thinned(paths.x), _thinned(paths.weights)
    quantity = "meta weight" if paths.is_meta else "weight"
    if as_heatmap:
        _draw_rows(ax, np.append(start, x), values, captions, quantity)
    else:
        _draw_lines(ax, x, values, captions, top)
        ax.set_ylabel(quantity)
    note_gaps(ax, zip(map(gap_in, values.T), captions, strict=True))
    return ax


def _draw_rows(
    ax: "Axes", edges: np.ndarray, values: np.ndarray, captions: Any, quantity: str
) -> None:
    count = values.shape[1]
    rows = np.arange(count + 1) - 0.5
    mesh = ax.pcolormesh(
        edges, rows, values.T, cmap="viridis", vmin=min(0, values.min()), rasterized=True
    )
    ticks = range(0, count, -(-count // _MAX_CAPTIONS))
    ax.set_yticks(ticks, [plot_text(captions[row]) for row in ticks])
    ax.set_ylim(rows[-1], rows[0])
    _style.add_colour_bar(ax, mesh, quantity)


def _draw_lines(ax: "Axes", x: np.ndarray, values: np.ndarray, captions: Any, top: int) -> None:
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


def _of_result(result: Result, representation: int | None) -> _Paths:
    if np.prod(result._shape[:-2]) > 1:
        raise ValueError(f"weights shows one learner; select() one along {', '.join(result.axes)}")
    is_meta = representation is None and result.meta_weights is not None
    recorded = result.meta_weights if is_meta else result.weights
    if recorded is None:
        raise ValueError('the run kept no such weights; pass record="weights" or "meta_weights"')
    seeds_axis = len(result.axes)
    mean = np.asarray(recorded).mean(tuple(range(seeds_axis + 1)), dtype=np.float64)
    if mean.ndim == 3 and representation is None:
        raise ValueError('choose a representation, or run with record="meta_weights"')
    mean = _of_representation(mean, representation, is_joint=mean.ndim == 3)
    return _Paths(result.save_at.ravel(), mean.reshape(len(mean), -1), result.by_task, is_meta)


def _of_replay(played: Replay, representation: int | None) -> _Paths:
    if np.ndim(played.regret) != 1:
        raise ValueError("weights shows one replay, but this is a batch of them")
    is_joint, by_task = played.meta_weights is not None, played.meta_regret is not None
    is_meta = is_joint and representation is None
    values = np.asarray(played.meta_weights if is_meta else played.weights)
    values = _of_representation(values, representation, is_joint=is_joint)
    count = len(values)
    steps = values.shape[1] if by_task and values.ndim > 2 else 1
    x, values = np.arange(1, count * steps + 1) / steps, values.reshape(count * steps, -1)
    # Rounds past the end of a short task hold zeros.
    is_played = values.any(1) if is_joint else slice(None)
    return _Paths(x[is_played], values[is_played], by_task, is_meta)


def _of_representation(values: np.ndarray, representation: int | None, *, is_joint: bool) -> Any:
    if representation is None:
        return values
    if not is_joint:
        raise ValueError("representation needs the weights of a lifelong learner")
    last = values.shape[-2] - 1
    return values[..., as_count("representation", representation, minimum=0, maximum=last), :]


def _thinned(values: np.ndarray) -> np.ndarray:
    if len(values) <= _MAX_POINTS:
        return values
    return np.array([part.mean(0, np.float64) for part in np.array_split(values, _MAX_POINTS)])
