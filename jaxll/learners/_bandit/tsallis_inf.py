"""Tsallis-INF."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Prior, as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll.learners._bandit.estimates import Estimates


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

    reduced_variance: bool = eqx.field(static=True)
    prior: Prior
    feedback = "bandit"
    needs_bounded_losses = True

    def __init__(self, *, reduced_variance: bool = False, prior: ArrayLike | None = None) -> None:
        self.reduced_variance, self.prior = bool(reduced_variance), as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Estimates:
        # The state holds half the first round's rate, over the width of the loss range.
        return Estimates.start(problem, (1 + self.reduced_variance) / problem.loss_width)

    def play(self, state: Estimates, round: Round) -> tuple[Estimates, Array]:
        regret = state.regret.value
        half_rate = state.rate / jnp.sqrt(jnp.asarray(round.index + 1, float))
        behind = half_rate * (regret.max(-1) - regret)
        if self.prior is not None:
            behind += lax.rsqrt(jnp.asarray(self.prior, float))
            behind -= behind.min(-1)
        return state, tsallis_weights(behind)

    def update(self, state: Estimates, feedback: Feedback) -> Estimates:
        if not self.reduced_variance:
            return state.add(feedback)
        is_heavy = feedback.play * jnp.asarray(feedback.round.index + 1, float) >= 16
        half_width = 1 / state.rate
        return state.add(feedback, jnp.where(is_heavy, half_width, 0))
