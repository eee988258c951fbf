"""The claims of the figures, on their quick data."""

import functools
import math

import numpy as np
import pytest

from jaxll._reproduce.adaptive import easy_and_hard
from jaxll._reproduce.figure import Figure
from jaxll._reproduce.output import measure

RATIO = "largest regret / bound in any run"


@functools.cache
def figure(name):
    return measure(name, quick=True)


def curve(panel, start=""):
    return next(one for caption, one in panel.curves.items() if caption.startswith(start)).value


def number(name, start):
    numbers = figure(name).numbers
    return float(np.asarray(next(one for what, one in numbers.items() if what.startswith(start))))


@pytest.mark.parametrize(
    ("name", "position", "printed", "theory"),
    [
        ("plateau-vs-gap", 1, "slope", -1),
        ("regret-vs-tau", 0, "coins", 0.5),
        ("meta-vs-rounds", 0, "noiseless: slope", 1),
        ("meta-vs-rounds", 1, "noisy", 1),
        ("masked-drift", 0, "slope", 1),
        ("minimax-value", 2, "slope", 0.5),
    ],
)
@pytest.mark.thorough
def test_slopes_match_the_theory_and_the_bound_holds(name, position, printed, theory):
    panel = figure(name).panels[position]
    fitted = np.polyfit(np.log(panel.x), np.log(curve(panel)), 1)[0]
    assert fitted == pytest.approx(theory, abs=0.1)
    assert number(name, printed) == pytest.approx(fitted, abs=1e-6)
    assert (curve(panel) < next(iter(panel.bounds.values()))).all()


def test_the_plateaus_have_been_reached():
    over_time = figure("plateau-vs-gap").panels[0]
    for regret in over_time.curves.values():
        assert regret.value[-1] == pytest.approx(regret.value[-3], rel=0.01)


@pytest.mark.thorough
def test_meta_regret_levels_off_in_tasks():
    for panel in figure("meta-vs-tasks").panels:
        regret = dict(zip(panel.x, curve(panel), strict=True))
        assert regret[10_000] > 2 * regret[200]
        assert regret[10_000] == pytest.approx(regret[5000], rel=0.01)
        (caption,) = (name for name in panel.bounds if name.startswith("Theorem 2, corrected"))
        assert (curve(panel) < panel.bounds[caption]).all()


@pytest.mark.thorough
def test_the_plateau_is_linear_in_the_log_of_the_experts():
    (panel,) = figure("plateau-vs-experts").panels
    assert np.exp(panel.x) == pytest.approx([2, 8, 32])
    assert curve(panel)[-1] > 1.5 * curve(panel)[0]
    assert curve(panel) == pytest.approx(panel.bounds["least-squares line"], rel=0.1)
    assert (curve(panel) < panel.bounds["Corollary 1"]).all()


def test_masked_drift_gives_the_documented_table():
    (panel,) = figure("masked-drift").panels
    assert panel.x[::2].tolist() == [10**3, 10**4, 10**5]
    assert curve(panel, "true")[::2] == pytest.approx([54, 546, 6566], abs=0.6)
    assert curve(panel, "perturbed")[::2] == pytest.approx([13, 35, 59], abs=0.6)
    starts = ("regret at", "bound as printed", "corrected")
    assert [round(number("masked-drift", start)) for start in starts] == [6566, 767, 8285]


def test_the_factor_n_gives_the_documented_row():
    weights = [
        1 / (1 + math.exp(2 * math.sqrt(math.log(2) / (k + 1)) * 0.2 * k)) for k in range(20)
    ]
    by_hand = 10_000 * 0.2 * sum(weights)
    assert number("meta-vs-rounds", "noiseless: meta") == pytest.approx(by_hand, rel=1e-5)
    assert round(number("meta-vs-rounds", "the printed")) == 191


def test_perturbations_cost_in_proportion_to_tau():
    masked, steady = figure("regret-vs-epsilon").panels
    assert 1 < np.polyfit(masked.x * 10_000, curve(masked), 1)[0] < 2
    assert (curve(masked) > 10 * curve(steady)).all()
    for panel in (masked, steady):
        assert (curve(panel) < panel.bounds["corrected bound"]).all()


def test_squint_levels_off_below_decreasing_hedge():
    (panel,) = figure("within-vs-rounds").panels
    squint = curve(panel, "Squint")
    assert squint[-1] < 1.3 * squint[panel.x == 1000] < curve(panel, "Decreasing")[-1] / 3
    assert (squint < panel.bounds["Squint's bound"]).all()


