"""Time is parsed however it is spelt, and no row or column of numbers is dropped."""

import numpy as np
import pandas as pd
import pytest

from jaxll.data import Forecasts, read_forecasts, read_losses

MONTHS = pd.date_range("2023-01-01", periods=24, freq="MS")
DAYS = pd.date_range("2024-12-20", periods=24)
HOURS = pd.date_range("2025-01-13 09:00", periods=24, freq="h")
WEEKS = pd.date_range("2020-11-02", periods=24, freq="7D")
QUARTERS = pd.period_range("2019Q3", periods=24, freq="Q")
RISING = np.arange(24) / 24
GERMAN = "Januar Februar März April Mai Juni Juli August September Oktober November Dezember"

SPELLINGS = {
    **{form: MONTHS.strftime(form) for form in ("%b %Y", "%b-%y", "%m/%Y", "%d-%b-%y", "%YM%m")},
    **{form: DAYS.strftime(form) for form in ("%d.%m.%y", "%Y%m%d", "%A, %B %d, %Y", "%d%b%Y")},
    **{form: HOURS.strftime(form) for form in ("%m/%d/%Y %I:%M %p", "%d %b %Y %I%p")},
    **{form: HOURS.strftime(form) for form in ("%Y-%m-%d %H", "%d.%m.%Y %H.%M", "%Y%m%d_%H%M")},
    **{form: WEEKS.strftime(form) for form in ("%G-W%V", "KW %V/%G", "%G-%V")},
    **{form: QUARTERS.strftime(form) for form in ("%YQ%q", "Q%q %Y", "%qQ%y")},
    "1/25/24": [f"{day.month}/{day.day}/{day.year % 100}" for day in DAYS],
    "German": [f"{GERMAN.split()[month.month - 1]} {month.year}" for month in MONTHS],
    "two offsets": pd.date_range("2025-10-25 20:00", periods=24, freq="h", tz="CET").astype(str),
}


def rounds_in(path):
    """The losses in the order of play, as each reader gives them."""
    frame = pd.read_csv(path, dtype=str)
    time = frame.columns[0]
    long = frame.assign(expert="m", y=0.5).rename(columns={"a": "loss"}).drop(columns="b")
    return [
        lambda: read_losses(path).losses[:, 0],
        lambda: read_forecasts(path, target="a").target,
        lambda: read_losses(long.drop(columns="y"), columns={"round": time}).losses[:, 0],
        lambda: read_forecasts(long, target="y", columns={"expert": "expert"}).forecasts[:, 0],
    ]


@pytest.mark.parametrize("header", ["date", "Zeitraum"])
@pytest.mark.parametrize("times", SPELLINGS.values(), ids=SPELLINGS)
def test_newest_first_is_played_oldest_first(write, times, header):
    if header != "date" and times[0].isdecimal():
        header = "ds"  # only a header tells such numbers from an expert's
    frame = pd.DataFrame({header: times, "a": RISING, "b": RISING + 0.01})
    for read in rounds_in(write(frame[::-1].to_csv(index=False))):
        np.testing.assert_allclose(read(), RISING, atol=1e-12)


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("week", [f"week {n}" for n in range(1, 25)]),
        ("date", DAYS.strftime("%b %d")),
        ("date", DAYS.strftime("%d.%m.")),
        ("month", MONTHS.strftime("%m/%y")),
        ("year", range(2000, 2024)),
    ],
)
def test_a_count_or_a_date_without_a_year_must_run_forwards(write, header, times):
    frame = pd.DataFrame({header: times, "a": RISING, "b": RISING + 0.01})
    for read in rounds_in(write(frame.to_csv(index=False)))[:2]:
        np.testing.assert_allclose(read(), RISING, atol=1e-12)
    path = write(frame[::-1].to_csv(index=False))
    for read in rounds_in(path)[:2]:
        with pytest.raises(ValueError, match="out of order"):
            read()
    np.testing.assert_allclose(read_losses(path, keep_order=True).losses[::-1, 0], RISING)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2025-01-06", "2025-02-30", "2025-03-01"], "row 1, .*'2025-02-30' is no date"),
        (["soon", "2025-01-07", "2025-01-08"], "row 0, .*'soon' is no date"),
        (["13.01.2025 16:00", "13.01.2025 71:00", "13.01.2025 24:00"], "row 1, .* no such hour"),
        (["sty 2025", "lut 2025", "kwi 2025"], "'sty 2025' is no date"),
        (["5 sty 2025", "2 lut 2025", "9 lut 2025"], "'5 sty 2025' is no date"),
        (pd.to_datetime(["2025-01-07", None, "2025-01-06"]), "row 1, .* the cell is empty"),
        (["2025-01-06 01:00+09:00", "2025-01-06 02:00", "2025-01-06 03:00"], "has a time zone"),
    ],
)
def test_a_time_that_cannot_be_parsed_is_an_error(times, message):
    with pytest.raises(ValueError, match=message):
        read_losses(pd.DataFrame({"date": times, "a": RISING[:3]}))


