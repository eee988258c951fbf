"""Pure functions of a `Stepper`, compiled and bound to NumPy buffers that they reuse."""

import contextlib
from collections.abc import Callable, Hashable

import jax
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
        dtypes = [np.uint32 if is_key(leaf) else leaf.dtype for leaf in leaves]
        self.arrays = list(map(np.zeros, map(stored_shape, leaves), dtypes))
        self.tree = jax.tree.unflatten(structure, self.arrays)

    @classmethod
    def of(cls, tree: PyTree) -> "Buffers":
        buffers = cls(tree)
        for array, leaf in zip(buffers.arrays, jax.tree.leaves(tree), strict=True):
            array[...] = key_words(leaf)
        return buffers

    def read(self) -> PyTree:
        """Return a copy in JAX arrays."""
        return jax.tree.map(restore_leaf, jax.tree.map(jax.numpy.array, self.tree), self.like)


def _shape_of(leaf: PyTree) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jax.typeof(leaf).shape, jax.typeof(leaf).dtype)


States = tuple[Buffers, ...]
_BUILT_IN_PROGRAMS: dict[Hashable, tuple[Binder, PyTree]] = {}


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
        self._calls: dict[Hashable, tuple[list[np.ndarray], Callable[[], object], Buffers]] = {}
        self._results: list[Buffers] = []

    def call(
        self, function: Function, states: States, given: PyTree, keep: PyTree = None
    ) -> Buffers:
        """Apply a function to NumPy arrays. The result lies neither in `states` nor in `keep`."""
        leaves, structure = jax.tree_util.default_registry.flatten(given)
        key = function, states, keep, structure, *[(leaf.shape, leaf.dtype) for leaf in leaves]
        if (call := self._calls.get(key)) is None:
            with jax.enable_x64(self.x64):
                inputs = self._stepper, *states, Buffers.of(given)
                if is_stepped():  # so that a learner can be stepped through
                    return Buffers.of(_apply(function, [one.read() for one in inputs]))
                bind, shapes = self._program(function, inputs)
                result = self._free_buffers(Buffers(shapes), (*states, keep))
                run = bind([array for one in inputs for array in one.arrays], result.arrays)
                call = self._calls[key] = inputs[-1].arrays, run, result
        buffers, run, result = call
        for place, leaf in enumerate(leaves):
            buffers[place][...] = leaf
        run()
        return result

    def _free_buffers(self, fresh: Buffers, busy: States) -> Buffers:
        """Reuse earlier buffers like these, or each round would need a binding of its own."""
        free = [one for one in self._results if one.layout == fresh.layout and one not in busy]
        if not free:
            self._results.append(fresh)
        return free[0] if free else fresh

    def _program(self, function: Function, inputs: States) -> tuple[Binder, PyTree]:
        """Compile a function for these shapes, once. Return the shapes of its result too."""

        def on_words(trees: list[PyTree]) -> PyTree:
            result = _apply(function, jax.tree.map(restore_leaf, trees, [x.like for x in inputs]))
            shapes.append(jax.tree.map(_shape_of, result))
            return jax.tree.map(key_words, result)

        key, shapes = (function, self.x64, *(one.layout for one in inputs)), list[PyTree]()
        if key not in self._programs:
            jaxpr = jax.make_jaxpr(on_words)([one.tree for one in inputs])
            self._on_new_shapes(function, inputs[1:-1], inputs[-1].tree)
            self._programs[key] = compile_for_buffers(jaxpr), shapes[0]
        return self._programs[key]


def _apply(function: Function, trees: list[PyTree]) -> PyTree:
    stepper, *states, given = trees
    return function(thaw(stepper), *states, **given)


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