def test_alternation_costs_a_root_or_a_constant_share():
    (panel,) = figure("adversarial-meta").panels
    assert number("adversarial-meta", "Algorithm 5") == pytest.approx(0.5, abs=0.1)
    # Following the leader loses 1/2 and then 1, where either representation loses 1 in all.
    assert curve(panel, "Follow") == pytest.approx(20 * panel.x / 4)
    assert (curve(panel, "Algorithm 5") < panel.bounds["Theorem 3's meta term"]).all()


@pytest.mark.thorough
def test_lock_on_happens_where_the_bias_exceeds_the_gap():
    weights, _, grid = figure("lock-on").panels
    assert curve(weights, "ERM")[-1] == pytest.approx(0.21, abs=0.03)
    assert curve(weights, "online")[-1] == pytest.approx(0.93, abs=0.01)
    (biases,) = grid.bounds.values()
    assert biases == pytest.approx([0.1505, 0.022], abs=5e-4)
    for caption, weight in grid.curves.items():
        assert ((weight.value < 0.5) == (biases > float(caption.removeprefix("Δ = ")))).all()


@pytest.mark.thorough
def test_on_digits_the_running_gaps_turn_positive_at_tau():
    regret, weights, gaps = figure("digits").panels
    nearest = np.min([one.value for name, one in gaps.curves.items() if name != "pca"], axis=0)
    assert gaps.x[nearest <= 0].max() + 1 == number("digits", "tau") == 35
    assert max(weights.curves, key=lambda name: weights.curves[name].value[-1]) == "pca"
    assert (
        curve(regret)[-1] > number("digits", "Algorithm 5: pseudo") == pytest.approx(2197, abs=20)
    )


@pytest.mark.parametrize(
    ("name", "learner", "unadaptive"),
    [
        ("pac-bayes", "two-level", None),
        ("second-order", "multi-scale", "Decreasing"),
        ("small-loss", "multi-scale", "Decreasing"),
        ("predictable", "with the hint", "without"),
        ("fixed-versus-best", "fixed", "Decreasing"),
        ("minimax-value", "minimax, B = sqrt", "minimax, B = 0"),
        ("model-selection", "model", None),
        ("unconstrained", "KT", None),
        ("p-norm", "p-norm", None),
        ("spectral-norm", "full-matrix", None),
    ],
)
@pytest.mark.thorough
def test_adaptive_learners_gain_on_easy_data_and_hold_on_hard(name, learner, unadaptive):
    easy, hard = figure(name).panels[:2]
    assert 0 < curve(easy, learner)[-1] < curve(hard, learner)[-1] / 2
    # The minimax learner meets its value exactly, up to float32.
    assert 0.1 < number(name, RATIO) <= 1 + 1e-5
    if unadaptive:
        assert curve(easy, learner)[-1] < 0.8 * curve(easy, unadaptive)[-1]


def test_the_minimax_learner_pays_covers_value():
    easy, hard, _ = figure("minimax-value").panels
    cover = 64 * math.comb(63, 32) / 2**64
    assert [curve(panel)[-1] for panel in (easy, hard)] == pytest.approx([cover] * 2, rel=1e-5)
    assert hard.curves["minimax, B = 0"].high[-1] == pytest.approx(cover, rel=1e-5)


def test_the_hard_sequences_nearly_attain_the_betting_bound():
    hard = figure("unconstrained").panels[1]
    assert (curve(hard, "KT") > 0.7 * hard.bounds["KT's bound"]).all()


def test_one_run_above_its_own_bound_shows_in_the_ratio():
    regret = np.ones((2, 4, 3))
    spiked = regret.copy()
    spiked[1, 2, 0] = 6
    made, limits = Figure(), {"of a": 2.0, "of b": 4.0, "of neither": 0.1}
    regrets, baselines = {"a": regret, "b": spiked}, {"c": 100 * regret}
    easy_and_hard(made, ("", ""), regrets, limits, baselines, x=("", np.arange(3)))
    assert made.numbers[RATIO] == 1.5


def test_inside_the_first_task_only_the_every_round_learner_moves():
    weight, regret, _ = figure("inside-tasks").panels
    first = weight.x <= 400
    # Uniform weights over 8 representations, of which 7 are worse by 0.05.
    np.testing.assert_allclose(curve(weight, "Algorithm 5")[first], 1 / 8, rtol=1e-6)
    waiting = 0.05 * 7 / 8 * weight.x[first]
    np.testing.assert_allclose(curve(regret, "Algorithm 5")[first], waiting, rtol=1e-4)
    assert curve(weight, "updated")[first][-1] > 1.5 / 8
    assert curve(regret, "updated")[-1] < curve(regret, "Algorithm 5")[-1]
    for panel in (weight, regret):
        mean = panel.curves["Algorithm 5"]
        np.testing.assert_array_equal(mean.high > mean.low, ~first)
        assert np.isfinite([mean.low, mean.high]).all()
