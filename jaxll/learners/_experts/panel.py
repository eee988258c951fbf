"""Learners that run others side by side and mix their plays: the frame, (A,B)-Prod and a guard."""

import abc
import itertools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointSimplex, Play, Space, space_of
from jaxll._core.sums import Sum
from jaxll.learners._experts.wrapping import (
    check_inner,
    common_spaces,
    full_feedback,
    mix_plays,
    nth_key,
    probabilities,
    uniform_play,
)

States = tuple[PyTree, ...]
Plays = tuple[Play, ...]


class Panel(Learner):
    """Mixes learners that play distributions, and tells each what it would have been told alone.

    A state is a named tuple. It starts with the members' states `inner` and their `plays` in the
    round under way. A subclass adds what weighs them.
    """

    @property
    @abc.abstractmethod
    def _members(self) -> tuple[Learner, ...]:
        """The learners that are mixed."""

    @abc.abstractmethod
    def _start(self, inner: States, plays: Plays, problem: Problem, key: PRNGKeyArray) -> PyTree:
        """The first state."""

    @abc.abstractmethod
    def _mix(self, state: PyTree) -> Play:
        """The mixture of `state.plays`."""

    @abc.abstractmethod
    def _reweigh(self, state: PyTree, feedback: Feedback) -> PyTree:
        """The state with its own parts updated, after `state.plays` have met the losses."""

    def __check_init__(self) -> None:
        common_spaces(self._members)

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return common_spaces(self._members)

    @property
    def randomized(self) -> bool:
        return any(one.randomized for one in self._members)

    @property
    def sensitive_to_ties(self) -> bool:
        return any(one.sensitive_to_ties for one in self._members)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        for one in self._members:
            check_inner(self, one, problem)

    def _each(self, function: Callable[[int, Learner], PyTree]) -> tuple[PyTree, ...]:
        return tuple(itertools.starmap(function, enumerate(self._members)))

    def _blank_plays(self, loss_shape: tuple[int, ...]) -> Plays:
        """Constants to keep between rounds, so that a loop need not carry the real plays."""

        return (uniform_play(loss_shape),) * len(self._members)

    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        inner = self._each(lambda j, one: one.init(problem, nth_key(key, j)))
        return self._start(inner, self._blank_plays(problem.space.loss_shape), problem, key)

    def end_task(self, state: PyTree, problem: Problem, key: PRNGKeyArray) -> PyTree:
        inner = self._each(lambda j, one: one.end_task(state.inner[j], problem, nth_key(key, j)))
        return state._replace(inner=inner)

    def play(self, state: PyTree, round: Round) -> tuple[PyTree, Play]:
        answers = self._each(lambda j, one: one.play(state.inner[j], round.fork(j)))
        inner, plays = zip(*answers, strict=True)
        if round.awake is not None:
            plays = tuple(space_of(round.awake.shape).restrict(play, round.awake) for play in plays)
        state = state._replace(inner=inner, plays=plays)
        return state, self._mix(state)

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        def update_one(j: int, one: Learner) -> PyTree:
            told = full_feedback(
                state.plays[j], feedback.loss, feedback.round.fork(j), feedback.label
            )
            return one.update(state.inner[j], told)

        inner, blank = self._each(update_one), self._blank_plays(feedback.loss.shape)
        return self._reweigh(state, feedback)._replace(inner=inner, plays=blank)


def _advantage(plays: Plays, feedback: Feedback) -> Float[Array, ""]:
    """The second play's loss minus the first's. Centred losses keep a small difference's digits."""
    play, rival = plays
    moved = probabilities(rival) - probabilities(play)
    return (moved * (feedback.loss - feedback.incurred.mean())).sum()


class _ABState(NamedTuple):
    inner: States
    plays: Plays
    log_odds: Sum
    rate: Float[Array, ""]


