"""Everything about a simulation that is fixed before compilation, checked once."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxll._core.blame import UntraceableError
from jaxll._core.checks import as_choice, as_count, as_integers, is_stepped, is_traced
from jaxll._core.claims import Claims, Reading, first_round, problem_for, read
from jaxll._core.environment import Environment, as_environment
from jaxll._core.labelled import check_order
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, is_built_in, parts_of, signature, users_parts
from jaxll._core.metric import Metric
from jaxll._core.records import Problem
from jaxll._core.spaces import Ball, JointSimplex, Simplex
from jaxll._game.faults import LARGE_LOSS
from jaxll._game.recording import FINAL_STATE, Record, blaming, split_record
from jaxll._game.vetting import vet_learner
from jaxll.envs._table import Table
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.metrics._standard import NEED_WHOLE_PLAYS

Memo = dict[Hashable, PyTree]
"""What the checks of a user's code have found. Cells of one structure trace alike."""
DEFAULT_SAVES = 100
MAX_SAVES = 10**7
MAX_SEED_IDS = 10**8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The hashable part of a simulation."""

    num_rounds: int
    num_tasks: int
    has_tasks: bool = False  # whether the run is lifelong
    by_task: bool = False  # whether save_at counts tasks rather than rounds
    save_at: tuple[int, ...] | range = ()
    record: tuple[str, ...] = ()  # its strings; the metrics of the user are arguments of the run
    switches: int | None = None
    tuned_for: tuple[int, int] | None = None  # the rounds and tasks that a resumed learner expects
    sleeping: bool = False
    # The environment's `Claims`, as far as they hold.
    oblivious: bool = False
    stationary: bool = False
    independent_tasks: bool = False
    draws_apart: bool = False
    watches_rounding: bool = False
    rounded_with_offset: bool = False  # whether `loss_offset` was taken off only after rounding
    staged: bool = False
    backend: str = "tuned"


def problem_of(env: Environment, plan: Plan, horizon: tuple[int, int] | None = None) -> Problem:
    problem = problem_for(env, *horizon or (plan.num_rounds, plan.num_tasks))
    return problem.replace(sleeping=plan.sleeping, oblivious=plan.oblivious)


def make_plan(
    learner: Learner,
    env: Environment,
    *,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    save_at: PyTree = None,
    save_by: str | None = None,
    record: Record = (),
    switches: int | None = None,
    backend: str = "tuned",
    resumes: bool = False,
    memo: Memo | None = None,
) -> Plan:
    """Validate a simulation's arguments, and refuse a learner that cannot face the environment.

    A user's code is traced to check it. `memo` keeps that from being repeated within one study.
    """
    given, memo = as_learner("learner", learner), {} if memo is None else memo
    learner = fit_to_space(given, as_environment("env", env).space)
    check_order(given, env.names, env)
    plan = plan_for(env, num_rounds, num_tasks, memo)
    is_joint, num_tasks = isinstance(env.space, JointSimplex), plan.num_tasks
    save_by = None if save_by is None else as_choice("save_by", save_by, ("task", "round"))
    has_tasks = is_joint or num_tasks > 1 or save_by == "task"
    by_task = has_tasks and save_by != "round"
    strings, metrics = split_record(record)
    if switches is not None:
        switches = as_count("switches", switches, minimum=0, maximum=10_000)
        if not (is_joint or (isinstance(env.space, Simplex) and not has_tasks)):
            raise ValueError("switches needs one task over experts, or tasks over representations")
    staged = (
        learner._stages is not None
        and by_task
        and plan.oblivious
        and plan.independent_tasks
        and not (plan.sleeping or resumes or {*strings} & {*NEED_WHOLE_PLAYS, FINAL_STATE})
        and all(hasattr(metric, "add_task") for metric in metrics.values())
    )
    plan = dataclasses.replace(
        plan,
        has_tasks=has_tasks,
        by_task=by_task,
        save_at=_as_save_at(save_at, num_tasks if by_task else _all_rounds(env, plan, has_tasks)),
        record=strings,
        switches=switches,
        staged=staged,
        backend=as_choice("backend", backend, ("tuned", "plain")),
    )
    try:
        learner.check(problem := problem_of(env, plan))
    except ValueError as error:
        pairing = f"{type(given).__name__} cannot run on this {type(env).__name__}"
        is_belied = learner.randomized and env.oblivious and not plan.oblivious
        why = is_belied * ". This one says so, but its code reads the plays"
        raise ValueError(f"{pairing}: {error}{why}") from None
    if not (is_built_in(learner) or is_stepped()):
        _, revealed, outcome, _ = _read(env, plan, memo)
        _once(memo, (learner, env), plan, lambda: vet_learner(learner, problem, revealed, outcome))
    for name, metric in metrics.items():
        if isinstance(metric, Metric):
            # Here its arrays are not traced, so it can check their values.
            with blaming(name):
                jax.eval_shape(functools.partial(metric.init, problem))
    return plan


def plan_for(
    env: Environment, rounds: int | None, tasks: int | None, memo: Memo | None = None
) -> Plan:
    """Make the part of a plan that the environment settles: the horizon and its traits."""
    own_tasks = env.num_tasks or (None if isinstance(env.space, JointSimplex) else 1)
    rounds = _horizon("num_rounds", rounds, env.num_rounds)
    tasks = _horizon("num_tasks", tasks, own_tasks)
    as_count("num_rounds * num_tasks", rounds * tasks)
    env.check_horizon(num_rounds=rounds, num_tasks=tasks)
    plan = Plan(num_rounds=rounds, num_tasks=tasks)
    claims, sleeping = _traits(env, plan, {} if memo is None else memo)
    # Built-ins take an offset off in float64. A user's losses, or traced ones, come rounded.
    is_given = any(isinstance(part, Table) and is_traced(part.losses) for part in parts_of(env))
    if not isinstance(env.space, Ball) and (is_given or users_parts(env, Environment)):
        ends = [end + is_given * env.loss_offset for end in env.loss_range]
        is_wide = is_traced(ends) or max(map(abs, ends)) > LARGE_LOSS
        plan = dataclasses.replace(plan, watches_rounding=is_wide, rounded_with_offset=is_given)
    return dataclasses.replace(plan, sleeping=sleeping, **claims._asdict())


def _traits(env: Environment, plan: Plan, memo: Memo) -> tuple[Claims, bool]:
    """Return the claims that its code bears out, and whether experts may sleep."""
    claims, has_reveal = Claims.declared_by(env), type(env).reveal is not Environment.reveal
    horizon = plan.num_rounds, plan.num_tasks
    if is_built_in(env):
        if not has_reveal:
            return claims, False
        with jax.disable_jit(False):
            revealed, _ = first_round.eval_shape(freeze(env, shapes_only=True), horizon, False)
        return claims, revealed.awake is not None
    # A run in Python traces an environment only where its draws or its state could depend on that.
    if not is_stepped() or has_reveal or plan.num_tasks > 1:
        with contextlib.suppress(UntraceableError if is_stepped() else ()):  # type: ignore[arg-type]
            reading = _read(env, plan, memo)
            return reading.claims, reading.revealed.awake is not None
    # Without a trace, assume the worst, and call `reveal` on real numbers.
    sleeping = has_reveal and first_round(freeze(env), horizon, False)[0].awake is not None
    return claims._replace(stationary=False, draws_apart=has_reveal), sleeping


def _read(env: Environment, plan: Plan, memo: Memo) -> Reading:
    return _once(memo, env, plan, functools.partial(read, env, plan.num_rounds, plan.num_tasks))


def _once(memo: Memo, inputs: PyTree, plan: Plan, check: Callable[[], PyTree]) -> PyTree:
    """Run a check of a user's code, unless `memo` has its result for inputs of these shapes."""
    key = signature(freeze(inputs, shapes_only=True)), plan.num_rounds, plan.num_tasks
    try:
        return memo[key] if key in memo else memo.setdefault(key, check())
    except UntraceableError as error:
        raise UntraceableError(*error.args) from None  # it quotes the one frame that matters


