import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxll
from jaxll.learners import Hedge
from tests.study.common import small_run


@given(
    order=st.integers(1, 4).flatmap(lambda n: st.permutations(range(1, n + 1))),
    seeds=st.integers(4, 30),
)
def test_shards_merge_to_the_whole(whole, order, seeds):
    merged = jaxll.merge(small_run(seeds=seeds, shard=(i, len(order))) for i in order)
    assert merged.seeds.tolist() == list(range(seeds))
    np.testing.assert_array_equal(merged.regret, whole.regret[:seeds])
    assert "shard" not in merged.info and merged.info["updates"] == seeds * 40 * 3


def test_saved_shards_of_a_sweep_share_a_checkpoint(tmp_path, seeds_run):
    options = {"seeds": 9, "sweep": {"learner.rate": [1, 2]}, "checkpoint": tmp_path / "blocks"}
    for index in (1, 2):
        small_run(shard=f"{index}/2", **options).save(tmp_path / f"{index}.npz")
    merged = jaxll.merge([tmp_path / "2.npz", str(tmp_path / "1.npz")])
    seeds_run.clear()
    np.testing.assert_array_equal(merged.regret, small_run(**options).regret)
    assert seeds_run == [] and merged.axes == {"learner.rate": (1, 2)}


def test_runs_on_other_seeds_merge(whole):
    merged = jaxll.merge([small_run(seeds=[5, 1]), small_run(seeds=[3])])
    np.testing.assert_array_equal(merged.pseudo_regret, whole.pseudo_regret[[5, 1, 3]])
    with pytest.raises(ValueError, match=r"parts\[0\] and parts\[1\] overlap.*seed 5"):
        jaxll.merge([merged, small_run(seeds=[5])])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"shard": "3/4"}, "missing shards: 2/4, 4/4"),
        ({"shard": "1/4"}, r"parts\[0\] and parts\[1\] overlap"),
        ({"shard": "2/3"}, "shard.count is 3, not 4"),
        ({"shard": "2/4", "seeds": 9}, "shard.num_seeds is 9, not 8"),
        ({"shard": "2/4", "seeds": np.arange(1, 9)}, "shard.seeds"),
        ({"shard": "2/4", "key": 1}, r"key\[1\] is 1, not 7"),
        ({"shard": "2/4", "learner": Hedge(1)}, "learner.rate"),
        ({}, "shard is null"),
    ],
)
def test_merge_names_what_is_wrong(second, message):
    with pytest.raises(ValueError, match=message):
        jaxll.merge([small_run(seeds=8, shard="1/4"), small_run(**{"seeds": 8} | second)])


def test_narrowed_shards_are_refused():
    first, second = (small_run(seeds=8, shard=(i, 2)) for i in (1, 2))
    with pytest.raises(ValueError, match="lack some of their seeds"):
        jaxll.merge([first.select(seeds=[0]), second])
    with pytest.raises(ValueError, match="save_at"):
        jaxll.merge([first.select(save_at=[10]), second.select(save_at=[40])])


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1/9", "1", "a/b", 1, (1.5, 2)])
def test_bad_shards_are_refused(shard):
    with pytest.raises(ValueError, match="shard"):
        small_run(seeds=8, shard=shard)
