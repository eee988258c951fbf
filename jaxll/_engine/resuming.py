"""Checking the `state` that a run is to go on from."""

import contextlib
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray, PyTree, UInt32

from jaxll._core.checks import is_traced
from jaxll._core.final_state import FinalState
from jaxll._core.leaves import freeze
from jaxll._core.states import Named, key_words, within
from jaxll._game.faults import nan_after_fault
from jaxll._game.final_state import origin_of, with_settings
from jaxll._game.game import Game, RunInputs
from jaxll._game.plan import Plan
from jaxll._game.player import Player

Verdict = bool | Bool[Array, ""]  # traced, if the state or the run is


class Resumed(NamedTuple):
    plan: Plan  # with the horizon that the learner stays tuned to
    clock: tuple[Array, Array]  # the rounds and tasks completed, which all seeds share
    learner: PyTree  # [seeds, ...]


def as_final_state(state: object) -> FinalState:
    if not isinstance(state, FinalState):
        raise ValueError(
            "state must be the `final_state` of a result made with record=['final_state'], got "
            f"{type(state).__name__}"
        )
    return state


def state_shapes(sides: RunInputs, plan: Plan, key: PRNGKeyArray) -> PyTree:
    """Return the classes and shapes of one seed's learner state."""
    return jax.eval_shape(lambda sides: Game.of(sides, plan, key).init().learner, freeze(sides))


def resume(
    state: object, sides: RunInputs, plan: Plan, key: PRNGKeyArray, seeds: UInt32[Array, " seeds"]
) -> Resumed:
    """Fit one cell's final state to a run. A misfit raises, or under a trace makes it NaN."""
    earlier = as_final_state(state)
    player = Game.of(freeze(sides), plan, key).player
    plan = dataclasses.replace(plan, tuned_for=_horizon_to_keep(earlier, player, plan))
    player = dataclasses.replace(player, tuned_for=plan.tuned_for)
    template = state_shapes(sides, plan, key)
    try:
        if (shape := np.shape(earlier.rounds)) != seeds.shape:
            raise ValueError(f"its axes are {list(shape)}")
        earlier = earlier.in_classes(template)
    except ValueError as error:
        raise ValueError(
            f"state does not fit this learner, environment and {len(seeds)} seeds: {error}"
        ) from None
    _check_names(earlier.names, sides.env.names)
    rounds, tasks = earlier.rounds[0], earlier.tasks[0]
    is_ok = _require(
        ((earlier.rounds == rounds) & (earlier.tasks == tasks)).all(),
        "state joins runs of different lengths, whose clocks disagree",
    )
    is_ok &= _check_origin({name: leaf[0] for name, leaf in earlier.origin.items()}, player)
    is_ok &= _check_room(player, plan, rounds, tasks)
    learner = _in_seed_order(earlier.learner, earlier.seeds, seeds)
    return Resumed(
        plan, (rounds, tasks), nan_after_fault(learner, is_ok) if is_traced(is_ok) else learner
    )


def _require(is_ok: Verdict, message: str) -> Verdict:
    if not is_traced(is_ok) and not is_ok:
        raise ValueError(message)
    return is_ok


def _init_shapes(player: Player, horizon: tuple[int, int]) -> list[tuple[int, ...]]:
    state = jax.eval_shape(dataclasses.replace(player, tuned_for=horizon).init)
    return [leaf.shape for leaf in jax.tree.leaves(state)]


def _horizon_to_keep(earlier: FinalState, player: Player, plan: Plan) -> tuple[int, int]:
    """The learner stays tuned to its first run, except that new tasks may have a new length."""
    rounds, tasks = earlier.horizon or (plan.num_rounds, plan.num_tasks)
    if not plan.has_tasks or rounds == plan.num_rounds:
        return rounds, tasks
    if _init_shapes(player, (rounds, tasks)) == _init_shapes(player, (plan.num_rounds, tasks)):
        return plan.num_rounds, tasks
    raise ValueError(
        f"state comes from tasks of {rounds} rounds, which set the size of this "
        f"{type(player.learner).__name__}'s state; go on with num_rounds={rounds}"
    )


