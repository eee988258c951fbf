"""A solved game's strategy as a learner; its worst case, and given examples, as environments.

States are numbered in a row over all rounds, so every step is a look-up in a table.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, as_array, is_traced, nan_unless
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Outcome, Problem, Round
from jaxll._core.spaces import Predictions, Simplex, Space
from jaxll.bounds._inputs import Range, require
from jaxll.minimax import _round
from jaxll.minimax._inputs import binary_class
from jaxll.minimax._states import Gaps, Totals


class Scale(NamedTuple):
    """Maps the problem's loss range onto [0, 1]."""

    low: Array
    width: Array

    @classmethod
    def of(cls, problem: Problem) -> "Scale":
        return cls(*(jnp.asarray(x, float) for x in (problem.loss_range[0], problem.loss_width)))

    def __call__(self, loss: Array) -> Array:
        return jnp.clip((loss - self.low) / self.width, 0, 1)

    def binary(self, loss: Array) -> Array:
        """The same for losses at the ends of the range; NaN for any other."""
        scaled = self(loss)
        return nan_unless(abs(scaled - scaled.round()) <= 1e-5, scaled.round())


def shown_input(round: Round) -> Array:
    context = jnp.asarray(0.0 if round.context is None else round.context)
    if context.shape != () or not jnp.issubdtype(context.dtype, jnp.integer):
        raise ValueError("round.context must be the index of the input; see minimax.Examples")
    return context.astype(jnp.int32)


def shown_move(feedback: Feedback) -> Array:
    """2x + y, for input x and label y."""
    if feedback.label is None:
        raise ValueError("binary prediction needs the label as Outcome.label; see minimax.Examples")
    return 2 * shown_input(feedback.round) + (feedback.label > 0.5)


def _labelled(predictions: Numbers, play: Array, x: Array, label: Array) -> Outcome:
    loss = jnp.abs(jnp.asarray(predictions)[:, x] - label)
    return Outcome(loss=loss, incurred=jnp.abs(play - label), label=label)


class _Strategy(Learner):
    space: Space = eqx.field(static=True)
    num_rounds: int = eqx.field(static=True)
    plays: Numbers  # [states, experts or inputs]
    needs_bounded_losses = True

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return (type(self.space),)

    @property
    def supports_sleeping(self) -> bool:
        return not self.needs_binary_losses

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if problem.space != self.space:
            raise ValueError(f"the game was solved for {self.space}, not for {problem.space}")
        if (n := problem.num_rounds) > self.num_rounds:
            raise ValueError(f"the game was solved for {self.num_rounds} rounds, but there are {n}")


class _Position(NamedTuple):
    rounds: Array
    whole: Array  # the cumulative losses, split so that rounding errors do not grow with them
    fraction: Array
    scale: Scale


class MinimaxLearner(_Strategy):
    """Plays the optimal weights, interpolated multilinearly between whole cumulative losses.

    Why the guarantee survives (derived in this project): if the values are convex in each
    expert's loss, so is their interpolation. The worst next loss is then binary, and against a
    binary loss the interpolated play does as well as the interpolated value, corner by corner.
    """

    starts: Numbers
    gaps_only: bool = eqx.field(static=True)
    needs_binary_losses: bool = eqx.field(static=True, default=False)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Position:
        zeros = jnp.zeros(problem.num_experts)
        return _Position(jnp.int32(0), zeros.astype(jnp.int32), zeros, Scale.of(problem))

    def play(self, state: _Position, round: Round) -> tuple[_Position, Array]:
        t = jnp.minimum(state.rounds, self.num_rounds - 1)
        corners = _round.outcomes(len(state.whole))
        shares = jnp.where(corners == 1, state.fraction, 1 - state.fraction).prod(axis=1)
        # Corners beyond t have no share; they only need an index that exists.
        points = jnp.clip(state.whole + corners, 0, t)
        ids = (Gaps if self.gaps_only else Totals).index(jnp, t, points)
        plays = jnp.asarray(self.plays)[jnp.asarray(self.starts)[t] + ids]
        return state, (shares[:, None] * plays).sum(axis=0)

    def update(self, state: _Position, feedback: Feedback) -> _Position:
        loss = (state.scale.binary if self.needs_binary_losses else state.scale)(feedback.loss)
        total = state.fraction + (loss - loss.min() if self.gaps_only else loss)
        carried = jnp.floor(total)
        whole = state.whole + carried.astype(jnp.int32)
        return _Position(state.rounds + 1, whole, total - carried, state.scale)


class MinimaxHistoryLearner(_Strategy):
    """Follows the tree of histories. A loss that is not binary leads to node -1, and NaN."""

    transitions: Numbers
    needs_binary_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> tuple[Array, Scale]:
        return jnp.int32(0), Scale.of(problem)

    def play(self, state: tuple[Array, Scale], round: Round) -> tuple[tuple[Array, Scale], Array]:
        return state, look_up(jnp.asarray(self.plays), state[0])

    def update(self, state: tuple[Array, Scale], feedback: Feedback) -> tuple[Array, Scale]:
        node, scale = state
        digits = 2 ** jnp.arange(len(feedback.loss))[::-1]
        loss = scale.binary(feedback.loss)
        following = jnp.asarray(self.transitions)[node, jnp.where(loss == 1, digits, 0).sum()]
        return jnp.where((node < 0) | jnp.isnan(loss).any(), -1, following), scale


