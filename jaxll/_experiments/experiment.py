"""Experiment files: TOML whose keys are the arguments of `run`. Reading one does not import JAX."""

import dataclasses
import functools
import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from jaxll import __version__
from jaxll._archive.text import decode_text
from jaxll._core.spelling import folded, match_keys
from jaxll._experiments.imports import Origin
from jaxll._experiments.names import (
    Description,
    Place,
    make,
    make_record,
    make_swept_value,
    path_from,
    paths_below,
    proper_path,
)
from jaxll._experiments.syntax import parse_toml
from jaxll._results.labels import find_axis

VERSION = 1
MAX_BYTES = 16 * 2**20
MAX_POINTS = 100_000

_HORIZONS = ("num_rounds", "num_tasks")
_RUN_KEYS = (
    *("key", "seeds", *_HORIZONS, "save_at", "save_by", "sweep", "checkpoint", "record"),
    *("switches", "precision", "confidence", "block_size", "max_memory", "backend"),
)
_KEYS = ("version", "learner", "learners", "env", "envs", "over", *_RUN_KEYS)
_RANGES: dict[str, Any] = {"linspace": np.linspace, "geomspace": np.geomspace}
_KINDS = {"learner": "learner", "env": "environment"}


class Named(dict[str, Any]):
    """Several descriptions by name, as against the table that describes one."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment:
    """A file's contents. `arguments` are those of `run`, with descriptions in place of objects."""

    path: Path
    text: str
    origin: Origin
    arguments: dict[str, Any]
    over: object = None
    """The axis of instances, as it is written."""

    def axis_of_instances(self, built: Mapping[str, Any]) -> str | None:
        """Find `over` among the arguments from `build`, so that a typo fails before a long run."""
        if self.over is None:
            return None
        if not isinstance(self.over, str):
            raise ValueError(f'{self.path}: over must name one axis, as in over = "env.key"')
        axes = {root: built[root] for root in _KINDS if isinstance(built[root], dict)}
        axes |= built.get("sweep", {})
        try:
            name = find_axis(proper_path(self.over, (*_KINDS, *_HORIZONS)), axes)
        except ValueError as error:
            raise ValueError(f"{self.path}: over: {error}") from None
        if len(axes[name]) < 2:
            raise ValueError(f"{self.path}: over needs at least two values of {name}")
        return name

    def build(self) -> dict[str, Any]:
        """Build the arguments of `run`."""
        sweep: dict[str, Any] = {}
        for written, values in self.arguments.get("sweep", {}).items():
            if (path := proper_path(written, (*_KINDS, *_HORIZONS))) in sweep:
                raise ValueError(f"{self.path}: sweep.{path} is given twice")
            sweep[path] = values
        built = {root: self._build_root(root, sweep) for root in _KINDS}
        if "sweep" in self.arguments:
            built["sweep"] = {path: self._build_values(path, sweep[path]) for path in sweep}
        if "record" in self.arguments:
            place = Place(f"{self.path}: record", self.origin)
            built["record"] = make_record(self.arguments["record"], place)
        return self.arguments | built

    def _build_root(self, root: str, sweep: Iterable[str]) -> object:
        given = self.arguments[root]
        horizons = tuple(name for name in _HORIZONS if name in self.arguments or name in sweep)

        def build(description: Description, key: str) -> object:
            place = Place(f"{self.path}: {key}", self.origin, paths_below(root, sweep), horizons)
            return make(description, _KINDS[root], place)

        if not isinstance(given, Named):
            return build(given, root)
        return {name: build(one, f"{root}s.{name}") for name, one in given.items()}

    def _build_values(self, path: str, written: list[object] | dict[str, object]) -> object:
        place = Place(f"{self.path}: sweep.{path}", self.origin)
        build = functools.partial(make_swept_value, parameter=path.rpartition(".")[2], place=place)
        if isinstance(written, dict):
            return {label: build(value) for label, value in written.items()}
        values = [build(value) for value in written]
        are_names = all(isinstance(one, str) for one in written) and len({*written}) == len(written)
        return dict(zip(written, values, strict=True)) if are_names else values


def read_experiment(path: Path, *, allow_import: Iterable[str] = ()) -> Experiment:
    """`allow_import` names the modules that the file may use, besides the user's own."""
    text = _read_text(path)
    table = parse_toml(text, str(path))
    _check_version(table, path)
    table = match_keys(table, _KEYS, where=str(path))
    _check_required(table, path)
    arguments = {"key": 0} | {key: table[key] for key in _RUN_KEYS if key in table}
    arguments |= {root: _one_or_named(table, root, path) for root in _KINDS}
    origin = Origin(path.parent, tuple(allow_import))
    arguments |= _expanded(table, path)
    return Experiment(
        path=path, text=text, origin=origin, arguments=arguments, over=table.get("over")
    )


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ValueError(
            f"{path} is past the limit of {MAX_BYTES // 2**20} MiB for an experiment; "
            'keep losses in their own file, and name it with file = "..." under [env]'
        )
    return io.StringIO(decode_text(raw), newline=None).read()


