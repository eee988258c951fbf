"""Cutting a grid into compiled programs (jobs), and each job into blocks of one size."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxll._backends.choice import choose_backend
from jaxll._backends.interface import Backend
from jaxll._backends.lane import Common, Lane, Own
from jaxll._backends.layout import even_share
from jaxll._game.debugging import Runs, raise_first
from jaxll._game.faults import Fault
from jaxll._game.game import Sides
from jaxll._game.memory import Footprint
from jaxll._game.schedules import Played
from jaxll._study.grid.cells import Cell
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.programs import Traces, block_program
from jaxll._study.schedule.sharing import Unit, signature
from jaxll._study.table import final_states
from jaxll._study.table.store import Shapes, shapes_of

# Every lane gets its own copy of a swept leaf; this many elements in all at most.
_MOST_SWEPT_ELEMENTS = 2**24
_MANY_SEEDS = 2**20


class Block(NamedTuple):
    job: "Job"
    units: range
    rows: slice  # of the seeds that are to run

    @property
    def cells(self) -> list[Cell]:
        return [cell for unit in self.units for cell in self.job.units[unit].cells]


@dataclasses.dataclass(eq=False)
class Job:
    """Units that one program runs. A block holds some seeds of one, or all seeds of several."""

    units: list[Unit]
    hardware: Hardware
    backend: Backend
    units_per_block: int = 1
    swept: tuple[int, ...] = ()  # the leaves that differ between the lanes of a block

    @property
    def lanes(self) -> int:
        return self.backend.seeds * len(self.hardware.devices)

    def blocks(self, num_seeds: int) -> Iterator[Block]:
        for first in range(0, len(self.units), self.units_per_block):
            units = range(first, min(first + self.units_per_block, len(self.units)))
            for start in range(0, num_seeds, self.lanes):
                yield Block(self, units, slice(start, start + self.lanes))

    def lower(self, key: Array, placed: dict[int, Array], traces: Traces) -> None:
        """Trace here, under the caller's contexts. `placed` holds each array's device copy."""
        sources, first = self.units[:1] if self.swept else self.units, self.units[0]
        start = first.cells[0].start
        clock: Any = start and tuple(map(np.int32, start.clock))
        self._originals = clock, key  # `placed` names them by their ids, so they must stay alive
        self._common = [Common(unit.arguments, key, first.members, clock) for unit in sources]
        own = self._lanes(range(1), np.zeros(1, np.uint32))
        self.lane = traces.lane(self.backend.loops, first.plan, self._common[0], own)
        self._program = block_program(self.hardware, self.backend, self.lane)
        if not self.backend.is_native(self.lane):
            leaves = {id(leaf): leaf for leaf in jax.tree.leaves(self._common)}
            placed |= self.hardware.replicate({n: v for n, v in leaves.items() if n not in placed})
            self._common = jax.tree.map(lambda leaf: placed[id(leaf)], self._common)
        self._program.lower(self._common[0], own)

    @property
    def shapes(self) -> Shapes:
        """Each result of one cell and seed; a metric is `[saves, ...]`."""
        played, is_shared = self.lane.shapes, len(self.units[0].cells) > 1
        no_seeds = jax.tree.map(
            lambda like: jnp.zeros((0, *like.shape), like.dtype), played.final_state
        )
        return dict(shapes_of(final_states.to_arrays(no_seeds), 1)) | {
            name: jax.ShapeDtypeStruct(like.shape[is_shared:], like.dtype)
            for name, like in played.metrics.items()
        }

    @property
    def footprint(self) -> Footprint:
        return self.lane.shapes.footprint

    @property
    def account(self) -> str:
        return self.backend.account(self.lane)

    @property
    def is_compiled(self) -> bool:
        return self._program.is_compiled

    def compile(self) -> None:
        self._program.compile()

    @property
    def working_bytes(self) -> int:
        return self._program.working_bytes

    def smaller(self, factor: float, *, keep_width: bool) -> "Job | None":
        """With fewer tasks side by side, and then fewer lanes; None if it is at its smallest."""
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
        return Job(self.units, self.hardware, backend, together, self.swept)

    def run(
        self, units: range, seeds: np.ndarray, report: Callable[[float], None] = lambda done: None
    ) -> dict[str, np.ndarray]:
        """Results `[cells, seeds, saves, ...]`. A long block reports the part that is done."""
        cells = Block(self, units, slice(None)).cells

        def by_cell(lanes: PyTree) -> PyTree:
            array = lanes[: len(units) * len(seeds)].reshape(len(units), -1, *lanes.shape[1:])
            if len(self.units[0].cells) == 1:
                return array
            array = np.moveaxis(array, 2, 1)
            return array.reshape(-1, *array.shape[2:])

        common = self._common[0 if self.swept else units.start]
        own, rows = self._lanes(units, seeds), len(units) * len(seeds)
        played: Played = self._program.run(common, own, rows, report)
        for cell, *fault in zip(
            cells, *(by_cell(np.asarray(x)) for x in played.fault), strict=True
        ):
            if fault[0].any():
                with cell.blamed():
                    raise_first(Fault(*fault), _runs_of(cell, common.key, seeds))
        arrays = played.metrics | final_states.to_arrays(played.final_state)
        return {name: by_cell(np.asarray(lanes)) for name, lanes in arrays.items()}

    def _lanes(self, units: range, seeds: np.ndarray) -> Own:
        # Spare lanes repeat the last one.
        lane = np.minimum(np.arange(self.lanes), len(units) * len(seeds) - 1)
        which, row = np.divmod(lane, len(seeds))
        leaves = [jax.tree.leaves(self.units[unit].arguments) for unit in units if self.swept]
        swept = {n: np.stack([own[n] for own in leaves])[which] for n in self.swept}
        state = None
        if starts := [start for unit in units if (start := self.units[unit].cells[0].start)]:
            rows = np.searchsorted(starts[0].seeds, seeds)
            state = jax.tree.map(
                lambda *own: jnp.stack([leaf[rows] for leaf in own])[which, row],
                *(start.learner for start in starts),
            )
            state = self.hardware.split(state)
        return Own(seeds[row], swept, state)  # type: ignore[arg-type]


def _runs_of(cell: Cell, key: Array, seeds: np.ndarray) -> Runs:
    runs = Runs(Sides(cell.learner, cell.env, cell.metrics), cell.plan, key, seeds)
    if cell.start is None:
        return runs
    rows = np.searchsorted(cell.start.seeds, seeds)
    states = jax.tree.map(lambda leaf: leaf[rows], cell.start.learner)
    return runs._replace(clock=cell.start.clock, states=states)


def reference_lane(cell: Cell, sides: Sides, key: Array, traces: Traces) -> Lane:
    """Trace a cell as a CPU runs many seeds of it, from its frozen `sides`.

    Its fingerprint is taken from this, so it must not depend on the machine, the back end or the
    number of seeds. On a CPU it is mostly the trace that runs, and so costs nothing.
    """
    plan, start = dataclasses.replace(cell.plan, backend="tuned"), cell.start
    loops = choose_backend(cell.env, plan, num_seeds=_MANY_SEEDS, platform="cpu").loops
    clock: Any = start and tuple(map(np.int32, start.clock))
    seeds: Any = np.zeros(1, np.uint32)
    own = Own(seeds, {}, start and start.learner)
    with jax.set_mesh(None):
        return traces.lane(loops, plan, Common(sides, key, None, clock), own)


def make_jobs(
    units: Sequence[Unit], hardware: Hardware, *, num_seeds: int, slots: int, block_size: int | None
) -> list[Job]:
    """The same arguments always give the same blocks, which is what lets a run resume."""
    alike: dict[Any, list[Unit]] = defaultdict(list)
    for unit in units:
        start = unit.cells[0].start
        alike[signature(unit.arguments), unit.plan, start and start.clock].append(unit)
    return [_make_job(group, hardware, num_seeds, slots, block_size) for group in alike.values()]


def _make_job(
    units: list[Unit], hardware: Hardware, num_seeds: int, slots: int, block_size: int | None
) -> Job:
    devices, count = len(hardware.devices), len(units)

    def backend_for(lanes: float, exactly: bool = False) -> Backend:
        env, plan, platform = units[0].cells[0].env, units[0].plan, hardware.platform
        return choose_backend(
            env, plan, num_seeds=math.ceil(lanes), platform=platform, exactly=exactly
        )

    if block_size is not None:
        return Job(units, hardware, backend_for(block_size, exactly=True))
    widest = backend_for(count * num_seeds / slots).seeds * devices
    together = min(count, widest // num_seeds)
    if together > 1 and (swept := _swept_leaves(units, widest)):
        together = even_share(count, together)
        lanes = math.ceil(together * num_seeds / devices)
        backend = backend_for(max(lanes, backend_for(lanes).seeds), exactly=True)
        return Job(units, hardware, backend, together, swept)
    pieces = devices * math.ceil(slots / devices / count)
    return Job(units, hardware, backend_for(num_seeds / pieces))


def _swept_leaves(units: list[Unit], lanes: int) -> tuple[int, ...]:
    """The leaves that differ between units, if each lane can have its own."""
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
