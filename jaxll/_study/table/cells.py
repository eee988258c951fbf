"""A cell's identity: how it is stored, looked up, and cut down to what a study asks for."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, digest
from jaxll._core.sameness import Identity
from jaxll._game.plan import even_saves
from jaxll._results.labels import Axes

Config = dict[str, Any]

RECORDING = ("save_at", "record", "metrics", "switches")
"""The entries of a config that say what is kept of a run, and change nothing in it."""


def cell_id(identity: Identity) -> str:
    return digest(json.dumps(identity).encode())


def describe_saves(points: ArrayLike) -> Any:
    return describe(np.array(points, np.int64))


def saves_in(described: Any, last: int) -> Sequence[int] | None:
    """Recover the points of a `save_at`. A long one is only a hash, which even points may match."""
    if isinstance(described, dict):
        points = even_saves(last, described["shape"][0])
        return points if describe_saves(points) == described else None
    return described


def record_of(axes: Axes, identities: Sequence[Identity]) -> Header:
    """Make `info["cells"]`: a column for each entry, in which each distinct value stands once."""
    rows = [
        {**one.config, "revisions": one.revisions, "fingerprint": one.fingerprint}
        for one in identities
    ]
    columns = {name: _column([row[name] for row in rows]) for name in rows[0]}
    return {"axes": describe(list(axes.items())), "columns": columns}


def _column(values: Sequence[object]) -> Header:
    if all(value is values[0] for value in values):
        return {"values": [values[0]]}
    texts = {key: json.dumps(value) for key, value in {id(v): v for v in values}.items()}
    numbers: dict[str, int] = {}
    index = [numbers.setdefault(texts[id(value)], len(numbers)) for value in values]
    return {"values": list(map(json.loads, numbers))} | ({"index": index} if any(index) else {})


def identities_in(info: Header, axes: Axes) -> list[Identity]:
    """Undo `record_of` for the cells of `axes`, which `select` may have narrowed since."""
    columns, recorded = info["cells"]["columns"], Axes.from_json(info["cells"]["axes"])

    def identity(n: int) -> Identity:
        row = {k: c["values"][c["index"][n] if "index" in c else 0] for k, c in columns.items()}
        revisions, fingerprint = row.pop("revisions"), row.pop("fingerprint")
        return Identity(row, revisions, fingerprint)

    selected = {n: [label] for n, label in info.get("selected", {}).items() if n in recorded}
    position = {place: n for n, place in enumerate(recorded.places())}
    wanted = Axes.from_json(describe(axes | selected).items())
    return [identity(position[place]) for place in wanted.places()]


def dicts_in(description: object) -> Iterator[Config]:
    """Yield every object and mapping in a description, outer ones first."""
    if isinstance(description, dict):
        yield description
    if isinstance(description, dict | list):
        for part in description.values() if isinstance(description, dict) else description:
            yield from dicts_in(part)


class ConfigIndex:
    """Find stored configs that may equal a given one, without comparing every pair."""

    def __init__(self, configs: Mapping[str, Config]) -> None:
        # A class may have gained a field that it derives from the others, which old configs lack.
        self._fields: dict[str, set[str]] = {}
        for node in dicts_in(list(configs.values())):
            if isinstance(kind := node.get("type"), str):
                self._fields[kind] = self._fields.get(kind, set(node)) & set(node)
        self._ids: dict[str, list[str]] = defaultdict(list)
        for name, config in configs.items():
            self._ids[self._key(config)].append(name)

    def like(self, config: Config) -> list[str]:
        """Return the ids of those with the same learner, environment and state."""
        return self._ids.get(self._key(config), []) if self._ids else []

    def _key(self, config: Config) -> str:
        parts = [config["learner"], config["env"], config["state"]]
        return json.dumps(self._plain(parts), sort_keys=True)

    def _plain(self, node: object) -> object:
        if isinstance(node, list):
            return [self._plain(item) for item in node]
        if isinstance(node, dict):
            fields = self._fields.get(str(node.get("type")), node)
            return {name: self._plain(item) for name, item in node.items() if name in fields}
        return int(node) if isinstance(node, float) and node.is_integer() else node