class MinimaxPredictor(_Strategy):
    """Predicts the label of the input shown."""

    transitions: Numbers
    needs_binary_losses = True

    def init(self, problem: Problem, key: PRNGKeyArray) -> Array:
        return jnp.int32(0)

    def play(self, state: Array, round: Round) -> tuple[Array, Array]:
        return state, look_up(jnp.asarray(self.plays)[state], shown_input(round))

    def update(self, state: Array, feedback: Feedback) -> Array:
        return jnp.asarray(self.transitions)[state, shown_move(feedback)]


def look_up(table: Array, x: Array) -> Array:
    """`table[x]`, but NaN rather than a neighbour's entry for an input that the class lacks."""
    return table.at[x].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)


class _Adversary(Environment):
    space: Space = eqx.field(static=True)
    num_rounds: int = eqx.field(static=True)
    values: Numbers  # [states]
    transitions: Numbers  # [states, moves]

    def init(self, problem: Problem, key: PRNGKeyArray) -> Array:
        return jnp.int32(0)

    def start_task(self, state: Array, round: Round) -> Array:
        return jnp.zeros_like(state)

    def _ahead(self, state: Array) -> tuple[Array, Array]:
        """The state and the value after each move."""
        following = jnp.asarray(self.transitions)[state]
        return following, jnp.asarray(self.values)[following]


class MinimaxAdversary(_Adversary):
    """Answers the weights played with the binary losses that maximise loss plus value."""

    space: Simplex = eqx.field(static=True)
    drift: Numbers

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        losses = jnp.asarray(_round.outcomes(self.space.num_experts), float)
        following, values = self._ahead(state)
        move = ((losses * play).sum(axis=1) - self.drift + values).argmax()
        return following[move], Outcome(loss=losses[move])


class MinimaxLabeller(_Adversary):
    """Shows the input of the highest value, then gives the label that costs the learner most."""

    space: Predictions = eqx.field(static=True)
    predictions: Numbers

    def reveal(self, state: Array, round: Round) -> Round:
        zero, one = self._ahead(state)[1].reshape(-1, 2).T
        best = _round.prediction(jnp, zero, one)
        return round.replace(context=jnp.maximum(best + zero, 1 - best + one).argmax())

    def step(self, state: Array, round: Round, play: Array) -> tuple[Array, Outcome]:
        following, values = (row.reshape(-1, 2)[round.context] for row in self._ahead(state))
        label = (jnp.abs(play - jnp.arange(2.0)) + values).argmax()
        return following[label], _labelled(self.predictions, play, round.context, label * 1.0)


class Examples(Environment):
    """Shows `inputs[t]` as `round.context`, then charges |prediction - targets[t]|.

    Args:
        predictions: the class to compare with, f(x) in {0, 1}, as [hypotheses, inputs].
        inputs: column indices of `predictions`, [T].
        targets: 0 or 1, [T].

    >>> import jaxll
    >>> constants = [[0], [1]]
    >>> learner = jaxll.minimax.prediction_game(constants, num_rounds=3).learner()
    >>> env = Examples(constants, inputs=[0, 0, 0], targets=[1, 1, 0])
    >>> float(jaxll.simulate(learner, env, key=0).regret[0, -1])
    0.75
    """

    predictions: Numbers
    inputs: Numbers
    targets: Numbers
    oblivious = True

    def __init__(self, predictions: ArrayLike, *, inputs: ArrayLike, targets: ArrayLike) -> None:
        self.predictions = binary_class(predictions)
        columns = as_array("inputs", inputs, shapes={1: "[T]"})
        self.targets = as_array("targets", targets, shapes={1: "[T]"})
        if len(columns) != len(self.targets):
            raise ValueError(f"inputs has {len(columns)} entries, but targets {len(self.targets)}")
        known = np.arange(self.predictions.shape[1])
        if is_traced(columns, self.targets):
            is_valid = jnp.isin(columns, known) & jnp.isin(self.targets, np.arange(2))
            self.targets = nan_unless(is_valid, self.targets)
        else:
            Range(0, known[-1], is_whole=True)("inputs", columns)
            require("targets", self.targets, np.isin(self.targets, (0, 1)), "0 or 1")
        self.inputs = columns.astype(np.int32)

    @property
    def space(self) -> Predictions:
        return Predictions(num_comparators=len(self.predictions))

    @property
    def num_rounds(self) -> int:
        return len(self.inputs)

    def reveal(self, state: None, round: Round) -> Round:
        return round.replace(context=jnp.asarray(self.inputs)[round.index])

    def step(self, state: None, round: Round, play: Array) -> tuple[None, Outcome]:
        label = jnp.asarray(self.targets)[round.index]
        return state, _labelled(self.predictions, play, round.context, label)
