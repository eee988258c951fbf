"""Bandit learners for any losses. They estimate every arm's loss from the one that was drawn."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.arguments import OptionalArray, argument, flag_argument, prior_argument
from jaxll._core.checks import Scalar, as_number, is_traced, nan_unless
from jaxll._core.learner import Learner, as_learner
from jaxll._core.numerics import add_log_prior, normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Play, Space
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import least_divisor
from jaxll.learners._experts.wrapping import (
    check_inner,
    common_spaces,
    forwarded,
    full_feedback,
    mix_plays,
    probabilities,
    uniform_play,
)


def _estimate_losses(feedback: Feedback, low: Array) -> Array:
    """(loss - low)/probability at the entry drawn, and 0 elsewhere: unbiased for loss - low."""
    chance = jnp.maximum(probabilities(feedback.play), least_divisor())
    return jnp.where(feedback.chosen, (feedback.incurred - low) / chance, 0)


class _Estimates(NamedTuple):
    """Estimated regrets, which rank arms as estimated losses do but stay small near the lead."""

    regret: Sum
    low: Float[Array, ""]
    rate: Float[Array, ""]

    @classmethod
    def start(cls, problem: Problem, rate: Scalar) -> "_Estimates":
        low = jnp.asarray(problem.loss_range[0], float)
        return cls(Sum.zeros(problem.num_experts), low, jnp.asarray(rate, float))

    def add(self, feedback: Feedback, baseline: Array | None = None) -> "_Estimates":
        """Each arm's estimate is centred on its `baseline` above `low`, and is unbiased for any."""
        centre = self.low if baseline is None else self.low + baseline
        regret = feedback.incurred - centre - _estimate_losses(feedback, centre)
        return self._replace(regret=self.regret + regret)


class Exp3(Learner):
    """Exponential weights on importance-weighted losses, for bandit feedback.

    The arm I drawn from w adds l_I/w_I to its total L_I, and w_i is proportional to
    prior_i exp(-rate L_i). Losses count from the low end of their range, and no uniform exploration
    is mixed in. For losses in [0, 1] and a uniform prior, pseudo-regret is at most
    ln(M)/rate + rate T M/2, or 2 sqrt(T M ln M) with the default rate (`bounds.exp3`). This is
    Bubeck and Cesa-Bianchi's (2012) form but for one round: the play of round t uses the rate of
    round t, where theirs uses that of round t - 1. The constants were not checked against
    their text.

    Args:
        rate: the learning rate. None gives sqrt(ln(M)/(t M)) for the play of round t = 1, 2, ...,
            over the width of the loss range.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.Exp3(), [[0, 1]] * 200)
    >>> bool(played.weights[-1, 0] > 0.9)
    True
    """

    rate: Scalar | None = argument(as_number, None)
    _: KW_ONLY
    prior: OptionalArray = prior_argument()
    feedback = "bandit"
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Estimates:
        first = math.sqrt(math.log(problem.num_experts) / problem.num_experts) / problem.loss_width
        return _Estimates.start(problem, first if self.rate is None else self.rate)

    def play(self, state: _Estimates, round: Round) -> tuple[_Estimates, Array]:
        rate = state.rate
        if self.rate is None:
            rate = rate / jnp.sqrt(jnp.asarray(round.index + 1, float))
        return state, softmax(add_log_prior(rate * state.regret.value, self.prior))

    def update(self, state: _Estimates, feedback: Feedback) -> _Estimates:
        return state.add(feedback)


def tsallis_weights(behind: Array) -> Array:
    """1/(behind + z)^2, for the z that makes them sum to 1. The least of `behind` is 0.

    Newton's method runs on sum^(-1/2), which is concave and nearly straight in z. From z = 1 it
    rises to the root, in a number of steps that hardly depends on the number of arms.
    """
    offset = jnp.ones(())
    for _ in range(4 + (behind.dtype == jnp.float64) + (len(behind) > 256) * 2):
        root = 1 / (behind + offset)
        total = (root**2).sum(-1)
        offset += (jnp.sqrt(total) - 1) * total / (root**3).sum(-1)
    return normalise(1 / (behind + offset) ** 2)


