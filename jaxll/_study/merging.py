"""Joining results: of other seeds, other learners, other environments or other swept values."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._core.describe import digest, distinct, first_difference
from jaxll._results.labels import cell_text
from jaxll._results.result import Result
from jaxll._study.behaviour import disagreement
from jaxll._study.cluster.shards import shard_order
from jaxll._study.loading import load
from jaxll._study.parts import Part, check_same_code, check_same_study, joint_experiment
from jaxll._study.recipes import Place, places
from jaxll._study.table.store import Labels, Store, of_cell, shapes_of

_SUMMED = ("updates", "seconds", "compile_seconds")
_OF_ONE_PART = ("shard", "precision", "witness", "unfinished", "programs")


def merge(parts: Iterable[Result | PathLike]) -> Result:
    """Join the shards of a run, or runs of other seeds, learners, environments or swept values.

    The parts need the same axes, and together must give every cell every seed. Labels and seeds
    keep the order in which they first appear, but shards may come in any order. A part that is
    repeated or missing, or that differs in another argument or in what its code computes, raises
    ValueError, which names it.

    Args:
        parts: results of `run`, the paths they were saved to, or checkpoint folders.

    >>> import jaxll
    >>> study = jaxll.learners.Hedge(), jaxll.envs.Bernoulli([0.3, 0.5])
    >>> parts = [jaxll.run(*study, key=0, seeds=8, num_rounds=9, shard=(i, 2)) for i in (2, 1)]
    >>> jaxll.merge(parts).seeds.tolist()
    [0, 1, 2, 3, 4, 5, 6, 7]
    """
    given = [parts] if isinstance(parts, Result | str | os.PathLike) else list(parts)
    if not given:
        raise ValueError("there is nothing to merge")
    opened = [
        Part(f"parts[{n}]", one) if isinstance(one, Result) else Part(str(one), load(one))
        for n, one in enumerate(given)
    ]
    studies: dict[frozenset[Place], list[Part]] = defaultdict(list)
    for part in opened:
        studies[frozenset(part.places)].append(part)
    firsts = [group[0] for group in studies.values()]
    for number, (first, *rest) in enumerate(studies.values()):
        for part, other in [(first, other) for other in firsts[:number]] + [
            (p, first) for p in rest
        ]:
            check_same_study(part, other)
    ordered = [part for group in studies.values() for part in _in_order(group)]
    check_same_code(ordered)
    return _joined(ordered)


def _in_order(group: list[Part]) -> list[Part]:
    """Parts with the same cells, which may share no seed."""
    first = group[0]
    records: list[Any] = [part.info.get("shard") for part in group]
    for part, record in zip(group, records, strict=True):
        own, wanted = ({"shard": one and one | {"index": 0}} for one in (record, records[0]))
        if difference := first_difference(own, wanted):
            raise ValueError(f"{part.name} does not match {first.name}: its {difference}")
    if records[0]:
        group = [group[n] for n in shard_order([part.name for part in group], records)]
        if digest(np.concatenate([part.seeds for part in group])) != records[0]["seeds"]:
            raise ValueError("the shards lack some of their seeds; merge them as `run` gave them")
    whole = [part for part in group if "unfinished" not in part.info]
    ids, counts = np.unique(
        np.concatenate([[], *(part.seeds for part in whole)]), return_counts=True
    )
    if (counts > 1).any():
        seed = int(ids[counts.argmax()])
        owners = [part.name for part in whole if seed in part.seeds]
        raise ValueError(f"{' and '.join(owners[:2])} overlap: both have the seed {seed}")
    return group


def _joined(parts: Sequence[Part]) -> Result:
    first = parts[0].result
    axes = {n: tuple(dict.fromkeys(x for p in parts for x in p.result.axes[n])) for n in first.axes}
    shape = tuple(map(len, axes.values()))
    position = {place: n for n, place in enumerate(places(list(axes.items())))}
    seeds = np.concatenate([part.seeds for part in parts])
    seeds = seeds[np.sort(np.unique(seeds, return_index=True)[1])]
    store = Store(len(position), seeds)
    save_at = np.zeros((len(position), first.save_at.shape[-1]), np.int64)
    exact: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(position), bool))

    def text(at: int) -> str:
        return cell_text(axes, np.unravel_index(at, shape)) if axes else "the study"

    for part in parts:
        rows, own = store.rows_of(part.seeds), [position[place] for place in part.places]
        store.reserve(shapes_of(part.arrays, 2))
        for index, at in enumerate(own):
            finished = part.finished(index)
            arrays, cell_rows = of_cell(part.arrays, (index, finished)), rows[finished]
            if (twice := store.done[at, cell_rows]).any():
                before = {
                    name: store.arrays[name][(at, cell_rows[twice], *map(slice, array.shape[1:]))]
                    for name, array in arrays.items()
                }
                if change := disagreement(before, of_cell(arrays, twice), part.info["dtype"]):
                    raise ValueError(f"{part.name} repeats {text(at)}, but its {change}")
            store.put([at], cell_rows, arrays)
        save_at[own] = part.save_at
        for name in part.result.metrics:
            exact[name][own] |= part.result._is_exact(name).ravel()
    info = _joint_info(parts)
    if not store.done.all():
        if not any("unfinished" in part.info for part in parts):
            at, row = divmod(int(store.done.argmin()), len(seeds))
            raise ValueError(f"no part has the seed {seeds[row]} of {text(at)}")
        info["unfinished"] = int((~store.done).sum())
    names = first.names if all(part.result.names == first.names for part in parts) else None
    labels = Labels(tuple(axes.items()), save_at.reshape(*shape, -1), first.by_task, names)
    return labels.result(store.arrays, seeds, info, {n: a.reshape(shape) for n, a in exact.items()})


def _joint_info(parts: Sequence[Part]) -> dict[str, Any]:
    """The first part's record, with costs added up, and lists where the parts' machines differ."""
    infos = [part.info for part in parts]
    info = {name: value for name, value in infos[0].items() if name not in _OF_ONE_PART}
    info |= joint_experiment(parts)
    info |= {name: sum(one.get(name, 0) for one in infos) for name in _SUMMED}
    for name in ("versions", "device", "num_devices", "block_size"):
        values = (one[name] for one in infos if name in one)
        info[name] = distinct(v for vs in values for v in (vs if isinstance(vs, list) else [vs]))
    if info["experiment"]["axes"] != infos[0]["experiment"]["axes"] and "experiment_file" in info:
        # No one file describes the whole.
        info["experiment_file"] = {"confidence": info["experiment_file"]["confidence"]}
    return info
