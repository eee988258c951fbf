"""The states that the cells of a study go on from."""

import dataclasses

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxll._core.describe import distinct
from jaxll._engine.resuming import blank_state, resumed
from jaxll._game.final_state import KIND, FinalState
from jaxll._game.game import Sides
from jaxll._results.storage import StoredState, leaves_by_path
from jaxll._study.grid.cells import Cell, Grid, Start


def with_starts(
    grid: Grid, state: PyTree, key: PRNGKeyArray, seeds: np.ndarray, own_seeds: np.ndarray
) -> Grid:
    """`state` is `[seeds, ...]` for all cells, or `[*axes, seeds, ...]`; or has a shard's seeds."""
    leaves = leaves_by_path(state) if isinstance(state, FinalState | dict) else {}
    clocks = [np.shape(leaf) for path, leaf in leaves.items() if path.endswith(".rounds")]
    *axes, count = min(clocks, key=len, default=()) or (len(seeds),)
    if axes and tuple(axes) != grid.shape:
        raise ValueError(
            f"state has the axes {axes}, but this study has {list(grid.shape)}; select one cell "
            "of the earlier result, or run the same axes"
        )
    seeds = own_seeds if count == len(own_seeds) else seeds
    order = np.argsort(seeds)

    def started(cell: Cell) -> Cell:
        own, sides = state, Sides(cell.learner, cell.env, cell.metrics)
        if axes:
            index = np.unravel_index(cell.positions[0], grid.shape)
            own = {path: leaf[index] for path, leaf in leaves.items()}
        with cell.blamed():
            clock, learner = resumed(own, sides, cell.plan, key, len(seeds))
        rows = jax.tree.map(lambda leaf: leaf[order], learner)
        return cell._replace(start=Start((int(clock[0]), int(clock[1])), seeds[order], rows))

    # Positions that would share one run may come from different states.
    apart = (cell._replace(positions=[n]) for cell in grid.cells for n in cell.positions)
    cells = tuple(map(started, apart if axes else grid.cells))
    clock = distinct(list(cell.start.clock) for cell in cells if cell.start)
    return dataclasses.replace(grid, cells=cells, description=grid.description | {"state": clock})


def in_its_classes(state: StoredState, cell: Cell, key: PRNGKeyArray) -> PyTree:
    """As `simulate` gives it, if all cells have this one's kind of state."""
    if any(KIND in path for path in state):
        return state
    blank = blank_state(Sides(cell.learner, cell.env, cell.metrics), cell.plan, key)
    return jax.tree.unflatten(jax.tree.structure(blank), [state[n] for n in leaves_by_path(blank)])
