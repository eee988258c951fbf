"""Run given seeds of a grid on this host, in blocks that fit in memory."""

import dataclasses
import heapq
import threading
import time

import jax
import numpy as np

from jaxll._archive.migrations import Arrays
from jaxll._core.checks import is_stepped
from jaxll._game.debugging import play_in_python
from jaxll._study import final_states
from jaxll._study.checkpoint import Checkpoint
from jaxll._study.grid.cells import blaming
from jaxll._study.identities import Identities
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.jobs import Block, Job, make_jobs
from jaxll._study.schedule.programs import NativeBlock
from jaxll._study.schedule.workers import Tick, progress_bar, work_through
from jaxll._study.table import Shapes, Store, check_memory, indexed

_USABLE = 0.9  # of a device's free memory, which may lie in pieces


@dataclasses.dataclass
class Study:
    identities: Identities
    hardware: Hardware
    block_size: int | None
    max_memory: float
    progress: bool
    checkpoint: Checkpoint | None = None
    # The account of the work done so far.
    block_sizes: set[int] = dataclasses.field(default_factory=set)
    backends: set[str] = dataclasses.field(default_factory=set)
    compile_seconds: float = 0.0
    seconds: float = 0.0
    updates: int = 0

    def compute(self, seeds: np.ndarray, *, seeds_kept: int, tick: Tick) -> Arrays:
        """Return arrays `[positions, seeds, saves, ...]`; those of `seeds_kept` must fit."""
        grid, hardware = self.identities.grid, self.hardware
        store = Store(grid.axes.size, seeds)
        if is_stepped():
            return self._step_in_python(store)
        was_done, slots, threads = store.done, hardware.slots, hardware.threads
        if self.checkpoint is not None:
            # Cut the work as before, even on other cores: block size can change rounding.
            was_done, slots = self.checkpoint.restore(store, slots)
        jobs = make_jobs(grid.cells, was_done, hardware, slots, self.block_size)
        # Each turn but the last finds that the blocks are too large, and asks for less.
        while blocks := [block for job in jobs for block in job.blocks(store.done)]:
            jobs = list(dict.fromkeys(block.job for block in blocks))
            try:
                room, limit = self._prepare(jobs, store, seeds_kept, tick)
                sizes = {job: job.working_bytes for job in jobs}
                largest = heapq.nlargest(threads, (sizes[block.job] for block in blocks))
                if sum(largest) <= room:
                    self._run(blocks, store, threads, tick)
                    self.backends |= {job.backend.account(job.lane) for job in jobs}
                    break
                excess = {job: size * len(largest) / max(room, 1) for job, size in sizes.items()}
                fitting = int(room // largest[0])
                problem = f"a block needs {largest[0] / 1e9:.3g} GB, but {limit}"
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                # After a program's first call, jaxlib raises this as a ValueError.
                if not str(error).startswith("RESOURCE_EXHAUSTED"):
                    raise
                excess, fitting = dict.fromkeys(jobs, 2.0), int(threads > 1)
                problem = "the device ran out of memory"
            smaller = [job.smaller(excess[job], keep_width=bool(self.block_size)) for job in jobs]
            if smaller == jobs and not (threads := fitting):
                first = "lower block_size" if self.block_size else "use a smaller problem"
                kept = "; the checkpoint keeps every finished block" * bool(self.checkpoint)
                advice = f"{first}, or reduce the points in save_at or what is recorded{kept}"
                raise ValueError(f"{problem}; {advice}")
            jobs = smaller
        self.block_sizes |= store.block_sizes
        return store.arrays

    def _step_in_python(self, store: Store) -> Arrays:
        """Play one seed after another, with real numbers in the user's code, to debug it."""
        for cell in self.identities.grid.cells:
            with blaming(cell.place):
                played = play_in_python(cell.runs(self.identities.key, store.seeds))
            arrays = jax.device_get(played.metrics) | final_states.to_arrays(played.final_state)
            store.put(cell.positions, np.arange(len(store.seeds)), arrays)
            self.updates += len(store.seeds) * cell.updates
        return store.arrays

    def _prepare(self, jobs: list[Job], store: Store, seeds: int, tick: Tick) -> tuple[float, str]:
        """Compile the jobs, and make room for the results of this many seeds.

        Returns the bytes that are left for blocks on each device, and that limit in words.
        """
        start, hardware, threads = time.perf_counter(), self.hardware, self.hardware.threads
        shapes = Shapes()
        placed: dict[int, jax.Array] = {}
        for job in jobs:
            job.lower(self.identities.key, placed, self.identities.traces)
            # This names the part that is too large. For the default metrics, the next check does.
            kept = seeds * len(job.units) * bool(job.units[0].inputs.metrics)
            footprint, lanes = job.lane.shapes.footprint, self.block_size or 1
            footprint.check(self.max_memory, "max_memory is", seeds=kept, lanes=lanes)
            shapes = store.widest([shapes, job.shapes])
            each = sum(like.size * like.dtype.itemsize for like in shapes.values())
            check_memory(results := each * len(store.done) * seeds, self.max_memory)
        programs = [job.program for job in jobs if job.program.working_bytes is None]
        # Exiting while XLA compiles can crash, and compiling takes only seconds.
        work_through(programs, lambda one: one.compile(), threads=threads, tick=tick, grace=60)
        store.widen(shapes)
        self.compile_seconds += time.perf_counter() - start
        free = _USABLE * hardware.free_bytes()
        left = (self.max_memory - results) / len(hardware.devices)
        if hardware.platform == "cpu" and left < free:
            return left, f"its results leave {left / 1e9:.3g} GB of max_memory, which you may raise"
        return free, f"{free / 1e9:.3g} GB are free"

    def _run(self, blocks: list[Block], store: Store, threads: int, tick: Tick) -> None:
        start, is_over = time.perf_counter(), threading.Event()
        finished: list[Block] = []

        def compute(block: Block) -> Arrays:
            def report(done: float) -> None:
                if is_over.is_set():
                    raise InterruptedError
                advance(id(block), done * block.updates)

            return block.job.run(block.units, store.seeds[block.rows], report)

        def keep(block: Block, arrays: Arrays) -> None:
            cells, size = block.job.cells(block.units), block.job.backend.seeds
            if self.checkpoint is not None:
                self.checkpoint.save(cells, store.seeds[block.rows], arrays, size)
            for index, cell in enumerate(cells):
                store.put(cell.positions, block.rows, indexed(arrays, index))
            store.block_sizes.add(size)
            advance(id(block), block.updates)
            finished.append(block)

        with progress_bar(sum(block.updates for block in blocks), wanted=self.progress) as advance:
            try:
                # A kernel can be interrupted, so a lone one with nothing to save needs no worker.
                is_native = isinstance(blocks[0].job.program, NativeBlock)
                if len(blocks) == 1 and is_native and not (self.checkpoint or tick):
                    keep(blocks[0], compute(blocks[0]))
                else:
                    work_through(blocks, compute, keep, threads=threads, tick=tick)
            finally:
                is_over.set()  # a block that an interrupt left behind stops when it next reports
                self.updates += sum(block.updates for block in finished)
                self.seconds += time.perf_counter() - start
