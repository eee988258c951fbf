"""A learner with the options of `combine`, checked once and then played on tables of events."""

import functools
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxll._archive.migrations import Header
from jaxll._core.final_state import FinalState
from jaxll._core.labelled import check_order
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import is_built_in
from jaxll._core.metric import Step
from jaxll._core.records import Problem
from jaxll._core.spaces import Predictions, Simplex
from jaxll._engine.replay import replay
from jaxll._engine.simulate import simulate
from jaxll._game.recording import Record
from jaxll.data._forecast_env import ForecastEnv, OnKnownTargets, space_for
from jaxll.data._forecasts import Forecasts
from jaxll.data._scoring import UNBOUNDED, Rules, check_magnitudes
from jaxll.data._timing import Timing
from jaxll.learners._forecasting.delayed import Delayed
from jaxll.learners._lifelong.lifelong import Lifelong

Weights = Float[np.ndarray, "events experts"]
Played = tuple[Weights, tuple[str, ...]]  # with a note on any losses that were clipped

_NOT_LINEAR = "combine takes a learner over experts, or Ridge"


class Progress(NamedTuple):
    """Where a series stands after its first `events`: the learner, and the scale of its losses."""

    events: int = 0
    largest: float = 0.0
    state: FinalState | None = None
    made_by: Header | None = None  # the learner and the problem, as a `Combiner` knows them


class Method(NamedTuple):
    """A learner, and how it is told of its errors."""

    learner: Learner
    rules: Rules
    key: PRNGKeyArray | int
    own_timing: Timing | None  # that of a `Delayed`, which has been taken off the learner
    horizon: int | None = None  # the number of targets, for a learner that reads it

    @classmethod
    def checked(cls, learner: Learner, rules: Rules, key: PRNGKeyArray | int) -> Self:
        learner, timing = as_learner("learner", learner), None
        if isinstance(learner, Lifelong):
            learner = learner.within
        if isinstance(learner, Delayed):
            timing, learner = Timing(learner.delay, learner.block), learner.learner
        is_linear = Simplex not in learner.spaces and Predictions in learner.spaces
        has_options = rules.gradient or rules.rescale or rules.loss_range != UNBOUNDED
        if is_linear and (has_options or rules.loss.name != "square"):
            raise ValueError(
                f"{type(learner).__name__} fits the square loss itself, so it takes no other loss, "
                "and no gradient, loss range or rescaling"
            )
        return cls(learner, rules._replace(is_linear=is_linear), key, timing)

    def timing(self, delay: int, block: int) -> Timing:
        timing = Timing.checked(delay, block)
        if self.own_timing and timing != Timing():
            raise ValueError("give delay and block once: to Delayed, or beside the table")
        return self.own_timing or timing

    def fitted(self, table: Forecasts) -> Self:
        """Allow for the table's sleepers, and rescale if the learner needs a range."""
        rules = self.rules._replace(sleeping=bool(np.isnan(table.forecasts).any()))
        try:
            self.learner.check(_problem(rules, len(table.names), len(table.target)))
        except ValueError as error:
            if rules.is_linear:
                raise ValueError(f"{_NOT_LINEAR}: {error}") from None
            # If a range is not what it lacks, the run raises the error again.
            rules = rules._replace(rescale=rules.rescale or rules.loss_range == UNBOUNDED)
        return self._replace(rules=rules)

    def reads_horizon(self, num_experts: int) -> bool:
        problem = _problem(self.rules._replace(rescale=True), num_experts, object())  # type: ignore[arg-type]
        try:
            jax.eval_shape(functools.partial(self.learner.init, problem), jax.random.key(0))
        except TypeError:
            return True
        return False

    @property
    def asks_each_row(self) -> bool:
        """Whether a row needs an event of its own: for who is awake, its forecasts or its draw."""
        return self.rules.sleeping or self.rules.is_linear or self.learner.feedback == "bandit"

    def play(self, events: Forecasts, start: Progress) -> Played:
        """Play one series."""
        (table,) = self._stacked([events], 1, padded_length(len(events.target)))
        weights = self._replay(table) if start.state is None else self._go_on(table, start)[0]
        return self._finished(events, np.asarray(weights))

    def advanced(self, events: Forecasts, start: Progress) -> Progress:
        """Play one series for its final state, and so without padding, which its clock counts."""
        (table,) = self._stacked([events], 1, len(events.target))
        weights, largest, state = self._go_on(table, start)
        self._finished(events, np.asarray(weights))
        return Progress(start.events + len(table), float(largest), state, start.made_by)

    def play_each(self, series: Mapping[Hashable, Forecasts], width: int) -> Iterator[Played]:
        """Play up to `width` series side by side, each from the learner's start."""
        if width > 1:
            length = padded_length(max(len(events.target) for events in series.values()))
            weights = self._replay(self._stacked(series.values(), width, length))
        for number, (name, events) in enumerate(series.items()):
            try:
                # Under `vmap` a fault only leaves NaN.
                if width > 1 and np.isfinite(weights[number, : len(events.target)].sum()):
                    yield self._finished(events, weights[number])
                else:
                    yield self.play(events, Progress())
            except ValueError as error:
                if name is None:
                    raise
                raise ValueError(f"series {name!r}: {error}") from error

    def _replay(self, tables: np.ndarray) -> np.ndarray:
        def run(table: ArrayLike) -> Array:
            env = ForecastEnv(table, np.zeros(()), self.rules)
            return replay(OnKnownTargets(self.learner, self.horizon), env, key=self.key).weights

        with jax.enable_x64(True):
            return np.asarray(run(tables) if tables.ndim == 2 else jax.vmap(run)(tables))

    def _go_on(self, table: np.ndarray, start: Progress) -> tuple[Array, Array, FinalState]:
        env = ForecastEnv(table, np.array(start.largest), self.rules)
        arguments = OnKnownTargets(self.learner, None), env, self.key, start.state
        # Checking a state takes longer than a day's rounds, and `jit` does it once. But a user's
        # code may read a global, and only a run outside `jit` names its fault.
        with jax.enable_x64(True):
            outputs = _simulate_compiled(*arguments) if is_built_in(self.learner) else None
            return outputs if outputs and np.isfinite(outputs[0]).all() else _simulate(*arguments)

    def _stacked(self, series: Collection[Forecasts], width: int, length: int) -> np.ndarray:
        """Check the series, and lay them out for `ForecastEnv`. The padding has no target."""
        names = next(iter(series)).names
        check_order(self.learner, names)
        tables = np.zeros((width, length, len(names) + 1))
        tables[..., -1] = np.nan
        for table, events in zip(tables, series, strict=False):
            check_magnitudes(events, self.rules.loss)
            rows = table[: len(events.target)]
            rows[:, :-1], rows[:, -1] = events.forecasts, events.target
        return tables

    def _finished(self, events: Forecasts, padded: Weights) -> Played:
        weights = padded[: len(events.target)]
        totals = np.einsum("tm->t", weights)
        for row in np.flatnonzero(~np.isfinite(totals)):
            raise ValueError(f"{events._place(row, -1)}: the learner's weights are not finite")
        if self.rules.is_linear:
            # A sleeper's forecast was the plain mean of the others, so they share its weight.
            awake = ~np.isnan(events.forecasts)
            spare = weights.sum(-1, keepdims=True, where=~awake) / awake.sum(-1, keepdims=True)
            weights = np.where(awake, weights + spare, 0)
        else:
            weights = weights / totals[:, None]  # or a prior's rounding would show
        return weights, self.rules.check_range(events, weights)


