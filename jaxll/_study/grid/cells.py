"""A study as a grid of cells, each a learner, an environment and a plan."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxll._archive.migrations import Header
from jaxll._core.checks import is_traced
from jaxll._core.describe import Hashes, describe, distinct
from jaxll._core.environment import Environment, as_environment
from jaxll._core.final_state import FinalState
from jaxll._core.learner import Learner, as_learner
from jaxll._core.leaves import freeze, is_built_in, signature
from jaxll._core.sameness import revisions_in
from jaxll._engine.resuming import as_final_state, resume
from jaxll._game.debugging import Runs
from jaxll._game.game import RunInputs
from jaxll._game.plan import Plan, even_saves, make_plan
from jaxll._game.recording import split_record
from jaxll._results.labels import Axes
from jaxll._study.grid import sweep as sweeps
from jaxll._study.grid.sweep import HORIZONS, ROOTS, Dimensions
from jaxll._study.table import CellTable, describe_saves, value_hashes

MAX_PROGRAMS = 1000
"""The most horizons and shapes in a study, since each is compiled on its own."""


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put a cell's labels before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        if place:
            error.args = (f"at {place}: {error}",)
        raise


class Component:
    """A learner, an environment or the metrics. Many cells share each, so it is examined once."""

    def __init__(self, value: PyTree, hashes: Hashes) -> None:
        self.value, self.frozen, self.config = value, freeze(value), describe(value, hashes)
        self.signature = signature(self.frozen)
        self.is_built_in, self.revisions = is_built_in(value), revisions_in(value)


class Cell(NamedTuple):
    components: tuple[Component, ...]  # the learner, the environment and the user's metrics
    plan: Plan
    # Flat places in the grid. A learner that lacks a swept parameter fills several with one run.
    positions: list[int]
    place: str  # its labels, in words
    # If it goes on from an earlier run: the rounds and tasks completed, and the learner's states.
    clock: PyTree = None
    state_seeds: np.ndarray | None = None  # increasing
    state: PyTree = None  # [state_seeds, ...]

    @property
    def learner(self) -> Learner:
        return self.components[0].value

    @property
    def env(self) -> Environment:
        return self.components[1].value

    @property
    def inputs(self) -> RunInputs:
        return RunInputs(*(component.value for component in self.components))

    @property
    def frozen(self) -> RunInputs:
        return RunInputs(*(component.frozen for component in self.components))

    def states(self, seeds: np.ndarray) -> PyTree:
        rows = None if self.state_seeds is None else np.searchsorted(self.state_seeds, seeds)
        return jax.tree.map(lambda leaf: leaf[rows], self.state)

    def runs(self, key: PRNGKeyArray, seeds: np.ndarray) -> Runs:
        return Runs(self.inputs, self.plan, key, seeds, self.clock, self.states(seeds))

    @property
    def updates(self) -> int:
        """Count the (round, representation, hypothesis) triples in one seed's run."""
        plan, lengths = self.plan, self.env.task_lengths
        rounds = plan.save_at[-1] * (plan.num_rounds if plan.by_task else 1)
        if plan.by_task and lengths is not None:
            rounds = int(np.minimum(lengths[: plan.save_at[-1]], plan.num_rounds).sum())
        return rounds * math.prod(self.env.space.loss_shape)


class Grid(NamedTuple):
    axes: Axes
    cells: Sequence[Cell]
    description: Header  # `info["experiment"]`
    table: CellTable  # for their results


def spread(cells: Sequence[Cell], values: Sequence[Any]) -> list[Any]:
    """Turn a value for each cell into one for each position."""
    own = {at: values[n] for n, cell in enumerate(cells) for at in cell.positions}
    return [own[position] for position in range(len(own))]


