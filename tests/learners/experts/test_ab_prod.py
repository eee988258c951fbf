import numpy as np
import pytest

import jaxll
from jaxll.learners import ABProd, Exp3, FollowTheLeader, Hedge, Lifelong, Prod
from tests.learners.experts import reference

pytestmark = pytest.mark.usefixtures("x64")


def hedge_weights(losses, rate):
    weights = np.exp(-rate * (losses.cumsum(0) - losses))
    return weights / weights.sum(-1, keepdims=True)


def test_mixes_two_learners_that_each_see_their_own_sleeping_play():
    rng, prior = np.random.default_rng(0), np.full(3, 1 / 3)
    losses, awake = rng.random((60, 3)), rng.random((60, 3)) < 0.7
    awake[:, 1] = awake[0] = True
    rules = reference.fixed_share(prior, 3.0, 0), reference.follow_the_leader(prior)
    plays = [reference.play(rule, losses, awake) for rule in rules]
    learner = ABProd(Hedge(1.5), FollowTheLeader(), rate=0.4)
    played = jaxll.replay(learner, 2 * losses, awake=awake, loss_range=(0, 2))
    np.testing.assert_allclose(played.weights, reference.ab_prod(*plays, losses, 0.4), atol=1e-12)


def test_mixes_the_joint_plays_of_lifelong_learners_across_tasks():
    losses = np.random.default_rng(1).random((4, 5, 2, 3))
    erm = losses.mean(1).min(-1)

    def joint(meta_rate, within_rate):
        within = np.stack([hedge_weights(task, within_rate) for task in losses])
        return (hedge_weights(erm, meta_rate)[:, None, :, None] * within).reshape(20, 2, 3)

    rate = np.sqrt(np.log(20) / 20) / 2
    expected = reference.ab_prod(joint(9, 2), joint(1, 0.5), losses.reshape(20, 2, 3), rate)
    learner = ABProd(Lifelong(Hedge(9), Hedge(2)), Lifelong(Hedge(1), Hedge(0.5)))
    played = jaxll.replay(learner, losses)
    mixed = played.meta_weights[..., None] * played.weights
    np.testing.assert_allclose(mixed.reshape(20, 2, 3), expected, atol=1e-12)


def test_restarts_on_each_task_as_a_within_task_learner():
    losses = np.random.default_rng(2).random((2, 9, 1, 3))
    last = losses[1, :, 0]
    plays = hedge_weights(last, 4), hedge_weights(last, 0)
    expected = reference.ab_prod(*plays, last, np.sqrt(np.log(9) / 9) / 2)
    played = jaxll.replay(ABProd(Hedge(4), Hedge(0)), losses)
    np.testing.assert_allclose(played.weights[1, :, 0], expected, atol=1e-12)


def test_refuses_what_either_learner_refuses():
    with pytest.raises(ValueError, match="ABProd gives full feedback, which Exp3 cannot use"):
        jaxll.replay(ABProd(Hedge(), Exp3()), [[0, 1]])
    with pytest.raises(ValueError, match=r"Prod's rate is 0\.9"):
        jaxll.replay(ABProd(Prod(0.9), Hedge()), [[0, 1]])
    with pytest.raises(ValueError, match="got Hedge, Lifelong"):
        ABProd(Hedge(), Lifelong(Hedge(), Hedge()))
