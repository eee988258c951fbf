"""Results on disk. docs/formats.md gives the layout."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Format, Header, blaming
from jaxll._core.final_state import FinalState, migrate_from_0_2
from jaxll._results.arrays import BUILT_IN, LabelledArrays
from jaxll._results.labels import Axes, plain_label

Stored = TypeVar("Stored", bound=LabelledArrays)


def _numbered(prefix: str, arrays: Mapping[str, Any]) -> Arrays:
    """Number arrays whose names go in the header, so that a name can be any text."""
    return {f"{prefix}.{number}": array for number, array in enumerate(arrays.values())}


def _add_no_metrics(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 had only built-in metrics, and no final state."""
    return header | {"metrics": [], "final_state": []}, arrays


def _name_state_arrays(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 2 listed a final state's leaves by their key paths."""
    paths = [leaf["path"] for leaf in header["final_state"]]
    state = {path: arrays.pop(f"state.{number}") for number, path in enumerate(paths)}
    if any(path.endswith(".rounds") for path in paths):
        state = migrate_from_0_2(state)
    return header | {"final_state": [*state]}, arrays | _numbered("state", state)


FORMAT = Format("result", steps=(_add_no_metrics, _name_state_arrays))


def write(result: LabelledArrays, path: PathLike) -> None:
    metrics = result.metrics
    header: Header = {
        "by_task": result.by_task,
        "names": result.names,
        "axes": [{"name": name, "labels": labels} for name, labels in result._axes],
        "dtype": str(next(iter(metrics.values())).dtype),
        "info": result.info,
    }
    if exact := {name: at.tolist() for name in metrics if (at := result._is_exact(name)).any()}:
        header["exact"] = exact
    if (ranks := result.axes.ranks) != Axes(result.axes).ranks:
        header["learner_ranks"] = list(ranks.items())
    arrays = {name: array for name, array in metrics.items() if name in BUILT_IN}
    arrays |= {"seeds": result.seeds, "save_at": np.array(result._save_at)}
    others = {name: array for name, array in metrics.items() if name not in BUILT_IN}
    state = result.final_state
    state = state.to_arrays() if isinstance(state, FinalState) else state or {}
    # Later versions only add entries, which an earlier release must refuse rather than pass over.
    if others or state:
        header |= {"metrics": [*others], "final_state": [*state]}
        FORMAT.write(path, header, arrays | _numbered("metric", others) | _numbered("state", state))
    else:
        Format(FORMAT.kind).write(path, header, arrays)  # version 1


def read(cls: type[Stored], path: PathLike) -> Stored:
    header, arrays = FORMAT.read(path)
    with blaming(path):
        metrics = {name: arrays[name] for name in BUILT_IN if name in arrays}
        metrics |= {name: arrays[f"metric.{n}"] for n, name in enumerate(header["metrics"])}
        state = {name: arrays[f"state.{n}"] for n, name in enumerate(header["final_state"])}
        labels = Axes.from_json((axis["name"], axis["labels"]) for axis in header["axes"])
        result = cls._from_arrays(
            metrics,
            seeds=arrays["seeds"],
            save_at=arrays["save_at"],
            by_task=header["by_task"],
            names=None if header["names"] is None else tuple(header["names"]),
            axes=Axes(labels, dict(plain_label(header.get("learner_ranks", ())))),
            info=json.dumps(header["info"]),
            final_state=FinalState.from_arrays(state) if "rounds" in state else state or None,
            exact=dict(header.get("exact", {})),
        )
        if not result._shape:
            raise ValueError("it holds no regret")
        sizes = [*result.axes.shape, result.seeds.shape[-1], result.save_at.shape[-1]]
        for name, array in metrics.items():
            if list(array.shape[: len(sizes)]) != sizes:
                raise ValueError(f"{name} has shape {list(array.shape)}, but its labels {sizes}")
    return result
