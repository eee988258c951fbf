"""`combine`, and how its forecast compares with what else one could have done."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from jaxll._core.learner import Learner
from jaxll.data._forecasts import Forecasts
from jaxll.data._hindsight import best_convex
from jaxll.data._method import Method, Progress
from jaxll.data._paired import paired_test
from jaxll.data._scoring import Loss, Notes, Rules, filled
from jaxll.data._timing import Timing

BENCHMARKS = ("combined", "uniform", "best expert", "best convex")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Combination:
    """What `combine` returns. Losses and regret are in the loss's own units, never clipped.

    Attributes:
        forecast: `[T]`, the weighted mean of each round's forecasts.
        weights: `[T, M]`, chosen before the round's target was known.
        names: those of the M experts.
        losses: `[T]`, the loss of the combined forecast; NaN where there is no target.
        mean_loss: their mean over the rounds with a target.
        expert_mean_losses: each expert's mean loss over those of them in which it was awake.
            Experts that slept are compared fairly by `summary`, and not by these.
        awake_rounds: for each expert, how many such rounds there are.
        regret: `[T]`, the combined forecast's cumulative loss less that of the best expert so far,
            counting for each expert the rounds in which it was awake.
        labels: what labels the T rounds, such as dates, if anything does.
        delay: as given to `combine`.
        block: as given to `combine`.
        notes: the table's notes, the timing, and what the learner was shown.
    """

    forecast: np.ndarray
    weights: np.ndarray
    names: tuple[str, ...] = ()
    losses: np.ndarray
    mean_loss: float
    expert_mean_losses: dict[str, float]
    awake_rounds: dict[str, int] = dataclasses.field(default_factory=dict)
    regret: np.ndarray
    labels: pd.Index | None = None
    delay: int = 0
    block: int = 1
    notes: tuple[str, ...]
    _table: Forecasts = None  # type: ignore[assignment]  # this series alone
    _loss: Loss = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        summary = f"Combination(mean_loss={self.mean_loss:g}, regret={self.regret[-1]:g})"
        return "\n  ".join([summary, *self.notes])

    def summary(self) -> pd.DataFrame:
        """The combined forecast against the plain mean, the best in hindsight, and each expert.

        The rows are "combined", "uniform", "best expert" and "best convex" (the best fixed
        mixture), and then the experts. The first four cover every round with a target: where an
        expert sleeps, the plain mean of the others stands in. An expert's own row covers the
        rounds in which it was awake.

        The columns are `mean_loss` and `rounds`; `difference`, the combined forecast's mean loss
        on those rounds less the row's, so that below 0 is a gain; and `low`, `high` and `p_value`,
        its 95% interval and two-sided test, which allow for dependence in time. `attrs` has the
        `best_expert`'s name and the `convex_weights`.
        """
        return self._summary(None)

    def _summary(self, count: int | None) -> pd.DataFrame:
        """Make the first `count` rows. Each costs a transform of the whole history."""
        rounds, attrs = self._round_losses()
        rows, span = {}, self._span()
        for name, losses in [*rounds.items()][:count]:
            counted = ~np.isnan(losses)
            own, other = self.losses[counted], losses[counted]
            rows[name] = {
                "mean_loss": other.mean() if len(other) else np.nan,
                "rounds": len(other),
                **paired_test(own, other, span=span)._asdict(),
            }
        table = pd.DataFrame.from_dict(rows, orient="index")
        table.attrs = attrs | {"delay": self.delay, "block": self.block}
        by_cutoff = "cutoffs, " * self._table._has_cutoffs
        return table.rename_axis(columns=f"{by_cutoff}delay={self.delay}, block={self.block}")

    @property
    def _timing(self) -> str:
        by_cutoff = "cutoffs, " * self._table._has_cutoffs
        return f"{by_cutoff}delay {self.delay}, block {self.block}"

    def _span(self) -> int:
        """Count the rows that may share their luck, as one was forecast before another's target."""
        span, times = self.block + self.delay, self._table._times
        if times is None or times.cutoffs is None:
            return span
        until_target, until_cutoff = np.sort(times.moments).searchsorted(
            [times.moments, times.cutoffs], "right"
        )
        return max(span, int((until_target - until_cutoff).max()))

    def _moments(self) -> pd.Index:
        """Return the rows' dates if they are known, and otherwise their labels or numbers."""
        times, labels = self._table._times, self.labels
        if times is not None and times.is_dated and (np.diff(times.moments) > 0).all():
            return pd.DatetimeIndex(times.moments.astype("M8[us]"), name="date")
        return pd.RangeIndex(1, len(self.forecast) + 1) if labels is None else labels

    def _round_losses(self) -> tuple[dict[str, np.ndarray], dict[str, object]]:
        """Return each summary row's loss in each round, and what was best in hindsight."""
        table, loss = self._table, self._loss
        known = ~np.isnan(table.target)
        if not known.any():
            raise ValueError("no row has a target, so there is nothing to compare")
        errors = loss.errors(table.forecasts, table.target[:, None])
        whole = loss.errors(filled(table.forecasts), table.target[:, None])
        totals = np.where(np.isnan(errors).all(axis=0), np.inf, loss(whole[known]).sum(axis=0))
        best, convex = int(totals.argmin()), best_convex(whole[known], loss)
        rivals = loss(np.stack([whole.mean(axis=1), whole[:, best], whole @ convex]))
        rounds = dict(zip(BENCHMARKS, (self.losses, *rivals), strict=True))
        for name, own in zip(table.names, loss(errors).T, strict=True):
            rounds[f"{name} (expert)" if name in BENCHMARKS else name] = own
        weights = dict(zip(table.names, convex.tolist(), strict=True))
        return rounds, {"best_expert": table.names[best], "convex_weights": weights}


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
    method = Method.checked(learner, rules, key).fitted(forecasts)
    timing = method.timing(delay, block)
    events, asked_at = timing.events(forecasts, method.asks_each_row)
    weights, notes = method.play(events, Progress())
    combined = score(forecasts, weights[asked_at], method.rules, timing, notes)
    return combined[None] if forecasts.series is None else combined


