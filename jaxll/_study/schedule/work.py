"""The blocks that are left to run, at sizes that fit in memory."""

import dataclasses
import heapq
from collections.abc import Callable, Mapping

from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.jobs import Block, Job
from jaxll._study.table.store import Store, check_memory

_USABLE = 0.9  # of a device's free memory, which may lie in pieces


@dataclasses.dataclass
class Work:
    store: Store
    jobs: list[Job]
    hardware: Hardware
    threads: int  # the blocks that may be under way
    keeps_width: bool  # whether the user chose the block size

    def blocks(self) -> list[Block]:
        """Return the unfinished blocks, and forget the jobs that have none."""
        blocks = [
            block
            for job in self.jobs
            for block in job.blocks()
            if not self.store.done[[[cell.positions[0]] for cell in block.cells], block.rows].all()
        ]
        self.jobs = list(dict.fromkeys(block.job for block in blocks))
        return blocks

    def fit(self, results: int, max_memory: float, compile: Callable[[list[Job]], None]) -> None:
        """Make blocks smaller, and failing that run fewer at once. On a CPU, results take room."""
        devices, is_cpu = len(self.hardware.devices), self.hardware.platform == "cpu"
        room = _USABLE * self.hardware.free_bytes()
        room = min(room, (max_memory - results) / devices) if is_cpu else room
        while True:
            sizes = {job: job.working_bytes for job in self.jobs}
            largest = heapq.nlargest(self.threads, (sizes[block.job] for block in self.blocks()))
            if sum(largest) <= room:
                return
            share = max(room / len(largest), 1)
            factors = {job: max(2, size / share) for job, size in sizes.items() if size > share}
            if not (smaller := self._shrink(factors)):
                break
            compile(smaller)
        if is_cpu:
            what = "its results and the blocks under way"
            check_memory(results + largest[0] * devices, max_memory, what=what)
        if largest[0] > room:
            free = f"{largest[0] / 1e9:.3g} GB, but {room / 1e9:.3g} GB are free"
            raise ValueError(f"the device is out of memory: a block needs {free}; {self._advice}")
        self.threads = int(room // largest[0])

    def recover(self, error: Exception, *, has_checkpoint: bool) -> None:
        """Ask for less if a device ran out of memory all the same, and otherwise raise."""
        # After a program's first call, jaxlib raises this as a ValueError.
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise error
        if self._shrink(dict.fromkeys(self.jobs, 2)):
            return
        if self.threads == 1:
            kept = "; the checkpoint keeps every finished block" * has_checkpoint
            raise ValueError(f"the device ran out of memory; {self._advice}{kept}") from None
        self.threads = 1

    def _shrink(self, factors: Mapping[Job, float]) -> list[Job]:
        """Return the new jobs, which are none if all were at their smallest."""
        new = {job: job.smaller(by, keep_width=self.keeps_width) for job, by in factors.items()}
        self.jobs = [new.get(job) or job for job in self.jobs]
        return [job for job in new.values() if job]

    @property
    def _advice(self) -> str:
        first = "lower block_size" if self.keeps_width else "use a smaller problem"
        return f"{first}, or reduce the points in save_at or what is recorded"
