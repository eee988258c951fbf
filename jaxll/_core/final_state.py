"""Where a run ended, for another to go on from."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Integer, PyTree

from jaxll._core.checks import is_traced
from jaxll._core.describe import digest
from jaxll._core.learner import Learner
from jaxll._core.records import Problem
from jaxll._core.spaces import Ball
from jaxll._core.states import Named, decode, encode, is_revision, within

Axes = tuple[tuple[str, tuple[object, ...]], ...]
"""The name and labels of each leading axis."""

# The cells of a study may have states of different kinds. Each kind's names then start with a hash
# of its layout, and the name that ends there marks the cells and seeds that are of that kind.
_KIND = re.compile(r"[0-9a-f]{8}::")


class FinalState(eqx.Module):
    """A learner's state and its clock. In a result, every leaf starts with `[*axes, seeds]`.

    A file holds no classes, so in a state that comes from one, or from a study of different
    learners, `learner` is a dict of arrays by path.
    """

    learner: PyTree
    rounds: Int32[Array, "*seeds"]  # completed in the task under way
    tasks: Int32[Array, "*seeds"]
    origin: Named  # the learner's class and numbers, and the problem that it was told
    _: dataclasses.KW_ONLY
    seeds: Integer[Array | np.ndarray, "*seeds"] | None = None
    axes: Axes = eqx.field(static=True, default=())
    names: tuple[str, ...] | None = eqx.field(static=True, default=None)
    # `origin["horizon"]` if all cells agree. It sets shapes, so it must be known under a trace.
    horizon: tuple[int, int] | None = eqx.field(static=True, default=None)
    # None while `learner` is in its classes, which know their own revisions.
    revisions: tuple[tuple[str, int], ...] | None = eqx.field(static=True, default=None)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return arrays `[*axes, seeds, ...]`, under names that keep different kinds apart.

        Cells may be stacked by name, with any filling where a cell lacks a name: NaN, 0 or False.
        """
        leading, arrays = np.shape(self.rounds), self.encoded()
        arrays |= {n: np.full(leading, count) for n, count in arrays.items() if is_revision(n)}
        if not any(map(_KIND.match, arrays)):
            own = within("learner", arrays) | within("settings", arrays)
            layout = sorted((name, array.shape[len(leading) :]) for name, array in own.items())
            kind = digest(repr(layout).encode())[:8] + "::"
            arrays = {kind * (name in own) + name: array for name, array in arrays.items()}
            arrays[kind] = np.ones(leading, bool)
        return {name: np.asarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array | np.ndarray]) -> Self:
        """Undo `to_arrays`. Kinds that no cell has are dropped."""
        kinds = [name for name, marks in arrays.items() if _KIND.fullmatch(name) and marks.any()]
        arrays = {n: a for n, a in arrays.items() if not _KIND.match(n) or n[:10] in kinds}
        if len(kinds) == 1 and arrays[kinds[0]].all():
            arrays = {n.removeprefix(kinds[0]): a for n, a in arrays.items() if n != kinds[0]}
        revisions = {n: int(arrays.pop(n).max()) for n in sorted(filter(is_revision, arrays))}
        own = [n for n in arrays if _KIND.sub("", n, 1).partition(".")[0] == "learner"]
        learner = {name: arrays.pop(name) for name in own}
        rounds, tasks = arrays.pop("rounds"), arrays.pop("tasks")
        horizons = np.reshape(arrays.get("horizon", (0, 0)), (-1, 2))
        is_known = len(horizons) and horizons.all() and (horizons == horizons[0]).all()
        horizon = (int(horizons[0, 0]), int(horizons[0, 1])) if is_known else None
        return cls(learner, rounds, tasks, arrays, horizon=horizon, revisions=(*revisions.items(),))  # type: ignore[arg-type]

    def encoded(self) -> Named:
        """Return the arrays by name, where they are."""
        if self.revisions is None:
            learner = encode(self.learner, "learner")
        else:
            learner = self.learner | {name: np.array(count) for name, count in self.revisions}
        return learner | self.origin | {"rounds": self.rounds, "tasks": self.tasks}

    def in_classes(self, template: PyTree) -> Self:
        """Give `learner` the classes of one seed's `template`. Raises ValueError on a misfit."""
        if self.is_mixed:
            raise ValueError("it holds the states of different learners; select one")
        learner = decode(template, self.encoded(), "learner", np.shape(self.rounds))
        return dataclasses.replace(self, learner=learner, revisions=None)

    @property
    def is_mixed(self) -> bool:
        return any(map(_KIND.match, self.origin))

    def labelled(
        self, axes: Axes, seeds: Array | np.ndarray | None, names: tuple[str, ...] | None
    ) -> Self:
        """Attach a result's labels, by which a later run finds each cell's and seed's own state."""
        state = self
        if (self.is_mixed or self.horizon is None) and not is_traced(self):
            # A selection may have left one kind, or one horizon.
            narrowed = self.from_arrays(self.encoded())
            state = (
                narrowed if self.is_mixed else dataclasses.replace(self, horizon=narrowed.horizon)
            )
        if seeds is not None:
            xp = jnp if isinstance(seeds, jax.Array) else np
            seeds = xp.broadcast_to(seeds, np.shape(self.rounds))
        return dataclasses.replace(state, axes=axes, seeds=seeds, names=names)

    def cell(self, axes: Axes, index: Sequence[int]) -> Self:
        """Return the state `[seeds, ...]` for the cell at `index` in a study with these `axes`."""
        shape = np.shape(self.rounds)[:-1]
        if not shape:
            return self
        if shape == tuple(len(labels) for _, labels in self.axes):
            wanted = {name: labels[at] for (name, labels), at in zip(axes, index, strict=True)}
            index = [_position(name, labels, wanted) for name, labels in self.axes]
        elif shape != (sizes := tuple(len(labels) for _, labels in axes)):
            # Axes from the user's own `vmap` or `stack` have no labels, and go by position.
            raise ValueError(f"state has the axes {list(shape)}, but this study has {list(sizes)}")
        one = jax.tree.map(lambda leaf: leaf[tuple(index)], self)
        return one.labelled((), one.seeds, self.names)


