"""Bandits with priors, on Gaussian losses, on tasks and delayed, against plain float64 loops."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq
from scipy.special import softmax

import jaxll
from jaxll import bounds, envs
from jaxll._core.sums import Sum
from jaxll.learners import (
    KLUCB,
    UCB,
    AdaHedge,
    BanditLifelong,
    DecreasingHedge,
    Delayed,
    Exp3,
    Hedge,
    ImportanceWeighted,
    LearnedPrior,
    ThompsonSampling,
    TsallisINF,
)
from tests.learners.bandit.test_stochastic import lower_limit

LOW, WIDTH, ROUNDS = -1.0, 4.0, 120
UNIT = np.random.default_rng(0).random((ROUNDS, 3)) * [0.6, 1, 1]
UNIFORM, PRIOR = np.full(3, 1 / 3), np.array([0.1, 0.3, 0.6])
CHOSEN = {"chosen": lambda step: step.chosen.astype(float)}
ALL = [Exp3(), TsallisINF(), UCB(), KLUCB(), ThompsonSampling(), ImportanceWeighted(AdaHedge())]


def name_of(learner):
    return type(learner).__name__


def play(learner, unit=UNIT, loss_range=(LOW, LOW + WIDTH)):
    """The weights, and the arms that the engine drew."""
    played = jaxll.replay(learner, LOW + WIDTH * unit, loss_range=loss_range, record=CHOSEN)
    return np.asarray(played.weights), np.asarray(played.metrics["chosen"])


def before(values):
    return values.cumsum(0) - values


def mirror_step(totals, rate, prior):
    behind = prior**-0.5 + rate * totals / 2
    behind -= behind.min()
    return (behind + brentq(lambda z: ((behind + z) ** -2).sum() - 1, 1, 2, xtol=1e-15)) ** -2


@pytest.mark.parametrize(("reduced", "prior"), [(True, None), (True, PRIOR), (False, PRIOR)])
def test_tsallis_inf_with_reduced_variance_or_a_prior(x64, reduced, prior):
    weights, chosen = play(TsallisINF(reduced_variance=reduced, prior=prior))
    totals, centred = np.zeros(3), 0
    for t, loss in enumerate(UNIT):
        rate = (4 if reduced else 2) / np.sqrt(t + 1)
        expected = mirror_step(totals, rate, UNIFORM if prior is None else prior)
        assert_allclose(weights[t], expected, atol=1e-11)
        baseline = reduced * (expected >= rate**2) / 2
        totals += chosen[t] * (loss - baseline) / expected + baseline
        centred += baseline.any()
    assert centred > ROUNDS / 2 or not reduced


def ucb_index(mean, count, t, prior, unit=1.0):
    return mean - unit * np.sqrt(2 * np.log(np.maximum(3 * prior * t, 1)) / count)


def kl_index(mean, count, t, prior):
    return np.vectorize(lower_limit)(mean, np.log(np.maximum(3 * prior * (t + 1), 2)) / count)


@pytest.mark.parametrize(
    ("learner", "index"),
    [
        (UCB(prior=PRIOR), lambda *seen: ucb_index(*seen, PRIOR)),
        (UCB(noise_std=1.5), lambda *seen: ucb_index(*seen, UNIFORM, 1.5 / WIDTH)),
        (KLUCB(prior=PRIOR), lambda *seen: kl_index(*seen, PRIOR)),
    ],
)
def test_index_policies_with_a_prior_or_gaussian_noise(x64, learner, index):
    bounded = learner.needs_bounded_losses
    weights, chosen = play(learner, loss_range=(LOW, LOW + WIDTH if bounded else np.inf))
    counts, totals = before(chosen), before(chosen * UNIT)
    assert (counts[3] == 1).all()
    expected = [index(totals[t] / counts[t], counts[t], t).argmin() for t in range(3, ROUNDS)]
    assert_allclose(weights[3:], np.eye(3)[expected])
    assert counts[-1].min() > 2


def frequencies(learner, rows, loss_range=(0, 1)):
    env = envs.Table(rows, loss_range=loss_range)
    return np.mean(jaxll.simulate(learner, env, key=0, seeds=20_000, record="weights").weights, 0)


def test_thompson_samplings_first_arm_is_a_draw_from_its_prior():
    assert_allclose(frequencies(ThompsonSampling(prior=PRIOR), [[0, 0, 0]])[0], PRIOR, atol=0.012)


@pytest.mark.parametrize("prior", [None, np.array([0.2, 0.8])])
def test_gaussian_thompson_sampling_draws_from_the_posterior(prior):
    losses, std = np.array([-3.0, -2.0]), 2.0
    played = frequencies(ThompsonSampling(noise_std=std, prior=prior), [losses] * 4, (-9, np.inf))
    grid, draws = np.linspace(-20, 20, 8001), np.ones(2) if prior is None else 2 * prior

    def first_wins(counts):
        above = stats.norm.sf(grid[:, None], losses, std / np.sqrt(counts)) ** draws
        return -np.diff(above[:, 0]) @ (above[1:, 1] + above[:-1, 1]) / 2

    third = first_wins([1, 1])
    fourth = third * first_wins([2, 1]) + (1 - third) * first_wins([1, 2])
    assert_allclose(played[:, 0], [0.5, 0.5, third, fourth], atol=0.012)


@pytest.mark.parametrize("make", [TsallisINF, UCB, KLUCB, ThompsonSampling])
def test_an_arm_of_prior_zero_is_never_played(make):
    assert not play(make(prior=[0, 0.5, 0.5]))[0][:, 0].any()


def test_gaussian_losses_have_their_law():
    env, record = envs.Gaussian([-5, 7], noise_std=3), {"seen": lambda step: step.outcome.loss}
    played = jaxll.simulate(Hedge(0), env, key=0, seeds=500, num_rounds=20, record=record)
    noise = (np.asarray(played.metrics["seen"], float) - [-5, 7]) / 3
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(noise.reshape(500, -1).T) - np.eye(40)).max() < 0.2
    assert_allclose(played.pseudo_regret[:, -1], 120)


@pytest.mark.parametrize("make", [UCB, ThompsonSampling])
def test_gaussian_bandits_have_the_regret_of_a_numpy_simulation(make):
    rng, means, seeds, rounds = np.random.default_rng(0), np.array([10, 12, 14]), 1000, 300
    counts, totals = np.ones((seeds, 3)), rng.normal(means, 3, (seeds, 3))
    for t in range(3, rounds):
        reach = np.sqrt(2 * np.log(t)) if make is UCB else rng.normal(size=counts.shape)
        drawn = np.eye(3)[(totals / counts - 3 * reach / np.sqrt(counts)).argmin(1)]
        counts, totals = counts + drawn, totals + drawn * rng.normal(means, 3, counts.shape)
    env, options = envs.Gaussian(means, noise_std=3), {"key": 0, "num_rounds": rounds}
    regret = jaxll.simulate(make(noise_std=3), env, seeds=seeds, **options).pseudo_regret[:, -1]
    assert stats.ks_2samp(np.round(regret), counts @ (means - 10)).pvalue > 0.01
    asymptote = bounds.lai_robbins(num_rounds=rounds, means=means, noise_std=3)
    assert asymptote == pytest.approx(18 * 0.75 * np.log(rounds))
    with pytest.raises(ValueError, match="give it noise_std"):
        jaxll.simulate(make(), env, **options)


@pytest.mark.parametrize(("delay", "block"), [(3, 1), (5, 4)])
def test_a_delayed_bandit_learns_from_the_arms_that_were_drawn(x64, delay, block):
    weights, chosen = play(Delayed(Exp3(), delay=delay, block=block))
    known = np.maximum(np.arange(ROUNDS) // block * block - delay, 0)
    rate = np.sqrt(np.log(3) / (3 * (known + 1)))[:, None]
    assert_allclose(weights, softmax(-rate * before(chosen * UNIT / weights)[known], 1), atol=1e-12)


@pytest.mark.parametrize("learner", ALL, ids=name_of)
def test_no_delay_changes_no_bandit(x64, learner):
    assert_allclose(play(Delayed(learner))[0], play(learner)[0], atol=1e-12)


def test_thompson_sampling_draws_afresh_within_a_block():
    assert play(Delayed(ThompsonSampling(), block=ROUNDS))[1].sum(0).min() > ROUNDS / 5


def test_the_waiting_states_are_not_settled_and_a_huge_delay_is_refused():
    problem = jaxll.Problem(space=jaxll.Simplex(3), num_rounds=5)
    state = Delayed(AdaHedge(), delay=9).init(problem, jax.random.key(0))
    nodes = jax.tree.leaves(state.waiting, is_leaf=lambda node: isinstance(node, Sum))
    assert not any(isinstance(node, Sum) for node in nodes)
    with pytest.raises(ValueError, match="80 GB for each seed"):
        jaxll.replay(Delayed(Hedge(1), delay=99_999), np.zeros((2, 100_000)))


def test_a_bandit_on_tasks_starts_each_from_the_arms_that_it_drew_most(x64):
    losses = np.tile([1, 0.9, 0.8], (4, 40, 1, 1))
    losses[np.arange(4), :, 0, [2, 2, 0, 2]] = 0
    played = jaxll.replay(LearnedPrior(UCB(0.5)), losses)
    wins = UNIFORM.copy()
    for weights, table in zip(np.asarray(played.weights)[:, :, 0], losses[:, :, 0], strict=True):
        counts, prior = np.ones(3), wins / wins.sum()
        for t in range(3, 40):
            index = ucb_index(table[0], counts, t, prior, 0.5)
            assert_allclose(weights[t], np.eye(3)[index.argmin()])
            counts[index.argmin()] += 1
        wins[counts.argmax()] += 1
    first = jaxll.replay(LearnedPrior(Exp3(1.0)), losses).weights[:, 0, 0] * np.c_[1:5]
    assert_allclose(first - UNIFORM, [[0, 0, 0], [0, 0, 1], [0, 0, 2], [1, 0, 2]], atol=1e-12)


@pytest.mark.parametrize("learner", ALL, ids=name_of)
def test_every_bandit_runs_on_tasks_and_gains_from_a_learned_prior(learner):
    means = np.tile([0.6, 0.6, 0.2, 0.6], (12, 1, 1))
    options = {"key": 0, "seeds": 16, "num_rounds": 60}

    def on_tasks(one):
        return jaxll.simulate(one, envs.Bandit(envs.Bernoulli(means)), **options).pseudo_regret

    single = jaxll.simulate(learner, envs.Bernoulli(means[0, 0]), **options | {"seeds": 200})
    alone = 12 * single.pseudo_regret[:, -1].mean()
    assert on_tasks(LearnedPrior(learner))[:, -1].mean() < 0.85 * alone
    # One wrapper restarts any bandit on each task, so one that draws and one that does not will do.
    if isinstance(learner, Exp3 | ThompsonSampling):
        assert_allclose(on_tasks(learner)[:, -1].mean(), alone, rtol=0.12)


def test_a_bandit_among_representations_is_sent_to_bandit_lifelong():
    with pytest.raises(ValueError, match=r"BanditLifelong\(meta, UCB\)"):
        jaxll.replay(UCB(), np.zeros((2, 2, 2, 2)))


def test_the_bound_for_both_worlds_by_hand():
    size = {"num_tasks": 10**8, "num_rounds": 10, "num_representations": 4, "num_hypotheses": 2}

    def meta(**options):
        return (bounds.tsallis_lifelong(**size, within_regret=1, **options) - 10**8) / 10

    log = np.log(10**8)
    steady = (12 * (log + 3) + 1) / 0.2
    assert meta() == meta(task_gap=0.1) == pytest.approx(80_001)
    assert meta(reduced_variance=True) == pytest.approx(40_016 + 40 * log)
    assert meta(task_gap=0.3, first_task=11) == pytest.approx(steady + 12 + 4 * log + 11)
    late = 2 * np.sqrt(steady * 12_000) + 4 * log + 11
    assert meta(task_gap=0.3, first_task=10_001) == pytest.approx(late)
    reduced = (3 * (log + 3) + 1) / 0.2 + 112 * log + 35
    assert meta(task_gap=0.3, reduced_variance=True) == pytest.approx(reduced)


@pytest.mark.parametrize("first_task", [1, 300])
def test_tsallis_inf_over_representations_keeps_its_bound(first_task):
    tasks, means = 50_000, np.tile([[0.1], [0.9]], (50_000, 1, 1))
    means[: first_task - 1] = 1 - means[: first_task - 1]
    saves = np.array([100, 1000, tasks])
    options = {"key": 0, "seeds": 8, "num_rounds": 2, "save_at": saves}
    size = {"num_tasks": saves, "num_rounds": 2, "num_representations": 2, "num_hypotheses": 1}
    bound = bounds.tsallis_lifelong(**size, task_gap=0.8, first_task=first_task)
    assert bound[-1] < bounds.tsallis_lifelong(**size)[-1] / 2
    learner = BanditLifelong(TsallisINF(), DecreasingHedge())
    regret = jaxll.simulate(learner, envs.Bernoulli(means), **options).pseudo_regret
    assert (regret.mean(0) <= bound).all()
