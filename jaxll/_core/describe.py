"""Learners and environments as JSON, to record an experiment and to tell two of them apart."""

import dataclasses
import functools
import hashlib
import inspect
import json
import math
import types
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxll._archive.migrations import brought_up_to_date, revision_of
from jaxll._core.states import key_words

_LONGEST_LISTED = 32
_ARRAYS = (np.ndarray, np.generic, jax.Array)

Hashes = dict[int, tuple[object, object]]
"""Each array and its description, by the array's id."""


def to_numpy(value: Any) -> np.ndarray:
    """An array on the host; for a JAX key, its words."""
    return np.asarray(key_words(value))


def digest(*parts: Any) -> str:
    """The first 128 bits of the SHA-256 of some arrays or bytes."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return state.hexdigest()[:32]


def describe(value: Any, hashes: Hashes | None = None) -> Any:
    """Class names and fields, with hashes in place of large arrays. A function is only its name."""
    return _Describer({} if hashes is None else hashes).visit(value)


def updated(stored: Any, classes: Mapping[str, type]) -> Any:
    """A description from an earlier release, as these classes would give it today."""
    if isinstance(stored, list):
        return [updated(item, classes) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if kind := classes.get(str(stored.get("type"))):
        stored = _defaults(kind) | brought_up_to_date(kind, stored)
    return {name: updated(item, classes) for name, item in stored.items()}


def classes_in(value: Any) -> dict[str, type]:
    """The classes that its description names."""
    describer = _Describer(None)
    describer.visit(value)
    return describer.classes


@functools.lru_cache(maxsize=1024)
def _defaults(kind: Any) -> dict[str, Any]:
    arguments = inspect.signature(kind.__init__).parameters
    defaults = {
        field.name: arguments[field.name].default if field.name in arguments else field.default
        for field in dataclasses.fields(kind)
    }
    absent = (inspect.Parameter.empty, dataclasses.MISSING)
    return describe({n: v for n, v in defaults.items() if not any(v is a for a in absent)})


def first_difference(stored: Any, current: Any, path: str = "") -> str | None:
    """Where two descriptions part. A field that a class has gained since is no difference."""
    if isinstance(stored, dict) and isinstance(current, dict):
        names = stored if "type" in stored else {**stored, **current}
        parts = [(stored.get(n), current.get(n), f"{path}.{n}".lstrip(".")) for n in names]
    elif isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        pairs = enumerate(zip(stored, current, strict=True))
        parts = [(old, new, f"{path}[{index}]") for index, (old, new) in pairs]
    else:
        return None if stored == current else f"{path} is {_brief(stored)}, not {_brief(current)}"
    return next(filter(None, (first_difference(*part) for part in parts)), None)


def distinct(values: Iterable[Any]) -> Any:
    """The one value, or a list of the different ones."""
    different = list({repr(value): value for value in values}.values())
    return different[0] if len(different) == 1 else different


def _brief(description: Any) -> str:
    text = json.dumps(description, ensure_ascii=False)
    return text if len(text) <= 80 else text[:77] + "..."


class _Describer:
    def __init__(self, hashes: Hashes | None) -> None:
        """Without `hashes` it only collects classes, and reads no array."""
        self._hashes = hashes
        self._open: list[Any] = []
        self.classes: dict[str, type] = {}

    def visit(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bool | int):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, _ARRAYS):
            return self._array(value)
        if isinstance(value, list | tuple | range):
            return [self.visit(item) for item in value]
        if isinstance(value, Mapping):
            return {str(name): self.visit(item) for name, item in value.items()}
        if any(value is other for other in self._open):
            return "itself"
        self._open.append(value)
        description = self._object(value)
        self._open.pop()
        return description

    def _array(self, value: np.ndarray | np.generic | jax.Array) -> Any:
        if self._hashes is None:
            return None
        if id(value) not in self._hashes:
            array = to_numpy(value)
            if array.size > _LONGEST_LISTED:
                shape, dtype = list(array.shape), array.dtype.name
                description: object = {"shape": shape, "dtype": dtype, "sha256": digest(array)}
            elif array.dtype.kind in "biuf" and np.isfinite(array).all():
                description = array.tolist()
            else:
                description = self.visit(array.tolist())
            self._hashes[id(value)] = value, description
        return self._hashes[id(value)][1]

    def _object(self, value: Any) -> dict[str, Any]:
        if isinstance(value, functools.partial):
            arguments = {"args": value.args, "keywords": value.keywords}
            return {"partial": self.visit(value.func), **self.visit(arguments)}
        if isinstance(value, type):
            return {"class": value.__name__}
        if isinstance(value, types.MethodType):
            return {"method": self.visit(value.__func__), "of": self.visit(value.__self__)}
        if dataclasses.is_dataclass(value):
            fields = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
            kind = type(value)
            self.classes[kind.__name__] = kind
            named = {"type": kind.__name__, **fields, **revision_of(kind)}
            return self.visit(named)
        if isinstance(value, types.FunctionType):
            return {"function": value.__name__}
        if hasattr(value, "__wrapped__"):
            return self.visit(value.__wrapped__)
        return {"type": type(value).__name__}
