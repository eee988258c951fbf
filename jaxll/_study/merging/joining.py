"""Join results: of other seeds, other learners, other environments or other swept values."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Header
from jaxll._core.describe import digest, distinct, first_difference
from jaxll._core.sameness import Identity
from jaxll._results.labels import Axes, Place, plain_label
from jaxll._results.result import Result
from jaxll._study.cluster.shards import shard_order
from jaxll._study.grid.sweep import HORIZONS, ROOTS, horizons_in, values_on
from jaxll._study.loading import load
from jaxll._study.merging.parts import Source, check_together
from jaxll._study.migrations import with_comparable_cells
from jaxll._study.table.cells import record_of
from jaxll._study.table.store import Store
from jaxll._study.table.union import Layout

_SUMMED = ("updates", "seconds", "compile_seconds")
_OF_ONE_PART = ("shard", "precision", "unfinished", "witness", "programs")


def merge(parts: Iterable[Result | PathLike], *, same_code: bool = False) -> Result:
    """Join the shards of a run, or runs of other seeds, learners, environments or swept values.

    The parts need the same axes, and together must give every cell every seed. Labels and seeds
    keep the order in which they first appear, but shards may come in any order. A part that is
    repeated or missing, or that differs in another argument or in what its code computes, raises
    ValueError, which names it.

    Args:
        parts: results of `run`, the paths they were saved to, or checkpoint folders.
        same_code: vouch that your own code computed the same in all parts, where its traces differ
            or cannot be compared.

    >>> import jaxll
    >>> study = jaxll.learners.Hedge(), jaxll.envs.Bernoulli([0.3, 0.5])
    >>> parts = [jaxll.run(*study, key=0, seeds=8, num_rounds=9, shard=(i, 2)) for i in (2, 1)]
    >>> jaxll.merge(parts).seeds.tolist()
    [0, 1, 2, 3, 4, 5, 6, 7]
    """
    given = [parts] if isinstance(parts, Result | str | os.PathLike) else list(parts)
    if not given:
        raise ValueError("there is nothing to merge")
    names = [f"parts[{n}]" if isinstance(one, Result) else str(one) for n, one in enumerate(given)]
    results = [one if isinstance(one, Result) else load(one) for one in given]
    infos = [result.info for result in results]
    for name, info in zip(names, infos, strict=True):
        if not info.keys() >= {"experiment", "key", "dtype"}:
            raise ValueError(f"{name} does not record its experiment; only `run` does that")
    infos = with_comparable_cells(infos, [result.axes for result in results])
    sources = list(map(Source, names, results, infos))
    identities = check_together(sources, same_code=same_code)
    alike: dict[frozenset[Place], list[Source]] = defaultdict(list)
    for source in sources:
        alike[frozenset(source.places)].append(source)
    return _united([one for group in alike.values() for one in _in_order(group)], identities)


def _in_order(group: list[Source]) -> list[Source]:
    """Order parts that have the same cells, and refuse a seed or shard that comes twice."""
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


def _united(sources: Sequence[Source], identities: Mapping[Place, Identity]) -> Result:
    first = sources[0]
    axes = Axes(
        {n: tuple(dict.fromkeys(x for s in sources for x in s.axes[n])) for n in first.axes}
    )
    position = {place: n for n, place in enumerate(axes.places())}
    seeds = np.concatenate([source.seeds for source in sources])
    seeds = seeds[np.sort(np.unique(seeds, return_index=True)[1])]
    names = {source.result.names for source in sources}
    layout = Layout(
        axes=axes,
        save_at=np.tile(first.save_at[0], (axes.size, 1)),
        by_task=first.result.by_task,
        names=names.pop() if len(names) == 1 else None,
        record=first.identities[0].config["record"],
        switches=first.experiment["switches"],
    )
    store = Store(axes.size, seeds)
    exact: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(axes.size, bool))
    for source in sources:
        own = [position[place] for place in source.places]
        layout.save_at[own] = source.save_at
        layout.unite(store, source.part, [[at] for at in own])
        for name in source.result.metrics:
            exact[name][own] |= source.result._is_exact(name).ravel()
    info = _joint_info(sources)
    if not store.done.all():
        may_lack = any("unfinished" in source.info for source in sources)
        is_fine = store.done | [[may_lack and place in identities] for place in position]
        if not is_fine.all():
            at, row = divmod(int(is_fine.argmin()), len(seeds))
            raise ValueError(f"no part has the seed {seeds[row]} of {axes.text(at)}")
        info["unfinished"] = int((~store.done).sum())
    info["cells"] = info["cells"] | record_of(axes, [identities[place] for place in position])
    return layout.result(store.arrays, seeds, info, exact)


def _joint_info(sources: Sequence[Source]) -> Header:
    """Take the first part's record, add up the costs, and list the machines that differ."""
    infos = [source.info for source in sources]
    info = {name: value for name, value in infos[0].items() if name not in _OF_ONE_PART}
    info["experiment"] = _joint_experiment([source.experiment for source in sources])
    info |= {name: sum(one.get(name, 0) for one in infos) for name in _SUMMED}
    for name in ("versions", "device", "num_devices", "block_size"):
        values = (one[name] for one in infos if name in one)
        info[name] = distinct(v for vs in values for v in (vs if isinstance(vs, list) else [vs]))
    if info["experiment"]["axes"] != infos[0]["experiment"]["axes"] and "experiment_file" in info:
        # No one file describes the whole.
        info["experiment_file"] = {"confidence": info["experiment_file"]["confidence"]}
    return info


def _joint_experiment(experiments: Sequence[Header]) -> Header:
    joint: Header = experiments[0] | {"axes": [], "sweep": {}}
    for name, _ in experiments[0]["axes"]:
        values = {
            plain_label(label): value
            for one in experiments
            for label, value in zip(dict(one["axes"])[name], values_on(one, name), strict=True)
        }
        joint["axes"].append([name, [list(v) if isinstance(v, tuple) else v for v in values]])
        if name in experiments[0]["sweep"]:
            joint["sweep"][name] = list(values.values())
        else:
            joint[name] = {str(label): value for label, value in values.items()}
    for name in (*HORIZONS, "save_at"):
        joint[name] = distinct(value for one in experiments for value in horizons_in(one, name))
    for name in {f"built_{root}" for root in ROOTS} & {n for one in experiments for n in one}:
        built = {repr(made): made for one in experiments for made in one.get(name, ())}
        joint[name] = list(built.values())
    return joint