def test_hours_that_run_backwards_beside_their_date_are_refused():
    frame = pd.DataFrame({"date": "2025-01-06", "time": ["3 PM", "1 PM", "9 AM"], "a": RISING[:3]})
    with pytest.raises(ValueError, match="out of order"):
        read_losses(frame)
    assert len(read_losses(frame[::-1]).losses) == 3


@pytest.mark.parametrize("last", ["baseline", "Total", "Totalia", "# 3", "mean of all"])
def test_the_last_expert_or_series_is_no_footer(write, last):
    names = ["model 1", "model 2", last]
    long = "".join(f"{name},{t},0.5\n" for name in names for t in range(20))
    assert read_losses(write(f"expert,round,loss\n{long}")).names == tuple(names)
    rows = "".join(f"{name},{day:%b %Y},1.5,2.5\n" for name in names for day in MONTHS)
    table = read_forecasts(write(f"id,ds,y,a\n{rows}Total,,9,9\n"), target="y", series="id")
    assert (list(table.series), len(table.target)) == (names, 72)


def test_rows_with_names_and_no_time_are_all_rounds(write):
    text = "site,a\nsite 1,0.5\nsite 2,0.5\nTotal Energies,0.25\nSource: our own\n"
    assert read_losses(write(text)).losses.ravel().tolist() == [0.5, 0.5, 0.25]


def test_a_code_with_letters_below_whole_ones_is_no_footer(write):
    path = write("id,y,a\n1,1.5,2.5\n2,1.5,2.5\n3,1.5,2.5\nA7,1.5,2.5\n")
    assert list(read_forecasts(path, target="y", series="id").series) == ["1", "2", "3", "A7"]


def test_a_remark_that_starts_with_a_date_is_no_clock():
    frame = pd.DataFrame({"date": DAYS, "remark": ["5 May 2020", *[None] * 23], "a": RISING})
    np.testing.assert_array_equal(read_losses(frame[::-1]).losses[:, 0], RISING)


def test_totals_that_also_sum_the_rounds_are_a_footer(write):
    assert (
        len(read_losses(write("name,round,a\nx,1,0.5\ny,2,0.5\nz,3,0.5\nTotal,6,1.5\n")).losses)
        == 3
    )


def test_experts_whose_names_could_be_counters_are_played_or_refused():
    whole = np.random.default_rng(0).integers(0, 6, (50, 20))
    for names in ("ABCDEFGHIJKLMNOPQRST", "AKNT"):
        frame = pd.DataFrame(whole[:, : len(names)], columns=[*names])
        assert read_losses(frame, loss_range=(0, 5)).names == tuple(names)
    for name, values in [("week", whole[:, 2]), ("index", whole[:, 2] / 7)]:
        frame = pd.DataFrame({"y": whole[:, 0], "a": whole[:, 1], name: values})
        with pytest.raises(ValueError, match=f"'{name}' could be a label"):
            read_forecasts(frame, target="y")
        assert read_forecasts(frame, target="y", experts=["a", name]).names == ("a", name)


def test_further_numbers_in_a_long_table_must_be_named():
    frame = pd.DataFrame({"round": [1, 2], "expert": "a", "loss": 0.5, "weight": [0.3, 0.9]})
    with pytest.raises(ValueError, match="'weight' holds numbers"):
        read_losses(frame)
    for options in ({"index": "weight"}, {"columns": {"loss": "loss"}}):
        assert read_losses(frame, **options).losses.tolist() == [[0.5], [0.5]]


