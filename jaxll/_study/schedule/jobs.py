"""Cutting a grid into compiled programs (jobs), and each job into blocks of one size."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxll._archive.migrations import Arrays
from jaxll._backends.backend import Backend
from jaxll._backends.lane import Lane, PerSeedArgs, SharedArgs, trace_lane
from jaxll._backends.layout import choose_backend, even_share
from jaxll._backends.loops import Whiles
from jaxll._core.leaves import signature
from jaxll._game.debugging import raise_first
from jaxll._game.faults import Fault
from jaxll._game.loops import Loops
from jaxll._game.plan import Plan
from jaxll._study.grid.cells import Cell, blaming
from jaxll._study.schedule.hardware import Hardware, Report, XlaBlock, block_program
from jaxll._study.schedule.sharing import Unit, make_units
from jaxll._study.table import CellTable, state_arrays

# Every lane gets its own copy of a swept leaf; this many elements in all at most.
_MOST_SWEPT_ELEMENTS = 2**24
_MANY_SEEDS = 2**20
# A job is not worth cutting up if its updates times its inputs' elements are fewer than this.
_BRIEF = 10**5


class Traces:
    """Caches traced programs during one `run`, in which the user's code is taken not to change."""

    def __init__(self, key: Array) -> None:
        self.key = key
        self._lanes: dict[object, Lane] = {}

    def lane(self, loops: Loops, plan: Plan, shared: SharedArgs, own: PerSeedArgs) -> Lane:
        leaves, structure = jax.tree.flatten(own)
        each = structure, *((leaf.shape[1:], leaf.dtype) for leaf in leaves)
        if (kind := (loops, plan, signature(shared), each)) not in self._lanes:
            self._lanes[kind] = trace_lane(loops, plan, shared, own)
        return self._lanes[kind]

    def reference(self, cell: Cell) -> Lane:
        """Trace a cell as a CPU runs many seeds of it.

        Its fingerprint is taken from this, so it must not depend on the machine, the back end or
        the number of seeds. On a CPU it is mostly the trace that runs, and so costs nothing.
        """
        if (
            kind := (cell.plan, *(component.signature for component in cell.components))
        ) not in self._lanes:
            plan = dataclasses.replace(cell.plan, backend="tuned")
            loops = choose_backend(cell.env, plan, num_seeds=_MANY_SEEDS, platform="cpu").loops
            shared = SharedArgs(cell.frozen, self.key, None, cell.clock)
            own = PerSeedArgs(np.zeros(1, np.uint32), {}, cell.state)  # type: ignore[arg-type]
            with jax.set_mesh(None):
                self._lanes[kind] = self.lane(loops, plan, shared, own)
        return self._lanes[kind]


class Block(NamedTuple):
    """One call of a job's program, and so one file of a checkpoint."""

    job: "Job"
    units: range
    rows: np.ndarray  # those of its seeds in the table
    updates: int


