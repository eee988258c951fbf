"""Reading and writing views: in registers, as runs of adjacent entries, or a lane at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxll._backends.native.allocate import Storage
from jaxll._backends.native.arithmetic import Arithmetic
from jaxll._backends.native.builder import POSITION, Value, constant, constants, llvm_type, suffix
from jaxll._backends.native.lapack import Place
from jaxll._backends.native.ops import BOOL, INDEX, Buffer, View

_BYTE = np.dtype(np.int8)


class At(NamedTuple):
    """The indices of the loops around an operation."""

    indices: tuple[Value | int, ...] = ()
    axis: int | None = None  # the one that is taken `width` entries at a time
    width: int = 1
    filled: int = 1  # how many of those entries exist; the rest repeat the last

    def inside(self, *indices: Value | int) -> "At":
        return self._replace(indices=(*self.indices, *indices))


class Memory(Arithmetic):
    def __init__(self, storages: dict[Buffer, Storage], arguments: Sequence[Buffer]) -> None:
        super().__init__()
        self.storages, self.registers = dict(storages), dict[Buffer, Value]()
        self._places = {buffer: place for place, buffer in enumerate(arguments)}
        self._pointers: dict[Buffer, str] = {}

    def load(self, view: View, at: At) -> Value:
        buffer = view.buffer
        if buffer.kind == "number":
            return constant(buffer.number, buffer.dtype)
        if buffer.kind == "count":
            return self.convert(self._positions(view, at, INDEX)[0], buffer.dtype)
        if buffer.kind == "lane":
            return constants(range(buffer.size), INDEX)
        if buffer.kind == "row" or self._storage(buffer).kind == "register":
            return self.registers[buffer]
        address, like, is_scattered = self._address(view, at)
        if is_scattered:
            name = self._each_lane("gather", like, address, (like.type, "poison"))
        else:
            name = self.line(f"load {like.type}, ptr {address}, align {self._alignment(like)}")
        value = like._replace(name=name)
        if like.width == 1 and like.dtype.kind in "iu":
            # LLVM would spend up to a second on how a loop's counter runs through Threefry's sums.
            value = self.value(f"freeze {value}", value)
        if 1 < value.width < at.width:
            value = self.pick(value, np.minimum(range(at.width), value.width - 1))
        return self.convert(value, buffer.dtype)

    def store(self, view: View, at: At, value: Value) -> None:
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

    def call_lapack(
        self, vectors: Buffer, routine: str, passed: Sequence[object], size: int
    ) -> None:
        """Call a routine on each vector. Fortran takes every argument by its address."""
        kind = llvm_type(vectors.dtype)
        with self.counting(vectors.size, size) as start:
            first = self.line(f"getelementptr {kind}, ptr {self._pointer(vectors)}, {start}")

            def address(one: object) -> str:
                if isinstance(one, Place):
                    return self.line(f"getelementptr {kind}, ptr {first}, i64 {one.offset}")
                dtype = vectors.dtype if isinstance(one, float) else INDEX
                value = constant(ord(one), _BYTE) if isinstance(one, str) else constant(one, dtype)
                self.lines.append(f"store {value}, ptr {(name := self.variable(value.type))}")
                return name

            self.call(f"lapack_{routine}", "void", *[("ptr", address(one)) for one in passed])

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

    def _positions(self, view: View, at: At, dtype: np.dtype) -> tuple[Value, int]:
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
            terms.append((constants(np.minimum(range(at.width), at.filled - 1), dtype), step))
        total = constant(offset, dtype)
        for index, stride in sorted(terms, key=lambda term: term[0].width):
            term = self.convert(index, dtype)
            term = term if stride == 1 else self.apply("mul", term, stride)
            total = term if total.number == 0 else self.apply("add", total, term)
        return total, at.filled if is_run else 1

    def _address(self, view: View, at: At) -> tuple[str, Value, bool]:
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