class TsallisINF(Learner):
    """Mirror descent with the 1/2-Tsallis entropy, for stochastic and adversarial bandits alike.

    With L the importance-weighted totals of `Exp3` and rate = 2/sqrt(t) in round t,
    w_i = 4/(rate (L_i - x))^2, where x makes the weights sum to 1. In units of the loss range,
    pseudo-regret is at most 4 sqrt(M T) + 1 (`bounds.tsallis_inf`), and grows like ln T under a
    gap. Zimmert and Seldin (2021), Theorem 1.

    Args:
        reduced_variance: use their other estimator, with rate = 4/sqrt(t). An arm whose weight is
            at least rate^2 adds 1/2, and (l - 1/2)/w more if it is drawn. That halves the bound's
            leading term, and quarters it under a gap, but adds one in M ln T.
        prior: `[M]` probabilities, which are the first weights. The regulariser is then the Bregman
            divergence from them: w_i = (1/sqrt(prior_i) + rate (L_i - x)/2)^-2. The paper's
            bounds are for the uniform prior.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.TsallisINF(), [[0, 1]] * 200)
    >>> bool(played.weights[-1, 0] > 0.9)
    True
    """

    _: KW_ONLY
    reduced_variance: bool = flag_argument(False)
    prior: OptionalArray = prior_argument()
    feedback = "bandit"
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Estimates:
        # The state holds half the first round's rate, over the width of the loss range.
        return _Estimates.start(problem, (1 + self.reduced_variance) / problem.loss_width)

    def play(self, state: _Estimates, round: Round) -> tuple[_Estimates, Array]:
        regret = state.regret.value
        half_rate = state.rate / jnp.sqrt(jnp.asarray(round.index + 1, float))
        behind = half_rate * (regret.max(-1) - regret)
        if self.prior is not None:
            behind += lax.rsqrt(jnp.asarray(self.prior, float))
            behind -= behind.min(-1)
        return state, tsallis_weights(behind)

    def update(self, state: _Estimates, feedback: Feedback) -> _Estimates:
        if not self.reduced_variance:
            return state.add(feedback)
        is_heavy = feedback.play * jnp.asarray(feedback.round.index + 1, float) >= 16
        half_width = 1 / state.rate
        return state.add(feedback, jnp.where(is_heavy, half_width, 0))


class _State(NamedTuple):
    inner: PyTree
    inner_play: Play
    exploration: Float[Array, ""]
    low: Float[Array, ""]


class ImportanceWeighted(Learner):
    """Runs a full-feedback learner, over experts or lifelong, on estimates of the unseen losses.

    With N entries (M, or G H) and the inner play w, it plays p = (1 - exploration) w +
    exploration/N. The inner learner is shown (l - low)/p at the entry drawn and 0 elsewhere. It is
    told that these lie in [0, N width/exploration], and that their scale is sqrt(N) width.

    The estimates are unbiased, so pseudo-regret is at most the inner learner's expected regret on
    them plus exploration * T * width (derived in this project). Learners that adapt to the
    variance, such as `AdaHedge`, suit it better than those that tune to the range.

    Args:
        learner: any learner with full feedback.
        exploration: in [0, 1]; by default min(1/2, (N ln(N)/n)^(1/3)) for tasks of n rounds. With
            0 the learner must accept unbounded losses; over `Hedge(rate)` that is `Exp3(rate)`.

    >>> import jaxll
    >>> from jaxll.learners import AdaHedge, ImportanceWeighted
    >>> played = jaxll.replay(ImportanceWeighted(AdaHedge(), exploration=0.1), [[0, 1]] * 200)
    >>> round(float(played.weights[-1, 0]), 2)
    0.95
    """

    learner: Learner = argument(as_learner)
    _: KW_ONLY
    exploration: Scalar | None = argument(as_number, None, high=1)
    feedback = "bandit"
    needs_bounded_losses = True
    randomized = forwarded("randomized")

    def __check_init__(self) -> None:
        common_spaces([self.learner])

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return common_spaces([self.learner])

    def _exploration(self, problem: Problem) -> Scalar:
        count = math.prod(problem.space.loss_shape)
        tuned = min(0.5, (count * math.log(max(count, 2)) / problem.num_rounds) ** (1 / 3))
        return tuned if self.exploration is None else self.exploration

    def _inner_problem(self, problem: Problem) -> Problem:
        count, exploration = math.prod(problem.space.loss_shape), self._exploration(problem)
        explores = is_traced(exploration) or exploration > 0
        return problem.replace(
            feedback="full",
            loss_range=(0.0, count * problem.loss_width / exploration if explores else math.inf),
            loss_scale=math.sqrt(count) * problem.loss_width,
        )

    def check(self, problem: Problem) -> None:
        super().check(problem)
        check_inner(self, self.learner, self._inner_problem(problem))

    def _start(self, inner: PyTree, problem: Problem) -> _State:
        exploration = jnp.asarray(self._exploration(problem), float)
        if self.learner.needs_bounded_losses:
            exploration = nan_unless(exploration > 0, exploration)
        low = jnp.asarray(problem.loss_range[0], float)
        return _State(inner, uniform_play(problem.space.loss_shape), exploration, low)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._start(self.learner.init(self._inner_problem(problem), key), problem)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        inner = self.learner.end_task(state.inner, self._inner_problem(problem), key)
        return self._start(inner, problem)

    def play(self, state: _State, round: Round) -> tuple[_State, Play]:
        inner, play = self.learner.play(state.inner, round)
        explored = mix_plays(state.exploration, uniform_play(probabilities(play).shape), play)
        return state._replace(inner=inner, inner_play=play), explored

    def update(self, state: _State, feedback: Feedback) -> _State:
        estimate = _estimate_losses(feedback, state.low)
        told = full_feedback(state.inner_play, estimate, feedback.round, feedback.label)
        inner = self.learner.update(state.inner, told)
        return state._replace(inner=inner, inner_play=uniform_play(estimate.shape))
