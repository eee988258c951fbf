"""Convert what earlier releases stored into cells with identities. No other module knows them.

0.1.0 described only a whole study, as it was asked for. 0.2.0 described each cell of a checkpoint,
but not of a result, and its hashes of code cannot be compared with ours.
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxll import envs, learners
from jaxll._archive.migrations import Arrays, Format, Header
from jaxll._core.describe import digest, first_difference, updated
from jaxll._core.final_state import migrate_from_0_2
from jaxll._core.sameness import BUILT_IN, UNKNOWN, Identity
from jaxll._results.labels import Axes
from jaxll._study.grid.cells import Grid
from jaxll._study.grid.sweep import HORIZONS, ROOTS, horizons_in, values_on
from jaxll._study.table.cells import (
    Config,
    ConfigIndex,
    dicts_in,
    identities_in,
    record_of,
    saves_in,
)
from jaxll._study.table.final_states import STATE, metrics_in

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
    info, served = header["identity"], header["cells"]
    info = info | {name: header[name] for name in ("programs",) if name in header}
    codes = _fingerprints(info) if "programs" in info else [BUILT_IN] * len(served)
    users = {
        name for ids, code in zip(served, codes, strict=True) if code != BUILT_IN for name in ids
    }
    refused = {pair.split("/")[0] for pair, holds in header["checked"].items() if not holds}
    unknown = sorted(users | refused.difference(*served))
    earlier = {"shared": _shared(info), "unknown": unknown}
    axes = info["experiment"]["axes"]
    return header | {"identity": info, "axes": axes, "served": served, "earlier": earlier}, arrays


def _name_cells(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    cells = [{"fingerprint": _by_position(n), "position": n} for n in arrays.pop("cells").tolist()]
    seeds = arrays.pop("seeds")
    return header | {"cells": cells, "metrics": list(arrays)}, _numbered(seeds, arrays)


def _name_states(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A state's leaf went by its key path, then `STATE` and the type of a random key."""
    named = {name: arrays[f"metric.{n}"] for n, name in enumerate(header["metrics"])}
    leaves = {name.partition(STATE)[0]: array for name, array in named.items() if STATE in name}
    state = migrate_from_0_2(leaves) if leaves else {}
    named = metrics_in(named) | {STATE + name: array for name, array in state.items()}
    return header | {"metrics": list(named)}, _numbered(arrays["seeds"], named)


def _numbered(seeds: np.ndarray, arrays: Arrays) -> Arrays:
    return {"seeds": seeds} | {f"metric.{n}": array for n, array in enumerate(arrays.values())}


STUDY = Format("checkpoint", (_list_cells, _keep_what_blocks_lack))
BLOCK = Format("block", (_name_cells, _name_states))


class Finished(NamedTuple):
    """A block without its numbers."""

    file: str
    ids: list[str]
    seeds: np.ndarray
    metrics: list[str]


class EarlierReleases:
    """What a folder's old blocks need from its other files. No old block is ever rewritten."""

    def __init__(self, folder: Path, latest: tuple[Header, Arrays] | None) -> None:
        self._folder, path = folder, folder / _FIRST_STUDY
        self.first_study = STUDY.read(path) if path.exists() else None
        self._first: Header = self.first_study[0]["identity"] if self.first_study else {}
        self._recipes = _recipes(self._first["experiment"]) if self._first else []
        header = latest[0] if latest else {}
        # A new study takes the place of that of 0.2.0, so it must pass this on.
        self.to_keep = {name: header[name] for name in ("earlier",) if name in header}
        self._shared = header.get("earlier", {}).get("shared", _NOTHING_SHARED)
        self._unknown = set(header.get("earlier", {}).get("unknown", ()))

    def identified(self, path: Path, header: Header) -> list[Header]:
        """Return a block's cells, as the present version stores them."""
        if header["version"] == BLOCK.version:
            return header["cells"]
        if header["version"] == 1:
            if not self._first:
                raise ValueError(f"{self._folder} holds blocks but no {_FIRST_STUDY}; put it back")
            if header.get("experiment") != digest(repr(self._first).encode()):
                raise ValueError(f"{path} belongs to a different experiment; remove it")
        cells = []
        for cell in header["cells"]:
            if header["version"] == 1:
                identity = _first_identity(self._first, self._recipes[cell["position"]])
            else:
                identity = Identity(_DEFAULTS | self._shared | cell["description"], {}, BUILT_IN)
            name = cell["fingerprint"]
            cells.append({"id": name, **self._unless_unknown(name, identity)._asdict()})
        return cells

    def _unless_unknown(self, name: str, identity: Identity) -> Identity:
        return identity._replace(fingerprint=UNKNOWN) if name in self._unknown else identity

    def as_built(
        self, stored: Mapping[str, Identity], grid: Grid, identities: Sequence[Identity]
    ) -> dict[str, Identity]:
        """Give a cell of 0.1.0 the objects that `grid` builds, if both were asked for alike."""
        names = stored.keys() & map(_by_position, range(len(self._recipes)))
        if not names:
            return {}
        before = updated(_without_code(self._first["experiment"]), grid.classes)
        configs = {name: updated(stored[name].config, grid.classes) for name in names}
        index = ConfigIndex(configs)
        found = {}
        for recipe, now in zip(_recipes(grid.description), identities, strict=True):
            for name in index.like(recipe | {"state": None}):
                config = configs[name]
                built = config | {root: now.config[root] for root in ROOTS}
                # Horizons that differed between environments were their own, and only listed.
                for unit in (unit for unit in HORIZONS if config[unit] is None):
                    if unit not in grid.description["given"] and now.config[unit] in before[unit]:
                        built[unit] = now.config[unit]
                is_same = all(built[unit] == now.config[unit] for unit in HORIZONS) and all(
                    not first_difference(config[root], recipe[root])
                    and _builds_alike(root, recipe[root], built[root], before, grid.description)
                    for root in ROOTS
                )
                if is_same:
                    built["save_at"] = _first_saves(before, built, grid.layout.by_task)
                    found[name] = self._unless_unknown(name, _first_identity(self._first, built))
        return found

    def completed(
        self, study: tuple[Header, Arrays], blocks: Sequence[Finished], seeds: np.ndarray
    ) -> tuple[Header, Arrays]:
        """Add what an old study did not store, from its blocks, which have these seeds in all."""
        header, arrays = study
        if header["version"] == 1:
            by_task, experiment = "meta_regret" in blocks[0].metrics, self._first["experiment"]
            unit = "num_tasks" if by_task else "num_rounds"
            rows = [
                saves_in(_first_saves(experiment, one, by_task), one[unit] or 0)
                for one in self._recipes
            ]
            if None in rows:
                raise ValueError(
                    f"jaxll 0.1.0 did not store the save_at of {self._folder}; run the study on "
                    "this checkpoint once, which keeps its blocks"
                )
            header = header | {"by_task": by_task, "names": None}
            arrays = {"save_at": np.array(rows), "seeds": seeds}
        elif header["version"] == 2:
            shape = (*Axes.from_json(header["axes"]).shape, arrays["save_at"].shape[-1])
            points = np.broadcast_to(arrays["save_at"], shape)
            arrays = {"save_at": points, "seeds": _second_seeds(header["served"], blocks, seeds)}
        return header, arrays


