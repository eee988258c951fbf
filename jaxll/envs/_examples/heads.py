"""Heads: online predictors on one representation, with priors that they learn across tasks.

Every update has rank one, or that of the number of classes. So a row and the end of a task both
cost O(width^2), and nothing is inverted or factorised.
"""

import abc
import math
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxll._core.checks import Scalar, as_number

Prior = TypeVar("Prior")
State = TypeVar("State")
Row = Float[Array, " width"]
Target = Float[Array, " outputs"]


class Head(eqx.Module, Generic[Prior, State]):
    """An online predictor on one representation. Its methods are pure JAX functions.

    It keeps two pytrees of arrays: a `prior` that all tasks share, and a `state` for each open
    task. A row `x` comes centred, and scaled to a mean square length of 1. The target `y` is
    one-hot in a classifier. In a regressor it has one entry, measured from the first target of all.

    >>> import jax.numpy as jnp
    >>> class Frequency(Head):
    ...     def init(self, width, num_outputs):
    ...         return jnp.ones(num_outputs)
    ...     def start_task(self, prior):
    ...         return prior / prior.mean()
    ...     def predict(self, prior, state, x):
    ...         return jnp.log(state)
    ...     def update(self, prior, state, x, y):
    ...         return prior + y, state + y
    """

    @abc.abstractmethod
    def init(self, width: int, num_outputs: int) -> Prior:
        """Return the prior before any row."""

    @abc.abstractmethod
    def start_task(self, prior: Prior) -> State:
        """Return a task's state before its first row."""

    @abc.abstractmethod
    def predict(self, prior: Prior, state: State, x: Row) -> Array:
        """Return a regressor's prediction `[1]`, or finite scores on the scale of logits.

        Scores are `[classes]`, or `[kinds, classes]` to have a weight learned for each kind.
        """

    @abc.abstractmethod
    def update(self, prior: Prior, state: State, x: Row, y: Target) -> tuple[Prior, State]:
        """Return both after a labelled row."""

    def end_task(self, prior: Prior, state: State) -> Prior:
        """Return the prior after a task of at least one row. By default it is unchanged."""
        return prior


def observe(covariance: Array, row: Array) -> tuple[Array, Array, Array]:
    """Add `row row'` to the inverse of `covariance`, by Sherman and Morrison's formula.

    Returns the new covariance, the Kalman gain, and the variance 1 + row' covariance row.
    """
    spread = covariance @ row
    variance = 1 + jnp.maximum(row @ spread, 0)
    root = spread / jnp.sqrt(variance)  # an outer square stays symmetric under rounding
    return covariance - jnp.outer(root, root), spread / variance, variance


def _ratio(top: Array, bottom: Array) -> Array:
    """Return `top / bottom`, or 0 where there is nothing to divide by."""
    return top / jnp.where(bottom > 0, bottom, jnp.inf)


class _Gaussian(NamedTuple):
    """Ridge weights: each row of `mean` has this covariance, in units of the noise's variance."""

    mean: Float[Array, "outputs inputs"]
    covariance: Float[Array, "inputs inputs"]
    error: Float[Array, ""]  # the sum of squared errors, each over its variance
    rows: Float[Array, ""]


class _RidgePrior(NamedTuple):
    weights: _Gaussian
    tasks: Float[Array, ""]


class _RidgeState(NamedTuple):
    weights: _Gaussian
    explained: Float[Array, ""]  # how far the covariance's trace has fallen


def _with_intercept(x: Row) -> Array:
    return jnp.append(x, 0.5)


