"""Laying out entries that have labelled axes as the rows and columns of a table."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from jaxll._results.captions import Captions
from jaxll._results.labels import Axes, find_axis
from jaxll._results.marked import joined
from jaxll._results.tables import TextTable

AxisNames = str | Sequence[str] | None


class Pivot(NamedTuple):
    """The axes that run down a table, and those that run across; the outermost comes first."""

    down: list[str]
    across: list[str]


def named_axes(names: AxisNames, axes: Axes) -> list[str]:
    if not isinstance(names, list | tuple):
        names = [] if names is None else [str(names)]
    return [find_axis(name, axes) for name in names]


def pivot_of(axes: Axes, rows: AxisNames, columns: AxisNames) -> Pivot:
    """Every axis gets a place: the others go across if only `rows` is given, and else down."""
    down, across = named_axes(rows, axes), named_axes(columns, axes)
    named = down + across
    if len(set(named)) < len(named):
        raise ValueError(f"rows and columns name an axis twice: {', '.join(named)}")
    others = [name for name in axes if name not in named]
    return Pivot(down, others) if down and columns is None else Pivot(others + down, across)


def pivoted(
    axes: Axes,
    titles: Sequence[str],
    texts: Shaped[np.ndarray, "*cells titles"],
    pivot: Pivot,
    captions: Captions,
    note: str,
) -> TextTable:
    down, across = ([*itertools.product(*(axes[name] for name in side))] for side in pivot)
    header = [captions.axis(name) for name in pivot.down]
    for labels, title in itertools.product(
        across, [""] if pivot.across and len(titles) == 1 else titles
    ):
        header.append(joined(", ", (captions.cell(zip(pivot.across, labels, strict=True)), title)))
    texts = texts.transpose(*(list(axes).index(name) for name in pivot.down + pivot.across), -1)
    rows = [
        [*map(captions.label, labels), *numbers]
        for labels, numbers in zip(down, texts.reshape(len(down), -1), strict=True)
    ]
    is_grouped = bool(pivot.across) and len(pivot.down) > 1
    group = len(axes[pivot.down[-1]]) if is_grouped else None
    return TextTable(header, rows, len(pivot.down), note, group)
