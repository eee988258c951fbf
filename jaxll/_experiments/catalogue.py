"""The built-in learners, environments and metrics by name, and what their arguments take."""

import functools
import importlib
import inspect
import re
import sys
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import jaxll

Maker = Callable[..., Any]

# For each kind: its base class, and the modules that hold its constructors.
KINDS = {
    "learner": ("Learner", ("learners",)),
    "environment": ("Environment", ("envs", "datasets")),
    "metric": ("Metric", ("metrics",)),
}
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_")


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
        made = _resolved(maker.__annotations__.get("return"), maker)
        return kind in kinds_among([typing.get_origin(made) or made])
    return not inspect.isabstract(maker) and kind in kinds_among([maker])


def kinds_among(types: Sequence[object]) -> list[str]:
    classes = [one for one in types if isinstance(one, type)]
    return [kind for kind in KINDS if any(issubclass(one, base_of(kind)) for one in classes)]


def takes(maker: Maker, parameter: inspect.Parameter) -> list[object]:
    """List the types that a parameter is declared to take."""
    return [*_members(_resolved(parameter.annotation, maker))]


@functools.cache
def built_in_arguments() -> dict[str, list[object]]:
    """Map each argument's name to all the types that any built-in takes under it."""
    found: dict[str, list[object]] = defaultdict(list)
    for maker in (maker for kind in KINDS for maker in built_ins(kind).values()):
        for name, parameter in inspect.signature(maker).parameters.items():
            found[name] += takes(maker, parameter)
    return dict(found)


def _members(annotation: object) -> Iterator[object]:
    """Yield the types in unions and containers, but not those in a function's signature."""
    yield (origin := typing.get_origin(annotation) or annotation)
    if origin is not Callable:
        for argument in typing.get_args(annotation):
            yield from _members(argument)
    # What a type variable or a `type` statement stands for.
    for inner in (getattr(origin, name, None) for name in ("__bound__", "__value__")):
        yield from () if inner is None or inner is origin else [inner, *typing.get_args(inner)]


def _resolved(annotation: object, maker: Maker) -> object:
    """Evaluate an annotation, postponed or not; None if that fails."""
    # A module may import these under TYPE_CHECKING alone.
    names = {"jaxll": jaxll, "Callable": Callable, "Sequence": Sequence}
    names |= {base: base_of(kind) for kind, (base, _) in KINDS.items()}
    for owner in reversed(getattr(maker, "__mro__", [getattr(maker, "func", maker)])):
        names |= getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, names)["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return None
