"""The fifth pass: each buffer shrinks to what one turn of its loops needs, and gets a place.

A value that is made and used in one turn ends as a register. A row's temporaries take one row's
space. Buffers that are not needed at the same time share scratch memory, to stay in the cache.
"""

import dataclasses
import itertools
from collections import defaultdict
from typing import Literal, NamedTuple

from jaxll._backends.native.fuse import turn_of
from jaxll._backends.native.ops import (
    BOOL,
    Buffer,
    If,
    Item,
    Loop,
    Op,
    Repeat,
    View,
    reads_of,
)

CACHE_LINE = 64
# LLVM keeps a variable this small in registers, if no computed index reaches into it.
_VARIABLE_ENTRIES = 4


@dataclasses.dataclass
class Storage:
    size: int
    width: int  # the numbers in an entry: one for each lane, or for each turn of a vector loop
    dropped: list[tuple[int, int]]  # the stride and extent of each outer loop that it has lost
    kind: Literal["register", "variable", "scratch"] = "scratch"
    offset: int = 0  # in the scratch memory

    def compact(self, view: View) -> View:
        """Return the view as it lies in the shrunken buffer."""
        strides, offset = view.strides, view.offset
        for depth, (stride, extent) in enumerate(self.dropped):
            inner = (s // extent if abs(s) >= stride else s for s in strides[depth + 1 :])
            strides = (0,) * (depth + 1) + tuple(inner)
            offset = offset // (stride * extent) * stride + offset % stride
        return View(view.buffer, view.shape, strides, offset, view.shifts) if self.dropped else view


class _Use(NamedTuple):
    path: tuple[Item, ...]  # the items around it, outermost first, and its own item last
    view: View
    is_write: bool


def allocate(items: list[Item], lanes: int) -> tuple[dict[Buffer, Storage], int]:
    """Return the storage of each temporary, and the bytes of scratch memory that they need."""
    uses: dict[Buffer, list[_Use]] = defaultdict(list)
    spans: dict[Item, tuple[int, int]] = {}
    clock = itertools.count()

    def survey(items: list[Item], around: tuple[Item, ...]) -> None:
        for item in items:
            start, path = next(clock), (*around, item)
            for view in reads_of(item):
                uses[view.buffer].append(_Use(path, view, False))
            if isinstance(item, Op):
                uses[item.write.buffer].append(_Use(path, item.write, True))
            elif isinstance(item, Loop | If | Repeat):
                survey(item.body, path)
            spans[item] = start, next(clock)

    survey(items, ())
    storages, lives = {}, []
    for buffer, own in uses.items():
        if buffer.kind != "temporary":
            continue
        first, last = own[0].path, own[-1].path
        shared = 0  # uses come in order, so what holds the first and the last holds them all
        while shared < min(len(first), len(last)) - 1 and first[shared] is last[shared]:
            shared += 1
        loops = [item for item in first[:shared] if isinstance(item, Loop)]
        storages[buffer] = storage = _shrunk(buffer, own, loops, lanes)
        if storage.kind == "scratch":
            size = (
                storage.size
                * storage.width
                * (4 if buffer.dtype == BOOL else buffer.dtype.itemsize)
            )
            lives.append((spans[first[shared]][0], spans[last[shared]][1], size, storage))
    return storages, _place(lives)


def _shrunk(buffer: Buffer, uses: list[_Use], loops: list[Loop], lanes: int) -> Storage:
    storage = Storage(buffer.size, lanes if buffer.varies else 1, [])
    views = dict.fromkeys(use.view for use in uses)
    for depth, loop in enumerate(loops):
        turns = {turn_of(storage.compact(view), depth) for view in views}
        if len(turns) > 1 or (turn := turns.pop()) is None:
            break
        stride, first_digit = turn[0][depth], turn[1]
        if first_digit or storage.size % (stride * loop.extent):
            break
        storage.dropped.append((stride, loop.extent))
        storage.size //= loop.extent
        storage.width *= loop.width
    is_indexed = any(view.shifts for view in views)
    if storage.size == 1 and sum(use.is_write for use in uses) == 1 and uses[0].is_write:
        storage.kind = "register"
    elif storage.size == 1 or (storage.size <= _VARIABLE_ENTRIES and not is_indexed):
        storage.kind = "variable"
    return storage


def _place(lives: list[tuple[int, int, int, Storage]]) -> int:
    """Give each buffer the first gap that is free for its whole life. Return the bytes used."""
    placed: list[tuple[int, int, int]] = []  # offset, size and end of life
    total = 0
    for start, end, size, storage in sorted(lives, key=lambda life: life[0]):
        # An odd number of lines keeps arrays of equal size out of each other's cache sets.
        size = (-(-size // CACHE_LINE) | 1) * CACHE_LINE
        placed = sorted(other for other in placed if other[2] > start)
        for offset, taken, _ in placed:
            if offset - storage.offset >= size:
                break
            storage.offset = offset + taken
        placed.append((storage.offset, size, end))
        total = max(total, storage.offset + size)
    return total
