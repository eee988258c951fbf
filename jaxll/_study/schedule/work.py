"""The blocks that are left to run, at sizes that fit in memory."""

import dataclasses
import heapq
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxll._study.grid.cells import Cell
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.jobs import Block, Job
from jaxll._study.table.store import Store, check_memory

_USABLE = 0.9  # of a device's free memory, which may lie in pieces


class Piece(NamedTuple):
    block: Block
    rows: np.ndarray  # of the store

    @property
    def updates(self) -> int:
        return len(self.rows) * sum(cell.updates for cell in self.block.cells)


def first_positions(cells: Iterable[Cell]) -> np.ndarray:
    return np.array([cell.positions[0] for cell in cells])


@dataclasses.dataclass
class Work:
    store: Store
    jobs: dict[Job, np.ndarray]  # each with the rows of the store that it runs
    hardware: Hardware
    threads: int  # the blocks that may be under way
    keeps_width: bool  # whether the user chose the block size

    def pieces(self) -> list[Piece]:
        """The unfinished blocks. Jobs that have none are forgotten."""
        pieces = [
            Piece(block, rows[block.rows])
            for job, rows in self.jobs.items()
            for block in job.blocks(len(rows))
            if not self.store.done[first_positions(block.cells)[:, None], rows[block.rows]].all()
        ]
        self.jobs = {piece.block.job: self.jobs[piece.block.job] for piece in pieces}
        return pieces

    def fit(self, results: int, max_memory: float, compile: Callable[[list[Job]], None]) -> None:
        """Make blocks smaller, and failing that run fewer at once. On a CPU, results take room."""
        devices, is_cpu = len(self.hardware.devices), self.hardware.platform == "cpu"
        room = _USABLE * self.hardware.free_bytes()
        room = min(room, (max_memory - results) / devices) if is_cpu else room
        while True:
            sizes = {job: job.working_bytes for job in self.jobs}
            largest = heapq.nlargest(self.threads, (sizes[p.block.job] for p in self.pieces()))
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
        """Returns the new jobs, which are none if all were at their smallest."""
        new = {job: job.smaller(by, keep_width=self.keeps_width) for job, by in factors.items()}
        self.jobs = {new.get(job) or job: rows for job, rows in self.jobs.items()}
        return [job for job in new.values() if job]

    @property
    def _advice(self) -> str:
        first = "lower block_size" if self.keeps_width else "use a smaller problem"
        return f"{first}, or reduce the points in save_at or what is recorded"
