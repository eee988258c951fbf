"""The Lipschitz functions on an interval, through a finite cover and a chain of corrections."""

import functools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from jaxll._core.checks import (
    REALS,
    Range,
    as_number,
    as_range,
    check_nearly_within,
    check_within,
    is_traced,
    nan_unless,
)
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball
from jaxll.learners._adaptive.pac_bayes import fit_hint
from jaxll.learners._adaptive.supervised import Mixture, SupervisedLearner, known_data, num_inputs
from jaxll.learners._linear.ball import AdaptiveGradientDescent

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

    resolution: float = eqx.field(static=True)
    lipschitz: float = eqx.field(static=True)
    interval: Range = eqx.field(static=True)
    value_range: Range = eqx.field(static=True)

    def __init__(
        self,
        *,
        resolution: float = 0.25,
        lipschitz: float = 1.0,
        interval: Range = (0, 1),
        value_range: Range = (-1, 1),
    ) -> None:
        if is_traced(resolution, lipschitz, interval, value_range):
            raise ValueError("LipschitzCover's arguments set its size, so they cannot be traced")
        self.interval = check_within("interval", as_range("interval", interval), REALS)
        low, high = check_within("value_range", as_range("value_range", value_range), REALS)
        self.value_range, self.lipschitz = (low, high), as_number("lipschitz", lipschitz)
        self.resolution = as_number("resolution", resolution, high=(high - low) / 2, positive=True)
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
