"""The environment's side of a round, with the form of its answers checked."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import as_pair
from jaxll._core.environment import Environment
from jaxll._core.records import Outcome, Round


def as_revealed(env: Environment, answer: object, *, is_apart: bool = False) -> Round:
    """What `reveal` returned, as the round for `step`, which goes on from its draws."""
    if not isinstance(answer, Round):
        raise ValueError(
            f"{author(env, Environment)}.reveal must return a Round, as round.replace(...) does"
        )
    return answer.replace(awake=_like_loss(env, "awake", answer.awake, bool), _is_apart=is_apart)


def as_outcome(env: Environment, answer: object) -> tuple[PyTree, Outcome]:
    """What `step` returned."""
    name = author(env, Environment)
    state, outcome = as_pair(f"{name}.step", "(state, jaxll.Outcome(loss=...))", answer)
    if not isinstance(outcome, Outcome):
        raise ValueError(f"{name}.step must put its loss in a jaxll.Outcome")
    fields = ("loss", "mean", "shown") if outcome.incurred is None else ("loss", "mean")
    arrays = {field: _like_loss(env, field, getattr(outcome, field), float) for field in fields}
    return state, outcome.replace(**arrays)


def _like_loss(env: Environment, name: str, value: ArrayLike | None, dtype: type) -> Array | None:
    shape = env.space.loss_shape
    if value is not None and jnp.shape(value) != shape:
        raise ValueError(
            f"{author(env, Environment)} gave `{name}` the shape {list(jnp.shape(value))}, "
            f"but losses in its space have {list(shape)}"
        )
    return None if value is None else jnp.asarray(value, dtype)
