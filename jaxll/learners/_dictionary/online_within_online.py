"""The online-within-online meta-learners of Denevi, Stamos, Ciliberto and Pontil (2019)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.checks import Scalar, as_number
from jaxll._core.records import Feedback, Problem, Round
from jaxll.learners._dictionary.descent import LinearLearner, example


class _State(NamedTuple):
    parameter: Array
    memory: Any  # what the meta level keeps between tasks
    gradients: Array  # q, summed over the task so far
    length: Array


class _OnlineWithinOnline(LinearLearner):
    """Dual averaging within tasks, whose summed gradients q then move the meta parameter."""

    def _begin(self, parameter: Array, memory: Any = None) -> _State:
        return _State(parameter, memory, jnp.zeros(len(parameter)), jnp.zeros(()))

    def _slope(self, error: Array) -> Array:
        return jnp.sign(error)

    def update(self, state: _State, feedback: Feedback) -> _State:
        inputs, target = example(feedback)
        slope = self._slope((feedback.play * inputs).sum() - target)
        return state._replace(gradients=state.gradients + slope * inputs, length=state.length + 1)


class OnlineBias(_OnlineWithinOnline):
    """Learn a bias vector b that linear tasks share, after Denevi et al. (2019).

    Round t of a task plays b - q / (regularization t), where q sums sign(<w, x> - y) x over
    the task's earlier rounds. These gradients of the absolute error are bounded, so the play cannot
    diverge; regret is still charged on the environment's loss. After a task of n rounds,
    b <- b - meta_rate q / n, from b = 0. It helps when the tasks' weight vectors are close to one
    another, and cannot help when their mean is 0. The rule as stated was not checked against the
    paper, and no bound is claimed.

    Args:
        regularization: their lambda.
        meta_rate: their 1/eta. With 0, each task is learned alone.
    """

    regularization: float
    meta_rate: float

    def __init__(self, *, regularization: Scalar = 0.3, meta_rate: Scalar = 1.0) -> None:
        self.regularization = as_number("regularization", regularization, positive=True)
        self.meta_rate = as_number("meta_rate", meta_rate)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._begin(jnp.zeros(problem.space.play_shape))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        return state, state.parameter - state.gradients / (self.regularization * (state.length + 1))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._begin(state.parameter - self.meta_rate * state.gradients / state.length)


class OnlineFeatureMap(_OnlineWithinOnline):
    """Learn a linear feature map that tasks share, after Denevi et al. (2019).

    It helps when the tasks' weight vectors lie near a subspace, whose dimension it need not be
    told. Theta is the projection of I/d + meta_rate S on the positive semidefinite matrices of
    trace at most 1, and q sums the gradients of a task's earlier rounds. There are two rules.

    By default, this project's variant for the squared error. It plays -rate Theta q, where q sums
    2 (<w, x> - y) x, which is gradient descent preconditioned by Theta. S is the sum of q q^T over
    finished tasks, divided by the root of the sum of |q|^4 as in AdaGrad, so `meta_rate` does not
    depend on the targets' scale. It can diverge once rate x^T Theta x exceeds 1.

    With `regularization`, the authors' rule for the absolute error, which cannot diverge. Round t
    plays -Theta q / (regularization t), with q as in `OnlineBias`, and S sums
    q q^T / (2 regularization n^2). It follows the code in dstamos/Adversarial-LTL and was not
    checked against the paper. No bound is claimed for either rule.

    Args:
        rate: the default rule's step size; 0.5 if not given.
        regularization: their lambda, which selects their rule. 0.2 suits `envs.LinearTasks()`.
        meta_rate: their 1/eta. With 0, each task is learned alone.

    >>> import jaxll
    >>> env = jaxll.envs.RegressionTasks([[[1.0], [1.0]]], [[2.0, 2.0]])
    >>> jaxll.replay(jaxll.learners.OnlineFeatureMap(), env).weights[1].tolist()
    [2.0]
    """

    rate: float | None
    regularization: float | None
    meta_rate: float

    def __init__(
        self,
        *,
        rate: Scalar | None = None,
        regularization: Scalar | None = None,
        meta_rate: Scalar = 0.3,
    ) -> None:
        if rate is not None and regularization is not None:
            raise ValueError("give rate or regularization, not both: each selects its own rule")
        if regularization is not None:
            regularization = as_number("regularization", regularization, positive=True)
        self.rate = None if rate is None else as_number("rate", rate)
        self.regularization = regularization
        self.meta_rate = as_number("meta_rate", meta_rate)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        (dimension,) = problem.space.play_shape
        memory = jnp.zeros((dimension, dimension)), jnp.zeros(())
        return self._begin(jnp.eye(dimension) / dimension, memory)

    def _slope(self, error: Array) -> Array:
        return 2 * error if self.regularization is None else super()._slope(error)

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        direction = -(state.parameter * state.gradients[None]).sum(-1)
        if self.regularization is None:
            return state, direction * (0.5 if self.rate is None else self.rate)
        return state, direction / (self.regularization * (state.length + 1))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        from optax.projections import projection_simplex

        total, squares = state.memory
        outer = jnp.outer(state.gradients, state.gradients)
        if self.regularization is None:
            total, squares = total + outer, squares + (outer**2).sum()
            ascent = total * lax.rsqrt(jnp.where(squares > 0, squares, 1))
        else:
            ascent = total = total + outer / (2 * self.regularization * state.length**2)
        # The trace is never under 1, so the projection lies where it is exactly 1.
        values, vectors = jnp.linalg.eigh(self.meta_rate * ascent)
        values = projection_simplex(values + 1 / len(values))
        return self._begin(
            ((vectors * values[None])[:, None] * vectors[None]).sum(-1), (total, squares)
        )
