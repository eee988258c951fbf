import numpy as np
import pytest

import jaxll
from jaxll import bounds, envs, learners
from tests.bounds import reference


def excess(*arguments, **options):
    return np.asarray(jaxll.transfer_risk(*arguments, key=0, **options).metrics["excess_risk"])


@pytest.mark.thorough
def test_identical_tasks_meet_the_batch_bound_with_equality():
    env, learner = envs.factor_n(num_rounds=100), learners.algorithm5()
    risk = excess(learner, env, env, seeds=1, training_tasks=range(20), num_test_tasks=2).mean()
    regret = jaxll.simulate(learner, env, key=0).pseudo_regret[0, -1]
    assert risk == pytest.approx(0.09998, abs=1e-5)
    limit = bounds.online_to_batch(pseudo_regret=regret, num_tasks=20, num_rounds=100)
    assert risk == pytest.approx(limit, rel=1e-5)


@pytest.mark.thorough
def test_random_populations_keep_the_batch_bound():
    learner, size = learners.algorithm5(), {"seeds": 256, "num_rounds": 5}
    for seed in range(3):
        means = np.random.default_rng(seed).beta(0.5, 0.5, (3, 3, 2))
        population = envs.Bernoulli(means)
        drawn = envs.FreshTasks(population)
        risks = excess(learner, drawn, population, training_tasks=range(3), **size).mean(1)
        regret = jaxll.simulate(learner, drawn, key=1, **size).pseudo_regret[:, -1]
        limits = bounds.online_to_batch(pseudo_regret=regret, num_tasks=3, num_rounds=5)
        assert risks.mean() <= limits.mean() + 3 * np.hypot(risks.std(), limits.std()) / 16


def test_each_test_task_starts_from_the_trained_weights_and_the_clock_goes_on():
    losses = np.random.default_rng(0).random((8, 4, 3, 1))
    train, test = losses[:5], losses[5:]
    weights = reference.decreasing_hedge(losses[:6, ..., 0].mean(1))
    risks = test.mean((0, 1, 3))
    rivals = {"5": learners.algorithm5(), "alone": learners.Alone(learners.algorithm5())}
    result = jaxll.transfer_risk(rivals, envs.Table(train), envs.Table(test), key=0, seeds=1)
    assert result.save_at.tolist() == [0, 1, 2, 4, 5]
    expected = [weights[result.save_at] @ risks, np.full(5, risks.mean())] - risks.min()
    np.testing.assert_allclose(result.mean("excess_risk").value, expected, atol=1e-6)


def test_rows_of_unequal_tasks_that_are_longer_in_the_test():
    train = envs.RegressionTasks(np.ones((3, 1)), [2, 2, 6], list("aab"))
    test = envs.RegressionTasks(np.ones((4, 1)), [1, 1, 1, 5], list("cccd"))
    # The default step moves a weight on a constant input to the last target.
    pooled = learners.Pooled(learners.FixedDictionary())
    expected = [((last - 1) ** 2 + (last - 5) ** 2) / 4 for last in (0, 2, 6)]
    mean = jaxll.transfer_risk(pooled, train, test, key=0, seeds=2).mean("excess_risk")
    np.testing.assert_allclose([mean.low, mean.high], [expected] * 2, atol=1e-5)  # nothing is drawn
    with pytest.raises(ValueError, match="train has one task"):
        excess(pooled, envs.RegressionTasks([[[1]]], [[1]]), test)


SHORT = envs.factor_n(num_tasks=3, num_rounds=5)


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (envs.LinearTasks(), {}, "train has the space"),
        (SHORT, {"training_tasks": [0, 4]}, "in train: .* has only 3"),
        (SHORT, {"training_tasks": [2, 2]}, "must increase"),
        (envs.factor_n(), {}, "in test: num_rounds is needed"),
    ],
)
def test_refusals(test, options, message):
    with pytest.raises(ValueError, match=message):
        excess(learners.algorithm5(), SHORT, test, **options)
