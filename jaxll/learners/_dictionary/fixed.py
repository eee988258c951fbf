"""The baselines of dictionary learning: no dictionary, or the true one."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Numbers, Scalar, as_array, check_within
from jaxll._core.records import Problem
from jaxll.learners._dictionary.descent import DictionaryLearner, State, as_rate


class FixedDictionary(DictionaryLearner):
    """Gradient descent on each linear task alone, or within a given dictionary D.

    It plays w = D theta. On each task theta starts at 0, and each round moves it by -rate s z,
    where z = D^T x and s is the slope of the loss at the prediction.

    The default rule, this project's, needs no tuning and ignores the inputs' scale. Its rate is
    1 / (2 m^2), where m is the largest |z| of the task so far, this round's included, and theta
    shrinks in proportion when m grows. It cannot diverge: under the squared error a task's squared
    predictions sum to at most its squared targets (docs/theory.md). Under the absolute error
    a step stops at the target, and moves the prediction by at most 1/2, so scale targets to 1.

    Args:
        dictionary: `[d, p]`. None is the identity, which learns each task alone.
        rate: a constant step size in place of the default. Under the squared error it can diverge
            once rate |z|^2 exceeds 1.

    >>> import jaxll
    >>> env = jaxll.envs.RegressionTasks([[[1.0], [1.0]]], [[2.0, 2.0]])
    >>> jaxll.replay(jaxll.learners.FixedDictionary(rate=0.25), env).weights.tolist()
    [[0.0], [1.0]]
    """

    dictionary: Numbers | None

    def __init__(self, dictionary: ArrayLike | None = None, *, rate: Scalar | None = None) -> None:
        self.dictionary = None
        if dictionary is not None:
            matrix = as_array("dictionary", dictionary, shapes={2: "[d, p]"})
            self.dictionary = check_within("dictionary", matrix, REALS)
        self.rate = as_rate(rate)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        (dimension,) = problem.space.play_shape
        if self.dictionary is not None and len(self.dictionary) != dimension:
            raise ValueError(
                f"dictionary has {len(self.dictionary)} rows, but the inputs have {dimension}"
            )

    def init(self, problem: Problem, key: PRNGKeyArray) -> State:
        dictionary = self.dictionary
        if dictionary is None:
            dictionary = jnp.eye(problem.space.play_shape[0])
        return self._begin(problem, jnp.asarray(dictionary), None)
