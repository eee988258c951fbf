"""Carry what the host knows of a result, such as its `info`, through `jit` and `tree.map`.

Facts cannot be static data of the pytree. If JAX compared them, `tree.map` would refuse any two
runs; if it did not, `jit` would hand one result's facts to the next. So they stay on the host, and
a leaf carries their hash. Arithmetic on that leaf loses them, as it should: the difference of two
runs is neither of them.
"""

import dataclasses
import functools
import re
from collections.abc import Hashable, Mapping

import jax
import numpy as np
from jaxtyping import Array, Bool, UInt32

from jaxll._core.checks import is_traced
from jaxll._core.describe import digest

# Two runs of one study differ only in these, and should be equal as pytrees.
_COSTS = re.compile(r'"(seconds|compile_seconds|updates)": [^,}]+')


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
    info: str = "{}"  # JSON
    # For each metric, the cells in which no random draw reaches it.
    exact: Mapping[str, Bool[np.ndarray, "*#cells"]] = dataclasses.field(default_factory=dict)
    # Where selected learners stood in their study, which picks their colours.
    ranks: Mapping[Hashable, int] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def tag(self) -> int:
        exact = sorted((name, at.tolist()) for name, at in self.exact.items() if at.any())
        return int(digest(f"{_COSTS.sub('', self.info)}{exact}{self.ranks}".encode())[:8], 16)

    def tagged(self, shape: tuple[int, ...]) -> "Tagged":
        return Tagged(np.broadcast_to(np.uint32(self.tag), shape), self)


@functools.lru_cache(maxsize=4096)
def _slot(tag: int) -> list[Facts]:
    """Return the place that holds the facts of this tag. Those used longest ago are forgotten."""
    return [Facts()]


class Tagged:
    """Facts as a pytree. Its one leaf is shaped like a result's seeds, and so maps as they do."""

    def __init__(self, tags: UInt32[Array | np.ndarray, "..."], facts: Facts | None = None) -> None:
        self._tags, self._facts = tags, facts

    @property
    def facts(self) -> Facts:
        """The facts, looked up only now, since reading the leaf waits for its computation."""
        if self._facts is None:
            is_array = isinstance(self._tags, np.ndarray | np.generic | jax.Array)
            tags = np.unique(self._tags if is_array and not is_traced(self._tags) else [])
            self._facts = _slot(tags[0].item())[0] if len(tags) == 1 else Facts()
        return self._facts

    def flatten(self) -> tuple[tuple[Array | np.ndarray], None]:
        if self._facts is not None:
            _slot(self._facts.tag)[0] = self._facts
        return (self._tags,), None

    def __reduce__(self) -> tuple[type, tuple[object, Facts]]:
        return type(self), (self._tags, self.facts)


jax.tree_util.register_pytree_node(Tagged, Tagged.flatten, lambda _, leaves: Tagged(*leaves))
