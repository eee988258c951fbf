"""Running copies of a learner side by side."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jaxll._core.checks import is_stepped


def for_each_copy(function: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """`jax.vmap`; but under `jax.disable_jit` a loop, so that a user's code sees real numbers."""
    if not is_stepped():
        return jax.vmap(function)(*stacked)
    count = len(jax.tree.leaves(stacked)[0])
    rows = (jax.tree.map(lambda leaf, row=row: leaf[row], stacked) for row in range(count))
    results = [function(*row) for row in rows]
    return jax.tree.map(lambda *leaves: jnp.stack([*map(jnp.asarray, leaves)]), *results)
