"""Online PAC-Bayes, and the bounds for supervised learning that follow from it.

The first are on regret to any distribution over the experts, with losses in [-1, 1]. The second are
for a convex 1-Lipschitz loss, by multi-scale Prod on the gradients, and depend on no label.

The orders are those of Foster, Rakhlin and Sridharan's "Adaptive Online Learning". The constants
are derived in this project for the learners that it ships.
"""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np
from scipy.special import rel_entr

from jaxll.bounds import _inputs as check
from jaxll.bounds._comparator import divergence, prior_cost, prior_weights, surprises, target
from jaxll.bounds._inputs import TABLE, Bound, Floats, Values, checked

# A cover may have more functions than float64 counts exactly.
_on_a_cover = checked(predictions=check.REAL, num_hypotheses=check.Range(1))


def _prod_horizon(num_rounds: int | None, rounds_seen: int) -> float:
    """The multi-scale analysis needs ln n >= 1. A shorter run is a prefix of a run of three."""
    return max(check.horizon(num_rounds, rounds_seen), 3)


def _second_order(kl: Floats, variance: Floats, deviation: float, horizon: int | None) -> Floats:
    """Bound multi-scale Prod, whose best rate is within a factor sqrt(2) of the grid."""
    cost = kl + np.log(_prod_horizon(horizon, variance.shape[-1]))
    return 3 * np.sqrt(cost * variance / 2) + deviation * (2 * cost + 3)


def _two_level(rounds: Floats, cost: Floats) -> Floats:
    # 0.311 is 1/2 + ln(sum_j exp(-2^(j/2))) over j >= 0, rounded up.
    return 2 * np.sqrt(2 * rounds * np.maximum(cost, 1)) + 0.311 * np.sqrt(rounds)


