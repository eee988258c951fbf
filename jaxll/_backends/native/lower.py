"""The first pass: a program's steps become operations on buffers.

A traced program never changes a value, but a fast one must: a loop overwrites its carry, and
`x.at[i].set(row)` should cost one row. A step may overwrite a buffer if its own scope made it, or
carries it, and no value that is still needed looks at it.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jaxlib.version

from jaxll._backends.native import indexing
from jaxll._backends.native.arithmetic import ELEMENTWISE
from jaxll._backends.native.arrays import Arrays
from jaxll._backends.native.ops import (
    BOOL,
    INDEX,
    Buffer,
    If,
    Item,
    Leave,
    Op,
    Repeat,
    Unsupported,
    View,
    machine_type,
    number,
    reads_of,
    row_major,
    walk,
    whole,
)
from jaxll._backends.program import Node, Program, ProgramStep

_XLA_INVERTS_BROADCASTS = jaxlib.version.__version_info__ < (0, 12, 1)
_UNCHANGED = {"copy", "stop_gradient", "name", "optimization_barrier", "random_clone", "device_put"}
_FOLDS = {
    "sum": "add",
    "prod": "mul",
    "max": "max",
    "min": "min",
    "and": "and",
    "or": "or",
    "xor": "xor",
}
_CUMULATIVE = {
    "cumsum": "add",
    "cumprod": "mul",
    "cummax": "max",
    "cummin": "min",
    "cumlogsumexp": "logaddexp",
}


class Scope(Arrays):
    """Lowers one list of steps: the whole program, a loop's test or body, or a branch."""

    def __init__(self, differing: set[Node], views: dict[Node, View], lanes: int) -> None:
        super().__init__()
        self.views, self._differing, self._lanes = views, differing, lanes

    def _varies(self, node: Node) -> bool:
        return self._lanes > 1 and node in self._differing

    def run(self, program: Program) -> list[View]:
        """Lower the steps, and return the views of the outputs."""
        self._last_use = {node: n for n, step in enumerate(program.steps) for node in step.reads}
        self._last_use |= dict.fromkeys(program.outputs, len(program.steps))
        for self._place, step in enumerate(program.steps):
            if step.equation.effects:
                raise Unsupported(_effect_of(step))
            self.views.update(zip(step.outputs, self._lower(step), strict=True))
        return [self.views[node] for node in program.outputs]

    def _lower(self, step: ProgramStep) -> Sequence[View]:
        name, params = step.name, step.params
        given = [self.views[node] for node in step.inputs]
        if step.parts:
            return self._loop(step) if name == "while" else self._branches(step)
        if name in _UNCHANGED:
            return given
        if name == "split":
            starts = itertools.accumulate(params["sizes"], initial=0)
            return [
                given[0].sliced(params["axis"], *part)
                for part in zip(starts, params["sizes"], strict=False)
            ]
        if name == "unstack":
            axis, shape = params["axis"], given[0].shape
            rest = [other for other in range(len(shape)) if other != axis]
            return [given[0].sliced(axis, row, 1).permuted(rest) for row in range(shape[axis])]
        for node in step.outputs:
            machine_type(node.aval.dtype)
        if len(step.outputs) != 1:
            raise Unsupported(name)
        return [self._array(step, given)]

    def _array(self, step: ProgramStep, given: list[View]) -> View:
        name, params, (result,) = step.name, step.params, step.outputs
        shape, dtype = result.aval.shape, machine_type(result.aval.dtype)
        if name == "div" and dtype.kind == "f" and self._has_shared_divisor(step):
            return self.map("mul", given[0], self.map("div", number(1, dtype), given[1]))
        if name == "convert_element_type" and result.bounds in ((0, 0), (1, 1)):
            return number(result.bounds == (1, 1), dtype).broadcast(shape)
        if name in ELEMENTWISE:
            return self.map(name, *given, dtype=dtype, params=params)
        if name.removeprefix("reduce_") in _FOLDS:
            return self.fold(_FOLDS[name.removeprefix("reduce_")], given[0], params["axes"])
        if name in _CUMULATIVE:
            how = _CUMULATIVE[name]
            return self.accumulate(how, given[0], params["axis"], reverse=params["reverse"])
        if name in (*indexing.SCATTERS, "dynamic_update_slice"):
            target = self._changeable(step.inputs[0], result, step.inputs[1:])
            first, *rest = (self.views[node] for node in step.inputs[1:])
            if name == "dynamic_update_slice":
                self.copy(first, self.window(target, rest, first.shape))
            else:
                indexing.scatter(self, name, target, first, rest[0], params)
            return target
        match name:
            case "iota":
                count = View(Buffer(0, dtype, kind="count"), (shape[params["dimension"]],), (1,))
                return count.placed(shape, [params["dimension"]])
            case "broadcast_in_dim":
                return given[0].placed(shape, params["broadcast_dimensions"])
            case "transpose":
                return given[0].permuted(params["permutation"])
            case "reshape" | "squeeze":
                order = params["dimensions"] if name == "reshape" else None
                return self.reshape(given[0].permuted(order) if order else given[0], shape)
            case "slice":
                view, steps = given[0], params["strides"] or [1] * len(shape)
                for axis, start in enumerate(params["start_indices"]):
                    view = view.sliced(axis, start, shape[axis], steps[axis])
                return view
            case "rev":
                view = given[0]
                for axis in params["dimensions"]:
                    view = view.sliced(axis, shape[axis] - 1, shape[axis], -1)
                return view
            case "dynamic_slice":
                view = self.window(given[0], given[1:], shape)
                # Where each lane has its own start, every read is a gather, so read it once.
                return self.copied(view) if any(start.varies for start in given[1:]) else view
            case "concatenate":
                return self.concatenate(given, shape, params["dimension"])
            case "stack":
                axis = params["axis"]
                others = [other for other in range(len(shape)) if other != axis]
                slab = (*shape[:axis], 1, *shape[axis + 1 :])
                return self.concatenate([part.placed(slab, others) for part in given], shape, axis)
            case "pad":
                return self.pad(given[0], given[1], shape, params["padding_config"])
            case "gather":
                return indexing.gather(self, given[0], given[1], shape, params)
            case "dot_general":
                return indexing.product(self, given[0], given[1], dtype, params)
            case "lapack":
                return self._lapack(given[0], params)
            case "random_wrap":
                low, high = (
                    given[0].sliced(-1, word, 1).permuted(range(len(shape))) for word in (0, 1)
                )
                return self.map("join_words", low, high, dtype=dtype)
            case "random_unwrap":
                keys = given[0].placed((*shape[:-1], 1), range(len(shape) - 1))
                words = [self.map("word", keys, dtype=dtype, params={"which": w}) for w in (0, 1)]
                return self.concatenate(words, shape, -1)
            case "unvmap_any":
                each = self.fold("or", given[0], range(len(given[0].shape)))
                self.write(Op("any_lane", [each], answer := self.fresh((), BOOL, False)))
                return answer
        raise Unsupported(name)

    def _lapack(self, vectors: View, params: Mapping[str, Any]) -> View:
        """LAPACK knows no lanes, so each lane's vectors move to plain memory and back."""
        shape, lanes = (*vectors.shape[:-1], params["size"]), self._lanes if vectors.varies else 1
        memory = self.fresh([lanes * math.prod(shape)], vectors.dtype, False).buffer
        plain = row_major(memory, shape).sliced(-1, 0, vectors.shape[-1])
        if lanes > 1:
            lane = View(Buffer(lanes, INDEX, True, "lane"), (), ())
            plain = plain.shifted([(lane, math.prod(shape))])
        self.copy(vectors, plain)
        self.write(Op("lapack", [View(memory, (), ())], View(memory, (), ()), params))
        return self.copied(plain)

    def _has_shared_divisor(self, step: ProgramStep) -> bool:
        """XLA then multiplies by its inverse, and a quotient on a threshold should round alike."""
        divisor, (result,) = self.views[step.inputs[1]], step.outputs
        spread = divisor.broadcast(result.aval.shape)
        is_broadcast = (result in self._differing and step.inputs[1] not in self._differing) or any(
            extent > 1 and not spread.changes_along(axis)
            for axis, extent in enumerate(spread.shape)
        )
        return divisor.buffer.kind == "number" or (is_broadcast and _XLA_INVERTS_BROADCASTS)

    def _claim(self, node: Node, result: Node, also_needed: Iterable[Node]) -> View | None:
        """Return the view of `node`, if this step may overwrite it with `result`."""
        view = self.views[node]
        buffer = view.buffer
        is_whole = view.size == buffer.size and view == whole(buffer, view.shape)
        if not (is_whole and buffer in self.owned and buffer.varies == self._varies(result)):
            return None
        later = (other for other, place in self._last_use.items() if place > self._place)
        needed = dict.fromkeys([*later, *also_needed])
        watchers = [n for n in needed if n in self.views and self.views[n].buffer is buffer]
        if sum(self.views[other].size for other in watchers) >= buffer.size:
            return None
        # A row that is read from a queue, and used after the queue has changed, moves out of it.
        for other in watchers:
            self.views[other] = self.copied(self.views[other])
        return view

    def _changeable(self, node: Node, result: Node, also_needed: Iterable[Node]) -> View:
        """Return a buffer that holds `node` and may be overwritten: its own, or else a copy."""
        if (view := self._claim(node, result, also_needed)) is None:
            self.copy(self.views[node], view := self._like(result))
        return view

    def _like(self, node: Node) -> View:
        return self.fresh(node.aval.shape, machine_type(node.aval.dtype), self._varies(node))

    def _inner(self, inputs: Sequence[Node], views: Sequence[View]) -> "Scope":
        return Scope(
            self._differing, self.views | dict(zip(inputs, views, strict=True)), self._lanes
        )

    def _assign(self, sources: list[View], targets: list[View], where: View | None) -> None:
        """Copy all at once, in the lanes that `where` marks."""
        pairs = [pair for pair in zip(sources, targets, strict=True) if pair[0] != pair[1]]
        changed = {target.buffer for _, target in pairs}
        safe = [self.copied(source) if source.buffer in changed else source for source, _ in pairs]
        for source, (_, target) in zip(safe, pairs, strict=True):
            if where is None:
                self.copy(source, target)
            else:
                self.write(Op("select_n", [where, target, source], target))

    def _loop(self, step: ProgramStep) -> list[View]:
        """Lanes that disagree go on together, and those that are done keep their carry."""
        test, body = step.parts
        carry = [
            self._changeable(node, result, step.reads[place + 1 :])
            for place, (node, result) in enumerate(zip(step.inputs, step.outputs, strict=True))
        ]
        testing, turn = self._inner(test.inputs, carry), self._inner(body.inputs, carry)
        goes_on = testing.copied(testing.run(test)[0])
        if not goes_on.varies:
            turn.owned.update(view.buffer for view in carry)
        turn._assign(turn.run(body), carry, goes_on if goes_on.varies else None)
        self.items.append(Repeat([*testing.items, Leave(goes_on), *turn.items], step.turns))
        return carry

    def _branches(self, step: ProgramStep) -> list[View]:
        """Each branch that any lane takes is run, and those lanes keep its results."""
        index = self.views[step.inputs[0]]
        last = len(step.parts) - 1
        cases = [("le", 0), *(("eq", case) for case in range(1, last)), ("ge", last)]
        tests = [self.map(how, index, number(n, index.dtype), dtype=BOOL) for how, n in cases]
        results: list[View] = []
        for place, result in enumerate(step.outputs):
            # A value that some branch passes through is changed in place by the others.
            passed = [
                part.outputs[place] for part in step.parts if part.outputs[place] in part.free
            ]
            view = self._claim(passed[0], result, ()) if passed and not index.varies else None
            results.append(self._like(result) if view is None or view in results else view)
        for part, test in zip(step.parts, tests if last else [number(True, BOOL)], strict=True):
            branch = self._inner([], [])
            branch.owned.update(view.buffer for view in results)
            branch._assign(branch.run(part), results, test if test.varies else None)
            self.items.append(If(test, branch.items))
        return results


def _effect_of(step: ProgramStep) -> str:
    inner = (one for part in step.parts for one in part.walk() if one.equation.effects)
    return next((one.name for one in inner if not one.parts), step.name)


def without_dead_work(items: list[Item]) -> list[Item]:
    """Drop the operations that no result depends on, such as an unused part of a loop's carry."""
    writers: dict[Buffer, list[Item]] = {}
    todo: list[Item] = []
    for item in walk(items):
        if isinstance(item, Op) and item.write.buffer.kind == "temporary":
            writers.setdefault(item.write.buffer, []).append(item)
        else:
            todo.append(item)
    for item in todo:  # grows
        for view in reads_of(item):
            todo += writers.pop(view.buffer, ())
    live = set(todo)

    def pruned(items: list[Item]) -> list[Item]:
        for item in items:
            if isinstance(item, If | Repeat):
                item.body = pruned(item.body)
        return [item for item in items if item in live]

    return pruned(items)
