"""The baselines of dictionary learning: no dictionary, or the true one."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import REALS, Scalar, as_array, as_number, check_within
from jaxll._core.records import Problem
from jaxll.learners._dictionary.descent import DictionaryLearner, State


class FixedDictionary(DictionaryLearner):
    """Gradient descent on each linear task alone, or within a given dictionary D.

    It plays w = D theta. On each task theta starts at 0, and after each round
    theta <- theta - 2 rate (<w, x> - y) D^T x. This can diverge once rate |D^T x|^2 exceeds 1.

    Args:
        dictionary: `[d, p]`. None is the identity, which learns each task alone.
        rate: the step size. The default is that of the learners of a dictionary.

    >>> import jaxll
    >>> env = jaxll.envs.RegressionTasks([[[1.0], [1.0]]], [[2.0, 2.0]])
    >>> jaxll.replay(jaxll.learners.FixedDictionary(rate=0.25), env).weights.tolist()
    [[0.0], [1.0]]
    """

    dictionary: Any

    def __init__(self, dictionary: ArrayLike | None = None, *, rate: Scalar = 0.25) -> None:
        self.dictionary = None
        if dictionary is not None:
            self.dictionary = as_array("dictionary", dictionary, shapes={2: "[d, p]"})
            check_within("dictionary", self.dictionary, REALS)
        self.rate = as_number("rate", rate)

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
