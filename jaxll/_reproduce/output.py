"""Pictures, tables and text from a figure's data."""

import dataclasses
import gc
import importlib
import math
import textwrap
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxll import plot
from jaxll._reproduce import TITLES, experiment
from jaxll._reproduce.figure import Figure, Panel, number_text
from jaxll._results.tables import deliver
from jaxll._results.text import csv_table
from jaxll._study.schedule.workers import work_through
from jaxll.plot._style import for_paper, save_figure

# More than two cores' worth, so that something is compiling while Python traces or draws.
_AT_ONCE = 4
_CHARACTERS_PER_INCH = 20
_LINE, _EDGE, _TITLE, _X_AXIS = 0.118, 0.15, 0.25, 0.52  # inches


def write_all(names: Sequence[str], folder: Path, *, quick: bool) -> None:
    """Run figures side by side, since one alone leaves cores idle while it compiles."""
    # Two threads that import the same package can each see it half loaded.
    experiments = {name: experiment(name) for name in names}
    importlib.import_module("scipy.stats")
    # Tracing makes much garbage, and each collection would walk through all that was imported.
    gc.freeze()
    drawing, failures = threading.Lock(), []

    def attempt(name: str) -> Figure | None:
        try:
            return experiments[name](quick)
        except Exception as error:
            failures.append(error)
            return None

    def keep(name: str, figure: Figure | None) -> None:
        if figure is not None:
            with drawing:
                write(name, figure, folder, quick=quick)
                print(f"{summary(name, figure)}\n", flush=True)

    # One figure's failure does not cost the others.
    work_through(names, attempt, keep, threads=_AT_ONCE, tick=lambda: None)
    if failures:
        raise failures[0]


def write(name: str, figure: Figure, folder: Path, *, quick: bool) -> None:
    table = pd.concat([panel.table() for panel in figure.panels])
    deliver(csv_table(table), folder / f"{name}.csv")
    if figure.markdown is not None:
        deliver(figure.markdown, folder / f"{name}.md")
    save_figure(picture(TITLES[name], figure, dpi=110 if quick else 200), folder / f"{name}.png")


def summary(name: str, figure: Figure) -> str:
    width = max(map(len, figure.numbers))
    rows = [f"  {what:{width}}  {number_text(one)}" for what, one in figure.numbers.items()]
    return "\n".join([f"{name}: {TITLES[name]}", *rows])


def picture(title: str, figure: Figure, *, dpi: int) -> matplotlib.figure.Figure:
    """The margins are set by hand, since a layout engine draws everything twice."""
    count, (across, up) = len(figure.panels), figure.panel_size
    width = count * (figure.margin + across) + _EDGE
    caption = textwrap.wrap(f"{title}. {figure.setting}", int(_CHARACTERS_PER_INCH * width))
    canvas = matplotlib.figure.Figure(dpi=dpi)
    (row,) = canvas.subplots(1, count, squeeze=False, sharey=figure.share_y)
    pairs = list(zip(figure.panels, row, strict=True))
    headroom = _LINE * max(_draw(panel, for_paper(ax)) for panel, ax in pairs)
    for panel, ax in pairs:
        ax.set_title(panel.title, loc="left", y=1, pad=7 + 72 * headroom, size=8, weight="bold")
    below = _LINE * len(caption) + (_EDGE if figure.panels[0].header_lines else _X_AXIS)
    height = below + up + headroom + _TITLE
    canvas.set_size_inches(width, height)
    canvas.subplots_adjust(
        left=figure.margin / width,
        right=1 - _EDGE / width,
        bottom=below / height,
        top=(below + up) / height,
        wspace=figure.margin / across,
    )
    canvas.text(0.05 / width, 0.06 / height, "\n".join(caption), size=6.5, color="#333333")
    return canvas


def _draw(panel: Panel, ax: Axes) -> int:
    """Returns the lines of text above the axes, where a legend hides no curve."""
    if panel.draw is not None:
        panel.draw(ax)
        return panel.header_lines
    x = np.asarray(panel.x)
    along_x: dict[str, Any] = {"axes": {}, "save_at": x, "by_task": False}
    curves = {name: dataclasses.replace(one, **along_x) for name, one in panel.curves.items()}
    if not panel.log_y:
        ax.update_datalim([(x[0], 0)])
    plot.regret(curves, bounds=panel.bounds, log_x=panel.log_x, log_y=panel.log_y, ax=ax)
    ax.set(xlabel=panel.x_label, ylabel=panel.y_label)
    ax.minorticks_off()
    if panel.decorate is not None:
        panel.decorate(ax)
    captions = [*curves, *panel.bounds]
    longest = max(map(len, captions))
    columns = 4 if longest <= 8 else 3 if longest <= 12 else 2 if len(captions) > 3 else 1
    spacing: dict[str, Any] = {"borderpad": 0, "labelspacing": 0.25, "columnspacing": 1}
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        fontsize=6.5,
        frameon=False,
        **spacing,
    )
    return math.ceil(len(captions) / columns)
