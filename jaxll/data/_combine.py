"""Combine forecasts online under a named loss: `replay`, on a table of forecasts."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._core.learner import Learner
from jaxll.data._combination import Combination, score
from jaxll.data._forecasts import Forecasts
from jaxll.data._method import Method, padded_length, rounded_up
from jaxll.data._scoring import Rules
from jaxll.data._timing import Timing

_BATCH_CELLS = 2**21
_MOST_SERIES = 1024


def combine(
    learner: Learner,
    forecasts: Forecasts,
    *,
    loss: str = "square",
    quantile: float | None = None,
    gradient: bool = False,
    delay: int = 0,
    block: int = 1,
    loss_range: tuple[float, float] | None = None,
    rescale: bool = False,
    clip: bool = False,
    key: PRNGKeyArray | int = 0,
) -> Any:
    """Forecast each row with the learner's weighted mean of the experts' forecasts, in float64.

    No weight depends on a later row, or on a target after the row's `cutoff` if the table has one.
    A row without a target gets a forecast and teaches nothing.

    For a forecast x of y, the losses are "square" (x - y)^2, "absolute" |x - y|, "percentage"
    |x - y| / |y| and "pinball" (1[y < x] - quantile) (x - y).

    With `gradient`, the learner is shown g x_i in place of expert i's loss, where g is the slope of
    the loss at the combined forecast. It then competes with the best fixed mixture of experts, not
    just the best expert. This is the gradient trick of the R package opera (`loss.gradient`),
    except that each round's smallest value is subtracted, which changes no expert's regret.

    Args:
        learner: any learner over experts, or `Ridge`.
        forecasts: from `read_forecasts`.
        loss: the name of the loss.
        quantile: for the pinball loss; 0.5 by default.
        gradient: whether to use the gradient trick.
        delay: the steps of the clock before a block whose targets are not yet known.
        block: the steps that are forecast at once, counted from each series' first row. A step is
            a row, but a row that is missing from regular times counts too.
        loss_range: the range of what the learner is shown. Without one, a learner that needs a
            range is shown each round's losses over the largest so far.
        rescale: show any learner its losses on [0, 1] in that way, which an explicit rate notices.
        clip: show the learner losses outside `loss_range` clipped, rather than refusing them.
        key: as in `replay`.

    Returns:
        A `Combination`; for several series, a dict with each one's under its name.

    >>> import jaxll, pandas as pd
    >>> frame = pd.DataFrame({"y": [2.0, None], "low": [1.0, 1.0], "high": [3.0, 3.0]})
    >>> table = jaxll.data.read_forecasts(frame, target="y")
    >>> combine(jaxll.learners.Hedge(1.0), table).forecast.tolist()
    [2.0, 2.0]
    """
    if not isinstance(forecasts, Forecasts):
        raise ValueError(
            f"forecasts must come from read_forecasts, not be a {type(forecasts).__name__}"
        )
    if np.isnan(forecasts.target).all():
        raise ValueError(f"{forecasts._place(0, -1)}: no row has a target to learn from")
    rules = Rules.checked(loss, quantile, gradient, loss_range, rescale, clip)
    method, series = Method.checked(learner, rules, key).fitted(forecasts), forecasts._by_series()
    timing = method.timing(delay, block)
    with ThreadPoolExecutor(1) as scorer:  # it scores each batch while the next is played
        scored = [scorer.submit(dict, _played(*each, timing)) for each in _batches(method, series)]
    combined = {name: one for batch in scored for name, one in batch.result().items()}
    return combined[None] if forecasts.series is None else {name: combined[name] for name in series}


def _batches(
    method: Method, series: Mapping[Hashable, Forecasts]
) -> Iterator[tuple[Method, dict[Hashable, Forecasts], int]]:
    """Group the series that one compiled program can play, and give that program's width."""
    num_experts, alike = len(next(iter(series.values())).names), defaultdict(list)
    reads_horizon = method.reads_horizon(num_experts)
    for name, table in series.items():
        horizon = max(1, int((~np.isnan(table.target)).sum())) if reads_horizon else None
        alike[padded_length(len(table.target)), horizon].append((name, table))
    for (length, horizon), members in alike.items():
        room = min(_MOST_SERIES, max(1, _BATCH_CELLS // (length * num_experts)))
        width = min(room, rounded_up(len(members)))
        for start in range(0, len(members), width):
            yield method._replace(horizon=horizon), dict(members[start : start + width]), width


def _played(
    method: Method, batch: dict[Hashable, Forecasts], width: int, timing: Timing
) -> Iterator[tuple[Hashable, Combination]]:
    """Play a batch now, and return a generator that scores it."""
    events, asked_at = {}, {}
    for name, table in batch.items():
        events[name], asked_at[name] = timing.events(table, method.asks_each_row)
    played = zip(batch.items(), [*method.play_each(events, width)], strict=True)
    return (
        (name, score(table, weights[asked_at[name]], method.rules, timing, notes))
        for (name, table), (weights, notes) in played
    )