def count_seeds(seeds: PyTree) -> int:
    """Count the seeds that a number or a list of ids stands for, without making the ids."""
    is_list = isinstance(seeds, range) or is_traced(seeds) or np.ndim(seeds)
    return as_count("seeds", _length(seeds) if is_list else seeds, maximum=10**9)


def _length(values: PyTree) -> int:
    if isinstance(values, range):  # whose `len` overflows past 2^63
        return max(0, -((values.start - values.stop) // values.step))
    return len(values) if isinstance(values, list | tuple) else np.size(values)


def as_seed_ids(seeds: PyTree) -> PyTree:
    """Return uint32 ids, from a count or from the ids themselves."""
    if is_traced(seeds):
        if (ids := jnp.asarray(seeds)).ndim != 1 or not jnp.issubdtype(ids.dtype, jnp.integer):
            raise ValueError("traced seeds must be a vector of integer ids, and not a count")
        return ids.astype(jnp.uint32)
    if (count := count_seeds(seeds)) > MAX_SEED_IDS:
        raise ValueError(f"seeds asks for {count:,} runs, but one call takes {MAX_SEED_IDS:,}")
    if not isinstance(seeds, range) and np.ndim(seeds) == 0:
        return np.arange(count, dtype=np.uint32)
    ids = as_integers("seeds", seeds, (0, 2**32 - 1), dtype=np.uint32)
    distinct, counts = np.unique(ids, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"seeds repeats the id {distinct[counts.argmax()]}; that is one run twice")
    return ids


def _horizon(name: str, asked: int | None, own: int | None) -> int:
    if asked is None and own is None:
        raise ValueError(f"{name} is needed, since this environment has no horizon of its own")
    return as_count(name, own if asked is None else asked)


def _all_rounds(env: Environment, plan: Plan, has_tasks: bool) -> int:
    if not has_tasks or env.task_lengths is None:
        return plan.num_rounds * plan.num_tasks
    if is_traced(env.task_lengths):
        raise ValueError("save_by='round' counts the tasks' rounds, so they cannot be traced")
    return int(np.minimum(np.asarray(env.task_lengths)[: plan.num_tasks], plan.num_rounds).sum())


def even_saves(horizon: int, count: int) -> tuple[int, ...]:
    """Return `count` evenly spaced points, of which the last is the horizon."""
    return tuple(-(-horizon * point // count) for point in range(1, count + 1))


def _as_save_at(save_at: PyTree, horizon: int) -> tuple[int, ...]:
    if save_at is None:
        return even_saves(horizon, min(DEFAULT_SAVES, horizon))
    if is_traced(save_at):
        raise ValueError("save_at shapes the compiled loop, so give it as a list or a NumPy array")
    if (count := _length(save_at)) > MAX_SAVES:
        raise ValueError(f"save_at has {count:,} points, but a run keeps at most {MAX_SAVES:,}")
    points = as_integers("save_at", save_at, (1, horizon))
    if (stalls := np.diff(points) <= 0).any():
        raise ValueError(f"save_at must increase, but save_at[{stalls.argmax() + 1}] does not")
    return tuple(points.tolist())
