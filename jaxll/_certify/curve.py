"""The (tau, gap) pairs for which the SCA assumption holds."""

import math

import numpy as np

from jaxll._certify.instance import Instance


class Curve:
    """From risks `[steps, experts]`. Each step is a round or, for representations, a task."""

    def __init__(self, instance: Instance, risks: np.ndarray) -> None:
        # Every task of a population is the same in the mean, so one step stands for all.
        risks = risks.mean(0, keepdims=True) if instance.is_population else risks
        self.tolerance = tolerance = instance.tolerance
        self.steps, self.experts = risks.shape
        # Summing differences keeps close experts apart over millions of steps.
        totals = (risks - risks[:, :1]).sum(0)
        self.leader = int(totals.argmin())
        is_tied = totals - totals[self.leader] <= tolerance * self.steps
        self.tied = tuple(np.flatnonzero(is_tied).tolist()) if is_tied.sum() > 1 else ()
        self.best = None if self.tied else self.leader
        behind = np.delete(risks, self.leader, 1) - risks[:, [self.leader]]
        lead = behind.cumsum(0).min(1, initial=math.inf) / np.arange(1, self.steps + 1)
        self.running_gap = np.where(np.abs(lead) <= tolerance, 0.0, lead)
        self.gaps = np.minimum.accumulate(self.running_gap[::-1])[::-1]

    def tau(self, gap: float) -> int | None:
        holds = (self.gaps >= gap - self.tolerance) & (self.gaps > 0)
        return int(holds.argmax()) + 1 if holds.any() else None

    def corners(self, count: int) -> list[tuple[int, float]]:
        """List up to `count` undominated pairs, from the smallest tau to the largest gap."""
        if self.experts == 1 or self.gaps[-1] <= 0:
            return []
        smallest = self.gaps[self.gaps > 0][0]
        taus = {self.tau(gap) or self.steps for gap in np.linspace(smallest, self.gaps[-1], count)}
        return [(tau, float(self.gaps[tau - 1])) for tau in sorted(taus)]

    def plateau(self, width: float) -> int | None:
        """Estimate the step by which Decreasing Hedge has paid nine tenths of its regret.

        Under a constant gap its weight on the rivals is (M - 1) exp(-x) or so, where
        x = 2 gap sqrt(t ln M), and a tenth of the regret is left at about x = ln M + 4.
        """
        log_experts = math.log(self.experts)
        estimates = (
            max(tau, math.ceil(((log_experts + 4) * width / (2 * gap)) ** 2 / log_experts))
            for tau, gap in self.corners(16)
        )
        return min(estimates, default=None)
