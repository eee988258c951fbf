"""Bernstein Online Aggregation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum


class _State(NamedTuple):
    score: Sum
    variance: Sum
    floor: Array


def _rate(variance: Sum, floor: Array) -> Array:
    return lax.rsqrt(2.2 * jnp.maximum(variance.value, floor))


class BOA(Learner):
    """Bernstein Online Aggregation: w_i is proportional to prior_i rate_i exp(rate_i S_i).

    With V_i the sum of squares of r_i = <w, l> - l_i, including the round just seen,
    rate_i = 1/sqrt(2.2 V_i), and S_i grows by r_i - rate_i r_i^2. This is opera's form of
    Wintenberger's algorithm, and no bound is claimed for it.

    V_i counts as at least (1e-6 width)^2, with a width of 1 if the loss range is unbounded. So an
    expert that has so far always matched the learner, or always slept, takes nearly all the weight
    until its V_i has grown.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.BOA(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 3)
    0.794
    """

    prior: Any

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        zero = Sum.zeros(problem.num_experts)
        width = jnp.where(jnp.isfinite(problem.loss_scale), problem.loss_scale, 1.0)
        return _State(zero, zero, (1e-6 * width) ** 2)

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        rate = _rate(state.variance, state.floor)
        logits = add_log_prior(rate * state.score.value, self.prior)
        return state, normalise(rate * softmax(logits, round.awake))

    def update(self, state: _State, feedback: Feedback) -> _State:
        regret = feedback.regret
        variance = state.variance + regret**2
        score = state.score + (regret - _rate(variance, state.floor) * regret**2)
        return _State(score, variance, state.floor)
