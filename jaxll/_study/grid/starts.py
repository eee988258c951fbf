"""The states that the cells of a study go on from."""

import dataclasses

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._core.describe import distinct
from jaxll._core.final_state import FinalState
from jaxll._engine.resuming import as_final_state, resume, state_shapes
from jaxll._study.grid.cells import Cell, Grid, Start
from jaxll._study.table.final_states import follow_values


def with_starts(
    grid: Grid, state: object, key: PRNGKeyArray, seeds: np.ndarray, own_seeds: np.ndarray
) -> Grid:
    """Give each cell its start, from a `state` that is `[seeds, ...]` or `[*axes, seeds, ...]`.

    Its seeds are all of the study's, or only a shard's `own_seeds`.
    """
    earlier = follow_values(as_final_state(state), grid.description)
    *own_axes, count = np.shape(earlier.rounds) or (None,)
    seeds = own_seeds if count == len(own_seeds) else seeds
    order = np.argsort(seeds)
    axes = tuple(grid.axes.items())

    def started(cell: Cell) -> Cell:
        with cell.blamed():
            own = earlier.cell(axes, np.unravel_index(cell.positions[0], grid.axes.shape))  # type: ignore[arg-type]
            plan, clock, learner = resume(own, cell.sides, cell.plan, key, seeds)  # type: ignore[arg-type]
        rows = jax.tree.map(lambda leaf: leaf[order], learner)
        start = Start((int(clock[0]), int(clock[1])), seeds[order], rows)
        return cell._replace(plan=plan, start=start)

    # Positions that would share one run may come from different states.
    apart = (cell._replace(positions=[n]) for cell in grid.cells for n in cell.positions)
    cells = tuple(map(started, apart if own_axes else grid.cells))
    clock = distinct(list(cell.start.clock) for cell in cells if cell.start)
    return dataclasses.replace(grid, cells=cells, description=grid.description | {"state": clock})


def in_its_classes(state: FinalState, grid: Grid, key: PRNGKeyArray) -> FinalState:
    """Turn arrays by path into the learner's own classes, if all cells have one kind of state."""
    cell = grid.cells[0]
    return state if state.is_mixed else state.in_classes(state_shapes(cell.sides, cell.plan, key))