def score(
    table: Forecasts, weights: np.ndarray, rules: Rules, timing: Timing, clipped: Notes
) -> dict[Hashable, Combination]:
    """Score the weights of each series. There may be thousands, so most steps take all at once."""
    loss, names, series = rules.loss, table.names, table._rows
    awake = np.nan_to_num(table.forecasts) if rules.sleeping else table.forecasts
    forecast = np.einsum("tm,tm->t", weights, awake)
    # The combined forecast is scored as one more expert, the first.
    losses = np.empty((1 + len(names), len(forecast)))
    for expert, forecasts in enumerate([forecast, *table.forecasts.T]):  # to keep temporaries small
        losses[expert] = loss(loss.errors(forecasts, table.target))
    own, is_counted = losses[0].copy(), ~np.isnan(losses)
    losses[~is_counted] = 0
    totals, counts = (
        np.array([x[:, rows].sum(axis=1) for rows in series.values()]) for x in (losses, is_counted)
    )
    with np.errstate(invalid="ignore"):  # there is no mean of no rounds
        means = (totals / counts).tolist()
    # In place, each expert's losses become the regret against it, on the rows that it was awake.
    regrets = np.subtract(own, losses, out=losses, where=is_counted)[1:]
    before, after, combined = (*table.notes, timing.note(table)), rules.rescaling_notes(), {}
    for (name, rows), mean, count in zip(series.items(), means, counts.tolist(), strict=True):
        part, notes = table._take(rows), before
        if unknown := len(part.target) - count[0]:
            notes += (f"rows with no target, which are forecast and teach nothing: {unknown:,}",)
        combined[name] = Combination(
            forecast=forecast[rows],
            weights=weights[rows],
            names=names,
            losses=own[rows],
            mean_loss=mean[0],
            expert_mean_losses=dict(zip(names, mean[1:], strict=True)),
            awake_rounds=dict(zip(names, count[1:], strict=True)),
            regret=regrets[:, rows].cumsum(axis=1, out=regrets[:, rows]).max(axis=0),
            labels=part.labels,
            delay=timing.delay,
            block=timing.block,
            notes=notes + after + clipped.get(name, ()),
            _table=part,
            _loss=loss,
        )
    return combined
