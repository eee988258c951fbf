"""What the learners for linear tasks share: a play is a weight vector, and a round an example."""

import abc
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._archive.migrations import Parts, revised
from jaxll._core.checks import Scalar, as_choice, as_number
from jaxll._core.learner import Learner
from jaxll._core.linear_loss import LINEAR_LOSSES, LinearLoss
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Predictions


class TaskData(NamedTuple):
    """A task's data, `[n, d]` and `[n]`. Rounds not played are zeros, which cost nothing."""

    inputs: Array
    targets: Array

    @classmethod
    def blank(cls, problem: Problem, *batch: int) -> "TaskData":
        shape = (*batch, problem.num_rounds)
        return cls(jnp.zeros((*shape, *problem.space.play_shape)), jnp.zeros(shape))

    def store(self, index: Array, inputs: Array, targets: Array) -> "TaskData":
        parts = zip(self, (inputs, targets), strict=True)
        return TaskData(
            *(lax.dynamic_update_index_in_dim(old, new, index, 0) for old, new in parts)
        )


class LinearLearner(Learner):
    """A learner that plays a vector w and learns from the error <w, x> - y."""

    spaces = (Predictions,)
    supports_sleeping = False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if len(problem.space.play_shape) != 1:
            raise ValueError(
                f"{type(self).__name__} plays a vector, as on envs.LinearTasks, but plays in "
                f"{problem.space} have shape {list(problem.space.play_shape)}"
            )


def loss_of(problem: Problem) -> LinearLoss:
    name = getattr(problem.space, "loss", None) or "square"
    return LinearLoss(as_choice("the space's loss", name, LINEAR_LOSSES))


def _given(name: str, value: object, shape: tuple[int, ...]) -> Array:
    if getattr(value, "shape", None) != shape:
        raise ValueError(
            f"a learner for linear tasks needs an array of shape {list(shape)} as {name}; see "
            "envs.LinearTasks and envs.RegressionTasks"
        )
    return jnp.asarray(value, float)


def input_of(round: Round, dimension: int) -> Float[Array, " d"]:
    return _given("round.context", round.context, (dimension,))


def example(feedback: Feedback) -> tuple[Float[Array, " d"], Float[Array, ""]]:
    """The round's x and y."""
    return input_of(feedback.round, len(feedback.play)), _given("Outcome.label", feedback.label, ())


def unit_columns(matrix: Array) -> Array:
    return matrix * lax.rsqrt((matrix**2).sum(0, keepdims=True))


def random_columns(key: PRNGKeyArray, problem: Problem, count: int) -> Float[Array, "d p"]:
    with jax.threefry_partitionable(True):  # the flag would change the draws
        return unit_columns(jax.random.normal(key, (*problem.space.play_shape, count)))


def or_one(size: Array) -> Array:
    """A divisor for what is 0 wherever `size` is."""
    return jnp.where(size == 0, 1, size)


def length(vector: Array) -> Array:
    """The norm along the last axis, without overflow, and differentiable at 0."""
    unit = lax.stop_gradient(abs(vector).max(-1))
    return unit * jnp.sqrt(or_one(((vector / or_one(unit)[..., None]) ** 2).sum(-1)))


def as_rate(rate: Scalar | None) -> float | None:
    return None if rate is None else as_number("rate", rate)


def step_size(rate: float | None) -> float:
    """By default 1/2 on inputs of length at most 1, the most that overshoots no target."""
    return 0.5 if rate is None else rate


class Descent(NamedTuple):
    code: Array
    peak: Array  # the longest feature vector of the task so far; unused under a given rate

    def facing(self, features: Array) -> "Descent":
        """Shrink the code as the peak grows, so that a long input cannot be overshot."""
        peak = jnp.maximum(self.peak, length(features))
        return Descent(self.code * (self.peak / or_one(peak))[..., None], peak)

    def step(self, features: Array, slope: Array, rate: float | None) -> "Descent":
        if rate is None:
            features, slope = features / or_one(self.peak)[..., None], slope / or_one(self.peak)
        return self._replace(code=self.code - step_size(rate) * slope[..., None] * features)


def _features(dictionary: Array, inputs: Array) -> Array:
    return (inputs[..., None] * lax.broadcast(dictionary, inputs.shape[:-1])).sum(-2)


def online_loss(dictionary: Array, tasks: TaskData, rate: float | None, loss: LinearLoss) -> Array:
    """The mean loss that gradient descent would have paid on each task with this dictionary."""

    def one_round(descent: Descent, example: tuple[Array, Array]) -> tuple[Descent, Array]:
        features, target = _features(dictionary, example[0]), example[1]
        descent = descent.facing(features) if rate is None else descent
        prediction = (descent.code * features).sum(-1)
        slope = loss.slope_for(rate, prediction, target)
        return descent.step(features, slope, rate), loss(prediction, target)

    batch = tasks.targets.shape[:-1]
    start = Descent(jnp.zeros((*batch, dictionary.shape[1])), jnp.zeros(batch))
    rounds = jnp.moveaxis(tasks.inputs, -2, 0), jnp.moveaxis(tasks.targets, -1, 0)
    return lax.scan(one_round, start, rounds)[1].mean(0)


def _add_peak(old: Parts) -> Parts:
    """At this peak the default step is the constant one that it replaced."""
    return old | {"peak": np.full_like(old["code"][..., 0], math.sqrt(2))}


@revised(_add_peak)
class State(NamedTuple):
    dictionary: Float[Array, "d p"]
    code: Float[Array, " p"]
    peak: Float[Array, ""]
    examples: TaskData | None
    memory: Any  # what the meta level keeps between tasks
    loss: LinearLoss


class _FormerDefault(float):
    """A stored rate of 1/4 was either given or left to the default, so it matches both."""

    def __eq__(self, other: object) -> bool:
        return other is None or float(self) == other

    __hash__ = float.__hash__


@revised(lambda old: old | {"rate": _FormerDefault(0.25)} if old["rate"] == 0.25 else old)
class DictionaryLearner(LinearLearner):
    """Online gradient descent from 0 on the features D^T x, with D fixed during a task."""

    rate: float | None

    @abc.abstractmethod
    def init(self, problem: Problem, key: PRNGKeyArray) -> State: ...

    def _begin(self, problem: Problem, dictionary: Array, memory: Any) -> State:
        examples = None if memory is None else TaskData.blank(problem)
        code, peak = jnp.zeros(dictionary.shape[1]), jnp.zeros(())
        return State(dictionary, code, peak, examples, memory, loss_of(problem))

    def play(self, state: State, round: Round) -> tuple[State, Array]:
        if self.rate is None:
            features = _features(state.dictionary, input_of(round, len(state.dictionary)))
            state = state._replace(**Descent(state.code, state.peak).facing(features)._asdict())
        return state, (state.dictionary * state.code[None]).sum(-1)

    def update(self, state: State, feedback: Feedback) -> State:
        inputs, target = example(feedback)
        features = _features(state.dictionary, inputs)
        slope = state.loss.slope_for(self.rate, (state.code * features).sum(-1), target)
        code, _ = Descent(state.code, state.peak).step(features, slope, self.rate)
        examples = state.examples and state.examples.store(feedback.round.index, inputs, target)
        return state._replace(code=code, examples=examples)
