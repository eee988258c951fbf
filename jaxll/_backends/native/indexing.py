"""Gathers, scatters and products: the primitives that describe their axes by dimension numbers."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxll._backends.native.arrays import Arrays
from jaxll._backends.native.ops import BOOL, Op, Unsupported, View, number

SCATTERS = {
    "scatter": "copy",
    "scatter-add": "add",
    "scatter-sub": "sub",
    "scatter-mul": "mul",
    "scatter-min": "min",
    "scatter-max": "max",
}


class _Windows(NamedTuple):
    """The dimension numbers of a gather, which those of a scatter repeat under other names."""

    inside: Sequence[int]  # the axes of the result that run through a window
    collapsed: Sequence[int]  # the axes of the operand along which a window has one entry
    indexed: Sequence[int]  # the axis of the operand for each part of an index
    operand_batch: Sequence[int]
    index_batch: Sequence[int]


def _windows(
    arrays: Arrays, operand: View, indices: View, shape: Sequence[int], axes: _Windows
) -> tuple[View, View]:
    """Return the entries that `indices` pick, and whether each lay inside without clamping."""
    outside = [axis for axis in range(len(shape)) if axis not in axes.inside]
    dropped = {*axes.collapsed, *axes.operand_batch}
    spanned = [axis for axis in range(len(operand.shape)) if axis not in dropped]
    source = dict(zip(axes.inside, spanned, strict=True))
    sizes = {own: shape[place] for place, own in source.items()}
    source |= {outside[i]: own for own, i in zip(axes.operand_batch, axes.index_batch, strict=True)}
    if not operand.size and 0 not in shape:
        raise Unsupported("an index into an empty array")
    shifts, tests = [], [number(True, BOOL)]
    for part, axis in enumerate(axes.indexed):
        index = indices.sliced(-1, part, 1).permuted(range(len(outside)))
        start = arrays.clamped(index, max(0, operand.shape[axis] - sizes.get(axis, 1)))
        tests.append(arrays.is_within(index, start).placed(shape, outside))
        start = start.permuted(()) if start.size == 1 else start.placed(shape, outside)
        shifts.append((start, operand.strides[axis]))
    view = operand.arranged(shape, [source.get(place) for place in range(len(shape))])
    return view.shifted(shifts), functools.reduce(functools.partial(arrays.map, "and"), tests)


def gather(
    arrays: Arrays, operand: View, indices: View, shape: Sequence[int], params: dict[str, Any]
) -> View:
    axes = _Windows(*params["dimension_numbers"])
    picked, is_within = _windows(arrays, operand, indices, shape, axes)
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return arrays.copied(picked)
    filler = params["fill_value"]
    if not np.isscalar(filler) and not isinstance(filler, np.ndarray):
        raise Unsupported("a gather of keys that fills in those out of range")
    return arrays.map("select_n", is_within, number(filler, operand.dtype), picked)


def scatter(
    arrays: Arrays, name: str, target: View, indices: View, updates: View, params: dict[str, Any]
) -> None:
    """Change `target` in place. An update out of range is dropped, unless the mode clips it."""
    if name == "scatter" and params["update_jaxpr"] is not None:
        raise Unsupported("a scatter that applies a function")
    if not target.size:
        return
    axes = _Windows(*params["dimension_numbers"])
    picked, is_within = _windows(arrays, target, indices, updates.shape, axes)
    if params["mode"] == lax.GatherScatterMode.CLIP:
        is_within = number(True, BOOL)
    # Several windows may overlap, and then the later ones must see the earlier.
    is_serial = math.prod(indices.shape[:-1]) > 1
    reads, how = [is_within, picked, updates], {"how": SCATTERS[name]}
    arrays.write(Op("update_where", reads, picked, how, "serial" if is_serial else "map"))


def product(
    arrays: Arrays, left: View, right: View, dtype: np.dtype, params: dict[str, Any]
) -> View:
    """Return `lax.dot_general`, as products that fuse with their sum."""
    (left_sum, right_sum), (left_batch, right_batch) = params["dimension_numbers"]
    left_own = [a for a in range(len(left.shape)) if a not in (*left_sum, *left_batch)]
    right_own = [a for a in range(len(right.shape)) if a not in (*right_sum, *right_batch)]
    # The right operand's own axes come last, so that a product of matrices runs along rows.
    left = left.permuted([*left_batch, *left_own, *left_sum])
    right = right.permuted([*right_batch, *right_sum, *right_own])
    first_sum = len(left_batch) + len(left_own)
    shape = (*left.shape, *right.shape[len(right_batch) + len(right_sum) :])
    places = range(len(left.shape)), [*range(len(left_batch)), *range(first_sum, len(shape))]
    factors = (
        (
            view if view.dtype == dtype else arrays.map("convert_element_type", view, dtype=dtype)
        ).placed(shape, own)
        for view, own in zip((left, right), places, strict=True)
    )
    times, plus = ("and", "or") if dtype == BOOL else ("mul", "add")
    return arrays.fold(plus, arrays.map(times, *factors), range(first_sum, len(left.shape)))
