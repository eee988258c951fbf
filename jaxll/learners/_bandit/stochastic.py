"""Bandit learners for i.i.d. losses. Each plays the least index, from the arms' counts and sums."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxll._core.arguments import OptionalArray, argument, prior_argument
from jaxll._core.checks import Scalar, as_number, is_traced
from jaxll._core.learner import Learner
from jaxll._core.normal import standard_normal
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import eligible, least_divisor, masked
from jaxll.learners._experts.ties import rounding

# Each is accepted with probability over 0.95, so all five fail less often than once in 3 million.
_PROPOSALS = 5


class _Pulls(NamedTuple):
    """How often each arm was drawn, and its total loss above `low` in the learner's unit."""

    counts: Int32[Array, " M"]
    totals: Sum
    low: Float[Array, ""]
    per_unit: Float[Array, ""]


class _IndexPolicy(Learner):
    """A bandit learner that plays from its `_Pulls`."""

    _: KW_ONLY
    prior: OptionalArray = prior_argument()
    feedback = "bandit"
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Pulls:
        low, width = jnp.asarray(self._origin_and_unit(problem), float)
        arms = problem.num_experts
        return _Pulls(jnp.zeros(arms, jnp.int32), Sum.zeros(arms), low, 1 / width)

    def update(self, state: _Pulls, feedback: Feedback) -> _Pulls:
        return state._replace(
            counts=state.counts + feedback.chosen.astype(jnp.int32),
            totals=state.totals + jnp.where(feedback.chosen, self._unit_loss(state, feedback), 0),
        )

    def _origin_and_unit(self, problem: Problem) -> tuple[float, Scalar]:
        return problem.loss_range[0], problem.loss_width

    def _unit_loss(self, state: _Pulls, feedback: Feedback) -> Float[Array, ""]:
        loss = (feedback.incurred - state.low) * state.per_unit
        return jnp.clip(loss, 0, 1) if self.needs_bounded_losses else loss

    def _favoured(self, value: Array) -> Array:
        """`value`, times each arm's prior over the uniform one."""
        return value if self.prior is None else value * len(self.prior) * self.prior

    def _choose(self, index: Array, state: _Pulls | None = None) -> Float[Array, " M"]:
        """Equal weights on the arms of positive prior whose index is the least, up to rounding.

        Given the state, untried arms go first.
        """
        possible = eligible(self.prior)
        if state is not None:
            is_untried = masked(state.counts == 0, possible, False)
            index = jnp.where(is_untried.any(), -is_untried.astype(float), index)
        index = masked(index, possible, jnp.inf)
        least = index.min()
        return normalise((index <= least + rounding(1 + abs(least), 4)).astype(index.dtype))


class _GaussianOrBounded(_IndexPolicy):
    """One that measures losses by their noise's standard deviation, if it is given one."""

    _: KW_ONLY
    noise_std: Scalar | None = argument(as_number, None, positive=True)

    @property
    def needs_bounded_losses(self) -> bool:  # type: ignore[override]
        return self.noise_std is None

    def check(self, problem: Problem) -> None:
        is_unbounded = not is_traced(problem.loss_range) and math.isinf(problem.loss_width)
        if is_unbounded and self.noise_std is None:
            remedy = "for Gaussian losses, give it noise_std"
            raise ValueError(f"{type(self).__name__} needs a finite loss_range; {remedy}")
        super().check(problem)

    def _origin_and_unit(self, problem: Problem) -> tuple[float, Scalar]:
        return super()._origin_and_unit(problem) if self.noise_std is None else (0, self.noise_std)


