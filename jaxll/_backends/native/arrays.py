"""Array operations as lists of `Op`s. Slices, broadcasts and transposes are only views."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxll._backends.native.ops import (
    BOOL,
    INDEX,
    SHORT,
    Buffer,
    Item,
    Op,
    Unsupported,
    View,
    number,
    row_major,
    whole,
)


def neutral(name: str, dtype: np.dtype) -> View:
    """Return the number that a fold starts from."""
    if name in ("max", "min") and dtype.kind in "iu":
        return number(getattr(np.iinfo(dtype), "min" if name == "max" else "max"), dtype)
    if name in ("max", "min") and dtype.kind == "f":
        return number(-math.inf if name == "max" else math.inf, dtype)
    return number({"mul": 1, "and": -1, "min": 1}.get(name, 0), dtype)


class Arrays:
    """Appends operations to `items`, and knows which buffers it made."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.owned: set[Buffer] = set()

    def fresh(self, shape: Sequence[int], dtype: np.dtype, varies: bool) -> View:
        if math.prod(shape) > np.iinfo(INDEX).max:
            raise Unsupported("an array of more than 2^31 entries")
        buffer = Buffer(math.prod(shape), dtype, varies)
        self.owned.add(buffer)
        return whole(buffer, shape)

    def write(self, op: Op) -> None:
        """Append an operation, with its axes in the order of its loops."""
        shape = op.write.shape
        if 0 in shape:
            return
        if shape:
            order = sorted(
                (a for a, n in enumerate(shape) if n > 1), key=lambda a: shape[a] <= SHORT
            )
            extents, rank = [shape[axis] for axis in order], len(shape)

            def looped(view: View) -> View:
                return view.arranged(
                    extents, order if len(view.shape) == rank else [None] * len(order)
                )

            op.reads, op.write = [looped(view) for view in op.reads], looped(op.write)
        self.items.append(op)

    def copy(self, source: View, target: View) -> None:
        if source != target:
            self.write(Op("copy", [source], target))

    def copied(self, source: View) -> View:
        self.copy(source, target := self.fresh(source.shape, source.dtype, source.varies))
        return target

    def map(
        self,
        name: str,
        *reads: View,
        dtype: np.dtype | None = None,
        params: Mapping[str, object] | None = None,
    ) -> View:
        """Return `name(*reads)`, computed once along each axis on which no operand changes."""
        arrays = [view for view in reads if view.shape]
        shape = np.broadcast_shapes(*{view.shape for view in arrays})
        needed = [
            extent if any(view.changes_along(axis) for view in arrays) else min(extent, 1)
            for axis, extent in enumerate(shape)
        ]
        result = self.fresh(needed, dtype or reads[-1].dtype, any(view.varies for view in reads))
        self.write(Op(name, list(reads), result, params or {}))
        return result if result.shape == shape else result.broadcast(shape)

    def fold(self, name: str, operand: View, axes: Sequence[int]) -> View:
        kept = [axis for axis in range(len(operand.shape)) if axis not in axes]
        if all(operand.shape[axis] == 1 for axis in axes):
            return operand.permuted(kept)
        result = self.fresh([operand.shape[a] for a in kept], operand.dtype, operand.varies)
        self.copy(neutral(name, operand.dtype), result)
        total = result.placed(operand.shape, kept)
        self.write(Op(name, [total, operand], total, kind="fold"))
        return result

    def accumulate(self, name: str, operand: View, axis: int, *, reverse: bool) -> View:
        result, count = self.copied(operand), operand.shape[axis]
        if count > 1:
            ordered = result.sliced(axis, count - 1, count, -1) if reverse else result
            before, after = (ordered.sliced(axis, start, count - 1) for start in (0, 1))
            self.write(Op(name, [before, after], after, kind="serial"))
        return result

    def reshape(self, operand: View, shape: Sequence[int]) -> View:
        if (view := operand.reshaped(shape)) is not None:
            return view
        result = self.fresh(shape, operand.dtype, operand.varies)
        self.copy(operand, row_major(result.buffer, operand.shape))
        return row_major(result.buffer, shape)

    def concatenate(self, parts: Sequence[View], shape: Sequence[int], axis: int) -> View:
        result, start = self.fresh(shape, parts[0].dtype, any(part.varies for part in parts)), 0
        for part in parts:
            self.copy(part, result.sliced(axis, start, part.shape[axis]))
            start += part.shape[axis]
        return result

    def pad(
        self, operand: View, filler: View, shape: Sequence[int], edges: Sequence[Sequence[int]]
    ) -> View:
        result = inside = self.fresh(shape, operand.dtype, operand.varies or filler.varies)
        self.copy(filler, result)
        for axis, (low, _, between) in enumerate(edges):
            step = between + 1
            first = max(0, -(low // step))  # a negative edge cuts entries off
            count = max(0, min(operand.shape[axis], -((low - shape[axis]) // step)) - first)
            operand = operand.sliced(axis, first, count)
            inside = inside.sliced(axis, low + first * step, count, step)
        self.copy(operand, inside)
        return result

    def clamped(self, index: View, most: int) -> View:
        """Return an index moved into [0, most], as XLA does, in a buffer of its own."""
        if not 0 <= most <= np.iinfo(INDEX).max:
            raise Unsupported("an index into an array that is empty or has 2^31 rows")
        ends = (number(end, index.dtype) for end in (0, min(most, np.iinfo(index.dtype).max)))
        inside = self.map("clamp", next(ends), index, next(ends))
        # Not among the owned buffers, which may be overwritten.
        result = self.map("convert_element_type", inside, dtype=INDEX)
        self.owned.discard(result.buffer)
        return result

    def is_within(self, index: View, clamped: View) -> View:
        back = self.map("convert_element_type", clamped, dtype=index.dtype)
        return self.map("eq", index, back, dtype=BOOL)

    def window(self, operand: View, starts: Sequence[View], shape: Sequence[int]) -> View:
        """Return the part of this shape that begins at computed `starts`."""
        axes = zip(starts, operand.shape, shape, operand.strides, strict=True)
        shifts = [(self.clamped(start, n - m), stride) for start, n, m, stride in axes if n > m]
        return operand.arranged(shape, range(len(shape))).shifted(shifts)
