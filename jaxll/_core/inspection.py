"""Tracing a user's code on its own, to find the mistakes that a run would hide."""

import itertools
from collections.abc import Callable, Hashable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._core.blame import first_users_file, naming_the_line, quoted
from jaxll._core.dataflow import Draw, Flow, Path, joined
from jaxll._core.leaves import freeze, thaw
from jaxll._core.purity import trace_purely
from jaxll._core.records import Round
from jaxll._core.streams import BLANK_STREAM

STREAM, KEY = "stream", "key"
"""The sources of a round's random numbers, and of the key that `init` is given and may keep."""
Draws = dict[Path, Draw]


class Traced:
    """The program of `function(subject, round, key, **arguments)`, and what its results depend on.

    The sources of a result are named after the inputs: `key`; the round's `stream`, `task` and
    `index`; and the arguments. A `state` counts as coming from the key.
    """

    def __init__(
        self, name: str, subject: PyTree, function: Callable[..., PyTree], **arguments: PyTree
    ) -> None:
        """`subject` holds the user's code, which must be pure. Errors call it `name`."""
        arguments |= {"subject": freeze(subject, shapes_only=True), "task": np.int32(0)}
        arguments |= {"index": np.int32(0), STREAM: BLANK_STREAM, KEY: BLANK_STREAM}
        self._inputs, rest = eqx.partition(
            arguments, lambda leaf: eqx.is_array(leaf) or isinstance(leaf, jax.ShapeDtypeStruct)
        )

        def call(inputs: dict[str, PyTree]) -> PyTree:
            own = eqx.combine(inputs, rest)
            round = Round(index=own.pop("index"), task=own.pop("task"), _stream=own.pop(STREAM))
            return function(thaw(own.pop("subject")), round, own.pop(KEY).key(0), **own)

        with naming_the_line(), jax.disable_jit(False):
            self._program, self.shapes = trace_purely(name, subject, call, self._inputs)
        self.follow()

    def follow(self, state: PyTree = None) -> PyTree:
        """Follow the program anew, and return its results with a `Value` for each array.

        `state` may give the values of that input. This sets `results`, `state` and `flow`.
        """
        values = []
        for name, argument in sorted(self._inputs.items()):
            source, count = KEY if name == "state" else name, len(jax.tree.leaves(argument))
            own = [joined((name, n)).fed_by(source) for n in range(count)]
            if name == "state":  # one of another structure is refused later, with its shapes
                own = self.state = (jax.tree.leaves(state) + own)[:count]
            values += own
        self.flow = Flow()
        results = self.flow.follow(self._program, values)
        self.results = jax.tree.unflatten(jax.tree.structure(self.shapes), results)
        return self.results

    def draws(self, source: str = STREAM, results: PyTree = None) -> Draws:
        """Return the draws from that source that reach these results, or else any result."""
        used = sources_of(self.results if results is None else results)
        draws = self.flow.draws.items()
        return {path: one for path, one in draws if path in used and source in one.address.sources}

    def repeats(self, draws: Draws) -> list[tuple[Draw, Draw]]:
        """Return the pairs of draws that read the same random bits, the earlier one first."""
        by_address: dict[int, list[Path]] = {}
        for path, draw in draws.items():
            by_address.setdefault(draw.address.number, []).append(path)
        pairs = (pair for alike in by_address.values() for pair in itertools.combinations(alike, 2))
        used = [(draws[a], draws[b]) for a, b in pairs if (a, b) not in self.flow.alternatives]
        # One function's value, gradient and Hessian must meet the same noise.
        return [(a, b) for a, b in used if a.derivatives == b.derivatives or line(a) != line(b)]

    def check_draws(self, name: str, draws: Draws) -> None:
        """Refuse a draw that repeats, unless `Round.again` asked for it."""
        check_loops(name, draws)
        for pair in self.repeats(draws):
            raise ValueError(
                f"{name} uses the same random numbers twice. Split round.key before each use, and "
                "give each round.fork, and each function that is passed the round through jit or "
                "lax, a label of its own. To repeat a draw on purpose, call round.again() for each "
                f"use{''.join(dict.fromkeys(map(line, pair)))}"
            )


def sources_of(*values: PyTree) -> frozenset[Hashable]:
    return joined("all", *jax.tree.leaves(values)).sources


def check_loops(name: str, draws: Draws) -> None:
    """Refuse a draw that repeats in a loop. No more is asked of a kept key, as is usual in JAX."""
    for draw in draws.values():
        if draw.repeats_in:
            raise ValueError(
                f"{name} makes the same draw throughout a {draw.repeats_in}, whose body is traced "
                "once. Draw from round.fork(i), with i counting its turns, or from a split key; or "
                "draw a whole array before it. To repeat a draw on purpose, call round.again() "
                f"inside it{line(draw)}"
            )


def line(draw: Draw) -> str:
    """Quote the user's line that made a draw, if the trace knows it."""
    frames = getattr(draw.site.source_info.traceback, "frames", [])
    inner = list(itertools.takewhile(lambda frame: frame.file_name != __file__, frames))
    file = first_users_file(frame.file_name for frame in inner)
    return next((quoted(f.file_name, f.line_num) for f in inner if f.file_name == file), "")
