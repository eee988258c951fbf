"""UCB, KL-UCB and Thompson sampling against plain float64 loops, exact values and their bounds."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import brentq
from scipy.special import rel_entr

import jaxll
from jaxll import bounds, envs
from jaxll.learners import KLUCB, UCB, ThompsonSampling
from jaxll.learners._bandit.stochastic import gamma, log_lower_limit

LOW, WIDTH, ROUNDS = -1.0, 4.0, 300
UNIT = np.random.default_rng(0).random((ROUNDS, 4)) * [0.6, 1, 1, 0.7]


def lower_limit(mean, level):
    def excess(log_q):
        return mean * (np.log(mean) - log_q) + rel_entr(1 - mean, -np.expm1(log_q)) - level

    return brentq(excess, np.log(mean) - (level + 1) / mean, np.log(mean) - 1e-15, xtol=1e-15)


def ucb_index(losses, t, scale=1.0):
    return np.mean(losses) - scale * np.sqrt(2 * np.log(t) / len(losses))


def kl_index(losses, t, log_log=0.0):
    t += 1  # Garivier and Cappé count the round under way, and UCB1 does not
    return lower_limit(np.mean(losses), (np.log(t) + log_log * np.log(np.log(t))) / len(losses))


@pytest.mark.parametrize(
    ("learner", "index"),
    [
        (UCB(), ucb_index),
        (UCB(0.3), functools.partial(ucb_index, scale=0.3)),
        (KLUCB(), kl_index),
        (KLUCB(log_log=3), functools.partial(kl_index, log_log=3)),
    ],
)
def test_index_policies_follow_their_rules(x64, learner, index):
    played = jaxll.replay(learner, LOW + WIDTH * UNIT, loss_range=(LOW, LOW + WIDTH))
    weights, seen = np.asarray(played.weights), [[] for _ in UNIT[0]]
    for t, loss in enumerate(UNIT):
        indices = np.array([index(arm, t) if all(seen) else len(arm) for arm in seen])
        is_least = indices == indices.min()
        assert_allclose(weights[t], is_least / is_least.sum(), err_msg=f"round {t}")
        # Among untried arms, the one drawn is the one that loses its weight.
        drawn = (weights[t] - (weights[t + 1] if is_least.sum() > 1 else 0)).argmax()
        seen[drawn].append(loss[drawn])
    assert min(map(len, seen)) > 2


@pytest.mark.parametrize(("double", "tolerance"), [(False, 2e-6), (True, 1e-11)])
def test_the_kl_limit_is_solved_for_every_mean_and_level(double, tolerance):
    ends = np.geomspace(1e-6, 0.5, 12)
    grid = np.meshgrid([*ends, *(1 - ends), 1.0], np.geomspace(1e-7, 40, 20))
    mean, level = np.float32(grid).reshape(2, -1).astype(float)
    with jax.enable_x64(double):
        solved = jax.jit(log_lower_limit)(mean, level)
    assert_allclose(solved, list(map(lower_limit, mean, level)), tolerance, tolerance)


def test_gamma_draws_follow_the_gamma_distribution():
    shapes = np.float32([1, 1.5, 2, 7, 300, 1e6])
    draw = jax.jit(lambda shapes: gamma(shapes, jaxll.Round.from_key(jax.random.key(0))))
    for shape, draws in zip(shapes, draw(shapes[:, None].repeat(100_000, 1)), strict=True):
        assert stats.kstest(np.asarray(draws, float), "gamma", args=(float(shape),)).pvalue > 0.01


def exact_pulls_of_the_second_arm(means, rounds):
    """Thompson sampling's chance of playing arm 1 in each round, over all its histories."""
    grid, states, chances = (np.arange(2000) + 0.5) / 2000, {(0, 0, 0, 0): 1.0}, []
    for _ in range(rounds):
        later, chance = {}, 0.0
        for state, mass in states.items():
            first, second = (stats.beta(*np.add(part, 1)) for part in (state[:2], state[2:]))
            share = (second.pdf(grid) * first.sf(grid)).mean()
            chance += mass * share
            outcomes = np.c_[[1 - share, share]] * np.c_[means, 1 - means]
            for step, weight in zip(np.eye(4, dtype=int), outcomes.ravel(), strict=True):
                key = tuple(state + step)
                later[key] = later.get(key, 0) + mass * weight
        states = later
        chances.append(chance)
    return np.cumsum(chances)


def test_thompson_sampling_plays_each_arm_with_its_posterior_probability():
    """Steady losses become coins, so the exact law is that of Bernoulli arms."""
    means, rounds = np.array([0.2, 0.7]), 6
    env = envs.Table(np.tile(LOW + WIDTH * means, (rounds, 1)), loss_range=(LOW, LOW + WIDTH))
    regret = jaxll.simulate(ThompsonSampling(), env, key=0, seeds=20_000).regret
    pulls = np.asarray(regret) / (WIDTH * 0.5)
    error = pulls.mean(0) - exact_pulls_of_the_second_arm(means, rounds)
    assert (abs(error) < 4 * stats.sem(pulls)).all()


@pytest.mark.thorough
def test_pseudo_regrets_are_logarithmic_and_in_the_known_order():
    means, rounds = [0.1, 0.3, 0.5], np.array([500, 2000])
    options = {"key": 0, "seeds": 16, "num_rounds": 2000, "save_at": rounds}
    ucb, kl_ucb, thompson = (
        np.asarray(jaxll.simulate(one, envs.Bernoulli(means), **options).pseudo_regret).mean(0)
        for one in (UCB(), KLUCB(), ThompsonSampling())
    )
    assert (ucb <= bounds.ucb(num_rounds=rounds, means=means)).all()
    asymptote = bounds.lai_robbins(num_rounds=rounds, means=means)
    for regret in (kl_ucb, thompson):
        assert (regret < ucb / 2).all()
        assert_allclose(regret, asymptote, rtol=0.5)


def test_the_bounds_by_hand():
    means = [0.25, 0.5, 0.25, 1.0]
    expected = 8 * np.log(100) * (4 + 4 / 3) + 1 + np.pi**2 / 3
    assert bounds.ucb(num_rounds=100, means=means) == pytest.approx(expected)
    expected = np.log(100) * (0.25 / (np.log(4 / 3) / 2) + 0.75 / np.log(4))
    assert bounds.lai_robbins(num_rounds=100, means=means) == pytest.approx(expected)
    assert bounds.ucb(num_rounds=100, means=[0.5]) == 0
    assert bounds.lai_robbins(num_rounds=100, means=[0, 0.5]) == 0
