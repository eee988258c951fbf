"""The checks of a learner, from the most basic to the most demanding."""

import functools
import reprlib
from collections.abc import Callable, Iterable

import jax
import numpy as np

from jaxll._core.checks import as_count
from jaxll._core.claims import problem_for, read
from jaxll._core.environment import Environment, as_environment
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, is_built_in, thaw
from jaxll._core.spaces import Ball, JointSimplex, Predictions, Simplex, Space
from jaxll._game.plan import plan_for, problem_of
from jaxll._game.vetting import vet_learner
from jaxll.envs._linear.supervised import PredictionsFromInputs
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.testing._trials import Plays, Trials, TrialsOn, plan_of, play_through
from jaxll.testing._verdict import require, require_same_traces, run_checks

_TOLERANCE = 1e-3
_PLAY_TOLERANCE = 1e-4
_LARGEST_TABLE = 10**8


def _infeasible_play(space: Space, plays: np.ndarray) -> str | None:
    """What is wrong with the first play of `[rounds, ..., entries]` that is outside the space."""
    plays = plays.astype(np.float64)
    wanted, good = "finite", np.isfinite(plays).all(-1)
    if space.is_distribution:
        wanted = "a distribution"
        good &= (plays >= 0).all(-1) & (abs(plays.sum(-1) - 1) < _PLAY_TOLERANCE)
    elif isinstance(space, Ball) and space.constrained:
        wanted = "in the ball"
        good &= np.linalg.norm(plays, space.norm, axis=-1) <= space.radius * (1 + _PLAY_TOLERANCE)
    if good.all():
        return None
    first = good.reshape(len(plays), -1).all(-1).argmin()
    return f"play {first} is not {wanted}: {reprlib.repr(plays[first].tolist())}"


def _require_feasible(space: Space, run: Plays, losses: str, rounds: int | None = None) -> None:
    for plays in run:
        fault = _infeasible_play(space, plays[:rounds])
        require(not fault, f"on {losses}, {fault}")


def _difference(run: Plays, other: Plays, rounds: int, tolerance: float = _TOLERANCE) -> str | None:
    """Where two runs' plays first part."""
    for ours, theirs in zip(run, other, strict=True):
        same = np.isclose(ours[:rounds], theirs[:rounds], tolerance, tolerance, equal_nan=True)
        if not same.all():
            first = same.reshape(rounds, -1).all(-1).argmin()
            return f"play {first} changes from {ours[first].tolist()} to {theirs[first].tolist()}"
    return None


def _check_shapes(trials: Trials) -> None:
    jax.eval_shape(functools.partial(play_through, trials.learner), trials.env("random"))


def _check_jit(trials: Trials) -> None:
    require_same_traces(play_through, freeze(trials.learner), trials.env("random"))


def _check_draws(trials: Trials) -> None:
    if is_built_in(trials.learner):
        return
    env = thaw(trials.env("random"))
    seen = read(env, trials.num_rounds, trials.num_tasks)
    vet_learner(trials.learner, problem_of(env, plan_of(env)), seen.revealed, seen.outcome)


def _check_vmap(trials: Trials) -> None:
    batched = trials.batch["random"]
    # Agreeing with the float64 run, which is needed anyway, saves a compilation.
    if _difference(trials.alone("random", x64=True), batched, trials.compared):
        change = _difference(trials.alone("random", x64=False), batched, trials.compared)
        require(not change, f"in a batch, {change}")


def _check_plays(trials: Trials) -> None:
    _require_feasible(trials.space, trials.batch["random"], "random losses", trials.compared)


def _check_look_ahead(trials: Trials) -> None:
    runs = trials.batch["random"], trials.batch["forked"]
    change = _difference(*runs, trials.fork + 1, tolerance=1e-5)
    require(not change, f"when only the losses from round {trials.fork} on change, {change}")


def _require_symmetric(trials: Trials, table: str) -> None:
    # A learner's own draws pick positions, so they are symmetric only in distribution.
    if not trials.learner.randomized:
        runs = trials.batch[table], trials.batch[f"{table}, relabelled"]
        change = _difference(*runs, trials.compared)
        advice = "if that is because it draws at random, give it `randomized = True`"
        message = f"when the experts are relabelled on {table} losses, {change}; {advice}"
        require(not change, message)


