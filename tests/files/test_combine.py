"""Combined forecasts against a plain float64 loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxll
from jaxll.data import Combiner, combine, read_forecasts
from jaxll.learners import BOA, AdaHedge, Delayed, Hedge, MLPoly, Ridge, Squint, Tuned

_rng = np.random.default_rng(0)
Y = 60_000 + 1000 * _rng.random(40)
X = Y[:, None] + _rng.normal([1.0, -1.5, 0.3], [0.3, 0.3, 2.0], size=(40, 3))
ASLEEP = np.where(np.arange(120).reshape(40, 3) % 7 == 0, np.nan, X)

# The loss of x, and its linearisation at p, on the forecasts themselves.
RULES = {
    "square": (lambda x, y: (x - y) ** 2, lambda x, y, p: 2 * (p - y) * x),
    "absolute": (lambda x, y: abs(x - y), lambda x, y, p: np.sign(p - y) * x),
    "percentage": (lambda x, y: abs(x - y) / y, lambda x, y, p: np.sign(p - y) * x / y),
    "pinball": (lambda x, y: ((y < x) - 0.8) * (x - y), lambda x, y, p: ((y < p) - 0.8) * x),
}


def table(forecasts=X, target=Y):
    frame = pd.DataFrame(forecasts, columns=["a", "b", "c"]).assign(y=target)
    return read_forecasts(frame, target="Y", blanks="asleep")


def hedge_loop(forecasts, rate, loss, gradient, cap=np.inf):
    value, tangent = RULES[loss]
    regret, weights = np.zeros(3), []
    for row, y in zip(forecasts, Y, strict=True):
        awake, x = ~np.isnan(row), np.nan_to_num(row)
        w = np.exp(rate * regret) * awake
        weights.append(w := w / w.sum())
        shown = tangent(x, y, w @ x) if gradient else np.minimum(value(x, y), cap)
        regret += awake * (w @ shown - shown)
    return np.array(weights)


@pytest.mark.parametrize(
    ("loss", "forecasts", "gradient"),
    [*((loss, X, True) for loss in RULES), *(("square", ASLEEP, g) for g in (False, True))],
)
def test_it_equals_the_loop(loss, forecasts, gradient):
    rate = 6000 if loss == "percentage" else 0.1
    quantile = 0.8 if loss == "pinball" else None
    got = combine(Hedge(rate), table(forecasts), loss=loss, quantile=quantile, gradient=gradient)
    weights = hedge_loop(forecasts, rate, loss, gradient)
    forecast = np.nansum(weights * forecasts, axis=1)
    own, experts = RULES[loss][0](forecast, Y), RULES[loss][0](forecasts, Y[:, None])
    np.testing.assert_allclose(got.weights, weights, atol=1e-9)
    np.testing.assert_allclose(got.forecast, forecast, rtol=0, atol=1e-8)
    assert got.mean_loss == pytest.approx(own.mean(), rel=1e-4)
    assert got.expert_mean_losses["b"] == pytest.approx(np.nanmean(experts[:, 1]))
    assert got.regret[-1] == pytest.approx(np.nansum(own - experts.T, axis=1).max(), rel=1e-3)


def test_only_the_gradient_trick_finds_the_mixture_of_two_biased_experts():
    plain, mixed = (combine(Hedge(0.1), table(), gradient=g) for g in (False, True))
    assert mixed.losses[20:].mean() < 0.3 * plain.losses[20:].mean()


def test_a_given_range_is_enforced_or_clipped_to():
    for gradient in (False, True):
        with pytest.raises(ValueError, match=r"row \d+, column '.': the loss .* outside \[0, 1\]"):
            combine(Hedge(0.1), table(), loss_range=(0, 1), gradient=gradient)
    clipped = combine(Hedge(0.1), table(), loss_range=(0, 1), clip=True)
    np.testing.assert_allclose(clipped.weights, hedge_loop(X, 0.1, "square", False, 1), atol=1e-5)
    assert clipped.notes[-1] == f"clipped {(abs(X.T - Y) > 1).sum()} of 120 losses to [0, 1]"
    assert clipped.expert_mean_losses["b"] > 2


def test_a_file_with_dates_and_grouped_thousands(write):
    text = "Tag;Last;gam;ar\n06.01.2025;1.250,5;1.200;1.300,25\n13.01.2025;990;1.000,5;980\n"
    read = read_forecasts(write(text), target="last")
    assert read.target.tolist() == [1250.5, 990]
    assert read.forecasts.tolist() == [[1200, 1300.25], [1000.5, 980]]
    assert (read.names, read.labels[1]) == (("gam", "ar"), "13.01.2025")
    assert read_forecasts([[1, 2, 3], [4, 5, 6]], target="2").target.tolist() == [2, 5]


def test_whole_forecasts_are_not_taken_for_labels(write):
    path = write("a,last week,y\n1,120,100\n2,130,200\n3,150,300\n")
    assert read_forecasts(path, target="y").names == ("a", "last week")
    frame = pd.DataFrame({"obs": np.arange(40), "a": X[:, 0].round(), "y": Y})
    assert read_forecasts(frame, target="y").names == ("a",)


def test_percentage_loss_is_positive_below_zero():
    got = combine(Hedge(6000), table(-X, -Y), loss="percentage")
    assert got.expert_mean_losses["a"] == pytest.approx((abs(X[:, 0] - Y) / Y).mean())


def test_a_sleeping_expert_does_not_widen_the_linearised_losses():
    # All err upwards, so the spread is far smaller than any error, and the default range is tight.
    got = combine(Hedge(0.01), table(ASLEEP + 50), gradient=True)
    np.testing.assert_allclose(
        got.weights, hedge_loop(ASLEEP + 50, 0.01, "square", True), atol=1e-4
    )


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="row 3, column 'y': the target is 0"):
        combine(Hedge(0.1), table(target=Y * (np.arange(40) != 3)), loss="percentage")
    with pytest.raises(ValueError, match=r"^Exp3 does not support sleeping"):
        combine(jaxll.learners.Exp3(rate=0.5), table(ASLEEP))
    with pytest.raises(ValueError, match="no row has a target"):
        combine(Hedge(0.1), table(target=np.nan))
    with pytest.raises(ValueError, match="loss must be one of 'square'"):
        combine(Hedge(0.1), table(), loss="cubic")
    with pytest.raises(ValueError, match="quantile belongs to the pinball loss"):
        combine(Hedge(0.1), table(), quantile=0.9)


def test_weights_equal_opera_on_electricity_load(shared):
    folder = shared / "peers" / "electric"
    read = read_forecasts(folder / "forecasts.csv", target="y")
    rate = 5 / abs(read.forecasts - read.target[:, None]).max()
    expected = pd.read_csv(folder / "opera_ewa_eta5.csv")
    got = combine(Hedge(rate), read, loss="absolute")
    np.testing.assert_allclose(got.weights, expected, atol=1e-5)


@pytest.mark.parametrize("gradient", [False, True])
def test_rescaling_divides_the_rate_by_the_range(gradient):
    got = combine(Hedge(10), table(), loss_range=(0, 100), rescale=True, gradient=gradient)
    np.testing.assert_allclose(got.weights, hedge_loop(X, 0.1, "square", gradient), atol=1e-5)
    assert got.notes[-1] == "the losses are rescaled from [0, 100] to [0, 1]"


SMALL_Y = np.array([2.0, 4, 3, 5])
SMALL = pd.DataFrame({"y": SMALL_Y, "a": SMALL_Y + 0.5, "b": [1.0, 2, 5, 3]})


@pytest.mark.parametrize("learner", [AdaHedge(), Squint(), Ridge()], ids=lambda x: type(x).__name__)
def test_units_do_not_matter(learner):
    plain = combine(learner, read_forecasts(SMALL, target="y"))
    if isinstance(learner, AdaHedge):
        np.testing.assert_allclose(plain.weights[-1], [0.9943, 0.0057], atol=5e-5)
    for unit in (1e-15, 1e-7, 1e12, 1e15):
        scaled = combine(learner, read_forecasts(SMALL * unit, target="y"))
        np.testing.assert_allclose(scaled.weights, plain.weights, atol=1e-9)
        assert scaled.mean_loss / unit**2 == pytest.approx(plain.mean_loss)
        np.testing.assert_allclose(scaled.summary().mean_loss / unit**2, plain.summary().mean_loss)


def test_a_fill_value_is_named_and_can_be_made_a_blank():
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(y=Y)
    frame.loc[7, "b"] = 1e20
    with pytest.raises(ValueError, match=r"row 7, column 'b': 1e\+20 is over .* with na"):
        combine(Hedge(0.1), read_forecasts(frame, target="y"))
    blanked = read_forecasts(frame, target="y", na=[1e20], blanks="asleep")
    assert combine(Hedge(0.1), blanked).weights[7, 1] == 0


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (Squint(), {"delay": 0, "block": 1}),
        (Squint(), {"delay": 3, "block": 4, "gradient": True}),
        (Ridge(), {"delay": 0, "block": 6}),
    ],
)
@settings(max_examples=8)
@given(row=st.integers(0, 39), seed=st.integers(0, 99))
def test_no_forecast_depends_on_what_was_not_yet_known(learner, options, row, seed):
    rng = np.random.default_rng(seed)
    unknown = max(0, row // options["block"] * options["block"] - options["delay"])
    forecasts, target = X.copy(), Y.copy()
    forecasts[row + 1 :] += 300 * rng.random((39 - row, 3))
    target[unknown:] += 300 * rng.random(40 - unknown)
    first, second = (combine(learner, t, **options) for t in (table(), table(forecasts, target)))
    assert first.forecast[: row + 1].tolist() == second.forecast[: row + 1].tolist()


def test_late_weights_are_the_earlier_weights_and_the_timing_is_stated():
    alone = hedge_loop(X, 0.1, "square", True)
    late = combine(Hedge(0.1), table(), gradient=True, delay=3, block=4)
    np.testing.assert_allclose(late.weights, alone[np.maximum(np.arange(40) // 4 * 4 - 3, 0)])
    wrapped = combine(Delayed(Hedge(0.1), delay=3, block=4), table(), gradient=True)
    assert wrapped.weights.tolist() == late.weights.tolist()
    for text in (repr(late), repr(wrapped), repr(late.summary())):
        assert "delay=3, block=4" in text
    with pytest.raises(ValueError, match="give delay and block once"):
        combine(Delayed(Hedge(0.1)), table(), delay=1)


def test_a_row_without_a_target_is_forecast_and_teaches_nothing():
    known = ~np.isin(np.arange(40), [0, 11, 12, 38, 39])
    gaps, without = table(target=np.where(known, Y, np.nan)), table(X[known], Y[known])
    got, expected = combine(Hedge(), gaps), combine(Hedge(), without)
    np.testing.assert_allclose(got.weights[known], expected.weights, atol=1e-12)
    assert (got.mean_loss, got.regret[-1]) == pytest.approx(
        (expected.mean_loss, expected.regret[-1])
    )
    assert got.forecast[11] == pytest.approx(got.weights[13] @ X[11])
    assert got.weights[38].tolist() == got.weights[39].tolist() != got.weights[37].tolist()
    assert np.isnan(got.losses[~known]).all()


def test_each_of_many_series_is_combined_as_if_alone():
    parts = {
        name: pd.DataFrame(ASLEEP[:rows] * unit, columns=[*"abc"]).assign(
            unique_id=name, ds=pd.date_range("2025-01-01", periods=rows), y=Y[:rows] * unit
        )
        for name, rows, unit in [("north", 40, 1), ("south", 9, 1e-6), ("east", 25, 1e3)]
    }
    shuffled = pd.concat(parts.values()).sample(frac=1, random_state=0).reset_index(drop=True)
    read = read_forecasts(shuffled, target="y", series="unique_id", blanks="asleep")
    together = combine(Squint(), read, block=2)
    assert together.keys() == parts.keys()
    for name, part in parts.items():
        alone = combine(Squint(), read_forecasts(part, target="y", blanks="asleep"), block=2)
        np.testing.assert_allclose(together[name].forecast, alone.forecast, rtol=1e-12)
        np.testing.assert_allclose(together[name].regret, alone.regret, rtol=1e-9)
        assert list(together[name].labels) == list(part.ds)


def two_series(first_target):
    frame = pd.DataFrame(X, columns=[*"abc"])
    parts = frame.assign(y=first_target, site="new"), frame.assign(y=Y, site="old")
    return read_forecasts(pd.concat(parts, ignore_index=True), target="y", series="site")


def test_a_series_with_no_target_yet_is_forecast_by_the_prior():
    got = combine(Hedge(0.1), two_series(np.nan))
    np.testing.assert_allclose(got["new"].forecast, X.mean(axis=1), rtol=1e-12)
    np.testing.assert_allclose(got["old"].weights, hedge_loop(X, 0.1, "square", False), atol=1e-9)


class SlipsOnce(jaxll.Learner):
    def init(self, problem, key):
        return ()

    def play(self, state, round):
        return state, jnp.full(3, jnp.where(round.index == 39, 0.3, 1 / 3))

    def update(self, state, feedback):
        return state


def test_a_bad_play_in_the_last_row_is_an_error_on_every_path():
    fault = r"SlipsOnce\.play gave a play that is not a distribution.* round 39 "
    with pytest.raises(ValueError, match=fault):
        combine(SlipsOnce(), table())
    with pytest.raises(ValueError, match=f"series 'old': {fault}"):
        combine(SlipsOnce(), two_series(np.where(np.arange(40) < 9, Y, np.nan)))
    with pytest.raises(ValueError, match=fault):
        Combiner(SlipsOnce(), target="y").update(pd.DataFrame(X, columns=[*"abc"]).assign(y=Y))


def test_tuned_judges_each_candidate_by_its_own_forecast():
    plays = np.stack([hedge_loop(X, rate, "square", True) for rate in (0.01, 0.3)], axis=1)
    losses = ((plays * X[:, None]).sum(-1) - Y[:, None]) ** 2
    trust = np.exp(-0.5 * (losses.cumsum(0) - losses))
    expected = (plays * (trust / trust.sum(1, keepdims=True))[..., None]).sum(1)
    got = combine(Tuned([Hedge(0.01), Hedge(0.3)], chooser=Hedge(0.5)), table(), gradient=True)
    np.testing.assert_allclose(got.weights, expected, atol=1e-8)


def test_ridge_corrects_a_bias_that_every_forecast_shares():
    biased = 0.9 * X
    got = combine(Ridge(1e4), table(biased))
    x, y = biased[:-1], Y[:-1]
    expected = np.linalg.solve(x.T @ x + 1e4 * np.eye(3), x.T @ y + 1e4 / 3)
    np.testing.assert_allclose(got.weights[-1], expected, atol=1e-6)
    assert got.losses[5:].mean() < 10 < 1e7 < got.summary().mean_loss["best convex"]
    with pytest.raises(ValueError, match="Ridge fits the square loss itself"):
        combine(Ridge(), table(), loss="absolute")


def test_a_late_joiner_starts_at_its_prior_weight():
    rows = {"a": [1, -1, 2, 1, -1, 1], "b": [-2, 2, -1, -2, 2, -2], "c": [None] * 4 + [9, 9]}
    read = read_forecasts(pd.DataFrame(rows).assign(y=0), target="y", blanks="asleep")
    assert combine(BOA(), read, gradient=True).weights[4, 2] == pytest.approx(1 / 3)


def test_ml_poly_has_operas_error_on_electricity_load(shared):
    read = read_forecasts(shared / "peers" / "electric" / "forecasts.csv", target="y")
    assert round(combine(MLPoly(), read, gradient=True).mean_loss ** 0.5) == 1457


def test_a_state_that_starts_as_a_plain_number_takes_its_shape():
    class Mine(jaxll.Learner):
        def init(self, problem, key):
            return 0.0

        def play(self, state, round):
            return state, jax.nn.softmax(jnp.zeros(3) - 0.1 * state)

        def update(self, state, feedback):
            return state + feedback.loss

    np.testing.assert_allclose(
        combine(Mine(), table()).weights, hedge_loop(X, 0.1, "square", False)
    )
