"""From names to learners, environments and metrics.

A description is a name (`"squint"`), a call (`"hedge(rate=0.5)"`) or a mapping whose `type` is
one of those and whose other keys are arguments. A name with a dot or a colon is an import path.
"""

import dataclasses
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jaxll
from jaxll._core.spelling import folded, match, match_keys
from jaxll._experiments import catalogue
from jaxll._experiments.catalogue import KINDS, Maker, built_ins
from jaxll._experiments.imports import Origin
from jaxll._experiments.syntax import BACKSLASH_ADVICE, parse_call

Description = str | Mapping[str, Any]

_ADVICE = "`jaxll list` shows the names, and your own is written as module:Name"


class Place(NamedTuple):
    """The position of a description in a file or an option."""

    where: str  # starts each message
    origin: Origin = Origin()
    swept: Sequence[str] = ()  # paths below here, whose values `run` will supply
    horizons: Sequence[str] = ()  # likewise num_rounds and num_tasks

    def inside(self, key: str) -> "Place":
        return Place(f"{self.where}.{key}", self.origin, paths_below(key, self.swept))


class _Waiting:
    """A call that waits for a sweep to choose some of its arguments, which are its fields.

    `run` sweeps the keywords of a `functools.partial`, and the fields of dataclasses inside them.
    So the outermost call waits as the one, and the calls nested in it as the other.
    """

    maker: ClassVar[Maker]


def _as_factory(call: _Waiting) -> Maker:
    return functools.partial(_finish, type(call).maker, **vars(call))


def _finish(maker: Maker, /, **arguments: object) -> object:
    done = {key: _as_factory(one)() for key, one in arguments.items() if isinstance(one, _Waiting)}
    try:
        return maker(**arguments | done)
    except TypeError as error:
        raise ValueError(str(error)) from None


def make_learner(description: Description, *, where: str = "learner") -> "jaxll.Learner":
    """Build a learner that the user typed, which may therefore come from any module."""
    return make(description, "learner", Place(where))


def make(description: Description, kind: str, place: Place) -> Any:
    """Build the object, or a factory for `run` if it has swept arguments or lacks a horizon."""
    made, base = _make(description, [kind], place), catalogue.base_of(kind)
    if not (isinstance(made, _Waiting | base) or _is_function_of_step(made, [kind])):
        found = type(made).__name__
        raise ValueError(f"{place.where} must be a jaxll.{base.__name__}, but is a {found}")
    return _as_factory(made) if isinstance(made, _Waiting) else made


def make_record(written: object, place: Place) -> list[Any]:
    """Build the `record` argument from fields, metrics' descriptions, and tables of those by name.

    A metric that is given no name is called as it is written.
    """
    from jaxll._game.recording import FINAL_STATE
    from jaxll.metrics._standard import NAMES

    fields, asked, metrics = (*NAMES, FINAL_STATE), [], {}
    for entry in written if isinstance(written, list) else [written]:
        if isinstance(entry, str) and not re.search(r"[(.:]", entry):
            choices = [*built_ins("metric"), *fields]
            name = match(entry, choices, what="field or metric", where=place.where, advice=_ADVICE)
            if name in fields:
                asked.append(name)
                continue
        named = {entry: entry} if isinstance(entry, str) else entry
        if not isinstance(named, dict) or "type" in map(folded, named):
            raise ValueError(
                f'{place.where} takes fields, such as "meta_weights", and metrics by name, such as '
                f'{{ top = "quantile-regret(0.1)" }}, got {entry!r}'
            )
        for name, one in named.items():
            if name in metrics:
                raise ValueError(f"{place.where}: two metrics are called {name!r}")
            metrics[name] = make(one, "metric", place.inside(name) if named is entry else place)
    return [*asked, metrics] if metrics else asked


def make_argument(value: object, types: Sequence[object], place: Place) -> object:
    """Build what is nested. The declared `types` tell a learner's name from an ordinary string."""
    kinds, unswept = catalogue.kinds_among(types), Place(place.where, place.origin)
    if isinstance(value, list | tuple):
        return type(value)(make_argument(item, types, unswept) for item in value)
    if is_description(value) or (isinstance(value, str) and kinds):
        return _make(value, kinds or [*KINDS], place)
    if isinstance(value, Mapping):
        return {key: make_argument(item, types, unswept) for key, item in value.items()}
    is_path = isinstance(value, str) and re.fullmatch(r"[\w.]+[:.][A-Za-z_]\w*", value)
    is_function = is_path and any(one is Callable for one in types)
    return place.origin.imported(str(value), place.where) if is_function else value


def is_description(value: object) -> bool:
    """Tell the table that describes one object from a table of several by name."""
    return isinstance(value, Mapping) and bool({"type", "file"} & {*map(folded, value)})


