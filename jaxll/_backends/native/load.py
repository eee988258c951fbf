"""From LLVM's text to a function that can be called, by way of a cache on disk.

The cache is the folder of JAX's own persistent cache, if one is set. An entry's name is a hash of
the text and the processor, and its first bytes are a hash of the rest, so a damaged one is rebuilt.
"""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import jax
import llvmlite.binding as llvm

from jaxll._backends.native.lapack import address_of
from jaxll._backends.native.target import Target

Entry = Callable[[int, int, int], None]
_HASH_BYTES = 32
_NUMBERS = itertools.count()


def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu,
        target.features,
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def assemble(text: str, target: Target) -> bytes:
    """Return an object file. The loops are already fused and vectorised, so few passes pay."""
    machine, module = _machine(target), llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def _cached(text: str, target: Target) -> bytes:
    settings = jax.config.values
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not folder or "://" in str(folder):
        return assemble(text, target)
    name = hashlib.sha256(f"{llvm.llvm_version_info} {target} {text}".encode()).hexdigest()
    path = Path(folder) / f"{name}-kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_HASH_BYTES:]).digest() == stored[:_HASH_BYTES]:
            return stored[_HASH_BYTES:]
    code = assemble(text, target)
    with contextlib.suppress(OSError):  # a full disk only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


@functools.cache
def _linker(target: Target) -> llvm.LLJIT:
    # JITLink keeps code and constants as near each other as the small code model needs.
    return llvm.create_lljit_compiler(_machine(target), use_jit_link=True)


@functools.lru_cache(maxsize=64)
def load(text: str, target: Target) -> Entry:
    """Return the kernel. Calling it releases the interpreter's lock."""
    parts = llvm.JITLibraryBuilder().add_object_img(_cached(text, target)).add_current_process()
    for routine in re.findall(r"declare void @lapack_(\w+)", text):
        parts.import_symbol(f"lapack_{routine}", address_of(routine))
    library = parts.export_symbol("kernel").link(_linker(target), f"kernel{next(_NUMBERS)}")
    entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library["kernel"])
    entry.library = library  # type: ignore[attr-defined]  # it owns the memory of the code
    return entry
