"""The checks of every round, and their messages.

A compiled run cannot raise, so it carries its first fault out as a code.
"""

import enum
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int32, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import REALS, Range, is_traced
from jaxll._core.learner import Learner
from jaxll._core.leaves import is_built_in, is_ours, parts_of
from jaxll._core.records import Outcome, Problem
from jaxll._core.spaces import Ball, JointPlay, Play, Predictions, Space, dual_exponent

_PLAY_TOLERANCE = 1e-4
_LEAST_WEIGHT = -1e-6
_RANGE_TOLERANCE = 1e-5
LARGE_LOSS = 256
_LEAST_STEPS = 128
"""The steps of the floating-point grid by which large losses must differ, on average."""
_SPARE_BITS = 4
"""Losses whose last bits are all 0, as in 1e5 + (0, 1), are taken to be exact: one step will do."""
_LARGEST_TIE = 2**13
"""Up to here equal losses are taken for a tie, which a short task may well be throughout."""


class Kind(enum.IntEnum):
    """In the order in which they can happen within a round."""

    NONE = 0
    # Only a `Stepper` can be asked for a round that cannot be played.
    NO_TASK_LEFT, NO_ROUND_LEFT, NOBODY_AWAKE = range(1, 4)
    META_PLAY, PLAY = range(4, 6)
    LOSS, MEAN, SHOWN, INCURRED, COMPARED, NOT_BINARY, GRADIENT, LABEL, ROUNDING = range(6, 15)

    @property
    def is_play(self) -> bool:
        return self in (Kind.PLAY, Kind.META_PLAY)


Code = Int32[Array, ""]


class Fault(NamedTuple):
    """A run's first fault; or, while there is none, how far the run has come."""

    kind: Code
    task: Int32[Array, ""]
    round: Int32[Array, ""]

    @classmethod
    def none(cls) -> "Fault":
        return cls(*[jnp.zeros((), jnp.int32)] * 3)

    def after_round(self, kind: Code) -> "Fault":
        kind = first(self.kind, kind)
        return Fault(kind, self.task, self.round + (kind == 0).astype(jnp.int32))

    def after_task(self) -> "Fault":
        is_sound = self.kind == 0
        task = self.task + is_sound.astype(jnp.int32)
        return Fault(self.kind, task, jnp.where(is_sound, 0, self.round))


def first(earlier: Code, later: Code) -> Code:
    return jnp.where(earlier == 0, later, earlier)


def first_failed(checks: Mapping[Kind, PyTree]) -> Code:
    """Return the first kind whose booleans are not all true, or 0."""
    code = jnp.zeros((), jnp.int32)
    for kind, is_sound in reversed([*checks.items()]):
        code = jnp.where(jnp.all(is_sound), code, np.int32(kind))
    return code


