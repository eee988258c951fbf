"""A checkpoint folder: its files, a study's use of them, and `load`. See docs/formats.md."""

import dataclasses
import functools
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Header
from jaxll._core.describe import digest, distinct, first_difference
from jaxll._core.sameness import BUILT_IN, Identity, difference
from jaxll._game.recording import FINAL_STATE
from jaxll._results import storage
from jaxll._results.labels import Axes, Place, common_row
from jaxll._results.result import Result
from jaxll._study.grid.cells import Cell, spread
from jaxll._study.identities import Config, ConfigIndex, Identities, cell_id
from jaxll._study.migrations import BLOCK, STUDY, EarlierReleases, numbered
from jaxll._study.table import STATE, CellTable, indexed, metrics_in, saves_in

_MOST_WARNINGS = 8


class BlockFile(NamedTuple):
    path: Path
    header: Header
    cells: list[tuple[str, Identity]]  # each with its id


class Folder:
    """Blocks name their own cells and seeds, so shards, hosts and studies may share a folder."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"checkpoint must name a folder, but {path} is a file")
        file = self.path / "study.npz"
        self.earlier = EarlierReleases(self.path, STUDY.read(file) if file.exists() else None)
        self.study = self.earlier.latest[0]
        for entry in sorted({"identity", "served"} - self.study.keys() if self.study else ()):
            raise ValueError(f"{file} is damaged: it has no {entry!r}")
        self.blocks = [
            BlockFile(path, header, self.earlier.cells_in(path, header))
            for path in sorted(self.path.glob("block-*.npz"))
            if (header := _read_block(path, header_only=True)[0])
        ]

    def serving(self) -> list[BlockFile]:
        """List the blocks with a cell that serves the latest study."""
        ids = set().union(*self.study["served"])
        return [block for block in self.blocks if any(name in ids for name, _ in block.cells)]

    def fill(self, table: CellTable, blocks: Iterable[BlockFile]) -> None:
        """Enter each cell of these blocks at the positions of the latest study that it serves."""
        positions, experiment = defaultdict(list), self.study["identity"]["experiment"]
        for position, ids in enumerate(self.study["served"]):
            for name in ids:
                positions[name].append(position)
        for block in blocks:
            _, arrays = _read_block(block.path)
            rows = table.rows_of(arrays.get("seeds", table.seeds[:0]))
            if not (wanted := rows >= 0).any():
                continue
            named = {name: arrays[f"metric.{n}"] for n, name in enumerate(block.header["metrics"])}
            table.block_sizes.add(block.header["block_size"])
            for index, (name, stored) in enumerate(block.cells):
                if own := positions.get(name):
                    cell, points = indexed(named, index, wanted), table.save_at[own[0]]
                    table.put(own, rows[wanted], _cut(cell, stored.config, experiment, points))


def _read_block(path: Path, *, header_only: bool = False) -> tuple[Header, Arrays]:
    """Return a block's contents; nothing, with a warning, if the file is damaged."""
    try:
        return BLOCK.read(path, header_only=header_only)
    except ValueError as error:
        warnings.warn(f"{error}; its seeds will run again", stacklevel=2)
        return {}, {}


def _cut(arrays: Arrays, stored: Config, asked: Header, points: np.ndarray) -> Arrays:
    """Drop the metrics and saves that a stored cell has and this study does not ask for."""

    def is_asked(array: str) -> bool:
        # A metric's parts are named `metric.part`.
        owners = (name for name in stored["record"] if f"{array}.".startswith(f"{name}."))
        owner = FINAL_STATE if STATE in array else max(owners, key=len, default=None)
        is_switching = array == "switching_regret"
        return asked["switches"] is not None if is_switching else owner in (None, *asked["record"])

    arrays = {name: array for name, array in arrays.items() if is_asked(name)}
    if arrays["regret"].shape[1] == len(points):
        return arrays
    kept = np.searchsorted(saves_in(stored["save_at"], int(points[-1])), points)
    return arrays | indexed(metrics_in(arrays), slice(None), kept)


