"""`vmap` with the batch axis last in every intermediate value, not only in the results.

`jax.vmap` moves the batch axis to the front whenever it broadcasts. With lanes last, a sum over
experts is a few additions of contiguous rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from jaxll._backends.program import Node, Program, ProgramStep, flatten, varying
from jaxll._backends.xla import lane_rules

Values = dict[Node, Array]
Carry = list[Array]


def vmap_lanes(function: Callable[[Array], PyTree], labels: Array) -> PyTree:
    """`function(label)` for each label, stacked on the last axis. Not for differentiation."""
    scalar = jax.ShapeDtypeStruct((), labels.dtype)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(scalar)
    program = flatten(jaxpr)
    if program.makes_refs:
        # A ref cannot leave the `jax.vmap` of a single step.
        return jax.vmap(function, out_axes=-1)(labels)
    evaluator = Evaluator(len(labels), varying(program, program.inputs))
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluator.results(program, [labels]))


@dataclasses.dataclass(frozen=True)
class Evaluator:
    lanes: int
    batched: set[Node]
    is_on_accelerator: bool = False  # whose host would have to read the index of each branch

    def results(self, program: Program, inputs: Sequence[Array]) -> list[Array]:
        """A whole program's outputs, each with lanes."""
        values = dict(zip(program.inputs, inputs, strict=True))
        self.run(program, values)
        return self.read(values, program.outputs, None)

    def run(self, program: Program, values: Values) -> None:
        """Add the results of a program's steps to `values`."""
        for step in program.steps:
            values.update(zip(step.outputs, self.apply(step, values), strict=True))

    def read(self, values: Values, nodes: list[Node], like: list[Node] | None) -> list[Array]:
        """The nodes' values, with lanes where their counterparts have them; without any, all."""
        return [
            lane_rules.spread(value, False, node.aval.shape, self.lanes)
            if node not in self.batched and (like is None or like[place] in self.batched)
            else value
            for place, node in enumerate(nodes)
            for value in [self._value(values, node)]
        ]

    def apply(self, step: ProgramStep, values: Values) -> list[Array]:
        if step.parts:
            return self._branch(step, values) if step.name == "cond" else self._loop(step, values)
        operands = [self._value(values, node) for node in step.inputs]
        if self.batched.isdisjoint(step.outputs or step.inputs):
            return lane_rules.bind(step, *operands)
        flags = [node in self.batched for node in step.inputs]
        return lane_rules.apply(step, operands, flags, self.lanes)

    def _loop(self, loop: ProgramStep, values: Values) -> Carry:
        test, body = loop.parts

        def goes_on(carry: Carry) -> Array:
            return self._inside(test, values, carry, test.outputs)[0]

        def turn(carry: Carry) -> Carry:
            after = self._inside(body, values, carry, loop.outputs)
            if loop.decider not in self.batched:
                return after
            is_unfinished = goes_on(carry)
            return [_choose(is_unfinished, *pair) for pair in zip(carry, after, strict=True)]

        first = self.read(values, loop.inputs, loop.outputs)
        return lax.while_loop(lambda carry: jnp.any(goes_on(carry)), turn, first)

    def _branch(self, step: ProgramStep, values: Values) -> list[Array]:
        index = self._value(values, step.inputs[0])
        branches = [
            functools.partial(self._inside, part, values, [], step.outputs) for part in step.parts
        ]
        is_straight = not step.equation.effects and not any(
            inner.name in ("while", "scan") for part in step.parts for inner in part.walk()
        )
        if step.decider in self.batched or (self.is_on_accelerator and is_straight):
            cases = zip(*(branch() for branch in branches), strict=True)
            return [_choose(index, *column) for column in cases]
        return lax.switch(index, branches)

    def _inside(self, part: Program, around: Values, inputs: Carry, like: list[Node]) -> Carry:
        values = {node: value for node, value in around.items() if node.view is None}
        values.update(zip(part.inputs, inputs, strict=True))
        self.run(part, values)
        return self.read(values, part.outputs, like)

    def _value(self, values: Values, node: Node) -> Array:
        if node not in values and node.view is not None:
            (values[node],) = self.apply(node.view, values)
        return values.get(node, node.constant)  # type: ignore[arg-type]


def _choose(index: Array, *cases: Array) -> Array:
    """A case for each lane, or one for all."""
    return lax.select_n(jnp.broadcast_to(index, jnp.shape(cases[0])), *cases)
