"""Loss estimates from the one entry that was drawn."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxll._core.records import Feedback, Problem
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import least_divisor
from jaxll.learners._experts.wrapping import probabilities


def estimate_losses(feedback: Feedback, low: Array) -> Array:
    """(loss - low)/probability at the entry drawn, and 0 elsewhere: unbiased for loss - low."""
    chance = jnp.maximum(probabilities(feedback.play), least_divisor())
    return jnp.where(feedback.chosen, (feedback.incurred - low) / chance, 0)


class Estimates(NamedTuple):
    """Estimated regrets, which rank arms as estimated losses do but stay small near the lead."""

    regret: Sum
    low: Float[Array, ""]
    rate: Float[Array, ""]

    @classmethod
    def start(cls, problem: Problem, rate: float) -> "Estimates":
        low = jnp.asarray(problem.loss_range[0], float)
        return cls(Sum.zeros(problem.num_experts), low, jnp.asarray(rate, float))

    def add(self, feedback: Feedback, baseline: Array | None = None) -> "Estimates":
        """Each arm's estimate is centred on its `baseline` above `low`, and is unbiased for any."""
        centre = self.low if baseline is None else self.low + baseline
        regret = feedback.incurred - centre - estimate_losses(feedback, centre)
        return self._replace(regret=self.regret + regret)
