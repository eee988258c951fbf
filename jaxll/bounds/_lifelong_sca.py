"""The thesis's Theorem 2, and other learners under its assumptions: SCA, and i.i.d. rounds."""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np

from jaxll.bounds._experts import decreasing_hedge
from jaxll.bounds._inputs import NON_NEGATIVE, Bound, Floats, Values, checked, index, require
from jaxll.bounds._lemmas import erm_bias, erm_deviation_tail, erm_excess_tail
from jaxll.bounds._lifelong import task_regret
from jaxll.bounds._second_order import squint_bernstein
from jaxll.bounds._single_task import Split


def _check_table(bernstein: Floats, tasks: Floats, columns: Floats | None = None) -> None:
    """Accept one constant for all, or one for each task and representation."""
    fits = bernstein.ndim == 2 and (columns is None or np.all(columns == bernstein.shape[1]))
    if bernstein.ndim and not (fits and len(bernstein) >= tasks.max()):
        raise ValueError(
            f"bernstein must be one number, or have rows for at least {tasks.max():.0f} tasks and "
            f"a column for each representation; got shape {bernstein.shape}"
        )


def _squint(rounds: Floats, hypotheses: Floats, b: Floats, kappa: Floats) -> Bound:
    return squint_bernstein(num_rounds=rounds, num_experts=hypotheses, bernstein=b, kappa=kappa)


@checked()
def sca_lifelong_within(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_hypotheses: Values,
    bernstein: Values = np.inf,
    kappa: Values = 1.0,
) -> Bound:
    """Theorem 2's within-task part (5.2): the sum over tasks of `max_g squint_bernstein`.

    It holds under any meta learner that fixes its weights before each task, and has no factor G.
    `bernstein` is one constant or a `[K, G]` table. Derived in this project.
    """
    _check_table(bernstein, num_tasks)
    if bernstein.ndim == 0:
        return num_tasks * _squint(num_rounds, num_hypotheses, bernstein, kappa)
    rounds, hypotheses, kappa = num_rounds[..., None], num_hypotheses[..., None], kappa[..., None]
    totals = _squint(rounds, hypotheses, bernstein.max(1), kappa).cumsum(-1)
    # Each horizon reads its own running total. The other indices broadcast with it.
    return totals[(*np.indices(totals.shape[:-1], sparse=True), num_tasks.astype(int) - 1)]


@checked()
def sca_lifelong_meta(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    tau: Values,
    gap: Values,
    bernstein: Values = np.inf,
    kappa: Values = 1.0,
    meta_loss: str = "erm",
    bias: Values | None = None,
    scale: Values = 2.0,
) -> Bound:
    """Theorem 2's meta part (5.3), corrected: n times the single-task bound over tasks.

    What the meta level is fed has a mean within `bias` of the best true risk, on one side. So the
    bound of `sca_single_task` applies with `D = gap - bias`, `bias * s` in place of `2 epsilon s`,
    and losses of range 1. The default `bias` is `erm_bias` for `meta_loss="erm"`, whose feed also
    has variance `1/n`, and `squint_bernstein / n` for `"online"`; both use the largest `bernstein`.
    With `kappa < 1`, `erm_bias` takes B as infinite.
    The printed theorem lacks the factor n; the correction is this project's (docs/theory.md).
    """
    _check_table(bernstein, num_tasks, num_representations)
    if bias is None and meta_loss == "erm":
        largest = np.where(kappa == 1, bernstein.max(), np.inf)
        bias = erm_bias(num_rounds=num_rounds, num_hypotheses=num_hypotheses, bernstein=largest)
    elif bias is None:
        bias = _squint(num_rounds, num_hypotheses, bernstein.max(), kappa) / num_rounds
    drift, variance = np.maximum(bias, 0), 1 / num_rounds if meta_loss == "erm" else 1.0
    split = Split(num_representations, tau, gap - drift, scale, drift, variance=variance)
    return num_rounds * split.bound(num_tasks)


@checked()
def sca_lifelong(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    tau: Values,
    gap: Values,
    bernstein: Values = np.inf,
    kappa: Values = 1.0,
    meta_loss: str = "erm",
    bias: Values | None = None,
    best: int | None = None,
    scale: Values = 2.0,
) -> Bound:
    """Theorem 2, corrected: the pseudo-regret of Decreasing Hedge over Squint under SCA.

    Losses are i.i.d. within a task and independent across tasks. `bernstein` is the constant B of
    the (B, kappa)-Bernstein condition, one number or a `[K, G]` table, and may be infinite. There
    is no failure probability, and every task length n is covered. On short tasks the value can
    exceed n K, and is then vacuous; `certify` says whether it is on a given instance.

    For `meta_loss="erm"` (Algorithm 5) this is `sca_lifelong_meta + sca_lifelong_within`. At
    `kappa = 1` its order is

        n (sqrt(tau ln G) + ln(G / gap) / gap) + K (B + 1) (ln H + ln ln n).

    `bias` may replace `erm_bias` by the exact largest bias.

    For `meta_loss="online"` it is smaller than the sum of its parts. With `W` the bound
    `squint_bernstein` for the best representation alone (column `best` of the table, if given), it
    is `K W` plus n times the single-task bound with `D = gap - W / n` and no term linear in s.
    Before task `tau` any representation may be the best so far, and `W` is the largest.
    Both bounds are derived in this project (docs/theory.md).

    >>> size = dict(num_tasks=20, num_representations=2, num_hypotheses=2)
    >>> sca_lifelong(num_rounds=[100, 1000], tau=1, gap=0.2, bernstein=0.5, **size).round().tolist()
    [1053.0, 4480.0]
    """
    _check_table(bernstein, num_tasks, num_representations)
    best = None if best is None else index("best", best, int(num_representations.min()))
    size = {"num_tasks": num_tasks, "num_rounds": num_rounds, "num_hypotheses": num_hypotheses}
    within = sca_lifelong_within(**size, bernstein=bernstein, kappa=kappa)
    if meta_loss == "erm":
        size |= {"num_representations": num_representations, "bernstein": bernstein, "kappa": kappa}
        return within + sca_lifelong_meta(**size, tau=tau, gap=gap, bias=bias, scale=scale)

    if best is not None and bernstein.ndim:
        bernstein = bernstein[:, [best]]
        settled = sca_lifelong_within(**size, bernstein=bernstein, kappa=kappa)
        within = np.where(num_tasks >= tau, settled, within)
    if bias is None:
        bias = _squint(num_rounds, num_hypotheses, bernstein.max(), kappa) / num_rounds
    return within + num_rounds * Split(num_representations, tau, gap - bias, scale).bound(num_tasks)


