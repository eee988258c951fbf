"""One round of the game: min over plays q, max over outcomes y, of loss + continuation.

Everything here takes NumPy arrays with a leading axis of states (the solvers) or JAX arrays for
one state (the learners, inside the scan). `xp` is the matching array module.
"""

from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxll._core.checks import Numbers
from jaxll._core.numerics import normalise

Either = TypeVar("Either", bound=Numbers)  # NumPy in, NumPy out; JAX in, JAX out

_MAX_EXPERTS = 12
_MAX_PIVOTS = 1000


def few_experts(count: int) -> int:
    if count > _MAX_EXPERTS:
        raise ValueError(
            f"a round would have 2^{count} outcomes; the limit is {_MAX_EXPERTS} experts"
        )
    return count


def outcomes(num_experts: int) -> np.ndarray:
    """List the 2^N binary loss vectors, in counting order: [2^N, N]."""
    return (np.arange(2**num_experts)[:, None] >> np.arange(num_experts)[::-1]) & 1


def prediction(xp: ModuleType, after_zero: Either, after_one: Either) -> Either:
    """Find the q in [0, 1] that minimises max(q + after_zero, 1 - q + after_one)."""
    return xp.clip((1 + after_one - after_zero) / 2, 0, 1)


def weights(continuation: Either, *, central: bool = True) -> Either:
    """Find a distribution q minimising max_y <q, y> + continuation[y]: [..., 2^N] -> [..., N].

    The minimisers can form a whole polytope. If `central`, the choice ignores the experts' order
    and is midway between two opposite corners; otherwise it is any corner, which costs half.
    """
    on_host = isinstance(continuation, np.ndarray)
    xp = np if on_host else jnp
    num_experts = continuation.shape[-1].bit_length() - 1
    if num_experts == 2:
        first = prediction(xp, continuation[..., 0b10], continuation[..., 0b01])
        return xp.stack([first, 1 - first], axis=-1)
    program = _Program(xp, num_experts, continuation.dtype)
    solve = _solve_on_host if on_host else _solve_traced
    # An outcome more than 1 below the best can never matter, and clipping keeps pivots accurate.
    gains = xp.maximum(continuation - continuation.max(axis=-1, keepdims=True), -2)
    fixed = xp.zeros_like(gains, shape=(*gains.shape[:-1], num_experts + 1))
    costs = xp.concatenate([gains, fixed[..., 1:], fixed[..., :1] + 1], axis=-1)

    def corner(ranks: Numbers) -> Numbers:
        return normalise(xp.maximum(solve(program, program.start(ranks), costs)[..., :-1], 0))

    precise: dict[str, Any] = {"optimize": True} if on_host else {"precision": "highest"}
    losses = xp.asarray(outcomes(num_experts), gains.dtype)
    # An expert's effect is the mean gain where it loses. Ranking by it ignores the experts' order.
    effects = xp.einsum("...y,yi->...i", gains, losses / len(losses), **precise)
    ranks = xp.argsort(xp.argsort(effects, axis=-1), axis=-1)
    if not central:
        return xp.asarray(corner(ranks))
    opposite = num_experts - 1 - ranks
    if on_host:
        play = (corner(ranks) + corner(opposite)) / 2
    else:
        play = jax.vmap(corner)(jnp.stack([ranks, opposite])).mean(axis=0)
    # Experts with equal effects share their weight, unless they turn out not to be alike.
    alike = xp.abs(effects[..., None] - effects[..., None, :]) <= program.tolerance
    shared = normalise((alike * play[..., None, :]).sum(axis=-1) / alike.sum(axis=-1))

    def worst(candidate: Numbers) -> Numbers:
        return (xp.einsum("...i,yi->...y", candidate, losses, **precise) + gains).max(axis=-1)

    return xp.where((worst(shared) <= worst(play) + program.tolerance)[..., None], shared, play)


class _Basis(NamedTuple):
    columns: Numbers  # [..., N + 1]
    adjugate: Numbers  # [..., N + 1, N + 1], whole numbers
    determinant: Numbers  # [...], a positive whole number
    right_side: Numbers  # [..., N + 1]


