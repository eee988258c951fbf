"""Exponential weights and its relatives, whose bounds need only the size of the problem."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from jaxll.bounds import _inputs as check
from jaxll.bounds._comparator import prior_cost
from jaxll.bounds._inputs import Bound, Floats


def _hoeffding(cost: Floats, spread: Floats, rate: ArrayLike | None) -> Bound:
    """cost / rate + rate * spread / 8, at the best rate where none is given."""
    if rate is None:
        return check.result(np.sqrt(cost * spread / 2))
    eta = check.positive("rate", rate)
    return check.result(cost / eta + eta * spread / 8)


def hedge(
    *,
    num_rounds: ArrayLike,
    num_experts: ArrayLike,
    rate: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    comparator: ArrayLike | None = None,
    loss_range: tuple[float, float] = (0, 1),
) -> Bound:
    """Hedge's regret on every sequence: `KL / rate + rate * width^2 * T / 8`.

    `KL` is KL(comparator | prior), by default its largest value, which is `ln M` under the uniform
    prior. Without a `rate`, the best one for each horizon gives `width * sqrt(T KL / 2)`.
    The classical bound, from Hoeffding's lemma.

    >>> round(hedge(num_rounds=100, num_experts=2, rate=0.5), 3)
    7.636
    """
    spread = check.width(loss_range) ** 2 * check.count("num_rounds", num_rounds)
    return _hoeffding(prior_cost(num_experts, prior, comparator), spread, rate)


def decreasing_hedge(
    *,
    num_rounds: ArrayLike,
    num_experts: ArrayLike,
    scale: ArrayLike = 2.0,
    prior: ArrayLike | None = None,
    comparator: ArrayLike | None = None,
    loss_range: tuple[float, float] = (0, 1),
) -> Bound:
    """Decreasing Hedge's regret on every sequence: `width (1/c + c/4) sqrt(T ln M)`.

    The rate in round t is `c sqrt(ln M / t)` over the width of `loss_range`, with `c = scale`. The
    default gives `sqrt(T ln M)`, which the thesis quotes from Mourtada and Gaiffas (2019). A
    `prior` or a `comparator` multiplies `1/c` by `KL / ln M`, with `KL` as in `hedge`.

    >>> decreasing_hedge(num_rounds=[100, 400], num_experts=2).round(2).tolist()
    [8.33, 16.65]
    """
    rounds = check.count("num_rounds", num_rounds)
    log_experts = np.log(check.count("num_experts", num_experts))
    c = check.positive("scale", scale)
    cost = prior_cost(num_experts, prior, comparator) / np.maximum(log_experts, np.log(2))
    factor = check.width(loss_range) * (cost / c + c / 4)
    return check.result(factor * np.sqrt(rounds * log_experts))


def decreasing_hedge_gap(*, num_experts: ArrayLike, gap: ArrayLike) -> Bound:
    """Decreasing Hedge's pseudo-regret on i.i.d. losses with a gap: `(4 ln M + 25) / gap`.

    For `scale = 2` and every horizon. Theorem 2 of Mourtada and Gaiffas (2019) needs M >= 3. For
    M = 2 it rests on this project's bound of `10 / gap` (docs/theory.md).
    `sca_single_task` with `tau=1` covers the same case and is usually smaller.
    """
    log_experts = np.log(check.count("num_experts", num_experts))
    return check.result((4 * log_experts + 25) / check.positive("gap", gap, 1))


def fixed_share(
    *,
    num_rounds: ArrayLike,
    num_experts: ArrayLike,
    switches: ArrayLike,
    rate: ArrayLike | None = None,
    share: ArrayLike | None = None,
) -> Bound:
    """Fixed Share's regret to every sequence of experts with at most m = `switches` switches.

    `C / rate + rate * T / 8`, where `C = (m + 1) ln M - m ln(share) - (T - 1 - m) ln(1 - share)`
    is the code length of the sequence. The defaults are tuned to each horizon:
    `share = min(1/2, m / (T - 1))` and `rate = sqrt(8 C / T)`. Herbster and Warmuth's (1998)
    algorithm; this form of the bound is derived in this project.
    """
    rounds = check.count("num_rounds", num_rounds)
    log_experts = np.log(check.count("num_experts", num_experts))
    switches = np.minimum(check.count("switches", switches, low=0), rounds - 1)
    if share is None:
        alpha = np.minimum(0.5, switches / np.maximum(rounds - 1, 1))
    else:
        alpha = check.within("share", share, 0, 1)
        valid = (alpha < 1) & ((alpha > 0) | (switches == 0))
        check.require("share", alpha, valid, "in (0, 1), or 0 when there is no switch")

    def code_length(m: Floats) -> Floats:
        return (m + 1) * log_experts - xlogy(m, alpha) - xlogy(rounds - 1 - m, 1 - alpha)

    # With a share near 1 staying costs more than switching, so fewer switches are the worse case.
    return _hoeffding(np.maximum(code_length(switches), code_length(0 * switches)), rounds, rate)


def normal_hedge(
    *, num_rounds: ArrayLike, num_experts: ArrayLike, quantile: ArrayLike | None = None
) -> Bound:
    """NormalHedge's regret to the best `quantile` of the experts (by default the best one).

    `sqrt((1 + ln(1/quantile)) (3 (1 + 50 d) T + (16 ln^2 M / d) (10.2 / d^2 + ln M)))` holds for
    each d in (0, 1/2]; this is the least over a fine grid of d. Chaudhuri, Freund and Hsu (2009);
    the constants were not checked against the paper.
    """
    rounds = check.count("num_rounds", num_rounds)[..., None]
    log_experts = np.log(check.count("num_experts", num_experts))
    cost = log_experts if quantile is None else -np.log(check.positive("quantile", quantile, 1))
    lam, d = log_experts[..., None], np.geomspace(1e-4, 0.5, 200)
    length = 3 * (1 + 50 * d) * rounds + 16 * lam**2 / d * (10.2 / d**2 + lam)
    return check.result(np.sqrt((1 + cost) * length.min(-1)))


def exp3(*, num_rounds: ArrayLike, num_experts: ArrayLike, rate: ArrayLike | None = None) -> Bound:
    """Exp3's pseudo-regret under bandit feedback, without mixing.

    `ln M / rate + rate * T * M / 2` for a fixed `rate`. Without one, the rate in round t is
    `sqrt(ln M / (t M))` and the bound is `2 sqrt(T M ln M)`. As in Bubeck and Cesa-Bianchi (2012);
    the constants were not checked against that text.
    """
    experts = check.count("num_experts", num_experts)
    second_moment = check.count("num_rounds", num_rounds) * experts
    if rate is None:
        return check.result(2 * np.sqrt(second_moment * np.log(experts)))
    eta = check.positive("rate", rate)
    return check.result(np.log(experts) / eta + eta * second_moment / 2)


def tsallis_inf(
    *, num_rounds: ArrayLike, num_experts: ArrayLike, reduced_variance: bool = False
) -> Bound:
    """Tsallis-INF's pseudo-regret under bandit feedback: `4 sqrt(M T) + 1`.

    With `reduced_variance` it is `2 sqrt(M T) + 10 M ln T + 16`. Zimmert and Seldin (2021),
    Theorem 1.
    """
    rounds, experts = check.count("num_rounds", num_rounds), check.count("num_experts", num_experts)
    if check.index("reduced_variance", reduced_variance, 2):
        return check.result(2 * np.sqrt(experts * rounds) + 10 * experts * np.log(rounds) + 16)
    return check.result(4 * np.sqrt(experts * rounds) + 1)
