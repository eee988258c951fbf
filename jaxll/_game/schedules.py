"""The order in which one seed's rounds and tasks are run.

Rounds go in batches, aligned to the learner's clock. Sums settle after each, so saving changes no
result, and a back end can do once for a batch what its rounds have in common.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._core.streams import BATCH
from jaxll._core.sums import select, settle
from jaxll._game import faults
from jaxll._game.faults import Fault, Kind, check_weights, nan_after_fault
from jaxll._game.final_state import FinalState, final_state_of
from jaxll._game.game import Game, Progress, Task
from jaxll._game.loops import Index, Loops
from jaxll._game.memory import Footprint
from jaxll._game.recording import FINAL_STATE, States, Values
from jaxll._game.shapes import fit


class Played(NamedTuple):
    """What a run gives."""

    metrics: Values  # [saves, ...]
    fault: Fault
    final_state: FinalState | None
    footprint: Footprint


class _Saves(NamedTuple):
    """The results so far. Until a save is due, each write overwrites its slot."""

    buffers: Values
    slot: Array
    footprint: Footprint

    @classmethod
    def open(cls, game: Game, metrics: States) -> "_Saves":
        values, count = jax.eval_shape(game.recorder.values, metrics), len(game.plan.save_at)
        buffers = jax.tree.map(lambda value: jnp.zeros((count, *value.shape)), values)
        return cls(buffers, jnp.zeros((), jnp.int32), game.footprint(metrics, buffers))

    def write(self, game: Game, metrics: States, completed: Index) -> "_Saves":
        def store(buffer: Array, value: Array) -> Array:
            return lax.dynamic_update_index_in_dim(buffer, value, self.slot, 0)

        # Spare turns at the end of a run write the last save again.
        is_due = (completed == self.due(game)) & (self.slot < len(game.plan.save_at) - 1)
        buffers = jax.tree.map(store, self.buffers, game.recorder.values(metrics))
        return self._replace(buffers=buffers, slot=self.slot + is_due.astype(jnp.int32))

    def due(self, game: Game) -> Array:
        points = game.plan.save_at
        if isinstance(points, range):
            return points.start + self.slot * points.step
        return jnp.asarray(points, jnp.int32)[self.slot]


def play(game: Game, loops: Loops) -> Played:
    """One seed's whole run."""
    plan = game.plan
    schedule = _staged if plan.staged else _sequential if plan.has_tasks else _single_task
    learner, fault, saves = schedule(game, loops)
    saved = plan.save_at
    points = jnp.arange(saved.start, saved.stop, saved.step) if type(saved) is range else saved
    is_sound = jnp.asarray(points, jnp.int32) <= completed(game, fault)
    final = final_state(
        game, nan_after_fault(learner, fault.kind == 0) if FINAL_STATE in plan.record else None
    )
    return Played(nan_after_fault(saves.buffers, is_sound), fault, final, saves.footprint)


def final_state(game: Game, learner: PyTree) -> FinalState | None:
    """The learner's state at the last save with its clock, if that is to be recorded."""
    if FINAL_STATE not in game.plan.record:
        return None
    task, (tasks, rounds) = game.task(0), _last_place(game)
    return final_state_of(
        game.player.learner,
        game.player.own_problem,
        learner,
        rounds=jnp.where(tasks == 0, task.start, 0) + rounds,
        tasks=task.learners_number + tasks,
    )


def completed(game: Game, fault: Fault) -> Array:
    """How far a run came without a fault, in the unit of `save_at`."""
    if game.plan.by_task:
        return fault.task
    return fault.round + game.rounds_before()[fault.task] if game.plan.has_tasks else fault.round


def _last_place(game: Game) -> tuple[Array, Array]:
    """The tasks completed at the last save, and the rounds of the task then under way."""
    last = jnp.asarray(game.plan.save_at[-1], jnp.int32)
    if game.plan.by_task or not game.plan.has_tasks:
        return (last, 0 * last) if game.plan.by_task else (0 * last, last)
    before = game.rounds_before()
    tasks = (before[1:] <= last).sum(dtype=jnp.int32)
    return tasks, last - before[tasks]


