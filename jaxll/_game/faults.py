"""The checks of every round. A compiled run cannot raise, so it carries its first fault out."""

import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int32, PyTree

from jaxll._core.checks import Range, is_traced
from jaxll._core.learner import Learner
from jaxll._core.leaves import parts_of
from jaxll._core.records import Outcome
from jaxll._core.spaces import Ball, JointPlay, Play, Predictions, Space, dual_exponent

_PLAY_TOLERANCE = 1e-4
LEAST_WEIGHT = -1e-6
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
    META_PLAY = enum.auto()
    PLAY = enum.auto()
    LOSS = enum.auto()
    MEAN = enum.auto()
    SHOWN = enum.auto()
    INCURRED = enum.auto()
    ROUND = enum.auto()  # only a `Stepper` can be asked for a round that cannot be played
    NOT_BINARY = enum.auto()
    COMPARED = enum.auto()
    GRADIENT = enum.auto()
    ROUNDING = enum.auto()
    LABEL = enum.auto()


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

    def then(self, later: "Fault") -> "Fault":
        """Followed by rounds of the same task that were counted apart."""
        round = self.round + jnp.where(self.kind == 0, later.round, 0)
        return Fault(first(self.kind, later.kind), self.task, round)


def first(earlier: Code, later: Code) -> Code:
    return jnp.where(earlier == 0, later, earlier)


def unless(is_sound: ArrayLike, kind: Kind) -> Code:
    return jnp.where(is_sound, np.int32(0), np.int32(kind))


