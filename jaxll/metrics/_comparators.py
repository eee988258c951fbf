"""Regret to other comparators: one that is good, one on an interval, and one that moves."""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jaxll._core.arguments import Checked, OptionalArray, argument, flag_argument
from jaxll._core.checks import Numbers, as_array, as_integers, as_number, check_within
from jaxll._core.metric import Metric, Step
from jaxll._core.numerics import maximum
from jaxll._core.records import Problem
from jaxll._core.spaces import Ball, Predictions, Score, Simplex, Space, dual_exponent
from jaxll._core.sums import Sum, select
from jaxll.metrics._regret import RegretByTask, Running, View


def _check_space(metric: Metric, problem: Problem, *kinds: type[Space]) -> None:
    if not isinstance(problem.space, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ValueError(f"{type(metric).__name__} is defined on {names}, not on {problem.space}")


class QuantileRegret(RegretByTask, Checked):
    """Regret to the ceil(quantile M)-th best of M experts, ranked afresh at each save.

    As in `regret`, each task of a run has its own comparator.

    Args:
        quantile: in (0, 1]. Up to 1/M it gives the usual regret, and 1 that to the worst expert.

    >>> import jaxll
    >>> record = {"median": jaxll.metrics.QuantileRegret(0.5)}
    >>> played = jaxll.replay(jaxll.learners.Hedge(0), [[0, 0.25, 0.75, 1]], record=record)
    >>> played.metrics["median"].tolist()
    [0.25]
    """

    quantile: float = argument(as_number, static=True, high=1, positive=True)

    def init(self, problem: Problem) -> Running:
        _check_space(self, problem, Simplex, Predictions)
        return super().init(problem)

    def _pick(self, regrets: Array) -> Array:
        # 0.28 * 25 comes out a little above 7.
        return jnp.sort(regrets)[-math.ceil(self.quantile * len(regrets) * (1 - 1e-12))]


class _Intervals(NamedTuple):
    ending_now: Sum  # to each expert, the largest regret on an interval that ends at this round
    largest: Float[Array, " M"]


class IntervalRegret(Metric[_Intervals]):
    """The largest regret to any expert on any interval of rounds so far, the empty one included.

    It is exact, by Kadane's recursion for each expert, in memory that does not grow with the
    horizon. An interval may span tasks. A ball has no such recursion, and is refused.

    >>> import jaxll
    >>> record = {"worst": jaxll.metrics.IntervalRegret()}
    >>> played = jaxll.replay(jaxll.learners.Hedge(0), [[0, 1], [1, 0], [1, 0]], record=record)
    >>> played.metrics["worst"].tolist()
    [0.5, 0.5, 1.0]
    """

    def init(self, problem: Problem) -> _Intervals:
        _check_space(self, problem, Simplex, Predictions)
        return _Intervals(Sum.zeros(problem.space.loss_shape), jnp.zeros(problem.space.loss_shape))

    def update(self, state: _Intervals, step: Step) -> _Intervals:
        longer = state.ending_now + View().score(step).regret
        ending_now = select(longer.value < 0, Sum.zeros(), longer)
        return _Intervals(ending_now, jnp.maximum(state.largest, ending_now.value))

    def value(self, state: _Intervals) -> Array:
        return maximum(state.largest)


class _State(NamedTuple):
    regret: Sum
    path_length: Sum
    last: Array  # the last point of a ball; or the experts at which a shortest path may end
    has_begun: Array
    rounds: Array


_Move = tuple[Array, Array, Array, Array]  # its regret and length, then `last` and `has_begun`


def _as_comparators(name: str, value: ArrayLike) -> Numbers:
    array = as_array(name, value, shapes={1: "[T]", 2: "[T, d]"})
    array = check_within(name, array, (-math.inf, math.inf))
    return as_integers(name, array, (0, math.inf)) if array.ndim == 1 else array


class DynamicRegret(Metric[_State], Checked):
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

    comparators: OptionalArray = argument(_as_comparators, None)
    _: KW_ONLY
    pseudo: bool = flag_argument(False)

    def init(self, problem: Problem) -> _State:
        _check_space(self, problem, Simplex, Predictions, Ball)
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
        if self.pseudo and (step.outcome.mean is None or step.outcome.incurred is not None):
            raise ValueError("pseudo=True needs linear losses whose Outcome.mean is known")
        score = View("mean" if self.pseudo else "loss").score(step)
        given = None if self.comparators is None else jnp.asarray(self.comparators)[state.rounds]
        if isinstance(step.space, Ball):
            regret, distance, last, begun = _with_point(state, score, step.space, given)
        else:
            regret, distance, last, begun = _with_expert(state, score, step.round.awake, given)
        path_length = state.path_length + distance
        return _State(state.regret + regret, path_length, last, begun, state.rounds + 1)

    def value(self, state: _State) -> dict[str, Array]:
        return {"": state.regret.value, "path_length": state.path_length.value}


def _with_expert(state: _State, score: Score, awake: Array | None, given: Array | None) -> _Move:
    loss, regrets = score.loss, score.regret
    if given is None:
        loss = loss if awake is None else jnp.where(awake, loss, jnp.inf)
        is_taken = loss == loss.min()
    else:
        is_taken = jnp.arange(len(loss), dtype=given.dtype) == given
    regret = jnp.where(is_taken.any(), maximum(jnp.where(is_taken, regrets, -jnp.inf)), jnp.nan)
    # Staying with an expert for as long as one will do gives the fewest switches.
    staying = state.last & is_taken
    last = jnp.where(staying.any(), staying, is_taken)
    return regret, (~staying.any()).astype(float), last, state.has_begun


def _with_point(state: _State, score: Score, ball: Ball, point: Array | None) -> _Move:
    loss, moves = score.loss, jnp.array(True)
    if point is None:
        # Every point is best against a loss of 0, so the comparator stays where it is.
        moves = (largest := abs(loss).max()) != 0
        scaled = jnp.where(moves, loss / jnp.where(moves, largest, 1), 1)
        # By Hölder's inequality, the best point is opposite the gradient of the dual norm.
        slope = jax.grad(jnp.linalg.norm)(scaled, dual_exponent(ball.norm))
        point = jnp.where(moves, -ball.radius * slope, state.last)
    distance = jnp.where(state.has_begun, jnp.linalg.norm(point - state.last, ball.norm), 0)
    return score.incurred - (point * loss).sum(), distance, point, state.has_begun | moves
