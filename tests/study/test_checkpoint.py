import errno
import os
import shutil
import signal
import threading

import jax
import numpy as np
import pytest

import jaxll
from jaxll._study.schedule import hardware, jobs
from jaxll.learners import Hedge
from tests.archive.raw import write_archive
from tests.study.common import FIXTURES, blocks_in, small_run, wait_for_blocks


def test_a_killed_run_resumes_to_the_same_bits(tmp_path, whole, seeds_run, start_child):
    child = start_child("stalled", tmp_path)
    wait_for_blocks(tmp_path, 3, child)
    child.kill()
    child.wait()
    before = blocks_in(tmp_path)
    result = small_run(seeds=50, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, whole.regret[:50])
    np.testing.assert_array_equal(result.pseudo_regret, whole.pseudo_regret[:50])
    assert len(before) == 3 and before.items() <= blocks_in(tmp_path).items()
    assert len(seeds_run) == 50 - 3 * 8


def test_ctrl_c_exits_cleanly_in_the_middle_of_a_block_of_hours(start_child):
    child = start_child("endless")
    assert child.stdout.readline() == "running\n"
    child.send_signal(signal.SIGINT)
    assert child.wait(60) == -signal.SIGINT


def test_more_seeds_extend_it_and_fewer_read_it(tmp_path, whole, seeds_run):
    small_run(seeds=13, checkpoint=tmp_path / "new" / "folder")
    seeds_run.clear()
    extended = small_run(seeds=30, checkpoint=tmp_path / "new" / "folder")
    assert sorted(seeds_run) == list(range(13, 30))
    np.testing.assert_array_equal(extended.regret, whole.regret[:30])
    seeds_run.clear()
    some = small_run(seeds=[29, 3, 14], checkpoint=tmp_path / "new" / "folder")
    np.testing.assert_array_equal(some.regret, whole.regret[[29, 3, 14]])
    assert seeds_run == [] and some.info["block_size"] == 8


def test_other_cores_resume_with_the_first_block_size(tmp_path, whole, monkeypatch, seeds_run):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 4)
    monkeypatch.setattr(jobs, "_BRIEF", 0)
    assert small_run(seeds=32, block_size=None, checkpoint=tmp_path).info["block_size"] == 8
    (tmp_path / min(blocks_in(tmp_path))).unlink()
    monkeypatch.setattr(hardware, "usable_cores", lambda: 1)
    seeds_run.clear()
    result = small_run(seeds=32, block_size=None, checkpoint=tmp_path)
    assert len(seeds_run) == result.info["block_size"] == 8
    np.testing.assert_array_equal(result.regret, whole.regret[:32])


def test_a_sweep_resumes_cell_by_cell(tmp_path, seeds_run):
    learners = {"swept": Hedge(1), "fixed": lambda: Hedge(2)}
    options = {"seeds": 12, "sweep": {"learner.rate": [0.1, 0.5]}, "checkpoint": tmp_path}
    first = small_run(learners, **options)
    (tmp_path / min(blocks_in(tmp_path))).unlink()
    seeds_run.clear()
    np.testing.assert_array_equal(small_run(learners, **options).regret, first.regret)
    assert len(seeds_run) in (4, 8)


@pytest.mark.parametrize(("change", "where"), [({"key": 8}, "key"), ({}, "dtype")])
def test_a_different_experiment_is_refused(tmp_path, change, where):
    small_run(seeds=8, checkpoint=tmp_path)
    before = blocks_in(tmp_path)
    with jax.enable_x64(not change), pytest.raises(ValueError, match=f"different exp.*{where}"):
        small_run(seeds=8, checkpoint=tmp_path, **change)
    assert blocks_in(tmp_path) == before


