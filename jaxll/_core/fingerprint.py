"""Hash a traced program, so that two traces can be compared without running either.

Tracing runs the user's code, so a trace holds every number that the code reads, whether from a
class attribute, a closure, a global or a jitted helper.
"""

import dataclasses
import hashlib
import re
import weakref
from collections.abc import Callable, Hashable

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import PyTree

from jaxll._core.describe import digest, to_numpy

# A function's name changes no result. Derivative and batching rules are new objects in each trace,
# and the user's own `grad` or `vmap` has applied them by the time that the trace is made.
_IGNORED = {"name", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Within a process, equal only for programs with the same operations and constants."""

    digest: str  # the same in every process
    # What the digest knows only by name, such as a callback.
    objects: tuple[Hashable, ...] = dataclasses.field(hash=False, repr=False)
    calls_python: bool  # then its results may change although its digest does not


# A jitted helper's jaxpr recurs in every trace that calls it, and is walked once.
_WALKED = weakref.WeakKeyDictionary[Jaxpr, Fingerprint]()


def trace_afresh(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[ClosedJaxpr, PyTree]:
    """Return a jaxpr and its results' shapes, never from JAX's cache: a global may have changed."""
    return jax.make_jaxpr(lambda *own: function(*own), return_shape=True)(*arguments)


def fingerprint(*program: object) -> Fingerprint:
    """Hash jaxprs, arrays and plain values, alone or in tuples and lists."""
    walker = _Walker()
    return walker.finish(walker.text(program))


class _Walker:
    def __init__(self) -> None:
        self.objects: dict[Hashable, str] = {}
        self.printed: list[Hashable] = []
        self.calls_python = False

    def finish(self, text: str) -> Fingerprint:
        whole = hashlib.sha256(text.encode()).hexdigest()[:32]
        return Fingerprint(whole, (*self.objects, *self.printed), self.calls_python)

    def text(self, value: object) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self.text, value))})"
        if isinstance(value, Jaxpr | ClosedJaxpr):
            jaxpr = value if isinstance(value, Jaxpr) else value.jaxpr
            if (inner := _WALKED.get(jaxpr)) is None:
                inner = _WALKED[jaxpr] = _Walker().walk(jaxpr)
            self.calls_python |= inner.calls_python
            return self._object(inner) + "".join(map(self._array, getattr(value, "consts", ())))
        is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
        return self._array(value) if is_array else self._object(value)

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

    def walk(self, jaxpr: Jaxpr) -> Fingerprint:
        # Variables are numbered as they are defined, since their own names differ between traces.
        places = {variable: n for n, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def name(atom: object) -> str:
            if isinstance(atom, Literal):
                return self._object(atom.aval) + self._array(atom.val)
            return str(places[atom])  # type: ignore[index]

        lines = [self._object(variable.aval) for variable in places]
        for equation in jaxpr.eqns:
            params = sorted(item for item in equation.params.items() if item[0] not in _IGNORED)
            operands = ",".join(map(name, equation.invars))
            if equation.primitive.name in ("debug_print", "debug_callback"):
                # It changes no result, but a compiled program must print what is asked now.
                self.printed.append((len(lines), fingerprint(params, operands)))
                continue
            # A callback changes no result if it returns nothing, or only raises for `error_if`.
            if (callback := equation.params.get("callback")) and equation.outvars:
                module = getattr(getattr(callback, "callback_func", None), "__module__", None)
                self.calls_python |= module != "equinox._errors"
            lines.append(self.text((equation.primitive, equation.ctx, params, operands)))
            for variable in equation.outvars:
                places.setdefault(variable, len(places))
        return self.finish(";".join([*lines, "return", *map(name, jaxpr.outvars)]))
