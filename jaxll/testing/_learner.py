"""The checks of a learner. They share a horizon, so three compilations serve them all."""

import dataclasses
import functools
import math
import reprlib
from collections.abc import Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.checks import Numbers, Range, as_count
from jaxll._core.claims import read
from jaxll._core.environment import Environment, as_environment
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, is_built_in
from jaxll._core.records import Feedback, Outcome, Problem, Round
from jaxll._core.spaces import Ball, JointSimplex, Play, Predictions, Simplex, Space, space_of
from jaxll._game.plan import Plan, plan_for, problem_of
from jaxll._game.vetting import vet_learner
from jaxll.envs._linear.supervised import PredictionsFromInputs
from jaxll.envs._wrappers import Wrapper
from jaxll.learners._experts.wrapping import forwarded
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.testing._checks import play_turns, require, require_same_traces, run_checks

_TOLERANCE, _PLAY_TOLERANCE = 1e-3, 1e-4
_LARGEST_TABLE = 10**8
_COMPARED_ROUNDS = 200  # later, rounding may rightly flip a leader or a bandit's draw

Plays = list[np.ndarray]
"""The plays of all tasks end to end: one array, or the meta and the within-task weights."""


class Recorded(Environment):
    """Losses `[K, n, ...]` in any space. For predictions, a round's first is its target."""

    losses: Float[Numbers, "K n *loss"]
    space: Space = eqx.field(static=True)
    oblivious = True

    @property
    def loss_range(self) -> Range:
        return (0.0, 1.0) if self.space.is_distribution else (-1.0, 1.0)

    def reveal(self, state: None, round: Round) -> Round:
        if not isinstance(self.space, Predictions):
            return round
        (size,) = self.space.play_shape or self.space.loss_shape
        return round.replace(context=round.uniform((size,)) / size)

    def step(self, state: None, round: Round, play: Array) -> tuple[None, Outcome]:
        loss = jnp.asarray(self.losses)[round.task, round.index]
        if not isinstance(self.space, Predictions):
            return None, Outcome(loss=loss)
        is_linear = bool(self.space.play_shape)
        error = ((play * round.context).sum() if is_linear else play) - loss[0]
        slope = None if is_linear else jnp.clip(error, -1, 1)
        return None, Outcome(loss=loss, incurred=error**2, shown=slope, label=loss[0])


class _Forked(Wrapper):
    """A user's environment, whose losses and labels are 0 from the run's round `start` on."""

    start: Numbers
    horizon: int = eqx.field(static=True)

    def step(self, state: PyTree, round: Round, play: Play) -> tuple[PyTree, Outcome]:
        state, outcome = self.env.step(state, round, play)
        is_forked = round.task * self.horizon + round.index >= self.start
        return state, jax.tree.map(lambda x: jnp.where(is_forked, jnp.zeros_like(x), x), outcome)


def _rotate(tree: PyTree, shift: Numbers) -> PyTree:
    """Rotate each array along all of its axes, so that `[G]` and `[G, H]` are treated alike."""
    return jax.tree.map(lambda x: jnp.roll(jnp.asarray(x), shift, range(jnp.ndim(x))), tree)


class _Relabelled(Learner):
    """Rotates what a learner is told, and puts its play back in the original order.

    Rotating the losses instead would also change which arm the engine draws for a bandit.
    """

    learner: Learner
    shift: Numbers
    spaces, feedback = forwarded("spaces"), forwarded("feedback")

    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        return self.learner.init(problem, key)

    def end_task(self, state: PyTree, problem: Problem, key: PRNGKeyArray) -> PyTree:
        return self.learner.end_task(state, problem, key)

    def play(self, state: PyTree, round: Round) -> tuple[PyTree, PyTree]:
        state, play = self.learner.play(state, round)
        return state, _rotate(play, -self.shift)

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        told = {n: getattr(feedback, n) for n in ("loss", "play", "incurred", "regret", "chosen")}
        return self.learner.update(state, feedback.replace(**_rotate(told, self.shift)))


