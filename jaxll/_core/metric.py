"""The metric protocol."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Generic, TypeVar

import equinox as eqx
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.sampling import sample
from jaxll._core.spaces import JointPlay, Play, Space

State = TypeVar("State")


def draw(space: Space, play: Play, sampler: Round) -> Bool[Array, "*loss"]:
    """Booleans that mark one entry drawn from a play; the same entry for the same round."""
    uniform = sampler._restarted().uniform()
    return sample(space.probabilities(play).ravel(), uniform).reshape(space.loss_shape)


class Step(eqx.Module):
    """What happened in one round, as a metric sees it.

    Attributes:
        round: the round, with its `index`, `task`, `awake`, `hint` and `context`.
        play: what was played, with sleeping experts removed.
        outcome: the environment's answer, with its `loss` and, where known, `mean`.
        incurred: the learner's expected loss, a scalar.
        state: the learner's state after its update.
        space: the decision space.
    """

    _: dataclasses.KW_ONLY
    round: Round
    play: Play
    outcome: Outcome
    incurred: Float[Array, ""]
    state: PyTree
    space: Space = eqx.field(static=True)
    _sampler: Round

    @property
    def chosen(self) -> Bool[Array, "*loss"] | None:
        """Booleans that mark one entry drawn from the play: a bandit learner's own arm.

        None where plays are not distributions.
        """
        # Drawn only when read, since no gradient passes through a draw.
        has_weights = not isinstance(self.play, JointPlay) or self.play.meta is not None
        if not (self.space.is_distribution and has_weights):
            return None
        return draw(self.space, self.play, self._sampler)


class Metric(eqx.Module, Generic[State]):
    """A quantity to record: a fold over the steps of one run. The engine adds the batch axes.

    A metric whose tasks can be folded apart may also define
    `add_task(state, task_state, meta_weights)`. Tasks may then run side by side: each is folded
    from `init`, with None for `step.play.meta`, `incurred`, `chosen` and `state`, and `add_task`
    is called in place of `end_task`.

    >>> import jaxll
    >>> class Worst(jaxll.Metric):
    ...     def init(self, problem):
    ...         return 0.0
    ...     def update(self, state, step):
    ...         return step.incurred.clip(min=state)
    ...     def value(self, state):
    ...         return state
    >>> played = jaxll.replay(jaxll.learners.Hedge(0), [[0, 1], [1, 1]], record={"worst": Worst()})
    >>> played.metrics["worst"].tolist()
    [0.5, 1.0]
    """

    @abc.abstractmethod
    def init(self, problem: Problem) -> State:
        """The state before the first round. A plain number takes the shape of its first update."""

    @abc.abstractmethod
    def update(self, state: State, step: Step) -> State:
        """The state after one more round, with the same structure and shapes."""

    @abc.abstractmethod
    def value(self, state: State) -> ArrayLike | Mapping[str, ArrayLike]:
        """What is saved: an array, or a dict of them, whose entries are named `name.key`."""

    def end_task(self, state: State) -> State:
        """The state after a task's last round, in a run of tasks. By default it is unchanged."""
        return state
