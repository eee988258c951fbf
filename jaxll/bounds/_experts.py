"""Hedge, Follow-the-Leader and their relatives, against fixed and moving comparators."""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np
from scipy.special import xlogy

from jaxll.bounds._comparator import divergence, excess_losses, prior_cost, surprises, target
from jaxll.bounds._inputs import TABLE, Bound, Floats, Values, checked, require


def _hoeffding(cost: Floats, spread: Floats, rate: Floats | None) -> Floats:
    """Return cost / rate + rate * spread / 8, at the best rate where none is given."""
    return np.sqrt(cost * spread / 2) if rate is None else cost / rate + rate * spread / 8


@checked()
def hedge(
    *,
    num_rounds: Values,
    num_experts: Values,
    rate: Values | None = None,
    prior: Values | None = None,
    comparator: Values | None = None,
    loss_range: tuple[float, float] = (0, 1),
) -> Bound:
    """Hedge's regret on every sequence: `KL / rate + rate * width^2 * T / 8`.

    `KL` is KL(comparator | prior), by default its largest value, which is `ln M` under the uniform
    prior. Without a `rate`, the best one for each horizon gives `width * sqrt(T KL / 2)`.
    The classical bound, from Hoeffding's lemma.

    >>> round(hedge(num_rounds=100, num_experts=2, rate=0.5), 3)
    7.636
    """
    spread = np.ptp(loss_range) ** 2 * num_rounds
    return _hoeffding(prior_cost(num_experts, prior, comparator), spread, rate)


@checked()
def decreasing_hedge(
    *,
    num_rounds: Values,
    num_experts: Values,
    scale: Values = 2.0,
    prior: Values | None = None,
    comparator: Values | None = None,
    loss_range: tuple[float, float] = (0, 1),
) -> Bound:
    """Decreasing Hedge's regret on every sequence: `width (1/c + c/4) sqrt(T ln M)`.

    The rate in round t is `c sqrt(ln M / t)` over the width of `loss_range`, with `c = scale`. The
    default gives `sqrt(T ln M)`, which the thesis quotes from Mourtada and Gaiffas (2019). A
    `prior` or a `comparator` multiplies `1/c` by `KL / ln M`, with `KL` as in `hedge`.

    >>> decreasing_hedge(num_rounds=[100, 400], num_experts=2).round(2).tolist()
    [8.33, 16.65]
    """
    cost = prior_cost(num_experts, prior, comparator) / np.log(np.maximum(num_experts, 2))
    factor = np.ptp(loss_range) * (cost / scale + scale / 4)
    return factor * np.sqrt(num_rounds * np.log(num_experts))


@checked()
def decreasing_hedge_gap(*, num_experts: Values, gap: Values) -> Bound:
    """Decreasing Hedge's pseudo-regret on i.i.d. losses with a gap: `(4 ln M + 25) / gap`.

    For `scale = 2` and every horizon. Theorem 2 of Mourtada and Gaiffas (2019) needs M >= 3. For
    M = 2 it rests on this project's bound of `10 / gap` (docs/theory.md).
    `sca_single_task` with `tau=1` covers the same case and is usually smaller.
    """
    return (4 * np.log(num_experts) + 25) / gap


@checked()
def fixed_share(
    *,
    num_rounds: Values,
    num_experts: Values,
    switches: Values,
    rate: Values | None = None,
    share: Values | None = None,
) -> Bound:
    """Fixed Share's regret to every sequence of experts with at most m = `switches` switches.

    `C / rate + rate * T / 8`, where `C = (m + 1) ln M - m ln(share) - (T - 1 - m) ln(1 - share)`
    is the code length of the sequence. The defaults are tuned to each horizon:
    `share = min(1/2, m / (T - 1))` and `rate = sqrt(8 C / T)`. Herbster and Warmuth's (1998)
    algorithm; this form of the bound is derived in this project.
    """
    steps = num_rounds - 1
    switches = np.minimum(switches, steps)
    if share is None:
        share = np.minimum(0.5, switches / np.maximum(steps, 1))
    is_valid = (share < 1) & ((share > 0) | (switches == 0))
    require("share", share, is_valid, "in (0, 1), or 0 when there is no switch")

    def code_length(m: Floats | int) -> Floats:
        return (m + 1) * np.log(num_experts) - xlogy(m, share) - xlogy(steps - m, 1 - share)

    # With a share near 1 staying costs more than switching, so fewer switches are the worse case.
    return _hoeffding(np.maximum(code_length(switches), code_length(0)), num_rounds, rate)


