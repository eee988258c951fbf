"""What the passes work on: operations on strided views of buffers, inside loops and branches."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

Shape = tuple[int, ...]
BOOL, INDEX, KEY = np.dtype(bool), np.dtype(np.int32), np.dtype(np.uint64)

SHORT = 4
"""An axis this short is not worth a vector. It is looped over last, and lies first in memory."""


class Unsupported(Exception):
    """The program needs something that the compiler lacks. The message names it."""


def machine_type(dtype: DTypeLike) -> np.dtype:
    """Return the type of a buffer's entries. A Threefry key is one 64-bit word."""
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if str(dtype) == "key<fry>":
            return KEY
    elif (plain := np.dtype(dtype)).kind in "biu" or plain in (np.float32, np.float64):
        return plain
    raise Unsupported(f"the type {dtype}")


@dataclasses.dataclass(eq=False)
class Buffer:
    """Memory for `size` entries. A number and a count need none: an entry of a count is its own
    position, the row is that of the results which a lane computes, and the lane is its number."""

    size: int
    dtype: np.dtype
    varies: bool = False  # each entry has a value for each lane
    kind: Literal["temporary", "argument", "number", "count", "row", "lane"] = "temporary"
    number: float | None = None


@dataclasses.dataclass(frozen=True)
class View:
    """Entry `i` lies at `offset + strides . i`, plus `index * stride` for each shift.

    A shift's index is a scalar or has the view's shape. It is clamped beforehand, into a buffer
    that nothing overwrites, so no view reaches outside its buffer.
    """

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    shifts: tuple[tuple["View", int], ...] = ()

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varies(self) -> bool:
        return self.buffer.varies or any(index.varies for index, _ in self.shifts)

    def changes_along(self, axis: int) -> bool:
        indices = (index for index, _ in self.shifts if index.shape)
        return bool(self.strides[axis]) or any(index.changes_along(axis) for index in indices)

    def arranged(self, shape: Sequence[int], axes: Sequence[int | None]) -> "View":
        """Return the view whose axes are these of its own. None, or one of length 1, repeats."""
        strides = (0 if a is None or self.shape[a] == 1 else self.strides[a] for a in axes)
        shifts = ((i.arranged(shape, axes) if i.shape else i, s) for i, s in self.shifts)
        return View(self.buffer, tuple(shape), tuple(strides), self.offset, tuple(shifts))

    def broadcast(self, shape: Sequence[int]) -> "View":
        rank = len(self.shape)
        return self.arranged(shape, [*[None] * (len(shape) - rank), *range(rank)])

    def placed(self, shape: Sequence[int], places: Sequence[int]) -> "View":
        """Return the view with its axes at `places` of a larger shape."""
        axes = {place: axis for axis, place in enumerate(places)}
        return self.arranged(shape, [axes.get(place) for place in range(len(shape))])

    def permuted(self, axes: Sequence[int]) -> "View":
        """Return the view with these axes. One that is left out stays at its first entry."""
        return self.arranged([self.shape[axis] for axis in axes], axes)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        start, count, step = int(start), int(count), int(step)  # JAX may give NumPy's integers
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step * (count != 1)
        offset = self.offset + start * self.strides[axis]
        return View(self.buffer, tuple(shape), tuple(strides), offset, self.shifts)

    def shifted(self, shifts: Iterable[tuple["View", int]]) -> "View":
        return dataclasses.replace(self, shifts=(*self.shifts, *shifts))

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """Return the same entries in another shape, or None if strides cannot describe that."""
        old = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n > 1]
        strides, left, stride = [], 1, 0  # `left` entries, `stride` apart, await a new axis
        for extent in reversed(shape if self.size else ()):
            while left % extent:
                more, apart = old.pop()
                if left > 1 and apart != stride * left:
                    return None
                left, stride = left * more, stride if left > 1 else apart
            strides.append(stride * (extent > 1))
            left, stride = left // extent, stride * extent
        found = tuple(reversed(strides)) or (0,) * len(shape)
        return View(self.buffer, tuple(shape), found, self.offset, self.shifts)


def row_major(buffer: Buffer, shape: Sequence[int]) -> View:
    strides = (math.prod(shape[axis + 1 :]) * (n != 1) for axis, n in enumerate(shape))
    return View(buffer, tuple(shape), tuple(strides))


def whole(buffer: Buffer, shape: Sequence[int]) -> View:
    """Return a temporary's own view, in which the last long axis is contiguous."""
    order = sorted(range(len(shape)), key=lambda axis: shape[axis] > SHORT)
    return row_major(buffer, [shape[axis] for axis in order]).placed(shape, order)


def number(value: object, dtype: np.dtype) -> View:
    with np.errstate(all="ignore"):
        return View(
            Buffer(1, dtype, False, "number", np.asarray(value).astype(dtype).item()), (), ()
        )


@dataclasses.dataclass(eq=False)
class Op:
    """`write = name(*reads)` at each entry of a shape that all its views share.

    A fold reads what it writes, first, and its write stays put along the axes that it reduces.
    The entries of a serial operation depend on each other, so they are computed in order.
    """

    name: str
    reads: list[View]
    write: View
    params: Mapping[str, object] = dataclasses.field(default_factory=dict)
    kind: Literal["map", "fold", "serial"] = "map"


@dataclasses.dataclass(eq=False)
class Loop:
    """One axis of the operations in its body, `width` entries at a time."""

    extent: int
    body: list["Item"]
    width: int = 1


@dataclasses.dataclass(eq=False)
class If:
    """Runs its body if `test` equals `when` in any lane."""

    test: View
    body: list["Item"]
    when: bool = True


@dataclasses.dataclass(eq=False)
class Repeat:
    """Runs its body until a `Leave` in it ends that."""

    body: list["Item"]
    turns: int | None = None  # a guess, to tell progress by


@dataclasses.dataclass(eq=False)
class Leave:
    """Ends the `Repeat` around it, unless `test` holds in any lane."""

    test: View


Item: TypeAlias = Op | Loop | If | Repeat | Leave


def walk(items: Iterable[Item]) -> Iterator[Item]:
    """Yield every item, at any depth."""
    for item in items:
        yield item
        if isinstance(item, Loop | If | Repeat):
            yield from walk(item.body)


def reads_of(item: Item) -> list[View]:
    """Return the views that an item reads itself, the indices of shifts among them."""
    if not isinstance(item, Op):
        return [item.test] if isinstance(item, If | Leave) else []
    views, shifted = list(item.reads), [v for v in (*item.reads, item.write) if v.shifts]
    for view in shifted:  # grows, since an index may be looked up through another
        views += (index for index, _ in view.shifts)
        shifted += (index for index, _ in view.shifts if index.shifts)
    return views