def _difference(run: Plays, other: Plays, rounds: int, tolerance: float = _TOLERANCE) -> str | None:
    """Say where two runs' plays first part."""
    for ours, theirs in zip(run, other, strict=True):
        same = np.isclose(ours[:rounds], theirs[:rounds], tolerance, tolerance, equal_nan=True)
        if not same.all():
            first = np.argwhere(~same)[0, 0]
            return f"play {first} changes from {ours[first].tolist()} to {theirs[first].tolist()}"
    return None


def _require_feasible(space: Space, run: Plays, losses: str, rounds: int | None = None) -> None:
    for plays in (part[:rounds].astype(np.float64) for part in run):
        wanted, good = "finite", np.isfinite(plays).all(-1)
        if space.is_distribution:
            wanted = "a distribution"
            good &= (plays >= 0).all(-1) & (abs(plays.sum(-1) - 1) < _PLAY_TOLERANCE)
        elif isinstance(space, Ball) and space.constrained:
            wanted, lengths = "in the ball", np.linalg.norm(plays, space.norm, axis=-1)
            good &= lengths <= space.radius * (1 + _PLAY_TOLERANCE)
        if not good.all():
            first = np.argwhere(~good)[0, 0]
            shown = reprlib.repr(plays[first].tolist())
            raise AssertionError(f"on {losses}, play {first} is not {wanted}: {shown}")


