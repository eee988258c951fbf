"""ML-Prod with rates that adapt: the paper's rule, and opera's."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._archive.migrations import revised
from jaxll._core.checks import Prior, as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import (
    below_best,
    eligible,
    log_count,
    masked,
    rated_weights,
)
from jaxll.learners._experts.squares import Squares, from_plain_sum
from jaxll.learners._experts.ties import regret_from_first_difference


def _rate(variance: Sum) -> Array:
    """min(1/2, sqrt(ln(M)/(1 + V)))."""
    return lax.rsqrt(jnp.maximum((1 + variance.value) / log_count(len(variance.value)), 4))


class _State(NamedTuple):
    # ln(u)/rate. A change of rate raises u to a power, which leaves this a plain sum.
    score: Sum
    variance: Sum
    per_unit: Float[Array, ""]


class AdaptMLProd(Learner):
    """ML-Prod with rate_i = min(1/2, sqrt(ln(M)/(1 + V_i))).

    V_i sums the squares of r_i = <w, l> - l_i, in units of the loss range. u_i starts at prior_i
    and becomes (u_i (1 + rate_i r_i))^(new rate_i/rate_i); w_i is proportional to rate_i u_i.
    With a uniform prior, regret to expert i is at most C sqrt((1 + V_i)/ln M) + 2C, where C is
    3 ln M plus a term in ln ln T (`bounds.adapt_ml_prod`). Gaillard, Stoltz and van Erven (2014),
    Corollary 4.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.AdaptMLProd(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 4)
    0.625
    """

    prior: Prior
    needs_bounded_losses = True

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        count = problem.num_experts
        zero = Sum.zeros(count)
        prior = 1 / count if self.prior is None else jnp.where(self.prior == 0, 1, self.prior)
        return _State(
            (zero + 2 * jnp.log(prior)).settled(), zero, jnp.asarray(1 / problem.loss_width)
        )

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        rate, mask = _rate(state.variance), eligible(self.prior, round.awake)
        weights = rate * jnp.exp(below_best(rate * state.score.value, mask))
        return state, normalise(masked(weights, mask))

    def update(self, state: _State, feedback: Feedback) -> _State:
        regret, rate = feedback.regret * state.per_unit, _rate(state.variance)
        score = state.score + jnp.log1p(rate * regret) / rate
        return _State(score, state.variance + regret**2, state.per_unit)


@revised(lambda old: from_plain_sum(old, "variance", drop="largest", unit=old["largest"]))
class _OperaState(NamedTuple):
    score: Sum
    variance: Squares  # its units are E


def _opera_rate(variance: Squares) -> Array:
    """min(1/(2E), sqrt(ln(M)/(1 + V))), with no square of a large E."""
    per_size = 1 / jnp.maximum(variance.unit, 1)
    square = (variance.unit * per_size) ** 2
    spread = (per_size**2 + square * variance.scaled.value) / log_count(len(square))
    return lax.rsqrt(jnp.maximum(spread, 4 * square)) * per_size


class OperaMLProd(Learner):
    """The rule that the opera package calls MLprod. It needs no loss range.

    With V_i the sum of squares of r_i = <w, l> - l_i and E_i the largest |r_i|, both including
    the round just seen, rate_i = min(1/(2 E_i), sqrt(ln(M)/(1 + V_i))). Then S_i becomes
    (rate_i/previous rate_i) S_i + ln(1 + rate_i r_i), and w_i is proportional to
    prior_i rate_i exp(S_i). The bound of `AdaptMLProd` does not apply to it.

    Unlike in opera, an expert whose V_i is 0, such as one that joins late, keeps its prior weight
    as in `BOA`. By the formula it would take nearly all the weight whenever losses are large.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.OperaMLProd(), [[0, 4], [0, 4]], loss_range=(0, 4))
    >>> round(float(played.weights[1, 0]), 4)
    0.75
    """

    prior: Prior

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _OperaState:
        shape = (problem.num_experts,)
        return _OperaState(Sum.zeros(shape), Squares.zeros(shape, unit_shape=shape))

    def play(self, state: _OperaState, round: Round) -> tuple[_OperaState, Array]:
        rate, is_tested = _opera_rate(state.variance), state.variance.unit != 0
        return state, rated_weights(rate, state.score.value, is_tested, self.prior, round.awake)

    def update(self, state: _OperaState, feedback: Feedback) -> _OperaState:
        regret = regret_from_first_difference(feedback, state.variance.unit != 0)
        variance = state.variance.add(regret)
        rate = _opera_rate(variance)
        return _OperaState(state.score + jnp.log1p(rate * regret) / rate, variance)
