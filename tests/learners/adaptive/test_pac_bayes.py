"""Two-level Hedge and multi-scale Prod."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy.special import logsumexp

import jaxll
from jaxll import bounds
from jaxll.learners import MultiScaleProd, TwoLevelHedge
from jaxll.learners._adaptive import pac_bayes
from jaxll.learners._linear import newton
from tests.learners import bare
from tests.learners.adaptive import reference
from tests.learners.adaptive.reference import Spiteful, replay_each

ROUNDS = 120
TABLES = reference.sequences(ROUNDS, 5)
PRIOR, UNIFORM = np.array([0.01, 0.09, 0.2, 0.3, 0.4]), np.full(5, 0.2)
MIXES = [*np.eye(5), PRIOR, *np.random.default_rng(1).dirichlet([0.3] * 5, 4)]
PINNED = [[1, 0], [-1, 1], [0, 1]]


def test_two_level_pinned_weights(x64):
    played = jaxll.replay(TwoLevelHedge([0.9, 0.1]), [*PINNED, [0, 0]], loss_range=(-1, 1))
    assert played.weights[:, 0] == approx(
        np.array([0.9, 0.8217121125, 0.9445884310, 0.9691710990]), abs=1e-10
    )


def test_prod_pinned_weights(x64):
    played = jaxll.replay(MultiScaleProd(), PINNED + [[0, 0]] * 13, loss_range=(-1, 1))
    assert played.weights[:4, 0] == approx(
        np.array([0.5, 0.3525561970, 0.5905837803, 0.7236615487]), abs=1e-10
    )


@pytest.mark.parametrize("prior", [UNIFORM, PRIOR])
def test_two_level_matches_the_reference_and_its_bounds(prior):
    weights, regret = replay_each(TwoLevelHedge(prior), TABLES)
    expected = [reference.two_level(table, prior) for table in TABLES]
    assert_allclose(weights, expected, atol=1e-5)
    size = {"num_rounds": ROUNDS, "num_experts": 5, "prior": prior}
    for mix in MIXES:
        assert (regret @ mix).max() <= bounds.two_level_hedge(**size, comparator=mix)
    for quantile in (0.05, 0.3, 0.9):
        best = bounds.quantile_comparator(losses=TABLES, quantile=quantile, prior=prior)
        limit = bounds.quantile(num_rounds=ROUNDS, quantile=quantile)
        assert (regret[:, -1] * best).sum(-1).max() <= limit
    moved, _ = replay_each(TwoLevelHedge(prior), 3 * TABLES + 5, loss_range=(2, 8))
    assert_allclose(moved, weights, atol=1e-5)


def test_the_quantile_comparator_cuts_the_last_expert():
    losses = [[[3, 1, 2, 9, 0]], [[0, 1, 2, 3, 4]]]
    found = bounds.quantile_comparator(losses=losses, quantile=0.5, prior=PRIOR)
    assert_allclose(found, [[0, 0.18, 0.02, 0, 0.8], [0.02, 0.18, 0.4, 0.4, 0]], atol=1e-12)


def test_prod_matches_the_reference_and_its_bounds():
    weights, regret = replay_each(MultiScaleProd(PRIOR), TABLES)
    for case in (0, 4):
        assert_allclose(weights[case], reference.prod(TABLES[case], PRIOR, 1), atol=1e-5)
    for mix in MIXES:
        assert (regret @ mix <= bounds.pac_bayes(losses=TABLES, comparator=mix, prior=PRIOR)).all()


def test_prod_has_the_small_loss_bound_and_follows_the_range():
    losses = TABLES.clip(0)
    weights, regret = replay_each(MultiScaleProd(PRIOR), losses, loss_range=(0, 1))
    assert (regret.max(-1) <= bounds.small_loss(losses=losses, prior=PRIOR)).all()
    wider, _ = replay_each(MultiScaleProd(PRIOR), 4 * losses, loss_range=(-4, 4))
    assert_allclose(wider, weights, atol=1e-6)
    lopsided, _ = replay_each(MultiScaleProd(PRIOR), losses, loss_range=(-2, 1))
    assert_allclose(lopsided[0], reference.prod(losses[0], PRIOR, 2), atol=1e-5)


def test_prod_clips_hints_to_the_range_and_gains_from_good_ones():
    hints = 1.1 * np.roll(TABLES, 1, axis=1)
    weights, regret = replay_each(MultiScaleProd(PRIOR), TABLES, hints)
    assert_allclose(
        weights[1], reference.prod(TABLES[1], PRIOR, 2, hints[1].clip(-1, 1)), atol=1e-5
    )
    for mix in MIXES:
        limit = bounds.pac_bayes(
            losses=TABLES, hints=hints, max_deviation=2.2, comparator=mix, prior=PRIOR
        )
        assert (regret @ mix <= limit).all()
    _, foreseen = replay_each(MultiScaleProd(PRIOR), TABLES, TABLES)
    assert foreseen[1, -1].max() < regret[1, -1].max() / 5


@given(st.integers(0, 10**6), st.integers(0, 19))
def test_prod_with_unequal_scales_and_hints_keeps_its_raw_bound(seed, span):
    rng = np.random.default_rng(seed)
    scale, prior = 2 ** rng.uniform(0, span, 5), rng.dirichlet([1] * 5)
    hints = rng.uniform(-1, 1, TABLES[0].shape) * scale.min()
    losses = TABLES[seed % 8] * scale * 0.999 + hints
    learner = MultiScaleProd(prior, max_deviation=scale)
    weights = jaxll.replay(learner, losses, hints=hints, loss_range=(-np.inf, np.inf)).weights
    regret = ((np.float64(weights) * losses).sum(-1, keepdims=True) - losses).cumsum(0)
    options = {"losses": losses, "hints": hints, "max_deviation": scale, "prior": prior}
    for mix in MIXES:
        assert (regret @ mix <= bounds.multi_scale_prod(**options, comparator=mix)).all()


def test_prod_normalises_across_scales_that_span_2_to_the_19():
    scale = 2.0 ** np.array([0, 3, 9, 14, 19])
    losses, hints = TABLES[1] * scale / 2, TABLES[0] * scale / 2
    learner = MultiScaleProd(PRIOR, max_deviation=scale)
    played = jaxll.replay(learner, losses, hints=hints, loss_range=(-np.inf, np.inf))
    with np.errstate(divide="ignore"):
        expected = reference.prod(losses, PRIOR, scale, hints)
    assert_allclose(played.weights, expected, atol=1e-4)


def test_the_raw_bound_holds_for_all_comparators_on_every_short_sequence(x64):
    rows = list(itertools.product([-1.0, 0.0, 1.0], repeat=2))
    tables = np.array(list(itertools.product(rows, repeat=5)))
    _, regret = replay_each(MultiScaleProd(), tables)
    rates, shares = np.array([0.5, 0.25]), np.array([0.8, 0.2])
    offset, variance = (shares / rates).sum(), (tables**2).cumsum(1)
    for rate, share in zip(rates, shares, strict=True):
        potential = np.exp(rate * (regret - offset) - rate**2 * variance).mean(-1)
        assert potential.max() <= 1 / (np.e * share)


def test_prod_stays_near_an_expert_that_never_loses():
    losses = np.stack([np.zeros(1000), (-1.0) ** np.arange(1, 1001)], 1)
    weights = jaxll.replay(MultiScaleProd(), losses, loss_range=(-1, 1)).weights
    assert (weights * losses).sum() == approx(1.31, abs=0.005)


@pytest.mark.parametrize("learner", [TwoLevelHedge(PRIOR), MultiScaleProd(PRIOR)])
def test_the_bounds_hold_against_an_adversary(learner):
    weights = np.asarray(jaxll.replay(learner, Spiteful(), num_rounds=ROUNDS).weights)
    losses = Spiteful.losses(weights)
    regret = ((weights * losses).sum(-1, keepdims=True) - losses).cumsum(0)
    assert regret[-1].max() > np.sqrt(ROUNDS) / 2
    for mix in MIXES:
        options = {"comparator": mix, "prior": PRIOR}
        if isinstance(learner, MultiScaleProd):
            limit = bounds.pac_bayes(losses=losses, **options)
        else:
            limit = bounds.two_level_hedge(num_rounds=ROUNDS, num_experts=5, **options)
        assert (regret @ mix <= limit).all()


def test_failure_at_the_cap_is_nan_not_a_wrong_total(monkeypatch):
    rates = jnp.asarray(2.0 ** -np.arange(1, 20, 6))[None]
    logs = jnp.log(jnp.asarray([[1.2, 0.2, 0.3, 0.6]]))
    mu = jax.jit(lambda: pac_bayes.multiplier(logs, rates))()
    assert logsumexp(np.float64(logs + rates * mu)) == approx(0, abs=1e-6)
    monkeypatch.setattr(newton, "MAX_STEPS", 2)
    assert np.isnan(jax.jit(lambda: pac_bayes.multiplier(logs, rates))())


def test_a_loss_beyond_the_scale_is_an_error_not_a_wrong_number():
    losses = np.zeros_like(TABLES[0])
    losses[7, 2] = -1.1
    learner = MultiScaleProd(PRIOR, max_deviation=np.ones(5))
    with pytest.raises(ValueError, match=r"MultiScaleProd\.play gave .* in round 8 "):
        jaxll.replay(learner, losses, hints=0 * losses, loss_range=(-np.inf, np.inf))


def test_the_gradient_passes_through_the_normalisation(x64):
    losses, push = 0.9 * TABLES[0, :17], TABLES[1, :17]

    def total(step):
        moved = losses + step * push
        return (bare.weights(MultiScaleProd(PRIOR), moved, (-1.0, 1.0)) * losses).sum()

    ahead, behind = (reference.prod(losses + step * push, PRIOR, 1) for step in (1e-5, -1e-5))
    slope = jax.jit(jax.grad(total))(0.0)
    assert slope == approx(((ahead - behind) * losses).sum() / 2e-5, rel=1e-6)


@pytest.mark.parametrize("make", [TwoLevelHedge, MultiScaleProd])
def test_an_expert_of_prior_zero_is_never_played(make):
    prior = np.array([0, 0.1, 0.2, 0.3, 0.4])
    weights, _ = replay_each(make(prior), TABLES)
    rest = TABLES[2, :, 1:], prior[1:]
    expected = reference.two_level(*rest) if make is TwoLevelHedge else reference.prod(*rest, 1)
    assert (weights[..., 0] == 0).all()
    assert_allclose(weights[2, :, 1:], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        ([1, 0], {}, "max_deviation must be positive"),
        ([1, -1], {}, r"max_deviation\[1\] is -1"),
        ([1, 1, 1], {}, "max_deviation has 3 entries, but there are 2"),
        (1, {"awake": [[1, 0]]}, "leave max_deviation out"),
        (None, {"loss_range": (0, np.inf)}, "finite loss_range"),
    ],
)
def test_refusals(scale, options, message):
    with pytest.raises(ValueError, match=message):
        jaxll.replay(MultiScaleProd(max_deviation=scale), [[0, 1]], **options)
