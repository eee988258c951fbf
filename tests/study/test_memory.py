"""Blocks fit in memory. A device's memory is played here by what each block says that it needs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll._backends.loops import Whiles
from jaxll._study.schedule import hardware
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.schedule.jobs import Job, make_jobs
from tests.study.common import blocks_in, small_run
from tests.study.test_sweep import TASKS, grid_of

GB = 1e9


@pytest.fixture(autouse=True)
def a_gigabyte_for_each_lane(monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 2)
    monkeypatch.setattr(Job, "working_bytes", property(lambda job: job.lanes * GB))


@pytest.fixture
def failing(monkeypatch):
    """Makes the blocks that a test picks fail with the device's own error."""

    def install(fails):
        run = Job.run

        def run_or_fail(job, units, seeds, *rest):
            if fails(job, seeds):
                jnp.zeros(2**50, jnp.int8).block_until_ready()
            return run(job, units, seeds, *rest)

        monkeypatch.setattr(Job, "run", run_or_fail)

    return install


@pytest.mark.parametrize("limit", ["device", "max_memory"])
def test_blocks_shrink_to_the_memory_that_is_free(whole, monkeypatch, limit):
    if limit == "device":
        monkeypatch.setattr(Hardware, "free_bytes", lambda _: 19 * GB)
    most = 17 * GB if limit == "max_memory" else np.inf
    result = small_run(seeds=64, block_size=None, max_memory=most)
    assert result.info["block_size"] == 8
    np.testing.assert_array_equal(result.regret, whole.regret)


def test_many_cores_run_only_as_many_blocks_at_once_as_fit(whole, monkeypatch):
    monkeypatch.setattr(hardware, "usable_cores", lambda: 128)
    for seeds in (1, 64):
        result = small_run(seeds=seeds, max_memory=9 * GB)
        np.testing.assert_array_equal(result.regret, whole.regret[:seeds])


def test_a_block_that_cannot_fit_is_refused_before_it_runs(monkeypatch, seeds_run):
    monkeypatch.setattr(Hardware, "free_bytes", lambda _: 5 * GB)
    with pytest.raises(ValueError, match=r"needs 8 GB, but 4.5 GB are free; lower block_size"):
        small_run(seeds=8, max_memory=np.inf)
    assert seeds_run == []


def test_running_out_all_the_same_gives_smaller_blocks(whole, failing):
    failing(lambda job, seeds: job.lanes > 8)
    result = small_run(seeds=32, block_size=None, max_memory=np.inf)
    assert (result.info["block_size"], result.info["updates"]) == (8, 32 * 40 * 3)
    np.testing.assert_array_equal(result.regret, whole.regret[:32])


def test_running_out_may_come_as_a_value_error(whole, failing):
    def fails(job, seeds):
        if job.lanes > 8:
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    failing(fails)
    result = small_run(seeds=32, block_size=None, max_memory=np.inf)
    np.testing.assert_array_equal(result.regret, whole.regret[:32])


def test_running_out_at_the_smallest_block_leaves_the_checkpoint_whole(tmp_path, whole, failing):
    failing(lambda job, seeds: 16 in seeds)
    with pytest.raises(ValueError, match=r"^the device ran out of memory; .* finished block$"):
        small_run(seeds=24, checkpoint=tmp_path, max_memory=np.inf)
    assert len(blocks_in(tmp_path)) == 2
    np.testing.assert_array_equal(jaxll.load(tmp_path).regret, whole.regret[:16])


@pytest.mark.parametrize("factor", [2, 3.5, 40])
def test_smaller_jobs_cover_every_cell_and_seed_once(factor):
    sweep = {"learner.within.rate": np.arange(1.0, 12)}
    learner = jaxll.learners.Lifelong(*[jaxll.learners.Hedge(1)] * 2)
    cells, done = grid_of(learner, jaxll.envs.Table(TASKS), sweep).cells, np.zeros((11, 3), bool)
    (job,) = make_jobs(cells, done, Hardware.choose(jax.devices()), slots=1, block_size=None)
    assert [len(block.units) for block in job.blocks(done)] == [11]
    job.backend = dataclasses.replace(job.backend, loops=Whiles(tasks=4, known_lengths=True))
    while (smaller := job.smaller(factor, keep_width=False)) is not job:
        job, covered = smaller, np.zeros((11, 3), int)
        for block in job.blocks(done):
            covered[block.units.start : block.units.stop, block.rows] += 1
            assert len(block.units) * len(block.rows) <= job.lanes
        assert (covered == 1).all()
    assert (job.lanes, job.backend.loops.tasks) == (1, 1)