@checked(losses=TABLE)
def optimistic_hedge(
    *,
    losses: Values,
    rate: float,
    hints: Values | None = None,
    prior: Values | None = None,
    comparator: Values | None = None,
) -> Bound:
    """Optimistic Hedge's regret: `KL(comparator | prior) / rate + rate / 8 * sum_t span_t^2`.

    `span_t` is the largest minus the smallest entry of `l_t - hint_t`. `losses` and `hints` are
    `[..., T, M]`, of any range. The default hint is the previous round's losses, and 0 at first.
    Derived in this project.

    >>> optimistic_hedge(losses=[[0, 1]] * 3, rate=2.0).round(3).tolist()
    [0.597, 0.597, 0.597]
    """
    missed = np.diff(losses, axis=-2, prepend=0) if hints is None else surprises(losses, hints)
    cost = divergence(target(comparator, losses), prior)
    return cost / rate + rate / 8 * (np.ptp(missed, axis=-1) ** 2).cumsum(-1)


@checked()
def normal_hedge(
    *, num_rounds: Values, num_experts: Values, quantile: Values | None = None
) -> Bound:
    """NormalHedge's regret to the best `quantile` of the experts (by default the best one).

    `sqrt((1 + ln(1/quantile)) (3 (1 + 50 d) T + (16 ln^2 M / d) (10.2 / d^2 + ln M)))` holds for
    each d in (0, 1/2]; this is the least over a fine grid of d. Chaudhuri, Freund and Hsu (2009);
    the constants were not checked against the paper.
    """
    cost = np.log(num_experts) if quantile is None else -np.log(quantile)
    lam, d = np.log(num_experts)[..., None], np.geomspace(1e-4, 0.5, 200)
    length = 3 * (1 + 50 * d) * num_rounds[..., None] + 16 * lam**2 / d * (10.2 / d**2 + lam)
    return np.sqrt((1 + cost) * length.min(-1))


