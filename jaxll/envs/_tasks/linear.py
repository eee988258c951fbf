"""Random linear regression tasks."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Numbers, Scalar, as_array, as_count, as_number, check_within
from jaxll._core.environment import Environment
from jaxll._core.linear_loss import LinearLoss
from jaxll._core.normal import standard_normal
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Predictions, Space


def linear_outcome(
    loss: LinearLoss, play: Array, comparator: Array, inputs: Array, target: Array
) -> Outcome:
    own, theirs = (loss((weights * inputs).sum(), target) for weights in (play, comparator))
    return Outcome(loss=theirs[None], incurred=own, label=target)


class LinearTasks(Environment):
    """Regression tasks that share a dictionary D, after Alquier, Mai and Pontil (2017).

    A task draws theta uniformly from center + [-1, 1]^p. A round draws x uniformly from
    [-1, 1]^d, and y = <D theta, x> + Gaussian noise. The play is a vector w `[d]`, and pays
    (<w, x> - y)^2; x is `round.context` and y is `feedback.label`. Regret is against D theta.

    Args:
        dictionary: `[d, p]`. By default 2 random unit columns in 5 dimensions, which with the
            other defaults is the size of their experiment.
        noise_std: the standard deviation of y given x.
        center: the mean of each coordinate of theta. If it is not 0, tasks share a bias too.
        num_rounds: rounds in a task.
        num_tasks: tasks.

    >>> import jaxll
    >>> jaxll.envs.LinearTasks().space
    Predictions(num_comparators=1, shape=(5,))
    """

    dictionary: Numbers
    noise_std: float
    center: float
    num_rounds: int = eqx.field(static=True)
    num_tasks: int = eqx.field(static=True)
    oblivious = True
    independent_tasks = True
    loss_range = (0.0, math.inf)

    def __init__(
        self,
        dictionary: ArrayLike | None = None,
        *,
        noise_std: Scalar = 0.1,
        center: Scalar = 0.0,
        num_rounds: int = 100,
        num_tasks: int = 150,
    ) -> None:
        if dictionary is None:
            columns = np.random.default_rng(0).uniform(-1, 1, (5, 2))
            dictionary = columns / np.linalg.norm(columns, axis=0)
        dictionary = as_array("dictionary", dictionary, shapes={2: "[d, p]"})
        self.dictionary = check_within("dictionary", dictionary, REALS)
        self.noise_std = as_number("noise_std", noise_std)
        self.center = as_number("center", center, low=-math.inf)
        self.num_rounds = as_count("num_rounds", num_rounds)
        self.num_tasks = as_count("num_tasks", num_tasks)

    @property
    def space(self) -> Space:
        return Predictions(num_comparators=1, shape=self.dictionary.shape[:1])

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        """It can last for any horizon."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> Array:
        return jnp.zeros(len(self.dictionary))

    def start_task(self, state: Array, round: Round) -> Array:
        theta = self.center + 2 * round.fork(0).uniform(self.dictionary.shape[1:]) - 1
        return (self.dictionary * theta[None]).sum(-1)

    def reveal(self, state: Array, round: Round) -> Round:
        return round.replace(context=2 * round.uniform(state.shape) - 1)

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        normal = standard_normal(round.fork(1).uniform())
        target = (state * round.context).sum() + self.noise_std * normal
        return state, linear_outcome(LinearLoss(), play, state, round.context, target)
