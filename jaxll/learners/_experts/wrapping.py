"""What a wrapper needs to mix the plays of the learners inside it and to feed them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Play, Simplex, Space, space_of
from jaxll.learners._experts.eligible import least_divisor


def forwarded(trait: str, inner: str = "learner") -> Any:
    """A property that gives this trait of the learner in the wrapper's field `inner`."""
    return property(operator.attrgetter(f"{inner}.{trait}"))


class Wrapper(Learner):
    """A learner that can face what the one inside it can."""

    learner: Learner
    spaces = forwarded("spaces")
    feedback = forwarded("feedback")
    loss_range = forwarded("loss_range")
    needs_bounded_losses = forwarded("needs_bounded_losses")
    supports_sleeping = forwarded("supports_sleeping")
    randomized = forwarded("randomized")
    sensitive_to_ties = forwarded("sensitive_to_ties")

    def __init__(self, learner: Learner) -> None:
        self.learner = as_learner("learner", learner)


def common_spaces(
    learners: Sequence[Learner], kinds: tuple[type[Space], ...] = (Simplex, JointSimplex)
) -> tuple[type[Space], ...]:
    """Those of these kinds of space that all the learners play in. There must be one."""
    common = tuple(kind for kind in kinds if all(issubclass(kind, one.spaces) for one in learners))
    if not common:
        wanted = " or all in a ".join(kind.__name__ for kind in kinds)
        given = ", ".join(type(one).__name__ for one in learners)
        raise ValueError(f"the learners inside must all play in a {wanted}; got {given}")
    return common


def check_inner(wrapper: Learner, inner: Learner, problem: Problem) -> None:
    if inner.feedback != "full":
        raise ValueError(
            f"{type(wrapper).__name__} gives full feedback, which {type(inner).__name__} cannot "
            f"use: it needs {inner.feedback} feedback. Over representations, see BanditLifelong"
        )
    inner.check(problem)


def check_restarts(learner: Learner, problem: Problem, reason: str) -> None:
    """Refuse a learner if anything that its `end_task` returns is computed from its state."""
    state = jax.eval_shape(lambda: learner.init(problem, jax.random.key(0)))
    end_task = jax.make_jaxpr(lambda state: learner.end_task(state, problem, jax.random.key(0)))
    program = end_task(state).jaxpr
    reached = set(map(id, program.invars))  # by identity, since a jaxpr's literals have no hash
    for equation in program.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    if reached.intersection(map(id, program.outvars)):
        name = type(learner).__name__
        raise ValueError(f"{name}.end_task keeps some of its state, but {reason}")


def nth_key(key: PRNGKeyArray, number: Array | int) -> PRNGKeyArray:
    """An independent key for each number, whatever JAX's flags are."""
    return Round.from_key(key).replace(index=number).key


def uniform_play(shape: tuple[int, ...]) -> Play:
    """The uniform distribution over losses `[M]` or `[G, H]`."""
    weights = jnp.full(shape, 1 / shape[-1], float)
    return weights if len(shape) == 1 else JointPlay(uniform_play(shape[:1]), weights)


def probabilities(play: Play) -> Array:
    return play.joint if isinstance(play, JointPlay) else play


def as_play(weights: Float[Array, "*experts"]) -> Play:
    """A distribution over experts `[M]` or over pairs `[G, H]`, as its space wants it played."""

    if weights.ndim == 1:
        return weights
    meta = weights.sum(-1)
    is_empty = (meta <= least_divisor())[:, None]
    within = weights * (1 / jnp.where(is_empty, 1, meta[:, None]))
    return JointPlay(meta, jnp.where(is_empty, 1 / weights.shape[-1], within))


def mix_plays(share: Array, first: Play, second: Play) -> Play:
    """The distribution share * first + (1 - share) * second."""
    if not (isinstance(first, JointPlay) and isinstance(second, JointPlay)):
        return share * probabilities(first) + (1 - share) * probabilities(second)
    meta = share * first.meta + (1 - share) * second.meta
    is_played = meta > least_divisor()
    given_meta = jnp.where(is_played, share * first.meta / jnp.where(is_played, meta, 1), share)
    given_meta = jnp.minimum(given_meta, 1)[:, None]
    return JointPlay(meta, given_meta * first.within + (1 - given_meta) * second.within)


def full_feedback(play: Play, loss: Array, round: Round, label: PyTree) -> Feedback:
    """What the engine would tell a learner that had made this play."""
    score = space_of(loss.shape).score(play, loss, round.awake)
    return Feedback(play=play, round=round, label=label, **score._asdict())


def part_of(feedback: Feedback, play: Array, pick: Callable[[Array], Array]) -> Feedback:
    """Feedback on a lifelong round, for weights `[M]` over the entries that `pick` takes."""
    if feedback.chosen is None:
        return full_feedback(play, pick(feedback.loss), feedback.round, feedback.label)
    return feedback.replace(play=play, loss=pick(feedback.loss), chosen=pick(feedback.chosen))
