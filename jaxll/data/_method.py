"""A learner with the options of `combine`, checked once and then played on tables of events."""

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxll._archive.migrations import Header
from jaxll._core.checks import as_count
from jaxll._core.claims import problem_for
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
from jaxll.data._forecast_env import ForecastEnv, OnKnownTargets
from jaxll.data._forecasts import Forecasts
from jaxll.data._scoring import UNBOUNDED, Notes, Rules, check_magnitudes
from jaxll.data._timing import Timing
from jaxll.learners._forecasting.delayed import Delayed
from jaxll.learners._lifelong.lifelong import Lifelong

Weights = Float[np.ndarray, "events experts"]
# The weights in each round, and the last states of the environment and the learner.
Outputs = tuple[Array, Array, FinalState]
Batch = dict[Hashable, slice]  # the events of each series

_BATCH_CELLS = 2**21
_MOST_SERIES = 1024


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
        delay = as_count("delay", delay, minimum=0, maximum=10**9)
        timing = Timing(delay, as_count("block", block, maximum=10**9))
        if self.own_timing and timing != Timing():
            raise ValueError("give delay and block once: to Delayed, or beside the table")
        return self.own_timing or timing

    def fitted(self, table: Forecasts) -> Self:
        """Allow for the table's sleepers, and rescale if the learner needs a range."""
        rules = self.rules._replace(sleeping=bool(np.isnan(table.forecasts).any()))
        problem = problem_under(rules, len(table.names))
        try:
            self.learner.check(problem.replace(num_rounds=len(table.target)))
        except ValueError as error:
            if rules.is_linear:
                raise ValueError(
                    f"combine takes Ridge or a learner over experts: {error}"
                ) from None
            if rules.rescale or rules.loss_range != UNBOUNDED:
                raise  # a range is not what it lacks
            return self._replace(rules=rules._replace(rescale=True)).fitted(table)
        return self._replace(rules=rules)

    def reads_horizon(self, num_experts: int) -> bool:
        """Tell whether the learner is tuned to its horizon, by giving it one that is no number."""
        problem = problem_under(self.rules._replace(rescale=True), num_experts)
        init = functools.partial(self.learner.init, problem.replace(num_rounds=object()))
        try:
            jax.eval_shape(init, jax.random.key(0))
        except TypeError:
            return True
        return False

    @property
    def asks_each_row(self) -> bool:
        """Whether a row needs an event of its own: for who is awake, its forecasts or its draw."""
        return self.rules.sleeping or self.rules.is_linear or self.learner.feedback == "bandit"

    def play(self, events: Forecasts, start: Progress) -> tuple[Weights, Notes]:
        """Return the weights in each event. Only a table of one series can `start` from a state."""
        self._check(events)
        if start.state is None:
            return self._finished(events, self._play_each(events))
        weights = self._go_on(events, start, _padded_length(len(events.target)))[0]
        return self._finished(events, np.array(weights)[: len(events.target)])

    def advanced(self, events: Forecasts, start: Progress) -> Progress:
        """Play one series for its final state, and so without padding, which its clock counts."""
        self._check(events)
        weights, largest, state = self._go_on(events, start, len(events.target))
        self._finished(events, np.array(weights))
        return Progress(start.events + len(weights), float(largest), state, start.made_by)

    def _check(self, events: Forecasts) -> None:
        check_order(self.learner, events.names)
        check_magnitudes(events, self.rules.loss)

    def _play_each(self, events: Forecasts) -> Weights:
        """Play each series from the learner's start, many side by side."""
        weights = np.ones(events.forecasts.shape)
        for batch, tables, horizon in self._batches(events):
            together = self._replay(tables, horizon) if len(tables) > 1 else [None]
            for (name, rows), table, own in zip(batch.items(), tables, together, strict=False):
                try:
                    # Under `vmap` a fault only leaves NaN; played alone, the series names it.
                    if own is None or not np.isfinite(own.sum()):
                        own = self._replay(table, horizon)
                except ValueError as error:
                    if name is None:
                        raise
                    raise ValueError(f"series {name!r}: {error}") from error
                weights[rows] = own[: rows.stop - rows.start]
        return weights

    def _batches(self, events: Forecasts) -> Iterator[tuple[Batch, np.ndarray, int | None]]:
        """Stack the series that one program can play; also give their horizon, if it is read."""
        reads_horizon, alike = self.reads_horizon(len(events.names)), defaultdict(list)
        for name, rows in events._rows.items():
            horizon = max(1, int(np.isfinite(events.target[rows]).sum())) if reads_horizon else None
            alike[_padded_length(rows.stop - rows.start), horizon].append((name, rows))
        for (length, horizon), members in alike.items():
            room = max(1, _BATCH_CELLS // (length * len(events.names)))
            width = min(room, _MOST_SERIES, _rounded_up(len(members)))
            for first in range(0, len(members), width):
                batch = dict(members[first : first + width])
                yield batch, _stacked(events, batch.values(), width, length), horizon

    def _replay(self, tables: np.ndarray, horizon: int | None) -> np.ndarray:
        def run(table: ArrayLike) -> Array:
            learner, env = OnKnownTargets(self.learner, horizon), ForecastEnv(table, self.rules)
            return replay(learner, env, key=self.key).weights

        with jax.enable_x64(True):
            return np.asarray(run(tables) if tables.ndim == 2 else jax.vmap(run)(tables))

    def _go_on(self, events: Forecasts, start: Progress, length: int) -> Outputs:
        (table,) = _stacked(events, events._rows.values(), 1, length)
        env = ForecastEnv(table, self.rules, start.largest)
        arguments = OnKnownTargets(self.learner, None), env, self.key, start.state
        # Checking a state takes longer than a day's rounds, and `jit` does it once. But a user's
        # code may read a global, and only a run outside `jit` names its fault.
        with jax.enable_x64(True):
            outputs = _simulate_compiled(*arguments) if is_built_in(self.learner) else None
            return outputs if outputs and np.isfinite(outputs[0]).all() else _simulate(*arguments)

    def _finished(self, events: Forecasts, weights: Weights) -> tuple[Weights, Notes]:
        totals = np.einsum("tm->t", weights)
        for row in np.flatnonzero(~np.isfinite(totals)):
            raise ValueError(f"{events._place(row, -1)}: the learner's weights are not finite")
        if self.rules.is_linear:
            # A sleeper's forecast was the plain mean of the others, so they share its weight.
            awake = ~np.isnan(events.forecasts)
            spare = weights.sum(-1, keepdims=True, where=~awake) / awake.sum(-1, keepdims=True)
            weights = np.where(awake, weights + spare, 0)
        else:
            weights /= totals[:, None]  # or a prior's rounding would show
        return weights, self.rules.check_range(events, weights)


@functools.lru_cache  # a day's work asks for it many times
def problem_under(rules: Rules, num_experts: int) -> Problem:
    problem = problem_for(ForecastEnv(np.zeros((1, num_experts + 1)), rules), None, None)
    return problem.replace(sleeping=rules.sleeping and not rules.is_linear)


def _stacked(events: Forecasts, series: Collection[slice], width: int, length: int) -> np.ndarray:
    """Lay out `width` tables for `ForecastEnv`. The padding has no target."""
    tables = np.zeros((width, length, len(events.names) + 1))
    tables[..., -1] = np.nan
    for table, rows in zip(tables, series, strict=False):
        count = rows.stop - rows.start
        table[:count, :-1], table[:count, -1] = events.forecasts[rows], events.target[rows]
    return tables


def _rounded_up(count: int) -> int:
    """Round to a power of two; past 32,768, where a run outlasts compiling, by at most 1/8."""
    power = 1 << (int(count) - 1).bit_length()
    step = power if power <= 2**15 else power // 16
    return -(-count // step) * step


def _padded_length(count: int) -> int:
    """Choose one of a few lengths, so that little is compiled."""
    return _rounded_up(max(count, 64))


def _simulate(
    learner: Learner, env: ForecastEnv, key: PRNGKeyArray | int, state: FinalState | None
) -> Outputs:
    record: Record = ["weights", "final_state", {"largest": _largest}]
    saves = range(1, env.num_rounds + 1)
    result = simulate(learner, env, key=key, save_at=saves, record=record, state=state)
    return result.weights[0], result.metrics["largest"][0, -1], result.final_state


_simulate_compiled = eqx.filter_jit(_simulate)


def _largest(step: Step) -> Array:
    return step.outcome.label.largest
