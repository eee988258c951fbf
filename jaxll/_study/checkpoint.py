"""Which of a folder's blocks serve a study, cell by cell."""

import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Header
from jaxll._core.describe import describe, digest, first_difference
from jaxll._results.labels import cell_text
from jaxll._study.behaviour import Programs, numbers_of
from jaxll._study.folder import Folder, StoredCell, positions_by_fingerprint
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.grid.sweep import HORIZONS
from jaxll._study.recipes import only_value
from jaxll._study.reuse import Rerun, Reuse
from jaxll._study.table.store import Arrays, Store

_MOST_LINES = 8


class Checkpoint:
    def __init__(self, path: PathLike, grid: Grid, identity: Header, programs: Programs) -> None:
        """Open or start the folder. `identity` has the experiment, the key and the dtype."""
        if Path(path).expanduser().exists() and not Path(path).expanduser().is_dir():
            raise ValueError(f"checkpoint must name a folder, but {path} is a file")
        self._folder, self._grid, self._identity = Folder(path), grid, identity
        if self._folder.study and self._folder.blocks():
            _refuse_conflict(path, self._folder.study[0]["identity"], identity)
        self._folder.path.mkdir(parents=True, exist_ok=True)
        self._cells, self._programs = _stored_forms(grid, programs), programs
        self._labels = grid.labels
        self._positions: dict[str, list[int]] = {}
        self._prefix = ""

    def check(self, rerun: Rerun) -> None:
        """Decide once which blocks to use, and say which finished cells no longer hold."""
        if self._positions:
            return
        reuse = Reuse(self._folder, self._grid, self._identity, self._cells)
        served, reasons = reuse.decide(rerun)
        self._report(reasons)
        firsts = {n: cell.positions[0] for cell in self._grid.cells for n in cell.positions}
        header: Header = {
            "identity": self._identity,
            "programs": self._programs.record(),
            "by_task": self._labels.by_task,
            "names": self._labels.names,
            "cells": [served[firsts[position]] for position in range(self._grid.size)],
            "checked": reuse.checked,
        }
        self._folder.write_study(header, {"save_at": self._labels.save_at})
        self._positions = positions_by_fingerprint(header["cells"])

    def restore(self, store: Store, slots: int) -> tuple[np.ndarray, int]:
        """Fill `store` with finished blocks.

        Returns what was done when these very cells and seeds were first asked for, and the slots
        that ran at once then. Together they give back the first schedule.
        """
        asked = "".join(sorted(cell.fingerprint for cell in self._cells.values()))
        self._prefix = f"block-{digest(asked.encode(), store.seeds)[:12]}-"
        blocks = self._folder.holding(self._positions)
        own = {p: blocks.pop(p) for p in list(blocks) if p.name.startswith(self._prefix)}
        self._folder.fill(store, self._positions, blocks, self._labels)
        was_done = store.done.copy()
        self._folder.fill(store, self._positions, own, self._labels)
        return was_done, next((header["slots"] for header in own.values()), slots)

    def save(
        self, cells: Sequence[Cell], seeds: np.ndarray, arrays: Arrays, header: Header
    ) -> None:
        """Keep a block of the seeds last restored."""
        stored = [self._cells[cell.positions[0]] for cell in cells]
        self._folder.write_block(self._prefix, stored, seeds, arrays, header)

    def _report(self, reasons: Mapping[int, str]) -> None:
        axes, start = dict(self._labels.axes), f"the checkpoint {self._folder.path}"
        for position in list(reasons)[:_MOST_LINES]:
            index = np.unravel_index(position, self._grid.shape)
            cell = cell_text(axes, index) if axes else "this study"
            warnings.warn(f"{start} runs {cell} anew: {reasons[position]}", stacklevel=7)
        if (more := len(reasons) - _MOST_LINES) > 0:
            warnings.warn(f"{start} runs {more} more changed cells anew", stacklevel=7)


def _stored_forms(grid: Grid, programs: Programs) -> dict[int, StoredCell]:
    """By each cell's first position."""
    parts = {
        id(part): part for cell in grid.cells for part in (cell.learner, cell.env, cell.metrics)
    }
    described = {name: describe(part) for name, part in parts.items()}

    def stored(cell: Cell) -> StoredCell:
        description = {"learner": described[id(cell.learner)], "env": described[id(cell.env)]}
        description |= {name: getattr(cell.plan, name) for name in HORIZONS}
        description["save_at"] = describe(np.array(cell.plan.save_at, np.int64))
        description["metrics"] = described[id(cell.metrics)]
        description["state"] = cell.start and numbers_of(cell.start)
        return StoredCell(programs.fingerprint(cell), programs.of(cell).form, description)

    return {cell.positions[0]: stored(cell) for cell in grid.cells}


def _refuse_conflict(path: PathLike, last: Header, asked: Header) -> None:
    """An argument that would change every cell is more likely a slip than a growing study."""

    def shared(identity: Header) -> dict[str, Any]:
        experiment = identity["experiment"]
        arguments = {name: identity[name] for name in ("key", "dtype")}
        arguments |= {name: experiment[name] for name in ("record", "switches")}
        if not any(name.split(".")[-1] in HORIZONS for name in experiment["sweep"]):
            values = {name: only_value(experiment, name) for name in asked["experiment"]["given"]}
            arguments |= {name: value for name, value in values.items() if value is not None}
        return json.loads(json.dumps(arguments))

    before, now = shared(last), shared(asked)
    for name in (name for name in before if name in now):
        if difference := first_difference(before[name], now[name], name):
            raise ValueError(
                f"the checkpoint {path} belongs to a different experiment, whose {difference}; "
                "use another folder"
            )