class ABProd(Panel):
    """Nearly all that learner `a` gains over learner `b`, at a constant price against `b`.

    It plays s w_a + (1 - s) w_b with s = u/(u + 1 - rate), where u starts at `rate` and is
    multiplied by 1 + rate (l_b - l_a) after each round. In units of the loss range, it loses at
    most 2 ln 2 more than `b`, and at most ln(1/rate)/rate + rate sum (l_b - l_a)^2 more than `a`
    (`bounds.ab_prod`). The algorithm is Sani, Neu and Lazaric's (2014); these constants are
    derived in this project.

    Over two lifelong learners it mixes their joint distributions, u carries across tasks, and T
    counts the rounds of all tasks. Over one set of experts, u restarts with each task.

    Args:
        a: any learner with full feedback, over experts or lifelong.
        b: the benchmark, of the same kind.
        rate: in (0, 1/2]; by default sqrt(ln(T)/T)/2.

    >>> import jaxll
    >>> from jaxll.learners import ABProd, DecreasingHedge, FollowTheLeader
    >>> played = jaxll.replay(ABProd(DecreasingHedge(), FollowTheLeader()), [[0, 1]] * 100)
    >>> round(float(played.regret[-1]), 2)
    0.56
    """

    a: Learner = argument(as_learner)
    b: Learner = argument(as_learner)
    _: KW_ONLY
    rate: Scalar | None = argument(as_number, None, high=0.5, positive=True)
    needs_bounded_losses = True

    @property
    def _members(self) -> tuple[Learner, ...]:
        return self.a, self.b

    def _start(self, inner: States, plays: Plays, problem: Problem, key: PRNGKeyArray) -> _ABState:
        tasks = problem.num_tasks if isinstance(problem.space, JointSimplex) else 1
        horizon = max(tasks * problem.num_rounds, 2)
        rate = math.sqrt(math.log(horizon) / horizon) / 2 if self.rate is None else self.rate
        log_odds = (Sum.zeros() + jnp.log(rate / (1 - rate))).settled()
        return _ABState(inner, plays, log_odds, jnp.asarray(rate / problem.loss_width))

    def end_task(self, state: _ABState, problem: Problem, key: PRNGKeyArray) -> _ABState:
        state = super().end_task(state, problem, key)
        if isinstance(problem.space, JointSimplex):
            return state
        return self._start(state.inner, self._blank_plays(problem.space.loss_shape), problem, key)

    def _mix(self, state: _ABState) -> Play:
        return mix_plays(jax.nn.sigmoid(state.log_odds.value), *state.plays)

    def _reweigh(self, state: _ABState, feedback: Feedback) -> _ABState:
        growth = jnp.log1p(state.rate * _advantage(state.plays, feedback))
        return state._replace(log_odds=state.log_odds + growth)


def _rates() -> Float[Array, " rungs"]:
    return jnp.asarray(0.5 ** np.arange(1, 17), float)


class _GuardState(NamedTuple):
    inner: States
    plays: Plays
    # Logarithms stay exact over a long run, and cannot be rounded to a negative wealth.
    log_reserve: Sum
    log_ladder: Sum
    width: Float[Array, ""]

    @property
    def reserve_stake(self) -> Float[Array, ""]:
        """u/Z, the part of the reserve that a round puts at risk."""
        return jnp.exp(-jnp.maximum(self.log_reserve.value, math.log(2)))

    @property
    def safe_share(self) -> Float[Array, ""]:
        """q, which is exactly 0 while the reserve is at least 2."""
        uncovered = -jnp.expm1(jnp.minimum(self.log_reserve.value - math.log(2), 0))
        return uncovered / (1 + (_rates() * jnp.exp(self.log_ladder.value)).sum())


class Guarded(Panel):
    """`learner`, at a total loss never more than `budget` above that of `safe`.

    With C the budget, it starts with a reserve Z = 3C/4 and a ladder w_j = C/64 for the rates
    eta_j = 2^-j, j = 1..16. Neither restarts between tasks. In each round

        u = min(1, Z/2),   q = (1 - u) / (1 + sum_j eta_j w_j),   play (1 - q) learner + q safe
        d = (safe's loss - learner's loss) / the width of the loss range
        Z += u d,   w_j *= 1 + eta_j q d

    So it plays exactly as `learner` until that has trailed `safe` by 3C/4 - 2, and it returns to
    `learner` if that recovers (`bounds.guarded`). With `algorithm5()` as `safe` it inherits the
    thesis's bounds on the total regret, plus C. The rule is this project's, after (A,B)-Prod and
    Squint; the proof is in docs/theory.md.

    Args:
        learner: any learner with full feedback, over experts or lifelong.
        safe: one of the same kind. Each is updated on its own plays.
        budget: C, in widths of the loss range.

    >>> import jaxll
    >>> from jaxll.learners import FollowTheLeader, Guarded, Hedge
    >>> losses = [[0.5, 0]] + [[0, 1], [1, 0]] * 100  # the leader is always wrong
    >>> rivals = FollowTheLeader(), Guarded(FollowTheLeader(), Hedge(0))
    >>> [round(float(jaxll.replay(learner, losses).regret[-1])) for learner in rivals]
    [100, 4]
    """

    learner: Learner = argument(as_learner)
    safe: Learner = argument(as_learner)
    _: KW_ONLY
    budget: Scalar = argument(as_number, 4, positive=True)
    needs_bounded_losses = True

    @property
    def _members(self) -> tuple[Learner, ...]:
        return self.learner, self.safe

    def _start(self, inner: States, plays: Plays, problem: Problem, key: PRNGKeyArray) -> PyTree:
        rungs = len(_rates())
        reserve = (Sum.zeros() + jnp.log(self.budget * 3 / 4)).settled()
        ladder = (Sum.zeros(rungs) + jnp.log(self.budget / 4 / rungs)).settled()
        return _GuardState(inner, plays, reserve, ladder, jnp.asarray(problem.loss_width, float))

    def _mix(self, state: _GuardState) -> Play:
        return mix_plays(1 - state.safe_share, *state.plays)

    def _reweigh(self, state: _GuardState, feedback: Feedback) -> _GuardState:
        gain = _advantage(state.plays, feedback) / state.width
        return state._replace(
            log_reserve=state.log_reserve + jnp.log1p(state.reserve_stake * gain),
            log_ladder=state.log_ladder + jnp.log1p(_rates() * (state.safe_share * gain)),
        )
