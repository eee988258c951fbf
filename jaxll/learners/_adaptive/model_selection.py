"""Linear predictors from a learner on a ball, and online model selection over nested classes."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.arguments import argument, argument_or, flag_argument
from jaxll._core.checks import (
    Scalar,
    as_count,
    as_number,
    check_nearly_within,
    is_traced,
    nan_unless,
)
from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball, dual_exponent
from jaxll.learners._adaptive.pac_bayes import SLACK
from jaxll.learners._adaptive.supervised import Mixture, SupervisedLearner, known_data, num_inputs
from jaxll.learners._experts.wrapping import forwarded
from jaxll.learners._linear.ball import AdaptiveGradientDescent

DEFAULT_CLASSES = 10
MAX_CLASSES = 30


class _LinearState(NamedTuple):
    inner: PyTree
    weights: Float[Array, " d"]


class LinearPredictor(SupervisedLearner):
    """Supervised learning with the predictions <w, x>, where a learner on a ball chooses w.

    That learner's loss is the gradient g x, with g the loss's slope at the prediction. By
    convexity, its regret bound then holds against every linear predictor. Hints are not used.

    Args:
        learner: any learner on a `Ball`; by default `AdaptiveGradientDescent()`.
        radius: as in `Ball`.
        norm: as in `Ball`.
        constrained: as in `Ball`. `KT` and the other betting learners need False.
        max_norm: a bound on the dual norm of the inputs.

    >>> import jaxll
    >>> env = jaxll.envs.Supervised([[0.6, 0.8]] * 2, [1, 1])
    >>> round(float(jaxll.replay(jaxll.learners.LinearPredictor(), env).weights[1]), 3)
    1.0
    """

    learner: Learner = argument_or(AdaptiveGradientDescent, as_learner)
    _: KW_ONLY
    radius: float = argument(as_number, 1.0, static=True)
    norm: float = argument(as_number, 2.0, static=True, low=1)
    constrained: bool = flag_argument(True)
    max_norm: Scalar = argument(as_number, 1.0, positive=True)
    randomized = forwarded("randomized")

    @property
    def _largest_prediction(self) -> Scalar:
        return self.radius * self.max_norm if self.constrained else math.inf

    def _inner(self, problem: Problem) -> Problem:
        ball = Ball(
            dimension=num_inputs(problem),
            radius=self.radius,
            norm=self.norm,
            constrained=self.constrained,
        )
        low, high = problem.loss_range
        xp = jnp if is_traced(low, high) else np
        largest = xp.maximum(abs(low), abs(high)) * self.max_norm
        return problem.replace(space=ball, loss_range=(-largest, largest), loss_scale=2 * largest)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.learner.check(self._inner(problem))
        inputs, _ = known_data(problem)
        if inputs is not None and not is_traced(self.max_norm):
            sizes = np.linalg.norm(inputs, dual_exponent(self.norm), axis=-1)
            remedy = f"divide the inputs by {sizes.max():.7g}, or raise max_norm to that"
            check_nearly_within("norm of inputs", sizes, (0, float(self.max_norm)), remedy=remedy)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _LinearState:
        inner = self.learner.init(self._inner(problem), key)
        return _LinearState(inner, jnp.zeros(num_inputs(problem)))

    def end_task(self, state: _LinearState, problem: Problem, key: PRNGKeyArray) -> _LinearState:
        inner = self.learner.end_task(state.inner, self._inner(problem), key)
        return _LinearState(inner, jnp.zeros(num_inputs(problem)))

    def play(self, state: _LinearState, round: Round) -> tuple[_LinearState, Array]:
        inner, weights = self.learner.play(state.inner, round.replace(hint=None))
        prediction = (weights * round.context).sum()
        if self.learner.needs_bounded_losses:
            size = jnp.linalg.norm(round.context / self.max_norm, dual_exponent(self.norm))
            prediction = nan_unless(size <= SLACK, prediction)
        return _LinearState(inner, weights), prediction

    def update(self, state: _LinearState, feedback: Feedback) -> _LinearState:
        seen = feedback.replace(
            loss=feedback.loss * feedback.round.context,
            play=state.weights,
            round=feedback.round.replace(hint=None),
            incurred=feedback.loss * feedback.play,
        )
        return state._replace(inner=self.learner.update(state.inner, seen))


class _Models(NamedTuple):
    mixture: Mixture
    bases: list[PyTree]
    plays: Float[Array, " models"]


class ModelSelection(SupervisedLearner):
    """Compete with nested classes of radii 1, 2, 4, ..., without knowing which is needed.

    Class j has a base learner whose predictions are at most R_j = 2^j in size. They are mixed as in
    `FiniteClass`, with the scales R_j and a prior proportional to R_j^-2. Regret to a comparator
    in the class of radius R is at most that base learner's, plus 3 R sqrt(T C/2) + 2 R C + 4.5,
    where C = ln(4 T R^2/3) (`bounds.model_selection`). The setting is that of Foster, Rakhlin and
    Sridharan's "Adaptive Online Learning"; the rule and the constants are this project's.

    Every base learner is given the label, and the loss's slope at the mixed prediction. The bounds
    of the built-in ones hold for any slopes. A prediction beyond R_j makes the run NaN.

    Args:
        learner: one supervised learner for each class. Or one learner from slopes alone for the
            class of radius 1, where class j is that class times R_j. The default,
            `LinearPredictor()`, gives linear predictors with weights of norm up to R_j.
        num_classes: how many classes, at most 30. By default 10, or one for each base learner.

    >>> import jaxll
    >>> env = jaxll.envs.Supervised([1.0] * 2000, [3.0] * 2000)
    >>> round(float(jaxll.replay(jaxll.learners.ModelSelection(), env).weights[-500:].mean()))
    3
    """

    learner: Learner | tuple[Learner, ...]
    num_classes: int = eqx.field(static=True)

    def __init__(
        self, learner: Learner | Sequence[Learner] | None = None, *, num_classes: int | None = None
    ) -> None:
        if isinstance(learner, list | tuple):
            self.learner = tuple(as_learner(f"learner[{j}]", one) for j, one in enumerate(learner))
            if num_classes not in (None, len(learner)):
                raise ValueError(f"num_classes is {num_classes}, but learner lists {len(learner)}")
            num_classes = len(learner)
        else:
            self.learner = as_learner("learner", LinearPredictor() if learner is None else learner)
        count = DEFAULT_CLASSES if num_classes is None else num_classes
        self.num_classes = as_count("num_classes", count, maximum=MAX_CLASSES)

    @property
    def _bases(self) -> tuple[Learner, ...]:
        return self.learner if isinstance(self.learner, tuple) else (self.learner,)

    @property
    def _radii(self) -> np.ndarray:
        return 2.0 ** np.arange(self.num_classes)

    @property
    def randomized(self) -> bool:
        return any(base.randomized for base in self._bases)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        for base, radius in zip(self._bases, self._radii, strict=False):
            base.check(problem)
            largest = getattr(base, "_largest_prediction", 0)
            if not is_traced(largest) and largest > SLACK * radius:
                raise ValueError(
                    f"the base learner of radius {radius:g} makes predictions of size up to "
                    f"{largest:g}; they must be at most {radius:g}"
                )

    def _start(self, problem: Problem, bases: list[PyTree]) -> _Models:
        prior = self._radii**-2 / (self._radii**-2).sum()
        return _Models(Mixture.start(problem, prior, len(prior)), bases, jnp.zeros(len(bases)))

    def _keyed(self, key: PRNGKeyArray) -> list[tuple[Learner, PRNGKeyArray]]:
        return [(base, jax.random.fold_in(key, j)) for j, base in enumerate(self._bases)]

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Models:
        return self._start(problem, [base.init(problem, own) for base, own in self._keyed(key)])

    def end_task(self, state: _Models, problem: Problem, key: PRNGKeyArray) -> _Models:
        pairs = zip(self._keyed(key), state.bases, strict=True)
        return self._start(problem, [one.end_task(old, problem, own) for (one, own), old in pairs])

    def _predictions(self, plays: Array) -> Array:
        # Copies that see the same slopes differ only by their radii, so one serves for all.
        return plays if isinstance(self.learner, tuple) else plays * self._radii

    def play(self, state: _Models, round: Round) -> tuple[_Models, Array]:
        played = [base.play(state.bases[j], round.fork(j)) for j, base in enumerate(self._bases)]
        plays = jnp.stack([play for _, play in played])
        mixture, prediction = state.mixture.predict(self._radii, self._predictions(plays))
        return _Models(mixture, [inner for inner, _ in played], plays), prediction

    def update(self, state: _Models, feedback: Feedback) -> _Models:
        def seen_by(j: int) -> Feedback:
            round = feedback.round.fork(j)
            return feedback.replace(play=state.plays[j], round=round, incurred=None)

        predictions = self._predictions(state.plays)
        mixture = state.mixture.update(self._radii, predictions, None, feedback.loss)
        bases = [base.update(state.bases[j], seen_by(j)) for j, base in enumerate(self._bases)]
        return _Models(mixture, bases, state.plays)
