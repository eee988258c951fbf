"""`jaxll replay` and `jaxll certify`, called as a user would."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxll import certify
from jaxll._cli import main
from jaxll.data import read_losses

LOSSES = np.array([[0, 1, 0.5], [0.25, 0.5, 1], [1, 0, 0.5], [0, 1, 0.25]])
NAMES = ["=1+1", "a_b & 50%", "$x$"]
DATES = pd.Index(["2025-01-06", "2025-01-13", "2025-01-20", "2025-01-27"], name="date")
WIDE = pd.DataFrame(LOSSES, columns=NAMES, index=DATES)
FORECASTS = (WIDE * [10, -10, 10] + 100).assign(load=100)


def hedge(losses, rate):
    weights = np.exp(-rate * (np.cumsum(losses, axis=0) - losses))
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.fixture
def jaxll(tmp_path, monkeypatch, capsys):
    """Run a command line beside a few files; return the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    WIDE.to_csv("wide.csv", sep=";", decimal=",")
    FORECASTS.to_csv("forecasts.csv")
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_json_has_the_fixed_keys_and_the_weights_are_saved_as_text(jaxll):
    status, out, err = jaxll("replay wide.csv --learner hedge(rate=2) --json --save-weights w.csv")
    report, weights = json.loads(out), hedge(LOSSES, 2)
    assert (status, report["rounds"], report["experts"]) == (0, 4, NAMES)
    assert report["regret"] == pytest.approx((weights * LOSSES).sum() - 1.25, abs=1e-6)
    assert report["mean_losses"] == LOSSES.mean(axis=0).tolist()
    assert err == "jaxll: note: not experts: column 'date'\n"
    saved = pd.read_csv("w.csv", index_col="date")
    assert (list(saved), list(saved.index)) == (["'=1+1", *NAMES[1:]], list(DATES))
    np.testing.assert_allclose(saved, weights, atol=1e-6)


def test_an_earlier_file_is_replaced_only_on_request_and_the_key_picks_the_draws(jaxll):
    line = "replay wide.csv --learner exp3(rate=1) --save-weights w.csv"
    assert jaxll(line)[0] == 0
    first = pd.read_csv("w.csv")
    assert "w.csv exists" in jaxll(f"{line} --key 1")[2]
    assert first.equals(pd.read_csv("w.csv"))
    assert jaxll(f"{line} --key 1 --overwrite")[0] == 0
    assert not first.equals(pd.read_csv("w.csv"))


def test_text_lists_the_heaviest_expert_first(jaxll):
    lines = jaxll("replay wide.csv --learner hedge(2)")[1].splitlines()
    assert lines[0] == "hedge(2) on 4 rounds"
    assert lines[4].split() == ["=1+1", f"{hedge(LOSSES, 2)[-1, 0]:.4f}", "0.3125"]


def test_rescaling_is_reported(jaxll):
    (3 * WIDE - 1).to_csv("large.csv")
    _, out, err = jaxll("replay large.csv --learner hedge(2) --rescale --json")
    np.testing.assert_allclose(json.loads(out)["last_weights"], hedge(LOSSES, 2)[-1], atol=1e-6)
    assert "rescaled the losses from [-1, 2] to [0, 1]" in err


def test_sleeping_experts(jaxll):
    WIDE.assign(**{"$x$": np.nan}).to_csv("gaps.csv")
    report = json.loads(jaxll("replay gaps.csv --learner hedge(2) --blanks asleep --json")[1])
    expected = (hedge(LOSSES[:, :2], 2) * LOSSES[:, :2]).sum() - 1.25
    assert report["regret"] == pytest.approx(expected, abs=1e-6)
    assert (report["last_weights"][2], report["mean_losses"][2]) == (0, None)


