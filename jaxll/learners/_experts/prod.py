"""Prod and ML-Prod, whose rates are fixed."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    Numbers,
    Prior,
    Scalar,
    as_number,
    as_positive,
    as_prior,
    is_traced,
    nan_unless,
)
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import log_count


class _State(NamedTuple):
    log_weights: Sum
    rate: Float[Array, "..."]  # one number, or `[M]`


def _start(problem: Problem, rate: Numbers | float | None, *, step: Scalar, size: Scalar) -> _State:
    """`step` limits a given rate, and `size` is the unit of the default one."""
    if rate is None:
        rate = min(0.5, math.sqrt(log_count(problem.num_experts) / problem.num_rounds)) / size
    return _State(Sum.zeros(problem.num_experts), nan_unless(rate * step <= 0.50001, rate))


def _check_rate(
    name: str, rate: Numbers | float | None, largest_step: float, problem: Problem
) -> None:
    if rate is None or is_traced(rate, largest_step):
        return
    if np.max(rate) * largest_step > 0.5:
        low, high = problem.loss_range
        raise ValueError(
            f"{name}'s rate is {np.max(rate):g}, but must be at most {0.5 / largest_step:g} for "
            f"losses in [{low:g}, {high:g}]"
        )


class Prod(Learner):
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

    rate: float | None
    prior: Prior
    needs_bounded_losses = True

    def __init__(self, rate: Scalar | None = None, *, prior: ArrayLike | None = None) -> None:
        self.rate = None if rate is None else as_number("rate", rate, positive=True)
        self.prior = as_prior(prior)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        _check_rate("Prod", self.rate, problem.loss_range[1], problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        low, high = problem.loss_range
        return _start(problem, self.rate, step=high, size=jnp.maximum(-low, high))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        return state, softmax(add_log_prior(state.log_weights.value, self.prior), round.awake)

    def update(self, state: _State, feedback: Feedback) -> _State:
        # Dividing by the common factor 1 - rate <w, l> keeps the leaders' logarithms small.
        rate = state.rate / (1 - state.rate * feedback.incurred)
        return _State(state.log_weights + jnp.log1p(rate * feedback.regret), state.rate)


class MLProd(Learner):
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

    rate: Numbers | None
    prior: Prior
    needs_bounded_losses = True

    def __init__(self, rate: ArrayLike | None = None, *, prior: ArrayLike | None = None) -> None:
        self.rate = None if rate is None else as_positive("rate", rate)
        self.prior = as_prior(prior)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.rate is not None and self.rate.shape not in ((), (problem.num_experts,)):
            raise ValueError(
                f"MLProd has {len(self.rate)} rates, but there are {problem.num_experts} experts"
            )
        _check_rate("MLProd", self.rate, problem.loss_width, problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        state = _start(problem, self.rate, step=problem.loss_width, size=problem.loss_width)
        logs = state.log_weights + jnp.log(state.rate / state.rate.max())
        return state._replace(log_weights=logs.settled())

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        return state, softmax(add_log_prior(state.log_weights.value, self.prior), round.awake)

    def update(self, state: _State, feedback: Feedback) -> _State:
        return _State(state.log_weights + jnp.log1p(state.rate * feedback.regret), state.rate)
