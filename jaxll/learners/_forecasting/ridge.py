"""Online ridge regression."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sums import Sum
from jaxll.learners._dictionary.descent import LinearLearner
from jaxll.learners._forecasting.scorer import Scorer


class _State(NamedTuple):
    """Sums of x x^T, r x and r^2, where r is what the plain mean of x leaves of the target."""

    gram: Sum
    moment: Sum
    squares: Sum


class Ridge(LinearLearner):
    """The weights w that minimise sum (y - <w, x>)^2 + penalty |w - 1/M|^2 over the rounds so far.

    This is opera's Ridge. The weights may be negative and need not sum to 1, so they can correct a
    bias that all forecasts share. It runs in `data.combine` under the square loss, and on
    regression tasks such as `envs.RegressionTasks`. A round costs M^3 operations.

    Args:
        penalty: in the units of y^2. By default it is M times the mean squared error of the plain
            mean so far, which is this project's choice: a prior variance of 1/M on each weight.

    >>> import jaxll, pandas as pd
    >>> table = jaxll.data.read_forecasts(pd.DataFrame({"y": [2.0, 2.0], "x": 1.0}), target="y")
    >>> jaxll.data.combine(jaxll.learners.Ridge(1.0), table).forecast.round(6).tolist()
    [1.0, 1.5]
    """

    penalty: Scalar | None = argument(as_number, None, positive=True)
    supports_sleeping = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        (size,) = problem.space.play_shape
        return _State(Sum.zeros((size, size)), Sum.zeros(size), Sum.zeros())

    def play(self, state: _State, round: Round) -> tuple[_State, Float[Array, " experts"]]:
        gram = state.gram.value
        size, limits = len(gram), jnp.finfo(gram.dtype)
        own = size * state.squares.value / jnp.maximum(round.index, 1)
        # A penalty below the rounding of the matrix could not keep it regular.
        least = 4 * size * limits.eps * jnp.diagonal(gram) + limits.tiny**0.5
        penalties = jnp.maximum(own if self.penalty is None else self.penalty, least)
        factor = cho_factor(gram + jnp.diag(penalties))
        return state, 1 / size + cho_solve(factor, state.moment.value)

    def update(self, state: _State, feedback: Feedback) -> _State:
        inputs, label = feedback.round.context, feedback.label
        residual = (label.target if isinstance(label, Scorer) else label) - inputs.mean()
        return _State(
            state.gram + jnp.outer(inputs, inputs),
            state.moment + residual * inputs,
            state.squares + residual**2,
        )
