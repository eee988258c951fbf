"""Join results: of other seeds, other learners, other environments or other swept values."""

import functools
import inspect
import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from jaxll import envs, learners, metrics
from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, digest, distinct, updated
from jaxll._core.sameness import BUILT_IN, UNKNOWN, Identity, difference
from jaxll._results.labels import Axes, is_number, label_text, listed, plain_label
from jaxll._results.result import Result
from jaxll._study.checkpoint import load
from jaxll._study.grid.sweep import HORIZONS, ROOTS, horizons_in, values_on
from jaxll._study.identities import identities_in, record_of
from jaxll._study.migrations import with_cells
from jaxll._study.table import CellTable, indexed, state_arrays

_SUMMED = ("updates", "seconds", "compile_seconds")
_OF_ONE_PART = ("shard", "precision", "unfinished", "witness", "programs")


class _Part:
    """A result, under the name that messages give it."""

    def __init__(self, number: int, given: Result | PathLike) -> None:
        result = given if isinstance(given, Result) else load(given)
        name = f"parts[{number}]" if given is result else str(given)
        if not (info := result.info).keys() >= {"experiment", "key", "dtype"}:
            raise ValueError(f"{name} does not record its experiment; only `run` does that")
        self.name, self.result, self.axes = name, result, result.axes
        self.info: Header = updated(with_cells(info), _built_ins())
        self.experiment: Header = self.info["experiment"]
        self.seeds = np.asarray(result.seeds)
        self.cells = dict(zip(self.axes.places(), identities_in(self.info, self.axes), strict=True))
        points = np.broadcast_to(result.save_at, (*self.axes.shape, result.save_at.shape[-1]))
        self.save_at = points.reshape(self.axes.size, -1)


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
    claims: dict[Hashable, tuple[_Part, Identity]] = {}
    groups: dict[Hashable, list[_Part]] = defaultdict(list)
    for part in itertools.starmap(_Part, enumerate(given)):
        groups[frozenset(part.cells)].append(part)
        # Each part is compared only with the first that made each claim, so the time is linear.
        for topic, scope, claim in _claims(part):
            first, known = claims.setdefault((topic, scope), (part, claim))
            if first is part or (claim == known and claim.fingerprint != UNKNOWN):
                continue
            # Either may come from a later release, whose classes derive more fields.
            change = difference(claim, known, same_code=same_code)
            if change and difference(known, claim, same_code=same_code):
                labels = scope if topic == "cell" else ()
                place = ", ".join(sorted(f"{n} = {label_text(label)}" for n, label in labels))
                if topic in ROOTS and not scope and "shard" not in part.info:
                    change += f"; to join them, run each under a name, as in {{'a': {topic}}}"
                where = place and f" at {place}"
                raise ValueError(f"{part.name} does not match {first.name}{where}: {change}")
    return _united([part for group in groups.values() for part in _in_order(group)])


def _argument(name: str, value: object, scope: Hashable = None) -> tuple[str, Hashable, Identity]:
    return name, scope, Identity({name: value}, {}, BUILT_IN)


def _claims(part: _Part) -> Iterator[tuple[str, Any, Identity]]:
    """Yield what must hold in other parts too: a topic, the labels it holds for, and its value."""
    info, experiment = part.info, part.experiment
    axes = Axes.from_json(experiment["axes"])
    shared = {name: info[name] for name in ("key", "dtype")}
    shared |= {"axes": ", ".join(sorted(part.axes)), "selection": info.get("selected", {})}
    shared |= {root: experiment[root] for root in ROOTS if root not in axes}
    for name, labels in axes.items():
        values = zip(labels, values_on(experiment, name), strict=True)
        shared |= {f"{name}[{label!r}]": value for label, value in values}
    shared |= {name: experiment.get(name) for name in ("record", "switches", "meta_only")}
    shared |= {"metrics": experiment.get("metrics", {}), "use of a state": "state" in experiment}
    shared |= {"by_task": part.result.by_task, "number of points in save_at": part.save_at.shape[1]}
    yield from (_argument(*pair) for pair in shared.items())
    # The states' clocks, and below what factories built, are listed in the order of the axes.
    yield _argument("state", experiment.get("state"), tuple(axes.items()))
    shard = info.get("shard")
    yield _argument("shard", shard and shard | {"index": 0}, frozenset(part.cells))

    # The kinds of axis along which each may vary. An environment may have a horizon of its own.
    given = experiment.get("given", ())
    kinds = {root: {root, *HORIZONS} for root in ROOTS}
    kinds |= {name: {name} if name in given else {name, "env"} for name in HORIZONS}
    kinds["save_at"] = set() if "save_at" in given else {"env", *HORIZONS}
    varies = {name: [a for a in axes if a.partition(".")[0] in kinds[name]] for name in kinds}
    for root in ROOTS:
        built = distinct(experiment.get(f"built_{root}", ()))
        yield _argument(f"built_{root}", built, tuple((a, axes[a]) for a in varies[root]))

    has_factory = any(f"built_{root}" in experiment for root in ROOTS)
    numeric = {name for name, values in experiment["sweep"].items() if all(map(is_number, values))}
    for (place, own), points in zip(part.cells.items(), part.save_at, strict=True):
        config = own.config | {"save_at": points.tolist()}  # `select` may have dropped saves
        for name in (name for name in varies if config[name] is not None):
            yield _argument(name, config[name], frozenset(p for p in place if p[0] in varies[name]))
        yield "cell", place, own._replace(config={n: config[n] for n in ("tuned_for", "save_by")})
        # Cells that differ only in a swept number share one trace, unless a factory built them.
        if len(hashes := own.fingerprint.split()) == 3 and not has_factory:
            others = frozenset(pair for pair in place if pair[0] not in numeric)
            yield hashes[1], others, Identity({}, {}, hashes[2])


