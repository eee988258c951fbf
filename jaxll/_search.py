"""Gradient ascent on a table of losses, to find where a learner does badly."""

import dataclasses
import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.checks import as_count, as_number
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, thaw
from jaxll._core.streams import as_key
from jaxll._engine.simulate import simulate
from jaxll.envs._adversary import space_from_counts
from jaxll.envs._instances import check_size
from jaxll.envs._table import Table

_Optimizer: TypeAlias = optax.GradientTransformation | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorstCase:
    """The worst table that a search met. Its regret is a lower bound on the learner's worst.

    Attributes:
        losses: `[T, M]` or `[K, n, G, H]`, in [0, 1].
        regret: the learner's final regret on them.
        history: `[num_restarts, num_steps + 1]`, the regret before each step and after the last.
    """

    losses: np.ndarray
    regret: float
    history: np.ndarray


def find_worst_case(
    learner: Learner,
    *,
    key: PRNGKeyArray | int,
    num_rounds: int,
    num_experts: int | None = None,
    num_tasks: int | None = None,
    num_representations: int | None = None,
    num_hypotheses: int | None = None,
    num_steps: int = 300,
    num_restarts: int = 16,
    rate: float = 0.1,
    optimizer: optax.GradientTransformation | None = None,
) -> WorstCase:
    """Search for losses in [0, 1] on which a differentiable learner has large regret.

    Each restart begins at a uniformly random table, climbs the gradient of `simulate`'s final
    regret, and is projected back onto [0, 1] after each step. The search is local, so the true
    worst case may be worse. It learns little about weights that jump, as Follow-the-Leader's do.

    Args:
        learner: one with full feedback that draws nothing at random.
        key: for the starting tables.
        num_rounds: T, or n for a lifelong problem.
        num_experts: M, for a single task.
        num_tasks: K, for a lifelong problem.
        num_representations: G, for a lifelong problem.
        num_hypotheses: H, for a lifelong problem.
        num_steps: gradient steps in each restart.
        num_restarts: searches run side by side.
        rate: Adam's step size.
        optimizer: an optax optimiser to use in place of Adam. It minimises the negated regret.

    >>> import jaxll
    >>> hedge = jaxll.learners.Hedge(1.0)
    >>> found = jaxll.find_worst_case(hedge, key=0, num_rounds=1, num_experts=2, num_steps=20)
    >>> found.regret
    0.5
    """
    if as_learner("learner", learner).feedback != "full" or learner.randomized:
        raise ValueError(
            f"{type(learner).__name__} draws at random, and a discrete draw has no useful "
            "gradient; try the strategies of envs.Adversary instead"
        )
    space = space_from_counts(num_experts, num_representations, num_hypotheses)
    if (num_tasks is None) != (num_representations is None):
        raise ValueError("num_tasks is needed with num_representations, and only with it")
    tasks = () if num_tasks is None else (as_count("num_tasks", num_tasks),)
    shape = (*tasks, as_count("num_rounds", num_rounds), *space.loss_shape)
    num_restarts = as_count("num_restarts", num_restarts)
    num_steps = as_count("num_steps", num_steps, maximum=10**7)
    check_size(num_restarts=num_restarts, losses=math.prod(shape))
    rate = as_number("rate", rate, positive=True)
    with jax.threefry_partitionable(True):  # the flag would change the draws
        starts = jax.random.uniform(as_key(key), (num_restarts, *shape))
    tables, history = jax.device_get(_climb(freeze(learner), starts, rate, num_steps, optimizer))
    if len(failures := np.argwhere(~np.isfinite(history))):
        raise ValueError(
            f"{type(learner).__name__} has no finite regret on the table of restart "
            f"{failures[0, 0]}, step {failures[0, 1]}: its plays are not finite, or no distribution"
        )
    peaks = history.max(1)
    return WorstCase(losses=tables[peaks.argmax()], regret=float(peaks.max()), history=history)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _climb(
    frozen_learner: Learner, starts: Array, rate: Array, num_steps: int, optimizer: _Optimizer
) -> tuple[Array, Array]:
    """Return each restart's worst table and its history."""
    learner = thaw(frozen_learner)
    # A kink in the regret can give NaN in one entry, which must not spoil the rest.
    ascent = optax.chain(optax.zero_nans(), optimizer or optax.adam(rate))

    def negated_regret(losses: Array) -> Array:
        end = np.array([len(losses)])
        return -simulate(learner, Table(losses), key=0, save_at=end).regret[0, -1]

    def one_step(carry: PyTree, _: None) -> tuple[PyTree, Array]:
        losses, state, worst, peak = carry
        value, gradient = jax.value_and_grad(negated_regret)(losses)
        is_worse = -value > peak
        worst, peak = jnp.where(is_worse, losses, worst), jnp.where(is_worse, -value, peak)
        updates, state = ascent.update(
            gradient, state, losses, value=value, grad=gradient, value_fn=negated_regret
        )
        losses = optax.projections.projection_box(optax.apply_updates(losses, updates), 0, 1)
        return (losses, state, worst, peak), -value

    def one_restart(start: Array) -> tuple[Array, Array]:
        carry = (start, ascent.init(start), start, jnp.array(-jnp.inf, start.dtype))
        (_, _, worst, _), history = lax.scan(one_step, carry, length=num_steps + 1)
        return worst, history

    return jax.vmap(one_restart)(starts)
