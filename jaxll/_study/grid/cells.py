"""A study as a grid of cells, each a learner, an environment and a plan."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxll._archive.migrations import Header
from jaxll._core.checks import is_traced
from jaxll._core.describe import Hashes, classes_in, describe, distinct
from jaxll._core.environment import Environment, as_environment
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, signature
from jaxll._game.debugging import Runs
from jaxll._game.game import RunInputs
from jaxll._game.plan import Plan, even_saves, make_plan
from jaxll._game.recording import split_record
from jaxll._results.labels import Axes
from jaxll._study.grid import sweep as sweeps
from jaxll._study.grid.sweep import HORIZONS, MAX_CELLS, Dimension, Path
from jaxll._study.table.cells import describe_saves
from jaxll._study.table.union import Layout
from jaxll.metrics._standard import Recordable

MAX_PROGRAMS = 1000
"""The most horizons and shapes in a study, since each is compiled on its own."""


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if place:
            error.args = (f"at {place}: {error}",)
        raise


class Start(NamedTuple):
    """Where an earlier run left a cell's learner."""

    clock: tuple[int, int]  # the rounds and tasks completed
    seeds: np.ndarray  # increasing
    learner: PyTree  # [seeds, ...]

    def states(self, seeds: np.ndarray) -> PyTree:
        rows = np.searchsorted(self.seeds, seeds)
        return jax.tree.map(lambda leaf: leaf[rows], self.learner)


class Cell(NamedTuple):
    learner: Learner
    env: Environment
    plan: Plan
    # Flat places in the grid. A learner that lacks a swept parameter fills several with one run.
    positions: list[int]
    metrics: dict[str, Recordable]  # the user's own
    place: str  # its labels, in words
    start: Start | None = None

    def blamed(self) -> contextlib.AbstractContextManager[None]:
        """Put the cell's labels before the message of any ValueError."""
        return _blaming(self.place)

    @property
    def sides(self) -> RunInputs:
        return RunInputs(self.learner, self.env, self.metrics)

    @property
    def clock(self) -> PyTree:
        """The rounds and tasks of an earlier run, as a program takes them; None without one."""
        return self.start and tuple(map(np.int32, self.start.clock))

    def runs(self, key: PRNGKeyArray, seeds: np.ndarray) -> Runs:
        states = self.start and self.start.states(seeds)
        return Runs(self.sides, self.plan, key, seeds, self.clock, states)

    @property
    def updates(self) -> int:
        """Count the (round, representation, hypothesis) triples in one seed's run."""
        plan, lengths = self.plan, self.env.task_lengths
        rounds = plan.save_at[-1] * (plan.num_rounds if plan.by_task else 1)
        if plan.by_task and lengths is not None:
            rounds = int(np.minimum(lengths[: plan.save_at[-1]], plan.num_rounds).sum())
        return rounds * math.prod(self.env.space.loss_shape)


@dataclasses.dataclass(frozen=True)
class Grid:
    dimensions: tuple[Dimension, ...]
    cells: tuple[Cell, ...]
    description: Header  # `info["experiment"]`
    hashes: Hashes  # of its large arrays, for describing them again

    @functools.cached_property
    def axes(self) -> Axes:
        return Axes.from_json((dimension.name, dimension.labels) for dimension in self.dimensions)

    @functools.cached_property
    def cell_numbers(self) -> list[int]:
        """For each position, the index of its cell."""
        numbers = {at: number for number, cell in enumerate(self.cells) for at in cell.positions}
        return [numbers[position] for position in range(len(numbers))]

    @functools.cached_property
    def classes(self) -> dict[str, type]:
        sides = {id(one): one for c in self.cells for one in (c.learner, c.env, c.metrics)}
        return classes_in(list(sides.values()))

    @functools.cached_property
    def layout(self) -> Layout:
        first = self.cells[0]
        save_at = np.broadcast_to(first.plan.save_at, (self.axes.size, len(first.plan.save_at)))
        if any(cell.plan.save_at != first.plan.save_at for cell in self.cells):
            save_at = np.array([self.cells[n].plan.save_at for n in self.cell_numbers])
        names = first.env.names if all(c.env.names == first.env.names for c in self.cells) else None
        record, switches = self.description["record"], first.plan.switches
        return Layout(self.axes, save_at, first.plan.by_task, names, record, switches)


