import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy import stats

from jaxll import Result
from jaxll._cli import main
from jaxll._reproduce import TITLES, adaptive, comparison, lifelong, output, single_task
from jaxll._reproduce.figure import as_result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_list_is_instant_and_complete():
    code = (
        "import sys, jaxll._cli as c; c.main(['reproduce', '--list']); print('jax' in sys.modules)"
    )
    *lines, has_jax = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert has_jax == "False"
    assert [line.split()[0] for line in lines] == list(TITLES)
    modules = adaptive, comparison, lifelong, single_task
    for name in TITLES:
        assert sum(hasattr(module, name.replace("-", "_")) for module in modules) == 1


def test_each_figure_is_written_with_its_data(folder, capsys):
    assert main(["reproduce", "Masked_Drift", "small-loss", "masked-drift", "--quick"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("masked-drift:") == 1
    assert "6566" in printed
    out = folder / "jaxll-figures"
    assert len(list(out.iterdir())) == 4
    assert imread(out / "masked-drift.png").std() > 0.05

    table = pd.read_csv(out / "masked-drift.csv").query("x == 100000").set_index("series")
    assert table.value["bound as printed"] == pytest.approx(767, abs=0.5)
    assert table.kind.tolist() == ["measured", "measured", "theory", "theory"]
    assert table.low.isna().all()
    noisy = pd.read_csv(out / "small-loss.csv").query("kind == 'measured'")
    assert ((noisy.low < noisy.value) & (noisy.value < noisy.high)).all()


def test_no_file_is_replaced_unasked(folder, capsys, monkeypatch):
    monkeypatch.setattr(output, "write_all", lambda *_, **__: None)
    (folder / "jaxll-figures").mkdir()
    for place in (folder, folder / "jaxll-figures"):
        (place / "digits.csv").write_text("mine")
    assert main(["reproduce", "digits", "--out", "."]) == 1
    assert "already has digits.csv" in capsys.readouterr().err
    assert main(["reproduce", "digits", "--out", ".", "--overwrite"]) == 0
    assert main(["reproduce", "digits"]) == 1


def test_a_misspelt_name_is_refused_before_anything_runs(folder, capsys):
    assert main(["reproduce", "digits", "lockin"]) == 1
    assert "did you mean 'lock-on'" in capsys.readouterr().err
    assert not list(folder.iterdir())


def test_a_failure_is_reported_and_spares_the_other_figures(folder, capsys, monkeypatch):
    def fail(figure, quick):
        raise MemoryError

    monkeypatch.setattr(lifelong, "lock_on", fail)
    monkeypatch.setattr(output, "_AT_ONCE", 1)
    assert main(["reproduce", "lock-on", "adversarial-meta", "--quick"]) == 1
    assert (folder / "jaxll-figures" / "adversarial-meta.png").exists()
    assert "out of memory" in capsys.readouterr().err


def test_the_league_pairs_by_seed_and_corrects_for_every_cell(folder, monkeypatch):
    """Made-up regrets stand in for the runs, which take minutes."""
    made = []

    def run(learners, envs, *, seeds):
        rng = np.random.default_rng(0)
        half = rng.normal(size=(len(learners), len(envs), seeds // 2, 1))
        noise = np.concatenate([half, -half], axis=2)  # without skew, the test is Student's
        shared = 100 * rng.normal(size=noise.shape[1:])
        made.append(noise + shared + np.reshape([0, -5, 5, 1, 0, 0], (-1, 1, 1, 1)))
        regret = np.concatenate([np.zeros_like(noise), made[-1]], axis=-1)
        axes = ("learner", tuple(learners)), ("env", tuple(envs))
        return Result._from_arrays(
            {"regret": regret}, seeds=np.arange(seeds), save_at=[1, 2], by_task=True, axes=axes
        )

    monkeypatch.setattr(comparison, "run", run)
    for name in ("digits", "weather"):
        monkeypatch.setattr(comparison.datasets, name, object)
    figure = output.measure("league", quick=False)
    regret = made[0][..., 0]
    assert regret.shape[:2] == (6, 24)
    p_values = stats.ttest_rel(regret[3], regret[0], axis=-1).pvalue
    assert figure.numbers["every_round: settings worse"] == (p_values < 0.05 / 120).sum()
    assert (p_values < 0.05 / 120).sum() < (p_values < 0.05).sum()
    assert figure.numbers["adaptive_lifelong: settings better"] == 24
    assert figure.numbers["ewa_ll: settings worse"] == 24

    output.write("league", figure, folder, quick=True)
    table = pd.read_csv(folder / "league.csv").set_index(["series", "x"])
    expected = (regret[2, -1] - regret[0, -1]).mean()
    assert table.value["ewa_ll - Algorithm 5", "weather"] == pytest.approx(expected)
    assert (folder / "league.md").read_text(encoding="utf-8").count("| decoy, n = 200") == 2


@pytest.mark.parametrize(
    ("samples", "text"),
    [([[1.0], [2.0], [3.0]], "2.0 [-0.5, 4.5]"), ([[3.0], [3.0000001]], "3"), ([6565.7], "6566")],
)
def test_only_random_numbers_get_an_interval_and_it_is_always_in_brackets(samples, text):
    assert output.number_text(as_result(samples, [1]).mean().final) == text
