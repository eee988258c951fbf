"""Opening a saved result, or what a checkpoint holds so far."""

import warnings
from pathlib import Path

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._core.describe import distinct
from jaxll._results import storage
from jaxll._results.labels import Axes
from jaxll._results.result import Result
from jaxll._study.checkpoint.folder import Folder, positions_by_id
from jaxll._study.migrations import Finished
from jaxll._study.table.store import Store
from jaxll._study.table.union import Layout


def load(path: PathLike) -> Result:
    """Read what `Result.save` wrote, or a checkpoint folder, from this or any earlier release.

    A folder gives its latest study, on those of its seeds that some cell has finished. What is
    not finished is NaN, and `info["unfinished"]` counts those pairs of a cell and a seed.

    The arrays are NumPy's. Nothing in a file is executed. One that is damaged, of another kind or
    of a newer format raises ValueError.

    >>> import jaxll, tempfile
    >>> env = jaxll.envs.Bernoulli([0.3, 0.5])
    >>> result = jaxll.simulate(jaxll.learners.Hedge(), env, key=0, seeds=4, num_rounds=50)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/hedge.npz")
    ...     jaxll.load(f"{folder}/hedge.npz").regret.shape
    (4, 50)
    """
    if not Path(path).expanduser().is_dir():
        return storage.read(Result, path)
    folder = Folder(path)
    if folder.study is None:
        raise ValueError(f"{path} is a folder, but no checkpoint; name a result's file")
    positions = positions_by_id(folder.study[0]["served"])
    # Only the seeds are kept of this first reading, so that no number is in memory twice.
    finished = [
        Finished(block.path.name, [name for name, _ in block.cells], part.seeds, [*part.arrays])
        for block in folder.holding(positions)
        if (part := folder.read(block))
    ]
    seeds = np.unique(
        np.concatenate([np.zeros(0, np.uint32), *(block.seeds for block in finished)])
    )
    if finished:
        header, arrays = folder.earlier.completed(folder.study, finished, seeds)
        asked = arrays["seeds"]
        seeds = asked[np.isin(asked, seeds)] if asked.ndim else seeds[seeds < asked]
    if not len(seeds):
        raise ValueError(f"the checkpoint {path} holds no finished block of its latest study")

    info, axes, points = header["identity"], Axes.from_json(header["axes"]), arrays["save_at"]
    layout = Layout(
        axes=axes,
        save_at=np.broadcast_to(
            points.reshape(-1, points.shape[-1]), (axes.size, points.shape[-1])
        ),
        by_task=header["by_task"],
        names=header["names"] and tuple(header["names"]),
        record=info["experiment"]["record"],
        switches=info["experiment"]["switches"],
    )
    store = Store(axes.size, seeds)
    folder.fill(store, layout, folder.holding(positions), positions)
    info = info | {"block_size": distinct(sorted(store.block_sizes))}
    if unfinished := int((~store.done).sum()):
        info["unfinished"] = unfinished
        message = f"{unfinished} of the {store.done.size} runs in {path} are unfinished, and so NaN"
        warnings.warn(message, stacklevel=2)
    return layout.result(store.arrays, seeds, info, None)