class Trials:
    """The checks, from the most basic on, and the runs that they share.

    A run is made from one of the `tables`, which holds its losses. On a user's `env` it holds
    instead the round from which the losses are changed.
    """

    def __init__(self, learner: Learner, space: Space, plan: Plan, env: Environment | None) -> None:
        rounds = plan.num_tasks * plan.num_rounds
        size = rounds * max(math.prod(space.play_shape), math.prod(space.loss_shape))
        as_count("num_rounds * num_tasks * the number of experts", size, maximum=_LARGEST_TABLE)
        self.learner, self.space, self.plan, self.env = learner, space, plan, env
        self.has_labels = env is None and not isinstance(space, Predictions)
        self.compared = min(_COMPARED_ROUNDS, rounds)
        self.fork = self.compared * 5 // 8  # the first round in which "random" and "forked" differ
        starts = {"random": np.array(np.inf), "forked": np.array(float(self.fork))}
        self.tables = self._losses() if env is None else starts
        self._play_one = jax.jit(self.play)

    def _losses(self) -> dict[str, np.ndarray]:
        """Make losses by name. Random ones are multiples of 1/1024, so their ties are exact."""
        shape = (self.plan.num_tasks * self.plan.num_rounds, *self.space.loss_shape)
        rounds = np.arange(shape[0]).reshape(-1, *[1] * len(shape[1:]))
        rank = np.arange(np.prod(shape[1:])).reshape(shape[1:])
        random = np.random.default_rng(0).integers(0, 1025, shape) / 1024
        tied = np.broadcast_to(random.reshape(shape[0], -1)[:, 0].reshape(rounds.shape), shape)
        tables = {"random": random, "forked": np.where(rounds < self.fork, random, 1 - random)}
        if not self.space.is_distribution:
            # A steady loss would rightly send an unconstrained learner to infinity.
            tables["tied"] = np.where(rounds < 4, 0.5, tied)
            tables = {name: (2 * table - 1) / shape[1] for name, table in tables.items()}
        else:
            tables["tied"] = np.where(rounds < 4, 0, tied)
            tables["close"] = np.broadcast_to(0.1 + 1e-4 * (rank % 1000), shape)
            tables["reversed"] = (rank > 0) == (rounds < shape[0] // 2)
        by_task = (self.plan.num_tasks, -1, *shape[1:])
        return {name: table.astype(np.float32).reshape(by_task) for name, table in tables.items()}

    def env_for(self, table: Numbers) -> Environment:
        if self.env is None:
            return Recorded(table, self.space)
        return _Forked(self.env, table, self.plan.num_rounds)

    def play(self, learner: Learner, table: Numbers) -> list[Array]:
        env = freeze(self.env_for(table))  # in the precision of this run
        plays = play_turns(learner, env, self.plan, jax.random.key(0)).play
        return [jax.lax.collapse(jnp.atleast_3d(part), 0, 2) for part in jax.tree.leaves(plays)]

    def alone(self, name: str, *, x64: bool) -> Plays:
        with jax.enable_x64(x64):
            return jax.device_get(self._play_one(freeze(self.learner), self.tables[name]))

    def _is_per_label(self, leaf: Numbers) -> bool:
        return leaf.ndim == 1 and len(leaf) in self.space.loss_shape

    @functools.cached_property
    def batch(self) -> dict[str, Plays]:
        """Every table's run in float32 under one `vmap`, which maps the hyperparameters too."""

        def play_all(cases: list[tuple[Learner, Array]]) -> list[Array]:
            return jax.vmap(self.play)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *cases))

        with jax.enable_x64(False):
            same = _Relabelled(own := freeze(self.learner), np.array(0))
            cases = {name: (same, table) for name, table in self.tables.items()}
            if self.has_labels:
                moved = jax.tree.map(lambda x: np.roll(x, 1) if self._is_per_label(x) else x, own)
                other = _Relabelled(moved, np.array(1))
                cases |= {f"relabelled {n}": (other, self.tables[n]) for n in ("random", "tied")}
            plays = jax.device_get(jax.jit(play_all)(list(cases.values())))
        return {name: [part[lane] for part in plays] for lane, name in enumerate(cases)}

    @functools.cached_property
    def _change_from_float64(self) -> str | None:
        return _difference(self.alone("random", x64=True), self.batch["random"], self.compared)

    def check_shapes(self) -> None:
        jax.eval_shape(functools.partial(self.play, self.learner), self.tables["random"])

    def check_jit(self) -> None:
        require_same_traces(self.play, freeze(self.learner), self.tables["random"])

    def check_draws(self) -> None:
        if not is_built_in(self.learner):
            env = self.env_for(self.tables["random"])
            seen = read(env, self.plan.num_rounds, self.plan.num_tasks)
            vet_learner(self.learner, problem_of(env, self.plan), seen.revealed, seen.outcome)

    def check_vmap(self) -> None:
        # Agreeing with the float64 run, which is needed anyway, saves a compilation.
        if self._change_from_float64:
            runs = self.alone("random", x64=False), self.batch["random"]
            require(not (change := _difference(*runs, self.compared)), f"in a batch, {change}")

    def check_plays(self) -> None:
        _require_feasible(self.space, self.batch["random"], "random losses", self.compared)

    def check_look_ahead(self) -> None:
        change = _difference(self.batch["random"], self.batch["forked"], self.fork + 1, 1e-5)
        require(not change, f"when only the losses from round {self.fork} on change, {change}")

    def check_symmetry(self, table: str = "random") -> None:
        # A learner's own draws pick positions, so they are symmetric only in distribution.
        if self.has_labels and not self.learner.randomized:
            runs = self.batch[table], self.batch[f"relabelled {table}"]
            change = _difference(*runs, self.compared)
            advice = "if that is because it draws at random, give it `randomized = True`"
            require(not change, f"with experts relabelled on {table} losses, {change}; {advice}")

    def check_ties(self) -> None:
        if "tied" in self.tables:
            _require_feasible(self.space, self.batch["tied"], "tied losses")
            self.check_symmetry("tied")

    def check_one_expert(self) -> None:
        def shrink(path: jax.tree_util.KeyPath, leaf: np.ndarray) -> np.ndarray:
            if not self._is_per_label(leaf):
                return leaf
            return np.ones(1) if jax.tree_util.keystr(path).endswith("prior") else leaf[:1]

        if self.has_labels:
            space = space_of((1,) * len(self.space.loss_shape))
            if isinstance(self.space, Ball):
                space = dataclasses.replace(self.space, dimension=1)
            plan = _plan(min(self.plan.num_rounds, 16), min(self.plan.num_tasks, 4))
            small = Trials(jax.tree.map_with_path(shrink, freeze(self.learner)), space, plan, None)
            _require_feasible(space, small.alone("random", x64=False), "one expert")

    def check_float32(self) -> None:
        # An adversary may rightly turn a rounding error into another run.
        if self.plan.oblivious and (change := self._change_from_float64):
            # Unlike `Round.uniform`, `jax.random` draws other numbers in float64.
            program = jax.make_jaxpr(self.play)(freeze(self.learner), self.tables["random"])
            require("random_bits" in str(program), f"from float64 to float32, {change}")

    def check_long_run(self) -> None:
        for name in (name for name in self.tables if name != "forked"):
            _require_feasible(self.space, self.batch[name], f"{name} losses")
        is_exact = self.learner.feedback == "full" and not self.learner.randomized
        if "close" in self.tables and is_exact:
            loss = self.tables["close"][0, 0].astype(np.float64)
            runs = self.batch["close"], self.alone("close", x64=True)
            weights = (run[0] if len(run) == 1 else run[0][..., None] * run[1] for run in runs)
            single, double = ((own * (loss - loss.min())).sum() for own in weights)
            require(
                abs(single - double) <= _TOLERANCE * max(1, abs(double)),
                f"on losses 0.1, 0.1001, ..., regret is {single:.6g} in float32 but {double:.6g} "
                "in float64; add up feedback.regret rather than losses, in a jaxll.Sum",
            )