def test_forecasts(jaxll):
    line = "replay forecasts.csv --target load --loss absolute --learner hedge(0.2) --json"
    report = json.loads(jaxll(f"{line} --save-forecast f.csv")[1])
    expected = (hedge(LOSSES, 2) * FORECASTS[NAMES]).sum(axis=1)
    np.testing.assert_allclose(pd.read_csv("f.csv")["forecast"], expected, atol=1e-5)
    assert report["mean_loss"] == pytest.approx(abs(expected - 100).mean(), abs=1e-5)
    assert json.loads(jaxll(f"{line} --gradient")[1])["last_weights"] != report["last_weights"]


def test_experts_that_slept_are_set_beside_the_learner_on_their_own_rounds(jaxll):
    WIDE.assign(**{"$x$": [0.5, np.nan, np.nan, 0.25]}).to_csv("gaps.csv")
    line = "replay gaps.csv --learner hedge(0) --blanks asleep"
    report = json.loads(jaxll(f"{line} --json")[1])
    assert report["awake_rounds"] == [4, 4, 2]
    assert report["learner_mean_losses"][2] == pytest.approx((1.5 + 1.25) / 6)
    assert jaxll(line)[1].splitlines()[-1].split() == ["$x$", "0.3333", "0.375", "2", "0.458333"]


def test_a_daily_job_gives_the_backtest_however_often_it_runs(jaxll):
    options = "--target load --loss absolute --learner hedge(0.2) --json"
    expected = (hedge(LOSSES, 2) * FORECASTS[NAMES]).sum(axis=1)
    for day in (0, 1, 1, 2, 3, 3):
        rows = FORECASTS[max(day - 1, 0) : day + 1]
        rows.assign(load=rows.load[:-1]).iloc[:, ::-1].to_csv("today.csv")
        report = json.loads(jaxll(f"replay today.csv {options} --state s.npz")[1])
        assert report["rounds"] == day
        assert report["forecasts"] == [
            {"labels": [DATES[day]], "forecast": pytest.approx(expected.iloc[day])}
        ]
    saved = Path("s.npz").read_bytes()
    FORECASTS.assign(load=101).to_csv("revised.csv")
    for line, cause in [
        (f"forecasts.csv {options} --loss square", "saved with loss='absolute'"),
        (f"forecasts.csv {options} --target $x$", "saved with target='load'"),
        ("forecasts.csv --target load --loss absolute", "different learner"),
        (f"revised.csv {options}", "a past target cannot change"),
    ]:
        status, _, err = jaxll(f"replay {line} --state s.npz")
        assert status == 1 and cause in err
    assert Path("s.npz").read_bytes() == saved


def test_text_and_a_plot_of_forecasts_state_the_timing(jaxll):
    FORECASTS.assign(load=[100, 100, 100, None]).to_csv("ahead.csv")
    line = "replay ahead.csv --target load --loss absolute --learner hedge(0.2) --save-plot p.png"
    out = jaxll(line)[1].splitlines()
    assert out[2].endswith("(delay 0, block 1)") and Path("p.png").stat().st_size
    assert any(row.startswith("best convex") for row in out)
    expected = hedge(LOSSES, 2)[-1] @ FORECASTS[NAMES].iloc[-1]
    assert out[-1].split() == [DATES[-1], f"{expected:.8g}"]


def test_many_series_keep_every_label(jaxll):
    frame = pd.concat([FORECASTS.assign(site=site, remark="dry") for site in "NS"])
    frame.to_csv("sites.csv")
    line = "replay sites.csv --target load --series site --loss absolute --learner hedge(0.2)"
    report = json.loads(jaxll(f"{line} --block 2 --json --save-forecast f.csv")[1])
    saved = pd.read_csv("f.csv")
    assert list(saved) == ["site", "date", "remark", "target", "forecast", "loss"]
    expected = (hedge(LOSSES, 2)[[0, 0, 2, 2]] * FORECASTS[NAMES]).sum(axis=1)
    np.testing.assert_allclose(saved.forecast, [*expected] * 2)
    assert (list(report["series"]), report["block"]) == (["N", "S"], 2)
    assert "8 rounds in 2 series" in jaxll(f"{line} --block 2")[1]