@dataclasses.dataclass(eq=False)
class Job:
    """Units that one program runs. A block holds some seeds of one, or all seeds of several."""

    units: list[Unit]
    rows: np.ndarray  # those of its seeds in the table
    hardware: Hardware
    backend: Backend
    swept: tuple[int, ...] = ()  # the leaves that differ between the lanes of a block

    @property
    def lanes(self) -> int:
        return self.backend.seeds * len(self.hardware.devices)

    def cells(self, units: range) -> list[Cell]:
        return [cell for unit in units for cell in self.units[unit].cells]

    def blocks(self, done: np.ndarray) -> Iterator[Block]:
        """Yield those that `done` `[positions, rows]` does not cover."""
        together = max(1, self.lanes // len(self.rows)) if self.swept else 1
        for first in range(0, len(self.units), together):
            units = range(len(self.units))[first : first + together]
            positions = np.array([cell.positions[:1] for cell in self.cells(units)])
            updates = sum(cell.updates for cell in self.cells(units))
            for start in range(0, len(self.rows), self.lanes):
                if not done[positions, rows := self.rows[start : start + self.lanes]].all():
                    yield Block(self, units, rows, updates * len(rows))

    def lower(self, traces: Traces, table: CellTable, placed: dict[int, Array]) -> None:
        """Trace it, and tell the table its shapes. `placed` holds each array's device copy."""
        units, cell = self.units[:1] if self.swept else self.units, self.units[0].cells[0]
        shared = [SharedArgs(unit.inputs, traces.key, unit.members, cell.clock) for unit in units]
        own = self._per_lane(range(1), np.zeros(1, np.uint32))
        self.lane = traces.lane(self.backend.loops, units[0].plan, shared[0], own)
        self.program = block_program(self.hardware, self.backend, self.lane)  # type: ignore[arg-type]
        played = self.lane.shapes
        table.expect(played.metrics, rank=1 if shared[0].members else 0)
        state = jax.tree.map(lambda s: jnp.zeros((0, *s.shape), s.dtype), played.final_state)
        table.expect(state_arrays(state), rank=1)
        # `placed` names arrays by their ids, so the originals must stay alive.
        self._shared = self._originals = shared
        if isinstance(self.program, XlaBlock):
            leaves = {id(leaf): leaf for leaf in jax.tree.leaves(shared) if id(leaf) not in placed}
            placed |= jax.device_put(leaves, self.program.whole)
            self._shared = jax.tree.map(lambda leaf: placed[id(leaf)], shared)
            self.program.lower(self._shared[0], own)

    @property
    def working_bytes(self) -> int:
        return self.program.working_bytes or 0

    def smaller(self, excess: float, *, keep_width: bool) -> "Job":
        """Return it with fewer tasks side by side, or else fewer lanes, if it needs and can be."""
        backend, factor = self.backend, max(2, excess)
        if excess > 1 and isinstance(backend.loops, Whiles) and (tasks := backend.loops.tasks) > 1:
            loops = dataclasses.replace(backend.loops, tasks=max(1, int(tasks / factor)))
            backend = dataclasses.replace(backend, loops=loops)
        elif excess > 1 and not keep_width:
            backend = dataclasses.replace(backend, seeds=max(1, int(backend.seeds / factor)))
        return self if backend == self.backend else dataclasses.replace(self, backend=backend)

    def run(self, units: range, seeds: np.ndarray, report: Report) -> Arrays:
        """Return arrays `[cells, seeds, saves, ...]`. A long block reports its progress."""

        def by_cell(lanes: np.ndarray | Array) -> np.ndarray:
            array = np.asarray(lanes)[:rows].reshape(len(units), len(seeds), *lanes.shape[1:])
            # The cells that share a run lie along the axis after the seeds.
            return np.concatenate(array.swapaxes(1, 2)) if len(self.units[0].cells) > 1 else array

        shared, rows = self._shared[0 if self.swept else units.start], len(units) * len(seeds)
        played = self.program.run(shared, self._per_lane(units, seeds), rows, report)
        for cell, *fault in zip(self.cells(units), *map(by_cell, played.fault), strict=True):
            if fault[0].any():
                with blaming(cell.place):
                    raise_first(Fault(*fault), cell.runs(shared.key, seeds))
        arrays = played.metrics | state_arrays(played.final_state)
        return {name: by_cell(lanes) for name, lanes in arrays.items()}

    def _per_lane(self, units: range, seeds: np.ndarray) -> PerSeedArgs:
        # Spare lanes repeat the last one.
        lane = np.minimum(np.arange(self.lanes), len(units) * len(seeds) - 1)
        which, row = np.divmod(lane, len(seeds))
        leaves = [jax.tree.leaves(self.units[unit].inputs) for unit in units if self.swept]
        swept = {n: np.stack([own[n] for own in leaves])[which] for n in self.swept}
        states = (self.units[unit].cells[0].states(seeds) for unit in units)
        state = jax.tree.map(lambda *own: jnp.stack(own)[which, row], *states)
        return PerSeedArgs(seeds[row], swept, state)  # type: ignore[arg-type]


def make_jobs(
    cells: Sequence[Cell], done: np.ndarray, hardware: Hardware, slots: int, block_size: int | None
) -> list[Job]:
    """Group the cells that lack the same rows of `done` by their program.

    The same arguments give the same blocks, so a run resumes.
    """
    lacking: dict[bytes, list[Cell]] = defaultdict(list)
    for cell in cells:
        lacking[done[cell.positions[0]].tobytes()].append(cell)
    jobs = []
    for group in lacking.values():
        rows, alike = np.flatnonzero(~done[group[0].positions[0]]), defaultdict(list)
        for unit in make_units(group) if len(rows) else ():
            alike[signature(unit.inputs), unit.plan, unit.cells[0].clock].append(unit)
        jobs += [_make_job(units, rows, hardware, slots, block_size) for units in alike.values()]
    return jobs


def _make_job(
    units: list[Unit], rows: np.ndarray, hardware: Hardware, slots: int, block_size: int | None
) -> Job:
    devices, count, cell = len(hardware.devices), len(units), units[0].cells[0]
    choose = functools.partial(choose_backend, cell.env, units[0].plan, platform=hardware.platform)
    if block_size is not None:
        return Job(units, rows, hardware, choose(num_seeds=block_size, exactly=True))
    elements = sum(leaf.size for leaf in jax.tree.leaves(units[0].inputs))
    # A user's round may take any time.
    is_ours = all(component.is_built_in for component in cell.components)
    slots = 1 if is_ours and count * len(rows) * cell.updates * elements < _BRIEF else slots
    widest = choose(num_seeds=math.ceil(count * len(rows) / slots)).seeds * devices
    if min(count, together := widest // len(rows)) > 1 and (swept := _swept_leaves(units, widest)):
        lanes = math.ceil(even_share(count, together) * len(rows) / devices)
        return Job(units, rows, hardware, choose(num_seeds=lanes, exactly=True), swept)
    pieces = devices * math.ceil(slots / devices / count)
    return Job(units, rows, hardware, choose(num_seeds=math.ceil(len(rows) / pieces)))


def _swept_leaves(units: list[Unit], lanes: int) -> tuple[int, ...]:
    """Find the leaves that differ between units; none, unless each lane can have its own."""
    columns = zip(*(jax.tree.leaves(unit.inputs) for unit in units), strict=True)
    swept = {
        place: first
        for place, (first, *others) in enumerate(columns)
        if not all(other is first or (other == first).all() for other in others)
    }
    are_floats = all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in swept.values())
    fits = lanes * sum(leaf.size for leaf in swept.values()) <= _MOST_SWEPT_ELEMENTS
    return tuple(swept) if are_floats and fits else ()
