"""The worst case of the adaptive lifelong learner."""

from numpy.typing import ArrayLike

from jaxll.bounds import _inputs as check
from jaxll.bounds._inputs import Bound
from jaxll.bounds._leader import ada_hedge_worst_case
from jaxll.bounds._lifelong import checked_counts


def adaptive_lifelong(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike,
) -> Bound:
    """The regret (3.1) of `learners.adaptive_lifelong()`: `A(nK, G) + K A(n, H) + 2 A(nK, 3)`.

    `A` is `ada_hedge_worst_case`. It holds on every sequence, adaptive adversaries included, and
    for tasks of at most n rounds. Derived in this project; the proof is in docs/theory.md.

    >>> size = dict(num_rounds=100, num_representations=4, num_hypotheses=4)
    >>> round(adaptive_lifelong(num_tasks=10, **size))
    271
    """
    tasks, rounds, representations, hypotheses = checked_counts(
        num_tasks, num_rounds, num_representations, num_hypotheses
    )
    meta = ada_hedge_worst_case(num_rounds=rounds * tasks, num_experts=representations)
    within = tasks * ada_hedge_worst_case(num_rounds=rounds, num_experts=hypotheses)
    arbiter = ada_hedge_worst_case(num_rounds=rounds * tasks, num_experts=3)
    return check.result(meta + within + 2 * arbiter)
