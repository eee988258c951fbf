"""States keep their shapes from round to round, but may start as a plain 0."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jaxll._core.sums import settle


def fit(state: PyTree, like: PyTree) -> PyTree:
    """Broadcast and cast each leaf to its counterpart, as a strongly typed JAX array."""

    def widen(leaf: jax.Array, later: jax.Array) -> jax.Array:
        own, wanted = jax.typeof(leaf), jax.typeof(later)
        is_fit = (own.shape, own.dtype, own.weak_type) == (wanted.shape, wanted.dtype, False)
        is_fit &= isinstance(leaf, jax.Array)
        return leaf if is_fit else jnp.full(wanted.shape, leaf, wanted.dtype)

    return jax.tree.map(widen, state, like)


def check_kept(owner: str, state: PyTree, later: PyTree, *, is_loose: bool = True) -> None:
    """Refuse a state that cannot be broadcast to a later one: unless loose, only a number may."""

    def is_kept(leaf: jax.Array, after: jax.Array) -> bool:
        before, shape = jnp.shape(leaf), jnp.shape(after)
        if not is_loose:
            return before == shape or (before == () and jax.typeof(leaf).weak_type)
        sizes = zip(before[::-1], shape[::-1], strict=False)
        return len(before) <= len(shape) and all(old in (1, new) for old, new in sizes)

    is_alike = jax.tree.structure(state) == jax.tree.structure(later)  # type: ignore[operator]
    if not is_alike or not jax.tree.all(jax.tree.map(is_kept, state, later)):
        first, then = jax.tree.map(jnp.shape, (state, later))
        raise ValueError(
            f"{owner}'s state must keep its structure and shapes, and each method must return it, "
            f"but its shapes start as {first} and become {then}"
        )


def widened(state: PyTree, method: Callable, *arguments: PyTree, is_loose: bool = False) -> PyTree:
    """Return a metric's state in the shapes that it keeps under `method(state, *arguments)`."""
    for turn in range(2):
        later = jax.eval_shape(lambda *given: settle(method(*given)), state, *arguments)
        check_kept("the metric", state, later, is_loose=is_loose and turn == 0)
        shapes, state = jax.tree.map(jnp.shape, state), fit(state, later)
        if shapes == jax.tree.map(jnp.shape, state):
            break
    return state
