"""Any meta learner over any within-task learner.

The two levels are kept apart, so that the engine can stage them or share one among many runs.
"""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._archive.migrations import Parts, revised
from jaxll._core.checks import as_choice
from jaxll._core.copies import for_each_copy
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import is_ours, parts_of
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Simplex
from jaxll._core.sums import Sum
from jaxll.learners._experts.ties import merge_ties, rounding
from jaxll.learners._experts.wrapping import check_inner, nth_key, part_of


def within_problem(problem: Problem) -> Problem:
    """The problem that one representation's learner faces."""
    return problem.replace(space=Simplex(problem.space.loss_shape[1]))


def meta_problem(problem: Problem, meta_update: str) -> Problem:
    """The single task over representations that the meta learner faces."""
    each_round = meta_update == "round"
    return problem.replace(
        space=Simplex(problem.space.loss_shape[0]),
        num_rounds=problem.num_tasks * (problem.num_rounds if each_round else 1),
        num_tasks=1,
        sleeping=problem.sleeping and each_round,
    )


def within_round(round: Round, representation: Array) -> Round:
    """One representation's part of a round."""
    awake, hint = jax.tree.map(lambda rows: rows[representation], (round.awake, round.hint))
    return round.fork(representation).replace(awake=awake, hint=hint)


def within_feedback(feedback: Feedback, representation: Array, play: Array) -> Feedback:
    """What one representation's learner is told, if it played these weights."""
    own = feedback.replace(round=within_round(feedback.round, representation))
    # The row differs between seeds, and a gather for each seed is slower than this sum.
    is_own = jnp.arange(len(feedback.loss))[:, None] == representation
    return part_of(own, play, lambda rows: jnp.where(is_own, rows, 0).sum(0).astype(rows.dtype))


def start_copies(
    learner: Learner, copies: PyTree, problem: Problem, key: PRNGKeyArray, representations: Array
) -> PyTree:
    """The states of a copy for each of these representations, as a task begins.

    `copies` are their states after the last task, or None before the first.
    """
    own, keys = within_problem(problem), jax.vmap(nth_key, (None, 0))(key, representations)
    if copies is None:
        return for_each_copy(lambda key: learner.init(own, key), keys)
    return for_each_copy(lambda copy, key: learner.end_task(copy, own, key), copies, keys)


def play_copies(learner: Learner, copies: PyTree, round: Round, representations: Array) -> PyTree:
    """The copies' next states and their weights."""
    return for_each_copy(
        lambda copy, own: learner.play(copy, within_round(round, own)), copies, representations
    )


class Computed(NamedTuple):
    """Each representation's loss, and a bound on what rounding may have done to it."""

    loss: Float[Array, " G"]
    error: Float[Array, " G"]

    @classmethod
    def in_round(cls, feedback: Feedback) -> "Computed":
        # The weights of equal learners drift apart by far more than one sum's rounding error.
        spread = (feedback.play.within * abs(feedback.regret)).sum(-1)
        return cls(feedback.incurred, rounding(feedback.incurred, 8) + rounding(spread, 256))


class WithinState(NamedTuple):
    """The copies' states, and the task's totals for each kind of meta loss."""

    copies: PyTree
    # Task totals are kept relative to one loss of each round, so that close ones stay apart.
    reference: Sum
    totals: dict[str, Sum]
    length: Int32[Array, ""]

    @classmethod
    def start(cls, copies: PyTree, problem: Problem, kinds: tuple[str, ...]) -> "WithinState":
        shape = problem.space.loss_shape
        totals = {kind: Sum.zeros(shape if kind == "erm" else shape[0]) for kind in kinds}
        return cls(copies, Sum.zeros(), totals, jnp.zeros((), jnp.int32))

    def add(self, feedback: Feedback) -> "WithinState":
        # No one hypothesis or representation with a huge loss holds both corners.
        first, last = feedback.loss[0, 0], feedback.loss[-1, -1]
        reference = jnp.where(abs(first) < abs(last), first, last)
        terms = {"erm": feedback.loss, "online": feedback.incurred}
        totals = {kind: total + (terms[kind] - reference) for kind, total in self.totals.items()}
        return WithinState(self.copies, self.reference + reference, totals, self.length + 1)

    def task_losses(self, problem: Problem) -> dict[str, Computed]:
        """Each representation's loss on the task, for each kind of meta loss."""

        # An estimator knows no longest task, so there each is measured by its own length.
        rounds = self.length if problem.num_rounds is None else problem.num_rounds
        # A common loss for the rounds that a task lacks makes it count in proportion to its length.
        missing = (rounds - self.length).astype(float)
        common = self.reference.value + missing * jnp.clip(0.0, *problem.loss_range)

        def mean(kind: str, totals: Array) -> Computed:
            total = totals.min(-1) if kind == "erm" else totals
            error = rounding(common, 8) + rounding(total, 32)
            return Computed((common + total) / rounds, error / rounds)

        return {kind: mean(kind, totals.value) for kind, totals in self.totals.items()}


