"""The recommended lifelong learner."""

from jaxll.learners._experts.panel import Guarded
from jaxll.learners._lifelong.adaptive import adaptive_lifelong
from jaxll.learners._lifelong.algorithm5 import algorithm5
from jaxll.learners._transfer.arbiter import Arbiter
from jaxll.learners._transfer.recall import Recall
from jaxll.learners._transfer.recent import Recent


def transfer_lifelong() -> Guarded:
    """The lifelong learner that this project recommends. It needs no tuning.

        Guarded(Arbiter([Recall(), Recent(), adaptive_lifelong()]), algorithm5())

    The first adviser starts each task from the past tasks that resemble it, the second from the
    latest ones, and the third learns hypotheses afresh. On every sequence its total loss is at
    most Algorithm 5's plus 4 widths of the loss range, which must be finite, so the thesis's
    bounds on the total regret hold for it (`bounds.guarded`). Its memory does not grow with the
    number of tasks. The learner is this project's, and is measured in docs/lifelong.md.

    >>> import jaxll
    >>> jaxll.learners.transfer_lifelong().budget
    4.0
    """
    return Guarded(Arbiter([Recall(), Recent(), adaptive_lifelong()]), algorithm5())
