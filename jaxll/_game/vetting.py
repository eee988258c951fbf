"""The checks of a user's own learner that one traced round can settle."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxll._core.blame import UntraceableError, author
from jaxll._core.checks import is_stepped, is_traced
from jaxll._core.dataflow import Flow
from jaxll._core.inspection import (
    KEY,
    STREAM,
    Traced,
    blank_stream,
    check_draws,
    check_loops,
    line_of,
    used_draws,
    values_in,
)
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze, is_built_in, is_ours, parts_of, thaw
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointSimplex, Simplex
from jaxll._core.streams import Stream
from jaxll._game.player import Player
from jaxll._game.shapes import check_kept


def vet_step(player: Player, revealed: Round, outcome: Outcome) -> None:
    """For a caller's own loop: when it is traced, or else in its first round."""
    if is_traced(revealed.index):
        vet_learner(player.learner, player.problem, revealed, outcome)
    elif not is_built_in(player.learner) and int(revealed.index) == int(revealed.task) == 0:
        with contextlib.suppress(UntraceableError):  # nothing is compiled here
            vet_learner(player.learner, player.problem, revealed, outcome)


def vet_learner(learner: Learner, problem: Problem, revealed: Round, outcome: Outcome) -> None:
    """Refuse code that cannot be traced, is not pure, or repeats a draw. Only shapes are read."""
    if is_built_in(learner) or is_stepped():
        return
    try:
        _vet(learner, problem, revealed, outcome)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        if isinstance(error, UntraceableError) or not is_ours(learner):
            raise
        # A wrapper of ours trips over a mistake far from its cause, which shows without it.
        cause = _fault_of_a_part(learner, problem, revealed)
        if cause is None:
            raise
        raise cause from None


def _vet(learner: Learner, problem: Problem, revealed: Round, outcome: Outcome) -> None:
    name = author(learner, Learner)

    def one_round(
        learner: Learner, start: Stream, seed: Stream, clock: tuple[Array, Array], seen: PyTree
    ) -> tuple[PyTree, ...]:
        player, (revealed, outcome) = Player(thaw(learner), problem, start), seen
        state, playing = player.init(), dataclasses.replace(player, seed=seed)
        move = playing.move(state, revealed, index=clock[0], task=clock[1])
        later = playing.learn(move, outcome, revealed).state
        check_kept(f"{name}'s state", state, later, is_loose=True)
        return state, (move.state, move.play), later, player.end_task(later, clock[1])

    traced = Traced.of(
        one_round,
        name,
        learner,
        learner=freeze(learner, shapes_only=True),
        start=blank_stream(),
        seed=blank_stream(),
        clock=(jax.ShapeDtypeStruct((), jnp.int32),) * 2,
        seen=(revealed, outcome),
    )
    begun, played, later, _ = traced.follow(flow := Flow(), start=(KEY,), seed=(STREAM,))
    if sum(isinstance(part, Learner) for part in parts_of(learner)) == 1:
        # A wrapper may rightly start all its copies from one key.
        # So may a loop over a key that never advances, as for fixed random features.
        pairs = zip(values_in(begun), values_in(later), strict=False)
        advances = any(old != new and new.sources == {KEY} for old, new in pairs)
        check_loops(name, used_draws(flow, (played, later) if advances else begun, KEY))
    in_play = used_draws(flow, played)
    in_update = {p: draw for p, draw in used_draws(flow, later).items() if p not in in_play}
    check_draws(f"{name}.play", flow, in_play)
    check_draws(f"{name}.update", flow, in_update)
    # `feedback.round` is there to repeat a draw of `play`. Any other use of its bits is a slip.
    for draw in in_update.values():
        earlier = [other for other in in_play.values() if other.address == draw.address]
        if earlier and all(other.form != draw.form for other in earlier):
            raise ValueError(
                f"{name}.update makes a new draw from the random numbers that play has used. "
                "feedback.round repeats the draws of play; for fresh ones, use "
                f"feedback.round.fork(1){line_of(earlier[0], draw)}"
            )


def _fault_of_a_part(learner: Learner, problem: Problem, revealed: Round) -> ValueError | None:
    """The error that one of the user's learners inside it gives alone, on a problem that fits."""
    for part in parts_of(learner):
        if not isinstance(part, Learner) or is_ours(part):
            continue
        space = problem.space
        if isinstance(space, JointSimplex) and JointSimplex not in part.spaces:
            space = Simplex(space.loss_shape[part is not getattr(learner, "meta", None)])
        seen = Round(index=0, context=revealed.context), Outcome(loss=jnp.zeros(space.loss_shape))
        try:
            _vet(part, problem.replace(space=space, sleeping=False), *seen)
        except ValueError as error:
            if str(error).startswith(type(part).__name__):
                return error
        except (TypeError, AttributeError, IndexError):
            continue  # it may need what only the wrapper gives it
    return None
