"""One bandit learner over representations, for stochastic and adversarial tasks alike."""

import numpy as np
from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._hedge import tsallis_inf
from jaxll.bounds._inputs import Bound
from jaxll.bounds._lifelong import checked_counts, task_regret


def tsallis_lifelong(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    task_gap: ArrayLike | None = None,
    first_task: ArrayLike = 1,
    within_regret: ArrayLike | None = None,
    reduced_variance: bool = False,
) -> Bound:
    """The pseudo-regret of `BanditLifelong(TsallisINF(), within)`: `n R + K w`.

    w is `within_regret`, as in `ewa_ll`. On every oblivious environment R is `tsallis_inf` for K
    rounds. Now let tasks be independent and i.i.d. within, and let one representation beat every
    other by `task_gap` on each task from `first_task` on, counting from 1. That is more than SCA
    asks. If D = task_gap - w / n is positive, the same learner also has

        R = (S + C if C <= S else 2 sqrt(S C)) + 4 ln K + 3 sqrt(G) / 2 + 8,
        S = (4 (G - 1) (ln K + 3) + 1) / D,    C = (first_task - 1) (1 + D).

    With `reduced_variance`, S loses its 4, and the 4 ln K + 8 becomes 28 G ln K + 32. The reduction
    to Theorem 1 of Zimmert and Seldin (2021) is this project's (docs/theory.md).

    >>> size = dict(num_tasks=10**6, num_rounds=1, num_representations=2, num_hypotheses=1)
    >>> round(tsallis_lifelong(**size)), round(tsallis_lifelong(**size, task_gap=0.1))
    (5658, 748)
    """
    tasks, rounds, count, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    within = task_regret(within_regret, rounds, hypotheses)
    early = check.count("first_task", first_task) - 1
    meta = tsallis_inf(num_rounds=tasks, num_experts=count, reduced_variance=reduced_variance)
    if task_gap is not None:
        lead = check.positive("task_gap", task_gap, 1) - within / rounds
        factor, slope, constant = (1, 28 * count, 32) if reduced_variance else (4, 4, 8)
        steady = (factor * (count - 1) * (np.log(tasks) + 3) + 1) / np.where(lead > 0, lead, 1)
        shortfall = early * (1 + lead.clip(0))
        main = np.where(shortfall <= steady, steady + shortfall, 2 * np.sqrt(steady * shortfall))
        gapped = main + slope * np.log(tasks) + 1.5 * np.sqrt(count) + constant
        meta = np.where(lead > 0, np.minimum(meta, gapped), meta)
    return check.result(rounds * meta + tasks * within)
