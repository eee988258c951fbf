"""One learner against one environment for one seed, a round at a time."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from jaxll._core.blame import author
from jaxll._core.environment import Environment, as_outcome, as_revealed
from jaxll._core.final_state import FinalState
from jaxll._core.learner import Learner
from jaxll._core.leaves import Constant, thaw
from jaxll._core.metric import Step
from jaxll._core.records import Round
from jaxll._core.streams import BATCH, Stream
from jaxll._core.sums import select, settle
from jaxll._game.faults import Code, Fault, Kind, check_outcome, first, rounding_margin
from jaxll._game.gradients import call_watching_draws
from jaxll._game.loops import Index
from jaxll._game.plan import Plan, problem_of
from jaxll._game.player import ENV, ENV_INIT, TASK_START, Player
from jaxll._game.recording import Recorder, States, vet_metric
from jaxll._game.shapes import check_kept, fit
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.metrics._standard import Recordable, standard_metrics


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
    latest: PyTree = None  # the latest play, in a game that is being debugged


class Task(NamedTuple):
    """The environment and the metrics count from this run's start, the learner from its own."""

    number: Array
    learners_number: Array
    start: Index  # the learner's count of rounds at this run's first
    length: Index


@dataclasses.dataclass(frozen=True)
class SeedGame:
    player: Player
    env: Environment
    metrics: dict[str, Recordable]
    plan: Plan
    earlier: FinalState | None = None

    @classmethod
    def of(
        cls,
        inputs: RunInputs,
        plan: Plan,
        key: PRNGKeyArray,
        seed: ArrayLike = 0,
        earlier: FinalState | None = None,
        *,
        differentiable: bool = False,
    ) -> Self:
        learner, env, metrics = thaw(inputs)
        problem, stream = problem_of(env, plan, plan.tuned_for), Stream.from_key(key).fold(seed)
        call = call_watching_draws if differentiable else operator.call
        player = Player(fit_to_space(learner, env.space), problem, stream, call)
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

    def init(self) -> Progress:
        """Return the states before the first task, in the shapes that rounds give them."""
        (learner, env), (later_env, step), plan = self._starts, self._shapes, self.plan
        if plan.has_tasks and not plan.independent_tasks:
            check_kept(author(self.env, Environment), env, later_env)
            env = fit(env, later_env)
        ends_tasks = plan.has_tasks and not plan.staged
        metrics = self.recorder.init(problem_of(self.env, plan), step, ends_tasks=ends_tasks)
        margin = jnp.zeros(()) if plan.watches_rounding else None
        return Progress(fit(learner, step.state), env, metrics, Fault.none(), margin)

    def start_task(self, progress: Progress, task: Task) -> Progress:
        return progress._replace(env=fit(self._start_env(progress.env, task), self._shapes[0]))

    def round(
        self, learner: PyTree, env: PyTree, task: Task, tick: Array, batch: Array
    ) -> tuple[PyTree, Step, Code]:
        """Play the round that the learner counts as `tick`, which lies in that `batch`.

        Return the environment's next state, the step with the learner's, and the round's fault.
        """
        task = task._replace(length=0)  # which no round reads, so that one trace serves them all
        env, step, fault, draws = self._traced_once(learner, env, task, tick, batch)
        step.round._calls.count = draws.value  # a metric draws on from where `step` stopped
        return env, step, fault

    def _round(
        self, learner: PyTree, state: PyTree, task: Task, tick: Array, batch: Array
    ) -> PyTree:
        """Reveal, play, answer and learn. The last result counts the environment's draws."""
        env, player = self.env, self.player
        round = self._env_round(ENV, task, tick - task.start, batch)
        revealed = player.call(type(env).reveal, env, state, round)
        round = as_revealed(env, revealed, is_apart=self.plan.draws_apart)
        move = player.move(learner, round, index=tick, task=task.learners_number)
        later, outcome = as_outcome(env, player.call(type(env).step, env, state, round, move.play))
        check_kept(author(env, Environment), state, later)
        fault = check_outcome(player.learner, player.problem, outcome, round.awake, env.loss_range)
        step = player.learn(learner, move, outcome, round)
        return later, step, first(move.fault, fault), Constant(round._calls.count)

    def record(
        self, before: Progress, played: PyTree, is_read: ArrayLike, is_last: Array
    ) -> Progress:
        """Fold in what `round` gave. A save may follow it, or the end of its task."""
        (env, step, kind), margin = played, before.margin
        seen = dataclasses.replace(step, state=None) if self.plan.staged else step
        metrics = self.recorder.update(before.metrics, seen, is_read)
        fault = before.fault.after_round(kind)
        if margin is not None:
            offset = self.env.loss_offset if self.plan.rounded_with_offset else 0.0
            margin += rounding_margin(step.outcome, step.round.awake, offset)
            is_lost = is_last & (margin < 0) & (fault.kind == 0)  # in all of the task's rounds
            # Rounding has touched the whole task, so no round of it counts as sound.
            lost = Fault(jnp.int32(Kind.ROUNDING), fault.task, jnp.int32(0))
            fault = select(is_lost, lost, fault)
            margin = jnp.where(is_last, 0, margin)
        return Progress(step.state, env, metrics, fault, margin)

    def end_task(self, before: Progress, after: Progress, task: Task) -> Progress:
        return after._replace(
            learner=self.player.end_task(after.learner, task.learners_number),
            env=before.env if self.plan.independent_tasks else after.env,
            metrics=settle(self.recorder.end_task(after.metrics)),
            fault=after.fault.after_task(),
        )

    @functools.cached_property
    def recorder(self) -> Recorder:
        plan, step, problem = self.plan, self._shapes[1], self.player.problem
        options = {"by_task": plan.has_tasks, "record": plan.record, "switches": plan.switches}
        standard = standard_metrics(self.env, step, stationary=plan.stationary, **options)  # type: ignore[arg-type]
        return Recorder(
            standard + [vet_metric(*own, problem, step) for own in self.metrics.items()]
        )

    @functools.cached_property
    def _starts(self) -> tuple[PyTree, PyTree]:
        """The learner's first state and the environment's."""
        learner = self.player.init() if self.earlier is None else self.earlier.learner
        key = self.player.seed.fold(0, family=ENV_INIT).key(0)
        states = learner, self.env.init(problem_of(self.env, self.plan), key)
        # `astype` drops a weak type, as the loop would, which would cost the round a second trace.
        return jax.tree.map(lambda x: x.astype(x.dtype) if eqx.is_inexact_array(x) else x, states)

    @functools.cached_property
    def _shapes(self) -> tuple[PyTree, Step]:
        """Those of the environment's state and of a step, in any round."""
        return jax.eval_shape(lambda starts: settle(self._first_round(*starts)[:2]), self._starts)

    @functools.cached_property
    def _traced_once(self) -> Callable[..., PyTree]:
        """`_round`, whose trace for `_shapes` then serves the loop too."""
        # Of a copy, since a reference cycle would keep tracers alive after their trace.
        return jax.jit(dataclasses.replace(self)._round, inline=True)

    def _first_round(self, learner: PyTree, env: PyTree) -> tuple[PyTree, Step, Code]:
        tick = jnp.asarray((task := self.task(0)).start, jnp.int32)
        return SeedGame.round(self, learner, self._start_env(env, task), task, tick, tick // BATCH)

    def _start_env(self, state: PyTree, task: Task) -> PyTree:
        round = self._env_round(TASK_START, task, *[jnp.zeros((), jnp.int32)] * 2)
        return self.player.call(type(self.env).start_task, self.env, state, round)

    def _env_round(self, family: int, task: Task, index: Array, batch: Array) -> Round:
        """Make a round whose draws go on from an earlier run's, so that no noise repeats."""
        return Round(
            index=index,
            task=task.number,
            _stream=self.player.seed.fold(task.learners_number, family=family),
            _skipped=None if self.earlier is None else task.start * (family == ENV),
            _batch=batch,
        )
