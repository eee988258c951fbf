"""Final states travel with a study's metrics, as arrays under names of their own."""

import dataclasses
import json
import zlib
from collections.abc import Hashable, Mapping

import numpy as np

from jaxll._archive.migrations import Arrays, Header
from jaxll._core.final_state import FinalState
from jaxll._results.labels import Axes

STATE = "\0"  # starts their names, and is in no metric's


def metrics_in(arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {name: array for name, array in arrays.items() if STATE not in name}


def to_arrays(state: FinalState | None) -> Arrays:
    return {} if state is None else {STATE + n: array for n, array in state.to_arrays().items()}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> FinalState | None:
    own = {name.removeprefix(STATE): array for name, array in arrays.items() if STATE in name}
    return FinalState.from_arrays(own) if own else None


def value_marks(axes: Axes, experiment: Header, num_seeds: int) -> Arrays:
    """Record each swept value whose label, such as "Hedge #1", says only where it stood."""
    marks = {}
    for name, hashes in _value_hashes(experiment).items():
        if name in axes and hashes.keys() >= {*axes[name]}:
            own = [[hashes[dict(place)[name]]] for place in axes.places()]
            marks[f"{STATE}swept.{name}"] = np.repeat(np.array(own, np.uint32), num_seeds, axis=1)
    return marks


def follow_values(state: FinalState, experiment: Header) -> FinalState:
    """Relabel the cells of a state whose marked values stand elsewhere in this experiment."""
    axes = Axes(state.axes)
    for name, hashes in _value_hashes(experiment).items():
        marks = state.origin.get(f"swept.{name}")
        if name in axes and marks is not None and marks.shape[:-1] == axes.shape:
            along = np.moveaxis(np.asarray(marks), list(axes).index(name), 0).reshape(
                len(axes[name]), -1
            )
            stored = dict(zip(axes[name], along[:, 0].tolist(), strict=True))
            free = {mark: label for label, mark in hashes.items() if stored.get(label) != mark}
            moved = {old: free[mark] for old, mark in stored.items() if mark in free}
            # A value that is gone leaves its state to the new one in its place, if there is one.
            taken = {label: f"{label}, replaced" for label in moved.values()} | moved
            axes[name] = tuple(taken.get(label, label) for label in stored)
    return dataclasses.replace(state, axes=tuple(axes.items()))


def _value_hashes(experiment: Header) -> dict[str, dict[Hashable, int]]:
    labels = Axes.from_json(experiment["axes"])
    return {
        name: {
            label: zlib.crc32(json.dumps(v).encode())
            for label, v in zip(labels[name], values, strict=True)
        }
        for name, values in experiment["sweep"].items()
        if any(str(label).endswith(f" #{n}") for n, label in enumerate(labels[name]))
    }
