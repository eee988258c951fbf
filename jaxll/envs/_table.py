"""Recorded losses: played in order, or drawn at random."""

import math
from collections.abc import Iterator, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, Range, as_array, as_names, check_within, is_traced
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned, check_forwards
from jaxll._core.law import Law, Pool
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space, space_of
from jaxll.envs._arguments import as_finite, as_horizon, as_shaped, as_whole, require
from jaxll.envs._means import GivenMeans
from jaxll.envs._offset import ShiftedArray, as_given_range, less_offset, offset_of, shift_range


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
        self.awake = self.hints = self.task_lengths = None
        played: Numbers | None = None
        self.num_rounds = rounds = table.shape[table.ndim // 2 - 1]
        if task_lengths is not None:
            if table.ndim != 4:
                raise ValueError("task_lengths needs losses of shape [K, n, G, H]")
            lengths = as_shaped("task_lengths", task_lengths, table.shape[:1])
            lengths = as_whole("task_lengths", lengths, (1, rounds))
            if is_traced(lengths):
                # Learners are tuned to the longest task, which must be known before compilation.
                table = require("task_lengths", table, lengths.max() == rounds, "must reach n")
            else:
                self.num_rounds = int(lengths.max())
            self.task_lengths = lengths.astype(np.int32)
            played = (np.arange(rounds)[None] < lengths[:, None])[..., None, None]
        if awake is not None:
            marks = as_shaped("awake", awake, table.shape)
            self.awake = require("awake", marks, (marks == 0) | (marks == 1), "must be 0 or 1") == 1
            is_sound = self.awake.reshape(*table.shape[: table.ndim // 2], -1).any(-1)
            is_sound = is_sound if played is None else is_sound | ~played[..., 0, 0]
            table = require("awake", table, is_sound, "has no expert awake; drop that round")
            played = self.awake if played is None else self.awake & played
        given_range = as_given_range(loss_range)
        self.losses = table = check_within("losses", table, given_range, where=played)
        self.loss_range = shift_range(given_range, [table], played)
        if offset := self.loss_offset:
            self.losses = ShiftedArray(less_offset(table, self.loss_range), offset)
        if hints is not None:
            guesses = as_shaped("hints", hints, table.shape)
            guesses = check_within("hints", guesses, (-math.inf, math.inf), where=played)
            self.hints = ShiftedArray(guesses.astype(float) - offset, offset) if offset else guesses
        self.names = as_names(names, self.space.loss_shape[0])

    @property
    def space(self) -> Space:
        return space_of(self.losses.shape[len(self.losses.shape) // 2 :])

    @property
    def num_tasks(self) -> int:
        return self.losses.shape[0] if len(self.losses.shape) == 4 else 1

    @property
    def loss_offset(self) -> float:
        return offset_of(self.loss_range)

    @property
    def law(self) -> Law:
        return Law(means=_as_kept(self.losses), is_recorded=True, awake=self.awake)

    def reveal(self, state: None, round: Round) -> Round:
        awake = None if self.awake is None else _row(self.awake, round)
        hint = None if self.hints is None else _row(self.hints, round)
        return round.replace(awake=awake, hint=hint)

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        return None, Outcome(loss=_row(self.losses, round))


def _as_kept(array: Numbers | ShiftedArray) -> Numbers:
    return array.values if isinstance(array, ShiftedArray) else array


def _row(array: Numbers | ShiftedArray, round: Round) -> Array:
    table = jnp.asarray(_as_kept(array))
    return table[round.task, round.index] if table.ndim == 4 else table[round.index]


class Resampled(GivenMeans):
    """Each round draws one row of the task's pool, uniformly and with replacement.

    Args:
        pools: one array `[rows, G, H]` of losses for each distinct task; the numbers of rows may
            differ. One pool `[rows, M]` gives a single task. Boolean pools are stored as bits,
            which is several times faster.
        num_rounds: the default number of rounds in a task. A run may ask for any other.
        order: `[K]`, the pool of each task. By default each pool is one task.
        loss_range: (low, high) of the losses.
        names: the names of the experts, or of the representations.

    Attributes:
        means: the exact risks, `[K, G, H]`, or `[M]` for a single task.

    >>> import jaxll
    >>> jaxll.envs.Resampled([[[0, 1], [1, 1]]]).means.tolist()
    [0.5, 1.0]
    """

    loss_range: Range
    _rows: Numbers  # of all the pools, each flat; booleans as the bits of uint32 words
    _starts: Numbers  # each task's first row
    _counts: Numbers
    _shifted_means: Numbers | None
    num_rounds: int | None = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        pools: Sequence[ArrayLike],
        *,
        num_rounds: int | None = None,
        order: ArrayLike | None = None,
        loss_range: Range = (0, 1),
        names: Sequence[str] | None = None,
    ) -> None:
        given_range = as_given_range(loss_range)
        arrays = [_as_pool(f"pools[{n}]", pool, given_range) for n, pool in enumerate(pools)]
        if len(shapes := {pool.shape[1:] for pool in arrays}) != 1:
            raise ValueError(f"pools must have rows of one shape, got {sorted(shapes) or 'none'}")
        self.loss_range = shift_range(given_range, arrays)
        arrays = [less_offset(pool, self.loss_range) for pool in arrays]
        order = as_array("order", range(len(arrays)) if order is None else order, shapes={1: "[K]"})
        order = as_whole("order", order, (0, len(arrays) - 1))
        if arrays[0].ndim == 2 and len(order) > 1:
            raise ValueError("several tasks need pools of shape [rows, G, H], not [rows, M]")
        xp, tasks = jnp if is_traced(arrays, order) else np, order.astype(np.int32)
        means = xp.stack([pool.mean(0, dtype=float) for pool in arrays])
        # Under a trace, a bad order or pool is NaN by now, and must spoil every task.
        means = require("pools", means, xp.isfinite(means + order.sum()), "must be finite")
        means = means[tasks] if means.ndim == 3 else means[0]
        self.means = means + self.loss_offset
        self._shifted_means = means if self.loss_offset else None
        join = jnp.concatenate if is_traced(arrays) else np.concatenate
        rows = join([pool.reshape(len(pool), -1) for pool in arrays])
        self._rows = _pack_bits(rows) if rows.dtype == bool else rows
        counts = xp.array([len(pool) for pool in arrays], np.int32)
        self._starts, self._counts = (counts.cumsum(dtype=np.int32) - counts)[tasks], counts[tasks]
        self.num_rounds = as_horizon(num_rounds)
        self.names = as_names(names, self.space.loss_shape[0])

    @property
    def loss_offset(self) -> float:
        return offset_of(self.loss_range)

    @property
    def law(self) -> Law:
        means = self.means if self._shifted_means is None else self._shifted_means
        return Law(means=means, pools=self._pools)

    def pool(self, task: int) -> np.ndarray:
        """Return the losses `[rows, ...]` that a task draws from."""
        return self._shifted_pool(task) + self.loss_offset

    def _pools(self) -> Iterator[Pool]:
        for start in np.unique(self._starts):
            tasks = np.flatnonzero(self._starts == start)
            yield tasks, self._shifted_pool(tasks[0])

    def _shifted_pool(self, task: int) -> np.ndarray:
        start, shape = self._starts[task], self.space.loss_shape
        rows = np.asarray(self._rows[start : start + self._counts[task]])
        if rows.dtype == np.uint32:
            rows = np.unpackbits(rows.view(np.uint8), 1, math.prod(shape), bitorder="little")
        return rows.reshape(-1, *shape).astype(float)

    def step(self, state: None, round: Round, play: object) -> tuple[None, Outcome]:
        start, count = jnp.asarray(self._starts)[round.task], jnp.asarray(self._counts)[round.task]
        loss = jnp.asarray(self._rows)[start + round.integer(count)]
        mean = self._in_round(self.law.means, round)
        if loss.dtype == jnp.uint32:
            bits = (loss[:, None] >> jnp.arange(32, dtype=jnp.uint32)[None]) & 1
            loss = bits.astype(jnp.int32).astype(float).ravel()[: mean.size]
        return None, Outcome(loss=loss.reshape(mean.shape), mean=mean)


def _as_pool(name: str, pool: ArrayLike, loss_range: Range) -> Numbers:
    array = as_finite(name, pool, {2: "[rows, M]", 3: "[rows, G, H]"}, loss_range)
    is_bits = isinstance(pool, np.ndarray) and pool.dtype == bool and not is_traced(array)
    return np.asarray(pool) if is_bits else array


def _pack_bits(rows: Numbers) -> np.ndarray:
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 32)))
    return np.ascontiguousarray(np.packbits(padded, 1, bitorder="little")).view(np.uint32)