@pytest.mark.parametrize(
    "change",
    [
        {"num_rounds": 41},
        {"save_at": [10, 20, 40]},
        {"record": "loss"},
        {"record": {"twice": jaxll.metrics.QuantileRegret(0.5)}},
        {"record": "final_state"},
        {"switches": 1},
    ],
)
def test_what_more_is_asked_runs_and_what_is_dropped_costs_nothing(tmp_path, whole, change):
    small_run(seeds=8, checkpoint=tmp_path)
    with pytest.warns(UserWarning, match=f"anew: its {next(iter(change))}"):
        more = small_run(seeds=16, checkpoint=tmp_path, **change)
    assert more.info["updates"] == 16 * 40 * 3
    less = small_run(seeds=16, checkpoint=tmp_path)
    # Another horizon is another computation, since a learner may be tuned to it.
    assert less.info["updates"] == ("num_rounds" in change) * 8 * 40 * 3
    for result in (less, jaxll.load(tmp_path)):
        assert result.metrics.keys() == whole.metrics.keys() and result.final_state is None
        np.testing.assert_allclose(result.regret, whole.regret[:16], atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rates", [[0.5], [0.5, 1]])
@pytest.mark.parametrize("seeds", [list(range(8)), [9, 2]])
def test_a_folder_loads_the_seeds_of_its_latest_study(tmp_path, rates, seeds):
    small_run(seeds=16, checkpoint=tmp_path)
    latest = small_run(seeds=seeds, checkpoint=tmp_path, sweep={"learner.rate": rates})
    assert jaxll.load(tmp_path).seeds.tolist() == seeds
    np.testing.assert_array_equal(jaxll.load(tmp_path).regret, latest.regret)


def test_foreign_blocks_are_never_used(tmp_path, whole):
    small_run(seeds=8, key=1, checkpoint=tmp_path)
    (tmp_path / "study.npz").unlink()
    result = small_run(seeds=8, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, whole.regret[:8])
    with pytest.raises(ValueError, match="is a file"):
        small_run(seeds=8, checkpoint=tmp_path / "study.npz")
    shutil.copy(next((FIXTURES / "checkpoint-v1").glob("block-*")), tmp_path)
    with pytest.raises(ValueError, match="holds blocks but no"):
        small_run(seeds=8, checkpoint=tmp_path)


def test_a_full_disk_keeps_the_blocks_already_written(tmp_path, whole, monkeypatch, seeds_run):
    savez, room = np.savez, iter(range(3))

    def filling(file, **arrays):
        if next(room, None) is None:
            file.write(b"PK half a file")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        savez(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", filling)
        with pytest.raises(OSError, match="No space"):
            small_run(seeds=64, checkpoint=tmp_path)
        # A block that was under way still tries to save itself.
        for thread in threading.enumerate():
            if thread.name == "jaxll":
                thread.join()
    assert len(blocks_in(tmp_path)) == 2
    result = small_run(seeds=64, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, whole.regret)
    assert result.info["updates"] == (64 - 16) * 40 * 3


def test_a_damaged_block_runs_again(tmp_path, whole):
    small_run(seeds=24, checkpoint=tmp_path)
    path = tmp_path / min(blocks_in(tmp_path))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.warns(UserWarning, match="damaged.*run again"):
        result = small_run(seeds=24, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, whole.regret[:24])


def test_a_newer_checkpoint_is_refused(tmp_path):
    write_archive(tmp_path / "study.npz", kind="checkpoint", version=4, header={}, arrays={})
    with pytest.raises(ValueError, match="upgrade jaxll"):
        small_run(seeds=1, checkpoint=tmp_path)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.filterwarnings("error")
def test_a_stored_checkpoint_opens_and_grows(tmp_path, whole, seeds_run, version):
    folder = shutil.copytree(FIXTURES / f"checkpoint-v{version}", tmp_path / "copy")
    stored = jaxll.load(folder)
    assert (stored.seeds.tolist(), stored.save_at.tolist()) == (list(range(8)), [10, 40])
    np.testing.assert_allclose(stored.regret, whole.regret[:8], atol=1e-5)
    grown = {"learner": {"named": Hedge(1)}, "sweep": {"learner.rate": [2, 0.5]}}
    result = small_run(seeds=12, checkpoint=folder, **grown)
    assert result.info["updates"] == (12 + 4) * 40 * 3
    np.testing.assert_array_equal(result.regret[0, 1, :8], stored.regret)
    seeds_run.clear()
    np.testing.assert_array_equal(
        small_run(seeds=12, checkpoint=folder).regret, result.regret[0, 1]
    )
    assert seeds_run == []
