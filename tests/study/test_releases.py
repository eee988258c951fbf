"""What 0.1.0 and 0.2.0 stored opens, resumes and merges. `releases.py` wrote the files."""

import shutil

import numpy as np
import pytest

import jaxll
from jaxll._core.describe import describe
from jaxll._study.identities import dicts_in
from jaxll._study.migrations import _corrected
from jaxll.envs import Bernoulli, Table
from jaxll.learners import AdaHedge, FollowTheLeader, Hedge, Lifelong
from tests.archive.raw import read_archive, write_archive
from tests.study.common import FIXTURES
from tests.study.releases import OPTIONS, STATES, STUDIES, UNTOLD, with_gap

pytestmark = pytest.mark.filterwarnings("error")
ONE_CELL = 4 * 12 * 3


@pytest.fixture(params=["0.1.0", "0.2.0"])
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


def run(name, **changes):
    return jaxll.run(**OPTIONS | STUDIES[name] | changes)


@pytest.mark.parametrize("name", ["swept", "factories", "table", "lifelong", "horizons"])
def test_built_ins_resume_without_running_again(stored, name, seeds_run):
    loaded = jaxll.load(stored / name)
    for _ in range(2):
        resumed = run(name, checkpoint=stored / name)
    assert seeds_run == []
    fresh = run(name)
    for result in (loaded, resumed, jaxll.load(stored / name)):
        assert result.axes == fresh.axes and result.save_at.tolist() == fresh.save_at.tolist()
        for metric, array in fresh.metrics.items():
            np.testing.assert_allclose(result.metrics[metric], array, atol=1e-5)


@pytest.mark.parametrize("name", UNTOLD)
def test_a_first_folder_that_tells_too_little_resumes_whole_and_then_loads(tmp_path, name):
    folder = shutil.copytree(FIXTURES / "0.1.0" / name, tmp_path / name)
    resumed = jaxll.run(**OPTIONS | UNTOLD[name], checkpoint=folder)
    assert resumed.info["updates"] == 0
    fresh = jaxll.run(**OPTIONS | UNTOLD[name])
    for result in (resumed, jaxll.load(folder)):
        assert result.save_at.tolist() == fresh.save_at.tolist()
        np.testing.assert_allclose(result.regret, fresh.regret, atol=1e-5)


def test_an_old_folder_grows_but_serves_no_edited_factory(stored):
    folder = stored / "factories"
    old = jaxll.load(folder)
    grown = run("factories", checkpoint=folder, sweep={"env.gap": [0.1, 0.2, 0.3]})
    assert grown.info["updates"] == ONE_CELL

    def doubled(gap):
        return with_gap(2 * gap)

    doubled.__name__ = "with_gap"
    with pytest.warns(UserWarning, match="anew"):
        edited = run("factories", env=doubled, checkpoint=folder)
    np.testing.assert_allclose(edited.regret, run("factories", env=doubled).regret, atol=1e-5)
    assert len(jaxll.merge([old, run("factories", seeds=[4])]).seeds) == 5
    with pytest.raises(ValueError, match="built_env"):
        jaxll.merge([old, run("factories", env=doubled, seeds=[4])])


@pytest.mark.parametrize("same_code", [False, True])
def test_a_users_cell_runs_again_unless_they_vouch(stored, same_code, recwarn):
    loaded = jaxll.load(stored / "mine")
    resumed = run("mine", checkpoint=stored / "mine", same_code=same_code)
    assert resumed.info["updates"] == (not same_code) * ONE_CELL
    assert ["learner = mine anew" in str(w.message) for w in recwarn] == [True] * (not same_code)
    np.testing.assert_allclose(resumed.regret, loaded.regret, atol=1e-5)


def test_shards_merge_within_a_release_and_across_releases(stored):
    for name in ("swept", "mine"):
        first, second = stored / f"{name}-1.npz", stored / f"{name}-2.npz"
        merged = [jaxll.merge([second, first])]
        mixed = [first, run(name, shard="2/2")]
        if name == "mine":
            with pytest.raises(ValueError, match=r"at learner = mine: .*same_code=True"):
                jaxll.merge(mixed)
        merged.append(jaxll.merge(mixed, same_code=name == "mine"))
        for whole in merged:
            grown = jaxll.merge([whole, run(name, seeds=[4])], same_code=name == "mine")
            np.testing.assert_allclose(grown.regret, run(name, seeds=5).regret, atol=1e-5)
    other = {"learner": {"hedge": Hedge(1), "decreasing": Hedge(2)}, "shard": "2/2"}
    with pytest.raises(ValueError, match="decreasing"):
        jaxll.merge([stored / "swept-1.npz", run("swept", **other)], same_code=True)


