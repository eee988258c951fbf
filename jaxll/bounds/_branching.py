"""Wu, Hong and Lu's (2021) learners for experts that branch.

The paper gives orders. The constants are this project's (docs/theory.md), for children
that inherit their parents' losses exactly, as in `envs.Branching`.
"""

# `checked` says why these are off.
# mypy: disable-error-code="operator, index, union-attr, arg-type, call-overload"

import numpy as np

from jaxll.bounds._inputs import MAX_COUNT, Bound, Values, checked


@checked()
def branching_hedge(*, num_rounds: Values, num_experts: Values, branchings: Values) -> Bound:
    """`BranchingHedge`'s regret on every sequence: `(9 sqrt(b + 1) / 4 - 1) sqrt(T ln N)`.

    N counts the experts at the end, and b = `branchings` the rounds in which some were born. This
    is Theorem 1 of Wu, Hong and Lu (2021), with this project's constants.

    >>> branching_hedge(num_rounds=100, num_experts=4, branchings=[0, 3]).round(1).tolist()
    [14.7, 41.2]
    """
    return (9 * np.sqrt(branchings + 1) / 4 - 1) * np.sqrt(num_rounds * np.log(num_experts))


@checked()
def branching_prod(
    *, num_rounds: Values, num_experts: Values, branchings: Values, variance: Values | None = None
) -> Bound:
    """The regret of `branching_lifelong`'s meta level to one of N experts, on every sequence.

        min over j >= 1 of  V / 2^j + 2^j (1 + ln(8 4^j (j + 1) N (N + 0.645)) + b ln N)

    b = `branchings` counts the rounds in which the expert, or the ancestor that stood for it, had
    children. V = `variance` sums the squares of the rounds' regrets to it, and is T by default.
    This is Theorem 3 and Lemma 7 of Wu, Hong and Lu (2021), with this project's constants.
    """
    squares = (num_rounds if variance is None else np.minimum(variance, num_rounds))[..., None]
    cost = 1 + np.log(8 * num_experts * (num_experts + 0.645)) + branchings * np.log(num_experts)
    # A rate that the run never reaches gives more than T, which bounds any regret.
    j = np.arange(1.0, np.log2(MAX_COUNT))
    return (squares / 2**j + 2**j * (cost[..., None] + np.log(4**j * (j + 1)))).min(-1)


@checked()
def branching_lifelong(
    *,
    num_tasks: Values,
    num_rounds: Values,
    num_representations: Values,
    num_hypotheses: Values,
    branchings: Values,
    representation_branchings: Values,
) -> Bound:
    """The regret (3.1) of `learners.branching_lifelong()`, on every sequence.

    It is `branching_prod` over all n K rounds, with the best representation's
    `representation_branchings`, plus K times `branching_hedge`, with the hypotheses' `branchings`
    in a task. This is Theorem 5 of Wu, Hong and Lu (2021), with this project's constants.
    """
    rounds, splits = num_rounds * num_tasks, representation_branchings
    meta = branching_prod(num_rounds=rounds, num_experts=num_representations, branchings=splits)
    task = branching_hedge(num_rounds=num_rounds, num_experts=num_hypotheses, branchings=branchings)
    return meta + num_tasks * task
