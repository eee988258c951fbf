"""How forecasts are scored: the loss, what a learner is shown of it, and the numbers refused."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple, Self, TypeVar

import numpy as np
from jaxtyping import Array

from jaxll._core.checks import Range, as_choice, as_number
from jaxll.data._forecasts import Forecasts
from jaxll.data._losses import Losses, checked_range, fit_range, with_sleepers

Values = TypeVar("Values", np.ndarray, Array)  # the game scores in JAX, and the reports in NumPy
Notes = Mapping[Hashable, tuple[str, ...]]  # for the series that have any

UNBOUNDED: Range = (0.0, math.inf)
# A fill value such as 1e20 would leave nothing of the other losses in a learner's sums.
WILD_RATIO = 1e9
# Learners square the squared errors.
SMALLEST, LARGEST = 1e-30, 1e30


class Loss(NamedTuple):
    """A loss, as a function of a forecast's error."""

    name: str
    quantile: float | None = None

    def errors(self, forecasts: Values, target: Values) -> Values:
        """Subtract the target; under the percentage loss, also divide by it."""
        errors = forecasts - target
        return errors / abs(target) if self.name == "percentage" else errors

    def __call__(self, errors: Values) -> Values:
        return errors**2 if self.name == "square" else self.slope(errors) * errors

    def slope(self, errors: Values) -> Values:
        if self.name == "square":
            return 2 * errors
        if self.quantile is None:
            return (errors > 0) * 1.0 - (errors < 0) * 1.0
        return (errors > 0) * 1.0 - self.quantile


class Rules(NamedTuple):
    """The options of `combine` that say what the learner is shown, and what it may play."""

    loss: Loss
    gradient: bool
    loss_range: Range
    rescale: bool  # without a finite range, by the largest loss so far
    clip: bool
    is_linear: bool = False  # any weights, and not just a distribution
    sleeping: bool = False

    @classmethod
    def checked(
        cls,
        loss: str,
        quantile: float | None,
        gradient: bool,
        loss_range: Range | None,
        rescale: bool,
        clip: bool,
    ) -> Self:
        if as_choice("loss", loss, ("square", "absolute", "percentage", "pinball")) == "pinball":
            quantile = as_number("quantile", 0.5 if quantile is None else quantile, high=1)
        elif quantile is not None:
            raise ValueError(f"quantile belongs to the pinball loss, not to the {loss} loss")
        if loss_range is None and clip:
            raise ValueError("clip needs a loss range to clip to")
        loss_range = UNBOUNDED if loss_range is None else checked_range(loss_range)
        return cls(Loss(loss, quantile), bool(gradient), loss_range, bool(rescale), bool(clip))

    @property
    def shown_range(self) -> Range:
        return (0.0, 1.0) if self.rescale else self.loss_range

    def unscaled(self, errors: Values, awake: Values, weights: Values) -> Values:
        """Return the losses that a learner with these weights is shown, before any rescaling."""
        if not self.gradient:
            return self.loss(errors)
        xp = errors.__array_namespace__()
        tangent = self.loss.slope((weights * errors).sum(-1, keepdims=True)) * errors
        smallest = xp.where(awake, tangent, xp.inf).min(axis=-1, keepdims=True)
        return xp.where(awake, tangent - smallest, 0)

    def check_range(self, table: Forecasts, weights: np.ndarray) -> Notes:
        """Refuse a loss outside the user's range, or count the ones that are clipped."""
        if self.loss_range == UNBOUNDED:
            return {}
        errors = self.loss.errors(table.forecasts, table.target[:, None])
        counted = ~np.isnan(errors)
        shown = np.where(counted, self.unscaled(np.nan_to_num(errors), counted, weights), np.nan)
        return {
            name: fit_range(shown[rows], table._take(rows)._place, self.loss_range, clip=self.clip)
            for name, rows in table._rows.items()
            if counted[rows].any()
        }

    def rescaling_notes(self) -> tuple[str, ...]:
        note = "the losses are rescaled from [{:g}, {:g}] to [0, 1]".format(*self.loss_range)
        if self.loss_range == UNBOUNDED:
            note = "the learner is shown each round's losses over the largest so far"
        return (note,) if self.rescale else ()


def filled(forecasts: Values) -> Values:
    """Put the plain mean of a row's forecasts in place of each that is NaN, or asleep."""
    xp = forecasts.__array_namespace__()
    return xp.where(xp.isnan(forecasts), xp.nanmean(forecasts, axis=-1, keepdims=True), forecasts)


def check_magnitudes(table: Forecasts, loss: Loss) -> None:
    """Refuse the numbers that no arithmetic could learn from. Each series has its own units."""
    if loss.name == "percentage" and not table.target.all():
        where = table._place(int((table.target == 0).argmax()), -1)
        raise ValueError(f"{where}: the target is 0, so the percentage loss is undefined")
    for rows in table._rows.values():
        both = table.target[rows], table.forecasts[rows]
        target, forecast = (np.fmax.reduce(abs(x), axis=None, initial=0) for x in both)  # skips NaN
        smaller, larger = sorted((target, forecast))
        if larger > WILD_RATIO * smaller > 0:
            other = "target" if forecast > target else "forecast"
            problem = f"over {WILD_RATIO:g} times every {other}; correct it, or blank it with na"
        elif larger and not SMALLEST <= larger <= LARGEST:
            problem = f"the largest number, and outside [{SMALLEST:g}, {LARGEST:g}]; change units"
        else:
            continue
        values = np.column_stack(both)
        row, column = np.argwhere(abs(values) == larger)[0]
        where = table._place(rows.start + row, column - 1)
        raise ValueError(f"{where}: {values[row, column]:g} is {problem}")


def own_losses(table: Forecasts, rules: Rules) -> tuple[Losses, tuple[str, ...]]:
    """Tabulate each forecast's loss, with notes. In hindsight all rows may set the range."""
    known, notes = table._take(~np.isnan(table.target)), table.notes
    if not len(known.target):
        raise ValueError(f"{table._place(0, -1)}: no row has a target")
    if count := len(table.target) - len(known.target):
        notes += (f"rows with no target, which are left out: {count:,}",)
    check_magnitudes(known, rules.loss)
    losses = rules.loss(rules.loss.errors(known.forecasts, known.target[:, None]))
    if rules.loss_range == UNBOUNDED:
        rules = rules._replace(loss_range=(0.0, float(np.nanmax(losses)) or 1.0))
        notes += (f"the loss range [0, {rules.loss_range[1]:g}] is taken from the whole table",)
    notes += fit_range(losses, known._place, rules.loss_range, clip=rules.clip)
    if rules.rescale:
        losses = (losses - rules.loss_range[0]) / np.ptp(rules.loss_range)
    scored = Losses(losses=losses, names=table.names)
    return with_sleepers(scored, rules.shown_range), notes + rules.rescaling_notes()
