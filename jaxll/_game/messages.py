"""A run's first fault, in words."""

import numpy as np
from jaxtyping import Array, PyTree

from jaxll._core.blame import author
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import is_built_in, is_ours
from jaxll._core.spaces import Ball, JointPlay, Play, Space
from jaxll._game.faults import LEAST_WEIGHT, Kind, binary_part, check_weights

LABEL_CAUSE = "the logistic loss needs labels that are all 0 or 1, or all -1 or 1"


class PlayError(ValueError):
    """A play outside its space."""

    play: Play
    state: PyTree  # the learner's, from which it made that play
    last_good_state: PyTree  # the one from which it made the play before; None in the first round

    @classmethod
    def of(
        cls,
        message: str,
        space: Space,
        play: Play,
        awake: Array | None,
        state: PyTree,
        last_good_state: PyTree = None,
    ) -> "PlayError":
        error = cls(
            f"{message}. {_flaw_of(space, play, awake)}. See the error's `state` and "
            "`last_good_state`, or step through the run under jax.disable_jit()"
        )
        error.play, error.state, error.last_good_state = play, state, last_good_state
        return error


def cause_of(kind: Kind, learner: Learner, env: Environment) -> str:
    if kind in (Kind.PLAY, Kind.META_PLAY):
        return play_cause(kind, learner, env.space)
    if kind == Kind.NOT_BINARY:
        return binary_cause(learner)
    if kind == Kind.LABEL:
        return LABEL_CAUSE
    name = author(env, Environment)
    if kind == Kind.INCURRED:
        return f"{author(learner, Learner)}'s own loss on this {name} is not finite"
    if kind == Kind.ROUNDING:
        return (
            f"{name}'s losses are so large beside their differences that rounding loses them. "
            "Subtract a constant before they become JAX arrays, and give it as `loss_offset`; or "
            "enable JAX's x64 mode. They were too close"
        )
    if kind == Kind.COMPARED:
        return f"the comparator's loss on this {name} is not finite"
    if kind == Kind.GRADIENT:
        return (
            f"{name} gave a gradient longer than {float(env.shown_range[1]):g}, the bound that "
            f"{author(learner, Learner)} relies on; give a larger max_norm"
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
    # Of a learner with two levels, the one that made this part of the play.
    level = getattr(learner, "meta" if kind == Kind.META_PLAY else "within", None)
    is_level = isinstance(level, Learner) and is_ours(learner) and not is_built_in(level)
    name = author(level if is_level else learner, Learner)
    return f"{name}.play gave {weights} not {_wanted(space)}"


def _wanted(space: Space) -> str:
    if space.is_distribution:
        return "a distribution (finite weights, none negative, that sum to 1)"
    is_bounded = isinstance(space, Ball) and space.constrained
    return "a point of the ball" if is_bounded else "finite"


def _flaw_of(space: Space, play: Play, awake: Array | None) -> str:
    """The condition that a bad play fails, and the remedy."""
    if isinstance(play, JointPlay):
        if play.meta is not None and check_weights(play.meta, Kind.PLAY):
            return f"The meta weights {_flaw_of_weights(play.meta)}"
        is_asleep = np.zeros(len(play.within), bool) if awake is None else ~awake.any(-1)
        rows = enumerate(zip(play.within, is_asleep, strict=True))
        row = next((n for n, (own, excused) in rows if check_weights(own, Kind.PLAY, excused)), 0)
        return f"Representation {row}'s weights {_flaw_of_weights(play.within[row])}"
    if space.is_distribution:
        return f"The weights {_flaw_of_weights(play)}"
    if not (isinstance(space, Ball) and np.isfinite(play).all()):
        return f"The play {_shown(play)} {_NOT_FINITE}"
    return (
        f"The play {_shown(play)} has the norm {np.linalg.norm(play, space.norm):.7g}, above the "
        f"radius {space.radius:g}; project it on the ball"
    )


_NOT_FINITE = "cannot be used; look for 0 / 0, log(0) or an exp that overflows"


def _flaw_of_weights(weights: Array) -> str:
    values = np.asarray(weights, float)
    if not (is_finite := np.isfinite(values)).all():
        place = is_finite.argmin()
        return f"{_shown(weights)} have {values[place]} at entry {place}, which {_NOT_FINITE}"
    if values.min() < LEAST_WEIGHT:
        place = values.argmin()
        return f"{_shown(weights)} have {values[place]:g} at entry {place}; none may be negative"
    return f"{_shown(weights)} sum to {values.sum():.7g}; divide by the sum, or use jax.nn.softmax"


def _shown(play: Array) -> str:
    entries = [f"{entry:.4g}" for entry in np.ravel(play)[:9].tolist()]
    return f"[{', '.join(entries[:8] + ['...'] * (len(entries) > 8))}]"