class _Variants:
    """Builds the learners, or the environments, of a grid. Equal choices give the same object."""

    def __init__(self, root: str, given: object, dimensions: Dimensions, hashes: Hashes) -> None:
        self.root, self._given, self._hashes = root, given, hashes
        bases = dimensions[root].values() if root in dimensions else [given]
        self.paths = {id(base): set(sweeps.paths_of(base, root, dimensions)) for base in bases}
        self.from_factories: list[Header] = []
        self._built: dict[Hashable, Component] = {}

    def at(self, chosen: Mapping[str, object]) -> Component:
        """Return the one for a cell with these swept values and horizons."""
        root, base = self.root, chosen.get(self.root, self._given)
        # A factory that requires a horizon gets the run's.
        needed = (n for n in sweeps.missing_arguments(base) if n in HORIZONS)
        changes = {f"{root}.{name}": chosen[name] for name in needed if chosen[name] is not None}
        changes |= {path: value for path, value in chosen.items() if path in self.paths[id(base)]}
        if (key := (id(base), *changes, *map(id, changes.values()))) not in self._built:
            self._built[key] = self._build(sweeps.with_changes(base, root, changes))
        return self._built[key]

    def _build(self, recipe: Any) -> Component:
        root = self.root
        for name in sweeps.missing_arguments(recipe):
            raise ValueError(
                f"{root} is a factory that needs {name!r}; bind it with functools.partial, or "
                f"sweep '{root}.{name}'"
            )
        if is_traced(value := recipe() if sweeps.is_factory(recipe) else recipe):
            raise ValueError("run works on the host; under jit, vmap or grad use jaxll.simulate")
        checked = as_learner if root == "learner" else as_environment
        component = Component(checked(root, value), self._hashes)
        if value is not recipe:
            self.from_factories.append(component.config)
        return component


def make_grid(learner: object, env: object, sweep: object, options: Mapping[str, Any]) -> Grid:
    """Build and validate every cell. `options` are the keyword arguments of `make_plan`."""
    roots, hashes = {"learner": learner, "env": env}, Hashes()
    dimensions = sweeps.dimensions_of(roots, sweep)
    learners, envs = (_Variants(*pair, dimensions, hashes) for pair in roots.items())
    known = set().union(*learners.paths.values(), *envs.paths.values())
    for name in sorted(dimensions.keys() - {*known, *HORIZONS, *ROOTS}):
        raise sweeps.unknown_path(name, known)
    horizons = {name.rpartition(".")[2]: len(axis) for name, axis in dimensions.items()}
    _check_programs(math.prod(horizons.get(name, 1) for name in HORIZONS))
    strings, own_metrics = split_record(options.get("record", ()))
    metrics = Component(own_metrics, hashes)

    cells: dict[Hashable, Cell] = {}
    programs: set[Hashable] = set()
    # The memo lets a user's code be inspected once for each structure.
    shared: dict[str, Any] = {**options, "record": [*strings, own_metrics], "memo": {}}
    choices = ([(name, *pair) for pair in axis.items()] for name, axis in dimensions.items())
    for position, choice in enumerate(itertools.product(*choices)):
        place = ", ".join(f"{name}={label!r}" for name, label, _ in choice)
        chosen = {name: options[name] for name in HORIZONS} | {n: value for n, _, value in choice}
        with blaming(place):
            components = learners.at(chosen), envs.at(chosen), metrics
            if (key := (*components, *(repr(chosen[name]) for name in HORIZONS))) not in cells:
                settings: dict[str, Any] = shared | {name: chosen[name] for name in HORIZONS}
                plan = make_plan(components[0].value, components[1].value, **settings)
                cells[key] = Cell(components, plan, [], place)
                programs.add((plan, *(component.signature for component in components)))
            _check_horizons(cells[key].plan, chosen)
        cells[key].positions.append(position)
        _check_programs(len(programs))

    even = _with_equal_saves(list(cells.values()))
    plans = list(dict.fromkeys(cell.plan for cell in even))
    swept = (name for name in dimensions if not isinstance(roots.get(name), Mapping))
    description = {
        **describe(roots, hashes),
        # A factory may read files or draw at random, so what it built is what counts.
        **{f"built_{v.root}": v.from_factories for v in (learners, envs) if v.from_factories},
        "axes": [[name, describe([*axis])] for name, axis in dimensions.items()],
        "sweep": {name: describe([*dimensions[name].values()], hashes) for name in swept},
        **{name: distinct([getattr(plan, name) for plan in plans]) for name in HORIZONS},
        "save_at": distinct([describe_saves(plan.save_at) for plan in plans]),
        "given": [name for name in (*HORIZONS, "save_at") if options.get(name) is not None],
        "record": [*strings, *sorted(own_metrics)],
        "metrics": metrics.config,
        "switches": plans[0].switches,
    }
    axes = Axes((name, tuple(axis)) for name, axis in dimensions.items())
    points = [cell.plan.save_at for cell in even]
    save_at = np.array(points[:1] if len(set(points)) == 1 else spread(even, points))
    names = even[0].env.names if all(cell.env.names == even[0].env.names for cell in even) else None
    table = CellTable(axes, save_at, plans[0].by_task, names)
    # Every run has this one, so the least size of the results is known before any trace.
    table.expect({"regret": np.empty(len(points[0]), jnp.result_type(float))}, rank=0)
    return Grid(axes, even, description, table)


