"""The arrays of a result with their labels: selecting from them, and handing them to pandas."""

import dataclasses
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, PyTree
from numpy.typing import ArrayLike

from jaxll._core.final_state import FinalState
from jaxll._results.facts import Facts, Tagged
from jaxll._results.labels import Axes, common_row, find_axis, find_labels, label_array, plain_label

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MAX_FRAME_CELLS = 250_000_000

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
    _axes: tuple[tuple[str, tuple[Any, ...]], ...] = eqx.field(static=True, default=())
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
        axes: Axes | Iterable[tuple[str, Iterable[object]]] = (),
        info: str = "{}",
        final_state: PyTree = None,
        exact: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """Wrap arrays under any names.

        `axes` has the labels of each leading axis, and `info` is JSON. `save_at` is
        `[saves]`, or `[..., saves]` if it differs between cells. The leaves of `final_state` start
        with `[..., seeds]`. `exact` says in which cells a metric does not depend on the seed.
        """
        pairs = tuple((name, plain_label(list(labels))) for name, labels in dict(axes).items())
        known = {name: np.asarray(at, bool) for name, at in (exact or {}).items()}
        ranks = (axes if isinstance(axes, Axes) else Axes(pairs)).ranks
        if isinstance(final_state, FinalState):
            final_state = final_state.labelled(pairs, seeds, names)
        return cls(
            _metrics=dict(arrays),
            seeds=seeds,
            final_state=final_state,
            by_task=by_task,
            names=names,
            _save_at=plain_label(common_row(np.asarray(save_at))),
            _axes=pairs,
            _tagged=Facts(info, known, ranks).tagged(np.shape(seeds)),
        )

    def _with_info(self, info: Mapping[str, object]) -> Self:
        facts = dataclasses.replace(self._tagged.facts, info=json.dumps(info))
        return dataclasses.replace(self, _tagged=facts.tagged(np.shape(self.seeds)))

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

    def select(self, labels: Mapping[str, object] | None = None, /, **named: object) -> Self:
        """A part, by label, as in `select(learner="squint", scale=[1, 2], save_at=slice(10, 99))`.

        An axis goes by its name or by the end of its path. One label drops the axis; a list keeps
        it, as does a slice, which includes both ends. `seeds` (ids) and `save_at` always stay.
        """
        choices, axes, info = {**(labels or {}), **named}, self.axes, self.info
        wanted = {find_axis(name, [*axes, "seeds", "save_at"]): choices[name] for name in choices}
        if len(wanted) < len(choices):
            raise ValueError(f"an axis is selected twice among {', '.join(choices)}")
        arrays, state, seeds, save_at = self.metrics, self.final_state, self.seeds, self.save_at
        exact = {name: self._is_exact(name) for name in arrays}
        for name in [name for name in reversed(axes) if name in wanted]:
            whole, (axes, where) = axes[name], axes.narrowed(name, wanted[name])
            arrays, state, exact = _indexed((arrays, state, exact), where)
            seeds = seeds[where] if len(where) < seeds.ndim else seeds  # as after `vmap`
            save_at = save_at[where] if save_at.ndim > 1 else save_at
            if name not in axes and "experiment" in info:  # so that `merge` mixes no cells
                info.setdefault("selected", {})[name] = whole[where[-1]]
        cells = (slice(None),) * len(axes)
        if "seeds" in wanted:
            kept = _kept("seeds", np.asarray(seeds), wanted["seeds"])
            (arrays, state), seeds = _indexed((arrays, state), (*cells, kept)), seeds[..., kept]
        if "save_at" in wanted:
            kept = np.sort(_kept("save_at", save_at, wanted["save_at"]))
            arrays, save_at = _indexed(arrays, (*cells, slice(None), kept)), save_at[..., kept]
        return self._from_arrays(
            arrays,
            seeds=seeds,
            save_at=save_at,
            by_task=self.by_task,
            names=self.names,
            axes=axes,
            info=json.dumps(info),
            final_state=state,
            exact=exact,
        )

    def to_pandas(self) -> "pd.DataFrame":
        """Every number: a row for each cell, seed and save, and a column for each field."""
        import pandas as pd

        if (count := sum(map(np.size, self._metrics.values()))) > MAX_FRAME_CELLS:
            raise ValueError(
                f"a frame of {count:,} numbers is past the limit of {MAX_FRAME_CELLS:,}; "
                "select fewer saves or seeds, or use to_xarray() or mean().to_pandas()"
            )
        shape, seeds = self._shape, np.asarray(self.seeds)
        seeds = seeds.reshape(*seeds.shape[:-1], *[1] * (len(shape) - seeds.ndim - 1), -1, 1)
        columns = self.axes.columns(shape)
        columns["seed"] = np.broadcast_to(seeds, shape).ravel()
        columns["save_at"] = np.broadcast_to(self.save_at[..., None, :], shape).ravel()
        blocks, taken = [pd.DataFrame(columns)], set(columns)
        for field, array in self.metrics.items():
            entries = itertools.product(*self._inner_axes(field).values())
            titles = (f"{field}[{', '.join(map(str, one))}]" if one else field for one in entries)
            values = np.asarray(array).reshape(math.prod(shape), -1)
            blocks.append(pd.DataFrame(values, columns=[_free_name(one, taken) for one in titles]))
        return pd.concat(blocks, axis=1)

    def to_xarray(self) -> "xr.Dataset":
        """Every number, as a data set with the dimensions of `axes`, `seed` and `save_at`."""
        import xarray as xr

        axes, points = self.axes, self.save_at
        time = "save_at" if points.ndim == 1 else "save"
        coordinates: dict[str, Any] = {name: label_array(labels) for name, labels in axes.items()}
        coordinates["seed"] = self._seed_ids()
        coordinates["save_at"] = (*axes, time)[-points.ndim :], points
        for field in self.metrics:
            coordinates |= {name: label_array(one) for name, one in self._inner_axes(field).items()}
        variables, taken = {}, {*coordinates, time}
        for field, array in self.metrics.items():
            dimensions = (*axes, "seed", time, *self._inner_axes(field))
            variables[_free_name(field, taken)] = dimensions, np.asarray(array)
        attributes = {"unit": "tasks" if self.by_task else "rounds", "info": json.dumps(self.info)}
        return xr.Dataset(variables, coordinates, attributes)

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
        ids = common_row(np.asarray(self.seeds))
        return ids if ids.ndim == 1 else np.arange(ids.shape[-1])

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


BUILT_IN = tuple(name for name, one in vars(LabelledArrays).items() if isinstance(one, _BuiltIn))


def _free_name(name: str, taken: set[str]) -> str:
    """Rename a metric that is named like a label, as in `metrics.seed`, and add it to `taken`."""
    while name in taken:
        name = f"metrics.{name}"
    taken.add(name)
    return name


def _indexed(arrays: PyTree, where: tuple[object, ...]) -> PyTree:
    return jax.tree.map(lambda array: array[where], arrays)


def _kept(name: str, labels: np.ndarray, wanted: object) -> np.ndarray:
    """Find positions along the seeds or saves, whose axes are never dropped."""
    if (labels := common_row(labels)).ndim > 1:
        raise ValueError(f"the cells differ in their {name}; select one cell first")
    return np.atleast_1d(find_labels(name, labels.tolist(), wanted))
