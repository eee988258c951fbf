"""Convert what earlier releases stored into cells with identities. No other module knows them.

0.1.0 described only a whole study, as it was asked for. 0.2.0 described each cell of a checkpoint,
but not of a result, and its hashes of code cannot be compared with ours.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxll import envs, learners
from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.describe import digest, first_difference, updated
from jaxll._core.final_state import migrate_from_0_2
from jaxll._core.sameness import BUILT_IN, UNKNOWN, Identity
from jaxll._results.labels import Axes
from jaxll._study.grid.sweep import HORIZONS, ROOTS, horizons_in, values_on
from jaxll._study.identities import Config, ConfigIndex, Identities, dicts_in, record_of
from jaxll._study.table import STATE, metrics_in, saves_in

_FIRST_STUDY = "experiment.npz"
_DEFAULTS: Config = {"tuned_for": None, "save_by": None, "metrics": {}, "state": None}
# For blocks whose study is lost. Without a key they match no cell.
_NOTHING_SHARED: Config = {"key": None, "dtype": None, "record": [], "switches": None}

# The classes that 0.2.0 corrected, from its changelog.
_CORRECTED = {
    *("AdaptiveMeta", "AdaptiveWithin", "BanditLifelong", "Committing", "FixedDictionary"),
    *("FlipFlop", "FollowTheLeader", "GradientDictionary", "ModelSelection", "OnlineFeatureMap"),
    *("Optax", "RegressionTasks", "SampledDictionary", "SkippingLifelong"),
}
# These depended on the units of the losses, which did no harm on a single task of coins.
_CORRECTED_UNITS = {
    *("AdaHedge", "AdaptiveGradientDescent", "BOA", "MLPoly", "NormalHedge", "OperaMLProd"),
    "OptimisticGradientDescent",
}
_FAR = 256  # every learner lost digits on losses this far from [0, 1]


def _by_position(position: int) -> str:
    """Version 1 named a cell by its place in the folder's one study."""
    return f"position {position}"


