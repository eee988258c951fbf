"""A study grows cell by cell, in a checkpoint or through `merge`."""

import functools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxll
from jaxll._study import merging
from jaxll.envs import Bernoulli
from jaxll.learners import Hedge
from tests.study.common import MEANS, blocks_in, small_run, wait_for_blocks

RATES, ENVS = [1, 0.5, 2, 3], {"gap": Bernoulli(MEANS), "flat": Bernoulli([0.5] * 3)}
ONE_SEED = 40 * 3


def swept(rates, envs=ENVS, **options):
    sweep = {"learner.rate": rates}
    return small_run(env={name: ENVS[name] for name in envs}, sweep=sweep, **options)


@pytest.fixture(scope="module")
def fresh():
    return swept(RATES, seeds=16)


def some(values):
    return st.lists(st.sampled_from(list(values)), min_size=1, unique=True)


@settings(max_examples=8)
@given(st.lists(st.tuples(some(RATES), some(ENVS), some(range(16))), min_size=2, max_size=3))
def test_any_series_of_studies_runs_each_cell_and_seed_once(tmp_path_factory, fresh, studies):
    folder, done = tmp_path_factory.mktemp("blocks"), set()
    for rates, envs, seeds in studies:
        before = blocks_in(folder)
        with warnings.catch_warnings(action="error"):
            result = swept(rates, envs, seeds=seeds, checkpoint=folder)
        asked = {(rate, env, seed) for rate in rates for env in envs for seed in seeds}
        assert result.info["updates"] == len(asked - done) * ONE_SEED
        wanted = fresh.select(rate=rates, env=envs, seeds=seeds)
        np.testing.assert_array_equal(result.regret, wanted.regret)
        assert before.items() <= blocks_in(folder).items()
        done |= asked


def test_a_cell_is_known_by_what_it_computes_and_not_by_its_name(tmp_path, fresh, seeds_run):
    small_run({"a": Hedge(1), "b": Hedge(2)}, seeds=8, checkpoint=tmp_path)
    seeds_run.clear()
    renamed = {"a": functools.partial(Hedge, 2), "new": Hedge(1.0)}
    with warnings.catch_warnings(action="error"):
        result = small_run(renamed, seeds=8, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, fresh.regret[0, [2, 0], :8])
    assert seeds_run == []
    with pytest.warns(UserWarning, match="learner = a anew: its learner.rate is 2.0, not 3"):
        result = small_run({"a": Hedge(3)}, seeds=8, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, fresh.regret[0, [3], :8])


def test_a_horizon_grows_into_a_sweep_that_leaves_it_fewer_saves(tmp_path):
    first = small_run(seeds=16, save_at=None, checkpoint=tmp_path)
    result = small_run(seeds=16, save_at=None, checkpoint=tmp_path, sweep={"num_rounds": [40, 3]})
    assert result.info["updates"] == 16 * 3 * 3
    for one in (result, jaxll.load(tmp_path)):
        assert one.save_at.tolist() == [[14, 27, 40], [1, 2, 3]]
        np.testing.assert_array_equal(one.regret[0], first.regret[:, [13, 26, 39]])


def test_a_kill_while_it_grows_loses_no_block_and_the_folder_loads(tmp_path, fresh, start_child):
    small_run(seeds=16, checkpoint=tmp_path)
    child = start_child("growing", tmp_path)
    wait_for_blocks(tmp_path, 2 + 3, child)
    child.kill()
    child.wait()
    with pytest.warns(UserWarning, match="24 of the 64 runs"):
        stopped = jaxll.load(tmp_path)
    is_done = ~np.isnan(stopped.regret)
    assert stopped.axes == {"learner.rate": tuple(RATES)} and is_done[1].all()
    np.testing.assert_array_equal(stopped.regret[is_done], fresh.regret[0][is_done])
    assert stopped.select(rate=0.5).mean().final.value == fresh.mean().final.value[0, 1]
    rest = small_run(seeds=16, sweep={"learner.rate": [1, 2, 3]})
    np.testing.assert_array_equal(jaxll.merge([stopped, rest]).regret, fresh.regret[0])
    result = small_run(seeds=16, checkpoint=tmp_path, sweep={"learner.rate": RATES})
    assert result.info["updates"] == 24 * ONE_SEED
    np.testing.assert_array_equal(result.regret, fresh.regret[0])
    np.testing.assert_array_equal(jaxll.load(tmp_path).regret, fresh.regret[0])


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(ValueError, match="no checkpoint"):
        jaxll.load(tmp_path)
    with pytest.raises(ValueError, match="max_memory"):
        small_run(seeds=8, checkpoint=tmp_path, max_memory=100)
    with pytest.raises(ValueError, match="no finished block"):
        jaxll.load(tmp_path)


