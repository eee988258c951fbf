"""Loss vectors on a ball that ignore the play: recorded, or drawn inside the scan."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Numbers, Scalar, as_array, check_within
from jaxll._core.labelled import check_aligned, check_forwards
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Ball
from jaxll.envs._linear.ball import OnBall, as_geometry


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
        geometry = as_geometry(radius, norm, constrained, max_norm)
        self.radius, self.norm, self.constrained, self.max_norm = geometry
        check_aligned({"losses": losses, "hints": hints}, axes=[0, 1])
        check_forwards("losses", losses)
        vectors = check_within("losses", as_array("losses", losses, shapes={2: "[T, d]"}), REALS)
        self.losses = self._if_short("losses", vectors, vectors)
        self.hints = None if hints is None else as_array("hints", hints)
        if self.hints is not None:
            if self.hints.shape != self.losses.shape:
                raise ValueError(
                    f"hints has shape {list(self.hints.shape)}, but losses has "
                    f"{list(self.losses.shape)}"
                )
            self.hints = check_within("hints", self.hints, REALS)

    @property
    def space(self) -> Ball:
        return self._ball(self.losses.shape[1])

    @property
    def num_rounds(self) -> int:
        return len(self.losses)

    def reveal(self, state: None, round: Round) -> Round:
        if self.hints is None:
            return round
        return round.replace(hint=jnp.asarray(self.hints)[round.index])

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        return None, Outcome(loss=jnp.asarray(self.losses)[round.index])


class RandomLinear(OnBall):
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

    means: Numbers
    width: Numbers
    hinted: bool = eqx.field(static=True)
    oblivious = True
    independent_tasks = True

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
        geometry = as_geometry(radius, norm, constrained, max_norm)
        self.radius, self.norm, self.constrained, self.max_norm = geometry
        check_aligned({"means": means, "width": width}, axes=[-1])
        self.means = as_array("means", means, shapes={1: "[d]", 2: "[T, d]"})
        self.width = as_array("width", width, shapes={0: "[] (one number)", 1: "[d]"})
        self.hinted = bool(hinted)
        if self.width.shape not in ((), (dimension := self.means.shape[-1],)):
            raise ValueError(f"width has {len(self.width)} entries, but means {dimension}")
        self.means = check_within("means", self.means, REALS)
        self.width = check_within("width", self.width, (0, math.inf))
        longest = abs(self.means) + self.width.reshape((1,) * (self.means.ndim - 1) + (-1,)) / 2
        self.means = self._if_short("|means| + width/2", longest, self.means)

    @property
    def space(self) -> Ball:
        return self._ball(self.means.shape[-1])

    @property
    def stationary(self) -> bool:
        return self.means.ndim == 1

    @property
    def num_rounds(self) -> int | None:
        return None if self.stationary else len(self.means)

    def _mean(self, round: Round) -> Array:
        return jnp.asarray(self.means)[... if self.stationary else round.index]

    def reveal(self, state: None, round: Round) -> Round:
        return round.replace(hint=self._mean(round)) if self.hinted else round

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        mean = self._mean(round)
        heads = round.bernoulli(jnp.full(mean.shape, 0.5, float), steady=True)
        return state, Outcome(loss=mean + self.width * (heads - 0.5), mean=mean)
