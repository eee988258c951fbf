"""Wrappers that set what a learner keeps from task to task: nothing, everything, or a prior."""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise, normalise_or_uniform
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointSimplex, Play, Simplex, Space
from jaxll._core.sums import Sum
from jaxll.learners._experts.ties import add_to_standings
from jaxll.learners._experts.wrapping import Wrapper, as_play, part_of


def _in_first_task(round: Round) -> Round:
    return round.replace(task=jnp.zeros_like(round.task))


class Alone(Wrapper):
    """Each task learned alone: `learner` starts afresh on each, and takes it for the only one.

    This is the baseline for transfer. What a lifelong learner gains over `Alone` of itself is what
    it has carried from task to task.

    Args:
        learner: any learner.

    >>> import jaxll
    >>> from jaxll.learners import Alone, algorithm5
    >>> losses = [[[[0], [1]]]] * 3  # three tasks of one round, in which representation 0 is best
    >>> jaxll.replay(Alone(algorithm5()), losses).regret.tolist()
    [0.5, 1.0, 1.5]
    """

    def check(self, problem: Problem) -> None:
        self.learner.check(problem.replace(num_tasks=1))

    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        return self.learner.init(problem.replace(num_tasks=1), key)

    def play(self, state: PyTree, round: Round) -> tuple[PyTree, PyTree]:
        return self.learner.play(state, _in_first_task(round))

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        return self.learner.update(state, feedback.replace(round=_in_first_task(feedback.round)))


class _Pool(eqx.Module):
    learner: PyTree
    rounds: Int[Array, ""]
    pairs: Space | None = eqx.field(static=True)  # if the learner's experts are its pairs


class Pooled(Wrapper):
    """All tasks taken for one: `learner` never restarts, and counts rounds across tasks.

    On a lifelong problem, a learner over experts runs on all G H pairs of a representation and a
    hypothesis; pair (g, h) is its expert g H + h. Pooling wins where one pair suits every task, and
    pays a regret linear in K where the best hypothesis changes.

    Args:
        learner: a learner over experts, or any other that can face the problem as it is.

    >>> import jaxll
    >>> from jaxll.learners import FollowTheLeader, Pooled
    >>> losses = [[[[1, 1], [0, 1]]]] * 3  # three tasks of one round, with the same best pair
    >>> jaxll.replay(Pooled(FollowTheLeader()), losses).regret.tolist()
    [0.75, 0.75, 0.75]
    """

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        own = self.learner.spaces
        return (*own, JointSimplex) if Simplex in own else own

    def _one_task(self, problem: Problem) -> Problem:
        whole = problem.replace(num_rounds=problem.num_rounds * problem.num_tasks, num_tasks=1)
        if isinstance(problem.space, JointSimplex) and Simplex in self.learner.spaces:
            return whole.replace(space=Simplex(math.prod(problem.space.loss_shape)))
        return whole

    def check(self, problem: Problem) -> None:
        self.learner.check(self._one_task(problem))

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Pool:
        whole = self._one_task(problem)
        pairs = None if whole.space is problem.space else problem.space
        return _Pool(self.learner.init(whole, key), jnp.zeros((), jnp.int32), pairs)

    def end_task(self, state: _Pool, problem: Problem, key: PRNGKeyArray) -> _Pool:
        return state

    def _round(self, state: _Pool, round: Round) -> Round:
        if state.pairs is not None:
            awake, hint = jax.tree.map(jnp.ravel, (round.awake, round.hint))
            round = round.replace(awake=awake, hint=hint)
        return _in_first_task(round).replace(index=state.rounds)

    def play(self, state: _Pool, round: Round) -> tuple[_Pool, Play]:
        round = self._round(state, round)
        inner, play = self.learner.play(state.learner, round)
        if state.pairs is not None:
            play = play if round.awake is None else normalise_or_uniform(play, round.awake)
            play = as_play(play.reshape(state.pairs.loss_shape))
        return _Pool(inner, state.rounds, state.pairs), play

    def update(self, state: _Pool, feedback: Feedback) -> _Pool:
        told = feedback.replace(round=self._round(state, feedback.round))
        if state.pairs is not None:
            told = part_of(told, told.play.joint.ravel(), jnp.ravel)
        return _Pool(self.learner.update(state.learner, told), state.rounds + 1, state.pairs)


class _PriorState(NamedTuple):
    inner: PyTree
    wins: Sum
    prior: Array
    standings: Sum


def _holder(learner: PyTree) -> PyTree:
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

    def __check_init__(self) -> None:
        if not hasattr(_holder(self.learner), "prior"):
            name = type(self.learner).__name__
            raise ValueError(f"learner must take a prior, as Squint does; {name} has none")

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.learner.check(problem)

    def _with(self, prior: Array) -> Learner:
        return eqx.tree_at(
            lambda one: _holder(one).prior, self.learner, prior, is_leaf=lambda node: node is None
        )

    def init(self, problem: Problem, key: PRNGKeyArray) -> _PriorState:
        count, own = problem.num_experts, _holder(self.learner).prior
        prior = jnp.full(count, 1 / count, float) if own is None else jnp.asarray(own, float)
        inner = self._with(prior).init(problem, key)
        return _PriorState(inner, (Sum.zeros(count) + prior).settled(), prior, Sum.zeros(count))

    def end_task(self, state: _PriorState, problem: Problem, key: PRNGKeyArray) -> _PriorState:
        standings = state.standings.value
        wins = (state.wins + normalise((standings == standings.max()).astype(float))).settled()
        prior = normalise(wins.value)
        inner = self._with(prior).end_task(state.inner, problem, key)
        return _PriorState(inner, wins, prior, Sum.zeros(len(prior)))

    def play(self, state: _PriorState, round: Round) -> tuple[_PriorState, Array]:
        inner, weights = self._with(state.prior).play(state.inner, round)
        return state._replace(inner=inner), weights

    def update(self, state: _PriorState, feedback: Feedback) -> _PriorState:
        if feedback.chosen is None:
            standings = add_to_standings(state.standings, feedback)
        else:
            standings = state.standings + feedback.chosen.astype(float)
        inner = self._with(state.prior).update(state.inner, feedback)
        return state._replace(inner=inner, standings=standings)
