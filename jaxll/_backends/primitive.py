"""A kernel as a JAX primitive, so that a run is the same native code under `jit` and `vmap`.

Its rows form a grid. The last axis holds the seeds, and each `vmap` adds one in front, so mapped
values join the seeds in the lanes. Where XLA must see the run itself, it gets the form it would on
an accelerator.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, PyTree

from jaxll._backends import kernels
from jaxll._backends.backend import Backend, in_blocks
from jaxll._backends.lane import Lane
from jaxll._backends.native.kernel import Kernel, as_buffer, stored_as
from jaxll._core.checks import is_traced
from jaxll._core.states import is_key, key_words


@dataclasses.dataclass(frozen=True)
class _Rows:
    backend: Backend
    lane: Lane
    grid: tuple[int, ...]
    # For each input, which axes of the grid it has, in front of its own.
    axes: tuple[tuple[bool, ...], ...]

    def __repr__(self) -> str:
        return f"Rows{list(self.grid)}"

    @functools.cached_property
    def kernel(self) -> Kernel:
        own = tuple(place for place, axes in enumerate(self.axes) if any(axes))
        each = math.ceil(math.prod(self.grid) / kernels.usable_cores())
        return kernels.lowered_for(self.lane, own, each).kernel

    def fill(self, outputs: Sequence[np.ndarray], inputs: Sequence[np.ndarray]) -> None:
        if 0 in self.grid:
            return
        sources = []
        for place in self.kernel.signature.own:
            shape = [n if has else 1 for n, has in zip(self.grid, self.axes[place], strict=True)]
            rows = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
            sources.append(np.broadcast_to(rows, self.grid).flatten())
        kernels.launch(self.kernel, inputs, outputs, sources, threads=kernels.usable_cores())


def run_natively(backend: Backend, lane: Lane, leaves: Sequence[Array]) -> PyTree:
    """Return the results of any number of seeds."""
    axes = tuple((place in lane.per_seed,) for place in range(len(leaves)))
    rows = _Rows(backend, lane, (len(leaves[-1]),), axes)
    is_eager = not (is_traced(leaves) or is_traced(jax.device_put(0)))
    return lane.played(_now(*leaves, rows=rows) if is_eager else _RUN.bind(*leaves, rows=rows))


def _shapes(*_: ShapedArray, rows: _Rows) -> list[ShapedArray]:
    return [ShapedArray((*rows.grid, *one.shape), one.dtype) for one in rows.lane.jaxpr.out_avals]


def as_results(lane: Lane, arrays: Sequence[Any]) -> list[Any]:
    """Turn the words that a kernel wrote for keys into keys."""
    pairs = zip(arrays, lane.jaxpr.out_avals, strict=True)
    return [
        jax.random.wrap_key_data(a, impl="threefry2x32") if is_key(like) else a for a, like in pairs
    ]


def _now(*leaves: Array, rows: _Rows) -> list[Array]:
    outputs = rows.kernel.blank_outputs(*rows.grid)
    rows.fill(outputs, list(map(as_buffer, leaves, rows.lane.jaxpr.in_avals)))
    return as_results(rows.lane, jax.device_put(outputs))


def _called_back(*leaves: Array, rows: _Rows) -> list[Array]:
    def callback(_: object, outputs: Sequence[Any], *inputs: Any) -> None:
        rows.fill(list(map(np.asarray, outputs)), list(map(np.asarray, inputs)))

    rows.kernel.entry  # noqa: B018  # compile now, and not during the first call
    shapes = [jax.ShapeDtypeStruct(*stored_as(like)) for like in _shapes(rows=rows)]
    words = [key_words(leaf) for leaf in leaves]
    return as_results(rows.lane, buffer_callback(callback, shapes)(*words))


def _through_xla(*leaves: Array, rows: _Rows) -> list[Array]:
    def run(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(in_blocks(rows.backend, rows.lane, leaves))

    for axis in reversed(range(len(rows.grid) - 1)):
        run = jax.vmap(run, tuple(0 if axes[axis] else None for axes in rows.axes))
    return run(*leaves)


def _lower(context: Any, *operands: object, rows: _Rows) -> Any:
    """An exported program must stand alone, and XLA cannot share a callback out among devices."""
    module = context.module_context
    is_local = (
        list(module.platforms) == ["cpu"]
        and not module.lowering_parameters.for_export
        and getattr(module.axis_context, "num_devices", None) == 1
    )
    return mlir.lower_fun(_called_back if is_local else _through_xla)(context, *operands, rows=rows)


def _batch(
    leaves: Sequence[Array], mapped: Sequence[int | None], *, rows: _Rows
) -> tuple[list[Array], list[int]]:
    pairs = list(zip(leaves, mapped, strict=True))
    size = next(leaf.shape[axis] for leaf, axis in pairs if axis is not None)
    axes = tuple((axis is not None, *own) for axis, own in zip(mapped, rows.axes, strict=True))
    moved = [leaf if axis is None else jnp.moveaxis(leaf, axis, 0) for leaf, axis in pairs]
    results = _RUN.bind(*moved, rows=_Rows(rows.backend, rows.lane, (size, *rows.grid), axes))
    return results, [0] * len(results)


_RUN = Primitive("jaxll_run")
_RUN.multiple_results = True
_RUN.def_impl(_now)
_RUN.def_abstract_eval(_shapes)
mlir.register_lowering(_RUN, _lower)
batching.primitive_batchers[_RUN] = _batch
