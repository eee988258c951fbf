"""What an environment claims of itself, kept only as far as its traced code bears it out.

A subclass inherits the claims of a built-in whose `step` it replaces, and a user may be mistaken.
"""

import dataclasses
import functools
import inspect
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.answers import as_outcome, as_revealed
from jaxll._core.blame import author
from jaxll._core.checks import is_traced
from jaxll._core.dataflow import Flow
from jaxll._core.environment import Environment
from jaxll._core.inspection import (
    KEY,
    STREAM,
    Traced,
    blank_stream,
    check_draws,
    check_loops,
    repeats,
    sources_of,
    used_draws,
    values_in,
)
from jaxll._core.law import Law
from jaxll._core.leaves import freeze, is_built_in, is_ours, parts_of, thaw
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Play, Space
from jaxll._core.streams import Stream

_ROUND, _PLAY, _TASK = "round", "play", "task"
_COUNT = jax.ShapeDtypeStruct((), jnp.int32)


class Claims(NamedTuple):
    """The traits of `Environment` that the engine relies on."""

    oblivious: bool
    stationary: bool
    independent_tasks: bool
    # Whether `step` needs a stream of its own, since it would meet the draws of `reveal`.
    draws_apart: bool = False

    @classmethod
    def declared_by(cls, env: Environment) -> "Claims":
        return cls(bool(env.oblivious), bool(env.stationary), bool(env.independent_tasks))


class Reading(NamedTuple):
    """What the trace of an environment shows."""

    claims: Claims
    revealed: Round  # its shapes, in any round
    outcome: Outcome
    mean_moves: bool  # whether `Outcome.mean` may change within a task


def problem_for(env: Environment, num_rounds: int | None, num_tasks: int | None) -> Problem:
    """The problem that it poses, with its own horizon where none is given."""
    return Problem(
        space=env.space,
        num_rounds=num_rounds or env.num_rounds or 2,
        num_tasks=num_tasks or env.num_tasks or 1,
        loss_range=env.shown_range,
        loss_scale=env.loss_scale,
        feedback=env.feedback,
        oblivious=env.oblivious,
    )


def claims_of(env: Environment) -> Claims:
    """Those that hold. A built-in is taken at its word, and costs no trace."""
    return Claims.declared_by(env) if is_built_in(env) else read(env, None, None).claims


def users_environments(env: Environment) -> list[Environment]:
    return [part for part in parts_of(env) if isinstance(part, Environment) and not is_ours(part)]


def read(env: Environment, num_rounds: int | None, num_tasks: int | None) -> Reading:
    """Trace each method once, and refuse draws that repeat."""
    name, frozen = author(env, Environment), freeze(env, shapes_only=True)

    def trace(method: functools.partial, **arguments: PyTree) -> Traced:
        return Traced.of(method, name, env, env=frozen, **arguments)

    init = trace(
        functools.partial(_init, num_rounds=num_rounds, num_tasks=num_tasks), key=_blank_key()
    )
    drawing = {"stream": blank_stream(), "task": _COUNT}
    start = trace(functools.partial(_start), state=init.shapes, **drawing)
    begun = init.follow(flow := Flow(), key=(KEY,))
    check_loops(f"{name}.init", used_draws(flow, begun, KEY))
    started = start.follow(flow := Flow(), state=(KEY,), stream=(STREAM,))
    check_loops(f"{name}.start_task", used_draws(flow, started, KEY))
    check_draws(f"{name}.start_task", flow, used_draws(flow, started))

    play = jax.eval_shape(functools.partial(_uniform_play, env.space))
    for is_apart in (False, True):
        method = functools.partial(_one_round, is_apart=is_apart)
        one_round = trace(method, state=start.shapes, index=_COUNT, play=play, **drawing)
        flow, (ended, revealed, outcome) = _follow_rounds(one_round)
        draws = used_draws(flow, (ended, revealed, outcome))
        if not repeats(flow, draws):
            break
    check_draws(name, flow, draws)
    kept = used_draws(flow, (ended, revealed, outcome), KEY)
    # A key that never advances is there to repeat its draws, as for fixed random features.
    check_loops(name, {path: draw for path, draw in kept.items() if _ROUND in draw.sources})
    charged = sources_of(outcome.loss)
    if charged & flow.draws.keys() and not charged & {_ROUND, _PLAY, _TASK}:
        raise ValueError(
            f"{name} draws its losses from a key that never changes, so every round would have "
            "the same ones; draw with round.uniform or round.key, or once in init"
        )

    mean_moves = bool(sources_of(outcome.mean) & {_ROUND, _PLAY})
    claims = Claims.declared_by(env)._replace(draws_apart=is_apart)
    if users := users_environments(env):
        # The gradient of a loss that is not linear rightly depends on the play.
        fixed = [outcome.loss if outcome.compared is None else outcome.compared, outcome.mean]
        fixed += [revealed.awake, revealed.hint, revealed.context]
        fixed += [outcome.shown] if outcome.incurred is None else []
        # A user's own `independent_tasks = True` is no claim: it asks for the restart.
        restarts = any(_is_users_word(part, "independent_tasks") for part in users)
        claims = claims._replace(
            oblivious=claims.oblivious and _PLAY not in sources_of(fixed),
            stationary=claims.stationary and not mean_moves,
            independent_tasks=claims.independent_tasks
            and (restarts or not _remembers(start, one_round)),
        )
    return Reading(claims, one_round.shapes[1], one_round.shapes[2], mean_moves)


