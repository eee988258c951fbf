"""A fixed table of losses."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    REALS,
    Range,
    as_array,
    as_integers,
    as_names,
    as_range,
    check_within,
    is_traced,
)
from jaxll._core.environment import Environment
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space, space_of


class Table(Environment):
    """Recorded losses, the same for every seed. Regret is differentiable in them.

    Args:
        losses: `[T, M]` for one task, or `[K, n, G, H]` for K tasks of n rounds.
        loss_range: (low, high). A loss outside it is refused; nothing is clipped.
        awake: booleans in the shape of `losses`, where experts may sleep. Someone must be awake
            in every round. A sleeping expert's loss is ignored and may be NaN.
        hints: guesses in the shape of `losses`, shown before each play.
        task_lengths: `[K]` lengths of at most n. Later rounds of a task are ignored.
        names: the names of the experts, or of the representations.

    >>> import jaxll
    >>> jaxll.envs.Table([[0, 1], [1, 0], [0, 1]]).num_rounds
    3
    """

    losses: Any
    loss_range: Range
    awake: Any
    hints: Any
    task_lengths: Any
    names: tuple[str, ...] | None = eqx.field(static=True)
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
        self.losses = as_array("losses", losses, shapes={2: "[T, M]", 4: "[K, n, G, H]"})
        self.loss_range = as_range("loss_range", loss_range)
        self.task_lengths = _as_lengths(task_lengths, self.losses.shape)
        self.names = as_names(names, self.space.loss_shape[0])
        self.hints = _like_losses("hints", hints, self.losses.shape)
        played: Any = None
        if self.task_lengths is not None:
            played = (np.arange(self.num_rounds) < self.task_lengths[:, None])[..., None, None]
        self.awake = _as_awake(awake, self.losses.shape, played)
        if self.awake is not None:
            played = self.awake if played is None else self.awake & played
        check_within("losses", self.losses, self.loss_range, where=played)
        if self.hints is not None:
            check_within("hints", self.hints, REALS, where=played)

    @property
    def space(self) -> Space:
        return space_of(self.losses.shape[self.losses.ndim // 2 :])

    @property
    def num_rounds(self) -> int:
        return self.losses.shape[self.losses.ndim // 2 - 1]

    @property
    def num_tasks(self) -> int:
        return len(self.losses) if self.losses.ndim == 4 else 1

    def reveal(self, state: None, round: Round) -> Round:
        return round.replace(awake=_row(self.awake, round), hint=_row(self.hints, round))

    def step(self, state: None, round: Round, play: Any) -> tuple[None, Outcome]:
        return None, Outcome(loss=_row(self.losses, round))


def _row(table: Any, round: Round) -> Any:
    if table is None:
        return None
    table = jnp.asarray(table)
    return table[round.task, round.index] if table.ndim == 4 else table[round.index]


def _like_losses(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    array = None if value is None else as_array(name, value)
    if array is not None and array.shape != shape:
        raise ValueError(f"{name} has shape {list(array.shape)}, but losses has {list(shape)}")
    return array


def _as_awake(awake: Any, shape: tuple[int, ...], played: Any) -> Array | None:
    awake = _like_losses("awake", awake, shape)
    if awake is None:
        return None
    if not is_traced(awake, played):
        if len(odd := np.argwhere((awake != 0) & (awake != 1))):
            raise ValueError(
                f"awake{odd[0].tolist()} is {awake[tuple(odd[0])]}, but must be 0 or 1"
            )
        empty = ~awake.reshape(*shape[: len(shape) // 2], -1).any(-1)
        if len(rounds := np.argwhere(empty if played is None else empty & played[..., 0, 0])):
            raise ValueError(f"awake{rounds[0].tolist()} has no expert awake; drop that round")
    return awake != 0


def _as_lengths(task_lengths: Any, shape: tuple[int, ...]) -> Any:
    if task_lengths is None:
        return None
    lengths = as_array("task_lengths", task_lengths)
    if len(shape) != 4 or lengths.shape != shape[:1]:
        raise ValueError(
            f"task_lengths must be [K] for losses [K, n, G, H], got {list(lengths.shape)} "
            f"for {list(shape)}"
        )
    return as_integers("task_lengths", lengths, (1, shape[1]))
