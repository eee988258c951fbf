"""Supervised learning by a mixture of a finite class: a given one, or a cover of a larger class.

Supervised learners play one number on a `Predictions` space. `round.context` is the input `[d]`,
`round.hint` a guess at the hypotheses' predictions, and `feedback.loss` the loss's slope at the
play. By convexity, regret is at most that on the linear losses slope x prediction.
"""

import functools
import math
from dataclasses import KW_ONLY
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxll._core.arguments import OptionalArray, argument, check_length, prior_argument
from jaxll._core.checks import (
    REALS,
    Prior,
    Range,
    Scalar,
    as_count,
    as_number,
    as_range,
    check_nearly_within,
    check_within,
    is_traced,
    nan_unless,
)
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball, Predictions, Simplex, Space
from jaxll.learners._adaptive.pac_bayes import Ladder, Scale, fit_hint
from jaxll.learners._linear.ball import AdaptiveGradientDescent, largest_loss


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


def _check_deviations(name: str, deviations: np.ndarray, limit: Scalar) -> None:
    if not is_traced(limit):
        remedy = f"raise max_deviation to {abs(deviations).max():.7g} or more"
        check_nearly_within(name, deviations, (-float(limit), float(limit)), remedy=remedy)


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

    prior: OptionalArray = prior_argument()
    _: KW_ONLY
    max_deviation: Scalar = argument(as_number, 1.0, positive=True)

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

    fixed: int = argument(as_count, 0, static=True, minimum=0)
    _: KW_ONLY
    max_deviation: Scalar | None = argument(as_number, None, positive=True)
    spaces = (Simplex, Predictions)
    supports_sleeping = True

    def _max_deviation(self, problem: Problem) -> Scalar:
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


MAX_HYPOTHESES = 500_000
_DESCENT = AdaptiveGradientDescent()


def _pieces(length: float, step: float) -> int:
    """How many steps span a length, where 1/0.1 is 10. Counts past the limit are all alike."""
    return max(math.ceil(min(length / step, 2 * MAX_HYPOTHESES) * (1 - 1e-12)), 1)


@functools.lru_cache(maxsize=4)
def _staircases(num_cells: int, num_levels: int) -> np.ndarray | None:
    """`[cells, H]`, each sequence of levels that moves by at most one; None if H is too large."""
    paths = np.arange(num_levels, dtype=np.int32)[None]
    while len(paths) < num_cells and paths.shape[1] <= MAX_HYPOTHESES:
        following = paths[-1][:, None] + np.array([-1, 0, 1], np.int32)
        path, move = np.nonzero((following >= 0) & (following < num_levels))
        paths = np.vstack([paths[:, path], following[path, move]])
    return paths if paths.shape[1] <= MAX_HYPOTHESES else None


class LipschitzCover(SupervisedLearner):
    """`FiniteClass` over staircases that cover the Lipschitz functions of one input.

    The interval is cut into cells over which such a function moves by at most `resolution`, and
    the values into levels that far apart. A staircase moves by at most one level from cell to
    cell. Each Lipschitz function is within `resolution` of one, so regret to it is at most
    T resolution plus that of a class of `num_hypotheses` (`bounds.lipschitz_cover`). That bound's
    `max_deviation` is the largest size of a value or, with hints, the width of `value_range`.

    Its size grows as 3^(lipschitz x length/resolution), and more than 500,000 staircases are
    refused: with the other defaults, the finest resolution is 0.1. `ChainedCover` removes the term
    that is linear in T. The cover is this project's.

    Args:
        resolution: how closely each function is approximated.
        lipschitz: the functions' largest slope.
        interval: the (low, high) of the input.
        value_range: the (low, high) of the functions' values. Hints are clipped to it.

    >>> import jaxll
    >>> jaxll.learners.LipschitzCover(resolution=0.25).num_hypotheses
    176
    """

    _: KW_ONLY
    resolution: float = argument(as_number, 0.25, static=True, positive=True)
    lipschitz: float = argument(as_number, 1.0, static=True)
    interval: Range = argument(as_range, (0, 1), static=True)
    value_range: Range = argument(as_range, (-1, 1), static=True)

    def __check_init__(self) -> None:
        check_within("interval", self.interval, REALS)
        low, high = check_within("value_range", self.value_range, REALS)
        as_number("resolution", self.resolution, high=(high - low) / 2)
        self._cover()

    def _cover(self) -> np.ndarray:
        """`[cells, H]`, the level of each staircase on each cell."""
        cells = _pieces(self.lipschitz * (self.interval[1] - self.interval[0]), self.resolution)
        levels = _pieces(self.value_range[1] - self.value_range[0], self.resolution)
        if (cover := _staircases(cells, levels)) is None:
            raise ValueError(
                f"resolution {self.resolution:g} needs about {levels} x 3^{cells - 1} staircases, "
                f"but the limit is {MAX_HYPOTHESES:,}; raise resolution or lower lipschitz"
            )
        return cover

    @property
    def num_hypotheses(self) -> int:
        """The size of the cover."""
        return self._cover().shape[1]

    @property
    def num_cells(self) -> int:
        """The cells into which the interval is cut."""
        return len(self._cover())

    @property
    def _largest_prediction(self) -> float:
        return max(map(abs, self.value_range))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if hasattr(problem.space, "dimension") and num_inputs(problem) != 1:
            raise ValueError(f"inputs has {num_inputs(problem)} columns, but the cover takes 1")
        if (inputs := known_data(problem)[0]) is not None:
            check_nearly_within("inputs", inputs[:, 0], self.interval, remedy="widen interval")

    def _position(self, round: Round) -> Array:
        """The input, with the interval mapped onto [0, 1]."""
        start, end = self.interval
        return (jnp.reshape(round.context, ()) - start) / (end - start)

    def _predictions(self, round: Round) -> Array:
        cover, position, (low, high) = self._cover(), self._position(round), self.value_range
        cell = jnp.clip(position * len(cover), 0, len(cover) - 1).astype(jnp.int32)
        levels = jnp.asarray(cover)[cell].astype(float)
        values = jnp.minimum(low + (levels + 0.5) * self.resolution, high)
        return nan_unless(jnp.isfinite(position), values)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Mixture:
        return Mixture.start(problem, None, self.num_hypotheses)

    def play(self, state: Mixture, round: Round) -> tuple[Mixture, Array]:
        _, scale = fit_hint(round.hint, self.value_range)
        return state.predict(scale, self._predictions(round))

    def update(self, state: Mixture, feedback: Feedback) -> Mixture:
        hint, scale = fit_hint(feedback.round.hint, self.value_range)
        return state.update(scale, self._predictions(feedback.round), hint, feedback.loss)


