"""Mistakes of the forecasts that a learner mixes."""

from collections.abc import Mapping

from jaxtyping import Array

from jaxll._core.metric import Metric, Step
from jaxll._core.records import Problem
from jaxll._core.sums import NOTHING, Sum


class Mistakes(Metric[Sum]):
    """On `envs.Examples`, the rows so far whose class the mixed forecast did not put first.

    Where k classes tie for first, the true one among them, the row counts 1 - 1/k.
    """

    def init(self, problem: Problem) -> Sum:
        return NOTHING

    def update(self, state: Sum, step: Step) -> Sum:
        label = step.outcome.label
        if not (isinstance(label, Mapping) and "forecasts" in label):
            raise ValueError("Mistakes needs the forecasts of an envs.Examples")
        weights = step.space.probabilities(step.play)
        mixed = (weights[..., None] * label["forecasts"]).sum((0, 1))
        is_first = (mixed == mixed.max()).astype(float)
        return state + (1 - (is_first * label["target"]).sum() / is_first.sum())

    def value(self, state: Sum) -> Array:
        return state.value
