"""A combined forecast, and how it compares with what else one could have done."""

import dataclasses

import numpy as np
import pandas as pd

from jaxll.data._forecasts import Forecasts
from jaxll.data._hindsight import best_convex
from jaxll.data._paired import paired_test
from jaxll.data._scoring import Loss, Rules, filled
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
        rounds, attrs = self._round_losses()
        rows, span = {}, self._span()
        for name, losses in rounds.items():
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
        moments = np.sort(times.moments)
        unknown = moments.searchsorted(times.moments, "right") - moments.searchsorted(
            times.cutoffs, "right"
        )
        return max(span, int(unknown.max()))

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


def score(
    table: Forecasts, weights: np.ndarray, rules: Rules, timing: Timing, notes: tuple[str, ...]
) -> Combination:
    """Score one series' weights. `notes` are those on its range."""
    loss, names = rules.loss, table.names
    awake = np.nan_to_num(table.forecasts) if rules.sleeping else table.forecasts
    forecast = np.einsum("tm,tm->t", weights, awake)
    # The combined forecast is scored as one more expert, the first.
    losses = loss(loss.errors(np.concatenate([forecast[None], table.forecasts.T]), table.target))
    own, is_unknown = losses[0].copy(), np.isnan(losses)
    losses[is_unknown], counts = 0, len(own) - is_unknown.sum(axis=1)
    with np.errstate(invalid="ignore"):  # there is no mean of no rounds
        mean_loss, *means = (losses.sum(axis=1) / counts).tolist()
    # In place, each expert's losses become the regret against it, on the rows that it was awake.
    np.subtract(own, losses, out=losses, where=~is_unknown).cumsum(axis=1, out=losses)
    notes = rules.rescaling_notes() + notes
    if count := len(own) - counts[0]:
        notes = (f"rows with no target, which are forecast and teach nothing: {count:,}", *notes)
    return Combination(
        forecast=forecast,
        weights=weights,
        names=names,
        losses=own,
        mean_loss=mean_loss,
        expert_mean_losses=dict(zip(names, means, strict=True)),
        awake_rounds=dict(zip(names, counts[1:].tolist(), strict=True)),
        regret=losses[1:].max(axis=0),
        labels=table.labels,
        delay=timing.delay,
        block=timing.block,
        notes=(*table.notes, timing.note(table), *notes),
        _table=table,
        _loss=loss,
    )
