"""Built-in environments.

Classes take arrays or wrap other environments. Functions build particular instances, whose
float parameters change only array values, so that a sweep over them compiles once.
"""

from jaxll.envs._adversary import Adversary
from jaxll.envs._drift import change_points, drift
from jaxll.envs._examples.environment import Examples
from jaxll.envs._instances import bernstein, factor_n, lock_on, masked_drift, sca, sca_lifelong
from jaxll.envs._linear.ball import LinearAdversary, LinearTable, RandomLinear
from jaxll.envs._linear.convex import Convex
from jaxll.envs._linear.supervised import Supervised
from jaxll.envs._means import Bernoulli, Gaussian, Stochastic
from jaxll.envs._perturbed import Perturbed
from jaxll.envs._table import Resampled, Table
from jaxll.envs._tasks.linear import LinearTasks, RegressionTasks
from jaxll.envs._tasks.suite import suite, suite_instance
from jaxll.envs._wrappers import Bandit, Branching, FreshTasks

__all__ = [
    "Adversary",
    "Bandit",
    "Bernoulli",
    "Branching",
    "Convex",
    "Examples",
    "FreshTasks",
    "Gaussian",
    "LinearAdversary",
    "LinearTable",
    "LinearTasks",
    "Perturbed",
    "RandomLinear",
    "RegressionTasks",
    "Resampled",
    "Stochastic",
    "Supervised",
    "Table",
    "bernstein",
    "change_points",
    "drift",
    "factor_n",
    "lock_on",
    "masked_drift",
    "sca",
    "sca_lifelong",
    "suite",
    "suite_instance",
]
