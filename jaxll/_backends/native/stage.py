"""The fourth pass: a loop whose body is one long chain of dependent work is cut into stages.

A processor overlaps the turns of a loop only as far as it can look ahead. If each turn waits on a
square root, then a division, then a polynomial, its units stand idle. Several short loops, which
hand their values on through the cache, keep them busy. Likewise short rows, whose loops each wait
for the sum of the last, go through one of their loops at a time.
"""

import itertools
from collections import defaultdict

from jaxll._backends.native.arithmetic import latency_of
from jaxll._backends.native.fuse import dependences
from jaxll._backends.native.ops import SHORT, If, Item, Loop, Op, Repeat, walk

_STAGE_CYCLES, _SHORT_ROW = 27, 128


def cut_into_stages(items: list[Item], depth: int = 0) -> list[Item]:
    result: list[Item] = []
    for item in items:
        if isinstance(item, Loop | If | Repeat):
            item.body = cut_into_stages(item.body, depth + isinstance(item, Loop))
        if not isinstance(item, Loop):
            result.append(item)
        elif _has_many_short_turns(item, depth):
            stages = _stages(item.body, depth + 1)
            result += [Loop(item.extent, body, item.width) for body in stages]
        else:
            result += [Loop(item.extent, body, item.width) for body in _by_inner_loop(item.body)]
    return result


def _has_many_short_turns(loop: Loop, depth: int) -> bool:
    is_innermost = all(one.extent <= SHORT for one in walk(loop.body) if isinstance(one, Loop))
    return is_innermost and (loop.extent > SHORT * loop.width or (depth > 0 and loop.width > 1))


def _by_inner_loop(body: list[Item]) -> list[list[Item]]:
    """Cut before each vector loop over a short row, but the first."""
    rows = (n for n, one in enumerate(body) if isinstance(one, Loop) and _is_short_row(one))
    return [body[a:b] for a, b in itertools.pairwise([0, *list(rows)[1:], len(body)])]


def _is_short_row(loop: Loop) -> bool:
    return loop.width > 1 and loop.extent <= _SHORT_ROW


def _stages(body: list[Item], depth: int) -> list[list[Item]]:
    """Count from the end, so that work which little depends on stays beside its use."""
    # A long branch is cut too. Each part of it keeps the test.
    parts = [
        part
        for item in body
        for part in (
            [If(item.test, [one], item.when) for one in item.body]
            if isinstance(item, If) and _chain(item.body, depth) > 1.5 * _STAGE_CYCLES
            else [item]
        )
    ]
    ends = _from_the_end(parts, depth, _STAGE_CYCLES)
    stages: dict[int, list[Item]] = defaultdict(list)
    for part in parts:
        stages[ends[part][0]].append(part)
    return [_joined(stages[number]) for number in sorted(stages, reverse=True)]


def _from_the_end(items: list[Item], depth: int, most: float) -> dict[Item, tuple[int, int]]:
    """For each item, the stages after its own, and the cycles from its start to its stage's end."""
    earlier = dependences(items, depth)
    ends = dict.fromkeys(items, (0, 0))
    for item in reversed(items):
        (stage, cycles), own = ends[item], _latency(item)
        ends[item] = (stage + 1, own) if cycles and cycles + own > most else (stage, cycles + own)
        for one in earlier[item]:
            ends[one] = max(ends[one], ends[item])
    return ends


def _chain(items: list[Item], depth: int) -> int:
    return max(cycles for _, cycles in _from_the_end(items, depth, float("inf")).values())


def _latency(item: Item) -> int:
    """Of several operations the slowest is taken, as a branch is seldom run."""
    return max((latency_of(op) for op in walk([item]) if isinstance(op, Op)), default=0)


def _joined(items: list[Item]) -> list[Item]:
    """Make one branch of neighbours with the same test."""
    result: list[Item] = []
    for guard, group in itertools.groupby(items, lambda x: isinstance(x, If) and (x.test, x.when)):
        own = list(group)
        inside = [one for item in own if isinstance(item, If) for one in item.body]
        result += [If(guard[0], inside, guard[1])] if guard else own
    return result
