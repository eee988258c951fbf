"""The devices of a run, and a block of seeds compiled for them: natively, or else by XLA."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxll._backends.backend import Backend
from jaxll._backends.kernels import launch, lowered_for, usable_cores
from jaxll._backends.lane import Lane, PerSeedArgs, SharedArgs
from jaxll._backends.native.kernel import as_buffer
from jaxll._backends.primitive import as_results
from jaxll._core.states import is_key
from jaxll._game.schedules import Played
from jaxll._study.schedule.workers import GRACE_SECONDS

Report = Callable[[float], None]
"""Is told the part of a block that is done. It may raise, to stop the block."""

# On a CPU, LAPACK calls and FFTs hand work to XLA's thread pool and wait for it from inside that
# pool. With a block on every thread none is left to do the work, so such blocks take turns.
_THREAD_POOL = threading.Lock()


class Hardware(NamedTuple):
    devices: tuple[jax.Device, ...]
    platform: str
    threads: int  # blocks in flight
    slots: int  # pieces of work that really run at once

    @classmethod
    def choose(cls, devices: Sequence[jax.Device] | None) -> "Hardware":
        """Take the given devices; else the one under `jax.default_device`; else all local ones."""
        if devices is None:
            default = jax.default_device.value
            is_platform = default is None or isinstance(default, str)
            devices = jax.local_devices(backend=default) if is_platform else [default]
        chosen = tuple(devices) if isinstance(devices, Sequence) else (devices,)
        is_valid = chosen and all(isinstance(device, jax.Device) for device in chosen)
        local = jax.local_devices(backend=chosen[0].platform) if is_valid else []
        if not is_valid or len(set(chosen) & set(local)) != len(chosen):
            raise ValueError(
                f"devices must be distinct members of one jax.local_devices(), got {devices!r}"
            )
        if (platform := chosen[0].platform) != "cpu":
            # A second block runs while the first is copied out.
            return cls(chosen, platform, threads=2, slots=len(chosen))
        threads = math.ceil(usable_cores() / len(chosen))
        return cls(chosen, platform, threads, slots=threads * len(chosen))

    def free_bytes(self) -> float:
        """Return the room on the fullest device; infinite for a CPU, which reports none."""
        usages = (device.memory_stats() or {} for device in self.devices)
        return min(u.get("bytes_limit", math.inf) - u.get("bytes_in_use", 0) for u in usages)


class NativeBlock:
    """One thread for each of the CPU's devices shares out a block's seeds."""

    def __init__(self, hardware: Hardware, backend: Backend, lane: Lane) -> None:
        self._threads, self._lane, self._seeds = len(hardware.devices), lane, backend.seeds
        self._kernel = lowered_for(lane, lane.per_seed, backend.seeds).kernel
        self.working_bytes: int | None = None  # until it is compiled

    def compile(self) -> None:
        assert self._kernel.entry is not None  # reading it compiles
        results = sum(like.size * like.dtype.itemsize for like in self._lane.jaxpr.out_avals)
        self.working_bytes = self._kernel.scratch_bytes + self._seeds * results

    def run(self, shared: SharedArgs, own: PerSeedArgs, rows: int, report: Report) -> Played:
        """Return the results of the first `rows` seeds."""
        lane, kernel = self._lane, self._kernel
        leaves = jax.tree.leaves(shared) + [leaf[:rows] for leaf in jax.tree.leaves(own)]
        inputs = list(map(as_buffer, leaves, lane.jaxpr.in_avals))
        outputs = kernel.blank_outputs(rows)
        sources = [np.arange(rows, dtype=np.int32)] * len(lane.per_seed)
        launch(kernel, inputs, outputs, sources, threads=self._threads, report=report)
        return lane.played(as_results(lane, outputs))


class XlaBlock:
    """Each device runs one block of the back end, in a call that cannot be stopped."""

    def __init__(self, hardware: Hardware, backend: Backend, lane: Lane) -> None:
        run, devices = functools.partial(backend.run, lane), hardware.devices
        # Where to put the arguments that all lanes share, and those that are split among devices.
        self.whole = self._split = devices[0]
        if len(devices) > 1:
            mesh = Mesh(np.array(devices), ("lanes",))
            specs = PartitionSpec(), PartitionSpec("lanes")
            self.whole, self._split = (NamedSharding(mesh, spec) for spec in specs)
            # Loop carries start equal on all devices and then differ, which check_vma forbids.
            run = jax.shard_map(run, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
        self._run, self._is_cpu, self._seconds = run, hardware.platform == "cpu", math.inf
        self.working_bytes: int | None = None  # on each device

    def lower(self, shared: SharedArgs, own: PerSeedArgs) -> None:
        if self.working_bytes is None:
            own = jax.device_put(own, self._split)
            self._lowered = jax.jit(self._run).lower(jax.tree.leaves(shared), own)
            text = self._lowered.as_text() if self._is_cpu else ""
            self._waits_on_pool = "@lapack_" in text or "stablehlo.fft" in text

    def compile(self) -> None:
        self._compiled = self._lowered.compile()
        usage = self._compiled.memory_analysis()
        self.working_bytes = usage.temp_size_in_bytes + usage.output_size_in_bytes if usage else 0

    def run(self, shared: SharedArgs, own: PerSeedArgs, rows: int, report: Report) -> Played:
        own = own._replace(state=jax.device_put(own.state, self._split))
        with _THREAD_POOL if self._waits_on_pool else contextlib.nullcontext():
            start = time.monotonic()
            played = self._compiled(jax.tree.leaves(shared), own)
            # A daemon thread that waits inside JAX aborts an interpreter that exits. So unless the
            # last block was shorter than an interrupt's grace, wait in Python.
            for array in jax.tree.leaves(played) if self._seconds > GRACE_SECONDS else ():
                while not is_key(array) and not array.is_ready():
                    time.sleep(min((time.monotonic() - start) / 20, 0.004))
            jax.block_until_ready(played)
            self._seconds = time.monotonic() - start
        return played


@functools.lru_cache(maxsize=256)
def block_program(hardware: Hardware, backend: Backend, lane: Lane) -> NativeBlock | XlaBlock:
    return (NativeBlock if backend.is_native(lane) else XlaBlock)(hardware, backend, lane)
