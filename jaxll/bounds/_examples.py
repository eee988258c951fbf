"""The guarantee of the lifelong classifier."""

from numpy.typing import ArrayLike

from jaxll.bounds._inputs import Bound
from jaxll.bounds._lifelong import every_round

_BUDGET = 4  # that of `learners.Guarded`


def lifelong_classifier(
    *,
    num_tasks: ArrayLike,
    num_rounds: ArrayLike,
    num_representations: ArrayLike,
    num_hypotheses: ArrayLike = 3,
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
    return _BUDGET + every_round(
        num_tasks=num_tasks,
        num_rounds=num_rounds,
        num_representations=num_representations,
        num_hypotheses=num_hypotheses,
    )
