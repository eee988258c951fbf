"""A model's steps, compiled for one row at a time.

A small model's row takes microseconds, which XLA's dispatch of a hundred arrays would dwarf. So its
state is packed into one vector for each dtype, and its steps are native kernels. A large model's
row is bound by memory, so its arrays stay apart and XLA updates them in place.
"""

import functools
import math
from collections.abc import Callable, Hashable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef
from jaxtyping import Array, PyTree

from jaxll._core.leaves import is_built_in
from jaxll._core.states import is_key, key_words, restore_leaf, stored_shape
from jaxll._engine.live_steps import compile_for_buffers
from jaxll.estimators._steps import Steps

Packed = list[Array | np.ndarray]
_SMALL = 2**19  # entries of the state, with one open task


class Packing:
    """Converts between pytrees that have the shapes of `like` and a few vectors."""

    def __init__(self, like: PyTree, *, is_flat: bool) -> None:
        self.like, self._is_flat = like, is_flat
        self._leaves, self._structure = jax.tree.flatten(like)
        self._dtypes = [np.dtype(np.uint32) if is_key(x) else x.dtype for x in self._leaves]

    def pack(self, tree: PyTree, xp: ModuleType = jnp) -> Packed:
        leaves, structure = jax.tree.flatten(tree)
        shapes = [leaf.shape for leaf in self._leaves]
        if [structure, *map(jnp.shape, leaves)] != [self._structure, *shapes]:
            raise ValueError("a head's prior and state must keep their structure and shapes")
        arrays = [xp.asarray(key_words(x), d) for x, d in zip(leaves, self._dtypes, strict=True)]
        if not self._is_flat:
            return list(arrays)
        groups = ([x.ravel() for x in arrays if x.dtype == d] for d in dict.fromkeys(self._dtypes))
        return list(map(xp.concatenate, groups))

    def unpack(self, packed: Packed) -> PyTree:
        if self._is_flat:
            vectors = dict(zip(dict.fromkeys(self._dtypes), packed, strict=True))
            starts, packed = dict.fromkeys(vectors, 0), []
            for shape, dtype in zip(map(stored_shape, self._leaves), self._dtypes, strict=True):
                start, starts[dtype] = starts[dtype], starts[dtype] + math.prod(shape)
                packed.append(vectors[dtype][start : starts[dtype]].reshape(shape))
        return jax.tree.unflatten(self._structure, map(restore_leaf, packed, self._leaves))


class Programs:
    """The methods of `Steps` on packed states, with the hyperparameters as constants."""

    def __init__(self, steps: Steps) -> None:
        # New functions, or JAX would return a trace from before a user's edit.
        first = jax.eval_shape(lambda: steps.init())
        started = jax.eval_shape(lambda first: steps.start_task(first), first)
        is_small = sum(leaf.size for leaf in jax.tree.leaves((first, started))) <= _SMALL
        self.lasting = lasting = Packing(first, is_flat=is_small)
        self.task = task = Packing(started, is_flat=is_small)

        def compiled(function: Callable[..., PyTree], *donated: int) -> Callable[..., PyTree]:
            return _Native(function) if is_small else jax.jit(function, donate_argnums=donated)

        def both(old: Packed, state: Packed) -> tuple[PyTree, PyTree]:
            return lasting.unpack(old), task.unpack(state)

        def learn(old: Packed, state: Packed, x: Array, y: Array) -> tuple[Packed, Packed]:
            new, later = steps.learn(*both(old, state), x, y)
            return lasting.pack(new), task.pack(later)

        self.init = compiled(lambda: lasting.pack(steps.init()))
        self.start_task = compiled(lambda old: task.pack(steps.start_task(lasting.unpack(old))))
        self.weights = compiled(lambda old: steps.weights(lasting.unpack(old)))
        self.predict = compiled(lambda old, state, x: steps.predict(*both(old, state), x))
        self.learn = compiled(learn, 0, 1)
        self.end_task = compiled(lambda *states: lasting.pack(steps.end_task(*both(*states))), 0)


def programs_for(steps: Steps) -> Programs:
    leaves, structure = jax.tree.flatten(steps)
    if is_built_in(steps) and all(isinstance(leaf, Hashable) for leaf in leaves):
        return _shared_programs(jax.enable_x64.value, structure, *leaves)
    return Programs(steps)


@functools.lru_cache(maxsize=16, typed=True)
def _shared_programs(x64: bool, structure: PyTreeDef, *leaves: Hashable) -> Programs:
    return Programs(jax.tree.unflatten(structure, leaves))


class _Native:
    """A function as a kernel, compiled for the shapes of its first call."""

    def __init__(self, function: Callable[..., PyTree]) -> None:
        self._function = function
        self._run: Callable[..., PyTree] | None = None

    def __call__(self, *arguments: PyTree) -> PyTree:
        self._run = self._run or self._compile(arguments)
        return self._run(*arguments)

    def _compile(self, arguments: tuple[PyTree, ...]) -> Callable[..., PyTree]:
        jaxpr, shapes = jax.make_jaxpr(self._function, return_shape=True)(*arguments)
        bind, (results, structure) = compile_for_buffers(jaxpr), jax.tree.flatten(shapes)

        def run(*given: PyTree) -> PyTree:
            outputs = [np.empty(like.shape, like.dtype) for like in results]
            bind(jax.tree.leaves(given), outputs)()
            return jax.tree.unflatten(structure, outputs)

        return run