class _Chain(NamedTuple):
    mixture: Mixture
    radii: Array  # of each level
    descents: PyTree  # one on [-1, 1] for each cell of level 0, then of level 1, and so on


class ChainedCover(LipschitzCover):
    """`LipschitzCover` with corrections on ever finer cells, for regret of order sqrt(T).

    Level m = 0, ..., J halves the cover's N cells m times, where J = ceil(log2(T)/2). Each cell of
    each level runs `AdaptiveGradientDescent` on the rounds that fall in it, within `resolution` at
    level 0 and `resolution` 2^(-m-1) below. The prediction is the cover's plus the input's J + 1
    corrections, and every part is fed the loss's slope there.

    The cover's T resolution becomes about 6.25 resolution sqrt(N T) (`bounds.chained_cover`). That
    is the order of the entropy integral in Foster, Rakhlin and Sridharan's "Adaptive Online
    Learning"; the rule and the constants are this project's. The arguments are `LipschitzCover`'s.

    >>> import jaxll
    >>> env = jaxll.envs.Supervised([0.3] * 400, [0.95] * 400, comparators=[0.95] * 400)
    >>> played = jaxll.replay(jaxll.learners.ChainedCover(), env)
    >>> bool(played.weights[-50:].mean() > 0.9)  # the highest staircase is at 0.875
    True
    """

    @property
    def _largest_prediction(self) -> float:
        return super()._largest_prediction + 1.5 * self.resolution

    def _cells(self, state: _Chain, round: Round) -> Int[Array, " levels"]:
        counts = self.num_cells * 2 ** np.arange(len(state.radii), dtype=np.int32)
        cells = jnp.clip(self._position(round) * counts.astype(float), 0, counts - 1.0)
        return cells.astype(jnp.int32) + (counts - self.num_cells)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Chain:  # type: ignore[override]
        levels = np.arange(1 + ((problem.num_rounds - 1).bit_length() + 1) // 2)
        radii = self.resolution * np.where(levels == 0, 1, 0.5 ** (levels + 1))
        count = self.num_cells * (2 ** len(levels) - 1)
        descent = _DESCENT.init(problem.replace(space=Ball(dimension=1)), key)
        descents = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, (count,)), descent)
        return _Chain(super().init(problem, key), jnp.asarray(radii, float), descents)

    def play(self, state: _Chain, round: Round) -> tuple[_Chain, Array]:  # type: ignore[override]
        mixture, prediction = super().play(state.mixture, round)
        cells = self._cells(state, round)
        chosen = jax.tree.map(lambda leaf: leaf[cells], state.descents)
        corrections = jax.vmap(lambda one: _DESCENT.play(one, round)[1][0])(chosen)
        return state._replace(mixture=mixture), prediction + (state.radii * corrections).sum()

    def update(self, state: _Chain, feedback: Feedback) -> _Chain:  # type: ignore[override]
        cells = self._cells(state, feedback.round)
        slope = feedback.replace(loss=feedback.loss[None])
        chosen = jax.tree.map(lambda leaf: leaf[cells], state.descents)
        chosen = jax.vmap(lambda one: _DESCENT.update(one, slope))(chosen)
        descents = jax.tree.map(lambda old, new: old.at[cells].set(new), state.descents, chosen)
        return _Chain(super().update(state.mixture, feedback), state.radii, descents)