def _second_seeds(
    served: list[list[str]], blocks: Sequence[Finished], seeds: np.ndarray
) -> np.ndarray:
    """A study of 0.2.0 hashed its seeds into its blocks' names, which confirm a finished one's."""
    asked = "".join(sorted({ids[0] for ids in served}))
    for prefix, group in itertools.groupby(blocks, lambda block: block.file[:18]):
        own = np.unique(np.concatenate([block.seeds for block in group]))
        if prefix == f"block-{digest(asked.encode(), own)[:12]}":
            return own
    return seeds


def with_comparable_cells(infos: Sequence[Header], axes: Sequence[Axes]) -> list[Header]:
    """Give the `info` of each result, which has these `axes`, the `cells` that `merge` compares.

    Old results say how their objects were asked for and not how they were built, so if there is one
    among them, all are compared in that form.
    """
    if all("cells" in info and not info["cells"].get("as_asked") for info in infos):
        return list(infos)
    return list(map(_as_asked, infos, axes))


def _as_asked(info: Header, axes: Axes) -> Header:
    experiment = info["experiment"]
    recipes, as_run = _recipes(experiment), Axes.from_json(experiment["axes"])
    if "programs" in info or "cells" in info:
        codes = _fingerprints(info) if "programs" in info else [UNKNOWN] * len(recipes)
        configs = (_DEFAULTS | _shared(info) | recipe for recipe in recipes)
        asked = [Identity(config, {}, code) for config, code in zip(configs, codes, strict=True)]
    else:
        asked = [_first_identity(info, recipe) for recipe in recipes]
    asked = identities_in(info | {"cells": record_of(as_run, asked)}, axes)
    if "cells" in info:
        pairs = zip(identities_in(info, axes), asked, strict=True)
        asked = [known._replace(config=one.config) for known, one in pairs]
    cells = record_of(axes, asked) | {"as_asked": True}
    return info | {"experiment": _without_code(experiment), "cells": cells}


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
    parts = (
        recipe[root] if "type" in recipe[root] else experiment[f"built_{root}"] for root in ROOTS
    )
    learner, env = (list(dicts_in(part)) for part in parts)
    names = {node.get("type") or node.get("function") for node in learner + env}
    hashes = {
        node["code"]
        for node in dicts_in(experiment)
        if _has_hash(node) and (node.get("type") or node.get("function")) in names
    }
    code = digest(repr(sorted(hashes)).encode()) if hashes else BUILT_IN
    revisions = dict.fromkeys(_corrected(learner, env, experiment["record"]), -1)
    return Identity(_DEFAULTS | _shared(info) | _without_code(recipe), revisions, code)


def _corrected(learner: list[Config], env: list[Config], record: Sequence[str]) -> list[str]:
    """List the classes among these descriptions whose numbers 0.2.0 corrected."""
    kinds = {node.get("type") for node in learner + env}
    are_coins = {node["type"] for node in env if "type" in node} <= {"Adversary", "Bernoulli"}
    found = kinds & (
        _CORRECTED if are_coins and "Lifelong" not in kinds else _CORRECTED | _CORRECTED_UNITS
    )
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
    is_ours = makers <= {None, "_finish", *learners.__all__, *envs.__all__}
    is_in_order = not any(first_difference(*pair) for pair in zip(old, new, strict=False))
    return (is_ours or is_in_order) and not all(first_difference(one, built) for one in old)


def _first_saves(experiment: Header, recipe: Config, by_task: bool) -> Any:
    """Find a cell's described `save_at`. Where horizons differed, 0.1.0 listed one for each."""
    if recipe["save_at"] is not None:
        return recipe["save_at"]
    horizon = recipe["num_tasks" if by_task else "num_rounds"] or 0
    ours = (one for one in experiment["save_at"] if (saves_in(one, horizon) or [-1])[-1] == horizon)
    return next(ours, None)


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


def _without_code(description: Any) -> Any:
    if isinstance(description, list):
        return [_without_code(item) for item in description]
    if not isinstance(description, dict):
        return description
    dropped = "code" if _has_hash(description) else None
    return {name: _without_code(part) for name, part in description.items() if name != dropped}