class _Program:
    """The adversary's linear program, whose prices are the learner's weights.

    Maximise s + sum_y p_y continuation[y] over distributions p, with s + u_i = sum_y p_y y_i and
    u >= 0. The variables are ordered (p, u, s). Only the objective depends on the state, so the
    simplex method runs on many states at once, which `scipy.optimize.linprog` cannot do, and
    inside a scan. The constraints are whole numbers, so fraction-free pivots do not round.
    """

    def __init__(self, xp: ModuleType, num_experts: int, dtype: np.dtype) -> None:
        self.xp, self.dtype, self.size = xp, dtype, num_experts
        moves = 2**num_experts
        constraints = np.zeros((num_experts + 1, moves + num_experts + 1))
        constraints[:-1] = np.c_[-outcomes(num_experts).T, np.eye(num_experts), [1] * num_experts]
        constraints[-1, :moves] = 1
        self.constraints = xp.asarray(constraints, dtype)
        epsilon = float(np.finfo(dtype).eps)
        self.tolerance = max(8 * num_experts * epsilon, 1e-13)
        # The program is highly degenerate; a tiny generic right-hand side rules out cycling.
        nudges = np.sqrt(epsilon) * np.exp(np.arange(num_experts) / num_experts)
        self.nudges = xp.asarray(nudges, dtype)

    def start(self, ranks: Numbers) -> _Basis:
        """All losses zero. Among optimal plays, the nudges favour experts of low rank."""
        xp, moves, rows = self.xp, 2**self.size, self.xp.arange(self.size + 1)
        one = xp.ones_like(ranks[..., :1], self.dtype)
        # The expert of rank 0 has no slack, and s takes its row.
        first = rows == ranks.argmin(axis=-1)[..., None]
        columns = xp.where(first, moves + self.size, xp.where(rows < self.size, moves + rows, 0))
        slack = (~first & (rows < self.size))[..., None]
        adjugate = xp.eye(self.size + 1, dtype=self.dtype) - (slack & first[..., None, :])
        return _Basis(columns, adjugate, one[..., 0], xp.concatenate([self.nudges[ranks], one], -1))

    def prices(self, basis: _Basis, costs: Numbers) -> Numbers:
        basic = self.xp.take_along_axis(costs, basis.columns, axis=-1)
        scaled = self.xp.einsum("...i,...ij->...j", basic, basis.adjugate)
        return scaled / basis.determinant[..., None]

    def entering(self, basis: _Basis, costs: Numbers) -> tuple[Numbers, Numbers]:
        """Find the most profitable column, and say whether it is profitable at all."""
        profits = costs - self.prices(basis, costs) @ self.constraints
        return profits.argmax(axis=-1), profits.max(axis=-1) > self.tolerance

    def pivot(self, basis: _Basis, column: Numbers) -> _Basis:
        xp, rows = self.xp, self.xp.arange(self.size + 1)
        direction = xp.einsum("...ij,...j->...i", basis.adjugate, self.constraints.T[column])
        levels = xp.einsum("...ij,...j->...i", basis.adjugate, basis.right_side)
        may_leave = (direction > 0) & (basis.columns < 2**self.size + self.size)
        ratios = xp.where(may_leave, levels / xp.maximum(direction, 1), xp.inf)
        leaving = ratios.argmin(axis=-1)[..., None]
        row = xp.take_along_axis(basis.adjugate, leaving[..., None], axis=-2)
        determinant = xp.take_along_axis(direction, leaving, axis=-1)
        others = determinant[..., None] * basis.adjugate - direction[..., None] * row
        others = xp.round(others / basis.determinant[..., None, None])
        columns = xp.where(rows == leaving, column[..., None], basis.columns)
        adjugate = xp.where((rows == leaving)[..., None], row, others)
        return _Basis(columns, adjugate, determinant[..., 0], basis.right_side)


def _solve_on_host(program: _Program, basis: _Basis, costs: Numbers) -> Numbers:
    prices = np.empty((len(costs), program.size + 1))
    unsolved = np.arange(len(costs))
    for _ in range(_MAX_PIVOTS):
        column, improves = program.entering(basis, costs)
        done = ~improves
        prices[unsolved[done]] = program.prices(_Basis(*(b[done] for b in basis)), costs[done])
        if done.all():
            return prices
        unsolved, costs = unsolved[improves], costs[improves]
        basis = program.pivot(_Basis(*(b[improves] for b in basis)), column[improves])
    raise RuntimeError(f"a round of the game was not solved in {_MAX_PIVOTS} pivots")


def _solve_traced(program: _Program, basis: _Basis, costs: Numbers) -> Numbers:
    # The optimal basis is locally constant in the costs, so gradients need only the last line.
    frozen = jax.lax.stop_gradient(costs)

    def step(carry: tuple) -> tuple:
        pivots, basis, column, _ = carry
        basis = program.pivot(basis, column)
        return pivots + 1, basis, *program.entering(basis, frozen)

    with jax.default_matmul_precision("highest"):
        first = 0, basis, *program.entering(basis, frozen)
        last = jax.lax.while_loop(lambda carry: carry[3] & (carry[0] < _MAX_PIVOTS), step, first)
        return program.prices(last[1], costs)