@functools.cache
def _built_ins() -> dict[str, type]:
    """Map names to built-in classes, which know the fields that they have gained since."""
    for package in (learners, envs, metrics):
        inspect.getmembers(package)  # loads the lazy names, whose classes would be missed
    packages = learners.__name__, envs.__name__, metrics.__name__
    classes: list[type] = [eqx.Module]
    for kind in classes:
        classes += kind.__subclasses__()
    return {kind.__name__: kind for kind in classes if kind.__module__.startswith(packages)}


def _in_order(group: list[_Part]) -> list[_Part]:
    """Order parts that have the same cells, and refuse a repeated seed or a missing shard."""
    whole = [part for part in group if "unfinished" not in part.info]
    seeds = np.sort(np.concatenate([[], *(part.seeds for part in whole)]))
    for seed in seeds[1:][seeds[1:] == seeds[:-1]]:
        owners = [part.name for part in whole if seed in part.seeds]
        raise ValueError(f"{' and '.join(owners[:2])} overlap: both have the seed {seed:.0f}")
    if not (shard := group[0].info.get("shard")):
        return group
    present, count = {part.info["shard"]["index"] for part in group}, shard["count"]
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in present]:
        raise ValueError(f"missing shards: {listed(missing, 20)}")
    group = sorted(group, key=lambda part: part.info["shard"]["index"])
    if digest(np.concatenate([part.seeds for part in group])) != shard["seeds"]:
        raise ValueError("the shards lack some of their seeds; merge them as `run` gave them")
    return group


def _united(parts: Sequence[_Part]) -> Result:
    first = parts[0]
    axes = Axes({n: tuple(dict.fromkeys(x for p in parts for x in p.axes[n])) for n in first.axes})
    position = {place: n for n, place in enumerate(axes.places())}
    points = {place: row for p in parts for place, row in zip(p.cells, p.save_at, strict=True)}
    save_at = np.array([points.get(place, first.save_at[0]) for place in position])
    is_named = all(part.result.names == first.result.names for part in parts)
    table = CellTable(axes, save_at, first.result.by_task, first.result.names if is_named else None)
    seeds = np.concatenate([part.seeds for part in parts])
    table.add_seeds(seeds[np.sort(np.unique(seeds, return_index=True)[1])])
    exact: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(axes.size, bool))
    for part in parts:
        result, own = part.result, [position[place] for place in part.cells]
        rows, is_partial = table.rows_of(part.seeds), "unfinished" in part.info
        named = result.metrics | state_arrays(result.final_state)
        arrays = {n: np.reshape(a, (len(own), *a.shape[len(axes) :])) for n, a in named.items()}
        for index, at in enumerate(own):
            done = ~np.isnan(arrays["regret"][index, :, -1]) if is_partial else slice(None)
            table.put([at], rows[done], indexed(arrays, index, done))
        for name in result.metrics:
            exact[name][own] |= result._is_exact(name).ravel()

    info = _joint_info(parts)
    cells = {place: own for part in reversed(parts) for place, own in part.cells.items()}
    may_lack = any("unfinished" in part.info for part in parts)
    if not (is_fine := table.done | [[may_lack and place in cells] for place in position]).all():
        at, row = divmod(int(is_fine.argmin()), len(table.seeds))
        raise ValueError(f"no part has the seed {table.seeds[row]} of {axes.text(at)}")
    if not table.done.all():
        info["unfinished"] = int((~table.done).sum())
    info["cells"] = record_of(axes, [cells[place] for place in position])
    return table.result(info, exact)


def _joint_info(parts: Sequence[_Part]) -> Header:
    """Take the first part's record, add up the costs, and list the machines that differ."""
    infos = [part.info for part in parts]
    info = {name: value for name, value in infos[0].items() if name not in _OF_ONE_PART}
    info["experiment"] = _joint_experiment([part.experiment for part in parts])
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
        joint["axes"].append([name, describe([*values])])
        if name in experiments[0]["sweep"]:
            joint["sweep"][name] = list(values.values())
        else:
            joint[name] = describe(values)
    for name in (*HORIZONS, "save_at"):
        joint[name] = distinct(value for one in experiments for value in horizons_in(one, name))
    for name in (f"built_{root}" for root in ROOTS):
        if built := {repr(made): made for one in experiments for made in one.get(name, ())}:
            joint[name] = list(built.values())
    return joint
