"""`run`, and the loop in which it fills a table with blocks of seeds that fit in memory."""

import contextlib
import dataclasses
import heapq
import math
import platform
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jaxlib
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll import __version__
from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Header
from jaxll._core.checks import as_count, as_number, is_stepped, is_traced
from jaxll._core.describe import distinct
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.streams import as_key
from jaxll._engine.resuming import state_shapes
from jaxll._game.debugging import play_in_python
from jaxll._game.plan import as_seed_ids, count_seeds
from jaxll._game.recording import Record
from jaxll._results.intervals import as_confidence
from jaxll._results.result import Result
from jaxll._study.checkpoint import Checkpoint
from jaxll._study.cluster import cards, hosts
from jaxll._study.cluster.shards import as_shard, take_shard
from jaxll._study.grid.cells import Grid, blaming, make_grid, with_states
from jaxll._study.identities import Identities
from jaxll._study.precision import as_targets, until_precise
from jaxll._study.schedule.hardware import Hardware, NativeBlock
from jaxll._study.schedule.jobs import Block, Job, make_jobs
from jaxll._study.schedule.workers import Tick, progress_bar, work_through
from jaxll._study.table import indexed, state_arrays

_USABLE = 0.9  # of a device's free memory, which may lie in pieces


def run(
    learner: Learner | Callable[..., Learner] | Mapping[str, Any],
    env: Environment | Callable[..., Environment] | Mapping[str, Any],
    *,
    key: PRNGKeyArray | int,
    seeds: int | ArrayLike,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    save_at: ArrayLike | None = None,
    save_by: str | None = None,
    sweep: Mapping[str, Any] | None = None,
    checkpoint: PathLike | None = None,
    same_code: bool = False,
    record: Record = (),
    switches: int | None = None,
    state: PyTree = None,
    backend: str = "tuned",
    precision: float | Mapping[str, float] | None = None,
    confidence: float = 0.95,
    shard: str | tuple[int, int] | None = None,
    devices: Sequence[jax.Device] | None = None,
    block_size: int | None = None,
    max_memory: float = 8e9,
    progress: bool = True,
) -> Result:
    """Run a study on all cores, devices and, under `jax.distributed`, processes.

    The numbers are those of `simulate`. Every learner and every swept value meets the same random
    draws, so their differences are paired.

    Args:
        learner: a `Learner`; or a function that builds one, whose arguments may be swept; or a
            dict of either, which adds a first axis named `"learner"`.
        env: likewise an `Environment`, a function, or a dict, whose axis is named `"env"`.
        key: as in `simulate`.
        seeds: a count, or an array of ids. With `precision`, the most that may be used.
        num_rounds: as in `simulate`.
        num_tasks: as in `simulate`.
        save_at: as in `simulate`.
        save_by: as in `simulate`.
        sweep: values for paths such as `"learner.meta.scale"`, `"env.means"` or `"num_rounds"`,
            as a list or as a dict from labels to values. Each path adds an axis.
        checkpoint: a folder that keeps each finished block. The same call resumes from it, and a
            call with more learners, environments, swept values or seeds runs only what is new.
        same_code: vouch that your own code computes what it did for the checkpoint's blocks, after
            a rewrite or an upgrade, or if it calls back into Python. If not, those cells run anew.
        record: as in `simulate`.
        switches: as in `simulate`.
        state: as in `simulate`, for every cell; or the `final_state` of a study, in which each
            cell finds its own by label.
        backend: as in `simulate`.
        precision: add seeds until the confidence interval of the mean final regret has at most
            this half-width in every cell. A dict such as `{"pseudo_regret": 0.1}` names fields.
        confidence: the level of that interval.
        shard: `"i/n"` runs only the i-th of n parts of the seeds, counted from 1; see `merge`.
        devices: local JAX devices; by default all, or the one set by `jax.default_device`.
        block_size: seeds that a core or device runs side by side; by default what is fastest.
        max_memory: bytes. Blocks are made smaller until they fit in it beside the results.
        progress: whether to draw a bar when stderr is a terminal.

    Returns:
        A `Result` of NumPy arrays with shape `[*axes, seeds, saves]`.

    >>> import jaxll
    >>> learner, env = jaxll.learners.DecreasingHedge(), jaxll.envs.Bernoulli([0.3, 0.5])
    >>> sweep = {"learner.scale": [1, 2, 4]}
    >>> jaxll.run(learner, env, key=0, seeds=8, num_rounds=50, sweep=sweep).regret.shape
    (3, 8, 50)
    """
    if is_traced(key, seeds):
        raise ValueError("run works on the host; under jit, vmap or grad use jaxll.simulate")
    if precision is not None and shard is not None:
        raise ValueError("precision looks at all seeds, so it cannot be used with shard")
    if checkpoint is not None and is_stepped():
        raise ValueError("a checkpoint compares traced code, so cannot be used under disable_jit")
    horizons = {"num_rounds": num_rounds, "num_tasks": num_tasks, "save_at": save_at}
    options = {"record": record, "switches": switches, "save_by": save_by, "backend": backend}
    grid = make_grid(learner, env, sweep, {**horizons, **options, "resumes": state is not None})
    key, hardware, confidence = as_key(key), Hardware.choose(devices), as_confidence(confidence)
    block_size = None if block_size is None else as_count("block_size", block_size)
    max_memory = max_memory if max_memory == math.inf else as_number("max_memory", max_memory)
    targets, most = None if precision is None else as_targets(precision), count_seeds(seeds)
    if targets is None:
        # Refuse before anything is traced or allocated, if `regret` alone is too large.
        grid.table.bytes_for(most if shard is None else most // as_shard(shard)[1], max_memory)
    # With precision a count is only a limit, so the ids are made stage by stage.
    is_limit = targets and not isinstance(seeds, range) and np.ndim(seeds) == 0 and state is None
    ids = every_id = as_seed_ids(1 if is_limit else seeds)
    notes: Header = {}
    if shard is not None:
        ids, notes["shard"] = take_shard(shard, ids)
    if state is not None:
        grid = with_states(grid, state, key, every_id, ids)
    if devices is None:
        cards.note_ignored_card()
    processes = jax.process_count() if shard is None else 1
    # Code that calls back into Python equals itself only within this call, in all of its processes.
    call = secrets.randbits(48) if processes == 1 else hosts.total(secrets.randbits(48))
    identities = Identities(grid, key, call)
    if processes > 1:
        hosts.check_agreement([identities.info, targets, confidence, most], ids)
        progress &= jax.process_index() == 0
    study = _Study(grid, identities, hardware, block_size, max_memory, progress)

    def extended(count: int) -> Result:
        """Return the result of the first `count` seeds, running those that the table lacks."""
        table, asked = grid.table, as_seed_ids(count) if is_limit else ids[:count]
        table.add_seeds(asked[len(table.seeds) :])
        with hosts.sharing(table) if processes > 1 else contextlib.nullcontext() as tick:
            if checkpoint is not None:
                of_all_shards = asked if shard is None else every_id
                study.checkpoint = Checkpoint(checkpoint, identities, of_all_shards, same_code)
            with jax.set_mesh(None):  # the caller's mesh would clash with the run's own devices
                study.fill(tick)
        exact = identities.exact() if state is None and not is_stepped() else {}
        result = table.result(identities.info | study.account(processes) | notes, exact)
        if result.final_state is None or result.final_state.is_mixed:
            return result
        # All cells have one kind of state, so its arrays can go into the learner's own classes.
        template = state_shapes(grid.cells[0].inputs, grid.cells[0].plan, key)
        return dataclasses.replace(result, final_state=result.final_state.in_classes(template))

    if targets is None:
        return extended(len(ids))
    return until_precise(extended, most=most, targets=targets, confidence=confidence)


@dataclasses.dataclass
class _Study:
    """The work of one call of `run` on this host."""

    grid: Grid
    identities: Identities
    hardware: Hardware
    block_size: int | None
    max_memory: float
    progress: bool
    checkpoint: Checkpoint | None = None
    # The account of the work done so far.
    backends: set[str] = dataclasses.field(default_factory=set)
    updates: list[int] = dataclasses.field(default_factory=list)  # of each block
    compile_seconds: float = 0.0
    seconds: float = 0.0

    def fill(self, tick: Tick) -> None:
        """Restore or run all that the table lacks."""
        if is_stepped():
            return self._step_in_python()
        table, hardware = self.grid.table, self.hardware
        was_done, slots, threads = table.done, hardware.slots, hardware.threads
        if self.checkpoint is not None:
            # Cut the work as before, even on other cores: block size can change rounding.
            was_done, slots = self.checkpoint.restore(slots)
        if table.done.all():
            return
        jobs = make_jobs(self.grid.cells, was_done, hardware, slots, self.block_size)
        # Each turn but the last finds that the blocks are too large, and asks for less.
        while blocks := [block for job in jobs for block in job.blocks(table.done)]:
            jobs = list(dict.fromkeys(block.job for block in blocks))
            try:
                room, limit = self._prepare(jobs, tick)
                sizes = {job: job.working_bytes for job in jobs}
                largest = heapq.nlargest(threads, (sizes[block.job] for block in blocks))
                if sum(largest) <= room:
                    self._run(blocks, threads, tick)
                    self.backends |= {job.backend.account(job.lane) for job in jobs}
                    break
                # How many times its share of the room each job's blocks take, and how many fit.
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
            if smaller == jobs:  # none can shrink, so fewer must run at once
                threads = fitting
            if not threads:
                first = "lower block_size" if self.block_size else "use a smaller problem"
                kept = "; the checkpoint keeps every finished block" if self.checkpoint else ""
                raise ValueError(f"{problem}; {first}, or reduce save_at or record{kept}")
            jobs = smaller

    def _step_in_python(self) -> None:
        """Play one seed after another, with real numbers in the user's code, to debug it."""
        table, rows = self.grid.table, np.flatnonzero(~self.grid.table.done[0])
        for cell in self.grid.cells:
            with blaming(cell.place):
                played = play_in_python(cell.runs(self.identities.traces.key, table.seeds[rows]))
            arrays = jax.device_get(played.metrics) | state_arrays(played.final_state)
            table.put(cell.positions, rows, arrays)
            self.updates.append(len(rows) * cell.updates)

    def _prepare(self, jobs: list[Job], tick: Tick) -> tuple[float, str]:
        """Compile the jobs. Return the bytes left for blocks on each device, and that in words."""
        start, table, hardware = time.perf_counter(), self.grid.table, self.hardware
        placed: dict[int, jax.Array] = {}
        for job in jobs:
            job.lower(self.identities.traces, table, placed)
            # This names the part that is too large. For the default metrics, the next check does.
            kept = len(table.seeds) * len(job.units) if job.units[0].inputs.metrics else 0
            footprint, lanes = job.lane.shapes.footprint, self.block_size or 1
            footprint.check(self.max_memory, "max_memory is", seeds=kept, lanes=lanes)
            results = table.bytes_for(len(table.seeds), self.max_memory)
        new = [job.program for job in jobs if job.program.working_bytes is None]
        # Exiting while XLA compiles can crash, and compiling takes only seconds.
        work_through(new, lambda p: p.compile(), threads=hardware.threads, tick=tick, grace=60)
        self.compile_seconds += time.perf_counter() - start
        free = _USABLE * hardware.free_bytes()
        left = (self.max_memory - results) / len(hardware.devices)
        if hardware.platform == "cpu" and left < free:
            return left, f"its results leave {left / 1e9:.3g} GB of max_memory, which you may raise"
        return free, f"{free / 1e9:.3g} GB are free"

    def _run(self, blocks: list[Block], threads: int, tick: Tick) -> None:
        start, table, is_over = time.perf_counter(), self.grid.table, threading.Event()

        def compute(block: Block) -> Arrays:
            def report(done: float) -> None:
                if is_over.is_set():
                    raise InterruptedError
                advance(id(block), done * block.updates)

            return block.job.run(block.units, table.seeds[block.rows], report)

        def keep(block: Block, arrays: Arrays) -> None:
            cells, size = block.job.cells(block.units), block.job.backend.seeds
            if self.checkpoint is not None:
                self.checkpoint.save(cells, table.seeds[block.rows], arrays, size)
            for index, cell in enumerate(cells):
                table.put(cell.positions, block.rows, indexed(arrays, index))
            table.block_sizes.add(size)
            advance(id(block), block.updates)
            self.updates.append(block.updates)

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
                self.seconds += time.perf_counter() - start

    def account(self, processes: int) -> Header:
        """Record what the run was computed with, and what it cost."""
        versions = {module.__name__: module.__version__ for module in (jax, jaxlib, np)}
        return {
            "versions": {"jaxll": __version__, **versions, "python": platform.python_version()},
            "device": self.hardware.devices[0].device_kind,
            "num_devices": len(self.hardware.devices),
            "num_processes": processes,
            "block_size": distinct(sorted(self.grid.table.block_sizes)),
            "backend": distinct(sorted(self.backends)),
            "updates": sum(self.updates) if processes == 1 else hosts.total(sum(self.updates)),
            "seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
        }
