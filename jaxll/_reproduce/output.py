"""Running the figures, and writing their pictures, tables and numbers."""

import gc
import math
import textwrap
import threading
from collections.abc import Sequence
from pathlib import Path

import matplotlib.figure
import numpy as np
import pandas as pd
import scipy.stats  # noqa: F401  (two threads that import it at once can each see it half loaded)
from matplotlib.axes import Axes

from jaxll import Estimate, plot
from jaxll._reproduce import TITLES, adaptive, comparison, lifelong, single_task
from jaxll._reproduce.figure import Figure, Panel
from jaxll._results.tables import deliver, interval_text
from jaxll._results.text import csv_table
from jaxll._study.schedule.workers import work_through
from jaxll.plot._style import for_paper, save_figure

# More than two cores' worth, so that something is compiling while Python traces or draws.
_AT_ONCE = 4
_CHARACTERS_PER_INCH = 20
_LINE, _EDGE, _TITLE, _X_AXIS = 0.118, 0.15, 0.25, 0.52  # inches
_COLUMNS = ["panel", "series", "kind", "x_label", "x", "y_label", "value", "low", "high"]


def measure(name: str, *, quick: bool) -> Figure:
    """Run a figure's experiment."""
    figure, function = Figure(), name.replace("-", "_")
    (module,) = (m for m in (adaptive, comparison, lifelong, single_task) if hasattr(m, function))
    getattr(module, function)(figure, quick)
    return figure


def write_all(names: Sequence[str], folder: Path, *, quick: bool) -> None:
    """Run figures side by side, since one alone leaves cores idle while it compiles."""
    # Tracing makes much garbage, and each collection would walk through all that was imported.
    gc.freeze()
    drawing, failures = threading.Lock(), []

    def attempt(name: str) -> Figure | None:
        try:
            return measure(name, quick=quick)
        except Exception as error:
            failures.append(error)
            return None

    def keep(name: str, figure: Figure | None) -> None:
        if figure is not None:
            with drawing:
                write(name, figure, folder, quick=quick)

    # One figure's failure does not cost the others.
    work_through(names, attempt, keep, threads=_AT_ONCE, tick=lambda: None)
    if failures:
        raise failures[0]


def write(name: str, figure: Figure, folder: Path, *, quick: bool) -> None:
    deliver(csv_table(pd.concat(map(_table, figure.panels))), folder / f"{name}.csv")
    if figure.markdown is not None:
        deliver(figure.markdown, folder / f"{name}.md")
    save_figure(_picture(TITLES[name], figure, dpi=110 if quick else 200), folder / f"{name}.png")
    width = max(map(len, figure.numbers))
    rows = [f"  {what:{width}}  {number_text(one)}" for what, one in figure.numbers.items()]
    print(f"{name}: {TITLES[name]}", *rows, "", sep="\n", flush=True)


def number_text(number: Estimate | float) -> str:
    """Write every interval in brackets, as a result's table does if any of them is lopsided."""
    value = float(np.asarray(number))
    # A narrower interval than this is rounding error, and not randomness.
    if isinstance(number, Estimate) and 1e-5 * abs(value) < number.high - number.low < np.inf:
        return interval_text(value, float(number.low), float(number.high), brackets=True)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:z.3g}"


def _table(panel: Panel) -> pd.DataFrame:
    rows: list[dict[str, object]] = [
        {"series": name, "kind": "measured", "value": one.value}
        | ({"low": one.low, "high": one.high} if one.num_seeds > 1 else {})
        for name, one in panel.curves.items()
    ]
    rows += [{"series": name, "kind": "theory", "value": y} for name, y in panel.bounds.items()]
    axes = {"panel": panel.title, "x_label": panel.x_label, "x": panel.x, "y_label": panel.y_label}
    return pd.concat(pd.DataFrame(axes | row) for row in rows).reindex(columns=_COLUMNS)


def _picture(title: str, figure: Figure, *, dpi: int) -> matplotlib.figure.Figure:
    """The margins are set by hand, since a layout engine draws everything twice."""
    count, (across, up) = len(figure.panels), figure.panel_size
    width = count * (figure.margin + across) + _EDGE
    caption = textwrap.wrap(f"{title}. {figure.setting}", int(_CHARACTERS_PER_INCH * width))
    canvas = matplotlib.figure.Figure(dpi=dpi)
    (row,) = canvas.subplots(1, count, squeeze=False, sharey=figure.share_y)
    pairs = list(zip(figure.panels, row, strict=True))
    headroom = _LINE * max(_draw(panel, for_paper(ax)) for panel, ax in pairs)
    below = _LINE * len(caption) + (_EDGE if figure.panels[0].header_lines else _X_AXIS)
    height = below + up + headroom + _TITLE
    canvas.set_size_inches(width, height)
    for number, (panel, ax) in enumerate(pairs):
        left = figure.margin + number * (figure.margin + across)
        ax.set_position((left / width, below / height, across / width, up / height))
        ax.set_title(panel.title, loc="left", y=1, pad=7 + 72 * headroom, size=8, weight="bold")
    canvas.text(0.05 / width, 0.06 / height, "\n".join(caption), size=6.5, color="#333333")
    return canvas


def _draw(panel: Panel, ax: Axes) -> int:
    """Draw a panel, and count the lines of text above its axes, where a legend hides no curve."""
    if panel.draw is not None:
        panel.draw(ax)
        return panel.header_lines
    if "y" not in panel.log:
        ax.update_datalim([(panel.x[0], 0)])
    log_x, log_y = "x" in panel.log, "y" in panel.log
    plot.regret(panel.curves, bounds=panel.bounds, log_x=log_x, log_y=log_y, ax=ax)
    ax.set(xlabel=panel.x_label, ylabel=panel.y_label)
    ax.minorticks_off()
    for x, label in panel.marks.items():
        ax.axvline(x, color="0.75", linewidth=0.6, zorder=0)
        ax.text(x, 0.02, f" {label}", size=7, transform=ax.get_xaxis_transform())
    captions = [*panel.curves, *panel.bounds]
    longest = max(map(len, captions))
    columns = 4 if longest <= 8 else 3 if longest <= 12 else 2 if len(captions) > 3 else 1
    style = {"fontsize": 6.5, "borderpad": 0, "labelspacing": 0.25, "columnspacing": 1}
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False, **style)
    return math.ceil(len(captions) / columns)