def nan_after_fault(tree: PyTree, is_sound: ArrayLike) -> PyTree:
    """Put NaN in place of the floats that a fault has touched, and of their derivatives."""

    def spoil(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        factor = jnp.where(is_sound, 1, math.nan).astype(leaf.dtype)
        return leaf * factor.reshape(factor.shape + (1,) * (leaf.ndim - factor.ndim))

    return jax.tree.map(spoil, tree) if is_traced(is_sound) or not np.all(is_sound) else tree


def are_weights(weights: Array) -> Array:
    """Test rows for being distributions. One sum decides, since a negative weight spoils it."""
    total = jnp.where(weights < _LEAST_WEIGHT, 2.0, weights).sum(-1)
    tolerance = _PLAY_TOLERANCE + weights.shape[-1] * float(jnp.finfo(weights.dtype).eps) / 8
    return abs(total - 1) < tolerance


def check_play(space: Space, play: PyTree, awake: Bool[Array, "*loss"] | None) -> Code:
    checks = {}
    if isinstance(play, JointPlay):
        checks = {} if play.meta is None else {Kind.META_PLAY: are_weights(play.meta)}
        play = play.within
    if space.is_distribution:
        checks[Kind.PLAY] = are_weights(play) | (False if awake is None else ~awake.any(-1))
    elif isinstance(space, Ball) and space.constrained:
        checks[Kind.PLAY] = _is_within(play, space.norm, space.radius)
    else:
        checks[Kind.PLAY] = jnp.isfinite(play)
    return first_failed(checks)


def check_outcome(
    learner: Learner, problem: Problem, outcome: Outcome, awake: Array | None, loss_range: Range
) -> Code:
    """Check an environment's answer. Only the awake experts count."""
    space, label, checks = problem.space, outcome.label, {}

    def where_awake(is_sound: Array) -> Array:
        return (
            is_sound | ~awake
            if awake is not None and awake.shape == jnp.shape(is_sound)
            else is_sound
        )

    ranges = {Kind.LOSS: loss_range, Kind.MEAN: loss_range, Kind.SHOWN: problem.loss_range}
    for kind, bounds in (ranges | {Kind.INCURRED: REALS, Kind.COMPARED: REALS}).items():
        if (values := getattr(outcome, kind.name.lower())) is not None:
            low, high = _with_slack(*bounds)
            checks[kind] = where_awake((values >= low) & (values <= high))
    low, high = problem.loss_range
    if binary_part(learner) is not None:
        seen = outcome.loss if outcome.shown is None else outcome.shown
        distance = jnp.minimum(abs(seen - low), abs(seen - high))
        checks[Kind.NOT_BINARY] = where_awake(distance <= _RANGE_TOLERANCE * (high - low))
    # Only a learner that reads the bound on a convex loss's gradients needs it to hold.
    if outcome.compared is not None and isinstance(space, Ball) and learner.needs_bounded_losses:
        checks[Kind.GRADIENT] = _is_within(outcome.loss, dual_exponent(space.norm), high)
    if has_signs(space, label):
        checks[Kind.LABEL] = (label == 0) | (abs(label * 1) == 1)
    return first_failed(checks)


def _is_within(vector: Array, norm: float, radius: float) -> Array:
    return jnp.linalg.norm(jax.lax.stop_gradient(vector), norm) <= radius * (1 + _PLAY_TOLERANCE)


def binary_part(learner: Learner) -> Learner | None:
    """Find the learner, or one inside it, that accepts only the ends of the loss range."""
    parts = (part for part in parts_of(learner) if isinstance(part, Learner))
    return next((part for part in parts if part.needs_binary_losses), None)


def has_signs(space: Space, label: PyTree) -> bool:
    """Whether the label is a class under the logistic loss, which learners see as -1 or 1."""
    is_logistic = isinstance(space, Predictions) and space.loss == "logistic"
    return is_logistic and isinstance(label, jax.Array | np.ndarray | np.generic | int | float)


def counted_losses(outcome: Outcome, awake: Array | None) -> tuple[Array, Array, Array, Array]:
    """Return a round's losses with the learner's own, which of them count, and their two ends."""
    losses = jax.lax.stop_gradient(outcome.loss).ravel()
    counts = jnp.ones(losses.shape, bool) if awake is None else awake.ravel()
    if outcome.incurred is not None:
        own = jax.lax.stop_gradient(jnp.asarray(outcome.incurred, float))
        losses, counts = jnp.append(losses, own), jnp.append(counts, True)
    low, high = jnp.where(counts, losses, jnp.inf).min(), jnp.where(counts, losses, -jnp.inf).max()
    return losses, counts, low, high


def rounding_margin(outcome: Outcome, awake: Array | None, offset: ArrayLike = 0.0) -> Array:
    """Return the spread of a round's losses less what their size calls for: in all, at least 0.

    A user's environment computes in float32, where 1e8 + (0, 1) is already (1e8, 1e8).
    """
    losses, counts, low, high = counted_losses(outcome, awake)
    size = jnp.maximum(high + offset, -(low + offset))
    is_at_risk = (size > jnp.where(high == low, _LARGEST_TIE, LARGE_LOSS)) & (counts.sum() > 1)
    bits = jax.lax.bitcast_convert_type(losses + offset, f"int{8 * size.dtype.itemsize}")
    steps = jnp.where((counts & (bits & (2**_SPARE_BITS - 1) != 0)).any(), _LEAST_STEPS, 1)
    return high - low - jnp.where(is_at_risk, steps * jnp.finfo(size.dtype).eps * size, 0)


def _with_slack(low: float, high: float) -> Range:
    """Return finite ends, with room for the rounding of losses that were scaled to fit."""
    # Ends that are known stay Python numbers, so the compiler can drop a test that 0 and 1 pass.
    xp, info = jnp if is_traced(low, high) else np, jnp.finfo(jnp.result_type(float))
    width = xp.where(xp.isfinite(high - low), high - low, 0)
    ends = (
        end + sign * (_RANGE_TOLERANCE * width + 4 * float(info.eps) * abs(end))
        for end, sign in ((low, -1), (high, 1))
    )
    low, high = (xp.clip(end, float(info.min), float(info.max)) for end in ends)
    return (float(low), float(high)) if xp is np else (low, high)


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


def cause_of(kind: Kind, learner: Learner, space: Space, source: str, **ranges: PyTree) -> str:
    """Say what went wrong. `source` gave the losses, and `ranges` has its one range by name."""
    # Of a learner with two levels, blame the one that made this part of the play.
    level = getattr(learner, "meta" if kind == Kind.META_PLAY else "within", None)
    is_level = isinstance(level, Learner) and is_ours(learner) and not is_built_in(level)
    wanted = "a point of the ball" if isinstance(space, Ball) and space.constrained else "finite"
    if space.is_distribution:
        wanted = "a distribution (finite weights, none negative, that sum to 1)"
    ((declared, ends),) = ranges.items()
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
    if values[place := values.argmin()] < _LEAST_WEIGHT:
        return f"{shown} have {values[place]:g} at entry {place}; none may be negative"
    return f"{shown} sum to {values.sum():.7g}; divide by the sum, or use jax.nn.softmax"
