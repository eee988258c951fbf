"""Prod and ML-Prod, with fixed rates and with rates that adapt."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, argument, check_length, prior_argument
from jaxll._core.checks import Numbers, Scalar, as_number, as_positive, is_traced, nan_unless
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import below_best, eligible, log_count, masked, or_one


class _State(NamedTuple):
    log_weights: Sum
    rate: Float[Array, "..."]  # one number, or `[M]`


class _FixedRates(Learner):
    """Weights that are multiplied by a factor of at least 1/2 in each round."""

    rate: Scalar | Numbers | None = argument(as_number, None, positive=True)
    _: KW_ONLY
    prior: OptionalArray = prior_argument()
    needs_bounded_losses = True

    def _check_rate(self, problem: Problem, *, step: float) -> None:
        """`step` is the largest number that a rate is multiplied by."""
        if self.rate is None or is_traced(self.rate, step):
            return
        if np.max(self.rate) * step > 0.5:
            low, high = problem.loss_range
            raise ValueError(
                f"{type(self).__name__}'s rate is {np.max(self.rate):g}, but must be at most "
                f"{0.5 / step:g} for losses in [{low:g}, {high:g}]"
            )

    def _rate(self, problem: Problem, *, step: Scalar, size: Scalar) -> Array:
        """`step` limits a given rate, and `size` is the unit of the default one."""
        tuned = min(0.5, math.sqrt(log_count(problem.num_experts) / problem.num_rounds))
        rate = tuned / size if self.rate is None else self.rate
        return nan_unless(rate * step <= 0.50001, rate)

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        return state, softmax(add_log_prior(state.log_weights.value, self.prior), round.awake)


class Prod(_FixedRates):
    """Multiplies w_i by 1 - rate l_i after each round, starting from the prior.

    Regret to expert i is at most ln(1/prior_i)/rate + rate sum l_i^2 (`bounds.prod`). The
    algorithm is Cesa-Bianchi, Mansour and Stoltz's; the bound was derived again in this project.

    Args:
        rate: at most 1/2 over the largest loss. None gives min(1/2, sqrt(ln(M)/T)) over the
            largest absolute loss.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.Prod(0.5), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 4)
    0.6667
    """

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self._check_rate(problem, step=problem.loss_range[1])

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        low, high = problem.loss_range
        rate = self._rate(problem, step=high, size=jnp.maximum(-low, high))
        return _State(Sum.zeros(problem.num_experts), rate)

    def update(self, state: _State, feedback: Feedback) -> _State:
        # Dividing by the common factor 1 - rate <w, l> keeps the leaders' logarithms small.
        rate = state.rate / (1 - state.rate * feedback.incurred)
        return _State(state.log_weights + jnp.log1p(rate * feedback.regret), state.rate)


class MLProd(_FixedRates):
    """Prod on regrets, with a rate for each expert.

    With r_i = <w, l> - l_i, u_i starts at prior_i and is multiplied by 1 + rate_i r_i, and w_i is
    proportional to rate_i u_i. Regret to expert i is at most ln(1/prior_i)/rate_i +
    rate_i sum r_i^2 (`bounds.ml_prod`). Gaillard, Stoltz and van Erven (2014), Theorem 1. For
    the rule that opera calls MLprod, see `OperaMLProd`.

    Args:
        rate: one number or `[M]`, at most 1/2 over the width of the loss range. None gives
            min(1/2, sqrt(ln(M)/T)) over that width.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.MLProd([0.1, 0.4]), [[0, 1]])
    >>> round(float(played.weights[0, 0]), 4)
    0.2
    """

    rate: OptionalArray = argument(as_positive, None)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        check_length("rate", self.rate, problem.num_experts)
        self._check_rate(problem, step=problem.loss_width)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        rate = self._rate(problem, step=problem.loss_width, size=problem.loss_width)
        return _State((Sum.zeros(problem.num_experts) + jnp.log(rate / rate.max())).settled(), rate)

    def update(self, state: _State, feedback: Feedback) -> _State:
        return _State(state.log_weights + jnp.log1p(state.rate * feedback.regret), state.rate)


class _AdaptState(NamedTuple):
    # ln(u)/rate. A change of rate raises u to a power, which leaves this a plain sum.
    score: Sum
    variance: Sum
    per_unit: Float[Array, ""]

    @property
    def rate(self) -> Float[Array, " M"]:
        """min(1/2, sqrt(ln(M)/(1 + V)))."""
        variance = self.variance.value
        return lax.rsqrt(jnp.maximum((1 + variance) / log_count(len(variance)), 4))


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

    prior: OptionalArray = prior_argument()
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _AdaptState:
        zero = Sum.zeros(problem.num_experts)
        prior = 1 / problem.num_experts if self.prior is None else or_one(self.prior)
        score = (zero + 2 * jnp.log(prior)).settled()
        return _AdaptState(score, zero, jnp.asarray(1 / problem.loss_width))

    def play(self, state: _AdaptState, round: Round) -> tuple[_AdaptState, Array]:
        rate, mask = state.rate, eligible(self.prior, round.awake)
        weights = rate * jnp.exp(below_best(rate * state.score.value, mask))
        return state, normalise(masked(weights, mask))

    def update(self, state: _AdaptState, feedback: Feedback) -> _AdaptState:
        regret, rate = feedback.regret * state.per_unit, state.rate
        score = state.score + jnp.log1p(rate * regret) / rate
        return _AdaptState(score, state.variance + regret**2, state.per_unit)
