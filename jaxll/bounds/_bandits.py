"""Pseudo-regret under bandit feedback, on adversarial and on i.i.d. losses."""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np
from scipy.special import rel_entr

from jaxll.bounds._inputs import UNIT, Bound, Floats, Values, checked


@checked()
def exp3(*, num_rounds: Values, num_experts: Values, rate: Values | None = None) -> Bound:
    """Exp3's pseudo-regret under bandit feedback, without mixing.

    `ln M / rate + rate * T * M / 2` for a fixed `rate`. Without one, the rate in round t is
    `sqrt(ln M / (t M))` and the bound is `2 sqrt(T M ln M)`. As in Bubeck and Cesa-Bianchi (2012);
    the constants were not checked against that text.
    """
    if rate is None:
        return 2 * np.sqrt(num_rounds * num_experts * np.log(num_experts))
    return np.log(num_experts) / rate + rate * num_rounds * num_experts / 2


@checked()
def tsallis_inf(
    *, num_rounds: Values, num_experts: Values, reduced_variance: bool = False
) -> Bound:
    """Tsallis-INF's pseudo-regret under bandit feedback: `4 sqrt(M T) + 1`.

    With `reduced_variance` it is `2 sqrt(M T) + 10 M ln T + 16`. Zimmert and Seldin (2021),
    Theorem 1.
    """
    root = np.sqrt(num_experts * num_rounds)
    if reduced_variance:
        return 2 * root + 10 * num_experts * np.log(num_rounds) + 16
    return 4 * root + 1


def _worse_arms(means: Floats) -> tuple[Floats, float]:
    """Return the means above the least, and the least."""
    if means.ndim != 1 or not means.size:
        raise ValueError(f"means must have shape [M] and not be empty; got {means.shape}")
    return means[means > means.min()], float(means.min())


@checked(means=UNIT)
def ucb(*, num_rounds: Values, means: Values) -> Bound:
    """UCB1's pseudo-regret: the sum of `8 ln(T) / gap + (1 + pi^2 / 3) gap` over the worse arms.

    `means` holds the arms' mean losses, `[M]`. Auer, Cesa-Bianchi and Fischer (2002), Theorem 1.

    >>> round(ucb(num_rounds=1000, means=[0.3, 0.5]), 1)
    277.2
    """
    worse, best = _worse_arms(means)
    gaps = worse - best
    return 8 * np.log(num_rounds) * (1 / gaps).sum() + (1 + np.pi**2 / 3) * gaps.sum()


@checked()
def lai_robbins(*, num_rounds: Values, means: Values, noise_std: Values | None = None) -> Bound:
    """`ln T` times the sum of `gap / kl(mean, best mean)` over the worse Bernoulli arms.

    It is an asymptote, and no bound at any one horizon. As T grows, no learner whose pseudo-regret
    is below every power of T on all instances stays under it (Lai and Robbins, 1985), and the
    ratios of KL-UCB's and Thompson sampling's pseudo-regrets to it tend to 1.

    With `noise_std` the arms are Gaussian, and kl is `gap^2 / (2 noise_std^2)`.

    >>> round(lai_robbins(num_rounds=1000, means=[0.3, 0.5]), 1)
    15.8
    """
    worse, best = _worse_arms(means)
    if noise_std is not None:
        return 2 * noise_std**2 * (1 / (worse - best)).sum() * np.log(num_rounds)
    UNIT("means", means)
    divergence = rel_entr(worse, best) + rel_entr(1 - worse, 1 - best)
    # Pinsker's inequality holds where rounding has cancelled the divergence of close means.
    divergence = np.maximum(divergence, 2 * (worse - best) ** 2)
    return ((worse - best) / divergence).sum() * np.log(num_rounds)
