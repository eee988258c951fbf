"""`Stepper` inside a user's own scan, against `replay`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxll
from jaxll import learners
from jaxll.learners import AdaHedge, DecreasingHedge, Exp3, Hedge, ImportanceWeighted
from tests import thesis_reference as reference

LOSSES = np.random.default_rng(0).random((40, 3))
TASKS = np.random.default_rng(1).random((3, 5, 2, 3))


def scan_rounds(stepper, state, losses, awake=None):
    def one_round(state, row):
        state, play = stepper.play(state, awake=row[1])
        state = stepper.update(state, row[0])
        return state, (play, stepper.regret(state))

    return lax.scan(one_round, state, (losses, awake))


@pytest.mark.parametrize(
    ("learner", "sleeping"), [(DecreasingHedge(), True), (Exp3(0.3), False)], ids=repr
)
def test_a_scan_over_rounds_is_replay(learner, sleeping):
    awake = (np.minimum(0.3, LOSSES.max(1, keepdims=True)) <= LOSSES) if sleeping else None
    stepper = jaxll.Stepper(learner, 3, sleeping=sleeping)
    run = jax.jit(jax.vmap(lambda key: scan_rounds(stepper, stepper.init(key), LOSSES, awake)[1]))
    for key, plays, regret in zip((3, 4), *run(np.array([3, 4])), strict=True):
        expected = jaxll.replay(learner, LOSSES, awake=awake, key=key)
        assert_allclose(plays, expected.weights, atol=1e-5)
        assert_allclose(regret, expected.regret, atol=1e-5)


@pytest.mark.parametrize("make", [learners.algorithm5, learners.bandit_meta])
def test_a_scan_over_tasks_is_replay(make):
    stepper = jaxll.Stepper(make(), (2, 3), num_rounds=5, num_tasks=3)

    def one_task(state, losses):
        state, (plays, regret) = scan_rounds(stepper, state, losses)
        return stepper.end_task(state), (plays, regret[-1])

    _, (plays, regret) = lax.scan(one_task, stepper.init(5), TASKS)
    expected = jaxll.replay(make(), TASKS, key=5)
    assert_allclose(plays.within, expected.weights, atol=1e-5)
    assert_allclose(regret, expected.regret, atol=1e-5)


def test_a_gradient_through_a_scan(x64):
    def regret(rate):
        stepper = jaxll.Stepper(Hedge(rate), 3)
        return stepper.regret(scan_rounds(stepper, stepper.init(0), LOSSES)[0])

    low, high = (
        reference.regret(reference.hedge(LOSSES, lambda t, rate=rate: rate), LOSSES)[-1]
        for rate in (1 - 1e-6, 1 + 1e-6)
    )
    assert jax.grad(regret)(1.0) == pytest.approx((high - low) / 2e-6, rel=1e-6)


def test_a_fault_raises_outside_a_trace_and_is_nan_inside():
    stepper, losses = jaxll.Stepper(Hedge(1), 3, loss_range=(0, 1), num_rounds=3), LOSSES[:4].copy()
    _, (plays, regret) = scan_rounds(stepper, stepper.init(0), losses)
    assert np.isnan(regret).tolist() == np.isnan(plays[:, 0]).tolist() == [0, 0, 0, 1]
    losses[1, 2] = 5
    _, (plays, regret) = scan_rounds(stepper, stepper.init(0), losses)
    assert (np.isnan(regret).tolist(), np.isnan(plays[:, 0]).tolist()) == (
        [0, 1, 1, 1],
        [0, 0, 1, 1],
    )
    with pytest.raises(ValueError, match=r"a `loss` that .* \[0, 1\], in round 0"):
        stepper.update(stepper.init(0), losses[1])


def test_a_bandit_needs_only_the_loss_of_its_arm():
    stepper = jaxll.Stepper(Exp3(0.3), 3)

    def one_round(state, loss):
        state, play = stepper.play(state)
        return stepper.update(state, (stepper.chosen(state) * loss).sum()), play

    state, plays = lax.scan(one_round, stepper.init(3), LOSSES)
    assert_allclose(plays, jaxll.replay(Exp3(0.3), LOSSES, key=3).weights, atol=1e-5)
    assert np.isnan(stepper.regret(state))


@pytest.mark.parametrize("make", [jaxll.Stepper, jaxll.Live])
def test_a_horizon_that_is_read_must_be_given_even_where_it_is_clipped(make):
    with pytest.raises(ValueError, match="needs num_rounds"):
        make(ImportanceWeighted(AdaHedge()), 200)


class Loose(jaxll.Learner):
    """Starts from a plain 0, which the first update makes an array."""

    def init(self, problem, key):
        return 0

    def play(self, state, round):
        return state, jax.nn.softmax(jnp.zeros(3) - state)

    def update(self, state, feedback):
        return state + feedback.loss


def test_a_loosely_typed_state_can_be_scanned():
    stepper = jaxll.Stepper(Loose(), 3)
    _, (plays, _) = scan_rounds(stepper, stepper.init(0), LOSSES)
    assert_allclose(plays, reference.hedge(LOSSES, lambda t: 1), atol=1e-5)