def _init(
    env: Environment, key: PRNGKeyArray, *, num_rounds: int | None, num_tasks: int | None
) -> PyTree:
    env = thaw(env)
    return env.init(problem_for(env, num_rounds, num_tasks), key)


def _start(env: Environment, state: PyTree, stream: Stream, task: Array) -> PyTree:
    round = Round(index=jnp.zeros((), jnp.int32), task=task, _stream=stream)
    return thaw(env).start_task(state, round)


def _one_round(
    env: Environment,
    state: PyTree,
    stream: Stream,
    task: Array,
    index: Array,
    play: Play,
    *,
    is_apart: bool = False,
) -> tuple[PyTree, Round, Outcome]:
    env, round = thaw(env), Round(index=index, task=task, _stream=stream)
    round = as_revealed(env, env.reveal(state, round), is_apart=is_apart)
    state, outcome = as_outcome(env, env.step(state, round, play))
    return state, round, outcome


def _uniform_play(space: Space) -> Play:
    weights = jnp.full(space.play_shape, 1 / space.play_shape[-1] if space.is_distribution else 0.0)
    if not isinstance(space, JointSimplex):
        return weights
    return JointPlay(jnp.full(len(weights), 1 / len(weights)), weights)


def _follow_rounds(one_round: Traced) -> tuple[Flow, PyTree]:
    """A round's results, with the sources that reach them through any number of earlier rounds."""
    carried = [frozenset[Hashable]([KEY])] * len(jax.tree.leaves(one_round.inputs["state"]))
    sources = {"stream": (STREAM, _TASK), "task": (_TASK,), "index": (_ROUND,), "play": (_PLAY,)}
    while True:
        flow = Flow()
        state = [flow.value(("state", n), *own) for n, own in enumerate(carried)]
        results = one_round.follow(flow, state=state, **sources)
        # A state of another structure is refused later, with its shapes.
        later = (values_in(results[0]) + state)[: len(state)]
        grown = [
            old.sources | (new.sources & {_PLAY} | {_ROUND} if new.number != old.number else set())
            for old, new in zip(state, later, strict=True)
        ]
        if grown == carried:
            return flow, results
        carried = grown


def _remembers(start: Traced, one_round: Traced) -> bool:
    """Whether a task would start otherwise after an earlier one than it does after `init`."""
    flow, count = Flow(), len(jax.tree.leaves(start.inputs["state"]))
    first = [flow.value(("state", n), n) for n in range(count)]
    started = values_in(start.follow(flow, state=first))
    ended = values_in(one_round.follow(flow, state=started)[0])
    pairs = enumerate(zip(first, ended, strict=False))
    return any(old.number != new.number and n in sources_of(started) for n, (old, new) in pairs)


