"""A user's own convex loss on a ball, and what is worked out from it before a run."""

import functools
import math
import numbers
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Numbers, Range, Scalar, as_number, is_traced, nan_unless
from jaxll._core.environment import Environment
from jaxll._core.fingerprint import fingerprint, trace_afresh
from jaxll._core.labelled import check_aligned, check_forwards
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Ball, dual_exponent
from jaxll.envs._arguments import as_finite, as_shaped
from jaxll.envs._linear.solver import Point, least_point
from jaxll.envs._offset import check_resolved
from jaxll.envs._tasks.labels import number_tasks

Loss = Callable[[Float[Array, " d"], PyTree], Float[Array, ""]]
_ASCENTS, _LARGE = 8, 256


class Hindsight:
    """Holds the data on the host, so that a trace can ask for the best points of its horizon.

    It works in float64. Programs are compiled ahead of time, since a jitted call would join a
    trace that is under way. `rows` lists each task's rounds, and then -1.
    """

    def __init__(self, loss: Loss, data: PyTree, ball: Ball, rows: Int[np.ndarray, "K n"]) -> None:
        self.loss, self.data, self.ball, self.rows = loss, data, ball, rows
        self._program = ""
        self._solved: dict[tuple[int, int], tuple[Point, np.ndarray]] = {}  # by task and horizon

    def refresh(self) -> None:
        """Forget what was worked out, if the loss reads a global that has changed since."""
        with jax.enable_x64(True):
            program = fingerprint(_trace(self.loss, self.ball, self.data))
        if program.digest != self._program or program.calls_python:
            self._program, self._solved = program.digest, {}
            vars(self).pop("longest_gradient", None)

    def is_for(self, data: PyTree, rows: Numbers) -> Numbers:
        """Say whether these are what it was made from, which `equinox.tree_at` can change."""
        xp = jnp if is_traced(data, rows) else np
        given, own = jax.tree.leaves((data, rows)), jax.tree.leaves((self.data, self.rows))
        pairs = zip(map(xp.asarray, given), own, strict=False)
        return xp.array([xp.array_equal(new, old.astype(new.dtype)) for new, old in pairs]).all()

    def best_points(self, num_rounds: int, num_tasks: int) -> Float[np.ndarray, "K d"]:
        """Return the best point for each task's first `num_rounds` rounds."""
        rows = self.rows[:num_tasks, :num_rounds]
        if unsolved := [k for k in range(len(rows)) if (k, num_rounds) not in self._solved]:
            with jax.enable_x64(True):
                shapes = np.zeros(self.ball.dimension), self._take(rows[0]), rows[0] >= 0
                total = jax.jit(functools.partial(_total, self.loss)).lower(*shapes).compile()
                self._solved |= {(k, num_rounds): self._solve(total, k, rows[k]) for k in unsolved}
        solved = [self._solved[k, num_rounds] for k in range(len(rows))]
        for task, (_, ends) in enumerate(solved):
            # A wide ball hides an offset from `longest_gradient`, but plays end up near here.
            if abs(ends).min() > _LARGE:
                check_resolved(f"the losses of task {task}", ends)
        return np.stack([point for point, _ in solved])

    def _take(self, rows: np.ndarray) -> PyTree:
        taken = jax.tree.map(lambda leaf: leaf[np.where(rows < 0, rows[0], rows)], self.data)
        return jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, taken)

    def _solve(self, total: Callable, task: int, rows: np.ndarray) -> tuple[Point, np.ndarray]:
        """Return the best point, and the range of the losses there and at the centre."""
        data = self._take(rows), rows >= 0

        def oracle(point: Point) -> tuple[float, Point]:
            value, slope, is_finite, _ = map(np.asarray, total(point, *data))
            if not is_finite.all():
                raise ValueError(
                    f"the loss or its gradient is not finite in round {is_finite.argmin()} of task "
                    f"{task} (counting from 0), at the point {np.array2string(point, threshold=8)}"
                )
            return float(value), slope

        best = least_point(oracle, self.ball, f"the total loss of task {task}")
        values = np.array([total(point, *data)[3] for point in (best, 0 * best)])[:, rows >= 0]
        return best, np.array([values.min(), values.max()])

    @functools.cached_property
    def longest_gradient(self) -> float:
        """The largest dual norm that ascent finds, or infinity if plays can make it grow."""
        data, radius = self._take(self.rows[self.rows >= 0]), np.float64(self.ball.radius)
        with jax.enable_x64(True):
            each = jax.vmap(functools.partial(_climb, self.loss, self.ball), (None, 0))
            climb = jax.jit(each).lower(radius, data).compile()
            lengths, values = map(np.asarray, climb(radius, data))
            longest = float(lengths.max())
            if not self.ball.constrained:
                far = (climb(np.maximum(radius, 1) * factor, data)[0] for factor in (32, 64))
                nearer, longest = (float(np.asarray(lengths).max()) for lengths in far)
                longest = longest if longest <= 1.01 * nearer else math.inf
        if np.isfinite(values).all():
            check_resolved("the losses", values)
        return (longest or 1.0) if math.isfinite(longest) else math.inf


