"""Hash a traced program, so that two traces can be compared without running either.

Tracing runs the user's code, so a trace holds every number that the code reads, whether from a
class attribute, a closure, a global or a jitted helper.
"""

import dataclasses
import re
import weakref
from collections.abc import Callable, Hashable, Sequence

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var
from jaxtyping import PyTree

from jaxll._core.describe import digest, to_numpy

# A function's name changes no result. Derivative and batching rules are new objects in each trace,
# and the user's own `grad` or `vmap` has applied them by the time that the trace is made.
_IGNORED = {"name", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule"}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")

Contents = list[tuple[np.ndarray, bytes]]
"""Arrays, each with the bytes that it had when it was hashed."""


@dataclasses.dataclass(frozen=True, repr=False)
class Fingerprint:
    """Within a process, equal only for programs with the same operations and constants.

    JAX holds a NumPy array without copying it. If the user changes one in place, whatever was
    cached for the program has changed too, so its fingerprint then equals no other.
    """

    digest: str  # the same in every process
    calls_python: bool  # then its results may change although its digest does not
    objects: list[object]  # what the digest knows only by name, such as a callback
    arrays: Contents

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Fingerprint)
            and (self.digest, self.objects) == (other.digest, other.objects)
            and all(array.tobytes() == held for array, held in self.arrays + other.arrays)
        )


def trace_afresh(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[ClosedJaxpr, PyTree]:
    """Return a jaxpr and its results' shapes, never from JAX's cache: a global may have changed."""
    return jax.make_jaxpr(lambda *own: function(*own), return_shape=True)(*arguments)


def fingerprint(*program: object) -> Fingerprint:
    """Hash jaxprs, arrays and plain values, alone or in tuples and lists."""
    return _Outline(program).filled({}, [])


class _Outline:
    """A program's text, with a gap for each array and each inner jaxpr.

    A jaxpr's operations never change, so its outline is kept. Its numbers may, so they fill the
    gaps anew for each fingerprint.
    """

    def __init__(self, program: object) -> None:
        self.gaps: list[Jaxpr | np.ndarray] = []
        self.objects: dict[Hashable, str] = {}
        self.printed: list[Hashable] = []
        self.calls_python = False
        text = self._operations(program) if isinstance(program, Jaxpr) else self._text(program)
        self.digest = digest(text.encode())

    def filled(self, done: dict[Jaxpr, Fingerprint], arrays: Contents) -> Fingerprint:
        """Fill the gaps. `done` and `arrays` gather the jaxprs and arrays of the whole program."""
        parts, calls_python = [self.digest.encode()], self.calls_python
        objects: list[object] = [*self.objects, *self.printed]
        for gap in self.gaps:
            if isinstance(gap, np.ndarray):
                parts.append(gap.tobytes())
                arrays.append((gap, parts[-1]))
                continue
            if gap not in done:
                outline = _OUTLINES.get(gap) or _OUTLINES.setdefault(gap, _Outline(gap))
                done[gap] = outline.filled(done, arrays)
            parts.append(done[gap].digest.encode())
            objects.append(done[gap].objects)
            calls_python |= done[gap].calls_python
        return Fingerprint(digest(*parts), calls_python, objects, arrays)

    def _text(self, value: object) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._text, value))})"
        if isinstance(value, Jaxpr | ClosedJaxpr):
            self.gaps.append(value if isinstance(value, Jaxpr) else value.jaxpr)
            return "jaxpr" + "".join(map(self._array, getattr(value, "consts", ())))
        if isinstance(value, Literal):
            return self._object(value.aval) + self._array(value.val)
        is_array = isinstance(value, np.ndarray | np.generic | jax.Array)
        return self._array(value) if is_array else self._object(value)

    def _array(self, value: object) -> str:
        if isinstance(value, jax.core.Tracer):
            return self._object(object())  # its value is unknown, so it equals nothing
        self.gaps.append(array := to_numpy(value))
        return f"{array.dtype}{array.shape}"

    def _object(self, value: object) -> str:
        try:
            number = self.objects.get(value)
        except TypeError:  # it cannot be hashed, so in this process it equals nothing
            return self._object(object()) + _ADDRESS.sub("", repr(value))
        if number is None:
            number = self.objects[value] = f"{len(self.objects)}:{_ADDRESS.sub('', repr(value))}"
        return number

    def _operations(self, jaxpr: Jaxpr) -> str:
        # Variables are numbered as they are defined, since their own names differ between traces.
        places = {variable: n for n, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def named(atoms: Sequence[Literal | Var]) -> list[object]:
            return [atom if isinstance(atom, Literal) else places[atom] for atom in atoms]

        lines = [self._object(variable.aval) for variable in places]
        for equation in jaxpr.eqns:
            params = sorted(item for item in equation.params.items() if item[0] not in _IGNORED)
            operation = equation.primitive, equation.ctx, params, named(equation.invars)
            if equation.primitive.name in ("debug_print", "debug_callback"):
                # It changes no result, but a compiled program must print what is asked now.
                self.printed.append((len(lines), fingerprint(operation)))
                continue
            # A callback changes no result if it returns nothing, or only raises for `error_if`.
            if (callback := equation.params.get("callback")) and equation.outvars:
                module = getattr(getattr(callback, "callback_func", None), "__module__", None)
                self.calls_python |= module != "equinox._errors"
            lines.append(self._text(operation))
            for variable in equation.outvars:
                places.setdefault(variable, len(places))
        return ";".join([*lines, "return", self._text(named(jaxpr.outvars))])


# A jitted helper's jaxpr recurs in every trace that calls it.
_OUTLINES = weakref.WeakKeyDictionary[Jaxpr, _Outline]()
