"""What all figures share: their size and fonts, text, scales, ticks and legends."""

import textwrap
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from jaxll._archive.files import atomic_file
from jaxll._results.labels import Captions, is_number
from jaxll._results.text import Math, latex_text, typeset

COLUMN = (3.4, 2.5)  # inches
GREY, RED = "#555555", "#B00020"
_MAX_TICKS = 10
_ROW_HEIGHT = 0.15  # inches for a line of text
_OURS = "jaxll-axes"
_LEGEND = {"frameon": False, "labelspacing": 0.25, "columnspacing": 1.0, "handletextpad": 0.5}


class PaperFigure(Figure):
    """A figure without Type 3 fonts, which matplotlib embeds and many publishers refuse."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)


def save_figure(figure: Figure, path: Path) -> None:
    with mpl.rc_context({"pdf.fonttype": 42}), atomic_file(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png")


def figure_for_file(size: tuple[float, float], rows: int = 1) -> tuple[Figure, list[Axes]]:
    """Make a figure that pyplot does not know, and that therefore opens no window."""
    figure = Figure(figsize=size, dpi=200, layout="constrained")
    return figure, [for_paper(ax) for ax in figure.subplots(rows, squeeze=False).flat]


def new_figure(size: tuple[float, float]) -> Figure:
    return pyplot.figure(figsize=size, dpi=200, layout="constrained", FigureClass=PaperFigure)


def axes_or_new(ax: Axes | None, size: tuple[float, float] = COLUMN) -> Axes:
    return for_paper(new_figure(size).add_subplot(gid=_OURS)) if ax is None else ax


def for_paper(ax: Axes, ticks: int = 5) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", labelsize=7)
    # More five-digit labels would run together, and the default steps include 2.5 rounds.
    ax.locator_params(axis="x", nbins=ticks, steps=[1, 2, 5, 10])
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(8)
        axis.get_offset_text().set_fontsize(7)
    return ax


def small_font(ax: Axes) -> float:
    return float(ax.xaxis.label.get_fontsize()) - 1


def inches(ax: Axes) -> float:
    return ax.bbox.width / ax.figure.dpi


def escaped(text: str) -> str:
    """Escape for matplotlib, which typesets $...$ and hides labels that start with `_`."""
    if mpl.rcParams["text.usetex"]:
        return latex_text(text)
    dollar = r"\$" if mpl.rcParams["text.parse_math"] else "$"
    line = typeset(text, lambda part: part.replace("$", dollar))
    return f" {line}" if line.startswith("_") else line


def wrapped(text: str, width: float = 44) -> str:
    """Escape text, and break it into lines of about so many characters unless it is `Math`."""
    if isinstance(text, Math) or len(text) <= width:
        return escaped(text)
    return "\n".join(map(escaped, textwrap.wrap(text, max(int(width), 12))))


def title(name: str, captions: Captions) -> str:
    """Make an axis label from a field's name."""
    words = name.replace("pseudo_", "pseudo-").replace("within_", "within-task ")
    return wrapped(captions.get(name, words.replace("_", " ")))


def set_log_scale(ax: Axes, side: str) -> None:
    """Make the x or y axis logarithmic; symmetrically so if that would hide a value."""
    axis, set_scale = (ax.xaxis, ax.set_xscale) if side == "x" else (ax.yaxis, ax.set_yscale)
    shared = (ax.get_shared_x_axes() if side == "x" else ax.get_shared_y_axes()).get_siblings(ax)
    points = np.concatenate([line.get_xydata() for one in shared for line in one.lines])
    values = np.ma.masked_invalid(points[:, "xy".index(side)]).compressed()
    if not (values.size and (values > 0).all()):
        sizes = np.abs(values[values != 0]) if values.any() else np.ones(1)
        smallest = max(sizes.min(), sizes.max() / 1e4)
        set_scale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))
        return
    set_scale("log")
    low, high = axis.get_view_interval()
    if high / low < 100:  # the default labels of so short an axis run into each other
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def label_ticks(axis: Axis, labels: Sequence[Hashable], captions: Captions) -> None:
    """Put labels at 0, 1, ... Thin out numbers, which can be interpolated, but never names."""
    step = -(-len(labels) // _MAX_TICKS) if all(map(is_number, labels)) else 1
    shown = labels[::step]
    texts = [
        captions.get(one, f"{one:.3g}") if isinstance(one, float) else captions.label(one)
        for one in shown
    ]
    texts = texts if len(set(texts)) == len(texts) else [*map(captions.label, shown)]
    axis.set_ticks(range(0, len(labels), step), [*map(wrapped, texts)])
    if axis is axis.axes.xaxis and len(texts) * max(map(len, texts)) > 13 * inches(axis.axes):
        pyplot.setp(axis.get_ticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    make_room(axis)


def make_room(axis: Axis) -> None:
    """Enlarge the figure until the names along one side neither touch nor squeeze the axes."""
    ax, texts, dpi = axis.axes, axis.get_ticklabels(), axis.axes.figure.dpi
    lines = max(text.get_text().count("\n") + 1 for text in texts)
    needed = len(texts) * (lines * _ROW_HEIGHT + 0.02) * dpi
    width, height = np.max([text.get_window_extent().size for text in texts], 0)
    if axis is ax.xaxis:
        _grow(ax, max(0, needed - ax.bbox.width), max(0, height - 0.3 * dpi))
    else:
        _grow(ax, max(0, width - dpi), max(0, needed - 0.8 * ax.bbox.height))


def add_colour_bar(ax: Axes, image: ScalarMappable, label: str) -> None:
    bar = ax.figure.colorbar(image, ax=ax)
    bar.set_label(label, fontsize=small_font(ax) + 1)
    bar.ax.tick_params(labelsize=small_font(ax))


def add_legend(*panels: Axes, above: bool = False, figure: Figure | None = None) -> None:
    """Caption the panels' lines: atop `figure`, or inside the first if short, or else above it."""
    entries: list[tuple[object, str]] = []
    for panel in panels:
        known = {caption for _, caption in entries}
        own = zip(*panel.get_legend_handles_labels(), strict=True)
        entries += [(line, caption) for line, caption in own if caption not in known]
    if not entries:
        return
    ax, (lines, captions) = panels[0], zip(*entries, strict=True)
    options: dict[str, Any] = _LEGEND | {"fontsize": small_font(ax)}
    if not (figure or above or len(captions) > 4 or max(map(len, captions)) > 36):
        ax.legend(lines, captions, **options)
        return
    if figure:
        options["loc"], width = "outside upper center", 0.93 * figure.bbox.width
    else:
        options |= {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderpad": 0}
        width = ax.bbox.width
    earlier = ax.get_legend()
    room = earlier.get_window_extent().height if earlier and earlier.get_gid() == _OURS else 0
    for columns in range(min(len(captions), 6), 0, -1):
        legend = (figure or ax).legend(lines, captions, ncols=columns, **options)
        if columns == 1 or legend.get_window_extent().width <= width:
            break
        legend.remove()
    legend.set_gid(_OURS)
    _grow(figure or ax, 0, legend.get_window_extent().height - room)


def _grow(owner: Axes | Figure, width: float, height: float) -> None:
    """Add so many pixels to a figure, or to that of axes which we made."""
    if isinstance(owner, Figure) or owner.get_gid() == _OURS:
        figure = owner.figure.figure
        figure.set_size_inches(figure.get_size_inches() + np.array([width, height]) / figure.dpi)