def _check_room(player: Player, plan: Plan, rounds: Array, tasks: Array) -> Verdict:
    """A state with an entry for each round, or each task, is full at its first run's horizon."""
    told, name = player.own_problem, type(player.learner).__name__
    rounds = rounds + (plan.num_rounds if plan.has_tasks else plan.save_at[-1])
    tasks = tasks + (plan.save_at[-1] if plan.by_task else plan.num_tasks)
    if not is_traced(rounds, tasks) and rounds > told.num_rounds:
        player.learner.check(told.replace(num_rounds=int(rounds)))
    is_ok: Verdict = True
    for unit, needed, limit, horizons in (
        ("round", rounds, told.num_rounds, [(n, told.num_tasks) for n in (1000, 1001)]),
        ("task", tasks, told.num_tasks, [(told.num_rounds, n) for n in (1000, 1001)]),
    ):
        may_pass = is_traced(needed) or needed > limit
        if may_pass and _init_shapes(player, horizons[0]) != _init_shapes(player, horizons[1]):
            is_ok &= _require(
                needed <= limit,
                f"this {name} keeps every {unit}, and state has room for {limit}; give the first "
                f"run the num_{unit}s of all runs together, and end it early with save_at",
            )
    return is_ok


def _check_origin(before: Named, player: Player) -> Verdict:
    """Refuse a change to anything that `init` copies into the state, where it would be ignored."""
    learner, problem = player.learner, player.own_problem
    name, now = type(learner).__name__, origin_of(learner, problem)
    is_ok: Verdict = True
    for other in sorted(within("class", before).keys() - now.keys()):
        message = f"state does not fit this {name}: it comes from a {other.partition('.')[2]}"
        is_ok &= _require(~jnp.asarray(before[other]), message)
    settings = within("settings", now)
    shapes = [jax.tree.map(np.shape, part) for part in (within("settings", before), settings)]
    _require(shapes[0] == shapes[1], f"state does not fit this {name}: it had other arguments")
    # Files of 0.2.0 have no record of the problem.
    ball, ends = (_or_else(before.get(part, now[part]), now[part]) for part in ("ball", "range"))
    is_ok &= _require(_are_close(ball, now["ball"]), "state comes from another ball, or none")

    former = [jnp.asarray(before[setting]) for setting in settings]
    if is_traced(is_kept := _are_close(former, [*settings.values()])) or not is_kept:
        state = dataclasses.replace(player, learner=with_settings(learner, former)).init()
        is_ok &= _require(
            _are_close(state, player.init()),
            f"state comes from a {name} with other arguments, which are part of its state; go on "
            "with the same ones",
        )
    is_kept = _are_close(ends, now["range"])
    if is_traced(is_kept) or not is_kept:
        told = problem.replace(loss_range=(ends[0], ends[1]), loss_scale=ends[2])
        # If `init` needs a traced range as a Python number, the range must be the same.
        with contextlib.suppress(jax.errors.JAXTypeError):
            is_kept |= _are_close(dataclasses.replace(player, problem=told).init(), player.init())
    message = (
        f"state comes from a run with another loss range, which is part of a {name}'s state; "
        "give both environments one loss_range that holds all their losses"
    )
    return is_ok & _require(is_kept, message)


def _or_else(known: ArrayLike, default: ArrayLike) -> Array:
    return jnp.where(jnp.isnan(known), default, known)


def _are_close(one: PyTree, other: PyTree) -> Verdict:
    """Compare but for the rounding to float32, since the two runs may differ in precision."""
    one, other = (jax.tree.leaves(jax.tree.map(key_words, tree)) for tree in (one, other))
    xp = jnp if is_traced(one, other) else np
    tests = [xp.allclose(a, b, 1e-6, 0, equal_nan=True) for a, b in zip(one, other, strict=True)]
    return xp.array(tests, bool).all()


def _check_names(before: tuple[str, ...] | None, now: tuple[str, ...] | None) -> None:
    for old, new in zip(before or (), now or (), strict=False):
        if old != new and (old in now or new in before):  # type: ignore[operator]
            raise ValueError(f"state has {old!r} where this environment has {new!r}; reorder them")


def _in_seed_order(learner: PyTree, before: ArrayLike | None, now: Array) -> PyTree:
    """The same seeds in another order get their own states. Other seeds go by position."""
    if before is None or (not is_traced(before, now) and np.array_equal(before, now)):
        return learner
    before = jnp.asarray(before)
    rows = jnp.argsort(before)[jnp.argsort(jnp.argsort(now))]
    rows = jnp.where((before[rows] == now).all(), rows, jnp.arange(len(now)))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], learner)