def nan_after_fault(tree: PyTree, is_sound: ArrayLike) -> PyTree:
    """NaN in place of the floats that a fault has touched, and of their derivatives."""

    def spoil(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        factor = jnp.where(is_sound, 1, math.nan).astype(leaf.dtype)
        return leaf * factor.reshape(factor.shape + (1,) * (leaf.ndim - factor.ndim))

    return jax.tree.map(spoil, tree)


def check_weights(weights: Array, kind: Kind, is_excused: ArrayLike = False) -> Code:
    """One sum decides it, since a negative weight is made to spoil that sum."""
    total = jnp.where(weights < LEAST_WEIGHT, 2.0, weights).sum(-1)
    tolerance = _PLAY_TOLERANCE + weights.shape[-1] * float(jnp.finfo(weights.dtype).eps) / 8
    return unless(((abs(total - 1) < tolerance) | is_excused).all(), kind)


def check_play(space: Space, play: Play, awake: Bool[Array, "*loss"] | None) -> Code:
    if isinstance(play, JointPlay):
        kind = check_weights(play.within, Kind.PLAY, False if awake is None else ~awake.any(-1))
        return kind if play.meta is None else first(check_weights(play.meta, Kind.META_PLAY), kind)
    if space.is_distribution:
        return check_weights(play, Kind.PLAY, False if awake is None else ~awake.any())
    if isinstance(space, Ball) and space.constrained:
        length = jnp.linalg.norm(jax.lax.stop_gradient(play), space.norm)
        return unless(length <= space.radius * (1 + _PLAY_TOLERANCE), Kind.PLAY)
    return unless(jnp.isfinite(play).all(), Kind.PLAY)


def check_outcome(outcome: Outcome, seen: Array | None, losses: Range, shown: Range) -> Code:
    """`seen` marks the entries that count: those awake, or the only one that is known."""
    parts = [
        (Kind.LOSS, outcome.loss, losses),
        (Kind.MEAN, outcome.mean, losses),
        (Kind.SHOWN, outcome.shown, shown),
        (Kind.INCURRED, outcome.incurred, (-math.inf, math.inf)),
        (Kind.COMPARED, outcome.compared, (-math.inf, math.inf)),
    ]
    kind = jnp.zeros((), jnp.int32)
    for name, values, bounds in parts:
        if values is not None:
            low, high = _with_slack(*bounds)
            is_within = (values >= low) & (values <= high)
            if seen is not None and jnp.shape(values) == seen.shape:
                is_within |= ~seen
            kind = first(kind, unless(jnp.all(is_within), name))
    return kind


def binary_part(learner: Learner) -> Learner | None:
    """The learner, or one inside it, that accepts only the ends of the loss range."""
    parts = (part for part in parts_of(learner) if isinstance(part, Learner))
    return next((part for part in parts if part.needs_binary_losses), None)


def check_binary(learner: Learner, outcome: Outcome, seen: Array | None, shown: Range) -> Code:
    if binary_part(learner) is None:
        return jnp.zeros((), jnp.int32)
    loss, (low, high) = outcome.loss if outcome.shown is None else outcome.shown, shown
    is_binary = jnp.minimum(abs(loss - low), abs(loss - high)) <= _RANGE_TOLERANCE * (high - low)
    return unless((is_binary if seen is None else is_binary | ~seen).all(), Kind.NOT_BINARY)


def check_gradient(learner: Learner, outcome: Outcome, space: Space, shown: Range) -> Code:
    """Only a learner that reads the bound on a convex loss's gradients needs it to hold."""
    if not (isinstance(space, Ball) and learner.needs_bounded_losses):
        return jnp.zeros((), jnp.int32)
    length = jnp.linalg.norm(jax.lax.stop_gradient(outcome.loss), dual_exponent(space.norm))
    return unless(length <= shown[1] * (1 + _PLAY_TOLERANCE), Kind.GRADIENT)


def has_signs(space: Space, label: PyTree) -> bool:
    """Whether the label is a class under the logistic loss, which learners see as -1 or 1."""
    is_logistic = isinstance(space, Predictions) and space.loss == "logistic"
    return is_logistic and isinstance(label, jax.Array | np.ndarray | np.generic | int | float)


def check_label(space: Space, label: PyTree) -> Code:
    if not has_signs(space, label):
        return jnp.zeros((), jnp.int32)
    return unless(jnp.all((label == 0) | (abs(label * 1) == 1)), Kind.LABEL)


def rounding_margin(outcome: Outcome, awake: Array | None, offset: ArrayLike = 0.0) -> Array:
    """The spread of a round's losses, less what their size calls for. Its total must not be < 0.

    A user's environment computes in float32, where 1e8 + (0, 1) is already (1e8, 1e8).
    """
    losses = jax.lax.stop_gradient(outcome.loss).ravel()
    counts = jnp.ones(losses.shape, bool) if awake is None else awake.ravel()
    if outcome.incurred is not None:
        own = jax.lax.stop_gradient(jnp.asarray(outcome.incurred, float))
        losses, counts = jnp.append(losses, own), jnp.append(counts, True)
    low, high = jnp.where(counts, losses, jnp.inf).min(), jnp.where(counts, losses, -jnp.inf).max()
    size = jnp.maximum(high + offset, -(low + offset))
    is_at_risk = (size > jnp.where(high == low, _LARGEST_TIE, LARGE_LOSS)) & (counts.sum() > 1)
    bits = jax.lax.bitcast_convert_type(losses + offset, f"int{8 * size.dtype.itemsize}")
    steps = jnp.where((counts & (bits & (2**_SPARE_BITS - 1) != 0)).any(), _LEAST_STEPS, 1)
    return high - low - jnp.where(is_at_risk, steps * jnp.finfo(size.dtype).eps * size, 0)


def _with_slack(low: float, high: float) -> Range:
    """Finite ends, with room for the rounding of losses that were scaled to fit."""
    # Ends that are known stay Python numbers, so the compiler can drop a test that 0 and 1 pass.
    xp, info = jnp if is_traced(low, high) else np, jnp.finfo(jnp.result_type(float))
    width = xp.where(xp.isfinite(high - low), high - low, 0)
    ends = (
        end + sign * (_RANGE_TOLERANCE * width + 4 * float(info.eps) * abs(end))
        for end, sign in ((low, -1), (high, 1))
    )
    low, high = (xp.clip(end, float(info.min), float(info.max)) for end in ends)
    return (float(low), float(high)) if xp is np else (low, high)
