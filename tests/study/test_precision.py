import numpy as np
import pytest
from scipy import stats

from jaxll._study.precision import PILOT, next_count, seeds_needed, until_precise
from tests.results.examples import from_regret
from tests.study.common import small_run

REPEATS = 2000
LAWS = {
    "normal": stats.norm(),
    "exponential": stats.expon(),
    "lognormal": stats.lognorm(1.0),
    "rare": stats.bernoulli(0.02),
}


def coverage(law, seeds, needed_by):
    """How often the mean ends within the half-width that `seeds` seeds would give."""
    half_width, generator = 1.96 * law.std() / np.sqrt(seeds), np.random.default_rng(0)
    hits = 0
    for _ in range(REPEATS // 100):
        for stream in law.rvs((100, 8 * seeds), random_state=generator):
            count, total = 0, PILOT
            while total > count:
                count = total
                needed = needed_by(stream[:count], half_width=half_width, confidence=0.95)
                total = min(next_count(count, needed), len(stream))
            hits += abs(stream[:count].mean() - law.mean()) <= half_width
    return hits / REPEATS


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.thorough
def test_the_stopping_rule_keeps_its_coverage(law):
    # Two standard errors of the simulation below 0.95.
    assert coverage(LAWS[law], 600, seeds_needed) >= 0.94


def test_stopping_on_the_plain_interval_would_not():
    def plain(samples, *, half_width, confidence):
        return samples.var(ddof=1) * (1.96 / half_width) ** 2

    assert coverage(LAWS["rare"], 600, plain) < 0.93


def test_the_rule_wastes_little_on_normal_samples():
    samples = np.random.default_rng(0).normal(5, [[1], [3]], (2, 20_000))
    needed = seeds_needed(samples, half_width=0.05, confidence=0.99)
    assert needed == pytest.approx((2.576 * 3 / 0.05) ** 2, rel=0.05)


def test_run_stops_at_the_precision_and_resumes(tmp_path, whole, seeds_run):
    options = {"seeds": 10**9, "precision": {"pseudo_regret": 0.12}, "checkpoint": tmp_path}
    result = small_run(**options)
    count, mean = len(result.seeds), result.mean("pseudo_regret").final
    assert PILOT < count < 10_000 and sorted(seeds_run) == list(range(count))
    assert 0.09 < mean.high - mean.value <= 0.12 and result.info["precision"]["reached"]
    np.testing.assert_array_equal(result.regret[:64], whole.regret)
    np.testing.assert_array_equal(small_run(**options).regret, result.regret)
    assert len(seeds_run) == count
    np.testing.assert_array_equal(small_run(seeds=[count - 1]).regret[0], result.regret[-1])


def precise(samples, **options):
    def first(count):
        return from_regret(samples[:, :count], axes=(("learner", "ab"),), **options)

    result = until_precise(first, most=samples.shape[1], targets={"regret": 1.0}, confidence=0.95)
    return result.info["precision"]


def test_seeds_that_agree_stop_only_a_run_without_draws():
    assert precise(np.zeros((2, 5000, 1)), exact={"regret": True})["reached"]
    with pytest.warns(UserWarning, match="all 5000 seeds were used, but they all agree"):
        assert not precise(np.zeros((2, 5000, 1)), exact={"regret": [True, False]})["reached"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_seed_that_is_not_finite_is_named(bad):
    samples = np.random.default_rng(0).random((2, 300, 1))
    samples[1, 17:] = bad
    with pytest.raises(ValueError, match=f"regret is {bad} at learner = b, seed = 17"):
        precise(samples)


def test_too_few_seeds_warn():
    with pytest.warns(UserWarning, match="all 300 seeds were used"):
        result = small_run(seeds=300, precision=1e-3)
    assert result.regret.shape == (300, 2) and not result.info["precision"]["reached"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": 0}, "positive"),
        ({"precision": {"loss": 1}}, "has only pseudo_regret, regret"),
        ({"precision": 1, "seeds": 10}, "at least 256"),
        ({"precision": 1, "shard": "1/2"}, "shard"),
        ({"precision": 1, "confidence": 95}, "confidence"),
    ],
)
def test_bad_precisions_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        small_run(**{"seeds": 300} | options)
