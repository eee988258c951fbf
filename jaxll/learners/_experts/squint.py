"""Squint, with the improper prior on its learning rate and with two proper ones."""

import functools
import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, argument, prior_argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import eligible, masked, times_prior
from jaxll.learners._experts.squint_weight import conjugate_weight, squint_weight


class SquintState(NamedTuple):
    """R and V, in units of the loss range."""

    regret: Sum
    variance: Sum
    per_unit: Float[Array, ""]

    @classmethod
    def start(cls, problem: Problem) -> "SquintState":
        zero = Sum.zeros(problem.num_experts)
        return cls(zero, zero, jnp.asarray(1 / problem.loss_width))

    def after(self, feedback: Feedback) -> "SquintState":
        regret = feedback.regret * self.per_unit
        return SquintState(self.regret + regret, self.variance + regret**2, self.per_unit)


class _ClosedForm(Learner):
    """A Squint whose weights are a function of R and V alone."""

    prior: OptionalArray = prior_argument()
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> SquintState:
        return SquintState.start(problem)

    def update(self, state: SquintState, feedback: Feedback) -> SquintState:
        return state.after(feedback)


class Squint(_ClosedForm):
    """Squint (Koolen and van Erven, 2015), as in section 2.1.2 of the thesis.

    With r_i = <w, l> - l_i, R_i the sum of r_i and V_i the sum of its squares, w_i is
    proportional to prior_i times the integral of exp(eta R_i - eta^2 V_i) over eta in [0, 1/2].
    Regret to expert i is of order sqrt(V_i (ln M + ln ln T)) (`bounds.squint`). Squint needs
    |r_i| <= 1, so r is divided by the width of the range of the losses shown.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.Squint(), [[0, 1]] * 3000)
    >>> round(float(played.regret[-1]), 3)
    6.158
    """

    def play(self, state: SquintState, round: Round) -> tuple[SquintState, Array]:
        # Nothing bounds the weight of an expert that is never played, so it could overflow.
        regret = masked(state.regret.value, eligible(self.prior))
        weights = squint_weight(regret, state.variance.value)
        return state, normalise(times_prior(weights, self.prior))


class ConjugateSquint(_ClosedForm):
    """`Squint` with a density proportional to exp(linear eta - quadratic eta^2) on its rate.

    w_i is proportional to prior_i times the integral over eta in [0, 1/2] of
    eta exp(eta (R_i + linear) - eta^2 (V_i + quadratic)), with R and V as in `Squint`. Regret to
    expert i is of order sqrt(V_i ln(V_i/prior_i)) (`bounds.conjugate_squint`). Koolen and van
    Erven (2015), Theorem 2.

    Args:
        prior: `[M]` probabilities; uniform by default.
        linear: in [-1e6, 100]. The defaults give the uniform density.
        quadratic: in [0, 1e12].

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.ConjugateSquint(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 3)
    0.582
    """

    _: KW_ONLY
    linear: Scalar = argument(as_number, 0.0, low=-1e6, high=100)
    quadratic: Scalar = argument(as_number, 0.0, high=1e12)

    def play(self, state: SquintState, round: Round) -> tuple[SquintState, Array]:
        regret = masked(state.regret.value, eligible(self.prior)) + self.linear
        weights = conjugate_weight(regret, state.variance.value + self.quadratic)
        return state, normalise(times_prior(weights, self.prior))


class _GridState(eqx.Module):
    sums: SquintState
    num_rates: int = eqx.field(static=True)


class GridSquint(Learner):
    """`Squint` with equal mass on the rates 2^-j, for j from 1 to J = ceil(log2(T)/2) + 1.

    w_i is proportional to prior_i sum_j eta_j exp(eta_j R_i - eta_j^2 V_i), with R and V as in
    `Squint`. With C = ln(J/prior_i), regret to expert i is at most max(3 sqrt(V_i C/2), 4C)
    (`bounds.grid_squint`), derived in this project from Lemma 1 of Koolen and van Erven (2015).

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.GridSquint(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 3)
    0.602
    """

    prior: OptionalArray = prior_argument()
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _GridState:
        count = math.ceil(math.log2(problem.num_rounds) / 2) + 1
        return _GridState(SquintState.start(problem), count)

    def play(self, state: _GridState, round: Round) -> tuple[_GridState, Array]:
        # A list of the few rates compiles to one loop over the experts, and an array to several.
        rates = [0.5**power for power in range(1, state.num_rates + 1)]
        mask = eligible(self.prior, round.awake)
        regret, variance = masked(state.sums.regret.value, mask), state.sums.variance.value
        # The potential keeps each exponential under J/prior_i, so none overflows.
        exponents = [rate * (regret - rate * variance) for rate in rates]
        if round.awake is not None:
            top = masked(functools.reduce(jnp.maximum, exponents), mask, -jnp.inf).max(-1)
            exponents = [masked(exponent - top, mask) for exponent in exponents]
        terms = (rate * jnp.exp(x) for rate, x in zip(rates, exponents, strict=True))
        return state, normalise(times_prior(functools.reduce(jnp.add, terms), self.prior))

    def update(self, state: _GridState, feedback: Feedback) -> _GridState:
        return _GridState(state.sums.after(feedback), state.num_rates)
