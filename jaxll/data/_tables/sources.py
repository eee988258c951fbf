"""Open whatever the user has: a text file, a workbook, Parquet, NumPy files, or data in memory."""

import dataclasses
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd

from jaxll.data._tables import limits
from jaxll.data._tables.cells import decimal_mark, text_of
from jaxll.data._tables.containers import as_format, choose, require, unpacked_size
from jaxll.data._tables.delimited import read_delimited
from jaxll.data._tables.sheet import Options, Sheet, without_codes
from jaxll.data._tables.workbook import read_workbook

_UNREAD = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".pkl", ".mat", ".rds", ".h5", ".zip"}


def source_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    return "the DataFrame" if isinstance(source, pd.DataFrame) else "the array"


def open_source(source: object, options: Options) -> Sheet | np.ndarray:
    """The table in `source`, or its array of real numbers if it has no named columns."""
    na = [options.na] if isinstance(options.na, str | int | float) else options.na
    blanks, found = frozenset(map(text_of, na)), _open(source, options)
    if isinstance(found, Sheet):
        return dataclasses.replace(found, na=blanks)
    return without_codes(found, blanks, options.decimal) if blanks else found


def _open(source: object, options: Options) -> Sheet | np.ndarray:
    name, decimal = source_name(source), options.decimal
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, name, decimal)
    if hasattr(source, "read"):
        raise ValueError("source must be a path, a DataFrame or an array, not an open file")
    if not isinstance(source, str | os.PathLike):
        with as_format(name, "a table"):
            array = np.asarray(source)
        if isinstance(source, np.ma.MaskedArray) and array.dtype.kind in "biuf":
            array = np.where(source.mask, np.nan, array)
        return _from_array(array, name, decimal)
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    limits.check_bytes(path.stat().st_size, name)
    if suffix in _UNREAD:
        raise ValueError(f"{name}: {suffix} is not read; save it as CSV, xlsx, Parquet, npy or npz")
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, name, options)
    if suffix in (".parquet", ".pq"):
        return _from_frame(_read_parquet(path, name), name, decimal)
    if suffix == ".npy":
        with as_format(name, "a NumPy array of numbers"):
            array = np.lib.format.open_memmap(path, mode="r")
        return _from_array(array, name, decimal)
    if suffix == ".npz":
        return _read_archive(path, name, options.sheet, decimal)
    content: Path | bytes = path
    if suffix == ".gz" or not path.is_file():  # a pipe can be read only once
        with (
            as_format(name, "a table"),
            (gzip.open if suffix == ".gz" else open)(path, "rb") as file,
        ):
            content = file.read(limits.MAX_BYTES + 1)
        limits.check_bytes(len(content), name)
    return read_delimited(content, name, options)


def _from_frame(frame: pd.DataFrame, name: str, decimal: str | None) -> Sheet:
    limits.check_cells(frame.size, name)
    if frame.empty:
        raise ValueError(f"{name}: there are no rows of numbers")
    levels_of = (own if isinstance(own, tuple) else (own,) for own in frame.columns)
    names = [" ".join(filter(None, map(text_of, own))) for own in levels_of]
    cells = frame.set_axis(range(len(names)), axis="columns")
    levels = [text_of(level) for level in frame.index.names]
    if any(levels) or not frame.index.equals(pd.RangeIndex(len(frame))):
        index = pd.DataFrame({j: frame.index.get_level_values(j) for j in range(len(levels))})
        cells = pd.concat([index, cells.reset_index(drop=True)], axis="columns", ignore_index=True)
        names = levels + names
    else:
        levels = []
    return Sheet(
        source=name,
        names=names,
        cells=cells.reset_index(drop=True),
        decimal=decimal or decimal_mark(cells.head(20).to_numpy(dtype=object).ravel()),
        unit="row",
        num_index_columns=len(levels),
    )


def _from_array(array: np.ndarray, name: str, decimal: str | None) -> Sheet | np.ndarray:
    limits.check_cells(array.size, name)
    if array.dtype.names and array.ndim == 1:
        return _from_frame(pd.DataFrame(array), name, decimal)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name}: must hold real numbers, not {array.dtype}")
    return np.array(array, dtype=float)


def _read_parquet(path: Path, name: str) -> pd.DataFrame:
    require("pyarrow", name)
    import pyarrow.parquet

    with as_format(name, "Parquet"):
        metadata = pyarrow.parquet.read_metadata(path)
    limits.check_cells(metadata.num_rows * metadata.num_columns, name)
    with as_format(name, "Parquet"):
        return pd.read_parquet(path)


def _read_archive(
    path: Path, name: str, key: str | None, decimal: str | None
) -> Sheet | np.ndarray:
    """The array called `key` or "losses", the only array, or equally long vectors as columns."""
    limits.check_bytes(unpacked_size(path, name, "npz"), name)
    with as_format(name, "npz"), np.load(path, allow_pickle=False) as archive:
        arrays = {own: np.asarray(array) for own, array in archive.items()}
    shapes = {array.shape for array in arrays.values()}
    if key is None and len(arrays) > 1 and len(shapes) == 1 and len(min(shapes)) == 1:
        return _from_frame(pd.DataFrame(arrays), name, decimal)
    if key is None and "losses" in arrays and "awake" in arrays:
        raise ValueError(
            f"{name}: 'awake' would be ignored; store NaN in 'losses' and set blanks to 'asleep', "
            "or set sheet to 'losses'"
        )
    chosen = choose(list(arrays), key or ("losses" if "losses" in arrays else None), name, "array")
    return _from_array(arrays[chosen], name, decimal)
