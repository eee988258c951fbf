"""AdaHedge."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Prior, as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import add_log_prior, largest
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import eligible, masked
from jaxll.learners._experts.mixability import mixability_gap, rate_for_gap, weights_and_logs
from jaxll.learners._experts.ties import regret_without_residue


class AdaHedgeState(NamedTuple):
    regret: Sum
    gap: Sum
    log_weights: Float[Array, " M"]


class AdaHedge(Learner):
    """Hedge with the rate ln(M)/D, where D sums the mixability gaps of the rounds so far.

    A round's gap is <w, l> + ln(sum_i w_i exp(-rate l_i))/rate. The weights do not change when
    losses are shifted or scaled, so no loss range is needed. For losses in [0, 1] and a uniform
    prior, regret is at most 2 sqrt(V ln M) + 4 ln(M)/3 + 2, where V sums the variance of each
    round's losses under the weights (`bounds.ada_hedge`). The algorithm is de Rooij, van Erven,
    Grunwald and Koolen's (2014).

    Args:
        prior: `[M]` probabilities; uniform by default.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.AdaHedge(), [[0, 1], [0, 1]])
    >>> round(float(played.weights[1, 0]), 4)
    0.8
    """

    prior: Prior

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = as_prior(prior)

    def init(self, problem: Problem, key: PRNGKeyArray) -> AdaHedgeState:
        return AdaHedgeState(
            Sum.zeros(problem.num_experts), Sum.zeros(), jnp.zeros(problem.num_experts)
        )

    def play(self, state: AdaHedgeState, round: Round) -> tuple[AdaHedgeState, Array]:
        gap, regret = state.gap.value, state.regret.value
        # Until the first gap all experts are tied, so the infinite rate plays the prior.
        logits = add_log_prior(rate_for_gap(gap, len(regret)) * regret, self.prior)
        if round.awake is not None:
            # If only experts of prior 0 are awake they share the weight, as the engine has it.
            logits = jnp.maximum(logits, jnp.finfo(logits.dtype).min / 2)
            logits = masked(logits, eligible(None, round.awake), -jnp.inf)
        weights, logs = weights_and_logs(logits - largest(logits))
        return state._replace(log_weights=logs), weights

    def update(self, state: AdaHedgeState, feedback: Feedback) -> AdaHedgeState:
        regret = regret_without_residue(feedback)
        gap = mixability_gap(feedback.play, state.log_weights, regret, state.gap.value)
        return AdaHedgeState(state.regret + regret, state.gap + gap, jnp.zeros_like(regret))
