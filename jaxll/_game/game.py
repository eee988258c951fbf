"""One learner against one environment for one seed, a round at a time."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from jaxll._core.answers import as_outcome, as_revealed
from jaxll._core.blame import author
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import thaw
from jaxll._core.metric import Step
from jaxll._core.records import Round
from jaxll._core.streams import Stream
from jaxll._core.sums import settle
from jaxll._game.faults import (
    Code,
    Fault,
    Kind,
    check_binary,
    check_gradient,
    check_label,
    check_outcome,
    first,
    rounding_margin,
    unless,
)
from jaxll._game.final_state import FinalState
from jaxll._game.gradients import unwatched, watched
from jaxll._game.loops import Index
from jaxll._game.memory import Footprint, size_in_bytes
from jaxll._game.plan import Plan, problem_of
from jaxll._game.player import ENV, ENV_INIT, TASK_START, Player
from jaxll._game.recording import Recorder, States, Values, blaming, vet_metric
from jaxll._game.shapes import check_kept, fit
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.metrics._standard import Entry, Recordable, standard_metrics


class RunInputs(NamedTuple):
    """The arguments of a run that hold code and numbers, frozen so that they compile once."""

    learner: Learner
    env: Environment
    metrics: dict[str, Recordable]


class Progress(NamedTuple):
    """The states of a run under way."""

    learner: PyTree
    env: PyTree
    metrics: States
    fault: Fault
    margin: Array | None = None  # the task's total `rounding_margin`, if the plan watches it


class Task(NamedTuple):
    """The environment and the metrics count from this run's start, the learner from its own."""

    number: Array
    learners_number: Array
    start: Index  # the learner's count of rounds at this run's first
    length: Index