class UCB(_GaussianOrBounded):
    """UCB1 (Auer, Cesa-Bianchi and Fischer, 2002), for bandits whose losses are i.i.d.

    It tries each arm once. After t rounds it plays the arm with the least
    m_i - scale sqrt(2 ln(t)/n_i), where m_i is the mean of its n_i losses in units of the loss
    range. Tied arms share the weight. With scale 1, pseudo-regret is at most the sum of
    8 ln(T)/gap_i + (1 + pi^2/3) gap_i over the worse arms (`bounds.ucb`). An adversary can make
    its regret linear; `TsallisINF` withstands one.

    Args:
        scale: the factor on the confidence radius. Many texts' sqrt(ln(t)/2n) is 0.5.
        noise_std: for Gaussian losses, their standard deviation. It is then the unit, and no range
            is needed. The index is KL-UCB's for that family, whose divergence is gap^2/2.
        prior: `[M]` probabilities that each arm is the best. Arm i has M prior_i t in place of t,
            so a doubtful arm is explored less, and one of prior 0 never. This project's rule.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.UCB(), [[0, 1]] * 200)
    >>> float(played.weights[2:, 1].sum())
    6.0
    """

    scale: Scalar = argument(as_number, 1.0)

    def play(self, state: _Pulls, round: Round) -> tuple[_Pulls, Float[Array, " M"]]:
        rounds = self._favoured(jnp.asarray(round.index, float)).clip(1)
        radius = self.scale * jnp.sqrt(2 * jnp.log(rounds))
        per_root = lax.rsqrt(state.counts.astype(float).clip(1))
        return state, self._choose((state.totals.value * per_root - radius) * per_root, state)


def log_lower_limit(mean: Float[Array, " M"], level: Float[Array, " M"]) -> Float[Array, " M"]:
    """ln q for the q below `mean` with kl(mean, q) = level, between Bernoulli distributions.

    The divergence is convex in drop = ln(mean/q), so Newton's method falls to the root from any
    upper bound. Written in the drop, it does not cancel when q is near the mean.
    """
    least = float(jnp.finfo(mean.dtype).eps) ** 2
    mean, rest = jnp.maximum(mean, least), jnp.maximum(1 - mean, least)
    # kl >= (mean - q)^2/2v, where v is the largest variance between q and the mean.
    reach = jnp.minimum(2 * level * mean, (level + jnp.sqrt(level * (level + 2 * rest))) ** 2)
    reach = jnp.minimum(jnp.sqrt(reach) / mean, 1)
    drop = jnp.minimum(-jnp.log1p(-reach), (level - rest * jnp.log(rest)) / mean)
    for _ in range(4 + 2 * (mean.dtype == jnp.float64)):
        gap = -mean * jnp.expm1(-drop)
        divergence = mean * drop - rest * jnp.log1p(gap / rest)
        drop -= (divergence - level) * (rest + gap) / gap
    return jnp.log(mean) - drop


class KLUCB(_IndexPolicy):
    """KL-UCB (Garivier and Cappé, 2011): UCB with the exact confidence limit of Bernoulli losses.

    It tries each arm once. In round t = 1, 2, ..., arm i's index is the least q with
    n_i kl(m_i, q) <= ln t + log_log ln ln t, where m_i is the mean of its n_i losses in units of
    the loss range. It plays the least index. Tied arms share the weight, and of those that have
    lost nothing the least tried go first.

    On Bernoulli losses its pseudo-regret over ln T tends to the least possible constant
    (`bounds.lai_robbins`). The paper's bound for a finite horizon has no explicit constants.

    Args:
        log_log: the paper's c. Its proof takes 3, and its experiments 0.
        prior: as in `UCB`.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.KLUCB(), [[0.2, 0.6]] * 200)
    >>> float(played.weights[2:, 1].sum())
    8.0
    """

    _: KW_ONLY
    log_log: Scalar = argument(as_number, 0.0)
    _revision = 1  # it once took ln(t - 1)

    def play(self, state: _Pulls, round: Round) -> tuple[_Pulls, Float[Array, " M"]]:
        log_rounds = jnp.log(self._favoured(jnp.asarray(round.index + 1, float)).clip(2))
        budget = log_rounds + self.log_log * jnp.log(log_rounds.clip(1))
        count = state.counts.astype(float).clip(1)
        index = log_lower_limit(state.totals.value / count, budget / count)
        return state, self._choose(index, state)


