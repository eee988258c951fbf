"""Calling a kernel on arrays. Native code checks nothing, so the arguments are checked here."""

import ctypes
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray

from jaxll._backends.native.allocate import CACHE_LINE
from jaxll._backends.native.emit import CONTROL_WORDS, NEXT_ROW, ROWS, STOP, TURNS
from jaxll._backends.native.load import Entry, load
from jaxll._backends.native.target import Target
from jaxll._core.states import is_key


def stored_as(like: ShapedArray | jax.ShapeDtypeStruct) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and type that NumPy holds a value in. A key is its two words."""
    if is_key(like):
        return (*like.shape, 2), np.dtype(np.uint32)
    return tuple(like.shape), np.dtype(like.dtype)


def as_buffer(value: object, like: ShapedArray) -> np.ndarray:
    """Return a value as a kernel reads it, without a copy where it can."""
    if isinstance(value, jax.Array) and is_key(value):
        with jax.core.eval_context():
            value = jax.random.key_data(value)
    return np.require(value, stored_as(like)[1], ["C", "A"])


class Signature(NamedTuple):
    inputs: list[ShapedArray]  # of one row
    outputs: list[ShapedArray]
    own: tuple[int, ...]  # the places of the inputs that have rows
    constants: list[np.ndarray]  # arguments too, so that the code does not depend on their values


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    text: str
    target: Target
    signature: Signature
    lanes: int
    scratch_bytes: int  # for each thread
    turns: int | None  # of the main loop, for each block of lanes

    @functools.cached_property
    def entry(self) -> Entry:
        return load(self.text, self.target)

    def blank_outputs(self, *rows: int) -> list[np.ndarray]:
        return [
            np.empty((*rows, *shape), dtype)
            for shape, dtype in map(stored_as, self.signature.outputs)
        ]

    def bind(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        sources: Sequence[np.ndarray] = (),
        rows: int = 1,
    ) -> "Call":
        """Return a call that fills `rows` rows of `outputs`, which overlap no input.

        Row `r` reads the row `sources[n][r]` of the n-th input that has rows.
        """
        lengths = dict.fromkeys(range(len(inputs)), 1)
        for place, source in zip(self.signature.own, sources, strict=True):
            _check(source, (), np.dtype(np.int32), rows)
            lengths[place] = int(source.max()) + 1 if source.min() >= 0 else -1
        for place, (array, like) in enumerate(zip(inputs, self.signature.inputs, strict=True)):
            _check(array, *stored_as(like), lengths[place])
        for array, like in zip(outputs, self.signature.outputs, strict=True):
            _check(array, *stored_as(like), rows)
            if not array.flags.writeable:
                raise ValueError("a kernel cannot write its results to a read-only array")
        return Call(self, [*inputs, *outputs, *sources, *self.signature.constants], rows)


def _check(array: np.ndarray, shape: Sequence[int], dtype: np.dtype, rows: int) -> None:
    fits = array.dtype == dtype and array.size == rows * math.prod(shape)
    if not (fits and array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(
            f"a kernel needs {rows} contiguous rows of {dtype}{list(shape)}, "
            f"got {array.dtype}{list(array.shape)}"
        )


class Call:
    """A kernel with its arguments. Any number of workers may share out its rows."""

    def __init__(self, kernel: Kernel, arrays: list[np.ndarray], rows: int) -> None:
        self._kernel, self._entry, self._arrays = kernel, kernel.entry, arrays
        self._pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        self._control = (ctypes.c_int64 * CONTROL_WORDS)()
        self._control[ROWS] = rows
        self._locks: list[threading.Lock] = []
        self.blocks = -(-rows // kernel.lanes)

    def __call__(self) -> None:
        """Compute every row, again and in this thread. It costs about a microsecond."""
        self._control[NEXT_ROW] = 0
        self._entry(*self._kept[1])

    def worker(self) -> Callable[[], None]:
        """Return a thread's task, which computes blocks of rows until none is left."""
        memory, lock = self._prepare(), threading.Lock()
        self._locks.append(lock)

        def work() -> None:
            with lock:
                self._entry(*memory[1])

        return work

    def finish(self) -> None:
        """Make every worker leave at the end of its innermost loop's turn, and wait for that."""
        self._control[STOP] = 1
        for lock in self._locks:
            with lock:
                pass

    @property
    def is_stopped(self) -> bool:
        return bool(self._control[STOP])

    @property
    def progress(self) -> float:
        """The part that is done."""
        if self._kernel.turns:
            return min(1, self._control[TURNS] / (self._kernel.turns * self.blocks))
        return (
            max(0, min(self._control[NEXT_ROW] // self._kernel.lanes, self.blocks) - 1)
            / self.blocks
        )

    @functools.cached_property
    def _kept(self) -> tuple[np.ndarray, tuple[int, int, int]]:
        return self._prepare()

    def _prepare(self) -> tuple[np.ndarray, tuple[int, int, int]]:
        scratch = np.empty(self._kernel.scratch_bytes + CACHE_LINE, np.uint8)
        start = scratch.ctypes.data + -scratch.ctypes.data % CACHE_LINE
        return scratch, (ctypes.addressof(self._pointers), start, ctypes.addressof(self._control))
