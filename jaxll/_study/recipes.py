"""What each cell of a study was made from, read off the study's stored description."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxll._results.labels import plain_label
from jaxll._study.grid.sweep import HORIZONS

ROOTS = ("learner", "env")
Description = dict[str, Any]
Place = frozenset[tuple[str, Any]]
"""A cell's label on each axis."""


def places(axes: Sequence[Sequence[Any]]) -> Iterator[Place]:
    """In the order of the positions, from (name, labels) pairs."""
    choices = ([(name, plain_label(label)) for label in labels] for name, labels in axes)
    return map(frozenset, itertools.product(*choices))


def values_on(experiment: Description, axis: str) -> list[Any]:
    """The description of each value along an axis."""
    swept = experiment["sweep"]
    return swept[axis] if axis in swept else list(experiment[axis].values())


def only_value(experiment: Description, name: str) -> Any:
    """A horizon, or `save_at`, if all cells share it; otherwise None."""
    value = experiment[name]
    is_one = not isinstance(value, list) or (name == "save_at" and isinstance(value[0], int))
    return value if is_one else None


def recipes(experiment: Description) -> list[Description]:
    """For each position, its learner, environment, horizons and saves; None where unknown."""
    names = [name for name, _ in experiment["axes"]]
    shared = {root: experiment[root] for root in ROOTS}
    shared |= {name: only_value(experiment, name) for name in (*HORIZONS, "save_at")}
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
        call: Description = (
            node if "partial" in node else {"partial": node, "args": [], "keywords": {}}
        )
        given = call["keywords"]
        new = _with_value(given, path, value) if first in given else {".".join(path): value}
        return call | {"keywords": given | new}
    return node | {first: _with_value(node[first], rest, value)} if first in node else node


def without_code(description: Any) -> Any:
    """Without the hashes of users' bytecode that 0.1.0 stored."""
    if isinstance(description, list):
        return [without_code(item) for item in description]
    if not isinstance(description, Mapping):
        return description
    has_hash = re.fullmatch("[0-9a-f]{32}", str(description.get("code")))
    return {n: without_code(v) for n, v in description.items() if n != "code" or not has_hash}
