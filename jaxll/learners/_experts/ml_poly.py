"""ML-Poly."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import as_prior
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import eligible, least_divisor, masked, normalise_or_prior


class _State(NamedTuple):
    regret: Sum
    variance: Sum
    largest_square: Array


class MLPoly(Learner):
    """Polynomial weights with a rate for each expert: w_i is proportional to R_i+/(V_i + E^2).

    With r_i = <w, l> - l_i, R_i+ is the positive part of its sum, V_i the sum of its squares and
    E the largest |r_j| of any expert so far. While no regret is positive it plays the prior. It
    needs no loss range. This is opera's MLpol; Gaillard, Stoltz and van Erven (2014) have 1 in
    place of E^2, so their bound is not claimed here.

    Args:
        prior: `[M]` probabilities that multiply the weights; uniform by default.

    >>> import jaxll
    >>> jaxll.replay(jaxll.learners.MLPoly(), [[0, 1], [0, 1]]).weights.tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """

    prior: Any

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        zero = Sum.zeros(problem.num_experts)
        return _State(zero, zero, jnp.full((), least_divisor()))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        weights = jnp.maximum(state.regret.value, 0) / (state.variance.value + state.largest_square)
        return state, normalise_or_prior(masked(weights, round.awake), self.prior)

    def update(self, state: _State, feedback: Feedback) -> _State:
        square = feedback.regret**2
        largest = jnp.maximum(state.largest_square, masked(square, eligible(self.prior)).max(-1))
        return _State(state.regret + feedback.regret, state.variance + square, largest)
