"""A table of forecasts as an environment, and the learner that faces it."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxll._core.checks import Range
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Outcome, Problem, Round
from jaxll._core.spaces import Predictions, Simplex, Space
from jaxll._core.sums import select
from jaxll.data._scoring import UNBOUNDED, Rules, filled
from jaxll.learners._experts.wrapping import Wrapper
from jaxll.learners._forecasting.scorer import Scorer


class _Row(Scorer):
    """One round's target and errors. Where the target is not known, it is NaN and they are 0."""

    target: Float[Array, ""]
    errors: Float[Array, " experts"]
    awake: Bool[Array, " experts"]
    largest: Float[Array, ""]  # the environment's state after this round
    rules: Rules = eqx.field(static=True)

    def incurred(self, weights: Float[Array, " experts"]) -> Float[Array, ""]:
        error = (weights * self.errors).sum()
        if self.rules.is_linear:
            error += jnp.where(jnp.isnan(self.target), 0, (weights.sum() - 1) * self.target)
        return self.rules.loss(error)

    def shown(self, weights: Float[Array, " experts"]) -> Float[Array, " experts"]:
        losses = self.rules.unscaled(self.errors, self.awake, weights)
        if self.rules.rescale:
            (low, high), largest = self.rules.loss_range, jnp.where(self.largest, self.largest, 1)
            losses = (losses - low) / (largest if high == math.inf else high - low)
        return jnp.clip(losses, *self.rules.shown_range)


class ForecastEnv(Environment):
    """The loss is each forecast's own, and the learner incurs that of the combined forecast.

    Its state is the most that a learner could have been shown so far.
    """

    # The last column is the target. On its own it could be all NaN, which marks a bad argument.
    table: Float[ArrayLike, "rounds experts+1"]
    largest: Float[ArrayLike, ""]  # the state to start from
    rules: Rules = eqx.field(static=True)
    space: Space = eqx.field(static=True)
    num_rounds: int = eqx.field(static=True)
    shown_range: Range = eqx.field(static=True)
    loss_scale: float = eqx.field(static=True)
    oblivious: bool = eqx.field(static=True)
    loss_range = UNBOUNDED

    def __init__(self, table: ArrayLike, rules: Rules, largest: float = 0.0) -> None:
        self.table, self.largest, self.rules = table, np.array(largest), rules
        self.num_rounds, size = jnp.shape(table)[0], jnp.shape(table)[1] - 1
        linear = Predictions(num_comparators=size, shape=(size,))
        self.space, self.oblivious = (
            linear if rules.is_linear else Simplex(size),
            not rules.gradient,
        )
        low, high = self.shown_range = rules.shown_range
        self.loss_scale = high - low

    def init(self, problem: Problem, key: PRNGKeyArray) -> Float[Array, ""]:
        return jnp.asarray(self.largest, float)

    def reveal(self, state: Array, round: Round) -> Round:
        forecasts = jnp.asarray(self.table)[round.index][:-1]
        if self.rules.is_linear:
            return round.replace(context=filled(forecasts))
        return round.replace(awake=~jnp.isnan(forecasts)) if self.rules.sleeping else round

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        rules, loss, cells = self.rules, self.rules.loss, jnp.asarray(self.table)[round.index]
        forecasts, target = cells[:-1], cells[-1]
        errors = loss.errors(filled(forecasts) if rules.sleeping else forecasts, target)
        errors = jnp.where(jnp.isnan(target), 0, errors)
        if rules.rescale and rules.loss_range == UNBOUNDED:
            # A mixture lies between the extreme forecasts, and a convex loss is steepest at one.
            widest = abs(loss.slope(errors)).max() * jnp.ptp(errors)
            state = jnp.maximum(state, widest if rules.gradient else loss(errors).max())
        row = _Row(target, errors, ~jnp.isnan(forecasts), state, rules)
        incurred, shown = row.incurred(play), None if rules.is_linear else row.shown(play)
        losses = jnp.where(row.awake, loss(errors), incurred)
        return state, Outcome(loss=losses, incurred=incurred, shown=shown, label=row)


class _State(NamedTuple):
    played: PyTree
    learned: PyTree  # the state to go back to
    rounds: Int[Array, ""]


# A `Combiner`'s file holds the name of this class, and those of its state's parts.
class OnKnownTargets(Wrapper):
    """For the learner inside, a round without a target never happened."""

    num_rounds: int | None = eqx.field(static=True)

    def __init__(self, learner: Learner, num_rounds: int | None) -> None:
        super().__init__(learner)
        self.num_rounds = num_rounds

    def check(self, problem: Problem) -> None:
        self.learner.check(problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        own = problem.replace(num_rounds=self.num_rounds or problem.num_rounds)
        state = self.learner.init(own, key)
        return _State(state, state, jnp.zeros((), jnp.int32))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        played, weights = self.learner.play(state.learned, round.replace(index=state.rounds))
        return state._replace(played=played), weights

    def update(self, state: _State, feedback: Feedback) -> _State:
        told = feedback.replace(round=feedback.round.replace(index=state.rounds))
        is_known = ~jnp.isnan(feedback.label.target)
        learned = select(is_known, self.learner.update(state.played, told), state.learned)
        return _State(learned, learned, state.rounds + is_known)
