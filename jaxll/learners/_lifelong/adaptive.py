"""An adaptive lifelong learner: at each level, AdaHedge chooses among variants of AdaHedge."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise, normalise_or_uniform
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Simplex
from jaxll._core.sums import select
from jaxll.learners._experts.ada_hedge import AdaHedge, AdaHedgeState
from jaxll.learners._experts.ties import rounding
from jaxll.learners._lifelong.lifelong import Lifelong

_NUM_ADVISERS = 3
Advice = tuple[Float[Array, " M"], ...]  # each adviser's weights


class _State(NamedTuple):
    advisers: PyTree
    arbiter: AdaHedgeState
    # The round under way: each adviser's weights, and the arbiter's weights over advisers.
    advice: Advice
    trust: Float[Array, " advisers"]

    @classmethod
    def between_rounds(cls, advisers: PyTree, arbiter: AdaHedgeState, num_experts: int) -> "_State":
        advice = (jnp.zeros(num_experts),) * _NUM_ADVISERS
        return cls(advisers, arbiter, advice, jnp.zeros(_NUM_ADVISERS))


def _feed(state: AdaHedgeState, play: Array, loss: Array, round: Round) -> AdaHedgeState:
    return AdaHedge().update(state, Feedback.from_weights(play=play, loss=loss, round=round))


class _Arbitrated(Learner):
    """The mixture of three advisers by an arbiter, an AdaHedge that never restarts."""

    @abc.abstractmethod
    def _start(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        """The advisers' state."""

    @abc.abstractmethod
    def _advise(self, advisers: PyTree, round: Round) -> tuple[PyTree, Advice]:
        """Their next state, and the weights of each."""

    @abc.abstractmethod
    def _learn(self, advisers: PyTree, advice: Advice, feedback: Feedback) -> PyTree:
        """Their state after the round."""

    def _size(self, advice: Advice, feedback: Feedback) -> Array:
        """The size of the terms that make up each adviser's excess loss."""
        return (feedback.play * abs(feedback.regret)).sum()

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        arbiter = AdaHedge().init(problem.replace(space=Simplex(_NUM_ADVISERS)), key)
        return _State.between_rounds(self._start(problem, key), arbiter, problem.num_experts)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        return state._replace(advisers=self._start(problem, key))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        advisers, advice = self._advise(state.advisers, round)
        if round.awake is not None:
            advice = tuple(normalise_or_uniform(weights, round.awake) for weights in advice)
        arbiter, trust = AdaHedge().play(state.arbiter, round.replace(awake=None))
        mixture = trust[0] * advice[0] + trust[1] * advice[1] + trust[2] * advice[2]
        return _State(advisers, arbiter, advice, trust), mixture

    def update(self, state: _State, feedback: Feedback) -> _State:
        # Advisers often differ by less than a loss's rounding error, so compare their regrets.
        excess = -jnp.stack([(weights * feedback.regret).sum() for weights in state.advice])
        excess -= (state.trust * excess).sum()
        # AdaHedge has no scale, so it would take the rounding error of a tie for a lead.
        is_tie = abs(excess) <= rounding(self._size(state.advice, feedback), 8)
        excess = jnp.where(is_tie, 0, excess)
        arbiter = _feed(state.arbiter, state.trust, excess, feedback.round.replace(awake=None))
        advisers = self._learn(state.advisers, state.advice, feedback)
        return _State.between_rounds(advisers, arbiter, len(feedback.loss))


class _Hypotheses(NamedTuple):
    ada_hedge: AdaHedgeState
    average: Float[Array, " H"]