class WithinLevel(Learner):
    """A copy of one learner for each representation. Its plays have no meta weights."""

    learner: Learner
    meta_losses: tuple[str, ...] = eqx.field(static=True)
    spaces = (JointSimplex,)

    def _start(self, copies: PyTree, problem: Problem, key: PRNGKeyArray) -> WithinState:
        everyone = jnp.arange(problem.space.loss_shape[0])
        copies = start_copies(self.learner, copies, problem, key, everyone)
        return WithinState.start(copies, problem, self.meta_losses)

    def init(self, problem: Problem, key: PRNGKeyArray) -> WithinState:
        return self._start(None, problem, key)

    def end_task(self, state: WithinState, problem: Problem, key: PRNGKeyArray) -> WithinState:
        return self._start(state.copies, problem, key)

    def play(self, state: WithinState, round: Round) -> tuple[WithinState, JointPlay]:
        count = jax.tree.leaves(state.totals)[0].shape[0]
        copies, weights = play_copies(self.learner, state.copies, round, jnp.arange(count))
        return state._replace(copies=copies), JointPlay(None, weights)

    def update(self, state: WithinState, feedback: Feedback) -> WithinState:
        def update_one(copy: PyTree, representation: Array, rows: dict[str, Array]) -> PyTree:
            round = within_round(feedback.round, representation)
            return self.learner.update(copy, Feedback(round=round, label=feedback.label, **rows))

        rows = {name: getattr(feedback, name) for name in ("loss", "incurred", "regret")}
        rows["play"] = feedback.play.within
        copies = for_each_copy(update_one, state.copies, jnp.arange(len(feedback.loss)), rows)
        return state._replace(copies=copies).add(feedback)

    def task_losses(self, state: WithinState, problem: Problem) -> dict[str, Computed]:
        return state.task_losses(problem)


def _keep_a_round(old: Parts) -> Parts:
    """The state held only the generator of the meta learner's round."""
    if "stream.high" not in old:
        return old
    new = dict(old)
    for word in ("high", "low"):
        new[f"round._stream.{word}"] = new.pop(f"stream.{word}")
    return new | {"round.index": old["updates"], "round.task": np.zeros_like(old["updates"])}


@revised(_keep_a_round)
class MetaState(NamedTuple):
    learner: PyTree
    updates: Int32[Array, ""]
    # With task updates: the weights of the current task, and the round in which they were played.
    weights: Float[Array, " G"] | None
    round: Round | None


class MetaLevel(eqx.Module):
    """A learner over representations, fed once a task or once a round."""

    learner: Learner
    meta_loss: str = eqx.field(static=True)
    meta_update: str = eqx.field(static=True)

    @property
    def is_fixed_within_tasks(self) -> bool:
        return self.meta_update == "task"

    def _round(self, state: MetaState, round: Round) -> Round:
        awake, context = None if round.awake is None else round.awake.any(-1), round.context
        # A learner that follows `envs.Branching` is given the representations' tree as its own.
        follows = any(hasattr(part, "_follows_experts") for part in parts_of(self.learner))
        if follows and isinstance(context, dict):
            context = context | {"experts": context.get("representations")}
        round = round.fork(2**31)
        return round.replace(index=state.updates, awake=awake, hint=None, context=context)

    def _plan_task(self, learner_state: PyTree, updates: Array, round: Round) -> MetaState:
        round = round.replace(index=updates)
        learner_state, weights = self.learner.play(learner_state, round)
        return MetaState(learner_state, updates, weights, round)

    def init(self, problem: Problem, key: PRNGKeyArray) -> MetaState:
        draws, updates = Round.from_key(key).fork(0), jnp.zeros((), jnp.int32)
        learner_state = self.learner.init(meta_problem(problem, self.meta_update), draws.key)
        if self.is_fixed_within_tasks:
            return self._plan_task(learner_state, updates, draws.fork(0).replace(task=updates))
        return MetaState(learner_state, updates, None, None)

    def play(self, state: MetaState, round: Round) -> tuple[MetaState, Float[Array, " G"]]:
        if state.weights is not None:
            return state, state.weights
        learner_state, weights = self.learner.play(state.learner, self._round(state, round))
        return state._replace(learner=learner_state), weights

    def _update(self, state: MetaState, weights: Array, losses: Computed, round: Round) -> PyTree:
        loss = merge_ties(*losses, weights) if self.learner.sensitive_to_ties else losses.loss
        feedback = Feedback.from_weights(play=weights, loss=loss, round=round)
        return self.learner.update(state.learner, feedback)

    def after_round(self, state: MetaState, play: Array, loss: Computed, round: Round) -> MetaState:
        if self.is_fixed_within_tasks:
            return state
        learner_state = self._update(state, play, loss, self._round(state, round))
        return MetaState(learner_state, state.updates + 1, None, None)

    def after_task(self, state: MetaState, task_losses: dict[str, Computed]) -> MetaState:
        if state.weights is None or state.round is None:
            return state
        learner_state = self._update(state, state.weights, task_losses[self.meta_loss], state.round)
        return self._plan_task(learner_state, state.updates + 1, state.round)


