"""What a final state records about its run, so that a later run can tell whether it fits."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from jaxll._core.final_state import FinalState as FinalState
from jaxll._core.learner import Learner
from jaxll._core.records import Problem
from jaxll._core.spaces import Ball
from jaxll._core.states import Named


def final_state_of(
    learner: Learner, problem: Problem, state: PyTree, *, rounds: Array, tasks: Array
) -> FinalState:
    """`problem` is the one that the learner's `init` was given."""
    horizon = problem.num_rounds, problem.num_tasks
    return FinalState(state, rounds, tasks, origin_of(learner, problem), horizon=horizon)


def origin_of(learner: Learner, problem: Problem) -> Named:
    name, space = type(learner).__name__, problem.space
    numbers = [jnp.asarray(leaf) for leaf in jax.tree.leaves(learner) if _is_setting(leaf)]
    ball = (space.radius, space.norm) if isinstance(space, Ball) and space.constrained else (0, 0)
    return {
        f"class.{name}": jnp.ones((), bool),
        **{f"settings.{name}.{place}": number for place, number in enumerate(numbers)},
        "range": jnp.array([*problem.loss_range, problem.loss_scale], float),
        "ball": jnp.array(ball, float),
        "horizon": jnp.array([problem.num_rounds, problem.num_tasks], jnp.int32),
    }


def with_settings(learner: Learner, settings: Sequence[Array]) -> Learner:
    numbers = iter(settings)
    return jax.tree.map(lambda leaf: next(numbers) if _is_setting(leaf) else leaf, learner)


def _is_setting(leaf: object) -> bool:
    return eqx.is_inexact_array(leaf) and jnp.ndim(leaf) <= 1  # type: ignore[arg-type]
