"""The thesis's Theorem 3, and the other lifelong learners' bounds that need no SCA."""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np

from jaxll.bounds._bandits import exp3, tsallis_inf
from jaxll.bounds._experts import ada_hedge_worst_case, decreasing_hedge, hedge
from jaxll.bounds._inputs import POSITIVE, Bound, Floats, Values, check_shape, checked, require
from jaxll.bounds._second_order import squint, squint_worst_case

_GUARD_BUDGET = 4  # that of `learners.Guarded`
_LONGEST_GUARDED = 2**35  # past this, the ladder's slowest rate is too fast


def task_regret(given: Floats | None, rounds: Floats, hypotheses: Floats) -> Bound:
    """Return the bound on one task's regret, by default Decreasing Hedge's."""
    return decreasing_hedge(num_rounds=rounds, num_experts=hypotheses) if given is None else given


@checked()
def adversarial_lifelong(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    scale: Values = 2.0,
) -> Bound:
    """Theorem 3: Algorithm 5's regret (3.1) on every sequence, adaptive adversaries included.

    `n sqrt(K ln G) + K (a sqrt(n) + b)`: n times `decreasing_hedge` over tasks, plus K times
    `squint_worst_case`. It also holds when the meta level is fed the online loss. The order is the
    thesis's, and the constants are this project's.

    >>> size = dict(num_rounds=100, num_representations=4, num_hypotheses=4)
    >>> round(adversarial_lifelong(num_tasks=10, **size))
    1048
    """
    meta = decreasing_hedge(num_rounds=num_tasks, num_experts=num_representations, scale=scale)
    within = squint_worst_case(num_rounds=num_rounds, num_experts=num_hypotheses)
    return num_rounds * meta + num_tasks * within


@checked()
def adversarial_lifelong_second_order(
    *, losses: Values, weights: Values, meta_weights: Values, scale: float = 2.0
) -> Bound:
    """Theorem 3 on the data: `n sqrt(K ln G) + sum_k sum_g P_k(g) (a sqrt(V[k, g]) + b)`.

    `V[k, g]` is Squint's variance against the ERM of representation g on task k. `losses` and the
    within-task `weights` are `[..., K, n, G, H]` and `meta_weights` is `[..., K, G]`, as `replay`
    returns them; the result is `[..., K]`. For the ERM feed only. The constants are this project's.
    """
    if losses.ndim < 4:
        raise ValueError(f"losses must have shape [..., K, n, G, H]; got {losses.shape}")
    tasks, rounds, count, _ = losses.shape[-4:]
    check_shape("weights", weights, losses.shape)
    check_shape("meta_weights", meta_weights, (*losses.shape[:-3], count))
    within = squint(losses=losses.swapaxes(-3, -2), weights=weights.swapaxes(-3, -2))[..., -1]
    meta = decreasing_hedge(num_rounds=np.arange(1, tasks + 1), num_experts=count, scale=scale)
    return rounds * meta + (meta_weights * within).sum(-1).cumsum(-1)


@checked()
def ewa_ll(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    rate: Values | None = None,
    within_regret: Values | None = None,
) -> Bound:
    """EWA-LL's regret (3.1): `n (ln G / rate + rate K / 8) + K * within_regret`.

    Without a `rate`, the best one for each K makes the first term `n sqrt(K ln G / 2)`.
    `within_regret` bounds the within-task learner's regret on one task, by default Decreasing
    Hedge's `sqrt(n ln H)`. Alquier, Mai and Pontil (2017).
    """
    meta = num_rounds * hedge(num_rounds=num_tasks, num_experts=num_representations, rate=rate)
    return meta + num_tasks * task_regret(within_regret, num_rounds, num_hypotheses)


