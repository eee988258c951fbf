"""Follow-the-Leader, and the learners of de Rooij, van Erven, Grunwald and Koolen (2014)."""

import numpy as np
from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._comparator import excess_losses, rounds_so_far
from jaxll.bounds._inputs import Bound, Floats


def _leaders(losses: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Who leads before each round, and who leads after it."""
    totals = losses.cumsum(-2)
    after = totals == totals.min(-1, keepdims=True)
    return np.concatenate([np.ones_like(after[..., :1, :]), after[..., :-1, :]], -2), after


def _best_variance(losses: Floats) -> Floats:
    """L* (t - L*) / t, where L* is the best expert's total after t rounds."""
    best, rounds = losses.cumsum(-2).min(-1), rounds_so_far(losses)
    return np.maximum(best * (rounds - best) / rounds, 0)


def follow_the_leader(*, losses: ArrayLike) -> Bound:
    """Follow-the-Leader's regret: the number of rounds in which some leader lost the lead.

    `losses` is `[..., T, M]` and the result `[..., T]`. Ties share the weight equally.

    >>> follow_the_leader(losses=[[0.5, 0], [0, 1], [0, 1]]).tolist()
    [1.0, 2.0, 2.0]
    """
    before, after = _leaders(check.table("losses", losses, 0, 1))
    return check.result((before & ~after).any(-1).cumsum(-1))


def ada_hedge(*, losses: ArrayLike, weights: ArrayLike | None = None) -> Bound:
    """AdaHedge's regret to the best expert, `[..., T]` from `losses` of shape `[..., T, M]`.

    From the losses alone, `2 sqrt(ln M * L* (t - L*) / t) + 16 ln M / 3 + 2`, where `L*` is the
    best total. Given the played `weights`, it is also at most `2 sqrt(V ln M) + 4 ln M / 3 + 2`,
    where `V` sums the variance of each round's losses under the weights. De Rooij et al. (2014),
    Theorems 8 and 6.
    """
    table = check.table("losses", losses, 0, 1)
    lam = np.log(table.shape[-1])
    bound = 2 * np.sqrt(lam * _best_variance(table)) + 16 * lam / 3 + 2
    if weights is None:
        return bound
    _, excess = excess_losses(table, weights)
    variance = np.average(excess**2, axis=-1, weights=np.asarray(weights).clip(0)).cumsum(-1)
    return np.minimum(bound, 2 * np.sqrt(lam * variance) + 4 * lam / 3 + 2)


def ada_hedge_worst_case(*, num_rounds: ArrayLike, num_experts: ArrayLike) -> Bound:
    """`ada_hedge` on the worst sequence, where `V = T / 4`: `sqrt(T ln M) + 4 ln M / 3 + 2`."""
    lam = np.log(check.count("num_experts", num_experts))
    return check.result(np.sqrt(check.count("num_rounds", num_rounds) * lam) + 4 * lam / 3 + 2)


def flip_flop(*, losses: ArrayLike) -> Bound:
    """FlipFlop's regret to the best expert, `[..., T]` from `losses` of shape `[..., T, M]`.

    The smaller of `5.64 R + 3.73`, where `R` is Follow-the-Leader's regret on these losses, and
    `5.64 sqrt(ln M * L* (t - L*) / t) + 35.53 ln M + 5.64 sqrt(ln M) + 6.64`. For phi = 2.37 and
    alpha = 1.243. De Rooij et al. (2014), Corollary 16.
    """
    table = check.table("losses", losses, 0, 1)
    lam = np.log(table.shape[-1])
    before, _ = _leaders(table)
    leader_regret = table.mean(-1, where=before).cumsum(-1) - table.cumsum(-2).min(-1)
    hedged = 5.64 * np.sqrt(lam * _best_variance(table)) + 35.53 * lam + 5.64 * np.sqrt(lam) + 6.64
    return np.minimum(5.64 * leader_regret + 3.73, hedged)