class Convex(Environment):
    """Online convex optimisation: playing w in round t costs `loss(w, data[t])`.

    The learner is shown the gradient at its play as `feedback.loss`, and the round's data as
    `feedback.label`. Regret is the true one, not the linearised. At every save it is against the
    point of the ball that is best over all the rounds of the task that the run plays.

    SciPy's SLSQP finds that point before the run, in float64. Tangents must prove its total loss
    to one part in a million, or the run is refused. At kinks the proof takes about 10 d^2
    gradients of the total, so past 170 dimensions such a loss needs a `comparator`.

    Args:
        loss: a JAX function of a play `[d]` and one round's data, convex in the play.
        data: an array, or any pytree of arrays, with a row for each round.
        space: the ball.
        task: a name or number for each row, as in `RegressionTasks`. By default there is one task.
        comparator: `[d]`, or `[K, d]` for each task, in place of the solver's point.
        max_norm: the bound on a gradient's dual norm, for learners that tune to one. By default
            the longest that ascent finds on the ball, for any row. If plays may leave the ball
            and gradients keep growing there, there is none. A longer gradient stops such a learner.

    >>> import jaxll
    >>> ball = jaxll.Ball(dimension=1, radius=4)
    >>> env = jaxll.envs.Convex(lambda w, z: (w[0] - z) ** 2, [1.0, 3.0], space=ball)
    >>> round(float(jaxll.replay(jaxll.learners.Optax("sgd", 0.5), env).regret[-1]), 4)
    3.0
    """

    loss: Loss = eqx.field(static=True)
    data: PyTree
    space: Ball = eqx.field(static=True)
    task: Numbers | None
    comparator: Numbers | None
    max_norm: float | None
    _rows: Numbers = eqx.field(init=False)  # [K, n]: each task's rounds, and then -1
    _is_ragged: bool = eqx.field(static=True, init=False)
    _hindsight: Hindsight | None = eqx.field(static=True, init=False)
    oblivious = False  # the gradient depends on the play
    independent_tasks = True
    loss_range = REALS

    def __init__(
        self,
        loss: Loss,
        data: PyTree,
        space: Ball,
        *,
        task: ArrayLike | None = None,
        comparator: ArrayLike | None = None,
        max_norm: Scalar | None = None,
    ) -> None:
        if not callable(loss):
            raise ValueError(f"loss must be a function of a play and a round's data, got {loss!r}")
        if not (isinstance(space, Ball) and space.radius > 0):
            raise ValueError(f"space must be a jaxll.Ball of positive radius, got {space!r}")
        self.loss, self.space = loss, space
        self.data, count = _as_data(data, task)
        self.task = None if task is None else number_tasks(task, count)[0]
        codes = np.zeros(count, int) if self.task is None else self.task
        lengths = np.bincount(codes)
        self._rows = rows = np.full((len(lengths), lengths.max()), -1, np.int32)
        rows[np.arange(lengths.max()) < lengths[:, None]] = np.argsort(codes, kind="stable")
        self._is_ragged, self.comparator = bool((rows < 0).any()), None
        if comparator is not None:
            shapes = space.loss_shape, (len(rows), space.dimension)
            self.comparator = as_finite("comparator", as_shaped("comparator", comparator, *shapes))
        self.max_norm = None if max_norm is None else as_number("max_norm", max_norm, positive=True)
        # A loss may close over traced values, which only its program shows.
        is_known = not is_traced(self.data, _trace(loss, space, self.data).consts)
        if not is_known and comparator is None:
            raise ValueError("the solver cannot read a traced loss or data; give a comparator")
        self._hindsight = Hindsight(loss, self.data, space, rows) if is_known else None

    @property
    def num_rounds(self) -> int:
        return self._rows.shape[1]

    @property
    def num_tasks(self) -> int:
        return len(self._rows)

    @property
    def task_lengths(self) -> Numbers | None:
        return (self._rows >= 0).sum(1, dtype=np.int32) if self._is_ragged else None

    @property
    def shown_range(self) -> Range:
        measured = math.inf if self._hindsight is None else self._hindsight.longest_gradient
        longest = measured if self.max_norm is None else self.max_norm
        return -longest, longest

    @property
    def loss_scale(self) -> float:
        return 2 * self.shown_range[1]

    def _comparators(self, num_rounds: int, num_tasks: int) -> Numbers:
        if self._hindsight is not None:
            self._hindsight.refresh()
        if self.comparator is not None:
            return jnp.broadcast_to(self.comparator, (self.num_tasks, self.space.dimension))
        assert self._hindsight is not None
        is_solved = self._hindsight.is_for(self.data, self._rows)
        if not (is_traced(is_solved) or is_solved):
            raise ValueError("its data was replaced after it was made; make a new envs.Convex")
        return nan_unless(is_solved, self._hindsight.best_points(num_rounds, num_tasks))

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
        self._comparators(num_rounds, num_tasks)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Float[Array, "K d"]:
        return jnp.asarray(self._comparators(problem.num_rounds, problem.num_tasks), float)

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        row = jnp.asarray(self._rows)[round.task, round.index]
        datum = jax.tree.map(lambda leaf: jnp.asarray(leaf)[row], self.data)
        incurred, gradient = _value_and_gradient(self.loss, play, datum)
        compared = jnp.asarray(self.loss(state[round.task], datum), float)
        return state, Outcome(loss=gradient, incurred=incurred, compared=compared, label=datum)


