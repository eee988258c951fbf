"""Tracing a user's code on its own, to find the mistakes that a run would hide."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr
from jaxtyping import PyTree

from jaxll._core.blame import first_users_file, naming_the_line, quoted
from jaxll._core.dataflow import Draw, Flow, Path, Value
from jaxll._core.leaves import is_built_in
from jaxll._core.purity import trace_purely
from jaxll._core.streams import Stream

STREAM, KEY = "stream", "key"
"""The sources of a round's random numbers, and of the key that `init` is given and may keep."""


def blank_stream() -> Stream:
    return Stream(*[jax.ShapeDtypeStruct((), jnp.uint32)] * 2)  # type: ignore[arg-type]


def _is_traced_part(leaf: object) -> bool:
    return eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)


@dataclasses.dataclass(frozen=True)
class Traced:
    """A function's program, whose inputs are the arrays in its keyword arguments."""

    program: ClosedJaxpr
    inputs: dict[str, PyTree]
    shapes: PyTree

    @classmethod
    def of(
        cls, function: Callable[..., PyTree], name: str, subject: object, /, **arguments: PyTree
    ) -> "Traced":
        """`subject` holds the user's code, which must be pure. Errors call it `name`."""
        inputs, rest = eqx.partition(arguments, _is_traced_part)
        shapes = []

        def trace() -> ClosedJaxpr:
            # A new function each time, or JAX would answer from its cache.
            afresh = jax.make_jaxpr(
                lambda own: function(**eqx.combine(own, rest)), return_shape=True
            )
            program, results = afresh(inputs)
            shapes.append(results)
            return program

        with naming_the_line(), jax.disable_jit(False):
            program = trace() if is_built_in(subject) else trace_purely(name, subject, trace)
        return cls(program, inputs, shapes[0])

    def follow(self, flow: Flow, **given: list[Value] | Iterable[Hashable]) -> PyTree:
        """A `Value` for each result. An argument is given sources, or a list of its values."""
        values: list[Value] = []
        for name, argument in sorted(self.inputs.items()):
            count, own = len(jax.tree.leaves(argument)), given.get(name, ())
            is_known = isinstance(own, list)
            values += own if is_known else [flow.value((name, n), *own) for n in range(count)]  # type: ignore[arg-type]
        results = flow.follow(self.program, values)
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)


def values_in(tree: PyTree) -> list[Value]:
    return jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Value))


def sources_of(tree: PyTree) -> frozenset[Hashable]:
    return frozenset().union(*(value.sources for value in values_in(tree)))


def used_draws(flow: Flow, results: PyTree, source: str = STREAM) -> dict[Path, Draw]:
    """The draws from that source that reach the results."""
    used = sources_of(results)
    return {p: draw for p, draw in flow.draws.items() if p in used and source in draw.sources}


def repeats(flow: Flow, draws: dict[Path, Draw]) -> list[tuple[Draw, Draw]]:
    """The pairs of draws that read the same random bits, the earlier one first."""
    by_address: dict[int, list[Path]] = {}
    for path, draw in draws.items():
        by_address.setdefault(draw.address, []).append(path)
    pairs = (pair for alike in by_address.values() for pair in itertools.combinations(alike, 2))
    used = [(draws[one], draws[two]) for one, two in pairs if (one, two) not in flow.alternatives]
    # One function's value, gradient and Hessian must meet the same noise.
    return [(a, b) for a, b in used if a.derivatives == b.derivatives or line_of(a) != line_of(b)]


def check_loops(name: str, draws: dict[Path, Draw]) -> None:
    """All that is asked of a kept key, since in JAX its second use is the way to repeat a draw."""
    for draw in draws.values():
        if draw.repeats_in:
            raise ValueError(
                f"{name} makes the same draw throughout a {draw.repeats_in}, whose body is traced "
                "once. Draw from round.fork(i), with i counting its turns, or from a split key; or "
                "draw a whole array before it. To repeat a draw on purpose, call round.again() "
                f"inside it{line_of(draw)}"
            )


def check_draws(name: str, flow: Flow, draws: dict[Path, Draw]) -> None:
    """Refuse a draw that repeats, unless `Round.again` asked for it."""
    check_loops(name, draws)
    for one, other in repeats(flow, draws):
        raise ValueError(
            f"{name} uses the same random numbers twice. Split round.key before each use, and give "
            "each round.fork, and each function that is passed the round through jit or lax, a "
            "label of its own. To repeat a draw on purpose, call round.again() for each use"
            + line_of(one, other)
        )


def line_of(*draws: Draw) -> str:
    """The user's lines that made these draws, where the trace knows them."""
    lines = []
    for draw in draws:
        stack = draw.site.source_info.traceback
        frames = getattr(stack, "frames", [])
        inner = list(itertools.takewhile(lambda frame: frame.file_name != __file__, frames))
        file = first_users_file(frame.file_name for frame in inner)
        lines += [quoted(f.file_name, f.line_num) for f in inner if f.file_name == file][:1]
    return "".join(dict.fromkeys(lines))
