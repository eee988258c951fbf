"""`Combiner` in daily use, against the backtest."""

import contextlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxll
from jaxll.data import Combiner, combine, read_forecasts
from jaxll.data._method import Method
from jaxll.learners import BOA, AdaHedge, Exp3, Hedge, MLPoly, Ridge, Squint
from tests.files import released_combiners as released

FIXTURE = Path(__file__).parent / "fixtures" / "combiner-v1.npz"


def hourly():
    """Six days of four hours. `c` joins, `b` pauses and `a` leaves."""
    rows = np.arange(24)
    frame = pd.DataFrame({"date": [f"2025-01-{6 + row // 4:02}" for row in rows], "hour": rows % 4})
    frame["y"] = 50 + 5 * np.sin(rows)
    for name, bias, awake in [("a", 1, rows < 20), ("b", -2, rows // 4 != 3), ("c", 0, rows >= 8)]:
        frame[name] = np.where(awake, frame.y + bias + np.cos(rows * ord(name)), np.nan)
    return frame


FRAME = hourly()
DAYS = [day.dropna(axis="columns").reset_index(drop=True) for _, day in FRAME.groupby("date")]


@pytest.fixture
def played(monkeypatch):
    """The number of events in each run of a learner."""
    counts, play = [], Method.play

    def counting(method, events, *start, **options):
        counts.append(len(events.target))
        return play(method, events, *start, **options)

    monkeypatch.setattr(Method, "play", counting)
    return counts


def backtest(learner, frame=FRAME):
    return combine(
        learner, read_forecasts(frame, target="y", blanks="asleep"), gradient=True, block=4
    )


def fed(count, learner=None):
    combiner = Combiner(learner or MLPoly(), target="y", gradient=True)
    combiner.update(FRAME[: 4 * count])
    return combiner


def test_day_by_day_it_gives_the_backtests_numbers(tmp_path):
    path, issued, rng = tmp_path / "state.npz", [], np.random.default_rng(0)
    Combiner(BOA(), target="y", gradient=True).save(path)
    for day in DAYS:
        for _ in range(2):  # the job runs twice
            combiner = Combiner.load(path, BOA())
            day = day[rng.permutation(day.columns)]
            issued.append(combiner.predict(day.drop(columns="y")))
            combiner.update(day)
            combiner.save(path)
    expected = backtest(BOA())
    for run in (issued[::2], issued[1::2]):
        np.testing.assert_allclose(np.concatenate(run), expected.forecast, rtol=1e-12)
    assert (combiner.rounds, sorted(combiner.names)) == (24, ["a", "b", "c"])
    assert combiner.backtest(block=4).mean_loss == pytest.approx(expected.mean_loss)


def test_rows_may_overlap_be_spelt_otherwise_and_get_their_target_later():
    combiner = fed(3)
    combiner.update(FRAME[8:20].assign(y=FRAME.y[:14]))
    assert combiner.rounds == 14
    combiner.update(FRAME[4:20].assign(date=pd.to_datetime(FRAME.date)).rename(columns=str.upper))
    np.testing.assert_allclose(combiner.predict(DAYS[5]), backtest(MLPoly()).forecast[20:])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME[8:16].assign(y=FRAME.y + 1), "2025-01-08 0, the target was .* cannot change"),
        (DAYS[3][::-1], "out of order"),
        (DAYS[0].assign(date="2024-12-31"), "'2024-12-31' is out of order"),
        (pd.concat([DAYS[3], DAYS[3]], ignore_index=True), "is already on row 0"),
        (DAYS[3].rename(columns={"y": "price"}), "no column is named 'y'"),
        (DAYS[3].drop(columns="hour"), "known by 'date' and 'hour'"),
        (DAYS[2].assign(date="08.01.2025"), "like '2025-01-08', not '08.01.2025'"),
        (DAYS[3].assign(**{"a-hi-80": DAYS[3].a + 1}), "end of an interval"),
        (DAYS[3].assign(a=1e20), "column 'a': 1e\\+20 is over"),
    ],
)
def test_a_refused_update_names_the_cause_and_changes_nothing(frame, message):
    combiner = fed(3)
    before = combiner.predict(DAYS[3]).tolist()
    with pytest.raises(ValueError, match=message):
        combiner.update(frame)
    assert (combiner.rounds, combiner.predict(DAYS[3]).tolist()) == (12, before)


