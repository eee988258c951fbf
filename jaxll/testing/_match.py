"""A learner against an environment in a plain scan.

The engine stops at a bad play or loss. This keeps no accounts and lets them through, to be shown.
"""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.checks import as_pair
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Outcome, Problem, Round
from jaxll._core.sampling import sample
from jaxll._core.spaces import JointPlay, JointSimplex, Predictions, Space
from jaxll._core.sums import select, settle
from jaxll.testing._verdict import require

_ENV_INIT, _LEARNER_INIT, _TASK_START, _ENV, _LEARNER, _SAMPLER = range(6)


class States(NamedTuple):
    learner: PyTree
    env: PyTree


class Turn(NamedTuple):
    play: Array | JointPlay
    outcome: Outcome
    awake: Array | None


def problem_of(env: Environment, num_rounds: int, num_tasks: int) -> Problem:
    return Problem(
        space=env.space,
        num_rounds=num_rounds,
        num_tasks=num_tasks,
        loss_range=env.shown_range,
        loss_scale=env.loss_scale,
        feedback=env.feedback,
        oblivious=env.oblivious,
    )


@dataclasses.dataclass(frozen=True)
class Match:
    learner: Learner
    env: Environment
    problem: Problem
    key: PRNGKeyArray

    def turns(self) -> Turn:
        """Every round's turn, `[K, n, ...]`. Those past the end of a short task mean nothing."""
        tasks, rounds = self.problem.num_tasks, self.problem.num_rounds
        first = States(
            self.learner.init(self.problem, self._round(_LEARNER_INIT, 0, 0).key),
            self.env.init(self.problem, self._round(_ENV_INIT, 0, 0).key),
        )
        zero = jnp.zeros((), jnp.int32)
        shapes, _ = jax.eval_shape(lambda: self._play(self._start_task(first, zero), zero, zero))

        def learner_state(states: States) -> PyTree:
            return _kept(self.learner, states.learner, shapes.learner)

        def kept(states: States) -> States:
            return States(learner_state(states), _kept(self.env, states.env, shapes.env))

        def between_tasks(states: States) -> States:
            is_carried = not self.env.independent_tasks
            return kept(states) if is_carried else States(learner_state(states), None)

        def one_task(states: States, task: Array) -> tuple[States, Turn]:
            def one_round(states: States, index: Array) -> tuple[States, Turn]:
                later, turn = self._play(states, task, index)
                if self.env.task_lengths is None:
                    return kept(later), turn
                is_real = index < jnp.asarray(self.env.task_lengths)[task]
                return select(is_real, kept(later), states), turn

            if self.env.independent_tasks:
                states = states._replace(env=first.env)
            states = kept(self._start_task(states, task))
            states, turns = lax.scan(one_round, states, jnp.arange(rounds, dtype=jnp.int32))
            key = self._round(_LEARNER_INIT, task + 1, 0).key
            learner = self.learner.end_task(states.learner, self.problem, key)
            return between_tasks(states._replace(learner=learner)), turns

        return lax.scan(one_task, between_tasks(first), jnp.arange(tasks, dtype=jnp.int32))[1]

    def _round(self, party: int, task: Array | int, index: Array | int) -> Round:
        drawn = Round.from_key(self.key).fork(party).fork(task)
        return drawn.replace(task=jnp.asarray(task, jnp.int32), index=jnp.asarray(index, jnp.int32))

    def _start_task(self, states: States, task: Array) -> States:
        first = self._round(_TASK_START, task, 0)
        return states._replace(env=self.env.start_task(states.env, first))

    def _play(self, states: States, task: Array, index: Array) -> tuple[States, Turn]:
        learner, env, space = self.learner, self.env, self.problem.space
        revealed = env.reveal(states.env, self._round(_ENV, task, index))
        require(isinstance(revealed, Round), "reveal must return a Round, as round.replace does")
        awake = _like_loss("awake", revealed.awake, space, bool)

        def round_of(party: int) -> Round:
            seen = {"awake": awake, "hint": revealed.hint, "context": revealed.context}
            return self._round(party, task, index).replace(**seen)

        answer = learner.play(states.learner, round_of(_LEARNER))
        learner_state, play = as_pair(f"{type(learner).__name__}.play", "(state, play)", answer)
        play = _as_play(play, space)
        play = play if awake is None else space.restrict(play, awake)
        answer = env.step(states.env, round_of(_ENV), play)
        env_state, outcome = as_pair(
            f"{type(env).__name__}.step", "(state, jaxll.Outcome(loss=...))", answer
        )
        turn = Turn(play, _as_outcome(outcome, space), awake)
        feedback = self._feedback(turn, round_of(_LEARNER), round_of(_SAMPLER))
        return settle(States(learner.update(learner_state, feedback), env_state)), turn

    def _feedback(self, turn: Turn, round: Round, sampler: Round) -> Feedback:
        space, (play, outcome, awake) = self.problem.space, turn
        shown = outcome.loss if outcome.shown is None else outcome.shown
        told = Feedback(
            loss=shown, play=play, round=round, incurred=outcome.incurred, label=outcome.label
        )
        if outcome.incurred is not None and outcome.compared is None:
            return told
        loss, incurred, regret = space.score(play, shown, awake)
        if self.learner.feedback == "bandit":
            chosen = sample(space.probabilities(play).ravel(), sampler.uniform())
            chosen = chosen.reshape(loss.shape)
            loss = jnp.where(chosen, loss, 0)
            return told.replace(loss=loss, incurred=loss.sum(), chosen=chosen)
        return told.replace(
            loss=loss, incurred=incurred, regret=regret if space.is_distribution else None
        )


