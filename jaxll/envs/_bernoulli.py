"""Independent 0/1 losses with given means."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, Range, as_array, as_names, check_within
from jaxll._core.environment import Environment
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space, space_of

MEAN_SHAPES = {1: "[M]", 2: "[T, M]", 3: "[K, G, H]"}


class GivenMeans(Environment):
    """Random losses whose means are constant, or change by round or by task."""

    means: Numbers
    names: tuple[str, ...] | None = eqx.field(static=True)
    oblivious = True

    def __init__(self, means: ArrayLike, names: Sequence[str] | None, bounds: Range) -> None:
        self.means = check_within("means", as_array("means", means, shapes=MEAN_SHAPES), bounds)
        self.names = as_names(names, self.space.loss_shape[0])

    @property
    def space(self) -> Space:
        return space_of(self.means.shape[1:] or self.means.shape)

    @property
    def num_rounds(self) -> int | None:
        return None if self.stationary else len(self.means)

    @property
    def num_tasks(self) -> int:
        return len(self.means) if self.means.ndim == 3 else 1

    @property
    def stationary(self) -> bool:
        return self.means.ndim != 2

    def _mean(self, round: Round) -> Array:
        mean = jnp.asarray(self.means)
        return mean if mean.ndim == 1 else mean[round.task if self.stationary else round.index]


class Bernoulli(GivenMeans):
    """Losses of 0 or 1 with given means, drawn inside the scan.

    Each mean is honoured to 2^-24, and 0 and 1 exactly. Rounds are independent, and the
    covariance of two losses of one round is at most 2^-26.

    Args:
        means: `[M]` for one task with constant means, `[T, M]` for means that change by round, or
            `[K, G, H]` for K tasks. Give `num_rounds` to the run unless the shape is `[T, M]`.
        names: the names of the experts, or of the representations.

    >>> import jaxll
    >>> jaxll.envs.Bernoulli([0.3, 0.5]).space
    Simplex(num_experts=2)
    """

    def __init__(self, means: ArrayLike, *, names: Sequence[str] | None = None) -> None:
        super().__init__(means, names, (0, 1))

    @property
    def law(self) -> Law:
        return Law(means=self.means, noise="bernoulli")

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        mean = self._mean(round)
        return None, Outcome(loss=round.bernoulli(mean, steady=self.stationary), mean=mean)
