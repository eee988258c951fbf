"""What both sets of checks share: a plain scan of the game, and running the checks in order."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.checks import as_choice
from jaxll._core.environment import Environment
from jaxll._core.fingerprint import fingerprint, trace_afresh
from jaxll._core.learner import Learner
from jaxll._core.records import Outcome
from jaxll._core.spaces import Play
from jaxll._core.streams import BATCH
from jaxll._core.sums import select, settle
from jaxll._game.game import Progress, RunInputs, SeedGame
from jaxll._game.plan import Plan
from jaxll._game.recording import Recorder
from jaxll._game.shapes import fit


class Turn(NamedTuple):
    play: Play
    outcome: Outcome
    awake: Array | None


class _Unrecorded(SeedGame):
    recorder = Recorder([])


def play_turns(learner: Learner, env: Environment, plan: Plan, key: PRNGKeyArray) -> Turn:
    """Return every round's turn, `[K, n, ...]`. Those past the end of a short task repeat its last.

    The engine stops at a bad play or loss. This keeps no accounts, and lets them through to show.
    """
    inputs, plan = RunInputs(learner, env, {}), dataclasses.replace(plan, has_tasks=True)
    game = _Unrecorded.of(inputs, plan, key)

    def one_task(before: Progress, number: Array) -> tuple[Progress, Turn]:
        def one_round(progress: Progress, tick: Array) -> tuple[Progress, Turn]:
            last = jnp.minimum(tick, task.length - 1)
            state, step, _ = game.round(progress.learner, progress.env, task, last, last // BATCH)
            later = fit(settle(progress._replace(learner=step.state, env=state)), progress)
            if game.env.task_lengths is not None:
                later = select(tick < task.length, later, progress)
            return later, Turn(step.play, step.outcome, step.round.awake)

        task, ticks = game.task(number), jnp.arange(plan.num_rounds, dtype=jnp.int32)
        after, played = jax.lax.scan(one_round, game.start_task(before, task), ticks)
        return game.end_task(before, after, task), played

    return jax.lax.scan(one_task, game.init(), jnp.arange(plan.num_tasks, dtype=jnp.int32))[1]


def require(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def require_same_traces(function: Callable[..., PyTree], *arguments: PyTree) -> None:
    first, second = (fingerprint(trace_afresh(function, *arguments)[0]).digest for _ in range(2))
    require(
        first == second,
        "two traces differ, so it depends on Python state or on NumPy's random numbers; keep "
        "what changes in its state, and draw with round.uniform or round.key",
    )


def names_of_checks(checks: type) -> list[str]:
    """List the methods `check_NAME` of a class, in the order written."""
    return [name.removeprefix("check_") for name in vars(checks) if name.startswith("check_")]


def run_checks(subject: object, checks: object, skip: Iterable[str]) -> None:
    names, who = names_of_checks(type(checks)), type(subject).__name__
    skip = [as_choice("skip", name, names) for name in ([skip] if isinstance(skip, str) else skip)]
    for name in (name for name in names if name not in skip):
        try:
            getattr(checks, f"check_{name}")()
        except Exception as error:
            why = error if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            raise AssertionError(f"{who} fails the check {name!r}: {why}") from error
