"""Calls that wait for a sweep to choose some of their arguments.

`run` sweeps the keywords of a `functools.partial`, and the fields of dataclasses inside them. So
the outermost call waits as the one, and the calls nested in it as the other.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import ClassVar

from jaxll._experiments.catalogue import Maker


class Waiting:
    """A call whose arguments are the fields of a dataclass."""

    maker: ClassVar[Maker]


def waiting(maker: Maker, arguments: Mapping[str, object]) -> Waiting:
    namespace = {"maker": staticmethod(maker)}
    name = getattr(maker, "__name__", "call")
    return dataclasses.make_dataclass(name, arguments, bases=(Waiting,), namespace=namespace)(
        **arguments
    )


def as_factory(call: Waiting) -> Maker:
    return functools.partial(_finish, type(call).maker, **vars(call))


def _finish(maker: Maker, /, **arguments: object) -> object:
    for name, value in arguments.items():
        if isinstance(value, Waiting):
            arguments[name] = as_factory(value)()
    try:
        return maker(**arguments)
    except TypeError as error:
        raise ValueError(str(error)) from None
