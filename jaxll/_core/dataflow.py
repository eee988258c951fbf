"""Reading a traced function: what each result is computed from, and which draws it makes."""

import dataclasses
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxll._core.scans import scan_layout
from jaxll._core.streams import AGAIN, DRAW

Path = tuple[int, ...]
"""An operation's place in a program, through the operations that contain it."""


class Value(NamedTuple):
    """What is known of an array without running anything."""

    number: int  # equal numbers mean equal arrays; in a loop, in its first turn
    sources: frozenset[Hashable] = frozenset()  # names of inputs, and paths of draws and loops
    excused: int = 0  # the `vmap`s across which `Round.again` asked for the same draws


class Draw(NamedTuple):
    address: int  # equal addresses give the same random bits
    form: Hashable  # its kind and shape
    sources: frozenset[Hashable]  # of its address
    repeats_in: str | None  # a loop or `vmap` throughout which its address stays the same
    derivatives: int  # how often the code around it is differentiated
    site: JaxprEqn  # its traceback leads to the line that drew


class _Context(NamedTuple):
    path: Path = ()
    loops: frozenset[Path] = frozenset()
    vmaps: int = 0
    derivatives: int = 0
    site: JaxprEqn | None = None  # the outermost `jit`, inside which tracebacks may be stale


@dataclasses.dataclass
class Flow:
    """Follows values through programs, and notes their draws."""

    draws: dict[Path, Draw] = dataclasses.field(default_factory=dict)
    # Pairs of draws that a condition chooses between, so that only one is used.
    alternatives: set[tuple[Hashable, Hashable]] = dataclasses.field(default_factory=set)
    _numbers: dict[Hashable, int] = dataclasses.field(default_factory=dict)

    def value(self, name: Hashable, *sources: Hashable) -> Value:
        """The same name gives the same number."""
        return Value(self._numbers.setdefault(name, len(self._numbers)), frozenset(sources))

    def follow(
        self, program: Jaxpr | ClosedJaxpr, inputs: Sequence[Value], outer: _Context | None = None
    ) -> list[Value]:
        outer, jaxpr = outer or _Context(), getattr(program, "jaxpr", program)
        constants = map(self._constant, getattr(program, "consts", jaxpr.constvars))
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atoms: Sequence[object]) -> list[Value]:
            return [self._constant(a.val) if isinstance(a, Literal) else known[a] for a in atoms]

        for place, equation in enumerate(jaxpr.eqns):
            context = outer._replace(
                path=(*outer.path, place),
                vmaps=outer.vmaps + _vmaps(equation),
                derivatives=outer.derivatives + str(equation.source_info.name_stack).count("jvp("),
            )
            results = self._results(equation, read(equation.invars), context)
            known.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _constant(self, constant: object) -> Value:
        if isinstance(constant, int | float | np.generic | np.ndarray) and np.size(constant) <= 64:
            return self.value(("constant", str(np.asarray(constant).tolist())))
        return self.value(("object", id(constant)))

    def _join(self, name: Hashable, operands: Sequence[Value]) -> Value:
        number = self.value((name, *(operand.number for operand in operands))).number
        sources = frozenset().union(*(operand.sources for operand in operands))
        return Value(number, sources, max((operand.excused for operand in operands), default=0))

    def _results(self, equation: JaxprEqn, operands: list[Value], context: _Context) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        scopes, results = str(equation.source_info.name_stack), range(len(equation.outvars))
        if "transpose(" in scopes:
            # A gradient's backward pass rightly makes the draws of its forward pass again.
            return [self._join((context.path, n), operands) for n in results]
        if AGAIN in scopes:
            # From here on it counts as a new stream, also in each turn of a loop around it.
            fresh = self.value((AGAIN, context.path), *operands[0].sources, *context.loops)
            return [fresh._replace(excused=context.vmaps - _rank(equation.invars[0]))]
        if name in ("random_bits", "random_gamma") or (name == "jit" and DRAW in scopes):
            self._note_draw(equation, operands, context)
            drawn = self._join(self.draws[context.path].form, operands)
            return [Value(drawn.number, drawn.sources | {context.path})]
        if name in ("random_wrap", "random_unwrap"):
            return operands  # a key and its words draw alike
        if name == "scan":
            shared, carried = scan_layout(equation)
            rows = [self._join("row", [operand]) for operand in operands[shared + carried :]]
            inputs = operands[: shared + carried] + rows
            turn = self._loop(params["jaxpr"], inputs, shared, carried, context)
            return [self._join((name, params["length"], n), [turn[n]]) for n in results]
        if name == "while":
            tested, shared = params["cond_nconsts"], params["body_nconsts"]
            turn = self._loop(
                params["body_jaxpr"], operands[tested:], shared, len(results), context
            )
            last = context._replace(path=(*context.path, -1))
            test = self.follow(params["cond_jaxpr"], operands[:tested] + turn, last)
            return [self._join((name, n), [turn[n], *test]) for n in results]
        if name == "cond":
            branches = [
                self.follow(branch, operands[1:], context._replace(path=(*context.path, n)))
                for n, branch in enumerate(params["branches"])
            ]
            self._note_choice(operands[0], [self._join(name, branch) for branch in branches])
            return [
                self._join(name, [operands[0], *cases]) for cases in zip(*branches, strict=True)
            ]
        if name == "select_n":
            self._note_choice(operands[0], operands[1:])
        if name != "jit" or params["name"] != "threefry":
            for inner in jaxprs_in_params(params):
                if (len(inner.invars), len(inner.outvars)) == (len(operands), len(results)):
                    site = context.site or (equation if name == "jit" else None)
                    closed = params.get("jaxpr", params.get("call_jaxpr", inner))
                    return self.follow(closed, operands, context._replace(site=site))
            name += str(params)
        return [self._join((name, n), operands) for n in results]

    def _loop(
        self, body: ClosedJaxpr, inputs: list[Value], shared: int, carried: int, context: _Context
    ) -> list[Value]:
        """The results of a turn, once the sources of what is carried have stopped growing."""
        context = context._replace(loops=context.loops | {context.path})
        inputs = inputs[: shared + carried] + [
            row._replace(sources=row.sources | {context.path}) for row in inputs[shared + carried :]
        ]
        while True:
            results, before = self.follow(body, inputs, context), list(inputs)
            for place, result in enumerate(results[:carried], shared):
                if result.number != inputs[place].number:
                    sources = inputs[place].sources | result.sources | {context.path}
                    inputs[place] = inputs[place]._replace(sources=sources)
            if inputs == before:
                # A loop of no turns returns what it was given.
                pairs = zip(results[:carried], inputs[shared:], strict=False)
                return [self._join("turn", pair) for pair in pairs] + results[carried:]

    def _note_draw(self, equation: JaxprEqn, operands: list[Value], context: _Context) -> None:
        # A stream's two words and the round's index, or a JAX key.
        parts = 3 if equation.primitive.name == "jit" else 1
        address = self._join("address", operands[:parts])
        varies_over = max(map(_rank, equation.invars[:parts])) + address.excused
        repeats_in = "loop" if not context.loops <= address.sources else None
        self.draws[context.path] = Draw(
            address=address.number,
            form=(equation.params.get("name"), str(equation.outvars[0].aval)),
            sources=address.sources,
            repeats_in="vmap" if varies_over < context.vmaps else repeats_in,
            derivatives=context.derivatives,
            site=context.site or equation,
        )

    def _note_choice(self, condition: Value, cases: Sequence[Value]) -> None:
        drawn = [(case.sources - condition.sources) & self.draws.keys() for case in cases]
        for one, other in itertools.permutations(drawn, 2):
            self.alternatives.update(itertools.product(one - other, other - one))


def _vmaps(equation: JaxprEqn) -> int:
    """Those around it, which only the name stack remembers. A Jacobian's own is not counted."""
    scopes = str(equation.source_info.name_stack)
    frames = getattr(equation.source_info.traceback, "frames", []) if "vmap(jvp(" in scopes else []
    jacobians = sum(frame.function_name.startswith("jacfwd.") for frame in frames)
    return scopes.count("vmap(") - min(jacobians, scopes.count("vmap(jvp("))


def _rank(atom: Literal | Var) -> int:
    return len(atom.aval.shape)  # type: ignore[attr-defined]
