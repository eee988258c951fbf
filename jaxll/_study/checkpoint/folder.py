"""A checkpoint's files: its latest study, and every finished block. See docs/formats.md."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxll._archive.files import PathLike, read_archive
from jaxll._archive.migrations import Arrays, Header
from jaxll._core.describe import digest
from jaxll._core.sameness import Identity
from jaxll._study.migrations import BLOCK, STUDY, EarlierReleases
from jaxll._study.table.cells import cell_id
from jaxll._study.table.store import Store
from jaxll._study.table.union import Layout, Part

_STUDY = "study.npz"


class BlockFile(NamedTuple):
    """A finished block, as far as its header tells."""

    path: Path
    cells: list[tuple[str, Identity]]  # each with its id
    block_size: int
    slots: int  # how many blocks ran at once


class Folder:
    """Blocks name their own cells and seeds, so shards, hosts and studies may share a folder."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._blocks: dict[Path, BlockFile | None] = {}
        latest = STUDY.read(self.path / _STUDY) if (self.path / _STUDY).exists() else None
        self.earlier = EarlierReleases(self.path, latest)
        self.study = latest or self.earlier.first_study
        for entry in sorted({"identity", "served"} - self.study[0].keys() if self.study else ()):
            raise ValueError(f"{self.path / _STUDY} is damaged: it has no {entry!r}")

    def write_study(self, header: Header, arrays: Arrays) -> None:
        # A finished folder may be read-only. An unfinished one then fails at its first block.
        if os.access(self.path, os.W_OK):
            STUDY.write(self.path / _STUDY, header | self.earlier.to_keep, arrays)

    def write_block(self, prefix: str, part: Part, *, block_size: int, slots: int) -> None:
        cells = [{"id": cell_id(one), **one._asdict()} for one in part.identities]
        name = digest("".join(cell["id"] for cell in cells).encode(), part.seeds)[:16]
        header = {
            "cells": cells,
            "metrics": list(part.arrays),
            "block_size": block_size,
            "slots": slots,
        }
        # Numbered entries let a metric's name be any text.
        arrays = {f"metric.{number}": array for number, array in enumerate(part.arrays.values())}
        BLOCK.write(
            self.path / f"{prefix}{name}.npz", header, arrays | {"seeds": part.seeds}, tidy=False
        )

    def blocks(self) -> list[BlockFile]:
        """List the blocks that are there now."""
        paths = sorted(self.path.glob("block-*.npz"))
        self._blocks |= {path: self._header(path) for path in paths if path not in self._blocks}
        return [block for path in paths if (block := self._blocks[path])]

    def _header(self, path: Path) -> BlockFile | None:
        try:
            header, _ = read_archive(path, kind=BLOCK.kind, version=BLOCK.version, header_only=True)
            header = header if header["version"] == BLOCK.version else BLOCK.read(path)[0]
        except ValueError as error:
            self._pass_over(path, error)
            return None
        entries = self.earlier.identified(path, header)
        cells = [(one["id"], Identity(*(one[n] for n in Identity._fields))) for one in entries]
        return BlockFile(path, cells, header["block_size"], header["slots"])

    def read(self, block: BlockFile) -> Part | None:
        """Return a block's numbers; None, with a warning, if the file is damaged."""
        try:
            header, arrays = BLOCK.read(block.path)
        except ValueError as error:
            self._pass_over(block.path, error)
            return None
        metrics = {name: arrays[f"metric.{n}"] for n, name in enumerate(header["metrics"])}
        return Part([identity for _, identity in block.cells], arrays["seeds"], metrics)

    def _pass_over(self, path: Path, error: ValueError) -> None:
        warnings.warn(f"{error}; its seeds will run again", stacklevel=2)
        self._blocks[path] = None

    def holding(self, ids: Mapping[str, object]) -> list[BlockFile]:
        return [block for block in self.blocks() if any(name in ids for name, _ in block.cells)]

    def fill(
        self,
        store: Store,
        layout: Layout,
        blocks: Iterable[BlockFile],
        positions: Mapping[str, list[int]],
    ) -> None:
        """Enter each cell of these blocks at the positions given for its id."""
        for block in blocks:
            targets = [positions.get(name, []) for name, _ in block.cells]
            if (part := self.read(block)) and layout.unite(store, part, targets):
                store.block_sizes.add(block.block_size)


def positions_by_id(served: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """Invert the list of the stored cells that serve each position."""
    positions: dict[str, list[int]] = {}
    for position, ids in enumerate(served):
        for name in dict.fromkeys(ids):
            positions.setdefault(name, []).append(position)
    return positions
