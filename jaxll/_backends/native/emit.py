"""The last pass: loops and operations become one LLVM function.

    void kernel(void** arguments, char* scratch, Control* control)

A value is a vector where it varies between lanes, or inside a loop that takes several entries at a
time. The two never meet: such a loop holds only work that all lanes share.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxll._backends.native.allocate import Storage
from jaxll._backends.native.arithmetic import Arithmetic, cost_of
from jaxll._backends.native.arrays import neutral
from jaxll._backends.native.builder import POSITION, Value, constant, constants, llvm_type, suffix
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
_BYTE = np.dtype(np.int8)
_UNROLLED_COST = 200  # instructions that a short loop may grow to


class _At(NamedTuple):
    """The indices of the loops around an operation."""

    indices: tuple[Value | int, ...] = ()
    axis: int | None = None  # the one that is taken `width` entries at a time
    width: int = 1
    count: int = 1  # of those entries that exist; the rest repeat the last

    def inside(self, *indices: Value | int) -> "_At":
        return self._replace(indices=(*self.indices, *indices))


class _Memory(Arithmetic):
    """Reads and writes views."""

    def __init__(self, storages: dict[Buffer, Storage], arguments: Sequence[Buffer]) -> None:
        super().__init__()
        self.storages, self.registers = dict(storages), dict[Buffer, Value]()
        self._places = {buffer: place for place, buffer in enumerate(arguments)}
        self._pointers: dict[Buffer, str] = {}

    def load(self, view: View, at: _At) -> Value:
        buffer = view.buffer
        if buffer.kind == "number":
            return constant(buffer.number, buffer.dtype)
        if buffer.kind == "count":
            return self.convert(self._positions(view, at, INDEX)[0], buffer.dtype)
        if buffer.kind == "row" or self._storage(buffer).kind == "register":
            return self.registers[buffer]
        address, like, is_scattered = self._address(view, at)
        if is_scattered:
            name = self._each_lane("gather", like, address, (like.type, "poison"))
        else:
            name = self.line(f"load {like.type}, ptr {address}, align {self._alignment(like)}")
        value = like._replace(name=name)
        if 1 < value.width < at.width:
            value = self.pick(value, np.minimum(range(at.width), value.width - 1))
        return self.convert(value, buffer.dtype)

    def store(self, view: View, at: _At, value: Value) -> None:
        if self._storage(view.buffer).kind == "register":
            self.registers[view.buffer] = value
            return
        address, like, is_scattered = self._address(view, at)
        value = self.convert(value, like.dtype)
        value = value if value.width == like.width else self.pick(value, range(like.width))
        if is_scattered:
            self._each_lane("scatter", value, address)
        else:
            self.lines.append(f"store {value}, ptr {address}, align {self._alignment(like)}")

    def _each_lane(self, how: str, value: Value, addresses: str, *rest: tuple[str, str]) -> str:
        width = value.width
        arguments = [(f"<{width} x ptr>", addresses), (f"<{width} x i1>", "splat (i1 true)"), *rest]
        name = f"llvm.masked.{how}.{suffix(value)}.v{width}p0"
        if how == "gather":
            return self.call(name, value.type, *arguments)
        return self.call(name, "void", (value.type, value.name), *arguments)

    @staticmethod
    def _alignment(like: Value) -> int:
        return 4 if like.dtype == BOOL else like.dtype.itemsize

    def _storage(self, buffer: Buffer) -> Storage:
        return self.storages.get(buffer) or Storage(buffer.size, 1, [])

    def _pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            storage, name = self._storage(buffer), f"%{self.name()}"
            if buffer.kind == "argument":
                place = f"getelementptr ptr, ptr %arguments, i64 {self._places[buffer]}"
                self.variables += [f"{name}.at = {place}", f"{name} = load ptr, ptr {name}.at"]
            elif storage.kind == "variable":
                name = self.variable(llvm_type(buffer.dtype, storage.width), storage.size)
            else:
                self.variables.append(
                    f"{name} = getelementptr i8, ptr %scratch, i64 {storage.offset}"
                )
            self._pointers[buffer] = name
        return self._pointers[buffer]

    def _positions(self, view: View, at: _At, dtype: np.dtype) -> tuple[Value, int]:
        """Return the view's positions; or the first of them, and a count, if they are adjacent."""
        offset, terms = view.offset, []
        for index, stride in zip(at.indices, view.strides, strict=False):
            if isinstance(index, int):
                offset += index * stride
            elif stride:
                terms.append((index, stride))
        terms += [(self.load(index, at), stride) for index, stride in view.shifts if stride]
        step = view.strides[at.axis] if at.axis is not None and view.strides else 0
        is_run = step == 1 and view.buffer.kind != "count" and all(i.width == 1 for i, _ in terms)
        if step and not is_run:
            terms.append((constants(np.minimum(range(at.width), at.count - 1), dtype), step))
        total = constant(offset, dtype)
        for index, stride in sorted(terms, key=lambda term: term[0].width):
            term = self.convert(index, dtype)
            term = term if stride == 1 else self.apply("mul", term, stride)
            total = term if total.number == 0 else self.apply("add", total, term)
        return total, at.count if is_run else 1

    def _address(self, view: View, at: _At) -> tuple[str, Value, bool]:
        """Return an address, a value of the type there, and whether each lane has its own."""
        buffer, storage = view.buffer, self._storage(view.buffer)
        # NumPy keeps a boolean in a byte.
        dtype = _BYTE if buffer.dtype == BOOL and buffer.kind == "argument" else buffer.dtype
        position, count = self._positions(storage.compact(view), at, POSITION)
        entry = llvm_type(dtype, storage.width)
        if position.width > 1 and storage.width > 1:
            entry, lanes = llvm_type(dtype), constants(range(storage.width), POSITION)
            position = self.apply("add", self.apply("mul", position, storage.width), lanes)
        address = self.line(
            f"getelementptr inbounds {entry}, ptr {self._pointer(buffer)}, {position}"
        )
        return (
            address,
            Value("", dtype, max(position.width, storage.width, count)),
            position.width > 1,
        )


