import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import jaxll
from jaxll import envs
from jaxll._results import intervals
from jaxll.learners import Hedge
from tests.results.examples import AWKWARD, from_regret, study

TRIALS = 4000
# Four standard errors of a coverage near 0.9.
SLACK = 4 * np.sqrt(0.9 * 0.1 / TRIALS)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def covers(estimate, truth):
    return (estimate.low <= truth) & (truth <= estimate.high)


@given(arrays(np.float32, (6, 2), elements=st.integers(-9999, 9999)))
def test_mean_matches_scipy(samples):
    found = from_regret(samples, exact={"regret": True}).mean(confidence=0.9)
    exact = samples.astype(np.float64)
    half = stats.t.ppf(0.95, 5) * exact.std(0, ddof=1) / np.sqrt(6)
    np.testing.assert_allclose(found.value, exact.mean(0), atol=1e-9)
    np.testing.assert_allclose(found.high - found.value, half, atol=1e-9)
    np.testing.assert_allclose(found.value - found.low, half, atol=1e-9)


def test_chunks_change_nothing(monkeypatch):
    samples = noise(101, 3) + 1e6
    monkeypatch.setattr(intervals, "_CHUNK", 16)
    found = intervals.mean_of(samples, axis=0)
    np.testing.assert_allclose(found.error, stats.sem(samples), rtol=1e-8)
    np.testing.assert_allclose(found.value, samples.mean(0), rtol=1e-14)


def follow_the_leader(rng, size, rounds=300):
    """Its pseudo-regret on coins of means 0.4 and 0.5: 0.1 for each round behind the worse."""
    steps = (rng.random((size, rounds)) < 0.5).astype(int) - (rng.random((size, rounds)) < 0.4)
    lead = np.cumsum(steps, 1) - steps
    return 0.1 * ((lead < 0) + (lead == 0) / 2).sum(1)


@pytest.mark.parametrize(
    ("law", "seeds", "students", "ours"),
    [
        ("normal", 3, 0.94, 0.94),
        ("normal", 10, 0.95, 0.96),
        ("exponential", 10, 0.91, 0.95),
        ("exponential", 300, 0.95, 0.96),
        ("lognormal", 10, 0.84, 0.91),
        ("lognormal", 30, 0.88, 0.94),
        ("leader", 10, 0.82, 0.93),
        ("leader", 30, 0.89, 0.95),
        ("leader", 100, 0.93, 0.97),
    ],
)
def test_mean_coverage(law, seeds, students, ours):
    """The table in docs/results.md."""
    rng = np.random.default_rng(1)
    pool = follow_the_leader(rng, 20_000) if law == "leader" else getattr(rng, law)(size=400_000)
    samples = rng.choice(pool, (TRIALS, seeds, 1))
    found = from_regret(samples).mean()
    half = stats.t.ppf(0.975, seeds - 1) * found.standard_error
    assert (abs(found.value - pool.mean()) <= half).mean() == pytest.approx(students, abs=0.01)
    assert covers(found, pool.mean()).mean() == pytest.approx(ours, abs=0.01)


def test_the_skewed_end_solves_halls_equation():
    samples = np.random.default_rng(3).exponential(size=(60, 1))
    limit, a = stats.t.ppf(0.975, 59), stats.skew(samples, bias=False) / (3 * np.sqrt(60))
    found, mirrored = from_regret(samples).mean(), from_regret(-samples).mean()
    score = (samples.mean() - found.high) / stats.sem(samples)
    assert score + a * score**2 + a**2 * score**3 / 3 + a / 2 == pytest.approx(-limit)
    assert found.low == pytest.approx(samples.mean() - limit * stats.sem(samples))
    np.testing.assert_allclose([mirrored.low, mirrored.high], [-found.high, -found.low])


@pytest.mark.parametrize("seeds", [25, 40, 200])
def test_one_outlier_at_most_doubles_a_side(seeds):
    samples = noise(2, seeds, 200)
    samples[0, 0] += np.geomspace(1, 1000, 200)
    result = from_regret(samples, axes=(("learner", "ab"),))
    for found in (result.mean().select(learner="a"), result.differences()):
        students = stats.t.ppf(0.975, seeds - 1) * found.standard_error
        assert ((found.high - found.value) / students).max() == pytest.approx(2)