@pytest.mark.parametrize(
    ("first", "second"),
    [("%d.%m.%Y", "%d.%m.%y"), ("%m/%d/%Y %H:%M:%S", "%m/%d/%Y %H:%M"), ("%d %b %Y", "%Y-%m-%d")],
)
def test_rows_whose_dates_a_spreadsheet_rewrote_are_not_counted_twice(first, second):
    def spelt(form):
        return FRAME.assign(date=pd.to_datetime(FRAME.date).dt.strftime(form))

    combiner = Combiner(MLPoly(), target="y", gradient=True)
    combiner.update(spelt(first)[:12])
    for call in (combiner.update, combiner.predict):
        with pytest.raises(ValueError, match="write them alike"):
            call(spelt(second)[8:16])
    combiner.update(spelt(first)[8:16])
    assert combiner.rounds == 16


def test_a_label_that_gains_a_digit_is_no_new_format():
    frame = FRAME[:4][["y", "a", "b"]].assign(week=[f"week {n}" for n in range(98, 102)])
    combiner = Combiner(MLPoly(), target="y", gradient=True)
    for rows in (frame[:2], frame[2:]):
        combiner.update(rows)
    assert combiner.rounds == 4


def test_a_counter_beside_tomorrows_forecasts_is_no_expert():
    with pytest.raises(ValueError, match="column 'lead' could be a label"):
        fed(3).predict(FRAME[16:20].drop(columns="y").assign(lead=[24, 48, 72, 96]))


def test_rows_without_dates_are_known_by_their_index():
    frame, combiner = FRAME[["y", "a", "b", "c"]], Combiner(MLPoly(), target="y", gradient=True)
    for rows in (frame[:12], frame[8:20], frame[8:20]):
        combiner.update(rows)
    np.testing.assert_allclose(combiner.predict(frame[20:]), backtest(MLPoly()).forecast[20:])
    again = combiner.predict(frame[16:20].drop(columns="y"))
    np.testing.assert_allclose(again, backtest(MLPoly()).forecast[16:20])
    with pytest.raises(ValueError, match="give the rows dates"):
        combiner.update(frame[20:].reset_index(drop=True))


def test_another_learner_and_one_that_needs_a_horizon_are_refused(tmp_path):
    fed(3, Hedge(0.1)).save(path := tmp_path / "state.npz")
    for other, cause in [(Hedge(0.2), "rate"), (MLPoly(), "Hedge")]:
        with pytest.raises(ValueError, match=f"different learner.*{cause}"):
            Combiner.load(path, other)
    with pytest.raises(ValueError, match="tuned to the number of rounds"):
        fed(1, Hedge())


def test_a_stored_state_goes_on():
    """The fixture is `fed(3)` after `update(DAYS[3].assign(y=nan))`. Never write it again."""
    combiner = Combiner.load(FIXTURE, MLPoly())
    assert (combiner.names, combiner.rounds) == (("a", "b", "c"), 12)
    combiner.update(FRAME[12:20])
    np.testing.assert_allclose(combiner.predict(DAYS[5]), backtest(MLPoly()).forecast[20:])


@pytest.mark.parametrize("name", released.JOBS)
def test_a_state_of_0_2_0_opens_whole_and_goes_on_as_it_would_have(name, tmp_path):
    (learner, frame, _), expected = released.JOBS[name], np.load(released.FOLDER / "expected.npz")
    is_own = name == "own-learner"
    with pytest.warns(match="nothing to compare") if is_own else contextlib.nullcontext():
        Combiner.load(released.FOLDER / f"{name}.npz", learner).save(tmp_path / "state.npz")
    combiner = Combiner.load(tmp_path / "state.npz", learner)
    np.testing.assert_allclose(combiner.backtest().forecast, expected[f"{name} backtest"], 1e-10)
    combiner.update(frame[10:18])
    np.testing.assert_allclose(combiner.predict(frame[18:]), expected[f"{name} next"], 1e-10)


@pytest.mark.parametrize("name", released.JOBS_V2)
def test_a_state_of_version_2_opens_whole_and_goes_on_from_its_snapshot(name, tmp_path, played):
    (learner, frame, _), path = released.JOBS_V2[name], released.FOLDER_V2 / f"{name}.npz"
    combiner, expected = Combiner.load(path, learner), np.load(path.with_name("expected.npz"))
    combiner.save(tmp_path / "again.npz")
    stored, again = np.load(path), np.load(tmp_path / "again.npz")
    for array in ("stamps", "offsets", "forecasts", "target", "widths", "order"):
        np.testing.assert_array_equal(again[array], stored[array])
    backtest = combiner.backtest(block=24).forecast
    np.testing.assert_allclose(backtest, expected[f"{name} backtest"], 1e-10)
    played.clear()
    combiner.update(frame[210:230])
    issued = combiner.predict(frame[230:])
    np.testing.assert_allclose(issued, expected[f"{name} next"], 1e-10)
    assert max(played) < 200
    if name == "hedge":
        losses = frame[["a", "b", "c"]].sub(frame.y, axis=0).to_numpy() ** 2
        regret = np.zeros(3)
        for loss in losses[[*range(5), *range(6, 30), 5, *range(30, 230)]]:
            weights = np.exp(0.01 * regret) * ~np.isnan(loss)
            regret += np.nan_to_num(np.nansum(weights * loss) / weights.sum() - loss)
        right = np.average(frame[230:][["a", "b", "c"]], 1, np.exp(0.01 * regret))
        np.testing.assert_allclose(issued, right, 1e-12)


