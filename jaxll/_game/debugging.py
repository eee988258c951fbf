"""Runs that a person can follow: stepped in Python, or played again up to a bad play."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Integer, PRNGKeyArray, PyTree

from jaxll._core.blame import author
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze
from jaxll._core.metric import Step
from jaxll._core.streams import BATCH
from jaxll._core.sums import settle
from jaxll._game.faults import Code, Fault, Kind
from jaxll._game.final_state import FinalState
from jaxll._game.game import Game, Progress, RunInputs
from jaxll._game.loops import Carry, Index
from jaxll._game.memory import Footprint
from jaxll._game.messages import PlayError, cause_of
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played, final_state, whole_task
from jaxll._game.shapes import check_kept, fit


class Runs(NamedTuple):
    """All that it takes to play any one of a cell's seeds."""

    sides: RunInputs  # not frozen
    plan: Plan
    key: PRNGKeyArray
    seeds: Integer[Array | np.ndarray, " seeds"]
    clock: tuple[Index, Index] | None = None  # an earlier run's rounds and tasks
    states: PyTree = None  # and its learner's, `[seeds, ...]`

    def game(self, row: int) -> Game:
        earlier = None
        if self.clock is not None:
            state = jax.tree.map(lambda leaf: jnp.asarray(leaf)[row], self.states)
            earlier = FinalState(state, jnp.asarray(self.clock[0]), jnp.asarray(self.clock[1]), {})
        sides = jax.tree.map(jnp.asarray, freeze(self.sides))
        return Game.of(sides, self.plan, self.key, np.uint32(self.seeds[row]), earlier)

    def message(self, row: int, fault: Fault) -> str:
        kind, (learner, env, _) = Kind(int(fault.kind)), self.sides
        place = [f"round {fault.round}"] * (kind != Kind.ROUNDING)
        place += [f"task {fault.task}"] * self.plan.has_tasks + [f"seed {self.seeds[row]}"]
        return f"{cause_of(kind, learner, env)}, in {' of '.join(place)} (counting from 0)"


def raise_first(fault: Fault, runs: Runs) -> None:
    """Raise ValueError for the first seed with a fault, whose leaves are `[seeds]`."""
    faults = jax.device_get(fault)
    if not (broken := np.flatnonzero(faults.kind)).size:
        return
    row, fault = broken[0], Fault(*(part[broken[0]] for part in faults))
    message = runs.message(row, fault) + (broken.size > 1) * "; other seeds fail too"
    if fault.kind in (Kind.PLAY, Kind.META_PLAY):
        _show_play(message, runs, row, fault)
    raise ValueError(message)


class _Counted:
    """Plain loops, for one seed."""

    tasks, known_lengths, differentiable = 1, False, False

    def repeat(
        self,
        body: Callable[[Array, Carry], Carry],
        carry: Carry,
        start: Index,
        count: Index,
        **_: int,
    ) -> Carry:
        return lax.fori_loop(jnp.int32(start), jnp.int32(start + count), body, carry)


def _show_play(message: str, runs: Runs, row: int, fault: Fault) -> None:
    """Play the seed again, since keeping each round's state would slow every sound run.

    It returns if another compiler's rounding keeps the play sound this time.
    """
    plan = dataclasses.replace(runs.plan, record=(), switches=None)
    runs, loops = runs._replace(sides=runs.sides._replace(metrics={}), plan=plan), _Counted()

    @jax.jit
    def round_at(number: Array, index: Array) -> tuple[PyTree, Step, Code]:
        def one_task(number: Array, before: Progress) -> Progress:
            task = game.task(number)
            return game.end_task(before, whole_task(game, loops, before, task), task)  # type: ignore[arg-type]

        game = runs.game(row)
        progress, task = game.init(), game.task(number)
        if plan.has_tasks:
            progress = progress._replace(metrics=game.recorder.init_for_tasks(progress.metrics))
            progress = loops.repeat(one_task, progress, 0, number)
        progress = whole_task(game, loops, progress, task._replace(length=index))  # type: ignore[arg-type]
        tick = task.start + index
        return progress.learner, *game.round(
            progress.learner, progress.env, task, tick, tick // BATCH
        )[1:]

    state, step, kind = round_at(fault.task, fault.round)
    if kind not in (Kind.PLAY, Kind.META_PLAY):
        return
    last_good, task, index = None, int(fault.task), int(fault.round)
    if task and not index:
        task, index = task - 1, int(runs.game(row).task(task - 1).length)
    if index:
        last_good = round_at(np.int32(task), np.int32(index - 1))[0]
    raise PlayError.of(message, step.space, step.play, step.round.awake, state, last_good)


def play_in_python(runs: Runs) -> Played:
    """The results `[seeds, ...]`, from calls of the user's code on real numbers, once a round."""
    played = [_step_through(runs, row) for row in range(len(runs.seeds))]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *played)


def _step_through(runs: Runs, row: int) -> Played:
    """As `schedules.play`, which learns its shapes from a trace and so cannot serve here."""
    game, plan = runs.game(row), runs.plan
    player, due, saves, rounds = game.player, set(plan.save_at), [], 0
    learner = player.init() if game.earlier is None else game.earlier.learner
    env = first_env = game.init_env()
    recorder, metrics, last_good = None, [], None

    for number in itertools.count():
        task, margin = game.task(number), jnp.zeros(())
        env = game.start_env(first_env if plan.independent_tasks else env, task)
        for index in range(int(task.length)):
            tick = jnp.asarray(task.start + index, jnp.int32)
            before = learner, env = jax.tree.map(jnp.asarray, (learner, env))
            env, step, kind = game.round(learner, env, task, tick, tick // BATCH)
            rounds += 1
            is_last = not plan.by_task and rounds == plan.save_at[-1]
            margin, kind = game.watch_rounding(
                margin, step, kind, is_last or index + 1 == task.length
            )
            if kind:
                message = runs.message(row, Fault(kind, number, index))  # type: ignore[arg-type]
                if kind not in (Kind.PLAY, Kind.META_PLAY):
                    raise ValueError(message)
                raise PlayError.of(
                    message, step.space, step.play, step.round.awake, learner, last_good
                )
            check_kept(
                f"{author(player.learner, Learner)}'s state", learner, step.state, is_loose=True
            )
            check_kept(f"{author(game.env, Environment)}'s state", before[1], env, is_loose=True)
            last_good, learner = learner, step.state
            if recorder is None:
                with jax.disable_jit(False):
                    recorder = game.recorder_for(step)
                    metrics = recorder.init(player.problem, step)
                    metrics = recorder.init_for_tasks(metrics) if plan.has_tasks else metrics
            metrics = recorder.update(metrics, step, True)
            if not plan.by_task and rounds in due:
                read = recorder.end_task(settle(metrics)) if plan.has_tasks else metrics
                saves.append(recorder.values(read))
            if (tick + 1) % BATCH == 0 or index + 1 == task.length or is_last:
                learner, env, metrics = settle((learner, env, metrics))
            if is_last:
                break
        assert recorder is not None
        if plan.has_tasks and index + 1 == task.length:
            ended = player.end_task(learner, task.learners_number)
            learner, metrics = settle(
                (fit(ended, jax.tree.map(jnp.asarray, learner)), recorder.end_task(metrics))
            )
        if plan.by_task and number + 1 in due:
            saves.append(recorder.values(metrics))
        if len(saves) == len(due):
            break
    values = jax.tree.map(lambda *rows: jnp.stack(rows), *saves)
    return Played(values, Fault.none(), final_state(game, learner), Footprint(()))
