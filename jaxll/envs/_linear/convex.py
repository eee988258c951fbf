"""A user's own convex loss on a ball."""

import math
import numbers

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    REALS,
    Numbers,
    Range,
    Scalar,
    as_array,
    as_number,
    check_within,
    is_traced,
    nan_unless,
)
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned, check_forwards
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Ball
from jaxll.envs._linear.hindsight import Hindsight, Loss, value_and_gradient
from jaxll.envs._tasks.labels import number_tasks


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
        self._rows = _rows_by_task(np.zeros(count, int) if self.task is None else self.task)
        self._is_ragged = bool((self._rows < 0).any())
        self.comparator = _as_comparator(comparator, len(self._rows), space.dimension)
        self.max_norm = None if max_norm is None else as_number("max_norm", max_norm, positive=True)
        point, datum = np.zeros(space.dimension), jax.tree.map(lambda leaf: leaf[0], self.data)
        # A loss may close over traced values, which only its program shows.
        constants = jax.make_jaxpr(lambda *both: value_and_gradient(loss, *both))(
            point, datum
        ).consts
        is_known = not is_traced(self.data, constants)
        if not is_known and comparator is None:
            raise ValueError("the solver cannot read a traced loss or data; give a comparator")
        self._hindsight = Hindsight(loss, self.data, space, self._rows) if is_known else None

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
        incurred, gradient = value_and_gradient(self.loss, play, datum)
        compared = jnp.asarray(self.loss(state[round.task], datum), float)
        return state, Outcome(loss=gradient, incurred=incurred, compared=compared, label=datum)


def _as_data(data: PyTree, task: ArrayLike | None) -> tuple[PyTree, int]:
    """Arrays with equally many rows, and how many. Whole numbers stay so, since they may index."""

    def is_plain_list(node: object) -> bool:
        leaves = jax.tree.leaves(node) if isinstance(node, list) else [None]
        return all(isinstance(leaf, numbers.Number) for leaf in leaves)

    paths, structure = jax.tree.flatten_with_path(data, is_plain_list)
    given = {f"data{jax.tree_util.keystr(path)}": leaf for path, leaf in paths}
    check_aligned(given | {"task": task})
    arrays = {}
    for name, leaf in given.items():
        check_forwards(name, leaf)
        array = check_within(name, as_array(name, leaf), REALS)
        kind = (leaf if is_traced(leaf) else np.asarray(leaf)).dtype
        is_whole = kind.kind in "biu" and (is_traced(array) or abs(array).max() < 2**31)
        arrays[name] = array.astype(bool if kind.kind == "b" else np.int32) if is_whole else array
    counts = {array.shape[:1] for array in arrays.values()}
    if len(counts) != 1 or () in counts:
        shapes = ", ".join(
            f"{name} has shape {list(array.shape)}" for name, array in arrays.items()
        )
        raise ValueError(
            f"data must be arrays with a row for each round, but {shapes or 'is empty'}"
        )
    return jax.tree.unflatten(structure, arrays.values()), counts.pop()[0]


def _rows_by_task(codes: np.ndarray) -> np.ndarray:
    lengths = np.bincount(codes)
    rows = np.full((len(lengths), lengths.max()), -1, np.int32)
    rows[np.arange(lengths.max()) < lengths[:, None]] = np.argsort(codes, kind="stable")
    return rows


def _as_comparator(given: ArrayLike | None, num_tasks: int, dimension: int) -> Numbers | None:
    if given is None:
        return None
    points = check_within("comparator", as_array("comparator", given), REALS)
    if points.shape not in ((dimension,), (num_tasks, dimension)):
        raise ValueError(
            f"comparator must have shape [{dimension}] or [{num_tasks}, {dimension}], got "
            f"{list(points.shape)}"
        )
    return points
