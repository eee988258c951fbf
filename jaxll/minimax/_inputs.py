"""The solvers' arguments: classes, offsets, trees of inputs, and the limit on size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core.checks import as_array, as_count
from jaxll.bounds._inputs import REAL, WHOLE, require

_MAX_SIZE = 10**8


def class_table(predictions: ArrayLike) -> np.ndarray:
    table = as_array("predictions", predictions, shapes={2: "[hypotheses, inputs]"})
    return REAL("predictions", table)


def binary_class(predictions: ArrayLike) -> np.ndarray:
    table = class_table(predictions)
    require("predictions", table, np.isin(table, (0, 1)), "0 or 1")
    return table


def bound_values(name: str, values: ArrayLike | None, size: int) -> np.ndarray:
    """Return one bound for each comparator. +inf asks nothing about that comparator."""
    array = np.asarray(0.0 if values is None else values, dtype=float)
    if array.shape not in ((), (size,)):
        raise ValueError(f"{name} must be a number or have shape ({size},), got {array.shape}")
    array = np.broadcast_to(array, size)
    require(name, array, array > -np.inf, "a real number or +inf")
    if not np.isfinite(array).any():
        raise ValueError(f"{name} is +inf for every comparator; at least one must be finite")
    return array


def refuse_large(what: str, log_size: float, max_size: float | None) -> None:
    """Sizes travel as natural logarithms, because they can have millions of digits."""
    max_size = _MAX_SIZE if max_size is None else max_size
    if not max_size >= 1:
        raise ValueError(f"max_size must be at least 1, got {max_size!r}")
    if log_size > math.log(max_size) + 1e-9:
        exponent, fraction = divmod(log_size / math.log(10), 1)
        raise ValueError(
            f"{what} is too large: its size is {10**fraction:.2f}e+{exponent:02.0f} table entries "
            f"and the limit is {max_size:.2e}. Use fewer rounds or comparators, or raise max_size."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """A tree x_1, x_2(e_1), ..., x_n(e_1 ... e_(n-1)) of input indices, steered by signs e_t.

    Make one with `from_levels` or `constant`, or take the worst tree that a solver found. Equal
    subtrees may be stored once, so a deep tree can be small.

    >>> Tree.from_levels([[0], [1, 2]]).inputs([[-1, 1], [1, 1]]).tolist()
    [[0, 1], [0, 2]]
    """

    num_rounds: int
    _labels: np.ndarray  # [nodes]: the input at each node; the root is node 0
    _children: np.ndarray  # [nodes, 2]: the node after sign -1 and after sign +1

    @classmethod
    def from_levels(cls, levels: Sequence[ArrayLike]) -> "Tree":
        """Level t lists its 2^t inputs from left (all signs -1) to right (all signs +1)."""
        rows = [np.atleast_1d(level) for level in levels]
        for t, row in enumerate(rows):
            if row.shape != (2**t,):
                raise ValueError(f"levels[{t}] must have shape ({2**t},), got {row.shape}")
        labels = _indices("levels", np.concatenate(rows) if rows else [])
        return cls._linked(len(rows), labels, 2 * np.arange(len(labels))[:, None] + [1, 2])

    @classmethod
    def constant(cls, inputs: ArrayLike) -> "Tree":
        """A fixed sequence of inputs, as in the classical complexities."""
        labels = _indices("inputs", inputs)
        return cls._linked(len(labels), labels, np.arange(len(labels))[:, None] + [1, 1])

    @classmethod
    def _linked(cls, num_rounds: int, labels: np.ndarray, children: np.ndarray) -> "Tree":
        # Links out of the last level are never followed to a label; keep them in range.
        return cls(num_rounds, labels, np.where(children < len(labels), children, 0))

    def inputs(self, signs: ArrayLike) -> np.ndarray:
        """The inputs met along paths of signs: [..., num_rounds] -> [..., num_rounds]."""
        paths = np.asarray(signs)
        if paths.shape[-1:] != (self.num_rounds,):
            raise ValueError(f"signs must have shape [..., {self.num_rounds}], got {paths.shape}")
        require("signs", paths, np.abs(paths) == 1, "-1 or 1")
        node, met = np.zeros(paths.shape[:-1], int), []
        for t in range(self.num_rounds):
            met.append(self._labels[node])
            node = self._children[node, (paths[..., t] > 0).astype(int)]
        return np.stack(met, axis=-1)

    def __repr__(self) -> str:
        return f"Tree(num_rounds={self.num_rounds})"


def _indices(name: str, inputs: ArrayLike) -> np.ndarray:
    labels = WHOLE(name, inputs).astype(int)
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(f"{name} must list at least one input index, got shape {labels.shape}")
    return labels


def depth(tree: Tree | None, num_rounds: int | None, num_inputs: int) -> int:
    """Return the number of rounds, once the tree (if any) is known to fit the class."""
    if tree is None:
        if num_rounds is None:
            raise ValueError("give num_rounds, or a Tree that has its own")
        return as_count("num_rounds", num_rounds)
    if not isinstance(tree, Tree):
        raise ValueError("tree must be a Tree; see Tree.from_levels and Tree.constant")
    if num_rounds not in (None, tree.num_rounds):
        raise ValueError(f"num_rounds is {num_rounds}, but the tree has {tree.num_rounds} levels")
    if (last := tree._labels.max()) >= num_inputs:
        raise ValueError(f"tree holds input {last}; predictions has inputs 0 to {num_inputs - 1}")
    return tree.num_rounds
