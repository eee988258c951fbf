"""Final states travel with a study's metrics, as arrays under names of their own."""

import dataclasses
import json
import zlib
from collections.abc import Hashable

import numpy as np

from jaxll._archive.migrations import Arrays, Header
from jaxll._core.final_state import FinalState
from jaxll._results.labels import Axes

STATE = "\0"  # starts their names, and is in no metric's


def metrics_in(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if STATE not in name}


def to_arrays(state: FinalState | None) -> Arrays:
    return {} if state is None else {STATE + n: array for n, array in state.to_arrays().items()}


def from_arrays(arrays: Arrays, axes: Axes, experiment: Header) -> FinalState | None:
    """Gather the state among arrays `[*axes, seeds, ...]`, and mark it for `follow_values`."""
    own = {name.removeprefix(STATE): array for name, array in arrays.items() if STATE in name}
    if not own:
        return None
    for name, hashes in _value_hashes(experiment).items():
        if name in axes and hashes.keys() >= {*axes[name]}:
            marks = np.array([hashes[dict(place)[name]] for place in axes.places()], np.uint32)
            own[f"swept.{name}"] = np.full(own["rounds"].shape, marks.reshape(*axes.shape, 1))
    return FinalState.from_arrays(own)


def follow_values(state: FinalState, experiment: Header) -> FinalState:
    """Relabel the cells of a state whose marked values stand elsewhere in this experiment."""
    axes = Axes(state.axes)
    for name, hashes in _value_hashes(experiment).items():
        marks = state.origin.get(f"swept.{name}")
        if name in axes and marks is not None and marks.shape[:-1] == axes.shape:
            along = np.moveaxis(np.asarray(marks), list(axes).index(name), 0)
            stored = {label: int(row.flat[0]) for label, row in zip(axes[name], along, strict=True)}
            free = {mark: label for label, mark in hashes.items() if stored.get(label) != mark}
            moved = {old: free[mark] for old, mark in stored.items() if mark in free}
            # A value that is gone leaves its state to the new one in its place, if there is one.
            taken = {label: f"{label}, replaced" for label in moved.values()} | moved
            axes[name] = tuple(taken.get(label, label) for label in stored)
    return dataclasses.replace(state, axes=tuple(axes.items()))


def _value_hashes(experiment: Header) -> dict[str, dict[Hashable, int]]:
    """Hash the values on each axis with a label, such as "Hedge #1", that is only a position."""
    return {
        name: {
            label: zlib.crc32(json.dumps(value).encode())
            for label, value in zip(labels, experiment["sweep"][name], strict=True)
        }
        for name, labels in Axes.from_json(experiment["axes"]).items()
        if name in experiment["sweep"]
        and any(str(label).endswith(f" #{n}") for n, label in enumerate(labels))
    }
