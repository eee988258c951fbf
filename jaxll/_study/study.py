"""Run given seeds of a grid on this host."""

import dataclasses
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._archive.migrations import Arrays
from jaxll._core.checks import is_stepped
from jaxll._game.debugging import play_in_python
from jaxll._study.checkpoint.resuming import Checkpoint
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.jobs import Block, Job, make_jobs
from jaxll._study.schedule.programs import Traces
from jaxll._study.schedule.sharing import make_units
from jaxll._study.schedule.work import Work
from jaxll._study.schedule.workers import progress_bar, work_through
from jaxll._study.table import final_states
from jaxll._study.table.store import Store, check_memory, of_cell, widest

Tick = Callable[[], object]
"""Is called now and then during long work. It raises if another process has failed."""


@dataclasses.dataclass(kw_only=True)
class Study:
    grid: Grid
    key: PRNGKeyArray
    dtype: np.dtype
    hardware: Hardware
    block_size: int | None
    max_memory: float
    progress: bool
    checkpoint: Checkpoint | None = None
    traces: Traces = dataclasses.field(default_factory=Traces)
    # The account of the work done so far.
    block_sizes: set[int] = dataclasses.field(default_factory=set)
    accounts: set[str] = dataclasses.field(default_factory=set)
    compile_seconds: float = 0.0
    seconds: float = 0.0
    updates: int = 0

    def compute(self, seeds: np.ndarray, *, seeds_kept: int, tick: Tick) -> Arrays:
        """Return arrays `[positions, seeds, saves, ...]`; those of `seeds_kept` must fit."""
        store, slots = Store(self.grid.axes.size, seeds), self.hardware.slots
        if is_stepped():
            return self._step_in_python(store)
        was_done = store.done
        if self.checkpoint is not None:
            # Cut the work as before, even on other cores: block size can change rounding.
            was_done, slots = self.checkpoint.restore(store, slots)
        jobs, keeps_width = self._jobs(store, was_done, slots), self.block_size is not None
        work = Work(store, jobs, self.hardware, self.hardware.threads, keeps_width)
        while work.blocks():
            try:
                self._prepare(work, seeds_kept, tick)
                self._run(work, slots, tick)
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                work.recover(error, has_checkpoint=self.checkpoint is not None)
        self.block_sizes |= store.block_sizes
        return store.arrays

    def _step_in_python(self, store: Store) -> Arrays:
        """Play one seed after another, with real numbers in the user's code, to debug it."""
        for cell in self.grid.cells:
            with cell.blamed():
                played = play_in_python(cell.runs(self.key, store.seeds))
            arrays = jax.device_get(played.metrics) | final_states.to_arrays(played.final_state)
            store.put(cell.positions, np.arange(len(store.seeds)), arrays)
            self.updates += len(store.seeds) * cell.updates
        return store.arrays

    def _jobs(self, store: Store, was_done: np.ndarray, slots: int) -> list[Job]:
        """Make jobs of the unfinished cells. Those that lacked the same seeds go together."""
        groups: dict[bytes, list[Cell]] = defaultdict(list)
        for cell in self.grid.cells:
            groups[was_done[cell.positions[0]].tobytes()].append(cell)
        jobs: list[Job] = []
        for cells in groups.values():
            if not all(store.done[cell.positions[0]].all() for cell in cells):
                units, rows = make_units(cells), np.flatnonzero(~was_done[cells[0].positions[0]])
                jobs += make_jobs(
                    units, rows, self.hardware, slots=slots, block_size=self.block_size
                )
        return jobs

    def _lowered(self, jobs: Iterable[Job]) -> Iterator[Job]:
        placed: dict[int, jax.Array] = {}
        for job in jobs:
            # The caller's mesh would clash with the run's own devices.
            with jax.set_mesh(None):
                job.lower(self.key, placed, self.traces)
            yield job

    def _compile(self, jobs: Iterable[Job], tick: Tick) -> None:
        programs = [job.program for job in jobs if not job.program.is_compiled]
        # Exiting while XLA compiles can crash, and compiling takes only seconds.
        threads = self.hardware.threads
        work_through(programs, lambda one: one.compile(), threads=threads, tick=tick, grace=60)

    def _prepare(self, work: Work, seeds_kept: int, tick: Tick) -> None:
        """Trace and compile the jobs, and make room for their blocks and their results."""
        store = work.store
        start, shapes = time.perf_counter(), store.shapes
        for job in self._lowered(work.jobs):
            self.accounts.add(job.backend.account(job.lane))
            # This names the part that is too large. For the default metrics, the next check does.
            kept = seeds_kept * len(job.units) * bool(job.units[0].arguments.metrics)
            job.lane.shapes.footprint.check(
                self.max_memory, "max_memory is", seeds=kept, lanes=self.block_size or 1
            )
            shapes = widest([shapes, job.shapes])
            needed = store.bytes_per_seed(shapes) * seeds_kept
            check_memory(needed, self.max_memory, what="its results")
        self._compile(work.jobs, tick)
        work.fit(needed, self.max_memory, lambda jobs: self._compile(self._lowered(jobs), tick))
        store.reserve(shapes)
        self.compile_seconds += time.perf_counter() - start

    def _run(self, work: Work, slots: int, tick: Tick) -> None:
        store, blocks = work.store, work.blocks()
        start, is_over = time.perf_counter(), threading.Event()
        finished: list[int] = []
        updates = {id(block): block.updates for block in blocks}

        def compute(block: Block) -> Arrays:
            def report(done: float) -> None:
                if is_over.is_set():
                    raise InterruptedError
                advance(id(block), done * updates[id(block)])

            return block.job.run(block.units, store.seeds[block.rows], report)

        def keep(block: Block, arrays: Arrays) -> None:
            size, cells = block.job.backend.seeds, block.cells
            if self.checkpoint is not None:
                self.checkpoint.save(
                    cells, store.seeds[block.rows], arrays, block_size=size, slots=slots
                )
            for index, cell in enumerate(cells):
                store.put(cell.positions, block.rows, of_cell(arrays, index))
            store.block_sizes.add(size)
            advance(id(block), updates[id(block)])
            finished.append(updates[id(block)])

        with progress_bar(sum(updates.values()), wanted=self.progress) as advance:
            try:
                work_through(blocks, compute, keep, threads=work.threads, tick=tick)
            finally:
                is_over.set()  # a block that an interrupt left behind stops when it next reports
                self.updates += sum(finished)
                self.seconds += time.perf_counter() - start
