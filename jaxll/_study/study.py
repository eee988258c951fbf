"""Running given seeds of a grid on this host."""

import dataclasses
import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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
        if jax.config.jax_disable_jit:
            return self._step_in_python(store)
        was_done = store.done
        if self.checkpoint is not None:
            # Cut the work as before, even on other cores: block size can change rounding.
            was_done, slots = self.checkpoint.restore(store, slots)
        work = self._work(store, self._jobs_for(store, was_done, slots))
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

    def _jobs(self, cells: Sequence[Cell], num_seeds: int, slots: int) -> list[Job]:
        options: Any = {"num_seeds": num_seeds, "slots": slots, "block_size": self.block_size}
        return make_jobs(make_units(cells), self.hardware, **options)

    def _work(self, store: Store, jobs: dict[Job, np.ndarray]) -> Work:
        return Work(store, jobs, self.hardware, self.hardware.threads, self.block_size is not None)

    def _jobs_for(self, store: Store, was_done: np.ndarray, slots: int) -> dict[Job, np.ndarray]:
        """Cells that lacked the same seeds are cut up together."""
        groups: dict[bytes, list[Cell]] = defaultdict(list)
        for cell in self.grid.cells:
            groups[was_done[cell.positions[0]].tobytes()].append(cell)
        jobs: dict[Job, np.ndarray] = {}
        for cells in groups.values():
            if not store.done[first_positions(cells)].all():
                rows = np.flatnonzero(~was_done[cells[0].positions[0]])
                jobs |= dict.fromkeys(self._jobs(cells, len(rows), slots), rows)
        return jobs

    def _lowered(self, jobs: Iterable[Job]) -> Iterator[Job]:
        placed: dict[int, Any] = {}
        for job in jobs:
            # The caller's mesh would clash with the run's own devices.
            with jax.set_mesh(None):
                job.lower(self.key, placed, self.traces)
            yield job

    def _compile_all(self, jobs: list[Job], tick: Tick) -> None:
        jobs = [job for job in jobs if not job.is_compiled]
        # Exiting while XLA compiles can crash, and compiling takes only seconds.
        work_through(jobs, Job.compile, threads=self.hardware.threads, tick=tick, grace=60)

    def _build(self, jobs: Iterable[Job], *, tick: Tick) -> None:
        self._compile_all(list(self._lowered(jobs)), tick)

    def _prepare(self, work: Work, seeds_kept: int, tick: Tick) -> None:
        store = work.store
        start, shapes = time.perf_counter(), store.shapes
        for job in self._lowered(work.jobs):
            self.accounts.add(job.account)
            if job.units[0].arguments.metrics:
                kept, lanes = seeds_kept * len(job.units), self.block_size or 1
                job.footprint.check(self.max_memory, "max_memory is", seeds=kept, lanes=lanes)
            shapes = widest([shapes, job.shapes])
            needed = store.bytes_per_seed(shapes) * seeds_kept
            check_memory(needed, self.max_memory, what="its results")
        self._compile_all(list(work.jobs), tick)
        work.fit(needed, self.max_memory, functools.partial(self._build, tick=tick))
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
