"""Experts, and representations, that split into new ones as time passes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, as_array, as_integers, is_traced, nan_unless
from jaxll._core.environment import Environment, as_environment
from jaxll._core.labelled import check_aligned
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import JointSimplex
from jaxll.envs._wrappers import Wrapper


class Branching(Wrapper):
    """Branching experts, the setting of Wu, Hong and Lu (2021), on top of any table or noise.

    Until its birth an expert has the loss of its nearest living ancestor. So it inherits that
    history exactly (their epsilon is 0), and regret is measured against whole lineages. Experts
    (hypotheses) branch by round, anew in each task; representations branch by task.

    Before each play `round.context["experts"]` gives, for each expert, the living one that stands
    for it, and `round.context["representations"]` likewise. `learners.branching_lifelong()` plays
    only the living. Other learners run too, but they know in advance how many will be born.

    Args:
        env: the losses after birth, over experts or over representations and hypotheses.
        parents: `[M]` or `[H]`. Each expert's parent; ignored for those alive from the start.
        births: rounds of the task completed before each expert is born, so 0 for the first ones.
        representation_parents: `[G]`, likewise.
        representation_births: `[G]`, in completed tasks.

    >>> import jaxll
    >>> table = jaxll.envs.Table([[1, 0], [1, 0], [1, 0]])
    >>> env = jaxll.envs.Branching(table, parents=[0, 0], births=[0, 2])
    >>> jaxll.replay(jaxll.learners.BranchingHedge(), env).regret.tolist()
    [0.0, 0.0, 0.5]
    """

    parents: Numbers | None
    births: Numbers | None
    representation_parents: Numbers | None
    representation_births: Numbers | None
    law = None

    def __init__(
        self,
        env: Environment,
        *,
        parents: ArrayLike | None = None,
        births: ArrayLike | None = None,
        representation_parents: ArrayLike | None = None,
        representation_births: ArrayLike | None = None,
    ) -> None:
        self.env = as_environment("env", env)
        if not env.space.is_distribution:
            raise ValueError(f"env must be over experts or representations, not over {env.space}")
        if representation_births is not None and not isinstance(env.space, JointSimplex):
            raise ValueError("representation_births needs an env with representations")
        check_aligned({"parents": parents, "births": births}, axes=[-1])
        check_aligned(
            {"parents": representation_parents, "births": representation_births}, axes=[-1]
        )
        shape = env.space.loss_shape
        self.parents, self.births = _as_tree("", parents, births, shape[-1])
        self.representation_parents, self.representation_births = _as_tree(
            "representation_", representation_parents, representation_births, shape[0]
        )

    @property
    def stationary(self) -> bool:
        return self.env.stationary and self.births is None

    def reveal(self, state: Any, round: Round) -> Round:
        round = self.env.reveal(state, round)
        if round.awake is not None or round.context is not None:
            raise ValueError("Branching needs an env without sleeping experts or a context")
        hint = None if round.hint is None else _inherit(round.hint, self._stand_ins(round))
        return round.replace(context=self._stand_ins(round), hint=hint)

    def step(self, state: Any, round: Round, play: Any) -> tuple[Any, Outcome]:
        state, outcome = self.env.step(state, round.replace(context=None), play)
        parts = {name: getattr(outcome, name) for name in ("loss", "mean", "shown")}
        inherited = {
            name: _inherit(part, round.context) for name, part in parts.items() if part is not None
        }
        return state, outcome.replace(**inherited)

    def _stand_ins(self, round: Round) -> dict[str, Array]:
        trees = {
            "experts": (self.parents, self.births, round.index),
            "representations": (
                self.representation_parents,
                self.representation_births,
                round.task,
            ),
        }
        return {
            level: _ancestors(parents, births, time)
            for level, (parents, births, time) in trees.items()
            if parents is not None and births is not None
        }


def _ancestors(parents: Numbers, births: Numbers, time: Array) -> Array:
    """Each one's nearest living ancestor, by pointer doubling."""
    parents, births = parents.astype(np.int32), births.astype(np.int32)
    pointer = jnp.where(births <= time, jnp.arange(len(births)), parents)
    for _ in range((len(births) - 1).bit_length()):
        pointer = pointer[pointer]
    return pointer


def _inherit(values: Array, stand_ins: dict[str, Array]) -> Array:
    values = jnp.asarray(values)
    for level, axis in (("experts", -1), ("representations", 0)):
        if level in stand_ins:
            values = jnp.take(values, stand_ins[level], axis, mode="clip")
    return values


def _as_tree(
    prefix: str, given_parents: ArrayLike | None, given_births: ArrayLike | None, count: int
) -> tuple[Numbers, Numbers] | tuple[None, None]:
    if given_parents is None and given_births is None:
        return None, None
    if given_parents is None or given_births is None:
        raise ValueError(f"give both {prefix}parents and {prefix}births, or neither")
    parents = _as_indices(f"{prefix}parents", given_parents, count, count - 1)
    births = _as_indices(f"{prefix}births", given_births, count, 2**31 - 1)
    if is_traced(parents, births):
        born = jnp.asarray(births)
        return parents, nan_unless((born == 0) | (born[parents.astype(int)] < born), births)
    if (early := (births > 0) & (births[parents] >= births)).any():
        child = early.argmax()
        raise ValueError(
            f"{prefix}births[{child}] is {births[child]}, but must be 0 or later than the birth "
            f"of its parent {parents[child]}, which is {births[parents[child]]}"
        )
    return parents, births


def _as_indices(name: str, values: ArrayLike, count: int, largest: int) -> Numbers:
    """Integers; or floats if they are traced, so that bad ones can be NaN."""
    array = as_array(name, values)
    if array.shape != (count,):
        raise ValueError(f"{name} must have shape [{count}], got {list(array.shape)}")
    if is_traced(array):
        return nan_unless((array >= 0) & (array <= largest) & (array % 1 == 0), array)
    return as_integers(name, array, (0, largest))
