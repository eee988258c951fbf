"""Exponential weights with a rate that is set in advance: Hedge and its near variants."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, argument, prior_argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, largest, normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum, select
from jaxll.learners._experts.eligible import eligible, least_divisor, masked


class HedgeState(NamedTuple):
    # Regrets give the same weights as negated losses, and stay small where it matters.
    regret: Sum
    rate: Float[Array, ""]


def gains(feedback: Feedback, rate: Scalar) -> Array:
    """The round's regrets, up to a common shift, which exponential weights ignore.

    One huge loss adds a huge regret to every other expert, and would round their differences away.
    """
    least = -largest(-feedback.loss)
    is_huge = rate * (feedback.incurred - least) > 1024
    return jnp.where(is_huge, least - feedback.loss, feedback.regret)


class Hedge(Learner):
    """Exponential weights: w_i is proportional to prior_i exp(-rate L_i).

    L_i is expert i's total loss so far; the rule is (2.1) of the thesis. With a uniform prior and
    losses in [0, 1], regret is at most ln(M)/rate + rate T/8 (`bounds.hedge`).

    Args:
        rate: the learning rate. None tunes it to the horizon: sqrt(8 ln(M)/T) over the width of
            the loss range, for regret at most sqrt(T ln(M)/2) times that width.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.Hedge(1.0), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 4)
    0.7311
    """

    rate: Scalar | None = argument(as_number, None)
    prior: OptionalArray = prior_argument()
    sensitive_to_ties = False

    @property
    def needs_bounded_losses(self) -> bool:
        return self.rate is None

    def init(self, problem: Problem, key: PRNGKeyArray) -> HedgeState:
        rate = self.rate
        if rate is None:
            tuned = math.sqrt(8 * math.log(problem.num_experts) / problem.num_rounds)
            rate = tuned / problem.loss_width
        return HedgeState(Sum.zeros(problem.num_experts), jnp.asarray(rate))

    def play(self, state: HedgeState, round: Round) -> tuple[HedgeState, Array]:
        logits = add_log_prior(state.rate * state.regret.value, self.prior)
        return state, softmax(logits, round.awake)

    def update(self, state: HedgeState, feedback: Feedback) -> HedgeState:
        # A rate tuned to the loss range meets no huge loss.
        gain = feedback.regret if self.rate is None else gains(feedback, state.rate)
        return state._replace(regret=state.regret + gain)


class DecreasingHedge(Learner):
    """Hedge with the rate scale sqrt(ln(M)/t) in round t, applied to the total losses.

    This is Algorithm 4 of the thesis, whose scale is 2; its section 2.1.1 has sqrt(8). Losses are
    measured in units of the declared loss range, which perturbations do not change. With a
    uniform prior, regret is at most (1/scale + scale/4) sqrt(T ln M) in those units
    (`bounds.decreasing_hedge`), and constant under a gap (`bounds.sca_single_task`).

    Args:
        scale: the constant in the rate.
        prior: `[M]` probabilities; uniform by default.
    """

    scale: Scalar = argument(as_number, 2.0, positive=True)
    prior: OptionalArray = prior_argument()
    sensitive_to_ties = False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if isinstance(problem.loss_scale, float) and math.isinf(problem.loss_scale):
            raise ValueError("DecreasingHedge needs a finite loss_range to set its rate")

    def init(self, problem: Problem, key: PRNGKeyArray) -> HedgeState:
        rate = self.scale * math.sqrt(math.log(problem.num_experts)) / problem.loss_scale
        return HedgeState(Sum.zeros(problem.num_experts), jnp.asarray(rate))

    def play(self, state: HedgeState, round: Round) -> tuple[HedgeState, Array]:
        rate = state.rate / jnp.sqrt(jnp.asarray(round.index + 1, float))
        return state, softmax(add_log_prior(rate * state.regret.value, self.prior), round.awake)

    def update(self, state: HedgeState, feedback: Feedback) -> HedgeState:
        return state._replace(regret=state.regret + feedback.regret)


class _OptimisticState(NamedTuple):
    regret: Sum
    last_regret: Float[Array, " M"]
    rate: Float[Array, ""]


class OptimisticHedge(Learner):
    """Hedge that counts a hint as if it were the coming loss.

    w_i is proportional to prior_i exp(-rate (L_i + m_i)), where L is the total loss so far. The
    hint m is the environment's or, without one, the previous loss (0 at first). Regret to a
    distribution f is at most KL(f | prior)/rate + rate/8 sum_t span(l_t - m_t)^2, where the span
    is the largest entry minus the smallest (`bounds.optimistic_hedge`). The method is Rakhlin and
    Sridharan's (2013); the constants are this project's. `MultiScaleProd` uses hints with no rate.

    Args:
        rate: the learning rate. The better the hints, the larger it should be. None is tuned to
            the worst hints within the loss range: sqrt(2 ln(M)/T) over that range's width.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.OptimisticHedge(1.0), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 4)
    0.8808
    """

    rate: Scalar | None = argument(as_number, None)
    _: KW_ONLY
    prior: OptionalArray = prior_argument()
    sensitive_to_ties = False

    @property
    def needs_bounded_losses(self) -> bool:
        return self.rate is None

    def init(self, problem: Problem, key: PRNGKeyArray) -> _OptimisticState:
        experts, rate = problem.num_experts, self.rate
        if rate is None:
            rate = math.sqrt(2 * math.log(experts) / problem.num_rounds) / problem.loss_width
        return _OptimisticState(Sum.zeros(experts), jnp.zeros(experts), jnp.asarray(rate))

    def play(self, state: _OptimisticState, round: Round) -> tuple[_OptimisticState, Array]:
        ahead = masked(state.last_regret if round.hint is None else -round.hint, round.awake)
        logits = add_log_prior(state.rate * (state.regret.value + ahead), self.prior)
        return state, softmax(logits, round.awake)

    def update(self, state: _OptimisticState, feedback: Feedback) -> _OptimisticState:
        gain = gains(feedback, state.rate)
        return _OptimisticState(state.regret + gain, gain, state.rate)


class FixedShare(Learner):
    """Hedge that hands a share of its weight back to the prior after every round.

    With v proportional to w exp(-rate l), the next weights are share * prior + (1 - share) v. This
    is opera's form of Herbster and Warmuth's (1998) algorithm. Regret to a sequence of experts with
    m switches is at most C/rate + rate T/8, where
    C = (m + 1) ln M - m ln(share) - (T - 1 - m) ln(1 - share) (`bounds.fixed_share`), as derived in
    this project.

    Args:
        rate: the learning rate; sqrt(8 C/T) is best for that bound.
        share: in [0, 1]; m/(T - 1) is best. With 0 this is `Hedge`.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.FixedShare(50.0, 0.1), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 1]), 4)
    0.05
    """

    rate: Scalar = argument(as_number)
    share: Scalar = argument(as_number, high=1)
    _: KW_ONLY
    prior: OptionalArray = prior_argument()
    sensitive_to_ties = False

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        # ln(v/prior), up to a constant. Multiplying weights instead would drift in float32.
        return Sum.zeros(problem.num_experts)

    def play(self, state: Sum, round: Round) -> tuple[Sum, Array]:
        logs, possible = state.value, eligible(self.prior)
        prior = 1 / len(logs) if self.prior is None else normalise(jnp.asarray(self.prior))
        top = lax.stop_gradient(masked(logs, possible, -jnp.inf).max(-1))
        logs = masked(logs - top, possible)
        kept = jnp.exp(logs)
        total = (prior * kept).sum(-1)
        weights = prior * (self.share + (1 - self.share) / total * kept)
        state = self._shared(state, top, kept, total)
        if round.awake is not None:
            weights = softmax(add_log_prior(state.value, self.prior), round.awake)
        return state, weights

    def _shared(self, state: Sum, top: Array, kept: Array, total: Array) -> Sum:
        """The log weights after sharing, which starts afresh one that has underflowed."""
        given = total * self.share / jnp.maximum(1 - self.share, jnp.finfo(kept.dtype).eps)
        is_lost = kept <= least_divisor()
        growth = jnp.where(is_lost, 0, jnp.log1p(given / jnp.where(is_lost, 1, kept)))
        is_revived = is_lost & (given > kept)
        revived = Sum.zeros(kept.shape) + jnp.log(jnp.where(given > 0, given, 1))
        return select(is_revived, revived, state + (growth - top))

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        return state + self.rate * gains(feedback, self.rate)
