"""Carry what the host knows of a result, such as its `info`, through `jit` and `tree.map`.

Facts cannot be static data of the pytree. If JAX compared them, `tree.map` would refuse any two
runs; if it did not, `jit` would hand one result's facts to the next. So they stay on the host, and
a leaf carries their hash. Arithmetic on that leaf loses them, as it should: the difference of two
runs is neither of them.
"""

import collections
import dataclasses
import functools
import re
import threading
from collections.abc import Hashable, Mapping
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Bool, UInt32

from jaxll._core.checks import is_traced
from jaxll._core.describe import digest

_MOST_KEPT = 4096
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


_by_tag: collections.OrderedDict[int, Facts] = collections.OrderedDict()
_lock = threading.Lock()


@jax.tree_util.register_pytree_node_class
class Tagged:
    """Facts as a pytree. Its one leaf is shaped like a result's seeds, and so maps as they do."""

    def __init__(self, tags: UInt32[Array | np.ndarray, "..."], facts: Facts | None = None) -> None:
        self._tags, self._facts = tags, facts

    @classmethod
    def of(cls, facts: Facts, shape: tuple[int, ...]) -> Self:
        return cls(np.broadcast_to(np.uint32(facts.tag), shape), facts)

    @property
    def facts(self) -> Facts:
        """Looked up only now, since reading the leaf waits for the computation that made it."""
        if self._facts is None:
            is_array = isinstance(self._tags, np.ndarray | np.generic | jax.Array)
            tags = np.unique(self._tags if is_array and not is_traced(self._tags) else [])
            self._facts = _by_tag.get(tags[0].item(), Facts()) if len(tags) == 1 else Facts()
        return self._facts

    def tree_flatten(self) -> tuple[tuple[object], None]:
        if self._facts is not None:
            tag = self._facts.tag
            with _lock:
                _by_tag[tag] = self._facts
                _by_tag.move_to_end(tag)
                if len(_by_tag) > _MOST_KEPT:
                    _by_tag.popitem(last=False)
        return (self._tags,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Array]) -> Self:
        return cls(*leaves)

    def __reduce__(self) -> tuple[type, tuple[object, Facts]]:
        return type(self), (self._tags, self.facts)
