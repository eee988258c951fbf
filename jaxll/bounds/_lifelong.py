"""The thesis's Theorem 3, and the lifelong learners that the thesis compares with."""

import numpy as np
from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._hedge import decreasing_hedge, exp3, hedge
from jaxll.bounds._inputs import Bound, Floats
from jaxll.bounds._squint import squint, squint_worst_case


def checked_counts(
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
) -> tuple[Floats, Floats, Floats, Floats]:
    return (
        check.count("num_tasks", num_tasks),
        check.count("num_rounds", num_rounds),
        check.count("num_representations", num_representations),
        check.count("num_hypotheses", num_hypotheses),
    )


def task_regret(within_regret: ArrayLike | None, rounds: Floats, hypotheses: Floats) -> Floats:
    if within_regret is None:
        return decreasing_hedge(num_rounds=rounds, num_experts=hypotheses)
    return check.within("within_regret", within_regret, 0)


def adversarial_lifelong(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    scale: ArrayLike = 2.0,
) -> Bound:
    """Theorem 3: Algorithm 5's regret (3.1) on every sequence, adaptive adversaries included.

    `n sqrt(K ln G) + K (a sqrt(n) + b)`: n times `decreasing_hedge` over tasks, plus K times
    `squint_worst_case`. It also holds when the meta level is fed the online loss. The order is the
    thesis's, and the constants are this project's.

    >>> size = dict(num_rounds=100, num_representations=4, num_hypotheses=4)
    >>> round(adversarial_lifelong(num_tasks=10, **size))
    1048
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    meta = rounds * decreasing_hedge(num_rounds=tasks, num_experts=representations, scale=scale)
    return check.result(meta + tasks * squint_worst_case(num_rounds=rounds, num_experts=hypotheses))


def adversarial_lifelong_second_order(
    *, losses: ArrayLike, weights: ArrayLike, meta_weights: ArrayLike, scale: float = 2.0
) -> Bound:
    """Theorem 3 on the data: `n sqrt(K ln G) + sum_k sum_g P_k(g) (a sqrt(V[k, g]) + b)`.

    `V[k, g]` is Squint's variance against the ERM of representation g on task k. `losses` and the
    within-task `weights` are `[..., K, n, G, H]` and `meta_weights` is `[..., K, G]`, as `replay`
    returns them; the result is `[..., K]`. For the ERM feed only. The constants are this project's.
    """
    table = check.table("losses", losses, 0, 1)
    if table.ndim < 4:
        raise ValueError(f"losses must have shape [..., K, n, G, H]; got {table.shape}")
    tasks, rounds, representations, _ = table.shape[-4:]
    played = check.distribution("weights", weights, table.shape)
    mass = check.distribution("meta_weights", meta_weights, (*table.shape[:-3], representations))
    within = squint(losses=table.swapaxes(-3, -2), weights=played.swapaxes(-3, -2))[..., -1]
    meta = decreasing_hedge(
        num_rounds=np.arange(1, tasks + 1), num_experts=representations, scale=scale
    )
    return rounds * meta + (mass * within).sum(-1).cumsum(-1)


def ewa_ll(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    rate: ArrayLike | None = None,
    within_regret: ArrayLike | None = None,
) -> Bound:
    """EWA-LL's regret (3.1): `n (ln G / rate + rate K / 8) + K * within_regret`.

    Without a `rate`, the best one for each K makes the first term `n sqrt(K ln G / 2)`.
    `within_regret` bounds the within-task learner's regret on one task, by default Decreasing
    Hedge's `sqrt(n ln H)`. Alquier, Mai and Pontil (2017).
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    meta = rounds * hedge(num_rounds=tasks, num_experts=representations, rate=rate)
    return check.result(meta + tasks * task_regret(within_regret, rounds, hypotheses))