def test_a_state_of_0_2_0_keeps_its_rows_in_time_and_its_clock_steady():
    """It has no offsets from UTC, which the new rows have."""
    learner, frame, options = released.JOBS["zoned"]
    frame = pd.concat([frame] * 3, ignore_index=True)
    frame["time"] = pd.date_range(frame.time[0], periods=60, freq="h")
    combiner = Combiner.load(released.FOLDER / "zoned.npz", learner)
    with pytest.raises(ValueError, match="out of order"):
        combiner.update(frame[:1].assign(time=frame.time - pd.Timedelta(days=1)))
    combiner.update(frame[13:])
    table = read_forecasts(frame, target="y", keep_order=True)
    right = combine(learner, table, block=4, **options).forecast
    np.testing.assert_allclose(combiner.backtest(block=4).forecast, right, 1e-12)


def test_an_expert_that_joins_after_a_snapshot_starts_the_learner_again():
    learner, frame, _ = released.JOBS_V2["hedge"]
    combiner = Combiner.load(released.FOLDER_V2 / "hedge.npz", learner)
    joined = frame[220:].assign(d=frame.y + 0.1 + np.sin(frame.a))
    combiner.update(joined[:10])
    issued = combiner.predict(joined[10:])
    combiner.update(joined[10:].assign(y=np.nan))
    np.testing.assert_allclose(issued, combiner.backtest().forecast[230:], 1e-12)


def test_an_empty_state_of_0_2_0_goes_on():
    combiner = Combiner.load(released.FOLDER / "empty.npz", MLPoly())
    combiner.update(FRAME[:4])
    assert combiner.rounds == 4


def test_a_state_of_0_2_0_whose_dates_cannot_be_parsed_goes_on_in_the_order_of_arrival():
    """It holds these forecasts for `sty 2025` and `lut 2025`."""
    combiner = Combiner.load(released.FOLDER / "unparsed.npz", Hedge(0.1))
    rows = pd.DataFrame({"date": ["lut 2025", "mar 2025"], "y": 1.0, "a": 1.5, "b": 3.5})
    combiner.update(rows)
    weights = 1 / (1 + np.exp(0.1 * 6 * np.arange(3)))
    np.testing.assert_allclose(combiner.backtest().forecast, 1.5 + 2 * weights)


def daily(count):
    rng = np.random.default_rng(0)
    y = 50 + rng.normal(size=count)
    frame = pd.DataFrame({"date": pd.date_range("2025-01-06", periods=count), "y": y})
    return frame.assign(a=y + rng.normal(size=count), b=y + rng.normal(0.3, 1, count))


@pytest.mark.parametrize(
    ("learner", "options"),
    [(Squint(), {"gradient": True}), (Ridge(), {}), (Exp3(rate=0.5), {"key": jax.random.key(3)})],
    ids=["rescaled", "linear", "bandit"],
)
def test_a_day_plays_few_rows_and_gives_the_whole_backtests_numbers(
    learner, options, tmp_path, played
):
    frame, path = daily(600), tmp_path / "state.npz"
    frame.loc[[7, 500], "y"] = np.nan
    whole = combine(learner, read_forecasts(frame, target="y"), **options).forecast
    combiner = Combiner(learner, target="y", **options)
    combiner.update(frame[:575])
    played.clear()
    for day in range(575, 578):  # the snapshot moves on the second
        combiner.save(path)
        combiner = Combiner.load(path, learner)
        combiner.update(frame[day : day + 1])
        issued = [combiner.predict(frame[t : t + 1])[0] for t in (day, day + 1)]
        np.testing.assert_allclose(issued, whole[day : day + 2], rtol=1e-12)
    assert max(played) < 200
    np.testing.assert_allclose(combiner.predict(frame[9:10]), whole[9], rtol=1e-12)


