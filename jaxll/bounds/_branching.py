"""Wu, Hong and Lu's (2021) learners for experts that branch.

The paper gives orders. The constants are this project's (docs/theory.md), for children
that inherit their parents' losses exactly, as in `envs.Branching`.
"""

import numpy as np
from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._inputs import Bound
from jaxll.bounds._lifelong import checked_counts


def branching_hedge(
    *, num_rounds: ArrayLike, num_experts: ArrayLike, branchings: ArrayLike
) -> Bound:
    """`BranchingHedge`'s regret on every sequence: `(9 sqrt(b + 1) / 4 - 1) sqrt(T ln N)`.

    N counts the experts at the end, and b = `branchings` the rounds in which some were born. This
    is Theorem 1 of Wu, Hong and Lu (2021), with this project's constants.

    >>> branching_hedge(num_rounds=100, num_experts=4, branchings=[0, 3]).round(1).tolist()
    [14.7, 41.2]
    """
    spread = check.count("num_rounds", num_rounds) * np.log(check.count("num_experts", num_experts))
    stretches = check.count("branchings", branchings, low=0) + 1
    return check.result((9 * np.sqrt(stretches) / 4 - 1) * np.sqrt(spread))


def branching_prod(
    *,
    num_rounds: ArrayLike,
    num_experts: ArrayLike,
    branchings: ArrayLike,
    variance: ArrayLike | None = None,
) -> Bound:
    """The regret of `branching_lifelong`'s meta level to one of N experts, on every sequence.

        min over j >= 1 of  V / 2^j + 2^j (1 + ln(8 4^j (j + 1) N (N + 0.645)) + b ln N)

    b = `branchings` counts the rounds in which the expert, or the ancestor that stood for it, had
    children. V = `variance` sums the squares of the rounds' regrets to it, and is T by default.
    This is Theorem 3 and Lemma 7 of Wu, Hong and Lu (2021), with this project's constants.
    """
    rounds, experts = check.count("num_rounds", num_rounds), check.count("num_experts", num_experts)
    squares = rounds if variance is None else check.within("variance", variance, 0)
    cost = 1 + np.log(8 * experts * (experts + 0.645))
    cost = cost + check.count("branchings", branchings, low=0) * np.log(experts)
    # A rate that the run never reaches gives more than T, which bounds any regret.
    j = np.arange(1.0, np.log2(check.MAX_COUNT))
    squares = np.minimum(squares, rounds)[..., None]
    return check.result(
        (squares / 2**j + 2**j * (cost[..., None] + np.log(4**j * (j + 1)))).min(-1)
    )


def branching_lifelong(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
    branchings: ArrayLike,
    representation_branchings: ArrayLike,
) -> Bound:
    """The regret (3.1) of `learners.branching_lifelong()`, on every sequence.

    It is `branching_prod` over all n K rounds, with the best representation's
    `representation_branchings`, plus K times `branching_hedge`, with the hypotheses' `branchings`
    in a task. This is Theorem 5 of Wu, Hong and Lu (2021), with this project's constants.
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    splits = check.count("representation_branchings", representation_branchings, low=0)
    meta = branching_prod(num_rounds=rounds * tasks, num_experts=representations, branchings=splits)
    within = branching_hedge(num_rounds=rounds, num_experts=hypotheses, branchings=branchings)
    return check.result(meta + tasks * within)
