"""Runs that a person can follow: stepped in Python, or played again up to a bad play."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, PRNGKeyArray, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import is_traced
from jaxll._core.environment import Environment
from jaxll._core.final_state import FinalState
from jaxll._core.leaves import freeze
from jaxll._core.sums import select
from jaxll._game.faults import BadPlay, Fault, Kind, cause_of, error_for
from jaxll._game.game import Progress, RunInputs, SeedGame, Task
from jaxll._game.loops import Index
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played, play, play_in_order


class Runs(NamedTuple):
    """All that it takes to play any one of a cell's seeds."""

    inputs: RunInputs  # not frozen
    plan: Plan
    key: PRNGKeyArray
    seeds: Integer[Array | np.ndarray, " seeds"]
    clock: tuple[Index, Index] | None = None  # an earlier run's rounds and tasks
    states: PyTree = None  # and its learner's, `[seeds, ...]`

    def game(self, row: int, kind: type[SeedGame], **changes: PyTree) -> SeedGame:
        """Set up one seed, with these changes to the plan."""
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf)[row], self.states)
        rounds, tasks = map(jnp.asarray, self.clock or (0, 0))
        earlier = self.clock and FinalState(state, rounds, tasks, {})
        plan = dataclasses.replace(self.plan, staged=False, **changes)
        inputs = jax.tree.map(jnp.asarray, freeze(self.inputs))
        return kind.of(inputs, plan, self.key, np.uint32(self.seeds[row]), earlier)

    def error(self, row: int, fault: Fault, seen: BadPlay | None, remark: str = "") -> ValueError:
        kind, (learner, env, _) = Kind(int(fault.kind)), self.inputs
        place = [f"round {fault.round}"] * (kind != Kind.ROUNDING)
        place += [f"task {fault.task}"] * self.plan.has_tasks + [f"seed {self.seeds[row]}"]
        declared = "shown_range" if kind in (Kind.SHOWN, Kind.GRADIENT) else "loss_range"
        ends = {declared: [end + env.loss_offset for end in getattr(env, declared)]}
        cause = cause_of(kind, learner, env.space, author(env, Environment), **ends)
        if seen and not (fault.task or fault.round):  # no play came before the first
            seen = seen._replace(last_good_state=None)
        message = f"{cause}, in {' of '.join(place)} (counting from 0){remark}"
        return error_for(kind, message, env.space, seen)


def raise_first(fault: Fault, runs: Runs) -> None:
    """Raise ValueError for the first seed with a fault, whose leaves are `[seeds]`."""
    faults, seen = jax.device_get(fault), None
    if not (broken := np.flatnonzero(faults.kind)).size:
        return
    row, fault = broken[0], Fault(*(part[broken[0]] for part in faults))
    if Kind(int(fault.kind)).is_play:
        # Play the seed again, since keeping each round's state would slow every sound run.
        by_task = runs.plan.has_tasks
        end = int(fault.task if by_task else fault.round) + 1
        # Without the metrics, which would cost time and run their callbacks a second time.
        bare = runs._replace(inputs=runs.inputs._replace(metrics={}))
        changes = {"by_task": by_task, "save_at": (end,), "record": (), "switches": None}
        game = functools.partial(bare.game, row, _Watched, **changes)
        again = jax.jit(lambda: play_in_order(game(), _PlainLoops())[0])()
        # Another compiler's rounding may keep the play sound this time.
        seen = again.latest if again.fault == fault else None
    raise runs.error(row, fault, seen, (broken.size > 1) * "; other seeds fail too")


def play_in_python(runs: Runs) -> Played:
    """Return results `[seeds, ...]`, from calls of the user's code on real numbers."""
    played = []
    for row in range(len(runs.seeds)):
        try:
            played.append(play(runs.game(row, _Stepped), _PlainLoops()))
        except _Stopped as stop:
            raise runs.error(row, *stop.args) from None
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *played)


class _PlainLoops:
    """Loops for one seed, which JAX runs in Python under `jax.disable_jit`."""

    tasks, known_lengths, differentiable = 1, False, False
    side_by_side = staticmethod(jax.lax.map)

    def repeat(self, body: Callable, carry: PyTree, start: Index, count: Index, **_: int) -> PyTree:
        ends = jnp.int32(start), jnp.int32(start + count)
        return jax.lax.fori_loop(*ends, lambda index, carry: body(jnp.int32(index), carry), carry)


class _Stopped(Exception):
    """Carries a fault and its play out of a run in Python."""


class _Watched(SeedGame):
    """A game that keeps its latest play, up to the first fault."""

    def init(self) -> Progress:
        progress, step = super().init(), self._shapes[1]
        play, awake = jax.tree.map(jnp.zeros_like, (step.play, step.round.awake))
        return progress._replace(latest=BadPlay(play, awake, progress.learner, progress.learner))

    def record(self, before: Progress, played: PyTree, *when: PyTree) -> Progress:
        after, step = super().record(before, played, *when), played[1]
        latest = BadPlay(step.play, step.round.awake, before.learner, before.latest.state)
        if is_traced(after.fault):
            latest = select(before.fault.kind == 0, latest, before.latest)
        elif after.fault.kind:
            raise _Stopped(after.fault, latest)
        return after._replace(latest=latest)


class _Stepped(_Watched):
    """A game that traces nothing. It learns its shapes from the first round, and keeps that."""

    @functools.cached_property
    def _first(self) -> PyTree:
        return self._first_round(*jax.tree.map(jnp.asarray, self._starts))

    @functools.cached_property
    def _shapes(self) -> PyTree:
        return jax.tree.map(jnp.asarray, self._first[:2])

    def round(self, learner: PyTree, env: PyTree, task: Task, tick: Array, batch: Array) -> PyTree:
        if task.number == 0 and tick == task.start:
            return self._first
        learner, env = jax.tree.map(jnp.asarray, (learner, env))
        return super().round(learner, env, task, tick, batch)
