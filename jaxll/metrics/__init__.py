"""Quantities to record beside the regret. Write your own with `jaxll.Metric`."""

from jaxll.metrics._comparators import DynamicRegret, IntervalRegret, QuantileRegret
from jaxll.metrics._standard import Cumulative, Mistakes

__all__ = ["Cumulative", "DynamicRegret", "IntervalRegret", "Mistakes", "QuantileRegret"]