class AdaptiveWithin(_Arbitrated):
    """AdaHedge, its weights sharpened, and its weights averaged over the task."""

    def _start(self, problem: Problem, key: PRNGKeyArray) -> _Hypotheses:
        return _Hypotheses(AdaHedge().init(problem, key), jnp.zeros(problem.num_experts))

    def _advise(self, advisers: _Hypotheses, round: Round) -> tuple[_Hypotheses, Advice]:
        ada_hedge, weights = AdaHedge().play(advisers.ada_hedge, round)
        step = 2 / jnp.asarray(round.index + 2, float)
        average = (1 - step) * advisers.average + step * weights
        return _Hypotheses(ada_hedge, average), (weights, normalise(weights**4), average)

    def _learn(self, advisers: _Hypotheses, advice: Advice, feedback: Feedback) -> _Hypotheses:
        ada_hedge = _feed(advisers.ada_hedge, advice[0], feedback.loss, feedback.round)
        return advisers._replace(ada_hedge=ada_hedge)


class _MetaAdvisers(NamedTuple):
    fresh: AdaHedgeState
    lasting: AdaHedgeState
    restarted: AdaHedgeState
    held: Float[Array, " G"]
    task: Int32[Array, ""]


class AdaptiveMeta(_Arbitrated):
    """AdaHedge over all rounds, AdaHedge over this task, and the first held through the task."""

    def _start(self, problem: Problem, key: PRNGKeyArray) -> _MetaAdvisers:
        fresh, no_task = AdaHedge().init(problem, key), jnp.full((), -1, jnp.int32)
        return _MetaAdvisers(fresh, fresh, fresh, jnp.zeros(problem.num_experts), no_task)

    def _advise(self, advisers: _MetaAdvisers, round: Round) -> tuple[_MetaAdvisers, Advice]:
        task = jnp.asarray(round.task, jnp.int32)
        is_new = task != advisers.task
        lasting, overall = AdaHedge().play(advisers.lasting, round)
        restarted = select(is_new, advisers.fresh, advisers.restarted)
        restarted, local = AdaHedge().play(restarted, round)
        held = jnp.where(is_new, overall, advisers.held)
        return _MetaAdvisers(advisers.fresh, lasting, restarted, held, task), (overall, local, held)

    def _size(self, advice: Advice, feedback: Feedback) -> Array:
        # Unlike the hypotheses' losses, online losses are themselves rounded.
        moved = [(abs(weights - feedback.play) * abs(feedback.loss)).sum() for weights in advice]
        return super()._size(advice, feedback) + jnp.stack(moved)

    def _learn(self, advisers: _MetaAdvisers, advice: Advice, feedback: Feedback) -> _MetaAdvisers:
        return advisers._replace(
            lasting=_feed(advisers.lasting, advice[0], feedback.loss, feedback.round),
            restarted=_feed(advisers.restarted, advice[1], feedback.loss, feedback.round),
        )


def adaptive_lifelong() -> Lifelong:
    """A lifelong learner with no tuning and no loss range, which learns hypotheses afresh.

    Both levels are updated in every round. Each mixes three advisers by an AdaHedge over their
    losses, which never restarts, so it learns across tasks which adviser suits the problem.

    Over each representation's hypotheses, the advisers are AdaHedge restarted on each task; its
    weights to the power 4, rescaled, which is nearer to following the leader; and the average of
    its weights in the task so far, with round t counting t times, which resists oscillation.

    Over the representations' online losses, they are AdaHedge over all rounds; AdaHedge over this
    task alone, which finds the task's own best; and the first one's weights as they stood when the
    task began, which do not chase representations that alternate by round.

    For losses in [0, 1], on every sequence and against adaptive adversaries, its regret is at most
    A(nK, G) + K A(n, H) + 2 A(nK, 3), with A(T, M) = sqrt(T ln M) + 4 ln(M)/3 + 2
    (`bounds.adaptive_lifelong`). The learner and the bound are this project's; the proof is in
    docs/theory.md.

    >>> import jaxll
    >>> jaxll.learners.adaptive_lifelong().meta_update
    'round'
    """
    return Lifelong(AdaptiveMeta(), AdaptiveWithin(), meta_update="round")