@checked()
def two_level_hedge(
    *,
    num_rounds: Values,
    num_experts: Values,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """Two-level exponential weights: `2 sqrt(2 n max(KL, 1)) + 0.311 sqrt(n)`.

    `KL` is KL(comparator | prior), by default its largest value. `num_rounds` is the horizon that
    the learner was tuned to, and the bound holds at every round up to it.

    >>> round(two_level_hedge(num_rounds=100, num_experts=2, comparator=[0.5, 0.5]), 2)
    31.39
    """
    return _two_level(num_rounds, prior_cost(num_experts, prior, comparator))


@checked()
def quantile(*, num_rounds: Values, quantile: Values) -> Bound:
    """`two_level_hedge` against the best experts of prior mass `quantile`: `KL = ln(1/quantile)`.

    It depends neither on the number of experts nor on `ln n`. For the second-order version, give
    `pac_bayes` the `quantile_comparator`.
    """
    return _two_level(num_rounds, -np.log(quantile))


@checked(losses=TABLE)
def quantile_comparator(*, losses: Values, quantile: float, prior: Values | None = None) -> Floats:
    """The prior restricted to the best experts of total mass `quantile`, as a distribution.

    `losses` is `[..., T, M]` and the result is `[..., M]`. Only the order of the totals matters, so
    `-result.expert_regret[:, -1:]` serves as well. The last expert to enter counts only in part,
    which keeps KL(result | prior) at most `ln(1/quantile)`.

    >>> quantile_comparator(losses=[[0.4, 0.1, 0.2, 0.9]], quantile=0.5).tolist()
    [0.0, 0.5, 0.5, 0.0]
    """
    order = np.argsort(losses.sum(-2), axis=-1, kind="stable")
    reached = np.minimum(prior_weights(prior, losses.shape[-1])[order].cumsum(-1), quantile)
    return np.take_along_axis(np.diff(reached, prepend=0), order.argsort(-1), -1) / quantile


@checked(losses=TABLE)
def pac_bayes(
    *,
    losses: Values,
    comparator: Values | None = None,
    prior: Values | None = None,
    hints: Values | None = None,
    max_deviation: float = 1.0,
    num_rounds: int | None = None,
) -> Bound:
    """The second-order PAC-Bayes bound, which multi-scale Prod attains for all comparators at once.

        3 sqrt(C V / 2) + max_deviation (2 C + 3)
        C = KL(comparator | prior) + ln n,   V = sum_t E_{i ~ comparator} (l_ti - hint_ti)^2

    `losses` and `hints` (by default 0) are `[..., T, M]` and differ by at most `max_deviation`; the
    result is `[..., T]`. `num_rounds` is the horizon n that the learner was tuned to, by default T.

    >>> pac_bayes(losses=[[0, 1]] * 3, comparator=0).round(2).tolist()
    [6.58, 6.58, 6.58]
    """
    missed = check.at_most("losses - hints", surprises(losses, hints), max_deviation)
    mix = target(comparator, losses)
    variance = (mix * (missed**2).cumsum(-2)).sum(-1)
    return _second_order(divergence(mix, prior), variance, max_deviation, num_rounds)


@checked()
def small_loss(
    *,
    losses: Values,
    comparator: Values | None = None,
    prior: Values | None = None,
    num_rounds: int | None = None,
) -> Bound:
    """`pac_bayes` for losses in [0, 1] and no hints, with the comparator's total loss for `V`."""
    mix = target(comparator, losses)
    total = (mix * losses.clip(0).cumsum(-2)).sum(-1)
    return _second_order(divergence(mix, prior), total, 1.0, num_rounds)


@checked(losses=TABLE)
def multi_scale_prod(
    *,
    losses: Values,
    comparator: Values | None = None,
    prior: Values | None = None,
    hints: Values | None = None,
    max_deviation: Values = 1.0,
    num_rounds: int | None = None,
) -> Bound:
    """Multi-scale Prod's bound before it is rounded to `pac_bayes`.

        c + sum_i f_i min_k ((ln(f_i / (prior_i gamma_k)) - 1) / eta_ik + eta_ik V_i)

    Here f is the comparator, `eta_ik = 2^-k / max_deviation_i` for k up to `ceil(log2(n) / 2)`,
    `gamma_k` is proportional to `4^-k`, and `c = sum_ik prior_i gamma_k / eta_ik`. `max_deviation`
    may vary by expert; other arguments as in `pac_bayes`.
    """
    scales = check.spread("max_deviation", max_deviation, losses.shape[-1:])
    missed = check.at_most("losses - hints", surprises(losses, hints), scales)
    mix, mass = target(comparator, losses), prior_weights(prior, losses.shape[-1])
    num_rates = np.ceil(np.log2(_prod_horizon(num_rounds, losses.shape[-2])) / 2)
    steps = 0.5 ** np.arange(1, num_rates + 1)
    shares = steps**2 / (steps**2).sum()
    variance, best = (missed**2).cumsum(-2), np.full(losses.shape, np.inf)
    for step, share in zip(steps, shares, strict=True):
        rate = step / scales
        best = np.minimum(best, (rel_entr(mix, mass * share) - mix) / rate + rate * mix * variance)
    return best.sum(-1) + (mass @ scales) * (shares / steps).sum()


@checked()
def finite_class(
    *,
    predictions: Values,
    comparator: Values,
    hints: Values | None = None,
    prior: Values | None = None,
    max_deviation: float = 1.0,
    num_rounds: int | None = None,
) -> Bound:
    """Regret to hypothesis f of a finite class: `3 sqrt(C V / 2) + max_deviation (2 C + 3)`.

    `C = ln(n / prior_f)` and `V = sum_t (f(x_t) - hint_t)^2`. `predictions` is `[..., T, H]`,
    `hints` (by default 0) is `[..., T]` and within `max_deviation` of every prediction, and the
    result is `[..., T]`. `num_rounds` is the horizon n that the learner was tuned to, by default T.
    """
    hint = 0 if hints is None else check.spread("hints", hints, predictions.shape[:-1])[..., None]
    missed = check.at_most("predictions - hints", predictions - hint, max_deviation)
    mix = target(comparator, missed)
    variance = (mix * (missed**2).cumsum(-2)).sum(-1)
    return _second_order(divergence(mix, prior), variance, max_deviation, num_rounds)


@checked()
def fixed_versus_best(
    *,
    predictions: Values,
    fixed: int,
    comparator: int,
    max_deviation: float = 1.0,
    num_rounds: int | None = None,
) -> Bound:
    """`finite_class` when hypothesis `fixed` is the hint and has half of the prior.

    The regret to `fixed` is at most `3 max_deviation` at every horizon. Each other hypothesis has
    `C = ln(2 n (H - 1))`, and `V` sums its squared distance from `fixed`.

    >>> fixed_versus_best(predictions=[[0, 1]] * 3, fixed=0, comparator=0).tolist()
    [3.0, 3.0, 3.0]
    """
    hypotheses = predictions.shape[-1]
    fixed = check.index("fixed", fixed, hypotheses)
    comparator = check.index("comparator", comparator, hypotheses)
    missed = predictions - predictions[..., [fixed]]
    check.at_most("predictions - those of fixed", missed, max_deviation)
    variance, cost = (missed[..., comparator] ** 2).cumsum(-1), np.log(2 * max(hypotheses - 1, 1))
    bound = _second_order(cost, variance, max_deviation, num_rounds)
    return np.full_like(bound, 3 * max_deviation) if comparator == fixed else bound


def _cover_variance(values: Floats, hints: Floats | None, radius: float, most: float) -> Floats:
    """Bound V for the function of the cover that is within `radius` of the predictions."""
    if values.ndim == 0 or values.size == 0:
        raise ValueError(f"predictions must have shape [..., rounds]; got {values.shape}")
    missed = surprises(values, hints)
    check.at_most("predictions - hints", missed, most + radius, "max_deviation + resolution")
    return (np.minimum(abs(missed) + radius, most) ** 2).cumsum(-1)


@_on_a_cover
def lipschitz_cover(
    *,
    predictions: Values,
    num_hypotheses: int,
    resolution: float,
    hints: Values | None = None,
    max_deviation: float = 1.0,
    num_rounds: int | None = None,
) -> Bound:
    """Regret to any function f of a class, such as the Lipschitz functions, through a finite cover.

    The learner runs on `num_hypotheses` functions, one of which is within `resolution` of f at
    every input, and all of which are within `max_deviation` of the hint. `predictions` holds
    `f(x_t)`; it, `hints` and the result are `[..., T]`. The bound is `t * resolution` plus
    `finite_class`, with `C = ln(n * num_hypotheses)` and
    `V = sum_t min(|f(x_t) - hint_t| + resolution, max_deviation)^2`.
    """
    variance = _cover_variance(predictions, hints, resolution, max_deviation)
    cover = _second_order(np.log(num_hypotheses), variance, max_deviation, num_rounds)
    return cover + resolution * np.arange(1, predictions.shape[-1] + 1)


@_on_a_cover
def chained_cover(
    *,
    predictions: Values,
    num_hypotheses: int,
    num_cells: int,
    resolution: float,
    hints: Values | None = None,
    max_deviation: float = 1.0,
    num_rounds: int | None = None,
) -> Bound:
    """Regret of `learners.ChainedCover` to a Lipschitz function, of order sqrt(t).

    It is `lipschitz_cover`, with N = `num_cells`, J = ceil(log2(n)/2) and, for `t * resolution`,

        resolution (6.25 sqrt(N t) + t 2^(-J-1))
    """
    variance = _cover_variance(predictions, hints, resolution, max_deviation)
    cover = _second_order(np.log(num_hypotheses), variance, max_deviation, num_rounds)
    rounds = np.arange(1, cover.shape[-1] + 1)
    depth = np.ceil(np.log2(check.horizon(num_rounds, len(rounds))) / 2)
    return cover + resolution * (6.25 * np.sqrt(num_cells * rounds) + rounds * 0.5 ** (depth + 1))


@checked()
def model_selection(
    *, num_rounds: Values, radius: Values, base_regret: Values | None = None
) -> Bound:
    """Regret to a comparator of complexity `radius`, among nested classes of radii 1, 2, 4, ...

        base_regret + 3 R sqrt(n C / 2) + 2 R C + 4.5,   C = ln(4 n R^2 / 3)

    R is the smallest of those radii that is at least `radius`, and the learner must include it.
    `base_regret` bounds the regret of the learner for that class. Its default, `R sqrt(8 n)`, is
    adaptive gradient descent's for linear predictors and inputs of norm at most 1.
    """
    outer = 2 ** np.ceil(np.log2(np.maximum(radius, 1)))
    base = outer * np.sqrt(8 * num_rounds) if base_regret is None else base_regret
    cost = np.log(4 * np.maximum(num_rounds, 3) / 3) + 2 * np.log(outer)
    return base + outer * (3 * np.sqrt(num_rounds * cost / 2) + 2 * cost) + 4.5
