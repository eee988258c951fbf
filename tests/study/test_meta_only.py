import numpy as np
import pytest
from scipy import stats

import jaxll
from jaxll import envs, learners
from jaxll._study.meta_only import _TaskMinima
from tests.envs.watch import outcomes

MEANS = np.random.default_rng(0).uniform(0.3, 0.6, (12, 3, 4))
MIXED = envs.Stochastic(MEANS, noise=["bernoulli", "shared", "none"], names=["a", "b", "c"])


def test_it_has_the_distribution_of_the_full_simulation():
    learner = learners.Lifelong(learners.DecreasingHedge(), learners.Hedge(0.0))
    options = {"seeds": 3000, "num_rounds": 6, "save_at": [1, 5, 12]}
    fast = jaxll.run_meta_only(learner, MIXED, key=0, **options)
    full = jaxll.run(learner, MIXED, key=1, record="meta_weights", **options)
    for field in ("meta_regret", "meta_pseudo_regret", "meta_weights"):
        ours, theirs = (np.asarray(getattr(result, field), float) for result in (fast, full))
        error = np.sqrt((ours.var(0) + theirs.var(0)) / 3000)
        assert (abs(ours.mean(0) - theirs.mean(0)) <= 4 * error + 1e-5).all()
        assert stats.ks_2samp(*(x.reshape(3000, -1)[:, -1] for x in (ours, theirs))).pvalue > 0.001
    assert fast.regret is None and fast.within_regret is None and fast.weights is None
    assert (fast.by_task, fast.save_at.tolist(), fast.names) == (True, [1, 5, 12], MIXED.names)


@pytest.mark.parametrize("rounds", [1, 30, 5000])
def test_the_table_is_the_law_of_the_minimum(rounds):
    means = np.array([[[0.31, 0.3, 0.32], [0, 0.5, 1], [1, 1, 1], [0.999, 0.998, 1]]])
    env = _TaskMinima(envs.Bernoulli(means), rounds)
    for cell, row in zip(means[0], env.row[0], strict=True):
        exact = 1 - stats.binom.sf(np.arange(rounds + 1)[:, None], rounds, cell).prod(1)
        steps = np.concatenate([np.zeros(env.first[row]), env.cumulative[row], np.ones(rounds + 1)])
        np.testing.assert_allclose(steps[: rounds + 1], exact, atol=1e-7)


def test_a_population_draws_each_task_with_its_own_risks():
    population = envs.Bernoulli([[[0.2], [0.9]], [[0.6], [0.1]]])
    seen = outcomes(_TaskMinima(envs.FreshTasks(population), 2000), num_rounds=1000)
    is_first = seen.mean[0, :, 0] < 0.4
    assert is_first.mean() == pytest.approx(0.5, abs=0.06)
    scores = (seen.loss - seen.mean) / np.sqrt(seen.mean * (1 - seen.mean) / 2000)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.08)


def test_certain_totals_are_drawn_exactly():
    env = envs.Stochastic([[[0, 1], [1, 1], [0.3, 0.4]]], noise=["bernoulli", "shared", "none"])
    seen = outcomes(_TaskMinima(env, 500), num_rounds=1)
    np.testing.assert_allclose(seen.loss[0, 0], [0, 1, 0.3], atol=1e-6)


def test_without_noise_the_result_is_exact():
    env, options = envs.Stochastic(MEANS, noise="none"), {"key": 0, "seeds": 2, "num_rounds": 6}
    final = jaxll.run_meta_only(learners.Hedge(0), env, **options).mean("meta_regret").final
    totals = 6 * MEANS.min(-1).sum(0)
    assert final.low == final.high == pytest.approx(totals.mean() - totals.min(), rel=1e-5)


def test_equal_tasks_share_their_tables():
    assert _TaskMinima(envs.lock_on(num_tasks=1000), 10**4).cumulative.shape[0] == 2


def test_named_learners_add_an_axis_and_the_result_can_be_stored(tmp_path):
    named = {"thesis": learners.algorithm5(), "uniform": learners.Hedge(0.0)}
    result = jaxll.run_meta_only(named, envs.factor_n(num_rounds=100), key=0, seeds=1)
    np.testing.assert_allclose(result.meta_regret[:, 0, -1], [118.0, 200], atol=0.05)
    experiment = result.info["experiment"]
    assert (experiment["num_rounds"], experiment["num_tasks"]) == (100, 20)
    result.save(tmp_path / "meta.npz")
    stored = jaxll.load(tmp_path / "meta.npz").select(learner="thesis")
    np.testing.assert_array_equal(stored.meta_weights, result.meta_weights[0])


@pytest.mark.parametrize(
    ("learner", "env", "message"),
    [
        (learners.Lifelong(*[learners.Hedge()] * 2, meta_loss="online"), MIXED, "meta_loss='erm'"),
        (learners.Pooled(learners.Hedge()), MIXED, "needs a meta learner"),
        (learners.Hedge(), envs.Stochastic(MEANS, noise="beta"), "binomial"),
        (learners.Hedge(), envs.Bernoulli([0.5, 0.5]), r"\[K, G, H\]"),
        (learners.Hedge(), envs.Perturbed(MIXED, 0.1), "this Perturbed"),
        (learners.Hedge(), envs.factor_n(num_tasks=5), "num_tasks is 12.*only 5"),
    ],
)
def test_what_is_not_exact_is_refused(learner, env, message):
    with pytest.raises(ValueError, match=message):
        jaxll.run_meta_only(learner, env, key=0, seeds=1, num_rounds=5, num_tasks=12)
