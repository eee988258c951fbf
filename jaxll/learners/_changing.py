"""Learners for losses whose best comparator changes over time. Each mixes about log T others."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.checks import Scalar
from jaxll._core.copies import for_each_copy
from jaxll._core.learner import Learner
from jaxll._core.leaves import signature
from jaxll._core.numerics import normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball, Simplex, Space
from jaxll._core.sums import Sum, select
from jaxll.learners._experts.normal_hedge import ada_normal_weight
from jaxll.learners._experts.wrapping import (
    Wrapper,
    check_inner,
    check_restarts,
    common_spaces,
    nth_key,
)
from jaxll.learners._linear.ball import largest_loss, project


def _width(problem: Problem) -> Scalar:
    """The most by which the losses of two points of the space differ in one round."""
    if isinstance(problem.space, Ball):
        return 2 * problem.space.radius * largest_loss(problem)
    return problem.loss_width


def _regrets(points: Float[Array, "N d"], space: Space, feedback: Feedback) -> Float[Array, " N"]:
    """The round's regret to each of these points."""
    if space.is_distribution:
        return (points * feedback.regret[None]).sum(-1)
    return ((feedback.play[None] - points) * feedback.loss[None]).sum(-1)


class _AderState(eqx.Module):
    points: Sum  # [N, d], one for each descent
    log_weights: Sum  # [N]
    steps: Float[Array, " N"]
    rate: Float[Array, ""]
    space: Space = eqx.field(static=True)


def _move_in_simplex(points: Float[Array, "N M"], move: Float[Array, "N M"]) -> Float[Array, "N M"]:
    """The move that ends at the projection. Unlike that point, it keeps a small step's digits."""
    totals = jnp.sort(points + move, descending=True).cumsum(-1)
    shift = ((totals - 1) / np.arange(1.0, points.shape[-1] + 1)).max(-1, keepdims=True)
    return jnp.maximum(move - shift, -points)


class Ader(Learner):
    """Hedge over projected gradient descents with doubling steps (Zhang, Lu and Zhou, 2018).

    On a Euclidean ball or a simplex of diameter D, with loss vectors of norm at most G, descent
    i = 1, ..., N starts at the centre with the step 2^(i - 1) (D/G) sqrt(7/2T), and
    N = ceil(log2(1 + 4T/7)/2) + 1. Hedge has a prior proportional to 1/(i (i + 1)), and the rate
    sqrt(8/T) over the width of a play's loss. On a simplex, D = sqrt(2) and G = sqrt(M)/2 times
    the width of the loss range.

    Regret to every sequence of comparators of Euclidean path length P is of order
    G sqrt(T D (D + P)) (`bounds.ader`); `metrics.DynamicRegret` measures it.

    >>> import jaxll
    >>> env = jaxll.envs.LinearTable([[1]] * 50 + [[-1]] * 50)
    >>> jaxll.replay(jaxll.learners.Ader(), env).weights[[49, 99], 0].round(3).tolist()
    [-1.0, 1.0]
    """

    spaces = (Ball, Simplex)
    needs_bounded_losses = True

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if isinstance(ball := problem.space, Ball) and (ball.norm != 2 or ball.radius == 0):
            raise ValueError(f"Ader needs a ball of norm=2 and a positive radius, not {ball}")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _AderState:
        space, horizon = problem.space, problem.num_rounds
        if isinstance(space, Ball):
            centre, reach = 0.0, 2 * space.radius / largest_loss(problem)  # reach is D/G
        else:
            # The simplex sees a loss vector only through its distance from its own mean.
            centre = 1 / problem.num_experts
            reach = jnp.asarray(math.sqrt(8 * centre) / problem.loss_width, float)
        ranks = np.arange(1.0, math.ceil(math.log2(1 + 4 * horizon / 7) / 2) + 2)
        return _AderState(
            Sum.zeros((len(ranks), *space.play_shape)) + centre,
            Sum.zeros(len(ranks)) + jnp.asarray(-np.log(ranks * (ranks + 1))),
            jnp.asarray(2 ** (ranks - 1) * math.sqrt(3.5 / horizon)) * reach,
            jnp.asarray(math.sqrt(8 / horizon) / _width(problem), float),
            space,
        )

    def play(self, state: _AderState, round: Round) -> tuple[_AderState, Float[Array, " d"]]:
        point = (softmax(state.log_weights.value)[:, None] * state.points.value).sum(0)
        return state, jnp.maximum(point, 0) if isinstance(state.space, Simplex) else point

    def update(self, state: _AderState, feedback: Feedback) -> _AderState:
        points, steps, space = state.points.value, state.steps[:, None], state.space
        if isinstance(space, Ball):
            ahead = (points - steps * feedback.loss[None]) / space.radius
            move = space.radius * jax.vmap(project)(ahead) - points
        else:
            move = _move_in_simplex(points, steps * feedback.regret[None])
        log_weights = state.log_weights + state.rate * _regrets(points, space, feedback)
        return _AderState(state.points + move, log_weights, state.steps, state.rate, space)


class _Copies(NamedTuple):
    """The copies whose states have one shape, stacked. Level k restarts every 2^k rounds."""

    levels: Int32[Array, " n"]
    fresh: PyTree
    running: PyTree


