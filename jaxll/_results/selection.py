"""Parts of a result, by label."""

import json
from collections.abc import Mapping
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from jaxll._results.arrays import LabelledArrays
from jaxll._results.labels import find_axis, find_labels

Selected = TypeVar("Selected", bound=LabelledArrays)


def select(result: Selected, choices: Mapping[str, object]) -> Selected:
    axes = result.axes
    arrays, state, seeds, save_at = result.metrics, result.final_state, result.seeds, result.save_at
    exact = {name: result._is_exact(name) for name in arrays}
    names = [find_axis(name, [*axes, "seeds", "save_at"]) for name in choices]
    wanted = dict(zip(names, choices.values(), strict=True))
    if len(wanted) < len(choices):
        raise ValueError(f"an axis is selected twice among {', '.join(choices)}")

    dropped: dict[str, object] = {}
    # From the last axis to the first, so that dropping one moves none that is still to come.
    for position, name in reversed(list(enumerate(axes))):
        if name not in wanted:
            continue
        index = find_labels(name, axes[name], wanted[name])
        arrays, state, exact = _take((arrays, state, exact), position, index)
        if position < np.ndim(seeds) - 1:
            seeds = _take(seeds, position, index)
        if save_at.ndim > 1:
            save_at = _take(save_at, position, index)
        dropped |= {name: axes[name][index]} if isinstance(index, int) else {}
        axes = axes.narrowed(name, index)

    if "seeds" in wanted:
        kept = _kept("seeds", np.asarray(seeds), wanted["seeds"])
        arrays, state = _take((arrays, state), len(axes), kept)
        seeds = seeds[..., np.array(kept)]
    if "save_at" in wanted:
        kept = sorted(_kept("save_at", save_at, wanted["save_at"]))
        arrays = _take(arrays, len(axes) + 1, kept)
        save_at = save_at[..., kept]
    return result._from_arrays(
        arrays,
        seeds=seeds,
        save_at=save_at,
        by_task=result.by_task,
        names=result.names,
        axes=axes,
        info=_noting(result, dropped),
        final_state=state,
        exact=exact,
        learner_ranks=axes.ranks,
    )


def _noting(result: LabelledArrays, dropped: dict[str, object]) -> str:
    """A run's record keeps the label of each dropped axis, so that `merge` mixes no cells."""
    if not (dropped and "experiment" in (info := result.info)):
        return result._tagged.facts.info
    return json.dumps(info | {"selected": info.get("selected", {}) | dropped})


def _take(arrays: PyTree, axis: int, index: int | list[int]) -> PyTree:
    where = (slice(None),) * axis + (index if isinstance(index, int) else np.array(index),)
    return jax.tree.map(lambda array: array[where], arrays)


def _kept(name: str, labels: np.ndarray, wanted: object) -> list[int]:
    """Find positions along the seeds or saves, whose axes are never dropped."""
    rows = labels.reshape(-1, labels.shape[-1])
    if (rows != rows[0]).any():
        raise ValueError(f"the cells differ in their {name}; select one cell first")
    index = find_labels(name, rows[0].tolist(), wanted)
    return [index] if isinstance(index, int) else index
