"""The cells of a study in which nothing is random."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool

from jaxll._engine.exactness import fixed_metrics, seeds_agree
from jaxll._study.behaviour import Programs
from jaxll._study.grid.cells import Grid


def exact_cells(
    grid: Grid, arrays: Mapping[str, np.ndarray], programs: Programs
) -> dict[str, Bool[np.ndarray, "*cells"]]:
    """For each of `arrays`, `[positions, seeds, saves, ...]`."""
    exact = {name: np.zeros(grid.size, bool) for name in arrays}
    for cell in grid.cells:
        if seeds_agree(arrays["regret"][cell.positions[0]]):
            for name in fixed_metrics(programs.lane(cell)):
                exact[name][cell.positions] = True
    return {name: flat.reshape(grid.shape) for name, flat in exact.items()}
