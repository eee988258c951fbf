"""Unconstrained learners."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy.special import gammaln

import jaxll
from jaxll import bounds
from jaxll.envs import LinearAdversary, LinearTable
from jaxll.learners import KT, NormalPotential, PNormBetting
from tests.learners.linear import reference
from tests.learners.linear.reference import replay_each

TABLES = reference.sequences()
RADII = np.r_[0, np.geomspace(1e-3, 1e8, 34)][:, None, None]
ROUNDS = np.arange(1, 61)


def regret_at_each_radius(plays, tables, dual=2):
    gain = np.linalg.norm(tables.cumsum(1), dual, axis=-1)
    return (plays * tables).sum(-1).cumsum(-1) + RADII * gain


def kt_potential(rounds, x):
    halves = gammaln((rounds + 1 + x) / 2) + gammaln((rounds + 1 - x) / 2)
    return np.exp(rounds * np.log(2) + halves - np.log(np.pi) - gammaln(rounds + 1))


@given(st.lists(st.sampled_from([-1.0, 1.0]), min_size=12, max_size=12))
def test_kt_wealth_is_its_potential_on_coins(coins):
    coins = np.array([[-1.0] * 12, coins])[..., None]
    for table in coins:
        plays = jaxll.replay(KT(), LinearTable(table, constrained=False)).weights
        wealth = 1 - (np.float64(plays) * table).cumsum()
        assert_allclose(
            wealth, kt_potential(np.arange(1, 13), abs(table.cumsum())), atol=1e-4, rtol=1e-5
        )


def test_kt_pinned_wealth():
    plays = jaxll.replay(KT(), LinearTable([[-1]] * 12, constrained=False)).weights
    assert_allclose(1 + np.cumsum(plays[:4, 0]), [1, 3 / 2, 5 / 2, 35 / 8], rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "rule", "bound", "floor"),
    [
        (KT, reference.kt, bounds.kt, lambda t, x, wealth: wealth * kt_potential(t, x)),
        (NormalPotential, reference.normal_potential, bounds.normal_potential, reference.potential),
    ],
)
def test_betting_matches_the_reference_and_its_bound(x64, make, rule, bound, floor):
    for wealth in (0.01, 1, 30):
        plays, _ = replay_each(make(wealth), 2 * TABLES, constrained=False, max_norm=2)
        assert_allclose(plays, [[*rule(t, wealth)] for t in TABLES], rtol=1e-8, atol=1e-12)
        won = wealth - (plays * TABLES).sum(-1).cumsum(-1)
        assert (
            won >= (1 - 1e-9) * floor(ROUNDS, np.linalg.norm(TABLES.cumsum(1), axis=-1), wealth)
        ).all()
        limit = bound(num_rounds=ROUNDS, radius=RADII, wealth=wealth)
        assert (regret_at_each_radius(plays, TABLES) <= limit).all()


@pytest.mark.parametrize("norm", [1.1, 2])
def test_p_norm_betting_matches_the_reference_and_its_bound(x64, norm):
    dual = norm / (norm - 1)
    tables = reference.sequences(dual=dual)
    plays, regret = replay_each(
        PNormBetting(0.5), 2 * tables, constrained=False, norm=norm, max_norm=2
    )
    expected = [[*reference.p_norm(table, 0.5, norm)] for table in tables]
    assert_allclose(plays, expected, rtol=1e-8, atol=1e-12)
    limit = bounds.p_norm_betting(num_rounds=ROUNDS, radius=RADII, norm=norm, wealth=0.5)
    assert (regret_at_each_radius(plays, tables, dual) <= limit).all()
    gain = np.linalg.norm(tables.cumsum(1), dual, axis=-1)
    assert_allclose(regret / 2, (plays * tables).sum(-1).cumsum(-1) + gain, atol=1e-9)


def test_the_p_norm_bound_by_hand():
    found = bounds.p_norm_betting(num_rounds=8, radius=3, norm=1.25, wealth=2)
    assert found == approx(2 + 3 * np.sqrt(8 * np.log(1 + 24 * 144)) + 3 * 8)
    with pytest.raises(ValueError, match=r"norm must be finite and in \(1, 2\]"):
        bounds.p_norm_betting(num_rounds=8, radius=3, norm=1)


def test_a_norm_near_one_finds_a_sparse_comparator_among_many_coordinates():
    losses = np.random.default_rng(0).choice([-1.0, 1.0], (600, 500))
    losses[:, 0] = np.where(np.arange(600) % 8, -1, 1)
    norm = 1 + 1 / np.log(500)
    size = np.linalg.norm(losses[0], norm / (norm - 1))
    env = LinearTable(losses, constrained=False, norm=norm, max_norm=size)
    last = np.asarray(jaxll.replay(PNormBetting(), env).weights[-1])
    assert last[0] > 1 and abs(last[1:]).sum() < 0.01 * last[0]


@pytest.mark.parametrize(
    ("make", "bound"),
    [
        (KT, bounds.kt),
        (NormalPotential, bounds.normal_potential),
        (PNormBetting, bounds.p_norm_betting),
    ],
)
class TestEach:
    def test_a_winning_streak_does_not_overflow_and_a_collapse_keeps_the_bound(self, make, bound):
        losses = np.r_[-np.ones(1000), np.ones(2000)][:, None]
        played = jaxll.replay(make(), LinearTable(losses, constrained=False))
        assert 2.0**58 < abs(played.weights).max() <= 2.0**60 * 1.001
        assert np.isfinite(played.regret).all()
        assert (played.regret <= bound(num_rounds=np.arange(1, 3001), radius=1)).all()

    def test_the_bound_holds_against_the_adversary(self, make, bound):
        env = LinearAdversary(dimension=3, strategy="aligned", constrained=False, radius=50)
        regret = jaxll.replay(make(), env, num_rounds=60).regret
        assert (regret <= bound(num_rounds=ROUNDS, radius=50)).all() and regret.max() >= 50

    def test_a_constrained_ball_and_a_wrong_norm_are_refused(self, make, bound):
        with pytest.raises(ValueError, match="needs constrained=False"):
            jaxll.replay(make(), LinearTable([[1]]))
        with pytest.raises(ValueError, match=r"norm=3|norm is 3"):
            jaxll.replay(make(), LinearTable([[1]], constrained=False, norm=3))
