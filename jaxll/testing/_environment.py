"""The checks of an environment: whether it keeps to the protocol, and to what it declares."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.checks import REALS, Numbers, as_count
from jaxll._core.claims import Claims, claims_of
from jaxll._core.environment import Environment, as_environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze, thaw
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Play, Predictions, Space
from jaxll._game.plan import Plan
from jaxll.testing._checks import Turn, play_turns, require, require_same_traces, run_checks

_SEEDS = np.arange(16)
_LARGEST_RUN = 10**7
_AXES = "[seed, task, round, ...]"


class _RandomLearner(Learner):
    """Plays at random, and differently for each `salt`."""

    salt: Array
    space: Space
    spaces = (Space,)

    def init(self, problem: Problem, key: PRNGKeyArray) -> None:
        return None

    def play(self, state: None, round: Round) -> tuple[None, Play]:
        draws = round.fork(self.salt).uniform(self.space.play_shape)
        if not self.space.is_distribution:
            return None, getattr(self.space, "radius", 1) * (2 * draws - 1) / draws.size
        weights = jax.nn.softmax(4 * draws)
        if isinstance(self.space, JointSimplex):
            return None, JointPlay(jax.nn.softmax(4 * draws[:, 0]), weights)
        return None, weights

    def update(self, state: None, feedback: Feedback) -> None:
        return None


def _counted(values: Numbers, turns: Turn) -> np.ndarray:
    """Put 0 in place of the values, in the losses' shape, that do not count."""
    return np.where(np.asarray(turns.awake), values, 0).astype(np.float64)


def _require_close(message: str, values: np.ndarray, others: np.ndarray) -> None:
    slack = 1e-5 * abs(values[np.isfinite(values)]).max(initial=0)
    if not (same := np.isclose(values, others, 0, slack, equal_nan=True)).all():
        place = np.argwhere(~same)[0].tolist()
        evidence = f"{values[*place]:g} against {others[*place]:g} at {_AXES} = {place}"
        raise AssertionError(f"{message}: {evidence}")