def _check_version(table: Mapping[str, object], path: Path) -> None:
    """Call this before checking the keys, as a newer file may have some that are unknown here."""
    version = next((value for key, value in table.items() if folded(key) == "version"), 1)
    if (
        isinstance(version, bool)
        or not isinstance(version, int | float)
        or version % 1
        or version < 1
    ):
        raise ValueError(f"{path}: version must be a whole number from 1, got {version!r}")
    if version > VERSION:
        raise ValueError(
            f"{path} is an experiment in the newer format version {version}, but jaxll "
            f"{__version__} reads up to version {VERSION}; upgrade jaxll to run it"
        )


def _check_required(table: Mapping[str, object], path: Path) -> None:
    examples = {"learner": '"squint"', "env": '"digits"', "seeds": "1000"}
    for key, example in examples.items():
        if key in table or f"{key}s" in table:
            continue
        # In TOML, a key below a [heading] belongs to it.
        tables = {name: inner for name, inner in table.items() if isinstance(inner, dict)}
        above = [name for name, inner in tables.items() if key in map(folded, inner)]
        advice = f"move it from under [{above[0]}] to" if above else f"add {key} = {example} at"
        raise ValueError(f"{path}: {key} is missing; {advice} the top of the file")


def _one_or_named(table: Mapping[str, object], root: str, path: Path) -> object:
    if root in table and f"{root}s" in table:
        raise ValueError(f"{path}: give either {root} or {root}s, not both")
    given = table.get(root, table.get(f"{root}s"))
    if isinstance(given, list):
        named = Named()
        for entry in given:
            entry = entry if isinstance(entry, dict) else {"type": entry}
            spelt = {folded(key): value for key, value in entry.items()}
            name = str(spelt.get("label", spelt.get("type", spelt.get("file"))))
            if name in named:
                raise ValueError(f'{path}: two {root}s are called {name!r}; add label = "..."')
            named[name] = {key: value for key, value in entry.items() if folded(key) != "label"}
    elif root in table or not isinstance(given, dict) or {"type", "file"} & {*map(folded, given)}:
        return given
    else:
        named = Named(given)
    if not named:
        raise ValueError(f"{path}: {root}s is empty")
    return named


def _expanded(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Expand ranges and paths; the other options go to `run` as they are written."""
    options: dict[str, Any] = {}
    if _is_range(table.get("save_at")):
        points = _range(table["save_at"], f"{path}: save_at")
        options["save_at"] = sorted({round(point) for point in points})
    if "sweep" in table:
        if not isinstance(table["sweep"], dict):
            raise ValueError(f"{path}: sweep must be a table, as in sweep.learner.scale = [1, 2]")
        options["sweep"] = dict(_sweep_paths(table["sweep"], (), f"{path}: sweep"))
    if "checkpoint" in table:
        if not isinstance(table["checkpoint"], str):
            raise ValueError(f"{path}: checkpoint must be a folder's name, in quotes")
        options["checkpoint"] = path_from(path.parent, table["checkpoint"], f"{path}: checkpoint")
    return options


def _sweep_paths(node: object, keys: tuple[str, ...], where: str) -> Iterator[tuple[str, object]]:
    """TOML reads `learner.scale` without quotes as nested tables; either spelling is one path."""
    path = ".".join(keys)
    if isinstance(node, list):
        yield path, node
    elif keys and _is_range(node):
        yield path, _range(node, f"{where}.{path}")
    elif keys and "." in keys[-1] and isinstance(node, dict):
        yield path, node  # values by label
    elif isinstance(node, dict) and (node or not keys):
        for key, inner in node.items():
            yield from _sweep_paths(inner, (*keys, key), where)
    else:
        raise ValueError(f"{where}.{path} must be a list of values, got {node!r}")


def _is_range(node: object) -> TypeGuard[dict[str, object]]:
    return isinstance(node, dict) and len(node) == 1 and folded(next(iter(node))) in _RANGES


def _range(node: Mapping[str, object], where: str) -> list[float]:
    ((name, arguments),) = node.items()
    name = folded(name)
    match arguments:
        case [int() | float() as first, int() | float() as last, int(count)] if (
            1 <= count <= MAX_POINTS
            and abs(first) + abs(last) < 1e300
            and (name == "linspace" or first * last > 0)
        ):
            # Rounding makes 0.30000000000000004 the 0.3 that was meant.
            values = [float(f"{value:.12g}") for value in _RANGES[name](first, last, count)]
            are_whole = isinstance(first, int) and all(value % 1 == 0 for value in values)
            return [*map(int, values)] if are_whole else values
    raise ValueError(
        f"{where}: {name} takes [first, last, count], with a count from 1 to {MAX_POINTS:,} "
        f"and finite ends{' of one sign' * (name == 'geomspace')}, got {arguments!r}"
    )
