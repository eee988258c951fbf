"""Random losses around given means, drawn inside the scan."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Numbers, Scalar, as_choice, as_names, as_number, is_traced
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned
from jaxll._core.law import Law, Noise, has_noise
from jaxll._core.normal import standard_normal
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space, space_of
from jaxll._core.streams import MEAN_BITS, bernoulli_threshold
from jaxll._core.traits import trait
from jaxll.envs._arguments import as_finite, as_horizon, check_broadcasts, require
from jaxll.envs._offset import check_resolved

_MEANS = {1: "[M]", 2: "[T, M]", 3: "[K, G, H]"}
# A noise's place here is the label of its random stream.
_NOISES = ("bernoulli", "shared", "beta", "uniform", "sign", "none")
_ROUNDING = 3e-7


class GivenMeans(Environment):
    """Random losses whose means are constant, or change by round or by task."""

    means: Numbers
    oblivious = True

    @property
    def space(self) -> Space:
        return space_of(self.means.shape[1:] or self.means.shape)

    @trait
    def num_rounds(self) -> int | None:
        return None if self.stationary else len(self.means)

    @property
    def num_tasks(self) -> int | None:
        return len(self.means) if self.means.ndim == 3 else 1

    @property
    def stationary(self) -> bool:
        return self.means.ndim != 2

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        # Constant means last for any number of rounds.
        super().check_horizon(num_rounds=1 if self.stationary else num_rounds, num_tasks=num_tasks)

    def _in_round(self, values: Numbers, round: Round) -> Array:
        """Return this round's part of the means, or of an array that broadcasts to them."""
        values, row = jnp.asarray(values), round.task if self.stationary else round.index
        if values.ndim == self.means.ndim > 1:
            values = values[row if len(values) > 1 else 0]
        return jnp.broadcast_to(values, self.space.loss_shape)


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

    names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(self, means: ArrayLike, *, names: Sequence[str] | None = None) -> None:
        self.means = as_finite("means", means, _MEANS, (0, 1))
        self.names = as_names(names, self.space.loss_shape[0])

    @property
    def law(self) -> Law:
        return Law(means=self.means, noise="bernoulli")

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        mean = self._in_round(self.means, round)
        return None, Outcome(loss=round.bernoulli(mean, steady=self.stationary), mean=mean)


class Gaussian(GivenMeans):
    """Losses that are their means plus independent Gaussian noise, drawn inside the scan.

    They have no range, so a learner that needs one is refused. `UCB` and `ThompsonSampling` take
    `noise_std` in its place. Draws are cut off beyond 5.4 standard deviations.

    Args:
        means: any real numbers, in a shape that `Bernoulli` takes.
        noise_std: the noise's standard deviation.
        names: the names of the experts, or of the representations.

    >>> import jaxll
    >>> env, learner = jaxll.envs.Gaussian([0, 2]), jaxll.learners.UCB(noise_std=1)
    >>> bool(jaxll.simulate(learner, env, key=0, num_rounds=1000).pseudo_regret[0, -1] < 40)
    True
    """

    names: tuple[str, ...] | None = eqx.field(static=True)
    noise_std: float
    loss_range = REALS

    def __init__(
        self, means: ArrayLike, *, noise_std: Scalar = 1.0, names: Sequence[str] | None = None
    ) -> None:
        self.means = as_finite("means", means, _MEANS)
        self.names = as_names(names, self.space.loss_shape[0])
        self.noise_std = as_number("noise_std", noise_std, positive=True)

    @property
    def loss_scale(self) -> float | Array:  # type: ignore[override]
        """The means' spread, plus the width of a range whose losses are as concentrated."""
        return self.means.max() - self.means.min() + 2 * self.noise_std

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
        check_resolved("the losses", self.means - self.noise_std, self.means + self.noise_std)

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        mean = self._in_round(self.means, round)
        noise = self.noise_std * standard_normal(round.uniform(mean.shape))
        return None, Outcome(loss=mean + noise, mean=mean)


class Stochastic(GivenMeans):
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

    width: Numbers
    concentration: float
    noise: str | tuple[str, ...] = eqx.field(static=True)
    num_rounds: int | None = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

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
        check_aligned({"means": means, "width": width}, axes=[-1, -2])
        self.means = as_finite("means", means, _MEANS, (0, 1))
        self.noise = _as_noise(noise, self.means.shape)
        self.width = as_finite("width", width, bounds=(0, 1))
        check_broadcasts("width", self.width.shape, "means", self.means.shape)
        if (has_width := has_noise(self.noise, "uniform", "sign")).any():
            with jax.numpy_rank_promotion("allow"):
                fits = ~has_width | (self.width <= 1 - abs(2 * self.means - 1) + _ROUNDING)
            rule = "must be width/2 or more from 0 and from 1, to keep losses in [0, 1]"
            self.means = require("means", self.means, fits, rule)
        self.concentration = as_number("concentration", concentration, positive=True)
        self.names = as_names(names, self.space.loss_shape[0])
        self.num_rounds = as_horizon(num_rounds) if self.stationary else len(self.means)
        if as_horizon(num_rounds) not in (None, self.num_rounds):
            raise ValueError(f"num_rounds is {num_rounds}, but means has {len(self.means)} rows")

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

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        loss = mean = self._in_round(self.means, round)
        for noise in _NOISES[:-1]:
            if (chosen := has_noise(self.noise, noise)).any():
                draw = self._draw(noise, mean, round)
                loss = draw if chosen.all() else jnp.where(chosen, draw, loss)
        return None, Outcome(loss=loss, mean=mean)

    def _draw(self, noise: str, mean: Array, round: Round) -> Array:
        if noise == "bernoulli":
            return round.bernoulli(mean, steady=self.stationary)
        round = round.fork(_NOISES.index(noise))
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
        return jnp.clip(mean + self._in_round(self.width, round) * centred, 0, 1)


def _as_noise(noise: Noise, shape: tuple[int, ...]) -> str | tuple[str, ...]:
    if np.ndim(noise) == 0:
        return as_choice("noise", noise, _NOISES)
    if len(shape) != 3 or len(noise) != shape[1]:
        raise ValueError("noise must be a name or, for [K, G, H], one for each representation")
    return tuple(str(as_choice(f"noise[{g}]", name, _NOISES)) for g, name in enumerate(noise))
