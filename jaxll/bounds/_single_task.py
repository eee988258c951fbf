"""The thesis's Theorem 1 and Corollary 1: Decreasing Hedge under SCA, on perturbed losses.

`Split` is the argument behind every bound under the stochastically constrained (SCA) assumption.
"""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

from typing import NamedTuple

import numpy as np

from jaxll.bounds._inputs import Bound, Floats, Values, checked, require

# Rounds past tau that are summed one by one. Later ones are summed in blocks of this relative
# length, so that any horizon costs bounded time and memory.
_EXACT_ROUNDS = 2**20
_BLOCK_GROWTH = 1e-4


class Split(NamedTuple):
    """A setting for the argument that splits the rounds at a fixed s >= tau.

    Up to s, Decreasing Hedge's worst case holds on the losses it is fed. After s, a round costs at
    most the weight on the rivals, whose mean decays exponentially. docs/theory.md has the proof.
    From round `tau` on, each rival's fed cumulative gap is at least a sum of independent
    `variance`-sub-Gaussian terms whose mean is at least `margin` a round.
    """

    experts: Floats | float
    tau: Floats | float
    margin: Floats | float
    scale: Floats | float = 2.0
    drift: Floats | float = 0.0  # bounds the mean excess of charged over fed regret a round
    fed_width: Floats | float = 1.0  # the range of the fed losses
    round_cost: Floats | float = 1.0  # the most that a round charges a rival above the best
    variance: Floats | float = 1.0

    def bound(self, horizons: Floats) -> Floats:
        """Take the best split for each horizon. All horizons of one setting share a single pass."""
        settings = np.stack(np.broadcast_arrays(*self), -1)
        distinct, labels = np.unique(settings.reshape(-1, len(self)), axis=0, return_inverse=True)
        horizons, labels = np.broadcast_arrays(horizons, labels.reshape(settings.shape[:-1]))
        bounds = np.empty(horizons.shape)
        for label in np.unique(labels):
            bounds[labels == label] = Split(*distinct[label])._curve(horizons[labels == label])
        return bounds

    def _head(self, s: Floats) -> Floats:
        """Return the cost of the rounds up to s."""
        factor = 1 / self.scale + self.scale * self.fed_width**2 / 4
        return factor * np.sqrt(s * np.log(self.experts)) + self.drift * s

    def _curve(self, horizons: Floats) -> Floats:
        """Return `bound` for a setting of single numbers."""
        experts, tau, margin, variance = self.experts, self.tau, self.margin, self.variance
        unsplit, reach = self._head(horizons), horizons.max() - tau
        if experts == 1 or margin <= 0 or reach <= 0:
            return unsplit * (experts > 1)

        steps = np.arange(1, np.log(reach / _EXACT_ROUNDS) / _BLOCK_GROWTH)
        blocks = np.floor(_EXACT_ROUNDS * np.exp(_BLOCK_GROWTH * steps))
        splits = tau + np.append(np.arange(min(reach, _EXACT_ROUNDS) + 1), blocks)
        rate = np.minimum(self.scale * np.sqrt(np.log(experts) / (splits + 1)), margin / variance)
        rivals = (experts - 1) * np.exp(-splits * rate * (margin - variance * rate / 2))
        # The cost of round s + 1. It falls with s, so it bounds each round of the block after s.
        cost = self.round_cost * np.minimum(rivals, 1)
        tail = np.append(np.cumsum((cost[:-1] * np.diff(splits))[::-1])[::-1], 0)
        at_splits = np.minimum.accumulate(self._head(splits) + tail) - tail

        block = np.maximum(np.searchsorted(splits, horizons, side="right") - 1, 0)
        late = at_splits[block] + (horizons - splits[block]) * cost[block]
        return np.where(horizons <= tau, unsplit, np.minimum(unsplit, late))