@dataclasses.dataclass(frozen=True)
class Game:
    player: Player
    env: Environment
    metrics: dict[str, Recordable]
    plan: Plan
    earlier: FinalState | None = None

    @classmethod
    def of(
        cls,
        sides: RunInputs,
        plan: Plan,
        key: PRNGKeyArray,
        seed: ArrayLike = 0,
        earlier: FinalState | None = None,
        *,
        differentiable: bool = False,
    ) -> "Game":
        learner, env, metrics = thaw(sides)
        player = Player(
            fit_to_space(learner, env.space),
            problem_of(env, plan),
            Stream.from_key(key).fold(seed),
            watched if differentiable else unwatched,
            plan.tuned_for,
        )
        return cls(player, env, metrics, plan, earlier)

    def task(self, number: Index) -> Task:
        number = jnp.asarray(number, jnp.int32)
        length: Index = self.plan.num_rounds
        if self.env.task_lengths is not None:
            length = jnp.minimum(jnp.asarray(self.env.task_lengths, jnp.int32)[number], length)
        if self.earlier is None:
            return Task(number, number, 0, length)
        start = jnp.where(number == 0, self.earlier.rounds, 0)
        return Task(number, number + self.earlier.tasks, start, length)

    def rounds_before(self) -> Array:
        """`[K + 1]`: the rounds played before each task, and in all."""
        lengths = jnp.full(self.plan.num_tasks, self.plan.num_rounds, jnp.int32)
        if self.env.task_lengths is not None:
            own = jnp.asarray(self.env.task_lengths, jnp.int32)[: self.plan.num_tasks]
            lengths = jnp.minimum(own, lengths)
        return jnp.pad(lengths.cumsum(dtype=jnp.int32), (1, 0))

    def init(self) -> Progress:
        """The states before the first task, with the metrics' shaped for rounds alone."""
        learner, env, _ = self._state_shapes
        own = self.player.init() if self.earlier is None else self.earlier.learner
        start = self.init_env()
        if not self.plan.independent_tasks and self.plan.has_tasks:
            check_kept(f"{author(self.env, Environment)}'s state", start, env, is_loose=True)
            start = fit(start, env)
        metrics = self.recorder.init(self.player.problem, self._state_shapes[2])
        margin = jnp.zeros(()) if self.plan.watches_rounding else None
        return Progress(fit(own, learner), start, metrics, Fault.none(), margin)

    def start_task(self, progress: Progress, task: Task) -> Progress:
        return progress._replace(env=fit(self.start_env(progress.env, task), self._state_shapes[1]))

    def play(
        self, progress: Progress, task: Task, tick: Array, batch: Array, is_read: ArrayLike
    ) -> Progress:
        """The round that the learner counts as `tick`, which lies in that `batch` of rounds."""
        env, step, fault = self.round(progress.learner, progress.env, task, tick, batch)
        is_staged = step.incurred is None
        seen = dataclasses.replace(step, state=None) if is_staged else step
        metrics = self.recorder.update(progress.metrics, seen, is_read)
        if progress.margin is None:
            return Progress(step.state, env, metrics, progress.fault.after_round(fault))
        is_last = tick == task.start + task.length - 1
        margin, kind = self.watch_rounding(progress.margin, step, fault, is_last)
        after = progress.fault.after_round(kind)
        # Rounding has touched the whole task.
        after = after._replace(round=jnp.where(after.kind == Kind.ROUNDING, 0, after.round))
        return Progress(step.state, env, metrics, after, margin)

    def watch_rounding(
        self, margin: ArrayLike, step: Step, fault: Code, is_last: ArrayLike
    ) -> tuple[Array, Code]:
        """The margin after a round, and the round's fault. A task's last round settles it."""
        if not self.plan.watches_rounding:
            return jnp.asarray(margin), fault
        offset = self.env.loss_offset if self.plan.rounded_with_offset else 0.0
        margin = jnp.asarray(margin) + rounding_margin(step.outcome, step.round.awake, offset)
        fault = first(fault, unless(~jnp.logical_and(margin < 0, is_last), Kind.ROUNDING))
        return jnp.where(is_last, 0, margin), fault

    def end_task(self, before: Progress, after: Progress, task: Task) -> Progress:
        learner = self.player.end_task(after.learner, task.learners_number)
        name = f"{author(self.player.learner, Learner)}'s state"
        check_kept(name, learner, after.learner, is_loose=True)
        return Progress(
            settle(fit(learner, after.learner)),
            before.env if self.plan.independent_tasks else after.env,
            settle(self.recorder.end_task(after.metrics)),
            after.fault.after_task(),
            after.margin,
        )

    def footprint(self, metrics: States, saves: Values) -> Footprint:
        learner, env, _ = self._state_shapes
        states = ("the learner's state", learner), ("the environment's state", env)
        own = tuple((name, size_in_bytes(state), 0) for name, state in states)
        return Footprint(self.recorder.footprint(metrics, saves).sizes + own)

    @functools.cached_property
    def recorder(self) -> Recorder:
        return self.recorder_for(self._state_shapes[2])

    def recorder_for(self, step: Step) -> Recorder:
        """For rounds with the shapes of `step`."""
        plan = self.plan
        options = {"by_task": plan.has_tasks, "record": plan.record, "switches": plan.switches}
        standard = standard_metrics(self.env, step, stationary=plan.stationary, **options)  # type: ignore[arg-type]
        for name, metric in self.metrics.items():
            with blaming(name):
                vet_metric(metric, self.player.problem, step)
        return Recorder(standard + [Entry(*item) for item in self.metrics.items()])

    @functools.cached_property
    def _state_shapes(self) -> tuple[PyTree, PyTree, Step]:
        """The shapes of the learner's state, the environment's and a step, in any round."""

        def rehearse() -> tuple[PyTree, PyTree, Step]:
            task, zero = self.task(0), jnp.zeros((), jnp.int32)
            learner, env = self.player.init(), self.start_env(self.init_env(), task)
            next_env, step, _ = self.round(learner, env, task, zero, zero)
            names = author(self.player.learner, Learner), author(self.env, Environment)
            for name, *states in zip(names, (learner, env), (step.state, next_env), strict=True):
                check_kept(f"{name}'s state", *states, is_loose=True)
            learner, env = settle((step.state, next_env))
            return learner, env, dataclasses.replace(step, state=learner)

        return jax.eval_shape(rehearse)

    def init_env(self) -> PyTree:
        return self.env.init(self.player.problem, self.player.seed.fold(0, family=ENV_INIT).key(0))

    def _env_round(self, family: int, task: Task, index: Array, batch: Array) -> Round:
        """Its draws go on from an earlier run's, so the same key does not repeat its noise."""
        return Round(
            index=index,
            task=task.number,
            _stream=self.player.seed.fold(task.learners_number, family=family),
            _skipped=None if self.earlier is None else task.start * (family == ENV),
            _batch=batch,
        )

    def start_env(self, state: PyTree, task: Task) -> PyTree:
        zero = jnp.zeros((), jnp.int32)
        round = self._env_round(TASK_START, task, zero, zero)
        return self.player.watch(type(self.env).start_task, self.env, state, round)

    def round(
        self, learner: PyTree, state: PyTree, task: Task, tick: Array, batch: Array
    ) -> tuple[PyTree, Step, Code]:
        env, watch = self.env, self.player.watch
        round = self._env_round(ENV, task, tick - task.start, batch)
        revealed = watch(type(env).reveal, env, state, round)
        round = as_revealed(env, revealed, is_apart=self.plan.draws_apart)
        move = self.player.move(learner, round, index=tick, task=task.learners_number)
        state, outcome = as_outcome(env, watch(type(env).step, env, state, round, move.play))
        fault = check_outcome(outcome, round.awake, env.loss_range, env.shown_range)
        fault = first(
            fault, check_binary(self.player.learner, outcome, round.awake, env.shown_range)
        )
        if outcome.compared is not None:
            long = check_gradient(self.player.learner, outcome, env.space, env.shown_range)
            fault = first(fault, long)
        fault = first(fault, check_label(env.space, outcome.label))
        return state, self.player.learn(move, outcome, round), first(move.fault, fault)
