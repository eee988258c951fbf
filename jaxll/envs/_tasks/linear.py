"""Tasks in which the play is a weight vector: random ones, or the user's own rows."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, Scalar, as_array, as_choice, as_count, as_number, is_traced
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned
from jaxll._core.linear_loss import LINEAR_LOSSES, LinearLoss
from jaxll._core.normal import standard_normal
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Predictions, Space
from jaxll._core.sums import select
from jaxll.envs._arguments import as_finite, as_shaped, require
from jaxll.envs._offset import check_resolved
from jaxll.envs._tasks.labels import number_tasks

_NEWTON_STEPS = 30
_HALVINGS = 8
_INTERIOR_STEPS = 60
_RANK_ROUNDINGS = 32  # a direction this many rounding errors long is a dependence among columns


def _outcome(loss: LinearLoss, play: Array, comparator: Array, x: Array, y: Array) -> Outcome:
    own, theirs = (loss((weights * x).sum(), y) for weights in (play, comparator))
    return Outcome(loss=theirs[None], incurred=own, label=y)


class LinearTasks(Environment):
    """Regression tasks that share a dictionary D, after Alquier, Mai and Pontil (2017).

    A task draws theta uniformly from center + [-1, 1]^p. A round draws x uniformly from
    [-1, 1]^d, and y = <D theta, x> + Gaussian noise. The play is a vector w `[d]`, and pays
    (<w, x> - y)^2; x is `round.context` and y is `feedback.label`. Regret is against D theta.

    Args:
        dictionary: `[d, p]`. By default 2 random unit columns in 5 dimensions, which with the
            other defaults is the size of their experiment.
        noise_std: the standard deviation of y given x.
        center: the mean of each coordinate of theta. If it is not 0, tasks share a bias too.
        num_rounds: rounds in a task.
        num_tasks: tasks.

    >>> import jaxll
    >>> jaxll.envs.LinearTasks().space
    Predictions(num_comparators=1, shape=(5,))
    """

    dictionary: Numbers
    noise_std: float
    center: float
    num_rounds: int = eqx.field(static=True)
    num_tasks: int = eqx.field(static=True)
    oblivious = True
    independent_tasks = True
    loss_range = (0.0, math.inf)

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        noise_std: Scalar = 0.1,
        center: Scalar = 0.0,
        num_rounds: int = 100,
        num_tasks: int = 150,
    ) -> None:
        if dictionary is None:
            columns = np.random.default_rng(0).uniform(-1, 1, (5, 2))
            dictionary = columns / np.linalg.norm(columns, axis=0)
        self.dictionary = as_finite("dictionary", dictionary, {2: "[d, p]"})
        self.noise_std = as_number("noise_std", noise_std)
        self.center = as_number("center", center, low=-math.inf)
        self.num_rounds = as_count("num_rounds", num_rounds)
        self.num_tasks = as_count("num_tasks", num_tasks)

    @property
    def space(self) -> Space:
        return Predictions(num_comparators=1, shape=self.dictionary.shape[:1])

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        """Accept any horizon."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> Array:
        return jnp.zeros(len(self.dictionary))

    def start_task(self, state: Array, round: Round) -> Array:
        theta = self.center + 2 * round.fork(0).uniform(self.dictionary.shape[1:]) - 1
        return (self.dictionary * theta[None]).sum(-1)

    def reveal(self, state: Array, round: Round) -> Round:
        return round.replace(context=2 * round.uniform(state.shape) - 1)

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        normal = standard_normal(round.fork(1).uniform())
        target = (state * round.context).sum() + self.noise_std * normal
        return state, _outcome(LinearLoss(), play, state, round.context, target)


class _Task(NamedTuple):
    rows: Int[Array, " n"]  # in the order played
    comparator: Float[Array, " d"]


