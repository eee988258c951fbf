"""The two games, and the one walk back through their states."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core.checks import as_count
from jaxll._core.spaces import Predictions, Simplex
from jaxll.minimax import _round
from jaxll.minimax._inputs import binary_class, bound_values, refuse_large
from jaxll.minimax._states import Gaps, Histories, States, Totals, Walk

BoundFunction = Callable[[np.ndarray], ArrayLike]

# A call of a user's Python function costs as much as this many table entries.
_CALL_SIZE = 50


class ExpertRules:
    """A move is a binary loss vector; a play is a distribution over the experts."""

    outcomes = "losses of 0 or 1"

    def __init__(self, num_experts: int | None) -> None:
        size = as_count("num_experts", num_experts)
        self.name, self.space, self.play_size = f"{size} experts", Simplex(size), size
        # For each move: the comparators' losses, and what it writes in the history.
        self.losses = self.records = _round.outcomes(_round.few_experts(size)).astype(float)

    def states(self, num_rounds: int, needs_totals: bool) -> States:
        return (Totals if needs_totals else Gaps)(num_rounds, self.play_size)

    def best_plays(self, continuation: np.ndarray, central: bool) -> np.ndarray:
        return _round.weights(continuation, central=central)

    def learner_losses(self, plays: np.ndarray) -> np.ndarray:
        """[states, N] -> [states, moves]."""
        return plays @ self.losses.T


class PredictionRules:
    """Move 2x + y shows input x, then label y; a play is a prediction in [0, 1] for each input."""

    outcomes = "labels of 0 or 1"

    def __init__(self, predictions: ArrayLike) -> None:
        self.table = binary_class(predictions)
        size, self.play_size = self.table.shape
        self.name = f"{size} hypotheses on {self.play_size} inputs"
        self.space = Predictions(num_comparators=size)
        self.records = np.stack(np.divmod(np.arange(2 * self.play_size), 2), axis=-1)
        self.losses = self.learner_losses(self.table).T

    def states(self, num_rounds: int, needs_totals: bool) -> States:
        return Walk(num_rounds, 0.5 - self.table, centre=0.5)

    def best_plays(self, continuation: np.ndarray, central: bool) -> np.ndarray:
        return _round.prediction(np, continuation[:, 0::2], continuation[:, 1::2])

    def learner_losses(self, plays: np.ndarray) -> np.ndarray:
        """[states, inputs] -> [states, moves]."""
        return np.stack([plays, 1 - plays], axis=-1).reshape(len(plays), -1)


Rules = ExpertRules | PredictionRules
Sees = Literal["losses", "history"] | None


class Bound(NamedTuple):
    """B = offsets + bound(cumulative losses) + history_bound(history)."""

    offsets: ArrayLike | None
    bound: BoundFunction | None = None
    history_bound: BoundFunction | None = None

    @property
    def is_constant(self) -> bool:
        return self.bound is None and self.history_bound is None


class GameTree:
    """A game up to a horizon, on the coarsest states that determine its bound.

    `sees` asks for states that also determine the `"losses"` so far, or the whole `"history"`.
    """

    def __init__(
        self, rules: Rules, num_rounds: int, bound: Bound, max_size: float | None, sees: Sees = None
    ) -> None:
        if not all(f is None or callable(f) for f in (bound.bound, bound.history_bound)):
            raise ValueError("a bound or history_bound must be a function; constants are offsets")
        self.rules, self.bound = rules, bound
        self.num_rounds = n = as_count("num_rounds", num_rounds)
        if sees == "history" or bound.history_bound is not None:
            self.states: States = Histories(n, rules.losses)
        else:
            self.states = rules.states(n, sees == "losses" or bound.bound is not None)
        # The entries that each last state costs, for a call of the bound or for its history.
        entries = 1 if bound.is_constant else _CALL_SIZE
        if sees == "history":
            entries = max(entries, n * rules.records.shape[1])
        log_size = max(self.states.log_size(), self.states.log_last + math.log(entries))
        refuse_large(f"A game of {n} rounds with {rules.name}", log_size, max_size)

    def history(self, t: int, ids: np.ndarray) -> np.ndarray:
        assert isinstance(self.states, Histories)
        return self.rules.records[self.states.moves(t, ids)]

    def charges(self, ids: np.ndarray) -> np.ndarray:
        """Return L_f + B_f at these states of the last layer: [len(ids), comparators]."""
        (offsets, bound, history_bound), width = self.bound, self.states.width
        losses = self.states.losses(self.num_rounds, ids).astype(float)
        total = np.tile(bound_values("offsets", offsets, width), (len(ids), 1))
        if bound is not None:
            total += _call("bound", bound, losses, width)
        if history_bound is not None:
            histories = self.history(self.num_rounds, ids)
            total += _call("history_bound", history_bound, histories, width)
        if not np.isfinite(total).any(axis=1).all():
            raise ValueError("the bound is +inf for every comparator; at least one must be finite")
        return losses + total

    def payoffs(self) -> np.ndarray:
        """Return -min_f (L_f + B_f) at each state of the last layer."""
        blocks = self.states.blocks(self.num_rounds)
        return -np.concatenate([self.charges(ids).min(axis=1) for ids in blocks])

    def back_up(
        self, t: int, following: np.ndarray, plays: np.ndarray | None = None, central: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and plays of layer t, given the values of layer t + 1.

        Unless `plays` are given, they are the min-max ones. Each value is the worst case of its
        play, so it holds whatever error the play has.
        """
        values, played = [], []
        for ids in self.states.blocks(t):
            ahead = following[self.states.successors(t, ids)] - self.states.drift
            played.append(self.rules.best_plays(ahead, central) if plays is None else plays[ids])
            values.append((self.rules.learner_losses(played[-1]) + ahead).max(axis=1))
        return np.concatenate(values), np.concatenate(played)


def _call(name: str, function: BoundFunction, arguments: np.ndarray, width: int) -> np.ndarray:
    """Call once for each state, so that reductions such as `losses.min()` mean what they say."""
    results = np.empty((len(arguments), width))
    for row, argument in enumerate(arguments):
        result = np.asarray(function(argument.copy()), dtype=float)
        # A quick test comes first, since only a refusal needs the argument written out.
        if result.shape not in ((), (width,)) or not -np.inf < result.min() < np.inf:
            bound_values(f"{name}({argument.tolist()})", result, width)
        results[row] = result
    return results
