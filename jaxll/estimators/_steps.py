"""The game of `envs.Examples`, as pure functions of rows that the caller brings."""

from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array

from jaxll._core.records import Problem
from jaxll._core.sums import select
from jaxll._game.stepper import Stepper, StepperState
from jaxll.envs._examples.heads import Target
from jaxll.envs._examples.hypotheses import Example, Hypotheses, Shared, TaskState


class OpenEnded(Stepper):
    """A stepper for tasks of any length: a meta level measures each by its own."""

    @property
    def _problem(self) -> Problem:
        return super()._problem.replace(num_rounds=None)


class Lasting(NamedTuple):
    """All that outlasts a task. One learner meets the rows of every task as they come."""

    heads: Shared
    learner: StepperState


class Steps(eqx.Module):
    hypotheses: Hypotheses
    stepper: Stepper

    def init(self) -> Lasting:
        return Lasting(self.hypotheses.init(), self.stepper.init(0))

    def start_task(self, lasting: Lasting) -> TaskState:
        return self.hypotheses.start_task(lasting.heads)

    def weights(self, lasting: Lasting) -> Array:
        return self.stepper.space.probabilities(self.stepper.play(lasting.learner)[1])

    def predict(self, lasting: Lasting, task: TaskState, x: Example) -> Target:
        forecasts = self.hypotheses.predict(lasting.heads, task, x)
        return (self.weights(lasting)[..., None] * forecasts).sum((0, 1))

    def learn(
        self, lasting: Lasting, task: TaskState, x: Example, y: Target
    ) -> tuple[Lasting, TaskState]:
        heads, task, _, losses = self.hypotheses.learn(lasting.heads, task, x, y)
        return Lasting(heads, self.stepper.update(lasting.learner, losses)), task

    def end_task(self, lasting: Lasting, task: TaskState) -> Lasting:
        # Interleaved tasks can end one straight after another, with no round between them.
        learner = lasting.learner
        learner = select(learner.rounds > 0, self.stepper.end_task(learner), learner)
        return Lasting(self.hypotheses.end_task(lasting.heads, task), learner)
