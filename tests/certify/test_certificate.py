import json
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxll
from jaxll import bounds, certify, envs

LATE = [[0.5, 0.3], [0.1, 0.5], [0.1, 0.5], [0.3, 0.5]]


def exact_bias(means, rounds):
    at_least = stats.binom.sf(np.arange(rounds)[:, None], rounds, means)
    return min(means) - at_least.prod(1).sum() / rounds


@given(st.integers(0, 10**6), st.floats(0.001, 0.2))
def test_the_curve_is_the_definition(seed, gap):
    means = np.random.default_rng(seed).random((12, 3, 2))
    certificate, totals = certify(envs.Bernoulli(means)), means.min(-1).cumsum(0)
    best = totals[-1].argmin()
    leads = [
        min(totals[k, g] - totals[k, best] for g in range(3) if g != best) / (k + 1)
        for k in range(12)
    ]
    curve = [min(leads[k:]) for k in range(12)]
    assert certificate.best == best
    np.testing.assert_allclose(certificate.running_gap, leads)
    np.testing.assert_allclose([certificate.gap(tau) for tau in range(1, 13)], curve)
    assert certificate.tau(gap) == next((k + 1 for k in range(12) if curve[k] >= gap), None)
    np.testing.assert_array_equal(certificate.winners, means.min(-1).argmin(-1))
    assert certificate.hypothesis_gap == pytest.approx(np.ptp(means[:, best], axis=-1).min())