def test_what_was_issued_stays_when_an_expert_joins_or_a_target_comes_late():
    frame, combiner = daily(30), Combiner(AdaHedge(), target="y")
    combiner.update(frame[:20].assign(y=frame.y.drop([5, 19])))

    def past():
        return [combiner.backtest(block=block).forecast[:20].tolist() for block in (1, 4)]

    before = past()
    combiner.update(frame[3:].assign(c=frame.y[20:] + 0.1))
    np.testing.assert_allclose(past(), before, rtol=1e-13)
    assert (combiner.rounds, combiner.names) == (30, ("a", "b", "c"))
    for row in (5, 12):
        again = frame[row : row + 1].assign(c=1.5)
        assert combiner.predict(again)[0] == pytest.approx(before[0][row], rel=1e-13)


def test_a_backtest_checks_the_last_block_though_an_expert_has_yet_to_join():
    frame = daily(8).assign(y=50.0, a=50.5, b=53.0)
    combiner = Combiner(Hedge(0.3), target="y", loss_range=(0, 1), clip=True)
    combiner.update(frame)
    combiner.update(frame[:1].assign(c=50.5))
    assert combiner.backtest(block=4).notes[-1] == "clipped 8 of 16 losses to [0, 1]"


def test_a_late_target_counts_from_then_on():
    frame, combiner = daily(12), Combiner(Hedge(0.3), target="y")
    combiner.update(frame[:11].assign(y=frame.y.drop(5)))
    combiner.update(frame[5:6])
    weights = np.exp(-0.3 * (frame[["a", "b"]].sub(frame.y, axis=0)[:11] ** 2).sum())
    right = np.average(frame.loc[11, ["a", "b"]], weights=weights)
    assert combiner.predict(frame[11:])[0] == pytest.approx(right, rel=1e-12)


@pytest.mark.parametrize(("code", "days"), [(4711, 1), (53, 4), (7, 4)])
def test_a_code_that_comes_one_row_a_day_is_refused(code, days):
    frame, combiner = daily(8).assign(store=code), Combiner(MLPoly(), target="y")
    with pytest.raises(ValueError, match="'store' could be a label"):
        for day in range(days):
            combiner.update(frame[day : day + 1])


def test_a_misspelt_name_is_refused_and_a_blank_takes_nothing_back():
    frame = daily(12)
    for options in ({"experts": ["aa", "b"]}, {"index": "dtae"}):
        with pytest.raises(ValueError, match="no column is named"):
            Combiner(MLPoly(), target="y", **options).update(frame)
    combiner = Combiner(MLPoly(), target="y", experts=["a", "b"])
    combiner.update(frame.assign(y=frame.y[:11]))
    issued = combiner.backtest().forecast[-1]
    combiner.update(frame[11:].assign(a=np.nan))
    assert combiner.backtest().forecast[-1] == issued


def test_rows_sent_again_in_another_zone_count_once_and_without_one_are_refused():
    frame = daily(6).assign(date=pd.date_range("2025-01-06", periods=6, freq="h", tz="Asia/Tokyo"))
    combiner = Combiner(MLPoly(), target="y")
    combiner.update(frame)
    combiner.update(frame.assign(date=frame.date.dt.tz_convert("UTC").astype(str)))
    for call in (combiner.update, combiner.predict):
        with pytest.raises(ValueError, match="time zone"):
            call(frame.assign(date=frame.date.dt.tz_localize(None)))
    assert combiner.rounds == 6


def test_rows_to_be_forecast_keep_their_own_order():
    frame, combiner = daily(12).set_index("date"), Combiner(MLPoly(), target="y")
    combiner.update(frame[:8])
    assert combiner.predict(frame[:7:-1]).tolist() == combiner.predict(frame[8:]).tolist()[::-1]


def test_a_learner_that_differs_only_late_is_refused_unless_vouched_for(tmp_path):
    def learner(late):
        class Mine(jaxll.Learner):
            def init(self, problem, key):
                return jnp.zeros(problem.num_experts)

            def play(self, state, round):
                return state, jax.nn.softmax(-0.1 * state)

            def update(self, state, feedback):
                return state + jnp.where(feedback.round.index < 80, 1, late) * feedback.loss

        return Mine()

    frame, combiner = daily(201), Combiner(learner(1.0), target="y")
    combiner.update(frame[:200])
    combiner.save(path := tmp_path / "state.npz")
    same = Combiner.load(path, learner(1.0))
    assert same.predict(frame[200:]) == combiner.predict(frame[200:])
    with pytest.raises(ValueError, match=r"different learner.*same_code"):
        Combiner.load(path, learner(0.0))
    vouched = Combiner.load(path, learner(0.0), same_code=True)
    weights = np.exp(-0.1 * (frame[["a", "b"]].sub(frame.y, axis=0)[:80] ** 2).sum())
    right = np.average(frame.loc[200, ["a", "b"]], weights=weights)
    assert vouched.predict(frame[200:])[0] == pytest.approx(right, rel=1e-12)  # no old snapshot
