"""Reading a traced function: what each result is computed from, and which draws it makes."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxll._core.scans import scan_layout
from jaxll._core.streams import AGAIN, DRAW

Fact = TypeVar("Fact")
Path = tuple[int, ...]
"""An operation's place in a program, through the operations that contain it."""


def propagate(
    program: Jaxpr | ClosedJaxpr,
    inputs: Sequence[Fact],
    of_constant: Callable[[object], Fact],
    of_results: Callable[[int, JaxprEqn, list[Fact]], list[Fact]],
) -> list[Fact]:
    """Carry facts about a program's inputs through its operations, and return its results'."""
    jaxpr = getattr(program, "jaxpr", program)
    constants = map(of_constant, getattr(program, "consts", jaxpr.constvars))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atoms: Sequence[object]) -> list[Fact]:
        return [of_constant(a.val) if isinstance(a, Literal) else known[a] for a in atoms]

    for place, equation in enumerate(jaxpr.eqns):
        results = of_results(place, equation, read(equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


@dataclasses.dataclass(frozen=True)
class Value:
    """What is known of an array without running anything."""

    number: int  # a hash of how it is computed; in a loop, in the first turn
    sources: frozenset[Hashable] = frozenset()  # names of inputs, and paths of draws and loops
    excused: int = 0  # the `vmap`s across which `Round.again` asked for the same draws

    def fed_by(self, *sources: Hashable) -> "Value":
        return Value(self.number, self.sources.union(sources), self.excused)


def joined(operation: Hashable, *operands: Value) -> Value:
    """Return the result of an operation. Without operands, that is an input of this name."""
    number = hash((operation, *(operand.number for operand in operands)))
    sources = frozenset[Hashable]().union(*(operand.sources for operand in operands))
    return Value(number, sources, max((operand.excused for operand in operands), default=0))


def _constant(constant: object) -> Value:
    is_small = (
        isinstance(constant, int | float | np.generic | np.ndarray) and np.size(constant) < 65
    )
    return joined(str(np.asarray(constant).tolist()) if is_small else id(constant))


class Draw(NamedTuple):
    address: Value  # equal numbers give the same random bits
    form: Hashable  # its kind and shape
    repeats_in: str | None  # a loop or `vmap` throughout which its address stays the same
    derivatives: int  # how often the code around it is differentiated
    site: JaxprEqn  # its traceback leads to the line that drew


@dataclasses.dataclass(frozen=True)
class Flow:
    """Follows values through a program, and notes its draws.

    An inner program is followed by a copy that knows what surrounds it, and shares the notes.
    """

    draws: dict[Path, Draw] = dataclasses.field(default_factory=dict)
    # Pairs of draws that a condition chooses between, so that only one is used.
    alternatives: set[tuple[Hashable, Hashable]] = dataclasses.field(default_factory=set)
    path: Path = ()
    loops: frozenset[Path] = frozenset()
    vmaps: int = 0
    derivatives: int = 0
    site: JaxprEqn | None = None  # the outermost `jit`, inside which tracebacks may be stale

    def follow(
        self, program: Jaxpr | ClosedJaxpr, inputs: Sequence[Value], *arm: int
    ) -> list[Value]:
        """`arm` tells the programs of one operation apart."""

        def results(place: int, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
            # Only the name stack remembers the transformations that an operation went through.
            scopes = str(equation.source_info.name_stack)
            return dataclasses.replace(
                self,
                path=(*self.path, *arm, place),
                vmaps=self.vmaps + scopes.count("vmap(") - _jacobians(equation, scopes),
                derivatives=self.derivatives + scopes.count("jvp("),
            )._results(equation, scopes, operands)

        return propagate(program, inputs, _constant, results)

    def _results(self, equation: JaxprEqn, scopes: str, operands: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        results = range(len(equation.outvars))
        if "transpose(" in scopes:
            # A gradient's backward pass rightly makes the draws of its forward pass again.
            return [joined((self.path, n), *operands) for n in results]
        if AGAIN in scopes:
            # From here on it counts as a new stream, also in each turn of a loop around it.
            excused = self.vmaps - _rank(equation.invars[0])
            return [Value(hash((AGAIN, self.path)), operands[0].sources | self.loops, excused)]
        if name in ("random_bits", "random_gamma") or (name == "jit" and DRAW in scopes):
            return [self._draw(equation, operands)]
        if name in ("random_wrap", "random_unwrap"):
            return operands  # a key and its words draw alike
        if name == "scan":
            shared, carried = scan_layout(equation)
            rows = [joined("row", one).fed_by(self.path) for one in operands[shared + carried :]]
            turn = self._loop(params["jaxpr"], operands[: shared + carried] + rows, shared, carried)
            return [joined((name, params["length"], n), turn[n]) for n in results]
        if name == "while":
            tested, shared = params["cond_nconsts"], params["body_nconsts"]
            turn = self._loop(params["body_jaxpr"], operands[tested:], shared, len(results))
            test = self.follow(params["cond_jaxpr"], operands[:tested] + turn, -1)
            return [joined((name, n), turn[n], *test) for n in results]
        if name == "cond":
            arms = [self.follow(arm, operands[1:], n) for n, arm in enumerate(params["branches"])]
            self._note_choice(operands[0], *(joined(name, *arm) for arm in arms))
            return [joined(name, operands[0], *cases) for cases in zip(*arms, strict=True)]
        if name == "select_n":
            self._note_choice(*operands)
        if name != "jit" or params["name"] != "threefry":
            for inner in jaxprs_in_params(params):
                if (len(inner.invars), len(inner.outvars)) == (len(operands), len(results)):
                    site = self.site or (equation if name == "jit" else None)
                    closed = params.get("jaxpr", params.get("call_jaxpr", inner))
                    return dataclasses.replace(self, site=site).follow(closed, operands)
            name += str(params)
        return [joined((name, n), *operands) for n in results]

    def _loop(
        self, body: ClosedJaxpr, inputs: list[Value], shared: int, carried: int
    ) -> list[Value]:
        """Return the results of a turn, once the sources of what is carried stop growing."""
        inside, before = dataclasses.replace(self, loops=self.loops | {self.path}), None
        while inputs != before:
            results, before = inside.follow(body, inputs), list(inputs)
            for place, result in enumerate(results[:carried], shared):
                if result.number != inputs[place].number:
                    inputs[place] = inputs[place].fed_by(self.path, *result.sources)
        # A loop of no turns returns what it was given.
        pairs = zip(results[:carried], inputs[shared:], strict=False)
        return [joined("turn", *pair) for pair in pairs] + results[carried:]

    def _draw(self, equation: JaxprEqn, operands: list[Value]) -> Value:
        # The address is a stream's two words and the round's index, or a JAX key.
        parts = 3 if equation.primitive.name == "jit" else 1
        address = joined("address", *operands[:parts])
        repeats_in = None if self.loops <= address.sources else "loop"
        if max(map(_rank, equation.invars[:parts])) + address.excused < self.vmaps:
            repeats_in = "vmap"
        form = equation.params.get("name"), str(equation.outvars[0].aval)
        site = self.site or equation
        self.draws[self.path] = Draw(address, form, repeats_in, self.derivatives, site)
        drawn = joined(form, *operands)
        return Value(drawn.number, drawn.sources | {self.path})

    def _note_choice(self, condition: Value, *cases: Value) -> None:
        drawn = [(case.sources - condition.sources) & self.draws.keys() for case in cases]
        for one, other in itertools.permutations(drawn, 2):
            self.alternatives.update(itertools.product(one - other, other - one))


def _jacobians(equation: JaxprEqn, scopes: str) -> int:
    """Count the `vmap`s around it that are a Jacobian's own, whose columns share their draws."""
    frames = getattr(equation.source_info.traceback, "frames", []) if "vmap(jvp(" in scopes else []
    calls = sum(frame.function_name.startswith("jacfwd.") for frame in frames)
    return min(calls, scopes.count("vmap(jvp("))


def _rank(atom: Literal | Var) -> int:
    return len(atom.aval.shape)  # type: ignore[attr-defined]
