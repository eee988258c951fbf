"""ML-Prod with rates that adapt: the paper's rule, and opera's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import LOG2_E, add_log_prior, exp2, normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import below_best, eligible, log_count, masked


def _rate(variance: Sum, largest: Array | float) -> Array:
    """min(1/(2 largest), sqrt(ln(M)/(1 + V)))."""
    spread = (1 + variance.value) / log_count(len(variance.value))
    return lax.rsqrt(jnp.maximum(spread, 4 * largest**2))


class _State(NamedTuple):
    # ln(u)/rate. A change of rate raises u to a power, which leaves this a plain sum.
    score: Sum
    variance: Sum
    per_unit: Array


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

    prior: Any
    needs_bounded_losses = True

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        count = problem.num_experts
        zero = Sum.zeros(count)
        prior = 1 / count if self.prior is None else jnp.where(self.prior > 0, self.prior, 1)
        return _State(
            (zero + 2 * jnp.log(prior)).settled(), zero, jnp.asarray(1 / problem.loss_width)
        )

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        rate, mask = _rate(state.variance, 1.0), eligible(self.prior, round.awake)
        weights = rate * exp2(LOG2_E * below_best(rate * state.score.value, mask))
        return state, normalise(masked(weights, mask))

    def update(self, state: _State, feedback: Feedback) -> _State:
        regret, rate = feedback.regret * state.per_unit, _rate(state.variance, 1.0)
        score = state.score + jnp.log1p(rate * regret) / rate
        return _State(score, state.variance + regret**2, state.per_unit)


class _OperaState(NamedTuple):
    score: Sum
    variance: Sum
    largest: Array


class OperaMLProd(Learner):
    """The rule that the opera package calls MLprod. It needs no loss range.

    With V_i the sum of squares of r_i = <w, l> - l_i and E_i the largest |r_i|, both including
    the round just seen, rate_i = min(1/(2 E_i), sqrt(ln(M)/(1 + V_i))). Then S_i becomes
    (rate_i/previous rate_i) S_i + ln(1 + rate_i r_i), and w_i is proportional to
    prior_i rate_i exp(S_i). The bound of `AdaptMLProd` does not apply to it.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.OperaMLProd(), [[0, 4], [0, 4]], loss_range=(0, 4))
    >>> round(float(played.weights[1, 0]), 4)
    0.75
    """

    prior: Any

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _OperaState:
        zero = Sum.zeros(problem.num_experts)
        return _OperaState(zero, zero, zero.value)

    def play(self, state: _OperaState, round: Round) -> tuple[_OperaState, Array]:
        rate = _rate(state.variance, state.largest)
        logits = add_log_prior(rate * state.score.value, self.prior)
        return state, normalise(rate * softmax(logits, round.awake))

    def update(self, state: _OperaState, feedback: Feedback) -> _OperaState:
        variance = state.variance + feedback.regret**2
        largest = jnp.maximum(state.largest, abs(feedback.regret))
        rate = _rate(variance, largest)
        return _OperaState(
            state.score + jnp.log1p(rate * feedback.regret) / rate, variance, largest
        )
