"""The second pass: operations that run over the same axis share one loop, an axis at a time.

Two operations may share a loop if different turns of it cannot meet in any buffer that either
writes. Each goes into the first loop that may hold it, and then sinks to the last one before its
first use, so that most values are made and used in the same turn and never stored.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from jaxll._backends.native.ops import (
    SHORT,
    Buffer,
    If,
    Item,
    Loop,
    Op,
    Repeat,
    View,
    reads_of,
    walk,
)

# Work on one number for each row is usually a vector loop of its own. Between the long rows of a
# large array it is done row by row, so that each row's temporaries stay in the cache.
_LARGE_ARRAY, _LONG_ROW = 2**16, 256

Turn = tuple[tuple[int, ...], int] | None


class _Kind(NamedTuple):
    """Operations share a loop only if they ask for the same kind."""

    extent: int
    varies: bool
    is_vector: bool  # it runs along the last long axis of work that all lanes share
    alone: Op | None


def turn_of(view: View, depth: int) -> Turn:
    """Describe how the turns of the loop at `depth` divide a buffer; None if they may overlap.

    Write a position as (high, digit, low), where the digit counts the loop's strides. If the inner
    axes change only `high` and `low`, then each turn has a digit of its own. Two views with the
    same description give the same digit to the same turn.
    """
    if view.shifts or len(view.shape) <= depth or (stride := view.strides[depth]) <= 0:
        return None
    extent, low = view.shape[depth], view.offset % stride
    for count, step in zip(view.shape[depth + 1 :], view.strides[depth + 1 :], strict=True):
        if 0 <= step < stride:
            low += (count - 1) * step
        elif step % (stride * extent):
            return None
    return (view.strides[: depth + 1], view.offset // stride % extent) if low < stride else None


def fuse(items: list[Item], width: int, depth: int = 0) -> list[Item]:
    """Return the items inside loops. Work that all lanes share takes `width` entries at a time."""
    shapes = (item.write.shape[depth:] for item in items if isinstance(item, Op))
    large = (shape for shape in shapes if math.prod(shape) >= _LARGE_ARRAY)
    long_rows = {shape[0] for shape in large if math.prod(shape[1:]) >= _LONG_ROW}
    kinds = {item: _loop_kind(item, depth, long_rows) for item in items}
    earlier = dependences(items, depth)
    # The slots alternate between items that need no loop (None) and loops.
    slots: list[_Kind | None] = [None]
    place: dict[Item, int] = {}
    for item in items:
        after = (place[one] + (apart and bool(kinds[one])) for one, apart in earlier[item].items())
        first = max(after, default=0)
        if kinds[item] not in slots[first:]:
            slots += [kinds[item], None]
        place[item] = slots.index(kinds[item], first)
    latest: dict[Item, int] = {}
    for item in reversed(items):
        if kinds[item] and item in latest and isinstance(item, Op) and item.kind == "map":
            fitting = (n for n in range(latest[item], place[item], -1) if slots[n] == kinds[item])
            place[item] = next(fitting, place[item])
        for one, apart in earlier[item].items():
            latest[one] = min(latest.get(one, len(slots)), place[item] - apart)
    groups: dict[int, list[Item]] = defaultdict(list)
    for item in items:
        # Copies, since the passes that follow change bodies, and Ctrl-C may end them half-way.
        groups[place[item]].append(
            replace(item, body=fuse(item.body, width)) if isinstance(item, If | Repeat) else item
        )
    fused: list[Item] = []
    for slot, group in sorted(groups.items()):
        if kind := slots[slot]:
            entries = min(width, 1 << (kind.extent - 1).bit_length()) if kind.is_vector else 1
            group = [Loop(kind.extent, fuse(group, width, depth + 1), entries)]
        fused += group
    return fused


def _loop_kind(item: Item, depth: int, long_rows: set[int]) -> _Kind | None:
    if not isinstance(item, Op) or len(item.write.shape) <= depth:
        return None
    shape, varies = item.write.shape, item.write.varies
    is_last_long = shape[depth] > SHORT >= max(shape[depth + 1 :], default=0)
    is_last_long &= shape[depth] not in long_rows
    is_vector = is_last_long and not varies and item.kind != "serial"
    return _Kind(shape[depth], varies, is_vector, item if item.kind == "serial" else None)


def dependences(items: list[Item], depth: int) -> dict[Item, dict[Item, bool]]:
    """For each item, the earlier ones that it must follow, and whether in a loop of its own."""
    written: dict[Buffer, list[tuple[Item, Turn]]] = defaultdict(list)
    read: dict[Buffer, list[tuple[Item, Turn]]] = defaultdict(list)
    earlier: dict[Item, dict[Item, bool]] = {}
    barrier: dict[Item, bool] = {}
    for item in items:
        inside = list(walk([item]))
        reads = [(view, False) for one in inside for view in reads_of(one)]
        writes = [(one.write, True) for one in inside if isinstance(one, Op)]
        uses = {
            (view.buffer, turn_of(view, depth) if isinstance(item, Op) else None, is_write): None
            for view, is_write in reads + writes
            if is_write or view.buffer.kind == "temporary"
        }
        earlier[item] = needs = dict(barrier)
        for buffer, turn, is_write in uses:
            for one, theirs in written[buffer] + read[buffer] if is_write else written[buffer]:
                needs[one] = needs.get(one, False) or turn is None or turn != theirs
        for buffer, turn, is_write in uses:
            (written if is_write else read)[buffer].append((item, turn))
        if not isinstance(item, Op | If | Repeat):  # nothing crosses the exit of a loop
            needs.update(dict.fromkeys((one for one in earlier if one is not item), True))
            barrier = {item: True}
    return earlier
