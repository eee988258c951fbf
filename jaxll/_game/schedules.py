"""The order in which one seed's rounds and tasks are run.

Rounds go in batches, aligned to the learner's clock. Sums settle after each, so saving changes no
result, and a back end can do once for a batch what its rounds have in common.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._core.final_state import FinalState, origin_of
from jaxll._core.streams import BATCH
from jaxll._core.sums import select, settle
from jaxll._game.faults import Fault, Kind, are_weights, first, first_failed, nan_after_fault
from jaxll._game.game import Progress, SeedGame, Task
from jaxll._game.loops import Index, Loops
from jaxll._game.memory import Footprint, size_in_bytes
from jaxll._game.recording import FINAL_STATE, States, Values
from jaxll._game.shapes import fit


class Played(NamedTuple):
    """What a run gives."""

    metrics: Values  # [saves, ...]
    fault: Fault
    final_state: FinalState | None
    footprint: Footprint


class _Saves(NamedTuple):
    """Each metric's results so far. Until a save is due, each write overwrites its slot."""

    buffers: list[Values]
    slot: Array

    @classmethod
    def open(cls, game: SeedGame, metrics: States) -> "_Saves":
        values, count = jax.eval_shape(game.recorder.values, metrics), len(game.plan.save_at)
        buffers = jax.tree.map(lambda value: jnp.zeros((count, *value.shape)), values)
        return cls(buffers, jnp.zeros((), jnp.int32))

    def write(self, game: SeedGame, metrics: States, completed: Index) -> "_Saves":
        def store(buffer: Array, value: Array) -> Array:
            return lax.dynamic_update_index_in_dim(buffer, value, self.slot, 0)

        # Spare turns at the end of a run write the last save again.
        is_due = (completed == _due(game, self.slot)) & (self.slot < len(game.plan.save_at) - 1)
        buffers = jax.tree.map(store, self.buffers, game.recorder.values(metrics))
        return _Saves(buffers, self.slot + is_due.astype(jnp.int32))


def _due(game: SeedGame, slots: Array) -> Array:
    """Return the points of `save_at` in these slots. A range needs no table."""
    if isinstance(points := game.plan.save_at, range):
        return points.start + slots * points.step
    return jnp.asarray(points, jnp.int32)[slots]


def play(game: SeedGame, loops: Loops) -> Played:
    """Play one seed's whole run."""
    plan, final = game.plan, None
    if plan.staged:  # the game's rounds are then those of the within-task level alone
        meta, within = game.player.learner._stages  # type: ignore[misc]
        game = dataclasses.replace(game, player=dataclasses.replace(game.player, learner=within))
    progress, saves = _staged(game, loops, meta) if plan.staged else play_in_order(game, loops)
    fault, last = progress.fault, plan.save_at[-1]
    # How far it came without a fault, in the unit of `save_at`, and where the last save lies.
    completed, tasks, rounds = (fault.task, last, 0) if plan.by_task else (fault.round, 0, last)
    if plan.has_tasks and not plan.by_task:
        before = _rounds_before(game)
        tasks = (before[1:] <= last).sum(dtype=jnp.int32)  # type: ignore[assignment]
        completed, rounds = completed + before[fault.task], last - before[tasks]  # type: ignore[assignment]
    if FINAL_STATE in plan.record:
        told, task = game.player.problem, game.task(tasks)
        clock = jnp.asarray(task.start + rounds, jnp.int32), task.learners_number
        state = nan_after_fault(progress.learner, fault.kind == 0)
        origin, horizon = origin_of(game.player.learner, told), (told.num_rounds, told.num_tasks)
        final = FinalState(state, *clock, origin, horizon=horizon)
    is_sound = _due(game, jnp.arange(len(plan.save_at), dtype=jnp.int32)) <= completed
    metrics = {name: buffer for own in saves.buffers for name, buffer in own.items()}
    footprint = _footprint(game, progress, saves)
    return Played(nan_after_fault(metrics, is_sound), fault, final, footprint)


def _footprint(game: SeedGame, progress: Progress, saves: _Saves) -> Footprint:
    names = [f"the metric {entry.name!r}" for entry in game.recorder.entries]
    parts = [*zip(names, progress.metrics, saves.buffers, strict=True)]
    parts.append(("the learner's state", progress.learner, {}))
    parts.append(("the environment's state", progress.env, {}))
    return Footprint(tuple((name, size_in_bytes(a), size_in_bytes(b)) for name, a, b in parts))


