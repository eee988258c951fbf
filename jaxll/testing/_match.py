"""A learner against an environment in a plain scan.

The engine stops at a bad play or loss. This keeps no accounts and lets them through, to be shown.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.records import Outcome
from jaxll._core.spaces import Play
from jaxll._core.streams import BATCH, Stream
from jaxll._core.sums import select, settle
from jaxll._game.game import Game, Progress
from jaxll._game.plan import Plan, problem_of
from jaxll._game.player import Player
from jaxll._game.recording import Recorder
from jaxll._game.shapes import fit


class Turn(NamedTuple):
    play: Play
    outcome: Outcome
    awake: Array | None


class _Unrecorded(Game):
    recorder = Recorder([])


def turns(learner: Learner, env: Environment, plan: Plan, key: PRNGKeyArray) -> Turn:
    """Every round's turn, `[K, n, ...]`. Those past the end of a short task repeat its last."""
    player = Player(learner, problem_of(env, plan), Stream.from_key(key))
    game = _Unrecorded(player, env, {}, dataclasses.replace(plan, has_tasks=True))

    def one_task(before: Progress, number: Array) -> tuple[Progress, Turn]:
        def one_round(progress: Progress, tick: Array) -> tuple[Progress, Turn]:
            last = jnp.minimum(tick, task.length - 1)
            state, step, _ = game.round(progress.learner, progress.env, task, last, last // BATCH)
            later = progress._replace(learner=step.state, env=state)
            later = fit(settle(later), progress)
            if env.task_lengths is not None:
                later = select(tick < task.length, later, progress)
            return later, Turn(step.play, step.outcome, step.round.awake)

        task, ticks = game.task(number), jnp.arange(plan.num_rounds, dtype=jnp.int32)
        after, played = lax.scan(one_round, game.start_task(before, task), ticks)
        return game.end_task(before, after, task), played

    return lax.scan(one_task, game.init(), jnp.arange(plan.num_tasks, dtype=jnp.int32))[1]