class Runs:
    """The checks, from the most basic on, and the runs that they share."""

    def __init__(self, env: Environment, num_rounds: int, num_tasks: int) -> None:
        try:
            claims = claims_of(env)
        except Exception:  # the check that it belongs to reports it
            claims = Claims.declared_by(env)
        self.plan = Plan(num_rounds=num_rounds, num_tasks=num_tasks, **claims._asdict())
        self.env, self._play_all = env, jax.jit(jax.vmap(self.play, (None, 0, 0)))

    def play(self, env: Environment, seed: Array | int = 0, salt: Array | int = 0) -> Turn:
        player = _RandomLearner(jnp.asarray(salt), thaw(env).space)
        return play_turns(player, env, self.plan, jax.random.key(seed))

    def batch(self, seeds: np.ndarray, salt: int = 0) -> Turn:
        """Play turns `[seeds, K, n, ...]`, in which nobody is awake past the end of a task."""
        turns = jax.device_get(self._play_all(freeze(self.env), seeds, np.full_like(seeds, salt)))
        counts = np.ones(turns.outcome.loss.shape, bool) & (turns.awake is None or turns.awake)
        if self.env.task_lengths is not None:
            for task, length in enumerate(self.env.task_lengths[: self.plan.num_tasks]):
                counts[:, task, length:] = False
        return turns._replace(awake=counts)

    @functools.cached_property
    def turns(self) -> Turn:
        return self.batch(_SEEDS)

    def check_shapes(self) -> None:
        incurred = jax.eval_shape(lambda: self.play(self.env)).outcome.incurred
        require(incurred is None or incurred.ndim == 2, "`incurred` must be one number")

    def check_jit(self) -> None:
        require_same_traces(self.play, freeze(self.env))

    def check_draws(self) -> None:
        claims_of(self.env)

    def check_vmap(self) -> None:
        twins = self.batch(np.zeros_like(_SEEDS))
        mixed, alike = (_counted(run.outcome.loss, run)[:1] for run in (self.turns, twins))
        _require_close("a seed's losses change with the others in its batch", mixed, alike)

    def check_range(self) -> None:
        outcome, counts = self.turns.outcome, np.asarray(self.turns.awake)
        outcome = outcome.replace(shown=outcome.loss) if outcome.shown is None else outcome
        in_round = counts.reshape(*counts.shape[:3], -1).any(-1)
        ranges = {"loss": "loss_range", "mean": "loss_range", "shown": "shown_range"}
        for name, declared in (ranges | {"incurred": "finiteness"}).items():
            if (values := getattr(outcome, name)) is None:
                continue
            low, high = REALS if name == "incurred" else getattr(self.env, declared)
            slack = 1e-5 * (high - low) if math.isfinite(high - low) else 0
            is_bad = ~((values >= low - slack) & (values <= high + slack) & np.isfinite(values))
            is_bad[~(counts if values.shape == counts.shape else in_round)] = False
            if is_bad.any():
                place = np.argwhere(is_bad)[0].tolist()
                evidence = f"{name}{place} is {values[*place]}, outside ({low:g}, {high:g})"
                raise AssertionError(f"{declared} does not hold by {_AXES}: {evidence}")

    def check_oblivious(self) -> None:
        if not self.env.oblivious:
            return
        both = self.turns, self.batch(_SEEDS, salt=1)
        # What is shown of a prediction is a gradient, which rightly depends on it.
        for name in ["loss"] if isinstance(self.env.space, Predictions) else ["loss", "shown"]:
            if getattr(self.turns.outcome, name) is not None:
                values = (_counted(getattr(run.outcome, name), run) for run in both)
                _require_close(f"it says `oblivious`, but `{name}` changes with the plays", *values)

    def check_stationary(self) -> None:
        if self.env.stationary and (mean := self.turns.outcome.mean) is not None:
            values = _counted(mean, self.turns), _counted(mean[:, :, :1], self.turns)
            _require_close("it says `stationary`, but its mean changes within a task", *values)

    def check_mean(self) -> None:
        turns, (low, high) = self.turns, self.env.loss_range
        if turns.outcome.mean is None:
            return
        noise = _counted(turns.outcome.loss, turns) - _counted(turns.outcome.mean, turns)
        width = high - low if math.isfinite(high - low) else abs(noise).max()
        for axes in ((0, 2), (0, 1, 2)):
            # A form of Bernstein's inequality. Its second term covers a rare loss that nobody drew.
            total, allowed = noise.sum(axes), 6.5 * np.sqrt((noise**2).sum(axes)) + 25 * width
            worst = np.unravel_index((abs(total) - allowed).argmax(), total.shape)
            count = max(np.asarray(turns.awake).sum(axes)[worst], 1)
            message = f"over {count} draws, a loss averages {total[worst] / count:+.3g} from `mean`"
            require(abs(total[worst]) <= allowed[worst], message)

    def check_law(self) -> None:
        law, turns = self.env.law, self.turns
        if law is None or law.is_population:
            return
        if (given := turns.outcome.loss if law.is_recorded else turns.outcome.mean) is not None:
            means = np.asarray(law.means)
            by_round = means[:, None] if means.ndim == 3 else np.array(means, ndmin=given.ndim - 1)
            stated = _counted(by_round[: self.plan.num_tasks, : self.plan.num_rounds], turns)
            _require_close("law.means differs from its outcomes", stated, _counted(given, turns))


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
    size = math.prod(as_environment("env", env).space.loss_shape)
    tasks = min(env.num_tasks or (8 if isinstance(env.space, JointSimplex) else 1), 8)
    tasks = as_count("num_tasks", tasks if num_tasks is None else num_tasks)
    rounds = min(env.num_rounds or 500, 500, max(1, 10**6 // (tasks * size)))
    rounds = as_count("num_rounds", rounds if num_rounds is None else num_rounds)
    name = "num_rounds * num_tasks * the number of experts"
    as_count(name, rounds * tasks * size, maximum=_LARGEST_RUN)
    env.check_horizon(num_rounds=rounds, num_tasks=tasks)
    run_checks(env, Runs(env, rounds, tasks), skip)
