"""Decide which stored cells serve each cell of a study, and why those that did no longer do."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from jaxll._core.sameness import BUILT_IN, Identity, difference
from jaxll._study.grid.cells import Cell, Grid
from jaxll._study.identities import Identities
from jaxll._study.table.cells import RECORDING, ConfigIndex, cell_id, saves_in


class Matcher:
    def __init__(self, grid: Grid, identities: Identities, stored: Mapping[str, Identity]) -> None:
        """`stored` has each cell that has a block, by id."""
        self._identities, self._stored = identities, stored
        self._asked = [identities[cell] for cell in grid.cells]
        # A cell that is asked for as it was stored needs no search, which spares most resumptions.
        known = set(map(cell_id, self._asked))
        self._others = {n: stored[n].up_to_date(grid.classes) for n in stored if n not in known}
        self._index = ConfigIndex({name: one.config for name, one in self._others.items()})

    @functools.cached_property
    def _twins(self) -> Counter[str]:
        """How many cells of the study have each config, and so differ only in their code."""
        return Counter(repr(identity.config) for identity in self._asked)

    def serving(self, cell: Cell, before: Sequence[str], *, same_code: bool) -> list[str]:
        """List the cell's own id, then those of other stored cells whose numbers hold for it.

        `before` are the ids that served these labels in the folder's latest study.
        """
        own = self._identities[cell]
        alike = self._index.like(own.config)
        found = [cell_id(own), *(name for name in alike if not self._difference(name, cell))]
        if not same_code:
            return found
        # A folder may hold several versions of the code. The user vouches for the one that had
        # these labels last, or else for the only one there is.
        possible = [name for name in alike if not self._difference(name, cell, same_code=True)]
        is_plain = (
            len(possible) == self._twins[repr(own.config)] == 1 and found[0] not in self._stored
        )
        return found + [n for n in possible if n not in found and (n in before or is_plain)]

    def reason(self, cell: Cell, before: Sequence[str]) -> str | None:
        """Say why a cell runs anew, if its labels or its config had stored numbers."""
        own = self._identities[cell]
        earlier = [name for name in before if name in self._stored]
        earlier += [
            n for n in self._index.like(own.config) if not self._difference(n, cell, same_code=True)
        ]
        return self._difference(earlier[0], cell) if earlier else None

    def _difference(self, name: str, cell: Cell, *, same_code: bool = False) -> str | None:
        """Compare with the cell as it would be if it recorded all that the stored one did."""
        stored = self._others.get(name) or self._stored[name]
        own = self._identities[cell]
        theirs, ours = stored.config, own.config
        if theirs["save_at"] != ours["save_at"]:
            points = saves_in(theirs["save_at"], cell.plan.save_at[-1]) or [0]
            if points[-1] == cell.plan.save_at[-1] and {*points} > {*cell.plan.save_at}:
                own = self._identities.saved_at(cell, tuple(points))
        # A user's code is traced together with its metrics, so it needs the very same ones.
        has_more = (
            (same_code or own.fingerprint == BUILT_IN)
            and {*theirs["record"]} >= {*ours["record"]}
            and all(theirs["metrics"].get(n) == metric for n, metric in ours["metrics"].items())
            and ours["switches"] in (None, theirs["switches"])
        )
        if has_more:
            recorded = {n: theirs[n] for n in RECORDING if n != "save_at"}
            own = own._replace(config=own.config | recorded)
        return difference(stored, own, same_code=same_code)
