"""Is a regret bound achievable? The exact value of the game, by backward induction."""

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll.minimax import _players
from jaxll.minimax._rules import Bound, BoundFunction, ExpertRules, GameTree, PredictionRules
from jaxll.minimax._states import Gaps, States, Totals

TOLERANCE = 1e-9
_CONCAVITY_TRIALS = 200


class Game:
    """A solved game, as returned by `experts_game` and `prediction_game`."""

    def __init__(self, _tree: GameTree, _is_binary: bool) -> None:
        self._rules, self._states, self._is_binary = _tree.rules, _tree.states, _is_binary
        values, plays = [_tree.payoffs()], []
        for t in reversed(range(_tree.num_rounds)):
            value, play = _tree.back_up(t, values[-1], central=True)
            values.append(value)
            plays.append(play)
        # The states of all layers are numbered in a row. The last layer has no plays.
        self._values, self._plays = np.concatenate(values[::-1]), np.concatenate(plays[::-1])

    @property
    def outcomes(self) -> str:
        """What the verdict covers: `"losses in [0, 1]"`, or losses or labels `"of 0 or 1"`."""
        return self._rules.outcomes if self._is_binary else "losses in [0, 1]"

    @property
    def value(self) -> float:
        """A = min over learners, max over data and f, of Reg(f) - B(f).

        It is the least constant to add: B + A is achievable, and nothing smaller is. A negative
        value is room to spare.
        """
        return float(self._values[0]) + 0.0

    @property
    def achievable(self) -> bool:
        """Whether some learner meets the bound on all `outcomes`: `value` <= 0, up to 1e-9."""
        return self.value <= TOLERANCE

    @property
    def first_play(self) -> np.ndarray:
        """Optimal first weights [experts], or the first prediction for each input [inputs]."""
        return self._plays[0].copy()

    def learner(self) -> Learner:
        """The optimal strategy, which has Reg(f) <= B(f) + `value` after the game's n rounds.

        For experts, the problem's loss range is mapped onto [0, 1], so B and the value are in
        units of its width. It refuses any loss outside `outcomes`. Where those are all of [0, 1],
        it interpolates its plays between whole cumulative losses, which keeps the guarantee.

        For binary prediction it reads the input's index from `round.context` and the label from
        `feedback.label`, as `adversary()` and `Examples` give them.

        >>> import jaxll
        >>> game = experts_game(num_rounds=5, num_experts=2)
        >>> float(jaxll.simulate(game.learner(), game.adversary(), key=0).regret[0, -1])
        0.9375
        """
        states = self._states
        shared = self._rules.space, states.num_rounds, self._plays
        if isinstance(states, Totals):
            starts, gaps_only = states.starts().astype(np.int32), isinstance(states, Gaps)
            return _players.MinimaxLearner(*shared, starts, gaps_only, self._is_binary)
        if isinstance(self._rules, ExpertRules):
            return _players.MinimaxHistoryLearner(*shared, states.transitions())
        return _players.MinimaxPredictor(*shared, states.transitions())

    def adversary(self) -> Environment:
        """The worst case: it forces max_f [Reg(f) - B(f)] >= `value` on every learner.

        It is deterministic, reads each play before it answers, and starts afresh on each task.
        """
        rules, states = self._rules, self._states
        # Only differences matter, and small numbers keep more of them in float32.
        tables = states.num_rounds, self._values - self.value, states.transitions()
        if isinstance(rules, ExpertRules):
            return _players.MinimaxAdversary(rules.space, *tables, states.drift.astype(float))
        return _players.MinimaxLabeller(rules.space, *tables, rules.table)

    def __repr__(self) -> str:
        verdict = "achievable" if self.achievable else "not achievable"
        return (
            f"Game({self._rules.name}, {self._states.num_rounds} rounds, {self.outcomes}: "
            f"{verdict}, least constant to add {self.value:.6g})"
        )


def experts_value(*, num_rounds: int, num_experts: int, offsets: ArrayLike | None = None) -> float:
    """The minimax value of max_i [Reg(i) - offsets_i] for losses in [0, 1].

    The bound is achievable if the value is at most 0, and the value is the least constant to add
    to it. Without offsets this is the minimax regret. It equals `experts_game(...).value`, but
    keeps no strategy in memory.

    >>> experts_value(num_rounds=5, num_experts=2)
    0.9375
    """
    tree = GameTree(ExpertRules(num_experts), num_rounds, Bound(offsets), max_size=None)
    values = tree.payoffs()
    for t in reversed(range(tree.num_rounds)):
        values, _ = tree.back_up(t, values)
    return float(values[0]) + 0.0


