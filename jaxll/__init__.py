"""Online learning with expert advice and lifelong learning, batched in JAX.

Names load on first use, so importing the package does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # Editors and type checkers cannot follow `__getattr__`.
    from jaxll import bounds as bounds
    from jaxll import data as data
    from jaxll import datasets as datasets
    from jaxll import envs as envs
    from jaxll import learners as learners
    from jaxll import minimax as minimax
    from jaxll import plot as plot
    from jaxll import testing as testing
    from jaxll._certify.certificate import Certificate as Certificate
    from jaxll._certify.certificate import certify as certify
    from jaxll._certify.theorems import Guarantee as Guarantee
    from jaxll._core.environment import Environment as Environment
    from jaxll._core.learner import Learner as Learner
    from jaxll._core.records import Feedback as Feedback
    from jaxll._core.records import Outcome as Outcome
    from jaxll._core.records import Problem as Problem
    from jaxll._core.records import Round as Round
    from jaxll._core.spaces import Ball as Ball
    from jaxll._core.spaces import JointPlay as JointPlay
    from jaxll._core.spaces import JointSimplex as JointSimplex
    from jaxll._core.spaces import Predictions as Predictions
    from jaxll._core.spaces import Simplex as Simplex
    from jaxll._core.spaces import Space as Space
    from jaxll._core.sums import Sum as Sum
    from jaxll._engine.replay import Replay as Replay
    from jaxll._engine.replay import replay as replay
    from jaxll._engine.simulate import simulate as simulate
    from jaxll._results.estimate import Estimate as Estimate
    from jaxll._results.result import Result as Result
    from jaxll._results.storage import load as load
    from jaxll._study.live import Live as Live
    from jaxll._study.meta_only import run_meta_only as run_meta_only
    from jaxll._study.run import run as run
    from jaxll._study.search import WorstCase as WorstCase
    from jaxll._study.search import find_worst_case as find_worst_case
    from jaxll._study.shards import merge as merge

__version__ = "0.1.0"

_SUBMODULES = ("bounds", "data", "datasets", "envs", "learners", "minimax", "plot", "testing")
_HOMES = {
    "Ball": "_core.spaces",
    "Certificate": "_certify.certificate",
    "Environment": "_core.environment",
    "Estimate": "_results.estimate",
    "Feedback": "_core.records",
    "Guarantee": "_certify.theorems",
    "JointPlay": "_core.spaces",
    "JointSimplex": "_core.spaces",
    "Learner": "_core.learner",
    "Live": "_study.live",
    "Outcome": "_core.records",
    "Predictions": "_core.spaces",
    "Problem": "_core.records",
    "Replay": "_engine.replay",
    "Result": "_results.result",
    "Round": "_core.records",
    "Simplex": "_core.spaces",
    "Space": "_core.spaces",
    "Sum": "_core.sums",
    "WorstCase": "_study.search",
    "load": "_results.storage",
    "certify": "_certify.certificate",
    "find_worst_case": "_study.search",
    "merge": "_study.shards",
    "replay": "_engine.replay",
    "run": "_study.run",
    "run_meta_only": "_study.meta_only",
    "simulate": "_engine.simulate",
}

__all__ = [*_SUBMODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