def test_a_shorter_horizon_certifies_that_prefix():
    assert certify(envs.Bernoulli(LATE), num_rounds=1).best == 1
    assert certify(envs.Table(LATE), num_rounds=1).best == 1
    with pytest.raises(ValueError, match=r"num_rounds is 5.*only 4"):
        certify(envs.Bernoulli(LATE), num_rounds=5)
    with pytest.raises(ValueError, match="tau must be between 1 and 4"):
        certify(envs.Bernoulli(LATE)).gap(5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_breaks_neither_a_gap_nor_a_tie(dtype):
    assert certify(envs.Bernoulli(np.array([0.3, 0.5], dtype))).tau(0.2) == 1
    tied = certify(envs.Bernoulli(np.array([[0.1, 0.3, 0.9], [0.2, 0, 0.9]], dtype)))
    assert (tied.best, tied.tied, tied.gap(2), tied.tau(0)) == (None, (0, 1), 0, None)
    assert "SCA fails" in str(tied) and not tied.to_dict()["sca"]
    assert "sca_single_task" not in tied.bounds


def test_what_needs_an_unknown_n_is_none():
    certificate = certify(envs.factor_n())
    assert (certificate.erm_bias, certificate.erm_best, certificate.bounds) == (None, None, {})
    assert (certificate.best, certificate.tau(0.2), certificate.bernstein()) == (0, 1, 0.5)


@pytest.mark.parametrize(
    ("means", "noise", "constant"),
    [
        ([0.3, 0.45, 0.9], "bernoulli", 3.2),
        ([0.3, 0.3], "bernoulli", math.inf),
        ([0, 0, 0.5], "bernoulli", 1),
        ([0.3, 0.3, 0.45], "shared", 1),
        ([0.3, 0.3], "shared", 0),
        ([0.3, 0.3, 0.45], "none", 0.15),
    ],
)
def test_bernstein_constants(means, noise, constant):
    certificate = certify(envs.Stochastic(means, noise=noise))
    assert certificate.bernstein() == pytest.approx(constant)
    assert ("infinite_bernstein" in certificate.notes) == math.isinf(constant)


@given(st.integers(0, 10**6), st.sampled_from([1, 7, 100, 3000]))
def test_the_erm_bias_is_exact_and_below_its_bound(seed, rounds):
    rng = np.random.default_rng(seed)
    means = (rng.random((2, 2, 1)) + rng.normal(0, rounds**-0.5, (2, 2, 5))).clip(0, 1)
    certificate = certify(envs.Bernoulli(means), num_rounds=rounds)
    expected = [[exact_bias(cell, rounds) for cell in task] for task in means]
    np.testing.assert_allclose(certificate.erm_bias, expected, atol=1e-9)
    size = {"num_rounds": rounds, "num_hypotheses": 5}
    assert (expected <= bounds.erm_bias(**size, bernstein=certificate.bernstein_table) + 1e-9).all()


def test_noise_without_a_closed_form_gets_the_bound():
    env = envs.Stochastic([[[0.4, 0.5]] * 3], noise=["shared", "beta", "bernoulli"], num_rounds=9)
    certificate = certify(env)
    constant = certificate.bernstein_table[0, 1]
    bound = bounds.erm_bias(num_rounds=9, num_hypotheses=2, bernstein=constant)
    np.testing.assert_allclose(certificate.erm_bias, [[0, bound, exact_bias([0.4, 0.5], 9)]])
    assert certificate.erm_bias_basis == "bound"


def test_a_bias_that_would_take_too_long_gets_the_bound():
    means = np.random.default_rng(0).random((1000, 4, 8))
    assert certify(envs.Bernoulli(means), num_rounds=10**8).erm_bias_basis == "bound"


def test_theorem_2_is_charged_the_exact_bias():
    certificate = certify(envs.lock_on(num_tasks=2000, num_rounds=200))
    size = {"num_tasks": 2000, "num_rounds": 200, "num_representations": 2, "num_hypotheses": 16}
    bias = exact_bias([0.5] + [0.55] * 15, 200)
    expected = bounds.sca_lifelong(**size, tau=1, gap=0.1, bernstein=10, bias=bias)
    assert certificate.bounds["sca_lifelong"].value == pytest.approx(expected)


def test_lock_on_is_foreseen():
    def at(rounds):
        return certify(envs.lock_on(num_tasks=250), num_rounds=rounds)

    assert at(20).erm_bias[0] == pytest.approx([0, 0.1505], abs=5e-5)
    assert at(200).erm_bias[0, 1] == pytest.approx(0.022, abs=5e-4)
    assert at(20).bernstein() == pytest.approx(10)
    assert [at(rounds).erm_best for rounds in (36, 37)] == [1, 0]
    assert ["lock_on" in at(rounds).notes for rounds in (36, 37)] == [True, False]


def test_pools_give_the_figures_of_the_law_that_they_enumerate():
    first, second = np.meshgrid(np.arange(10) < 3, np.arange(20) < 9)
    pool = np.stack([first.ravel(), second.ravel()], -1)[:, None]
    env = envs.Resampled([np.zeros((1, 1, 2)), pool], order=[1, 0, 1], num_rounds=10)
    certificate, bias = certify(env), exact_bias([0.3, 0.45], 10)
    np.testing.assert_allclose(certificate.bernstein_table[:, 0], [3.2, 0, 3.2])
    np.testing.assert_allclose(certificate.erm_bias[:, 0], [bias, 0, bias], atol=0.01)
    assert certificate.exact and certificate.erm_bias_basis == "estimate"


def test_digits():
    certificate = certify(jaxll.datasets.digits())
    assert certificate.tau(0) == 35 and "pca" in str(certificate)
    gaps = [certificate.gap(tau) for tau in (35, 41, 45)]
    assert gaps == pytest.approx([0.0007, 0.0141, 0.0212], abs=5e-5)
    assert np.isinf(certificate.bernstein_table).mean() == pytest.approx(0.03, abs=0.005)
    assert {"infinite_bernstein", "short_horizon", "large_bias"} <= set(certificate.notes)


def test_a_table_is_empirical_and_counts_a_short_task_by_its_length():
    losses = np.array([[[0, 0.4], [0, 0.4]], [[0.6, 0], [np.nan, np.nan]]])[..., None]
    certificate = certify(envs.Table(losses, task_lengths=[2, 1]))
    assert not certificate.exact and "empirical" in certificate.notes
    assert certificate.running_gap == pytest.approx([0.4, 0.05])


def test_figures_are_in_the_units_of_the_losses():
    losses = np.random.default_rng(0).random((30, 20, 2, 3)) * [[0.5], [1]]
    unit, wide = certify(envs.Table(losses)), certify(envs.Table(8 * losses, loss_range=(0, 8)))
    assert (wide.gap(5), wide.bernstein()) == pytest.approx((8 * unit.gap(5), 8 * unit.bernstein()))
    assert wide.plateau == unit.plateau
    for name, bound in unit.bounds.items():
        assert wide.bounds[name].value == pytest.approx(8 * bound.value)


def test_bounds_are_the_best_over_the_curve_and_are_judged_against_the_worst_play():
    drift = certify(envs.masked_drift(tau=1000)).bounds["sca_single_task"]
    assert (round(drift.value), drift.tau, drift.informative) == (111, 1000, True)
    short, long = (certify(envs.factor_n(num_rounds=rounds)) for rounds in (10, 10000))
    assert long.to_dict()["worst_regret"] == pytest.approx(20 * 10000 * 0.7)
    size = {"num_tasks": 20, "num_rounds": 10000, "num_representations": 2, "num_hypotheses": 2}
    unbiased = bounds.sca_lifelong(**size, tau=1, gap=0.2, bernstein=0.5, bias=0)
    assert long.bounds["sca_lifelong"].value == pytest.approx(unbiased)
    assert long.bounds["sca_lifelong"].informative and not short.bounds["sca_lifelong"].informative
    assert "vacuous" in str(short)
    flat = certify(envs.sca(num_experts=16, num_rounds=6000, gap=0.1, pattern="flat"))
    assert flat.bounds["sca_single_task"].value == pytest.approx(65.5, abs=0.05)
    assert flat.to_dict()["worst_regret"] == pytest.approx(600)


@pytest.mark.parametrize("experts", [2, 16, 256])
def test_nine_tenths_of_the_regret_is_paid_by_the_plateau(experts):
    t = np.arange(1, 10**5)
    odds = (experts - 1) * np.exp(-2 * np.sqrt(np.log(experts) / t) * 0.05 * (t - 1))
    regret = np.cumsum(odds / (1 + odds))
    plateau = certify(envs.sca(num_experts=experts, gap=0.05, pattern="flat")).plateau
    assert 0.9 < regret[plateau] / regret[-1] < 0.995


GAP = envs.Stochastic([0.3, 0.5], num_rounds=5000)
TENT = envs.sca(num_experts=2, num_rounds=5000, tau=100, gap=0.1)


@pytest.mark.parametrize(
    ("env", "notes", "has_bounds"),
    [
        (GAP, {"tau_is_1"}, True),
        (TENT, {"negative_regret"}, True),
        (envs.Stochastic([0.3, 0.31], num_rounds=5000), {"tau_is_1", "short_horizon"}, True),
        (
            envs.Bernoulli([[0.5, 0.4], [0.5, 0.4], [0, 1]]),
            {"late_tau", "short_horizon", "negative_regret"},
            True,
        ),
        (envs.Perturbed(GAP, "sign", epsilon=0.04), {"tau_is_1"}, True),
        (envs.Perturbed(GAP, [0, -0.06]), {"tau_is_1", "large_epsilon"}, True),
        (envs.Bandit(GAP), {"tau_is_1", "bandit"}, False),
        (envs.FreshTasks(envs.factor_n(num_rounds=5)), {"population"}, False),
        (
            envs.Perturbed(envs.factor_n(num_tasks=500, num_rounds=5), 0.1),
            {"tau_is_1", "perturbed"},
            False,
        ),
        (envs.Bernoulli([[[0.5]]]), {"no_rival", "unknown_rounds"}, False),
        (envs.Table([[[[0.5]]]]), {"no_rival", "empirical"}, True),
        (envs.Table([[0.5]]), {"no_rival", "empirical"}, True),
        (
            envs.Table([[0, 9]], loss_range=(0, math.inf)),
            {"tau_is_1", "empirical", "unbounded"},
            False,
        ),
    ],
)
def test_notes_report_and_json(env, notes, has_bounds):
    certificate = certify(env)
    assert (set(certificate.notes), bool(certificate.bounds)) == (notes, has_bounds)
    assert all(note in " ".join(str(certificate).split()) for note in certificate.notes.values())
    assert (
        json.loads(json.dumps(certificate.to_dict(), allow_nan=False))["best"] == certificate.best
    )


def test_a_population_has_its_average_gap_from_the_start():
    certificate = certify(envs.FreshTasks(envs.Bernoulli(np.array(LATE)[..., None])))
    assert (certificate.gap(1), certificate.gap(999)) == pytest.approx((0.2, 0.2))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (envs.Adversary("coins", num_experts=2), "cannot certify this Adversary"),
        (envs.Table([[0, 1]], awake=[[1, 0]]), "sleeping experts"),
        (np.zeros((3, 2)), r"envs.Table\(losses\)"),
    ],
)
def test_it_says_what_it_cannot_certify(env, message):
    with pytest.raises(ValueError, match=message):
        certify(env)


