"""Hash a traced program, so that two traces can be compared without running either.

Tracing runs the user's code, so a trace holds every number that the code reads, whether from a
class attribute, a closure, a global or a jitted helper.
"""

import hashlib
import re
from collections.abc import Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxll._core.describe import digest, to_numpy

# A function's name changes no result. Derivative and batching rules are new objects in each trace,
# and the user's own `grad` or `vmap` has applied them by the time that the trace is made.
_IGNORED = {"name", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Fingerprint(NamedTuple):
    """Within a process, equal only for programs with the same operations and constants."""

    digest: str  # the same in every process
    objects: tuple[Hashable, ...]  # what the digest knows only by name, such as a callback
    calls_python: bool  # then its results may change although its digest does not


def fingerprint(*program: object) -> Fingerprint:
    """Of jaxprs, arrays and plain values, alone or in tuples and lists."""
    walker = _Walker()
    whole = walker.digest(program)
    return Fingerprint(whole, (*walker.objects, *walker.printed), walker.calls_python)


class _Walker:
    def __init__(self) -> None:
        self.objects: dict[Hashable, str] = {}
        self.printed: list[Hashable] = []
        self.calls_python = False
        # A jitted helper's jaxpr recurs at each call, and is walked once.
        self._jaxprs: dict[int, str] = {}

    def digest(self, value: object) -> str:
        return hashlib.sha256(self._text(value).encode()).hexdigest()[:32]

    def _text(self, value: object) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._text, value))})"
        if isinstance(value, Jaxpr | ClosedJaxpr):
            if id(value) not in self._jaxprs:
                operations = self._operations(value if isinstance(value, Jaxpr) else value.jaxpr)
                constants = [self._array(one) for one in getattr(value, "consts", ())]
                self._jaxprs[id(value)] = self.digest(";".join(operations + constants))
            return self._jaxprs[id(value)]
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        return self._object(value)

    def _array(self, value: object) -> str:
        if isinstance(value, jax.core.Tracer):
            return self._object(object())  # its value is unknown, so it equals nothing
        array = to_numpy(value)
        return f"{array.dtype}{array.shape}{digest(array.tobytes())}"

    def _object(self, value: object) -> str:
        try:
            number = self.objects.get(value)
        except TypeError:  # it cannot be hashed, so in this process it equals nothing
            return self._object(object()) + _ADDRESS.sub("", repr(value))
        if number is None:
            number = self.objects[value] = f"{len(self.objects)}:{_ADDRESS.sub('', repr(value))}"
        return number

    def _operations(self, jaxpr: Jaxpr) -> list[str]:
        # Variables are numbered as they are defined, since their own names differ between traces.
        places = {variable: n for n, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def name(atom: object) -> str:
            if isinstance(atom, Literal):
                return self._object(atom.aval) + self._array(atom.val)
            return str(places[atom])  # type: ignore[index]

        lines = [self._object(variable.aval) for variable in places]
        for equation in jaxpr.eqns:
            if equation.primitive.name in ("debug_print", "debug_callback"):
                # It changes no result, but a compiled program must print what is asked now.
                shown = fingerprint(sorted(equation.params.items()), [*map(name, equation.invars)])
                self.printed.append((len(self._jaxprs), len(lines), shown))
                continue
            lines.append(f"{self._operation(equation)}({','.join(map(name, equation.invars))})")
            for variable in equation.outvars:
                places.setdefault(variable, len(places))
        return [*lines, "return", *map(name, jaxpr.outvars)]

    def _operation(self, equation: JaxprEqn) -> str:
        # A callback cannot change a result if it returns nothing, or only raises for `error_if`.
        if (callback := equation.params.get("callback")) and equation.outvars:
            module = getattr(getattr(callback, "callback_func", None), "__module__", None)
            self.calls_python |= module != "equinox._errors"
        params = sorted(item for item in equation.params.items() if item[0] not in _IGNORED)
        return self._text((equation.primitive, equation.ctx, params))
