"""Whether blocks stored under another fingerprint, as before an edit or an upgrade, still hold."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxll._archive.migrations import Header
from jaxll._core.describe import classes_in
from jaxll._study.behaviour import disagreement
from jaxll._study.folder import Folder, StoredCell, thinned
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.lookalikes import Lookalikes
from jaxll._study.recipes import ROOTS, Description, places, recipes
from jaxll._study.table.store import Arrays

Rerun = Callable[[Sequence[Cell], np.ndarray], list[Arrays]]

_CHECKED_SEEDS = 8


class Reuse:
    """Here a cell of the grid goes by its first position."""

    def __init__(
        self, folder: Folder, grid: Grid, identity: Header, ours: Mapping[int, StoredCell]
    ) -> None:
        self._folder, self._identity, self._ours = folder, identity, ours
        self._cells = {cell.positions[0]: cell for cell in grid.cells}
        self._last = folder.study[0] if folder.study else None
        # Under "theirs/ours": False; or, if their blocks serve our cell, our form where it has one.
        self.checked: dict[str, str | bool] = dict(self._last["checked"]) if self._last else {}
        self._reasons: dict[int, str] = {}

    def decide(self, rerun: Rerun) -> tuple[dict[int, list[str]], dict[int, str]]:
        """The fingerprints that serve each cell, and why cells that had blocks must run anew."""
        stored = self._folder.cells()
        own = {cell.fingerprint for cell in self._ours.values()}
        if others := {name: cell for name, cell in stored.items() if name not in own}:
            self._run_again(self._doubts(others), rerun)
        serving = {name: [name] for name in own}
        for theirs, ours in (pair.split("/") for pair, holds in self.checked.items() if holds):
            serving.get(ours, []).append(theirs)
        served = {n: serving[cell.fingerprint] for n, cell in self._ours.items()}
        return served, {n: why for n, why in self._reasons.items() if not stored.keys() & served[n]}

    def _doubts(self, others: Mapping[str, StoredCell]) -> list[tuple[int, StoredCell]]:
        """The pairs of our cells and stored ones that only a run can judge."""
        forms = defaultdict(set)
        for pair, form in self.checked.items():
            forms[pair.split("/")[0]].add(form)
        doubts = []
        for position, alike in self._alike(others).items():
            own = self._ours[position]
            for other in (one for one in alike if self._pair(position, one) not in self.checked):
                if own.form is not None and own.form in {other.form, *forms[other.fingerprint]}:
                    self._refuse(position, other, "a number that its code reads has changed")
                else:
                    doubts.append((position, other))
        return doubts

    def _alike(self, others: Mapping[str, StoredCell]) -> dict[int, list[StoredCell]]:
        classes = classes_in([(c.learner, c.env, c.metrics) for c in self._cells.values()])
        lookalikes, earlier = Lookalikes(others.values(), classes), self._earlier()
        found, namesakes = {}, {}
        for position, forms in self._descriptions().items():
            before = [name for name in earlier.get(position, ()) if name in others]
            found[position] = lookalikes.find(forms, self._cells[position].plan.save_at)
            namesakes[position] = [cell for cell in found[position] if cell.fingerprint in before]
            if before and not found[position]:
                self._reasons[position] = lookalikes.change(others[before[0]], forms[-1])
        # Cells that differ only in their code look alike, so labels say which is which.
        taken = {cell.fingerprint for cells in namesakes.values() for cell in cells}
        return {
            position: namesakes[position] or [c for c in alike if c.fingerprint not in taken]
            for position, alike in found.items()
        }

    def _descriptions(self) -> dict[int, list[Description]]:
        """Of each cell as it was built; and as it was asked for, which is what 0.1.0 stored."""
        made = recipes(self._identity["experiment"]) if self._folder.is_from_version_1 else []
        descriptions = {}
        for position, cell in self._cells.items():
            built = self._ours[position].description
            asked = ({root: made[n][root] for root in ROOTS} for n in cell.positions if made)
            descriptions[position] = [built, *(built | roots for roots in asked)]
        return descriptions

    def _earlier(self) -> dict[int, list[str]]:
        """For each position, the fingerprints that the last study had under the same labels."""
        if self._last is None:
            return {}
        axes = self._last["identity"]["experiment"]["axes"]
        before = dict(zip(places(axes), self._last["cells"], strict=True))
        now = enumerate(places(self._identity["experiment"]["axes"]))
        return {position: before[place] for position, place in now if place in before}

    def _run_again(self, doubts: Sequence[tuple[int, StoredCell]], rerun: Rerun) -> None:
        trials: dict[bytes, list[tuple[int, StoredCell, Arrays]]] = defaultdict(list)
        samples = self._folder.samples({other.fingerprint for _, other in doubts}, _CHECKED_SEEDS)
        for position, other in doubts:
            if other.fingerprint in samples:
                seeds, arrays = samples[other.fingerprint]
                if before := thinned(arrays, self._cells[position].plan.save_at):
                    trials[seeds.tobytes()].append((position, other, before))
                else:
                    self._refuse(position, other, "it was saved at other points")
        for ids, group in trials.items():
            cells = {position: self._cells[position] for position, _, _ in group}
            results = rerun(list(cells.values()), np.frombuffer(ids, np.uint32))
            fresh = dict(zip(cells, results, strict=True))
            for position, other, before in group:
                if change := disagreement(before, fresh[position], self._identity["dtype"]):
                    why = f"your code or jaxll has changed; in a stored seed, {change}"
                    self._refuse(position, other, why)
                else:
                    self.checked[self._pair(position, other)] = self._ours[position].form or True

    def _refuse(self, position: int, other: StoredCell, reason: str) -> None:
        self.checked[self._pair(position, other)] = False
        self._reasons[position] = reason

    def _pair(self, position: int, other: StoredCell) -> str:
        return f"{other.fingerprint}/{self._ours[position].fingerprint}"
