"""Checking the `state` that a run is to go on from."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray, PyTree

from jaxll._core.blame import UntraceableError
from jaxll._core.checks import is_traced
from jaxll._core.final_state import FinalState, is_setting, origin_of
from jaxll._core.leaves import freeze
from jaxll._core.states import Named, key_words, within
from jaxll._game.faults import nan_after_fault
from jaxll._game.game import RunInputs, SeedGame
from jaxll._game.plan import Plan
from jaxll._game.player import Player

Verdict = bool | Bool[Array, ""]  # traced, if the state or the run is


def as_final_state(state: object) -> FinalState:
    if not isinstance(state, FinalState):
        raise ValueError(
            "state must be the `final_state` of a result made with record=['final_state'], got "
            f"{type(state).__name__}"
        )
    return state


def state_shapes(inputs: RunInputs, plan: Plan, key: PRNGKeyArray) -> PyTree:
    """Return the classes and shapes of one seed's learner state."""
    return jax.eval_shape(
        lambda inputs: SeedGame.of(inputs, plan, key).init().learner, freeze(inputs)
    )


def resume(
    state: object, inputs: RunInputs, plan: Plan, key: PRNGKeyArray, seeds: Array
) -> tuple[Plan, tuple[Array, Array], PyTree]:
    """Fit one cell's final state to a run. A misfit raises, or under a trace makes it NaN.

    Return the plan with the horizon that the learner stays tuned to, the rounds and tasks that all
    seeds have completed, and the learner's state `[seeds, ...]`.
    """
    earlier, player = as_final_state(state), SeedGame.of(freeze(inputs), plan, key).player
    length, count = earlier.horizon or (plan.num_rounds, plan.num_tasks)
    if plan.has_tasks and length != plan.num_rounds:  # new tasks may have a new length
        if _sets_size(player, "num_rounds", length, plan.num_rounds):
            raise ValueError(
                f"state comes from tasks of {length} rounds, which set the size of this "
                f"{type(player.learner).__name__}'s state; go on with num_rounds={length}"
            )
        length = plan.num_rounds
    plan = dataclasses.replace(plan, tuned_for=(length, count))
    player = _told(player, num_rounds=length, num_tasks=count)
    template = state_shapes(inputs, plan, key)
    try:
        if (shape := np.shape(earlier.rounds)) != seeds.shape:
            raise ValueError(f"its axes are {list(shape)}")
        earlier = earlier.in_classes(template)
    except ValueError as error:
        wanted = f"this learner, environment and {len(seeds)} seeds"
        raise ValueError(f"state does not fit {wanted}: {error}") from None
    before, now = earlier.names or (), inputs.env.names or ()
    for old, new in zip(before, now, strict=False):
        if old != new and (old in now or new in before):
            raise ValueError(f"state has {old!r} where this environment has {new!r}; reorder them")
    rounds, tasks = earlier.rounds[0], earlier.tasks[0]
    agree = ((earlier.rounds == rounds) & (earlier.tasks == tasks)).all()
    is_ok = _require(agree, "state joins runs of different lengths, whose clocks disagree")
    is_ok &= _check_origin({name: leaf[0] for name, leaf in earlier.origin.items()}, player)
    is_ok &= _check_room(player, plan, rounds, tasks)
    learner = _in_seed_order(earlier.learner, earlier.seeds, seeds)
    return plan, (rounds, tasks), nan_after_fault(learner, is_ok)


def _require(is_ok: Verdict, message: str) -> Verdict:
    if not is_traced(is_ok) and not is_ok:
        raise ValueError(message)
    return is_ok


def _told(player: Player, **changes: PyTree) -> Player:
    return dataclasses.replace(player, problem=player.problem.replace(**changes))


def _sets_size(player: Player, horizon: str, *values: int) -> bool:
    """Tell whether the learner's state has other shapes for these values of a horizon."""
    states = (jax.eval_shape(_told(player, **{horizon: value}).init) for value in values)
    return len({tuple(leaf.shape for leaf in jax.tree.leaves(state)) for state in states}) > 1


