"""The runs behind the checks. They share a horizon, so three compilations serve them all."""

import dataclasses
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import KeyPath
from jaxtyping import Array, Float, PyTree

from jaxll._core.checks import Range, Scalar
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.leaves import freeze, thaw
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Ball, Play, Predictions, Space, space_of
from jaxll._game.plan import Plan
from jaxll.envs._wrappers import Wrapper
from jaxll.testing._match import turns
from jaxll.testing._relabel import Relabelled

COMPARED_ROUNDS = 200
"""Plays are compared this far. Later, rounding may rightly flip a leader or a bandit's draw."""


class Recorded(Environment):
    """Losses `[K, n, ...]` in any space. For predictions, a round's first is its target."""

    losses: Float[np.ndarray, "K n *loss"]
    space: Space = eqx.field(static=True)
    oblivious = True

    @property
    def loss_range(self) -> Range:
        return (0.0, 1.0) if self.space.is_distribution else (-1.0, 1.0)

    @property
    def num_tasks(self) -> int:
        return self.losses.shape[0]

    @property
    def num_rounds(self) -> int:
        return self.losses.shape[1]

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


Plays = list[np.ndarray]
"""The plays of all tasks end to end: one array, or the meta and the within-task weights."""


class Forked(Wrapper):
    """A user's environment, whose losses and labels change from the run's round `start` on."""

    start: Scalar
    plan: Plan = eqx.field(static=True)

    def step(self, state: PyTree, round: Round, play: Play) -> tuple[PyTree, Outcome]:
        state, outcome = self.env.step(state, round, play)
        is_forked = round.task * self.plan.num_rounds + round.index >= self.start

        def changed(values: Array) -> Array:
            return jnp.where(is_forked, jnp.zeros_like(values), values)

        return state, jax.tree.map(changed, outcome)


def plan_of(env: Recorded | Forked) -> Plan:
    if isinstance(env, Forked):
        return env.plan
    sizes = {"num_rounds": env.num_rounds, "num_tasks": env.num_tasks}
    return Plan(**sizes, oblivious=True, independent_tasks=True)  # type: ignore[arg-type]


def play_through(learner: Learner, env: Recorded | Forked) -> list[Array]:
    plays = turns(thaw(learner), thaw(env), plan_of(env), jax.random.key(0)).play
    return [lax.collapse(jnp.atleast_3d(part), 0, 2) for part in jax.tree.leaves(plays)]


_play_one = jax.jit(play_through)
_play_all = jax.jit(jax.vmap(play_through))


def _map_arrays(function: Callable[[KeyPath, np.ndarray], np.ndarray], learner: Learner) -> Learner:
    """Apply a function of the path and the leaf to each hyperparameter."""
    with jax.enable_x64(True):
        return jax.tree.map_with_path(function, freeze(learner))


@dataclasses.dataclass
class Trials:
    learner: Learner
    space: Space
    num_rounds: int
    num_tasks: int

    @property
    def compared(self) -> int:
        return min(COMPARED_ROUNDS, self.num_tasks * self.num_rounds)

    @property
    def has_labels(self) -> bool:
        """Whether plays and losses have an entry for each expert, which predictions do not."""
        return not isinstance(self.space, Predictions)

    @property
    def fork(self) -> int:
        """The first round in which the tables "random" and "forked" differ."""
        return self.compared * 5 // 8

    @functools.cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """Losses by name. Random ones are multiples of 1/1024, so that their ties are exact."""
        shape = (self.num_tasks * self.num_rounds, *self.space.loss_shape)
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
        by_task = (self.num_tasks, self.num_rounds, *shape[1:])
        return {name: table.astype(np.float32).reshape(by_task) for name, table in tables.items()}

    def env(self, name: str) -> Recorded | Forked:
        return Recorded(self.tables[name], self.space)

    @functools.cached_property
    def uses_jax_random(self) -> bool:
        """Unlike `Round.uniform`, `jax.random` draws other numbers in float64."""
        program = jax.make_jaxpr(play_through)(freeze(self.learner), self.env("random"))
        return "random_bits" in str(program)

    def _relabelled(self, shift: int) -> Relabelled:
        """Rotate the labels, and with them each hyperparameter that has an entry for each label."""
        sizes = self.space.loss_shape if self.has_labels else ()

        def rotate(path: KeyPath, leaf: np.ndarray) -> np.ndarray:
            return np.roll(leaf, shift) if leaf.ndim == 1 and len(leaf) in sizes else leaf

        orders, inverses = (tuple(np.roll(range(n), by) for n in sizes) for by in (shift, -shift))
        return Relabelled(_map_arrays(rotate, self.learner), orders, inverses)

    @functools.cached_property
    def batch(self) -> dict[str, Plays]:
        """Every table in float32 under one `vmap`, which maps the hyperparameters too."""
        cases = {name: (name, 0) for name in self.tables}
        cases |= {f"{name}, relabelled": (name, 1) for name in ("random", "tied")}
        learners = [self._relabelled(shift) for _, shift in cases.values()]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *learners)
        losses = np.stack([self.tables[name] for name, _ in cases.values()])
        with jax.enable_x64(False):
            plays = jax.device_get(_play_all(stacked, Recorded(losses, self.space)))
        return {case: [part[lane] for part in plays] for lane, case in enumerate(cases)}

    def alone(self, name: str, *, x64: bool) -> Plays:
        env = Recorded(self.tables[name].astype(np.float64), self.space)
        with jax.enable_x64(x64):
            return jax.device_get(_play_one(freeze(self.learner), env))

    def shrunk(self) -> tuple[Space, Plays]:
        """A short run with one expert, one representation and hypothesis, or one dimension."""
        sizes = self.space.loss_shape
        if isinstance(self.space, Ball):
            space: Space = dataclasses.replace(self.space, dimension=1)
        else:
            space = space_of((1,) * len(sizes))

        def shrink(path: KeyPath, leaf: np.ndarray) -> np.ndarray:
            if leaf.ndim != 1 or len(leaf) not in sizes:
                return leaf
            return np.ones(1) if jax.tree_util.keystr(path).endswith("prior") else leaf[:1]

        losses = self.tables["random"][(slice(4), slice(16), *(slice(1) for _ in sizes))]
        with jax.enable_x64(False):
            run = _play_one(_map_arrays(shrink, self.learner), Recorded(losses, space))
        return space, jax.device_get(run)


@dataclasses.dataclass
class TrialsOn(Trials):
    """The runs on a user's environment, whose experts cannot be relabelled or removed."""

    given: Environment
    plan: Plan

    @property
    def has_labels(self) -> bool:
        return False

    @functools.cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """In place of losses, the round from which they are changed."""
        return {"random": np.array(np.inf), "forked": np.array(float(self.fork))}

    def env(self, name: str) -> Forked:
        return freeze(Forked(self.given, float(self.tables[name]), self.plan))

    @functools.cached_property
    def batch(self) -> dict[str, Plays]:
        with jax.enable_x64(False):
            learner, env = freeze(self.learner), self.env("random")

            def play_one(learner: Learner, start: Array) -> list[Array]:
                return play_through(learner, dataclasses.replace(env, start=start))

            twice = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), learner)
            plays = jax.jit(jax.vmap(play_one))(twice, np.stack([*self.tables.values()]))
        lanes = enumerate(self.tables)
        return {name: [np.asarray(part[lane]) for part in plays] for lane, name in lanes}

    def alone(self, name: str, *, x64: bool) -> Plays:
        with jax.enable_x64(x64):
            return jax.device_get(_play_one(freeze(self.learner), self.env(name)))
