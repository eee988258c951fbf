"""A result as a pandas frame or an xarray data set."""

import itertools
import json
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxll._results.labels import label_array, label_columns

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from jaxll._results.result import Result

MAX_FRAME_CELLS = 250_000_000


def to_pandas(result: "Result") -> "pd.DataFrame":
    import pandas as pd

    arrays, shape = result._arrays(), result._shape
    if (count := sum(np.size(array) for array in arrays.values())) > MAX_FRAME_CELLS:
        raise ValueError(
            f"a frame of {count:,} numbers is past the limit of {MAX_FRAME_CELLS:,}; "
            "select fewer saves or seeds, or use to_xarray() or mean().to_pandas()"
        )
    columns = label_columns(result.axes, shape)
    seeds = np.asarray(result.seeds)
    seeds = seeds.reshape(*seeds.shape[:-1], *[1] * (len(shape) - seeds.ndim - 1), -1, 1)
    columns["seed"] = np.broadcast_to(seeds, shape).ravel()
    columns["save_at"] = np.broadcast_to(result.save_at[..., None, :], shape).ravel()
    blocks = [pd.DataFrame(columns)]
    for field, array in arrays.items():
        inner = itertools.product(*result._inner_axes(field).values())
        names = [f"{field}[{', '.join(map(str, cell))}]" if cell else field for cell in inner]
        blocks.append(pd.DataFrame(np.asarray(array).reshape(-1, len(names)), columns=names))
    return pd.concat(blocks, axis=1)


def to_xarray(result: "Result") -> "xr.Dataset":
    try:
        import xarray as xr
    except ImportError:
        raise ImportError("to_xarray needs xarray: pip install xarray") from None

    axes, points = result.axes, result.save_at
    time = "save_at" if points.ndim == 1 else "save"
    coordinates: dict[str, Any] = {name: label_array(labels) for name, labels in axes.items()}
    coordinates["seed"] = result._seed_ids()
    coordinates["save_at"] = ((*axes, time)[-points.ndim :], points)
    variables = {}
    for field, array in result._arrays().items():
        inner = result._inner_axes(field)
        coordinates |= {name: label_array(labels) for name, labels in inner.items()}
        variables[field] = ((*axes, "seed", time, *inner), np.asarray(array))
    attributes = {"unit": "tasks" if result.by_task else "rounds", "info": json.dumps(result.info)}
    return xr.Dataset(variables, coordinates, attributes)
