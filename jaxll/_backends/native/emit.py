"""The last pass: loops and operations become one LLVM function.

    void kernel(void** arguments, char* scratch, Control* control)

A value is a vector where it varies between lanes, or inside a loop that takes several entries at a
time. The two never meet: such a loop holds only work that all lanes share.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxll._backends.native.allocate import Storage
from jaxll._backends.native.arithmetic import cost_of
from jaxll._backends.native.arrays import neutral
from jaxll._backends.native.builder import POSITION, Value, constants
from jaxll._backends.native.memory import At, Memory
from jaxll._backends.native.ops import (
    BOOL,
    INDEX,
    SHORT,
    Buffer,
    If,
    Item,
    Leave,
    Loop,
    Op,
    Repeat,
    View,
    row_major,
    walk,
)
from jaxll._backends.native.target import Target

# The words of the control block, a cache line apart where threads would fight over one.
STOP, ROWS, NEXT_ROW, TURNS, CONTROL_WORDS = 0, 1, 8, 16, 24
_UNROLLED_COST = 200  # instructions that a short loop may grow to


class _Emitter(Memory):
    def __init__(
        self, storages: dict[Buffer, Storage], arguments: Sequence[Buffer], lanes: int
    ) -> None:
        super().__init__(storages, arguments)
        self._lanes, self._exits = lanes, list[str]()
        self._partials: dict[Op, View] = {}
        self.main: Repeat | None = None  # the loop whose turns are counted

    def control(self, word: int) -> str:
        return self.line(f"getelementptr i64, ptr %control, i64 {word}")

    def leave_if_stopped(self) -> None:
        flag = self.line(f"load volatile i64, ptr {self.control(STOP)}")
        self.leave_unless(self.line(f"icmp eq i64 {flag}, 0"), "done")

    def items(self, items: Sequence[Item], at: At) -> None:
        for item in items:
            match item:
                case Op("lapack"):
                    self.call_lapack(item.write.buffer, **item.params)  # type: ignore[arg-type]
                case Op():
                    self._op(item, at)
                case Loop():
                    self._loop(item, at)
                case If():
                    test, after = self.load(item.test, at), self.name()
                    self.leave_unless(
                        self.any_lane(test if item.when else self.apply("not", test)), after
                    )
                    self.items(item.body, at)
                    self.start(after)
                case Leave():
                    self.leave_unless(self.any_lane(self.load(item.test, at)), self._exits[-1])
                case Repeat():
                    self._repeat(item, at)

    def _repeat(self, repeat: Repeat, at: At) -> None:
        self._exits.append(self.name())
        self.start(top := self.name())
        self.items(repeat.body, at)
        if repeat is self.main:
            self.line(f"atomicrmw add ptr {self.control(TURNS)}, i64 1 monotonic")
        self.leave_if_stopped()
        self.lines.append(f"br label %{top}")
        self.label(self._exits.pop())

    def _op(self, op: Op, at: At) -> None:
        if (partial := self._partials.get(op)) is None:
            operands = (self.load(view, at) for view in op.reads)
            self.store(
                op.write, at, self.apply(op.name, *operands, dtype=op.write.dtype, params=op.params)
            )
            return
        term = self.load(op.reads[1], at)
        if at.filled < at.width:
            exists = constants([lane < at.filled for lane in range(at.width)], BOOL)
            term = self.apply("select_n", exists, self.load(neutral(op.name, term.dtype), at), term)
        self.store(partial, at, self.apply(op.name, term, self.load(partial, at)))

    def _loop(self, loop: Loop, at: At) -> None:
        """A fold along this loop keeps its partial results in registers until the loop ends."""
        depth = len(at.indices)
        folds = [
            (op, width)
            for op, width in _folds_along(loop, depth, loop.width)
            if op not in self._partials
        ]
        for op, width in folds:
            self._partials[op] = partial = self._partial(op, depth, width)
            for inner in np.ndindex(partial.shape[depth:]):
                self.store(
                    partial, at.inside(*inner), self.load(neutral(op.name, partial.dtype), at)
                )
        self._turns(loop, at)
        for op, _ in folds:
            partial = self._partials.pop(op)
            for inner in np.ndindex(partial.shape[depth:]):
                here = at.inside(*inner)
                total = self.load(partial, here)
                while total.width > 1 and not op.write.varies:
                    total = self.apply(op.name, *self.halves(total))
                self.store(op.write, here, self.apply(op.name, self.load(op.write, here), total))

    def _partial(self, op: Op, depth: int, width: int) -> View:
        shape = [
            n if axis > depth and op.write.strides[axis] else 1
            for axis, n in enumerate(op.write.shape)
        ]
        buffer = Buffer(math.prod(shape), op.write.dtype)
        self.storages[buffer] = Storage(
            buffer.size, self._lanes if op.write.varies else width, [], "variable"
        )
        return row_major(buffer, shape)

    def _turns(self, loop: Loop, at: At) -> None:
        width = loop.width
        full, rest = divmod(loop.extent, width)
        if width > 1:
            at = at._replace(axis=len(at.indices), width=width, filled=width)
        cost = sum(cost_of(op.name) for op in walk(loop.body) if isinstance(op, Op))
        if full <= 1 or (loop.extent <= SHORT and full * cost <= _UNROLLED_COST):
            for start in range(0, full * width, width):
                self.items(loop.body, at.inside(start))
        else:
            with self.counting(full * width, width) as index:
                self.items(loop.body, at.inside(index))
        if rest:
            self.items(loop.body, at.inside(full * width)._replace(filled=rest))


def _folds_along(loop: Loop | If, depth: int, width: int) -> Iterator[tuple[Op, int]]:
    """Yield the folds that reduce this axis and keep only short ones, with their widths."""
    for item in loop.body:
        if isinstance(item, Loop):
            yield from _folds_along(item, depth, width * item.width)
        elif isinstance(item, If):
            yield from _folds_along(item, depth, width)
        elif isinstance(item, Op) and item.kind == "fold" and item.write.shape[depth] > SHORT:
            inner = zip(item.write.shape[depth:], item.write.strides[depth:], strict=True)
            if all(extent <= SHORT or not stride for extent, stride in inner):
                yield item, width


def emit(
    items: Sequence[Item],
    storages: dict[Buffer, Storage],
    arguments: Sequence[Buffer],
    row: Buffer,
    lanes: int,
    target: Target,
    main: Repeat | None,
) -> str:
    """Return the module. Threads that share a control block take blocks of rows in turn."""
    code = _Emitter(storages, arguments, lanes)
    code.main = main
    restore = target.flush_subnormals(code)
    code.start("block")
    code.leave_if_stopped()
    first = Value(
        code.line(f"atomicrmw add ptr {code.control(NEXT_ROW)}, i64 {lanes} monotonic"), POSITION
    )
    rows = Value(code.line(f"load i64, ptr {code.control(ROWS)}"), POSITION)
    code.leave_unless(code.any_lane(code.apply("lt", first, rows)), "done")
    if lanes > 1:  # spare lanes repeat the last row
        first = code.apply("add", first, constants(range(lanes), POSITION))
        first = code.apply("min", first, code.apply("sub", rows, 1))
    code.registers[row] = code.convert(first, INDEX)
    code.items(items, At())
    code.lines += ["br label %block", "done:"]
    restore()
    head = "define void @kernel(ptr noalias %arguments, ptr noalias %scratch, ptr noalias %control)"
    body = [*code.variables, *code.lines, "ret void"]
    return "\n".join([*code.declarations.values(), f"{head} {target.attributes} {{", *body, "}"])
