"""KL-UCB."""

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxll._core.checks import Scalar, as_number, as_prior
from jaxll._core.records import Round
from jaxll.learners._bandit.pulls import IndexPolicy, Pulls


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


class KLUCB(IndexPolicy):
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

    log_log: float
    _revision = 1  # it once took ln(t - 1)

    def __init__(self, *, log_log: Scalar = 0.0, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)
        self.log_log = as_number("log_log", log_log)

    def play(self, state: Pulls, round: Round) -> tuple[Pulls, Float[Array, " M"]]:
        log_rounds = jnp.log(self._favoured(jnp.asarray(round.index + 1, float)).clip(2))
        budget = log_rounds + self.log_log * jnp.log(log_rounds.clip(1))
        count = state.counts.astype(float).clip(1)
        index = log_lower_limit(state.totals.value / count, budget / count)
        return state, self._choose(index, state)
