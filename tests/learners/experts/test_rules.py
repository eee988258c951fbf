"""Weights against plain references. Each learner compiles once, and every case reuses it."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxll
from jaxll import learners
from tests.learners import bare
from tests.learners.experts import reference

pytestmark = pytest.mark.usefixtures("x64")

ROUNDS, EXPERTS = 112, 3
UNIFORM = np.full(EXPERTS, 1 / EXPERTS)
RATES = np.array([0.1, 0.5, 0.3])
EVERYONE = np.ones((ROUNDS, EXPERTS), bool)

# name: (the learner given a prior, its reference given that prior)
WITH_PRIOR = {
    "FollowTheLeader": (learners.FollowTheLeader, reference.follow_the_leader),
    "AdaHedge": (learners.AdaHedge, reference.ada_hedge),
    "AdaNormalHedge": (learners.AdaNormalHedge, reference.ada_normal_hedge),
    "AdaptMLProd": (learners.AdaptMLProd, reference.adapt_ml_prod),
    "OperaMLProd": (learners.OperaMLProd, reference.opera_ml_prod),
    "MLPoly": (learners.MLPoly, reference.ml_poly),
    "BOA": (learners.BOA, reference.boa),
    "GridSquint": (learners.GridSquint, lambda prior: reference.grid_squint(prior, 5)),
    "Prod": (
        lambda prior: learners.Prod(0.4, prior=prior),
        lambda prior: reference.prod(prior, 0.4),
    ),
    "MLProd": (
        lambda prior: learners.MLProd(RATES, prior=prior),
        lambda prior: reference.ml_prod(prior, RATES),
    ),
    "FixedShare": (
        lambda prior: learners.FixedShare(2.0, 0.1, prior=prior),
        lambda prior: reference.fixed_share(prior, 2.0, 0.1),
    ),
    "ConjugateSquint": (
        functools.partial(learners.ConjugateSquint, linear=-1.5, quadratic=0.25),
        lambda prior: reference.conjugate_squint(prior, -1.5, 0.25),
    ),
}
WITHOUT_PRIOR = {
    "FlipFlop": (lambda prior: learners.FlipFlop(), reference.flip_flop),
    "NormalHedge": (lambda prior: learners.NormalHedge(), reference.normal_hedge),
}
RULES = WITH_PRIOR | WITHOUT_PRIOR


def random_losses(seed):
    return np.random.default_rng(seed).random((ROUNDS, EXPERTS))


def weights_of(learner, losses, awake=EVERYONE, loss_range=(0, 1)):
    return np.asarray(jaxll.replay(learner, losses, awake=awake, loss_range=loss_range).weights)


def assert_follows(name, losses, prior=UNIFORM, awake=EVERYONE):
    make, rule = RULES[name]
    expected = reference.play(rule(prior), losses, awake)
    np.testing.assert_allclose(weights_of(make(prior), losses, awake), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**31), sleep=st.sampled_from([0.0, 0.3]))
def test_follows_its_rule_with_sleepers_and_a_prior(name, seed, sleep):
    rng = np.random.default_rng(seed)
    awake = rng.random((ROUNDS, EXPERTS)) >= sleep
    awake[np.arange(ROUNDS), rng.integers(EXPERTS, size=ROUNDS)] = True
    awake[0] = True
    prior = rng.dirichlet([2] * EXPERTS) if name in WITH_PRIOR else UNIFORM
    assert_follows(name, random_losses(seed), prior, awake)


@pytest.mark.parametrize("name", RULES)
def test_follows_its_rule_when_the_best_expert_becomes_the_worst(name):
    assert_follows(name, np.repeat([[0, 1, 0.875], [1, 0, 0.375]], [40, 72], axis=0))


@pytest.mark.parametrize("name", RULES)
def test_follows_its_rule_with_sleepers_from_the_start(name):
    awake = (np.arange(ROUNDS)[:, None] + np.arange(EXPERTS)) % 4 > 0
    assert_follows(name, random_losses(1), awake=awake)


@pytest.mark.parametrize("name", WITH_PRIOR)
def test_a_best_expert_of_prior_zero_is_never_played(name):
    losses, prior = random_losses(2) * [0, 1, 1], np.array([0, 0.3, 0.7])
    assert_follows(name, losses, prior)
    assert not weights_of(RULES[name][0](prior), losses)[:, 0].any()


@pytest.mark.parametrize("name", WITH_PRIOR)
def test_survives_a_round_with_only_a_prior_of_zero_awake(name):
    awake = EVERYONE.copy()
    awake[5] = [True, False, False]
    losses, learner = random_losses(3), RULES[name][0]([0, 0.3, 0.7])
    weights = weights_of(learner, losses, awake)
    losses[5] = 0.5
    assert weights[5].tolist() == [1, 0, 0]
    np.testing.assert_allclose(weights[6:], weights_of(learner, losses)[6:], atol=1e-9)


@pytest.mark.parametrize("name", sorted(WITH_PRIOR.keys() - {"MLProd"}))
def test_identical_experts_keep_the_prior(name):
    prior, losses = np.array([0.1, 0.2, 0.7]), random_losses(4)[:, :1] * np.ones(EXPERTS)
    np.testing.assert_allclose(weights_of(RULES[name][0](prior), losses), prior * EVERYONE, 1e-9)


@pytest.mark.parametrize("name", ["FollowTheLeader", "AdaHedge", "FlipFlop"])
def test_ties_on_binary_losses_are_exact(name):
    for seed in range(5):
        assert_follows(name, random_losses(seed).round())


@pytest.mark.parametrize("name", ["AdaHedge", "FlipFlop"])
def test_the_gap_counts_experts_whose_weight_underflowed(name):
    losses = np.concatenate([np.tile([0, 1e-5, 2e-5], (100, 1)), random_losses(5)[100:]])
    losses[:2] = [[0, 1e-9, 3e-9], [4e-9, 0, 1e-9]]
    assert_follows(name, losses)


def test_flip_flop_changes_mode_both_ways():
    losses = np.tile([[0, 1, 1], [1, 0, 1]], (ROUNDS // 2, 1)) * 1.0
    losses[0], modes = [0, 0.5, 1], []
    reference.play(reference.flip_flop(UNIFORM, modes), losses)
    assert np.count_nonzero(np.diff(modes)) > 6
    assert_follows("FlipFlop", losses)


def test_tied_rounds_do_not_change_flip_flops_mode():
    losses, learner = random_losses(6), learners.FlipFlop()
    delayed = np.concatenate([random_losses(7)[:12, :1] * np.ones(EXPERTS), losses[:-12]])
    expected = weights_of(learner, losses)[:-12]
    np.testing.assert_allclose(weights_of(learner, delayed)[12:], expected, atol=1e-12)


def test_opera_ml_prod_caps_its_rates_on_large_losses():
    losses = 5 * random_losses(9)
    weights = weights_of(learners.OperaMLProd(UNIFORM), losses, loss_range=(0, 5))
    expected = reference.play(reference.opera_ml_prod(UNIFORM), losses)
    np.testing.assert_allclose(weights, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("learner", "rule", "unit"),
    [(learners.Prod(), reference.prod, 3), (learners.MLProd(), reference.ml_prod, 4)],
)
def test_default_rates_are_tuned_to_the_horizon_and_the_range(learner, rule, unit):
    losses = 4 * random_losses(10) - 3
    expected = reference.play(rule(UNIFORM, np.sqrt(np.log(EXPERTS) / ROUNDS) / unit), losses)
    weights = jaxll.replay(learner, losses, loss_range=(-3, 1)).weights
    np.testing.assert_allclose(weights, expected, atol=1e-9)


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_fixed_share_at_the_ends_of_its_range(share):
    losses = random_losses(11)
    expected = reference.play(reference.fixed_share(UNIFORM, 2.0, share), losses)
    weights = weights_of(learners.FixedShare(2.0, share, prior=UNIFORM), losses)
    np.testing.assert_allclose(weights, expected, atol=1e-9)


def test_fixed_share_revives_a_weight_that_underflowed():
    losses = np.repeat([[0, 1, 1], [1, 0, 1]], ROUNDS // 2, axis=0)
    switched = ROUNDS // 2 + 1
    shared = weights_of(learners.FixedShare(1000.0, 0.3, prior=UNIFORM), losses)
    np.testing.assert_allclose(shared[[1, switched]], [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]])
    # Without sharing it is Hedge, whose leader changes only when the totals cross.
    losses[10:] = [1, 0, 1]
    unshared = weights_of(learners.FixedShare(1000.0, 0.0, prior=UNIFORM), losses)
    np.testing.assert_allclose(unshared[19:22, 0], [1, 0.5, 0], atol=1e-9)


def test_gradients_match_finite_differences():
    """AdaHedge's gap and the conjugate weight are piecewise, so a derivative could be wrong."""
    losses, direction = random_losses(12), random_losses(13) - 0.5
    for name in ("AdaHedge", "ConjugateSquint"):
        make, rule = RULES[name]

        def loss_of(table, make=make):
            return (bare.weights(make(UNIFORM), table) * table).sum()

        ends = [losses + step * direction for step in (1e-6, -1e-6)]
        above, below = ((reference.play(rule(UNIFORM), table) * table).sum() for table in ends)
        _, slope = jax.jit(lambda table: jax.jvp(loss_of, (table,), (direction,)))(losses)
        assert slope == pytest.approx((above - below) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("name", ["MLPoly", "FlipFlop"])
def test_float32_gradients_stay_moderate_on_ties(name):
    regret = functools.partial(bare.regret, RULES[name][0](UNIFORM))
    losses = random_losses(0)[:12].round()
    with jax.enable_x64(False):
        gradients = jax.jit(jax.vmap(jax.grad(regret)))(np.stack([losses, 0 * losses + 0.5]))
    assert abs(np.asarray(gradients)).max() < 100


PEERS = {
    "port_adahedge": learners.AdaHedge(UNIFORM),
    "sktime_normalhedge": learners.NormalHedge(),
    "opera_boa": learners.BOA(UNIFORM),
    "opera_mlpol": learners.MLPoly(UNIFORM),
    "opera_mlpol_sleeping": learners.MLPoly(UNIFORM),
    "opera_mlprod": learners.OperaMLProd(UNIFORM),
    "opera_fs_eta5_alpha0.05": learners.FixedShare(5.0, 0.05, prior=UNIFORM),
    "opera_ewa_eta5_sleeping": learners.Hedge(5.0),
}


@pytest.mark.parametrize("file", PEERS)
def test_matches_other_tools_on_electricity_load(shared, file):
    def read(name):
        return np.loadtxt(shared / "peers/electric" / f"{name}.csv", delimiter=",", skiprows=1)

    awake = read("awake") if file.endswith("sleeping") else EVERYONE
    np.testing.assert_allclose(weights_of(PEERS[file], read("losses"), awake), read(file), 0, 1e-9)
