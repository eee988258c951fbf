"""The checks of a user's own learner that one traced round can settle."""

import contextlib

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from jaxll._core.blame import UntraceableError, author
from jaxll._core.checks import is_stepped
from jaxll._core.inspection import KEY, STREAM, Traced, check_loops, line
from jaxll._core.learner import Learner
from jaxll._core.leaves import is_built_in, is_ours, parts_of, users_parts
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointSimplex, Simplex
from jaxll._game.player import Player

_SLIPS = (TypeError, AttributeError, IndexError)


def vet_learner(learner: Learner, problem: Problem, revealed: Round, outcome: Outcome) -> None:
    """Refuse code that cannot be traced, is not pure, or repeats a draw. Only shapes are read."""
    if is_built_in(learner) or is_stepped():
        return
    try:
        _vet(learner, problem, revealed, outcome)
    except (ValueError, *_SLIPS) as error:
        # A wrapper of ours trips over a mistake far from its cause, which shows without it.
        if is_ours(learner) and not isinstance(error, UntraceableError):
            for part in users_parts(learner, Learner):
                _vet_alone(part, problem, revealed, is_meta=part is getattr(learner, "meta", None))
        raise


def _vet_alone(part: Learner, problem: Problem, revealed: Round, *, is_meta: bool) -> None:
    """Raise the error that names a wrapped learner, if it has one on a problem that fits it."""
    space = problem.space
    if isinstance(space, JointSimplex) and JointSimplex not in part.spaces:
        space = Simplex(space.num_representations if is_meta else space.num_hypotheses)
    seen = Round(index=0, context=revealed.context), Outcome(loss=jnp.zeros(space.loss_shape))
    try:
        with contextlib.suppress(*_SLIPS):  # it may need what only the wrapper gives it
            _vet(part, problem.replace(space=space, sleeping=False), *seen)
    except ValueError as error:
        if str(error).startswith(type(part).__name__):
            raise error from None


def _vet(learner: Learner, problem: Problem, revealed: Round, outcome: Outcome) -> None:
    def one_round(learner: Learner, round: Round, key: PRNGKeyArray, seen: PyTree) -> PyTree:
        state, player = learner.init(problem, key), Player(learner, problem, round._draws)
        move = player.move(state, seen[0], index=round.index, task=round.task)
        later = player.learn(state, move, seen[1], seen[0]).state
        return state, (move.state, move.play), later, learner.end_task(later, problem, key)

    name = author(learner, Learner)
    traced = Traced(name, learner, one_round, seen=(revealed, outcome))
    begun, played, later, _ = traced.results
    if sum(isinstance(part, Learner) for part in parts_of(learner)) == 1:
        # A wrapper may rightly start all its copies from one key.
        # So may a loop over a key that never advances, as for fixed random features.
        pairs = zip(jax.tree.leaves(begun), jax.tree.leaves(later), strict=False)
        moved = [new.sources for old, new in pairs if old != new and KEY in new.sources]
        advances = any(own.isdisjoint({STREAM, *traced.flow.draws}) for own in moved)
        check_loops(name, traced.draws(KEY, (played, later) if advances else [begun]))
    in_play = traced.draws(STREAM, played)
    in_update = {p: draw for p, draw in traced.draws(STREAM, [later]).items() if p not in in_play}
    traced.check_draws(f"{name}.play", in_play)
    traced.check_draws(f"{name}.update", in_update)
    # `feedback.round` is there to repeat a draw of `play`. Any other use of its bits is a slip.
    for draw in in_update.values():
        earlier = [one for one in in_play.values() if one.address.number == draw.address.number]
        if earlier and all(other.form != draw.form for other in earlier):
            raise ValueError(
                f"{name}.update makes a new draw from the random numbers that play has used. "
                "feedback.round repeats the draws of play; for fresh ones, use "
                f"feedback.round.fork(1){line(earlier[0])}{line(draw)}"
            )