def _check_ties(trials: Trials) -> None:
    _require_feasible(trials.space, trials.batch["tied"], "tied losses")
    _require_symmetric(trials, "tied")


def _check_symmetry(trials: Trials) -> None:
    _require_symmetric(trials, "random")


def _check_one_expert(trials: Trials) -> None:
    if trials.has_labels:
        _require_feasible(*trials.shrunk(), "one expert")


def _check_float32(trials: Trials) -> None:
    change = _difference(trials.alone("random", x64=True), trials.batch["random"], trials.compared)
    require(not change or trials.uses_jax_random, f"from float64 to float32, {change}")


def _steady_regret(run: Plays, loss: np.ndarray) -> float:
    weights = run[0] if len(run) == 1 else run[0][..., None] * run[1]
    return float((weights * (loss.astype(np.float64) - loss.min())).sum())


def _check_long_run(trials: Trials) -> None:
    for name in (name for name in trials.tables if name != "forked"):
        _require_feasible(trials.space, trials.batch[name], f"{name} losses")
    if "close" in trials.tables and trials.learner.feedback == "full":
        runs = trials.batch["close"], trials.alone("close", x64=True)
        single, double = (_steady_regret(run, trials.tables["close"][0, 0]) for run in runs)
        require(
            trials.learner.randomized or abs(single - double) <= _TOLERANCE * max(1, abs(double)),
            f"on losses 0.1, 0.1001, ..., regret is {single:.6g} in float32 but {double:.6g} in "
            "float64; add up feedback.regret rather than losses, in a jaxll.Sum",
        )


_CHECKS: dict[str, Callable[[Trials], None]] = {
    "shapes": _check_shapes,
    "jit": _check_jit,
    "draws": _check_draws,
    "vmap": _check_vmap,
    "plays": _check_plays,
    "look_ahead": _check_look_ahead,
    "symmetry": _check_symmetry,
    "ties": _check_ties,
    "one_expert": _check_one_expert,
    "float32": _check_float32,
    "long_run": _check_long_run,
}


def _default_spaces(learner: Learner) -> list[Space]:
    prior = np.asarray(getattr(learner, "prior", None))
    count = len(prior) if prior.ndim == 1 else 4
    spaces = [
        Simplex(count),
        JointSimplex(num_representations=3, num_hypotheses=4),
        Ball(dimension=count),
        Ball(dimension=count, constrained=False),
        PredictionsFromInputs(num_comparators=count, dimension=count),
        PredictionsFromInputs(num_comparators=1, dimension=1),
        Predictions(num_comparators=1, shape=(count,)),
    ]
    return [space for space in spaces if isinstance(space, learner.spaces)]


def _set_up(learner: Learner, space: Space | None, rounds: int | None, tasks: int | None) -> Trials:
    """The trials in the first space that the learner accepts."""
    refusal = ValueError(f"check_learner makes no losses for {space or learner.spaces}")
    for candidate in _default_spaces(learner) if space is None else [space]:
        if not isinstance(candidate, Space):
            break
        predicts = isinstance(candidate, Predictions)
        if predicts and len(candidate.play_shape) > 1:
            break
        is_lifelong = isinstance(candidate, JointSimplex) or (predicts and candidate.play_shape)
        trials = Trials(
            learner,
            candidate,
            as_count("num_rounds", (40 if is_lifelong else 20_000) if rounds is None else rounds),
            as_count("num_tasks", (100 if is_lifelong else 1) if tasks is None else tasks),
        )
        size = trials.num_rounds * trials.num_tasks * int(np.prod(candidate.loss_shape))
        as_count("num_rounds * num_tasks * the number of experts", size, maximum=_LARGEST_TABLE)
        try:
            learner.check(problem_for(trials.env("random"), None, None))
        except ValueError as error:
            refusal = error
        else:
            return trials
    raise refusal


