"""Regret to a comparator that moves."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    REALS,
    Numbers,
    as_array,
    as_integers,
    check_within,
    nan_unless,
)
from jaxll._core.metric import Metric, Step
from jaxll._core.numerics import maximum
from jaxll._core.records import Outcome, Problem
from jaxll._core.spaces import Ball, Predictions, Simplex, dual_exponent
from jaxll._core.sums import Sum
from jaxll.metrics._view import View, check_space


class _State(NamedTuple):
    regret: Sum
    path_length: Sum
    last: Array  # the last point of a ball; or the experts at which a shortest path may end
    has_begun: Array
    rounds: Array


class DynamicRegret(Metric[_State]):
    """Regret to each round's best comparator, or to a given sequence, with its path length.

    Recorded as `name`, it also gives `name.path_length`. Among experts that is the number of
    switches, the fewest possible where the best are tied. In a ball it is the sum of the
    distances between successive points, in the ball's norm.

    Args:
        comparators: one for each round of the run: `[T]` indices of experts, or `[T, d]` points.
            A round in which the given expert sleeps adds no regret.
        pseudo: charge the losses' means, and compare with what is best for those.

    >>> import jaxll
    >>> record = {"dynamic": jaxll.metrics.DynamicRegret()}
    >>> played = jaxll.replay(jaxll.learners.Hedge(0), [[0, 1], [1, 0]], record=record)
    >>> played.metrics["dynamic"].tolist(), played.metrics["dynamic.path_length"].tolist()
    ([0.5, 1.0], [0.0, 1.0])
    """

    comparators: Numbers | None
    pseudo: bool = eqx.field(static=True, default=False)

    def __init__(self, comparators: ArrayLike | None = None, *, pseudo: bool = False) -> None:
        if comparators is not None:
            comparators = as_array("comparators", comparators, shapes={1: "[T]", 2: "[T, d]"})
            comparators = check_within("comparators", comparators, REALS)
            if comparators.ndim == 1:
                comparators = as_integers("comparators", comparators, (0, np.inf))
        self.comparators, self.pseudo = comparators, bool(pseudo)

    def init(self, problem: Problem) -> _State:
        check_space(self, problem, Simplex, Predictions, Ball)
        shape, is_ball = problem.space.loss_shape, isinstance(problem.space, Ball)
        needed = (problem.num_rounds * problem.num_tasks, *(shape if is_ball else ()))
        given = needed if self.comparators is None else self.comparators.shape
        if given[1:] != needed[1:] or given[0] < needed[0]:
            raise ValueError(f"comparators has shape {list(given)}, but {list(needed)} is needed")
        if self.comparators is not None and not is_ball:
            check_within("comparators", self.comparators, (0, shape[0] - 1))
        last = jnp.zeros(shape) if is_ball else jnp.ones(shape, bool)
        return _State(Sum.zeros(), Sum.zeros(), last, jnp.array(False), jnp.zeros((), jnp.int32))

    def update(self, state: _State, step: Step) -> _State:
        if step.outcome.compared is not None:
            raise ValueError("on a ball it needs linear losses; see envs.LinearTable")
        step = _on_means(step) if self.pseudo else step
        given = None if self.comparators is None else jnp.asarray(self.comparators)[state.rounds]
        compare = _with_point if isinstance(step.space, Ball) else _with_expert
        regret, distance, last, has_begun = compare(state, step, given)
        path_length = state.path_length + distance
        return _State(state.regret + regret, path_length, last, has_begun, state.rounds + 1)

    def value(self, state: _State) -> dict[str, Array]:
        return {"": state.regret.value, "path_length": state.path_length.value}


def _on_means(step: Step) -> Step:
    if step.outcome.mean is None or step.outcome.incurred is not None:
        raise ValueError("pseudo=True needs linear losses whose Outcome.mean is known")
    outcome = Outcome(loss=step.outcome.mean)
    incurred = outcome.score(step.space, step.play, step.round.awake).incurred
    return dataclasses.replace(step, outcome=outcome, incurred=incurred)


def _with_expert(state: _State, step: Step, given: Array | None) -> tuple[Array, ...]:
    loss, awake, regrets = step.outcome.loss, step.round.awake, View().score(step).regret
    if given is None:
        loss = loss if awake is None else jnp.where(awake, loss, jnp.inf)
        is_taken = loss == loss.min()
    else:
        is_taken = jnp.arange(len(loss), dtype=given.dtype) == given
    regret = maximum(jnp.where(is_taken, regrets, -jnp.inf))
    regret = nan_unless(is_taken.any(), regret)
    # Staying with an expert for as long as one will do gives the fewest switches.
    staying = state.last & is_taken
    last = jnp.where(staying.any(), staying, is_taken)
    return regret, (~staying.any()).astype(float), last, state.has_begun


def _with_point(state: _State, step: Step, given: Array | None) -> tuple[Array, ...]:
    ball, loss = step.space, step.outcome.loss
    assert isinstance(ball, Ball)
    # Every point is best against a loss of 0, so the comparator stays where it is.
    moves = jnp.array(True) if given is not None else (loss != 0).any()
    point = jnp.where(moves, _best_point(ball, loss), state.last) if given is None else given
    distance = jnp.where(state.has_begun, jnp.linalg.norm(point - state.last, ball.norm), 0)
    return step.incurred - (point * loss).sum(), distance, point, state.has_begun | moves


def _best_point(ball: Ball, loss: Array) -> Array:
    """The minimiser of <point, loss>, from the case of equality in Hölder's inequality."""
    largest = abs(loss).max()
    size = abs(loss) / jnp.where(largest > 0, largest, 1)
    is_largest = (abs(loss) == largest).astype(float)
    size = is_largest if ball.norm == 1 else size ** (dual_exponent(ball.norm) - 1)
    length = jnp.linalg.norm(jnp.where(largest > 0, size, 1), ball.norm)
    return -ball.radius * jnp.sign(loss) * size / length
