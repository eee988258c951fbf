"""Gradient descent on linear tasks within a dictionary, which is fixed, or moved after each task.

A play is a weight vector, and a round is an example.
"""

import functools
import math
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._archive.migrations import Parts, revised
from jaxll._core.arguments import OptionalArray, argument, check_length
from jaxll._core.checks import (
    REALS,
    Numbers,
    Scalar,
    as_array,
    as_choice,
    as_count,
    as_number,
    check_within,
)
from jaxll._core.learner import Learner
from jaxll._core.linear_loss import LINEAR_LOSSES, LinearLoss
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Predictions
from jaxll._core.streams import decides_a_draw
from jaxll._core.sums import select
from jaxll.learners._experts.eligible import or_one

if TYPE_CHECKING:
    import optax

# A wide proposal finds the dictionary and a narrow one refines it, so each step draws its width.
_NARROWEST = 1 / 30


class _TaskData(NamedTuple):
    """A task's data, `[n, d]` and `[n]`. Rounds not played are zeros, which cost nothing."""

    inputs: Array
    targets: Array

    @classmethod
    def blank(cls, problem: Problem, *batch: int) -> "_TaskData":
        shape = (*batch, problem.num_rounds)
        return cls(jnp.zeros((*shape, *problem.space.play_shape)), jnp.zeros(shape))

    def store(self, index: Array, *new: Array) -> "_TaskData":
        put = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return _TaskData(*map(put, self, new))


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


def _unit_columns(matrix: Array) -> Array:
    return matrix * lax.rsqrt((matrix**2).sum(0, keepdims=True))


def _random_columns(key: PRNGKeyArray, problem: Problem, count: int) -> Float[Array, "d p"]:
    with jax.threefry_partitionable(True):  # the flag would change the draws
        return _unit_columns(jax.random.normal(key, (*problem.space.play_shape, count)))


def length(vector: Array) -> Array:
    """The norm along the last axis, without overflow, and differentiable at 0."""
    unit = lax.stop_gradient(abs(vector).max(-1))
    return unit * jnp.sqrt(or_one(((vector / or_one(unit)[..., None]) ** 2).sum(-1)))


def step_size(rate: Scalar | None) -> Scalar:
    """By default 1/2 on inputs of length at most 1, the most that overshoots no target."""
    return 0.5 if rate is None else rate


class _Descent(NamedTuple):
    code: Array
    peak: Array  # the longest feature vector of the task so far; unused under a given rate

    def facing(self, features: Array) -> "_Descent":
        """Shrink the code as the peak grows, so that a long input cannot be overshot."""
        peak = jnp.maximum(self.peak, length(features))
        return _Descent(self.code * (self.peak / or_one(peak))[..., None], peak)

    def step(self, features: Array, slope: Array, rate: Scalar | None) -> "_Descent":
        if rate is None:
            features, slope = features / or_one(self.peak)[..., None], slope / or_one(self.peak)
        return self._replace(code=self.code - step_size(rate) * slope[..., None] * features)


def _features(dictionary: Array, inputs: Array) -> Array:
    return (inputs[..., None] * lax.broadcast(dictionary, inputs.shape[:-1])).sum(-2)


@jax.jit  # so that JAX keeps its derivative, since a user's optimiser is traced on every run
def _online_loss(
    dictionary: Array, tasks: _TaskData, rate: Scalar | None, loss: LinearLoss
) -> Array:
    """The mean loss that gradient descent would have paid on each task with this dictionary."""

    def one_round(descent: _Descent, example: tuple[Array, Array]) -> tuple[_Descent, Array]:
        features, target = _features(dictionary, example[0]), example[1]
        descent = descent.facing(features) if rate is None else descent
        prediction = (descent.code * features).sum(-1)
        slope = loss.slope_for(rate, prediction, target)
        return descent.step(features, slope, rate), loss(prediction, target)

    batch = tasks.targets.shape[:-1]
    start = _Descent(jnp.zeros((*batch, dictionary.shape[1])), jnp.zeros(batch))
    rounds = jnp.moveaxis(tasks.inputs, -2, 0), jnp.moveaxis(tasks.targets, -1, 0)
    return lax.scan(one_round, start, rounds)[1].mean(0)


def _add_peak(old: Parts) -> Parts:
    """At this peak the default step is the constant one that it replaced."""
    return old | {"peak": np.full_like(old["code"][..., 0], math.sqrt(2))}