def _check_room(player: Player, plan: Plan, rounds: Array, tasks: Array) -> Verdict:
    """Refuse to overfill a state that has an entry for each round, or each task."""
    told = player.problem
    is_ok: Verdict = True
    rounds = rounds + (plan.num_rounds if plan.has_tasks else plan.save_at[-1])
    tasks = tasks + (plan.save_at[-1] if plan.by_task else plan.num_tasks)
    if not is_traced(rounds, tasks) and rounds > told.num_rounds:
        player.learner.check(told.replace(num_rounds=int(rounds)))
    for unit, needed, limit in ("round", rounds, told.num_rounds), ("task", tasks, told.num_tasks):
        if (is_traced(needed) or needed > limit) and _sets_size(player, f"num_{unit}s", 1000, 1001):
            is_ok &= _require(
                needed <= limit,
                f"this {type(player.learner).__name__} keeps every {unit}, and state has room for "
                f"{limit}; give the first run the num_{unit}s of all runs together, and end it "
                "early with save_at",
            )
    return is_ok


def _check_origin(before: Named, player: Player) -> Verdict:
    """Refuse a change to anything that `init` copies into the state, where it would be ignored."""
    name, now = type(player.learner).__name__, origin_of(player.learner, player.problem)
    is_ok: Verdict = True
    for other in sorted(within("class", before).keys() - now.keys()):
        message = f"state does not fit this {name}: it comes from a {other.partition('.')[2]}"
        is_ok &= _require(~jnp.asarray(before[other]), message)
    former, settings = within("settings", before), within("settings", now)
    if jax.tree.map(np.shape, former) != jax.tree.map(np.shape, settings):
        raise ValueError(f"state does not fit this {name}: it had other arguments")
    # Files of 0.2.0 have no record of the problem, or NaN beside cells that have one.
    known = [(before.get(part, now[part]), now[part]) for part in ("ball", "range")]
    ball, ends = (jnp.where(jnp.isnan(old), new, old) for old, new in known)
    is_ok &= _require(_are_close(ball, now["ball"]), "state comes from another ball, or none")

    def starts_alike(is_same: Verdict, other: Player) -> Verdict:
        if is_traced(is_same) or not is_same:
            # If `init` needs a traced value as a Python number, that must be the same.
            with contextlib.suppress(jax.errors.JAXTypeError, UntraceableError):
                return is_same | _are_close(other.init(), player.init())
        return is_same

    numbers = (jnp.asarray(former[setting]) for setting in settings)
    learner = jax.tree.map(lambda leaf: next(numbers) if is_setting(leaf) else leaf, player.learner)
    is_ok &= _require(
        starts_alike(_are_close(former, settings), dataclasses.replace(player, learner=learner)),
        f"state comes from a {name} with other arguments, which are part of its state; go on with "
        "the same ones",
    )
    told = _told(player, loss_range=(ends[0], ends[1]), loss_scale=ends[2])
    return is_ok & _require(
        starts_alike(_are_close(ends, now["range"]), told),
        f"state comes from a run with another loss range, which is part of a {name}'s state; "
        "give both environments one loss_range that holds all their losses",
    )


def _are_close(one: PyTree, other: PyTree) -> Verdict:
    """Compare but for the rounding to float32, since the two runs may differ in precision."""
    one, other = (jax.tree.leaves(jax.tree.map(key_words, tree)) for tree in (one, other))
    xp = jnp if is_traced(one, other) else np
    tests = [xp.allclose(a, b, 1e-6, 0, equal_nan=True) for a, b in zip(one, other, strict=True)]
    return xp.array(tests, bool).all()


def _in_seed_order(learner: PyTree, before: ArrayLike | None, now: Array) -> PyTree:
    """Give the same seeds in another order their own states. Other seeds go by position."""
    if before is None or (not is_traced(before, now) and np.array_equal(before, now)):
        return learner
    before = jnp.asarray(before)
    rows = jnp.argsort(before)[jnp.argsort(jnp.argsort(now))]
    rows = jnp.where((before[rows] == now).all(), rows, jnp.arange(len(now)))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], learner)