@checked(radius=POSITIVE)
def ewa_ll_dictionary(
    *,
    num_tasks: Values,
    num_rounds: Values,
    dimension: Values,
    num_atoms: Values,
    radius: Values = 1.0,
    lipschitz: Values = 1.0,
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
    parameters = num_atoms * dimension
    meta = np.ptp(loss_range) / 4 * np.sqrt(parameters / num_tasks) * (np.log(num_tasks) + 7)
    within = radius * lipschitz * (num_tasks**-0.5 + np.sqrt(2 * num_atoms / num_rounds))
    return num_rounds * num_tasks * (meta + within)


@checked()
def every_round(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    within_regret: Values | None = None,
) -> Bound:
    """The regret (3.1) of Decreasing Hedge updated every round.

        sqrt(n K ln G) + K * within_regret

    It holds on every sequence, and its meta term is `sqrt(n)` times smaller than Theorem 3's.
    `within_regret` as in `ewa_ll`. The scheme follows Wu, Wang and Lu (2019) as the thesis
    describes it; the rates and the bound are this project's.
    """
    meta = decreasing_hedge(num_rounds=num_rounds * num_tasks, num_experts=num_representations)
    return meta + num_tasks * task_regret(within_regret, num_rounds, num_hypotheses)


@checked()
def lifelong_classifier(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values = 3,
) -> Bound:
    """The regret of `estimators.LifelongClassifier` with its default learner.

        sqrt(n K ln G) + K sqrt(n ln H) + 4

    The loss is half the Brier score of `predict_proba`, and the comparator is the best
    representation with each task's best hypothesis. It holds on every sequence of rows: the score
    is convex, so the mixed forecast loses no more than the learner, whose guard keeps it within 4
    of `every_round`. It does not cover mistakes, interleaved tasks, rows that are predicted before
    the earlier ones are learned, or the regressor. Derived in this project.

    Args:
        num_tasks: K.
        num_rounds: n, the tasks' mean length, rounded up.
        num_representations: G.
        num_hypotheses: H, which is one more than the number of heads, or 1 for a single head.

    >>> round(lifelong_classifier(num_tasks=10, num_rounds=100, num_representations=4))
    146
    """
    meta = decreasing_hedge(num_rounds=num_rounds * num_tasks, num_experts=num_representations)
    return meta + num_tasks * task_regret(None, num_rounds, num_hypotheses) + _GUARD_BUDGET


@checked()
def adaptive_lifelong(
    *, num_tasks: Values, num_rounds: Values, num_representations: Values, num_hypotheses: Values
) -> Bound:
    """The regret (3.1) of `learners.adaptive_lifelong()`: `A(nK, G) + K A(n, H) + 2 A(nK, 3)`.

    `A` is `ada_hedge_worst_case`. It holds on every sequence, adaptive adversaries included, and
    for tasks of at most n rounds. Derived in this project; the proof is in docs/theory.md.

    >>> size = dict(num_rounds=100, num_representations=4, num_hypotheses=4)
    >>> round(adaptive_lifelong(num_tasks=10, **size))
    271
    """
    meta = ada_hedge_worst_case(num_rounds=num_rounds * num_tasks, num_experts=num_representations)
    within = ada_hedge_worst_case(num_rounds=num_rounds, num_experts=num_hypotheses)
    arbiter = ada_hedge_worst_case(num_rounds=num_rounds * num_tasks, num_experts=3)
    return meta + num_tasks * within + 2 * arbiter


@checked()
def guarded(
    *,
    num_rounds: Values,
    learner_regret: Values = 0.0,
    safe_regret: Values | None = None,
    budget: Values = 4.0,
    variance: Values | None = None,
) -> Bound:
    """The regret of `learners.Guarded(learner, safe)`, from the regrets of the two inside it.

        min(safe_regret + C,  learner_regret + max(4 L, 3 sqrt(L V / 2))),   L = ln(64 (1 + T/C))

    It holds on every sequence and after every round. With the defaults it is the most that the
    guard can cost against `learner`. Derived in this project; the proof is in docs/theory.md.

    Args:
        num_rounds: T, the rounds of all tasks together.
        learner_regret: the regret of `learner`, or a bound on it.
        safe_regret: likewise for `safe`, such as `sca_lifelong` for Algorithm 5's pseudo-regret.
        budget: C.
        variance: V, the sum over rounds of (the guarded loss - `learner`'s)^2; by default T.

    >>> round(guarded(num_rounds=1000), 1), guarded(num_rounds=1000, safe_regret=10)
    (208.8, 14.0)
    """
    require("num_rounds", num_rounds, num_rounds <= _LONGEST_GUARDED, "at most 2^35")
    variance = num_rounds if variance is None else np.minimum(variance, num_rounds)
    cost = np.log(64 * (1 + num_rounds / budget))
    bound = learner_regret + np.maximum(4 * cost, 3 * np.sqrt(cost * variance / 2))
    return bound if safe_regret is None else np.minimum(bound, safe_regret + budget)


@checked()
def bandit_meta(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    within_regret: Values | None = None,
) -> Bound:
    """The pseudo-regret of Exp3 drawing one representation a task.

        2 n sqrt(K G ln G) + K * within_regret

    For an oblivious environment. `within_regret` as in `ewa_ll`. Derived in this project.
    """
    meta = num_rounds * exp3(num_rounds=num_tasks, num_experts=num_representations)
    return meta + num_tasks * task_regret(within_regret, num_rounds, num_hypotheses)


@checked()
def tsallis_lifelong(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    task_gap: Values | None = None,
    first_task: Values = 1,
    within_regret: Values | None = None,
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
    within, arms = task_regret(within_regret, num_rounds, num_hypotheses), num_representations
    meta = tsallis_inf(num_rounds=num_tasks, num_experts=arms, reduced_variance=reduced_variance)
    if task_gap is not None:
        lead = task_gap - within / num_rounds
        factor, slope, constant = (1, 28 * arms, 32) if reduced_variance else (4, 4, 8)
        steady = (factor * (arms - 1) * (np.log(num_tasks) + 3) + 1) / np.where(lead > 0, lead, 1)
        shortfall = (first_task - 1) * (1 + lead.clip(0))
        main = np.where(shortfall <= steady, steady + shortfall, 2 * np.sqrt(steady * shortfall))
        gapped = main + slope * np.log(num_tasks) + 1.5 * np.sqrt(arms) + constant
        meta = np.where(lead > 0, np.minimum(meta, gapped), meta)
    return num_rounds * meta + num_tasks * within


@checked()
def online_to_batch(*, pseudo_regret: Values, num_tasks: Values, num_rounds: Values) -> Bound:
    """The excess risk a round on a fresh task, for i.i.d. tasks: `pseudo_regret / (n K)`.

    The learner trains on a number of tasks drawn uniformly from 0 to K - 1, and then plays a fresh
    one. The excess is over `min_g E min_h risk`, and `pseudo_regret` is the learner's on K tasks,
    averaged over their draw. A bound that holds on every sequence of tasks will do, such as
    `adversarial_lifelong`. `sca_lifelong` will not: its tau and gap belong to one fixed sequence.

    The plays' average is a batch predictor with the same risk, or less under a convex loss. The
    standard conversion, derived again in this project (docs/theory.md).

    >>> online_to_batch(pseudo_regret=200, num_tasks=20, num_rounds=100)
    0.1
    """
    return pseudo_regret / (num_tasks * num_rounds)
