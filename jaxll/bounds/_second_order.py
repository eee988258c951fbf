"""Bounds that shrink on easy data: Squint, the Prod family and AdaNormalHedge."""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np

from jaxll.bounds._comparator import against, excess_losses, prior_weights, rounds_so_far
from jaxll.bounds._inputs import ROUNDING, Bound, Floats, Range, Values, checked, horizon, spread

# The Prod family rests on ln(1 + x) >= x - x^2, which needs x >= -1/2.
_PROD_RATE = Range(0, 0.5, is_open=True)


def _variance(losses: Floats, weights: Floats) -> Floats:
    """Return V_i after each round: the sum of (<w, l> - l_i)^2."""
    return (excess_losses(losses, weights) ** 2).cumsum(-2)


def _squint_constants(rounds: Floats, inverse_prior: Floats) -> tuple[Floats, Floats]:
    """Return a and b in `regret <= a sqrt(V) + b`."""
    rate_mass = (0.5 + np.log1p(rounds)) * inverse_prior
    return np.sqrt(2) * (1 + np.sqrt(2 * np.log(rate_mass))), 5 * np.log1p(2 * rate_mass)


@checked()
def squint(
    *,
    losses: Values,
    weights: Values,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """Squint's regret to expert i on every sequence, with the improper prior: `a sqrt(V_i) + b`.

        a = sqrt(2) (1 + sqrt(2 ln((1/2 + ln(t + 1)) / prior_i)))
        b = 5 ln(1 + (1 + 2 ln(t + 1)) / prior_i)

    `V_i` sums `(<w, l> - l_i)^2`. `losses` and the played `weights` are `[..., T, M]`, and the
    result is `[..., T]`. Koolen and van Erven (2015), Theorem 4.

    >>> squint(losses=[[0, 1]], weights=[[0.5, 0.5]]).round(2).tolist()
    [10.41]
    """
    inverse_prior = 1 / prior_weights(prior, losses.shape[-1])
    a, b = _squint_constants(rounds_so_far(losses)[:, None], inverse_prior)
    return against(comparator, losses, a * np.sqrt(_variance(losses, weights)) + b)


@checked()
def squint_worst_case(*, num_rounds: Values, num_experts: Values) -> Bound:
    """`squint` on the worst sequence, with a uniform prior: `a sqrt(T) + b`; 0 for one expert."""
    a, b = _squint_constants(num_rounds, num_experts)
    return (a * np.sqrt(num_rounds) + b) * (num_experts > 1)


def bernstein_root(rounds: Floats, experts: Floats, bernstein: Floats, kappa: Floats) -> Floats:
    """Find the x that equals a sqrt(B T^(1 - kappa) x^kappa) + b, from above."""
    a, b = _squint_constants(rounds, experts)
    slope = a * np.sqrt(bernstein * rounds ** (1 - kappa))
    # Young's inequality gives the start, and each step at least halves the relative excess.
    root = slope ** (2 / (2 - kappa)) + 2 * b / (2 - kappa)
    for _ in range(56):
        root = slope * root ** (kappa / 2) + b
    return root


@checked()
def squint_bernstein(
    *, num_rounds: Values, num_experts: Values, bernstein: Values, kappa: Values = 1.0
) -> Bound:
    """Squint's pseudo-regret on i.i.d. losses under the (B, kappa)-Bernstein condition.

    It is the least of `T`, `a sqrt(T) + b` and the root of `x = a sqrt(B T^(1-kappa) x^kappa) + b`,
    with `a` and `b` from `squint` and `B = bernstein`, which may be infinite. The root is at most
    `(a^2 B T^(1-kappa))^(1/(2-kappa)) + 2 b / (2 - kappa)`, or `a^2 B + 2 b` at `kappa = 1`.
    Derived in this project from Theorem 4 of Koolen and van Erven (2015).

    >>> squint_bernstein(num_rounds=[100, 1000, 5000], num_experts=8, bernstein=5).round().tolist()
    [75.0, 194.0, 201.0]
    """
    slow = np.minimum(num_rounds, squint_worst_case(num_rounds=num_rounds, num_experts=num_experts))
    return np.minimum(bernstein_root(num_rounds, num_experts, bernstein, kappa), slow)


def _log_normaliser(linear: float, quadratic: float) -> float:
    """Return ln of the integral of exp(linear * eta - quadratic * eta^2) over [0, 1/2]."""
    from scipy.integrate import quad

    peak = np.clip(linear / (2 * quadratic), 0, 0.5) if quadratic else 0.5 * (linear > 0)
    slope = linear - 2 * quadratic * peak
    # Further than this from its peak, the integrand has fallen by a factor of exp(50) or more.
    reach = 50 / max(abs(slope), np.sqrt(quadratic), 1)
    ends = max(-peak, -reach), min(0.5 - peak, reach)
    area, _ = quad(lambda x: np.exp(x * (slope - quadratic * x)), *ends, points=[0], epsabs=0)
    return float(peak * (linear - quadratic * peak) + np.log(area))


@checked()
def conjugate_squint(
    *,
    losses: Values,
    weights: Values,
    linear: float = 0.0,
    quadratic: float = 0.0,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """Squint's regret with a density `exp(linear * eta - quadratic * eta^2) / Z` on the rate.

        2 sqrt(Y (1/2 + ln+(Z sqrt(2 Y) / prior_i))) + 5 ln+(2 sqrt(5) Z / prior_i) - linear

    Here `Y = V_i + quadratic` and `ln+ = max(ln, 0)`. The default is the uniform density on
    [0, 1/2]. Shapes as in `squint`. Koolen and van Erven (2015), Theorem 2.
    """
    log_ratio = _log_normaliser(linear, quadratic) - np.log(prior_weights(prior, losses.shape[-1]))
    variance = _variance(losses, weights) + quadratic
    with np.errstate(divide="ignore"):
        cost = 0.5 + np.maximum(log_ratio + np.log(2 * variance) / 2, 0)
    constant = 5 * np.maximum(log_ratio + np.log(20) / 2, 0) - linear
    return against(comparator, losses, 2 * np.sqrt(variance * cost) + constant)


@checked()
def grid_squint(
    *,
    losses: Values,
    weights: Values,
    num_rounds: int | None = None,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """Squint's regret with equal mass on the rates `2^-j`, for j up to `J = ceil(log2(T)/2) + 1`.

    `min_j (eta_j V_i + C / eta_j)` with `C = ln(J / prior_i)`, which is at most
    `max(3 sqrt(V_i C / 2), 4 C)`. `num_rounds` is the horizon T that the grid was made for, by
    default the length of the data. Shapes as in `squint`. Derived in this project from Lemma 1 of
    Koolen and van Erven (2015).
    """
    num_rates = int(np.ceil(np.log2(horizon(num_rounds, losses.shape[-2])) / 2)) + 1
    cost = np.log(num_rates / prior_weights(prior, losses.shape[-1]))
    variance, best = _variance(losses, weights), np.inf
    for rate in 0.5 ** np.arange(1, num_rates + 1):
        best = np.minimum(best, rate * variance + cost / rate)
    return against(comparator, losses, best)


@checked(losses=Range(-1, 1, ROUNDING, is_table=True), rate=_PROD_RATE)
def prod(
    *, losses: Values, rate: float, prior: Values | None = None, comparator: Values | None = None
) -> Bound:
    """Prod's regret to expert i: `ln(1/prior_i) / rate + rate * sum_t l_ti^2`, for `rate <= 1/2`.

    `losses` is `[..., T, M]`, in [-1, 1], and the result `[..., T]`. Cesa-Bianchi, Mansour and
    Stoltz's algorithm; the bound was derived again in this project.
    """
    cost = -np.log(prior_weights(prior, losses.shape[-1]))
    return against(comparator, losses, cost / rate + rate * (losses**2).cumsum(-2))


@checked(rate=_PROD_RATE)
def ml_prod(
    *,
    losses: Values,
    weights: Values,
    rate: Values,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """ML-Prod's regret to expert i: `ln(1/prior_i) / rate_i + rate_i V_i`.

    `V_i` sums `(<w, l> - l_i)^2`, and `rate` is one number or one for each expert, at most 1/2.
    `losses` and `weights` are `[..., T, M]`. Gaillard, Stoltz and van Erven (2014), Theorem 1.
    """
    cost = -np.log(prior_weights(prior, losses.shape[-1]))
    rate = spread("rate", rate, cost.shape)
    return against(comparator, losses, cost / rate + rate * _variance(losses, weights))


@checked()
def adapt_ml_prod(*, losses: Values, weights: Values, comparator: Values | None = None) -> Bound:
    """Adapt-ML-Prod's regret to expert i: `C sqrt((1 + V_i) / ln M) + 2 C`; 0 for one expert.

    `C = 3 ln M + ln(1 + M (1 + ln(t + 1)) / (2 e))`. Shapes and `V_i` as in `ml_prod`.
    Gaillard, Stoltz and van Erven (2014), Corollary 4.
    """
    variance, experts = _variance(losses, weights), losses.shape[-1]
    if experts == 1:
        return against(comparator, losses, 0)
    drift = experts * (1 + np.log1p(rounds_so_far(losses)[:, None])) / (2 * np.e)
    cost = 3 * np.log(experts) + np.log1p(drift)
    return against(comparator, losses, cost * (np.sqrt((1 + variance) / np.log(experts)) + 2))


@checked(rate=_PROD_RATE)
def ab_prod(
    *, losses: Values, rate: float | None = None, comparator: Values | None = None
) -> Bound:
    """(A,B)-Prod's regret to its learner A (`comparator=0`) or B (1); by default the better one.

    `losses` is `[..., T, 2]`: what A and B lost in each round. The regret to A is at most
    `ln(1/rate) / rate + rate * sum_t (l_B - l_A)^2`, and to B at most `-ln(1 - rate) / rate`, which
    is under `2 ln 2`. `rate` defaults to `sqrt(ln T / T) / 2`, with T at least 2. Sani, Neu and
    Lazaric's (2014) algorithm; the bounds are derived in this project.
    """
    if losses.shape[-1] != 2:
        raise ValueError(f"losses must have shape [..., T, 2], for A and B; got {losses.shape}")
    rounds = max(losses.shape[-2], 2)
    eta = np.sqrt(np.log(rounds) / rounds) / 2 if rate is None else rate
    variance = ((losses[..., 1:] - losses) ** 2).cumsum(-2)
    return against(comparator, losses, -np.log([eta, 1 - eta]) / eta + eta * variance)


@checked()
def ada_normal_hedge(
    *,
    losses: Values,
    weights: Values,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """AdaNormalHedge's regret to expert i: `sqrt(3 C_i (ln(1/prior_i) + ln Q + 1))`.

    `C_i` sums `|<w, l> - l_i|`, and `Q = 1 + 1.5 sum_j prior_j (1 + ln(1 + C_j))`. `losses` and
    `weights` are `[..., T, M]`. Luo and Schapire (2015), Theorem 1.
    """
    mass = prior_weights(prior, losses.shape[-1])
    magnitude = abs(excess_losses(losses, weights)).cumsum(-2)
    potential = 1 + 1.5 * (1 + np.log1p(magnitude)) @ mass
    cost = np.log(potential[..., None] / mass) + 1
    return against(comparator, losses, np.sqrt(3 * magnitude * cost))
