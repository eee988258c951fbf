"""How a block of seeds runs: as a native kernel, through XLA with the seeds last, or plainly."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._backends import kernels
from jaxll._backends.lane import Lane
from jaxll._backends.loops import Scans, Whiles
from jaxll._backends.program import flatten, varying
from jaxll._backends.xla.lanes import Evaluator


@dataclasses.dataclass(frozen=True)
class Backend:
    seeds: int  # in a block
    loops: Scans | Whiles

    def is_native(self, lane: Lane) -> bool:
        """Whether the lane runs as a native kernel, in place of `run`."""
        return not self.loops.known_lengths and kernels.obstacle(lane, self.seeds) is None

    def account(self, lane: Lane) -> str:
        """Say how the lane runs, in a few words."""
        if isinstance(self.loops, Scans):
            return "plain"
        if self.loops.known_lengths:
            return f"tuned, {self.loops.tasks} tasks side by side"
        if not self.is_native(lane):
            return f"tuned, through XLA because of {kernels.obstacle(lane, self.seeds)}"
        lanes = kernels.lowered_for(lane, lane.per_seed, self.seeds).lanes
        layout = f"{lanes} seeds in each vector" if lanes > 1 else "one seed at a time"
        return f"tuned, as a native kernel with {layout}"

    def run(self, lane: Lane, shared: PyTree, per_seed: PyTree) -> PyTree:
        """Return the results of a block, with its seeds first, as JAX operations."""
        # A mutable array cannot leave the `jax.vmap` of a single step.
        if isinstance(self.loops, Scans) or (program := flatten(lane.jaxpr)).makes_refs:
            return jax.vmap(functools.partial(lane, shared))(per_seed)
        is_many = self.seeds > 1
        batched = varying(program, [program.inputs[place] for place in lane.per_seed if is_many])
        per_seed = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1) if is_many else x[0], per_seed)
        evaluator = Evaluator(self.seeds, batched, self.loops.known_lengths)
        results = evaluator.results(program, jax.tree.leaves((shared, per_seed)))
        return lane.played([jnp.moveaxis(result, -1, 0) for result in results])


@functools.partial(jax.jit, static_argnums=(0, 1))
def in_blocks(backend: Backend, lane: Lane, leaves: Sequence[Array]) -> PyTree:
    """Return the results of any number of seeds, one block after another."""
    shared, per_seed, count = (
        leaves[: lane.per_seed[0]],
        leaves[lane.per_seed[0] :],
        len(leaves[-1]),
    )
    if count == backend.seeds:
        return backend.run(lane, shared, per_seed)
    # Spare lanes repeat the last seed.
    rows = np.arange(count + -count % backend.seeds).clip(max=count - 1)
    blocks = jax.tree.map(lambda leaf: leaf[rows.reshape(-1, backend.seeds)], per_seed)
    played = lax.map(functools.partial(backend.run, lane, shared), blocks)
    return jax.tree.map(lambda leaf: leaf.reshape(len(rows), *leaf.shape[2:])[:count], played)
