"""The third pass: an arm of a `select` that no lane takes is not computed.

Formulas in JAX compute every case and then choose. Where one case alone needs a long stretch of
work, that stretch goes into a branch just before the choice. A masked sum skips the rows that are
masked whole.
"""

import dataclasses
from collections import Counter, defaultdict

from jaxll._backends.native.arithmetic import cost_of
from jaxll._backends.native.ops import (
    BOOL,
    SHORT,
    Buffer,
    If,
    Item,
    Loop,
    Op,
    Repeat,
    number,
    reads_of,
    walk,
)

_WORTH_A_BRANCH = 10  # instructions
Arm = tuple[Op, int]  # a select, and the place of one of its cases among its operands


@dataclasses.dataclass
class _Uses:
    reads: Counter[Buffer]
    writes: Counter[Buffer]


def skip_unused_arms(items: list[Item]) -> list[Item]:
    everything = list(walk(items))
    reads = Counter(view.buffer for item in everything for view in reads_of(item))
    uses = _Uses(reads, Counter(op.write.buffer for op in everything if isinstance(op, Op)))
    return [_skipping(item, uses, 0) for item in items]


def _skipping(item: Item, uses: _Uses, depth: int) -> Item:
    if not isinstance(item, Loop | If | Repeat):
        return item
    body = [_skipping(one, uses, depth + isinstance(item, Loop)) for one in item.body]
    arms = _arms_served(body, uses)
    item.body = _with_branches(body, arms, 0)
    if not isinstance(item, Loop) or item.extent <= SHORT:
        return item
    match [one for one in body if not arms[one]]:
        case [Op("select_n", [test, zero, x], term) as mask, Op("add", [_, added], kind="fold")]:
            is_sum = (zero.buffer.number, added, uses.reads[term.buffer]) == (0, term, 1)
            by_row = not any(map(test.changes_along, range(depth, len(test.shape))))
            if is_sum and by_row and test.dtype == BOOL and not test.varies:
                item.body = [Op("copy", [x], term) if one is mask else one for one in body]
                return If(test, [item])
    return item


def _arms_served(body: list[Item], uses: _Uses) -> dict[Item, tuple[Arm, ...]]:
    """For each item, the nested arms that alone need it, outermost first."""
    arms: dict[Item, tuple[Arm, ...]] = {}
    readers: dict[Buffer, list[tuple[Arm, ...]]] = defaultdict(list)
    changed_later: set[Buffer] = set()
    for item in reversed(body):
        arms[item] = ()
        if isinstance(item, Op):
            buffer, paths = item.write.buffer, readers[item.write.buffer]
            is_local = uses.writes[buffer] == 1 and 0 < uses.reads[buffer] == len(paths)
            # An operation that waits for its select must find its operands as they were.
            if is_local and changed_later.isdisjoint(view.buffer for view in reads_of(item)):
                shared = 0
                while all(len(p) > shared and p[shared] == paths[0][shared] for p in paths):
                    shared += 1
                arms[item] = paths[0][:shared]
            is_select = item.name == "select_n" and item.reads[0].dtype == BOOL
            for place, view in enumerate(item.reads):
                arm = ((item, place),) if is_select and place else ()
                readers[view.buffer].append(arms[item] + arm)
        changed_later.update(op.write.buffer for op in walk([item]) if isinstance(op, Op))
    return arms


def _with_branches(body: list[Item], arms: dict[Item, tuple[Arm, ...]], depth: int) -> list[Item]:
    waiting: dict[Arm, list[Item]] = defaultdict(list)
    result: list[Item] = []
    for item in body:
        if len(arms[item]) > depth:
            waiting[arms[item][depth]].append(item)
            continue
        if isinstance(item, Op):
            cases = {
                place: _with_branches(waiting.pop((item, place), []), arms, depth + 1)
                for place in (1, 2)
            }
            # The longer of two long arms is taken to be the usual case, which a branch only slows.
            long = [place for place, work in cases.items() if _cost(work) >= _WORTH_A_BRANCH]
            rare = min(long, key=lambda place: _cost(cases[place]), default=None)
            for place, work in cases.items():
                if place == rare:
                    value = item.reads[place]
                    blank = Op("copy", [number(0, value.dtype)], value)
                    work = [blank, If(item.reads[0], work, when=place == 2)]
                result += work
        result.append(item)
    return result


def _cost(items: list[Item]) -> int:
    return sum(cost_of(op.name) for op in items if isinstance(op, Op))
