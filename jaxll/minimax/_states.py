"""The states of a game, round by round, keeping as little of the past as the bound allows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, reduce
from types import ModuleType

import numpy as np
from scipy.special import betaln, logsumexp

from jaxll.minimax._round import Either, outcomes

_BLOCK_ENTRIES = 2**18


class States(ABC):
    """Layers 0 ... num_rounds of numbered states. Building one allocates nothing large."""

    num_rounds: int
    num_moves: int
    width: int  # the number of comparators
    log_inner: float  # at least ln(states before the last layer)
    log_last: float  # at least ln(states in the last layer)

    @abstractmethod
    def count(self, t: int) -> int:
        """The number of states after t rounds."""

    @abstractmethod
    def losses(self, t: int, ids: np.ndarray) -> np.ndarray:
        """Cumulative losses of the given states: [len(ids), width]."""

    @abstractmethod
    def successors(self, t: int, ids: np.ndarray) -> np.ndarray:
        """The state of layer t + 1 that each move leads to: [len(ids), num_moves]."""

    @property
    def drift(self) -> np.ndarray:
        """For each move, the loss common to all comparators that `losses` leaves out."""
        return np.zeros(self.num_moves)

    def log_size(self) -> float:
        return self.log_inner + math.log(self.num_moves * self.width)

    def blocks(self, t: int) -> Iterator[np.ndarray]:
        """The ids of layer t, in pieces that keep temporary arrays small."""
        step = max(1, _BLOCK_ENTRIES // (self.num_moves * self.width))
        for first in range(0, self.count(t), step):
            yield np.arange(first, min(first + step, self.count(t)))

    def starts(self) -> np.ndarray:
        """Where each layer begins, and the last ends, when all states are numbered in a row."""
        return np.cumsum([0, *map(self.count, range(self.num_rounds + 1))])

    def transitions(self) -> np.ndarray:
        """`successors` for all layers but the last, with the states numbered in a row."""
        starts = self.starts()
        blocks = ((t, ids) for t in range(self.num_rounds) for ids in self.blocks(t))
        rows = [(starts[t + 1] + self.successors(t, ids)).astype(np.int32) for t, ids in blocks]
        return np.concatenate(rows)


class Totals(States):
    """Experts with binary losses; a state is their cumulative losses, in {0 ... t}^N."""

    def __init__(self, num_rounds: int, num_experts: int) -> None:
        self.num_rounds, self.width, self.num_moves = num_rounds, num_experts, 2**num_experts
        n, power = num_rounds, num_experts + 1
        self.log_inner = min(power * math.log(n + 0.5) - math.log(power), power * math.log(n))
        self.log_last = num_experts * math.log(n + 1)

    @staticmethod
    def index(xp: ModuleType, t: int | Either, losses: Either) -> Either:
        """Number the states of layer t. `xp` is NumPy for the solver and JAX for the learner."""
        return reduce(lambda index, loss: index * (t + 1) + loss, xp.moveaxis(losses, -1, 0))

    def count(self, t: int) -> int:
        return (t + 1) ** self.width

    def losses(self, t: int, ids: np.ndarray) -> np.ndarray:
        return np.stack(np.unravel_index(ids, (t + 1,) * self.width), axis=-1)

    def successors(self, t: int, ids: np.ndarray) -> np.ndarray:
        return self.index(np, t + 1, self.losses(t, ids)[:, None] + outcomes(self.width))


class Gaps(Totals):
    """As `Totals`, but states that differ by a loss common to all experts are one.

    Subtracting the least loss leaves a zero. States are sorted by the first expert k that has it:
    those before k lie in 1 ... t and those after k in 0 ... t.
    """

    def __init__(self, num_rounds: int, num_experts: int) -> None:
        super().__init__(num_rounds, num_experts)
        self.log_inner = num_experts * math.log(num_rounds)
        self.log_last += math.log(num_experts / (num_rounds + 1))

    @staticmethod
    def index(xp: ModuleType, t: int | Either, losses: Either) -> Either:
        columns = list(xp.moveaxis(losses, -1, 0))
        least = reduce(xp.minimum, columns)
        # Horner's rule, both for the place within the block and for the states from it onwards.
        within, onwards, passed = 0, 1, False
        for column in columns:
            gap = column - least
            before = (gap > 0) & xp.logical_not(passed)
            within = xp.where(passed, within * (t + 1) + gap, within)
            within = xp.where(before, within * t + gap - 1, within)
            onwards = onwards * (t + 1 - before.astype(gap.dtype))
            passed = ~before
        return xp.add((t + 1) ** len(columns) - onwards, within)

    @property
    def drift(self) -> np.ndarray:
        return outcomes(self.width)[:, 0]

    def count(self, t: int) -> int:
        return (t + 1) ** self.width - t**self.width

    def losses(self, t: int, ids: np.ndarray) -> np.ndarray:
        gaps, start = np.empty((len(ids), self.width), int), 0
        for first_zero in range(self.width if t else 1):
            shape = (t,) * first_zero + (1,) + (t + 1,) * (self.width - first_zero - 1)
            inside = (ids >= start) & (ids < start + math.prod(shape))
            digits = np.stack(np.unravel_index(ids[inside] - start, shape), axis=-1)
            gaps[inside] = digits + (np.arange(self.width) < first_zero)
            start += math.prod(shape)
        return gaps - gaps[:, :1]


class Histories(States):
    """Every sequence of moves is its own state. `move_losses` is [moves, comparators]."""

    def __init__(self, num_rounds: int, move_losses: np.ndarray) -> None:
        self.num_rounds, self.move_losses = num_rounds, move_losses
        self.num_moves, self.width = move_losses.shape
        self.log_last = num_rounds * math.log(self.num_moves)
        self.log_inner = self.log_last - math.log(self.num_moves - 1)

    def count(self, t: int) -> int:
        return self.num_moves**t

    def moves(self, t: int, ids: np.ndarray) -> np.ndarray:
        """The moves that lead to the given states: [len(ids), t]."""
        return ids[:, None] // self.num_moves ** np.arange(t)[::-1] % self.num_moves

    def losses(self, t: int, ids: np.ndarray) -> np.ndarray:
        return self.move_losses[self.moves(t, ids)].sum(axis=1)

    def successors(self, t: int, ids: np.ndarray) -> np.ndarray:
        return ids[:, None] * self.num_moves + np.arange(self.num_moves)


class Walk(States):
    """Move 2x adds `centre - steps[:, x]` to the losses and move 2x + 1 `centre + steps[:, x]`.

    Equal sums are recognised exactly, in whole-number coordinates: the net count of each input
    or, when the steps lie on a coarse grid and that gives fewer states, the sums themselves.
    """

    def __init__(self, num_rounds: int, steps: np.ndarray, centre: float = 0.0) -> None:
        self.num_rounds, self.steps, self.centre = num_rounds, steps, centre
        self.width, self.num_moves = len(steps), 2 * steps.shape[1]
        m = steps.shape[1]
        self.log_inner = _log_net_counts(m, num_rounds - 1, pole=m + 1)
        self.log_last = _log_net_counts(m, num_rounds, pole=m)
        # If all steps are multiples of 1 / grid, count the values that each sum can reach.
        self._grid = 0
        for grid in range(1, 21) if np.abs(steps).max() <= 1000 else ():
            whole = np.rint(steps * grid).astype(int)
            if np.array_equal(whole / grid, steps):
                spacing = np.gcd.reduce(np.c_[whole - whole[:, :1], 2 * whole[:, 0]], axis=1)
                reach = 2 * np.abs(whole).max(axis=1) / np.maximum(spacing, 1)
                last = float(np.log1p(reach * num_rounds).sum())
                if last < self.log_last:
                    self._grid, self.log_last = grid, last
                    self.log_inner = last + math.log(num_rounds)
                break

    def log_size(self) -> float:
        coordinates = self.width if self._grid else max(self.steps.shape)
        return self.log_inner + math.log(self.num_moves * coordinates)

    @cached_property
    def _layers(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        steps = np.rint(self.steps.T * self._grid) if self._grid else np.eye(self.steps.shape[1])
        dtype = np.min_scalar_type(-int(np.abs(steps).max()) * self.num_rounds - 1)
        moves = np.stack([-steps, steps], axis=1).reshape(self.num_moves, -1).astype(dtype)
        points, successors = [np.zeros_like(moves[:1])], []
        for _ in range(self.num_rounds):
            reached = (points[-1][:, None] + moves).reshape(-1, moves.shape[1])
            # np.unique(axis=0) does the same, but compares rows as records and is far slower.
            order = np.lexsort(reached.T)
            reached = reached[order]
            fresh = np.append(True, (reached[1:] != reached[:-1]).any(axis=1))
            ids = np.empty(len(order), np.int32)
            ids[order] = np.cumsum(fresh) - 1
            points.append(reached[fresh])
            successors.append(ids.reshape(-1, self.num_moves))
        return points, successors

    def count(self, t: int) -> int:
        return len(self._layers[0][t])

    def losses(self, t: int, ids: np.ndarray) -> np.ndarray:
        points = self._layers[0][t][ids]
        return t * self.centre + (points / self._grid if self._grid else points @ self.steps.T)

    def successors(self, t: int, ids: np.ndarray) -> np.ndarray:
        return self._layers[1][t][ids]


def _log_net_counts(m: int, degree: int, *, pole: int) -> float:
    """Return ln of the coefficient of z^degree in (1 + z)^(m - 1) / (1 - z)^(pole + 1).

    With `pole` m, that counts the c in Z^m with |c|_1 <= t and of t's parity, for t = `degree`.
    With m + 1 it sums those counts over all t up to `degree`.
    """
    k = np.arange(min(m - 1, degree) + 1.0)
    # Each term is C(m - 1, k) C(degree - k + pole, pole), and 1 / C(a + b, a) is
    # (a + b + 1) Beta(a + 1, b + 1).
    a, b = np.stack([k, degree - k]), np.stack([m - 1 - k, np.full_like(k, pole)])
    return float(logsumexp(-(np.log1p(a + b) + betaln(a + 1, b + 1)).sum(0)))
