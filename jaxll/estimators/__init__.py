"""Predictions on your own examples, task after task, in scikit-learn's conventions."""

from jaxll.envs._examples.heads import CentroidHead, Head, RidgeHead
from jaxll.estimators._lifelong import LifelongClassifier, LifelongRegressor

__all__ = ["CentroidHead", "Head", "LifelongClassifier", "LifelongRegressor", "RidgeHead"]