class RidgeHead(Head[_RidgePrior, _RidgeState]):
    """Bayesian linear regression of the target, or of the centred one-hot label.

    Within a task it holds the exact posterior of the weights. The end of task k moves the prior's
    mean 2/(k + 1) of the way to the posterior's, and its covariance by an EM step of 1/(k + 5).
    The covariance is then rescaled by how much further the weights moved than it had foretold.
    These steps are this project's. It suits tasks with the same classes, such as new people.

    Args:
        scale: the weights' variance in the first task, over that of the noise.
        drift: the least step of the prior's mean. At 1, a task starts where the last one ended.
    """

    scale: float
    drift: float

    def __init__(self, scale: Scalar = 1.0, *, drift: Scalar = 0.0) -> None:
        self.scale = as_number("scale", scale, positive=True)
        self.drift = as_number("drift", drift, high=1)

    def init(self, width: int, num_outputs: int) -> _RidgePrior:
        mean, zero = jnp.zeros((num_outputs, width + 1)), jnp.zeros(())
        return _RidgePrior(_Gaussian(mean, self.scale * jnp.eye(width + 1), zero, zero), zero)

    def start_task(self, prior: _RidgePrior) -> _RidgeState:
        zero = jnp.zeros(())
        return _RidgeState(prior.weights._replace(error=zero, rows=zero), zero)

    def predict(self, prior: _RidgePrior, state: _RidgeState, x: Row) -> Array:
        z, weights = _with_intercept(x), state.weights
        if len(weights.mean) == 1:
            return weights.mean @ z
        return 4 * (weights.mean @ z) / observe(weights.covariance, z)[2]

    def update(
        self, prior: _RidgePrior, state: _RidgeState, x: Row, y: Target
    ) -> tuple[_RidgePrior, _RidgeState]:
        z, old = _with_intercept(x), state.weights
        covariance, gain, variance = observe(old.covariance, z)
        residual = (y if len(y) == 1 else y - y.mean()) - old.mean @ z
        error = old.error + residual @ residual / variance
        new = _Gaussian(old.mean + jnp.outer(residual, gain), covariance, error, old.rows + 1)
        return prior, _RidgeState(new, state.explained + gain @ gain * variance)

    def end_task(self, prior: _RidgePrior, state: _RidgeState) -> _RidgePrior:
        old, found, tasks = prior.weights, state.weights, prior.tasks + 1
        error, rows, move = old.error + found.error, old.rows + found.rows, found.mean - old.mean
        scaled = _ratio(move, jnp.sqrt(error / rows))
        step, fast = 1 / (tasks + 5), 2 / (tasks + 1)
        covariance = (1 - step) * old.covariance + step * (found.covariance + scaled.T @ scaled)
        # EM alone takes hundreds of tasks to find the overall scale.
        factor = jnp.clip(_ratio((scaled**2).sum(), state.explained), 1 / 4, 4) ** fast
        # Without noise the scale would grow until rounding made the posterior indefinite.
        largest = jnp.finfo(covariance.dtype).eps ** -0.4
        factor = jnp.minimum(factor, largest / jnp.diagonal(covariance).max())
        mean = old.mean + jnp.maximum(fast, self.drift) * move
        return _RidgePrior(_Gaussian(mean, factor * covariance, error, rows), tasks)


class _CentroidPrior(NamedTuple):
    precision: Float[Array, "width width"]  # the inverse of I + the scatter within classes
    freedom: Float[Array, ""]  # that scatter's degrees of freedom, with `width` for I
    between: Float[Array, "width width"]  # I / width + the scatter of the tasks' class centres
    spread: Float[Array, ""]  # a centre's variance over that of a row about it
    means: Float[Array, "classes width"]
    seen: Float[Array, " classes"]  # the tasks in which each class occurred
    tasks: Float[Array, ""]


class _CentroidState(NamedTuple):
    means: Float[Array, "classes width"]
    counts: Float[Array, " classes"]