class RegressionTasks(Environment):
    """Your own regression or two-class tasks, for learners that play a weight vector w.

    A round shows one row x as `round.context`, charges the loss of <w, x>, and reveals the target
    as `feedback.label`. Regret is against the loss of each task's best w in hindsight. There is no
    intercept, so add a constant input if you want one.

    Args:
        inputs: `[N, d]` with `task`, or `[K, n, d]` for K tasks of equal length.
        targets: `[N]` or `[K, n]`. Under the logistic loss, 0 and 1 or -1 and 1; learners are shown
            -1 and 1.
        task: `[N]` names or numbers. Tasks are played in order of first appearance, and may differ
            in length.
        loss: `"square"`, `"absolute"` or `"logistic"`.
        shuffle: whether each seed meets a task's rows in a random order of its own.
        regularization: the comparator minimises the task's total loss plus this times |w|^2. At 0,
            a task with fewer rows than inputs, or with separable labels, is fitted perfectly.

    >>> import jaxll
    >>> env = jaxll.envs.RegressionTasks([[1], [2], [3]], [2, 1, 6], ["a", "b", "a"])
    >>> env.task_lengths.tolist()
    [2, 1]
    """

    inputs: Numbers
    targets: Numbers
    task: Numbers | None
    loss: str = eqx.field(static=True)
    shuffle: bool = eqx.field(static=True)
    regularization: float
    num_rounds: int = eqx.field(static=True, init=False)
    _order: Numbers | None = eqx.field(init=False)  # the rows, sorted by task
    _ends: Numbers = eqx.field(init=False)  # where each task ends in that order
    _is_ragged: bool = eqx.field(static=True, init=False)
    oblivious = True
    independent_tasks = True
    loss_range = (0.0, math.inf)

    def __init__(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        task: ArrayLike | None = None,
        *,
        loss: str = "square",
        shuffle: bool = False,
        regularization: Scalar = 0.0,
    ) -> None:
        check_aligned({"inputs": inputs, "targets": targets, "task": task})
        self.loss, self.shuffle = as_choice("loss", loss, LINEAR_LOSSES), bool(shuffle)
        self.regularization = as_number("regularization", regularization)
        ranks = {3: "[K, n, d], or [N, d] with task"} if task is None else {2: "[N, d] with task"}
        self.inputs = as_finite("inputs", _as_numbers("inputs", inputs), ranks)
        y = as_shaped("targets", _as_numbers("targets", targets), self.inputs.shape[:-1])
        self.targets = y = as_finite("targets", y)
        if loss == "logistic":
            negative = -1.0 * ((y == -1).sum() > (y == 0).sum()).astype(float)  # the commoner
            rule = "the logistic loss needs labels that are all 0 or 1, or all -1 or 1"
            self.targets = require("targets", y, (y == 1) | (y == negative), rule)
        self.task = codes = None if task is None else number_tasks(task, len(y))[0]
        self._order = None if codes is None else np.argsort(codes, kind="stable").astype(np.int32)
        lengths = np.full(*y.shape) if codes is None else np.bincount(codes)
        self._ends, self.num_rounds = lengths.cumsum(dtype=np.int32), int(lengths.max())
        self._is_ragged = bool(lengths.min() < lengths.max())

    @property
    def space(self) -> Space:
        loss = None if self.loss == "square" else self.loss
        return Predictions(num_comparators=1, shape=self.inputs.shape[-1:], loss=loss)

    @property
    def num_tasks(self) -> int:
        return len(self._ends)

    @property
    def _lengths(self) -> Numbers:
        return (jnp if is_traced(self._ends) else np).diff(self._ends, prepend=np.int32(0))

    @property
    def task_lengths(self) -> Numbers | None:
        return self._lengths if self._is_ragged else None

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
        check_resolved("the targets", self.targets)

    def _example(self, rows: Array) -> tuple[Array, Array]:
        inputs = jnp.asarray(self.inputs).reshape(-1, self.inputs.shape[-1])[rows]
        targets = jnp.asarray(self.targets).ravel()[rows]
        if self.loss == "logistic":
            targets -= (targets == 0).astype(float)
        return inputs, targets

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Task:
        return _Task(jnp.zeros(problem.num_rounds, jnp.int32), jnp.zeros(self.inputs.shape[-1]))

    def start_task(self, state: _Task, round: Round) -> _Task:
        length, end = jnp.asarray(self._lengths)[round.task], jnp.asarray(self._ends)[round.task]
        places = jnp.arange(self.num_rounds, dtype=jnp.int32)
        is_row, horizon = places < length, len(state.rows)
        rows = played = end - length + jnp.minimum(places, length - 1)
        if self._order is not None:
            rows = played = jnp.asarray(self._order)[rows]
        if self.shuffle:
            played = rows[jnp.argsort(jnp.where(is_row, round.uniform(places.shape), 1))]
        # A whole task has the same fit in every order, so seeds can share it.
        x, y = self._example(rows if horizon == self.num_rounds else played[:horizon])
        best = _best_weights(x, y, is_row[:horizon], LinearLoss(self.loss), self.regularization)
        return _Task(played[:horizon], best)

    def reveal(self, state: _Task, round: Round) -> Round:
        return round.replace(context=self._example(state.rows[round.index])[0])

    def step(self, state: _Task, round: Round, play: Array) -> tuple[_Task, Outcome]:
        x, y = self._example(state.rows[round.index])
        return state, _outcome(LinearLoss(self.loss), play, state.comparator, x, y)


