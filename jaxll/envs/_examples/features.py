"""From a user's rows to checked, centred features."""

import bisect
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from jaxtyping import Float, PyTree

from jaxll.envs._tasks.labels import plain_scalar

MAX_WIDTH = 4096  # a head holds matrices of width x width
_LARGEST = 1e30  # float32 must hold a row's length

Inputs: TypeAlias = PyTree  # rows in any form: an array, a DataFrame, a list of texts, a dict


class Transformer(Protocol):
    def transform(self, X: Inputs, /) -> Inputs: ...


Representation = Callable[[Inputs], Inputs] | Transformer
Representations = Mapping[str, Representation]
Features = Float[np.ndarray, "rows features"]
Columns = list[str] | None


class Layout(NamedTuple):
    """The representations' features side by side, and their fixed change of units.

    That change is made in float64, so that float32 loses no digits to a large offset. With a
    sample it standardises. Without one it only moves the origin to the first row.
    """

    representations: Representations
    widths: list[int]
    columns: list[Columns]  # of the representations that give a DataFrame, or all of one
    is_standard: bool
    origin: Float[np.ndarray, " features"]
    scale: Float[np.ndarray, " features"]

    @classmethod
    def of(cls, representations: Representations, X: Inputs, sample: Inputs | None) -> "Layout":
        if not isinstance(representations, Mapping) or not representations:
            raise ValueError("representations must be a dict that names at least one")
        rows, source = (X, "X") if sample is None else (sample, "sample")
        whole, widths, columns = _read(representations, rows, source)
        origin, scale = whole[0].copy(), np.ones(sum(widths))
        if sample is not None:
            if len(whole) < 2:
                raise ValueError("sample needs at least two rows to set a scale")
            # Measured from one of the rows, a constant has a variance of exactly 0.
            gaps = whole - origin
            variances = np.add.reduceat(gaps.var(0), np.cumsum([0, *widths[:-1]]))
            scale = np.repeat(np.sqrt(np.where(variances > 0, variances, 1)), widths)
            origin += gaps.mean(0)
        return cls(dict(representations), widths, columns, sample is not None, origin, scale)

    def features(self, X: Inputs) -> Features:
        whole, widths, columns = _read(self.representations, X, "X")
        for n, name in enumerate(self.representations):
            if (width := widths[n]) != (needed := self.widths[n]):
                raise _error(name, 0, "X", f"has {width} features, but {needed} are needed")
            if (found := columns[n]) and (earlier := self.columns[n]) and found != earlier:
                raise _error(name, 0, "X", f"has the columns {found}, but earlier {earlier}")
        # A sample's scale may be tiny.
        return ((whole - self.origin) / self.scale).clip(-2 * _LARGEST, 2 * _LARGEST)


def as_labels(y: Iterable[Hashable], count: int) -> list[Hashable]:
    if isinstance(y, str) or not isinstance(y, Iterable) or getattr(y, "ndim", 1) != 1:
        raise ValueError("y must be a list or a vector, with one label for each row of X")
    if len(labels := list(map(plain_scalar, y))) != count:
        raise ValueError(f"X has {count} rows, but y has {len(labels)}")
    return labels


def _error(name: str, row: int, source: str, fault: str) -> ValueError:
    return ValueError(f"row {row} of {source} (counting from 0) in representation {name!r} {fault}")


def _read(
    given: Representations, X: Inputs, source: str
) -> tuple[Features, list[int], list[Columns]]:
    """Return all the features side by side, and each representation's width and columns."""
    parts, columns = zip(*(_apply(*one, X, source) for one in given.items()), strict=True)
    if len(set(map(len, parts))) > 1:
        counts = dict(zip(given, map(len, parts), strict=True))
        raise ValueError(f"the representations give different numbers of rows: {counts}")
    if not abs(whole := np.concatenate(parts, axis=1)).max() <= _LARGEST:
        for name, part in zip(given, parts, strict=True):
            for row, n in np.argwhere(~(abs(part) <= _LARGEST)):
                rule = f"it must be finite and at most {_LARGEST:g} in size"
                raise _error(name, row, source, f"has {part[row, n]} in feature {n}; {rule}")
    return whole, [part.shape[1] for part in parts], list(columns)


def _apply(name: str, function: Representation, X: Inputs, source: str) -> tuple[Features, Columns]:
    if not callable(transform := getattr(function, "transform", function)):
        raise ValueError(f"representation {name!r} must be a function or a fitted transformer")

    def read(X: Inputs) -> tuple[np.ndarray, Columns]:
        given = transform(X)
        columns = list(map(str, given.columns)) if hasattr(given, "columns") else None
        if hasattr(given, "toarray"):
            _check_shape(name, given.shape)  # before a huge sparse matrix fills the memory
            given = given.toarray()
        if np.ma.isMaskedArray(given):
            given = np.ma.filled(given.astype(float), np.nan)
        if np.iscomplexobj(given := np.asarray(given)):
            raise TypeError("its numbers are complex")
        if columns is None and hasattr(X, "columns") and given.shape[1:] == X.shape[1:]:
            columns = list(map(str, X.columns))  # as from `to_numpy`, which goes by position
        return given.astype(float, copy=False), columns

    try:
        part, columns = read(X)
    except (ValueError, TypeError, IndexError, KeyError) as error:
        raise _error(name, _first_failure(read, X), source, f"cannot be read: {error}") from error
    _check_shape(name, part.shape)
    return part, columns


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        wanted = f"[rows, features] with at least one of each, got {list(shape)}"
        raise ValueError(f"representation {name!r} must give {wanted}. One row is X[i : i + 1]")
    if shape[1] > MAX_WIDTH:
        advice = f"the limit is {MAX_WIDTH}; reduce them first, as with TruncatedSVD"
        raise ValueError(f"representation {name!r} has {shape[1]} features, but {advice}")


def _first_failure(read: Callable[[Inputs], object], X: Inputs) -> int:
    """Find by bisection the row at which a transformer, which names none, starts to fail."""

    def fails(row: int) -> bool:
        try:
            read({n: X[n][: row + 1] for n in X} if isinstance(X, Mapping) else X[: row + 1])
        except Exception:
            return True
        return False

    # A slice past the end is the whole, so the number of rows need not be known.
    return bisect.bisect_left(range(2**31), True, key=fails)
