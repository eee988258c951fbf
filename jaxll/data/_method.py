"""A learner with the options of `combine`, checked once and then played on batches of events."""

import dataclasses
import functools
from typing import Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxll._core.checks import Range
from jaxll._core.final_state import FinalState
from jaxll._core.labelled import check_order
from jaxll._core.learner import Learner, as_learner
from jaxll._core.metric import Step
from jaxll._core.sameness import is_built_in
from jaxll._core.spaces import Predictions, Simplex
from jaxll._engine.replay import replay
from jaxll._engine.simulate import simulate
from jaxll._game.recording import Record
from jaxll.data._batches import Batch
from jaxll.data._forecast_env import UNBOUNDED, ForecastEnv, OnKnownTargets, Rules
from jaxll.data._magnitudes import check_magnitudes
from jaxll.data._ranges import checked_range, fit_range
from jaxll.data._scoring import Loss
from jaxll.data._timing import Timing
from jaxll.learners._forecasting.delayed import Delayed
from jaxll.learners._lifelong.lifelong import Lifelong

Weights = Float[np.ndarray, "series rounds experts"]


@dataclasses.dataclass(frozen=True)
class Progress:
    """Where a series stands after some events: the learner, and the scale of its losses."""

    state: FinalState | None = None
    largest: float = 0.0