@revised(_add_peak)
class _State(NamedTuple):
    dictionary: Float[Array, "d p"]
    code: Float[Array, " p"]
    peak: Float[Array, ""]
    examples: _TaskData | None
    memory: PyTree  # what the meta level keeps between tasks
    loss: LinearLoss


class _FormerDefault(float):
    """A stored rate of 1/4 was either given or left to the default, so it matches both."""

    def __eq__(self, other: object) -> bool:
        return other is None or float(self) == other

    __hash__ = float.__hash__


@revised(lambda old: old | {"rate": _FormerDefault(0.25)} if old["rate"] == 0.25 else old)
class _DictionaryLearner(LinearLearner):
    """Online gradient descent from 0 on the features D^T x, with D fixed during a task."""

    _: KW_ONLY
    rate: Scalar | None = argument(as_number, None)

    def _begin(self, problem: Problem, dictionary: Array, memory: PyTree) -> _State:
        examples = None if memory is None else _TaskData.blank(problem)
        code, peak = jnp.zeros(dictionary.shape[1]), jnp.zeros(())
        return _State(dictionary, code, peak, examples, memory, loss_of(problem))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        if self.rate is None:
            features = _features(state.dictionary, input_of(round, len(state.dictionary)))
            state = state._replace(**_Descent(state.code, state.peak).facing(features)._asdict())
        return state, (state.dictionary * state.code[None]).sum(-1)

    def update(self, state: _State, feedback: Feedback) -> _State:
        inputs, target = example(feedback)
        features = _features(state.dictionary, inputs)
        slope = state.loss.slope_for(self.rate, (state.code * features).sum(-1), target)
        code, _ = _Descent(state.code, state.peak).step(features, slope, self.rate)
        examples = state.examples and state.examples.store(feedback.round.index, inputs, target)
        return state._replace(code=code, examples=examples)


def _as_matrix(name: str, value: object) -> Numbers:
    return check_within(name, as_array(name, value, shapes={2: "[d, p]"}), REALS)


class FixedDictionary(_DictionaryLearner):
    """Gradient descent on each linear task alone, or within a given dictionary D.

    It plays w = D theta. On each task theta starts at 0, and each round moves it by -rate s z,
    where z = D^T x and s is the slope of the loss at the prediction.

    The default rule, this project's, needs no tuning and ignores the inputs' scale. Its rate is
    1 / (2 m^2), where m is the largest |z| of the task so far, this round's included, and theta
    shrinks in proportion when m grows. It cannot diverge: under the squared error a task's squared
    predictions sum to at most its squared targets (docs/theory.md). Under the absolute error
    a step stops at the target, and moves the prediction by at most 1/2, so scale targets to 1.

    Args:
        dictionary: `[d, p]`. None is the identity, which learns each task alone.
        rate: a constant step size in place of the default. Under the squared error it can diverge
            once rate |z|^2 exceeds 1.

    >>> import jaxll
    >>> env = jaxll.envs.RegressionTasks([[[1.0], [1.0]]], [[2.0, 2.0]])
    >>> jaxll.replay(jaxll.learners.FixedDictionary(rate=0.25), env).weights.tolist()
    [[0.0], [1.0]]
    """

    dictionary: OptionalArray = argument(_as_matrix, None)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        dimension = problem.space.play_shape[0]
        check_length("each column of dictionary", self.dictionary, dimension, "inputs")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        if self.dictionary is None:
            return self._begin(problem, jnp.eye(problem.space.play_shape[0]), None)
        return self._begin(problem, jnp.asarray(self.dictionary), None)


def _as_optimizer(name: str, value: object) -> object:
    if not (hasattr(value, "init") and hasattr(value, "update")):
        raise ValueError(f"{name} must be an optax optimizer, as optax.adam(0.1) is, got {value!r}")
    return value


