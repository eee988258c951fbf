"""A traced function as nested lists of steps, each done once and as far out as it can be.

A loop's body reads the values around it directly. Repeated and unused steps are removed, and a step
that does not depend on a loop's carry goes before the loop.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxll._backends.bounds import Bounds, bounds_of, bounds_of_number, unchanged_operand

Rewrite = Callable[[JaxprEqn], ClosedJaxpr | None]
"""Gives a program that stands for an equation, or None."""

# Equinox's reductions over every batch axis. They keep the branch of an `error_if` a real branch.
ACROSS_LANES = frozenset({"unvmap_all", "unvmap_any", "unvmap_max"})
# Calls, each with the parameter that holds what it calls.
_INLINED = {
    **dict.fromkeys(["jit", "remat2", "checkpoint"], "jaxpr"),
    **dict.fromkeys(["custom_jvp_call", "custom_vjp_call", "closed_call"], "call_jaxpr"),
}
_VIEWS = ("broadcast_in_dim", "iota")


@dataclasses.dataclass(eq=False)
class Node:
    """A value of one run."""

    aval: ShapedArray
    constant: object = None
    # XLA computes a broadcast for free inside a kernel, so it is made wherever it is used.
    view: "ProgramStep | None" = None
    bounds: Bounds | None = None


@dataclasses.dataclass(eq=False)
class ProgramStep:
    equation: JaxprEqn
    inputs: list[Node]  # of a loop, its first carry; of a conditional, its index
    outputs: list[Node]
    parts: list["Program"]  # a loop's test and body, or a conditional's branches

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def decider(self) -> Node:
        """A loop's test, or a conditional's index."""
        return self.parts[0].outputs[0] if self.name == "while" else self.inputs[0]

    @property
    def turns(self) -> int | None:
        """The bound of a loop that counts up to a known number. It is a guess at its length."""
        limits = (step.inputs[1] for step in self.parts[0].steps if step.name == "lt")
        known = (limit.bounds for limit in limits if limit.aval.dtype == np.int32 and limit.bounds)
        return next((max(1, int(bounds[1])) for bounds in known), None)

    @property
    def reads(self) -> list[Node]:
        if not self.parts:
            return self.inputs
        return self.inputs + [node for part in self.parts for node in part.free]


@dataclasses.dataclass(eq=False)
class Program:
    inputs: list[Node]
    steps: list[ProgramStep]
    outputs: list[Node]

    @functools.cached_property
    def free(self) -> list[Node]:
        """What it reads from around it."""
        own = {*self.inputs, *(node for step in self.steps for node in step.outputs)}
        read = [node for step in self.steps for node in step.reads] + self.outputs
        return [node for node in dict.fromkeys(read) if node not in own]

    def walk(self) -> Iterator[ProgramStep]:
        """Every step, at any depth."""
        for step in self.steps:
            yield step
            for part in step.parts:
                yield from part.walk()

    @property
    def makes_refs(self) -> bool:
        """Whether a step creates a mutable array, as `jax.new_ref` does."""
        made = (node.aval for step in self.walk() for node in step.outputs)
        return any(isinstance(aval, jax.ref.AbstractRef) for aval in made)


def flatten(closed: ClosedJaxpr, rewrite: Rewrite = lambda _: None) -> Program:
    """Inline calls, dropping their derivative rules: the result is for evaluation only."""
    inputs = [Node(aval) for aval in closed.in_avals]
    return _Builder(rewrite).program(closed, inputs, inputs, is_branch=True)


def varying(program: Program, inputs: Iterable[Node]) -> set[Node]:
    """Return the values that differ between lanes if these do. The rest are computed once."""
    batched, count = set(inputs), -1
    steps = list(program.walk())
    while count < (count := len(batched)):
        for step in steps:
            if not step.parts:
                if step.name not in ACROSS_LANES and not batched.isdisjoint(step.inputs):
                    batched.update(step.outputs)
                continue
            columns = [step.outputs, *(part.outputs for part in step.parts)]
            if step.name == "while":
                test, body = step.parts
                columns = [step.outputs, test.inputs, body.inputs, step.inputs, body.outputs]
            for row in zip(*columns, strict=True):
                if step.decider in batched or not batched.isdisjoint(row):
                    batched.update(row[: 3 if step.name == "while" else 1])
    return batched


def pruned(steps: Sequence[ProgramStep], outputs: Sequence[Node]) -> list[ProgramStep]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if step.equation.effects or needed.intersection(step.outputs):
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1]


@dataclasses.dataclass
class _Scope:
    floor: int  # no step leaves a branch, which may never be taken
    steps: list[ProgramStep] = dataclasses.field(default_factory=list)
    known: dict[object, list[Node]] = dataclasses.field(default_factory=dict)


class _Builder:
    def __init__(self, rewrite: Rewrite) -> None:
        # A loop's body is read several times. This also keeps alive the equations named by `id`.
        self._rewrite = functools.cache(rewrite)
        names: dict[object, int] = {}
        self._operation = functools.cache(lambda e: names.setdefault(_operation(e), len(names)))
        self._scopes: list[_Scope] = []
        self._depths: dict[Node, int] = {}
        self._literals: dict[object, Node] = {}
        self._carries: dict[int, list[int | None]] = {}

    def program(
        self, closed: ClosedJaxpr, arguments: list[Node], inputs: list[Node], *, is_branch: bool
    ) -> Program:
        """`closed`, on `arguments` that are its own `inputs` or else nodes from around it."""
        depth = len(self._scopes)
        self._scopes.append(_Scope(depth if is_branch else self._scopes[-1].floor))
        self._depths |= dict.fromkeys(inputs, depth)
        outputs = self._inline(closed, arguments)
        return Program(inputs, pruned(self._scopes.pop().steps, outputs), outputs)

    def _inline(self, closed: ClosedJaxpr | Jaxpr, inputs: list[Node]) -> list[Node]:
        jaxpr: Any = getattr(closed, "jaxpr", closed)
        consts = getattr(closed, "consts", ())
        nodes = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, consts, strict=True):
            nodes[variable] = Node(variable.aval, value)

        def read(atom: Any) -> Node:
            return self._literal(atom) if isinstance(atom, Literal) else nodes[atom]

        for equation in jaxpr.eqns:
            operands, name = [read(atom) for atom in equation.invars], equation.primitive.name
            called = (
                equation.params[_INLINED[name]] if name in _INLINED else self._rewrite(equation)
            )
            if called is None:
                results = self._add(equation, operands)
            else:
                results = self._inline(called, operands)
            nodes.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _literal(self, literal: Any) -> Node:
        if literal.aval.shape:
            return Node(literal.aval, literal.val)
        if (name := (literal.aval, np.asarray(literal.val).tobytes())) not in self._literals:
            bounds = bounds_of_number(literal.val, literal.aval)
            self._literals[name] = Node(literal.aval, literal.val, bounds=bounds)
        return self._literals[name]

    def _add(self, equation: JaxprEqn, operands: list[Node]) -> list[Node]:
        name, params = equation.primitive.name, equation.params
        signature = (object() if equation.effects else self._operation(equation), *operands)
        for scope in self._scopes:
            if signature in scope.known:
                return scope.known[signature]
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        given, known = [node.aval for node in operands], [node.bounds for node in operands]
        if (same := unchanged_operand(name, known)) is not None and given[same] == avals[0]:
            return [operands[same]]
        step = ProgramStep(equation, operands, [Node(aval) for aval in avals], [])
        results = step.outputs
        # A loop that `jax.vmap` has batched tests an array, which `lax.while_loop` cannot rebuild.
        if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            step, results = self._loop(equation, operands)
        elif name == "cond" and not params.get("branches_platforms"):
            step.inputs, rest = operands[:1], operands[1:]
            step.parts = [self.program(b, rest, [], is_branch=True) for b in params["branches"]]
        elif len(results) == 1 and (bounds := bounds_of(name, known, given)):
            results[0].bounds = bounds
            if avals[0].dtype == bool and bounds == (1, 1):
                return [Node(avals[0], np.full(avals[0].shape, True), bounds=bounds)]
        depth = max([self._scopes[-1].floor, *(self._depths.get(node, 0) for node in step.reads)])
        depth = len(self._scopes) - 1 if equation.effects else depth
        self._scopes[depth].steps.append(step)
        self._scopes[depth].known[signature] = results
        self._depths |= dict.fromkeys(step.outputs, depth)
        if name in _VIEWS:
            step.outputs[0].view = step
        return results

    def _loop(self, equation: JaxprEqn, operands: list[Node]) -> tuple[ProgramStep, list[Node]]:
        """A loop that carries only what changes, and once what is always equal; and its results.

        A learner and a metric often keep the same sum. So suppose that no part of the carry
        changes and that parts which start equal stay equal, and take back what the body refutes.
        """
        params = equation.params
        middle = params["cond_nconsts"]
        end = middle + params["body_nconsts"]
        zeros: dict[ShapedArray, Node] = {}
        starts = [zeros.setdefault(n.aval, n) if n.bounds == (0, 0) else n for n in operands[end:]]
        # An outer loop's next attempt starts from what this one has learned.
        kinds = self._carries.get(id(equation)) or _first_guess(params["body_jaxpr"])
        while True:
            carry = _Carry(equation, starts, kinds)
            before, own = carry.fresh()
            arguments = operands[middle:end] + before
            body = self.program(params["body_jaxpr"], arguments, own, is_branch=False)
            kinds = self._carries[id(equation)] = carry.refined(before, body.outputs)
            if _Carry(equation, starts, kinds).places == carry.places:
                break
        body = Program(own, body.steps, carry.kept(body.outputs))
        before, own = carry.fresh()
        test = self.program(params["cond_jaxpr"], operands[:middle] + before, own, is_branch=False)
        results, own = carry.fresh()
        return ProgramStep(equation, carry.kept(starts), own, [test, body]), results


def _first_guess(body: ClosedJaxpr) -> list[int | None]:
    after = body.jaxpr.outvars
    before = body.jaxpr.invars[len(body.jaxpr.invars) - len(after) :]
    return [None if old is new else 0 for old, new in zip(before, after, strict=True)]


class _Carry:
    """A guess at a loop's carry: parts of one kind and start stay equal; those of none, fixed."""

    def __init__(self, loop: JaxprEqn, starts: list[Node], kinds: list[int | None]) -> None:
        self._starts, self._avals = starts, cast(list[ShapedArray], [v.aval for v in loop.outvars])
        firsts: dict[tuple[int, Node], int] = {}
        # For each part, the first that is equal to it.
        self.places = [
            None if kind is None else firsts.setdefault((kind, start), place)
            for place, (kind, start) in enumerate(zip(kinds, starts, strict=True))
        ]
        self._kept = list(firsts.values())

    def fresh(self) -> tuple[list[Node], list[Node]]:
        """A node for each part, and those of them that are new."""
        own = {place: Node(self._avals[place]) for place in self._kept}
        parts = zip(self.places, self._starts, strict=True)
        return [start if place is None else own[place] for place, start in parts], list(
            own.values()
        )

    def kept(self, nodes: list[Node]) -> list[Node]:
        return [nodes[place] for place in self._kept]

    def refined(self, before: list[Node], after: list[Node]) -> list[int | None]:
        turns = list(zip(before, after, strict=True))
        return [
            None if kind is None and old is new else turns.index((old, new))
            for kind, (old, new) in zip(self.places, turns, strict=True)
        ]


def _operation(equation: JaxprEqn) -> object:
    """Equal for equations that do the same to equal operands."""
    # The context holds settings that change results, such as `jax.threefry_partitionable`.
    operation = (equation.primitive, equation.ctx, tuple(equation.params.items()))
    try:
        hash(operation)
    except TypeError:
        return object()
    return operation
