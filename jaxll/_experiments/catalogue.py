"""The built-in learners, environments and metrics by name, and what their arguments take."""

import collections
import collections.abc
import functools
import importlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jaxll

Maker = Callable[..., Any]

# For each kind: its base class, and the modules that hold its constructors.
KINDS = {
    "learner": ("Learner", ("learners",)),
    "environment": ("Environment", ("envs", "datasets")),
    "metric": ("Metric", ("metrics",)),
}
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")


class Takes(NamedTuple):
    """What a string may stand for where it is an argument, besides itself."""

    kinds: tuple[str, ...] = ()
    function: bool = False


def base_of(kind: str) -> type:
    return getattr(jaxll, KINDS[kind][0])


def built_ins(kind: str) -> dict[str, Maker]:
    """List every public constructor of a kind, by the name it has on the command line."""
    homes = [importlib.import_module(f"jaxll.{home}") for home in KINDS[kind][1]]
    found = {name: getattr(home, name) for home in homes for name in home.__all__}
    named = {_WORD_BREAK.sub("-", name).lower(): maker for name, maker in found.items()}
    return {name: named[name] for name in sorted(named) if builds(named[name], kind)}


def builds(maker: object, kind: str) -> bool:
    """Tell whether it is a concrete class of this kind, or a function declared to return one."""
    if inspect.isfunction(maker):
        maker = _resolved(maker.__annotations__.get("return"), maker)
    elif inspect.isabstract(maker):
        return False
    return _is_subclass(typing.get_origin(maker) or maker, base_of(kind))


def takes(maker: Maker, parameter: inspect.Parameter) -> Takes:
    return _takes([*_members(_resolved(parameter.annotation, maker))])


@functools.cache
def built_in_arguments() -> dict[str, Takes]:
    """Map each argument's name to all that any built-in takes under it."""
    found: dict[str, list[object]] = collections.defaultdict(list)
    for maker in (maker for kind in KINDS for maker in built_ins(kind).values()):
        for name, parameter in inspect.signature(maker).parameters.items():
            found[name] += _members(_resolved(parameter.annotation, maker))
    return {name: _takes(members) for name, members in found.items()}


def _takes(members: list[object]) -> Takes:
    kinds = (kind for kind in KINDS if any(_is_subclass(one, base_of(kind)) for one in members))
    return Takes(tuple(kinds), any(one is collections.abc.Callable for one in members))


def _is_subclass(value: object, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def _members(annotation: object) -> Iterator[object]:
    """Yield the types in unions and containers, but not those in a function's signature."""
    yield (origin := typing.get_origin(annotation) or annotation)
    if origin is not collections.abc.Callable:
        for argument in typing.get_args(annotation):
            yield from _members(argument)
    # What a type variable or a `type` statement stands for.
    for inner in (getattr(origin, name, None) for name in ("__bound__", "__value__")):
        yield from () if inner is None or inner is origin else [inner, *typing.get_args(inner)]


def _resolved(annotation: object, maker: Maker) -> object:
    """Evaluate an annotation, postponed or not; None if that fails."""
    # A module may import these under TYPE_CHECKING alone.
    names = {"jaxll": jaxll, "Callable": Callable, "Sequence": collections.abc.Sequence}
    names |= {base: base_of(kind) for kind, (base, _) in KINDS.items()}
    for owner in reversed(getattr(maker, "__mro__", [getattr(maker, "func", maker)])):
        names |= getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, names)["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return None
