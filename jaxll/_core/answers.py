"""The environment's side of a round, with the form of its answers checked."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import as_pair
from jaxll._core.environment import Environment
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import Space


def as_revealed(env: Environment, answer: object, *, is_apart: bool = False) -> Round:
    """Turn what `reveal` returned into the round for `step`, which goes on from its draws."""
    name = author(env, Environment)
    if not isinstance(answer, Round):
        raise ValueError(f"{name}.reveal must return a Round, as round.replace(...) does")
    return answer.replace(**like_loss(name, env.space, awake=answer.awake), _is_apart=is_apart)


def as_outcome(env: Environment, answer: object) -> tuple[PyTree, Outcome]:
    """Check what `step` returned."""
    name = author(env, Environment)
    state, outcome = as_pair(f"{name}.step", "(state, jaxll.Outcome(loss=...))", answer)
    if not isinstance(outcome, Outcome):
        raise ValueError(f"{name}.step must put its loss in a jaxll.Outcome")
    shown = outcome.shown if outcome.incurred is None else None  # or it may be a gradient
    arrays = like_loss(name, env.space, loss=outcome.loss, mean=outcome.mean, shown=shown)
    return state, outcome.replace(**arrays)


def like_loss(source: str, space: Space, **given: ArrayLike | None) -> dict[str, Array]:
    """Return those that are not None as arrays, which must have the shape of a loss."""
    arrays = {}
    for name, value in given.items():
        if value is not None:
            arrays[name] = jnp.asarray(value, bool if name == "awake" else float)
            if arrays[name].shape != space.loss_shape:
                raise ValueError(
                    f"{source} gave `{name}` the shape {list(arrays[name].shape)}, but {name} must "
                    f"have shape {list(space.loss_shape)}, like the losses in its space"
                )
    return arrays
