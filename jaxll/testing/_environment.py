"""The checks of an environment: whether it keeps to the protocol, and to what it declares."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxll._core.checks import Numbers, Range, as_count, check_within
from jaxll._core.claims import Claims, claims_of
from jaxll._core.environment import Environment, as_environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze, thaw
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball, JointPlay, JointSimplex, Predictions, Space
from jaxll._game.plan import Plan
from jaxll.testing._match import Turn
from jaxll.testing._match import turns as play_turns
from jaxll.testing._verdict import require, require_same_traces, run_checks

_SEEDS = np.arange(16)
_LARGEST_RUN = 10**7
_AXES = "[seed, task, round, ...]"


class _Wanderer(Learner):
    """Plays at random, and differently for each `salt`."""

    salt: Array
    space: Space

    def init(self, problem: Problem, key: PRNGKeyArray) -> None:
        return None

    def play(self, state: None, round: Round) -> tuple[None, Array | JointPlay]:
        space = self.space
        draws = round.fork(self.salt).uniform(space.play_shape)
        if not space.is_distribution:
            radius = space.radius if isinstance(space, Ball) else 1
            return None, radius * (2 * draws - 1) / draws.size
        weights = jax.nn.softmax(4 * draws)
        if isinstance(space, JointSimplex):
            return None, JointPlay(jax.nn.softmax(4 * draws[:, 0]), weights)
        return None, weights

    def update(self, state: None, feedback: Feedback) -> None:
        return None


@dataclasses.dataclass
class _Runs:
    env: Environment
    num_rounds: int
    num_tasks: int

    @functools.cached_property
    def plan(self) -> Plan:
        try:
            claims = claims_of(self.env)
        except (ValueError, TypeError):  # the check that it belongs to reports it
            claims = Claims.declared_by(self.env)
        return Plan(num_rounds=self.num_rounds, num_tasks=self.num_tasks, **claims._asdict())

    def play(self, env: Environment, seed: Array | int = 0, salt: Array | int = 0) -> Turn:
        env = thaw(env)
        player = _Wanderer(jnp.asarray(salt), env.space)
        return play_turns(player, env, self.plan, jax.random.key(seed))

    @functools.cached_property
    def _play_all(self) -> Callable[..., Turn]:
        return jax.jit(jax.vmap(self.play, (None, 0, 0)))

    def batch(self, seeds: np.ndarray, salt: int = 0) -> Turn:
        """Turns `[seeds, K, n, ...]`, in which nobody is awake past the end of a task."""
        turns = jax.device_get(self._play_all(freeze(self.env), seeds, np.full_like(seeds, salt)))
        counts = np.ones(turns.outcome.loss.shape, bool) & (turns.awake is None or turns.awake)
        if self.env.task_lengths is not None:
            for task, length in enumerate(self.env.task_lengths[: self.num_tasks]):
                counts[:, task, length:] = False
        return turns._replace(awake=counts)

    @functools.cached_property
    def turns(self) -> Turn:
        return self.batch(_SEEDS)


def _counted(values: Numbers, turns: Turn) -> Float[np.ndarray, "..."]:
    """Values in the losses' shape, with 0 for those that do not count."""
    return np.where(np.asarray(turns.awake), values, 0).astype(np.float64)


def _require_close(message: str, values: np.ndarray, others: np.ndarray) -> None:
    slack = 1e-5 * abs(values[np.isfinite(values)]).max(initial=0)
    differs = ~np.isclose(values, others, 0, slack, equal_nan=True)
    place = np.unravel_index(differs.argmax(), differs.shape)
    evidence = f"{values[place]:g} against {others[place]:g} at {_AXES} = {list(map(int, place))}"
    require(not differs.any(), f"{message}: {evidence}")


def _check_shapes(runs: _Runs) -> None:
    incurred = jax.eval_shape(lambda: runs.play(runs.env)).outcome.incurred
    require(incurred is None or incurred.ndim == 2, "`incurred` must be one number")


def _check_jit(runs: _Runs) -> None:
    require_same_traces(runs.play, freeze(runs.env))


def _check_draws(runs: _Runs) -> None:
    claims_of(runs.env)


def _check_vmap(runs: _Runs) -> None:
    twins = runs.batch(np.zeros_like(_SEEDS))
    mixed, alike = (_counted(run.outcome.loss, run)[:1] for run in (runs.turns, twins))
    _require_close("a seed's losses change with the others in its batch", mixed, alike)


def _check_range(runs: _Runs) -> None:
    env, turns = runs.env, runs.turns
    shown = turns.outcome.loss if turns.outcome.shown is None else turns.outcome.shown
    counts: Bool[np.ndarray, "..."] = np.asarray(turns.awake)
    in_round = counts.reshape(*counts.shape[:3], -1).max(-1)
    parts: list[tuple[str, Array | None, str, Range]] = [
        ("loss", turns.outcome.loss, "loss_range", env.loss_range),
        ("mean", turns.outcome.mean, "loss_range", env.loss_range),
        ("shown", shown, "shown_range", env.shown_range),
        ("incurred", turns.outcome.incurred, "any range", (-math.inf, math.inf)),
    ]
    for name, values, declared, (low, high) in parts:
        if values is not None:
            slack = 1e-5 * (high - low) if math.isfinite(high - low) else 0
            where = counts
            if values.shape != counts.shape:
                where = in_round.reshape(in_round.shape + (1,) * (values.ndim - 3))
            is_inside = (values >= low - slack) & (values <= high + slack) & np.isfinite(values)
            try:
                check_within(name, values, (low, high), where=where & ~is_inside)
            except ValueError as error:
                raise AssertionError(f"{declared} does not hold by {_AXES}: {error}") from None


