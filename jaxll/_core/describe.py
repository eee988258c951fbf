"""Learners and environments as JSON, to record an experiment and to tell two of them apart."""

import dataclasses
import functools
import hashlib
import inspect
import json
import math
import types
from collections.abc import Iterable, Mapping

import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._archive.migrations import brought_up_to_date, revision_of
from jaxll._core.states import key_words

_LONGEST_LISTED = 32

Hashes = dict[int, tuple[object, object]]
"""Each array and its description, by the array's id."""


def to_numpy(value: PyTree) -> np.ndarray:
    """Return an array on the host; for a JAX key, its words."""
    return np.asarray(key_words(value))


def digest(*parts: PyTree) -> str:
    """The first 128 bits of the SHA-256 of some arrays or bytes."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return state.hexdigest()[:32]


def describe(value: object, hashes: Hashes | None = None) -> PyTree:
    """Return classes and fields as JSON, with hashes for large arrays and names for functions."""
    return _describe(value, {} if hashes is None else hashes, {})


def classes_in(value: object) -> dict[str, type]:
    """Return the classes that its description names, without reading any array."""
    _describe(value, None, classes := dict[str, type]())
    return classes


def updated(stored: PyTree, classes: Mapping[str, type]) -> PyTree:
    """Return a description from an earlier release as these classes would give it today."""
    if isinstance(stored, list):
        return [updated(item, classes) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if kind := classes.get(str(stored.get("type"))):
        stored = _defaults(kind) | brought_up_to_date(kind, stored)
    return {name: updated(item, classes) for name, item in stored.items()}


@functools.lru_cache(maxsize=1024)
def _defaults(kind: PyTree) -> dict[str, PyTree]:
    arguments = inspect.signature(kind.__init__).parameters
    defaults = {
        field.name: arguments[field.name].default if field.name in arguments else field.default
        for field in dataclasses.fields(kind)
    }
    absent = (inspect.Parameter.empty, dataclasses.MISSING)
    return describe({n: v for n, v in defaults.items() if not any(v is a for a in absent)})


def first_difference(stored: PyTree, current: PyTree, path: str = "") -> str | None:
    """Say where two descriptions part. A field that a class has gained since is no difference."""
    if isinstance(stored, dict) and isinstance(current, dict):
        names = stored if "type" in stored else {**stored, **current}
        parts = [(stored.get(n), current.get(n), f"{path}.{n}".lstrip(".")) for n in names]
    elif isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        pairs = enumerate(zip(stored, current, strict=True))
        parts = [(old, new, f"{path}[{index}]") for index, (old, new) in pairs]
    else:
        return None if stored == current else f"{path} is {_brief(stored)}, not {_brief(current)}"
    return next(filter(None, (first_difference(*part) for part in parts)), None)


def distinct(values: Iterable[PyTree]) -> PyTree:
    """Return the one value, or a list of the different ones."""
    different = list({repr(value): value for value in values}.values())
    return different[0] if len(different) == 1 else different


def _brief(description: PyTree) -> str:
    text = json.dumps(description, ensure_ascii=False)
    return text if len(text) <= 80 else text[:77] + "..."


def _describe(whole: object, hashes: Hashes | None, classes: dict[str, type]) -> PyTree:
    def visit(value: PyTree, outer: tuple[int, ...]) -> PyTree:
        if value is None or isinstance(value, str | bool | int):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            if hashes is not None and id(value) not in hashes:
                hashes[id(value)] = value, _describe_array(to_numpy(value))
            return hashes and hashes[id(value)][1]
        if isinstance(value, list | tuple | range):
            return [visit(item, outer) for item in value]
        if isinstance(value, Mapping):
            return {str(name): visit(item, outer) for name, item in value.items()}
        if dataclasses.is_dataclass(type(value)):
            classes[type(value).__name__] = type(value)
        return "itself" if id(value) in outer else visit(_parts(value), (*outer, id(value)))

    return visit(whole, ())


def _describe_array(array: np.ndarray) -> PyTree:
    if array.size > _LONGEST_LISTED:
        return {"shape": list(array.shape), "dtype": array.dtype.name, "sha256": digest(array)}
    is_plain = array.dtype.kind in "biuf" and np.isfinite(array).all()
    return array.tolist() if is_plain else describe(array.tolist())


def _parts(value: PyTree) -> object:
    """Return what stands for an object in a description."""
    if isinstance(value, functools.partial):
        return {"partial": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, type | types.FunctionType):
        return {"class" if isinstance(value, type) else "function": value.__name__}
    if isinstance(value, types.MethodType):
        return {"method": value.__func__, "of": value.__self__}
    if dataclasses.is_dataclass(value):
        fields = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields, **revision_of(type(value))}
    return getattr(value, "__wrapped__", {"type": type(value).__name__})
