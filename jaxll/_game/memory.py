"""Refusing a run whose states and results cannot fit, before it is compiled."""

import dataclasses
import math
import os

import jax
from jaxtyping import PyTree


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Footprint:
    """For each part of a run, its name and the bytes that one seed's state and saves take."""

    sizes: tuple[tuple[str, int, int], ...]

    def check(self, limit: float, source: str, *, seeds: int, lanes: int) -> None:
        """`seeds` keep their saves, and `lanes` run at once. `source` says what set the limit."""
        needs = {name: saves * seeds + state * lanes for name, state, saves in self.sizes}
        if sum(needs.values()) > limit:
            name = max(needs, key=needs.__getitem__)
            raise ValueError(
                f"this run needs at least {sum(needs.values()) / 1e9:.3g} GB, of which {name} "
                f"takes {needs[name] / 1e9:.3g}, but {source} {limit / 1e9:.3g} GB; reduce seeds, "
                "the size of the problem, the points in save_at or what is recorded"
            )


def size_in_bytes(tree: PyTree) -> int:
    kinds = map(jax.typeof, jax.tree.leaves(tree))
    return sum(math.prod(kind.shape) * kind.dtype.itemsize for kind in kinds)


def device_bytes() -> float:
    """The memory of the default device."""
    if usage := jax.local_devices()[0].memory_stats():
        return usage.get("bytes_limit", math.inf)
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
