import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxll
from jaxll import envs
from jaxll.learners import (
    BanditLifelong,
    DecreasingHedge,
    Exp3,
    SkippingLifelong,
    bandit_meta,
)
from jaxll.learners._lifelong.slots import draw_slots
from tests import thesis_reference as thesis
from tests.learners.lifelong import reference

LOSSES = np.random.default_rng(0).random((8, 6, 4, 3))
LOSSES[:2, :, 1] *= 0.2
LOSSES[2:, :, 3] *= 0.1
WITHIN = reference.each_task(thesis.decreasing_hedge, LOSSES)
META = thesis.decreasing_hedge(LOSSES.mean(1).min(-1))
KEYS = 4000
_draw = jax.jit(jax.vmap(lambda weights, uniform: draw_slots(weights, uniform, 3), (None, 0)))


def many_runs(learner, env):
    keys = jax.random.split(jax.random.key(0), KEYS)
    return jax.tree.map(np.asarray, jax.vmap(lambda key: jaxll.replay(learner, env, key=key))(keys))


def assert_only_the_active_run(meta, within, played=True):
    expected = np.where(meta[:, None, :, None] > 0, WITHIN, 1 / 3)
    np.testing.assert_allclose(within, expected * played, atol=1e-5)


def skipping(**options):
    return SkippingLifelong(DecreasingHedge(), DecreasingHedge(), **options)


class Marked(jaxll.Learner):
    """Calls `lgamma`, which nothing else does, so its work shows in the compiled program."""

    def init(self, problem, key):
        return jax.numpy.ones(problem.num_experts) / problem.num_experts

    def play(self, state, round):
        return state, state

    def update(self, state, feedback):
        return jax.nn.softmax(jax.lax.lgamma(1 + feedback.loss))


@pytest.mark.parametrize(
    ("learner", "shape"),
    [
        (BanditLifelong(Exp3(), Marked()), "f32[1,3]"),
        (SkippingLifelong(DecreasingHedge(), Marked(), num_active=2), "f32[1,2,3]"),
    ],
)
def test_skipped_learners_are_not_computed(learner, shape):
    """The axis of length 1 is that of the seed."""
    program = str(jax.make_jaxpr(lambda: jaxll.replay(learner, LOSSES, backend="plain"))())
    lines = [line for line in program.splitlines() if "= lgamma" in line]
    assert lines
    assert all(shape in line for line in lines)


def test_heaviest_slots_hold_the_full_learners_weights_and_let_the_skipped_return():
    played = jaxll.replay(skipping(num_active=2, select="heaviest"), LOSSES)
    kept = META * ((-META).argsort(-1, kind="stable").argsort(-1) < 2)
    np.testing.assert_allclose(played.meta_weights, kept / kept.sum(-1, keepdims=True), atol=1e-5)
    assert played.meta_weights[2, 3] == 0
    assert played.meta_weights[-1].argmax() == 3
    assert_only_the_active_run(played.meta_weights, played.weights)


def test_drawn_slots_play_the_full_learners_weights_on_average():
    runs = many_runs(skipping(num_active=2), LOSSES)
    np.testing.assert_allclose(runs.meta_weights.mean(0), META, atol=4 * 0.25 / KEYS**0.5)
    assert abs(runs.meta_weights - META).max() <= 0.5
    assert abs(np.corrcoef(runs.meta_weights[:, :2, 0].T)[0, 1]) < 0.07
    assert_only_the_active_run(runs.meta_weights[0], runs.weights[0])


@given(st.lists(st.sampled_from([0, 1e-9, 0.1, 1]), min_size=5, max_size=5).filter(any))
def test_slots_are_unbiased_and_never_weightless(values):
    weights = np.array(values) / sum(values)
    slots = np.asarray(_draw(weights, np.linspace(0, 1 - 2**-24, 1001)))
    assert (weights[slots] > 0).all()
    np.testing.assert_allclose(np.bincount(slots.ravel(), minlength=5) / 3003, weights, atol=2e-3)


def test_the_bandit_draws_from_exp3_on_the_mean_online_losses():
    lengths = np.array([6, 3, 6, 2, 6, 6, 6, 6])
    played = (np.arange(6) < lengths[:, None])[..., None, None]
    runs = many_runs(bandit_meta(), envs.Table(LOSSES, task_lengths=lengths))
    assert_only_the_active_run(runs.meta_weights[0], runs.weights[0], played)
    estimates = np.zeros((KEYS, 4))
    for k, online in enumerate((WITHIN * LOSSES * played).sum((1, 3)) / 6):
        weights = np.exp(-np.sqrt(np.log(4) / (4 * (k + 1))) * estimates)
        weights /= weights.sum(-1, keepdims=True)
        surprise = runs.meta_weights[:, k] - weights
        # The draw must be unbiased whatever came before, so also where a weight is high or low.
        for witness in (1, np.sign(weights - weights.mean(0))):
            assert abs((witness * surprise).mean(0)).max() < 4 * 0.45 / KEYS**0.5
        estimates += runs.meta_weights[:, k] * online / weights


def test_a_bandit_at_both_levels_learns_from_one_loss_a_round():
    means = np.full((150, 2, 2), 0.9)
    means[:, 1, 0] = 0.1
    played = jaxll.replay(bandit_meta(Exp3()), envs.Bandit(envs.Bernoulli(means)), num_rounds=60)
    is_best = np.asarray(played.meta_weights[:, 1]) == 1
    assert is_best[75:].mean() > 0.9
    assert np.asarray(played.weights)[is_best, -1, 1, 0].mean() > 0.9
    np.testing.assert_allclose(played.weights[:, 0], 0.5)


ADAPTIVE = envs.Adversary("punish_leader", num_representations=2, num_hypotheses=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BanditLifelong(DecreasingHedge(), Exp3()), "bandit feedback.*DecreasingHedge"),
        (lambda: skipping(select="top"), "select must be one of"),
        (
            lambda: jaxll.replay(skipping(num_active=5), LOSSES),
            "num_active must be between 1 and 4",
        ),
        (lambda: jaxll.replay(skipping(), LOSSES, awake=LOSSES > 0.01), "sleeping"),
        (lambda: jaxll.replay(skipping(), ADAPTIVE, num_rounds=2, num_tasks=2), "oblivious"),
        (lambda: jaxll.replay(bandit_meta(), ADAPTIVE, num_rounds=2, num_tasks=2), "oblivious"),
        (lambda: jaxll.replay(bandit_meta(), envs.Bandit(envs.Table(LOSSES))), "needs full"),
        (lambda: jaxll.replay(SkippingLifelong(Exp3(), Exp3()), LOSSES), "Exp3 cannot use"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
