"""Experiment files: TOML whose keys are the arguments of `run`. Reading one does not import JAX."""

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxll import __version__
from jaxll._archive.text import decode_text
from jaxll._core.spelling import folded, match_keys
from jaxll._experiments import names
from jaxll._experiments.catalogue import built_in_arguments
from jaxll._experiments.imports import Origin
from jaxll._experiments.names import Place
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
_RANGES: dict[str, Callable[..., np.ndarray]] = {"linspace": np.linspace, "geomspace": np.geomspace}
_KINDS = {"learner": "learner", "env": "environment"}


class Experiment(NamedTuple):
    """A file's text and its TOML table, whose keys are known and properly spelt."""

    path: Path
    text: str
    table: dict[str, Any]
    origin: Origin

    def build(self) -> dict[str, Any]:
        """Build the arguments of `run`. Plain options go there as they are written."""
        table, origin = self.table, self.origin
        built = {"key": 0} | {key: table[key] for key in _RUN_KEYS if key in table}
        with _prefixing(self.path):
            sweep = {}
            for written, values in _sweep_paths(table.get("sweep", {}), ()):
                if (path := _proper_path(written)) in sweep:
                    raise ValueError(f"sweep.{path} is given twice")
                sweep[path] = _swept_values(values, Place(f"sweep.{path}", origin))
            horizons = [name for name in _HORIZONS if name in table or name in sweep]
            for root in _KINDS:
                place = Place(root, origin, names.paths_below(root, sweep), horizons)
                built[root] = _one_or_named(table, place)
            if "record" in table:
                built["record"] = names.make_record(table["record"], Place("record", origin))
            if points := _range(table.get("save_at"), "save_at"):
                built["save_at"] = sorted({round(point) for point in points})
            if (folder := table.get("checkpoint")) is not None:
                if not isinstance(folder, str):
                    raise ValueError("checkpoint must be a folder's name, in quotes")
                built["checkpoint"] = names.path_from(origin.folder, folder, "checkpoint")
        return built | {"sweep": sweep} if "sweep" in table else built

    def axis_of_instances(self, built: Mapping[str, Any]) -> str | None:
        """Find `over` among the arguments from `build`, so that a typo fails before a long run."""
        if "over" not in self.table:
            return None
        axes = {root: built[root] for root in _KINDS if isinstance(built[root], dict)}
        axes |= built.get("sweep", {})
        with _prefixing(f"{self.path}: over"):
            if not isinstance(self.table["over"], str):
                raise ValueError('it must name one axis, as in over = "env.key"')
            name = find_axis(_proper_path(self.table["over"]), axes)
            if len(axes[name]) < 2:
                raise ValueError(f"it needs at least two values of {name}")
        return name


def read_experiment(path: Path, *, allow_import: Iterable[str] = ()) -> Experiment:
    """Read a file. `allow_import` names the modules that it may use, besides the user's own."""
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    with _prefixing(path):
        if len(raw) > MAX_BYTES:
            raise ValueError(
                f"the file is past the limit of {MAX_BYTES // 2**20} MiB; keep losses in their "
                'own file, and name it with file = "..." under [env]'
            )
        text = io.StringIO(decode_text(raw), newline=None).read()
        table = parse_toml(text)
        # This comes before the keys, as a newer file may have some that are unknown here.
        version = next((table[key] for key in table if folded(key) == "version"), 1)
        if type(version) not in (int, float) or version % 1 or version < 1:
            raise ValueError(f"version must be a whole number from 1, got {version!r}")
        if version > VERSION:
            raise ValueError(
                f"this experiment is in the newer format version {version}, but jaxll "
                f"{__version__} reads up to version {VERSION}; upgrade jaxll to run it"
            )
    table = match_keys(table, _KEYS, where=str(path))
    for key, example in {"learner": '"squint"', "env": '"digits"', "seeds": "1000"}.items():
        if not table.keys() & {key, f"{key}s"}:
            # In TOML, a key below a [heading] belongs to it.
            tables = (name for name in table if isinstance(table[name], dict))
            above = [name for name in tables if key in map(folded, table[name])]
            advice = f"move it from under [{above[0]}] to" if above else f"add {key} = {example} at"
            raise ValueError(f"{path}: {key} is missing; {advice} the top of the file")
    return Experiment(path, text, table, Origin(path.parent, tuple(allow_import)))


@contextlib.contextmanager
def _prefixing(where: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where}: {error}") from None


def _one_or_named(table: Mapping[str, Any], place: Place) -> object:
    """Build the learner or the environment, or a dict of several by label."""
    root, plural = place.where, f"{place.where}s"
    if root in table and plural in table:
        raise ValueError(f"give either {root} or {plural}, not both")
    named = given = table.get(root, table.get(plural))
    if isinstance(given, list):
        named = {}
        for entry in (one if isinstance(one, dict) else {"type": one} for one in given):
            spelt = {folded(key): value for key, value in entry.items()}
            label = str(spelt.get("label", spelt.get("type", spelt.get("file"))))
            if label in named:
                raise ValueError(f'two {plural} are called {label!r}; add label = "..."')
            named[label] = {key: value for key, value in entry.items() if folded(key) != "label"}
    elif root in table or not isinstance(given, dict) or names.is_description(given):
        return names.make(given, _KINDS[root], place)
    if not named:
        raise ValueError(f"{plural} is empty")
    places = {label: place._replace(where=f"{plural}.{label}") for label in named}
    return {label: names.make(named[label], _KINDS[root], places[label]) for label in named}


def _sweep_paths(node: object, keys: tuple[str, ...]) -> Iterator[tuple[str, list | dict]]:
    """Yield each path and its values. TOML reads `learner.scale` without quotes as two tables."""
    where = ".".join(("sweep", *keys))
    if keys and isinstance(values := _range(node, where) or node, list):
        yield ".".join(keys), values
    elif keys and "." in keys[-1] and isinstance(node, dict):
        yield ".".join(keys), node  # values by label
    elif isinstance(node, dict) and (node or not keys):
        for key, inner in node.items():
            yield from _sweep_paths(inner, (*keys, key))
    else:
        form = "a list of values" if keys else "a table, as in sweep.learner.scale = [1, 2]"
        raise ValueError(f"{where} must be {form}, got {node!r}")


def _proper_path(path: str) -> str:
    """Correct the case and hyphens of the built-in arguments in a sweep's path."""
    known = {folded(name): name for name in (*_KINDS, *_HORIZONS, *built_in_arguments())}
    return ".".join(known.get(folded(key), key.replace("-", "_")) for key in path.split("."))


def _swept_values(written: list | dict, place: Place) -> object:
    """Build a sweep's values. A string is a name if a built-in takes one under that argument."""
    types = built_in_arguments().get(place.where.rpartition(".")[2], [])
    if isinstance(written, dict):
        return {label: names.make_argument(one, types, place) for label, one in written.items()}
    values = [names.make_argument(one, types, place) for one in written]
    are_names = all(isinstance(one, str) for one in written) and len({*written}) == len(written)
    return dict(zip(written, values, strict=True)) if are_names else values


def _range(node: object, where: str) -> list[float] | None:
    """Expand `{linspace = [first, last, count]}` or `geomspace`; None for anything else."""
    if not (isinstance(node, dict) and len(node) == 1 and (name := folded(*node)) in _RANGES):
        return None
    match next(iter(node.values())):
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
        f"and finite ends{' of one sign' * (name == 'geomspace')}, got {node!r}"
    )
