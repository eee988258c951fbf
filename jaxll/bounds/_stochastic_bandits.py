"""Bandits whose losses are i.i.d."""

import numpy as np
from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._inputs import Bound, Floats


def _worse_arms(means: ArrayLike, low: float = 0, high: float = 1) -> tuple[Floats, float]:
    """The means above the least, and the least."""
    values = check.within("means", means, low, high)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"means must have shape [M] and not be empty; got {values.shape}")
    return values[values > values.min()], float(values.min())


def ucb(*, num_rounds: ArrayLike, means: ArrayLike) -> Bound:
    """UCB1's pseudo-regret: the sum of `8 ln(T) / gap + (1 + pi^2 / 3) gap` over the worse arms.

    `means` holds the arms' mean losses, `[M]`. Auer, Cesa-Bianchi and Fischer (2002), Theorem 1.

    >>> round(ucb(num_rounds=1000, means=[0.3, 0.5]), 1)
    277.2
    """
    worse, best = _worse_arms(means)
    gaps, log_rounds = worse - best, np.log(check.count("num_rounds", num_rounds))
    return check.result(8 * log_rounds * (1 / gaps).sum() + (1 + np.pi**2 / 3) * gaps.sum())


def lai_robbins(
    *, num_rounds: ArrayLike, means: ArrayLike, noise_std: ArrayLike | None = None
) -> Bound:
    """`ln T` times the sum of `gap / kl(mean, best mean)` over the worse Bernoulli arms.

    It is an asymptote, and no bound at any one horizon. As T grows, no learner whose pseudo-regret
    is below every power of T on all instances stays under it (Lai and Robbins, 1985), and the
    ratios of KL-UCB's and Thompson sampling's pseudo-regrets to it tend to 1.

    With `noise_std` the arms are Gaussian, and kl is `gap^2 / (2 noise_std^2)`.

    >>> round(lai_robbins(num_rounds=1000, means=[0.3, 0.5]), 1)
    15.8
    """
    from scipy.special import rel_entr

    log_rounds = np.log(check.count("num_rounds", num_rounds))
    if noise_std is not None:
        worse, best = _worse_arms(means, -np.inf, np.inf)
        variance = check.positive("noise_std", noise_std) ** 2
        return check.result(2 * variance * (1 / (worse - best)).sum() * log_rounds)
    worse, best = _worse_arms(means)
    divergence = rel_entr(worse, best) + rel_entr(1 - worse, 1 - best)
    # Pinsker's inequality holds where rounding has cancelled the divergence of close means.
    divergence = np.maximum(divergence, 2 * (worse - best) ** 2)
    return check.result(((worse - best) / divergence).sum() * log_rounds)