def _kept(author: Learner | Environment, state: PyTree, shapes: PyTree) -> PyTree:
    """A state in the shapes that a round gives it. It may start as a plain 0."""
    note = {"custom_message": f"{type(author).__name__}'s state must keep its structure and shapes"}
    chex.assert_trees_all_equal_structs(state, shapes, **note)

    def widen(leaf: Array, later: jax.ShapeDtypeStruct) -> Array:
        chex.assert_is_broadcastable(jnp.shape(leaf), later.shape, **note)
        return jnp.full(later.shape, leaf, later.dtype)

    return jax.tree.map(widen, state, shapes)


def _shaped(name: str, value: Array, shape: tuple[int, ...], dtype: type = float) -> Array:
    value = jnp.asarray(value, dtype)
    chex.assert_shape(value, shape, custom_message=f"{name} must have the shape {list(shape)}")
    return value


def _like_loss(name: str, value: Array | None, space: Space, dtype: type = float) -> Array | None:
    return None if value is None else _shaped(f"`{name}`", value, space.loss_shape, dtype)


def _as_play(play: Array | JointPlay, space: Space) -> Array | JointPlay:
    is_joint = isinstance(space, JointSimplex)
    kind = "a JointPlay" if is_joint else "an array"
    require(isinstance(play, JointPlay) == is_joint, f"a play in {space} must be {kind}")
    if not isinstance(play, JointPlay):
        return _shaped("a play", play, space.play_shape)
    meta = _shaped("a play's `meta`", play.meta, space.play_shape[:1])
    return JointPlay(meta, _shaped("a play's `within`", play.within, space.play_shape))


def _as_outcome(outcome: Outcome, space: Space) -> Outcome:
    require(isinstance(outcome, Outcome), "step must put its loss in a jaxll.Outcome")
    names = ["loss", "mean"]
    if outcome.incurred is None:
        require(not isinstance(space, Predictions), f"in {space}, Outcome.incurred must be set")
        names.append("shown")
    else:
        outcome = outcome.replace(incurred=_shaped("`incurred`", outcome.incurred, ()))
    return outcome.replace(**{n: _like_loss(n, getattr(outcome, n), space) for n in names})
