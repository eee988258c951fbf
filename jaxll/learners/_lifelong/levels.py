"""The two levels of a lifelong learner, kept apart so that the engine can stage or share them."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._archive.migrations import Parts, revised
from jaxll._core.copies import for_each_copy
from jaxll._core.learner import Learner
from jaxll._core.leaves import parts_of
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Simplex
from jaxll._core.sums import Sum
from jaxll.learners._experts.ties import merge_ties, rounding
from jaxll.learners._experts.wrapping import nth_key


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


def meta_round(learner: Learner, round: Round) -> Round:
    """A learner that follows `envs.Branching` is given the representations' tree as its own."""
    follows = any(hasattr(part, "_follows_experts") for part in parts_of(learner))
    if not (follows and isinstance(round.context, dict)):
        return round
    return round.replace(context=round.context | {"experts": round.context.get("representations")})


class Computed(NamedTuple):
    """Each representation's loss, and a bound on what rounding may have done to it."""

    loss: Float[Array, " G"]
    error: Float[Array, " G"]

    @classmethod
    def in_round(cls, feedback: Feedback) -> "Computed":
        # The weights of equal learners drift apart by far more than one sum's rounding error.
        spread = (feedback.play.within * abs(feedback.regret)).sum(-1)
        return cls(feedback.incurred, rounding(feedback.incurred, 8) + rounding(spread, 256))


def split_key(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    return jax.vmap(nth_key, (None, 0))(key, jnp.arange(count))


class WithinState(NamedTuple):
    copies: PyTree
    # Task totals are kept relative to one loss of each round, so that close ones stay apart.
    reference: Sum
    totals: dict[str, Sum]
    length: Int32[Array, ""]


class WithinLevel(Learner):
    """A copy of one learner for each representation. Its plays have no meta weights."""

    learner: Learner
    meta_losses: tuple[str, ...] = eqx.field(static=True)
    spaces = (JointSimplex,)

    def _start(self, copies: PyTree, problem: Problem) -> WithinState:
        shapes = {"erm": problem.space.loss_shape, "online": problem.space.loss_shape[:1]}
        totals = {kind: Sum.zeros(shapes[kind]) for kind in self.meta_losses}
        return WithinState(copies, Sum.zeros(), totals, jnp.zeros((), jnp.int32))

    def init(self, problem: Problem, key: PRNGKeyArray) -> WithinState:
        own, keys = within_problem(problem), split_key(key, problem.space.loss_shape[0])
        return self._start(for_each_copy(lambda key: self.learner.init(own, key), keys), problem)

    def end_task(self, state: WithinState, problem: Problem, key: PRNGKeyArray) -> WithinState:
        def end_one(copy: PyTree, key: PRNGKeyArray) -> PyTree:
            return self.learner.end_task(copy, within_problem(problem), key)

        keys = split_key(key, problem.space.loss_shape[0])
        return self._start(for_each_copy(end_one, state.copies, keys), problem)

    def play(self, state: WithinState, round: Round) -> tuple[WithinState, JointPlay]:
        def play_one(copy: PyTree, representation: Array) -> tuple[PyTree, Array]:
            return self.learner.play(copy, within_round(round, representation))

        count = jax.tree.leaves(state.totals)[0].shape[0]
        copies, weights = for_each_copy(play_one, state.copies, jnp.arange(count))
        return state._replace(copies=copies), JointPlay(None, weights)

    def update(self, state: WithinState, feedback: Feedback) -> WithinState:
        def update_one(copy: PyTree, representation: Array, rows: dict[str, Array]) -> PyTree:
            round = within_round(feedback.round, representation)
            return self.learner.update(copy, Feedback(round=round, label=feedback.label, **rows))

        rows = {name: getattr(feedback, name) for name in ("loss", "incurred", "regret")}
        rows["play"] = feedback.play.within
        copies = for_each_copy(update_one, state.copies, jnp.arange(len(feedback.loss)), rows)
        # No one hypothesis or representation with a huge loss holds both corners.
        first, last = feedback.loss[0, 0], feedback.loss[-1, -1]
        reference = jnp.where(abs(first) < abs(last), first, last)
        terms = {"erm": feedback.loss, "online": feedback.incurred}
        totals = {kind: total + (terms[kind] - reference) for kind, total in state.totals.items()}
        return WithinState(copies, state.reference + reference, totals, state.length + 1)

    def task_losses(self, state: WithinState, problem: Problem) -> dict[str, Computed]:
        """Each representation's loss on the task, for each kind of meta loss."""
        # An estimator knows no longest task, so there each is measured by its own length.
        rounds = state.length if problem.num_rounds is None else problem.num_rounds
        # A common loss for the rounds that a task lacks makes it count in proportion to its length.
        missing = (rounds - state.length).astype(float)
        common = state.reference.value + missing * jnp.clip(0.0, *problem.loss_range)

        def mean(total: Array) -> Computed:
            error = rounding(common, 8) + rounding(total, 32)
            return Computed((common + total) / rounds, error / rounds)

        return {
            kind: mean(total.value.min(-1) if kind == "erm" else total.value)
            for kind, total in state.totals.items()
        }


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
    def meta_losses(self) -> tuple[str, ...]:
        return (self.meta_loss,)

    @property
    def is_fixed_within_tasks(self) -> bool:
        return self.meta_update == "task"

    def _round(self, state: MetaState, round: Round) -> Round:
        awake = None if round.awake is None else round.awake.any(-1)
        round = round.fork(2**31).replace(index=state.updates, awake=awake, hint=None)
        return meta_round(self.learner, round)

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

    def _feedback(self, weights: Array, computed: Computed, round: Round) -> Feedback:
        loss = merge_ties(*computed, weights) if self.learner.sensitive_to_ties else computed.loss
        return Feedback.from_weights(play=weights, loss=loss, round=round)

    def after_round(
        self, state: MetaState, weights: Array, loss: Computed, round: Round
    ) -> MetaState:
        if self.is_fixed_within_tasks:
            return state
        feedback = self._feedback(weights, loss, self._round(state, round))
        return MetaState(
            self.learner.update(state.learner, feedback), state.updates + 1, None, None
        )

    def after_task(self, state: MetaState, task_losses: dict[str, Computed]) -> MetaState:
        if state.weights is None or state.round is None:
            return state
        feedback = self._feedback(state.weights, task_losses[self.meta_loss], state.round)
        learner_state = self.learner.update(state.learner, feedback)
        return self._plan_task(learner_state, state.updates + 1, state.round)
