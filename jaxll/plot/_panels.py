"""A figure's panels: one, or one for each label of the axes named by `row` and `col`."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxll._results.estimate import Estimate
from jaxll._results.labels import Captions, find_axis
from jaxll.plot import _style
from jaxll.plot._series import DASHES, check_count

Drawn: TypeAlias = Axes | Any
"""The axes, or with facets the figure."""
Bounds = Mapping[str, Callable[[np.ndarray], ArrayLike] | ArrayLike] | None
PanelBounds = Bounds | Callable[[dict[str, Any]], Bounds]

MAX_PANELS = 120
_WRAP_AFTER = 4
_PAGE_WIDTH = 6.9  # inches


class Panels:
    """The panels that these estimates need, on the axes `ax` or in a new figure."""

    def __init__(
        self, estimates: Collection[Estimate], row: str | None, col: str | None, ax: Any
    ) -> None:
        known = dict.fromkeys(axis for estimate in estimates for axis in estimate.axes)
        names = [find_axis(name, known) for name in (row, col) if name is not None]
        if len(set(names)) < len(names):
            raise ValueError(f"row and col both name {names[0]}")
        facets = [
            dict.fromkeys(label for estimate in estimates for label in estimate.axes.get(name, ()))
            for name in names
        ]
        if (count := math.prod(map(len, facets))) > MAX_PANELS:
            raise ValueError(f"{count} panels are past the limit of {MAX_PANELS}; select() fewer")
        check_count(sum(estimate.axes.without(*names).size for estimate in estimates))
        self._labels = [dict(zip(names, one, strict=True)) for one in itertools.product(*facets)]
        self._columns = 1 if col is None else len(facets[-1])
        self._is_new_grid = ax is None and bool(names)
        if len(names) == 1 and self._columns > _WRAP_AFTER:
            self._columns = math.ceil(count / math.ceil(count / _WRAP_AFTER))
        if self._is_new_grid:
            ax = _new_grid(count, self._columns, share="row" if len(names) == 2 else "all")
        self._axes: list[Axes] = [_style.axes_or_new(None)] if ax is None else list(np.ravel(ax))
        if len(self._axes) != count:
            raise ValueError(f"there are {count} panels, but ax holds {len(self._axes)}")

    def __iter__(self) -> Iterator[tuple[Axes, dict[str, Any]]]:
        return zip(self._axes, self._labels, strict=True)

    def finish(
        self, captions: Captions, x_label: str, y_label: str, *, log_x: bool, log_y: bool
    ) -> Drawn:
        """Set the titles, the scales and the legend. A new grid is labelled along its edges."""
        for index, (ax, labels) in enumerate(self):
            if labels:
                title = _style.wrapped(captions.cell(labels.items()), 18 * _style.inches(ax))
                ax.set_title(title, fontsize=_style.small_font(ax) + 1)
            for side in "x" * log_x + "y" * log_y:
                _style.set_log_scale(ax, side)
            if index + self._columns >= len(self._axes) or not self._is_new_grid:
                ax.set_xlabel(x_label)
            if index % self._columns == 0 or not self._is_new_grid:
                ax.set_ylabel(y_label)
        first, has_facets = self._axes[0], bool(self._labels[0])
        _style.add_legend(*self._axes, figure=first.figure.figure if self._is_new_grid else None)
        return first.figure if has_facets else first


def part_of(estimate: Estimate, labels: dict[str, Any]) -> Estimate | None:
    """Select a panel's part. An estimate that lacks the axis, as a baseline may, is in them all."""
    own = {axis: label for axis, label in labels.items() if axis in estimate.axes}
    is_here = all(label in estimate.axes[axis] for axis, label in own.items())
    return estimate.select(own) if is_here else None


def draw_bounds(ax: Axes, x: np.ndarray, bounds: PanelBounds, labels: dict[str, Any]) -> None:
    bounds = bounds(labels) if callable(bounds) and labels else bounds
    if bounds is not None and not isinstance(bounds, Mapping):
        raise ValueError("bounds must be a dict from a caption to a function, number or array")
    for index, (caption, bound) in enumerate((bounds or {}).items()):
        y = np.asarray(bound(x) if callable(bound) else bound, dtype=np.float64)
        if y.shape not in ((), x.shape):
            raise ValueError(
                f"bounds[{caption!r}] has shape {list(y.shape)}, but there are {len(x)} points"
            )
        if not np.isfinite(y).any():
            raise ValueError(f"bounds[{caption!r}] is nowhere finite, so it says nothing here")
        order, dashes = np.argsort(x), DASHES[(index + 3) % len(DASHES)]
        y, caption = np.broadcast_to(y, x.shape)[order], _style.wrapped(caption)
        ax.plot(x[order], y, color=_style.GREY, linestyle=dashes, linewidth=0.9, label=caption)


def _new_grid(count: int, columns: int, *, share: Any) -> list[Axes]:
    rows = math.ceil(count / columns)
    width = _style.COLUMN[0] if columns == 1 else max(_PAGE_WIDTH, 1.4 * columns)
    height = min(0.75 * width / columns + 0.3, 2.1 if rows <= 3 else 1.4)
    figure = _style.new_figure((width, 0.2 + rows * height))
    grid = figure.subplots(rows, columns, squeeze=False, sharey=share).ravel()
    for spare in grid[count:]:
        spare.remove()
    return [_style.for_paper(ax, ticks=5 if columns <= 2 else 3) for ax in grid[:count]]
