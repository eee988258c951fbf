"""What the engine asks of a back end."""

import functools
from typing import Protocol

import jax
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxll._backends.lane import Lane
from jaxll._game.loops import Loops


class Backend(Protocol):
    """A hashable way to run a block of seeds."""

    @property
    def seeds(self) -> int:
        """The size of a block."""

    @property
    def loops(self) -> Loops: ...

    def is_native(self, lane: Lane) -> bool:
        """Whether the lane runs as a native kernel, in place of `run`."""

    def account(self, lane: Lane) -> str:
        """Say how the lane runs, in a few words."""

    def run(self, lane: Lane, shared: PyTree, own: PyTree) -> PyTree:
        """Return the results of a block, with its seeds first, as JAX operations."""


@functools.partial(jax.jit, static_argnums=(0, 1))
def in_blocks(backend: Backend, lane: Lane, shared: PyTree, own: PyTree) -> PyTree:
    """Return the results of any number of seeds, one block after another."""
    count = len(jax.tree.leaves(own)[0])
    if count == backend.seeds:
        return backend.run(lane, shared, own)
    # Spare lanes repeat the last seed.
    rows = np.arange(count + -count % backend.seeds).clip(max=count - 1)
    blocks = jax.tree.map(lambda leaf: leaf[rows.reshape(-1, backend.seeds)], own)
    played = lax.map(functools.partial(backend.run, lane, shared), blocks)
    return jax.tree.map(lambda leaf: leaf.reshape(len(rows), *leaf.shape[2:])[:count], played)
