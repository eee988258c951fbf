"""What is worked out from a convex loss and all of its data before a run, in float64."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from jaxll._core.checks import Numbers, is_traced
from jaxll._core.fingerprint import fingerprint
from jaxll._core.spaces import Ball, dual_exponent
from jaxll.envs._linear.solver import Point, least_point
from jaxll.envs._offset import check_resolved

Loss = Callable[[Float[Array, " d"], PyTree], Float[Array, ""]]
_Solved = tuple[Point, Float[np.ndarray, " 2"]]  # and the range of losses there and at the centre
_ASCENTS, _LARGE = 8, 256


def value_and_gradient(loss: Loss, point: Array, datum: PyTree) -> tuple[Array, Array]:
    def as_number(point: Array) -> Array:
        if jnp.shape(value := loss(point, datum)) != ():
            shape = list(jnp.shape(value))
            raise ValueError(
                f"loss must return one number for one round, but returns shape {shape}"
            )
        return jnp.asarray(value, float)

    return jax.value_and_grad(as_number)(point)


class Hindsight:
    """Holds the data on the host, so that a trace can ask for the best points of its horizon.

    Programs are compiled ahead of time, since a jitted call would join a trace that is under way.
    """

    def __init__(self, loss: Loss, data: PyTree, ball: Ball, rows: Int[np.ndarray, "K n"]) -> None:
        """`rows` lists each task's rounds, and then -1."""
        self._loss, self._data, self._ball, self._rows = loss, data, ball, rows
        self._solved: dict[tuple[int, str], _Solved] = {}

    def is_for(self, data: PyTree, rows: Numbers) -> ArrayLike:
        """Whether these are what it was made from, which `equinox.tree_at` can change."""
        xp = jnp if is_traced(data, rows) else np
        given, own = jax.tree.leaves((data, rows)), jax.tree.leaves((self._data, self._rows))
        pairs = zip(map(xp.asarray, given), own, strict=False)
        return xp.array([xp.array_equal(new, old.astype(new.dtype)) for new, old in pairs]).all()

    def best_points(self, num_rounds: int, num_tasks: int) -> Float[np.ndarray, "K d"]:
        """The best point for each task's first `num_rounds` rounds."""
        rows = self._rows[:num_tasks, :num_rounds]
        with jax.enable_x64(True):
            centre = np.zeros(self._ball.dimension)
            traced = jax.jit(functools.partial(_total, self._loss)).trace(
                centre, *self._take(rows[0])
            )
            # The loss may read a global that has changed since the last run.
            program = fingerprint(traced.jaxpr).digest
            if unsolved := [k for k in range(len(rows)) if (k, program) not in self._solved]:
                total = traced.lower().compile()
                for task in unsolved:
                    self._solved[task, program] = self._solve(total, task, rows[task])
        points, ranges = zip(*(self._solved[k, program] for k in range(len(rows))), strict=True)
        for task, ends in enumerate(ranges):
            # A wide ball hides an offset from `longest_gradient`, but plays end up near here.
            if abs(ends).min() > _LARGE:
                check_resolved(f"the losses of task {task}", ends)
        return np.stack(points)

    def _take(self, rows: np.ndarray) -> tuple[PyTree, Bool[np.ndarray, " n"]]:
        def take(leaf: np.ndarray) -> np.ndarray:
            part = leaf[np.where(rows < 0, rows[0], rows)]
            return part.astype(float) if part.dtype.kind == "f" else part

        return jax.tree.map(take, self._data), rows >= 0

    def _solve(
        self, total: Callable[..., tuple[Array, ...]], task: int, rows: np.ndarray
    ) -> _Solved:
        data = self._take(rows)

        def oracle(point: Point) -> tuple[float, Point]:
            value, slope, is_finite, _ = map(np.asarray, total(point, *data))
            if not is_finite.all():
                raise ValueError(
                    f"the loss or its gradient is not finite in round {is_finite.argmin()} of task "
                    f"{task} (counting from 0), at the point {np.array2string(point, threshold=8)}"
                )
            return float(value), slope

        best = least_point(oracle, self._ball, f"the total loss of task {task}")
        values = np.array([total(point, *data)[3] for point in (best, 0 * best)])[:, rows >= 0]
        return best, np.array([values.min(), values.max()])

    @functools.cached_property
    def longest_gradient(self) -> float:
        """The largest dual norm that ascent finds, or infinity if plays can make it grow."""
        data, radius = self._take(self._rows[self._rows >= 0])[0], self._ball.radius
        with jax.enable_x64(True):
            each = jax.vmap(functools.partial(_climb, self._loss, self._ball), (None, 0))
            climb = jax.jit(each).lower(np.float64(radius), data).compile()

            def longest_within(radius: float) -> float:
                return float(np.asarray(climb(np.float64(radius), data)[0]).max())

            lengths, values = map(np.asarray, climb(np.float64(radius), data))
            longest = float(lengths.max())
            if not self._ball.constrained:
                nearer, longest = (longest_within(max(radius, 1) * far) for far in (32, 64))
                longest = longest if longest <= 1.01 * nearer else math.inf
        if np.isfinite(values).all():
            check_resolved("the losses", values)
        return (longest or 1.0) if math.isfinite(longest) else math.inf


def _total(loss: Loss, point: Array, data: PyTree, is_round: Array) -> tuple[Array, ...]:
    values, slopes = jax.vmap(functools.partial(value_and_gradient, loss, point))(data)
    is_finite = jnp.isfinite(values) & jnp.isfinite(slopes).all(1)
    return values @ is_round.astype(float), is_round.astype(float) @ slopes, is_finite, values


def _climb(loss: Loss, ball: Ball, radius: Array, datum: PyTree) -> tuple[Array, Array]:
    """One round's longest gradient, and its loss at two opposite points of the sphere.

    It moves to where the last gradient points, or opposite. That is exact for a function of <x, w>
    or of |w - z|, and the power method for a quadratic.
    """
    length = functools.partial(jnp.linalg.norm, ord=dual_exponent(ball.norm))

    def ascend(slope: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        direction = jnp.where(
            (slope == 0).all(), jnp.cos(jnp.arange(len(slope), dtype=float)), slope
        )
        point = radius * jax.grad(length)(direction)
        values, slopes = jax.vmap(lambda point: value_and_gradient(loss, point, datum))(
            jnp.stack([point, -point])
        )
        lengths = length(slopes, axis=1)
        return slopes[lengths.argmax()], (lengths.max(), values)

    first = value_and_gradient(loss, jnp.zeros(ball.dimension), datum)[1]
    lengths, values = jax.lax.scan(ascend, first, length=_ASCENTS)[1]
    return lengths.max(), values[-1]
