"""Loss vectors on a ball, chosen after seeing the play."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.checks import Scalar, as_choice, as_count
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Ball
from jaxll._core.sums import Sum
from jaxll.envs._linear.ball import OnBall, as_geometry


def _rescaled(vector: Array) -> Array:
    """The vector over its largest entry, so that powers of huge or tiny bets stay in range."""
    peak = abs(vector).max()
    return vector / jnp.where(peak > 0, peak, 1)


def _unit(vector: Array) -> Array:
    square = (vector**2).sum()
    return vector * lax.rsqrt(jnp.where(square > 0, square, 1))


def _one_hot(position: Array, like: Array) -> Array:
    return (jnp.arange(len(like)) == position).astype(like.dtype)


def _orthogonal(play: Array, total: Array) -> Array:
    """A unit vector orthogonal to the total, and the costliest such for the play."""
    axis, play = _unit(total), _rescaled(play)

    def across(vector: Array) -> Array:
        return vector - (vector * axis).sum() * axis

    spare = across(_one_hot(abs(axis).argmin(), axis))
    spare = jnp.where((spare * play).sum() < 0, -spare, spare)
    # Many learners play along the total, which leaves only rounding errors across it.
    has_direction = (across(play) ** 2).sum() > 1e-6
    return _unit(across(jnp.where(has_direction, across(play), spare)))


def _aligned(play: Array, norm: float) -> Array:
    """The vector of dual norm 1 that costs the play most; the first axis against the origin."""
    play = jnp.where((play != 0).any(), _rescaled(play), _one_hot(jnp.asarray(0), play))
    sizes = jnp.where(play != 0, abs(play), 1)
    total = jnp.where(play != 0, sizes**norm, 0).sum()
    return jnp.sign(play) * sizes ** (norm - 1) * total ** (1 / norm - 1)


class LinearAdversary(OnBall):
    """An adaptive adversary on a ball, whose losses all have the dual norm `max_norm`.

    `"orthogonal"` picks a loss that is orthogonal to the total so far and costs the learner at
    least 0. The total then has norm max_norm sqrt(T), so every learner's regret is at least
    radius max_norm sqrt(T). It needs `norm=2` and two dimensions or more. `"aligned"` picks the
    loss that costs the play most in this round, in any norm.

    Args:
        strategy: `"orthogonal"` or `"aligned"`.
        dimension: d.
        radius: as in `LinearTable`.
        norm: as in `LinearTable`.
        constrained: as in `LinearTable`.
        max_norm: as in `LinearTable`.

    >>> import jaxll
    >>> env = jaxll.envs.LinearAdversary(dimension=3, constrained=False)
    >>> round(float(jaxll.replay(jaxll.learners.KT(), env, num_rounds=100).regret[-1]), 2)
    10.0
    """

    dimension: int = eqx.field(static=True)
    strategy: str = eqx.field(static=True)

    def __init__(
        self,
        strategy: str = "orthogonal",
        *,
        dimension: int,
        radius: float = 1.0,
        norm: float = 2.0,
        constrained: bool = True,
        max_norm: Scalar = 1.0,
    ) -> None:
        geometry = as_geometry(radius, norm, constrained, max_norm)
        self.radius, self.norm, self.constrained, self.max_norm = geometry
        self.dimension = as_count("dimension", dimension)
        self.strategy = as_choice("strategy", strategy, ("orthogonal", "aligned"))
        if strategy == "orthogonal" and (self.norm != 2 or self.dimension < 2):
            raise ValueError(
                f"strategy='orthogonal' needs norm=2 and a dimension of at least 2, got norm="
                f"{self.norm:g} and dimension={self.dimension}; use strategy='aligned'"
            )

    @property
    def space(self) -> Ball:
        return self._ball(self.dimension)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        return Sum.zeros(self.dimension)

    def start_task(self, state: Sum, round: Round) -> Sum:
        return Sum.zeros(self.dimension)

    def step(self, state: Sum, round: Round, play: Array) -> tuple[Sum, Outcome]:
        is_aligned = self.strategy == "aligned"
        unit = _aligned(play, self.norm) if is_aligned else _orthogonal(play, state.value)
        return state + unit, Outcome(loss=self.max_norm * unit)