def test_final_states_come_back_from_an_old_folder(tmp_path, seeds_run):
    folder = shutil.copytree(FIXTURES / "0.2.0" / "states", tmp_path / "states")
    saved = jaxll.load(FIXTURES / "0.2.0" / "states.npz")
    results = [jaxll.load(folder), jaxll.run(**OPTIONS | STATES, checkpoint=folder)]
    assert seeds_run == []
    results.append(jaxll.run(**OPTIONS | STATES | {"seeds": 6}, checkpoint=folder))
    later = [
        jaxll.run(**OPTIONS | STATES, state=one.select(seeds=range(4)).final_state).weights
        for one in (saved, *results, jaxll.run(**OPTIONS | STATES))
    ]
    np.testing.assert_allclose(later[:-1], [later[-1]] * 4, atol=1e-6)


def test_a_cell_that_went_on_from_a_state_resumes(tmp_path):
    folder = shutil.copytree(FIXTURES / "0.2.0" / "continued", tmp_path / "continued")
    state = jaxll.load(FIXTURES / "0.2.0" / "states.npz").final_state
    assert jaxll.run(**OPTIONS | STATES, state=state, checkpoint=folder).info["updates"] == 0


def test_an_old_folder_that_once_had_more_seeds_loads_those_of_its_latest_study():
    loaded = jaxll.load(FIXTURES / "0.2.0" / "narrowed")
    assert loaded.seeds.tolist() == [0, 1, 2, 3] and np.isfinite(loaded.regret).all()


def test_a_cell_that_the_second_release_found_changed_runs_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "0.2.0" / "table", tmp_path / "table")
    header, arrays = read_archive(folder / "study.npz", kind="checkpoint", version=2)
    header |= {"checked": {f"{header['cells'][0][0]}/edited": False}, "cells": [["edited"]]}
    write_archive(folder / "study.npz", kind="checkpoint", version=2, header=header, arrays=arrays)
    with pytest.warns(UserWarning, match="nothing to compare"):
        assert run("table", checkpoint=folder).info["updates"] == ONE_CELL


def test_a_block_of_another_old_folder_is_refused(tmp_path):
    folder = shutil.copytree(FIXTURES / "0.1.0" / "table", tmp_path / "table")
    shutil.copy(next((FIXTURES / "checkpoint-v1").glob("block-*")), folder)
    with pytest.raises(ValueError, match="belongs to a different experiment; remove it"):
        run("table", checkpoint=folder)


def test_a_learner_that_the_second_release_corrected_runs_again(tmp_path):
    """The folder of a Hedge stands in, under the name of a corrected class."""
    folder = shutil.copytree(FIXTURES / "0.1.0" / "table", tmp_path / "table")
    header, _ = read_archive(folder / "experiment.npz", kind="checkpoint", version=1)
    header["identity"]["experiment"]["learner"] = describe(FollowTheLeader())
    write_archive(folder / "experiment.npz", kind="checkpoint", version=1, header=header, arrays={})
    (path,) = folder.glob("block-*")
    block, arrays = read_archive(path, kind="block", version=1)
    block["experiment"] = jaxll._core.describe.digest(repr(header["identity"]).encode())
    write_archive(path, kind="block", version=1, header=block, arrays=arrays)
    with pytest.warns(UserWarning, match="corrected FollowTheLeader"):
        result = run("table", learner=FollowTheLeader(), checkpoint=folder, same_code=True)
    assert result.info["updates"] == ONE_CELL


@pytest.mark.parametrize(
    ("learner", "env", "classes"),
    [
        (AdaHedge(), Bernoulli([0.3, 0.5]), []),
        (AdaHedge(), Table([[0, 1e-20]]), ["AdaHedge"]),
        (Hedge(1), Table([[0, 1e9]], loss_range=(0, 1e9)), ["Table"]),
        (Lifelong(Hedge(1), Hedge(1), meta_update="round"), Bernoulli([[[0.5]]]), ["Lifelong"]),
    ],
)
def test_some_corrections_affect_only_some_runs(learner, env, classes):
    assert _corrected(dicts_in(describe(learner)), dicts_in(describe(env)), []) == classes