def _rounds_before(game: SeedGame) -> Array:
    """Count the rounds played before each task, and in all: `[K + 1]`."""
    lengths = jnp.full(game.plan.num_tasks, game.plan.num_rounds, jnp.int32)
    if (own := game.env.task_lengths) is not None:
        lengths = jnp.minimum(jnp.asarray(own, jnp.int32)[: len(lengths)], lengths)
    return jnp.pad(lengths.cumsum(dtype=jnp.int32), (1, 0))


def play_in_order(game: SeedGame, loops: Loops) -> tuple[Progress, _Saves]:
    """Play one task after another, which is valid for every learner, environment and metric."""
    plan, progress = game.plan, game.init()
    carry, last = (progress, _Saves.open(game, progress.metrics)), plan.save_at[-1]
    if not plan.has_tasks:
        return _play_task(game, loops, game.task(0)._replace(length=last), *carry)

    def by_task(number: Array, carry: tuple[Progress, _Saves]) -> tuple[Progress, _Saves]:
        (before, saves), task = carry, game.task(number)
        after = game.end_task(before, _play_task(game, loops, task, before)[0], task)
        return after, saves.write(game, after.metrics, number + 1)

    def by_round(number: Array, carry: tuple[Progress, _Saves]) -> tuple[Progress, _Saves]:
        task = game.task(number)
        # Whatever is known before compilation stays a Python number, which keeps loops simple.
        played = starts[number] if is_ragged else number * plan.num_rounds
        may_stop = is_ragged or last % plan.num_rounds
        part = task._replace(length=jnp.minimum(last - played, task.length)) if may_stop else task
        progress, saves = _play_task(game, loops, part, *carry, played)
        after = game.end_task(carry[0], progress, task)
        if may_stop:  # inside a task, which the learner must then be able to go on with
            learner = select(part.length < task.length, progress.learner, after.learner)
            after = after._replace(learner=learner)
        return after, saves

    if plan.by_task:
        return loops.repeat(by_task, carry, 0, last, at_most=last)
    if is_ragged := game.env.task_lengths is not None:
        count = ((starts := _rounds_before(game)) < last).sum(dtype=jnp.int32)
        return loops.repeat(by_round, carry, 0, count, at_most=plan.num_tasks)
    most = -(-last // plan.num_rounds)
    return loops.repeat(by_round, carry, 0, most, at_most=most)


def _play_task(
    game: SeedGame,
    loops: Loops,
    task: Task,
    progress: Progress,
    saves: PyTree = None,
    played: Index = 0,
) -> tuple[Progress, _Saves]:
    """Play a task's rounds. Each of the `saves`, if given, cuts its batch into one more piece.

    They count the whole run's rounds, of which `played` came before this task.

    The loops are nested: batches of 32 rounds; in a batch, pieces that each end with a write to
    `saves`; in a piece, rounds. A *strided* piece has a length that is known before compilation,
    and writes whether or not a save is due. Any other runs to the next save or its batch's end.
    """
    plan, points, end = game.plan, game.plan.save_at, task.start + task.length
    longest = plan.num_rounds if plan.by_task else min(plan.num_rounds, points[-1])
    shift = task.start - played  # from the run's count of rounds to the learner's
    is_aligned = isinstance(task.start, int)  # or else it goes on from an earlier run
    # Pieces of one known length compile best: the saves' common divisor, if that wastes nothing.
    stride = math.gcd(BATCH, longest, *points[:2] if isinstance(points, range) else points)
    if not is_aligned or (plan.has_tasks and game.env.task_lengths is not None):
        stride = 1
    is_strided = loops.known_lengths or stride == BATCH or len(points) * stride == points[-1]
    batches, is_fixed = -(-longest // BATCH) + (not is_aligned), isinstance(task.length, int)
    is_whole = is_aligned and is_fixed and (batches == 1 or task.length % BATCH == 0)  # all alike

    def rounds(progress: Progress, batch: Array, start: Index, count: Index, most: int) -> Progress:
        always_read = saves is not None and most == 1

        def one_round(tick: Array, progress: Progress) -> Progress:
            # Metrics are read after a piece's last round, or without saves after the task's.
            is_read = tick == (end if saves is None else start + count) - 1
            result = game.round(progress.learner, progress.env, task, tick, batch)
            return game.record(progress, result, always_read or is_read, tick == end - 1)

        return loops.repeat(one_round, progress, start, count, at_most=most, of_rounds=True)

    def one_batch(batch: Array, carry: tuple[Progress, _Saves]) -> tuple[Progress, _Saves]:
        def one_piece(_: Array, carry: PyTree) -> PyTree:
            progress, saves, start = carry
            length, left = stride, opening + count - start
            if not is_strided:
                length = jnp.minimum(left, shift + _due(game, saves.slot) - start)  # type: ignore[assignment]
            elif loops.known_lengths and not isinstance(count, int):
                length = jnp.clip(left, 0, stride)  # type: ignore[assignment]
            progress = rounds(progress, batch, start, length, stride if is_strided else BATCH)
            metrics, stop = progress.metrics, start + length
            if plan.has_tasks:
                # The task counts as if it ended here. A spare turn may start past its end.
                metrics = settle(game.recorder.end_task(settle(metrics)))
                stop = jnp.minimum(stop, end)
            return progress, saves.write(game, metrics, stop - shift), start + length

        # The first round of this batch that belongs to the task, and how many do.
        opening, count = batch * BATCH, min(task.length, BATCH) if is_whole else BATCH
        if not is_whole:
            opening = jnp.maximum(task.start, opening)
            count = jnp.minimum(end - opening, BATCH - opening % BATCH)
        if saves is None:
            return settle(rounds(carry[0], batch, opening, count, min(longest, BATCH))), carry[1]
        most = min(BATCH, longest) // stride
        pieces = most if loops.known_lengths else count // stride
        if not is_strided:  # one for each save inside the batch, and one for the rest of it
            pieces = _saves_before(points, carry[1].slot, opening + count - shift) + (count > 0)
        progress, later, _ = loops.repeat(one_piece, (*carry, opening), 0, pieces, at_most=most)
        return settle(progress), later

    first_batch, turns = task.start // BATCH, batches
    if not (loops.known_lengths or is_fixed):  # a short task may then skip its spare batches
        turns = (end - 1) // BATCH + 1 - first_batch  # type: ignore[assignment]
    carry = game.start_task(progress, task), saves
    return loops.repeat(one_batch, carry, first_batch, turns, at_most=batches)


def _saves_before(points: range | tuple[int, ...], slot: Array, stop: Index) -> Array:
    """Count the saves from `slot` on that fall before `stop`, which is at most a batch away."""
    most = BATCH // int(np.diff(points).min(initial=BATCH)) + 1
    padded = np.concatenate([points, np.full(most, 2**31 - 1)]).astype(np.int32)
    return (lax.dynamic_slice(padded, (slot,), (most,)) < stop).sum(dtype=jnp.int32)


def _staged(game: SeedGame, loops: Loops, meta: PyTree) -> tuple[Progress, _Saves]:
    """Play a group of within-task `game`s side by side, and then the `meta` level over them."""
    blank, problem, recorder = game.init(), game.player.problem, game.recorder
    count, together = game.plan.save_at[-1], loops.tasks

    def run_within(number: Array) -> PyTree:
        start = blank._replace(learner=fit(game.player.init(number), blank.learner))
        progress, _ = _play_task(game, loops, game.task(number), start)
        losses = game.player.learner.task_losses(progress.learner, problem)  # type: ignore[attr-defined]
        return progress.metrics, progress.fault, losses

    def run_meta(number: Array, carry: PyTree, run: PyTree) -> PyTree:
        ((state, metrics, fault), saves), (own_metrics, own_fault, losses) = carry, run
        state, weights = meta.play(state, None)
        kind = first(fault.kind, first_failed({Kind.META_PLAY: are_weights(weights)}))
        # A fault of the meta level comes before any in the task's own rounds.
        round = jnp.where(kind == 0, own_fault.round, fault.round)
        fault = Fault(first(kind, own_fault.kind), fault.task, round)
        metrics = recorder.add_task(metrics, own_metrics, weights)
        after = *settle((meta.after_task(state, losses), metrics)), fault.after_task()
        if count % together:  # the last group is padded with repeats, which must not count
            after = select(number < count, after, carry[0])
        return after, saves.write(game, after[1], number + 1)

    def one_group(group: Array, carry: PyTree) -> PyTree:
        if together == 1:
            return run_meta(group, carry, run_within(group))
        lowest = group * together
        numbers = jnp.minimum(lowest + jnp.arange(together, dtype=jnp.int32), count - 1)
        runs = loops.side_by_side(run_within, numbers)

        def one_task(number: Array, carry: PyTree) -> PyTree:
            run = jax.tree.map(lambda stacked: stacked[..., number - lowest], runs)
            return run_meta(number, carry, run)

        return loops.repeat(one_task, carry, lowest, together, at_most=together)

    state, groups = meta.init(problem, game.player.key(0)), -(-count // together)
    weights = jnp.zeros(problem.space.loss_shape[0])
    metrics = recorder.init_for_adding(problem, blank.metrics, weights)
    carry = (state, metrics, Fault.none()), _Saves.open(game, metrics)
    (_, metrics, fault), saves = loops.repeat(one_group, carry, 0, groups, at_most=groups)
    return blank._replace(metrics=metrics, fault=fault), saves
