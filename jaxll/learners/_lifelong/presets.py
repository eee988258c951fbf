"""The lifelong learners that the thesis compares Algorithm 5 with."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_count
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum, select
from jaxll.learners._experts.ada_hedge import FollowTheLeader
from jaxll.learners._experts.hedge import DecreasingHedge, Hedge, HedgeState
from jaxll.learners._lifelong.lifelong import Lifelong


def or_decreasing_hedge(within: Learner | None) -> Learner:
    return DecreasingHedge() if within is None else within


def ewa_ll(within: Learner | None = None, *, rate: Scalar | None = None) -> Lifelong:
    """EWA-LL of Alquier, Mai and Pontil (2017): Hedge on each task's mean online loss.

    P_k(g) is proportional to exp(-rate * sum of F[j, g] over earlier tasks j), where F[j, g] is
    the mean loss of g's within-task learner on task j. The paper draws one representation for each
    task; the regret here is the expectation of that. See `bounds.ewa_ll`.

    Args:
        within: the within-task learner; Decreasing Hedge by default.
        rate: by default sqrt(8 ln(G)/K) over the width of the loss range.

    >>> import jaxll
    >>> jaxll.learners.ewa_ll(jaxll.learners.Squint()).meta_loss
    'online'
    """
    return Lifelong(Hedge(rate), or_decreasing_hedge(within), meta_loss="online")


def every_round(within: Learner | None = None) -> Lifelong:
    """Decreasing Hedge over representations, fed their online losses in every round.

    The scheme is that of Wu, Wang and Lu (2019) as the thesis describes it. The rates, and the
    bound `bounds.every_round`, are this project's and were not checked against their paper.

    Args:
        within: the within-task learner; Decreasing Hedge by default.
    """
    return Lifelong(DecreasingHedge(), or_decreasing_hedge(within), meta_update="round")


def explore_then_commit(within: Learner | None = None, *, num_explore_tasks: int = 5) -> Lifelong:
    """`every_round` for some tasks, and then for good the representation that lost least.

    It never recovers if it commits before tau*. Tied ones share the weight. All the within-task
    learners keep running, so it saves no time; see `SkippingLifelong` for that. This is this
    project's stand-in for the stochastic learner of Wu, Wang and Lu (2019), whose exploration
    length and commit rule were not checked. See `bounds.explore_then_commit`.

    Args:
        within: the within-task learner; Decreasing Hedge by default.
        num_explore_tasks: tasks before it commits.
    """
    return Lifelong(Committing(num_explore_tasks), or_decreasing_hedge(within), meta_update="round")


class _CommitState(NamedTuple):
    explorer: HedgeState
    lead: Sum


class Committing(Learner):
    """The meta learner of `explore_then_commit`."""

    num_explore_tasks: int = argument(as_count, static=True)
    supports_sleeping = False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        DecreasingHedge().check(problem)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _CommitState:
        return _CommitState(DecreasingHedge().init(problem, key), Sum.zeros(problem.num_experts))

    def play(self, state: _CommitState, round: Round) -> tuple[_CommitState, Array]:
        _, weights = DecreasingHedge().play(state.explorer, round)
        _, leader = FollowTheLeader().play(state.lead, round)
        return state, jnp.where(round.task < self.num_explore_tasks, weights, leader)

    def update(self, state: _CommitState, feedback: Feedback) -> _CommitState:
        lead = FollowTheLeader().update(state.lead, feedback)
        return _CommitState(
            DecreasingHedge().update(state.explorer, feedback),
            select(feedback.round.task < self.num_explore_tasks, lead, state.lead),
        )
