"""Meta updates in every round, under the assumptions of the thesis's Theorem 2."""

import numpy as np
from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._inputs import Bound
from jaxll.bounds._lifelong import checked_counts, task_regret
from jaxll.bounds._split import split_bound


def sca_every_round(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    tau: ArrayLike,
    gap: ArrayLike,
    within_regret: ArrayLike | None = None,
    within_pseudo_regret: ArrayLike | None = None,
) -> Bound:
    """The pseudo-regret of `learners.every_round` under SCA, without Theorem 2's factor n.

    It is `K W` plus `sca_single_task` over all `n K` rounds, with `n tau` for `tau` and
    `gap - (1 + 1/tau) w / n` for the gap. Losses are i.i.d. within a task and independent across
    tasks. Derived in this project (docs/theory.md).

    `w = within_regret` bounds the within-task learner's regret after each round of every sequence,
    by default Decreasing Hedge's `sqrt(n ln H)`. `W = within_pseudo_regret`, by default `w`, bounds
    its pseudo-regret on a task under the best representation (any, while `num_tasks < tau`). For
    Squint these are `squint_worst_case` and `squint_bernstein`.

    >>> size = dict(num_tasks=20, num_rounds=1000, num_representations=2, num_hypotheses=2)
    >>> round(sca_every_round(tau=1, gap=0.2, **size), 2)
    553.38
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    worst = expected = task_regret(within_regret, rounds, hypotheses)
    if within_pseudo_regret is not None:
        expected = np.minimum(worst, check.within("within_pseudo_regret", within_pseudo_regret, 0))
    tau = check.count("tau", tau)
    meta = split_bound(
        rounds * tasks,
        experts=representations,
        tau=rounds * tau,
        margin=check.positive("gap", gap, 1) - (1 + 1 / tau) * worst / rounds,
        drift=0.0,
        scale=np.asarray(2.0),
    )
    return check.result(meta + tasks * expected)
