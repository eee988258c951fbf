"""The processor that code is made for."""

import dataclasses
import functools
import os
from collections.abc import Callable

import llvmlite.binding as llvm

from jaxll._backends.native.builder import Builder
from jaxll._backends.native.ops import Unsupported


@dataclasses.dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def width(self) -> int:
        """The entries of a vector. Two registers keep a sum from waiting on itself."""
        return 32 if "+avx512f" in self.features else 8 if self.is_arm else 16

    @property
    def attributes(self) -> str:
        # Else a spilled vector may straddle two cache lines, and those of AVX-512 are split in two.
        return 'nounwind alignstack(64) "min-legal-vector-width"="512" "no-builtins"'

    def flush_subnormals(self, code: Builder) -> Callable[[], object]:
        """Treat subnormal numbers as zero, as XLA does: they are slow. Return how to undo that."""
        if self.is_arm:
            old = code.call("llvm.aarch64.get.fpcr", "i64")
            code.call(
                "llvm.aarch64.set.fpcr", "void", ("i64", code.line(f"or i64 {old}, {1 << 24}"))
            )
            return lambda: code.call("llvm.aarch64.set.fpcr", "void", ("i64", old))
        old, new = code.variable("i32"), code.variable("i32")
        code.call("llvm.x86.sse.stmxcsr", "void", ("ptr", old))
        code.lines.append(f"store i32 {0x9FC0}, ptr {new}")  # flush, no traps, round to nearest
        code.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", new))
        return lambda: code.call("llvm.x86.sse.ldmxcsr", "void", ("ptr", old))


@functools.cache
def host() -> Target:
    triple = llvm.get_process_triple()
    if os.name != "posix" or not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise Unsupported(f"the platform {triple}")
    return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