def test_traced_means_are_refused():
    with pytest.raises(ValueError, match="outside jit"):
        jax.eval_shape(lambda means: certify(envs.Bernoulli(means)), np.zeros(2))


def test_the_comparison_suite_is_certified_where_its_rounds_are_iid():
    suite = envs.suite(num_rounds=20)
    assert certify(suite["gap"]).gap(1) == pytest.approx(0.05)
    variance = certify(suite["variance"])
    constant = (2 * 0.1**2 / 12 + 0.02**2) / 0.02
    assert variance.bernstein_table[0, variance.best] == pytest.approx(constant)
    with pytest.raises(ValueError, match="cannot certify this SuiteInstance"):
        certify(next(env for env in suite.values() if env.swing.any()))


def test_branching_is_certified_on_the_means_that_it_plays():
    env = envs.Branching(envs.Bernoulli([[1, 0]] * 4), parents=[0, 0], births=[0, 2])
    assert certify(env).running_gap == pytest.approx([0, 0, 1 / 3, 1 / 2])


class Own(jaxll.Environment):
    """A user's environment, which states nothing but `Outcome.mean`."""

    table: np.ndarray
    spread: float = 0.0
    oblivious: bool = True

    @property
    def space(self):
        return envs.Bernoulli(self.table).space

    def step(self, state, round, play):
        mean = jax.numpy.asarray(self.table)[round.task if self.table.ndim == 3 else round.index]
        mean += self.spread * round.fork(1).uniform()
        return state, jaxll.Outcome(loss=round.bernoulli(mean), mean=mean)


