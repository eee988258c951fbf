"""Refusing a user's code that keeps a state or draws on the host, which a trace does only once."""

import functools
import gc
import pickle
import random
import sys
import time
import types
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import PyTree

from jaxll._core.blame import is_library
from jaxll._core.fingerprint import fingerprint, trace_afresh

_GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random)
_MOST_OBJECTS = 5000
# These make draws that leave no state behind. Two coins often agree, so more traces are needed.
_STATELESS = {"default_rng", "RandomState", "Random", "SystemRandom", "urandom", "secrets"}
_MANY_TRACES = 24


def trace_purely(
    name: str, subject: object, function: Callable[..., PyTree], inputs: PyTree
) -> tuple[ClosedJaxpr, PyTree]:
    """Trace a function, unless a later trace differs or moves a generator of `subject`."""
    trace, (parts, names) = functools.partial(trace_afresh, function, inputs), _reachable(subject)
    generators = [part for part in parts if isinstance(part, _GENERATORS)]
    untouched, (program, shapes), before = _states(generators), trace(), _states(generators)
    # Library code alone, such as an optimiser of Optax, keeps no state, and needs no second trace.
    is_users = any(callable(p) and not is_library(getattr(p, "__module__", None)) for p in parts)
    repeats = _MANY_TRACES if names & _STATELESS else int(is_users)
    # Callbacks are new objects in each trace, so only the digests are compared.
    digest = repeats and fingerprint(program).digest
    is_steady = all(digest == fingerprint(trace()[0]).digest for _ in range(repeats))
    if untouched != before == _states(generators):
        # It drew once, to fill a cache or after a new seed, unless a `jit` hid its later draws.
        jax.clear_caches()
        trace()
        jax.clear_caches()
    if not is_steady or _have_moved(generators, before):
        raise ValueError(
            f"{name} draws with numpy.random or random, or changes a Python object as it runs. "
            "Its code is traced once, so every round and seed would get the same numbers. Draw "
            "with round.uniform or jax.random and round.key, and keep what changes in its state"
        )
    return program, shapes


def _states(generators: list[PyTree]) -> list[bytes]:
    return [pickle.dumps(one) for one in generators if not isinstance(one, random.SystemRandom)]


def _have_moved(generators: list[PyTree], before: list[bytes]) -> bool:
    if (after := _states(generators)) == before:
        return False
    time.sleep(0.1)  # one that goes on moving is in the hands of another thread
    moves = zip(before, after, _states(generators), strict=True)
    return any(old != new == now for old, new, now in moves)


def _reachable(subject: object) -> tuple[list[object], set[str]]:
    """Return the objects that the user's own code holds or names, and the names that it uses."""
    parts, queue, names = {id(subject): subject}, [subject], set[str]()
    for part in queue:
        if len(queue) > _MOST_OBJECTS:
            break
        new = {id(one): one for one in _held_by(part, names) if id(one) not in parts}
        parts |= new
        queue += filter(gc.is_tracked, new.values())
    # `numpy.random.rand` and `scipy.stats.norm.rvs` use a generator that the code never holds.
    if names & {"random", "rvs", "sample"}:
        queue += [np.random.rand.__self__, random.random.__self__]  # type: ignore[attr-defined]
    return queue, names


def _held_by(part: object, names: set[str]) -> list[object]:
    if isinstance(part, types.FunctionType):
        held: list[object] = [part.__closure__, part.__defaults__, vars(part)]
        if is_library(part.__module__):
            return held
        names.update(own := set(_names_in(part.__code__)))
        return held + [part.__globals__[name] for name in own & part.__globals__.keys()]
    if isinstance(part, types.ModuleType):
        return [] if is_library(part.__name__) else [vars(part).get(name) for name in names]
    if isinstance(part, type):
        # A class that is made by a call of `type` takes its metaclass's module.
        home = sys.modules.get(part.__module__)
        is_theirs = is_library(part.__module__) and hasattr(home, part.__name__)
        return [] if is_theirs else [*vars(part).values(), *part.__bases__]
    is_data = isinstance(part, list | tuple | dict) and len(part) > _MOST_OBJECTS // 10
    is_opaque = isinstance(part, jax.Array | types.FrameType) or is_data
    return [] if is_opaque else [getattr(part, "__wrapped__", None), *gc.get_referents(part)]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)
