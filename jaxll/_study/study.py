"""Running given seeds of a grid on this host."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._study.checkpoint import Checkpoint
from jaxll._study.grid import Grid
from jaxll._study.hardware import Hardware
from jaxll._study.jobs import Block, Job, make_jobs
from jaxll._study.sharing import make_units
from jaxll._study.store import Store, check_memory, widest
from jaxll._study.workers import progress_bar, work_through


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
    # The account of the work done so far.
    block_sizes: set[int] = dataclasses.field(default_factory=set)
    compile_seconds: float = 0.0
    seconds: float = 0.0
    updates: int = 0

    def compute(
        self, seeds: np.ndarray, *, seeds_kept: int, tick: Callable[[], None]
    ) -> dict[str, np.ndarray]:
        """Results `[positions, seeds, saves, ...]`, if `seeds_kept` of them fit in memory."""
        store, slots = Store(self.grid, seeds, self.dtype), self.hardware.slots
        rows = np.arange(len(seeds))
        if self.checkpoint is not None:
            rows, headers = self.checkpoint.restore(store)
            # Cut the work as before, even on other cores: block size can change rounding.
            slots = headers[0]["slots"] if headers else slots
        if not store.done.all():
            options: Any = {"num_seeds": len(rows), "slots": slots, "block_size": self.block_size}
            jobs = make_jobs(make_units(self.grid.cells), self.hardware, **options)
            blocks = [
                block
                for job in jobs
                for block in job.blocks(len(rows))
                if not store.done[np.array(_names(block))[:, None], rows[block.rows]].all()
            ]
            # The caller's mesh would clash with the run's own devices.
            with jax.set_mesh(None):
                self._compile(list(dict.fromkeys(b.job for b in blocks)), store, seeds_kept, tick)
            self._run(blocks, store, rows, slots, tick)
        self.block_sizes |= store.block_sizes
        return store.arrays

    def _compile(
        self, jobs: list[Job], store: Store, seeds_kept: int, tick: Callable[[], None]
    ) -> None:
        start, key, shapes = time.perf_counter(), self.hardware.replicate(self.key), store.shapes
        placed: dict[int, Any] = {}
        for job in jobs:
            job.lower(key, placed)
            shapes = widest([shapes, job.shapes])
            needed = store.bytes_per_seed(shapes) * seeds_kept
            check_memory(needed, self.max_memory, what="its results")
        # Exiting while XLA compiles can crash, and compiling takes only seconds.
        work_through(jobs, Job.compile, threads=self.hardware.threads, tick=tick, grace=60)
        if self.hardware.platform == "cpu":
            needed += max(job.working_bytes for job in jobs) * self.hardware.slots
            check_memory(needed, self.max_memory, what="its results and the blocks under way")
        store.reserve(shapes)
        self.compile_seconds += time.perf_counter() - start

    def _run(
        self,
        blocks: list[Block],
        store: Store,
        rows: np.ndarray,
        slots: int,
        tick: Callable[[], None],
    ) -> None:
        start, prefix = time.perf_counter(), Checkpoint.prefix(store)

        def updates(block: Block) -> int:
            return len(rows[block.rows]) * sum(cell.updates for cell in block.cells)

        def compute(block: Block) -> dict[str, np.ndarray]:
            return block.job.run(block.units, store.seeds[rows[block.rows]])

        def keep(block: Block, arrays: dict[str, np.ndarray]) -> None:
            size, own_rows = block.job.layout.seeds, rows[block.rows]
            if self.checkpoint is not None:
                header = {"slots": slots, "block_size": size}
                self.checkpoint.save(prefix, _names(block), store.seeds[own_rows], arrays, header)
            store.put(_names(block), own_rows, arrays)
            store.block_sizes.add(size)
            advance(updates(block))

        total = sum(map(updates, blocks))
        with progress_bar(total, wanted=self.progress) as advance:
            work_through(blocks, compute, keep, threads=self.hardware.threads, tick=tick)
        self.updates += total
        self.seconds += time.perf_counter() - start


def _names(block: Block) -> list[int]:
    return [cell.positions[0] for cell in block.cells]
