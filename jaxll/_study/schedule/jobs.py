"""Cutting a grid into compiled programs (jobs), and each job into blocks of one size."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxll._backends.choice import choose_backend
from jaxll._backends.interface import Backend
from jaxll._backends.lane import Lane, PerSeedArgs, SharedArgs
from jaxll._backends.layout import even_share
from jaxll._core.leaves import signature
from jaxll._game.debugging import raise_first
from jaxll._game.faults import Fault
from jaxll._game.game import RunInputs
from jaxll._game.schedules import Played
from jaxll._study.grid.cells import Cell
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.programs import Traces, block_program
from jaxll._study.schedule.sharing import Unit
from jaxll._study.table import final_states
from jaxll._study.table.store import Shapes, shapes_of

# Every lane gets its own copy of a swept leaf; this many elements in all at most.
_MOST_SWEPT_ELEMENTS = 2**24
_MANY_SEEDS = 2**20


class Block(NamedTuple):
    """One call of a job's program, and so one file of a checkpoint."""

    job: "Job"
    units: range
    rows: np.ndarray  # those of its seeds in the store

    @property
    def cells(self) -> list[Cell]:
        return self.job.cells(self.units)

    @property
    def updates(self) -> int:
        return len(self.rows) * sum(cell.updates for cell in self.cells)


