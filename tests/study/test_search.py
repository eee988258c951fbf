import numpy as np
import optax
import pytest

import jaxll
from jaxll import bounds, learners


def test_the_search_comes_near_the_bound_and_its_table_has_that_regret():
    learner, size = learners.DecreasingHedge(), {"num_rounds": 100, "num_experts": 2}
    found = jaxll.find_worst_case(learner, key=0, **size)
    assert 7.09 <= found.regret <= bounds.decreasing_hedge(**size)
    assert jaxll.replay(learner, found.losses).regret[-1] == pytest.approx(found.regret, rel=1e-5)
    assert found.history.shape == (16, 301) and found.history.max() == found.regret


def test_a_lifelong_search_with_another_optimiser_finds_the_known_worst_case():
    uniform = learners.Lifelong(learners.Hedge(0.0), learners.Hedge(0.0))
    size = {"num_tasks": 2, "num_rounds": 3, "num_representations": 2, "num_hypotheses": 2}
    found = jaxll.find_worst_case(uniform, key=0, num_steps=1, optimizer=optax.sgd(10.0), **size)
    assert found.regret == pytest.approx(6 * 3 / 4)
    assert found.losses.shape == (2, 3, 2, 2) and set(np.unique(found.losses)) == {0, 1}


def test_an_optimiser_may_ask_for_the_value():
    options = {"num_rounds": 1, "num_experts": 2, "num_steps": 20, "num_restarts": 2}
    optimizer = optax.polyak_sgd(f_min=-1)
    found = jaxll.find_worst_case(learners.Hedge(1.0), key=0, optimizer=optimizer, **options)
    assert found.regret == pytest.approx(0.5)


def test_bad_requests_are_named():
    with pytest.raises(ValueError, match="discrete draw"):
        jaxll.find_worst_case(learners.Exp3(), key=0, num_rounds=5, num_experts=2)
    with pytest.raises(ValueError, match="num_tasks is needed"):
        jaxll.find_worst_case(
            learners.algorithm5(), key=0, num_rounds=5, num_representations=2, num_hypotheses=2
        )