def ewa_ll_dictionary(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    dimension: ArrayLike,
    num_atoms: ArrayLike,
    radius: ArrayLike = 1.0,
    lipschitz: ArrayLike = 1.0,
    loss_range: tuple[float, float] = (0, 1),
) -> Bound:
    """EWA-LL's expected total regret over dictionaries of p = `num_atoms` unit columns in R^d.

        n K (C/4 sqrt(p d / K) (ln K + 7) + radius lipschitz (1 / sqrt(K) + sqrt(2 p / n)))

    Inputs have norm at most 1, each task's coefficients norm at most `radius`, and the convex,
    `lipschitz` loss a range of width C. This is Corollary 4.4 of Alquier, Mai and Pontil (2017),
    which holds only at its own rates: `(2 / C) sqrt(p d / K)` between tasks, and
    `radius / (lipschitz sqrt(2 n p))` for projected gradient descent within them, with exact
    sampling. So it is no guarantee for `SampledDictionary`, which neither projects nor samples
    exactly, and has other rates by default.
    """
    tasks, rounds = check.count("num_tasks", num_tasks), check.count("num_rounds", num_rounds)
    atoms = check.count("num_atoms", num_atoms)
    parameters = atoms * check.count("dimension", dimension)
    meta = check.width(loss_range) / 4 * np.sqrt(parameters / tasks) * (np.log(tasks) + 7)
    slope = check.positive("radius", radius) * check.positive("lipschitz", lipschitz)
    return check.result(
        rounds * tasks * (meta + slope * (tasks**-0.5 + np.sqrt(2 * atoms / rounds)))
    )


def every_round(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    within_regret: ArrayLike | None = None,
) -> Bound:
    """The regret (3.1) of Decreasing Hedge updated every round.

        sqrt(n K ln G) + K * within_regret

    It holds on every sequence, and its meta term is `sqrt(n)` times smaller than Theorem 3's.
    `within_regret` as in `ewa_ll`. The scheme follows Wu, Wang and Lu (2019) as the thesis
    describes it; the rates and the bound are this project's.
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    meta = decreasing_hedge(num_rounds=rounds * tasks, num_experts=representations)
    return check.result(meta + tasks * task_regret(within_regret, rounds, hypotheses))


def explore_then_commit(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    num_explore_tasks: ArrayLike,
    tau: ArrayLike,
    gap: ArrayLike,
    within_regret: ArrayLike | None = None,
) -> Bound:
    """Pseudo-regret under SCA of `every_round` for k = `num_explore_tasks` tasks, then its leader.

        sqrt(n k ln G) + K * within_regret + n (K - k) p
        p = min(1, (G - 1) exp(-k (n gap - within_regret)^2 / (2 n)))

    `p` bounds the probability of a wrong commitment. It is 1 when `k < tau` or
    `within_regret >= n gap`. `within_regret` as in `ewa_ll`, and must hold on every sequence.
    Derived in this project.
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    explored = np.minimum(check.count("num_explore_tasks", num_explore_tasks), tasks)
    within = task_regret(within_regret, rounds, hypotheses)
    lead = np.maximum(rounds * check.positive("gap", gap, 1) - within, 0)
    lead = lead * (explored >= check.count("tau", tau))
    wrong = np.minimum((representations - 1) * np.exp(-explored * lead**2 / (2 * rounds)), 1)
    meta = decreasing_hedge(num_rounds=rounds * explored, num_experts=representations)
    return check.result(meta + tasks * within + rounds * (tasks - explored) * wrong)


def bandit_meta(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    within_regret: ArrayLike | None = None,
) -> Bound:
    """The pseudo-regret of Exp3 drawing one representation a task.

        2 n sqrt(K G ln G) + K * within_regret

    For an oblivious environment. `within_regret` as in `ewa_ll`. Derived in this project.
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    meta = rounds * exp3(num_rounds=tasks, num_experts=representations)
    return check.result(meta + tasks * task_regret(within_regret, rounds, hypotheses))