class GradientDictionary(_DictionaryLearner):
    """A dictionary for linear tasks, moved after each task by any optax optimizer.

    Within a task it is `FixedDictionary`, and the first D is random. After a task it
    differentiates that task's mean online loss in D, through the whole within-task run, takes one
    step and rescales the columns to length 1. Only the current task is stored. The scheme is this
    project's; the loss is not convex in D, and no regret bound is claimed.

    Args:
        optimizer: an optax `GradientTransformation`; each new one compiles anew. The default is
            Adam with b1 = 0.5 and the step 0.4 meta_rate / sqrt(k) after task k.
        num_atoms: p, the columns of D.
        rate: as in `FixedDictionary`. Under the default, each task's squared errors are divided by
            its mean squared target, so that the targets' scale does not matter either.
        meta_rate: multiplies the optimizer's step, and can be swept without compiling again.
    """

    optimizer: "optax.GradientTransformation | None" = argument(_as_optimizer, None, static=True)
    _: KW_ONLY
    num_atoms: int = argument(as_count, 2, static=True)
    meta_rate: Scalar = argument(as_number, 1.0)
    randomized = True

    def _optimizer(self) -> "optax.GradientTransformationExtraArgs":
        import optax

        optimizer = self.optimizer or optax.adam(lambda count: 0.4 * (count + 1.0) ** -0.5, b1=0.5)
        return optax.chain(optimizer, optax.scale(self.meta_rate))

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        columns = _random_columns(key, problem, self.num_atoms)
        return self._begin(problem, columns, self._optimizer().init(columns))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        assert state.examples is not None
        targets = state.examples.targets
        if self.rate is None and state.loss.is_square:
            targets = targets / or_one(length(targets)) * len(targets) ** 0.5
        examples = state.examples._replace(targets=targets)

        def loss(columns: Array) -> Array:
            return _online_loss(_unit_columns(columns), examples, self.rate, state.loss)

        value, gradient = jax.value_and_grad(loss)(state.dictionary)
        step, memory = self._optimizer().update(
            gradient, state.memory, state.dictionary, value=value, grad=gradient, value_fn=loss
        )
        return self._begin(problem, _unit_columns(state.dictionary + step), memory)


class SampledDictionary(_DictionaryLearner):
    """EWA-LL over all dictionaries, by the sampler of Alquier, Mai and Pontil (2017).

    Within a task it is `FixedDictionary`. The first D has independent uniform unit columns. After
    each task a Metropolis chain moves D towards the density proportional to exp(-meta_rate S(D)),
    where S sums the mean online loss that D would have paid on each task so far. A proposal adds
    Gaussian noise and rescales the columns. Every proposal replays the stored tasks, so time is
    quadratic in K and memory is K n d. `bounds.ewa_ll_dictionary` does not cover it.

    Args:
        num_atoms: p, the columns of D.
        rate: as in `FixedDictionary`. Their experiment has 0.1.
        meta_rate: the paper's eta. Their theory takes (2/C) sqrt(p d / K) for losses in [0, C];
            the default is this project's, measured on `envs.LinearTasks()`.
        num_steps: Metropolis steps after each task.
        proposal_scale: each proposal's standard deviation is log-uniform between 1/30 of this and
            all of it, which is this project's choice.
    """

    _: KW_ONLY
    num_atoms: int = argument(as_count, 2, static=True)
    meta_rate: Scalar = argument(as_number, 300.0)
    num_steps: int = argument(as_count, 10, static=True, maximum=10**6)
    proposal_scale: Scalar = argument(as_number, 0.5, positive=True)
    randomized = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        memory = jnp.zeros((), jnp.int32), _TaskData.blank(problem, problem.num_tasks)
        return self._begin(problem, _random_columns(key, problem, self.num_atoms), memory)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        assert state.examples is not None
        task, history = state.memory
        history = history.store(task, *state.examples)

        def with_loss(dictionary: Array) -> tuple[Array, Array]:
            loss = _online_loss(dictionary, history, self.rate, state.loss).sum()
            # A given rate may diverge in some dictionaries, which must then lose to any other.
            return dictionary, jnp.where(jnp.isnan(loss), jnp.inf, loss)

        def move(current: tuple[Array, Array], draws: tuple[Array, Array]) -> tuple[tuple, None]:
            noise, (width, coin) = draws
            spread = self.proposal_scale * _NARROWEST**width
            proposal = with_loss(_unit_columns(current[0] + spread * noise))
            is_accepted = jnp.log(coin) < decides_a_draw(
                self.meta_rate * (current[1] - proposal[1])
            )
            return select(is_accepted, proposal, current), None

        with jax.threefry_partitionable(True):  # the flag would change the draws
            noise_key, uniform_key = jax.random.split(key)
            draws = (
                jax.random.normal(noise_key, (self.num_steps, *state.dictionary.shape)),
                jax.random.uniform(uniform_key, (self.num_steps, 2)),
            )
        (dictionary, _), _ = lax.scan(move, with_loss(state.dictionary), draws)
        return self._begin(problem, dictionary, (task + 1, history))
