"""Validation of arguments.

A traced value cannot raise, so a bad one becomes NaN in every entry, and so does each run on it.
"""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxll._core.labelled import keep_labels

Range = tuple[float, float]
Scalar = float | jax.Array  # an argument that may be traced
Numbers = np.ndarray | jax.Array  # an array that may be traced
Prior = Numbers | None  # `[M]` probabilities, or None for uniform ones
REALS: Range = (-math.inf, math.inf)
_LONGEST_RANGE = 10**8


def is_traced(*values: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_stepped() -> bool:
    """Tell whether runs are to step in Python, as they do under `jax.disable_jit`."""
    return jax.config.jax_disable_jit  # type: ignore[attr-defined]


def as_count(name: str, value: Any, *, minimum: int = 1, maximum: int = 2**31 - 1) -> int:
    """Return a whole number known before compilation. `1e6` is one; `2.5` and `True` are not."""
    if is_traced(value):
        raise ValueError(f"{name} sets a shape, so it must be a Python integer, not a traced value")
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    if not minimum <= float(value) <= maximum:
        raise ValueError(f"{name} must be between {minimum} and {maximum}, got {value}")
    return int(float(value))


def as_choice(name: str, value: object, choices: Iterable[str]) -> str:
    choices = tuple(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def as_array(name: str, value: Any, *, shapes: Mapping[int, str] | None = None) -> Any:
    """Return a float array: a private NumPy copy, or a JAX array if traced.

    `shapes` maps each accepted rank to its description, such as `{2: "[T, M]"}`.
    """
    if isinstance(value, range):
        # NumPy would make a Python integer of each entry first.
        if value[_LONGEST_RANGE:]:
            raise ValueError(f"{name} is {value}, but may have at most {_LONGEST_RANGE:,} entries")
        value = np.arange(value.start, value.stop, value.step, dtype=float)
    if is_traced(value):
        array: Any = jax.numpy.asarray(value) * 1.0
    else:
        try:
            if np.iscomplexobj(value) or value is None:
                raise TypeError(f"got {type(value).__name__}")
            if np.ma.is_masked(value):
                raise TypeError("some are masked, and the mask would be lost")
            # Large float32 tables stay as they are rather than doubling in size.
            is_single = getattr(value, "dtype", None) == np.float32
            array = np.array(value, dtype=np.float32 if is_single else np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be real numbers in a regular shape: {error}") from None
        keep_labels(name, value, array)
    if shapes is not None and array.ndim not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(shapes.values())}, got {list(array.shape)}"
        )
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {list(array.shape)}")
    return array


def nan_unless(is_valid: Any, value: Any) -> Any:
    """Refuse a traced value, in the only way that a trace allows."""
    return jax.numpy.where(jax.numpy.all(is_valid), value, math.nan)


def _require(is_valid: Any, value: Any, message: Callable[[], str]) -> Any:
    """Return a valid value. Refuse another: by NaN if it is traced, and else with the message."""
    if is_traced(value):
        return nan_unless(is_valid, value)
    if not np.all(is_valid):
        raise ValueError(message())
    return value


def check_within(name: str, array: Any, bounds: Range, *, where: Any = None, hint: str = "") -> Any:
    """Return `array`, if the entries that `where` keeps are finite and within `bounds`."""
    if is_traced(array, bounds, where):
        is_valid = jax.numpy.isfinite(array) & (array >= bounds[0]) & (array <= bounds[1])
        return nan_unless(is_valid if where is None else is_valid | ~where, array)
    values = np.asarray(array)
    low, high = np.asarray(bounds).astype(values.dtype)
    least, most = values.min(initial=high), values.max(initial=low)
    if low <= least and most <= high and np.isfinite([least, most]).all():
        return array
    bad = ~(np.isfinite(values) & (values >= low) & (values <= high))
    if not (bad := bad if where is None else bad & where).any():
        return array
    position = np.unravel_index(bad.argmax(), bad.shape)
    cell = f"{name}[{', '.join(map(str, position))}]" if position else name
    if len(position) == 2:
        cell += f" (row {position[0]}, column {position[1]}, counting from 0)"
    raise ValueError(
        f"{cell} is {values[position]}, but must be a finite number in [{low:g}, {high:g}]{hint}"
    )


def check_nearly_within(name: str, array: Any, bounds: Range, *, remedy: str) -> None:
    """Check as `check_within` does, with room for the rounding of data that was scaled to fit."""
    slack = 1e-6 * (bounds[1] - bounds[0])
    is_outside = (array < bounds[0] - slack) | (array > bounds[1] + slack)
    check_within(name, array, bounds, where=is_outside, hint=f"; {remedy}")


def as_integers(name: str, value: Any, bounds: Range, *, dtype: type = np.int32) -> Any:
    """Return a vector of whole numbers within `bounds`."""
    array = as_array(name, value, shapes={1: "[n] (a list)"})
    check_within(name, array, bounds)
    if not is_traced(array) and (is_broken := array % 1 != 0).any():
        position = is_broken.argmax()
        raise ValueError(f"{name}[{position}] is {array[position]}, but must be a whole number")
    return array.astype(dtype)


def as_number(
    name: str, value: Any, *, low: float = 0.0, high: float = math.inf, positive: bool = False
) -> Any:
    """Return a finite scalar in [low, high], as a Python float unless it is traced."""
    if type(value) is float and not is_traced(low, high) and max(low, 0) < value < high:
        return value  # the usual case, which spaces and plans meet many times in a run
    number = as_array(name, value, shapes={0: "[] (one number)"})
    number = check_within(name, number, (low, high))
    if positive:
        number = _require(number > 0, number, lambda: f"{name} must be positive, got {number}")
    return number if is_traced(number) else float(number)


def as_positive(name: str, value: Any) -> Numbers:
    """Return one positive number, or one for each expert."""
    array = as_array(name, value, shapes={0: "[] (one number)", 1: "[M]"})
    array = check_within(name, array, (0, math.inf))
    return _require(
        array > 0, array, lambda: f"{name} must be positive for every expert, got {array}"
    )


def as_range(name: str, value: Any) -> Range:
    """Return a pair (low, high) with low < high. Either end may be infinite."""
    pair, message = as_array(name, value), f"{name} must be a pair (low, high) with low < high"
    if pair.shape != (2,):
        raise ValueError(f"{message}, got {value!r}")
    low, high = _require(pair[0] < pair[1], pair, lambda: f"{message}, got {value!r}")
    return (low, high) if is_traced(pair) else (float(low), float(high))


def as_prior(prior: Any, name: str = "prior") -> Any:
    """Return a probability vector, or None for the uniform one."""
    if prior is None:
        return None
    prior = as_array(name, prior, shapes={1: "[M]"})
    prior = check_within(name, prior, (0, math.inf))
    return _require(
        abs(prior.sum() - 1) <= 1e-3,
        prior,
        lambda: f"{name} must sum to 1, but sums to {prior.sum().round(6)}; divide it by its sum",
    )


def as_pair(method: str, form: str, returned: object) -> tuple[Any, Any]:
    """Check what a user's method returned. An array of two entries would unpack too."""
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise ValueError(f"{method} must return {form}")
    return returned


def as_names(names: Iterable[object] | None, count: int) -> tuple[str, ...] | None:
    """Return one name for each expert, or for each representation."""
    if names is None:
        return None
    labels = (names,) if isinstance(names, str) else tuple(str(name) for name in names)
    if len(labels) != count:
        raise ValueError(f"names has {len(labels)} entries, but {count} are needed")
    return labels
