"""From names to learners, environments and metrics.

A description is a name (`"squint"`), a call (`"hedge(rate=0.5)"`) or a mapping whose `type` is
one of those and whose other keys are arguments. A name with a dot or a colon is an import path.
"""

import inspect
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jaxll
from jaxll._core.spelling import folded, match, match_keys
from jaxll._experiments.catalogue import (
    KINDS,
    Maker,
    Takes,
    base_of,
    builds,
    built_in_arguments,
    built_ins,
    takes,
)
from jaxll._experiments.factories import Waiting, as_factory, waiting
from jaxll._experiments.imports import Origin
from jaxll._experiments.syntax import BACKSLASH_ADVICE, check_depth, parse_call

Description = str | Mapping[str, Any]


class Place(NamedTuple):
    """The position of a description in a file or an option."""

    where: str  # starts each message
    origin: Origin = Origin()
    swept: tuple[str, ...] = ()  # paths below here, whose values `run` will supply
    horizons: tuple[str, ...] = ()  # likewise num_rounds and num_tasks
    depth: int = 0
    other_names: tuple[str, ...] = ()  # also valid here, so worth suggesting

    def inside(self, key: str | None) -> "Place":
        if key is None:
            return Place(self.where, self.origin, depth=self.depth)
        swept = paths_below(key, self.swept)
        return Place(f"{self.where}.{key}", self.origin, swept, depth=self.depth + 1)


def make_learner(description: Description, *, where: str = "learner") -> "jaxll.Learner":
    """Build a learner that the user typed, which may therefore come from any module."""
    return make(description, "learner", Place(where))


def make(description: Description, kind: str, place: Place) -> Any:
    """Build the object, or a factory for `run` if it has swept arguments or lacks a horizon."""
    made = _make(description, (kind,), place)
    if isinstance(made, Waiting):
        return as_factory(made)
    if not (isinstance(made, base := base_of(kind)) or _is_function_of_step(made, (kind,))):
        raise ValueError(
            f"{place.where} must be a jaxll.{base.__name__}, but is a {type(made).__name__}"
        )
    return made


def make_swept_value(value: object, parameter: str, place: Place) -> object:
    """Build one value of a sweep. A string is a name if a built-in takes one under `parameter`."""
    return _argument(value, built_in_arguments().get(parameter, Takes()), place)


def make_record(written: object, place: Place) -> list[Any]:
    """Build the `record` argument from fields, metrics' descriptions, and tables of those by name.

    A metric that is given no name is called as it is written.
    """
    from jaxll._game.recording import FINAL_STATE
    from jaxll.metrics._standard import NAMES, ON_REQUEST

    fields = {folded(name): name for name in (*NAMES, FINAL_STATE)}
    asked: list[str] = []
    metrics: dict[str, Any] = {}
    for entry in written if isinstance(written, list) else [written]:
        if isinstance(entry, str) and folded(entry) in fields:
            asked.append(fields[folded(entry)])
            continue
        if not isinstance(entry, str | dict) or (
            isinstance(entry, dict) and "type" in map(folded, entry)
        ):
            raise ValueError(
                f'{place.where} takes fields, such as "meta_weights", and metrics by name, such as '
                f'{{ top = "quantile-regret(0.1)" }}, got {entry!r}'
            )
        named = entry if isinstance(entry, dict) else {entry: entry}
        for name, description in named.items():
            if name in metrics:
                raise ValueError(f"{place.where}: two metrics are called {name!r}")
            own = place.inside(name) if named is entry else place._replace(other_names=ON_REQUEST)
            metrics[name] = make(description, "metric", own)
    return [*asked, metrics] if metrics else asked


def paths_below(key: str, paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}."))


def path_from(folder: Path, written: str, where: str) -> Path:
    if re.search(r"[\b\t\n\f\r]", written):
        raise ValueError(f"{where} is {written!r}, with a control character{BACKSLASH_ADVICE}")
    return folder / Path(written).expanduser()


def proper_path(path: str, roots: Iterable[str]) -> str:
    """Correct the case and hyphens of the built-in arguments in a sweep's path."""
    names = {folded(name): name for name in (*roots, *built_in_arguments())}
    return ".".join(names.get(folded(key), key.replace("-", "_")) for key in path.split("."))