@checked()
def sca_single_task(
    *,
    num_rounds: Values,
    num_experts: Values,
    tau: Values,
    gap: Values,
    epsilon: Values = 0.0,
    scale: Values = 2.0,
) -> Bound:
    """Theorem 1, corrected: Decreasing Hedge's pseudo-regret on the true losses under SCA.

    Losses are independent over rounds, and from round `tau` on one expert's mean total leads every
    other by `gap` a round. The learner sees each loss moved by at most `epsilon`, adaptively if the
    adversary likes. `epsilon = 0` is Corollary 1. With `D = gap - 2 epsilon` and `c = scale`:

        min over s in [tau, T] of  head(s) + sum_{t = s+1..T} p_t
        head(s) = (1/c + c (1 + 2 epsilon)^2 / 4) sqrt(s ln M) + 2 epsilon s
        p_t = min(1, (M - 1) exp(-(t - 1) e_t (D - e_t / 2))),   e_t = min(c sqrt(ln M / t), D)

    It is `head(T)` when `T <= tau` or `D <= 0`. The printed theorem has no term in `epsilon * tau`;
    the correction is this project's (docs/theory.md). Over a million rounds past `tau`, the sum is
    bounded from above in blocks, to about four digits.

    >>> round(sca_single_task(num_rounds=6000, num_experts=16, tau=1, gap=0.1), 1)
    65.5
    >>> sca_single_task(num_rounds=[100, 10**9], num_experts=2, tau=1, gap=0.1).round(1).tolist()
    [8.3, 35.0]
    """
    drift = 2 * epsilon
    return Split(num_experts, tau, gap - drift, scale, drift, fed_width=1 + drift).bound(num_rounds)


@checked()
def sca_single_task_perturbed(
    *,
    num_rounds: Values,
    num_experts: Values,
    tau: Values,
    gap: Values,
    epsilon: Values = 0.0,
    scale: Values = 2.0,
) -> Bound:
    """Theorem 1 for the pseudo-regret on the perturbed losses, which is what Algorithm 4 charges.

    `sca_single_task` without the term `2 epsilon s`, and with each `p_t` multiplied by
    `1 + 2 epsilon`, the range of the perturbed losses. This has the order that the thesis states.
    The constants are this project's.
    """
    width = 1 + 2 * epsilon
    split = Split(num_experts, tau, gap - 2 * epsilon, scale, fed_width=width, round_cost=width)
    return split.bound(num_rounds)


@checked()
def sca_single_task_horizon_free(
    *, num_experts: Values, tau: Values, gap: Values, epsilon: Values = 0.0
) -> Bound:
    """A closed form above `sca_single_task` at every horizon, for `scale = 2`.

        (1 + (1 + 2 epsilon)^2) / 2 * sqrt(s ln M) + 2 epsilon s + 2 (1 + x) / (M D ln M)
        D = gap - 2 epsilon,   x = 2 ln M + ln(1/D),   s = max(tau, ceil(x^2 / (D^2 ln M)) + 2)

    It needs `epsilon < gap / 2`. Derived in this project.
    """
    margin = gap - 2 * epsilon
    require("epsilon", epsilon, margin > 0, "in [0, gap / 2)")
    lam = np.log(np.maximum(num_experts, 2))
    x = 2 * lam - np.log(margin)
    split = np.maximum(tau, np.ceil(x**2 / (margin**2 * lam)) + 2)
    head = (1 + (1 + 2 * epsilon) ** 2) / 2 * np.sqrt(split * lam) + 2 * epsilon * split
    return (head + 2 * (1 + x) / (num_experts * margin * lam)) * (num_experts > 1)


@checked()
def sca_single_task_as_printed(
    *, num_experts: Values, tau: Values, gap: Values, epsilon: Values = 0.0
) -> Bound:
    """The last display in the thesis's proof of Theorem 1. For comparison: regret can exceed it.

        (1 + sqrt(2)) sqrt(tau ln M) + 3 sqrt(2) ln M / (gap - 4 epsilon) + 2 sqrt(ln M)
            + sqrt(2) ln(M / gap) / gap + 8 / gap

    It needs `epsilon < gap / 4`.
    """
    require("epsilon", epsilon, 4 * epsilon < gap, "in [0, gap / 4)")
    lam, root2 = np.log(num_experts), np.sqrt(2)
    first_line = (1 + root2) * np.sqrt(tau * lam) + 3 * root2 * lam / (gap - 4 * epsilon)
    return first_line + 2 * np.sqrt(lam) + (root2 * np.log(num_experts / gap) + 8) / gap
