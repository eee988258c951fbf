import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit

from jaxll import bounds
from jaxll.bounds import _single_task
from tests.bounds import reference

SETTINGS = st.fixed_dictionaries(
    {
        "num_experts": st.integers(2, 300),
        "tau": st.integers(1, 60),
        "gap": st.floats(0.2, 1),
        "epsilon": st.floats(0, 0.09),
    }
)


def masked_drift(tau):
    switch = int(tau * 0.8 / 0.93)
    middle = (0.2 * tau - 0.07 * switch) / (tau - switch)
    lead = np.repeat([0.07, middle, 0.2], [switch, tau - switch, tau])
    return 0.5 + np.outer(lead, [-0.5, 0.5])


@pytest.mark.parametrize(
    ("tau", "true", "perturbed", "printed", "corrected"),
    [
        (10**3, 54, 13, 195, 111),
        (10**4, 546, 35, 332, 890),
        (10**5, 6566, 59, 767, 8285),
        (10**6, 69151, 60, 2141, 80902),
    ],
)
def test_masked_drift_passes_the_printed_bound_only(tau, true, perturbed, printed, corrected):
    means = masked_drift(tau)
    fed = means + np.array([0.04, -0.04])
    weights = reference.decreasing_hedge(fed)
    setting = {"num_experts": 2, "tau": tau, "gap": 0.2, "epsilon": 0.04}
    assert reference.sca_gap(means, tau) == approx(0.2)
    assert round(reference.regret(weights, means)[-1]) == true
    assert round(reference.regret(weights, fed)[-1]) == perturbed
    assert round(bounds.sca_single_task_as_printed(**setting)) == printed
    assert round(bounds.sca_single_task(num_rounds=2 * tau, **setting)) == corrected
    assert perturbed < bounds.sca_single_task_perturbed(num_rounds=2 * tau, **setting) < printed


@pytest.mark.parametrize(
    ("experts", "tau", "corrected", "printed"),
    [(2, 1000, 26.3, 136), (16, 1000, 52.7, 260), (16, 16000, 210.6, 642), (256, 1000, 74.5, 393)],
)
def test_coins_oracles(experts, tau, corrected, printed):
    setting = {"num_experts": experts, "tau": tau, "gap": 0.2}
    assert round(bounds.sca_single_task(num_rounds=tau, **setting), 1) == corrected
    assert round(bounds.sca_single_task_as_printed(**setting)) == printed


def test_flat_gap_oracles():
    setting = {"num_experts": [2, 16, 256], "gap": 0.1}
    ours = bounds.sca_single_task(num_rounds=6000, tau=1, **setting)
    assert ours.round(1).tolist() == [34.9, 65.5, 106.2]
    quoted = bounds.decreasing_hedge_gap(**setting)
    assert quoted == approx([277.7259, 360.9035, 471.8071])
    assert ((quoted / ours > 4) & (quoted / ours < 8)).all()


@given(SETTINGS, st.floats(0.5, 3), st.floats(0, 3))
def test_a_curve_equals_the_best_split_at_each_horizon(setting, scale, stretch):
    horizons = [150, 1, setting["tau"], setting["tau"] + 1, 70]
    setting = {**setting, "epsilon": setting["epsilon"] * stretch}
    experts, tau, gap, epsilon = (setting[k] for k in ("num_experts", "tau", "gap", "epsilon"))
    common = {"margin": gap - 2 * epsilon, "width": 1 + 2 * epsilon, "scale": scale}
    true = [reference.split(t, experts, tau, drift=2 * epsilon, **common) for t in horizons]
    fed = [reference.split(t, experts, tau, cost=1 + 2 * epsilon, **common) for t in horizons]
    setting |= {"num_rounds": horizons, "scale": scale}
    assert bounds.sca_single_task(**setting) == approx(true, rel=1e-12)
    assert bounds.sca_single_task_perturbed(**setting) == approx(fed, rel=1e-12)


@given(SETTINGS)
def test_the_horizon_free_form_is_above_every_horizon(setting):
    curve = bounds.sca_single_task(num_rounds=[1, 30, 1000, 50000], **setting)
    assert (np.diff(curve) >= -1e-9).all()
    assert curve[-1] <= bounds.sca_single_task_horizon_free(**setting) * (1 + 1e-12)


def test_the_horizon_free_form_by_hand():
    # D = 0.1, x = ln 160, and s = ceil(x^2 / (0.01 ln 4)) + 2 = 1861 unless tau is larger.
    expected = [
        (1 + 1.1**2) / 2 * (s * np.log(4)) ** 0.5 + 0.1 * s + (1 + np.log(160)) / (0.2 * np.log(4))
        for s in (1861, 5000)
    ]
    found = bounds.sca_single_task_horizon_free(num_experts=4, tau=[1, 5000], gap=0.2, epsilon=0.05)
    assert found == approx(expected)


