"""Paths such as `learner.meta.scale`: their values and labels, and how they change an object."""

import dataclasses
import difflib
import functools
import inspect
import math
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sized
from typing import Any

import equinox as eqx
import numpy as np

from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, first_difference
from jaxll._core.leaves import is_ours

MAX_CELLS = 100_000
ROOTS = ("learner", "env")
HORIZONS = ("num_rounds", "num_tasks")
_LONGEST_LABEL = 8

Dimensions = dict[str, dict[Hashable, object]]
"""The values along each axis of a study, by the axis's path and then by label."""


def dimensions_of(roots: Mapping[str, object], sweep: object) -> Dimensions:
    """Make an axis of each dict among the learner and the environment, and of each swept path."""
    sweep = {} if sweep is None else sweep
    if not isinstance(sweep, Mapping) or not all(isinstance(path, str) for path in sweep):
        raise ValueError(
            f"sweep must map paths to lists, as in {{'learner.scale': [1, 2]}}, got {sweep!r}"
        )
    named = {root: given for root, given in roots.items() if isinstance(given, Mapping)}
    for name in sweep.keys() & named:
        raise ValueError(f"{name} is a dict, which is an axis already; remove {name!r} from sweep")
    for name, values in (lists := {**named, **sweep}).items():
        is_list = isinstance(values, Iterable) and isinstance(values, Sized)
        if not is_list or isinstance(values, str | bytes | set) or getattr(values, "ndim", 1) == 0:
            raise ValueError(f"sweep[{name!r}] must be a list of values, got {values!r}")
        if len(values) == 0:
            raise ValueError(f"{name!r} has 0 values, but needs at least one")
    if math.prod(shape := list(map(len, lists.values()))) > MAX_CELLS:
        raise ValueError(
            f"the study has {' x '.join(map(str, shape))} cells, but the limit is {MAX_CELLS}; "
            "sweep fewer values, or split the study"
        )
    return {name: _by_label(name, values) for name, values in lists.items()}


def _by_label(name: str, values: Any) -> dict[Hashable, object]:
    """Label a list of values, or check the labels of a mapping."""
    keys = np.asarray(values) if eqx.is_array(values) else values
    keys = [key.item() if isinstance(key, np.generic) else key for key in keys]
    items = values.values() if isinstance(values, Mapping) else keys
    counts, axis = Counter(labels := list(map(_label, keys))), {}
    for position, (label, item) in enumerate(zip(labels, items, strict=True)):
        if counts[label] > 1 and not isinstance(item, numbers.Real | str | None):
            label = f"{label} #{position}"
        if label in axis:
            raise ValueError(f"sweep[{name!r}] has the value {label!r} twice")
        axis[label] = item
    return axis


def _label(value: Any) -> Hashable:
    if value is None or isinstance(value, str | bool | int):
        return value
    if eqx.is_array(value) and value.size <= _LONGEST_LABEL:
        return _label(value.tolist())
    if isinstance(value, numbers.Real):
        return float(value) if not math.isnan(value) else "nan"
    if isinstance(value, list | tuple) and len(value) <= _LONGEST_LABEL:
        return tuple(_label(item) for item in value)
    if isinstance(value, list | tuple) or eqx.is_array(value):
        return f"array[{len(value)}]"
    description = describe(value)
    return description.get("type") or description.get("function") or type(value).__name__


def horizons_in(experiment: Header, name: str) -> list[Any]:
    """List the horizons or `save_at`s in a grid's description, where a single one stands bare."""
    value = experiment[name]
    is_many = isinstance(value, list) and not (name == "save_at" and isinstance(value[0], int))
    return value if is_many else [value]


def values_on(experiment: Header, axis: str) -> list[Any]:
    """List the values along an axis, as a grid's description has them."""
    swept = experiment["sweep"]
    return swept[axis] if axis in swept else list(experiment[axis].values())


def is_factory(value: object) -> bool:
    """Whether it is a function or class that builds a learner or environment."""
    return callable(value) and not isinstance(value, eqx.Module)


def _children(node: Any) -> dict[str, object]:
    """Return the parts of an object that a sweep may replace."""
    if is_factory(node):
        parameters = inspect.signature(node).parameters.values()
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        defaults = {one.name: one.default for one in parameters if one.kind in kinds}
        return defaults | getattr(node, "keywords", {})
    if isinstance(node, tuple) and any(isinstance(item, eqx.Module) for item in node):
        return {str(position): item for position, item in enumerate(node)}
    kind: type = type(node)
    return {name: getattr(node, name) for name in _constructor_fields(kind)}


@functools.cache
def _constructor_fields(kind: type) -> list[str]:
    """List a dataclass's fields if its constructor takes them, and otherwise nothing."""
    try:
        fields = {field.name: None for field in dataclasses.fields(kind) if field.init}
        inspect.signature(kind.__init__).bind(None, **fields)  # type: ignore[misc]
    except TypeError:
        return []
    return list(fields)


def paths_of(node: object, path: str, dimensions: Dimensions) -> Iterator[str]:
    """Yield the paths inside a learner or environment, and inside the values swept for those."""
    for name, child in _children(node).items():
        yield (inner := f"{path}.{name}")
        own = [] if is_factory(child) else [child]
        for value in (*own, *dimensions.get(inner, {}).values()):
            yield from paths_of(value, inner, dimensions)


def missing_arguments(value: object) -> list[str]:
    """List the arguments that a factory still needs. An object needs none."""
    arguments = _children(value) if is_factory(value) else {}
    return [name for name, default in arguments.items() if default is inspect.Parameter.empty]


def with_changes(node: Any, path: str, changes: Mapping[str, object]) -> Any:
    """Copy the object at `path`, calling each constructor once with all of its changes."""
    node = changes.get(path, node)
    inner = {p[len(path) + 1 :].partition(".")[0] for p in changes if p.startswith(f"{path}.")}
    if not inner:
        return node
    children = _children(node)
    for name in inner - children.keys():
        raise ValueError(f"{type(node).__name__} has no parameter {name!r}")
    new = {name: with_changes(children[name], f"{path}.{name}", changes) for name in sorted(inner)}
    if is_factory(node):
        return functools.partial(node, **new)
    if isinstance(node, tuple):
        return tuple((children | new).values())
    # A constructor or converter of the user's that transforms an argument would do so twice.
    if not is_ours(node) and (
        difference := first_difference(describe(dataclasses.replace(node)), describe(node))
    ):
        name = type(node).__name__
        raise ValueError(
            f"{name} changes its arguments, so a sweep cannot copy it: a copy's {difference}. "
            f"Pass functools.partial({name}, ...) in its place"
        )
    return dataclasses.replace(node, **new)


def unknown_path(name: str, known: Iterable[str]) -> ValueError:
    choices = [*sorted(known), *HORIZONS]
    same_end = [choice for choice in choices if choice.split(".")[-1] == name.split(".")[-1]]
    close = same_end or difflib.get_close_matches(name, choices, n=1, cutoff=0.8)
    guess = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return ValueError(
        f"sweep has the unknown path {name!r}.{guess} The paths here are {', '.join(choices)}. "
        "A field of your own class needs an annotation, as in `rate: float = 1.0`. "
        "To sweep the arguments of a function or class, pass functools.partial of it"
    )