def _plan(rounds: int, tasks: int) -> Plan:
    rounds, tasks = as_count("num_rounds", rounds), as_count("num_tasks", tasks)
    return Plan(num_rounds=rounds, num_tasks=tasks, oblivious=True, independent_tasks=True)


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


def _in_space(
    learner: Learner, given: Space | None, rounds: int | None, tasks: int | None
) -> Trials:
    """Set up the checks in the first space that the learner accepts."""
    refusal = ValueError(f"check_learner makes no losses for {given or learner.spaces}")
    for space in _default_spaces(learner) if given is None else [given]:
        predicts = isinstance(space, Predictions)
        if not isinstance(space, Space) or (predicts and len(space.play_shape) > 1):
            break
        is_lifelong = isinstance(space, JointSimplex) or (predicts and space.play_shape)
        usual = (40, 100) if is_lifelong else (20_000, 1)
        plan = _plan(usual[0] if rounds is None else rounds, usual[1] if tasks is None else tasks)
        checks = Trials(learner, space, plan, None)
        try:
            learner.check(problem_of(checks.env_for(checks.tables["random"]), plan))
            return checks
        except ValueError as error:
            refusal = error
    raise refusal


def _on_env(learner: Learner, env: Environment, rounds: int | None, tasks: int | None) -> Trials:
    is_lifelong = isinstance(env.space, JointSimplex) or (tasks or env.num_tasks or 1) > 1
    if tasks is None:
        tasks = min(env.num_tasks or 100, 100) if is_lifelong else 1
    if rounds is None:
        rounds = min(env.num_rounds or (40 if is_lifelong else 20_000), max(20_000 // tasks, 1))
    plan, fitted = plan_for(env, rounds, tasks), fit_to_space(learner, env.space)
    fitted.check(problem_of(env, plan))
    return Trials(fitted, env.space, plan, env)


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
    as_learner("learner", learner)
    if env is None:
        checks = _in_space(learner, space, num_rounds, num_tasks)
    elif space is None:
        checks = _on_env(learner, as_environment("env", env), num_rounds, num_tasks)
    else:
        raise ValueError("give env or space, since an environment has a space of its own")
    run_checks(learner, checks, skip)
