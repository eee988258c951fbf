"""Follow-the-Leader."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import as_prior
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import below_best, eligible, masked, normalise_or_prior


def gain_over_leader(loss: Array, is_leader: Array) -> Array:
    """A leader's loss minus each loss.

    Unlike regrets, these differences keep ties exact, and unlike losses their sums stay small for
    the experts near the lead.
    """
    return jnp.where(is_leader, loss, -jnp.inf).max(-1, keepdims=True) - loss


class FollowTheLeader(Learner):
    """Equal weights on the experts with the least total loss so far.

    Regret is at most the number of rounds in which a leader loses the lead
    (`bounds.follow_the_leader`): constant under a gap, and T/2 on alternating losses.

    Args:
        prior: `[M]` probabilities that split ties. An expert of prior 0 is never followed.

    >>> import jaxll
    >>> jaxll.replay(jaxll.learners.FollowTheLeader(), [[0, 1], [1, 0], [0, 0]]).weights.tolist()
    [[0.5, 0.5], [1.0, 0.0], [0.5, 0.5]]
    """

    prior: Any

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        return Sum.zeros(problem.num_experts)

    def play(self, state: Sum, round: Round) -> tuple[Sum, Array]:
        mask = eligible(self.prior, round.awake)
        leaders = masked((below_best(state.value, mask) == 0).astype(float), mask)
        return state, normalise_or_prior(leaders, self.prior)

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        return state + gain_over_leader(feedback.loss, feedback.play > 0)
