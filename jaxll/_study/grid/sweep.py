"""Paths such as `learner.meta.scale`: their values and labels, and how they change an object."""

import dataclasses
import difflib
import functools
import inspect
import math
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, first_difference

MAX_CELLS = 100_000
ROOTS = ("learner", "env")
HORIZONS = ("num_rounds", "num_tasks")
_LONGEST_LABEL = 8

Path = tuple[str, ...]


class Dimension(NamedTuple):
    """One axis of a study."""

    name: str
    labels: tuple[Any, ...]
    values: tuple[Any, ...]

    @property
    def path(self) -> Path:
        return tuple(self.name.split("."))


def as_dimension(name: str, values: Any) -> Dimension:
    """Make an axis of a list of values, or of a mapping from labels to values."""
    is_list = isinstance(values, Iterable) and isinstance(values, Sized)
    if not is_list or isinstance(values, str | bytes | set) or getattr(values, "ndim", 1) == 0:
        raise ValueError(f"sweep[{name!r}] must be a list of values, got {values!r}")
    if not 1 <= len(values) <= MAX_CELLS:
        raise ValueError(f"{name!r} has {len(values)} values, but needs between 1 and {MAX_CELLS}")
    if isinstance(values, Mapping):
        labels, items = [_label(label) for label in values], tuple(values.values())
    else:
        items = tuple(np.asarray(values) if eqx.is_array(values) else values)
        items = tuple(item.item() if isinstance(item, np.generic) else item for item in items)
        labels = [_label(item) for item in items]
    counts = Counter(labels)
    for position, (label, item) in enumerate(zip(labels, items, strict=True)):
        if counts[label] > 1 and isinstance(item, numbers.Real | str | None):
            raise ValueError(f"sweep[{name!r}] has the value {label!r} twice")
        if counts[label] > 1:
            labels[position] = f"{label} #{position}"
    return Dimension(name, tuple(labels), items)


def _label(value: Any) -> Any:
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


def _children(node: Any) -> dict[str, Any]:
    """Return the parts of an object that a sweep may replace."""
    if is_factory(node):
        parameters = inspect.signature(node).parameters.values()
        named = {
            parameter.name: parameter.default
            for parameter in parameters
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }
        return named | getattr(node, "keywords", {})
    if isinstance(node, tuple) and any(isinstance(item, eqx.Module) for item in node):
        return {str(position): item for position, item in enumerate(node)}
    if not dataclasses.is_dataclass(node):
        return {}
    fields = [field.name for field in dataclasses.fields(node) if field.init]
    kind: Any = type(node)
    return {name: getattr(node, name) for name in fields} if _rebuilds(kind) else {}


@functools.cache
def _rebuilds(kind: Any) -> bool:
    """Whether a class's constructor takes its fields."""
    try:
        fields = {field.name: None for field in dataclasses.fields(kind) if field.init}
        inspect.signature(kind.__init__).bind(None, **fields)
    except TypeError:
        return False
    return True


def paths_in(node: object) -> Iterator[Path]:
    for name, child in _children(node).items():
        yield (name,)
        if not is_factory(child):
            yield from ((name, *rest) for rest in paths_in(child))


def missing_arguments(factory: object) -> list[str]:
    return [name for name, value in _children(factory).items() if value is inspect.Parameter.empty]


def with_changes(node: Any, changes: Mapping[Path, object]) -> Any:
    """Copy it through the constructors, calling each once with all of its changes."""
    if () in changes:
        node = changes[()]
    inner: dict[str, dict[Path, object]] = defaultdict(dict)
    for path, value in changes.items():
        if path:
            inner[path[0]][path[1:]] = value
    if not inner:
        return node
    children = _children(node)
    for name in inner.keys() - children.keys():
        raise ValueError(f"{type(node).__name__} has no parameter {name!r}")
    new = {name: with_changes(children[name], parts) for name, parts in inner.items()}
    if is_factory(node):
        return functools.partial(node, **new)
    if isinstance(node, tuple):
        return tuple((children | new).values())
    _check_copies_unchanged(node)
    return dataclasses.replace(node, **new)


def _check_copies_unchanged(node: Any) -> None:
    """A constructor or converter that transforms an argument would do so twice in a copy."""
    if type(node).__module__.startswith("jaxll."):
        return
    before, after = (describe(one) for one in (node, dataclasses.replace(node)))
    if difference := first_difference(after, before):
        name = type(node).__name__
        raise ValueError(
            f"{name} changes its arguments, so a sweep cannot copy it: a copy's {difference}. "
            f"Pass functools.partial({name}, ...) in its place"
        )


def unknown_path(name: str, roots: Mapping[str, Iterable[object]]) -> ValueError:
    known = {".".join((r, *path)) for r in roots for node in roots[r] for path in paths_in(node)}
    choices = [*sorted(known), *HORIZONS]
    same_end = [choice for choice in choices if choice.split(".")[-1] == name.split(".")[-1]]
    close = same_end or difflib.get_close_matches(name, choices, n=1, cutoff=0.8)
    guess = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return ValueError(
        f"sweep has the unknown path {name!r}.{guess} The paths here are {', '.join(choices)}. "
        "A field of your own class needs an annotation, as in `rate: float = 1.0`. "
        "To sweep the arguments of a function or class, pass functools.partial of it"
    )