@pytest.mark.parametrize("over", [None, "key"])
@pytest.mark.parametrize("confidence", [0.8, 0.99])
def test_a_p_value_agrees_with_its_interval(over, confidence):
    samples = np.random.default_rng(5).lognormal(0, 1.5, (2, 9, 30, 200))
    samples[0] += np.linspace(-8, 8, 200)
    result = from_regret(samples, axes=(("learner", "ab"), ("env.key", range(9))))
    found = result.differences(over=over, confidence=confidence, correction=None)
    assert 0.05 < covers(found, 0).mean() < 0.95
    np.testing.assert_array_equal(found.p_value < 1 - confidence, ~covers(found, 0))


@pytest.mark.parametrize("q", [0.5, 0.9])
def test_quantile_coverage(q):
    samples = np.random.default_rng(2).exponential(size=(TRIALS, 200, 1))
    found = from_regret(samples).quantile(q, confidence=0.9)
    assert 0.9 - SLACK < covers(found, stats.expon.ppf(q)).mean() < 0.95
    np.testing.assert_allclose(found.value, np.quantile(samples, q, axis=1))


def test_quantile_interval_matches_scipy():
    samples = noise(40, 1)
    found = from_regret(samples).quantile([0.3, 0.99])
    interval = stats.quantile_test(samples[:, 0], p=0.3).confidence_interval(0.95)
    assert (found.low[0, 0], found.high[0, 0]) == tuple(interval)
    assert found.high[1, 0] == np.inf
    assert found.axes == {"quantile": (0.3, 0.99)}
    assert ", inf)" in repr(found) and "too few to bound that side" in repr(found)


def test_quantiles_beside_infinite_samples():
    times = from_regret(np.array([[-np.inf], [2], [3], [np.inf], [np.inf]]))
    found = times.quantile([0.125, 0.375, 0.5, 0.625, 1]).final
    assert found.value.tolist() == [-np.inf, 2.5, 3, np.inf, np.inf]


def test_differences_match_paired_t_tests():
    samples = noise(3, 2, 7, 2) + 50 * noise(7, 1) + np.arange(3)[:, None, None, None]
    result = from_regret(samples, axes=(("learner", "abc"), ("env.gap", (1, 2))))
    found = result.differences()
    assert found.axes == {"pair": ("a - b", "a - c", "b - c"), "env.gap": (1, 2)}
    test = stats.ttest_rel(samples[0], samples[2], axis=1)
    np.testing.assert_allclose(found.p_value[1], np.minimum(1, 6 * test.pvalue))
    np.testing.assert_allclose(
        [found.low[1], found.high[1]], test.confidence_interval(1 - 0.05 / 6)
    )
    plain = result.differences(baseline="c", correction=None)
    assert plain.axes["pair"] == ("a - c", "b - c")
    np.testing.assert_allclose(plain.p_value[0], test.pvalue)
    across = result.differences(axis="gap")
    np.testing.assert_allclose(across.value[0], (samples[:, 0] - samples[:, 1]).mean(1))


def test_corrected_intervals_hold_together():
    # Each save is a trial of its own, since the family is the pairs at one save.
    result = from_regret(noise(4, 10, TRIALS) + noise(10, TRIALS), axes=(("learner", "abcd"),))
    corrected = result.differences(confidence=0.9)
    assert 0.9 - SLACK < covers(corrected, 0).all(0).mean() < 0.95
    assert covers(result.differences(confidence=0.9, correction=None), 0).all(0).mean() < 0.75
    np.testing.assert_array_equal(corrected.p_value < 0.1, ~covers(corrected, 0))


def test_another_result_as_baseline():
    result = study()
    first, last = (result.select(learner=name) for name in AWKWARD[::2])
    np.testing.assert_array_equal(last.differences(baseline=first).value, np.full((2, 5), 2000))
    with pytest.raises(ValueError, match="differs in its seeds"):
        last.differences(baseline=first.select(seeds=[3, 7, 11, 5]))
    keyed = [from_regret(noise(4, 2), info=f'{{"key": {key}}}') for key in (0, 1)]
    with pytest.raises(ValueError, match="differs in its key"):
        keyed[0].differences(baseline=keyed[1])


