"""The online-within-online meta-learners of Denevi, Stamos, Ciliberto and Pontil (2019)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._archive.migrations import Parts, revised
from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.linear_loss import LinearLoss
from jaxll._core.records import Feedback, Problem, Round
from jaxll.learners._dictionary.descent import (
    LinearLearner,
    example,
    input_of,
    length,
    loss_of,
    step_size,
)
from jaxll.learners._experts.eligible import or_one

# The least x^T Theta x / |x|^2 that counts, lest rounding pass for a feature.
_LEAST_SHARE = 1e-4


class _BiasState(NamedTuple):
    parameter: Float[Array, " d"]
    gradients: Float[Array, " d"]  # q, summed over the task so far
    length: Array
    loss: LinearLoss


def _add_peak(old: Parts) -> Parts:
    """At a peak of 1 the default step is the constant one that it replaced."""
    return old | {"peak": np.ones_like(old["length"]), "memory.1": np.sqrt(old["memory.1"])}


@revised(_add_peak)
class _MapState(NamedTuple):
    parameter: Float[Array, "d d"]
    memory: tuple[Float[Array, "d d"], Array]  # the sum of q q^T; the root of the sum of |q|^4
    gradients: Float[Array, " d"]
    length: Array
    peak: Array
    loss: LinearLoss


def _bounded_slope(loss: LinearLoss, prediction: Array, target: Array) -> Array:
    """The authors need a Lipschitz loss, so the absolute error stands in for the square."""
    return jnp.sign(prediction - target) if loss.is_square else loss.slope(prediction, target)


class OnlineBias(LinearLearner):
    """Learn a bias vector b that linear tasks share, after Denevi et al. (2019).

    Round t of a task plays b - q / (regularization t), where q sums s x over the task's earlier
    rounds. s is the slope of the logistic loss or, under the other losses, the error's sign. It is
    bounded, so the play cannot diverge. After a task of n rounds, b <- b - meta_rate q / n, from
    b = 0. The defaults suit inputs and targets of size about 1. It helps when the tasks' weight
    vectors are close to one another, and cannot help when their mean is 0. The rule as stated was
    not checked against the paper, and no bound is claimed.

    Args:
        regularization: their lambda.
        meta_rate: their 1/eta. With 0, each task is learned alone.
    """

    _: KW_ONLY
    regularization: Scalar = argument(as_number, 0.3, positive=True)
    meta_rate: Scalar = argument(as_number, 1.0)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _BiasState:
        zeros = jnp.zeros(problem.space.play_shape)
        return _BiasState(zeros, zeros, jnp.zeros(()), loss_of(problem))

    def play(self, state: _BiasState, round: Round) -> tuple[_BiasState, Array]:
        return state, state.parameter - state.gradients / (self.regularization * (state.length + 1))

    def update(self, state: _BiasState, feedback: Feedback) -> _BiasState:
        inputs, target = example(feedback)
        slope = _bounded_slope(state.loss, (feedback.play * inputs).sum(), target)
        return state._replace(gradients=state.gradients + slope * inputs, length=state.length + 1)

    def end_task(self, state: _BiasState, problem: Problem, key: PRNGKeyArray) -> _BiasState:
        bias = state.parameter - self.meta_rate * state.gradients / or_one(state.length)
        return self.init(problem, key)._replace(parameter=bias)


class OnlineFeatureMap(LinearLearner):
    """Learn a linear feature map that tasks share, after Denevi et al. (2019).

    It helps when the tasks' weight vectors lie near a subspace, whose dimension it need not be
    told. Theta is the projection of I/d + meta_rate S on the positive semidefinite matrices of
    trace at most 1, and q sums the gradients of a task's earlier rounds. There are two rules.

    By default, this project's variant: `FixedDictionary`'s descent, preconditioned by Theta. It
    plays -rate Theta q, where q sums s x and s is the loss's slope. Without a `rate`, each x is
    divided by the task's largest sqrt(x^T Theta x) so far, and it cannot diverge. S is the sum of
    q q^T over finished tasks, divided by the root of the sum of |q|^4 as in AdaGrad, so
    `meta_rate` does not depend on the targets' scale.

    With `regularization`, the authors' rule for a Lipschitz loss, which cannot diverge. Round t
    plays -Theta q / (regularization t), with q as in `OnlineBias`, and S sums
    q q^T / (2 regularization n^2). It follows the authors' code, dstamos/Adversarial-LTL. No bound
    is claimed for either rule.

    Args:
        rate: a constant step size for the first rule. Under the squared error it can diverge once
            rate x^T Theta x exceeds 1.
        regularization: their lambda, which selects their rule. 0.2 suits `envs.LinearTasks()`.
        meta_rate: their 1/eta. With 0, each task is learned alone.

    >>> import jaxll
    >>> env = jaxll.envs.RegressionTasks([[[1.0], [1.0]]], [[2.0, 2.0]])
    >>> jaxll.replay(jaxll.learners.OnlineFeatureMap(), env).weights[1].tolist()
    [2.0]
    """

    _: KW_ONLY
    rate: Scalar | None = argument(as_number, None)
    regularization: Scalar | None = argument(as_number, None, positive=True)
    meta_rate: Scalar = argument(as_number, 0.3)

    def __check_init__(self) -> None:
        if self.rate is not None and self.regularization is not None:
            raise ValueError("give rate or regularization, not both: each selects its own rule")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _MapState:
        (dimension,), zero = problem.space.play_shape, jnp.zeros(())
        uniform, memory = jnp.eye(dimension) / dimension, (jnp.zeros((dimension, dimension)), zero)
        return _MapState(uniform, memory, jnp.zeros(dimension), zero, zero, loss_of(problem))

    @property
    def _follows_peak(self) -> bool:
        return self.rate is None and self.regularization is None

    def play(self, state: _MapState, round: Round) -> tuple[_MapState, Array]:
        direction = -(state.parameter * state.gradients[None]).sum(-1)
        if self.regularization is not None:
            return state, direction / (self.regularization * (state.length + 1))
        if self._follows_peak:
            inputs = input_of(round, len(direction))
            unit = inputs / or_one(size := length(inputs))
            share = jnp.maximum((state.parameter * jnp.outer(unit, unit)).sum(), _LEAST_SHARE)
            peak = jnp.maximum(state.peak, size * jnp.sqrt(share))
            state, direction = state._replace(peak=peak), direction / or_one(peak)
        return state, step_size(self.rate) * direction

    def update(self, state: _MapState, feedback: Feedback) -> _MapState:
        inputs, target = example(feedback)
        prediction = (feedback.play * inputs).sum()
        if self.regularization is None:
            slope = state.loss.slope_for(self.rate, prediction, target)
        else:
            slope = _bounded_slope(state.loss, prediction, target)
        if self._follows_peak:
            inputs = inputs / or_one(state.peak)
        return state._replace(gradients=state.gradients + slope * inputs, length=state.length + 1)

    def end_task(self, state: _MapState, problem: Problem, key: PRNGKeyArray) -> _MapState:
        from optax.projections import projection_simplex

        total, size = state.memory
        outer = jnp.outer(state.gradients, state.gradients)
        if self.regularization is None:
            total, size = total + outer, length(jnp.stack([size, jnp.trace(outer)]))
            ascent = total / or_one(size)
        else:
            ascent = total = total + outer / (2 * self.regularization * or_one(state.length) ** 2)
        # The trace is never under 1, so the projection lies where it is exactly 1.
        values, vectors = jnp.linalg.eigh(self.meta_rate * ascent)
        values = projection_simplex(values + 1 / len(values))
        theta = ((vectors * values[None])[:, None] * vectors[None]).sum(-1)
        return self.init(problem, key)._replace(parameter=theta, memory=(total, size))
