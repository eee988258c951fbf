"""The results that `merge` is given, and whether they belong together."""

import functools
import importlib
import json
from collections.abc import Hashable, Iterator, Sequence

import equinox as eqx
import numpy as np

from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, first_difference, updated
from jaxll._core.sameness import CODE_DIFFERS, UNKNOWN, Identity, difference
from jaxll._results.labels import Place, is_number, label_text, plain_label
from jaxll._results.result import Result
from jaxll._study.grid.sweep import HORIZONS, ROOTS, values_on
from jaxll._study.table import final_states
from jaxll._study.table.cells import identities_in
from jaxll._study.table.union import Part

Claim = tuple[str, Hashable, object]
"""An argument's name, the cells for which it holds, and its value."""


class Source:
    """A result, under the name that messages give it."""

    def __init__(self, name: str, result: Result, info: Header) -> None:
        self.name, self.result, self.axes = name, result, result.axes
        self.info = info | {n: updated(info[n], _built_ins()) for n in ("experiment", "cells")}
        self.experiment: Header = self.info["experiment"]
        self.places = list(self.axes.places())
        self.seeds = np.asarray(result.seeds)
        points = np.broadcast_to(result.save_at, (*self.axes.shape, result.save_at.shape[-1]))
        self.save_at = points.reshape(self.axes.size, -1)
        self.identities = identities_in(self.info, self.axes)

    @property
    def part(self) -> Part:
        named = self.result.metrics | final_states.to_arrays(self.result.final_state)
        shape, rank = (self.axes.size,), len(self.axes)
        arrays = {
            name: np.reshape(array, shape + array.shape[rank:]) for name, array in named.items()
        }
        done = ~np.isnan(arrays["regret"][..., -1]) if "unfinished" in self.info else None
        return Part(self.identities, self.seeds, arrays, done)


def check_together(sources: Sequence[Source], *, same_code: bool) -> dict[Place, Identity]:
    """Return each cell's identity. Each source is compared with the first that made each claim."""
    claims: dict[Hashable, tuple[Source, object]] = {}
    cells: dict[Place, tuple[Source, Identity]] = {}
    for source in sources:
        for name, scope, value in _claims(source):
            first, known = claims.setdefault((name, scope), (source, value))
            # Either may come from a later release, whose classes derive more fields.
            if (
                value != known
                and (change := first_difference(value, known, name))
                and first_difference(known, value)
            ):
                is_unnamed = name in ROOTS and not scope and "shard" not in source.info
                advice = (
                    f"; to join them, run each under a name, as in {{'a': {name}}}" * is_unnamed
                )
                raise ValueError(f"{source.name} does not match {first.name}: its {change}{advice}")
        for place, own, points in zip(
            source.places, source.identities, source.save_at, strict=True
        ):
            # A state is that of the source's own seeds, and `select` may have dropped saves.
            own = own._replace(config=own.config | {"state": None, "save_at": describe(points)})
            first, known = cells.setdefault(place, (source, own))
            if first is source or (own == known and own.fingerprint != UNKNOWN):
                continue
            change = difference(own, known, same_code=same_code)
            if change and difference(known, own, same_code=same_code):
                raise ValueError(f"{source.name} does not match {first.name}{_at(place)}: {change}")
    if not same_code:
        _check_code_along_sweeps(sources)
    return {place: identity for place, (_, identity) in cells.items()}


def _check_code_along_sweeps(sources: Sequence[Source]) -> None:
    """Cells that differ only in a swept number share one trace, unless a factory built them."""
    traces: dict[Hashable, tuple[Source, str]] = {}
    for source in sources:
        if any(f"built_{root}" in source.experiment for root in ROOTS):
            continue
        swept = source.experiment["sweep"].items()
        numeric = {name for name, values in swept if all(map(is_number, values))}
        for place, own in zip(source.places, source.identities, strict=True):
            if len(hashes := own.fingerprint.split()) == 3:
                scope = hashes[1], frozenset(pair for pair in place if pair[0] not in numeric)
                first, trace = traces.setdefault(scope, (source, hashes[2]))
                if trace != hashes[2] and first is not source:
                    raise ValueError(f"{source.name} does not match {first.name}: {CODE_DIFFERS}")


def _claims(source: Source) -> Iterator[Claim]:
    """Yield what must hold in other sources too, even if they have other cells."""
    info, experiment, result = source.info, source.experiment, source.result
    axes = dict(experiment["axes"])
    shared = {name: info[name] for name in ("key", "dtype")}
    shared |= {"axes": ", ".join(sorted(source.axes)), "selection": info.get("selected", {})}
    shared |= {root: experiment[root] for root in ROOTS if root not in axes}
    for name, labels in axes.items():
        values = zip(labels, values_on(experiment, name), strict=True)
        shared |= {f"{name}[{plain_label(label)!r}]": value for label, value in values}
    shared |= {name: experiment.get(name) for name in ("record", "switches", "meta_only")}
    shared |= {"metrics": experiment.get("metrics", {}), "use of a state": "state" in experiment}
    shared |= {"by_task": result.by_task, "number of points in save_at": source.save_at.shape[-1]}
    yield from ((name, None, value) for name, value in shared.items())
    yield "state", json.dumps(axes), experiment.get("state")

    # The kinds of axis along which each may vary. An environment may have a horizon of its own.
    given = experiment.get("given", ())
    scopes = {root: {root, *HORIZONS} for root in ROOTS}
    scopes |= {name: {name} if name in given else {name, "env"} for name in HORIZONS}
    scopes["save_at"] = set() if "save_at" in given else {"env", *HORIZONS}
    for root in ROOTS:
        varied = {name: axes[name] for name in axes if name.split(".")[0] in scopes[root]}
        made = {repr(one): one for one in experiment.get(f"built_{root}", ())}
        yield f"built_{root}", json.dumps(varied), list(made.values())
    for place, own, points in zip(source.places, source.identities, source.save_at, strict=True):
        config = own.config | {"save_at": points.tolist()}
        for name in (name for name in scopes if config[name] is not None):
            labels = frozenset(pair for pair in place if pair[0].split(".")[0] in scopes[name])
            yield name, labels, config[name]


def _at(place: Place) -> str:
    labels = ", ".join(f"{name} = {label_text(label)}" for name, label in sorted(place))
    return labels and f" at {labels}"


@functools.cache
def _built_ins() -> dict[str, type]:
    """Map names to built-in classes, which know the fields that they have gained since."""
    packages = tuple(f"jaxll.{name}" for name in ("learners", "envs", "metrics"))
    for package in packages:
        importlib.import_module(package)
    classes: list[type] = [eqx.Module]
    for kind in classes:
        classes += kind.__subclasses__()
    return {kind.__name__: kind for kind in classes if kind.__module__.startswith(packages)}
