"""What the learners for stochastic bandits share: each arm's count and total, and an index."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Prior, Scalar, as_number, as_prior
from jaxll._core.learner import Learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem
from jaxll._core.sums import Sum
from jaxll.learners._experts.eligible import eligible, masked
from jaxll.learners._experts.ties import rounding


class Pulls(NamedTuple):
    """How often each arm was drawn, and its total loss above `low` in the learner's unit."""

    counts: Int32[Array, " M"]
    totals: Sum
    low: Float[Array, ""]
    per_unit: Float[Array, ""]

    def add(self, feedback: Feedback, unit_loss: Float[Array, ""]) -> "Pulls":
        return self._replace(
            counts=self.counts + feedback.chosen.astype(jnp.int32),
            totals=self.totals + jnp.where(feedback.chosen, unit_loss, 0),
        )


def share_the_least(index: Float[Array, " M"]) -> Float[Array, " M"]:
    """Equal weights on the arms whose index is the least, up to rounding."""
    least = index.min()
    return normalise((index <= least + rounding(1 + abs(least), 4)).astype(index.dtype))


class IndexPolicy(Learner):
    """A bandit learner that plays from its `Pulls`."""

    prior: Prior
    feedback = "bandit"
    needs_bounded_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> Pulls:
        low, width = jnp.asarray(self._origin_and_unit(problem), float)
        arms = problem.num_experts
        return Pulls(jnp.zeros(arms, jnp.int32), Sum.zeros(arms), low, 1 / width)

    def update(self, state: Pulls, feedback: Feedback) -> Pulls:
        return state.add(feedback, self._unit_loss(state, feedback))

    def _origin_and_unit(self, problem: Problem) -> tuple[float, float]:
        return problem.loss_range[0], problem.loss_width

    def _unit_loss(self, state: Pulls, feedback: Feedback) -> Float[Array, ""]:
        loss = (feedback.incurred - state.low) * state.per_unit
        return jnp.clip(loss, 0, 1) if self.needs_bounded_losses else loss

    def _favoured(self, value: Array) -> Array:
        """`value`, times each arm's prior over the uniform one."""
        return value if self.prior is None else value * len(self.prior) * self.prior

    def _choose(self, index: Array, state: Pulls | None = None) -> Float[Array, " M"]:
        """The least index among arms of positive prior. Given the state, untried arms go first."""
        possible = eligible(self.prior)
        if state is not None:
            is_untried = masked(state.counts == 0, possible, False)
            index = jnp.where(is_untried.any(), -is_untried.astype(float), index)
        return share_the_least(masked(index, possible, jnp.inf))


class GaussianOrBounded(IndexPolicy):
    """One that measures losses by their noise's standard deviation, if it is given one."""

    noise_std: float | None

    def __init__(self, noise_std: Scalar | None, prior: ArrayLike | None) -> None:
        if noise_std is not None:
            noise_std = as_number("noise_std", noise_std, positive=True)
        self.noise_std, self.prior = noise_std, as_prior(prior)

    @property
    def needs_bounded_losses(self) -> bool:  # type: ignore[override]
        return self.noise_std is None

    def _check_range(self, name: str, low: float, high: float) -> None:
        try:
            super()._check_range(name, low, high)
        except ValueError as error:
            raise ValueError(f"{error}; for Gaussian losses, give it noise_std") from None

    def _origin_and_unit(self, problem: Problem) -> tuple[float, float]:
        return super()._origin_and_unit(problem) if self.noise_std is None else (0, self.noise_std)
