"""A learner's arguments, each declared once: a dataclass field with its default and its check.

Equinox writes the constructor from the fields, and then runs each one's check as its converter.
"""

from collections.abc import Callable
from dataclasses import MISSING
from typing import Any

import equinox as eqx

from jaxll._core.checks import Numbers, as_prior, is_traced
from jaxll._core.learner import Learner, as_learner

OptionalArray = Numbers | Any | None
"""A field that holds an array or None. `Any` lets a caller's type checker accept a list too."""


def argument(
    check: Callable[..., object], default: object = MISSING, static: bool = False, **options: object
) -> Any:
    """A field that holds `check(its name, value, **options)`, or None if that is its default.

    `static` is for a field that sets a shape or selects code.
    """

    def convert(value: object) -> object:
        if static and is_traced(value):
            raise ValueError(f"{field.name} sets a shape or selects code, so it cannot be traced")
        return None if value is None and default is None else check(field.name, value, **options)

    field = eqx.field(default=default, static=static, converter=convert)
    return field


def prior_argument() -> Any:
    """A field for `[M]` probabilities, which is None for uniform ones."""
    return eqx.field(default=None, converter=as_prior)


def learner_argument(default: Callable[[], Learner] | None = None) -> Any:
    """A field for a learner. With a `default`, None stands for the learner that it makes."""

    # The constructor shows this annotation, from which experiment files know what it takes.
    def convert(value: Learner) -> Learner:
        return default() if default and value is None else as_learner(field.name, value)

    field = eqx.field(default=None if default else MISSING, converter=convert)
    return field


def check_length(name: str, values: Numbers | None, count: int, things: str = "experts") -> None:
    """Refuse an array that has neither one number for all nor an entry for each."""
    if values is not None and values.shape[:1] not in ((), (count,)):
        raise ValueError(f"{name} has {len(values)} entries, but there are {count} {things}")
