"""Algorithm 5 of the thesis, "Lifelong Learning with Delayed Meta-Update"."""

from jaxll.learners._experts.hedge import DecreasingHedge
from jaxll.learners._experts.squint import Squint
from jaxll.learners._lifelong.lifelong import Lifelong


def algorithm5() -> Lifelong:
    """Algorithm 5 of the thesis: Decreasing Hedge, fed the ERM's risk once a task, over Squint.

    On task k, representation g has a weight proportional to exp(-2 sqrt(ln(G)/k) L_g). L_g adds up,
    over the earlier tasks, the mean loss of g's best hypothesis in hindsight. Within the task, a
    fresh Squint weighs each representation's hypotheses. Its bounds are Theorems 2 and 3 of the
    thesis (`bounds.sca_lifelong`, `bounds.adversarial_lifelong`), and docs/lifelong.md writes
    it out line by line.

    >>> import jaxll
    >>> played = jaxll.replay(jaxll.learners.algorithm5(), [[[[0, 1], [1, 1]]]] * 2)
    >>> round(float(played.meta_weights[1, 0]), 3)
    0.764
    """
    return Lifelong(
        meta=DecreasingHedge(scale=2.0),  # lines 1, 2 and 5 of the thesis: P, from the totals L_g
        within=Squint(),  # lines 6 and 9: M, one for each representation, restarted on each task
        meta_loss="erm",  # lines 4, 11 and 12: each task adds min_h (total loss of h)/n to L_g
        meta_update="task",  # line 5 stands outside the loop over rounds
    )