def _list_cells(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    # A learner that lacked a swept parameter was stored at the first of its positions.
    first: dict[str, int] = {}
    made = map(json.dumps, _recipes(header["identity"]["experiment"]))
    cells = [[*map(_by_position, (n, first.setdefault(one, n)))] for n, one in enumerate(made)]
    return header | {"cells": cells, "checked": {}}, arrays


def _keep_what_blocks_lack(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Blocks of version 2 state neither the arguments that all cells share nor whose code ran."""
    info, served, users = header["identity"], header["cells"], set()
    if "programs" in header:
        info = info | {"programs": header["programs"]}
        codes = zip(served, _fingerprints(info), strict=True)
        users = {name for ids, code in codes if code != BUILT_IN for name in ids}
    refused = {pair.split("/")[0] for pair, holds in header["checked"].items() if not holds}
    unknown = sorted(users | refused.difference(*served))
    earlier = {"shared": _shared(info), "unknown": unknown}
    axes = info["experiment"]["axes"]
    return header | {"identity": info, "axes": axes, "served": served, "earlier": earlier}, arrays


def _name_cells(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    cells = [{"fingerprint": _by_position(n), "position": n} for n in arrays.pop("cells").tolist()]
    seeds = arrays.pop("seeds")
    return header | {"cells": cells, "metrics": list(arrays)}, numbered(seeds, arrays)


def _name_states(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A state's leaf went by its key path, then `STATE` and the type of a random key."""
    named = {name: arrays[f"metric.{n}"] for n, name in enumerate(header["metrics"])}
    leaves = {name.partition(STATE)[0]: array for name, array in named.items() if STATE in name}
    state = migrate_from_0_2(leaves) if leaves else {}
    named = metrics_in(named) | {STATE + name: array for name, array in state.items()}
    return header | {"metrics": list(named)}, numbered(arrays["seeds"], named)


def numbered(seeds: np.ndarray, arrays: Arrays) -> Arrays:
    """Lay out a block's arrays. Numbered entries let a metric's name be any text."""
    return {"seeds": seeds} | {f"metric.{n}": array for n, array in enumerate(arrays.values())}


STUDY = Format("checkpoint", (_list_cells, _keep_what_blocks_lack))
BLOCK = Format("block", (_name_cells, _name_states))


class EarlierReleases:
    """What a folder's old blocks need from its other files. No old block is ever rewritten."""

    def __init__(self, folder: Path, latest: tuple[Header, Arrays] | None) -> None:
        self._folder, path = folder, folder / _FIRST_STUDY
        first: tuple[Header, Arrays] = STUDY.read(path) if path.exists() else ({}, {})
        self.latest, self._first = latest or first, first[0].get("identity", {})
        self._recipes = _recipes(self._first["experiment"]) if self._first else []
        # A new study takes the place of that of 0.2.0, so it must pass this on.
        self.to_keep = {name: entry for name, entry in self.latest[0].items() if name == "earlier"}
        earlier = self.to_keep.get("earlier", {"shared": _NOTHING_SHARED, "unknown": ()})
        self._shared, self._unknown = earlier["shared"], set(earlier["unknown"])

    def cells_in(self, path: Path, header: Header) -> list[tuple[str, Identity]]:
        """Return the id and the identity of each cell of a block."""
        cells, version = header["cells"], header["version"]
        if version == BLOCK.version:
            return [(one["id"], Identity(*(one[n] for n in Identity._fields))) for one in cells]
        if version == 2:
            configs = (_DEFAULTS | self._shared | cell["description"] for cell in cells)
            found = [Identity(config, {}, BUILT_IN) for config in configs]
        elif not self._first:
            raise ValueError(f"{self._folder} holds blocks but no {_FIRST_STUDY}; put it back")
        elif header.get("experiment") != digest(repr(self._first).encode()):
            raise ValueError(f"{path} belongs to a different experiment; remove it")
        else:
            found = [_first_identity(self._first, self._recipes[one["position"]]) for one in cells]
        return [self._named(one["fingerprint"], own) for one, own in zip(cells, found, strict=True)]

    def _named(self, name: str, identity: Identity) -> tuple[str, Identity]:
        return name, identity._replace(fingerprint=UNKNOWN) if name in self._unknown else identity

    def as_built(self, stored: Mapping[str, Identity], asked: Identities) -> dict[str, Identity]:
        """Give a cell of 0.1.0 the objects that a study builds, if both were asked for alike."""
        if not (names := stored.keys() & map(_by_position, range(len(self._recipes)))):
            return {}
        before = updated(_without_code(self._first["experiment"]), asked.classes)
        configs = {name: updated(stored[name].config, asked.classes) for name in names}
        index, now, found = ConfigIndex(configs), asked.grid.description, []
        for recipe, (own, *_) in zip(_recipes(now), asked.by_position, strict=True):
            for name in index.like(recipe):
                built = configs[name] | {root: own[root] for root in ROOTS}
                # Horizons that differed between environments were their own, and only listed.
                listed = (n for n in HORIZONS if built[n] is None and n not in now["given"])
                built |= {unit: own[unit] for unit in listed if own[unit] in before[unit]}
                if all(built[unit] == own[unit] for unit in HORIZONS) and all(
                    _builds_alike(root, recipe[root], own[root], before, now) for root in ROOTS
                ):
                    built["save_at"] = self._saves(built, asked.grid.table.by_task)[0]
                    found.append(self._named(name, _first_identity(self._first, built)))
        return dict(found)

    def _saves(self, recipe: Config, by_task: bool) -> tuple[object, Sequence[int]]:
        """Find a cell's `save_at`, described and as points. 0.1.0 listed one for each horizon."""
        horizon = recipe["num_tasks" if by_task else "num_rounds"] or 0
        for described in horizons_in(self._first["experiment"], "save_at"):
            points = saves_in(described, horizon)
            if recipe["save_at"] is not None or horizon in points[-1:]:
                return described, points
        return None, ()

    def completed(
        self, finished: Mapping[Path, np.ndarray], seeds: np.ndarray, block: Header
    ) -> tuple[Header, Arrays]:
        """Return the latest study with what an old one did not store.

        `finished` has each block's seeds, `seeds` is their union, and `block` is any one's header.
        """
        header, arrays = self.latest
        if header["version"] == 1:
            header = header | {"by_task": "meta_regret" in block["metrics"], "names": None}
            rows = [self._saves(recipe, header["by_task"])[1] for recipe in self._recipes]
            if not all(rows):
                raise ValueError(
                    f"jaxll 0.1.0 did not store the save_at of {self._folder}; run the study on "
                    "this checkpoint once, which keeps its blocks"
                )
            arrays = {"save_at": np.array(rows)}
        elif header["version"] == 2:
            shape = (*Axes.from_json(header["axes"]).shape, arrays["save_at"].shape[-1])
            arrays = {"save_at": np.broadcast_to(arrays["save_at"], shape).reshape(-1, shape[-1])}
            # 0.2.0 hashed a study's seeds into its blocks' names, which confirm a finished one's.
            asked = "".join(sorted({ids[0] for ids in header["served"]}))
            for prefix, paths in itertools.groupby(finished, lambda path: path.name[6:18]):
                own = np.unique(np.concatenate([finished[path] for path in paths]))
                seeds = own if digest(asked.encode(), own).startswith(prefix) else seeds
        return header, {"seeds": seeds} | arrays


def with_cells(info: Header) -> Header:
    """Give the `info` of an old result the `cells` that `merge` compares.

    It says how its objects were asked for and not how they were built, so its cells have no learner
    or environment. `merge` finds those in the `experiment`.
    """
    if "cells" in info:
        return info
    experiment, recipes = info["experiment"], _recipes(info["experiment"])
    if "programs" in info:
        configs = (_DEFAULTS | _shared(info) | recipe for recipe in recipes)
        cells = list(map(Identity, configs, itertools.repeat({}), _fingerprints(info)))
    else:
        cells = [_first_identity(info, recipe) for recipe in recipes]
    cells = [cell._replace(config=cell.config | dict.fromkeys(ROOTS)) for cell in cells]
    record = record_of(Axes.from_json(experiment["axes"]), cells)
    return info | {"experiment": _without_code(experiment), "cells": record}


def _shared(info: Header) -> Config:
    experiment = info["experiment"]
    shared = {"key": info["key"], "dtype": info["dtype"], "metrics": experiment.get("metrics", {})}
    return shared | {name: experiment[name] for name in ("record", "switches")}


def _fingerprints(info: Header) -> list[str]:
    """Read those of 0.2.0's cells. They equal those of its other shards, and none of ours."""
    wholes = [whole for _, whole in info["programs"]["distinct"]]
    codes = [BUILT_IN if str(one).startswith("jaxll ") else one or UNKNOWN for one in wholes]
    return [codes[number] for number in info["programs"]["cells"]]


def _first_identity(info: Header, recipe: Config) -> Identity:
    """Identify a cell of 0.1.0, whose descriptions held hashes of the users' bytecode."""
    experiment = info["experiment"]
    objects = (recipe[r] if "type" in recipe[r] else experiment[f"built_{r}"] for r in ROOTS)
    learner, env = map(dicts_in, objects)
    names = {node.get("type") or node.get("function") for node in learner + env}
    own = (n for n in dicts_in(experiment) if (n.get("type") or n.get("function")) in names)
    hashes = sorted({node["code"] for node in own if _has_hash(node)})
    code = digest(repr(hashes).encode()) if hashes else BUILT_IN
    revisions = dict.fromkeys(_corrected(learner, env, experiment["record"]), -1)
    return Identity(_DEFAULTS | _shared(info) | _without_code(recipe), revisions, code)


def _corrected(learner: list[Config], env: list[Config], record: Sequence[str]) -> list[str]:
    """List the classes among these descriptions whose numbers 0.2.0 corrected."""
    kinds = {node.get("type") for node in learner + env}
    are_coins = {node["type"] for node in env if "type" in node} <= {"Adversary", "Bernoulli"}
    found = kinds & _CORRECTED
    if "Lifelong" in kinds or not are_coins:
        found |= kinds & _CORRECTED_UNITS
    for node in (node for node in learner + env if "type" in node):
        low, high = map(float, node.get("loss_range") or (0, 1))
        if (
            max(abs(low), abs(high)) > _FAR * min(1, high - low)
            or node.get("meta_update") == "round"
            or (node.get("awake") is not None and "realized_regret" in record)
            or (node.get("task_lengths") is not None and "Perturbed" in kinds)
        ):
            found.add(node["type"])
    return sorted(map(str, found))


def _builds_alike(root: str, recipe: Config, built: Config, before: Header, now: Header) -> bool:
    """A factory may read files or be edited, and 0.1.0 only listed what it built, in order."""
    if "type" in recipe:
        return True
    old, new = before[f"built_{root}"], now[f"built_{root}"]
    makers = {node.get("function") or node.get("class") for node in dicts_in(recipe)}
    is_ours = makers <= {None, "_finish", *learners.__all__, *envs.__all__}  # type: ignore[attr-defined]
    is_in_order = not any(first_difference(*pair) for pair in zip(old, new, strict=False))
    return (is_ours or is_in_order) and not all(first_difference(one, built) for one in old)


def _recipes(experiment: Header) -> list[Config]:
    """List each position's learner, environment, horizons and saves; None where unknown."""
    names = [name for name, _ in experiment["axes"]]
    shared = {root: experiment[root] for root in ROOTS}
    for name in (*HORIZONS, "save_at"):
        first, *others = horizons_in(experiment, name)
        shared[name] = None if others else first
    found = []
    for values in itertools.product(*(values_on(experiment, name) for name in names)):
        recipe = shared
        # An outer part comes before the paths inside it.
        for name, value in sorted(zip(names, values, strict=True), key=lambda pair: len(pair[0])):
            recipe = _with_value(recipe, name.split("."), value)
        found.append(recipe)
    return found


def _with_value(node: Any, path: Sequence[str], value: Any) -> Any:
    if not path:
        return value
    first, *rest = path
    if isinstance(node, list):
        return [_with_value(v, rest, value) if str(n) == first else v for n, v in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if "type" not in node and node.keys() & {"partial", "function", "class", "method"}:
        call: Config = node if "partial" in node else {"partial": node, "args": [], "keywords": {}}
        given = call["keywords"]
        new = _with_value(given, path, value) if first in given else {".".join(path): value}
        return call | {"keywords": given | new}
    return node | {first: _with_value(node[first], rest, value)} if first in node else node


def _has_hash(node: Config) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", str(node.get("code"))))


def _without_code(description: object) -> Any:
    def without(node: Config) -> Config:
        return {name: part for name, part in node.items() if name != "code" or not _has_hash(node)}

    return json.loads(json.dumps(description), object_hook=without)
