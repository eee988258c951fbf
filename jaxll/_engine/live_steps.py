"""Pure functions of a `Stepper`, compiled and bound to NumPy buffers that they reuse."""

import contextlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import PyTree

from jaxll._backends.native.compiler import compile_jaxpr
from jaxll._backends.native.ops import Unsupported
from jaxll._core.checks import is_stepped
from jaxll._core.leaves import freeze, is_built_in, thaw
from jaxll._core.states import is_key, key_words, restore_leaf, stored_shape
from jaxll._game.stepper import Stepper

Function = Callable[..., PyTree]
"""`function(stepper, *states, **given)`."""
Binder = Callable[[list[np.ndarray], list[np.ndarray]], Callable[[], object]]
"""From input and output buffers, to a call that fills the second from the first."""


class Buffers:
    """A pytree in NumPy arrays that are overwritten in place. A random key is its words."""

    def __init__(self, like: PyTree) -> None:
        self.like = jax.tree.map(_shape_of, like)
        leaves, structure = jax.tree.flatten(self.like)
        self.layout: Hashable = structure, *leaves
        self.arrays = [
            np.zeros(stored_shape(x), np.uint32 if is_key(x) else x.dtype) for x in leaves
        ]
        self.tree = jax.tree.unflatten(structure, self.arrays)

    @classmethod
    def of(cls, tree: PyTree) -> "Buffers":
        buffers = cls(tree)
        for array, leaf in zip(buffers.arrays, jax.tree.leaves(tree), strict=True):
            array[...] = key_words(leaf)
        return buffers

    def read(self) -> PyTree:
        """Return a copy in JAX arrays."""
        return jax.tree.map(
            lambda array, like: restore_leaf(jnp.array(array), like), self.tree, self.like
        )


def _shape_of(leaf: jax.Array) -> jax.ShapeDtypeStruct:
    dtype = leaf.dtype if is_key(leaf) else jax.dtypes.canonicalize_dtype(leaf.dtype)
    return jax.ShapeDtypeStruct(leaf.shape, dtype)


class _Program(NamedTuple):
    bind: Binder
    result: PyTree  # its shapes


class _Call(NamedTuple):
    given: list[np.ndarray]
    run: Callable[[], object]
    result: Buffers


_BUILT_IN_PROGRAMS: dict[Hashable, _Program] = {}


class Steps:
    """Runs functions of one stepper. No call overwrites a state that it was given.

    A result therefore alternates between two buffers, and a call whose result is dropped has
    changed nothing.
    """

    def __init__(self, stepper: Stepper, on_new_shapes: Callable[..., None]) -> None:
        self.x64, self._on_new_shapes = bool(jax.enable_x64.value), on_new_shapes
        self._stepper = Buffers.of(freeze(stepper))
        # A user's code may have changed since another `Live` traced it.
        self._programs = _BUILT_IN_PROGRAMS if is_built_in(stepper.learner) else {}
        self._calls: dict[Hashable, _Call] = {}
        self._results: dict[Hashable, list[Buffers]] = {}

    def call(
        self,
        function: Function,
        states: tuple[Buffers, ...],
        given: dict[str, PyTree],
        keep: Buffers | None = None,
    ) -> Buffers:
        """`given` holds NumPy arrays. The result lies neither in `states` nor in `keep`."""
        leaves, structure = jax.tree_util.default_registry.flatten(given)
        key = function, states, keep, structure, *[(leaf.shape, leaf.dtype) for leaf in leaves]
        if (call := self._calls.get(key)) is None:
            with jax.enable_x64(self.x64):
                if is_stepped():  # so that a learner can be stepped through
                    inputs = self._stepper, *states, Buffers.of(given)
                    return Buffers.of(_apply(function, [one.read() for one in inputs]))
                call = self._calls[key] = self._bind(function, states, given, keep)
        for place, leaf in enumerate(leaves):
            call.given[place][...] = leaf
        call.run()
        return call.result

    def _bind(
        self,
        function: Function,
        states: tuple[Buffers, ...],
        given: dict[str, PyTree],
        keep: Buffers | None,
    ) -> _Call:
        inputs = self._stepper, *states, Buffers(given)
        key = function, self.x64, *(buffers.layout for buffers in inputs)
        if key not in self._programs:
            self._programs[key] = _compile(function, inputs)
            self._on_new_shapes(function, states, given)
        program = self._programs[key]
        fresh = Buffers(program.result)
        pool = self._results.setdefault(fresh.layout, [])
        result = next((one for one in pool if one is not keep and one not in states), fresh)
        pool += [fresh] if result is fresh else []
        arrays = [array for buffers in inputs for array in buffers.arrays]
        return _Call(inputs[-1].arrays, program.bind(arrays, result.arrays), result)


def _apply(function: Function, trees: list[PyTree]) -> PyTree:
    stepper, *states, given = trees
    return function(thaw(stepper), *states, **given)


def _compile(function: Function, inputs: tuple[Buffers, ...]) -> _Program:
    result = []

    def on_words(trees: list[PyTree]) -> PyTree:
        answer = _apply(function, jax.tree.map(restore_leaf, trees, [one.like for one in inputs]))
        result.append(jax.tree.map(lambda leaf: _shape_of(jax.typeof(leaf)), answer))
        return jax.tree.map(key_words, answer)

    jaxpr = jax.make_jaxpr(on_words)([buffers.tree for buffers in inputs])
    return _Program(compile_for_buffers(jaxpr), result[0])


def compile_for_buffers(jaxpr: ClosedJaxpr) -> Binder:
    """Make a native kernel; or call XLA, for LAPACK, a callback or a large matrix product."""
    with contextlib.suppress(Unsupported):
        return compile_jaxpr(jaxpr).bind
    jitted, x64 = jax.jit(jaxpr_as_fun(jaxpr)), bool(jax.enable_x64.value)

    def bind(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Callable[[], None]:
        def run() -> None:
            with jax.enable_x64(x64):
                for output, value in zip(outputs, jitted(*inputs), strict=True):
                    output[...] = value

        return run

    return bind
