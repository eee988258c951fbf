"""The results that `merge` is given: whether they belong together, and their joint record."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxll._core.describe import distinct, first_difference
from jaxll._results.labels import label_text, plain_label
from jaxll._results.result import Result
from jaxll._study.behaviour import disagreement, witness_of
from jaxll._study.grid.sweep import HORIZONS
from jaxll._study.hashing import Program
from jaxll._study.recipes import ROOTS, Description, Place, places, values_on, without_code
from jaxll._study.table.final_states import to_arrays
from jaxll._study.table.store import Arrays, of_cell

# It compared users' code in its descriptions.
_FIRST_RELEASE = Program("0.1.0", "0.1.0")


class Part:
    def __init__(self, name: str, result: Result) -> None:
        self.name, self.result, self.info = name, result, result.info
        if not self.info.keys() >= {"experiment", "key", "dtype"}:
            raise ValueError(f"{name} does not record its experiment; only `run` does that")
        self.experiment: Description = self.info["experiment"]
        self.seeds = np.asarray(result.seeds)
        self.places = {place: n for n, place in enumerate(places(list(result.axes.items())))}
        rank, size = len(result.axes), len(self.places)
        self.arrays: Arrays = {
            name: np.reshape(array, (size, *array.shape[rank:]))
            for name, array in (result.metrics | to_arrays(result.final_state)).items()
        }
        saves = np.broadcast_to(result.save_at, (*result._shape[:-2], result._shape[-1]))
        self.save_at = saves.reshape(size, -1)

    def finished(self, index: int) -> np.ndarray:
        """Whether a cell has each seed."""
        if "unfinished" not in self.info:
            return np.ones(len(self.seeds), bool)
        return ~np.isnan(self.arrays["regret"][index, :, -1])

    @functools.cached_property
    def _as_run(self) -> dict[Place, int]:
        """The positions of its cells before any `select`."""
        return {place: n for n, place in enumerate(places(self.experiment["axes"]))}

    @functools.cached_property
    def programs(self) -> dict[Place, Program]:
        if (record := self.info.get("programs")) is None:
            return dict.fromkeys(self._as_run, _FIRST_RELEASE)
        known = [Program(*program) for program in record["distinct"]]
        return {place: known[record["cells"][n]] for place, n in self._as_run.items()}

    def witness(self, place: Place) -> Arrays | None:
        """Seed 0 of a cell in brief, if it was run."""
        if "witness" in self.info:
            brief = self.info["witness"][self._as_run[place]]
        elif 0 in self.seeds and place in self.places:
            brief = witness_of(of_cell(self.arrays, (self.places[place], self.seeds.argmin())))
        else:
            return None
        return {name: np.array(values) for name, values in brief.items()} or None


def check_same_study(part: Part, other: Part) -> None:
    """Raise ValueError if they differ in more than their seeds and the labels along their axes."""
    ours, theirs = _shared(part, other), _shared(other, part)
    if ("programs" in part.info) != ("programs" in other.info):
        ours, theirs = without_code(ours), without_code(theirs)
    for name in (name for name in ours if name in theirs):
        # Either may come from a later release, whose classes have more fields.
        difference = first_difference(ours[name], theirs[name], name)
        if difference and first_difference(theirs[name], ours[name]):
            is_unnamed = name in ROOTS and "shard" not in part.info
            advice = f"; to join them, run each under a name, as in {{'a': {name}}}" * is_unnamed
            raise ValueError(f"{part.name} does not match {other.name}: its {difference}{advice}")


def _shared(part: Part, other: Part) -> dict[str, Any]:
    """The arguments of `part` that `other` must share, where it has them."""
    experiment, result = part.experiment, part.result
    axes, others = dict(experiment["axes"]), dict(other.experiment["axes"])
    varied = {name.split(".")[0] for name in axes if axes[name] != others.get(name)}
    arguments = {name: part.info[name] for name in ("key", "dtype")}
    arguments |= {
        "axes": ", ".join(sorted(result.axes)),
        "selection": part.info.get("selected", {}),
    }
    arguments |= {root: experiment[root] for root in ROOTS if root not in axes}
    for name, labels in axes.items():
        values = zip(labels, values_on(experiment, name), strict=True)
        arguments |= {f"{name}[{plain_label(label)!r}]": value for label, value in values}
    if not varied & {*HORIZONS}:
        built = (f"built_{root}" for root in ROOTS if root not in varied)
        arguments |= {name: experiment.get(name) for name in built}
    arguments |= {name: experiment.get(name) for name in ("record", "switches", "meta_only")}
    arguments["metrics"] = experiment.get("metrics", {})
    arguments["state"] = "state" in experiment if varied else experiment.get("state")
    # An environment may have a horizon of its own, unless the run was given one.
    for name in HORIZONS:
        if name not in varied and ("env" not in varied or name in experiment.get("given", ())):
            arguments[name] = experiment[name]
    arguments |= {"by_task": result.by_task, "number of points in save_at": result._shape[-1]}
    if not varied & {"env", *HORIZONS} or "save_at" in experiment.get("given", ()):
        arguments["save_at"] = np.unique(part.save_at, axis=0).tolist()
    for place, points in zip(part.places, part.save_at.tolist(), strict=True):
        arguments[f"save_at{_at(place)}"] = points
    return arguments


def _at(place: Place) -> str:
    labels = ", ".join(f"{name} = {label_text(label)}" for name, label in sorted(place))
    return labels and f" at {labels}"


def check_same_code(parts: Sequence[Part]) -> None:
    """Raise ValueError unless the parts that share a cell computed it alike."""
    owners: dict[Place, list[Part]] = {}
    for part in parts:
        for place in part.programs:
            owners.setdefault(place, []).append(part)
    for place, sharing in owners.items():
        if len({part.programs[place].whole or part for part in sharing}) == 1:
            continue
        # One part speaks for all that have its program: if it can, one that has run seed 0.
        speakers: dict[Any, Part] = {}
        for part in sharing:
            program = part.programs[place] if part.programs[place].whole else part
            if program not in speakers or speakers[program].witness(place) is None:
                speakers[program] = part
        first, *others = speakers.values()
        for part in others:
            if reason := _code_difference(first, part, place):
                raise ValueError(f"{part.name} does not match {first.name}{_at(place)}: {reason}")


def _code_difference(first: Part, part: Part, place: Place) -> str | None:
    form = first.programs[place].form
    if form is not None and form == part.programs[place].form:
        return "a number that the code reads has changed between them"
    before, now = first.witness(place), part.witness(place)
    if before is None or now is None:
        return (
            "they come from different code or versions, and share no seed to compare; run one "
            "again, with its checkpoint if it has one"
        )
    change = disagreement(before, now, first.info["dtype"])
    return change and f"your code or jaxll has changed; in seed 0, the mean {change}"


def joint_experiment(parts: Sequence[Part]) -> dict[str, Any]:
    """The `experiment` and `programs` of the whole."""
    experiments = [part.experiment for part in parts]
    joint: Description = experiments[0] | {"axes": [], "sweep": {}}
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
        found = (one[name] for one in experiments)
        joint[name] = distinct(v for vs in found for v in _each(vs, name))
    for name in {f"built_{root}" for root in ROOTS} & {n for one in experiments for n in one}:
        built = {repr(made): made for one in experiments for made in one.get(name, ())}
        joint[name] = list(built.values())
    if not any("programs" in part.info for part in parts):
        return {"experiment": joint}
    known = {place: program for part in parts for place, program in part.programs.items()}
    numbers: dict[Program, int] = {}
    programs = (known.get(place, Program(None, None)) for place in places(joint["axes"]))
    cells = [numbers.setdefault(program, len(numbers)) for program in programs]
    return {"experiment": joint, "programs": {"distinct": list(numbers), "cells": cells}}


def _each(value: Any, name: str) -> list[Any]:
    """The values that `distinct` was given."""
    is_many = isinstance(value, list) and not (name == "save_at" and isinstance(value[0], int))
    return value if is_many else [value]