@pytest.mark.parametrize("codes", [("3.1", "3.10"), ("7", "007"), ("1000", "1e3"), ("3", "3.0")])
def test_codes_stay_as_written_however_far_down(write, codes):
    rows = "".join(f"{code},{t},0.5,0.25\n" for code in codes for t in range(300))
    path = write(f"item,ds,y,a\n{rows}")
    assert tuple(read_forecasts(path, target="y", series="item").series) == codes
    assert read_losses(path, columns={"expert": "item", "round": "ds", "loss": "a"}).names == codes
    table = read_forecasts(path, target="y", columns={"expert": "item"})
    assert table.names == codes
    table = read_forecasts(path, target="y", index="item", keep_order=True)
    assert tuple(table.labels.unique()) == codes


def test_codes_stay_text_in_a_file_that_pandas_reads_in_chunks(write):
    rows = "".join(
        f"{code},1.5,2.5\n" * n for code, n in [("A1", 300), ("3.10", 600_000), ("3.1", 9)]
    )
    table = read_forecasts(write(f"item,y,a\n{rows}"), target="y", series="item")
    assert list(table.series) == ["A1", "3.10", "3.1"]


def test_plain_whole_codes_are_numbers(write):
    path = write("store,y,a\n12,1.5,2.5\n7,1.5,2.5\n")
    assert list(read_forecasts(path, target="y", series="store").series) == [12, 7]


@pytest.mark.parametrize(("filed", "index"), [("forecast_date", "ends"), ("sent", None)])
def test_models_that_file_on_different_days_share_a_round(filed, index):
    frame = pd.concat(
        pd.DataFrame({"model": name, filed: WEEKS - pd.Timedelta(days=lead), "ends": WEEKS})
        .assign(value=RISING + lead, y=RISING)
        for name, lead in [("early", 6), ("late", 5)]
    ).reset_index(drop=True)  # fmt: skip
    table = read_forecasts(frame, target="y", columns={"expert": "model"}, index=index)
    np.testing.assert_array_equal(table.forecasts, RISING[:, None] + [6, 5])
    assert list(table.labels) == list(WEEKS)


def test_pandas_inputs_are_never_paired_against_their_labels():
    frame = pd.DataFrame({"b": RISING + 1, "a": RISING}, index=DAYS)
    table = Forecasts(forecasts=frame, target=frame.a, names=("a", "b"))
    np.testing.assert_array_equal(table.forecasts, RISING[:, None] + [0, 1])
    with pytest.raises(ValueError, match="index in different orders"):
        Forecasts(forecasts=frame, target=frame.a.sample(frac=1, random_state=0), names=("a", "b"))
    with pytest.raises(ValueError, match="runs backwards"):
        Forecasts(forecasts=frame[::-1], target=frame.a[::-1], names=("a", "b"))


def moments(table, field="moments"):
    return [str(moment) for moment in getattr(table._times, field).astype("M8[us]").astype("M8[m]")]


@pytest.mark.parametrize(
    ("times", "meant"),
    [
        (["31.12.99", "01.01.00"], ["1999-12-31T00:00", "2000-01-01T00:00"]),
        (["Q4 2024", "Q1 2025"], ["2024-10-01T00:00", "2025-01-01T00:00"]),
        (["13.01.2025 9:00 +05:30"], ["2025-01-13T03:30"]),
        (["13.01.2025 9:00 -03:30"], ["2025-01-13T12:30"]),
        # With the day first, these would be twelve days in each of two Januaries.
        (MONTHS.strftime("%m/%d/%Y"), [*MONTHS.strftime("%Y-%m-%dT00:00")]),
    ],
    ids=["century", "quarter", "east", "west", "months"],
)
def test_a_date_is_the_moment_that_it_names(times, meant):
    frame = pd.DataFrame({"date": times, "y": 1.5, "a": 2.5})
    assert moments(read_forecasts(frame, target="y")) == meant


def test_a_cutoff_has_the_day_where_the_other_dates_have_it():
    frame = pd.DataFrame({"ds": ["02/12/2025", "02/13/2025"], "cutoff": "02/11/2025"})
    table = read_forecasts(frame.assign(y=1.5, a=2.5), target="y")
    assert moments(table, "cutoffs") == ["2025-02-11T00:00"] * 2