class Checkpoint(Folder):
    """A folder that a study resumes from, and keeps its new blocks in."""

    def __init__(self, path: PathLike, asked: Identities, ids: np.ndarray, same_code: bool) -> None:
        """Make this the folder's latest study, which `load` gives. `ids` are all shards' seeds."""
        super().__init__(path)
        self._asked, table = asked, asked.grid.table
        stored = {name: identity for block in self.blocks for name, identity in block.cells}
        before = self._served_before() if self.study and stored else {}
        stored |= self.earlier.as_built(stored, asked)
        served, notes = _match(asked, stored, before, same_code)
        if (more := len(notes) - _MOST_WARNINGS) > 0:
            notes[_MOST_WARNINGS:] = [f"{more} more changed cells anew"]
        for note in notes:
            warnings.warn(f"the checkpoint {self.path} runs {note}", stacklevel=4)

        labels = {"axes": [*table.axes.items()], "by_task": table.by_task, "names": table.names}
        self.study = {"identity": asked.info, "served": spread(asked.grid.cells, served), **labels}
        # A count stands for the seeds 0, 1, 2, ...
        is_count = ids[-1] == len(ids) - 1 and (ids[1:] > ids[:-1]).all()
        arrays = {"save_at": common_row(table.save_at), "seeds": len(ids) if is_count else ids}
        self.path.mkdir(parents=True, exist_ok=True)
        # A finished folder may be read-only. An unfinished one then fails at its first block.
        if os.access(self.path, os.W_OK):
            STUDY.write(self.path / "study.npz", self.study | self.earlier.to_keep, arrays)

    def _served_before(self) -> dict[Place, list[str]]:
        """Return the ids that served each cell of the latest study, if it is of this experiment."""
        latest, shared = self.study["identity"], self._asked.shared
        # Another key or dtype shares no cell with the folder, so is more likely a slip than growth.
        if change := first_difference({name: latest[name] for name in shared}, shared):
            raise ValueError(
                f"the checkpoint {self.path} belongs to a different experiment, whose "
                f"{change}; use another folder"
            )
        places = Axes.from_json(self.study["axes"]).places()
        return dict(zip(places, self.study["served"], strict=True))

    def restore(self, slots: int) -> tuple[np.ndarray, int]:
        """Fill the table with finished blocks.

        Returns what was done when these very cells and seeds were first asked for, and the slots
        that ran at once then. Together they give back the first schedule.
        """
        table, blocks = self._asked.grid.table, self.serving()
        # The blocks of one request share the start of their names.
        asked = "".join(sorted(ids[0] for ids in self.study["served"])).encode()
        self._prefix = f"block-{digest(asked, table.seeds[~table.done[0]])[:12]}-"
        self.fill(table, (one for one in blocks if not one.path.name.startswith(self._prefix)))
        was_done = table.done.copy()
        self.fill(table, own := [one for one in blocks if one.path.name.startswith(self._prefix)])
        self._slots = own[0].header["slots"] if own else slots
        return was_done, self._slots

    def save(self, cells: Sequence[Cell], seeds: np.ndarray, arrays: Arrays, size: int) -> None:
        """Keep a block of the seeds last restored."""
        identities = [self._asked[cell] for cell in cells]
        ids = [{"id": cell_id(one), **one._asdict()} for one in identities]
        name = digest("".join(cell["id"] for cell in ids).encode(), seeds)[:16]
        header = {"cells": ids, "metrics": list(arrays), "block_size": size, "slots": self._slots}
        path = self.path / f"{self._prefix}{name}.npz"
        BLOCK.write(path, header, numbered(seeds, arrays), tidy=False)


