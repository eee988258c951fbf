"""Arguments that are declared once each: a dataclass field with its default and its check.

Equinox writes the constructor from the fields, and `Checked` runs each check on assignment.
"""

from collections.abc import Callable
from dataclasses import MISSING
from typing import Any

import equinox as eqx
import numpy as np

from jaxll._core.checks import Numbers, as_prior, is_traced

Check = Callable[..., object]  # from an argument's name and value to the value that is kept
OptionalArray = Numbers | Any | None
"""A field that holds an array or None. `Any` lets a caller's type checker accept a list too."""


class Checked(eqx.Module):
    """A module whose fields may be declared with `argument`."""

    # Equinox's converters run only after a subclass's whole `__init__`, which would read unchecked
    # values. They also take the place of the fields' types in the signature.
    def __setattr__(self, name: str, value: object) -> None:
        field = self.__dataclass_fields__.get(name)
        check = field and field.metadata.get("check")
        super().__setattr__(name, check(name, value) if check else value)


def argument(
    check: Check, default: object = MISSING, static: bool = False, **options: object
) -> Any:
    """A field of a `Checked` that holds `check(its name, value, **options)`.

    None passes unchecked if it is the default. `static` is for what sets a shape or selects code.
    """

    def checked(name: str, value: object) -> object:
        if static and is_traced(value):
            raise ValueError(f"{name} sets a shape or selects code, so it cannot be traced")
        return None if value is None and default is None else check(name, value, **options)

    return eqx.field(default=default, static=static, metadata={"check": checked})


def argument_or(make: Callable[[], object], check: Check) -> Any:
    """A field whose default is None, which stands for what `make` returns."""

    def checked(name: str, value: object) -> object:
        return make() if value is None else check(name, value)

    return eqx.field(default=None, metadata={"check": checked})


def prior_argument() -> Any:
    """A field for `[M]` probabilities, which is None for uniform ones."""
    return argument(lambda name, value: as_prior(value, name), None)


def flag_argument(default: bool) -> Any:
    """A field that is true or false, and selects code."""
    return argument(lambda name, value: bool(value), default, static=True)


def as_several(name: str, values: Any, each: Check, kind: str, **options: object) -> tuple:
    """Return the values of a list of this `kind` of thing, as `each` checks them."""
    if not np.iterable(values) or not (listed := list(values)):
        raise ValueError(f"{name} must be a list of at least one {kind}, got {values!r}")
    return tuple(each(f"{name}[{i}]", one, **options) for i, one in enumerate(listed))


def check_length(name: str, values: Numbers | None, count: int, things: str = "experts") -> None:
    """Refuse an array that has neither one number for all nor an entry for each."""
    if values is not None and values.shape[:1] not in ((), (count,)):
        raise ValueError(f"{name} has {len(values)} entries, but there are {count} {things}")
