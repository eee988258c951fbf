"""Thompson sampling."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxll._core.checks import Scalar
from jaxll._core.normal import standard_normal
from jaxll._core.records import Feedback, Round
from jaxll.learners._bandit.pulls import GaussianOrBounded, Pulls
from jaxll.learners._experts.eligible import least_divisor

# Each is accepted with probability over 0.95, so all five fail less often than once in 3 million.
_PROPOSALS = 5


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


class ThompsonSampling(GaussianOrBounded):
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

    def __init__(self, *, noise_std: Scalar | None = None, prior: ArrayLike | None = None) -> None:
        super().__init__(noise_std, prior)

    def play(self, state: Pulls, round: Round) -> tuple[Pulls, Float[Array, " M"]]:
        if self.noise_std is None:
            return state, self._choose(self._beta_draws(state, round))
        return state, self._choose(self._normal_draws(state, round), state)

    def _beta_draws(self, state: Pulls, round: Round) -> Float[Array, " M"]:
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

    def _normal_draws(self, state: Pulls, round: Round) -> Float[Array, " M"]:
        uniform, count = round.uniform(state.counts.shape), state.counts.astype(float).clip(1)
        if self.prior is not None:
            uniform = _largest_of(self._favoured(jnp.ones(())), uniform).clip(max=1 - 2.0**-24)
        return state.totals.value / count - standard_normal(uniform) * lax.rsqrt(count)

    def update(self, state: Pulls, feedback: Feedback) -> Pulls:
        loss = self._unit_loss(state, feedback)
        if self.noise_std is None:
            # Unlike a comparison, this keeps a NaN.
            loss = jnp.ceil(loss - feedback.round.fork(1).uniform())
        return state.add(feedback, loss)


def _largest_of(count: Float[Array, " M"], uniform: Float[Array, " M"]) -> Float[Array, " M"]:
    """The largest of `count` uniform draws, from one. The count need not be whole."""
    return uniform ** (1 / jnp.maximum(count, least_divisor()))
