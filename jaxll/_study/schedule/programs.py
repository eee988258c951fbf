"""A block compiled for a run's devices, and run in slices so that it can be watched and stopped."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxll._backends.interface import Backend, Pause
from jaxll._backends.lane import Common, Lane, Own, trace_lane
from jaxll._game.faults import Fault
from jaxll._game.loops import Loops
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.sharing import signature
from jaxll._study.schedule.workers import GRACE_SECONDS, sleep_until_ready

_SLICE_SECONDS = 0.2
# On a CPU, LAPACK calls and FFTs hand work to XLA's thread pool and wait for it from inside that
# pool. With a block on every thread none is left to do the work, so such blocks take turns.
_THREAD_POOL = threading.Lock()


class Traces:
    """The lanes of one call of `run`, during which the user's code is taken not to change."""

    def __init__(self) -> None:
        self._lanes: dict[object, Lane] = {}

    def lane(self, loops: Loops, plan: Plan, common: Common, own: Own) -> Lane:
        leaves, structure = jax.tree.flatten(own)
        each = structure, *((leaf.shape[1:], leaf.dtype) for leaf in leaves)
        if (kind := (loops, plan, signature(common), each)) not in self._lanes:
            self._lanes[kind] = trace_lane(loops, plan, common, own)
        return self._lanes[kind]


class BlockProgram:
    """Each device runs one block of the back end. Where it is cut changes no result."""

    def __init__(self, hardware: Hardware, backend: Backend, lane: Lane) -> None:
        self._hardware, self._backend, self._lane = hardware, backend, lane
        self._lowered: jax.stages.Lowered | None = None
        self._compiled: jax.stages.Compiled | None = None
        self._turns, self._seconds = 1, np.inf

    def lower(self, common: Common, own: Own) -> None:
        if self._lowered is not None:
            return
        hardware = self._hardware
        shared: PyTree = jax.tree.leaves(common)
        own = hardware.split(own)
        count, split = len(hardware.devices), own.seeds.sharding
        self._carry = [
            jax.ShapeDtypeStruct((count, *like.shape), like.dtype, sharding=split)
            for like in self._backend.carry_shapes(self._lane, shared)
        ]
        self.account = self._backend.account(self._lane, shared)
        options = self._backend.options() or None
        program = jax.jit(hardware.on_each(self._slice), compiler_options=options)
        lowered = program.lower((shared, np.int32(1), np.False_), (own, self._carry))
        text = lowered.as_text() if hardware.platform == "cpu" else ""
        self._waits_on_pool = "@lapack_" in text or "stablehlo.fft" in text
        self._lowered = lowered

    @property
    def compiled(self) -> jax.stages.Compiled:
        # In Python 3.11 all instances share the lock of a `cached_property`, and would take turns.
        assert self._lowered is not None
        self._compiled = self._compiled or self._lowered.compile()
        return self._compiled

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    @functools.cached_property
    def working_bytes(self) -> int:
        """On each device. The outputs of one slice live on while the next is computed."""
        usage = self.compiled.memory_analysis()
        return usage.temp_size_in_bytes + 2 * usage.output_size_in_bytes if usage else 0

    def run(self, common: Common, own: Own, watch: Callable[[Fault], None]) -> Played:
        """The results. `watch` sees how far the lanes are, and may raise."""
        shared, carry, is_under_way = jax.tree.leaves(common), self._blank_carry(), False
        while True:
            with _THREAD_POOL if self._waits_on_pool else contextlib.nullcontext():
                start, turns = time.monotonic(), self._turns
                answer = self.compiled(
                    (shared, np.int32(turns), np.bool_(is_under_way)), (own, carry)
                )
                if self._seconds > GRACE_SECONDS:
                    sleep_until_ready(answer)
                played, carry, are_under_way = answer
                is_under_way = bool(np.asarray(are_under_way).any())
                self._seconds = time.monotonic() - start
            if is_under_way or self._seconds > 2 * _SLICE_SECONDS:
                pace = min(_SLICE_SECONDS / max(self._seconds, 1e-6), 32)
                self._turns = int(np.clip(turns * pace, 1, 2**30))
            if not is_under_way:
                return played
            watch(jax.device_get(played.fault))

    def _blank_carry(self) -> list[Array]:
        def zeros(like: jax.ShapeDtypeStruct) -> Array:
            is_key = jnp.issubdtype(like.dtype, jax.dtypes.prng_key)
            return (jnp if is_key else np).zeros(like.shape, like.dtype)

        return [zeros(like) for like in self._carry]

    def _slice(
        self, whole: tuple[Common, Array, Array], split: tuple[Own, list[Array]]
    ) -> tuple[Played, list[Array], Array]:
        (common, *clock), (own, carry) = whole, split
        pause = Pause([leaf[0] for leaf in carry], *clock)
        played, pause = self._backend.resume(self._lane, common, own, pause)
        return played, [leaf[None] for leaf in pause.carry], pause.is_under_way[None]


block_program = functools.lru_cache(maxsize=256)(BlockProgram)
