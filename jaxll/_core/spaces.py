"""Decision spaces: what a play is, and what it is compared with."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxll._core.checks import as_count, as_number
from jaxll._core.numerics import maximum, mix, normalise_or_uniform


class JointPlay(eqx.Module):
    """A distribution over (representation, hypothesis), kept as its two factors.

    Attributes:
        meta: `[G]`, the weights over representations.
        within: `[G, H]`, each representation's weights over hypotheses.
    """

    meta: PyTree
    within: Array

    @property
    def joint(self) -> Array:
        """`[G, H]`, the probability of each pair."""
        return self.meta[..., None] * self.within


Play = Array | JointPlay


class Score(NamedTuple):
    """A play measured against one round's losses."""

    loss: Array  # with the learner's own loss in place of each sleeping expert's
    incurred: Array
    regret: Array


class Space(abc.ABC):
    """A set of plays and its comparators. Spaces are constants, known before compilation.

    It is not for subclassing: `Predictions` covers any play and loss that the others do not.
    """

    is_distribution: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def loss_shape(self) -> tuple[int, ...]:
        """The shape of one round's loss."""

    @property
    def play_shape(self) -> tuple[int, ...]:
        """The shape of a play."""
        return self.loss_shape

    @abc.abstractmethod
    def score(self, play: PyTree, loss: Array, awake: Array | None = None) -> Score:
        """Measure a play. `Score.regret` adds up over rounds."""

    def best(self, total: Array) -> Array:
        """The regret to the best comparator, from the sum of `Score.regret` over rounds."""
        return maximum(total)

    def restrict(self, play: PyTree, awake: Array) -> PyTree:
        """The play, conditioned on the experts that are awake."""
        raise ValueError(f"experts cannot sleep in {self}")

    def probabilities(self, play: PyTree) -> Array:
        """The probability of each entry of the loss."""
        raise ValueError(f"a play in {self} is no distribution, so nothing can be drawn from it")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.type is int:
                vars(self)[field.name] = as_count(field.name, getattr(self, field.name))


def score_weights(weights: Array, loss: Array, awake: Array | None = None) -> Score:
    """Score weights on the last axis. They must already be 0 where experts sleep."""
    if awake is None:
        return Score(loss, *mix(weights, loss))
    incurred, regret = mix(weights, jnp.where(awake, loss, 0))
    return Score(jnp.where(awake, loss, incurred[..., None]), incurred, jnp.where(awake, regret, 0))


@dataclasses.dataclass(frozen=True)
class Simplex(Space):
    """Distributions `[M]` over experts, compared with the best expert."""

    num_experts: int
    is_distribution = True

    @property
    def loss_shape(self) -> tuple[int, ...]:
        return (self.num_experts,)

    def score(self, play: Array, loss: Array, awake: Array | None = None) -> Score:
        return score_weights(play, loss, awake)

    def restrict(self, play: Array, awake: Array) -> Array:
        return normalise_or_uniform(play, awake)

    def probabilities(self, play: Array) -> Array:
        return play


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointSimplex(Space):
    """A `JointPlay`, compared with the best representation and its best hypothesis on each task."""

    num_representations: int
    num_hypotheses: int
    is_distribution = True

    @property
    def loss_shape(self) -> tuple[int, ...]:
        return (self.num_representations, self.num_hypotheses)

    def score(self, play: JointPlay, loss: Array, awake: Array | None = None) -> Score:
        """One score for each representation."""
        score = score_weights(play.within, loss, awake)
        if awake is None:
            return score
        incurred = score_weights(play.meta, score.incurred, awake.any(-1)).loss
        return Score(jnp.where(awake, loss, incurred[:, None]), incurred, score.regret)

    def restrict(self, play: JointPlay, awake: Array) -> JointPlay:
        return JointPlay(
            normalise_or_uniform(play.meta, awake.any(-1)), normalise_or_uniform(play.within, awake)
        )

    def probabilities(self, play: JointPlay) -> Array:
        return play.joint


def dual_exponent(norm: float) -> float:
    """The q with 1/p + 1/q = 1."""
    return jnp.inf if norm == 1 else norm / (norm - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ball(Space):
    """Vectors `[d]` with linear losses, compared with the best point of a ball.

    Attributes:
        dimension: d.
        radius: the comparators' largest norm.
        norm: the p of the ball's p-norm, at least 1.
        constrained: whether plays must stay in the ball too.
    """

    dimension: int
    radius: float = 1.0
    norm: float = 2.0
    constrained: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "radius", as_number("radius", self.radius))
        object.__setattr__(self, "norm", as_number("norm", self.norm, low=1))

    @property
    def loss_shape(self) -> tuple[int, ...]:
        return (self.dimension,)

    def score(self, play: Array, loss: Array, awake: Array | None = None) -> Score:
        incurred = (play * loss).sum()
        return Score(loss, incurred, jnp.concatenate([incurred[None], loss]))

    def best(self, total: Array) -> Array:
        # The norm has no derivative at 0, where a convex loss always leaves it.
        is_zero = (total[1:] == 0).all()
        length = jnp.linalg.norm(jnp.where(is_zero, 1, total[1:]), dual_exponent(self.norm))
        return total[0] + self.radius * jnp.where(is_zero, 0, length)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictions(Space):
    """Any array of a given shape, compared with the best of a few given predictors on each task.

    The loss need not be linear, so the environment reports the learner's own as
    `Outcome.incurred`, and the comparators' as `Outcome.loss`. Learners of linear tasks assume the
    squared error unless `loss` is `"logistic"` or `"absolute"`.
    """

    num_comparators: int
    shape: tuple[int, ...] = ()
    loss: str | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "shape", tuple(as_count("shape", size) for size in self.shape))

    @property
    def loss_shape(self) -> tuple[int, ...]:
        return (self.num_comparators,)

    @property
    def play_shape(self) -> tuple[int, ...]:
        return self.shape

    def score(self, play: Array, loss: Array, awake: Array | None = None) -> Score:
        raise ValueError(f"an environment on {self} must set Outcome.incurred")


def space_of(loss_shape: tuple[int, ...]) -> Space:
    """The simplex for losses `[M]`, or the joint simplex for losses `[G, H]`."""
    if len(loss_shape) == 1:
        return Simplex(loss_shape[0])
    return JointSimplex(num_representations=loss_shape[0], num_hypotheses=loss_shape[1])
