"""Which columns are experts, and which rows are rounds."""

import numpy as np
import pandas as pd
import pytest

from jaxll.data import read_forecasts, read_losses

_rng = np.random.default_rng(0)
ROWS = np.arange(48)
Y = 50 + 10 * _rng.random(48)
FRAME = pd.DataFrame({"y": Y, "a": Y + _rng.normal(size=48), "b": Y + _rng.normal(size=48)})
DATED = FRAME.assign(date=pd.date_range("2025-01-01", periods=48).strftime("%Y-%m-%d"))
DATED = DATED[["date", "y", "a", "b"]]


def assert_clean(table):
    assert table.names == ("a", "b")
    np.testing.assert_allclose(np.column_stack([table.target, table.forecasts]), FRAME)


@pytest.mark.parametrize(
    "label",
    [
        {"horizon": ROWS % 24 + 1},
        {"ts": 1_700_000_000 + 3600 * ROWS},
        {"location": 53},
        {"latitude": 48.85},
        {"lead": ROWS % 4 * 0.25},
    ],
    ids=lambda label: next(iter(label)),
)
def test_a_code_or_a_counter_is_never_played(label):
    (name,), frame = label, DATED.assign(**label)
    with pytest.raises(ValueError, match=f"column '{name}' could be a label.* with index"):
        read_forecasts(frame, target="y")
    assert_clean(read_forecasts(frame, target="y", index=name))
    assert_clean(read_forecasts(frame, target="y", experts=["a", "b"]))


def test_a_counter_beside_losses_is_never_rescaled_with_them():
    with pytest.raises(ValueError, match="column 'horizon' could be a label"):
        read_losses(FRAME.assign(horizon=ROWS % 24 + 1) / [100, 100, 100, 1], rescale=True)


def test_poor_or_rounded_forecasts_are_still_experts():
    frame = FRAME.assign(whole=Y.round().astype(int), mean=55.3, biased=Y + 30)
    assert read_forecasts(frame, target="y").names == ("a", "b", "whole", "mean", "biased")


def test_one_forecast_in_each_row():
    long = DATED.melt(["date", "y"], var_name="model", value_name="forecast")
    with pytest.raises(ValueError, match=r"already on row 0; .* columns if each row holds one"):
        read_forecasts(long, target="y")
    assert_clean(read_forecasts(long, target="y", columns={"expert": "model"}))
    long.loc[50, "y"] += 1
    with pytest.raises(ValueError, match=r"row 50, column 'y': .* an earlier row of this date"):
        read_forecasts(long, target="y", columns={"expert": "model"})


def test_stacked_series_and_repeated_dates_are_not_one_series():
    stacked = pd.concat([DATED.assign(site=site) for site in "NS"], ignore_index=True)
    with pytest.raises(ValueError, match=r"row 48, column 'date': .* row 0; set series"):
        read_forecasts(stacked, target="y")
    with pytest.raises(ValueError, match="no column is named"):
        read_forecasts(stacked, target="y", series=["site", "date"])
    table = read_forecasts(stacked, target="y", series="site")
    assert table.series == {"N": slice(0, 48), "S": slice(48, 96)}
    assert len(read_forecasts(stacked, target="y", keep_order=True).target) == 96
    assert len(read_forecasts(stacked.replace("S", "n"), target="y", series="site").series) == 2
    stacked.loc[3, "site"] = "n"
    with pytest.raises(ValueError, match="'N' and 'n' count as two series"):
        read_forecasts(stacked, target="y", series="site")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_shuffled_dates_are_sorted(write, form):
    frame = DATED.assign(date=pd.to_datetime(DATED.date).dt.strftime(form))
    table = read_forecasts(
        write(frame.sample(frac=1, random_state=0).to_csv(index=False)), target="y"
    )
    assert_clean(table)
    assert "out of order" in table.notes[-1]


@pytest.mark.parametrize("word", ["Mittelwert", "Moyenne", "Max", "Min", "平均"])
def test_a_row_of_statistics_below_dated_rows_is_skipped_and_said(write, word):
    table = read_forecasts(write(DATED.to_csv(index=False) + f"{word},55,54,56\n"), target="y")
    assert_clean(table)
    assert f"skipped line 50 below the table: {word!r}" in table.notes


@pytest.mark.parametrize("blank", ["-", "None"])
def test_a_late_expert_is_not_dropped_as_text(write, blank):
    path = write("y,a,late\n" + f"1.5,2.5,{blank}\n" * 1500 + "1.5,2.5,1.25\n")
    with pytest.raises(ValueError, match=f"line 2, column 'late': '{blank}' .* name it with na"):
        read_forecasts(path, target="y", blanks="asleep")
    table = read_forecasts(path, target="y", blanks="asleep", na=[blank])
    assert (np.isnan(table.forecasts[:, 1]).sum(), table.forecasts[-1, 1]) == (1500, 1.25)


@pytest.mark.parametrize("target", ["12,5", "12,50 EUR"])
def test_a_currency_is_named_as_the_cause(write, target):
    path = write("Tag;y;a\n" + "".join(f"0{day}.01.2025;{target};12,50 EUR\n" for day in (1, 2)))
    with pytest.raises(ValueError, match="'12,50 EUR' is not a number; remove its unit"):
        read_forecasts(path, target="y")


def test_the_ends_of_an_interval_are_not_played_as_forecasts():
    frame = DATED.assign(**{"a-lo-90": DATED.a - 2, "a-hi-90": DATED.a + 2})
    with pytest.raises(ValueError, match=r"'a-lo-90' looks like the end of an interval.* experts"):
        read_forecasts(frame, target="y")
    assert_clean(read_forecasts(frame, target="y", experts=["a", "b"]))


@pytest.mark.parametrize("spelling", ["Se\u0300te", "Sète\0\0", " Sète "])
def test_padding_and_the_encoding_of_an_accent_do_not_split_a_series(write, spelling):
    frame = DATED.assign(site=[spelling if row == 5 else "Sète" for row in ROWS])
    table = read_forecasts(write(frame.to_csv(index=False)), target="y", series="site")
    assert table.series == {"Sète": slice(0, 48)}
