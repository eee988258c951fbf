"""Fixed Share."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Prior, Scalar, as_number, as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, normalise, softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum, select
from jaxll.learners._experts.eligible import eligible, least_divisor, masked
from jaxll.learners._experts.hedge import gains


class FixedShare(Learner):
    """Hedge that hands a share of its weight back to the prior after every round.

    With v proportional to w exp(-rate l), the next weights are share * prior + (1 - share) v. This
    is opera's form of Herbster and Warmuth's (1998) algorithm. Regret to a sequence of experts with
    m switches is at most C/rate + rate T/8, where
    C = (m + 1) ln M - m ln(share) - (T - 1 - m) ln(1 - share) (`bounds.fixed_share`), as derived in
    this project.

    Args:
        rate: the learning rate; sqrt(8 C/T) is best for that bound.
        share: in [0, 1]; m/(T - 1) is best. With 0 this is `Hedge`.
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.FixedShare(50.0, 0.1), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 1]), 4)
    0.05
    """

    rate: float
    share: float
    prior: Prior
    sensitive_to_ties = False

    def __init__(self, rate: Scalar, share: Scalar, *, prior: ArrayLike | None = None) -> None:
        self.rate = as_number("rate", rate)
        self.share = as_number("share", share, high=1)
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Sum:
        # ln(v/prior), up to a constant. Multiplying weights instead would drift in float32.
        return Sum.zeros(problem.num_experts)

    def play(self, state: Sum, round: Round) -> tuple[Sum, Array]:
        logs, possible = state.value, eligible(self.prior)
        prior = 1 / len(logs) if self.prior is None else normalise(jnp.asarray(self.prior))
        top = lax.stop_gradient(masked(logs, possible, -jnp.inf).max(-1))
        logs = masked(logs - top, possible)
        kept = jnp.exp(logs)
        total = (prior * kept).sum(-1)
        weights = prior * (self.share + (1 - self.share) / total * kept)
        state = self._shared(state, top, kept, total)
        if round.awake is not None:
            weights = softmax(add_log_prior(state.value, self.prior), round.awake)
        return state, weights

    def _shared(self, state: Sum, top: Array, kept: Array, total: Array) -> Sum:
        """The log weights after sharing, which starts afresh one that has underflowed."""
        given = total * self.share / jnp.maximum(1 - self.share, jnp.finfo(kept.dtype).eps)
        is_lost = kept <= least_divisor()
        growth = jnp.where(is_lost, 0, jnp.log1p(given / jnp.where(is_lost, 1, kept)))
        is_revived = is_lost & (given > kept)
        revived = Sum.zeros(kept.shape) + jnp.log(jnp.where(given > 0, given, 1))
        return select(is_revived, revived, state + (growth - top))

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        return state + self.rate * gains(feedback, self.rate)
