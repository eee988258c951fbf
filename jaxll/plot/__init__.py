"""Figures. Each function draws on the given matplotlib axes, or on new ones, and returns them.

With facets (`row=`, `col=`) the figure is returned. New axes fit one column of a paper, and a
learner keeps its colour. Series differ in dashes or markers as well as in colour, and no global
matplotlib setting is changed.
"""

from jaxll.plot._curves import regret, split, sweep
from jaxll.plot._grids import differences, heatmap
from jaxll.plot._weights import cumulative_loss, weights

__all__ = ["cumulative_loss", "differences", "heatmap", "regret", "split", "sweep", "weights"]
