"""What an environment claims of itself, kept only as far as its traced code bears it out.

A subclass inherits the claims of a built-in whose `step` it replaces, and a user may be mistaken.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import is_traced
from jaxll._core.environment import Environment, as_outcome, as_revealed
from jaxll._core.inspection import KEY, STREAM, Traced, check_loops, sources_of
from jaxll._core.law import Law
from jaxll._core.leaves import freeze, is_built_in, is_ours, thaw, users_parts
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Play, Space
from jaxll._core.streams import BLANK_STREAM, Stream

Horizon = tuple[int | None, int | None]
"""The rounds and the tasks, or None for the environment's own."""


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
    mean_moves: bool = False  # whether a user's `Outcome.mean` may change within a task


def problem_for(env: Environment, num_rounds: int | None, num_tasks: int | None) -> Problem:
    """Return the problem that it poses, with its own horizon where none is given."""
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
    """Return those that hold. A built-in is taken at its word, and costs no trace."""
    return Claims.declared_by(env) if is_built_in(env) else read(env, None, None).claims


def read(env: Environment, num_rounds: int | None, num_tasks: int | None) -> Reading:
    """Trace each method once, and refuse draws that repeat."""
    claims, horizon = Claims.declared_by(env), (num_rounds, num_tasks)
    if is_built_in(env):
        shapes = first_round.eval_shape(freeze(env, shapes_only=True), horizon, True)
        return Reading(claims, *shapes)
    name, play = author(env, Environment), _uniform_play(env.space)
    init = Traced(name, env, _init, horizon=horizon)
    start = Traced(name, env, _start, state=init.shapes)
    check_loops(f"{name}.init", init.draws(KEY))
    check_loops(f"{name}.start_task", start.draws(KEY))
    start.check_draws(f"{name}.start_task", start.draws())

    # `step` gets a stream of its own only if it must, so that sound code keeps its draws.
    for is_apart in (False, True):
        step = Traced(name, env, _one_round, state=start.shapes, play=play, is_apart=is_apart)
        _, revealed, outcome = _follow_rounds(step)
        if not step.repeats(step.draws()):
            break
    step.check_draws(name, step.draws())
    # A key that never advances is there to repeat its draws, as for fixed random features.
    kept = step.draws(KEY).items()
    check_loops(name, {path: draw for path, draw in kept if "index" in draw.address.sources})
    charged = sources_of(outcome.loss)
    if charged & step.flow.draws.keys() and not charged & {"index", "task", "play", STREAM}:
        raise ValueError(
            f"{name} draws its losses from a key that never changes, so every round would have "
            "the same ones; draw with round.uniform or round.key, or once in init"
        )

    mean_moves = bool(sources_of(outcome.mean) & {"index", "play"})
    if users := users_parts(env, Environment):
        # The gradient of a loss that is not linear rightly depends on the play.
        fixed = [outcome.loss if outcome.compared is None else outcome.compared, outcome.mean]
        fixed += [outcome.shown] if outcome.incurred is None else []
        reads_play = "play" in sources_of(fixed, revealed.awake, revealed.hint, revealed.context)
        # A user's own `independent_tasks = True` is no claim: it asks for the restart.
        restarts = any(_is_users_word(part, "independent_tasks") for part in users)
        claims = Claims(
            claims.oblivious and not reads_play,
            claims.stationary and not mean_moves,
            claims.independent_tasks and (restarts or not _remembers(start, step)),
        )
    _, revealed, outcome = step.shapes
    return Reading(claims._replace(draws_apart=is_apart), revealed, outcome, mean_moves)


@functools.partial(jax.jit, static_argnums=(1, 2))
def first_round(frozen: Environment, horizon: Horizon, with_step: bool) -> tuple[Round, PyTree]:
    """Return what it reveals first, and its outcome if asked. The `jit` remembers the shapes."""
    env, zero, key = thaw(frozen), jnp.zeros((), jnp.int32), BLANK_STREAM.key(0)
    round = Round(index=zero, task=zero, _stream=BLANK_STREAM)
    state = _start(env, round, key, _init(env, round, key, horizon))
    if with_step:
        return _one_round(env, round, key, state, _uniform_play(env.space))[1:]
    return env.reveal(state, round), None


# An environment's methods, with the arguments that `Traced` gives.


def _init(env: Environment, round: Round, key: PRNGKeyArray, horizon: Horizon) -> PyTree:
    return env.init(problem_for(env, *horizon), key)


def _start(env: Environment, round: Round, key: PRNGKeyArray, state: PyTree) -> PyTree:
    return env.start_task(state, round.fork(0).replace(index=jnp.zeros((), jnp.int32)))


def _one_round(
    env: Environment, round: Round, key: object, state: PyTree, play: Play, is_apart: bool = False
) -> tuple[PyTree, Round, Outcome]:
    round = as_revealed(env, env.reveal(state, round._restarted()), is_apart=is_apart)
    state, outcome = as_outcome(env, env.step(state, round, jax.tree.map(jnp.asarray, play)))
    return state, round, outcome


def _uniform_play(space: Space) -> PyTree:
    weights = np.full(space.play_shape, 1 / space.play_shape[-1] if space.is_distribution else 0.0)
    is_joint = isinstance(space, JointSimplex)
    return JointPlay(np.full(len(weights), 1 / len(weights)), weights) if is_joint else weights  # type: ignore[arg-type]