def _make(description: Description, kinds: tuple[str, ...], place: Place) -> object:
    check_depth(place.depth, place.where)
    table = dict(description) if isinstance(description, Mapping) else {"type": description}
    written = next((table.pop(key) for key in list(table) if folded(key) == "type"), None)
    if (written is None or folded(written) == "table") and any(
        folded(key) == "file" for key in table
    ):
        return _from_file(table, place)
    if not isinstance(written, str) or not written.strip():
        raise ValueError(f'{place.where}: name the {kinds[0]} with type = "..."; see `jaxll list`')
    name, positional, keywords = parse_call(written, place.where)
    maker = _find(name, kinds, place)
    if not callable(maker):
        if positional or keywords or table:
            raise ValueError(f"{place.where}: {name} is already built, so it takes no arguments")
        return maker
    if _is_function_of_step(maker, kinds) and "(" not in written and not table:
        return maker
    if repeated := keywords.keys() & table.keys():
        raise ValueError(f"{place.where}: {repeated.pop()!r} is given twice")
    return _call(maker, positional, keywords | table, place)


def _is_function_of_step(value: object, kinds: tuple[str, ...]) -> bool:
    """Tell it from a function that builds a metric, which needs no argument or declares a type."""
    if kinds != ("metric",) or inspect.isclass(value) or not callable(value):
        return False
    parameters = inspect.signature(value).parameters.values()
    required = [one for one in parameters if one.default is one.empty]
    return len(required) == 1 and not builds(value, "metric")


def _call(maker: Maker, positional: list[object], keywords: dict[str, object], place: Place) -> Any:
    signature = inspect.signature(maker)
    parameters = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        keywords = match_keys(keywords, parameters, where=place.where)
    try:
        bound = signature.bind_partial(*positional, **keywords)
    except TypeError as error:
        known = ", ".join(parameters) or "none"
        raise ValueError(f"{place.where}: {error}; the arguments are: {known}") from None
    for key, value in bound.arguments.items():
        bound.arguments[key] = _argument(value, takes(maker, parameters[key]), place.inside(key))
    arguments = {
        key: bound.arguments.get(key, parameter.default)
        for key, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    if inspect.isfunction(maker):
        # An instance that leaves its horizon open is built for the run's.
        unset = (key for key in place.horizons if arguments.get(key, 0) is None)
        arguments |= dict.fromkeys(unset, inspect.Parameter.empty)
    missing = [key for key, value in arguments.items() if value is inspect.Parameter.empty]
    if unfilled := [key for key in missing if key not in (*place.swept, *place.horizons)]:
        raise ValueError(f"{place.where}: {maker.__name__} needs {', '.join(unfilled)}")
    is_waiting = any(isinstance(value, Waiting) for value in arguments.values())
    if len(arguments) == len(parameters) and (
        missing or is_waiting or {*place.swept} & {*arguments}
    ):
        return waiting(maker, arguments)
    try:
        return maker(*bound.args, **bound.kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{place.where}: {error}") from None


def _argument(value: object, taken: Takes, place: Place) -> object:
    """Build what is nested. The declared type tells a learner's name from an ordinary string."""
    if isinstance(value, list | tuple):
        inside = place.inside(None)
        return type(value)(_argument(item, taken, inside) for item in value)
    if isinstance(value, Mapping):
        if {"type", "file"} & set(map(folded, value)):
            return _make(value, taken.kinds or tuple(KINDS), place)
        return {key: _argument(item, taken, place.inside(None)) for key, item in value.items()}
    if isinstance(value, str) and taken.kinds:
        return _make(value, taken.kinds, place)
    if isinstance(value, str) and taken.function and re.fullmatch(r"[\w.]+[:.][A-Za-z_]\w*", value):
        return place.origin.imported(value, place.where)
    return value


def _from_file(table: dict[str, Any], place: Place) -> object:
    """Read a table of losses as an environment, with the options of `read_losses`."""
    from jaxll.data._losses import read_losses

    options = ["file", *list(inspect.signature(read_losses).parameters)[1:]]
    table = match_keys(table, options, where=place.where)
    path = path_from(place.origin.folder, str(table.pop("file")), f"{place.where}: file")
    losses = _call(read_losses, [path], table, place.inside(None))
    for note in losses.notes:
        warnings.warn(f"{path}: {note}", stacklevel=1)
    return losses.to_env()


def _find(name: str, kinds: tuple[str, ...], place: Place) -> object:
    short = re.sub(r"^(learners|envs|datasets|metrics)\.(?=[\w-]+$)", "", name)
    if re.search(r"[.:]\w", short):
        return place.origin.imported(name, place.where)
    known = {key: maker for kind in kinds for key, maker in built_ins(kind).items()}
    advice = "`jaxll list` shows the names, and your own is written as module:Name"
    choices = [*known, *place.other_names]
    return known[match(short, choices, what=" or ".join(kinds), where=place.where, advice=advice)]
