"""UCB1."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxll._core.checks import Scalar, as_number
from jaxll._core.records import Round
from jaxll.learners._bandit.pulls import GaussianOrBounded, Pulls


class UCB(GaussianOrBounded):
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

    scale: float

    def __init__(
        self,
        scale: Scalar = 1.0,
        *,
        noise_std: Scalar | None = None,
        prior: ArrayLike | None = None,
    ) -> None:
        super().__init__(noise_std, prior)
        self.scale = as_number("scale", scale)

    def play(self, state: Pulls, round: Round) -> tuple[Pulls, Float[Array, " M"]]:
        rounds = self._favoured(jnp.asarray(round.index, float)).clip(1)
        radius = self.scale * jnp.sqrt(2 * jnp.log(rounds))
        per_root = lax.rsqrt(state.counts.astype(float).clip(1))
        return state, self._choose((state.totals.value * per_root - radius) * per_root, state)