def _set_up_on(learner: Learner, env: Environment, rounds: int | None, tasks: int | None) -> Trials:
    is_lifelong = isinstance(env.space, JointSimplex) or (tasks or env.num_tasks or 1) > 1
    if tasks is None:
        tasks = min(env.num_tasks or 100, 100) if is_lifelong else 1
    if rounds is None:
        rounds = min(env.num_rounds or (40 if is_lifelong else 20_000), max(20_000 // tasks, 1))
    plan, fitted = plan_for(env, rounds, tasks), fit_to_space(learner, env.space)
    size = plan.num_rounds * plan.num_tasks * int(np.prod(env.space.play_shape))
    as_count("num_rounds * num_tasks * the size of a play", size, maximum=_LARGEST_TABLE)
    fitted.check(problem_of(env, plan))
    return TrialsOn(fitted, env.space, plan.num_rounds, plan.num_tasks, env, plan)


def check_learner(
    learner: Learner,
    env: Environment | None = None,
    *,
    space: Space | None = None,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    skip: Iterable[str] = (),
) -> None:
    """Check that a learner keeps to the protocol and is numerically sound, in a few seconds.

    It says nothing about regret bounds. The checks run in this order:

    - `"shapes"`: plays fit the space, and its state keeps its structure and shapes.
    - `"jit"`: it traces with traced hyperparameters, and to the same program each time.
    - `"draws"`: no draw repeats unless `Round.again` asks for it.
    - `"vmap"`: a batch over losses and hyperparameters plays as a single run does.
    - `"plays"`: plays are distributions, or finite and within a constrained ball.
    - `"look_ahead"`: a play does not depend on its own round's losses or on later ones.
    - `"symmetry"`: relabelling the experts, and any prior with them, relabels the plays.
    - `"ties"`: on identical experts, with zero losses at first, plays stay valid and symmetric.
    - `"one_expert"`: plays are valid with one expert, representation, hypothesis or dimension.
    - `"float32"`: the first 200 plays are within 1e-3 of those in float64.
    - `"long_run"`: plays stay valid to the end, also when the best expert becomes the worst. On
      losses 0.1, 0.1001, ..., float32 regret is within 1e-3 max(1, regret) of float64.

    Symmetry is not asked of a `randomized` learner, nor `"float32"` of one that calls `jax.random`,
    whose draws depend on the precision. The regret comparison is only for learners over experts,
    or lifelong, that have full feedback and do not draw.

    On `Predictions`, one number is played as in `envs.Supervised` and a vector as in
    `envs.RegressionTasks`. The targets stand for the losses, and nothing is relabelled or shrunk.

    Args:
        learner: any `Learner`.
        env: an environment to play, for a learner that needs its context, hints or labels. Its
            experts cannot be relabelled or removed, so `"symmetry"`, `"ties"`, `"one_expert"` and
            the comparison of regrets are left out. It runs to its own horizon, or 20,000 rounds.
        space: by default 4 experts (or as many as `learner.prior` has), 3 representations of 4
            hypotheses, the 4-dimensional unit ball, or predictions from 4 inputs.
        num_rounds: by default 20,000, or 40 in each task for a lifelong learner.
        num_tasks: by default 1, or 100 for a lifelong learner.
        skip: the names of checks to leave out.

    Raises:
        AssertionError: for the first check that fails, with its name and the evidence.

    >>> import jaxll
    >>> jaxll.testing.check_learner(jaxll.learners.Hedge(0.5))
    """
    learner, skip = as_learner("learner", learner), [skip] if isinstance(skip, str) else [*skip]
    if env is None:
        return run_checks(learner, _CHECKS, _set_up(learner, space, num_rounds, num_tasks), skip)
    if space is not None:
        raise ValueError("give env or space, since an environment has a space of its own")
    trials = _set_up_on(learner, as_environment("env", env), num_rounds, num_tasks)
    # An adversary may rightly turn a rounding error into another run.
    skip += ["symmetry", "ties"] + ["float32"] * (not plan_of(trials.env("random")).oblivious)
    return run_checks(learner, _CHECKS, trials, skip)
