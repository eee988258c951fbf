"""Rough counts of instructions, from which a kernel's layout is chosen."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxll._backends.native.arithmetic import cost_of
from jaxll._backends.native.ops import SHORT, If, Item, Op, Repeat

# A loop is taken to make this many turns if it does not say, and at most four times as many.
_TURNS = 8


class Costs(NamedTuple):
    block: float  # of a block of rows, one in each lane
    alone: float  # of one row, vectorised along its arrays


def costs(items: Sequence[Item], lanes: int, register: int) -> Costs:
    """Estimate both layouts from the first, for registers that hold this many entries."""
    block = alone = 0.0
    for item in items:
        if isinstance(item, Op):
            own, weight = _costs_of(item, lanes, register), 1.0
        elif isinstance(item, If | Repeat):
            own = costs(item.body, lanes, register)
            weight = min(item.turns or _TURNS, 4 * _TURNS) if isinstance(item, Repeat) else 0.5
        else:
            continue
        block, alone = block + weight * own.block, alone + weight * own.alone
    return Costs(block, alone)


def _costs_of(op: Op, lanes: int, register: int) -> Costs:
    shape, cost = op.write.shape, cost_of(op)
    size, views = math.prod(shape), [*op.reads, op.write]
    long = [axis for axis, extent in enumerate(shape) if extent > SHORT]
    alone = float(size * cost)
    if long and op.kind != "serial":
        axis = long[-1]
        rows = size // shape[axis]
        alone = rows * math.ceil(shape[axis] / register) * cost
        alone += 8 * rows * (op.kind == "fold" and not op.write.strides[axis])
        alone += size * sum(v.changes_along(axis) and v.strides[axis] != 1 for v in views)
    if not op.write.varies:
        return Costs(alone, alone)
    gathers = sum(any(index.varies for index, _ in view.shifts) for view in views)
    return Costs(size * lanes * (cost / register + 2 * gathers), alone)
