"""A study's use of a checkpoint: restore what is finished, and keep each new block."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Header
from jaxll._core.describe import digest, first_difference
from jaxll._results.labels import Axes, Place
from jaxll._study.checkpoint.folder import Folder, positions_by_id
from jaxll._study.checkpoint.matching import Matcher
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.identities import Identities
from jaxll._study.table.store import Store
from jaxll._study.table.union import Part

_MOST_LINES = 8


class Checkpoint:
    def __init__(
        self, path: PathLike, grid: Grid, identities: Identities, info: Header, *, same_code: bool
    ) -> None:
        """Open or start the folder. `info` is what a result records of the study."""
        if Path(path).expanduser().exists() and not Path(path).expanduser().is_dir():
            raise ValueError(f"checkpoint must name a folder, but {path} is a file")
        self._folder = folder = Folder(path)
        self._grid, self._identities, self._info = grid, identities, info
        stored = {name: identity for block in folder.blocks() for name, identity in block.cells}
        before: dict[Place, list[str]] = {}
        if folder.study and stored:
            latest = folder.study[0]
            _refuse_slip(path, latest["identity"], identities.shared)
            before = dict(
                zip(Axes.from_json(latest["axes"]).places(), latest["served"], strict=True)
            )
        stored |= folder.earlier.as_built(stored, grid, identities.by_position)
        folder.path.mkdir(parents=True, exist_ok=True)

        matcher, places = Matcher(grid, identities, stored), list(grid.axes.places())
        served, reasons = [], {}
        for cell in grid.cells:
            earlier = [name for n in cell.positions for name in before.get(places[n], ())]
            served.append(matcher.serving(cell, earlier, same_code=same_code))
            if not stored.keys() & served[-1] and (reason := matcher.reason(cell, earlier)):
                reasons[cell.positions[0]] = reason
        self._served = [served[number] for number in grid.cell_numbers]
        self._prefix = ""
        self._report(reasons)

    def announce(self, seeds: np.ndarray) -> None:
        """Make this the folder's latest study, which `load` gives. `seeds` are all shards'."""
        layout = self._grid.layout
        header = {"identity": self._info, "by_task": layout.by_task, "names": layout.names}
        header |= {"axes": list(layout.axes.items()), "served": self._served}
        # One row stands for cells that all agree, and a count for the seeds 0, 1, 2, ...
        is_shared = (layout.save_at == layout.save_at[0]).all()
        is_count = seeds[-1] == len(seeds) - 1 and (seeds[1:] > seeds[:-1]).all()
        arrays = {
            "save_at": layout.save_at[0] if is_shared else layout.save_at,
            "seeds": np.array(len(seeds)) if is_count else seeds,
        }
        self._folder.write_study(header, arrays)

    def restore(self, store: Store, slots: int) -> tuple[np.ndarray, int]:
        """Fill `store` with finished blocks.

        Returns what was done when these very cells and seeds were first asked for, and the slots
        that ran at once then. Together they give back the first schedule.
        """
        asked = "".join(sorted(ids[0] for ids in self._served))
        self._prefix = f"block-{digest(asked.encode(), store.seeds)[:12]}-"
        positions, layout = positions_by_id(self._served), self._grid.layout
        blocks = self._folder.holding(positions)
        own = [block for block in blocks if block.path.name.startswith(self._prefix)]
        others = [block for block in blocks if not block.path.name.startswith(self._prefix)]
        self._folder.fill(store, layout, others, positions)
        was_done = store.done.copy()
        self._folder.fill(store, layout, own, positions)
        return was_done, own[0].slots if own else slots

    def save(
        self,
        cells: Sequence[Cell],
        seeds: np.ndarray,
        arrays: Arrays,
        *,
        block_size: int,
        slots: int,
    ) -> None:
        """Keep a block of the seeds last restored."""
        part = Part([self._identities[cell] for cell in cells], seeds, arrays)
        self._folder.write_block(self._prefix, part, block_size=block_size, slots=slots)

    def _report(self, reasons: Mapping[int, str]) -> None:
        start = f"the checkpoint {self._folder.path} runs"
        lines = [
            f"{self._grid.axes.text(n)} anew: {reasons[n]}" for n in list(reasons)[:_MOST_LINES]
        ]
        if (more := len(reasons) - _MOST_LINES) > 0:
            lines.append(f"{more} more changed cells anew")
        for line in lines:
            warnings.warn(f"{start} {line}", stacklevel=6)


def _refuse_slip(path: PathLike, latest: Header, asked: Header) -> None:
    """Another key or dtype shares no cell with the folder, so is more likely a slip than growth."""
    if difference := first_difference({name: latest[name] for name in asked}, asked):
        raise ValueError(
            f"the checkpoint {path} belongs to a different experiment, whose {difference}; "
            "use another folder"
        )
