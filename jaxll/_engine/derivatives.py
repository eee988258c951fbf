"""Derivatives of a run.

In a few numbers, the run's forward derivative is itself a run: it gives the results and their
Jacobian, as a kernel, in memory that does not grow with the horizon. A tangent is then a product
with that Jacobian, which JAX can transpose, so `jvp` and `grad` cost the same. In many numbers,
JAX differentiates the plain back end.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import PyTreeDef
from jaxtyping import Array, PyTree

from jaxll._backends.backend import Backend, in_blocks
from jaxll._backends.lane import Lane, PerSeedArgs, SharedArgs, play_lane
from jaxll._backends.loops import Scans, Whiles
from jaxll._backends.primitive import run_natively
from jaxll._core.checks import is_traced
from jaxll._game.loops import Loops
from jaxll._game.plan import Plan
from jaxll._game.schedules import Played

# A forward derivative costs about a run for each number, and the plain gradient over a hundred.
_FEW_NUMBERS = 32


def differentiably(
    backend: Backend, plan: Plan, lane: Lane, shared: SharedArgs, per_seed: PerSeedArgs
) -> Played:
    """Return the results, with a rule for their derivative if anything is traced."""
    leaves, structure = jax.tree.flatten((shared, per_seed))
    function = _Function(plan, structure, lane)
    if is_traced(lane.jaxpr.consts):
        # A user's function holds a traced value, whose derivative a custom rule would not see.
        return _plainly(function, leaves)
    return (_run if is_traced(leaves) else _run.fun)(backend, function, leaves)


@dataclasses.dataclass(frozen=True)
class _Function:
    """One seed's run, or the result of taking Jacobians of it in the leaves of each of `taken`."""

    plan: Plan
    structure: PyTreeDef
    run: Lane  # which also tells the caches when a user's code has changed
    taken: tuple[tuple[int, ...], ...] = ()

    def __call__(self, loops: Loops, leaves: Sequence[Array]) -> PyTree:
        if not self.taken:
            return play_lane(loops, self.plan, *self.structure.unflatten(leaves))
        inner, moving = dataclasses.replace(self, taken=self.taken[:-1]), self.taken[-1]
        start = [leaves[place] for place in moving]

        def moved(*values: Array) -> PyTree:
            return inner(loops, _replaced(leaves, moving, values))

        def along(*tangents: Array) -> tuple[PyTree, list[Array]]:
            results, changes = jax.jvp(moved, start, list(tangents))
            return results, [one for one in jax.tree.leaves(changes) if _is_float(one)]

        ends = list(itertools.accumulate((one.size for one in start), initial=0))
        basis = [
            jnp.eye(ends[-1], one.size, -first, one.dtype).reshape(ends[-1], *one.shape)
            for one, first in zip(start, ends, strict=False)
        ]
        return jax.vmap(along, out_axes=(None, 0))(*basis)


def _replaced(
    leaves: Sequence[Array], places: Sequence[int], values: Sequence[Array]
) -> list[Array]:
    changed = dict(zip(places, values, strict=True))
    return [changed.get(*pair) for pair in enumerate(leaves)]


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


@functools.lru_cache(maxsize=64)
def _lane(function: _Function) -> Lane:
    forwards = functools.partial(function, Whiles(1, known_lengths=False, differentiable=True))
    jaxpr, shapes = jax.make_jaxpr(forwards, return_shape=True)(function.run.jaxpr.in_avals)
    return Lane(function, jaxpr, shapes, function.run.per_seed)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _run(backend: Backend, function: _Function, leaves: list[Array]) -> PyTree:
    lane = _lane(function) if function.taken else function.run
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in leaves)]
    if all(mesh.size <= 1 for mesh in meshes) and backend.is_native(lane):
        return run_natively(backend, lane, leaves)
    return in_blocks(backend, lane, leaves)


@functools.partial(_run.defjvp, symbolic_zeros=True)
def _differentiate(
    backend: Backend, function: _Function, primals: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree]:
    (leaves,), (tangents,), run = primals, tangents, function.run
    moving = tuple(
        n for n, one in enumerate(tangents) if not isinstance(one, SymbolicZero) and _is_float(one)
    )
    directions = [tangents[place] for place in moving]
    jacobian = dataclasses.replace(function, taken=(*function.taken, moving))
    numbers = math.prod(
        sum(run.jaxpr.in_avals[n].size for n in places) for places in jacobian.taken
    )
    if (
        0 < numbers <= _FEW_NUMBERS
        and backend.is_native(run)
        and backend.is_native(_lane(jacobian))
    ):
        results, columns = _run(backend, jacobian, leaves)
        changes = iter(_product(columns, directions, tuple(n in run.per_seed for n in moving)))
        zero = jax.custom_derivatives.zero_from_primal
        return results, jax.tree.map(
            lambda x: next(changes) if _is_float(x) else zero(x, True), results
        )

    def plain(*values: Array) -> PyTree:
        return jax.jit(_plainly, static_argnums=0)(function, _replaced(leaves, moving, values))

    return jax.jvp(plain, [leaves[place] for place in moving], directions)


@functools.partial(jax.jit, static_argnums=2)
def _product(
    jacobians: list[Array], tangents: list[Array], has_seeds: tuple[bool, ...]
) -> list[Array]:
    """Multiply Jacobians `[seeds, numbers, ...]` by the tangents of those numbers."""
    seeds = len(jacobians[0])
    rows = [
        (one if is_own else jnp.broadcast_to(one, (seeds, *one.shape))).reshape(seeds, -1)
        for one, is_own in zip(tangents, has_seeds, strict=True)
    ]
    direction = jnp.concatenate(rows, 1)
    return [
        (one * jnp.expand_dims(direction.astype(one.dtype), range(2, one.ndim))).sum(1)
        for one in jacobians
    ]


def _plainly(function: _Function, leaves: list[Array]) -> PyTree:
    axes = [0 if place in function.run.per_seed else None for place in range(len(leaves))]
    return jax.vmap(functools.partial(function, Scans(differentiable=True)), (axes,))(leaves)
