"""Opening a saved result, or what a checkpoint holds so far."""

import warnings
from pathlib import Path

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, distinct
from jaxll._game.plan import even_saves
from jaxll._results import storage
from jaxll._results.labels import plain_label
from jaxll._results.result import Result
from jaxll._study.folder import Folder, positions_by_fingerprint
from jaxll._study.recipes import recipes
from jaxll._study.table.store import Labels, Store


def load(path: PathLike) -> Result:
    """Read what `Result.save` wrote, or a checkpoint folder, from this or any earlier release.

    A folder gives the study last asked of it, on every seed that some cell has finished. What is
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
    header, arrays = folder.study
    identity, positions = header["identity"], positions_by_fingerprint(header["cells"])
    blocks = folder.holding(positions)
    seeds = [block[0] for block in map(folder.read_block, blocks) if block]
    if not seeds:
        raise ValueError(f"the checkpoint {path} holds no finished block of its last study")
    store = Store(len(header["cells"]), np.unique(np.concatenate(seeds)))
    axes = tuple((name, plain_label(labels)) for name, labels in identity["experiment"]["axes"])
    if header["version"] == 1:
        _, sample = next(iter(folder.samples(set(positions), 1).values()))
        by_task, count = "meta_regret" in sample, sample["regret"].shape[1]
        save_at = _first_saves(path, identity["experiment"], by_task, count)
        save_at = save_at.reshape(*(len(labels) for _, labels in axes), -1)
        labels = Labels(axes, save_at, by_task, None)
    else:
        names = header["names"] and tuple(header["names"])
        labels = Labels(axes, arrays["save_at"], header["by_task"], names)
    folder.fill(store, positions, folder.holding(positions), labels)
    info = identity | {"block_size": distinct(sorted(store.block_sizes))}
    info |= {name: header[name] for name in ("programs",) if name in header}
    if unfinished := int((~store.done).sum()):
        info["unfinished"] = unfinished
        message = f"{unfinished} of the {store.done.size} runs in {path} are unfinished, and so NaN"
        warnings.warn(message, stacklevel=2)
    return labels.result(store.arrays, store.seeds, info, None)


def _first_saves(path: PathLike, experiment: Header, by_task: bool, count: int) -> np.ndarray:
    """`[positions, saves]`. Version 1 kept only a hash of long lists, which even ones match."""
    unit = "num_tasks" if by_task else "num_rounds"
    stored, rows = experiment["save_at"], []
    for recipe in recipes(experiment):
        even = np.array(even_saves(recipe[unit] or 0, count), np.int64)
        if isinstance(recipe["save_at"], list):
            rows.append(recipe["save_at"])
        elif describe(even) in ([stored] if isinstance(stored, dict) else stored):
            rows.append(even.tolist())
        else:
            raise ValueError(
                f"jaxll 0.1.0 did not store the save_at of {path}; run the study on this "
                "checkpoint once, which keeps its blocks"
            )
    return np.array(rows)