def test_slope_coverage_on_curves_that_share_their_seeds():
    rounds = np.arange(1, 21)
    curves = 3 * rounds**0.5 + noise(TRIALS, 50, 20).cumsum(-1)
    found = from_regret(curves).slope(confidence=0.9)
    assert covers(found, 0.5).mean() == pytest.approx(0.9, abs=SLACK)
    fit = np.polyfit(np.log(rounds), np.log(curves[0].mean(0)), 1)
    assert found.value[0] == pytest.approx(fit[0])


def test_slope_against_a_swept_axis():
    gaps = np.array([0.1, 0.2, 0.5])
    samples = noise(3, 2, 7, 2) + 10 / gaps[:, None, None, None]
    result = from_regret(samples, axes=(("env.gap", tuple(gaps)), ("learner", "ab")))
    found = result.slope(against="gap", log_x=False, log_y=False)
    by_seed = np.polyfit(gaps, samples[:, 1, :, -1], 1)[0]
    assert found.axes == {"learner": ("a", "b")}
    interval = stats.ttest_1samp(by_seed, 0).confidence_interval()
    np.testing.assert_allclose([found.low[1], found.high[1]], interval)
    np.testing.assert_allclose(result.slope(against="gap").value, -1, atol=0.03)


def test_one_seed_and_zero_variance():
    axes = (("learner", "abc"),)
    rows = np.array([[0.1, 0.2], [0.1, 0.2], [0.3, 0.6]])[:, None]
    single = from_regret(rows, axes=axes)
    for estimate in (single.mean(), single.quantile(0.5), single.differences(), single.slope()):
        assert np.isfinite(estimate.value).all()
        assert (estimate.low == -np.inf).all() and (estimate.high == np.inf).all()
        assert "One seed" in repr(estimate)
    assert (single.differences().p_value == 1).all()
    unlucky = from_regret(rows.repeat(7, 1), axes=axes)
    for estimate in (unlucky.mean(), unlucky.differences(), unlucky.slope()):
        assert (estimate.low == -np.inf).all() and (estimate.high == np.inf).all()
        assert "± inf: no interval" in repr(estimate)
    assert (unlucky.differences().p_value == 1).all()
    constant = from_regret(rows.repeat(7, 1), axes=axes, exact={"regret": True})
    np.testing.assert_array_equal(constant.mean().low, rows[:, 0])
    np.testing.assert_array_equal(constant.mean().high, rows[:, 0])
    assert constant.differences().final.p_value.tolist() == [1, 0, 0]
    assert "the seeds agree" in repr(constant)


@pytest.mark.parametrize("seeds", [1, 3])
def test_every_statistic_of_an_exact_metric_is_its_value(seeds):
    rows = np.array([[1.0, 4], [3, 6]])[:, None].repeat(seeds, 1)
    result = from_regret(rows, axes=(("learner", "ab"),), save_at=[1, 2], exact={"regret": True})
    expected = [(result.mean(), [4, 6]), (result.quantile(0.99), [4, 6])]
    expected += [(result.differences(), [-2]), (result.slope(), [2, 1])]
    for found, value in expected:
        np.testing.assert_allclose([found.final.low, found.final.high], [value, value])


def test_only_a_run_without_draws_is_exact(tmp_path):
    cases = {"table": envs.Table(np.tile([0.0, 1.0], (6, 1))), "rare": envs.Bernoulli([0, 1e-6])}
    options = {"key": 0, "seeds": 4, "num_rounds": 6, "save_at": [6]}
    result = jaxll.run(Hedge(0.0), cases, **options)
    result.select(env=["rare", "table"]).save(tmp_path / "result.npz")
    found = jaxll.load(tmp_path / "result.npz").mean().final
    assert (found.low.tolist(), found.high.tolist()) == ([-np.inf, 3], [np.inf, 3])
    highs = [jaxll.simulate(Hedge(0.0), env, **options).mean().high[0] for env in cases.values()]
    assert highs == [3, np.inf]


