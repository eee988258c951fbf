"""Meta updates in every round under SCA, Squint for kappa < 1, and the batch setting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import jaxll
from jaxll import bounds, envs, learners
from jaxll.bounds._second_order import bernstein_root
from tests.bounds import reference

SEEDS = st.integers(0, 10**6)


def size(tasks, rounds, representations, hypotheses):
    names = ("num_tasks", "num_rounds", "num_representations", "num_hypotheses")
    return dict(zip(names, (tasks, rounds, representations, hypotheses), strict=True))


def test_every_round_oracles():
    setting = {**size(20, 1000, 2, 2), "tau": 1, "gap": 0.2}
    assert bounds.sca_every_round(**setting) == pytest.approx(553.38, abs=0.005)
    meta = bounds.sca_every_round(**setting, within_pseudo_regret=0)
    assert meta == pytest.approx(26.827, abs=5e-4)
    played = jaxll.simulate(learners.every_round(), envs.factor_n(num_rounds=1000), key=0)
    assert played.pseudo_regret[0, -1] == pytest.approx(32.69, abs=0.005)
    flat = bounds.sca_every_round(**size([10**4, 10**5], 2, 2, 1), tau=1, gap=3 / 16)
    assert flat == pytest.approx(16.676, abs=5e-4)


def every_round_risks(losses, means):
    """The risk of `every_round` on each task, from losses [K, n, G, H] and means [K, G, H]."""
    within = np.array([[reference.decreasing_hedge(g) for g in k] for k in losses.swapaxes(1, 2)])
    within = within.swapaxes(1, 2)
    online = (within * losses).sum(-1)
    meta = reference.decreasing_hedge(online.reshape(-1, online.shape[-1])).reshape(online.shape)
    return (meta[..., None] * within * means[:, None]).sum((1, 2, 3))


@given(SEEDS, st.sampled_from([1, 3]), st.sampled_from([2, 60]), st.booleans())
def test_every_round_keeps_its_bound_on_random_tasks(seed, hypotheses, rounds, is_noisy):
    rng = np.random.default_rng(seed)
    means = rng.beta(0.3, 0.3, (25, 3, hypotheses))
    means[rng.integers(12) :, 0] *= rng.uniform(0, 0.5)
    shape = (8 if is_noisy else 1, 25, rounds, 3, hypotheses)
    draws = rng.random(shape) < means[:, None] if is_noisy else np.ones(shape) * means[:, None]
    risks = np.mean([every_round_risks(1.0 * losses, means) for losses in draws], 0)
    regret = risks.cumsum() - rounds * means.min(-1).cumsum(0).min(-1)
    certificate = jaxll.certify(envs.Stochastic(means, noise="none", num_rounds=rounds))
    assert regret[-1] <= certificate.bounds["sca_every_round"].value
    for tau in np.flatnonzero(certificate.gaps > 0)[::5] + 1:
        pair = {"tau": tau, "gap": certificate.gap(tau)}
        limits = bounds.sca_every_round(**size(np.arange(1, 26), rounds, 3, hypotheses), **pair)
        assert (regret <= limits).all()


def test_squint_oracles_for_each_kappa():
    roots = bernstein_root(np.array(5000), 8, 5, np.array([1, 0.5, 0]))
    assert roots == pytest.approx([200.777, 524.379, 902.610], abs=5e-4)


@given(st.integers(1, 10**9), st.floats(1e-3, 10), st.floats(0, 1))
def test_squint_bernstein_is_the_root_or_the_worst_case(rounds, bernstein, kappa):
    mass = 8 * (0.5 + np.log1p(rounds))
    a, b = 2**0.5 + 2 * np.log(mass) ** 0.5, 5 * np.log1p(2 * mass)
    scale = bernstein * rounds ** (1 - kappa)
    closed = (a**2 * scale) ** (1 / (2 - kappa)) + 2 * b / (2 - kappa)
    root = brentq(lambda x: a * (scale * x**kappa) ** 0.5 + b - x, b, closed * (1 + 1e-9))
    found = bounds.squint_bernstein(
        num_rounds=rounds, num_experts=8, bernstein=bernstein, kappa=kappa
    )
    assert found == pytest.approx(min(root, rounds, a * rounds**0.5 + b), rel=1e-9)


def test_squint_keeps_its_bound_for_each_kappa_and_gap():
    for kappa in (0, 0.3, 0.6, 0.9):
        for gap in (0.002, 0.01, 0.04):
            env = envs.bernstein(num_experts=4, bernstein=0.1, kappa=kappa, gap=gap)
            result = jaxll.simulate(learners.Squint(), env, key=0, seeds=8, num_rounds=4000)
            limits = bounds.squint_bernstein(
                num_rounds=result.save_at, num_experts=4, bernstein=0.1, kappa=kappa
            )
            assert (result.pseudo_regret.mean(0) <= limits).all()


@pytest.mark.parametrize("bernstein", [0.5, np.full((20, 2), 0.5)])
def test_theorem_2_with_a_smaller_kappa_loses_the_fast_bias(bernstein):
    setting = {**size(20, 5000, 2, 2), "tau": 1, "gap": 0.2}
    each = bounds.squint_bernstein(num_rounds=5000, num_experts=2, bernstein=0.5, kappa=0.5)
    found = bounds.sca_lifelong(**setting, bernstein=bernstein, kappa=0.5)
    assert found == pytest.approx(bounds.sca_lifelong_meta(**setting) + 20 * each)
    online = bounds.sca_lifelong(**setting, bernstein=bernstein, kappa=0.5, meta_loss="online")
    meta = bounds.sca_single_task(num_rounds=20, num_experts=2, tau=1, gap=0.2 - each / 5000)
    assert online == pytest.approx(5000 * meta + 20 * each)


def test_a_value_above_all_the_losses_is_reported_as_vacuous():
    instance = envs.sca_lifelong(**size(60, 20, 4, 4), tau=30, gap=0.1, hypothesis_gap=0.2)
    certificate = jaxll.certify(instance)
    assert certificate.bounds["sca_lifelong"].value > 60 * 20
    (line,) = (line for line in str(certificate).splitlines() if "Theorem 2, Algorithm 5" in line)
    assert "vacuous" in line and not certificate.to_dict()["bounds"]["sca_lifelong"]["informative"]
