"""Learners with small regret to every distribution over the experts, from a ladder of rates.

Each keeps a weight for every pair of a learning rate and an expert.
"""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, argument, check_length, prior_argument
from jaxll._core.checks import Numbers, Prior, Range, as_positive
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._linear.newton import solve

# How far rounding may carry a loss past its scale.
SLACK = 1.001
Scale = float | Numbers  # one number, or `[M]`


def _expert_weights(log_weights: Array, awake: Array | None) -> Array:
    """`[M]` probabilities, from the logarithms `[rates, M]` of weights of any total."""
    if awake is not None:
        awake = jnp.broadcast_to(awake, log_weights.shape).ravel()
    return softmax(log_weights.ravel(), awake).reshape(log_weights.shape).sum(0)


def _newton_step(log_weights: Array, rates: Array) -> tuple[Array, Array]:
    """A step towards the multiplier that gives a total of 1, and the log of the present total."""
    top = lax.stop_gradient(log_weights.max())
    weights = jnp.exp(log_weights - top)
    excess = top + jnp.log(weights.sum())
    return -excess * weights.sum() / (rates * weights).sum(), excess


def multiplier(log_weights: Array, rates: Array) -> Array:
    """The mu for which exp(log_weights + rates mu) sums to 1; NaN if it cannot be found.

    The log of the total is convex and increasing in mu, so Newton's method converges from anywhere.
    """
    if rates.shape[-1] == 1:
        # Experts that share their rates move together, so only each rate's total matters.
        log_weights = jax.nn.logsumexp(log_weights, -1, keepdims=True)
    start, fixed_rates = lax.stop_gradient((log_weights, rates))

    def improve(point: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        # Moving the weights themselves keeps the residual precise when mu is large.
        moved, mu = point
        step, excess = _newton_step(moved, fixed_rates)
        return (moved + fixed_rates * step, mu + step), excess

    _, mu = solve(improve, (start, jnp.zeros((), start.dtype)))
    # One more step, outside the loop, carries the derivative of the root.
    return mu + _newton_step(log_weights + rates * mu, rates)[0]


class Ladder(NamedTuple):
    """The state of multi-scale Prod. `scale` is the same in every call.

    Normalising twice in a row equals normalising once, so only `play` does it.
    """

    log_prior: Float[Array, "rates M"]
    log_growth: Sum

    @classmethod
    def start(cls, problem: Problem, prior: Prior, count: int) -> "Ladder":
        """The ladder for `count` experts."""
        shares = 0.25 ** np.arange(math.ceil(math.log2(max(problem.num_rounds, 3)) / 2))
        log_shares = jnp.asarray(np.log(shares / shares.sum()), float)[:, None]
        uniform = jnp.full(1, -math.log(count))
        log_mass = uniform if prior is None else add_log_prior(jnp.zeros(count), prior)
        return cls(log_shares + log_mass[None], Sum.zeros((len(shares), count)))

    def _rates(self, scale: Scale) -> Array:
        steps = jnp.asarray(0.5 ** np.arange(1, len(self.log_prior) + 1), float)
        return steps[:, None] / jnp.reshape(scale, (1, -1))

    def weights(self, awake: Array | None = None) -> Array:
        return _expert_weights(self.log_prior + self.log_growth.value, awake)

    def play(
        self, scale: Scale, hint: Array | None = None, awake: Array | None = None
    ) -> tuple["Ladder", Array]:
        rates, growth = self._rates(scale), self.log_growth
        if hint is not None:
            # The multiplier would undo a common shift, at a cost in digits that is highest for
            # the experts of small scale.
            shares = jnp.broadcast_to(rates[0], hint.shape)
            centre = lax.stop_gradient((shares * hint).sum() / shares.sum())
            growth = growth + rates * (centre - hint)[None]
        growth = growth + rates * multiplier(self.log_prior + growth.value, rates)
        ladder = self._replace(log_growth=growth)
        return ladder, ladder.weights(awake)

    def update(self, scale: Scale, missed: Array) -> "Ladder":
        """Charge each expert its loss minus its hint. One beyond the scale makes the run NaN."""
        missed = jnp.where(abs(missed) <= SLACK * scale, missed, jnp.nan)
        factors = jnp.log1p(-self._rates(scale) * missed[None])
        return self._replace(log_growth=self.log_growth + factors)


def fit_hint(hint: Array | None, value_range: Range | Array) -> tuple[Array | None, Array]:
    """The hint clipped to a range, and the most that it can miss a value of that range by."""
    low, high = value_range
    if hint is None:
        return None, jnp.maximum(abs(low), abs(high))
    return jnp.clip(hint, low, high), jnp.asarray(high - low)


class _ProdState(NamedTuple):
    ladder: Ladder
    hint: Float[Array, " M"]
    loss_range: Float[Array, "2"]


class MultiScaleProd(Learner):
    """Prod over a ladder of rates, with small regret to every distribution over the experts.

    Expert i has a weight for each rate eta = 2^-k/scale_i, k = 1, ..., ceil(log2(T)/2), at first
    proportional to prior_i 4^-k. With the environment's hint m (0 without one) and the loss l,

        w <- Norm(w exp(-eta m)),   play each expert's total,   w <- Norm(w (1 - eta (l - m))).

    Norm is not a division: it multiplies each weight by exp(eta mu), with the one mu that makes the
    total 1. Regret to every distribution f at once is at most

        3 sqrt(C V/2) + max_deviation (2 C + 3),

    where C = KL(f | prior) + ln T and V sums the mean of (l - m)^2 under f (`bounds.pac_bayes`,
    `bounds.small_loss`; `bounds.multi_scale_prod` for unequal scales). That is the order in Foster,
    Rakhlin and Sridharan's "Adaptive Online Learning". The rule is this project's variant of the
    weighted-entropy method of Chen, Luo and Wei (2021), and was not checked against that paper.

    If a loss misses its hint by more than `max_deviation`, or Newton's method has not found mu
    after 60 steps, the next play is NaN, and the run stops with an error.

    Args:
        prior: `[M]` probabilities; uniform by default.
        max_deviation: a bound on |l - m|, one number or `[M]`. The default always holds: the
            largest size of a loss or, with hints, the width of the loss range, to which they are
            clipped. Experts may sleep only with the default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.MultiScaleProd(), [[1, 0]] * 16)
    >>> round(float(played.weights[1, 0]), 4)
    0.3526
    """

    prior: OptionalArray = prior_argument()
    _: KW_ONLY
    max_deviation: OptionalArray = argument(as_positive, None)

    @property
    def needs_bounded_losses(self) -> bool:
        return self.max_deviation is None

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.max_deviation is not None and problem.sleeping:
            raise ValueError(
                "a sleeping expert is given the learner's loss, which may exceed its "
                "max_deviation; leave max_deviation out"
            )
        check_length("max_deviation", self.max_deviation, problem.num_experts)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _ProdState:
        count, loss_range = problem.num_experts, jnp.array(problem.loss_range, float)
        return _ProdState(Ladder.start(problem, self.prior, count), jnp.zeros(count), loss_range)

    def _hint_and_limit(self, state: _ProdState, round: Round) -> tuple[Array | None, Numbers]:
        if self.max_deviation is None:
            return fit_hint(round.hint, state.loss_range)
        return round.hint, self.max_deviation

    def play(self, state: _ProdState, round: Round) -> tuple[_ProdState, Array]:
        hint, max_deviation = self._hint_and_limit(state, round)
        if hint is not None and round.awake is not None:
            # A sleeper will get the learner's loss, so it gets the learner's hint.
            known = jnp.where(round.awake, hint, state.loss_range[0])
            hint = jnp.where(round.awake, known, (state.ladder.weights(round.awake) * known).sum())
        ladder, weights = state.ladder.play(max_deviation, hint, round.awake)
        return _ProdState(ladder, state.hint if hint is None else hint, state.loss_range), weights

    def update(self, state: _ProdState, feedback: Feedback) -> _ProdState:
        _, max_deviation = self._hint_and_limit(state, feedback.round)
        return state._replace(ladder=state.ladder.update(max_deviation, feedback.loss - state.hint))


class _HedgeState(NamedTuple):
    # Both regrets are in units of sqrt(T) half-widths of the loss range.
    expert_regret: Sum
    copy_regret: Sum
    copies: Float[Array, "copies M"]
    per_unit: Float[Array, ""]


def _budgets(largest_divergence: float) -> np.ndarray:
    """1, 2, 4, ..., up to the first that is at least `largest_divergence`."""
    return 2.0 ** np.arange(1 + math.ceil(math.log2(max(1, largest_divergence))))


class TwoLevelHedge(Learner):
    """Hedge over copies of Hedge, each tuned to one distance from the prior.

    Copy j has the rate sqrt(R_j/T), for R_j = 1, 2, 4, ... up to the first that reaches
    ln(1/min prior). Its weight is proportional to exp(-H_j/sqrt(T) - sqrt(R_j)), where H_j is its
    total loss. Losses are measured in half-widths of their range. In those units, regret to every
    distribution f at once is at most 2 sqrt(2 T max(KL(f | prior), 1)) + 0.311 sqrt(T)
    (`bounds.two_level_hedge`, `bounds.quantile`). After Foster, Rakhlin and Sridharan's "Adaptive
    Online Learning"; the rates and constants are this project's.

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> learner = jaxll.learners.TwoLevelHedge([0.9, 0.1])
    >>> played = jaxll.replay(learner, [[1, 0]] * 4, loss_range=(-1, 1))
    >>> round(float(played.weights[1, 0]), 4)
    0.8217
    """

    prior: OptionalArray = prior_argument()
    needs_bounded_losses = True

    def _copies(self, num_experts: int) -> tuple[Array, Array]:
        """Each copy's sqrt(R_j), and the logarithm of its first weight."""
        if self.prior is None:
            roots = jnp.asarray(np.sqrt(_budgets(math.log(num_experts))), float)
            return roots, -roots
        # The prior may be traced, so every copy that it could need is kept, and the rest masked.
        budgets = jnp.asarray(_budgets(-math.log(jnp.finfo(jnp.result_type(float)).tiny)), float)
        divergence = -jnp.log(jnp.where(self.prior > 0, self.prior, 1).min())
        is_needed = budgets / 2 < jnp.maximum(divergence, 1)
        return jnp.sqrt(budgets), jnp.where(is_needed, -jnp.sqrt(budgets), -jnp.inf)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _HedgeState:
        shape = copies, experts = len(self._copies(problem.num_experts)[0]), problem.num_experts
        per_unit = jnp.asarray(2 / (problem.loss_width * math.sqrt(problem.num_rounds)))
        return _HedgeState(Sum.zeros(experts), Sum.zeros(copies), jnp.zeros(shape), per_unit)

    def play(self, state: _HedgeState, round: Round) -> tuple[_HedgeState, Array]:
        regret = state.expert_regret.value
        roots, log_shares = self._copies(len(regret))
        log_prior = add_log_prior(jnp.zeros_like(regret), self.prior)
        log_copies = jax.nn.log_softmax(roots[:, None] * regret[None] + log_prior[None])
        log_weights = (log_shares + state.copy_regret.value)[:, None] + log_copies
        return state._replace(copies=jnp.exp(log_copies)), _expert_weights(log_weights, round.awake)

    def update(self, state: _HedgeState, feedback: Feedback) -> _HedgeState:
        regret = feedback.regret * state.per_unit
        return state._replace(
            expert_regret=state.expert_regret + regret,
            copy_regret=state.copy_regret + (state.copies * regret[None]).sum(-1),
        )
