"""Learning across tasks which of a few learners to trust."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Play, Simplex
from jaxll.learners._experts.ada_hedge import AdaHedge, AdaHedgeState
from jaxll.learners._experts.panel import Panel, Plays, States
from jaxll.learners._experts.wrapping import probabilities
from jaxll.learners._transfer.pairs import as_play
from jaxll.learners._transfer.profiles import excess

_FLOOR = 1 / 8


class Trust(NamedTuple):
    """AdaHedge over advisers, with a floor under its gap.

    Without one it has no scale, and would take the rounding error of a tie for a lead.
    """

    ada_hedge: AdaHedgeState
    floor: Float[Array, ""]

    @classmethod
    def start(cls, num_advisers: int, problem: Problem, key: PRNGKeyArray) -> "Trust":
        state = AdaHedge().init(problem.replace(space=Simplex(num_advisers)), key)
        return cls(state, jnp.zeros(()))

    def mix(self, advice: Sequence[Array]) -> Array:
        _, weights = AdaHedge().play(self.ada_hedge, Round(index=0))
        return jnp.asarray(sum(weights[seat] * one for seat, one in enumerate(advice)))

    def update(self, advice: Sequence[Array], loss: Array) -> "Trust":
        round, loss = Round(index=0), excess(loss)
        state, weights = AdaHedge().play(self.ada_hedge, round)
        losses = jnp.stack([(one * loss).sum() for one in advice])
        state = AdaHedge().update(
            state, Feedback.from_weights(play=weights, loss=losses, round=round)
        )
        floor = jnp.maximum(self.floor, _FLOOR * losses.max())
        return Trust(state._replace(gap=state.gap + (floor - self.floor)), floor)


class _State(NamedTuple):
    inner: States
    plays: Plays
    trust: Trust


class Arbiter(Panel):
    """A mixture of learners, weighed by an AdaHedge on their losses that never restarts.

    Each learner is updated on its own plays, and lifelong ones are mixed as distributions over
    pairs (representation, hypothesis). AdaHedge's summed gap is raised by an eighth of the largest
    amount so far by which a learner's loss exceeded its round's least. For J learners and losses in
    [0, 1], the regret to each after T rounds is at most 1/8 more than
    `bounds.ada_hedge_worst_case` for T and J. It needs no loss range.

    Args:
        learners: learners with full feedback, all over experts or all lifelong.

    >>> import jaxll
    >>> from jaxll.learners import Arbiter, FollowTheLeader, Hedge
    >>> played = jaxll.replay(Arbiter([FollowTheLeader(), Hedge(0)]), [[0, 1]] * 100)
    >>> round(float(played.regret[-1]), 1)
    0.9
    """

    learners: tuple[Learner, ...]
    sensitive_to_ties = True

    def __init__(self, learners: Sequence[Learner]) -> None:
        if not isinstance(learners, list | tuple) or not learners:
            raise ValueError(f"learners must be a list of at least one learner, got {learners!r}")
        self.learners = tuple(as_learner(f"learners[{i}]", one) for i, one in enumerate(learners))

    @property
    def _members(self) -> tuple[Learner, ...]:
        return self.learners

    def _start(self, inner: States, plays: Plays, problem: Problem, key: PRNGKeyArray) -> _State:
        return _State(inner, plays, Trust.start(len(inner), problem, key))

    def _mix(self, state: _State) -> Play:
        return as_play(state.trust.mix([probabilities(play) for play in state.plays]))

    def _reweigh(self, state: _State, feedback: Feedback) -> _State:
        advice = [probabilities(play) for play in state.plays]
        return state._replace(trust=state.trust.update(advice, feedback.loss))
