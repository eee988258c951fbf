"""NormalHedge and AdaNormalHedge, which give no weight to experts that are behind the learner."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, prior_argument
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import eligible, masked, normalise_or_prior
from jaxll.learners._experts.ties import regret_without_residue


def solve_sharpness(squares: Array) -> Array:
    """The s with mean exp(s squares) = e, where the largest of `squares` is 1.

    The log of the mean is convex in s, so Newton's method falls to the root from 1 + ln M.
    """
    log_count = math.log(len(squares))
    sharpness = jnp.asarray(1 + log_count)
    for _ in range(3 + (squares.dtype == jnp.float64) + math.ceil(log_count / 4)):
        terms = jnp.exp(sharpness * squares)
        total = terms.sum(-1)
        sharpness -= (jnp.log(total) - 1 - log_count) * total / (terms * squares).sum(-1)
    return sharpness


class NormalHedge(Learner):
    """w_i is proportional to R_i+ exp(R_i+^2/2c), where c solves mean exp(R_i+^2/2c) = e.

    R_i+ is the positive part of the regret to expert i; the weights are uniform while all are 0.
    It has no parameter and needs no loss range. Regret to the best fraction q of the experts is of
    order sqrt(T ln(1/q)) (`bounds.normal_hedge`). The algorithm is Chaudhuri, Freund and Hsu's
    (2009); the rule was checked against sktime's weights, not against the paper.

    >>> import jaxll
    >>> jaxll.replay(jaxll.learners.NormalHedge(), [[0, 1], [0, 1]]).weights.tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        return Sum.zeros(problem.num_experts)

    def play(self, state: Sum, round: Round) -> tuple[Sum, Array]:
        regret = state.value
        largest = regret.max(-1)
        is_ahead = largest <= 0
        ratio = jnp.where(is_ahead, 1, jnp.maximum(regret, 0) / jnp.where(is_ahead, 1, largest))
        weights = ratio * jnp.exp(solve_sharpness(ratio**2) * ratio**2)
        return state, normalise_or_prior(weights, None)

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        return state + regret_without_residue(feedback)


def ada_normal_weight(regret: Array, magnitude: Array) -> Array:
    """Phi(R + 1, C + 1) - Phi(R - 1, C + 1), without the cancellation."""
    per_square = 1 / (3 * magnitude + 3)
    lower = jnp.maximum(regret - 1, 0) ** 2 * per_square
    rise = jnp.where(regret > 1, 4 * regret, jnp.maximum(regret + 1, 0) ** 2) * per_square
    return jnp.exp(lower) * jnp.expm1(rise)


class _State(NamedTuple):
    regret: Sum
    magnitude: Sum
    per_unit: Float[Array, ""]


class AdaNormalHedge(Learner):
    """w_i is proportional to prior_i (Phi(R_i + 1, C_i + 1) - Phi(R_i - 1, C_i + 1)).

    Here Phi(R, C) = exp(max(R, 0)^2/3C), R_i sums r_i = <w, l> - l_i and C_i sums |r_i|, in units
    of the loss range. Regret to expert i is of order sqrt(C_i (ln(1/prior_i) + ln ln T))
    (`bounds.ada_normal_hedge`). Luo and Schapire (2015), Theorem 1.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.AdaNormalHedge(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 3)
    0.919
    """

    prior: OptionalArray = prior_argument()
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        zero = Sum.zeros(problem.num_experts)
        return _State(zero, zero, jnp.asarray(1 / problem.loss_width))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        # The potential keeps prior_i Phi under 3 + ln T, so only a prior of 0 allows an overflow.
        regret = masked(state.regret.value, eligible(self.prior))
        weights = ada_normal_weight(regret, state.magnitude.value)
        return state, normalise_or_prior(weights, self.prior)

    def update(self, state: _State, feedback: Feedback) -> _State:
        regret = feedback.regret * state.per_unit
        return _State(state.regret + regret, state.magnitude + abs(regret), state.per_unit)