def _in_batches(
    loops: Loops,
    task: Task,
    carry: PyTree,
    one_batch: Callable[[PyTree, Array, Index, Index], PyTree],
    *,
    length: Index,
    at_most: int,
) -> PyTree:
    """`carry = one_batch(carry, batch, first, count)` for a task's first `length` rounds."""
    is_aligned = isinstance(task.start, int)
    batches = -(-at_most // BATCH) + (not is_aligned)
    is_whole = is_aligned and isinstance(length, int) and (batches == 1 or length % BATCH == 0)

    def body(batch: Array, carry: PyTree) -> PyTree:
        if is_whole:
            return one_batch(carry, batch, batch * BATCH, min(length, BATCH))
        first = jnp.maximum(task.start, batch * BATCH)
        stop = task.start + length
        return one_batch(carry, batch, first, jnp.minimum(stop - first, BATCH - first % BATCH))

    is_counted = loops.known_lengths or isinstance(length, int)
    count = batches if is_counted else (task.start % BATCH + length - 1) // BATCH + 1
    return loops.repeat(body, carry, task.start // BATCH, count, at_most=batches)


def _single_task(game: Game, loops: Loops) -> tuple[PyTree, Fault, _Saves]:
    task = game.task(0)._replace(length=game.plan.save_at[-1])
    progress = game.start_task(game.init(), task)
    carry = progress, _Saves.open(game, progress.metrics)
    progress, saves = _saved_by_round(game, loops, carry, task, before=0)
    return progress.learner, progress.fault, saves


def _saved_by_round(
    game: Game, loops: Loops, carry: tuple[Progress, _Saves], task: Task, *, before: Index
) -> tuple[Progress, _Saves]:
    """A task that has `before` rounds before it. Each save cuts its batch into one more piece."""
    plan, points = game.plan, game.plan.save_at
    longest_task = min(plan.num_rounds, points[-1])
    stride = math.gcd(BATCH, longest_task, *points[:2] if isinstance(points, range) else points)
    is_ragged = plan.has_tasks and game.env.task_lengths is not None
    stride = stride if isinstance(task.start, int) and not is_ragged else 1
    shift = task.start - before  # from the run's count of rounds to the learner's
    is_strided = loops.known_lengths or stride == BATCH or len(points) * stride == points[-1]

    def one_batch(
        carry: tuple[Progress, _Saves], batch: Array, first: Index, count: Index
    ) -> PyTree:
        def one_piece(piece: Array, carry: PyTree) -> PyTree:
            progress, saves, start = carry
            left = first + count - start
            length: Index
            if not is_strided:
                length = jnp.minimum(left, shift + saves.due(game) - start)
            elif loops.known_lengths and not isinstance(count, int):
                length = jnp.clip(left, 0, stride)
            else:
                length = stride

            def one_round(tick: Array, progress: Progress) -> Progress:
                is_read = (is_strided and stride == 1) or tick == start + length - 1
                return game.play(progress, task, tick, batch, is_read)

            longest = stride if is_strided else BATCH
            progress = loops.repeat(
                one_round, progress, start, length, at_most=longest, of_rounds=True
            )
            metrics, stop = progress.metrics, start + length
            if plan.has_tasks:
                # The task counts as if it ended here. A spare turn may start past its end.
                metrics = settle(game.recorder.end_task(settle(metrics)))
                stop = jnp.minimum(stop, task.start + task.length)
            return progress, saves.write(game, metrics, stop - shift), start + length

        most = min(BATCH, longest_task) // stride
        if is_strided:
            pieces = most if loops.known_lengths else count // stride
        else:
            pieces = _saves_before(points, carry[1].slot, first + count - shift) + (count > 0)
        begun = (*carry, jnp.asarray(first, jnp.int32))
        progress, saves, _ = loops.repeat(one_piece, begun, 0, pieces, at_most=most)
        return settle(progress), saves

    return _in_batches(loops, task, carry, one_batch, length=task.length, at_most=longest_task)


def _saves_before(points: range | tuple[int, ...], slot: Array, stop: Index) -> Array:
    """How many saves from `slot` on fall before `stop`, which is at most a batch away."""
    most = BATCH // int(np.diff(points).min(initial=BATCH)) + 1
    padded = np.concatenate([points, np.full(most, 2**31 - 1)]).astype(np.int32)
    return (lax.dynamic_slice(padded, (slot,), (most,)) < stop).sum(dtype=jnp.int32)


def whole_task(game: Game, loops: Loops, progress: Progress, task: Task) -> Progress:
    rounds = game.plan.num_rounds

    def one_batch(progress: Progress, batch: Array, first: Index, count: Index) -> Progress:
        def one_round(tick: Array, progress: Progress) -> Progress:
            return game.play(progress, task, tick, batch, tick == task.start + task.length - 1)

        most = min(rounds, BATCH)
        return settle(loops.repeat(one_round, progress, first, count, at_most=most, of_rounds=True))

    progress = game.start_task(progress, task)
    return _in_batches(loops, task, progress, one_batch, length=task.length, at_most=rounds)


def _sequential(game: Game, loops: Loops) -> tuple[PyTree, Fault, _Saves]:
    """One task after another. Valid for every learner, environment and metric."""

    def one_task(number: Array, carry: tuple[Progress, _Saves]) -> tuple[Progress, _Saves]:
        (before, saves), task = carry, game.task(number)
        after = game.end_task(before, whole_task(game, loops, before, task), task)
        return after, saves.write(game, after.metrics, number + 1)

    def one_task_by_round(number: Array, carry: tuple[Progress, _Saves]) -> tuple[Progress, _Saves]:
        (before, saves), task = carry, game.task(number)
        played = starts[number] if is_ragged else number * plan.num_rounds
        part = task if is_whole else task._replace(length=jnp.minimum(last - played, task.length))
        begun = game.start_task(before, task), saves
        progress, saves = _saved_by_round(game, loops, begun, part, before=played)
        after = game.end_task(before, progress, task)
        if not is_whole:
            # The run may stop inside a task, which the learner must then be able to go on with.
            learner = select(part.length < task.length, progress.learner, after.learner)
            after = after._replace(learner=learner)
        return after, saves

    plan, progress = game.plan, game.init()
    progress = progress._replace(metrics=game.recorder.init_for_tasks(progress.metrics))
    carry, last = (progress, _Saves.open(game, progress.metrics)), plan.save_at[-1]
    is_ragged = game.env.task_lengths is not None
    is_whole = not is_ragged and last % plan.num_rounds == 0
    if plan.by_task:
        progress, saves = loops.repeat(one_task, carry, 0, last, at_most=last)
    elif is_ragged:
        starts = game.rounds_before()
        count = (starts < last).sum(dtype=jnp.int32)
        progress, saves = loops.repeat(one_task_by_round, carry, 0, count, at_most=plan.num_tasks)
    else:
        most = -(-last // plan.num_rounds)
        progress, saves = loops.repeat(one_task_by_round, carry, 0, most, at_most=most)
    return progress.learner, progress.fault, saves


def _staged(game: Game, loops: Loops) -> tuple[PyTree, Fault, _Saves]:
    """The within-task runs of a group of tasks side by side, then the meta level over them."""
    assert game.player.learner._stages is not None
    meta, within = game.player.learner._stages
    game = dataclasses.replace(game, player=dataclasses.replace(game.player, learner=within))
    blank, problem = game.init(), game.player.problem
    count, together = game.plan.save_at[-1], loops.tasks

    def run_within(number: Array) -> PyTree:
        start = blank._replace(learner=fit(game.player.init(number), blank.learner))
        progress = whole_task(game, loops, start, game.task(number))
        return progress.metrics, progress.fault, within.task_losses(progress.learner, problem)  # type: ignore[attr-defined]

    def run_meta(number: Array, carry: PyTree, run: PyTree) -> PyTree:
        (state, metrics, fault), saves = carry
        state, weights = meta.play(state, None)
        fault = fault._replace(
            kind=faults.first(fault.kind, check_weights(weights, Kind.META_PLAY))
        )
        metrics = game.recorder.add_task(metrics, run[0], weights)
        after = (
            *settle((meta.after_task(state, run[2]), metrics)),
            fault.then(run[1]).after_task(),
        )
        if count % together:
            after = select(number < count, after, carry[0])
        return after, saves.write(game, after[1], number + 1)

    def one_group(group: Array, carry: PyTree) -> PyTree:
        if together == 1:
            return run_meta(group, carry, run_within(group))
        first = group * together
        numbers = jnp.minimum(first + jnp.arange(together, dtype=jnp.int32), count - 1)
        runs = loops.side_by_side(run_within, numbers)

        def one_task(number: Array, carry: PyTree) -> PyTree:
            return run_meta(number, carry, jax.tree.map(lambda run: run[..., number - first], runs))

        return loops.repeat(one_task, carry, first, together, at_most=together)

    state, groups = meta.init(problem, game.player.key(0)), -(-count // together)
    metrics = game.recorder.init_for_adding(problem, blank.metrics, meta.play(state, None)[1])
    carry = (state, metrics, Fault.none()), _Saves.open(game, metrics)
    (_, _, fault), saves = loops.repeat(one_group, carry, 0, groups, at_most=groups)
    return None, fault, saves
