"""What a learner inside a wrapper would have been told, had its own play been the one made."""

import abc

import equinox as eqx
from jaxtyping import Array, Float

from jaxll._core.records import Feedback, Round
from jaxll._core.spaces import Ball, Play, Space
from jaxll.learners._experts.wrapping import full_feedback, probabilities


class Scorer(eqx.Module):
    """A round's label that can score any weights, where the loss is not linear in them."""

    target: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def incurred(self, weights: Float[Array, " experts"]) -> Float[Array, ""]:
        """The true loss of these weights."""

    @abc.abstractmethod
    def shown(self, weights: Float[Array, " experts"]) -> Float[Array, " experts"]:
        """The losses that a learner with these weights is shown."""


def among_awake(space: Space, play: Play, round: Round) -> Play:
    return play if round.awake is None else space.restrict(play, round.awake)


def feedback_for(space: Space, play: Play, feedback: Feedback) -> Feedback:
    label = feedback.label
    if space.is_distribution:
        loss = label.shown(probabilities(play)) if isinstance(label, Scorer) else feedback.loss
        return full_feedback(play, loss, feedback.round, label)
    if isinstance(space, Ball) or isinstance(label, Scorer):
        return feedback.replace(play=play, incurred=loss_of(space, play, feedback))
    return feedback.replace(play=play)  # a regression learner reads the input and the label


def loss_of(space: Space, play: Play, feedback: Feedback) -> Float[Array, ""]:
    if isinstance(feedback.label, Scorer):
        return feedback.label.incurred(probabilities(play))
    if not (space.is_distribution or isinstance(space, Ball)):
        raise ValueError(
            f"in {space}, only data.combine tells the loss of a play that was not made"
        )
    return (probabilities(play) * feedback.loss).sum()