class _Variants:
    """The learners, or the environments, of a grid. Equal choices give the same object."""

    def __init__(self, root: str, given: object, dimensions: Sequence[Dimension]) -> None:
        self._root, self._given, self._dimensions = root, given, dimensions
        self._own = [axis for axis, d in enumerate(dimensions) if d.path[0] == root]
        self._built: dict[Hashable, Learner | Environment] = {}
        self._paths: dict[int, set[Path]] = {}
        self._from_factories: list[object] = []

    @property
    def bases(self) -> Sequence[object]:
        """The objects or factories as the user gave them, before any swept change."""
        whole = (d.values for d in self._dimensions if d.name == self._root)
        return next(whole, (self._given,))

    def has(self, base: object, path: Path) -> bool:
        """Whether `base` has a parameter, or may have it once an outer one is swept."""
        if id(base) not in self._paths:
            self._paths[id(base)] = set(sweeps.paths_in(base))
        if path[1:] in self._paths[id(base)]:
            return True
        outer = (d for d in self._dimensions if 1 < len(d.path) < len(path))
        return any(
            d.path == path[: len(d.path)]
            and self.has(base, d.path)
            and any(path[len(d.path) :] in sweeps.paths_in(value) for value in d.values)
            for d in outer
        )

    def at(self, index: tuple[int, ...], horizons: Mapping[str, object]) -> Any:
        """Return the learner or environment of the cell at `index`."""
        chosen = {self._dimensions[axis].path: (axis, index[axis]) for axis in self._own}
        whole = chosen.pop((self._root,), None)
        base = self._given if whole is None else self._dimensions[whole[0]].values[whole[1]]
        chosen = {path: place for path, place in chosen.items() if self.has(base, path)}
        changes = {path[1:]: self._dimensions[a].values[i] for path, (a, i) in chosen.items()}
        needed = sweeps.missing_arguments(base) if sweeps.is_factory(base) else []
        passed = {(n,): horizons[n] for n in HORIZONS if n in needed and horizons[n] is not None}
        identity = (id(base), *chosen.values(), *map(repr, passed.values()))
        if identity not in self._built:
            self._built[identity] = self._build(sweeps.with_changes(base, passed | changes))
        return self._built[identity]

    def _build(self, value: Any) -> Any:
        if sweeps.is_factory(value):
            for name in sweeps.missing_arguments(value):
                raise ValueError(
                    f"{self._root} is a factory that needs {name!r}; bind it with "
                    f"functools.partial, or sweep '{self._root}.{name}'"
                )
            value = value()
            self._from_factories.append(value)
        if is_traced(value):
            raise ValueError("run works on the host; under jit, vmap or grad use jaxll.simulate")
        return (as_learner if self._root == "learner" else as_environment)(self._root, value)

    def describe(self, hashes: Hashes) -> Header:
        description = {self._root: describe(self._given, hashes)}
        if self._from_factories:
            # A factory may read files or draw at random, so what it built is what counts.
            description[f"built_{self._root}"] = describe(self._from_factories, hashes)
        return description


def make_grid(learner: object, env: object, sweep: object, options: Mapping[str, Any]) -> Grid:
    """Build and validate every cell. `options` are the keyword arguments of `make_plan`."""
    given = {"learner": learner, "env": env}
    named = [sweeps.as_dimension(root, v) for root, v in given.items() if isinstance(v, Mapping)]
    dimensions = (*named, *_swept_dimensions(sweep, taken=[d.name for d in named]))
    variants = {root: _Variants(root, value, dimensions) for root, value in given.items()}
    for dimension in dimensions:
        source = variants.get(dimension.path[0])
        if dimension.name in (*HORIZONS, *variants):
            continue
        if source is None or not any(source.has(base, dimension.path) for base in source.bases):
            raise sweeps.unknown_path(dimension.name, {r: v.bases for r, v in variants.items()})
    cells = _with_equal_saves(_make_cells(dimensions, variants, options))
    plans = list(dict.fromkeys(cell.plan for cell in cells))
    hashes: Hashes = {}
    description = {
        **variants["learner"].describe(hashes),
        **variants["env"].describe(hashes),
        "axes": [[d.name, describe(d.labels)] for d in dimensions],
        "sweep": {d.name: describe(d.values, hashes) for d in dimensions[len(named) :]},
        **{name: distinct([getattr(plan, name) for plan in plans]) for name in HORIZONS},
        "save_at": distinct([describe_saves(plan.save_at) for plan in plans]),
        "given": [name for name in (*HORIZONS, "save_at") if options.get(name) is not None],
        "record": [*plans[0].record, *sorted(cells[0].metrics)],
        "metrics": describe(cells[0].metrics),
        "switches": plans[0].switches,
    }
    return Grid(dimensions, tuple(cells), description, hashes)


