"""A traced program as a kernel, which computes many rows of results.

    flatten     calls inlined, repeated and invariant work removed     (`_backends/program.py`)
    lower       steps become operations on views of buffers
    fuse        operations over the same axis share a loop
    skip        arms of a select that no lane takes go into branches
    stage       a loop with a long chain of dependent work becomes several
    allocate    buffers shrink, and get registers or scratch memory
    emit        LLVM's text
    load        machine code, cached

There are two layouts. With several lanes, each lane of a vector computes its own row. With one,
nothing varies between lanes, so every loop is vectorised along its arrays' last long axis.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from jax.extend.core import ClosedJaxpr

from jaxll._backends.garbage import without_collecting
from jaxll._backends.native.allocate import allocate
from jaxll._backends.native.emit import emit
from jaxll._backends.native.fuse import fuse
from jaxll._backends.native.kernel import Kernel, Signature, as_buffer
from jaxll._backends.native.lower import Scope, without_dead_work
from jaxll._backends.native.ops import (
    INDEX,
    Buffer,
    Item,
    Repeat,
    View,
    machine_type,
    number,
    row_major,
    walk,
)
from jaxll._backends.native.rewrites import rewrite
from jaxll._backends.native.skip import skip_unused_arms
from jaxll._backends.native.stage import cut_into_stages
from jaxll._backends.native.target import Target, host
from jaxll._backends.program import Node, Program, flatten, varying
from jaxll._core.states import is_key

# A row's own argument up to this size is copied into the lanes, so that it is gathered only once.
_COPIED_ENTRIES = 2**14


@without_collecting()
def simplify(jaxpr: ClosedJaxpr) -> Program:
    """Return the program that `lower` takes."""
    return flatten(jaxpr, rewrite)


def compile_jaxpr(jaxpr: ClosedJaxpr) -> Kernel:
    """Return a kernel for single calls of a function. Raises `Unsupported`."""
    return lower(simplify(jaxpr)).kernel


@dataclasses.dataclass(eq=False)
class Lowered:
    """A program after the first pass, which is the only one that can refuse it."""

    items: list[Item]
    lanes: int
    target: Target
    signature: Signature
    arguments: list[Buffer]
    row: Buffer

    @functools.cached_property
    @without_collecting()
    def kernel(self) -> Kernel:
        items = cut_into_stages(skip_unused_arms(fuse(self.items, self.target.width)))
        storages, scratch_bytes = allocate(items, self.lanes)
        # Progress is told by the turns of the outermost loop that does the most.
        loops = (item for item in items if isinstance(item, Repeat))
        main = max(loops, key=lambda loop: len(list(walk(loop.body))), default=None)
        text = emit(items, storages, self.arguments, self.row, self.lanes, self.target, main)
        turns = None if main is None else main.turns
        return Kernel(text, self.target, self.signature, self.lanes, scratch_bytes, turns)


@without_collecting()
def lower(
    program: Program, own: Sequence[int] = (), lanes: int = 1, target: Target | None = None
) -> Lowered:
    """Begin a kernel in which the inputs at the places `own` may differ between rows."""
    row = View(Buffer(1, INDEX, lanes > 1, "row"), (), ())
    scope = Scope(varying(program, [program.inputs[n] for n in own]), {}, lanes)
    arguments: list[Buffer] = []

    def argument(shape: Sequence[int], dtype: np.dtype) -> View:
        arguments.append(Buffer(math.prod(shape), dtype, kind="argument"))
        return row_major(arguments[-1], shape)

    def argument_for(node: Node) -> View:
        return argument(node.aval.shape, machine_type(node.aval.dtype))

    scope.views.update({node: argument_for(node) for node in program.inputs})
    outputs = [argument_for(node) for node in program.outputs]
    for place in own:
        view = scope.views[node := program.inputs[place]]
        source = scope.copied(argument((), INDEX).shifted([(row, 1)]))
        scope.owned.discard(source.buffer)
        view = view.shifted([(source, view.size)])
        scope.views[node] = (
            scope.copied(view) if lanes > 1 and view.size <= _COPIED_ENTRIES else view
        )
    constants = []
    for node in program.free:
        if node.aval.shape or is_key(node.aval):
            constants.append(as_buffer(node.constant, node.aval))
            scope.views[node] = argument_for(node)
        else:
            scope.views[node] = number(node.constant, machine_type(node.aval.dtype))
    for result, output in zip(scope.run(program), outputs, strict=True):
        scope.copy(result, output.shifted([(row, output.size)]))

    inputs, results = ([node.aval for node in part] for part in (program.inputs, program.outputs))
    signature = Signature(inputs, results, tuple(own), constants)
    items = without_dead_work(scope.items)
    return Lowered(items, lanes, target or host(), signature, arguments, row.buffer)
