"""Learners that stay in a Euclidean ball: gradient descents whose rates adapt to the losses."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._archive.migrations import revised
from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball
from jaxll._core.sums import Sum
from jaxll.learners._experts.opera import Squares, from_plain_sum
from jaxll.learners._linear.newton import solve

MAX_DIMENSION = 4096


def ball_of(problem: Problem) -> Ball:
    assert isinstance(problem.space, Ball)
    return problem.space


def largest_loss(problem: Problem) -> Array:
    """The largest size of a loss. On a ball, that is the dual norm of a loss vector."""
    low, high = problem.loss_range
    return jnp.asarray(jnp.maximum(abs(low), abs(high)), float)


def project(point: Array) -> Array:
    """Onto the unit Euclidean ball, with a finite gradient at the origin, where runs start."""
    square = (point**2).sum()
    # A square that overflowed would send the point to the origin.
    return point * lax.rsqrt(jnp.maximum(jnp.where(jnp.isinf(square), jnp.nan, square), 1))


class BallLearner(Learner):
    """A learner for linear losses, by default in the Euclidean norm."""

    spaces = (Ball,)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self._check_norm(ball_of(problem).norm)

    def _check_norm(self, norm: float) -> None:
        if norm != 2:
            raise ValueError(
                f"{type(self).__name__} needs norm=2, but the ball has norm={norm:g}; "
                "see learners.PNormBetting and learners.Optax"
            )


@revised(lambda old: from_plain_sum(old, "squares"))
class _Descent(NamedTuple):
    point: Float[Array, " d"]  # in the unit ball; plays are `radius` times as long
    squares: Squares
    radius: Float[Array, ""]

    @classmethod
    def start(cls, problem: Problem) -> "_Descent":
        ball, squares = ball_of(problem), Squares(Sum.zeros(), jnp.zeros(()))
        return cls(jnp.zeros(ball.dimension), squares, jnp.asarray(ball.radius, float))

    def add_square(self, vector: Array) -> "_Descent":
        return self._replace(squares=self.squares.add(vector))

    def step(self, gradient: Array) -> "_Descent":
        rate = math.sqrt(2) * self.squares.per_root
        return self._replace(point=project(self.point - rate * gradient))


class AdaptiveGradientDescent(BallLearner):
    """Projected gradient descent whose rate is set by the lengths of the losses so far.

    On a Euclidean ball of radius R, w <- Proj(w - R sqrt(2/S) y), from w = 0. S is the sum of the
    squared norms of the loss vectors, y included. Regret is at most R sqrt(8 S)
    (`bounds.adaptive_gradient_descent`), and so within `bounds.spectral_norm`. It needs no
    horizon and no bound on the losses, and a round costs O(d). The constants are this project's.

    >>> import jaxll
    >>> env = jaxll.envs.LinearTable([[1, 0], [0, 1]])
    >>> jaxll.replay(jaxll.learners.AdaptiveGradientDescent(), env).weights.round(3).tolist()
    [[0.0, 0.0], [-1.0, 0.0]]
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Descent:
        return _Descent.start(problem)

    def play(self, state: _Descent, round: Round) -> tuple[_Descent, Array]:
        return state, state.radius * state.point

    def update(self, state: _Descent, feedback: Feedback) -> _Descent:
        return state.add_square(feedback.loss).step(feedback.loss)


class _Optimistic(NamedTuple):
    descent: _Descent
    hint: Float[Array, " d"]


