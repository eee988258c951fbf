"""Each cell's identity: how it is found, how a result records it, and which stored ones match."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._archive.migrations import Arrays, Header
from jaxll._backends.lane import Lane
from jaxll._core.checks import is_stepped
from jaxll._core.describe import classes_in, describe, digest, to_numpy
from jaxll._core.fingerprint import Fingerprint, fingerprint
from jaxll._core.leaves import parts_of
from jaxll._core.sameness import BUILT_IN, UNKNOWN, Identity, code_fingerprint
from jaxll._core.spaces import JointSimplex
from jaxll._engine.exactness import fixed_metrics
from jaxll._game.plan import Plan
from jaxll._results.labels import Axes
from jaxll._study.grid.cells import Cell, Component, Grid, spread
from jaxll._study.schedule.jobs import Traces
from jaxll._study.table import describe_saves, metrics_in

Config = dict[str, Any]


class Identities:
    """Built-ins need no trace. A user's code is traced once for each shape, and that trace runs."""

    def __init__(self, grid: Grid, key: PRNGKeyArray, call: int) -> None:
        """`call` is unique to this call of `run`, and the same in all of its processes."""
        self.grid, self.traces, self._call = grid, Traces(key), str(call)
        self.shared = {"key": describe(key), "dtype": jnp.result_type(float).name}
        self._plan_config, self._code_of = functools.cache(_plan_config), functools.cache(_code_of)
        self.by_position: list[Identity] = spread(grid.cells, list(map(self.of, grid.cells)))
        cells = record_of(grid.axes, self.by_position)
        # What a result records of the study that was asked for.
        self.info = {"experiment": grid.description, **self.shared, "cells": cells}

    def __getitem__(self, cell: Cell) -> Identity:
        return self.by_position[cell.positions[0]]

    @functools.cached_property
    def classes(self) -> dict[str, type]:
        return classes_in(
            [component.value for component in {s for c in self.grid.cells for s in c.components}]
        )

    def of(self, cell: Cell) -> Identity:
        learner, env, metrics = cell.components
        plan = self._plan_config(cell.plan, isinstance(cell.env.space, JointSimplex))
        config = {"learner": learner.config, "env": env.config, **self.shared, **plan}
        config |= {"record": self.grid.description["record"], "metrics": metrics.config}
        # This is the hash that 0.2.0 stored, so its cells that had a state still serve.
        start = *map(int, cell.clock or ()), cell.state_seeds, *jax.tree.leaves(cell.state)
        config["state"] = cell.clock and digest(*map(to_numpy, start))
        if all(component.is_built_in for component in cell.components):
            code = BUILT_IN
        elif is_stepped():  # code that is being debugged may not allow a trace
            code = UNKNOWN
        else:
            numbers, outlines = zip(*map(self._code_of, cell.components), strict=True)
            trace = _fingerprint(self.traces.reference(cell))
            # The last two let `merge` compare cells that differ only in a swept number.
            outline = fingerprint(list(outlines), repr(plan)).digest
            whole = code_fingerprint(trace, "".join(numbers), self._call)
            code = f"{whole} {outline} {trace.digest}"
        return Identity(config, learner.revisions | env.revisions | metrics.revisions, code)

    def exact(self) -> Arrays:
        """Mark, for each metric in the filled table, the positions that no random draw reaches."""
        metrics = metrics_in(self.grid.table.arrays)
        exact = {name: np.zeros(len(array), bool) for name, array in metrics.items()}
        # A cell that was restored, or shared its run, has no trace yet. It needs none if its seeds
        # differ in every metric.
        finals = (array[:, :64, -1] for array in metrics.values())
        agree = (np.isclose(one, one[:, :1], 1e-3, 1e-5, equal_nan=True) for one in finals)
        may_be = np.any([one.reshape(len(one), -1).all(1) for one in agree], axis=0)
        for cell in (cell for cell in self.grid.cells if may_be[cell.positions[0]]):
            for name in fixed_metrics(self.traces.reference(cell)):
                exact[name][cell.positions] = True
        return exact


def _plan_config(plan: Plan, is_joint: bool) -> Config:
    """Describe a plan, but not its back end and schedule, which change only rounding."""
    horizon = plan.num_rounds, plan.num_tasks
    is_default = plan.by_task == (is_joint or plan.num_tasks > 1)
    return {
        "num_rounds": plan.num_rounds,
        "num_tasks": plan.num_tasks,
        "tuned_for": None if plan.tuned_for in (None, horizon) else list(plan.tuned_for),
        "save_by": None if is_default else "task" if plan.by_task else "round",
        "save_at": describe_saves(plan.save_at),
        "switches": plan.switches,
    }


def _code_of(component: Component) -> tuple[str, str]:
    """Return a hash of the numbers that a trace takes as arguments, and the config without them."""
    shapes = jax.tree.map(lambda leaf: str(leaf.shape), component.frozen)
    return fingerprint(jax.tree.leaves(component.frozen)).digest, repr(describe(shapes))


@functools.lru_cache(maxsize=256)
def _fingerprint(lane: Lane) -> Fingerprint:
    """Hash a trace with the names of its results, since a block stores its arrays under them."""
    results = jax.tree.leaves_with_path((lane.shapes.metrics, lane.shapes.final_state))
    return fingerprint(lane.jaxpr, [jax.tree_util.keystr(path) for path, _ in results])


def cell_id(identity: Identity) -> str:
    return digest(json.dumps(identity).encode())


def record_of(axes: Axes, identities: Sequence[Identity]) -> Header:
    """Make `info["cells"]`: a column for each entry, in which each distinct value stands once."""
    rows = [config | {"revisions": r, "fingerprint": code} for config, r, code in identities]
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
        return Identity(row, row.pop("revisions"), row.pop("fingerprint"))

    selected = {n: [label] for n, label in info.get("selected", {}).items() if n in recorded}
    position = {place: n for n, place in enumerate(recorded.places())}
    wanted = Axes.from_json(describe(axes | selected).items())
    return [identity(position[place]) for place in wanted.places()]


def dicts_in(description: object) -> list[Config]:
    """List every object and mapping in a description."""
    return [part for part in parts_of(description) if isinstance(part, dict)]


class ConfigIndex:
    """Finds the stored configs with a given learner and environment, without trying every pair."""

    def __init__(self, configs: Mapping[str, Config]) -> None:
        # A class may have gained a field that it derives from the others, which old configs lack.
        self._fields: dict[str, set[str]] = {}
        for node in dicts_in([(one["learner"], one["env"]) for one in configs.values()]):
            if isinstance(kind := node.get("type"), str):
                self._fields[kind] = self._fields.get(kind, set(node)) & set(node)
        self._ids: dict[str, list[str]] = defaultdict(list)
        for name, config in configs.items():
            self._ids[self._key(config)].append(name)

    def like(self, config: Config) -> list[str]:
        return self._ids.get(self._key(config), []) if self._ids else []

    def _key(self, config: Config) -> str:
        def known(node: Config) -> Config:
            fields = self._fields.get(str(node.get("type")), node)
            return {name: node[name] for name in sorted(node) if name in fields}

        # As fractions, the arguments 2 and 2.0 are one.
        text = json.dumps([config["learner"], config["env"], config.get("state")])
        return repr(json.loads(text, object_hook=known, parse_float=Fraction, parse_int=Fraction))
