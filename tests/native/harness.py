"""Runs a function as a kernel between guard pages, and compares it with `jax.vmap` under XLA."""

import ctypes
import mmap

import jax
import numpy as np

from jaxll._backends.native.allocate import CACHE_LINE
from jaxll._backends.native.compiler import lower, simplify
from jaxll._backends.native.emit import CONTROL_WORDS, ROWS
from jaxll._backends.native.target import host

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(array, at_end):
    """A copy that ends, or begins, at a page which kills the process when it is touched."""
    page = mmap.PAGESIZE
    inside = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    for start in (0, page + inside):
        assert _protect(memory.ctypes.data + start, page, 0) == 0
    start = page + (inside - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def kernel_for(function, arguments, own, lanes, target=None):
    rows = [one[0] if place in own else one for place, one in enumerate(arguments)]
    jaxpr = jax.make_jaxpr(lambda *given: function(*given))(*rows)
    return lower(simplify(jaxpr), own, lanes, target).kernel


def arrays_for(kernel, arguments, own):
    """The kernel's arguments in order, and which of them are its results."""
    rows = len(arguments[own[0]])
    inputs, outputs = [np.array(one) for one in arguments], kernel.blank_outputs(rows)
    sources = [np.arange(rows, dtype=np.int32)] * len(own)
    arrays = [*inputs, *outputs, *sources, *kernel.signature.constants]
    return arrays, slice(len(inputs), len(inputs) + len(outputs)), rows


def run_guarded(kernel, arguments, own, at_end):
    arrays, results, rows = arrays_for(kernel, arguments, own)
    arrays = [guarded(array, at_end) for array in arrays]
    # All ones are NaNs, which show if a value is read before it is written.
    scratch = guarded(np.full(kernel.scratch_bytes, 255, np.uint8), at_end)
    assert scratch.ctypes.data % CACHE_LINE == 0
    pointers = np.array([array.ctypes.data for array in arrays], np.uint64)
    control = np.zeros(CONTROL_WORDS, np.int64)
    control[ROWS] = rows
    kernel.entry(pointers.ctypes.data, scratch.ctypes.data, control.ctypes.data)
    for given, array in zip(arguments, arrays, strict=False):
        assert array.tobytes() == np.asarray(given).tobytes(), "an input was overwritten"
    return arrays[results]


def expected_of(function, arguments, own):
    axes = [0 if place in own else None for place in range(len(arguments))]
    return [
        np.asarray(one) for one in jax.tree.leaves(jax.jit(jax.vmap(function, axes))(*arguments))
    ]


def assert_same(found, expected, rtol=0.0, atol=0.0, names=None):
    assert len(found) == len(expected)
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        label = names[place] if names else f"result {place}"
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=label, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=label, strict=True)


def check(function, *arguments, own=None, expected=None, **options):
    """Both layouts agree with XLA. The arguments at the places `own` have a row for each lane."""
    own = tuple(range(len(arguments))) if own is None else own
    expected = expected_of(function, arguments, own) if expected is None else expected
    for lanes in (1, host().width):
        kernel = kernel_for(function, arguments, own, lanes)
        for at_end in (False, True):
            assert_same(run_guarded(kernel, arguments, own, at_end), expected, **options)