def _swept_dimensions(sweep: object, *, taken: list[str]) -> list[Dimension]:
    if sweep is None:
        return []
    if not isinstance(sweep, Mapping) or not all(isinstance(path, str) for path in sweep):
        raise ValueError(
            f"sweep must map paths to lists, as in {{'learner.scale': [1, 2]}}, got {sweep!r}"
        )
    for name in sweep.keys() & taken:
        raise ValueError(f"{name} is a dict, which is an axis already; remove {name!r} from sweep")
    return [sweeps.as_dimension(path, values) for path, values in sweep.items()]


def _make_cells(
    dimensions: Sequence[Dimension], variants: Mapping[str, _Variants], options: Mapping[str, Any]
) -> list[Cell]:
    shape = [len(dimension.values) for dimension in dimensions]
    if math.prod(shape) > MAX_CELLS:
        raise ValueError(
            f"the study has {' x '.join(map(str, shape))} cells, but the limit is {MAX_CELLS}; "
            "sweep fewer values, or split the study"
        )
    horizons = {d.path[-1]: len(d.values) for d in dimensions if d.path[-1] in HORIZONS}
    _check_programs(math.prod(horizons.values()))
    cells: dict[Hashable, Cell] = {}
    programs: set[Hashable] = set()
    shapes: dict[int, Hashable] = {}
    memo: dict[Hashable, object] = {}  # lets a user's code be inspected once for each structure
    _, metrics = split_record(options.get("record", ()))
    for position, index in enumerate(itertools.product(*map(range, shape))):
        place = list(zip(dimensions, index, strict=True))
        settings = {**options, **{d.name: d.values[i] for d, i in place if d.name in HORIZONS}}
        where = ", ".join(f"{d.name}={d.labels[i]!r}" for d, i in place)
        with _blaming(where):
            learner, env = (one.at(index, settings) for one in variants.values())
            identity = (id(learner), id(env), *(repr(settings[name]) for name in HORIZONS))
            if identity not in cells:
                plan = make_plan(learner, env, memo=memo, **settings)
                cells[identity] = Cell(learner, env, plan, [], metrics, where)
            _check_horizons(cells[identity].plan, place)
        cells[identity].positions.append(position)
        for one in (one for one in (learner, env) if id(one) not in shapes):
            shapes[id(one)] = signature(freeze(one, shapes_only=True))
        programs.add((shapes[id(learner)], shapes[id(env)], cells[identity].plan))
        _check_programs(len(programs))
    return list(cells.values())


def _check_programs(count: int) -> None:
    if count > MAX_PROGRAMS:
        raise ValueError(
            f"the study has over {MAX_PROGRAMS} different horizons or shapes, which is the limit, "
            "as each compiles its own program; sweep fewer, or read one long run at several "
            "points with save_at"
        )


def _check_horizons(plan: Plan, place: Sequence[tuple[Dimension, int]]) -> None:
    """A cell labelled with an environment's own horizon must run for that long."""
    for dimension, index in place:
        name, value = dimension.path[-1], dimension.values[index]
        is_horizon = dimension.path[0] == "env" and name in HORIZONS and isinstance(value, Real)
        if is_horizon and (length := getattr(plan, name)) < value:
            raise ValueError(
                f"the run would end after {name}={length}; leave that argument out, so that "
                "each cell runs to its own horizon"
            )


def _with_equal_saves(cells: list[Cell]) -> list[Cell]:
    """Horizons may differ in their default number of saves; thin them all to the fewest."""
    if len({cell.plan.by_task for cell in cells}) > 1:
        raise ValueError(
            "the study mixes single tasks, saved by round, with sequences of tasks, saved by "
            "task; run them separately"
        )
    count = min(len(cell.plan.save_at) for cell in cells)

    def thin(plan: Plan) -> Plan:
        return dataclasses.replace(plan, save_at=even_saves(plan.save_at[-1], count))

    return [c if len(c.plan.save_at) == count else c._replace(plan=thin(c.plan)) for c in cells]