class _Mixture(eqx.Module):
    groups: tuple[_Copies, ...]
    plays: Float[Array, "levels d"]  # of the round under way
    regret: Sum  # to each copy since its restart, in units of a play's range of losses
    magnitude: Sum
    per_unit: Float[Array, ""]
    space: Space = eqx.field(static=True)

    def map(self, function: Callable[..., PyTree]) -> list[PyTree]:
        """`function(level, fresh, running, last play)` for each copy, stacked by group."""
        ends = np.cumsum([len(group.levels) for group in self.groups])
        rows = zip(self.groups, jnp.split(self.plays, ends[:-1]), strict=True)
        return [for_each_copy(function, *group, plays) for group, plays in rows]

    def moved(self, running: Sequence[PyTree], plays: Array, regret: Sum, size: Sum) -> "_Mixture":
        groups = (old._replace(running=new) for old, new in zip(self.groups, running, strict=True))
        return _Mixture(tuple(groups), plays, regret, size, self.per_unit, self.space)


def _problems(problem: Problem) -> list[Problem]:
    """Each level's problem. The last one lasts to the horizon."""
    levels = range((problem.num_rounds - 1).bit_length() + 1)
    return [problem.replace(num_rounds=min(2**level, problem.num_rounds)) for level in levels]


def _own_round(round: Round, level: Int32[Array, ""]) -> Round:
    """The round as a copy counts it, with random numbers of its own after each restart."""
    restarts = jnp.asarray(round.index, jnp.int32) >> level
    return round.fork(level).fork(restarts).replace(index=round.index - (restarts << level))


class StronglyAdaptive(Wrapper):
    """Mixes ceil(log2 T) + 1 copies of a learner, of which copy k restarts every 2^k rounds.

    Each copy is told the length of its own interval as its horizon. The mixture is AdaNormalHedge,
    with a new expert of prior weight 2^k for each restart. If the learner's regret is at most
    A sqrt(n) in n rounds, then on every interval of n rounds the mixture's is of order
    (A + sqrt(ln T)) sqrt(n) (`bounds.strongly_adaptive`); `metrics.IntervalRegret` measures it.

    The geometric intervals are Daniely, Gonen and Shalev-Shwartz's (2015). Their own mixture pays
    ln T in place of sqrt(ln T); Jun, Orabona, Wright and Willett (2017) removed that factor with a
    parameter-free one. The prior, which keeps short-lived copies from diluting the play, and the
    constants are this project's.

    Args:
        learner: any learner with full feedback, over experts or within a ball.

    >>> import jaxll
    >>> learner = jaxll.learners.StronglyAdaptive(jaxll.learners.DecreasingHedge())
    >>> played = jaxll.replay(learner, [[0, 1]] * 100 + [[1, 0]] * 20)
    >>> bool(played.weights[-1, 1] > 0.9)
    True
    """

    needs_bounded_losses = True

    def __check_init__(self) -> None:
        common_spaces([self.learner], (Simplex, Ball))

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return common_spaces([self.learner], (Simplex, Ball))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if isinstance(ball := problem.space, Ball) and not (ball.constrained and ball.radius):
            raise ValueError(f"StronglyAdaptive needs a constrained ball of radius > 0, not {ball}")
        for own in _problems(problem):
            check_inner(self, self.learner, own)
        if problem.num_tasks > 1:
            check_restarts(self.learner, problem, "StronglyAdaptive restarts it within each task")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Mixture:
        starts = [
            (np.int32(level), self.learner.init(own, nth_key(key, level)))
            for level, own in enumerate(_problems(problem))
        ]
        groups = []
        for _, alike in itertools.groupby(jax.tree.map(jnp.asarray, starts), signature):
            levels, fresh = jax.tree.map(lambda *leaves: jnp.stack(leaves), *alike)
            groups.append(_Copies(levels, fresh, fresh))
        zero, blank = Sum.zeros(len(starts)), jnp.zeros((len(starts), *problem.space.play_shape))
        per_unit = jnp.asarray(1 / _width(problem), float)
        return _Mixture(tuple(groups), blank, zero, zero, per_unit, problem.space)

    def play(self, state: _Mixture, round: Round) -> tuple[_Mixture, Array]:
        def play_one(level: Array, fresh: PyTree, running: PyTree, _: Array) -> tuple[PyTree, ...]:
            own = _own_round(round, level)
            running, play = self.learner.play(select(own.index == 0, fresh, running), own)
            play = play if round.awake is None else state.space.restrict(play, round.awake)
            return running, play, own.index == 0

        running, *by_group = zip(*state.map(play_one), strict=True)
        plays, is_new = map(jnp.concatenate, by_group)
        regret, magnitude = select(is_new, (Sum.zeros(),) * 2, (state.regret, state.magnitude))
        lengths = jnp.asarray(2.0 ** np.arange(len(plays)))
        weights = normalise(lengths * ada_normal_weight(regret.value, magnitude.value))
        return state.moved(running, plays, regret, magnitude), (weights[:, None] * plays).sum(0)

    def update(self, state: _Mixture, feedback: Feedback) -> _Mixture:
        def update_one(level: Array, _: PyTree, running: PyTree, play: Array) -> PyTree:
            round = _own_round(feedback.round, level)
            loss, incurred, regret = state.space.score(play, feedback.loss, round.awake)
            told = feedback.replace(play=play, round=round, loss=loss, incurred=incurred)
            told = told.replace(regret=regret if state.space.is_distribution else None)
            return self.learner.update(running, told)

        gains = _regrets(state.plays, state.space, feedback) * state.per_unit
        running, blank = state.map(update_one), jnp.zeros_like(state.plays)
        return state.moved(running, blank, state.regret + gains, state.magnitude + abs(gains))