def test_a_failed_write_leaves_the_old_file_whole(jaxll, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("w.csv").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    status, _, err = jaxll("replay wide.csv --learner hedge(2) --save-weights w.csv --overwrite")
    assert (status, Path("w.csv").read_text()) == (1, "old")
    assert "w.csv: No space left" in err


def test_a_long_table_with_a_short_task(jaxll):
    tasks = [np.stack([LOSSES, 1 - LOSSES], axis=1), np.stack([LOSSES, LOSSES / 2], axis=1)[:2]]
    rows = [
        (k, t, "gh"[g], h, losses[t, g, h])
        for k, losses in enumerate(tasks)
        for t, g, h in np.ndindex(losses.shape)
    ]
    header = ["site", "round", "representation", "hypothesis", "loss"]
    pd.DataFrame(rows, columns=header).to_csv("long.csv", index=False)
    line = "replay long.csv --columns task=site --json --save-weights w.csv"
    report = json.loads(jaxll(f"{line} --learner lifelong(hedge(0),hedge(2))")[1])
    paid = sum((hedge(losses, 2) * losses).sum() / 2 for losses in tasks)
    best = sum(losses.sum(axis=0).min(axis=1) for losses in tasks)
    assert report["regret"] == pytest.approx(paid - best.min(), abs=1e-5)
    assert (report["rounds"], report["tasks"], report["experts"]) == (6, 2, ["g", "h"])
    np.testing.assert_allclose(report["mean_losses"], best / 6)
    assert pd.read_csv("w.csv").to_numpy().tolist() == [[0, 0.5, 0.5], [1, 0.5, 0.5]]


def test_certify(jaxll):
    # The best totals are 0, 0.25, 1.25, 1.25, and its nearest rival's 0.5, 1.5, 1.5, 2.25.
    report = json.loads(jaxll("certify wide.csv --json")[1])
    assert (report["best_name"], report["tau"], report["gaps"][-1]) == ("=1+1", 1, 0.25)
    assert report["table_notes"] == ["not experts: column 'date'"]
    table = read_losses("wide.csv")
    assert report.items() >= certify(table.to_env()).to_dict().items()
    report = json.loads(jaxll("certify forecasts.csv --target load --loss absolute --json")[1])
    assert report["gaps"][-1] == 2.5
    status, out, _ = jaxll("certify wide.csv")
    assert status == 0
    assert "=1+1" in next(line for line in out.splitlines() if line.startswith("Best"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("replay forecasts.csv", "forecasts.csv, line 2, column '=1+1': the loss 100 is outside"),
        ("certify forecasts.csv", "forecasts.csv, line 2, column '=1+1'"),
        ("replay absent.csv", "absent.csv: No such file"),
        ("replay wide.csv --learner squirt", "did you mean 'squint'?"),
        ("replay wide.csv --learner hedge --learner squint", "takes one --learner"),
        ("replay wide.csv --gradient", "--gradient is for forecasts, so it needs --target"),
        ("replay wide.csv --delay 0", "--delay is for forecasts"),
        ("replay forecasts.csv --target load --block 0", "block must be"),
        ("replay forecasts.csv --target load --state wide.csv", "wide.csv"),
        ("replay wide.csv --blanks zero", "blanks must be 'error' or 'asleep'"),
        ("replay wide.csv --columns site", "ROLE=NAME"),
        ("replay wide.csv --save-weights ./wide.csv", "wide.csv is the input"),
        ("replay forecasts.csv --target laod", "no column is named 'laod'; the closest are 'load'"),
    ],
)
def test_a_failure_is_one_line_of_stderr(jaxll, line, message):
    status, out, err = jaxll(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_expert_role_is_spelt_as_the_help_spells_it(jaxll):
    WIDE.melt(var_name="model", value_name="score", ignore_index=False).to_csv("scores.csv")
    line = "replay scores.csv --columns expert=model --columns loss=score --learner hedge(2) --json"
    assert json.loads(jaxll(line)[1])["experts"] == NAMES
