"""Loss vectors on a ball: recorded, drawn inside the scan, or chosen after seeing the play."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, Range, Scalar, as_choice, as_count, as_number, is_traced
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned, check_forwards
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Ball, dual_exponent
from jaxll._core.sums import Sum
from jaxll.envs._arguments import as_finite, as_shaped, require
from jaxll.envs._means import GivenMeans


class OnBall(Environment):
    """Linear losses whose dual norm is at most `max_norm`. `loss_range` tells learners so."""

    radius: float = eqx.field(static=True)
    norm: float = eqx.field(static=True)
    constrained: bool = eqx.field(static=True)
    max_norm: float

    def __init__(self, radius: float, norm: float, constrained: bool, max_norm: Scalar) -> None:
        if is_traced(radius, norm):
            raise ValueError("radius and norm define the decision space, so they cannot be traced")
        self.radius, self.norm = as_number("radius", radius), as_number("norm", norm, low=1)
        self.constrained = bool(constrained)
        self.max_norm = as_number("max_norm", max_norm, positive=True)

    @property
    def loss_range(self) -> Range:
        return (-self.max_norm, self.max_norm)

    def _ball(self, d: int) -> Ball:
        return Ball(dimension=d, radius=self.radius, norm=self.norm, constrained=self.constrained)

    def _if_short(self, name: str, vectors: Numbers, value: Numbers) -> Numbers:
        """Return `value`, if no vector is longer than `max_norm` by more than rounding."""
        # Dividing first keeps the powers of large vectors from overflowing.
        vectors, dual = vectors / self.max_norm, dual_exponent(self.norm)
        if is_traced(vectors):
            return require(name, value, jnp.linalg.norm(vectors, dual, axis=-1) <= 1 + 1e-5, "")
        sizes = np.linalg.norm(vectors, dual, axis=-1)
        rule = f"must be at most {self.max_norm:g}; rescale the losses or raise max_norm"
        require(f"the {dual:g}-norm of {name}", self.max_norm * sizes, sizes <= 1 + 1e-6, rule)
        return value


class LinearTable(OnBall):
    """Recorded loss vectors y on a ball, where playing w costs <w, y>.

    Regret is to the best point of the ball. With `record="expert_regret"`, `Result.expert_regret`
    holds the learner's total loss and then the d totals of y, which give the regret to any point.

    Args:
        losses: `[T, d]`.
        hints: `[T, d]` guesses, shown before each play.
        radius: the comparators' largest norm.
        norm: the p of that norm.
        constrained: whether plays must stay in the ball too. Betting learners need False.
        max_norm: a bound on the dual norm of a loss. A longer one is refused.

    >>> import jaxll
    >>> jaxll.envs.LinearTable([[0.6, 0.8]], radius=2).space
    Ball(dimension=2, radius=2.0, norm=2.0, constrained=True)
    """

    losses: Numbers
    hints: Numbers | None
    oblivious = True
    num_tasks = 1

    def __init__(
        self,
        losses: ArrayLike,
        *,
        hints: ArrayLike | None = None,
        radius: float = 1.0,
        norm: float = 2.0,
        constrained: bool = True,
        max_norm: Scalar = 1.0,
    ) -> None:
        super().__init__(radius, norm, constrained, max_norm)
        check_aligned({"losses": losses, "hints": hints}, axes=[0, 1])
        check_forwards("losses", losses)
        vectors = as_finite("losses", losses, {2: "[T, d]"})
        self.losses, self.hints = self._if_short("losses", vectors, vectors), None
        if hints is not None:
            self.hints = as_finite("hints", as_shaped("hints", hints, vectors.shape))

    @property
    def space(self) -> Ball:
        return self._ball(self.losses.shape[1])

    @property
    def num_rounds(self) -> int:
        return len(self.losses)

    def reveal(self, state: None, round: Round) -> Round:
        hint = None if self.hints is None else jnp.asarray(self.hints)[round.index]
        return round.replace(hint=hint)

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        return None, Outcome(loss=jnp.asarray(self.losses)[round.index])


class RandomLinear(GivenMeans, OnBall):
    """Loss vectors on a ball, drawn inside the scan: each coordinate is its mean +- width/2.

    The signs are fair and independent. The mean is known, so results have `pseudo_regret`.

    Args:
        means: `[d]`, or `[T, d]` for means that change by round.
        width: one number or `[d]`, as for the sign noise of `Stochastic`. The dual norm of
            |means| + width/2 must be at most `max_norm`.
        hinted: whether the means are shown as the hint.
        radius: as in `LinearTable`.
        norm: as in `LinearTable`.
        constrained: as in `LinearTable`.
        max_norm: as in `LinearTable`.

    >>> import jaxll
    >>> env = jaxll.envs.RandomLinear([0.1, 0.0], width=1.0)
    >>> learner = jaxll.learners.AdaptiveGradientDescent()
    >>> jaxll.simulate(learner, env, key=0, seeds=4, num_rounds=50).pseudo_regret.shape
    (4, 50)
    """

    width: Numbers
    hinted: bool = eqx.field(static=True)
    independent_tasks = True
    num_tasks = None  # `[T, d]` means serve any number of tasks

    def __init__(
        self,
        means: ArrayLike,
        *,
        width: ArrayLike,
        hinted: bool = False,
        radius: float = 1.0,
        norm: float = 2.0,
        constrained: bool = True,
        max_norm: Scalar = 1.0,
    ) -> None:
        OnBall.__init__(self, radius, norm, constrained, max_norm)
        check_aligned({"means": means, "width": width}, axes=[-1])
        means = as_finite("means", means, {1: "[d]", 2: "[T, d]"})
        width = as_shaped("width", width, (), means.shape[-1:])
        self.width, self.hinted = as_finite("width", width, bounds=(0, math.inf)), bool(hinted)
        half = self.width.reshape((1,) * (means.ndim - 1) + (-1,)) / 2
        longest = abs(means) + half  # type: ignore[operator]
        self.means = self._if_short("|means| + width/2", longest, means)

    @property
    def space(self) -> Ball:
        return self._ball(self.means.shape[-1])

    def reveal(self, state: None, round: Round) -> Round:
        return round.replace(hint=self._in_round(self.means, round)) if self.hinted else round

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        mean = self._in_round(self.means, round)
        heads = round.bernoulli(jnp.full(mean.shape, 0.5, float), steady=True)
        return state, Outcome(loss=mean + self.width * (heads - 0.5), mean=mean)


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
        super().__init__(radius, norm, constrained, max_norm)
        self.dimension = as_count("dimension", dimension)
        self.strategy = as_choice("strategy", strategy, ("orthogonal", "aligned"))
        if strategy == "orthogonal" and (self.norm != 2 or self.dimension < 2):
            raise ValueError("'orthogonal' needs norm=2 and dimension > 1; use strategy='aligned'")

    @property
    def space(self) -> Ball:
        return self._ball(self.dimension)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        return Sum.zeros(self.dimension)

    def start_task(self, state: Sum, round: Round) -> Sum:
        return Sum.zeros(self.dimension)

    def step(self, state: Sum, round: Round, play: Array) -> tuple[Sum, Outcome]:
        # Over its largest entry, so that powers of huge or tiny bets stay in range.
        play = play / jnp.where((peak := abs(play).max()) > 0, peak, 1)
        is_aligned = self.strategy == "aligned"
        unit = _aligned(play, self.norm) if is_aligned else _orthogonal(play, _unit(state.value))
        return state + unit, Outcome(loss=self.max_norm * unit)


def _unit(vector: Array) -> Array:
    square = (vector**2).sum()
    return vector * lax.rsqrt(jnp.where(square > 0, square, 1))


def _orthogonal(play: Array, axis: Array) -> Array:
    """Return the unit vector orthogonal to `axis` that costs the play most."""

    def across(vector: Array) -> Array:
        return vector - (vector * axis).sum() * axis

    spare = across((jnp.arange(len(axis)) == abs(axis).argmin()).astype(axis.dtype))
    spare = jnp.where((spare * play).sum() < 0, -spare, spare)
    # Many learners play along the total, which leaves only rounding errors across it.
    has_direction = (across(play) ** 2).sum() > 1e-6
    return _unit(across(jnp.where(has_direction, across(play), spare)))


def _aligned(play: Array, norm: float) -> Array:
    """Return the vector of dual norm 1 that costs the play most; at the origin, the first axis."""
    play = jnp.where((play != 0).any(), play, np.eye(1, len(play), dtype=play.dtype)[0])
    sizes = jnp.where(play != 0, abs(play), 1)
    total = jnp.where(play != 0, sizes**norm, 0).sum()
    return jnp.sign(play) * sizes ** (norm - 1) * total ** (1 / norm - 1)