@pytest.mark.parametrize("entry", [jaxll.simulate, jaxll.run])
@pytest.mark.parametrize("seeds", [1, 4])
def test_an_exact_metric_of_a_random_run_has_its_value(entry, seeds):
    record = {"rounds": jaxll.metrics.Cumulative(lambda step: 1.0)}
    env = envs.Bernoulli([0.4, 0.5])
    result = entry(Hedge(1.0), env, key=0, seeds=seeds, num_rounds=6, record=record)
    for found in (result.mean("rounds").final, result.quantile(0.9, "rounds").final):
        assert found.low == found.high == 6
    assert result.mean().final.low < result.mean().final.high


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_rounding_is_not_significant(unit):
    rows = np.float32([3.5, 3.500001, 3.51])[:, None, None] * np.float32(unit)
    axes = (("learner", "abc"),)
    result = from_regret(rows.repeat(2000, 1), axes=axes, exact={"regret": True})
    found = result.differences(baseline="a").final
    assert found.value[0] > 0 and found.p_value.tolist() == [1, 0]
    assert covers(found, 0).tolist() == [True, False]


@pytest.mark.parametrize(("peak", "is_tied"), [(1e6, True), (1, False)])
def test_bold_and_differences_allow_for_the_rounding_of_a_sum_that_has_cancelled(peak, is_tied):
    regret = np.float32([[peak, 1], [peak, 1.125]])[:, None].repeat(4, 1)
    result = from_regret(regret, axes=(("learner", "ab"),), exact={"regret": True})
    assert result.differences().final.p_value.tolist() == [is_tied]
    assert ("**1.125**" in result.to_markdown(rows="learner")) == is_tied