class CentroidHead(Head[_CentroidPrior, _CentroidState]):
    """The nearest class centre, in a metric learned from all tasks. For classifiers only.

    Rows are Gaussian about their class's centre, with a covariance W that all tasks share. In a
    new task, a centre is Gaussian about that class's earlier centres, with a learned multiple of W.
    A class has six scores: the row's distance from its posterior centre under W; that distance
    along the directions in which earlier centres differed; how uncertain the centre is; how often
    the class has occurred in the task; whether the row is off the centre in the way that the task's
    other classes are; and its distance from the earlier centres alone, for tasks that hardly
    differ. They are this project's. It suits tasks that bring new classes.
    """

    def init(self, width: int, num_outputs: int) -> _CentroidPrior:
        if num_outputs == 1:
            raise ValueError("CentroidHead needs classes, so a regressor cannot use it")
        return _CentroidPrior(
            precision=jnp.eye(width),
            freedom=jnp.full((), width, float),
            between=jnp.eye(width) / width,
            spread=jnp.ones(()),
            means=jnp.zeros((num_outputs, width)),
            seen=jnp.zeros(num_outputs),
            tasks=jnp.zeros(()),
        )

    def start_task(self, prior: _CentroidPrior) -> _CentroidState:
        return _CentroidState(jnp.zeros_like(prior.means), jnp.zeros_like(prior.seen))

    def predict(self, prior: _CentroidPrior, state: _CentroidState, x: Row) -> Array:
        variance = prior.spread / (1 + state.counts * prior.spread)
        trust = state.counts * variance
        moves = trust[:, None] * (state.means - prior.means)
        usual = x[None] - prior.means
        pooled = jnp.maximum(prior.freedom * (usual @ prior.precision * usual).sum(1), 0)
        gaps = usual - moves
        whitened = prior.freedom * (gaps @ prior.precision)
        distance = jnp.maximum((whitened * gaps).sum(1), 0)
        along = jnp.maximum((whitened @ prior.between * whitened).sum(1), 0)
        # What has moved the other centres, such as a speaker's voice, may move this one too.
        shifts = (moves.sum(0)[None] - moves) * ((1 - trust) / (1 + trust.sum() - trust))[:, None]
        # Logarithms of distances, as in Student's t, so that no stray row is ever certain.
        scores = (
            -math.sqrt(len(x)) * jnp.log1p(distance / (1 + variance) / 10),
            -jnp.log1p(10 * _ratio(along / (1 + variance), along.mean())),
            -math.sqrt(len(x)) * jnp.log1p(variance) / 2,
            jnp.log1p(state.counts),
            math.sqrt(len(x)) * (whitened * shifts).sum(1) / (10 * (1 + variance) + distance),
            -math.sqrt(len(x)) * jnp.log1p(pooled / 10) / 2,
        )
        return jnp.stack(scores)

    def update(
        self, prior: _CentroidPrior, state: _CentroidState, x: Row, y: Target
    ) -> tuple[_CentroidPrior, _CentroidState]:
        count, gap = y @ state.counts, x - y @ state.means
        # Welford's update of the scatter, to which a class's first row adds nothing.
        precision, _, _ = observe(prior.precision, gap * jnp.sqrt(count / (count + 1)))
        prior = prior._replace(precision=precision, freedom=prior.freedom + jnp.minimum(count, 1))
        means = state.means + jnp.outer(y, gap / (count + 1))
        return prior, _CentroidState(means, state.counts + y)

    def end_task(self, prior: _CentroidPrior, state: _CentroidState) -> _CentroidPrior:
        occurred = jnp.minimum(state.counts, 1)
        moves = occurred[:, None] * (state.means - prior.means)
        distance = prior.freedom * (moves @ prior.precision * moves).sum()
        spread = jnp.maximum(distance, 0) / (occurred.sum() * moves.shape[1])
        seen, tasks = prior.seen + occurred, prior.tasks + 1
        return prior._replace(
            between=prior.between + moves.T @ moves,
            spread=prior.spread + (spread - prior.spread) / (tasks + 1),
            means=prior.means + moves / (seen + 1)[:, None],
            seen=seen,
            tasks=tasks,
        )
