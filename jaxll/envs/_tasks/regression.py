"""Users' own supervised data as a sequence of linear tasks."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    REALS,
    Numbers,
    Scalar,
    as_array,
    as_choice,
    as_number,
    check_within,
    is_traced,
    nan_unless,
)
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned
from jaxll._core.linear_loss import LINEAR_LOSSES, LinearLoss
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Predictions, Space
from jaxll.envs._offset import check_resolved
from jaxll.envs._tasks.fit import best_weights
from jaxll.envs._tasks.labels import number_tasks
from jaxll.envs._tasks.linear import linear_outcome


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
        shapes = {3: "[K, n, d], or [N, d] with task"} if task is None else {2: "[N, d] with task"}
        self.inputs, self.targets = _as_data("inputs", inputs, shapes), _as_data("targets", targets)
        if self.targets.shape != self.inputs.shape[:-1]:
            raise ValueError(
                f"targets must have shape {list(self.inputs.shape[:-1])}, one for each row of "
                f"inputs, got {list(self.targets.shape)}"
            )
        if loss == "logistic":
            self.targets = _check_labels(self.targets)
        if task is None:
            self.task = self._order = None
            lengths = np.full(*self.targets.shape)
        else:
            self.task = codes = number_tasks(task, len(self.inputs))[0]
            self._order, lengths = (
                np.argsort(codes, kind="stable").astype(np.int32),
                np.bincount(codes),
            )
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
        fitted = rows if horizon == self.num_rounds else played[:horizon]
        comparator = best_weights(
            *self._example(fitted),
            is_row[:horizon],
            loss=LinearLoss(self.loss),
            regularization=self.regularization,
        )
        return _Task(played[:horizon], comparator)

    def reveal(self, state: _Task, round: Round) -> Round:
        return round.replace(context=self._example(state.rows[round.index])[0])

    def step(self, state: _Task, round: Round, play: Array) -> tuple[_Task, Outcome]:
        example = self._example(state.rows[round.index])
        return state, linear_outcome(LinearLoss(self.loss), play, state.comparator, *example)


def _as_data(name: str, values: ArrayLike, shapes: dict[int, str] | None = None) -> Numbers:
    try:
        array = as_array(name, values, shapes=shapes)
    except ValueError:
        # Text, or pandas' NA, which is better named by its place.
        for place, cell in np.ndenumerate(np.asarray(values, object)):
            if place and np.ndim(cell) == 0 and not _is_number(cell):
                raise ValueError(f"{name}{list(place)} is {cell!r}, but must be a number") from None
        raise
    return check_within(name, array, REALS)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _check_labels(targets: Numbers) -> Numbers:
    """`targets`, if each is 1 or else the commoner of 0 and -1."""
    negative = -1.0 * ((targets == -1).sum() > (targets == 0).sum()).astype(float)
    is_valid = (targets == 1) | (targets == negative)
    if is_traced(targets):
        return nan_unless(is_valid, targets)
    if len(wrong := np.argwhere(~is_valid)):
        raise ValueError(
            f"targets{wrong[0].tolist()} is {targets[tuple(wrong[0])]:g}, but the logistic loss "
            "needs labels that are all 0 or 1, or all -1 or 1"
        )
    return targets