class _State(NamedTuple):
    meta: PyTree
    within: WithinState


class TwoLevel(Learner):
    """A learner made of a meta level and a within-task level that never reads it."""

    spaces = (JointSimplex,)

    @abc.abstractmethod
    def _levels(self) -> tuple[PyTree, WithinLevel]:
        """The meta level and the within-task level."""

    @property
    def _stages(self) -> tuple[PyTree, WithinLevel] | None:
        meta, within = self._levels()
        # A subclass may change any method, and so may a learner that remembers earlier tasks.
        restarts = type(within.learner).end_task is Learner.end_task
        return (meta, within) if is_ours(self) and restarts and meta.is_fixed_within_tasks else None

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        meta, within = self._levels()
        return _State(meta.init(problem, key), within.init(problem, key))

    def play(self, state: _State, round: Round) -> tuple[_State, JointPlay]:
        meta, within = self._levels()
        meta_state, weights = meta.play(state.meta, round)
        within_state, play = within.play(state.within, round)
        return _State(meta_state, within_state), JointPlay(weights, play.within)

    def update(self, state: _State, feedback: Feedback) -> _State:
        meta, within = self._levels()
        losses = Computed.in_round(feedback)
        meta_state = meta.after_round(state.meta, feedback.play.meta, losses, feedback.round)
        return _State(meta_state, within.update(state.within, feedback))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        meta, within = self._levels()
        meta_state = meta.after_task(state.meta, within.task_losses(state.within, problem))
        return _State(meta_state, within.end_task(state.within, problem, key))


class Lifelong(TwoLevel):
    """A meta learner over representations, above one within-task learner for each of them.

    The play is a `JointPlay`. The within-task learners restart on each task; the meta learner
    never does. A task's loss is divided by the longest task's length, so that tasks count in
    proportion to their lengths, as they do in the regret.

    Args:
        meta: any learner over experts with full feedback.
        within: likewise.
        meta_loss: what the meta learner is fed. `"erm"` is the mean loss of each representation's
            best hypothesis in hindsight, and `"online"` the loss of its within-task learner.
            The default is `"erm"` for task updates and `"online"` for round updates.
        meta_update: `"task"` or `"round"`.

    >>> import jaxll
    >>> from jaxll.learners import DecreasingHedge, Lifelong, Squint
    >>> Lifelong(DecreasingHedge(), Squint(), meta_update="round").meta_loss
    'online'
    """

    meta: Learner
    within: Learner
    meta_loss: str = eqx.field(static=True)
    meta_update: str = eqx.field(static=True)

    def __init__(
        self,
        meta: Learner,
        within: Learner,
        *,
        meta_loss: str | None = None,
        meta_update: str = "task",
    ) -> None:
        self.meta, self.within = as_learner("meta", meta), as_learner("within", within)
        self.meta_update = as_choice("meta_update", meta_update, ("task", "round"))
        if meta_loss is None:
            meta_loss = "erm" if meta_update == "task" else "online"
        self.meta_loss = as_choice("meta_loss", meta_loss, ("erm", "online"))
        if (meta_loss, meta_update) == ("erm", "round"):
            raise ValueError(
                "meta_loss='erm' is known only when a task ends, so it needs meta_update='task'"
            )

    @property
    def randomized(self) -> bool:
        return self.meta.randomized or self.within.randomized

    def _levels(self) -> tuple[MetaLevel, WithinLevel]:
        meta = MetaLevel(self.meta, self.meta_loss, self.meta_update)
        return meta, WithinLevel(self.within, (self.meta_loss,))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        check_inner(self, self.meta, meta_problem(problem, self.meta_update))
        check_inner(self, self.within, within_problem(problem))
