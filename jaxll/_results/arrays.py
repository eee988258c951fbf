"""The arrays of a result and their labels, which selection, statistics and files all read."""

import dataclasses
import itertools
import json
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, PyTree
from numpy.typing import ArrayLike

from jaxll._core.final_state import FinalState
from jaxll._results.facts import Facts, Tagged
from jaxll._results.labels import Axes, Axis, plain_label

Values = Float[Array | np.ndarray, "..."]
"""`[..., seeds, saves]`, and then any axes of the metric's own."""


class _BuiltIn:
    """An attribute that gives the metric of its name, or None."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: "LabelledArrays | None", owner: type) -> Any:
        return self if result is None else result._find(self._name)


class LabelledArrays(eqx.Module):
    """What a `Result` holds. At least one metric has no axes of its own."""

    _: dataclasses.KW_ONLY
    _metrics: dict[str, Values]
    seeds: Integer[Array | np.ndarray, "*mapped seeds"]
    final_state: PyTree = None
    by_task: bool = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True, default=None)
    _save_at: tuple[Any, ...] = eqx.field(static=True)
    _axes: tuple[Axis, ...] = eqx.field(static=True, default=())
    _tagged: Tagged

    regret = _BuiltIn()
    pseudo_regret = _BuiltIn()
    meta_regret = _BuiltIn()
    within_regret = _BuiltIn()
    meta_pseudo_regret = _BuiltIn()
    within_pseudo_regret = _BuiltIn()
    perturbed_regret = _BuiltIn()
    realized_regret = _BuiltIn()
    switching_regret = _BuiltIn()
    best_per_task_regret = _BuiltIn()
    loss = _BuiltIn()
    expert_regret = _BuiltIn()
    expert_pseudo_regret = _BuiltIn()
    weights = _BuiltIn()
    meta_weights = _BuiltIn()

    @classmethod
    def _from_arrays(
        cls,
        arrays: Mapping[str, Values],
        *,
        seeds: Integer[Array | np.ndarray, "*mapped seeds"],
        save_at: ArrayLike,
        by_task: bool,
        names: tuple[str, ...] | None = None,
        axes: Axes | Iterable[Axis] = (),
        info: str = "{}",
        final_state: PyTree = None,
        exact: Mapping[str, ArrayLike] | None = None,
        learner_ranks: Mapping[Hashable, int] | None = None,
    ) -> Self:
        """Wrap arrays under any names.

        `axes` has the labels of each leading axis, and `info` is JSON. `save_at` is
        `[saves]`, or `[..., saves]` if it differs between cells. The leaves of `final_state` start
        with `[..., seeds]`. `exact` says in which cells a metric does not depend on the seed.
        """
        points = np.asarray(save_at)
        rows = points.reshape(-1, points.shape[-1])
        pairs = tuple((name, plain_label(list(labels))) for name, labels in dict(axes).items())
        known = {name: np.asarray(at, bool) for name, at in (exact or {}).items()}
        if isinstance(final_state, FinalState):
            final_state = final_state.labelled(pairs, seeds, names)
        return cls(
            _metrics=dict(arrays),
            seeds=seeds,
            final_state=final_state,
            by_task=by_task,
            names=names,
            _save_at=plain_label(rows[0] if (rows == rows[0]).all() else points),
            _axes=pairs,
            _tagged=Tagged.of(Facts(info, known, learner_ranks or {}), np.shape(seeds)),
        )

    def _with_info(self, info: Mapping[str, object]) -> Self:
        facts = dataclasses.replace(self._tagged.facts, info=json.dumps(info))
        return dataclasses.replace(self, _tagged=Tagged.of(facts, np.shape(self.seeds)))

    @property
    def metrics(self) -> dict[str, Values]:
        """Everything recorded, by name: `[..., seeds, saves]`, then any axes of its own."""
        # JAX sorts a dict's keys, so the order is restored here.
        built_in = [name for name in BUILT_IN if name in self._metrics]
        return {name: self._metrics[name] for name in (*built_in, *sorted(self._metrics))}

    @property
    def save_at(self) -> np.ndarray:
        """`[saves]`, the completed tasks (rounds, for a single task) at each save.

        It is `[..., saves]` after a sweep whose cells have different horizons.
        """
        points = np.array(self._save_at)
        shape = (*self._shape[:-2], points.shape[-1])
        return points if points.ndim == 1 else np.broadcast_to(points, shape)

    @property
    def axes(self) -> Axes:
        """The name and labels of each leading axis. Those from `vmap` are `axis0`, `axis1`, ..."""
        sizes = self._shape[:-2]
        extra = len(sizes) - len(self._axes)
        labelled = dict(self._axes)
        if extra < 0 or tuple(map(len, labelled.values())) != sizes[extra:]:
            # The arrays were reshaped as a pytree, so the labels no longer apply.
            extra, labelled = len(sizes), {}
        names = (name for index in range(len(sizes)) if (name := f"axis{index}") not in labelled)
        mapped = {next(names): tuple(range(size)) for size in sizes[:extra]}
        return Axes(mapped | labelled, self._tagged.facts.ranks)

    @property
    def info(self) -> dict[str, Any]:
        """How `run` made it: the experiment, key, versions, dtype, device and block size."""
        return json.loads(self._tagged.facts.info)

    @property
    def _shape(self) -> tuple[int, ...]:
        """`[..., seeds, saves]`."""
        return min(map(np.shape, self._metrics.values()), key=len, default=())

    def _find(self, name: str) -> Values | None:
        """Look up a metric. A single task's split is not stored, since all is within the task."""
        part, _, whole = name.partition("_")
        is_split = part in ("meta", "within") and whole in ("regret", "pseudo_regret")
        if name in self._metrics or self.by_task or not is_split:
            return self._metrics.get(name)
        total = self._metrics.get(whole)
        if total is None or part == "within":
            return total
        xp = np if isinstance(total, np.ndarray) else jnp
        return xp.broadcast_to(xp.zeros((), total.dtype), total.shape)

    def _is_exact(self, field: str) -> Bool[np.ndarray, "*cells"]:
        """Mark the cells in which a metric is known not to depend on the seed."""
        cells = self._shape[:-2]
        if field not in self._metrics:  # the split of a single task
            part, _, whole = field.partition("_")
            return np.ones(cells, bool) if part == "meta" else self._is_exact(whole)
        known = self._tagged.facts.exact.get(field, np.False_)
        fits = known.shape == cells[len(cells) - known.ndim :]
        return np.broadcast_to(known if fits else False, cells)

    def _scalars(self) -> list[str]:
        """List the metrics that have no axes of their own."""
        rank = len(self._shape)
        return [name for name, array in self.metrics.items() if np.ndim(array) == rank]

    def _seed_ids(self) -> np.ndarray:
        """Return the seeds' ids; their positions, where `vmap` gave each cell other ids."""
        rows = np.reshape(np.asarray(self.seeds), (-1, np.shape(self.seeds)[-1]))
        return rows[0] if (rows == rows[0]).all() else np.arange(rows.shape[1])

    def _inner_axes(self, field: str) -> dict[str, tuple[Any, ...]]:
        """Label the axes of a metric that follow its saves."""
        sizes = np.shape(self._metrics.get(field, ()))[len(self._shape) :]
        labels: list[tuple[Any, ...]] = [tuple(range(size)) for size in sizes]
        if field not in BUILT_IN:
            numbers = [""] if len(sizes) == 1 else range(len(sizes))
            return {f"{field}.index{n}": one for n, one in zip(numbers, labels, strict=True)}
        is_joint = self.meta_weights is not None or np.ndim(self.weights) == len(self._shape) + 2
        titles = ["representation", "hypothesis"] if is_joint else ["expert"]
        if field == "weights" and np.shape(self.expert_regret)[-1:] not in ((), sizes[:1]):
            titles = ["coordinate"]
        titles += [f"{field}{index}" for index in range(len(titles), len(sizes))]
        if sizes and self.names is not None and len(self.names) == sizes[0]:
            labels[0] = self.names
        return dict(zip(titles, labels, strict=False))

    def _entry_names(self, field: str) -> list[str]:
        """Name each number that a metric gives at one save, such as `weights[good]`."""
        entries = itertools.product(*self._inner_axes(field).values())
        return [f"{field}[{', '.join(map(str, entry))}]" if entry else field for entry in entries]


BUILT_IN = tuple(name for name, one in vars(LabelledArrays).items() if isinstance(one, _BuiltIn))