def _check_programs(count: int) -> None:
    if count > MAX_PROGRAMS:
        raise ValueError(
            f"the study has over {MAX_PROGRAMS} different horizons or shapes, which is the limit, "
            "as each compiles its own program; sweep fewer, or read one long run at several "
            "points with save_at"
        )


def _check_horizons(plan: Plan, chosen: Mapping[str, object]) -> None:
    """Refuse to end a cell before the environment's own horizon, if that is the cell's label."""
    for path, value in chosen.items():
        name = path.rpartition(".")[2]
        is_horizon = path.startswith("env.") and name in HORIZONS and isinstance(value, Real)
        if is_horizon and (length := getattr(plan, name)) < value:
            raise ValueError(
                f"the run would end after {name}={length}; leave that argument out, so that "
                "each cell runs to its own horizon"
            )


def _with_equal_saves(cells: list[Cell]) -> list[Cell]:
    """Thin all cells' saves to the fewest, since the default number depends on the horizon."""
    if len({cell.plan.by_task for cell in cells}) > 1:
        raise ValueError(
            "the study mixes single tasks, saved by round, with sequences of tasks, saved by "
            "task; run them separately"
        )
    count = min(len(cell.plan.save_at) for cell in cells)

    def thin(plan: Plan) -> Plan:
        return dataclasses.replace(plan, save_at=even_saves(plan.save_at[-1], count))

    return [c if len(c.plan.save_at) == count else c._replace(plan=thin(c.plan)) for c in cells]


def with_states(
    grid: Grid, state: object, key: PRNGKeyArray, seeds: np.ndarray, own_seeds: np.ndarray
) -> Grid:
    """Give each cell its part of a `state` that is `[seeds, ...]` or `[*axes, seeds, ...]`.

    Its seeds are all of the study's, or only a shard's `own_seeds`.
    """
    earlier = _follow_values(as_final_state(state), grid.description)
    *own_axes, count = np.shape(earlier.rounds) or (None,)
    seeds = own_seeds if count == len(own_seeds) else seeds
    order, axes = np.argsort(seeds), grid.axes

    def started(cell: Cell) -> Cell:
        with blaming(cell.place):
            own = earlier.cell((*axes.items(),), np.unravel_index(cell.positions[0], axes.shape))  # type: ignore[arg-type]
            plan, clock, learner = resume(own, cell.inputs, cell.plan, key, seeds)  # type: ignore[arg-type]
        rows, counts = jax.tree.map(lambda leaf: leaf[order], learner), tuple(map(np.int32, clock))
        return cell._replace(plan=plan, clock=counts, state_seeds=seeds[order], state=rows)

    # Positions that would share one run may come from different states.
    apart = (cell._replace(positions=[n]) for cell in grid.cells for n in cell.positions)
    cells = list(map(started, apart if own_axes else grid.cells))
    clocks = distinct(list(map(int, cell.clock)) for cell in cells)
    return grid._replace(cells=cells, description=grid.description | {"state": clocks})


def _follow_values(state: FinalState, experiment: Header) -> FinalState:
    """Relabel the cells of a state whose marked values stand elsewhere in this experiment."""
    axes = Axes(state.axes)
    for name, hashes in value_hashes(experiment).items():
        marks = state.origin.get(f"swept.{name}")
        if name in axes and marks is not None and marks.shape[:-1] == axes.shape:
            along = np.moveaxis(np.asarray(marks), list(axes).index(name), 0)
            stored = {label: int(row.flat[0]) for label, row in zip(axes[name], along, strict=True)}
            free = {mark: label for label, mark in hashes.items() if stored.get(label) != mark}
            moved = {old: free[mark] for old, mark in stored.items() if mark in free}
            # A value that is gone leaves its state to the new one in its place, if there is one.
            taken = {label: f"{label}, replaced" for label in moved.values()} | moved
            axes[name] = tuple(taken.get(label, label) for label in stored)
    return dataclasses.replace(state, axes=tuple(axes.items()))
