"""What the learners for linear tasks share: a play is a weight vector, and a round an example."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.learner import Learner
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

    def store(self, index: Any, inputs: Array, targets: Array) -> "TaskData":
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


def example(feedback: Feedback) -> tuple[Array, Array]:
    """The round's x and y."""
    inputs, target = feedback.round.context, feedback.label
    if (
        getattr(inputs, "shape", None) != feedback.play.shape
        or getattr(target, "shape", None) != ()
    ):
        raise ValueError(
            "a learner for linear tasks needs an input vector as round.context and a number as "
            "Outcome.label; see envs.LinearTasks and envs.RegressionTasks"
        )
    return jnp.asarray(inputs, float), jnp.asarray(target, float)


def unit_columns(matrix: Array) -> Array:
    return matrix * lax.rsqrt((matrix**2).sum(0, keepdims=True))


def _descend(
    code: Array, dictionary: Array, inputs: Array, target: Array, rate: Any
) -> tuple[Array, Array]:
    """One gradient step on the squared error, and that error before the step."""
    features = (inputs[..., None] * lax.broadcast(dictionary, inputs.shape[:-1])).sum(-2)
    error = (code * features).sum(-1) - target
    return code - 2 * rate * error[..., None] * features, error**2


def online_loss(dictionary: Array, tasks: TaskData, rate: Any) -> Array:
    """The mean loss that gradient descent would have paid on each task with this dictionary."""
    rounds = jnp.moveaxis(tasks.inputs, -2, 0), jnp.moveaxis(tasks.targets, -1, 0)
    start = jnp.zeros((*tasks.targets.shape[:-1], dictionary.shape[1]))
    _, losses = lax.scan(lambda code, data: _descend(code, dictionary, *data, rate), start, rounds)
    return losses.mean(0)


class State(NamedTuple):
    dictionary: Array
    code: Array
    examples: TaskData | None
    memory: Any  # what the meta level keeps between tasks


class DictionaryLearner(LinearLearner):
    """Online gradient descent from 0 on the features D^T x, with D fixed during a task."""

    rate: float

    @abc.abstractmethod
    def init(self, problem: Problem, key: PRNGKeyArray) -> State: ...

    def _begin(self, problem: Problem, dictionary: Array, memory: Any) -> State:
        examples = None if memory is None else TaskData.blank(problem)
        return State(dictionary, jnp.zeros(dictionary.shape[1]), examples, memory)

    def play(self, state: State, round: Round) -> tuple[State, Array]:
        return state, (state.dictionary * state.code[None]).sum(-1)

    def update(self, state: State, feedback: Feedback) -> State:
        inputs, target = example(feedback)
        code, _ = _descend(state.code, state.dictionary, inputs, target, self.rate)
        examples = state.examples and state.examples.store(feedback.round.index, inputs, target)
        return state._replace(code=code, examples=examples)
