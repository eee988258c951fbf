"""From regret on a sequence of tasks to risk on a fresh one."""

from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._inputs import Bound


def online_to_batch(
    *, pseudo_regret: ArrayLike, num_tasks: ArrayLike, num_rounds: ArrayLike
) -> Bound:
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
    rounds = check.count("num_tasks", num_tasks) * check.count("num_rounds", num_rounds)
    return check.result(check.within("pseudo_regret", pseudo_regret) / rounds)
