import dataclasses

import numpy as np
import pytest
from scipy import special, stats

import jaxll
from jaxll import envs, learners
from tests.envs.watch import outcomes

RNG = np.random.default_rng(0)
LOSSES = RNG.random((3, 4, 2, 5))
COINS = envs.Bernoulli([0.5, 0.3, 0.6])


def errors(env, **horizon):
    seen = outcomes(env, **horizon)
    return seen.shown - seen.loss


@pytest.mark.parametrize("shape", [(), (2, 1), (4, 1, 5), (3, 1, 2, 5), (1, 4, 1, 1)])
def test_an_array_broadcasts_against_the_losses(shape):
    error = RNG.uniform(-0.1, 0.1, shape)
    env = envs.Perturbed(envs.Table(LOSSES), error)
    seen = outcomes(env, num_tasks=3, num_rounds=4)
    np.testing.assert_allclose(seen.shown, LOSSES + error, atol=1e-6)
    np.testing.assert_allclose(seen.loss, LOSSES, atol=1e-6)
    assert env.shown_range == (-abs(error).max(), 1 + abs(error).max())
    assert (env.loss_range, env.loss_scale) == ((0, 1), 1)


def test_the_learner_sees_perturbed_losses_and_both_regrets_are_reported():
    losses, error = RNG.random((30, 3)), RNG.uniform(-0.3, 0.3, (30, 3))
    env = envs.Perturbed(envs.Table(losses), error)
    result = jaxll.simulate(learners.Hedge(2.0), env, key=0)
    shown = losses + error
    weights = special.softmax(-2 * (shown.cumsum(0) - shown), axis=1)
    for regret, table in ((result.regret, losses), (result.perturbed_regret, shown)):
        expected = (weights * table).sum(1).cumsum() - table.cumsum(0).min(1)
        np.testing.assert_allclose(regret[0], expected, atol=1e-5)


def test_random_rules_are_independent_of_the_losses_and_of_each_other():
    noisy = envs.Stochastic([0.5, 0.5], noise="uniform")
    inner = envs.Perturbed(noisy, "uniform", epsilon=0.1)
    outer = envs.Perturbed(inner, "sign", epsilon=0.3)
    plain, once, twice = (outcomes(env, num_rounds=3000) for env in (noisy, inner, outer))
    np.testing.assert_array_equal(twice.loss, plain.loss)
    uniform, sign = (once.shown - once.loss)[0], (twice.shown - once.shown)[0]
    assert stats.kstest(uniform.ravel(), stats.uniform(-0.1, 0.2).cdf).pvalue > 0.001
    np.testing.assert_allclose(abs(sign), 0.3, atol=1e-6)
    assert abs(sign.mean()) < 0.02
    assert abs(np.triu(np.corrcoef(np.hstack([plain.loss[0], uniform, sign]).T), 1)).max() < 0.07
    assert outer.shown_range == pytest.approx((-0.4, 1.4))


@pytest.mark.parametrize(
    ("env", "signs"),
    [
        (COINS, [-1, 1, -1]),
        (envs.FreshTasks(envs.Bernoulli([[[0], [0.1]], [[1], [0]]])), [[-1], [1]]),
        (envs.Table([[0, 0.1], [0, 0.1], [1, 0]]), [1, -1]),
        (envs.Bernoulli([[[0, 1], [0.1, 0.1]], [[1, 1], [0, 0]]]), [[1, 1], [-1, -1]]),
        (envs.Table([[[[0, 1], [0.4, 0.4]], [[1, 0], [0.4, 0.4]]]]), [[-1, -1], [1, 1]]),
    ],
)
def test_the_worst_sign_is_against_the_best_of_the_run(env, signs):
    error = errors(envs.Perturbed(env, "worst", epsilon=0.25), num_rounds=2)
    np.testing.assert_allclose(error[0, 1], 0.25 * np.array(signs), atol=1e-6)


def test_a_function_sees_the_play_and_is_held_to_epsilon():
    env = envs.Perturbed(COINS, lambda round, play, loss: play - 0.25, epsilon=0.2)
    error = errors(env, num_rounds=2, play=np.array([0.7, 0.3, 0]))
    np.testing.assert_allclose(error[0, 0], [0.2, 0.05, -0.2], atol=1e-6)
    assert not env.oblivious and envs.Perturbed(COINS, "sign", epsilon=0.2).oblivious
    assert dataclasses.replace(env, epsilon=0.5).shown_range == (-0.5, 1.5)


def test_an_array_of_rounds_sets_and_limits_the_horizon():
    env = envs.Perturbed(COINS, np.zeros((10, 3)))
    assert env.num_rounds == 10
    with pytest.raises(ValueError, match="num_rounds is 1000, but perturbation has only 10"):
        jaxll.simulate(learners.Hedge(), env, key=0, num_rounds=1000)


@pytest.mark.parametrize(
    ("env", "perturbation", "epsilon", "message"),
    [
        (COINS, [0.1, 0.1], None, r"\[T, M\] = \[any, 3\]"),
        (envs.Table(LOSSES), np.zeros((3, 2, 5)), None, r"\[3, 4, 2, 5\]"),
        (COINS, [0, np.nan, 0], None, r"perturbation\[1\] is nan"),
        (COINS, [0, 0, 0.3], 0.1, r"perturbation\[2\].*\[-0.1, 0.1\]"),
        (COINS, "sign", None, "epsilon"),
        (COINS, "normal", 0.1, "'uniform', 'sign', 'worst'"),
        (envs.Adversary("coins", num_experts=2), "worst", 0.1, "give an array or a function"),
        (envs.Branching(envs.Table([[0, 1]]), parents=[0, 0], births=[0, 1]), "worst", 0, "Branch"),
    ],
)
def test_bad_perturbations_are_named(env, perturbation, epsilon, message):
    with pytest.raises(ValueError, match=message):
        envs.Perturbed(env, perturbation, epsilon=epsilon)


def test_bandit_refuses_full_information_and_changes_nothing_else():
    with pytest.raises(ValueError, match="needs full feedback"):
        jaxll.simulate(learners.Hedge(), envs.Bandit(COINS), key=0, num_rounds=5)
    table = envs.Table(LOSSES[0, :, 0])
    wrapped, plain = (jaxll.replay(learners.Exp3(), env) for env in (envs.Bandit(table), table))
    np.testing.assert_array_equal(wrapped.weights, plain.weights)


def test_fresh_tasks_are_whole_tasks_drawn_uniformly_for_each_seed():
    env = envs.FreshTasks(envs.Table(LOSSES))
    orders = []
    for seed in (0, 1):
        losses = outcomes(env, num_tasks=600, num_rounds=4, seed=seed).loss
        order = abs(losses[:, None] - LOSSES).sum((2, 3, 4)).argmin(1)
        np.testing.assert_allclose(losses, LOSSES[order], atol=1e-6)
        assert stats.chisquare(np.bincount(order, minlength=3)).pvalue > 0.001
        orders.append(order)
    assert (orders[0] == orders[1]).mean() < 0.42


def test_a_task_drawn_twice_has_new_noise():
    env = envs.FreshTasks(envs.Stochastic([[[0.3]], [[0.7]]], noise="uniform"))
    seen = outcomes(env, num_tasks=30, num_rounds=1)
    assert len(np.unique(seen.mean)) == 2 and len(np.unique(seen.loss)) == 30
    assert abs(seen.loss - seen.mean).max() <= 0.05


def test_fresh_tasks_need_a_population():
    with pytest.raises(ValueError, match="K independent, equally long tasks"):
        envs.FreshTasks(COINS)