def _is_users_word(env: Environment, trait: str) -> bool:
    """Whether a class of the user's own sets a trait, which is otherwise inherited from ours."""
    own = (kind for kind in type(env).__mro__ if not kind.__module__.startswith("jaxll."))
    return any(trait in vars(kind) or trait in inspect.get_annotations(kind) for kind in own)


def law_of(env: Environment) -> Law | None:
    """Its law, unless its code has moved away from it. One that states wrong means is refused."""
    law = env.law
    if law is None or is_ours(env):
        return law
    if not _is_users_word(env, "law"):
        return law if _plays_as_its_base(env) else None
    reading, means = read(env, None, None), np.asarray(0) if is_traced(law.means) else law.means
    is_constant = np.ndim(law.means) % 2 == 1
    if (env.oblivious and not reading.claims.oblivious) or (is_constant and reading.mean_moves):
        return None
    if np.ndim(means) and not law.is_population:
        _check_means(env, law, reading.claims)
    return law


def _plays_as_its_base(env: Environment) -> bool:
    """Whether a subclass computes what the built-in that it extends would."""
    base = next(kind for kind in type(env).__mro__ if kind.__module__.startswith("jaxll."))

    def both(env: Environment, key: PRNGKeyArray, index: Array, **drawing: PyTree) -> list[PyTree]:
        twin: Environment = object.__new__(base)
        env, runs = thaw(env), []
        vars(twin).update({f.name: getattr(env, f.name) for f in dataclasses.fields(base)})
        for one in (env, twin):
            state = _start(one, _init(one, key, num_rounds=None, num_tasks=None), **drawing)
            ended, round, outcome = _one_round(one, state, index=index, play=play, **drawing)
            runs.append((state, ended, round.awake, outcome.loss, outcome.mean, outcome.shown))
        return runs

    play, frozen = _uniform_play(env.space), freeze(env, shapes_only=True)
    arguments = {"key": _blank_key(), "index": _COUNT, "stream": blank_stream(), "task": _COUNT}
    traced = Traced.of(both, type(env).__name__, env, env=frozen, **arguments)
    ours, theirs = ([value.number for value in values_in(run)] for run in traced.follow(Flow()))
    return ours == theirs


def _check_means(env: Environment, law: Law, claims: Claims) -> None:
    """Play one seed for as long as the law has means, and compare them with the outcomes'."""
    shape = np.shape(law.means)
    tasks, rounds = {2: (1, shape[0]), 3: (shape[0], 1), 4: shape[:2]}.get(len(shape), (1, 1))
    key, play = jax.random.key(0), _uniform_play(env.space)
    first = _init(env, key, num_rounds=None, num_tasks=tasks)

    def one_task(state: PyTree, task: Array) -> tuple[PyTree, Array | None]:
        stream = Stream.from_key(key).fold(task)

        def one_round(state: PyTree, index: Array) -> tuple[PyTree, Array | None]:
            state, _, outcome = _one_round(env, state, stream, task, index, play)
            return state, outcome.loss if law.is_recorded else outcome.mean

        state = _start(env, state, stream.fold(0), task)
        state, means = lax.scan(one_round, state, jnp.arange(rounds, dtype=jnp.int32))
        return first if claims.independent_tasks else state, means

    found = lax.scan(one_task, first, jnp.arange(tasks, dtype=jnp.int32))[1]
    if found is None or is_traced(found) or found.size != np.size(law.means):
        return
    stated, given = np.asarray(law.means, float), np.asarray(found, float).reshape(shape)
    differs = abs(stated - given) > 1e-5 * np.nanmax(abs(stated))
    if (differs := differs if law.awake is None else differs & np.asarray(law.awake)).any():
        place = np.argwhere(differs)[0].tolist()
        raise ValueError(
            f"{type(env).__name__}.law has means{place} = {stated[*place]:g}, but its step gives "
            f"{given[*place]:g} there"
        )


def _blank_key() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((), jax.random.key_dtype("threefry2x32"))