class OptimisticGradientDescent(BallLearner):
    """Gradient descent that first steps along a hint, so that predictable losses cost little.

    On the unit Euclidean ball it plays Proj(z - rate m) and moves z to Proj(z - rate y). The hint
    m is the environment's or, without one, the previous loss (0 at first). The rate is
    sqrt(2/(max_deviation^2 + S)), where S sums |y - m|^2 over earlier rounds. Regret is at most
    radius sqrt(8 (max_deviation^2 + S)) (`bounds.optimistic_gradient_descent`). The method is
    Rakhlin and Sridharan's (2013); the rate and the constants are this project's.

    Args:
        max_deviation: a bound on |y - m|. By default, the largest norm of a loss; twice that covers
            a hint in the opposite direction. If it is too small, only the bound is lost.
    """

    max_deviation: Scalar | None = argument(as_number, None, positive=True)

    @property
    def needs_bounded_losses(self) -> bool:
        return self.max_deviation is None

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Optimistic:
        deviation = largest_loss(problem) if self.max_deviation is None else self.max_deviation
        descent = _Descent.start(problem).add_square(jnp.asarray(deviation))
        return _Optimistic(descent, jnp.zeros_like(descent.point))

    def play(self, state: _Optimistic, round: Round) -> tuple[_Optimistic, Array]:
        hint = state.hint if round.hint is None else round.hint
        ahead = state.descent.step(hint)
        return state._replace(hint=hint), ahead.radius * ahead.point

    def update(self, state: _Optimistic, feedback: Feedback) -> _Optimistic:
        descent = state.descent.step(feedback.loss).add_square(feedback.loss - state.hint)
        return _Optimistic(descent, feedback.loss)


class _AdaGradState(NamedTuple):
    gain: Sum
    gram: Sum
    per_unit: Float[Array, ""]
    radius: Float[Array, ""]


def _minimise_in_ball(pull: Array, curvature: Array) -> Array:
    """The minimiser of sum(curvature w^2)/2 - <pull, w> over |w| <= 1.

    It is pull/(curvature + multiplier). 1/|w| is concave and nearly linear in the multiplier, so
    Newton's method on it climbs from 0 without overshooting.
    """

    def improve(multiplier: Array) -> tuple[Array, Array]:
        squares = (pull / (curvature + multiplier)) ** 2
        excess = jnp.maximum(jnp.sqrt(squares.sum()) - 1, 0)
        slope = (squares / (curvature + multiplier)).sum()
        return multiplier + excess * squares.sum() / jnp.where(excess > 0, slope, 1), excess

    return pull / (curvature + solve(improve, jnp.zeros((), pull.dtype)))


class FullMatrixAdaGrad(BallLearner):
    """AdaGrad with a full matrix, in dual-averaging form.

    With Y the sum of the loss vectors y so far and G the sum of y y^T, it plays the minimiser of
    <Y, w> + sqrt(d/2) w^T (I + G)^(1/2) w over the unit ball, times the radius. Losses are divided
    by their largest norm. Regret is at most radius sqrt(2 d) (sigma + 1/2), where sigma^2 is the
    largest eigenvalue of G (`bounds.full_matrix_ada_grad`). The method is Duchi, Hazan and
    Singer's (2011); the rate and the constants are this project's.

    Each round takes an eigendecomposition, O(d^3), so d may be at most 4096. Its eigenvalues
    repeat at the start, so this learner has no gradient.
    """

    needs_bounded_losses = True

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if (dimension := ball_of(problem).dimension) > MAX_DIMENSION:
            raise ValueError(
                f"dimension is {dimension}, but FullMatrixAdaGrad takes at most {MAX_DIMENSION}; "
                "AdaptiveGradientDescent attains a bound of the same order in O(d) a round"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> _AdaGradState:
        ball = ball_of(problem)
        sums = Sum.zeros(ball.dimension), Sum.zeros((ball.dimension, ball.dimension))
        return _AdaGradState(*sums, 1 / largest_loss(problem), jnp.asarray(ball.radius, float))

    def play(self, state: _AdaGradState, round: Round) -> tuple[_AdaGradState, Array]:
        eigenvalues, axes = jnp.linalg.eigh(state.gram.value)
        curvature = math.sqrt(2 * len(axes)) * jnp.sqrt(1 + jnp.maximum(eigenvalues, 0))
        point = _minimise_in_ball((axes * state.gain.value[:, None]).sum(0), curvature)
        # The projection only removes rounding.
        return state, state.radius * project((axes * point[None]).sum(-1))

    def update(self, state: _AdaGradState, feedback: Feedback) -> _AdaGradState:
        loss = feedback.loss * state.per_unit
        return state._replace(gain=state.gain + -loss, gram=state.gram + jnp.outer(loss, loss))