def _check_oblivious(runs: _Runs) -> None:
    if not runs.env.oblivious:
        return
    both = runs.turns, runs.batch(_SEEDS, salt=1)
    # What is shown of a prediction is a gradient, which rightly depends on it.
    for name in ["loss"] if isinstance(runs.env.space, Predictions) else ["loss", "shown"]:
        if getattr(runs.turns.outcome, name) is not None:
            values = (_counted(getattr(run.outcome, name), run) for run in both)
            _require_close(f"it declares `oblivious`, but `{name}` changes with the plays", *values)


def _check_stationary(runs: _Runs) -> None:
    turns = runs.turns
    if runs.env.stationary and (mean := turns.outcome.mean) is not None:
        first = np.broadcast_to(mean[:, :, :1], mean.shape)
        message = "it declares `stationary`, but its mean changes within a task"
        _require_close(message, _counted(mean, turns), _counted(first, turns))


def _check_mean(runs: _Runs) -> None:
    turns = runs.turns
    if turns.outcome.mean is None:
        return
    noise = _counted(turns.outcome.loss, turns) - _counted(turns.outcome.mean, turns)
    width = runs.env.loss_range[1] - runs.env.loss_range[0]
    width = width if math.isfinite(width) else abs(noise).max()
    for axes in ((0, 2), (0, 1, 2)):
        # A form of Bernstein's inequality: the second term covers a rare loss that nobody drew.
        total, allowed = noise.sum(axes), 6.5 * np.sqrt((noise**2).sum(axes)) + 25 * width
        worst = np.unravel_index((abs(total) - allowed).argmax(), total.shape)
        count = max(np.asarray(turns.awake).sum(axes)[worst], 1)
        require(
            abs(total[worst]) <= allowed[worst],
            f"over {count} draws, a loss averages {total[worst] / count:+.3g} from its `mean`",
        )


def _check_law(runs: _Runs) -> None:
    law, turns = runs.env.law, runs.turns
    if law is None or law.is_population:
        return
    given = turns.outcome.loss if law.is_recorded else turns.outcome.mean
    if given is None:
        return
    means = np.asarray(law.means)
    if means.ndim == 3:
        means = means[:, None]
    means = means.reshape((1,) * (given.ndim - 1 - means.ndim) + means.shape)
    stated = np.broadcast_to(means[: runs.num_tasks, : runs.num_rounds], given.shape)
    message = "law.means differs from its outcomes"
    _require_close(message, _counted(stated, turns), _counted(given, turns))


_CHECKS: dict[str, Callable[[_Runs], None]] = {
    "shapes": _check_shapes,
    "jit": _check_jit,
    "draws": _check_draws,
    "vmap": _check_vmap,
    "range": _check_range,
    "oblivious": _check_oblivious,
    "stationary": _check_stationary,
    "mean": _check_mean,
    "law": _check_law,
}


def check_environment(
    env: Environment,
    *,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    skip: Iterable[str] = (),
) -> None:
    """Check that an environment keeps to the protocol and to what it declares, in a few seconds.

    No run can tell whether losses average to `Outcome.mean`. Here 16 seeds face random plays, and
    the checks run in this order:

    - `"shapes"`: outcomes fit its space, and its state keeps its structure and shapes.
    - `"jit"`: it traces with traced arrays, and to the same program each time.
    - `"draws"`: no draw repeats unless `Round.again` asks for it.
    - `"vmap"`: a seed's losses do not depend on the other seeds of its batch.
    - `"range"`: losses, means and shown losses are finite and in their declared ranges.
    - `"oblivious"`: if it says so, other plays meet the same losses.
    - `"stationary"`: if it says so, `Outcome.mean` is constant within each task.
    - `"mean"`: each expert's losses average to `Outcome.mean`, on each task and over all. The
      limit is about seven standard errors.
    - `"law"`: the means of its `law` are those of its outcomes.

    Args:
        env: any `Environment`.
        num_rounds: by default its own, up to 500.
        num_tasks: by default its own, up to 8.
        skip: the names of checks to leave out.

    Raises:
        AssertionError: for the first check that fails, with its name and the evidence.

    >>> import jaxll
    >>> jaxll.testing.check_environment(jaxll.envs.Bernoulli([0.3, 0.5]))
    """
    env = as_environment("env", env)
    size = math.prod(env.space.loss_shape)
    if num_tasks is None:
        num_tasks = min(env.num_tasks or (8 if isinstance(env.space, JointSimplex) else 1), 8)
    num_tasks = as_count("num_tasks", num_tasks)
    if num_rounds is None:
        num_rounds = min(env.num_rounds or 500, 500, max(1, 10**6 // (num_tasks * size)))
    num_rounds = as_count("num_rounds", num_rounds)
    name = "num_rounds * num_tasks * the number of experts"
    as_count(name, num_rounds * num_tasks * size, maximum=_LARGEST_RUN)
    env.check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
    run_checks(env, _CHECKS, _Runs(env, num_rounds, num_tasks), skip)