def test_blocks_bound_the_exact_sum_closely_from_above(monkeypatch):
    setting = {"num_rounds": [10**4, 123457, 10**6], "num_experts": 4, "tau": 7, "gap": 0.02}
    exact = bounds.sca_single_task(**setting)
    monkeypatch.setattr(_single_task, "_EXACT_ROUNDS", 2**14)
    blocked = bounds.sca_single_task(**setting)
    assert blocked == approx(exact, rel=1e-4)
    assert blocked[0] == approx(exact[0], rel=1e-12)
    assert (blocked[1:] > exact[1:]).all()


def test_even_coarse_blocks_stay_between_the_exact_sum_and_the_worst_case(monkeypatch):
    size = {"num_rounds": range(1, 3000), "num_experts": 2}
    exact = bounds.sca_single_task(**size, tau=1, gap=0.2)
    monkeypatch.setattr(_single_task, "_EXACT_ROUNDS", 4)
    monkeypatch.setattr(_single_task, "_BLOCK_GROWTH", 0.3)
    blocked = bounds.sca_single_task(**size, tau=1, gap=0.2)
    assert (exact <= blocked + 1e-12).all()
    assert (blocked <= bounds.decreasing_hedge(**size) + 1e-12).all()


def test_a_huge_horizon_reaches_the_plateau():
    setting = {"num_experts": 4, "tau": 10**9, "gap": 1e-5}
    late, last = bounds.sca_single_task(num_rounds=[1e14, 1e15], **setting)
    assert late == approx(last)
    assert (1e9 * np.log(4)) ** 0.5 < last < bounds.sca_single_task_horizon_free(**setting)


def test_every_argument_broadcasts():
    horizons, taus, gaps = [[5], [400]], [1, 20, 1], [0.3, 0.5, 0.3]
    grid = bounds.sca_single_task(num_rounds=horizons, num_experts=3, tau=taus, gap=gaps)
    pairs = list(zip(taus, gaps, strict=True))
    assert grid == approx(np.array([[reference.split(t, 3, *p) for p in pairs] for t in (5, 400)]))


@pytest.mark.parametrize("epsilon", [0, 0.05, 0.2])
@pytest.mark.parametrize("scale", [0.5, 2, 8**0.5])
def test_the_exact_pseudo_regret_of_two_coins_is_below_the_bound(epsilon, scale):
    rounds, tau = 400, 60
    means = 0.5 + np.outer(np.repeat([0.1, 0.8, 0.3], [40, 20, rounds - tau]), [-0.5, 0.5])
    leads = np.arange(-rounds, rounds + 1)
    law, costs = (leads == 0).astype(float), []
    for t, (best, rival) in enumerate(means, 1):
        seen = leads - 2 * epsilon * (t - 1)
        costs.append((rival - best) * law @ expit(-scale * np.sqrt(np.log(2) / t) * seen))
        down, up = best * (1 - rival), rival * (1 - best)
        law = np.convolve(law, [down, 1 - down - up, up], "same")
    gap = reference.sca_gap(means, tau)
    bound = bounds.sca_single_task(
        num_rounds=range(1, rounds + 1),
        num_experts=2,
        tau=tau,
        gap=gap,
        epsilon=epsilon,
        scale=scale,
    )
    assert 0.1 < (np.cumsum(costs) / bound).max() < 1


def test_the_two_scales_in_the_thesis():
    size = {"num_rounds": 4000, "num_experts": 2}
    default, other = bounds.decreasing_hedge(**size, scale=[2, 8**0.5])
    assert default == approx((4000 * np.log(2)) ** 0.5)
    assert round(other / default, 4) == 1.0607
    losses = np.array([[0.5, 0]] + [[0, 1], [1, 0]] * 2000)[:4000]
    regrets = [reference.regret(reference.decreasing_hedge(losses, c), losses) for c in (2, 8**0.5)]
    assert [round(regret[-1], 1) for regret in regrets] == [26.0, 36.7]


@pytest.mark.parametrize(
    ("experts", "gap", "excess"), [(2, 0.1, 2.40), (10, 0.1, 3.85), (1000, 0.01, 29.1)]
)
def test_step_4_7_of_the_printed_proof_needs_twice_its_t0(experts, gap, excess):
    t0 = 2 * np.log(experts / gap) ** 2 / (gap**2 * np.log(experts))
    claimed_below_gap = experts * np.exp(
        -gap * np.sqrt(np.array([t0, 2 * t0]) * np.log(experts)) / 2
    )
    assert claimed_below_gap / gap == approx([excess, 1], rel=2e-3)


@pytest.mark.parametrize("gap", [0.02, 0.1, 0.5, 1])
def test_two_experts_with_a_gap_pay_at_most_ten_over_it(gap):
    """The paper's theorem needs three, so `decreasing_hedge_gap` rests on this sum."""
    t = np.arange(1, 2_000_000)
    rate = np.minimum(2 * np.sqrt(np.log(2) / t), gap)
    total = gap * np.exp(-(t - 1) * rate * (gap - rate / 2)).sum()
    assert total <= 10 / gap <= bounds.decreasing_hedge_gap(num_experts=2, gap=gap)
