"""FlipFlop."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import below_best, eligible, masked
from jaxll.learners._experts.mixability import mixability_gap, rate_for_gap, weights_and_logs
from jaxll.learners._experts.ties import add_to_standings, regret_without_residue

_PHI, _ALPHA = 2.37, 1.243


class _State(NamedTuple):
    gain: Sum
    leader_gap: Sum
    hedge_gap: Sum
    is_following: Bool[Array, ""]
    log_weights: Float[Array, " M"]

    @property
    def gap_in_use(self) -> Array:
        """The rate is ln(M) over this, so infinite where it is 0."""
        return jnp.where(self.is_following, 0, self.hedge_gap.value)


class FlipFlop(Learner):
    """Alternates between `FollowTheLeader` and `AdaHedge`, and is within a factor of both.

    Each mode sums its own mixability gaps, D_leader and D_hedge, and both use the total losses. It
    starts by following, and changes mode when D_leader > (2.37/1.243) D_hedge, and back when
    D_hedge > 1.243 D_leader. Hedging has the rate ln(M)/D_hedge. For losses in [0, 1], regret is
    at most 5.64 times Follow-the-Leader's plus 3.73, and of order sqrt(T ln M) on every sequence
    (`bounds.flip_flop`). The algorithm is de Rooij, van Erven, Grunwald and Koolen's (2014).

    >>> import jaxll
    >>> float(jaxll.replay(jaxll.learners.FlipFlop(), [[0, 1]] * 100).regret[-1])
    0.5
    """

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        count, zero = problem.num_experts, Sum.zeros()
        return _State(Sum.zeros(count), zero, zero, jnp.ones((), bool), jnp.zeros(count))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        mask, gap = eligible(None, round.awake), state.gap_in_use
        behind = below_best(state.gain.value, mask)
        logits = jnp.where(
            (gap == 0) & (behind < 0), -jnp.inf, rate_for_gap(gap, len(behind)) * behind
        )
        weights, logs = weights_and_logs(masked(logits, mask, -jnp.inf))
        return state._replace(log_weights=logs), weights

    def update(self, state: _State, feedback: Feedback) -> _State:
        mask, regret = eligible(None, feedback.round.awake), regret_without_residue(feedback)
        gap = jnp.where(
            state.gap_in_use == 0,
            masked(below_best(state.gain.value, mask) + regret, mask, -jnp.inf).max(-1),
            mixability_gap(feedback.play, state.log_weights, regret, state.gap_in_use),
        )
        leader_gap = state.leader_gap + jnp.where(state.is_following, gap, 0)
        hedge_gap = state.hedge_gap + jnp.where(state.is_following, 0, gap)
        is_following = jnp.where(
            state.is_following,
            leader_gap.value <= _PHI / _ALPHA * hedge_gap.value,
            hedge_gap.value > _ALPHA * leader_gap.value,
        )
        gain = add_to_standings(state.gain, feedback)
        return _State(gain, leader_gap, hedge_gap, is_following, jnp.zeros_like(regret))