def _as_numbers(name: str, values: ArrayLike) -> Numbers:
    """Read floats. Text, or pandas' NA, is named by its place."""
    try:
        return as_array(name, values)
    except ValueError:
        cells = np.asarray(values, object)
        for place, part in enumerate(cells if cells.ndim else ()):
            _as_numbers(f"{name}[{place}]", part)
        raise


def _best_weights(
    inputs: Float[Array, "n d"], targets: Array, is_row: Array, loss: LinearLoss, penalty: Scalar
) -> Float[Array, " d"]:
    """Find the w of least total loss + penalty |w|^2; near the infimum if labels are separable.

    Rows count where `is_row`. The derivative is the exact minimiser's, and is finite at any rank.
    """
    with jax.default_matmul_precision("highest"):
        inputs = jnp.where(is_row[:, None], inputs, 0)
        fixed = jax.lax.stop_gradient((inputs, targets, jnp.asarray(penalty, float)))
        basis, features, penalties, floor = _orthonormal(fixed[0], fixed[2])
        problem = features, penalties, floor, jnp.where(is_row, fixed[1], 0)
        if loss.name == "absolute":
            point, slope, curvature, hessian = _interior_point(*problem)
            slope += curvature * _tangent(inputs @ (basis @ point) - targets)
        else:
            point, hessian = _newton(*problem, is_row, loss)
            slope = loss.slope(inputs @ (basis @ point), targets)
        weights = basis @ point
        # By the implicit function theorem: a Newton step of length 0 carries the derivative.
        gradient = slope @ (inputs @ basis) + 2 * penalty * weights @ basis
        return weights - basis @ jnp.linalg.solve(hessian, _tangent(gradient))


def _tangent(value: Array) -> Array:
    """Return zero, with the derivative of `value`."""
    return value - jax.lax.stop_gradient(value)


def _hessian(features: Array, curvature: Array, floor: Array) -> Array:
    return features.T @ (features * curvature[:, None]) + floor


def _orthonormal(inputs: Array, regularization: Array) -> tuple[Array, Array, Array, Array]:
    """Restate the problem in a basis in which the columns' units and angles do no harm."""
    (count, dimension), rounding = inputs.shape, jnp.finfo(inputs.dtype).eps
    stacked = jnp.concatenate([inputs, jnp.sqrt(regularization) * jnp.eye(dimension)])
    units = abs(stacked).max(0)
    units = jnp.where(units > 0, units, 1)
    left, sizes, right = jnp.linalg.svd(stacked / units[None], full_matrices=False)
    is_kept = sizes > _RANK_ROUNDINGS * rounding * sizes[0]
    basis = right.T * jnp.where(is_kept, 1 / sizes, 0)[None] / units[:, None]
    features, penalties = jnp.split(jnp.where(is_kept[None], left, 0), [count])
    # This keeps the Hessian invertible where a logistic loss has flattened out.
    floor = jnp.diag(jnp.where(is_kept, 4 * rounding, 1))
    return basis, features, penalties, floor


