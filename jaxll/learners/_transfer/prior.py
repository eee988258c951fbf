"""A prior learned from the winners of past tasks."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Simplex
from jaxll._core.sums import Sum
from jaxll.learners._experts.ties import add_to_standings
from jaxll.learners._experts.wrapping import Wrapper


class _State(NamedTuple):
    inner: Any
    wins: Sum
    prior: Array
    standings: Sum


def _holder(learner: Any) -> Any:
    """The learner, or the one inside its wrappers, whose prior is to be set."""
    is_wrapper = not hasattr(learner, "prior") and hasattr(learner, "learner")
    return _holder(learner.learner) if is_wrapper else learner


class LearnedPrior(Wrapper):
    """`learner`, started on each task from a prior that favours the winners of past tasks.

    After k tasks the prior is (p + wins) / (k + 1), where p is the learner's own prior and `wins`
    counts the tasks on which each expert had the least total loss; tied experts share a win. On
    each task the learner keeps its bound for that task's prior, in which ln(1/prior) is at most
    ln(1/p) + ln(k + 1), and is near 0 for an expert that nearly always wins.

    A bandit learner cannot see the totals, so a task's winner is the arm that it drew most often.

    Args:
        learner: a learner over experts that takes a `prior`, or a wrapper of one.

    >>> import jaxll
    >>> from jaxll.learners import Hedge, LearnedPrior, Lifelong
    >>> losses = [[[[0, 1]]]] * 3  # three tasks of one round, with the same best hypothesis
    >>> played = jaxll.replay(Lifelong(Hedge(), LearnedPrior(Hedge(1))), losses)
    >>> [round(float(weight), 2) for weight in played.weights[:, 0, 0, 0]]
    [0.5, 0.75, 0.83]
    """

    spaces = (Simplex,)
    sensitive_to_ties = True

    def __init__(self, learner: Learner) -> None:
        super().__init__(learner)
        if not hasattr(_holder(learner), "prior"):
            raise ValueError(
                "learner must take a prior, as Squint and AdaHedge do; "
                f"{type(learner).__name__} has none"
            )

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.learner.check(problem)

    def _with(self, prior: Array) -> Learner:
        def place(learner: Any) -> Any:
            return _holder(learner).prior

        return eqx.tree_at(place, self.learner, prior, is_leaf=lambda node: node is None)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        count, own = problem.num_experts, _holder(self.learner).prior
        prior = jnp.full(count, 1 / count, float) if own is None else jnp.asarray(own, float)
        inner = self._with(prior).init(problem, key)
        return _State(inner, (Sum.zeros(count) + prior).settled(), prior, Sum.zeros(count))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        standings = state.standings.value
        wins = (state.wins + normalise((standings == standings.max()).astype(float))).settled()
        prior = normalise(wins.value)
        inner = self._with(prior).end_task(state.inner, problem, key)
        return _State(inner, wins, prior, Sum.zeros(len(prior)))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        inner, weights = self._with(state.prior).play(state.inner, round)
        return state._replace(inner=inner), weights

    def update(self, state: _State, feedback: Feedback) -> _State:
        if feedback.chosen is None:
            standings = add_to_standings(state.standings, feedback)
        else:
            standings = state.standings + feedback.chosen.astype(float)
        inner = self._with(state.prior).update(state.inner, feedback)
        return state._replace(inner=inner, standings=standings)
