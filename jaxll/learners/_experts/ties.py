"""Telling a lead from a rounding error, which a learner without a scale would follow alike."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxll._core.numerics import largest
from jaxll._core.records import Feedback
from jaxll._core.sums import Sum, select
from jaxll.learners._experts.eligible import masked


def rounding(size: Array, units: float) -> Array:
    """So many units in the last place of a number of this size."""
    return units * jnp.finfo(size.dtype).eps * abs(size)


def regret_without_residue(feedback: Feedback) -> Float[Array, " M"]:
    """The round's regrets, exactly 0 if the losses are equal."""
    residue = jnp.finfo(feedback.regret.dtype).eps ** 1.5 * abs(feedback.incurred)
    return jnp.where(abs(feedback.regret) <= residue, 0, feedback.regret)


def add_to_standings(standings: Sum, feedback: Feedback, possible: Array | None = None) -> Sum:
    """The least total loss minus each total, after one more round.

    An expert that comes within rounding of the lead shares it, so 0.1 + 0.2 ties with 0.3. The
    slack is a small part of the round's own move, so a steady lead is kept, however slight.
    """

    loss, awake = feedback.loss, feedback.round.awake
    if awake is not None:
        # A sleeper has the learner's own loss, which is a rounded mean.
        loss = merge_ties(loss, jnp.where(awake, 0, rounding(loss, 8)), feedback.play)
    least = -largest(masked(-loss, possible, -jnp.inf))
    gain = least - loss
    best = masked(standings.value + gain, possible, -jnp.inf).max(-1)
    standings = standings + (gain - best)
    slack = jnp.minimum(rounding(abs(loss) + abs(least), 16), (abs(gain) + abs(best)) / 256)
    return select(abs(standings.value) <= slack, Sum.zeros(loss.shape), standings)


def merge_ties(
    loss: Float[Array, " M"], error: Float[Array, " M"], weights: Float[Array, " M"]
) -> Float[Array, " M"]:
    """Computed losses, with the best leader's in place of each that is within `error` of it."""
    leaders = -largest(jnp.where(weights == largest(weights), -loss, -jnp.inf))
    # The difference is a constant, so that each loss keeps its own gradient.
    shared = leaders + (loss - lax.stop_gradient(loss))
    return jnp.where(abs(loss - leaders) <= error, shared, loss)