class _Emitter(_Memory):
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

    def items(self, items: Sequence[Item], at: _At) -> None:
        for item in items:
            match item:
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

    def _repeat(self, repeat: Repeat, at: _At) -> None:
        self._exits.append(self.name())
        self.start(top := self.name())
        self.items(repeat.body, at)
        if repeat is self.main:
            self.line(f"atomicrmw add ptr {self.control(TURNS)}, i64 1 monotonic")
        self.leave_if_stopped()
        self.lines.append(f"br label %{top}")
        self.label(self._exits.pop())

    def _op(self, op: Op, at: _At) -> None:
        if (partial := self._partials.get(op)) is None:
            operands = (self.load(view, at) for view in op.reads)
            self.store(
                op.write, at, self.apply(op.name, *operands, dtype=op.write.dtype, params=op.params)
            )
            return
        term = self.load(op.reads[1], at)
        if at.count < at.width:
            exists = constants([lane < at.count for lane in range(at.width)], BOOL)
            term = self.apply("select_n", exists, self.load(neutral(op.name, term.dtype), at), term)
        self.store(partial, at, self.apply(op.name, self.load(partial, at), term))

    def _loop(self, loop: Loop, at: _At) -> None:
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

    def _turns(self, loop: Loop, at: _At) -> None:
        width = loop.width
        full, rest = divmod(loop.extent, width)
        if width > 1:
            at = at._replace(axis=len(at.indices), width=width, count=width)
        cost = sum(cost_of(op.name) for op in walk(loop.body) if isinstance(op, Op))
        if full <= 1 or (loop.extent <= SHORT and full * cost <= _UNROLLED_COST):
            for index in range(0, full * width, width):
                self.items(loop.body, at.inside(index))
        else:
            with self.counting(full * width, width) as index:
                self.items(loop.body, at.inside(index))
        if rest:
            self.items(loop.body, at.inside(full * width)._replace(count=rest))


def _folds_along(loop: Loop, depth: int, width: int) -> Iterator[tuple[Op, int]]:
    """Yield the folds that reduce this axis and keep only short ones, with their widths."""
    for item in loop.body:
        if isinstance(item, Loop):
            yield from _folds_along(item, depth, width * item.width)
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
    code.items(items, _At())
    code.lines += ["br label %block", "done:"]
    restore()
    head = "define void @kernel(ptr noalias %arguments, ptr noalias %scratch, ptr noalias %control)"
    body = [*code.variables, *code.lines, "ret void"]
    return "\n".join([*code.declarations.values(), f"{head} {target.attributes} {{", *body, "}"])