@pytest.mark.parametrize("is_random", [False, True])
@pytest.mark.parametrize("field", ["loss", "cost"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_large_total_hides_no_difference_that_the_regret_shows(is_random, field, unit):
    """The second learner is the first but for rounding, and the third is 0.3 worse."""
    luck = is_random * np.array([1, 1, 1.01])[:, None, None] * noise(8, 1)
    regret = np.array([10, 10.0002, 10.3])[:, None, None] + luck
    arrays = {"regret": regret * unit, field: (regret + 60_000.002) * unit}
    result = jaxll.Result._from_arrays(
        {name: np.float32(array) for name, array in arrays.items()},
        seeds=np.arange(8),
        save_at=[100_000],
        by_task=False,
        axes=(("learner", "abc"),),
        exact=dict.fromkeys(arrays, not is_random),
    )
    for name in arrays:
        assert result.differences(name, baseline="a").final.p_value == pytest.approx(
            [1, 0], abs=1e-9
        )
        assert result.to_markdown(fields=name, rows="learner").count("**") == 4


def test_a_gap_is_no_rounding_if_some_seed_shows_more():
    gaps = 1 + noise(64, 1)
    result = from_regret(np.float32(30_000 + np.stack([gaps, 0 * gaps])), axes=(("learner", "ab"),))
    assert result.differences().p_value < 1e-6


def test_no_statistic_hides_a_nan():
    samples = noise(2, 40, 2) + 9
    samples[0, 5] = np.nan
    result = from_regret(samples, axes=(("learner", "ab"),))
    paired = result.differences()
    for found in (result.mean(), result.quantile(0.5), paired, result.slope(log_y=False)):
        assert np.isnan([found.value[0], found.low[0], found.high[0]]).all()
        assert "NaN: some seed" in repr(found) and ",NaN," in found.to_csv()
    assert np.isnan(paired.p_value).all() and np.isnan(result.mean(over="learner").value).all()


def test_intervals_over_instances_without_noise_are_students():
    means = (10 * noise(2, 5, 1) + 50) * np.arange(1, 4)
    axes = (("learner", "ab"), ("env.key", range(5)))
    result = from_regret(means[:, :, None], axes=axes, exact={"regret": True})
    found = result.mean(over="key")
    assert found.axes == {"learner": ("a", "b")} and "5 values of env.key" in repr(found)
    expected = stats.ttest_1samp(means, 0, axis=1).confidence_interval()
    np.testing.assert_allclose([found.low, found.high], expected)
    paired = result.differences(over="env.key")
    np.testing.assert_allclose(paired.p_value[0], stats.ttest_rel(*means).pvalue)
    slopes = np.polyfit([1, 2, 3], means[0].T, 1)[0]
    slope = result.slope(over="key", log_x=False, log_y=False)
    assert slope.standard_error[0] == pytest.approx(stats.sem(slopes))


@pytest.mark.parametrize("seeds", [1, 3])
def test_instances_give_no_interval_if_random_seeds_show_no_luck(seeds):
    samples = (noise(2, 20, 1, 2) + 9).repeat(seeds, 2)
    result = from_regret(samples, axes=(("learner", "ab"), ("env.key", range(20))))
    for found in (method(over="key") for method in (result.mean, result.differences, result.slope)):
        assert (found.low == -np.inf).all() and (found.high == np.inf).all()
        assert "no interval" in repr(found)
    assert (result.differences(over="key").p_value == 1).all()


@pytest.mark.parametrize(
    ("instances", "seeds", "own", "shared", "plain", "ours"),
    [
        (5, 20, 1, 0, 0.95, 0.95),
        (5, 20, 0, 0, 0.95, 0.98),
        (3, 3, 1, 1, 0.92, 0.98),
        (20, 20, 1, 1, 0.84, 0.95),
        (20, 5, 0, 1, 0.35, 0.95),
        (20, 2, 0, 1, 0.35, 0.95),
        (20, 2, 1, 1, 0.54, 0.96),
        (20, 2, 1, 0, 0.95, 0.99),
    ],
)
def test_coverage_over_instances_that_share_their_seeds(instances, seeds, own, shared, plain, ours):
    """The figures in docs/results.md. Each save is a trial of its own."""
    draw = np.random.default_rng(4).normal
    samples = draw(size=(instances, seeds, TRIALS)) + own * draw(size=(instances, 1, TRIALS))
    samples += shared * draw(size=(seeds, TRIALS))
    found = from_regret(samples, axes=(("env.key", range(instances)),)).mean(over="key")
    students = stats.ttest_1samp(samples.mean(1), 0).pvalue > 0.05
    assert (students.mean(), covers(found, 0).mean()) == pytest.approx((plain, ours), abs=0.01)


@pytest.mark.parametrize("seeds", [2, 4])
def test_differences_and_slopes_cover_over_few_seeds(seeds):
    draw, shape = np.random.default_rng(6).normal, (2, TRIALS // 4, 12, seeds, 2)
    samples = draw(size=shape) + draw(size=(*shape[:2], 1, seeds, 2)) * 2 + [0, 3]
    axes = (("learner", "ab"), ("trial", range(shape[1])), ("env.key", range(12)))
    result = from_regret(samples, axes=axes)
    paired = result.differences(over="key", correction=None)
    slope = result.slope(over="key", log_x=False, log_y=False)
    assert [covers(paired, 0).mean(), covers(slope, 3).mean()] == pytest.approx(
        [0.95] * 2, abs=0.02
    )


def test_counts_and_flags_have_statistics():
    flags = np.arange(10).reshape(10, 1) < 3
    for values in (flags, flags.astype(np.uint8), flags.astype(np.float16)):
        result = from_regret(np.stack([values, values[::-1] * values]), axes=(("learner", "ab"),))
        assert result.mean().final.value == pytest.approx([0.3, 0])
        assert result.quantile(0.9).final.value.tolist() == [1, 0]
        assert result.differences(baseline="a").value == pytest.approx(-0.3)
    with pytest.raises(ValueError, match="regret is complex"):
        from_regret(1j * flags).mean()


def test_a_field_with_its_own_axis():
    result = study()
    found = result.mean("meta_weights").select(representation="größe", gap=0.2)
    np.testing.assert_allclose(found.value, result.meta_weights[:, 1, ..., 1].mean(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda r: r.slope("meta_regret"),
            r"is -96 at learner = =1\+1, env.gap = 0.1, save_at = 2",
        ),
        (lambda r: r.select(save_at=4).slope(), "at least two different points"),
        (lambda r: r.slope(against="learner"), "labels to be numbers"),
        (lambda r: r.mean(confidence=95), "between 0 and 1"),
        (lambda r: r.mean("pseudo_regret"), "has no pseudo_regret"),
        (lambda r: r.mean("seeds"), "has no seeds; it has regret"),
        (lambda r: r.select(gap=[0.1]).mean(over="gap"), "at least two of its values"),
        (lambda r: r.differences(axis="gap", over="gap"), "no axis 'gap'"),
        (lambda r: r.quantile(50), r"q is 50.0"),
        (lambda r: r.differences(correction="holm"), "correction must be"),
        (lambda r: r.differences(baseline="nobody"), "no label 'nobody'"),
        (lambda r: r.differences(baseline=["$x$"]), "must be one label"),
        (lambda r: r.select(learner=["$x$"]).differences(), "at least two labels"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(study())