def rounded_up(count: int) -> int:
    """Round to a power of two; past 32,768, where a run outlasts compiling, by at most 1/8."""
    power = 1 << (count - 1).bit_length()
    step = power if power <= 2**15 else power // 16
    return -(-count // step) * step


def padded_length(count: int) -> int:
    """Choose one of a few lengths, so that little is compiled."""
    return rounded_up(max(count, 64))


def _problem(rules: Rules, num_experts: int, num_rounds: int) -> Problem:
    low, high = rules.shown_range
    return Problem(
        space=space_for(rules, num_experts),
        num_rounds=num_rounds,
        loss_range=(low, high),
        loss_scale=high - low,
        sleeping=rules.sleeping and not rules.is_linear,
        oblivious=not rules.gradient,
    )


def _simulate(
    learner: Learner, env: ForecastEnv, key: PRNGKeyArray | int, state: FinalState | None
) -> tuple[Array, Array, FinalState]:
    """Return the weights in each round, and the last states of the environment and the learner."""
    record: Record = ["weights", "final_state", {"largest": _largest}]
    saves = range(1, env.num_rounds + 1)
    result = simulate(learner, env, key=key, save_at=saves, record=record, state=state)
    return result.weights[0], result.metrics["largest"][0, -1], result.final_state


_simulate_compiled = eqx.filter_jit(_simulate)


def _largest(step: Step) -> Array:
    return step.outcome.label.largest