@dataclasses.dataclass(frozen=True)
class Method:
    """A learner, and how it is told of its errors."""

    learner: Learner
    rules: Rules
    clip: bool
    key: PRNGKeyArray | int
    own_timing: Timing | None  # that of a `Delayed`, which has been taken off the learner

    @classmethod
    def checked(
        cls,
        learner: Learner,
        loss: Loss,
        gradient: bool,
        loss_range: Range | None,
        rescale: bool,
        clip: bool,
        key: PRNGKeyArray | int,
    ) -> Self:
        learner = (
            learner.within if isinstance(learner, Lifelong) else as_learner("learner", learner)
        )
        timing = None
        if isinstance(learner, Delayed):
            timing, learner = Timing(learner.delay, learner.block), learner.learner
        is_linear = Simplex not in learner.spaces and Predictions in learner.spaces
        if is_linear and (loss.name != "square" or gradient or loss_range or rescale):
            raise ValueError(
                f"{type(learner).__name__} fits the square loss itself, so it takes no other loss, "
                "and no gradient, loss range or rescaling"
            )
        if loss_range is None and clip:
            raise ValueError("clip needs a loss range to clip to")
        rules = Rules(
            loss=loss,
            gradient=bool(gradient),
            is_linear=is_linear,
            sleeping=False,
            loss_range=UNBOUNDED if loss_range is None else checked_range(loss_range),
            rescale=bool(rescale),
        )
        return cls(learner, rules, bool(clip), key, timing)

    def timing(self, delay: int = 0, block: int = 1) -> Timing:
        timing = Timing.checked(delay, block)
        if self.own_timing and timing != Timing():
            raise ValueError("give delay and block once: to Delayed, or beside the table")
        return self.own_timing or timing

    def fitted(self, forecasts: Float[np.ndarray, "rows experts"]) -> Self:
        """Allow for the table's sleepers, and rescale if the learner needs a range."""
        rules = dataclasses.replace(self.rules, sleeping=bool(np.isnan(forecasts).any()))
        size = forecasts.shape[1], max(len(forecasts), 1)
        try:
            self.learner.check(rules.problem(*size))
        except ValueError as error:
            if rules.is_linear:
                raise ValueError(
                    f"combine takes a learner over experts, or Ridge: {error}"
                ) from None
            if rules.loss_range != UNBOUNDED:
                raise
            rules = dataclasses.replace(rules, rescale=True)
            self.learner.check(rules.problem(*size))
        return dataclasses.replace(self, rules=rules)

    def reads_horizon(self, num_experts: int) -> bool:
        problem = dataclasses.replace(self.rules, rescale=True).problem(num_experts, object())
        try:
            jax.eval_shape(functools.partial(self.learner.init, problem), jax.random.key(0))
        except TypeError:
            return True
        return False

    def play(self, events: Batch, num_targets: int | None = None) -> Weights:
        """Return the weights in each event of each series, from the learner's start."""
        check_magnitudes(events, self.rules.loss)
        check_order(self.learner, events.table.names)
        learner, arrays = OnKnownTargets(self.learner, num_targets), _arrays(events)

        def play(forecasts: ArrayLike, target: ArrayLike, is_known: ArrayLike) -> Array:
            env = ForecastEnv(forecasts, target, is_known, np.zeros(()), self.rules)
            return replay(learner, env, key=self.key).weights

        def play_alone(series: int) -> Array:
            """Outside `vmap` a run names its fault."""
            try:
                return play(*(array[series] for array in arrays))
            except ValueError as error:
                if events.table.series is None:
                    raise
                raise ValueError(f"series {events.names[series]!r}: {error}") from error

        with jax.enable_x64(True):
            is_alone = len(events.target) == 1
            weights = np.array(play_alone(0)[None] if is_alone else jax.vmap(play)(*arrays))
            for series, rows in enumerate(events.rows):
                played = weights[series, : len(events.table.target[rows])]
                if not np.isfinite(played.sum()):
                    play_alone(series)
                    where = events.place(series, int(np.isfinite(played).all(axis=1).argmin()))
                    raise ValueError(f"{where}: the learner's weights are not finite")
        return self._tidied(weights, events)

    def go_on(self, events: Batch, start: Progress) -> tuple[Weights, Progress]:
        """Play one series from `start`. Its clock also counts the padding of `events`."""
        check_magnitudes(events, self.rules.loss)
        check_order(self.learner, events.table.names)
        forecasts, target, is_known = (array[0] for array in _arrays(events))
        with jax.enable_x64(True):
            env = ForecastEnv(forecasts, target, is_known, np.array(start.largest), self.rules)
            arguments = OnKnownTargets(self.learner, None), env, self.key, start.state
            # Checking a state takes longer than a day's rounds, and `jit` does it once. But a
            # user's code may read a global, and only a run outside `jit` names its fault.
            outputs = _go_on_compiled(*arguments) if is_built_in(self.learner) else None
            if outputs is None or not np.isfinite(outputs[0]).all():
                outputs = _go_on(*arguments)
        weights, largest, state = outputs
        return self._tidied(np.array(weights), events), Progress(state, float(largest))

    def range_notes(self, events: Batch, weights: Weights) -> list[tuple[str, ...]]:
        """Refuse a loss outside the user's range, or count each series' clipped ones."""
        rules = self.rules
        notes: list[tuple[str, ...]] = [()] * len(events.rows)
        if rules.loss_range == UNBOUNDED:
            return notes
        errors = rules.loss.errors(events.forecasts, events.target[..., None])
        counted = ~np.isnan(errors)
        errors[~counted] = 0
        shown = (
            rules.loss.linearised(errors, counted, weights)
            if rules.gradient
            else rules.loss(errors)
        )
        for series in np.flatnonzero(counted.any(axis=(1, 2))).tolist():
            own = np.where(counted[series], shown[series], np.nan)
            place = functools.partial(events.place, series)
            notes[series] = fit_range(own, place, *rules.loss_range, clip=self.clip)
        return notes

    def _tidied(self, weights: Weights, events: Batch) -> Weights:
        if not self.rules.is_linear:
            weights /= np.einsum("stm->st", weights)[..., None]  # or a prior's rounding would show
        elif self.rules.sleeping:
            # A sleeper's forecast was the plain mean of the others, so they share its weight.
            awake = ~np.isnan(events.forecasts)
            spare = weights.sum(-1, keepdims=True, where=~awake) / awake.sum(-1, keepdims=True)
            weights = np.where(awake, weights + spare, 0)
        return weights


def _arrays(events: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    is_known = ~np.isnan(events.target)
    return events.forecasts, np.where(is_known, events.target, 0), is_known


def _go_on(
    learner: Learner, env: ForecastEnv, key: PRNGKeyArray | int, state: FinalState | None
) -> tuple[Array, Array, FinalState]:
    record: Record = ["weights", "final_state", {"largest": _largest}]
    saves = range(1, env.num_rounds + 1)
    result = simulate(learner, env, key=key, save_at=saves, record=record, state=state)
    return result.weights, result.metrics["largest"][0, -1], result.final_state


_go_on_compiled = eqx.filter_jit(_go_on)


def _largest(step: Step) -> Array:
    return step.outcome.label.largest
