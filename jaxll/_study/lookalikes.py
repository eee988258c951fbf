"""Finding the stored cells that are described like a given one, by this or an earlier release."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxll._core.describe import describe, first_difference, updated
from jaxll._game.plan import even_saves
from jaxll._study.folder import StoredCell
from jaxll._study.grid.sweep import HORIZONS
from jaxll._study.recipes import ROOTS, Description


class Lookalikes:
    def __init__(self, cells: Iterable[StoredCell], classes: Mapping[str, type]) -> None:
        self._classes = classes
        cells = [cell._replace(description=updated(cell.description, classes)) for cell in cells]
        # The fields that all stored objects of a class have. One gained since is not compared.
        self._fields: dict[str, set[str]] = {}
        self._note_fields([cell.description for cell in cells])
        self._cells: dict[str, list[StoredCell]] = defaultdict(list)
        for cell in cells:
            self._cells[self._key(cell.description)].append(cell)

    def find(self, forms: Sequence[Description], save_at: Sequence[int]) -> list[StoredCell]:
        """Those that match any of these descriptions of one cell."""
        found = {
            cell.fingerprint: cell
            for form in forms
            for cell in self._cells.get(self._key(form), ())
            if all(cell.description[name] in (None, form[name]) for name in HORIZONS)
            and _may_hold(cell.description["save_at"], form["save_at"], save_at[-1])
        }
        return list(found.values())

    def change(self, cell: StoredCell, form: Description) -> str:
        """Where a stored cell that was not found parts from a description."""
        known = {name: value for name, value in cell.description.items() if value is not None}
        # As plain JSON, since a revision may leave a value that equals several others.
        stored = json.loads(json.dumps(updated(known, self._classes)))
        difference = first_difference(
            stored, {n: value for n, value in form.items() if n in known or n == "state"}
        )
        return f"its stored {difference}" if difference else "it was built in another way"

    def _note_fields(self, node: Any) -> None:
        if isinstance(node, dict) and isinstance(kind := node.get("type"), str):
            self._fields[kind] = self._fields.get(kind, set(node)) & set(node)
        if isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                self._note_fields(child)

    def _key(self, description: Description) -> str:
        parts = (description.get(name) or None for name in (*ROOTS, "metrics", "state"))
        return json.dumps([self._plain(part) for part in parts], sort_keys=True)

    def _plain(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._plain(item) for item in node]
        if isinstance(node, dict):
            fields = self._fields.get(str(node.get("type")), node)
            return {name: self._plain(item) for name, item in node.items() if name in fields}
        return int(node) if isinstance(node, float) and node.is_integer() else node


def _may_hold(stored: Any, wanted: Any, horizon: int) -> bool:
    """Whether described saves are those wanted, or unknown, or more that are evenly spaced."""
    if stored in (None, wanted):
        return True
    count, fewer = (len(s) if isinstance(s, list) else s["shape"][0] for s in (stored, wanted))
    return count > fewer and stored == describe(np.array(even_saves(horizon, count), np.int64))
