"""A block of seeds compiled for a run's devices: a native kernel, or else an XLA program."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._backends import kernels
from jaxll._backends.interface import Backend
from jaxll._backends.lane import Lane, PerSeedArgs, SharedArgs, trace_lane
from jaxll._backends.native.kernel import as_buffer
from jaxll._backends.primitive import as_results
from jaxll._core.leaves import signature
from jaxll._game.loops import Loops
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.workers import GRACE_SECONDS, sleep_until_ready

Report = Callable[[float], None]
"""Is told the part of a block that is done. It may raise, to stop the block."""

# On a CPU, LAPACK calls and FFTs hand work to XLA's thread pool and wait for it from inside that
# pool. With a block on every thread none is left to do the work, so such blocks take turns.
_THREAD_POOL = threading.Lock()


class Traces:
    """Caches traced programs during one `run`, in which the user's code is taken not to change."""

    def __init__(self) -> None:
        self._lanes: dict[object, Lane] = {}

    def lane(self, loops: Loops, plan: Plan, common: SharedArgs, own: PerSeedArgs) -> Lane:
        leaves, structure = jax.tree.flatten(own)
        each = structure, *((leaf.shape[1:], leaf.dtype) for leaf in leaves)
        if (kind := (loops, plan, signature(common), each)) not in self._lanes:
            self._lanes[kind] = trace_lane(loops, plan, common, own)
        return self._lanes[kind]


class NativeBlock:
    """One thread for each of the CPU's devices shares out a block's seeds."""

    def __init__(self, hardware: Hardware, backend: Backend, lane: Lane) -> None:
        self._threads, self._backend, self._lane = len(hardware.devices), backend, lane
        self.is_compiled = False

    def lower(self, common: SharedArgs, own: PerSeedArgs) -> None:
        self._kernel = kernels.lowered_for(self._lane, self._lane.own, self._backend.seeds).kernel

    def compile(self) -> None:
        self.is_compiled = self._kernel.entry is not None

    @property
    def working_bytes(self) -> int:
        results = sum(like.size * like.dtype.itemsize for like in self._lane.jaxpr.out_avals)
        return self._kernel.scratch_bytes + self._backend.seeds * results

    def run(self, common: SharedArgs, own: PerSeedArgs, rows: int, report: Report) -> Played:
        """Return the results of the first `rows` seeds."""
        lane, kernel = self._lane, self._kernel
        leaves = jax.tree.leaves((common, jax.tree.map(lambda leaf: leaf[:rows], own)))
        inputs, outputs = (
            list(map(as_buffer, leaves, lane.jaxpr.in_avals)),
            kernel.blank_outputs(rows),
        )
        sources = [np.arange(rows, dtype=np.int32)] * len(lane.own)
        kernels.launch(kernel, inputs, outputs, sources, threads=self._threads, report=report)
        return lane.played(as_results(lane, outputs))


class XlaBlock:
    """Each device runs one block of the back end, in a call that cannot be stopped."""

    def __init__(self, hardware: Hardware, backend: Backend, lane: Lane) -> None:
        self._hardware, self._run = hardware, functools.partial(backend.run, lane)
        self._lowered: jax.stages.Lowered | None = None
        self._compiled: jax.stages.Compiled | None = None
        self._seconds = math.inf

    def lower(self, common: SharedArgs, own: PerSeedArgs) -> None:
        if self._lowered is None:
            hardware, shared = self._hardware, jax.tree.leaves(common)
            lowered = jax.jit(hardware.on_each(self._run)).lower(shared, hardware.split(own))
            text = lowered.as_text() if hardware.platform == "cpu" else ""
            self._waits_on_pool = "@lapack_" in text or "stablehlo.fft" in text
            self._lowered = lowered

    def compile(self) -> jax.stages.Compiled:
        assert self._lowered is not None
        self._compiled = self._compiled or self._lowered.compile()
        return self._compiled

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    @functools.cached_property
    def working_bytes(self) -> int:
        """On each device."""
        usage = self.compile().memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else 0

    def run(self, common: SharedArgs, own: PerSeedArgs, rows: int, report: Report) -> PyTree:
        with _THREAD_POOL if self._waits_on_pool else contextlib.nullcontext():
            start = time.monotonic()
            played = self.compile()(jax.tree.leaves(common), own)
            if self._seconds > GRACE_SECONDS:
                sleep_until_ready(played)
            jax.block_until_ready(played)
            self._seconds = time.monotonic() - start
        return played


@functools.lru_cache(maxsize=256)
def block_program(hardware: Hardware, backend: Backend, lane: Lane) -> NativeBlock | XlaBlock:
    return (NativeBlock if backend.is_native(lane) else XlaBlock)(hardware, backend, lane)
