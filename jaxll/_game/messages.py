"""A run's first fault, in words."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, PyTree

from jaxll._core.blame import author
from jaxll._core.learner import Learner
from jaxll._core.leaves import is_built_in, is_ours
from jaxll._core.spaces import Ball, JointPlay, Play, Space
from jaxll._game.faults import LEAST_WEIGHT, Kind, are_weights, binary_part

_OUTSIDE = "{source} gave a `{field}` that is not a finite number in its {declared} [{0:g}, {1:g}]"
_CAUSES = {
    Kind.META_PLAY: "{learner}.play gave meta weights that are not {wanted}",
    Kind.PLAY: "{learner}.play gave a play that is not {wanted}",
    Kind.INCURRED: "{learner}'s own loss on this {source} is not finite",
    Kind.COMPARED: "the comparator's loss on this {source} is not finite",
    Kind.NOT_BINARY: "{binary} accepts only losses of 0 or 1 (the ends of the range), but was "
    "given another",
    Kind.GRADIENT: "{source} gave a gradient longer than {1:g}, the bound that {learner} relies "
    "on; give a larger max_norm",
    Kind.LABEL: "the logistic loss needs labels that are all 0 or 1, or all -1 or 1",
    Kind.ROUNDING: "{source}'s losses are so large that rounding loses their differences. Subtract "
    "a constant before they become JAX arrays (an environment then gives it as `loss_offset`), or "
    "enable JAX's x64 mode. They were too close",
    Kind.NO_ROUND_LEFT: "this task has had all of its num_rounds (call end_task)",
    Kind.NO_TASK_LEFT: "all of the num_tasks have ended",
    Kind.NOBODY_AWAKE: "no expert is awake",
}


class BadPlay(NamedTuple):
    """What the error for a play outside its space shows and carries."""

    play: Play
    awake: Array | None
    state: PyTree  # the learner's, from which it made that play
    last_good_state: PyTree = None  # the one from which it made the play before, if any


def cause_of(kind: Kind, learner: Learner, space: Space, source: str, **bounds: PyTree) -> str:
    """Say what went wrong. `source` gave the losses, and `bounds` is its range by name."""
    # Of a learner with two levels, blame the one that made this part of the play.
    level = getattr(learner, "meta" if kind == Kind.META_PLAY else "within", None)
    is_level = isinstance(level, Learner) and is_ours(learner) and not is_built_in(level)
    wanted = "a point of the ball" if isinstance(space, Ball) and space.constrained else "finite"
    if space.is_distribution:
        wanted = "a distribution (finite weights, none negative, that sum to 1)"
    ((declared, ends),) = bounds.items()
    return _CAUSES.get(kind, _OUTSIDE).format(
        *map(float, ends),
        source=source,
        declared=declared,
        field=kind.name.lower(),
        learner=author(level if is_level and kind.is_play else learner, Learner),
        binary=type(binary_part(learner)).__name__,
        wanted=wanted,
    )


def error_for(kind: Kind, message: str, space: Space, seen: BadPlay | None) -> ValueError:
    """Make the error, which for a bad play shows it and carries the fields of `seen`."""
    if not (seen and kind.is_play):
        return ValueError(message)
    error = ValueError(
        f"{message}. {_flaw_of(space, seen.play, seen.awake)}. See the error's `state` and "
        "`last_good_state`, or step through the run under jax.disable_jit()"
    )
    vars(error).update(seen._asdict())
    return error


def _flaw_of(space: Space, play: PyTree, awake: Array | None) -> str:
    """Name the condition that a bad play fails, and the remedy."""
    name = "The weights" if space.is_distribution else "The play's entries"
    if isinstance(play, JointPlay):
        rows = {"The meta weights": play.meta}
        for row, weights in enumerate(play.within):
            if awake is None or awake[row].any():
                rows[f"Representation {row}'s weights"] = weights
        name, play = min(rows.items(), key=lambda item: bool(are_weights(item[1])))
    values = np.asarray(play, float).ravel()
    entries = [f"{entry:.4g}" for entry in values[:8]] + ["..."] * (len(values) > 8)
    shown = f"{name} [{', '.join(entries)}]"
    if not np.isfinite(values[place := np.isfinite(values).argmin()]):
        remedy = "look for 0 / 0, log(0) or an exp that overflows"
        return f"{shown} have {values[place]} at entry {place}; {remedy}"
    if isinstance(space, Ball):
        norm = f"the norm {np.linalg.norm(values, space.norm):.7g}"
        return f"{shown} have {norm}, above the radius {space.radius:g}; project it on the ball"
    if values[place := values.argmin()] < LEAST_WEIGHT:
        return f"{shown} have {values[place]:g} at entry {place}; none may be negative"
    return f"{shown} sum to {values.sum():.7g}; divide by the sum, or use jax.nn.softmax"
