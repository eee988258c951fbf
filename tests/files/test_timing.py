"""Which targets each forecast uses, against Hedge's weights written out from those targets."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxll._cli import main
from jaxll.data import Combiner, combine, read_forecasts
from jaxll.learners import Delayed, Hedge, Ridge

RATE = 0.05
DAY = pd.Timedelta(days=1)


def rows(seed=0, **labels):
    frame = pd.DataFrame(labels)
    noise = np.random.default_rng(seed).normal(size=(3, len(frame)))
    return frame.assign(y=20 + noise[0], a=20 + noise[1], b=20 + noise[2])


def expected(frame, knows):
    """`knows[t, s]` says whether row t may use the target of row s."""
    forecasts = frame[["a", "b"]].to_numpy()
    weights = np.exp(-RATE * (np.asarray(knows) @ (forecasts - frame[["y"]].to_numpy()) ** 2))
    return (weights * forecasts).sum(axis=1) / weights.sum(axis=1)


def by_cutoff(frame, name="cutoff"):
    return expected(frame, frame.ds.to_numpy() <= frame[[name]].to_numpy())


def combined(frame, *, keep_order=False, series=None, index=None, **timing):
    table = read_forecasts(frame, target="y", series=series, index=index, keep_order=keep_order)
    return combine(Hedge(RATE), table, **timing)


def windows(step, horizon, missing=(), seed=0):
    pairs = [(c, c + h) for c in range(0, 20, step) for h in range(1, horizon + 1)]
    cutoff, ds = np.array([pair for pair in pairs if pair[1] not in missing]).T
    start = pd.Timestamp("2025-01-01")
    return rows(
        seed, ds=start + pd.to_timedelta(ds, "D"), cutoff=start + pd.to_timedelta(cutoff, "D")
    )


@settings(max_examples=10, derandomize=True)
@given(
    step=st.integers(4, 7),
    horizon=st.integers(2, 6),
    missing=st.sets(st.integers(2, 20), max_size=3),
)
@example(step=2, horizon=6, missing=set())  # three windows hold each date
def test_windows_with_gaps_and_overlaps_use_the_targets_up_to_their_cutoff(step, horizon, missing):
    frame = windows(step, horizon, missing)
    shuffled = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    np.testing.assert_allclose(combined(shuffled).forecast, by_cutoff(frame), rtol=1e-12)


def test_cutoffs_hold_on_every_path(tmp_path, capsys):
    frame = windows(5, 5, missing=[3])
    right, combiner = by_cutoff(frame), Combiner(Hedge(RATE), target="y")
    combiner.update(frame[:12])
    days = {name: (frame[name] - frame.ds[0]).dt.days for name in ("ds", "cutoff")}
    eighths = {name: numbers / 8 for name, numbers in days.items()}
    local = {name: frame[name].dt.strftime("%d/%m/%Y") for name in ("ds", "cutoff")}
    long = frame.melt(["ds", "cutoff", "y"], var_name="model")
    for got in [
        combined(frame, keep_order=True).forecast,
        combined(frame.assign(**days)).forecast,
        combined(frame.assign(**eighths), index="ds").forecast,
        combined(frame.assign(**local)).forecast,
        combined(frame.rename(columns={"cutoff": "Issue date"})).forecast,
        combine(
            Hedge(RATE), read_forecasts(long, target="y", columns={"expert": "model"})
        ).forecast,
        np.append(combiner.backtest().forecast, combiner.predict(frame[12:14])),
    ]:
        np.testing.assert_allclose(got, right[: len(got)], rtol=1e-12)
    frame.to_csv(path := tmp_path / "windows.csv", index=False)
    for more in ([], ["--state", str(tmp_path / "state.npz")]):
        main(["replay", str(path), "--target", "y", "--learner", f"hedge({RATE})", "--json", *more])
        report = json.loads(capsys.readouterr().out)
        assert report["cutoffs"] and report["mean_loss"] == pytest.approx(
            ((right - frame.y) ** 2).mean()
        )


def test_series_stacked_window_by_window_each_keep_their_cutoffs():
    shops = {name: windows(4, 4, seed=seed).assign(shop=name) for seed, name in enumerate("pq")}
    stacked = pd.concat(shops.values()).sort_values("cutoff", kind="stable", ignore_index=True)
    for name, got in combined(stacked, series="shop").items():
        np.testing.assert_allclose(got.forecast, by_cutoff(shops[name]), rtol=1e-12)
        assert "up to its cutoff" in repr(got)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(cutoff=f.cutoff.dt.tz_localize("UTC")), "write the two alike"),
        (lambda f: f.drop(columns="ds"), "what time they are for"),
    ],
)
def test_a_cutoff_that_cannot_be_kept_is_an_error(change, message):
    with pytest.raises(ValueError, match=message):
        combined(change(windows(4, 4)))


def test_a_row_never_knows_its_own_target_and_a_later_date_is_no_cutoff():
    frame = windows(4, 4)
    earlier = frame.ds.to_numpy() < frame[["ds"]].to_numpy()
    late = frame.assign(cutoff=frame.ds + DAY)
    for table in (late, late.rename(columns={"cutoff": "created"})):
        np.testing.assert_allclose(combined(table).forecast, expected(frame, earlier), rtol=1e-12)
    for name in ("run_date", "made_on", "vintage", "train_end", "FCST_DATE"):
        swapped = frame.rename(columns={"ds": "forecast_date", "cutoff": name})
        np.testing.assert_allclose(combined(swapped).forecast, by_cutoff(frame), rtol=1e-12)


def test_a_row_does_not_learn_its_target_from_the_window_before():
    frame = windows(2, 3)
    frame["ds"] -= DAY  # each window starts on its cutoff, where the last one ended
    ds = frame.ds.to_numpy()
    knows = (ds <= frame[["cutoff"]].to_numpy()) & (ds < ds[:, None])
    np.testing.assert_allclose(combined(frame).forecast, expected(frame, knows), rtol=1e-12)


@pytest.mark.parametrize(("hour", "last_known"), [(0, 1), (12, 2)])
def test_a_date_with_a_column_of_hours_is_not_known_at_its_noon(hour, last_known):
    day = np.arange(24) // 4
    date = pd.Timestamp("2025-01-06") + pd.to_timedelta(day, "D")
    frame = rows(date=date, hour=np.arange(24) % 4 * 6, cutoff=date - DAY + hour / 24 * DAY)
    right = expected(frame, day <= day[:, None] - last_known)
    np.testing.assert_allclose(combined(frame).forecast, right, rtol=1e-12)


def test_a_long_state_keeps_to_recent_and_to_old_cutoffs():
    frame, combiner = rows(ds=pd.date_range("2025", periods=152)), Combiner(Hedge(RATE), target="y")
    combiner.update(frame[:150])
    for days in (5, 140):
        frame["cutoff"] = frame.ds - days * DAY
        np.testing.assert_allclose(combiner.predict(frame[150:]), by_cutoff(frame)[150:], 1e-12)


def test_a_late_linear_learner_still_sees_each_rows_own_forecasts():
    class Highest(Ridge):
        def play(self, state, round):
            return state, jax.nn.one_hot(round.context.argmax(), 2)

    frame = rows(ds=range(12))
    got = combine(Highest(), read_forecasts(frame, target="y"), block=4)
    np.testing.assert_allclose(got.forecast, frame[["a", "b"]].max(axis=1))


SPRING = pd.date_range("2025-03-29", "2025-04-01", freq="h", tz="Europe/Paris", inclusive="left")
AUTUMN = pd.date_range("2025-10-25", "2025-10-28", freq="h", tz="Europe/Paris", inclusive="left")
WORKING = pd.bdate_range("2025-01-06", periods=30).delete([8])
TRADING = pd.DatetimeIndex([d + pd.Timedelta(hours=h) for d in WORKING[:10] for h in (9, 12, 15)])
MONTHS = pd.date_range("2023-01-01", periods=24, freq="MS").delete([4])


@pytest.mark.parametrize(
    ("labels", "block", "period"),
    [
        ({"time": SPRING}, 24, SPRING.day_of_year),
        ({"time": SPRING.tz_localize(None)}, 24, SPRING.day_of_year),
        ({"date": SPRING.strftime("%d.%m.%Y"), "hour": SPRING.hour + 1}, 24, SPRING.day_of_year),
        ({"time": SPRING[SPRING.hour != 2]}, 24, SPRING[SPRING.hour != 2].day_of_year),
        ({"time": AUTUMN.astype(str)}, 24, AUTUMN.day),
        ({"date": WORKING}, 5, WORKING.isocalendar().week.to_numpy(int)),
        ({"time": TRADING.delete(4)}, 3, TRADING.delete(4).day),
        ({"month": MONTHS.strftime("%d/%m/%Y")}, 3, 4 * MONTHS.year + MONTHS.quarter),
        ({"date": (45000 + np.delete(np.arange(48), 2) / 24).round(5)}, 24, np.arange(47) > 22),
        ({"ds": np.delete(np.arange(20), 2)}, 4, np.delete(np.arange(20), 2) // 4),
    ],
    ids=[
        "spring",
        "naive",
        "hour column",
        "no 2 am",
        "autumn",
        "holiday",
        "trading",
        "months",
        "serial",
        "numbers",
    ],
)
def test_blocks_follow_the_clock(labels, block, period):
    frame, period = rows(**labels), np.asarray(period)
    right = expected(frame, period < period[:, None])
    np.testing.assert_allclose(combined(frame, block=block).forecast, right, rtol=1e-12)
    combiner = Combiner(Delayed(Hedge(RATE), block=block), target="y")
    combiner.update(frame[:-2])
    got = np.append(combiner.backtest().forecast, combiner.predict(frame[-2:]))
    np.testing.assert_allclose(got, right, rtol=1e-12)


def test_a_delay_counts_missing_hours_but_not_holidays():
    hours = np.delete(np.arange(40), [5, 6, 20])
    frame = rows(time=pd.Timestamp("2025-01-06") + pd.to_timedelta(hours, "h"))
    right = expected(frame, hours < hours[:, None] - 3)
    np.testing.assert_allclose(combined(frame, delay=3).forecast, right, rtol=1e-12)
    frame, t = rows(date=WORKING), np.arange(len(WORKING))
    np.testing.assert_allclose(
        combined(frame, delay=1).forecast, expected(frame, t < t[:, None] - 1)
    )


def test_blocks_of_irregular_times_are_refused_unless_rows_are_to_be_counted():
    days, t = np.cumsum([1, 5, 3, 9, 2, 13, 6, 4]), np.arange(8)
    frame = rows(date=pd.Timestamp("2025-01-06") + pd.to_timedelta(days, "D"))
    with pytest.raises(ValueError, match="no regular step"):
        combined(frame, block=2)
    got = combined(frame, block=2, keep_order=True).forecast
    np.testing.assert_allclose(got, expected(frame, t // 2 < t[:, None] // 2))