def _newton(
    features: Array, penalties: Array, floor: Array, targets: Array, is_row: Array, loss: LinearLoss
) -> tuple[Array, Array]:
    """Find the least point of a smooth loss, and the Hessian there."""
    rounding, floor = jnp.finfo(features.dtype).eps, 2 * penalties.T @ penalties + floor

    def objective(point: Array) -> Array:
        losses = jnp.where(is_row, loss(features @ point, targets), 0)
        return losses.sum() + ((penalties @ point) ** 2).sum()

    def improve(_: int, point: Array) -> Array:
        hessian = _hessian(features, loss.curvature(features @ point), floor)
        step = jnp.linalg.solve(hessian, jax.grad(objective)(point))
        trials = point[None] - 0.5 ** jnp.arange(float(_HALVINGS))[:, None] * step[None]
        # Near the minimum, rounding must not talk the search out of the full step.
        values = jax.vmap(objective)(trials)
        return trials[(values <= values.min() * (1 + 8 * rounding)).argmax()]

    point = targets @ features  # least squares, since the basis is orthonormal
    if not loss.is_square:
        point = jax.lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.zeros(len(floor)))
    return point, _hessian(features, loss.curvature(features @ point), floor)


def _interior_point(
    features: Array, penalties: Array, floor: Array, targets: Array
) -> tuple[Array, ...]:
    """Find the absolute loss's least point, each row's slope and curvature there, and the Hessian.

    The method is primal-dual, and the point is NaN if it fails.
    Each error is split as over - under, and its slope s in (-1, 1) is kept as 1 - s and 1 + s.
    Steps take over (1 - s) and under (1 + s) to 0 together; their sum is the duality gap.
    """
    rounding, ridge = jnp.finfo(features.dtype).eps, 2 * penalties.T @ penalties
    start = targets @ features
    errors = features @ start - targets
    # Errors count in units of the mean one, so that the floor suits any scale of targets.
    size = abs(targets).mean()
    unit = jnp.maximum(abs(errors).mean(), rounding * size)
    unit = jnp.where(unit > 0, unit, 1)
    signs = jnp.array([1.0, -1.0])[:, None]
    curved = floor + unit * ridge

    def linearise(parts: Array, rooms: Array) -> tuple[Array, Array, Array]:
        curvature = 1 / (parts / rooms).sum(0)
        hessian = _hessian(features, curvature, curved)
        # Where many points are best, rounding would make it singular.
        hessian += 8 * rounding * jnp.diag(jnp.diag(hessian))
        return (rooms[1] - rooms[0]) / 2, curvature, hessian

    def improve(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        move, parts, rooms = state
        slope, curvature, hessian = linearise(parts, rooms)
        barrier = jnp.maximum((parts * rooms).mean() / 5, 4 * rounding)
        pull = curvature * (errors / unit + features @ move - barrier * (signs / rooms).sum(0))
        gradient = (slope + pull) @ features + ridge @ (start + unit * move)
        step = -jnp.linalg.solve(hessian, gradient)
        to_rooms = -signs * (pull + curvature * (features @ step))[None]
        to_parts = (barrier - parts * (rooms + to_rooms)) / rooms
        length = 1 / jnp.maximum(1, jnp.maximum(-to_rooms / rooms, -to_parts / parts).max() / 0.95)
        after = move + length * step, parts + length * to_parts, rooms + length * to_rooms
        return select(jnp.isfinite(step).all(), after, state)

    parts = jnp.maximum(signs * errors[None] / unit, 0) + 1
    first = jnp.zeros_like(start), parts, jnp.ones_like(parts)
    move, parts, rooms = jax.lax.fori_loop(0, _INTERIOR_STEPS, improve, first)
    slope, curvature, hessian = linearise(parts, rooms)
    point = jnp.where((parts * rooms).mean() < 64 * rounding, start + unit * move, jnp.nan)
    return point, slope, curvature / unit, hessian / unit
