"""The result of a simulation."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxll._archive.files import PathLike
from jaxll._core.checks import is_traced
from jaxll._results import frames, selection, storage
from jaxll._results.estimate import REPR_ROWS
from jaxll._results.labels import listed
from jaxll._results.summary import Summaries
from jaxll._results.tables import deliver
from jaxll._results.text import csv_table, one_line

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_HEADLINES = ("regret", "pseudo_regret", "meta_regret", "within_regret")


class Result(Summaries):
    """What a run recorded: `metrics` maps each name to an array `[..., seeds, saves, ...]`.

    The built-in metrics are attributes too, which are None where the run cannot know one.
    A result is a pytree, so it passes through `jit` and `vmap`. Its statistics, tables and files
    are made on the host, outside those.

    Attributes:
        regret: conditional expected regret, (3.1) of the thesis.
        pseudo_regret: the same on the losses' means.
        meta_regret: the meta part of (5.4); 0 for a single task.
        within_regret: the within-task part of (5.4).
        meta_pseudo_regret: (5.3).
        within_pseudo_regret: (5.2).
        perturbed_regret: regret on the perturbed losses that the learner saw.
        realized_regret: regret of plays drawn from the weights (Algorithm 2); on request.
        switching_regret: against the best sequence with at most `switches` switches; on request.
        best_per_task_regret: against the best representation of each task; on request.
        loss: the learner's cumulative loss; on request.
        expert_regret: `[..., seeds, saves, M]`, to each expert or representation; on request.
        expert_pseudo_regret: the same on the means; on request.
        weights: `[..., seeds, saves, *play]`, the last play before each save; on request.
        meta_weights: `[..., seeds, saves, G]`, averaged over the last task; on request.
        final_state: where each seed's learner stopped, to pass as `state=`; on request.
        seeds: the seeds' ids.
        by_task: whether `save_at` counts tasks rather than rounds.
        names: the experts' or representations' names, if the environment has them.

    >>> import jaxll
    >>> env = jaxll.envs.Bernoulli([0.3, 0.5])
    >>> result = jaxll.simulate(jaxll.learners.Hedge(), env, key=0, seeds=4, num_rounds=50)
    >>> result.select(save_at=[10, 50]).mean("pseudo_regret").value.shape
    (2,)
    """

    def select(self, labels: Mapping[str, object] | None = None, /, **named: object) -> "Result":
        """A part, by label, as in `select(learner="squint", scale=[1, 2], save_at=slice(10, 99))`.

        An axis goes by its name or by the end of its path. One label drops the axis; a list keeps
        it, as does a slice, which includes both ends. `seeds` (ids) and `save_at` always stay.
        """
        return selection.select(self, {**(labels or {}), **named})

    def to_pandas(self) -> "pd.DataFrame":
        """Every number: a row for each cell, seed and save, and a column for each field."""
        return frames.to_pandas(self)

    def to_xarray(self) -> "xr.Dataset":
        """Every number, as a data set with the dimensions of `axes`, `seed` and `save_at`."""
        return frames.to_xarray(self)

    def to_csv(self, path: PathLike | None = None) -> str:
        """`to_pandas()` as CSV. The text is returned, and also written to `path` if given."""
        return deliver(csv_table(self.to_pandas(), nan="NaN"), path)

    def save(self, path: PathLike) -> None:
        """Write everything to exactly `path`, atomically, as npz. `jaxll.load` reads it."""
        storage.write(self, path)

    def __repr__(self) -> str:
        arrays = self.metrics
        are_arrays = all(isinstance(array, np.ndarray | jax.Array) for array in arrays.values())
        if is_traced(arrays) or not are_arrays or len(shape := self._shape) < 2 or 0 in shape:
            return f"Result({', '.join(f'{name}={value!r}' for name, value in arrays.items())})"
        ends = listed(np.unique(np.array(self._save_at)[..., -1]).tolist())
        unit = "task" if self.by_task else "round"
        lines = [f"Result of shape {list(shape)}: {shape[-2]:,} seeds, saved up to {unit} {ends}"]
        lines += [f"  {name}: {one_line(listed(labels))}" for name, labels in self.axes.items()]
        lines.append(f"  fields: {one_line(', '.join(arrays))}")
        shown = [name for name in self._scalars() if name in _HEADLINES]
        return "\n".join([*lines, self._table(shown, 0.95).plain(REPR_ROWS)])