def test_merge_joins_any_tiling_of_cells_and_seeds(fresh):
    parts = [swept([1, 0.5], ["gap"], seeds=9), swept([0.5, 2, 3], ["gap"], seeds=9)]
    parts += [swept(RATES, ["flat"], seeds=9, shard=(i, 2)) for i in (2, 1)]
    parts += [swept(RATES[::-1], seeds=range(9, 16))]
    for merged in (jaxll.merge(parts), jaxll.merge([jaxll.merge(parts[:4]), parts[4]])):
        assert merged.axes == fresh.axes and merged.info["experiment"] == fresh.info["experiment"]
        np.testing.assert_array_equal(merged.regret, fresh.regret)
    with pytest.raises(ValueError, match=r"no part has the seed 0 of env = gap, learner.rate = 3"):
        jaxll.merge([parts[0], parts[4]])


def test_merge_joins_a_factorys_sweeps_that_list_their_paths_in_another_order():
    def coins(best, gap):
        return Bernoulli([best, best + gap, 0.9])

    sweep = {"env.best": [0.1, 0.4], "env.gap": [0.1, 0.2]}
    first = small_run(env=coins, seeds=[0], sweep=sweep)
    second = small_run(env=coins, seeds=[1], sweep=dict(reversed(sweep.items())))
    whole = small_run(env=coins, seeds=2, sweep=sweep)
    np.testing.assert_array_equal(jaxll.merge([first, second]).regret, whole.regret)


def test_merge_joins_learners(fresh):
    merged = jaxll.merge(small_run({name: Hedge(n)}, seeds=16) for name, n in (("a", 1), ("b", 2)))
    assert merged.axes == {"learner": ("a", "b")}
    np.testing.assert_array_equal(merged.regret, fresh.regret[0, [0, 2]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"learner": {"a": Hedge(3), "b": Hedge(2)}}, r"learner\['a'\].rate is 3.0, not 1.0"),
        ({"learner": Hedge(2)}, "axes"),
        ({"env": ENVS["flat"]}, r"env.means\[0\] is 0.5, not 0.3; to join them"),
        ({"num_rounds": 41}, "num_rounds is 41, not 40"),
        ({"key": 8}, "key"),
        ({"seeds": 9}, "no part has the seed 8 of learner = a"),
    ],
)
def test_a_conflict_between_parts_names_the_argument(second, message):
    other = small_run(**{"learner": {"b": Hedge(2)}, "seeds": 8} | second)
    with pytest.raises(ValueError, match=message):
        jaxll.merge([small_run({"a": Hedge(1)}, seeds=8), other])


def test_merge_compares_each_part_a_fixed_number_of_times(monkeypatch):
    whole, calls = small_run(seeds=1, sweep={"learner.rate": list(range(1, 41))}), []
    monkeypatch.setattr(
        merging, "_claims", lambda one, c=merging._claims: calls.append(1) or c(one)
    )
    merged = jaxll.merge(whole.select(rate=[rate]) for rate in range(1, 41))
    np.testing.assert_array_equal(merged.regret, whole.regret)
    assert len(calls) == 40


def test_different_selections_are_not_taken_for_one_cell():
    first, second = (swept([1, 2], seeds=seeds) for seeds in ([0], [1]))
    assert jaxll.merge([first.select(rate=1), second.select(rate=1)]).regret.shape == (2, 2, 2)
    with pytest.raises(ValueError, match=r"selection.learner.rate is 2, not 1"):
        jaxll.merge([first.select(rate=1), second.select(rate=2)])
