import numpy as np
import pytest

import jaxll
from jaxll import envs, learners
from tests import thesis_reference as thesis
from tests.learners.lifelong import reference

pytestmark = pytest.mark.usefixtures("x64")

LOSSES = np.random.default_rng(0).random((6, 7, 4, 5))
LOSSES[:2, :, 1] *= 0.5  # the leader after two tasks
LOSSES[2:, :, 3] *= 0.1  # the leader soon afterwards
WITHIN = reference.each_task(thesis.decreasing_hedge, LOSSES)
ONLINE = (WITHIN * LOSSES).sum(-1)


def test_ewa_ll():
    played = jaxll.replay(learners.ewa_ll(), LOSSES)
    expected = thesis.hedge(ONLINE.mean(1), lambda _: 2 * np.sqrt(2 * np.log(4) / 6))
    np.testing.assert_allclose(played.meta_weights, expected, atol=1e-12)
    np.testing.assert_allclose(played.weights, WITHIN, atol=1e-12)


def test_every_round():
    played = jaxll.replay(learners.every_round(), LOSSES)
    expected = thesis.decreasing_hedge(np.concatenate(ONLINE))
    np.testing.assert_allclose(np.concatenate(played.meta_weights), expected, atol=1e-12)


def test_explore_then_commit_counts_tasks_and_never_changes_its_mind():
    learner = learners.explore_then_commit(num_explore_tasks=2)
    meta = np.asarray(jaxll.replay(learner, LOSSES, task_lengths=[7, 4, 7, 7, 7, 7]).meta_weights)
    expected = thesis.decreasing_hedge(np.concatenate(ONLINE)[:11])
    np.testing.assert_allclose(np.concatenate(meta)[:11], expected, atol=1e-12)
    assert (meta[2:] == [0, 1, 0, 0]).all()


def test_branching_lifelong():
    parents, births = [0, 0, 1, 1, 0], [0, 2, 4, 4, 5]
    elders, arrivals = [2, 0, 2, 2], [1, 3, 0, 1]
    env = envs.Branching(
        envs.Table(2 * LOSSES, loss_range=(0, 2)),
        parents=parents,
        births=births,
        representation_parents=elders,
        representation_births=arrivals,
    )
    seen = np.empty_like(LOSSES)
    for k, t, g, h in np.ndindex(seen.shape):
        living = (
            reference.stand_in(g, k, elders, arrivals),
            reference.stand_in(h, t, parents, births),
        )
        seen[k, t, g, h] = LOSSES[k, t][living]
    within = reference.each_task(
        lambda rows: reference.branching_hedge(rows, parents, births), seen
    )
    online = np.concatenate((within * seen).sum(-1))
    meta = reference.branching_prod(online, elders, 7 * np.array(arrivals)).reshape(6, 7, 4)
    played = jaxll.replay(learners.branching_lifelong(), env)
    np.testing.assert_allclose(played.weights, within, atol=1e-12)
    np.testing.assert_allclose(played.meta_weights, meta, atol=1e-12)
    np.testing.assert_allclose(played.regret, 2 * thesis.lifelong_regret(meta, within, seen)[0])


def test_without_branching_branching_hedge_is_decreasing_hedge():
    losses = LOSSES[0, :, 0]
    played = jaxll.replay(learners.BranchingHedge(), losses)
    np.testing.assert_allclose(played.weights, thesis.decreasing_hedge(losses, 1.0), atol=1e-12)


@pytest.mark.parametrize("births", [None, [0, 0, 2, 9]])
def test_branching_hedge_as_a_meta_learner_follows_the_representations(births):
    tree = {"representation_parents": [0, 0, 0, 1], "representation_births": births}
    env = envs.Branching(
        envs.Table(LOSSES[..., :4]), parents=[0] * 4, births=[0, 3, 3, 5], **tree if births else {}
    )
    learner = learners.Lifelong(learners.BranchingHedge(), learners.Hedge(1), meta_update="round")
    is_born = np.arange(6)[:, None, None] >= np.array(births or [0] * 4)
    assert ((jaxll.replay(learner, env).meta_weights > 0) == is_born).all()


def test_num_explore_tasks_is_checked():
    with pytest.raises(ValueError, match="num_explore_tasks must be between 1"):
        learners.explore_then_commit(num_explore_tasks=0)