def paths_below(key: str, paths: Iterable[str]) -> list[str]:
    return [path.removeprefix(f"{key}.") for path in paths if path.startswith(f"{key}.")]


def path_from(folder: Path, written: str, where: str) -> Path:
    if re.search(r"[\b\t\n\f\r]", written):
        raise ValueError(f"{where} is {written!r}, with a control character{BACKSLASH_ADVICE}")
    return folder / Path(written).expanduser()


def _make(description: object, kinds: list[str], place: Place) -> object:
    table = dict(description) if isinstance(description, Mapping) else {"type": description}
    written = next((table.pop(key) for key in list(table) if folded(key) == "type"), None)
    if (written is None or folded(written) == "table") and "file" in map(folded, table):
        return _from_file(table, place)
    if not isinstance(written, str) or not written.strip():
        raise ValueError(f'{place.where}: name the {kinds[0]} with type = "..."; see `jaxll list`')
    name, positional, keywords = parse_call(written, place.where)
    maker = _find(name, kinds, place)
    if not callable(maker) and (positional or keywords or table):
        raise ValueError(f"{place.where}: {name} is already built, so it takes no arguments")
    is_bare = "(" not in written and not table
    if not callable(maker) or (is_bare and _is_function_of_step(maker, kinds)):
        return maker
    if repeated := keywords.keys() & table.keys():
        raise ValueError(f"{place.where}: {repeated.pop()!r} is given twice")
    return _call(maker, positional, keywords | table, place)


def _find(name: str, kinds: list[str], place: Place) -> object:
    short = re.sub(r"^(learners|envs|datasets|metrics)\.(?=[\w-]+$)", "", name)
    if re.search(r"[.:]\w", short):
        return place.origin.imported(name, place.where)
    known = {key: maker for kind in kinds for key, maker in built_ins(kind).items()}
    return known[match(short, known, what=" or ".join(kinds), where=place.where, advice=_ADVICE)]


def _is_function_of_step(value: object, kinds: list[str]) -> bool:
    """Tell it from a function that builds a metric, which needs no argument or declares a type."""
    if kinds != ["metric"] or inspect.isclass(value) or not callable(value):
        return False
    required = [p for p in inspect.signature(value).parameters.values() if p.default is p.empty]
    return len(required) == 1 and not catalogue.builds(value, "metric")


def _call(maker: Maker, positional: list[object], keywords: dict[str, object], place: Place) -> Any:
    """Build the arguments and make the call, or let it wait if `run` is to supply some."""
    signature = inspect.signature(maker)
    parameters, empty = signature.parameters, signature.empty
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        keywords = match_keys(keywords, parameters, where=place.where)
    try:
        bound = signature.bind_partial(*positional, **keywords)
    except TypeError as error:
        known = ", ".join(parameters) or "none"
        raise ValueError(f"{place.where}: {error}; the arguments are: {known}") from None
    for key, value in bound.arguments.items():
        types = catalogue.takes(maker, parameters[key])
        bound.arguments[key] = make_argument(value, types, place.inside(key))
    named = [p for p in parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    arguments = {p.name: bound.arguments.get(p.name, p.default) for p in named}
    if inspect.isfunction(maker):
        # An instance that leaves its horizon open is built for the run's.
        arguments |= {key: empty for key in place.horizons if arguments.get(key, 0) is None}
    missing = [key for key, value in arguments.items() if value is empty]
    if unfilled := [key for key in missing if key not in (*place.swept, *place.horizons)]:
        raise ValueError(f"{place.where}: {maker.__name__} needs {', '.join(unfilled)}")
    waits = any(key in place.swept or isinstance(arguments[key], _Waiting) for key in arguments)
    if (missing or waits) and len(named) == len(parameters):
        name, own = getattr(maker, "__name__", "call"), {"maker": staticmethod(maker)}
        kind = dataclasses.make_dataclass(name, arguments, bases=(_Waiting,), namespace=own)
        return kind(**arguments)
    try:
        return maker(*bound.args, **bound.kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{place.where}: {error}") from None


def _from_file(table: dict[str, Any], place: Place) -> object:
    """Read a table of losses as an environment, with the options of `read_losses`."""
    read = jaxll.data.read_losses
    _, *options = inspect.signature(read).parameters
    table = match_keys(table, ["file", *options], where=place.where)
    path = path_from(place.origin.folder, str(table.pop("file")), f"{place.where}: file")
    losses = _call(read, [path], table, Place(place.where, place.origin))
    for note in losses.notes:
        warnings.warn(f"{path}: {note}", stacklevel=1)
    return losses.to_env()
