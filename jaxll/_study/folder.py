"""A checkpoint's files: the study last asked for, and every finished block. See docs/formats.md."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxll._archive.files import PathLike, read_archive
from jaxll._archive.migrations import Format, Header
from jaxll._core.describe import digest
from jaxll._game.plan import even_saves
from jaxll._study.recipes import Description, recipes, without_code
from jaxll._study.table.final_states import metrics_in, renamed
from jaxll._study.table.store import Arrays, Labels, Store, of_cell

_STUDY, _FIRST_STUDY = "study.npz", "experiment.npz"


def _by_position(position: int) -> str:
    """Version 1 had no fingerprints, and named a cell by its place in the folder's one study."""
    return f"position {position}"


def _list_cells(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    # A learner that lacked a swept parameter was stored at the first of its positions.
    first: dict[str, int] = {}
    made = map(json.dumps, recipes(header["identity"]["experiment"]))
    cells = [[*map(_by_position, (n, first.setdefault(one, n)))] for n, one in enumerate(made)]
    return header | {"cells": cells, "checked": {}}, arrays


def _name_cells(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    cells = [{"fingerprint": _by_position(n), "form": None} for n in arrays.pop("cells").tolist()]
    return header | {"cells": cells}, arrays


def _name_state_arrays(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    if "metrics" not in header:
        return header, arrays
    named = renamed({name: arrays.pop(f"metric.{n}") for n, name in enumerate(header["metrics"])})
    numbered = {f"metric.{number}": array for number, array in enumerate(named.values())}
    return header | {"metrics": [*named]}, arrays | numbered


STUDY = Format("checkpoint", (_list_cells,))
BLOCK = Format("block", (_name_cells, _name_state_arrays))


class StoredCell(NamedTuple):
    fingerprint: str
    form: str | None
    description: Description


class Folder:
    """Blocks name their own cells and seeds, so shards, hosts and studies may share a folder."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._headers: dict[Path, Header | None] = {}
        self._first = self._read_study(_FIRST_STUDY)
        self.study = self._read_study(_STUDY) or self._first
        self._recipes: list[Description] = []
        if self._first is not None:
            identity = self._first[0]["identity"]
            self._recipes = without_code(recipes(identity["experiment"]))
            self._first_hash = digest(repr(identity).encode())

    @property
    def is_from_version_1(self) -> bool:
        return self._first is not None

    def _read_study(self, name: str) -> tuple[Header, Arrays] | None:
        if not (path := self.path / name).exists():
            return None
        header, arrays = STUDY.read(path)
        for entry in sorted({"identity", "cells", "checked"} - header.keys()):
            raise ValueError(f"{path} is damaged: it has no {entry!r}")
        return header, arrays

    def write_study(self, header: Header, arrays: Arrays) -> None:
        """Unless it is there already, so that a finished folder may be read-only."""
        header = json.loads(json.dumps(header))
        if self.study is None or not all(self.study[0].get(n) == header[n] for n in header):
            STUDY.write(self.path / _STUDY, header, arrays)

    def write_block(
        self,
        prefix: str,
        cells: Sequence[StoredCell],
        seeds: np.ndarray,
        arrays: Arrays,
        header: Header,
    ) -> None:
        """`arrays` are `[cells, seeds, saves, ...]`."""
        name = digest("".join(cell.fingerprint for cell in cells).encode(), seeds)[:16]
        # Numbered entries let a metric's name be any text.
        numbered = {f"metric.{number}": array for number, array in enumerate(arrays.values())}
        header = header | {"cells": [cell._asdict() for cell in cells], "metrics": list(arrays)}
        BLOCK.write(self.path / f"{prefix}{name}.npz", header, numbered | {"seeds": seeds})

    def blocks(self) -> dict[Path, Header]:
        """The header of each block that is there now."""
        paths = sorted(self.path.glob("block-*.npz"))
        self._headers |= {path: self._header(path) for path in paths if path not in self._headers}
        return {path: header for path in paths if (header := self._headers[path])}

    def _header(self, path: Path) -> Header | None:
        try:
            header, _ = read_archive(path, kind=BLOCK.kind, version=BLOCK.version, header_only=True)
            header = header if header["version"] == BLOCK.version else BLOCK.read(path)[0]
        except ValueError as error:
            self._pass_over(path, error)
            return None
        if header["version"] == 1:
            if self._first is None:
                raise ValueError(f"{self.path} holds blocks but no {_FIRST_STUDY}; put it back")
            if header.get("experiment") != self._first_hash:
                raise ValueError(f"{path} belongs to a different experiment; remove it")
            for cell in header["cells"]:
                cell["description"] = self._recipes[int(cell["fingerprint"].split()[1])]
        return header

    def _pass_over(self, path: Path, error: ValueError) -> None:
        warnings.warn(f"{error}; its seeds will run again", stacklevel=2)
        self._headers[path] = None

    def read_block(self, path: Path) -> tuple[np.ndarray, Arrays] | None:
        """The seeds and `[cells, seeds, saves, ...]`; None, with a warning, if it is damaged."""
        try:
            header, arrays = BLOCK.read(path)
        except ValueError as error:
            self._pass_over(path, error)
            return None
        seeds = arrays.pop("seeds")
        if "metrics" in header:
            arrays = {name: arrays[f"metric.{n}"] for n, name in enumerate(header["metrics"])}
        return seeds, arrays

    def cells(self) -> dict[str, StoredCell]:
        """Those that have a block, by fingerprint."""
        entries = (entry for header in self.blocks().values() for entry in header["cells"])
        return {entry["fingerprint"]: StoredCell(**entry) for entry in entries}

    def samples(self, fingerprints: set[str], count: int) -> dict[str, tuple[np.ndarray, Arrays]]:
        """Up to `count` seeds of each of these cells, and their results."""
        found: dict[str, tuple[np.ndarray, Arrays]] = {}
        for path, header in self.holding(fingerprints).items():
            names = [cell["fingerprint"] for cell in header["cells"]]
            wanted = [
                n for n, name in enumerate(names) if name in fingerprints and name not in found
            ]
            if wanted and (block := self.read_block(path)):
                rows = np.arange(len(block[0]))[:count]
                found |= {names[n]: (block[0][rows], of_cell(block[1], (n, rows))) for n in wanted}
        return found

    def holding(self, fingerprints: Iterable[str]) -> dict[Path, Header]:
        wanted = set(fingerprints)
        return {
            path: header
            for path, header in self.blocks().items()
            if any(cell["fingerprint"] in wanted for cell in header["cells"])
        }

    def fill(
        self,
        store: Store,
        positions: Mapping[str, Sequence[int]],
        blocks: Mapping[Path, Header],
        labels: Labels,
    ) -> None:
        """Enter the store's seeds of each cell at the positions given for its fingerprint."""
        points = np.broadcast_to(labels.save_at, (*labels.shape, labels.save_at.shape[-1]))
        points = points.reshape(len(store.done), -1)
        for path, header in blocks.items():
            if (block := self.read_block(path)) is None:
                continue
            rows = store.rows_of(block[0])
            if (wanted := rows >= 0).any():
                store.block_sizes.add(header["block_size"])
                for index, cell in enumerate(header["cells"]):
                    if places := positions.get(cell["fingerprint"]):
                        arrays = of_cell(block[1], (index, wanted))
                        store.put(places, rows[wanted], thinned(arrays, points[places[0]]))


def thinned(arrays: Arrays, points: ArrayLike) -> Arrays:
    """A cell's `[seeds, saves, ...]` at these points; nothing, if it lacks one.

    A short horizon that joins a study leaves every cell fewer of its evenly spaced saves.
    """
    points, count = np.asarray(points), arrays["regret"].shape[1]
    if count == len(points):
        return arrays
    stored = even_saves(int(points[-1]), count)
    if not np.isin(points, stored).all():
        return {}
    return arrays | of_cell(metrics_in(arrays), (slice(None), np.searchsorted(stored, points)))


def positions_by_fingerprint(cells: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """From the fingerprints whose blocks serve each position."""
    positions: dict[str, list[int]] = {}
    for position, fingerprints in enumerate(cells):
        for fingerprint in dict.fromkeys(fingerprints):
            positions.setdefault(fingerprint, []).append(position)
    return positions