@checked(bernstein=NON_NEGATIVE)
def sca_lifelong_as_printed(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    tau: Values,
    gap: Values,
    bernstein: Values,
    epsilon: Values = 0.0,
) -> Bound:
    """The expression inside Theorem 2's O(.), with constant 1. Regret can exceed any multiple.

        sqrt(tau ln G) + ln G / (gap - 4 epsilon) + ln(1/gap) / gap + K G (B + 1) (ln H + ln ln n)

    `epsilon` is the thesis's `epsilon + epsilon'`, below `gap / 4`. `ln ln n` is floored at 0.
    """
    require("epsilon", epsilon, 4 * epsilon < gap, "in [0, gap / 4)")
    lam = np.log(num_representations)
    meta = np.sqrt(tau * lam) + lam / (gap - 4 * epsilon) - np.log(gap) / gap
    complexity = np.log(num_hypotheses * np.maximum(np.log(num_rounds), 1))
    return meta + num_tasks * num_representations * (bernstein + 1) * complexity


@checked()
def sca_lifelong_probability_as_printed(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    bernstein: Values,
    epsilon: Values,
    deviation: Values | None = None,
) -> Bound:
    """The probability that Theorem 2 states, or 0 where it says nothing.

        1 - K G H (2 exp(-2 n deviation^2) + exp(-n (epsilon - deviation) / (2 B + 2/3)))

    It bounds the probability that every ERM's empirical risk is within `epsilon` of the best true
    risk. `epsilon` is the thesis's `epsilon + epsilon'` and `deviation` its `epsilon'`, by default
    the best of 4001 evenly spaced values. The corrected theorem does not need this event.
    """
    # The last axis runs over the ways to share epsilon between Lemmas 5 and 4.
    if deviation is None:
        share = epsilon[..., None] * np.linspace(0, 1, 4001)
    else:
        require("deviation", deviation, deviation <= epsilon, "in [0, epsilon]")
        share = deviation[..., None]
    size = {"num_rounds": num_rounds[..., None], "num_hypotheses": num_hypotheses[..., None]}
    rest, bernstein = epsilon[..., None] - share, bernstein[..., None]
    excess = erm_excess_tail(**size, deviation=rest, bernstein=bernstein)
    failure = (erm_deviation_tail(**size, deviation=share) + excess).min(-1)
    return np.maximum(1 - num_tasks * num_representations * failure, 0)


@checked()
def sca_every_round(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    tau: Values,
    gap: Values,
    within_regret: Values | None = None,
    within_pseudo_regret: Values | None = None,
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
    worst = task_regret(within_regret, num_rounds, num_hypotheses)
    expected = worst if within_pseudo_regret is None else np.minimum(worst, within_pseudo_regret)
    split = Split(num_representations, num_rounds * tau, gap - (1 + 1 / tau) * worst / num_rounds)
    return split.bound(num_rounds * num_tasks) + num_tasks * expected


@checked()
def explore_then_commit(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    num_explore_tasks: Values,
    tau: Values,
    gap: Values,
    within_regret: Values | None = None,
) -> Bound:
    """Pseudo-regret under SCA of `every_round` for k = `num_explore_tasks` tasks, then its leader.

        sqrt(n k ln G) + K * within_regret + n (K - k) p
        p = min(1, (G - 1) exp(-k (n gap - within_regret)^2 / (2 n)))

    `p` bounds the probability of a wrong commitment. It is 1 when `k < tau` or
    `within_regret >= n gap`. `within_regret` as in `ewa_ll`, and must hold on every sequence.
    Derived in this project.
    """
    explored = np.minimum(num_explore_tasks, num_tasks)
    within = task_regret(within_regret, num_rounds, num_hypotheses)
    lead = np.maximum(num_rounds * gap - within, 0) * (explored >= tau)
    wrong = (num_representations - 1) * np.exp(-explored * lead**2 / (2 * num_rounds))
    meta = decreasing_hedge(num_rounds=num_rounds * explored, num_experts=num_representations)
    return meta + num_tasks * within + num_rounds * (num_tasks - explored) * np.minimum(wrong, 1)
