"""Given means, with a choice of noise around them."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    Numbers,
    Scalar,
    as_array,
    as_choice,
    as_count,
    as_names,
    as_number,
    check_within,
    is_traced,
    nan_unless,
)
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned
from jaxll._core.law import Law, Noise, has_noise
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space, space_of
from jaxll._core.streams import MEAN_BITS, bernoulli_threshold
from jaxll.envs._bernoulli import MEAN_SHAPES

NOISES = ("bernoulli", "shared", "beta", "uniform", "sign", "none")
_HAVE_WIDTH = ("uniform", "sign")
_ROUNDING = 3e-7


class _Cells(NamedTuple):
    mean: Array
    width: Array


class Stochastic(Environment):
    """Losses in [0, 1] with given means, independent over rounds and drawn inside the scan.

    With U uniform on [0, 1), the loss of a cell whose mean is mu is:

    - `"bernoulli"`: 1 if U < mu, else 0, with its own U. These are the draws of `Bernoulli`.
    - `"shared"`: the same, with one U for all experts, or for a representation's hypotheses.
    - `"beta"`: Beta(concentration mu, concentration (1 - mu)). Much slower than the others.
    - `"uniform"`: mu + width (U - 1/2).
    - `"sign"`: mu + width/2 or mu - width/2, with equal chances.
    - `"none"`: mu.

    Regret is differentiable in the means unless some noise is `"bernoulli"` or `"shared"`.

    Args:
        means: `[M]` for one task with constant means, `[T, M]` for means that change by round, or
            `[K, G, H]` for K tasks.
        noise: one of the names above or, for K tasks, one for each representation.
        width: of uniform and sign noise; a number, or an array that broadcasts to `means`.
        concentration: of Beta noise, whose variance is mu (1 - mu) / (concentration + 1).
        num_rounds: the default number of rounds in a task. With constant means, a run may ask for
            any other.
        names: the names of the experts, or of the representations.

    >>> import jaxll
    >>> env = jaxll.envs.Stochastic([[[0.4, 0.6], [0.5, 0.7]]], noise=["none", "bernoulli"])
    >>> env.space
    JointSimplex(num_representations=2, num_hypotheses=2)
    """

    means: Numbers
    width: Numbers
    concentration: float
    noise: str | tuple[str, ...] = eqx.field(static=True)
    num_rounds: int | None = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)
    oblivious = True
    independent_tasks = True

    def __init__(
        self,
        means: ArrayLike,
        *,
        noise: Noise = "bernoulli",
        width: ArrayLike = 0.1,
        concentration: Scalar = 10.0,
        num_rounds: int | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.means = check_within("means", as_array("means", means, shapes=MEAN_SHAPES), (0, 1))
        check_aligned({"means": means, "width": width}, axes=[-1, -2])
        self.noise = _as_noise(noise, self.means.shape)
        self.width = _as_width(width, self.means, has_noise(self.noise, *_HAVE_WIDTH))
        self.concentration = as_number("concentration", concentration, positive=True)
        self.names = as_names(names, self.space.loss_shape[0])
        if num_rounds is not None:
            num_rounds = as_count("num_rounds", num_rounds)
        if not self.stationary and num_rounds not in (None, len(self.means)):
            raise ValueError(f"num_rounds is {num_rounds}, but means has {len(self.means)} rows")
        self.num_rounds = num_rounds if self.stationary else len(self.means)

    @property
    def space(self) -> Space:
        return space_of(self.means.shape[1:] or self.means.shape)

    @property
    def num_tasks(self) -> int:
        return len(self.means) if self.means.ndim == 3 else 1

    @property
    def stationary(self) -> bool:
        return self.means.ndim != 2

    @property
    def law(self) -> Law:
        if is_traced(self):
            return Law(means=self.means, noise=self.noise)
        variances = {
            "beta": self.means * (1 - self.means) / (self.concentration + 1),
            "uniform": self.width**2 / 12,
            "sign": self.width**2 / 4,
        }
        parts = (part * has_noise(self.noise, noise) for noise, part in variances.items())
        return Law(means=self.means, variances=sum(parts), noise=self.noise)

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=1 if self.stationary else num_rounds, num_tasks=num_tasks)

    def _cells(self, row: int | Array) -> _Cells:
        mean, width = jnp.asarray(self.means), jnp.asarray(self.width)
        if mean.ndim > 1:
            if width.ndim == mean.ndim:
                width = width[row if len(width) > 1 else 0]
            mean = mean[row]
        return _Cells(mean, jnp.broadcast_to(width, mean.shape))

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        cells = self._cells(round.task if self.stationary else round.index)
        loss = cells.mean
        for noise in NOISES[:-1]:
            if (chosen := has_noise(self.noise, noise)).any():
                draw = self._draw(noise, cells, round)
                loss = draw if chosen.all() else jnp.where(chosen, draw, loss)
        return None, Outcome(loss=loss, mean=cells.mean)

    def _draw(self, noise: str, cells: _Cells, round: Round) -> Array:
        mean = cells.mean
        if noise == "bernoulli":
            return round.bernoulli(mean, steady=self.stationary)
        round = round.fork(NOISES.index(noise))
        if noise == "shared":
            threshold = bernoulli_threshold(mean).astype(jnp.int32).astype(float) * 2.0**-MEAN_BITS
            return (round.uniform((*mean.shape[:-1], 1)) < threshold).astype(float)
        if noise == "beta":
            is_random = (mean > 0) & (mean < 1)
            ones = self.concentration * jnp.where(is_random, mean, 0.5)
            zeros = self.concentration * jnp.where(is_random, 1 - mean, 0.5)
            with jax.threefry_partitionable(True):  # the flag would change the draws
                return jnp.where(is_random, jax.random.beta(round.key, ones, zeros), mean)
        centred = round.uniform(mean.shape) - 0.5
        if noise == "sign":
            centred = jnp.where(centred < 0, -0.5, 0.5)
        # The width was checked, so the clip removes only rounding error.
        return jnp.clip(mean + cells.width * centred, 0, 1)


def _as_noise(noise: Noise, shape: tuple[int, ...]) -> str | tuple[str, ...]:
    if np.ndim(noise) == 0:
        return as_choice("noise", noise, NOISES)
    if len(shape) != 3 or len(noise) != shape[1]:
        raise ValueError(
            "noise must be one name or, for means [K, G, H], one for each representation; got "
            f"{len(noise)} names for means {list(shape)}"
        )
    return tuple(str(as_choice(f"noise[{g}]", name, NOISES)) for g, name in enumerate(noise))


def _as_width(given: ArrayLike, means: Numbers, is_used: np.ndarray) -> Numbers:
    width = as_array("width", given)
    sizes = zip(width.shape[::-1], means.shape[::-1], strict=False)
    if width.ndim > means.ndim or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"width has shape {list(width.shape)}, which does not broadcast to means "
            f"{list(means.shape)}"
        )
    width = check_within("width", width, (0, 1))
    if not is_used.any():
        return width
    room = 1 - abs(2 * means - 1)
    with jax.numpy_rank_promotion("allow"):
        is_too_wide = is_used & (width > room + _ROUNDING)
    if is_traced(is_too_wide):
        return nan_unless(~is_too_wide, width)
    if len(cells := np.argwhere(is_too_wide)):
        cell = tuple(cells[0])
        raise ValueError(
            f"width is {np.broadcast_to(width, means.shape)[cell]:g} where means"
            f"{cells[0].tolist()} is {means[cell]:g}, but must be in [0, {room[cell]:g}] there to "
            "keep losses in [0, 1]"
        )
    return width