@dataclasses.dataclass(eq=False)
class Job:
    """Units that one program runs. A block holds some seeds of one, or all seeds of several."""

    units: list[Unit]
    rows: np.ndarray  # those of its seeds in the store
    hardware: Hardware
    backend: Backend
    units_per_block: int = 1
    swept: tuple[int, ...] = ()  # the leaves that differ between the lanes of a block

    @property
    def lanes(self) -> int:
        return self.backend.seeds * len(self.hardware.devices)

    def cells(self, units: range) -> list[Cell]:
        return [cell for unit in units for cell in self.units[unit].cells]

    def blocks(self) -> Iterator[Block]:
        for first in range(0, len(self.units), self.units_per_block):
            units = range(first, min(first + self.units_per_block, len(self.units)))
            for start in range(0, len(self.rows), self.lanes):
                yield Block(self, units, self.rows[start : start + self.lanes])

    def lower(self, key: Array, placed: dict[int, Array], traces: Traces) -> None:
        """Trace here, under the caller's contexts. `placed` holds each array's device copy."""
        sources, first = self.units[:1] if self.swept else self.units, self.units[0]
        clock = first.cells[0].clock
        self._originals = clock, key  # `placed` names them by their ids, so they must stay alive
        self._common = [SharedArgs(unit.arguments, key, first.members, clock) for unit in sources]
        own = self._lanes(range(1), np.zeros(1, np.uint32))
        self.lane = traces.lane(self.backend.loops, first.plan, self._common[0], own)
        self.program = block_program(self.hardware, self.backend, self.lane)  # type: ignore[arg-type]
        if not self.backend.is_native(self.lane):
            leaves = {id(leaf): leaf for leaf in jax.tree.leaves(self._common)}
            placed |= self.hardware.replicate({n: v for n, v in leaves.items() if n not in placed})
            self._common = jax.tree.map(lambda leaf: placed[id(leaf)], self._common)
        self.program.lower(self._common[0], own)

    @property
    def shapes(self) -> Shapes:
        """The shape of each result of one cell and seed; a metric's is `[saves, ...]`."""
        played, is_shared = self.lane.shapes, len(self.units[0].cells) > 1
        no_seeds = jax.tree.map(
            lambda like: jnp.zeros((0, *like.shape), like.dtype), played.final_state
        )
        return dict(shapes_of(final_states.to_arrays(no_seeds), 1)) | {
            name: jax.ShapeDtypeStruct(like.shape[is_shared:], like.dtype)
            for name, like in played.metrics.items()
        }

    @property
    def working_bytes(self) -> int:
        return self.program.working_bytes

    def smaller(self, factor: float, *, keep_width: bool) -> "Job | None":
        """Return it with fewer tasks side by side, and then fewer lanes; None at its smallest."""
        backend: Any = self.backend
        tasks, together = max(1, int(backend.loops.tasks / factor)), self.units_per_block
        factor *= tasks / backend.loops.tasks
        if tasks < backend.loops.tasks:
            loops = dataclasses.replace(backend.loops, tasks=tasks)
            backend = dataclasses.replace(backend, loops=loops)
        if factor > 1 and not keep_width:
            fewer = max(1, int(together / factor))
            # Several units need a lane for each of their seeds.
            seeds = -(-backend.seeds * fewer // together) if fewer > 1 else backend.seeds / factor
            backend, together = dataclasses.replace(backend, seeds=max(1, int(seeds))), fewer
        if backend == self.backend and together == self.units_per_block:
            return None
        return dataclasses.replace(self, backend=backend, units_per_block=together)

    def run(
        self, units: range, seeds: np.ndarray, report: Callable[[float], None] = lambda done: None
    ) -> dict[str, np.ndarray]:
        """Return arrays `[cells, seeds, saves, ...]`. A long block reports its progress."""

        def by_cell(lanes: PyTree) -> PyTree:
            array = lanes[: len(units) * len(seeds)].reshape(len(units), -1, *lanes.shape[1:])
            if len(self.units[0].cells) == 1:
                return array
            array = np.moveaxis(array, 2, 1)
            return array.reshape(-1, *array.shape[2:])

        common = self._common[0 if self.swept else units.start]
        own, rows = self._lanes(units, seeds), len(units) * len(seeds)
        played: Played = self.program.run(common, own, rows, report)
        faults = (by_cell(np.asarray(part)) for part in played.fault)
        for cell, *fault in zip(self.cells(units), *faults, strict=True):
            if fault[0].any():
                with cell.blamed():
                    raise_first(Fault(*fault), cell.runs(common.key, seeds))
        arrays = played.metrics | final_states.to_arrays(played.final_state)
        return {name: by_cell(np.asarray(lanes)) for name, lanes in arrays.items()}

    def _lanes(self, units: range, seeds: np.ndarray) -> PerSeedArgs:
        # Spare lanes repeat the last one.
        lane = np.minimum(np.arange(self.lanes), len(units) * len(seeds) - 1)
        which, row = np.divmod(lane, len(seeds))
        leaves = [jax.tree.leaves(self.units[unit].arguments) for unit in units if self.swept]
        swept = {n: np.stack([own[n] for own in leaves])[which] for n in self.swept}
        state = None
        if starts := [start for unit in units if (start := self.units[unit].cells[0].start)]:
            states = (start.states(seeds) for start in starts)
            state = jax.tree.map(lambda *own: jnp.stack(own)[which, row], *states)
            state = self.hardware.split(state)
        return PerSeedArgs(seeds[row], swept, state)  # type: ignore[arg-type]


def reference_lane(cell: Cell, sides: RunInputs, key: Array, traces: Traces) -> Lane:
    """Trace a cell as a CPU runs many seeds of it, from its frozen `sides`.

    Its fingerprint is taken from this, so it must not depend on the machine, the back end or the
    number of seeds. On a CPU it is mostly the trace that runs, and so costs nothing.
    """
    plan, start = dataclasses.replace(cell.plan, backend="tuned"), cell.start
    loops = choose_backend(cell.env, plan, num_seeds=_MANY_SEEDS, platform="cpu").loops
    seeds: PyTree = np.zeros(1, np.uint32)
    own = PerSeedArgs(seeds, {}, start and start.learner)
    with jax.set_mesh(None):
        return traces.lane(loops, plan, SharedArgs(sides, key, None, cell.clock), own)


def make_jobs(
    units: Sequence[Unit],
    rows: np.ndarray,
    hardware: Hardware,
    *,
    slots: int,
    block_size: int | None,
) -> list[Job]:
    """Group units by their program. The same arguments give the same blocks, so a run resumes."""
    alike: dict[Hashable, list[Unit]] = defaultdict(list)
    for unit in units:
        alike[signature(unit.arguments), unit.plan, unit.cells[0].clock].append(unit)
    return [_make_job(group, rows, hardware, slots, block_size) for group in alike.values()]


def _make_job(
    units: list[Unit], rows: np.ndarray, hardware: Hardware, slots: int, block_size: int | None
) -> Job:
    devices, count, num_seeds = len(hardware.devices), len(units), len(rows)

    def backend_for(lanes: float, exactly: bool = False) -> Backend:
        env, plan, platform = units[0].cells[0].env, units[0].plan, hardware.platform
        return choose_backend(
            env, plan, num_seeds=math.ceil(lanes), platform=platform, exactly=exactly
        )

    if block_size is not None:
        return Job(units, rows, hardware, backend_for(block_size, exactly=True))
    widest = backend_for(count * num_seeds / slots).seeds * devices
    together = min(count, widest // num_seeds)
    if together > 1 and (swept := _swept_leaves(units, widest)):
        together = even_share(count, together)
        lanes = math.ceil(together * num_seeds / devices)
        backend = backend_for(max(lanes, backend_for(lanes).seeds), exactly=True)
        return Job(units, rows, hardware, backend, together, swept)
    pieces = devices * math.ceil(slots / devices / count)
    return Job(units, rows, hardware, backend_for(num_seeds / pieces))


def _swept_leaves(units: list[Unit], lanes: int) -> tuple[int, ...]:
    """Find the leaves that differ between units; none, unless each lane can have its own."""
    columns = zip(*(jax.tree.leaves(unit.arguments) for unit in units), strict=True)
    swept, elements = [], 0
    for place, (first, *others) in enumerate(columns):
        if all(other is first or bool((other == first).all()) for other in others):
            continue
        elements += first.size * lanes
        if elements > _MOST_SWEPT_ELEMENTS or not jnp.issubdtype(first.dtype, jnp.floating):
            return ()
        swept.append(place)
    return tuple(swept)