def origin_of(learner: Learner, problem: Problem) -> Named:
    """Record a learner and the problem that it was told, so that a later run can compare."""
    name, space = type(learner).__name__, problem.space
    numbers = [jnp.asarray(leaf) for leaf in jax.tree.leaves(learner) if is_setting(leaf)]
    ball = (space.radius, space.norm) if isinstance(space, Ball) and space.constrained else (0, 0)
    return {
        f"class.{name}": jnp.ones((), bool),
        **{f"settings.{name}.{place}": number for place, number in enumerate(numbers)},
        "range": jnp.array([*problem.loss_range, problem.loss_scale], float),
        "ball": jnp.array(ball, float),
        "horizon": jnp.array([problem.num_rounds, problem.num_tasks], jnp.int32),
    }


def is_setting(leaf: object) -> bool:
    return eqx.is_inexact_array(leaf) and jnp.ndim(leaf) <= 1  # type: ignore[arg-type]


def _position(name: str, labels: tuple[object, ...], wanted: Mapping[str, object]) -> int:
    if name not in wanted:
        raise ValueError(
            f"state has the axis {name!r}, which this study lacks; select one of its labels from "
            "the earlier result"
        )
    if wanted[name] not in labels:
        raise ValueError(
            f"state has no cell with {name}={wanted[name]!r}; its labels are {list(labels)}"
        )
    return labels.index(wanted[name])


# The parts by which to know a state whose class had been revised once when 0.2.0 stored it.
_REVISED_BY_0_2 = (
    ("variance.unit", "variance.scaled._recent"),
    ("squares.unit", "point", "radius"),
    ("peak", "dictionary", "code"),
    ("peak", "parameter", "gradients"),
    ("updates",),
)


def migrate_from_0_2(leaves: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert a final state that 0.2.0 stored by key paths into the arrays of `to_arrays`."""
    arrays = {}
    for path, leaf in leaves.items():
        kind = path[:10] if _KIND.match(path) else ""
        name = re.sub(r"\[(?:'([^']*)'|(?:<flat index )?(-?\d+)>?)\]", r".\1\2", path[len(kind) :])
        arrays[kind + name[1:]] = leaf
    for name in list(arrays):
        for first, *others in _REVISED_BY_0_2:
            node = name.removesuffix(f".{first}")
            if node != name and all(f"{node}.{other}" in arrays for other in others):
                arrays[f"{node}.#revision"] = np.array(1)
    for clock in ("rounds", "tasks"):
        # Each kind had its own, which was 0 in the other cells.
        parts = [arrays.pop(n) for n in list(arrays) if _KIND.sub("", n, 1) == clock]
        arrays[clock] = np.max(parts, axis=0)
    return FinalState.from_arrays(arrays).to_arrays()
