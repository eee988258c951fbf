"""The learner's side of a round, cut in two where the losses come."""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray, PyTree

from jaxll._core.blame import author, naming_the_line
from jaxll._core.checks import as_pair
from jaxll._core.learner import Learner
from jaxll._core.metric import Step, draw
from jaxll._core.records import Feedback, Outcome, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Play, Score
from jaxll._core.streams import Stream
from jaxll._core.sums import select, settle
from jaxll._game.faults import Code, check_play, has_signs
from jaxll._game.shapes import check_kept, fit

# The families of a seed's streams. Changing one would change users' draws.
ENV_INIT, _LEARNER_INIT, ENV, _LEARNER, _SAMPLER, TASK_START = range(6)


class Move(NamedTuple):
    """A play that awaits its losses."""

    state: PyTree
    round: Round  # the learner's own
    play: Play
    chosen: Bool[Array, "*loss"] | None  # a bandit's arm
    fault: Code


@dataclasses.dataclass(frozen=True)
class Player:
    learner: Learner
    problem: Problem  # as the learner is told it
    seed: Stream
    call: Callable[..., PyTree] = operator.call  # calls each method that may draw

    def key(self, task: ArrayLike) -> PRNGKeyArray:
        return self.seed.fold(0, family=_LEARNER_INIT).key(task)

    @naming_the_line()
    def init(self, task: ArrayLike = 0) -> PyTree:
        return self.learner.init(self.problem, self.key(task))

    @naming_the_line()
    def end_task(self, state: PyTree, task: Array) -> PyTree:
        ended = self.learner.end_task(state, self.problem, self.key(task + 1))
        check_kept(author(self.learner, Learner), ended, state)
        return settle(fit(ended, state))

    @naming_the_line()
    def move(self, state: PyTree, revealed: Round, *, index: Array, task: Array) -> Move:
        """Play, with `index` and `task` as the learner counts them."""
        space, awake = self.problem.space, revealed.awake
        # The learner gets its own stream, so it cannot foresee the environment's draws.
        round = self._round(_LEARNER, index, task)
        round = round.replace(awake=awake, hint=revealed.hint, context=revealed.context)
        state, play = self._as_move(self.call(type(self.learner).play, self.learner, state, round))
        fault = check_play(space, play, awake)
        if awake is not None:
            # A bad play stays as it was made, for the error to show.
            play = select(fault == 0, space.restrict(play, awake), play)
        is_bandit = self.learner.feedback == "bandit"
        chosen = draw(space, play, self._round(_SAMPLER, index, task)) if is_bandit else None
        return Move(state, round, play, chosen, fault)

    @naming_the_line()
    def learn(self, before: PyTree, move: Move, outcome: Outcome, revealed: Round) -> Step:
        """Update the learner, whose state was `before` it moved. The step has its next one."""
        space, play, round = self.problem.space, move.play, move.round
        score = outcome.score(space, play, round.awake)
        incurred: PyTree = score.incurred
        if isinstance(play, JointPlay):
            incurred = None if play.meta is None else (play.meta * score.incurred).sum()
        state = self.learner.update(move.state, self.feedback(move, outcome, score))
        check_kept(author(self.learner, Learner), before, state)
        return Step(
            round=revealed,
            play=play,
            outcome=outcome,
            incurred=incurred,
            state=state,
            space=space,
            _sampler=self._round(_SAMPLER, round.index, round.task),
        )

    def feedback(self, move: Move, outcome: Outcome, score: Score) -> Feedback:
        """Return what the learner may see of a round."""
        space, round = self.problem.space, move.round
        seen = {"play": move.play, "round": round._restarted(), "label": outcome.label}
        if has_signs(space, outcome.label):
            seen["label"] = jnp.where(outcome.label == 0, -1, outcome.label * 1)
        if outcome.compared is not None:
            # Of a convex loss it is told the linear one, as on any ball.
            outcome = outcome.replace(incurred=None, compared=None)
            score = space.score(move.play, outcome.loss)
        if outcome.shown is not None:
            is_per_expert = space.is_distribution and outcome.shown.shape == space.loss_shape
            if outcome.incurred is not None and not is_per_expert:
                # A gradient, say: the play cannot be scored on it.
                return Feedback(loss=outcome.shown, incurred=outcome.incurred, **seen)
            score = space.score(move.play, outcome.shown, round.awake)
        if move.chosen is not None:
            loss = jnp.where(move.chosen, score.loss, 0)
            return Feedback(loss=loss, incurred=loss.sum(), chosen=move.chosen, **seen)
        regret = score.regret if space.is_distribution else None
        return Feedback(loss=score.loss, incurred=score.incurred, regret=regret, **seen)

    def _round(self, family: int, index: Array, task: Array) -> Round:
        return Round(index=index, task=task, _stream=self.seed.fold(task, family=family))

    def _as_move(self, answer: object) -> tuple[PyTree, Play]:
        """Check the form of what `play` returned."""
        name, shape = f"{author(self.learner, Learner)}.play", self.problem.space.play_shape
        state, play = as_pair(name, "(state, play)", answer)
        is_joint, parts = isinstance(self.problem.space, JointSimplex), [(play, shape)]
        if isinstance(play, JointPlay):
            parts = [(play.within, shape)]
            if play.meta is not None:  # a staged run's tasks are played before their meta weights
                parts.append((play.meta, shape[:1]))
        fits = all(eqx.is_array_like(part) and jnp.shape(part) == own for part, own in parts)
        if isinstance(play, JointPlay) != is_joint or not fits:
            kind = "a JointPlay with within weights" if is_joint else "an array"
            raise ValueError(
                f"{name} must return (state, play), where play is {kind} of shape {list(shape)}; "
                f"got {jax.tree.map(jnp.shape, play)}"
            )
        return state, jax.tree.map(lambda weights: jnp.asarray(weights, float), play)
