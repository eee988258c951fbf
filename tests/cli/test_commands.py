import contextlib
import errno
import os
import subprocess
import sys
from unittest.mock import Mock

import jax
import numpy as np
import pandas as pd
import pytest

import jaxll
from jaxll._cli import main, output, report
from tests.results.examples import from_regret, study

EXPERIMENT = """
key = 3
seeds = 8
num_rounds = 20
confidence = 0.8
block_size = 4
env = { type = "bernoulli", means = [0.3, 0.5] }
learners = { "=1+1" = "hedge(0.5)", fast = "hedge(4)" }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(EXPERIMENT)
    return tmp_path


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(report.Report, "figures", lambda _: {})


def expected():
    pair = {"=1+1": jaxll.learners.Hedge(0.5), "fast": jaxll.learners.Hedge(4)}
    env = jaxll.envs.Bernoulli([0.3, 0.5])
    return jaxll.run(pair, env, key=3, seeds=8, num_rounds=20, block_size=4)


def failure(capsys, command):
    capsys.readouterr()
    assert main(command.split()) != 0
    error = capsys.readouterr().err
    assert error.startswith("jaxll: error: ") and error.count("\n") == 1
    return error


def test_help_and_reading_an_experiment_import_no_jax():
    script = (
        "import sys; from jaxll._cli import main; main(['--help']); main(['--version']);"
        "status = main(['run', 'study.toml', '--out', 'study.toml']);"
        "assert not {'jax', 'pandas', 'matplotlib'} & set(sys.modules); sys.exit(status + 6)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert f"jaxll {jaxll.__version__}" in done.stdout
    for command in ("demo", "run", "merge", "replay", "certify", "reproduce", "list"):
        assert f"\n  {command} " in done.stdout


def test_run_writes_what_python_gives_and_overwrites_nothing(folder, capsys):
    assert main(["run", "study.toml", "--out", "new/out"]) == 0
    out, truth = folder / "new" / "out", expected()
    result = jaxll.load(out / "result.npz")
    np.testing.assert_array_equal(result.regret, truth.regret)
    assert result.info["experiment_file"]["text"] == EXPERIMENT
    summary = pd.read_csv(out / "summary.csv").query("field == 'regret'")
    assert summary.learner.tolist() == ["'=1+1", "fast"]
    np.testing.assert_allclose(summary.low, truth.mean(confidence=0.8).final.low)
    assert "80% confidence" in capsys.readouterr().out
    assert (out / "regret.png").read_bytes().startswith(b"\x89PNG")
    assert set(os.listdir(out)) == set(report.Report(result).files()) <= set(output.REPORT)

    (out / "summary.md").write_text("my notes")
    assert "--overwrite" in failure(capsys, "run study.toml --out new/out")
    assert (out / "summary.md").read_text() == "my notes"


def test_a_file_takes_its_intervals_over_instances(folder, capsys, no_figures):
    sweep = "[sweep]\nenv.means = [[0.3, 0.5], [0.5, 0.1], [0.4, 0.5]]"
    for over, message in (("key", "over: there is no axis 'key'"), ("Means", None)):
        (folder / "study.toml").write_text(f'{EXPERIMENT}over = "{over}"\n{sweep}')
        assert message is None or message in failure(capsys, "run study.toml --out out")
    assert main(["run", "study.toml", "--out", "out"]) == 0
    assert "from 3 values of env.means" in capsys.readouterr().out
    result, options = jaxll.load("out/result.npz"), {"over": "means", "confidence": 0.8}
    summary = pd.read_csv("out/summary.csv").query("field == 'regret'")
    np.testing.assert_allclose(summary.high, result.mean(**options).final.high)
    paired = result.differences(**options).final
    np.testing.assert_allclose(pd.read_csv("out/differences.csv").p_value, paired.p_value)


@pytest.mark.parametrize("noise", ["none", "bernoulli"])
def test_one_seed_gives_an_interval_over_instances_only_without_noise(folder, no_figures, noise):
    (folder / "study.toml").write_text(
        'seeds = 1\nnum_rounds = 20\nlearner = "hedge(1)"\nover = "gap"\n'
        f'env = "sca(num_experts=2, noise={noise})"\nsweep.env.gap = [0.1, 0.2, 0.3]\n'
    )
    assert main(["run", "study.toml", "--out", "out"]) == 0
    assert np.isfinite(pd.read_csv("out/summary.csv").high[0]) == (noise == "none")


def test_metrics_and_a_back_end_from_the_file_and_from_options(folder, capsys, no_figures):
    (folder / "losses.csv").write_text("a,b\n0,1\n1,0\n0,0.5\n")
    (folder / "study.toml").write_text(
        'seeds = 1\nlearner = "hedge(0)"\nenv.file = "losses.csv"\nbackend = "tuned"\n'
        'record.worst = "quantile-regret(1)"\n'
    )
    command = "run study.toml --out out --backend plain --record dynamic-regret"
    assert main(command.split()) == 0
    assert jaxll.load("out/result.npz").info["backend"] == "plain"
    # Even weights pay 1.25, the experts 1 and 1.5, and each round's best nothing.
    means = pd.read_csv("out/summary.csv").set_index("field")["mean"].to_dict()
    assert means.pop("dynamic-regret.path_length") == 2
    assert means == {"regret": 0.25, "worst": -0.25, "dynamic-regret": 1.25}
    capsys.readouterr()
    assert main(["replay", "losses.csv", "--learner", "hedge(0)", "--record", "DynamicRegret"]) == 0
    assert "\nDynamicRegret 1.25\n" in capsys.readouterr().out


def test_a_closed_pipe_costs_no_file(no_figures):
    closed = Mock(**{"write.side_effect": OSError(errno.EIO, "the terminal is gone")})
    with contextlib.redirect_stdout(closed):
        assert main(["run", "study.toml", "--out", "out"]) == 1
    assert {"result.npz", "summary.csv", "differences.csv"} <= set(os.listdir("out"))


def test_the_numbers_are_printed_before_any_figure_is_drawn(capsys, monkeypatch):
    printed = []
    monkeypatch.setattr(
        "jaxll.plot._style.save_figure", lambda *_: printed.append(capsys.readouterr().out)
    )
    assert main(["run", "study.toml", "--out", "out"]) == 0
    assert "80% confidence" in printed[0]


def test_checkpoint_and_overwrite(folder, capsys, no_figures):
    command = ["run", "study.toml", "--out", "out", "--checkpoint", "kept", "--overwrite"]
    assert main([*command, "--seeds", "4"]) == 0
    assert main(command) == 0
    result = jaxll.load("out/result.npz")
    np.testing.assert_array_equal(result.regret, expected().regret)
    assert result.info["updates"] == 2 * 4 * 20 * 2  # only the four new seeds ran


def test_overwriting_deletes_our_stale_files_and_no_others(folder, capsys, monkeypatch):
    monkeypatch.setattr("jaxll.plot._style.save_figure", lambda figure, path: path.touch())
    assert main(["run", "study.toml", "--out", "out"]) == 0
    before = set(os.listdir("out"))
    for name in ("notes.txt", "heatmap.png"):
        (folder / "out" / name).write_text("mine")
    (folder / "study.toml").write_text(EXPERIMENT.replace(', fast = "hedge(4)"', ""))
    assert main(["run", "study.toml", "--out", "out", "--overwrite"]) == 0
    after = set(os.listdir("out"))
    assert before - after == {"differences.csv", "differences.png", "differences.pdf"}
    assert {"notes.txt", "heatmap.png"} <= after
    assert "not of this run: heatmap.png" in capsys.readouterr().err


@pytest.mark.parametrize("flags", ["", "--overwrite", "--shard 1/2"])
def test_a_second_run_into_one_folder_stops(capsys, monkeypatch, no_figures, flags):
    command, run, errors = f"run study.toml --out out {flags}", jaxll.run, []

    def run_beside_another(**arguments):
        errors.append(failure(capsys, f"{command} --seeds 4"))
        return run(**arguments)

    monkeypatch.setattr("jaxll.run", run_beside_another)
    assert main(command.split()) == 0
    assert len(errors) == 1 and "another command is writing" in errors[0]
    assert not [name for name in os.listdir("out") if name.startswith(".")]


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_folder_without_locks_can_be_filled(folder, monkeypatch, number):
    pytest.importorskip("fcntl")
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(number, "no locks here")))
    with output.reserved(folder / "out", ["result.npz"], overwrite=False):
        (folder / "out" / "result.npz").touch()
    assert os.listdir("out") == ["result.npz"]


def test_a_read_only_folder_fails_before_the_run(capsys, monkeypatch):
    def read_only(path, *arguments, real=os.open, **options):
        if os.path.basename(os.path.dirname(path)) == "out":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path, *arguments, **options)

    monkeypatch.setattr("jaxll.run", None)
    monkeypatch.setattr("os.open", read_only)
    assert "Permission denied" in failure(capsys, "run study.toml --out out")


def test_a_study_grows_through_a_checkpoint_or_a_merge(folder, capsys, no_figures):
    for name, gone in (("first", ', fast = "hedge(4)"'), ("second", '"=1+1" = "hedge(0.5)", ')):
        (folder / f"{name}.toml").write_text(EXPERIMENT.replace(gone, ""))
        assert main(f"run {name}.toml --out {name} --checkpoint blocks".split()) == 0
    assert main(["run", "study.toml", "--out", "grown", "--checkpoint", "blocks"]) == 0
    assert "Nothing was left to run" in capsys.readouterr().out
    assert main(["merge", "first", "second", "--out", "merged"]) == 0
    for out in ("grown", "merged"):
        np.testing.assert_array_equal(jaxll.load(f"{out}/result.npz").regret, expected().regret)
    min((folder / "blocks").glob("block-*")).unlink()
    assert main(["merge", "blocks", "--out", "so-far"]) == 0
    assert "4 of the 16 runs in blocks are unfinished" in capsys.readouterr().err
    (folder / "study.toml").write_text(EXPERIMENT.replace("20", "30"))
    assert main(["run", "study.toml", "--out", "longer", "--checkpoint", "blocks"]) == 0
    assert "num_rounds is 20, not 30" in capsys.readouterr().err
    assert jaxll.load("longer/result.npz").save_at[-1] == 30


def test_shards_merge_to_the_whole(capsys, no_figures):
    assert main(["run", "study.toml", "--out", "parts", "--shard", "2/2"]) == 0
    assert "missing" in failure(capsys, "merge parts --out whole")
    assert main(["run", "study.toml", "--out", "parts", "--shard", "1/2"]) == 0
    assert main(["merge", "parts", "--out", "whole"]) == 0
    assert "80% confidence intervals from 8 seeds" in capsys.readouterr().out
    np.testing.assert_array_equal(jaxll.load("whole/result.npz").regret, expected().regret)


def test_files_that_appear_during_a_run_are_kept(folder, capsys):
    (folder / "result.npz").write_text("another job's")
    assert output.still_free(folder, output.REPORT, overwrite=False).parent == folder
    assert "result.npz appeared" in capsys.readouterr().err


def test_figures_suit_the_result(folder, monkeypatch):
    def drawn(result):
        saved.clear()
        report.Report(result).write(folder)
        return [path.stem for path in saved if path.suffix == ".png"]

    saved = []
    monkeypatch.setattr("jaxll.plot._style.save_figure", lambda figure, path: saved.append(path))
    assert drawn(study()) == ["regret", "sweep", "heatmap", "differences"]
    assert drawn(study().select(learner="$x$", gap=0.1)) == ["regret", "split", "weights"]
    many = from_regret(np.ones((50, 2, 3)), axes=(("learner.rate", range(1, 51)),))
    assert drawn(many) == ["regret", "sweep"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.toml --out out", "absent.toml: No such file"),
        ("run study.toml", "Missing option '--out'"),
        ("run study.toml --out out --shard 0/4", "i in shard i/n must be between 1 and 4"),
        ("run study.toml --out out --process-id 1", "together"),
        ("run study.toml --out study.toml/out", "study.toml/out: Not a directory"),
        ("merge . --out out", "holds no shard"),
        ("merge study.toml --out out", "damaged"),
        ("demo --seeds 0", "--seeds"),
        ("demo --out figure.doc", ".png"),
        ("list sqint", "did you mean 'squint'"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(capsys, command, message):
    assert message in failure(capsys, command)
    assert os.listdir() == ["study.toml"]


def test_list(capsys):
    assert main(["list"]) == main(["list", "DecreasingHedge"]) == 0
    out = capsys.readouterr().out
    assert out.count("decreasing-hedge(scale=2.0") == 2 and "  digits(" in out


def test_the_demo_replaces_only_its_own_file_unasked(folder, capsys, monkeypatch):
    monkeypatch.setattr(
        "jaxll._study.cache.use_compilation_cache", Mock(side_effect=ValueError("started"))
    )
    for name in ("paper.png", "jaxll-demo.png"):
        (folder / name).write_text("mine")
    assert "--overwrite" in failure(capsys, "demo --out paper.png")
    assert "started" in failure(capsys, "demo --out paper.png --overwrite")
    assert "started" in failure(capsys, "demo")


def test_only_the_first_process_writes(monkeypatch):
    asked = {}

    def connected(coordinator, **cluster):
        asked.update(cluster, coordinator=coordinator)
        return contextlib.nullcontext(False)

    monkeypatch.setattr("jaxll._study.cluster.hosts.connected", connected)
    monkeypatch.setattr("jaxll._study.cluster.hosts.watching", contextlib.nullcontext)
    monkeypatch.setattr("jaxll._study.cache.use_compilation_cache", lambda f: asked.update(cache=f))
    flags = "--coordinator 127.0.0.1:1 --num-processes 2 --process-id 1 --cache kept"
    assert main(f"run study.toml --out out {flags}".split()) == 0
    assert asked.pop("cache").name == "kept"
    assert asked == {"coordinator": "127.0.0.1:1", "num_processes": 2, "process_id": 1}
    assert os.listdir() == ["study.toml"]


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt(), 130), (MemoryError(), 1), (jax.errors.JaxRuntimeError("full"), 1)],
)
def test_a_run_that_is_cut_short_shows_no_traceback(monkeypatch, error, status):
    monkeypatch.setattr("jaxll.run", Mock(side_effect=error))
    assert main(["run", "study.toml", "--out", "out"]) == status
