"""Supervised learning by a mixture of a finite class: a given one, or a cover of a larger class.

Supervised learners play one number on a `Predictions` space. `round.context` is the input `[d]`,
`round.hint` a guess at the hypotheses' predictions, and `feedback.loss` the loss's slope at the
play. By convexity, regret is at most that on the linear losses slope x prediction.
"""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    Prior,
    Scalar,
    as_count,
    as_number,
    as_prior,
    check_nearly_within,
    is_traced,
)
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Predictions, Simplex, Space
from jaxll.learners._adaptive.pac_bayes import Ladder, Scale
from jaxll.learners._experts.eligible import check_length, optional_positive
from jaxll.learners._linear.ball import largest_loss


def num_inputs(problem: Problem) -> int:
    """The input's length. `envs.Supervised` declares it; otherwise, one for each comparator."""
    return getattr(problem.space, "dimension", problem.space.loss_shape[0])


def known_data(problem: Problem) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The inputs `[T, d]` and hints `[T]`, each None unless it is known before the run."""
    return getattr(problem.space, "inputs", None), getattr(problem.space, "hints", None)


class SupervisedLearner(Learner):
    """A learner that predicts one number.

    One whose predictions are bounded whatever the data says so in `_largest_prediction`.
    """

    spaces: ClassVar[tuple[type[Space], ...]] = (Predictions,)
    needs_bounded_losses = True
    supports_sleeping = False

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if isinstance(problem.space, Predictions) and (shape := list(problem.space.play_shape)):
            name = type(self).__name__
            raise ValueError(f"{name} predicts one number, not an array of shape {shape}")


class Mixture(NamedTuple):
    """Multi-scale Prod over hypotheses, on the losses slope x (prediction - hint)."""

    ladder: Ladder
    per_unit: Float[Array, ""]

    @classmethod
    def start(cls, problem: Problem, prior: Prior, count: int) -> "Mixture":
        return cls(Ladder.start(problem, prior, count), 1 / largest_loss(problem))

    def predict(self, scale: Scale, predictions: Array) -> tuple["Mixture", Array]:
        ladder, weights = self.ladder.play(scale)
        return self._replace(ladder=ladder), (weights * predictions).sum()

    def update(
        self, scale: Scale, predictions: Array, hint: Array | None, slope: Array
    ) -> "Mixture":
        deviations = predictions if hint is None else predictions - hint
        return self._replace(ladder=self.ladder.update(scale, slope * self.per_unit * deviations))


def _check_deviations(name: str, deviations: np.ndarray, max_deviation: float) -> None:
    if not is_traced(max_deviation):
        remedy = f"raise max_deviation to {abs(deviations).max():.7g} or more"
        check_nearly_within(name, deviations, (-max_deviation, max_deviation), remedy=remedy)


class FiniteClass(SupervisedLearner):
    """Supervised learning with a convex Lipschitz loss, by a mixture of a finite class.

    Each column of the inputs of `envs.Supervised` is one hypothesis's prediction f(x). The learner
    predicts their mean under `MultiScaleProd`, whose losses are g (f(x) - m): g is the loss's slope
    at the prediction, and m the environment's hint (0 without one). Regret to f is at most
    3 sqrt(C V/2) + max_deviation (2 C + 3), times the Lipschitz constant, where C = ln(T/prior_f)
    and V sums (f(x) - m)^2 (`bounds.finite_class`). The order is that of Foster, Rakhlin and
    Sridharan's "Adaptive Online Learning"; the rule and the constants are this project's.

    Args:
        prior: `[H]` probabilities; uniform by default.
        max_deviation: a bound on |f(x) - m|.

    >>> import jaxll
    >>> env = jaxll.envs.Supervised([[0, 1]] * 50, [1] * 50)
    >>> round(float(jaxll.replay(jaxll.learners.FiniteClass(), env).weights[-1]), 2)
    1.0
    """

    prior: Prior
    max_deviation: float

    def __init__(self, prior: ArrayLike | None = None, *, max_deviation: Scalar = 1.0) -> None:
        self.prior = as_prior(prior)
        self.max_deviation = as_number("max_deviation", max_deviation, positive=True)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        check_length("prior", self.prior, num_inputs(problem), "hypotheses in the inputs")
        inputs, hints = known_data(problem)
        if hints is not None:
            _check_deviations("(inputs - hints)", inputs - hints[:, None], self.max_deviation)
        elif inputs is not None:
            _check_deviations("inputs", inputs, self.max_deviation)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Mixture:
        return Mixture.start(problem, self.prior, num_inputs(problem))

    def play(self, state: Mixture, round: Round) -> tuple[Mixture, Array]:
        return state.predict(self.max_deviation, round.context)

    def update(self, state: Mixture, feedback: Feedback) -> Mixture:
        round = feedback.round
        return state.update(self.max_deviation, round.context, round.hint, feedback.loss)


class _State(NamedTuple):
    inner: PyTree  # a `Ladder` over experts, or a `Mixture` over predictions
    max_deviation: Float[Array, ""]


class FixedVersusBest(SupervisedLearner):
    """Constant regret to one chosen expert, and the usual regret to every other.

    This is `MultiScaleProd` on each loss minus the chosen expert's, with half of the prior on that
    expert. Regret to it is at most 3 max_deviation at every horizon. Regret to expert i is at most
    3 sqrt(C V/2) + max_deviation (2 C + 3), where C = ln(2 T (M - 1)) and V sums the squared
    differences between the two (`bounds.fixed_versus_best`). On `envs.Supervised` it is
    `FiniteClass` with the chosen hypothesis's prediction as the hint. The environment's hints are
    not used. The setting is Even-Dar, Kearns, Mansour and Wortman's (2008); the constants are this
    project's.

    Args:
        fixed: the chosen expert's index.
        max_deviation: a bound on the differences from the chosen expert. By default, the width of
            the loss range over experts, and 1 for predictions. See `MultiScaleProd` if it is
            exceeded.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.FixedVersusBest(0), [[0, 1]] * 1000)
    >>> bool(played.regret[-1] < 3)
    True
    """

    fixed: int = eqx.field(static=True)
    max_deviation: float | None
    spaces = (Simplex, Predictions)
    supports_sleeping = True

    def __init__(self, fixed: int = 0, *, max_deviation: Scalar | None = None) -> None:
        self.fixed = as_count("fixed", fixed, minimum=0)
        self.max_deviation = optional_positive("max_deviation", max_deviation)

    def _max_deviation(self, problem: Problem) -> float:
        if self.max_deviation is not None:
            return self.max_deviation
        return problem.loss_width if isinstance(problem.space, Simplex) else 1.0

    def check(self, problem: Problem) -> None:
        super().check(problem)
        as_count("fixed", self.fixed, minimum=0, maximum=num_inputs(problem) - 1)
        if (inputs := known_data(problem)[0]) is not None:
            name, deviations = f"(inputs - column {self.fixed})", inputs - inputs[:, [self.fixed]]
            _check_deviations(name, deviations, self._max_deviation(problem))

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        count, max_deviation = num_inputs(problem), jnp.asarray(self._max_deviation(problem), float)
        shares = np.where(np.arange(count) == self.fixed, max(count - 1, 1), 1)
        kind = Mixture if isinstance(problem.space, Predictions) else Ladder
        return _State(kind.start(problem, shares / shares.sum(), count), max_deviation)

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        if isinstance(state.inner, Mixture):
            inner, play = state.inner.predict(state.max_deviation, round.context)
        else:
            inner, play = state.inner.play(state.max_deviation, awake=round.awake)
        return _State(inner, state.max_deviation), play

    def update(self, state: _State, feedback: Feedback) -> _State:
        loss, inputs = feedback.loss, feedback.round.context
        if isinstance(state.inner, Mixture):
            inner = state.inner.update(state.max_deviation, inputs, inputs[self.fixed], loss)
        else:
            inner = state.inner.update(state.max_deviation, loss - loss[self.fixed])
        return _State(inner, state.max_deviation)
