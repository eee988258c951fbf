"""Relaxations: exponential weights, a checker for the poster's two conditions, and a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, Prior, Scalar, as_number, as_prior
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Predictions, Simplex, Space
from jaxll.minimax import _round
from jaxll.minimax._game import TOLERANCE
from jaxll.minimax._inputs import binary_class
from jaxll.minimax._players import Scale, look_up, shown_input, shown_move
from jaxll.minimax._rules import Bound, BoundFunction, ExpertRules, GameTree, PredictionRules
from jaxll.minimax._states import Histories

Relaxation = Callable[[Array, Array], ArrayLike]

_BATCH = 4096


class ExponentialWeights(eqx.Module):
    """The relaxation (1/rate) ln sum_i prior_i exp(-rate L_i) + constant * rate * rounds_left.

    With `constant` 1/8 (Hoeffding's lemma) it is admissible for losses in [0, 1] and the bound
    KL(f | prior) / rate, so Reg(f) <= KL(f | prior) / rate + rate * n / 8 for each mixture f.
    Its min-max learner is not Hedge, although Hedge's weights satisfy it too.

    >>> relaxation = ExponentialWeights(1.0)
    >>> check_relaxation(relaxation, num_rounds=4, num_experts=2, bound=relaxation.bound).admissible
    True
    """

    rate: Scalar
    prior: Prior
    constant: Scalar

    def __init__(
        self, rate: ArrayLike, prior: ArrayLike | None = None, *, constant: ArrayLike = 1 / 8
    ) -> None:
        self.rate = as_number("rate", rate, positive=True)
        self.prior = as_prior(prior)
        self.constant = as_number("constant", constant)

    def __call__(self, losses: Array, rounds_left: Array) -> Array:
        return self.constant * self.rate * rounds_left - self._soft_minimum(jnp, losses)

    def bound(self, losses: ArrayLike) -> float:
        """The `bound` on the best expert that says Reg(f) <= KL(f | prior) / rate for every f.

        It is min_f [<f, L> + KL(f | prior) / rate] - min_i L_i.
        """
        totals = np.asarray(losses, dtype=float)
        return float(self._soft_minimum(np, totals) - totals.min())

    def _soft_minimum(self, xp: ModuleType, losses: Numbers) -> Array:
        prior = xp.ones_like(losses) if self.prior is None else xp.asarray(self.prior, float)
        if prior.shape != losses.shape:
            raise ValueError(f"prior has shape {prior.shape}, but there are {len(losses)} experts")
        least = xp.where(prior > 0, losses, xp.inf).min()
        # expm1 and log1p keep small rates accurate; the plain form keeps small priors so.
        exponents = -self.rate * xp.maximum(losses - least, 0)
        deficit = (prior * xp.expm1(exponents)).sum() / prior.sum()
        plain = xp.log((prior * xp.exp(exponents)).sum() / prior.sum())
        logarithm = xp.where(deficit > -0.5, xp.log1p(xp.maximum(deficit, -0.5)), plain)
        return least - logarithm / self.rate


@dataclass(frozen=True, kw_only=True)
class WorstState:
    """The least `slack` of a condition, at `state` after `round` rounds. Below 0 it fails.

    `state` holds the cumulative losses, or the history if the relaxation or bound reads that.
    """

    slack: float
    round: int
    state: np.ndarray


@dataclass(frozen=True, kw_only=True)
class RelaxationCheck:
    """If `admissible`, the strategy has Reg(f) <= B(f) + `value` on `outcomes`; `value` is Rel_0.

    `initial` is the worst state for the poster's initial condition, which applies after the last
    round, and `recursive` the worst for the recursive one. Slacks down to -1e-9 pass.
    """

    admissible: bool
    outcomes: str = ExpertRules.outcomes
    value: float
    initial: WorstState
    recursive: WorstState


def check_relaxation(
    relaxation: Relaxation,
    *,
    num_rounds: int,
    num_experts: int | None = None,
    predictions: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    bound: BoundFunction | None = None,
    history_bound: BoundFunction | None = None,
    strategy: Relaxation | None = None,
    history: bool = False,
    max_size: float | None = None,
) -> RelaxationCheck:
    """Checks both conditions of Foster, Rakhlin and Sridharan at every state, in float64.

        initial slack   = Rel_n + min_f (L_f + B_f)
        recursive slack = Rel_(t-1) - max_x min_q max_y [loss(q, y) + Rel_t]

    Only binary outcomes are enumerated. For a given state they are the worst in [0, 1] if the
    relaxation is convex in the losses.

    Args:
        relaxation: a JAX function `(cumulative losses [N], rounds_left) -> number`.
        num_rounds: the horizon n.
        num_experts: N, for the game of `experts_game`.
        predictions: instead, the class [hypotheses, inputs] of `prediction_game`.
        offsets: with `bound` and `history_bound`, the parts of B, as in those games.
        strategy: check this play instead of the minimiser. It takes the relaxation's arguments
            and returns weights [N], or a prediction for each input.
        history: pass the history instead of the cumulative losses: losses [n, N], or rows
            (input index, label) [n, 2]. Its last `rounds_left` rows are zero.
        max_size: refuse a game with more table entries than this; 10^8 by default.

    >>> weak = ExponentialWeights(1.0, constant=1 / 10)
    >>> check = check_relaxation(weak, num_rounds=4, num_experts=2, bound=weak.bound)
    >>> check.admissible, round(check.recursive.slack, 6)
    (False, -0.020115)
    """
    if (num_experts is None) == (predictions is None):
        raise ValueError("give either num_experts or predictions")
    rules = ExpertRules(num_experts) if predictions is None else PredictionRules(predictions)
    total = Bound(offsets, bound, history_bound)
    tree = GameTree(rules, num_rounds, total, max_size, sees="history" if history else "losses")

    def least(slacks: np.ndarray, t: int) -> WorstState:
        ids, is_history = slacks.argmin(0, keepdims=True), isinstance(tree.states, Histories)
        (state,) = tree.history(t, ids) if is_history else tree.states.losses(t, ids).astype(float)
        return WorstState(slack=float(slacks.min()), round=t, state=state)

    relaxed = _on_layers("relaxation", relaxation, (), tree, history)
    if strategy is not None:
        played = _on_layers("strategy", strategy, (rules.play_size,), tree, history)
    values, candidates = relaxed(tree.num_rounds), []
    initial = least(values - tree.payoffs(), tree.num_rounds)
    for t in reversed(range(tree.num_rounds)):
        plays = None if strategy is None else _valid_plays(played(t), t, predictions is None)
        needed, values = tree.back_up(t, values, plays)[0], relaxed(t)
        candidates.append(least(values - needed, t))
    recursive = min(candidates, key=lambda candidate: candidate.slack)
    return RelaxationCheck(
        admissible=min(initial.slack, recursive.slack) >= -TOLERANCE,
        outcomes=rules.outcomes,
        value=float(values[0]),
        initial=initial,
        recursive=recursive,
    )


def _on_layers(
    name: str, function: Relaxation, shape: tuple[int, ...], tree: GameTree, history: bool
) -> Callable[[int], np.ndarray]:
    """Make a function of t that runs a user's JAX function on all of layer t, in float64."""
    batched = jax.jit(jax.vmap(lambda *args: jnp.asarray(function(*args)), (0, None)))
    size = min(_BATCH, tree.states.count(tree.num_rounds))

    def batch(t: int, ids: np.ndarray) -> np.ndarray:
        left = tree.num_rounds - t
        if history:
            seen = np.pad(tree.history(t, ids), ((0, 0), (0, left), (0, 0)))
        else:
            seen = tree.states.losses(t, ids).astype(float)
        with jax.enable_x64(True):
            results = np.asarray(batched(seen, left), float)
        if results.shape[1:] != shape:
            raise ValueError(f"{name} must return shape {shape}, got {results.shape[1:]}")
        if not np.isfinite(results).all():
            row = np.argwhere(~np.isfinite(results))[0, 0]
            raise ValueError(f"{name}({seen[row].tolist()}, {left}) is {results[row]}, not finite")
        return results

    def layer(t: int) -> np.ndarray:
        # States are repeated to fill the last batch, so that all batches share one compilation.
        count = tree.states.count(t)
        batches = np.resize(np.arange(count), (-(-count // size), size))
        return np.concatenate([batch(t, ids) for ids in batches])[:count]

    return layer


def _valid_plays(plays: np.ndarray, t: int, are_weights: bool) -> np.ndarray:
    valid = ((plays >= -TOLERANCE) & (plays <= 1 + TOLERANCE)).all(axis=1)
    if are_weights:
        valid &= np.abs(plays.sum(axis=1) - 1) <= TOLERANCE
    if not valid.all():
        raise ValueError(
            f"strategy returned {plays[valid.argmin()]} after {t} rounds; entries must lie in"
            " [0, 1], and weights must sum to 1"
        )
    return plays


class _State(NamedTuple):
    past: Array  # cumulative losses, or the history
    rounds_left: Array
    scale: Scale


class RelaxationLearner(Learner):
    """Plays q_t = argmin_q max_y [loss(q, y) + Rel_t], the rule of Foster, Rakhlin and Sridharan.

    If `check_relaxation` passes, Reg(f) <= B(f) + Rel_0. The maximum is over binary outcomes,
    which covers all of [0, 1] if the relaxation is admissible there and convex in the losses.
    Other loss ranges are mapped onto [0, 1]. With N experts (at most 12) a round evaluates the
    relaxation 2^N times and solves a small linear program; binary prediction takes two
    evaluations for a class of any size.

    Args:
        relaxation: a JAX function `(cumulative losses [N], rounds_left) -> number`. The arrays
            of a callable pytree, such as `ExponentialWeights`, can be swept and differentiated.
        predictions: a class [hypotheses, inputs], to play binary prediction instead.
        history: pass the relaxation the history, as in `check_relaxation`.

    >>> import jaxll
    >>> played = jaxll.replay(RelaxationLearner(ExponentialWeights(1.0)), [[0, 1], [0, 0]])
    >>> round(float(played.weights[1, 0]), 4)
    0.7169
    """

    relaxation: Relaxation
    predictions: Numbers | None
    history: bool = eqx.field(static=True)
    needs_bounded_losses = True

    def __init__(
        self, relaxation: Relaxation, *, predictions: ArrayLike | None = None, history: bool = False
    ) -> None:
        if not callable(relaxation):
            raise ValueError(f"relaxation must be a function, got {relaxation!r}")
        is_leaf = jax.tree_util.all_leaves([relaxation])
        self.relaxation = jax.tree_util.Partial(relaxation) if is_leaf else relaxation
        self.predictions = None if predictions is None else binary_class(predictions)
        self.history = bool(history)

    @property
    def spaces(self) -> tuple[type[Space], ...]:
        return (Simplex,) if self.predictions is None else (Predictions,)

    @property
    def needs_binary_losses(self) -> bool:
        return self.predictions is not None

    @property
    def supports_sleeping(self) -> bool:
        return self.predictions is None

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.predictions is None:
            _round.few_experts(problem.num_experts)
        elif problem.space != (space := Predictions(num_comparators=len(self.predictions))):
            raise ValueError(f"predictions is for {space}, not for {problem.space}")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        if not self.history:
            past = jnp.zeros(problem.space.loss_shape)
        elif self.predictions is None:
            past = jnp.zeros((problem.num_rounds, problem.num_experts))
        else:
            past = jnp.zeros((problem.num_rounds, 2), jnp.int32)
        return _State(past, jnp.int32(problem.num_rounds), Scale.of(problem))

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        if self.predictions is None:
            entries = jnp.asarray(_round.outcomes(state.past.shape[-1]), float)
        else:
            entries = jax.vmap(self._entry)(2 * shown_input(round) + jnp.arange(2))
        rounds_left = jnp.int32(0) if self._sees_only_gaps else state.rounds_left - 1
        values = jax.vmap(lambda entry: self.relaxation(self._extend(state, entry), rounds_left))
        continuation = jnp.asarray(values(entries), float)
        if continuation.ndim != 1:
            raise ValueError(f"relaxation must return shape (), got {continuation.shape[1:]}")
        if self.predictions is None:
            return state, _round.weights(continuation)
        return state, _round.prediction(jnp, *continuation)

    def update(self, state: _State, feedback: Feedback) -> _State:
        if self.predictions is None:
            past = self._extend(state, state.scale(feedback.loss))
        else:
            past = self._extend(state, self._entry(shown_move(feedback)))
        past = past - past.min() if self._sees_only_gaps else past
        return _State(past, state.rounds_left - 1, state.scale)

    @property
    def _sees_only_gaps(self) -> bool:
        """Terms common to all outcomes move no play, and would use up float32's digits."""
        return type(self.relaxation) is ExponentialWeights

    def _entry(self, move: Array) -> Array:
        """What an example adds to the past."""
        x, label = jnp.divmod(move, 2)
        if self.history:
            return jnp.stack([x, label]).astype(jnp.int32)
        return jnp.abs(look_up(jnp.asarray(self.predictions, float).T, x) - label)

    def _extend(self, state: _State, entry: Array) -> Array:
        if self.history:
            return state.past.at[len(state.past) - state.rounds_left].set(entry)
        return state.past + entry