def gamma(shape: Float[Array, "*n"], round: Round) -> Float[Array, "*n"]:
    """Gamma draws for shapes of at least 1, by Marsaglia and Tsang's (2000) rejection method.

    `jax.random.gamma` runs a loop for each entry, and draws other numbers in float64.
    """

    centres = round.uniform((2, _PROPOSALS, *shape.shape))
    normal = standard_normal(centres[0])
    mode = shape - 1 / 3
    step = normal * lax.rsqrt(9 * mode)
    growth = step * (3 + step * (3 + step))
    # The method's test is x^2/2 + mode (3 ln(1 + step) - growth), whose low powers cancel.
    remainder = jnp.log1p(step) - step * (1 - step * (1 / 2 - step / 3))
    is_accepted = jnp.log1p(-centres[1]) <= 3 * mode * remainder
    drawn = shape
    for proposal in range(_PROPOSALS):
        drawn = jnp.where(is_accepted[proposal], mode * (1 + growth[proposal]), drawn)
    return drawn


def _largest_of(count: Float[Array, " M"], uniform: Float[Array, " M"]) -> Float[Array, " M"]:
    """The largest of `count` uniform draws, from one. The count need not be whole."""
    return uniform ** (1 / jnp.maximum(count, least_divisor()))


class ThompsonSampling(_GaussianOrBounded):
    """Plays the arm with the least draw from its Beta posterior, for losses that are i.i.d.

    An arm with a ones and b zeros draws from Beta(1 + a, 1 + b). Any other loss l, in units of the
    loss range, counts as a one with probability l. This is Thompson's (1933) rule in the form of
    Agrawal and Goyal (2012). On Bernoulli losses its pseudo-regret over ln T tends to the least
    possible constant (`bounds.lai_robbins`); the known bounds for a finite horizon have no explicit
    constants.

    The play marks the arm drawn, so the environment must be oblivious.

    Args:
        noise_std: for Gaussian losses, their standard deviation. It then tries each arm once, and
            an arm with n losses of mean m draws from N(m, noise_std^2/n), the posterior under a
            flat prior.
        prior: `[M]` probabilities that each arm is the best. Arm i starts from Beta(1, M prior_i),
            which makes the first arm a draw from the prior. With `noise_std`, it takes the least
            of M prior_i draws. This project's rule.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.ThompsonSampling(), [[0, 1]] * 200)
    >>> played.weights[-1].tolist()
    [1.0, 0.0]
    """

    randomized = True

    def play(self, state: _Pulls, round: Round) -> tuple[_Pulls, Float[Array, " M"]]:
        if self.noise_std is None:
            return state, self._choose(self._beta_draws(state, round))
        return state, self._choose(self._normal_draws(state, round), state)

    def _beta_draws(self, state: _Pulls, round: Round) -> Float[Array, " M"]:
        ones = state.totals.value
        zeros = jnp.maximum(state.counts.astype(float) - ones, 0)
        if self.prior is None:
            lost, won = gamma(1 + jnp.stack([ones, zeros]), round)
        else:
            # The shape may be under 1, and Gamma(s) is Gamma(s + 1) times U^(1/s).
            shape = zeros + self._favoured(jnp.ones(()))
            lost, won = gamma(1 + jnp.stack([ones, shape]), round)
            won *= _largest_of(shape, round.uniform(shape.shape))
        return lost / (lost + won)

    def _normal_draws(self, state: _Pulls, round: Round) -> Float[Array, " M"]:
        uniform, count = round.uniform(state.counts.shape), state.counts.astype(float).clip(1)
        if self.prior is not None:
            uniform = _largest_of(self._favoured(jnp.ones(())), uniform).clip(max=1 - 2.0**-24)
        return state.totals.value / count - standard_normal(uniform) * lax.rsqrt(count)

    def _unit_loss(self, state: _Pulls, feedback: Feedback) -> Float[Array, ""]:
        loss = super()._unit_loss(state, feedback)
        # A coin with the mean `loss`. Unlike a comparison, this keeps a NaN.
        return jnp.ceil(loss - feedback.round.fork(1).uniform()) if self.noise_std is None else loss
