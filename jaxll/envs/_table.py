"""A fixed table of losses."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    REALS,
    Numbers,
    Range,
    as_array,
    as_integers,
    as_names,
    check_within,
    is_traced,
    nan_unless,
)
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned, check_forwards
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space, space_of
from jaxll.envs._offset import (
    ShiftedArray,
    as_given_range,
    as_kept,
    less_offset,
    offset_of,
    shift_range,
)


class Table(Environment):
    """Recorded losses, the same for every seed. Regret is differentiable in them.

    Args:
        losses: `[T, M]` for one task, or `[K, n, G, H]` for K tasks of n rounds.
        loss_range: (low, high). A loss outside it is refused; nothing is clipped.
        awake: booleans in the shape of `losses`, where experts may sleep. Someone must be awake
            in every round. A sleeping expert's loss is ignored and may be NaN.
        hints: guesses in the shape of `losses`, shown before each play.
        task_lengths: `[K]` lengths of at most n. Later rounds of a task are ignored, and the
            horizon is the longest task. If the lengths are traced, the longest must be n.
        names: the names of the experts, or of the representations.

    >>> import jaxll
    >>> jaxll.envs.Table([[0, 1], [1, 0], [0, 1]]).num_rounds
    3
    """

    losses: Numbers | ShiftedArray
    loss_range: Range
    awake: Numbers | None
    hints: Numbers | ShiftedArray | None
    task_lengths: Numbers | None
    names: tuple[str, ...] | None = eqx.field(static=True)
    num_rounds: int = eqx.field(static=True, init=False)
    oblivious = True

    def __init__(
        self,
        losses: ArrayLike,
        *,
        loss_range: Range = (0, 1),
        awake: ArrayLike | None = None,
        hints: ArrayLike | None = None,
        task_lengths: ArrayLike | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        table = as_array("losses", losses, shapes={2: "[T, M]", 4: "[K, n, G, H]"})
        check_aligned({"losses": losses, "awake": awake, "hints": hints}, axes=range(table.ndim))
        check_forwards("losses", losses)
        given_range, lengths = as_given_range(loss_range), _as_lengths(task_lengths, table.shape)
        self.num_rounds = table.shape[table.ndim // 2 - 1]
        played: Numbers | None = None
        if lengths is not None:
            played = (np.arange(self.num_rounds)[None] < lengths[:, None])[..., None, None]
            if is_traced(lengths):
                # Learners are tuned to the longest task, which must be known before compilation.
                is_valid = (lengths >= 1) & (lengths % 1 == 0) & (lengths.max() == self.num_rounds)
                table = nan_unless(is_valid, table)
            else:
                self.num_rounds = int(lengths.max())
        self.task_lengths = None if lengths is None else lengths.astype(np.int32)
        self.awake = None
        if (marks := _like_losses("awake", awake, table.shape)) is not None:
            table, self.awake = _check_awake(marks, table, played), marks != 0
            played = self.awake if played is None else self.awake & played
        self.losses = table = check_within("losses", table, given_range, where=played)
        self.loss_range = shift_range(given_range, [table], played)
        is_shifted = self.loss_range is not given_range
        if is_shifted:
            self.losses = ShiftedArray(less_offset(table, self.loss_range), self.loss_offset)
        self.hints = None
        if (guesses := _like_losses("hints", hints, table.shape)) is not None:
            self.hints = guesses = check_within("hints", guesses, REALS, where=played)
            if is_shifted:
                self.hints = ShiftedArray(
                    guesses.astype(float) - self.loss_offset, self.loss_offset
                )
        self.names = as_names(names, self.space.loss_shape[0])

    @property
    def space(self) -> Space:
        shape = self.losses.shape
        return space_of(shape[len(shape) // 2 :])

    @property
    def num_tasks(self) -> int:
        return self.losses.shape[0] if len(self.losses.shape) == 4 else 1

    @property
    def loss_offset(self) -> float:
        return offset_of(self.loss_range)

    @property
    def law(self) -> Law:
        return Law(means=as_kept(self.losses), is_recorded=True, awake=self.awake)

    def reveal(self, state: None, round: Round) -> Round:
        awake, hint = (
            None if table is None else _row(table, round) for table in (self.awake, self.hints)
        )
        return round.replace(awake=awake, hint=hint)

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        return None, Outcome(loss=_row(self.losses, round))


def _row(array: Numbers | ShiftedArray, round: Round) -> Array:
    table = jnp.asarray(as_kept(array))
    return table[round.task, round.index] if table.ndim == 4 else table[round.index]


def _like_losses(name: str, value: ArrayLike | None, shape: tuple[int, ...]) -> Numbers | None:
    array = None if value is None else as_array(name, value)
    if array is not None and array.shape != shape:
        raise ValueError(f"{name} has shape {list(array.shape)}, but losses has {list(shape)}")
    return array


def _check_awake(awake: Numbers, losses: Numbers, played: Numbers | None) -> Numbers:
    """`losses`, if `awake` is 0 or 1 and has someone awake in each round that is played."""
    is_odd = (awake != 0) & (awake != 1)
    is_empty = (awake == 0).reshape(*awake.shape[: awake.ndim // 2], -1).all(-1)
    if played is not None:
        is_empty = is_empty & played[..., 0, 0]
    if is_traced(awake, played):
        return nan_unless(~(is_odd.any() | is_empty.any()), losses)
    if len(odd := np.argwhere(is_odd)):
        raise ValueError(f"awake{odd[0].tolist()} is {awake[tuple(odd[0])]}, but must be 0 or 1")
    if len(rounds := np.argwhere(is_empty)):
        raise ValueError(f"awake{rounds[0].tolist()} has no expert awake; drop that round")
    return losses


def _as_lengths(task_lengths: ArrayLike | None, shape: tuple[int, ...]) -> Numbers | None:
    if task_lengths is None:
        return None
    lengths = as_array("task_lengths", task_lengths)
    if len(shape) != 4 or lengths.shape != shape[:1]:
        raise ValueError(
            f"task_lengths must be [K] for losses [K, n, G, H], got {list(lengths.shape)} "
            f"for {list(shape)}"
        )
    return lengths if is_traced(lengths) else as_integers("task_lengths", lengths, (1, shape[1]))
