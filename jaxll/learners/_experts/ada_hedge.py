"""Follow-the-Leader, AdaHedge, and FlipFlop, which alternates between them.

AdaHedge and FlipFlop turn the mixability gap of exponential weights into a rate.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, prior_argument
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, largest, polynomial
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import (
    below_best,
    eligible,
    log_count,
    masked,
    normalise_or_prior,
    or_one,
)
from jaxll.learners._experts.ties import add_to_standings, regret_without_residue

_SERIES_REACH = 0.25
_LARGEST_EXPONENT = 40.0


class FollowTheLeader(Learner):
    """Equal weights on the experts with the least total loss so far.

    Regret is at most the number of rounds in which a leader loses the lead
    (`bounds.follow_the_leader`): constant under a gap, and T/2 on alternating losses. An expert
    that catches up to within the rounding error of the round's losses is tied.

    Args:
        prior: `[M]` probabilities that split ties. An expert of prior 0 is never followed.

    >>> import jaxll
    >>> jaxll.replay(jaxll.learners.FollowTheLeader(), [[0, 1], [1, 0], [0, 0]]).weights.tolist()
    [[0.5, 0.5], [1.0, 0.0], [0.5, 0.5]]
    """

    prior: OptionalArray = prior_argument()

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        return Sum.zeros(problem.num_experts)

    def play(self, state: Sum, round: Round) -> tuple[Sum, Array]:
        mask = eligible(self.prior, round.awake)
        behind = lax.stop_gradient(below_best(state.value, mask))
        # 1 for each leader. Adding `behind`, which is 0 there, keeps a NaN.
        leaders = jnp.where(behind < 0, 0, 1 + behind)
        return state, normalise_or_prior(masked(leaders, mask), self.prior)

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        return add_to_standings(state, feedback, eligible(self.prior))


def _rate_for_gap(gap: Array, num_experts: int) -> Array:
    """ln(M)/gap, and 0 in place of the infinite rate where the gap is 0."""

    return jnp.where(gap == 0, 0, log_count(num_experts) / or_one(gap))


def _weights_and_logs(logits: Array) -> tuple[Array, Array]:
    """The softmax of logits that peak at 0, and its logarithm, which cannot underflow."""
    weights = jnp.exp(logits)
    total = weights.sum(-1)
    return weights * (1 / total), logits - jnp.log(total)


def _mixability_gap(weights: Array, log_weights: Array, regret: Array, gap: Array) -> Array:
    """ln(sum_i w_i exp(rate r_i))/rate at the rate ln(M)/gap, for regrets of mean 0 under w.

    The sum is taken as 1 + sum_i w_i (e^x - 1 - x), in which nothing cancels: late in a long run
    the gap is far below the rounding error of the plain formula.
    """
    limits, per_rate = jnp.finfo(regret.dtype), gap / log_count(len(regret))
    # The exponents are in the units of the losses, in which an infinite rate does not overflow.
    is_played = log_weights > limits.min / 4
    lead = jnp.where(is_played, log_weights, 0) * per_rate + regret
    top = largest(jnp.where(is_played, lead, -jnp.inf))[..., 0]
    floor = jnp.maximum(limits.eps**2 * top, 1024 * limits.tiny)
    per_rate = jnp.where(per_rate < floor, floor, per_rate)
    rate = 1 / per_rate

    # A sum this large could overflow, but cannot cancel, so the plain formula takes over.
    is_large = top > _LARGEST_EXPONENT * per_rate
    shift = jnp.where(is_large, top, 0)
    exponent = jnp.minimum(rate * (lead - shift), _LARGEST_EXPONENT + 1)
    grown = jnp.exp(jnp.where(is_played, exponent, -jnp.inf))
    is_small = abs(rate * regret) < _SERIES_REACH
    step = rate * jnp.where(is_small, regret, 0)
    powers = range(2, 13 if step.dtype == jnp.float64 else 6)
    series = step**2 * polynomial([1 / math.factorial(power) for power in powers], step)
    terms = jnp.where(is_small, weights * series, grown - weights - rate * (weights * regret))
    excess = jnp.where(is_large, grown, terms).sum(-1) - is_large.astype(float)
    return shift + per_rate * jnp.log1p(jnp.maximum(excess, -0.5))


class AdaHedgeState(NamedTuple):
    regret: Sum
    gap: Sum
    log_weights: Float[Array, " M"]


class AdaHedge(Learner):
    """Hedge with the rate ln(M)/D, where D sums the mixability gaps of the rounds so far.

    A round's gap is <w, l> + ln(sum_i w_i exp(-rate l_i))/rate. The weights do not change when
    losses are shifted or scaled, so no loss range is needed. For losses in [0, 1] and a uniform
    prior, regret is at most 2 sqrt(V ln M) + 4 ln(M)/3 + 2, where V sums the variance of each
    round's losses under the weights (`bounds.ada_hedge`). The algorithm is de Rooij, van Erven,
    Grunwald and Koolen's (2014).

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.AdaHedge(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 4)
    0.8
    """

    prior: OptionalArray = prior_argument()

    def init(self, problem: Problem, key: PRNGKeyArray) -> AdaHedgeState:
        count = problem.num_experts
        return AdaHedgeState(Sum.zeros(count), Sum.zeros(), jnp.zeros(count))

    def play(self, state: AdaHedgeState, round: Round) -> tuple[AdaHedgeState, Array]:
        gap, regret = state.gap.value, state.regret.value
        # Until the first gap all experts are tied, so the infinite rate plays the prior.
        logits = add_log_prior(_rate_for_gap(gap, len(regret)) * regret, self.prior)
        if round.awake is not None:
            # If only experts of prior 0 are awake they share the weight, as the engine has it.
            logits = jnp.maximum(logits, jnp.finfo(logits.dtype).min / 2)
            logits = masked(logits, eligible(None, round.awake), -jnp.inf)
        weights, logs = _weights_and_logs(logits - largest(logits))
        return state._replace(log_weights=logs), weights

    def update(self, state: AdaHedgeState, feedback: Feedback) -> AdaHedgeState:
        regret = regret_without_residue(feedback)
        gap = _mixability_gap(feedback.play, state.log_weights, regret, state.gap.value)
        return AdaHedgeState(state.regret + regret, state.gap + gap, jnp.zeros_like(regret))


_PHI, _ALPHA = 2.37, 1.243


class _FlipFlopState(NamedTuple):
    gain: Sum
    leader_gap: Sum
    hedge_gap: Sum
    is_following: Bool[Array, ""]
    log_weights: Float[Array, " M"]

    @property
    def gap_in_use(self) -> Array:
        """The rate is ln(M) over this, so infinite where it is 0."""
        return jnp.where(self.is_following, 0, self.hedge_gap.value)


class FlipFlop(Learner):
    """Alternates between `FollowTheLeader` and `AdaHedge`, and is within a factor of both.

    Each mode sums its own mixability gaps, D_leader and D_hedge, and both use the total losses. It
    starts by following, and changes mode when D_leader > (2.37/1.243) D_hedge, and back when
    D_hedge > 1.243 D_leader. Hedging has the rate ln(M)/D_hedge. For losses in [0, 1], regret is
    at most 5.64 times Follow-the-Leader's plus 3.73, and of order sqrt(T ln M) on every sequence
    (`bounds.flip_flop`). The algorithm is de Rooij, van Erven, Grunwald and Koolen's (2014).

    >>> import jaxll
    >>> float(jaxll.replay(jaxll.learners.FlipFlop(), [[0, 1]] * 100).regret[-1])
    0.5
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> _FlipFlopState:
        count, zero = problem.num_experts, Sum.zeros()
        return _FlipFlopState(Sum.zeros(count), zero, zero, jnp.ones((), bool), jnp.zeros(count))

    def play(self, state: _FlipFlopState, round: Round) -> tuple[_FlipFlopState, Array]:
        mask, gap = eligible(None, round.awake), state.gap_in_use
        behind = below_best(state.gain.value, mask)
        logits = _rate_for_gap(gap, len(behind)) * behind
        logits = jnp.where((gap == 0) & (behind < 0), -jnp.inf, logits)
        weights, logs = _weights_and_logs(masked(logits, mask, -jnp.inf))
        return state._replace(log_weights=logs), weights

    def update(self, state: _FlipFlopState, feedback: Feedback) -> _FlipFlopState:
        mask, regret = eligible(None, feedback.round.awake), regret_without_residue(feedback)
        gap = jnp.where(
            state.gap_in_use == 0,
            masked(below_best(state.gain.value, mask) + regret, mask, -jnp.inf).max(-1),
            _mixability_gap(feedback.play, state.log_weights, regret, state.gap_in_use),
        )
        leader_gap = state.leader_gap + jnp.where(state.is_following, gap, 0)
        hedge_gap = state.hedge_gap + jnp.where(state.is_following, 0, gap)
        is_following = jnp.where(
            state.is_following,
            leader_gap.value <= _PHI / _ALPHA * hedge_gap.value,
            hedge_gap.value > _ALPHA * leader_gap.value,
        )
        gain = add_to_standings(state.gain, feedback)
        return _FlipFlopState(gain, leader_gap, hedge_gap, is_following, jnp.zeros_like(regret))
