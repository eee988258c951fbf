"""Online linear optimisation: on a ball, and without constraints."""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np

from jaxll.bounds._comparator import surprises
from jaxll.bounds._inputs import POSITIVE, TABLE, Bound, Floats, Values, at_most, checked

_on_a_ball = checked(losses=TABLE, radius=POSITIVE)


def _largest_singular_value(losses: Floats) -> Floats:
    """Return the spectral norm of the first t rows, for each t, one Gram matrix at a time."""
    gram = np.zeros(losses.shape[:-2] + 2 * losses.shape[-1:])
    largest = np.empty(losses.shape[:-1])
    for t, loss in enumerate(np.moveaxis(losses, -2, 0)):
        gram += loss[..., :, None] * loss[..., None, :]
        largest[..., t] = np.linalg.eigvalsh(gram)[..., -1]
    return np.sqrt(largest)


def _unconstrained(radius: Floats, wealth: Floats, rounds: Floats, factor: float) -> Floats:
    """Return wealth + |u| sqrt(rounds ln(1 + factor (rounds |u| / wealth)^2)) without overflow."""
    with np.errstate(divide="ignore"):
        log_ratio = np.log(factor) + 2 * (np.log(rounds) + np.log(radius) - np.log(wealth))
    return wealth + radius * np.sqrt(rounds * np.logaddexp(0, log_ratio))


@_on_a_ball
def adaptive_gradient_descent(*, losses: Values, radius: float = 1.0) -> Bound:
    """Adaptive gradient descent's regret on a ball: `radius * sqrt(8 sum_t |y_t|^2)`.

    `losses` holds the loss vectors, `[..., T, d]`, and the result is `[..., T]`. The standard
    analysis, with constants derived in this project.

    >>> adaptive_gradient_descent(losses=[[1, 0], [0, 1]]).round(3).tolist()
    [2.828, 4.0]
    """
    return radius * np.sqrt(8 * (losses**2).sum(-1).cumsum(-1))


@_on_a_ball
def spectral_norm(*, losses: Values, radius: float = 1.0) -> Bound:
    """The spectral-norm bound `radius * sqrt(8 d) * sigma`, at least `adaptive_gradient_descent`.

    `sigma^2` is the largest eigenvalue of `sum_t y_t y_t^T`. This is the order in Foster, Rakhlin
    and Sridharan's "Adaptive Online Learning" without its `log n`. Derived in this project.
    """
    return radius * np.sqrt(8 * losses.shape[-1]) * _largest_singular_value(losses)


@_on_a_ball
def full_matrix_ada_grad(*, losses: Values, radius: float = 1.0) -> Bound:
    """Full-matrix AdaGrad's regret on a ball: `radius * sqrt(2 d) (sigma + 1/2)`.

    For dual averaging at rate `1 / sqrt(2 d)` and loss vectors of norm at most 1; `sigma` as in
    `spectral_norm`. Duchi, Hazan and Singer's (2011) algorithm; the constants are this project's.
    """
    at_most("the norm of losses", np.linalg.norm(losses, axis=-1), 1, "1")
    return radius * np.sqrt(2 * losses.shape[-1]) * (_largest_singular_value(losses) + 0.5)


@_on_a_ball
def optimistic_gradient_descent(
    *, losses: Values, hints: Values | None = None, max_deviation: float = 1.0, radius: float = 1.0
) -> Bound:
    """Optimistic gradient descent's regret on a ball: `radius * sqrt(8 (max_deviation^2 + S))`.

    `S = sum_t |y_t - hint_t|^2`, and `max_deviation` bounds each `|y_t - hint_t|`. `losses` and
    `hints` are `[..., T, d]`. The default hint is the previous loss, and 0 at first. The constants
    are derived in this project.
    """
    errors = np.diff(losses, axis=-2, prepend=0) if hints is None else surprises(losses, hints)
    missed = np.linalg.norm(errors, axis=-1)
    at_most("the norm of losses - hints", missed, max_deviation)
    return radius * np.sqrt(8 * (max_deviation**2 + (missed**2).cumsum(-1)))


@checked()
def kt(*, num_rounds: Values, radius: Values, wealth: Values = 1.0) -> Bound:
    """Krichevsky-Trofimov betting's regret to any point u of norm `radius`, in a Hilbert space.

    `wealth + |u| sqrt(n ln(1 + 24 n^2 |u|^2 / wealth^2))`, for loss vectors of norm at most 1 and
    an initial `wealth`. Orabona and Pal (2016); the constants were checked numerically, not against
    the paper.

    >>> kt(num_rounds=100, radius=[0, 1]).round(1).tolist()
    [1.0, 36.2]
    """
    return _unconstrained(radius, wealth, num_rounds, 24)


@checked()
def normal_potential(*, num_rounds: Values, radius: Values, wealth: Values = 1.0) -> Bound:
    """The normal potential's regret to any point u of norm `radius`, in a Hilbert space.

    `wealth + |u| sqrt((n + 1) ln(1 + (n + 1)^2 |u|^2 / wealth^2))`, under the conditions of `kt`.
    After McMahan and Orabona (2014); the potential and the constants are this project's.
    """
    return _unconstrained(radius, wealth, num_rounds + 1, 1)


@checked()
def p_norm_betting(
    *, num_rounds: Values, radius: Values, norm: Values = 2.0, wealth: Values = 1.0
) -> Bound:
    """Regret to any point u of p-norm `radius`, in any dimension: `kt + |u| sqrt(2 n / (p - 1))`.

    `norm` is p, in (1, 2], and the losses have dual norm at most 1. Derived in this project. For
    the play `s z`, regret splits exactly into that of the length s to `|u|`, which is `kt`, and
    `|u|` times that of the direction z to `u / |u|`. As `|z|^2 / 2` is (p - 1)-strongly convex,
    the latter is at most `1 / (2 rate_n) + sum_t rate_t |y_t|^2 / (2 (p - 1))`, and the learner's
    rates make each of these two terms at most `sqrt(n / (2 (p - 1)))`.

    >>> round(p_norm_betting(num_rounds=100, radius=1, norm=1.5), 1)
    56.2
    """
    direction = radius * np.sqrt(2 * num_rounds / (norm - 1))
    return kt(num_rounds=num_rounds, radius=radius, wealth=wealth) + direction
