"""Decide whether stored numbers come from the computation that is asked for now.

Checkpoints, shards, live states and combiners all ask `difference`. Nothing here runs a learner:
a sample of seeds or rounds cannot show that two programs agree.

To correct the numbers of a built-in class, give it a class attribute `_revision = 1`, or raise the
one that it has. Make that a property if the correction affects only some arguments.
"""

import dataclasses
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from jaxll._core.describe import describe, first_difference, updated
from jaxll._core.fingerprint import Fingerprint, fingerprint
from jaxll._core.leaves import freeze, is_built_in, parts_of

BUILT_IN = "built-in"
"""The fingerprint of a computation without code of the user's."""
UNKNOWN = "unknown"
"""That of the user's code in a file that holds no fingerprint. It equals nothing."""

_CALLBACK = "callback:"
_VOUCH = "if it computes the same, pass same_code=True (or --same-code)"
CODE_DIFFERS = (
    "your code, or a number that it reads, differs as JAX traces it, as it also may after an "
    f"upgrade of JAX or jaxll; {_VOUCH}"
)


class Identity(NamedTuple):
    """All that decides a computation's numbers, as JSON: store `_asdict()`."""

    config: dict[str, Any]  # classes and arguments, by the argument's name
    revisions: dict[str, int]  # by class, for the built-ins that have been corrected
    fingerprint: str

    def up_to_date(self, classes: Mapping[str, type]) -> "Identity":
        """A stored identity, with the fields that these classes have today."""
        return self._replace(config=updated(self.config, classes))


def identify(arguments: Mapping[str, PyTree], trace: Callable[[], object]) -> Identity:
    """`trace` returns jaxprs of all the code in `arguments`. Built-ins alone need no trace."""
    code = BUILT_IN
    if not is_built_in(dict(arguments)):
        code = code_fingerprint(fingerprint(trace()), numbers_in(dict(arguments)))
    return Identity(describe(arguments), revisions_in(arguments), code)


def revisions_in(tree: PyTree) -> dict[str, int]:
    revisions: dict[str, int] = {}
    for part in filter(dataclasses.is_dataclass, parts_of(tree)):
        if isinstance(revision := getattr(part, "_revision", 0), int) and revision:
            name = type(part).__name__
            revisions[name] = max(revision, revisions.get(name, 0))
    return revisions


def numbers_in(tree: PyTree) -> str:
    """Hash the leaves, which a trace takes as arguments and a config may not reach."""
    return fingerprint(jax.tree.leaves(freeze(tree))).digest


def code_fingerprint(trace: Fingerprint, numbers: str, call: str | None = None) -> str:
    """No trace sees into a callback, so code that has one equals itself only within one `call`."""
    if trace.calls_python:
        return _CALLBACK + fingerprint(trace.digest, numbers, call or uuid.uuid4().hex).digest
    return fingerprint(trace.digest, numbers).digest


def difference(stored: Identity, current: Identity, *, same_code: bool = False) -> str | None:
    """Say why stored numbers do not hold for `current`, as a clause; None if they do.

    With `same_code` the user vouches for their own code. That overrules no argument or revision.
    """
    if change := first_difference(stored.config, current.config):
        return f"its {change}"
    for name in sorted(stored.revisions.keys() | current.revisions.keys()):
        if stored.revisions.get(name, 0) != current.revisions.get(name, 0):
            return f"jaxll has corrected {name} between the two"
    if same_code or stored.fingerprint == current.fingerprint != UNKNOWN:
        return None
    if UNKNOWN in (stored.fingerprint, current.fingerprint):
        return f"an earlier jaxll stored nothing to compare your code with; {_VOUCH}"
    if all(one.fingerprint.startswith(_CALLBACK) for one in (stored, current)):
        return f"your code calls back into Python, and so cannot be compared; {_VOUCH}"
    return CODE_DIFFERS
