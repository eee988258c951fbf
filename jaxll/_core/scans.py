"""Reading a traced `lax.scan`, whose parameters differ between versions of JAX."""

from typing import Any

from jax.extend.core import JaxprEqn


def scan_layout(equation: JaxprEqn) -> tuple[int, int]:
    """Return how many operands are constants and how many are carried; the rest have rows."""
    body = equation.params["jaxpr"]

    def count_unstacked(atoms: list[Any], inside: list[Any]) -> int:
        return sum(atom.aval.ndim == one.ndim for atom, one in zip(atoms, inside, strict=True))

    carried = count_unstacked(equation.outvars, body.out_avals)
    return count_unstacked(equation.invars, body.in_avals) - carried, carried