def experts_game(
    *,
    num_rounds: int,
    num_experts: int,
    offsets: ArrayLike | None = None,
    bound: BoundFunction | None = None,
    history_bound: BoundFunction | None = None,
    concave: bool = False,
    max_size: float | None = None,
) -> Game:
    """Solves prediction with expert advice against the bound Reg(i) <= B_i.

        V_n = -min_i (L_i + B_i),    V_(t-1) = min_q max_y [<q, y> + V_t],    value = V_0.

    Achievability is the question of Foster, Rakhlin and Sridharan (Adaptive Online Learning,
    2015); this solver is the project's. B is the sum of the parts given. Each part is one
    number or one for each expert, and +inf asks nothing about an expert. The verdict covers losses
    in [0, 1] if B is constant or `concave`, and otherwise only losses of 0 or 1.

    Args:
        num_rounds: the horizon n.
        num_experts: N, at most 12.
        offsets: the constant part.
        bound: a Python function of the final cumulative losses, [N].
        history_bound: a Python function of all the losses, [n, N].
        concave: promises that `bound` is concave. That is tried on some points, not proved.
        max_size: refuse a game with more table entries than this; 10^8 by default.

    >>> experts_game(num_rounds=4, num_experts=2, offsets=[0, 2])
    Game(2 experts, 4 rounds, losses in [0, 1]: not achievable, least constant to add 0.125)
    >>> experts_game(num_rounds=1, num_experts=2, bound=lambda losses: (2 * losses - 1) ** 2 / 2)
    Game(2 experts, 1 rounds, losses of 0 or 1: achievable, least constant to add 0)
    """
    total = Bound(offsets, bound, history_bound)
    if concave and history_bound is not None:
        raise ValueError("a history_bound is solved for losses of 0 or 1 only; drop concave")
    tree = GameTree(ExpertRules(num_experts), num_rounds, total, max_size)
    game = Game(tree, _is_binary=not (concave or total.is_constant))
    if concave and bound is not None:
        _try_concavity(bound, tree.states)
    return game


def _try_concavity(bound: BoundFunction, states: States) -> None:
    """Refuse a bound that lies below one of its chords, at any scale down to a round."""
    rng = np.random.default_rng(0)
    for reach in np.geomspace(1, states.num_rounds, _CONCAVITY_TRIALS):
        ends = rng.uniform(0, reach, (2, states.width))
        middle = ends.mean(0)
        one, other, found = (np.asarray(bound(at.copy()), float) for at in (*ends, middle))
        chord = (one + other) / 2
        if not np.all((found >= chord) | np.isclose(found, chord, rtol=1e-6)):
            raise ValueError(
                f"concave is True, but bound({middle.tolist()}) is below the mean of "
                f"bound({ends[0].tolist()}) and bound({ends[1].tolist()})"
            )


def prediction_game(
    predictions: ArrayLike,
    *,
    num_rounds: int,
    offsets: ArrayLike | None = None,
    bound: BoundFunction | None = None,
    history_bound: BoundFunction | None = None,
    max_size: float | None = None,
) -> Game:
    """Solves binary prediction with a finite class against the bound Reg(f) <= B_f.

    Nature shows an input x, the learner predicts q in [0, 1], and nature gives a label y in
    {0, 1}. The loss is |q - y|. With V^y the value after label y (derived in this project),

        V = max_x max(V^0, V^1, (1 + V^0 + V^1) / 2),    q = clip((1 + V^1 - V^0) / 2, 0, 1).

    Args:
        predictions: f(x) in {0, 1}, as [hypotheses, inputs].
        num_rounds: the horizon n.
        offsets: the constant part of B, as in `experts_game`.
        bound: a Python function of the final numbers of mistakes, [hypotheses].
        history_bound: a Python function of the rows (input index, label), [n, 2].
        max_size: refuse a game with more table entries than this; 10^8 by default.

    >>> thresholds = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]]
    >>> prediction_game(thresholds, num_rounds=4).value
    1.25
    """
    total = Bound(offsets, bound, history_bound)
    tree = GameTree(PredictionRules(predictions), num_rounds, total, max_size)
    return Game(tree, _is_binary=True)
