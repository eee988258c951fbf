"""A run's first fault, in words."""

import jax
import numpy as np
from jaxtyping import Array, Integer

from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import is_ours, parts_of
from jaxll._core.spaces import Ball, Space
from jaxll._game.faults import Fault, Kind, binary_part

LABEL_CAUSE = "the logistic loss needs labels that are all 0 or 1, or all -1 or 1"


def raise_first(
    fault: Fault,
    seeds: Integer[Array | np.ndarray, " seeds"],
    learner: Learner,
    env: Environment,
    *,
    by_task: bool,
) -> None:
    """Raise ValueError for the first seed with a fault. Its leaves are `[seeds]`."""
    kinds, tasks, rounds = jax.device_get(fault)
    if not (broken := np.flatnonzero(kinds)).size:
        return
    row = broken[0]
    place = f"round {rounds[row]}" + by_task * f" of task {tasks[row]}"
    others = (broken.size > 1) * "; other seeds fail too"
    raise ValueError(
        f"{_cause(Kind(kinds[row]), learner, env)}, in {place} of seed {seeds[row]} "
        f"(counting from 0){others}"
    )


def _cause(kind: Kind, learner: Learner, env: Environment) -> str:
    if kind in (Kind.PLAY, Kind.META_PLAY):
        return play_cause(kind, learner, env.space)
    if kind == Kind.NOT_BINARY:
        return binary_cause(learner)
    if kind == Kind.LABEL:
        return LABEL_CAUSE
    name = _author(env, Environment)
    if kind == Kind.INCURRED:
        return f"{_author(learner, Learner)}'s own loss on this {name} is not finite"
    if kind == Kind.COMPARED:
        return f"the comparator's loss on this {name} is not finite"
    if kind == Kind.GRADIENT:
        return (
            f"{name} gave a gradient longer than {float(env.shown_range[1]):g}, the bound that "
            f"{_author(learner, Learner)} relies on; give a larger max_norm"
        )
    declared = "shown_range" if kind == Kind.SHOWN else "loss_range"
    low, high = (float(end) + env.loss_offset for end in getattr(env, declared))
    return (
        f"{name} gave a `{kind.name.lower()}` that is not a finite number in its {declared} "
        f"[{low:g}, {high:g}]"
    )


def binary_cause(learner: Learner) -> str:
    name = type(binary_part(learner)).__name__
    return f"{name} accepts only losses of 0 or 1 (the ends of the range), but was given another"


def play_cause(kind: Kind, learner: Learner, space: Space) -> str:
    weights = "meta weights that are" if kind == Kind.META_PLAY else "a play that is"
    return f"{_author(learner, Learner)}.play gave {weights} not {_wanted(space)}"


def _wanted(space: Space) -> str:
    if space.is_distribution:
        return "a distribution (finite weights, none negative, that sum to 1)"
    is_bounded = isinstance(space, Ball) and space.constrained
    return "a point of the ball" if is_bounded else "finite"


def _author(whole: object, kind: type) -> str:
    """The outermost class of the user's own, which is the likeliest cause; else the outermost."""
    own = (part for part in parts_of(whole) if isinstance(part, kind) and not is_ours(part))
    return type(next(own, whole)).__name__
