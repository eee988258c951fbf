"""A table of forecasts as an environment, and the learner that faces it."""

import dataclasses
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxll._core.checks import Range
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Outcome, Problem, Round
from jaxll._core.spaces import Predictions, Simplex, Space
from jaxll._core.sums import select
from jaxll.data._scoring import Loss, filled
from jaxll.learners._experts.wrapping import Wrapper
from jaxll.learners._forecasting.scorer import Scorer

UNBOUNDED: Range = (0.0, math.inf)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """What the learner plays, and what it is shown."""

    loss: Loss
    gradient: bool
    is_linear: bool  # any weights, and not just a distribution
    sleeping: bool
    loss_range: Range = UNBOUNDED
    rescale: bool = False  # without a finite range, by the largest loss so far

    @property
    def shown_range(self) -> Range:
        return (0.0, 1.0) if self.rescale else self.loss_range

    def space(self, num_experts: int) -> Space:
        if self.is_linear:
            return Predictions(num_comparators=num_experts, shape=(num_experts,))
        return Simplex(num_experts)

    def problem(self, num_experts: int, num_rounds: Any) -> Problem:
        low, high = self.shown_range
        return Problem(
            space=self.space(num_experts),
            num_rounds=num_rounds,
            loss_range=(low, high),
            loss_scale=high - low,
            sleeping=self.sleeping and not self.is_linear,
            oblivious=not self.gradient,
        )


class _Row(Scorer):
    """One round's target and errors. Where the target is not known, it is NaN and they are 0."""

    target: Float[Array, ""]
    errors: Float[Array, " experts"]
    awake: Bool[Array, " experts"]
    unit: Float[Array, ""]
    largest: Float[Array, ""]  # the environment's state after this round
    rules: Rules = eqx.field(static=True)

    def incurred(self, weights: Float[Array, " experts"]) -> Float[Array, ""]:
        error = (weights * self.errors).sum()
        if self.rules.is_linear:
            error += jnp.where(jnp.isnan(self.target), 0, (weights.sum() - 1) * self.target)
        return self.rules.loss(error)

    def shown(self, weights: Float[Array, " experts"]) -> Float[Array, " experts"]:
        rules, loss = self.rules, self.rules.loss
        own = (
            loss.linearised(self.errors, self.awake, weights)
            if rules.gradient
            else loss(self.errors)
        )
        return jnp.clip(
            (own - rules.loss_range[0]) / self.unit if rules.rescale else own, *rules.shown_range
        )


class ForecastEnv(Environment):
    """The loss is each forecast's own, and the learner incurs that of the combined forecast.

    Its state is the most that a learner could have been shown so far.
    """

    forecasts: Float[ArrayLike, "rounds experts"]
    # The engine takes a traced array of nothing but NaN for a bad argument, hence the mask.
    target: Float[ArrayLike, " rounds"]
    is_known: Bool[ArrayLike, " rounds"]
    largest: Float[ArrayLike, ""]  # the state to start from
    rules: Rules = eqx.field(static=True)
    loss_range = UNBOUNDED

    @property
    def space(self) -> Space:
        return self.rules.space(jnp.shape(self.forecasts)[1])

    @property
    def num_rounds(self) -> int:
        return jnp.shape(self.forecasts)[0]

    @property
    def shown_range(self) -> Range:
        return self.rules.shown_range

    @property
    def loss_scale(self) -> float:
        return self.shown_range[1] - self.shown_range[0]

    @property
    def oblivious(self) -> bool:
        return not self.rules.gradient

    def init(self, problem: Problem, key: PRNGKeyArray) -> Float[Array, ""]:
        return jnp.asarray(self.largest, float)

    def reveal(self, state: Array, round: Round) -> Round:
        forecasts = jnp.asarray(self.forecasts)[round.index]
        if self.rules.is_linear:
            return round.replace(context=filled(forecasts))
        return round.replace(awake=~jnp.isnan(forecasts)) if self.rules.sleeping else round

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        rules, loss = self.rules, self.rules.loss
        forecasts, target, is_known = (
            jnp.asarray(x)[round.index] for x in (self.forecasts, self.target, self.is_known)
        )
        target, awake = jnp.where(is_known, target, jnp.nan), ~jnp.isnan(forecasts)
        errors = loss.errors(filled(forecasts) if rules.sleeping else forecasts, target)
        errors = jnp.where(is_known, errors, 0)
        unit = rules.loss_range[1] - rules.loss_range[0]
        if rules.rescale and math.isinf(unit):
            # A mixture lies between the extreme forecasts, and a convex loss is steepest at one.
            widest = abs(loss.slope(errors)).max() * jnp.ptp(errors)
            state = jnp.maximum(state, widest if rules.gradient else loss(errors).max())
            unit = jnp.where(state > 0, state, 1)  # type: ignore[assignment]
        row = _Row(target, errors, awake, jnp.asarray(unit), state, rules)
        incurred = row.incurred(play)
        return state, Outcome(
            loss=jnp.where(awake, loss(errors), incurred),
            incurred=incurred,
            shown=None if rules.is_linear else row.shown(play),
            label=row,
        )


class _State(NamedTuple):
    played: PyTree
    learned: PyTree  # the state to go back to
    rounds: Int[Array, ""]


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
