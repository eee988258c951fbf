"""`Delayed`, `Tuned` and `Ridge` against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxll
from jaxll import envs
from jaxll.learners import (
    DecreasingHedge,
    Delayed,
    FixedShare,
    FollowTheLeader,
    Hedge,
    Ridge,
    Squint,
    Tuned,
    algorithm5,
    tuned_fixed_share,
)

RNG = np.random.default_rng(0)
LOSSES = RNG.random((30, 3))


def softmax(logs):
    weights = np.exp(logs - logs.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def before(values):
    """The totals before each round."""
    return np.cumsum(values, axis=0) - values


@pytest.mark.parametrize(("delay", "block"), [(3, 1), (0, 4), (5, 4), (40, 2)])
def test_delayed_plays_what_the_learner_alone_played_earlier(delay, block):
    learner = DecreasingHedge() if block == 4 else Squint()  # one reads the clock
    alone = jaxll.replay(learner, LOSSES).weights
    late = jaxll.replay(Delayed(learner, delay=delay, block=block), LOSSES)
    expected = np.asarray(alone)[np.maximum(np.arange(30) // block * block - delay, 0)]
    assert_allclose(late.weights, expected, atol=1e-6)
    regret = (expected * LOSSES).sum() - LOSSES.sum(0).min()
    assert late.regret[-1] == pytest.approx(regret, abs=1e-5)


def test_delayed_counts_from_the_start_of_each_task():
    losses = RNG.random((3, 6, 2, 3))
    alone = jaxll.replay(algorithm5(), losses)
    late = jaxll.replay(Delayed(algorithm5(), block=3), losses)
    assert_allclose(late.weights, alone.weights[:, np.arange(6) // 3 * 3], atol=1e-6)
    assert_allclose(late.meta_weights[:, -1], alone.meta_weights, atol=1e-6)


def test_tuned_mixes_candidates_that_each_run_as_if_alone():
    rates = np.array([0.0, 0.5, 4.0])
    plays = softmax(-rates[:, None] * before(LOSSES)[:, None])
    trust = softmax(-2 * before((plays * LOSSES[:, None]).sum(-1)))
    played = jaxll.replay(Tuned(map(Hedge, rates), chooser=Hedge(2.0)), LOSSES)
    assert_allclose(played.weights, (trust[..., None] * plays).sum(1), atol=1e-6)


def test_tuned_fixed_share_ignores_units_and_tracks_like_the_best_setting():
    best = np.repeat([0, 1, 2, 0], 100)
    losses = 0.4 * RNG.random((400, 3)) + 0.6 * (np.arange(3) != best[:, None])
    paid = []
    for unit in (1.0, 2.0**-30):
        played = jaxll.replay(tuned_fixed_share(), losses * unit)
        paid.append((np.asarray(played.weights) * losses).sum())
    rivals = [jaxll.replay(FixedShare(rate, 0.01), losses).weights for rate in (0.5, 2.0, 8.0)]
    assert paid[0] == pytest.approx(paid[1], rel=1e-5)
    assert paid[0] < 1.02 * min((np.asarray(weights) * losses).sum() for weights in rivals)


def test_ridge_solves_its_normal_equations():
    inputs, targets = RNG.normal(size=(12, 3)), RNG.normal(size=12)
    played = jaxll.replay(Ridge(2.0), envs.RegressionTasks(inputs[None], targets[None]))
    expected = [
        np.linalg.solve(x.T @ x + 2 * np.eye(3), x.T @ targets[: len(x)] + 2 / 3)
        for x in (inputs[:t] for t in range(12))
    ]
    assert_allclose(np.reshape(played.weights, (12, 3)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Delayed(Squint(), block=0), "block"),
        (lambda: Delayed(Squint(), delay=-1), "delay"),
        (lambda: Delayed(Squint(), delay=10**7), "delay"),
        (lambda: Tuned([]), "at least one learner"),
        (lambda: Tuned(Hedge(1.0)), "must be a list"),
        (lambda: Tuned([Hedge(1.0), FollowTheLeader()]), "candidate 1 differs"),
        (lambda: Ridge(), "plays in a Predictions"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        jaxll.replay(build(), LOSSES)
