"""Run given seeds of a grid on this host."""

import dataclasses
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._game.debugging import Runs, play_in_python
from jaxll._game.game import Sides
from jaxll._study.checkpoint.resuming import Checkpoint
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.jobs import Job, make_jobs
from jaxll._study.schedule.programs import Traces
from jaxll._study.schedule.sharing import make_units
from jaxll._study.schedule.work import Piece, Work, first_positions
from jaxll._study.schedule.workers import progress_bar, work_through
from jaxll._study.table import final_states
from jaxll._study.table.store import Arrays, Store, check_memory, of_cell, widest

Tick = Callable[[], None]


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
        """Results `[positions, seeds, saves, ...]`, if `seeds_kept` of them fit in memory."""
        store, slots = Store(self.grid.axes.size, seeds), self.hardware.slots
        if jax.config.values["jax_disable_jit"]:
            return self._step_in_python(store)
        was_done = store.done
        if self.checkpoint is not None:
            # Cut the work as before, even on other cores: block size can change rounding.
            was_done, slots = self.checkpoint.restore(store, slots)
        jobs, keeps_width = self._jobs(store, was_done, slots), self.block_size is not None
        work = Work(store, jobs, self.hardware, self.hardware.threads, keeps_width)
        while work.pieces():
            try:
                self._prepare(work, seeds_kept, tick)
                self._run(work, slots, tick)
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                work.recover(error, has_checkpoint=self.checkpoint is not None)
        self.block_sizes |= store.block_sizes
        return store.arrays

    def _step_in_python(self, store: Store) -> Arrays:
        """For debugging: one seed after another, with real numbers in the user's code."""
        for cell in self.grid.cells:
            sides, clock, states = Sides(cell.learner, cell.env, cell.metrics), None, None
            if cell.start:
                rows = np.searchsorted(cell.start.seeds, store.seeds)
                clock, states = cell.start.clock, jax.tree.map(itemgetter(rows), cell.start.learner)
            with cell.blamed():
                played = play_in_python(
                    Runs(sides, cell.plan, self.key, store.seeds, clock, states)
                )
            arrays = jax.device_get(played.metrics) | final_states.to_arrays(played.final_state)
            store.put(cell.positions, np.arange(len(store.seeds)), arrays)
            self.updates += len(store.seeds) * cell.updates
        return store.arrays

    def _jobs(self, store: Store, was_done: np.ndarray, slots: int) -> dict[Job, np.ndarray]:
        """Cells that lacked the same seeds are cut up together."""
        groups: dict[bytes, list[Cell]] = defaultdict(list)
        for cell in self.grid.cells:
            groups[was_done[cell.positions[0]].tobytes()].append(cell)
        jobs: dict[Job, np.ndarray] = {}
        for cells in groups.values():
            if not store.done[first_positions(cells)].all():
                rows = np.flatnonzero(~was_done[cells[0].positions[0]])
                made = make_jobs(
                    make_units(cells),
                    self.hardware,
                    num_seeds=len(rows),
                    slots=slots,
                    block_size=self.block_size,
                )
                jobs |= dict.fromkeys(made, rows)
        return jobs

    def _lowered(self, jobs: Iterable[Job]) -> Iterator[Job]:
        placed: dict[int, Any] = {}
        for job in jobs:
            # The caller's mesh would clash with the run's own devices.
            with jax.set_mesh(None):
                job.lower(self.key, placed, self.traces)
            yield job

    def _compile(self, jobs: Iterable[Job], tick: Tick) -> None:
        jobs = [job for job in jobs if not job.is_compiled]
        # Exiting while XLA compiles can crash, and compiling takes only seconds.
        work_through(jobs, Job.compile, threads=self.hardware.threads, tick=tick, grace=60)

    def _prepare(self, work: Work, seeds_kept: int, tick: Tick) -> None:
        store = work.store
        start, shapes = time.perf_counter(), store.shapes
        for job in self._lowered(work.jobs):
            self.accounts.add(job.account)
            # This names the part that is too large. For the default metrics, the next check does.
            kept = seeds_kept * len(job.units) * bool(job.units[0].arguments.metrics)
            job.footprint.check(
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
        store, pieces = work.store, work.pieces()
        start, is_over = time.perf_counter(), threading.Event()
        finished: list[Piece] = []

        def compute(piece: Piece) -> Arrays:
            def report(done: float) -> None:
                if is_over.is_set():
                    raise InterruptedError
                advance(id(piece), done * piece.updates)

            return piece.block.job.run(piece.block.units, store.seeds[piece.rows], report)

        def keep(piece: Piece, arrays: Arrays) -> None:
            size, cells = piece.block.job.backend.seeds, piece.block.cells
            if self.checkpoint is not None:
                self.checkpoint.save(
                    cells, store.seeds[piece.rows], arrays, block_size=size, slots=slots
                )
            for index, cell in enumerate(cells):
                store.put(cell.positions, piece.rows, of_cell(arrays, index))
            store.block_sizes.add(size)
            advance(id(piece), piece.updates)
            finished.append(piece)

        total = sum(piece.updates for piece in pieces)
        with progress_bar(total, wanted=self.progress) as advance:
            try:
                work_through(pieces, compute, keep, threads=work.threads, tick=tick)
            finally:
                is_over.set()  # a block that an interrupt left behind stops at its next pause
                self.updates += sum(piece.updates for piece in finished)
                self.seconds += time.perf_counter() - start