def _as_data(data: PyTree, task: ArrayLike | None) -> tuple[PyTree, int]:
    """Return arrays with equally many rows, and how many. Whole numbers stay so, to index with."""

    def is_plain_list(node: object) -> bool:
        leaves = jax.tree.leaves(node) if isinstance(node, list) else [None]
        return all(isinstance(leaf, numbers.Number) for leaf in leaves)

    paths, structure = jax.tree.flatten_with_path(data, is_plain_list)
    given = {f"data{jax.tree_util.keystr(path)}": leaf for path, leaf in paths}
    check_aligned(given | {"task": task})
    arrays = {}
    for name, leaf in given.items():
        check_forwards(name, leaf)
        array = as_finite(name, leaf)
        kind = (leaf if is_traced(leaf) else np.asarray(leaf)).dtype.kind
        is_whole = kind in "biu" and (is_traced(array) or np.abs(array).max() < 2**31)
        arrays[name] = array.astype(bool if kind == "b" else np.int32) if is_whole else array
    counts = {array.shape[:1] for array in arrays.values()}
    if len(counts) != 1 or () in counts:
        shapes = ", ".join(f"{name} has shape {list(x.shape)}" for name, x in arrays.items())
        raise ValueError(f"data must be arrays with a row for each round; {shapes or 'got none'}")
    return jax.tree.unflatten(structure, arrays.values()), counts.pop()[0]


def _value_and_gradient(loss: Loss, point: Array, datum: PyTree) -> tuple[Array, Array]:
    def scalar(point: Array) -> Array:
        if shape := list(jnp.shape(value := loss(point, datum))):
            raise ValueError(f"loss must give one number for one round, but returns shape {shape}")
        return jnp.asarray(value, float)

    return jax.value_and_grad(scalar)(point)


def _trace(loss: Loss, ball: Ball, data: PyTree) -> ClosedJaxpr:
    point, datum = np.zeros(ball.dimension), jax.tree.map(lambda leaf: leaf[0], data)
    return trace_afresh(functools.partial(_value_and_gradient, loss), point, datum)[0]


def _total(loss: Loss, point: Array, data: PyTree, is_round: Array) -> tuple[Array, ...]:
    values, slopes = jax.vmap(functools.partial(_value_and_gradient, loss, point))(data)
    is_finite = jnp.isfinite(values) & jnp.isfinite(slopes).all(1)
    return values @ is_round.astype(float), is_round.astype(float) @ slopes, is_finite, values


def _climb(loss: Loss, ball: Ball, radius: Array, datum: PyTree) -> tuple[Array, Array]:
    """Find one round's longest gradient, and its loss at two opposite points of the sphere.

    It moves to where the last gradient points, or opposite. That is exact for a function of <x, w>
    or of |w - z|, and the power method for a quadratic.
    """
    length = functools.partial(jnp.linalg.norm, ord=dual_exponent(ball.norm))
    evaluate = functools.partial(_value_and_gradient, loss, datum=datum)
    spare = np.cos(np.arange(ball.dimension))  # a direction to take where the slope is 0

    def ascend(slope: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        point = radius * jax.grad(length)(jnp.where((slope == 0).all(), spare, slope))
        values, slopes = jax.vmap(evaluate)(jnp.stack([point, -point]))
        lengths = length(slopes, axis=1)
        return slopes[lengths.argmax()], (lengths.max(), values)

    first = evaluate(jnp.zeros(ball.dimension))[1]
    lengths, values = jax.lax.scan(ascend, first, length=_ASCENTS)[1]
    return lengths.max(), values[-1]