def _follow_rounds(step: Traced) -> PyTree:
    """Return a round's results, with the sources that reach them through any earlier rounds."""
    while True:
        state = list(step.state)
        for n, new in enumerate(jax.tree.leaves(step.results[0])[: len(state)]):
            if new.number != state[n].number:  # rounds change it, so it tells the time
                state[n] = state[n].fed_by("index", *new.sources & {"play"})
        if state == step.state:
            return step.results
        step.follow(state)


def _remembers(start: Traced, step: Traced) -> bool:
    """Tell whether a task would start otherwise after an earlier one than it does after `init`."""
    first = start.follow()
    return _numbers(first) != _numbers(start.follow(step.follow(first)[0]))


def _numbers(values: PyTree) -> list[int]:
    return [value.number for value in jax.tree.leaves(values)]


def _is_users_word(env: Environment, trait: str) -> bool:
    """Tell whether a class of the user's own sets a trait that it would otherwise inherit."""
    own = (kind for kind in type(env).__mro__ if not kind.__module__.startswith("jaxll."))
    return any(trait in vars(kind) or trait in inspect.get_annotations(kind) for kind in own)


def law_of(env: Environment) -> Law | None:
    """Return its law, unless its code has moved away from it. Wrong stated means are refused."""
    law = env.law
    if law is None or is_ours(env):
        return law
    if not _is_users_word(env, "law"):
        own, inherited = Traced(type(env).__name__, env, _with_its_base).results
        return law if _numbers(own) == _numbers(inherited) else None
    reading, is_constant = read(env, None, None), np.ndim(law.means) % 2 == 1
    if (env.oblivious and not reading.claims.oblivious) or (is_constant and reading.mean_moves):
        return None
    if not is_traced(law.means) and np.ndim(law.means) and not law.is_population:
        _check_means(env, reading.claims, law)
    return law


def _with_its_base(env: Environment, round: Round, key: PRNGKeyArray) -> list[PyTree]:
    """Play a round of a subclass, and of the built-in that it extends."""
    base = next(kind for kind in type(env).__mro__ if kind.__module__.startswith("jaxll."))
    twin: Environment = object.__new__(base)
    vars(twin).update({field.name: getattr(env, field.name) for field in dataclasses.fields(base)})
    # One play for both, since a constant that is too large to list is known only by its id.
    play, runs = jax.tree.map(jnp.asarray, _uniform_play(env.space)), []
    for one in (env, twin):
        state = _start(one, round, key, _init(one, round, key, (None, None)))
        ended, revealed, outcome = _one_round(one, round, key, state, play)
        runs.append((state, ended, revealed.awake, outcome.loss, outcome.mean, outcome.shown))
    return runs


def play_uniformly(
    env: Environment,
    claims: Claims,
    problem: Problem,
    key: PRNGKeyArray,
    of_round: Callable[[Round, Outcome], PyTree],
    *,
    num_rounds: int,
    of_task: Callable[[PyTree], PyTree] = lambda rounds: rounds,
) -> PyTree:
    """Play uniform weights for one seed. Stack `of_round` over rounds, and `of_task` of that."""
    first, play = env.init(problem, key), _uniform_play(env.space)

    def one_task(state: PyTree, task: Array) -> tuple[PyTree, PyTree]:
        def one_round(state: PyTree, index: Array) -> tuple[PyTree, PyTree]:
            round = begun.replace(index=index)
            state, round, outcome = _one_round(env, round, key, state, play, claims.draws_apart)
            return state, of_round(round, outcome)

        begun = Round(index=0, task=task, _stream=Stream.from_key(key).fold(task))
        state = _start(env, begun, key, state)
        state, rounds = jax.lax.scan(one_round, state, jnp.arange(num_rounds, dtype=jnp.int32))
        return first if claims.independent_tasks else state, of_task(rounds)

    return jax.lax.scan(one_task, first, jnp.arange(problem.num_tasks, dtype=jnp.int32))[1]


def _check_means(env: Environment, claims: Claims, law: Law) -> None:
    """Play one seed for as long as the law has means, and compare them with the outcomes'."""

    def means(round: Round, outcome: Outcome) -> Array | None:
        return outcome.loss if law.is_recorded else outcome.mean

    shape, key = np.shape(law.means), BLANK_STREAM.key(0)
    tasks, rounds = {2: (1, shape[0]), 3: (shape[0], 1), 4: shape[:2]}.get(len(shape), (1, 1))
    problem = problem_for(env, None, tasks)
    found = play_uniformly(env, claims, problem, key, means, num_rounds=rounds)
    if found is None or is_traced(found) or found.size != np.size(law.means):
        return
    stated, given = np.asarray(law.means, float), np.asarray(found, float).reshape(shape)
    differs = abs(stated - given) > 1e-5 * np.nanmax(abs(stated))
    for place in np.argwhere(differs & (True if law.awake is None else law.awake)).tolist():
        raise ValueError(
            f"{type(env).__name__}.law has means{place} = {stated[*place]:g}, but its step gives "
            f"{given[*place]:g} there"
        )
