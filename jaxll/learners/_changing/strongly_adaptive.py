"""Any learner, made to do as well on every interval as if it had started there."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.copies import for_each_copy
from jaxll._core.learner import Learner, as_learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball, Simplex, Space
from jaxll._core.sums import Sum, select
from jaxll.learners._experts.normal_hedge import ada_normal_weight
from jaxll.learners._experts.wrapping import check_inner, keeps_state, nth_key
from jaxll.learners._linear.ball import largest_loss


class _Copies(NamedTuple):
    """The copies whose states have one shape, stacked. Level k restarts every 2^k rounds."""

    levels: Int32[Array, " n"]
    fresh: PyTree
    running: PyTree


class _State(eqx.Module):
    groups: tuple[_Copies, ...]
    plays: Float[Array, "levels d"]  # of the round under way
    regret: Sum  # to each copy since its restart, in units of a play's range of losses
    magnitude: Sum
    per_unit: Float[Array, ""]
    space: Space = eqx.field(static=True)


def _problems(problem: Problem) -> list[Problem]:
    """Each level's problem. The last one lasts to the horizon."""
    levels = range((problem.num_rounds - 1).bit_length() + 1)
    return [problem.replace(num_rounds=min(2**level, problem.num_rounds)) for level in levels]


def _own_round(round: Round, level: Int32[Array, ""]) -> Round:
    """The round as a copy counts it, with random numbers of its own after each restart."""
    restarts = jnp.asarray(round.index, jnp.int32) >> level
    return round.fork(level).fork(restarts).replace(index=round.index - (restarts << level))


def _over_levels(function: Callable[..., PyTree], state: _State) -> list[PyTree]:
    """`function(level, fresh, running, last play)` for each copy, stacked by group."""
    ends = itertools.accumulate(len(group.levels) for group in state.groups)
    return [
        for_each_copy(function, *group, state.plays[end - len(group.levels) : end])
        for group, end in zip(state.groups, ends, strict=True)
    ]


class StronglyAdaptive(Learner):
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

    learner: Learner
    needs_bounded_losses = True

    def __init__(self, learner: Learner) -> None:
        self.learner = as_learner("learner", learner)
        if not self.spaces:
            name = type(learner).__name__
            raise ValueError(f"learner must play over experts or in a ball, but {name} does not")

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return tuple(kind for kind in (Simplex, Ball) if issubclass(kind, self.learner.spaces))

    @property
    def randomized(self) -> bool:
        return self.learner.randomized

    @property
    def supports_sleeping(self) -> bool:
        return self.learner.supports_sleeping

    @property
    def sensitive_to_ties(self) -> bool:
        return self.learner.sensitive_to_ties

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if isinstance(ball := problem.space, Ball) and not (ball.constrained and ball.radius):
            raise ValueError(
                f"StronglyAdaptive needs a constrained ball of positive radius, not {ball}"
            )
        for own in _problems(problem):
            check_inner(self, self.learner, own)
        if problem.num_tasks > 1 and keeps_state(self.learner, problem):
            raise ValueError(
                f"{type(self.learner).__name__}.end_task keeps some of its state, but "
                "StronglyAdaptive restarts it within each task"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        starts = [
            (jnp.asarray(level, jnp.int32), self.learner.init(own, nth_key(key, level)))
            for level, own in enumerate(_problems(problem))
        ]

        def layout(start: PyTree) -> tuple[object, ...]:
            return jax.tree.structure(start), *map(jnp.shape, jax.tree.leaves(start))

        groups = []
        for _, alike in itertools.groupby(starts, layout):
            levels, fresh = jax.tree.map(lambda *leaves: jnp.stack(leaves), *alike)
            groups.append(_Copies(levels, fresh, fresh))
        space, zero = problem.space, Sum.zeros(len(starts))
        width = (
            2 * space.radius * largest_loss(problem)
            if isinstance(space, Ball)
            else problem.loss_width
        )
        blank = jnp.zeros((len(starts), *space.play_shape))
        return _State(tuple(groups), blank, zero, zero, jnp.asarray(1 / width, float), space)

    def play(self, state: _State, round: Round) -> tuple[_State, Float[Array, " d"]]:
        def play_one(level: Array, fresh: PyTree, running: PyTree, _: Array) -> tuple[PyTree, ...]:
            own = _own_round(round, level)
            running, play = self.learner.play(select(own.index == 0, fresh, running), own)
            play = play if round.awake is None else state.space.restrict(play, round.awake)
            return running, play, own.index == 0

        running, *by_group = zip(*_over_levels(play_one, state), strict=True)
        plays, is_new = map(jnp.concatenate, by_group)
        regret, magnitude = select(is_new, (Sum.zeros(),) * 2, (state.regret, state.magnitude))
        lengths = jnp.asarray(2.0 ** np.arange(len(plays)))
        weights = normalise(lengths * ada_normal_weight(regret.value, magnitude.value))
        state = _with(state, running, plays, regret, magnitude)
        return state, (weights[:, None] * plays).sum(0)

    def update(self, state: _State, feedback: Feedback) -> _State:
        def update_one(level: Array, _: PyTree, running: PyTree, play: Array) -> PyTree:
            round = _own_round(feedback.round, level)
            loss, incurred, regret = state.space.score(play, feedback.loss, round.awake)
            told = feedback.replace(play=play, round=round, loss=loss, incurred=incurred)
            told = told.replace(regret=regret if state.space.is_distribution else None)
            return self.learner.update(running, told)

        if state.space.is_distribution:
            gains = (state.plays * feedback.regret[None]).sum(-1)
        else:
            gains = ((feedback.play[None] - state.plays) * feedback.loss[None]).sum(-1)
        gains *= state.per_unit
        running, blank = _over_levels(update_one, state), jnp.zeros_like(state.plays)
        return _with(state, running, blank, state.regret + gains, state.magnitude + abs(gains))


def _with(state: _State, running: PyTree, plays: Array, regret: Sum, magnitude: Sum) -> _State:
    groups = (group._replace(running=new) for group, new in zip(state.groups, running, strict=True))
    return _State(tuple(groups), plays, regret, magnitude, state.per_unit, state.space)