def _match(
    asked: Identities, stored: dict[str, Identity], before: dict[Place, list[str]], same_code: bool
) -> tuple[list[list[str]], list[str]]:
    """List for each cell its own id, then those of other stored cells whose numbers hold for it.

    `stored` has each cell with a block, and `before` the ids that served the latest study. Also
    returns why each cell runs anew whose labels or config had stored numbers.
    """
    cells, axes = asked.grid.cells, asked.grid.axes
    served, notes, places = [[cell_id(asked[cell])] for cell in cells], [], list(axes.places())
    # A cell that is asked for as it was stored needs no search, which spares most resumptions.
    known = {found[0] for found in served}
    others = {name: stored[name].up_to_date(asked.classes) for name in stored if name not in known}
    stored, index = stored | others, ConfigIndex({name: one.config for name, one in others.items()})
    # Several cells with one config differ only in their code.
    config_counts = Counter(repr(asked[cell].config) for cell in cells)
    for cell, found in zip(cells, served, strict=True):
        last = [name for at in cell.positions for name in before.get(places[at], ())]
        differs, alike = functools.partial(_difference, asked, cell), index.like(asked[cell].config)
        versions = [name for name in alike if not differs(stored[name], same_code=True)]
        # A folder may hold several versions of the code. The user vouches for the one that had
        # these labels last, or else for the only one there is.
        is_alone = len(versions) == 1 == config_counts[repr(asked[cell].config)]
        vouched = versions if is_alone and found[0] not in stored else last
        for name in versions:
            if (same_code and name in vouched) or not differs(stored[name]):
                found.append(name)
        earlier = [stored[name] for name in (*last, *versions) if name in stored]
        is_anew = earlier and not any(name in stored for name in found)
        if is_anew and (reason := differs(earlier[0])):
            notes.append(f"{axes.text(cell.positions[0])} anew: {reason}")
    return served, notes


def _difference(
    asked: Identities, cell: Cell, stored: Identity, same_code: bool = False
) -> str | None:
    """Compare with the cell as it would be if it recorded all that the stored one did."""
    own, plan = asked[cell], cell.plan
    theirs, ours = stored.config, own.config
    points = tuple(saves_in(theirs["save_at"], plan.save_at[-1]))
    if {*points} > {*plan.save_at} and points[-1] == plan.save_at[-1]:
        own = asked.of(cell._replace(plan=dataclasses.replace(plan, save_at=points)))
    # A user's code is traced together with its metrics, so it needs the very same ones.
    if (
        (same_code or own.fingerprint == BUILT_IN)
        and {*theirs["record"]} >= {*ours["record"]}
        and all(theirs["metrics"].get(n) == metric for n, metric in ours["metrics"].items())
        and ours["switches"] in (None, theirs["switches"])
    ):
        recorded = {entry: theirs[entry] for entry in ("record", "metrics", "switches")}
        own = own._replace(config=own.config | recorded)
    return difference(stored, own, same_code=same_code)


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
    if not (folder := Folder(path)).study:
        raise ValueError(f"{path} is a folder, but no checkpoint; name a result's file")
    # Only the seeds are kept of this first reading, so that no number is in memory twice.
    blocks = folder.serving()
    finished = {b.path: arrays["seeds"] for b in blocks if (arrays := _read_block(b.path)[1])}
    seeds = np.unique(np.concatenate([np.zeros(0, np.uint32), *finished.values()]))
    if finished:
        study, arrays = folder.earlier.completed(finished, seeds, blocks[0].header)
        asked = arrays["seeds"]
        seeds = asked[np.isin(asked, seeds)] if asked.ndim else seeds[seeds < asked]
    if not len(seeds):
        raise ValueError(f"the checkpoint {path} holds no finished block of its latest study")

    names = study["names"] and tuple(study["names"])
    table = CellTable(Axes.from_json(study["axes"]), arrays["save_at"], study["by_task"], names)
    table.add_seeds(seeds)
    folder.fill(table, (block for block in blocks if block.path in finished))
    info = study["identity"] | {"block_size": distinct(sorted(table.block_sizes))}
    if unfinished := int((~table.done).sum()):
        info["unfinished"] = unfinished
        message = f"{unfinished} of the {table.done.size} runs in {path} are unfinished, and so NaN"
        warnings.warn(message, stacklevel=2)
    return table.result(info, {})
