"""Live states of version 1 that today's `Live` would not write.

With 0.1.0 and then 0.2.0 installed, this file as a script wrote them.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxll
from jaxll.learners import AdaHedge, ImportanceWeighted

FIXTURES = Path(__file__).parent / "fixtures"
LOSSES = np.random.default_rng(0).random((6, 200))


class Biased(jaxll.Learner):
    """Hedge, whose totals also gain the context of each round."""

    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, totals, round):
        return totals, jax.nn.softmax(-totals)

    def update(self, totals, feedback):
        return totals + feedback.loss + feedback.round.context["bias"]


def test_a_pending_dict_of_context_comes_with_the_file():
    with pytest.warns(UserWarning, match="nothing to compare"):
        live = jaxll.Live.load(FIXTURES / "live-v1-context.npz", Biased())
    live.update([0, 0.5])
    assert_allclose(live.predict(), np.exp([-2, -0.5]) / np.exp([-2, -0.5]).sum(), rtol=1e-6)


def test_a_horizon_that_0_1_0_did_not_ask_for_stays_1000_also_after_a_save(tmp_path):
    learner = ImportanceWeighted(AdaHedge())
    jaxll.Live.load(FIXTURES / "live-v1-horizon.npz", learner).save(tmp_path / "again")
    live, told = (
        jaxll.Live.load(tmp_path / "again", learner),
        jaxll.Live(learner, 200, num_rounds=1000),
    )
    for loss in LOSSES[:3]:
        told.update(loss)
    for loss in LOSSES[3:]:
        assert_allclose(live.predict(), told.predict(), atol=1e-6)
        for one in (live, told):
            one.update(loss)


if __name__ == "__main__":
    if jaxll.__version__ == "0.1.0":
        live = jaxll.Live(ImportanceWeighted(AdaHedge()), 200)
        for loss in LOSSES[:3]:
            live.update(loss)
        live.save(FIXTURES / "live-v1-horizon.npz")
    else:
        assert jaxll.__version__ == "0.2.0"
        live = jaxll.Live(Biased(), 2)
        live.predict(context={"bias": np.array([2.0, 0.0])})
        live.save(FIXTURES / "live-v1-context.npz")
