"""The opera package's rules that need no loss range: ML-Poly, BOA and its form of ML-Prod.

Each sets an expert's rate from the sum of the squares of its regrets.
"""

import abc
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._archive.migrations import Parts, revised
from jaxll._core.arguments import OptionalArray, prior_argument
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, scaled_exp
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import (
    eligible,
    log_count,
    masked,
    normalise_or_prior,
    or_one,
    times_prior,
)
from jaxll.learners._experts.ties import regret_without_residue, rounding


class Squares(NamedTuple):
    """A sum of squares that neither overflows nor underflows: `scaled` times `unit` squared.

    `unit` is the size of the largest term. Each of the two is one number for all entries of the
    terms, or has one for each.
    """

    scaled: Sum
    unit: Float[Array, "..."]

    def add(self, terms: Array) -> "Squares":
        unit = jnp.maximum(self.unit, abs(terms) if self.unit.ndim else abs(terms).max())
        per_unit = 1 / or_one(unit)
        # Exactly 1 while the unit stays, or the sum would drift.
        shrink = jnp.where(unit == self.unit, 1, (self.unit * per_unit) ** 2)
        scaled = jax.tree.map(lambda part: part * shrink, self.scaled)
        squares = (terms * per_unit) ** 2
        return Squares(scaled + (squares if scaled.value.ndim else squares.sum()), unit)

    @property
    def per_root(self) -> Array:
        """One over the square root of the sum, or 1 while the sum is 0."""
        scaled = jnp.where(self.unit == 0, 1, self.scaled.value)
        return jax.lax.rsqrt(scaled) * (1 / or_one(self.unit))


def from_plain_sum(old: Parts, name: str = "variance") -> Parts:
    """Convert a stored state whose `Sum` of this name has become `Squares`."""
    new = dict(old)
    settled, recent = new.pop(f"{name}._settled"), new.pop(f"{name}._recent")
    # MLPoly kept the square of its unit, OperaMLProd its units, and BOA a floor under its sums.
    unit = new.pop("largest", np.sqrt(new.pop("largest_square", settled + recent)))
    new.pop("floor", None)
    divisor = np.where(unit == 0, 1, unit).reshape(unit.shape + (1,) * (settled.ndim - unit.ndim))
    return new | {
        f"{name}.scaled._settled": settled / divisor / divisor,
        f"{name}.scaled._recent": recent / divisor / divisor,
        f"{name}.unit": unit,
    }


@revised(from_plain_sum)
class _PolyState(NamedTuple):
    regret: Sum
    variance: Squares  # its unit is E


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

    prior: OptionalArray = prior_argument()

    def init(self, problem: Problem, key: PRNGKeyArray) -> _PolyState:
        zero = Sum.zeros(problem.num_experts)
        return _PolyState(zero, Squares(zero, jnp.zeros(())))

    def play(self, state: _PolyState, round: Round) -> tuple[_PolyState, Array]:
        scaled, unit = state.variance
        lead = jnp.maximum(state.regret.value, 0) * (1 / or_one(unit))
        return state, normalise_or_prior(masked(lead / (scaled.value + 1), round.awake), self.prior)

    def update(self, state: _PolyState, feedback: Feedback) -> _PolyState:
        regret = masked(regret_without_residue(feedback), eligible(self.prior))
        return _PolyState(state.regret + regret, state.variance.add(regret))


@revised(from_plain_sum)
class _ScoreState(NamedTuple):
    score: Sum
    variance: Squares  # with a unit for each expert


class _Scored(Learner):
    """Weights proportional to prior_i rate_i exp(rate_i score_i)."""

    prior: OptionalArray = prior_argument()

    @abc.abstractmethod
    def _rate(self, variance: Squares) -> Array:
        """Each expert's rate."""

    @abc.abstractmethod
    def _gain(self, rate: Array, regret: Array) -> Array:
        """What a round adds to each score."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> _ScoreState:
        zero = Sum.zeros(problem.num_experts)
        return _ScoreState(zero, Squares(zero, jnp.zeros(problem.num_experts)))

    def play(self, state: _ScoreState, round: Round) -> tuple[_ScoreState, Array]:
        rate, is_tested = self._rate(state.variance), state.variance.unit != 0
        logits = add_log_prior(rate * state.score.value, self.prior)
        weights = masked(
            rate * scaled_exp(logits, masked(is_tested, round.awake, False)), is_tested
        )
        # An expert that has had no regret would have an infinite rate. So it keeps its prior
        # weight, and the tested ones share the rest.
        mass = masked(times_prior(jnp.ones_like(weights), self.prior), round.awake)
        share, whole = masked(mass, is_tested).sum() / or_one(weights.sum()), mass.sum()
        weights = jnp.where(is_tested, weights * share, mass) * (1 / or_one(whole))
        return state, jnp.where(whole == 0, 1 / len(weights), weights)

    def update(self, state: _ScoreState, feedback: Feedback) -> _ScoreState:
        # An expert stays untested while it matches the learner up to rounding.
        is_match = abs(feedback.regret) <= rounding(feedback.incurred, 2)
        regret = jnp.where(is_match & (state.variance.unit == 0), 0, feedback.regret)
        variance = state.variance.add(regret)
        return _ScoreState(state.score + self._gain(self._rate(variance), regret), variance)


class BOA(_Scored):
    """Bernstein Online Aggregation: w_i is proportional to prior_i rate_i exp(rate_i S_i).

    With V_i the sum of squares of r_i = <w, l> - l_i, including the round just seen,
    rate_i = 1/sqrt(2.2 V_i), and S_i grows by r_i - rate_i r_i^2. This is opera's form of
    Wintenberger's algorithm, and no bound is claimed for it.

    As in opera, an expert whose V_i is 0, because it has always slept or matched the learner, keeps
    its prior weight, and the others share the rest.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.BOA(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 3)
    0.794
    """

    def _rate(self, variance: Squares) -> Array:
        return variance.per_root / math.sqrt(2.2)

    def _gain(self, rate: Array, regret: Array) -> Array:
        return regret * (1 - rate * regret)


class OperaMLProd(_Scored):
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

    def _rate(self, variance: Squares) -> Array:
        """min(1/(2E), sqrt(ln(M)/(1 + V))), with no square of a large E."""
        per_size = 1 / jnp.maximum(variance.unit, 1)
        square = (variance.unit * per_size) ** 2
        spread = (per_size**2 + square * variance.scaled.value) / log_count(len(square))
        return jax.lax.rsqrt(jnp.maximum(spread, 4 * square)) * per_size

    def _gain(self, rate: Array, regret: Array) -> Array:
        return jnp.log1p(rate * regret) / rate
