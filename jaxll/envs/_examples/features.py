"""From a user's rows to checked, centred features."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from jaxtyping import Float, PyTree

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

    widths: list[int]
    columns: list[Columns]  # of the representations that give a DataFrame, or all of one
    is_standard: bool
    origin: Float[np.ndarray, " features"]
    scale: Float[np.ndarray, " features"]

    @classmethod
    def of(cls, representations: Representations, X: Inputs, *, is_sample: bool) -> "Layout":
        if not isinstance(representations, Mapping) or not representations:
            raise ValueError("representations must be a dict that names at least one")
        source = "sample" if is_sample else "X"
        parts, columns = zip(
            *(_apply(*one, X, source) for one in representations.items()), strict=True
        )
        whole, widths = _joined(representations, parts, source), [part.shape[1] for part in parts]
        if not is_sample:
            return cls(widths, list(columns), False, whole[0].copy(), np.ones(sum(widths)))
        if len(whole) < 2:
            raise ValueError("sample needs at least two rows to set a scale")
        # Measured from one of the rows, a constant has a variance of exactly 0.
        scales = [np.sqrt((part - part[0]).var(0).sum()) or 1.0 for part in parts]
        origin = whole[0] + (whole - whole[0]).mean(0)
        return cls(widths, list(columns), True, origin, np.repeat(scales, widths))

    def features(self, representations: Representations, X: Inputs) -> Features:
        parts = []
        for name, width, columns in zip(representations, self.widths, self.columns, strict=True):
            part, found = _apply(name, representations[name], X, "X")
            if part.shape[1] != width:
                raise _error(name, 0, "X", f"has {part.shape[1]} features, but {width} are needed")
            if found and columns and found != columns:
                raise _error(name, 0, "X", f"has the columns {found}, but earlier {columns}")
            parts.append(part)
        scaled = (_joined(representations, parts, "X") - self.origin) / self.scale
        return scaled.clip(-2 * _LARGEST, 2 * _LARGEST)  # a sample's scale may be tiny


def _error(name: str, row: int, source: str, fault: str) -> ValueError:
    return ValueError(f"row {row} of {source} (counting from 0) in representation {name!r} {fault}")


def _joined(representations: Representations, parts: Sequence[Features], source: str) -> Features:
    if len(set(map(len, parts))) > 1:
        counts = dict(zip(representations, map(len, parts), strict=True))
        raise ValueError(f"the representations give different numbers of rows: {counts}")
    whole = np.concatenate(parts, axis=1)
    if not abs(whole).max() <= _LARGEST:
        row, column = np.argwhere(~(abs(whole) <= _LARGEST))[0]
        places = [
            (n, i)
            for n, part in zip(representations, parts, strict=True)
            for i in range(part.shape[1])
        ]
        name, feature = places[column]
        fault = f"has {whole[row, column]} in feature {feature}"
        raise _error(
            name, row, source, f"{fault}; it must be finite and at most {_LARGEST:g} in size"
        )
    return whole


def _apply(
    name: str, representation: Representation, X: Inputs, source: str
) -> tuple[Features, Columns]:
    transform = getattr(representation, "transform", representation)
    if not callable(transform):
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
        raise ValueError(
            f"representation {name!r} must give [rows, features] with at least one of each, got "
            f"{list(shape)}. One row is X[i : i + 1]"
        )
    if shape[1] > MAX_WIDTH:
        raise ValueError(
            f"representation {name!r} has {shape[1]} features, but the limit is {MAX_WIDTH}; "
            "reduce them first, as with TruncatedSVD"
        )


def _first_failure(read: Callable[[Inputs], object], X: Inputs) -> int:
    """Find by bisection the row at which a transformer, which names none, starts to fail."""
    tables = X if isinstance(X, Mapping) else {"": X}

    def fails(row: int) -> bool:
        try:
            start = {name: table[: row + 1] for name, table in tables.items()}
            read(start if tables is X else start[""])
        except Exception:
            return True
        return False

    # A slice past the end is the whole, so the number of rows need not be known.
    return bisect.bisect_left(range(2**31), True, key=fails)
