"""The text of one LLVM function, an instruction at a time."""

import contextlib
import functools
import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxll._backends.native.ops import BOOL

POSITION = np.dtype(np.int64)


@functools.cache
def llvm_type(dtype: np.dtype, width: int = 1) -> str:
    """A boolean is a 32-bit mask, all ones or all zeros, as vector comparisons give it."""
    if dtype.kind == "f":
        entry = "float" if dtype.itemsize == 4 else "double"
    else:
        entry = "i32" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return vector_of(entry, width)


def vector_of(entry: str, width: int) -> str:
    return entry if width == 1 else f"<{width} x {entry}>"


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    width: int = 1
    number: float | None = None  # if it is a constant

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(value: object, dtype: np.dtype, width: int = 1) -> Value:
    number = np.asarray(value).astype(dtype).item()
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", number).hex()
    else:
        text = str(-int(number) if dtype == BOOL else int(number))
    return Value(text if width == 1 else f"splat ({llvm_type(dtype)} {text})", dtype, width, number)


def constants(values: Iterable[int], dtype: np.dtype) -> Value:
    entries = [str(constant(value, dtype)) for value in values]
    return Value(f"<{', '.join(entries)}>", dtype, len(entries))


class Builder:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.variables: list[str] = []  # LLVM turns only those of the first block into registers
        self.lines: list[str] = []
        self._bits: dict[str, str] = {}  # from which each mask of this block was made
        self._names = itertools.count()

    def name(self) -> str:
        return f"v{next(self._names)}"

    def line(self, text: str) -> str:
        """Append an instruction, and return the name of its result."""
        self.lines.append(f"%{(name := self.name())} = {text}")
        return f"%{name}"

    def value(self, text: str, like: Value, dtype: np.dtype | None = None) -> Value:
        return Value(self.line(text), like.dtype if dtype is None else dtype, like.width)

    def variable(self, kind: str, count: int = 1) -> str:
        self.variables.append(f"%{(name := self.name())} = alloca [{count} x {kind}]")
        return f"%{name}"

    def call(self, function: str, result: str, *arguments: tuple[str, str]) -> str:
        """Call a function on pairs of a type and a name, and declare it."""
        kinds = ", ".join(kind for kind, _ in arguments)
        self.declarations[function] = f"declare {result} @{function}({kinds}) nounwind"
        text = f"call {result} @{function}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.line(text)
        self.lines.append(text)
        return ""

    def intrinsic(self, name: str, *operands: Value, flag: bool = False) -> Value:
        first = operands[0]
        arguments = [(one.type, one.name) for one in operands] + [("i1", "false")] * flag
        return first._replace(
            name=self.call(f"llvm.{name}.{suffix(first)}", first.type, *arguments), number=None
        )

    def spread(self, value: Value, width: int) -> Value:
        """Return a scalar repeated `width` times, or a vector as it is."""
        if value.width == width:
            return value
        if value.number is not None:
            return constant(value.number, value.dtype, width)
        kind = llvm_type(value.dtype, width)
        one = self.line(f"insertelement {kind} poison, {value}, i32 0")
        shuffle = f"shufflevector {kind} {one}, {kind} poison, <{width} x i32> zeroinitializer"
        return Value(self.line(shuffle), value.dtype, width)

    def pick(self, vector: Value, places: Iterable[int]) -> Value:
        """Return these entries of a vector."""
        first, *others = places
        if vector.width == 1:
            return self.spread(vector, 1 + len(others))
        if not others:
            return Value(self.line(f"extractelement {vector}, i32 {first}"), vector.dtype)
        order = constants([first, *others], np.dtype(np.int32))
        shuffle = f"shufflevector {vector}, {vector.type} poison, {order}"
        return Value(self.line(shuffle), vector.dtype, order.width)

    def halves(self, vector: Value) -> tuple[Value, Value]:
        half = vector.width // 2
        return self.pick(vector, range(half)), self.pick(vector, range(half, vector.width))

    def bits(self, mask: Value) -> str:
        """Return a mask as LLVM's one-bit type, with that type."""
        name = self._bits.get(mask.name) or self.line(f"icmp slt {mask}, zeroinitializer")
        return f"{vector_of('i1', mask.width)} {name}"

    def mask(self, instruction: str, width: int) -> Value:
        """Return the mask of an instruction that gives bits."""
        bits = self.line(instruction)
        name = self.line(f"sext {vector_of('i1', width)} {bits} to {llvm_type(BOOL, width)}")
        self._bits[name] = bits
        return Value(name, BOOL, width)

    def any_lane(self, mask: Value) -> str:
        """Return the name of one bit."""
        while mask.width > 8:  # one register's signs are tested at once
            low, high = self.halves(mask)
            mask = self.value(f"or {low}, {high.name}", low)
        word = self.line(f"bitcast {self.bits(mask)} to i{mask.width}")
        return self.line(f"icmp ne i{mask.width} {word}, 0")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        # AVX2 has no register for bits, so LLVM would pack those that outlive their block.
        self._bits.clear()

    def start(self, label: str) -> None:
        """Begin a block, which the code before it runs into."""
        self.lines.append(f"br label %{label}")
        self.label(label)

    def leave_unless(self, bit: str, label: str) -> None:
        onward = self.name()
        self.lines.append(f"br i1 {bit}, label %{onward}, label %{label}")
        self.label(onward)

    @contextlib.contextmanager
    def counting(self, stop: int, step: int) -> Iterator[Value]:
        """Repeat what is built inside for 0, step, ..., up to a positive multiple of the step."""
        before, top, bottom, index = (self.name() for _ in range(4))
        self.start(before)
        self.start(top)
        self.lines.append(f"%{index} = phi i64 [0, %{before}], [%{index}.next, %{bottom}]")
        yield Value(f"%{index}", POSITION)
        self.start(bottom)
        self.lines.append(f"%{index}.next = add nuw nsw i64 %{index}, {step}")
        self.leave_unless(self.line(f"icmp eq i64 %{index}.next, {stop}"), top)


def suffix(value: Value) -> str:
    """Return a type as the names of intrinsics spell it."""
    entry = f"f{8 * value.dtype.itemsize}" if value.dtype.kind == "f" else llvm_type(value.dtype)
    return entry if value.width == 1 else f"v{value.width}{entry}"
