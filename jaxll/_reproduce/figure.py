"""A figure as data, from which its picture, its CSV and its printed numbers all come.

Each experiment is given an empty `Figure` to fill, and `quick`, which asks for fewer seeds and
points.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import jaxll
from jaxll import Environment, Estimate, Learner, Replay, Result

# Figures run side by side, so a bar for each would garble the terminal.
run = functools.partial(jaxll.run, key=0, progress=False)


@dataclass
class Panel:
    """Measured curves and bounds, by caption, with one value for each entry of `x`."""

    title: str
    x: np.ndarray
    x_label: str
    y_label: str
    log: str  # the logarithmic axes: "", "x", "y" or "xy"
    curves: dict[str, Estimate] = field(default_factory=dict)
    bounds: dict[str, ArrayLike] = field(default_factory=dict)
    marks: dict[int, str] = field(default_factory=dict)  # vertical lines, with their labels
    draw: Callable[[Axes], None] | None = None  # replaces the usual lines and bands
    header_lines: int = 0  # of text that `draw` puts above the axes

    def add(self, caption: str, samples: ArrayLike, *, must_agree: bool = False) -> Estimate:
        """Draw the mean of samples `[runs, points]`, and return it at the last point."""
        self.curves[caption] = as_result(samples, self.x, must_agree=must_agree).mean()
        return self.curves[caption].final

    def add_each(self, estimate: Estimate) -> None:
        """Draw a curve for each label of the estimate's first axis."""
        axis, labels = next(iter(estimate.axes.items()))
        self.curves |= {str(label): estimate.select({axis: label}) for label in labels}

    def fit(self, caption: str, samples: ArrayLike, slope: Estimate | None = None) -> Estimate:
        """`add` with a slope in the caption, by default the log-log one. Return that slope."""
        slope = as_result(samples, self.x).slope() if slope is None else slope
        self.add(f"{caption}, slope {signed(float(slope.value), '.2f')}", samples)
        return slope


@dataclass
class Figure:
    """Panels in a row, and the numbers to print."""

    setting: str = ""  # what was run
    panels: list[Panel] = field(default_factory=list)
    numbers: dict[str, Estimate | float] = field(default_factory=dict)
    panel_size: tuple[float, float] = (2.7, 1.9)  # inches, of the axes alone
    margin: float = 0.65  # inches, to the left of each
    share_y: bool = False
    markdown: str | None = None  # a table to write beside the picture

    def panel(self, title: str, x: ArrayLike, x_label: str, y_label: str, log: str = "") -> Panel:
        self.panels.append(Panel(title, np.asarray(x), x_label, y_label, log))
        return self.panels[-1]


def as_result(samples: ArrayLike, x: ArrayLike, *, must_agree: bool = False) -> Result:
    """Wrap samples `[runs, points]`, or exact `[points]`, for intervals and slopes against `x`.

    With `must_agree`, runs that agree do not do so by chance.
    """
    arrays, known = {"regret": np.atleast_2d(samples)}, {"regret": True} if must_agree else {}
    seeds = np.arange(len(arrays["regret"]))
    return Result._from_arrays(arrays, seeds=seeds, save_at=x, by_task=False, exact=known)


def replay_all(learner: Learner, make_env: Callable[..., Environment], *rows: ArrayLike) -> Replay:
    """Replay `make_env` on each row of the arrays, in one compilation, into NumPy `[runs, ...]`."""
    batched = jax.vmap(lambda *row: jaxll.replay(learner, make_env(*row)))
    return jax.device_get(batched(*map(np.asarray, rows)))


def log_spaced(first: int, last: int, count: int) -> np.ndarray:
    return np.unique(np.geomspace(first, last, count).round().astype(int))


def signed(value: float, form: str) -> str:
    return f"{value:z{form}}".replace("-", "\N{MINUS SIGN}")
