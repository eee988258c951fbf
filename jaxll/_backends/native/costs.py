"""Rough counts of instructions, from which a kernel's layout is chosen."""

import math
from typing import NamedTuple

from jaxll._backends.native.arithmetic import ELEMENTWISE, cost_of
from jaxll._backends.native.ops import SHORT
from jaxll._backends.program import Node, Program, ProgramStep

_TURNS = 8  # of a loop that does not say; a longer one is taken to make four times as many
_WAIT = 12  # of one row, for a sum across a vector or for work on a single number
_CACHED_ENTRIES = 2**16  # a longer array of lanes is pushed out of the nearest caches
_VIEWS = {"broadcast_in_dim", "reshape", "squeeze", "slice", "transpose", "iota", "stop_gradient"}


class Costs(NamedTuple):
    block: float  # of a block of rows, one in each lane
    alone: float  # of one row, vectorised along its arrays


def costs(program: Program, batched: set[Node], lanes: int) -> Costs:
    """Estimate both layouts, for vectors that fill two registers."""
    block = alone = 0.0
    for step in program.steps:
        parts = [costs(part, batched, lanes) for part in step.parts]
        weight = min(step.turns or _TURNS, 4 * _TURNS) if step.name == "while" else 1
        for own in parts or [_costs_of(step, batched, lanes)]:
            block, alone = block + weight * own.block, alone + weight * own.alone
    return Costs(block, alone)


def _costs_of(step: ProgramStep, batched: set[Node], lanes: int) -> Costs:
    name = step.name
    if name in _VIEWS or not (step.inputs and step.outputs):
        return Costs(0, 0)
    if name == "lapack":  # spare lanes call it too, and each lane's entries move out and back
        *batch, entries = step.inputs[0].aval.shape
        alone = math.prod(batch) * (500 + 40 * step.params["size"])
        moved = 12 * math.prod(batch) * entries
        return Costs(lanes * (alone + moved) if step.outputs[0] in batched else alone, alone)
    is_update = name.startswith(("scatter", "dynamic_update"))
    is_lookup = name in ("gather", "dynamic_slice")
    nodes = step.inputs[1:] if is_update else step.outputs + step.inputs * (not is_lookup)
    shape = max((node.aval.shape for node in nodes), key=math.prod)
    size, cost = math.prod(shape), cost_of(name)
    length = next((extent for extent in reversed(shape) if extent > SHORT), 0)
    if not length or name == "gather" or name.startswith(("scatter", "cum")):
        alone = size * cost * 1.5
    else:
        is_fold = name not in ELEMENTWISE and step.outputs[0].aval.size < size
        alone = size / length * (2 * math.ceil(length / lanes) * cost + _WAIT * is_fold)
    if batched.isdisjoint(step.outputs):
        return Costs(alone, alone)
    indices = (
        step.inputs[1:] if is_lookup else step.inputs[1 + ("dynamic" in name) :][:1] * is_update
    )
    block = size * (2 * cost + 2 * lanes * (not batched.isdisjoint(indices)))
    return Costs(block * (1.5 if size * lanes > _CACHED_ENTRIES else 1), alone)
