"""The best weight vector for a task in hindsight."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxll._core.checks import Scalar, nan_unless
from jaxll._core.linear_loss import LinearLoss
from jaxll._core.sums import select

_NEWTON_STEPS = 30
_HALVINGS = 8
_INTERIOR_STEPS = 60
_RANK_ROUNDINGS = 32  # a direction this many rounding errors long is a dependence among columns


def best_weights(
    inputs: Float[Array, "n d"],
    targets: Float[Array, " n"],
    is_row: Bool[Array, " n"],
    *,
    loss: LinearLoss,
    regularization: Scalar,
) -> Float[Array, " d"]:
    """The w of least total loss + regularization |w|^2; near the infimum if labels are separable.

    Its derivative is that of the exact minimiser, and is finite at any rank.
    """
    with jax.default_matmul_precision("highest"):
        inputs = jnp.where(is_row[:, None], inputs, 0)
        fixed = lax.stop_gradient((inputs, targets, jnp.asarray(regularization, float)))
        basis, features, penalties, floor = _orthonormal(fixed[0], fixed[2])
        problem = features, penalties, floor, jnp.where(is_row, fixed[1], 0)
        point, slope, curvature, hessian = (
            _interior_point(*problem)
            if loss.name == "absolute"
            else _newton(*problem, is_row, loss)
        )
        weights = basis @ point
        # By the implicit function theorem: a Newton step of length 0 carries the derivative.
        predictions = inputs @ weights
        if loss.name == "absolute":
            slope += curvature * _tangent(predictions - targets)
        else:
            slope = loss.slope(predictions, targets)
        gradient = slope @ (inputs @ basis) + 2 * regularization * weights @ basis
        return weights - basis @ jnp.linalg.solve(hessian, _tangent(gradient))


def _tangent(value: Array) -> Array:
    """Zero, with the derivative of `value`."""
    return value - lax.stop_gradient(value)


def _hessian(features: Array, curvature: Array, floor: Array) -> Array:
    return features.T @ (features * curvature[:, None]) + floor


def _orthonormal(inputs: Array, regularization: Array) -> tuple[Array, Array, Array, Array]:
    """A basis in which the columns' units and angles do no harm, and the problem in that basis."""
    (count, dimension), rounding = inputs.shape, jnp.finfo(inputs.dtype).eps
    stacked = jnp.concatenate([inputs, jnp.sqrt(regularization) * jnp.eye(dimension)])
    units = abs(stacked).max(0)
    units = jnp.where(units > 0, units, 1)
    left, sizes, right = jnp.linalg.svd(stacked / units[None], full_matrices=False)
    is_kept = sizes > _RANK_ROUNDINGS * rounding * sizes[0]
    basis = right.T * jnp.where(is_kept, 1 / sizes, 0)[None] / units[:, None]
    features, penalties = jnp.split(jnp.where(is_kept[None], left, 0), [count])
    # This keeps the Hessian invertible where a logistic loss has flattened out.
    floor = jnp.diag(jnp.where(is_kept, 4 * rounding, 1))
    return basis, features, penalties, floor


def _newton(
    features: Array, penalties: Array, floor: Array, targets: Array, is_row: Array, loss: LinearLoss
) -> tuple[Array, ...]:
    """The least point of a smooth loss, each row's slope and curvature there, and the Hessian."""
    rounding, floor = jnp.finfo(features.dtype).eps, 2 * penalties.T @ penalties + floor

    def objective(point: Array) -> Array:
        losses = jnp.where(is_row, loss(features @ point, targets), 0)
        return losses.sum() + ((penalties @ point) ** 2).sum()

    def improve(_: int, point: Array) -> Array:
        hessian = _hessian(features, loss.curvature(features @ point), floor)
        step = jnp.linalg.solve(hessian, jax.grad(objective)(point))
        trials = point[None] - 0.5 ** jnp.arange(float(_HALVINGS))[:, None] * step[None]
        # Near the minimum, rounding must not talk the search out of the full step.
        values = jax.vmap(objective)(trials)
        return trials[(values <= values.min() * (1 + 8 * rounding)).argmax()]

    if loss.is_square:
        point = targets @ features
    else:
        point = lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.zeros(len(floor)))
    curvature = loss.curvature(features @ point)
    hessian = _hessian(features, curvature, floor)
    return point, loss.slope(features @ point, targets), curvature, hessian


def _interior_point(
    features: Array, penalties: Array, floor: Array, targets: Array
) -> tuple[Array, ...]:
    """Likewise for the absolute loss, by a primal-dual method. The point is NaN if that fails.

    Each error is split as over - under, and its slope s in (-1, 1) is kept as 1 - s and 1 + s.
    Steps take over (1 - s) and under (1 + s) to 0 together; their sum is the duality gap.
    """
    rounding, ridge = jnp.finfo(features.dtype).eps, 2 * penalties.T @ penalties
    start = targets @ features
    errors = features @ start - targets
    # Errors count in units of the mean one, so that the floor suits any scale of targets.
    size = abs(targets).mean()
    unit = jnp.maximum(abs(errors).mean(), rounding * size)
    unit = jnp.where(unit > 0, unit, 1)
    signs = jnp.array([1.0, -1.0])[:, None]
    curved = floor + unit * ridge

    def linearise(parts: Array, rooms: Array) -> tuple[Array, Array, Array]:
        curvature = 1 / (parts / rooms).sum(0)
        hessian = _hessian(features, curvature, curved)
        # Where many points are best, rounding would make it singular.
        hessian += 8 * rounding * jnp.diag(jnp.diag(hessian))
        return (rooms[1] - rooms[0]) / 2, curvature, hessian

    def improve(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        move, parts, rooms = state
        slope, curvature, hessian = linearise(parts, rooms)
        barrier = jnp.maximum((parts * rooms).mean() / 5, 4 * rounding)
        pull = curvature * (errors / unit + features @ move - barrier * (signs / rooms).sum(0))
        gradient = (slope + pull) @ features + ridge @ (start + unit * move)
        step = -jnp.linalg.solve(hessian, gradient)
        to_rooms = -signs * (pull + curvature * (features @ step))[None]
        to_parts = (barrier - parts * (rooms + to_rooms)) / rooms
        length = 1 / jnp.maximum(1, jnp.maximum(-to_rooms / rooms, -to_parts / parts).max() / 0.95)
        after = move + length * step, parts + length * to_parts, rooms + length * to_rooms
        return select(jnp.isfinite(step).all(), after, state)

    parts = jnp.maximum(signs * errors[None] / unit, 0) + 1
    first = jnp.zeros_like(start), parts, jnp.ones_like(parts)
    move, parts, rooms = lax.fori_loop(0, _INTERIOR_STEPS, improve, first)
    slope, curvature, hessian = linearise(parts, rooms)
    point = nan_unless((parts * rooms).mean() < 64 * rounding, start + unit * move)
    return point, slope, curvature / unit, hessian / unit