def _leaders(losses: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Mark who leads before each round, and who leads after it."""
    totals = losses.cumsum(-2)
    after = totals == totals.min(-1, keepdims=True)
    return np.concatenate([np.ones_like(after[..., :1, :]), after[..., :-1, :]], -2), after


def _best_variance(losses: Floats) -> Floats:
    """Return L* (t - L*) / t, where L* is the best expert's total after t rounds."""
    best, rounds = losses.cumsum(-2).min(-1), np.arange(1, losses.shape[-2] + 1)
    return np.maximum(best * (rounds - best) / rounds, 0)


@checked()
def follow_the_leader(*, losses: Values) -> Bound:
    """Follow-the-Leader's regret: the number of rounds in which some leader lost the lead.

    `losses` is `[..., T, M]` and the result `[..., T]`. Ties share the weight equally.

    >>> follow_the_leader(losses=[[0.5, 0], [0, 1], [0, 1]]).tolist()
    [1.0, 2.0, 2.0]
    """
    before, after = _leaders(losses)
    return (before & ~after).any(-1).cumsum(-1)


@checked()
def ada_hedge(*, losses: Values, weights: Values | None = None) -> Bound:
    """AdaHedge's regret to the best expert, `[..., T]` from `losses` of shape `[..., T, M]`.

    From the losses alone, `2 sqrt(ln M * L* (t - L*) / t) + 16 ln M / 3 + 2`, where `L*` is the
    best total. Given the played `weights`, it is also at most `2 sqrt(V ln M) + 4 ln M / 3 + 2`,
    where `V` sums the variance of each round's losses under the weights. De Rooij et al. (2014),
    Theorems 8 and 6.
    """
    lam = np.log(losses.shape[-1])
    bound = 2 * np.sqrt(lam * _best_variance(losses)) + 16 * lam / 3 + 2
    if weights is None:
        return bound
    variance = (weights * excess_losses(losses, weights) ** 2).sum(-1).cumsum(-1)
    return np.minimum(bound, 2 * np.sqrt(lam * variance) + 4 * lam / 3 + 2)


@checked()
def ada_hedge_worst_case(*, num_rounds: Values, num_experts: Values) -> Bound:
    """`ada_hedge` on the worst sequence, where `V = T / 4`: `sqrt(T ln M) + 4 ln M / 3 + 2`."""
    return np.sqrt(num_rounds * np.log(num_experts)) + 4 * np.log(num_experts) / 3 + 2


@checked()
def flip_flop(*, losses: Values) -> Bound:
    """FlipFlop's regret to the best expert, `[..., T]` from `losses` of shape `[..., T, M]`.

    The smaller of `5.64 R + 3.73`, where `R` is Follow-the-Leader's regret on these losses, and
    `5.64 sqrt(ln M * L* (t - L*) / t) + 35.53 ln M + 5.64 sqrt(ln M) + 6.64`. For phi = 2.37 and
    alpha = 1.243. De Rooij et al. (2014), Corollary 16.
    """
    lam, (before, _) = np.log(losses.shape[-1]), _leaders(losses)
    leader_regret = losses.mean(-1, where=before).cumsum(-1) - losses.cumsum(-2).min(-1)
    hedged = 5.64 * np.sqrt(lam * _best_variance(losses)) + 35.53 * lam + 5.64 * np.sqrt(lam) + 6.64
    return np.minimum(5.64 * leader_regret + 3.73, hedged)


@checked()
def ader(
    *, num_rounds: Values, path_length: Values, diameter: Values = 2.0, max_norm: Values = 1.0
) -> Bound:
    """Ader's regret to any comparators of Euclidean path length P, at its horizon T.

    `(3 G / 4) sqrt(2 T (7 D^2 + 4 D P)) + (G D / 4) sqrt(2 T) (1 + 2 ln(k + 1))`, with
    `k = floor(log2(1 + 4 P / 7 D) / 2) + 1`. The defaults of D and G are the unit ball's. Over M
    experts D = sqrt(2), G = sqrt(M) / 2, and each switch adds sqrt(2) to P. The result is Zhang, Lu
    and Zhou's (2018); the constants were derived again here, for linear losses.

    >>> round(ader(num_rounds=1000, path_length=10), 1)
    401.9
    """
    moves = path_length / diameter
    rank = np.floor(np.log2(1 + 4 * moves / 7) / 2) + 1
    factor = (3 * np.sqrt(7 + 4 * moves) + 1 + 2 * np.log(rank + 1)) / 4
    return max_norm * diameter * np.sqrt(2 * num_rounds) * factor


@checked()
def strongly_adaptive(*, num_rounds: Values, length: Values, factor: Values) -> Bound:
    """`StronglyAdaptive`'s regret on any interval of `length` rounds, in a run of `num_rounds`.

    The learner inside must have regret at most `factor * sqrt(n)` at each horizon n, as
    `DecreasingHedge()` has with `sqrt(ln M)`. A play's loss must span at most 1.

    An interval splits into those of the copies, at most two of each length, whose square roots add
    up to at most `2 sqrt(length) / (1 - sqrt(1/2))`. Each has a prior of at least `1 / N`, with
    `N = T (log2 T + 6)`, so AdaNormalHedge adds `sqrt(3 (ln(N Q) + 1))` to the factor, with
    `Q = 2.5 + 1.5 ln(1 + T)` as in `ada_normal_hedge`. Derived in this project.

    >>> round(strongly_adaptive(num_rounds=10**6, length=10**4, factor=1.0))
    6131
    """
    require("length", length, length <= num_rounds, "at most num_rounds")
    potential = num_rounds * (np.log2(num_rounds) + 6) * (2.5 + 1.5 * np.log1p(num_rounds))
    roots = 2 * np.sqrt(length) / (1 - np.sqrt(0.5))
    return roots * (factor + np.sqrt(3 * (np.log(potential) + 1)))