@pytest.mark.parametrize("shape", [(12, 3), (12, 3, 2)])
def test_a_users_environment_is_certified_from_the_means_that_it_reports(shape):
    means = np.random.default_rng(3).random(shape) * np.array([0.4, 1, 1]).reshape(
        3, *[1][: len(shape) - 2]
    )
    horizon = {"num_rounds": 12, "num_tasks": 9 if len(shape) == 3 else 1}
    own, ours = (certify(make(means), **horizon) for make in (Own, envs.Bernoulli))
    assert own.exact and own.best == ours.best == 0 and own.bernstein() is None
    np.testing.assert_allclose(own.gaps, ours.gaps, atol=1e-6)
    assert own.bounds.keys() == ours.bounds.keys() and len(own.gaps) == (
        9 if means.ndim == 3 else 12
    )
    assert all(own.bounds[name].value > bound.value - 1e-3 for name, bound in ours.bounds.items())
    json.dumps(own.to_dict(), allow_nan=False)
    assert certify(envs.Perturbed(Own(means), 0.25), **horizon).epsilon == 0.25


def test_a_users_law_gives_its_bernstein_constant():
    class Stated(Own):
        law = jaxll.Law(means=np.array([0.3, 0.45]), variances=np.array([0.21, 0.2475]))

        def step(self, state, round, play):
            mean = jax.numpy.resize(self.law.means, self.table.shape[1:])
            return state, jaxll.Outcome(loss=round.bernoulli(mean), mean=mean)

    assert certify(Stated(np.zeros((1, 2)))).bernstein() == pytest.approx(3.2)
    with pytest.raises(ValueError, match=r"Stated.law has means \[2\]"):
        certify(Stated(np.zeros((1, 3))))


def test_means_that_are_not_fixed_are_refused():
    with pytest.raises(ValueError, match="differ from seed to seed"):
        certify(Own(np.zeros((2, 2)), spread=0.1), num_rounds=2)
    with pytest.raises(ValueError, match="oblivious = True"):
        certify(Own(np.zeros((2, 2)), oblivious=False), num_rounds=2)


def test_the_figures_are_read_only():
    certificate = certify(envs.Bernoulli(LATE))
    for name in (name for name in dir(certificate) if not name.startswith("_")):
        with pytest.raises(AttributeError):
            setattr(certificate, name, None)
    assert certificate.best == 0
