"""Quantities to record beside the regret. Write your own with `jaxll.Metric`."""

from jaxll.metrics._cumulative import Cumulative
from jaxll.metrics._dynamic import DynamicRegret
from jaxll.metrics._interval import IntervalRegret
from jaxll.metrics._predictions import Mistakes
from jaxll.metrics._quantile import QuantileRegret

__all__ = ["Cumulative", "DynamicRegret", "IntervalRegret", "Mistakes", "QuantileRegret"]
