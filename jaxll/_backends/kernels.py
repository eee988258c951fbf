"""A traced run as a native kernel: choosing its layout, and running it on several threads."""

import atexit
import functools
import math
import threading
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from jaxll._backends.lane import Lane
from jaxll._backends.native.compiler import Lowered, lower, simplify
from jaxll._backends.native.costs import Costs, costs
from jaxll._backends.native.kernel import Call, Kernel
from jaxll._backends.native.ops import Unsupported
from jaxll._backends.native.target import host
from jaxll._backends.program import Program, varying

_TICK_SECONDS = 0.1
# A call that ends this soon does not repay more threads.
_BRIEF_SECONDS = 2e-4
_UNDER_WAY: weakref.WeakSet[Call] = weakref.WeakSet()


@functools.cache
def usable_cores() -> int:
    """Return the cores that SLURM, `taskset` or a container's CPU quota leave to this process."""
    import joblib

    return joblib.cpu_count()


@functools.lru_cache(maxsize=64)
def program_of(lane: Lane) -> Program:
    return simplify(lane.jaxpr)


@functools.lru_cache(maxsize=256)
def _lowered(lane: Lane, per_seed: tuple[int, ...], lanes: int) -> Lowered:
    return lower(program_of(lane), per_seed, lanes)


@functools.lru_cache(maxsize=256)
def _costs(lane: Lane, per_seed: tuple[int, ...]) -> Costs:
    program = program_of(lane)
    return costs(program, varying(program, [program.inputs[n] for n in per_seed]), host().width)


@functools.lru_cache(maxsize=256)
def obstacle(lane: Lane, rows: int) -> str | None:
    """Return what keeps a run from being a kernel. `rows` only says which layout to try first."""
    try:
        lowered_for(lane, lane.per_seed, rows)
    except Unsupported as error:
        return str(error)
    return None


def lowered_for(lane: Lane, per_seed: tuple[int, ...], rows: int) -> Lowered:
    """Choose the layout that is less work for a thread with this many rows to compute."""
    lanes, (block, alone) = host().width, _costs(lane, per_seed)
    if rows <= lanes // 2:  # one register in place of two, which wait less on each other
        lanes, block = lanes // 2, 0.7 * block
    is_in_lanes = rows > 1 and math.ceil(rows / lanes) * block < rows * alone
    return _lowered(lane, per_seed, lanes if is_in_lanes else 1)


def launch(
    kernel: Kernel,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    sources: Sequence[np.ndarray],
    *,
    threads: int,
    report: Callable[[float], None] = lambda done: None,
) -> None:
    """Fill the outputs. This thread only waits, so Ctrl-C reaches it, and `report` may raise."""
    call = kernel.bind(inputs, outputs, sources, len(sources[0]))
    _UNDER_WAY.add(call)
    workers: list[threading.Thread] = []

    def add_worker() -> None:
        workers.append(threading.Thread(target=call.worker(), name="jaxll kernel", daemon=True))
        workers[-1].start()

    try:
        add_worker()
        workers[0].join(_BRIEF_SECONDS)
        while workers[0].is_alive() and len(workers) < min(threads, call.blocks):
            add_worker()
        for worker in workers:
            while worker.is_alive():
                worker.join(_TICK_SECONDS)
                report(call.progress)
        if call.is_stopped:
            raise InterruptedError("the program is exiting")
    finally:
        call.finish()


@atexit.register
def _stop_kernels() -> None:
    """A kernel that an interrupted `jax.jit` left running must end before its arrays are freed."""
    for call in list(_UNDER_WAY):
        call.finish()
