"""A result keeps its own facts as a pytree, and takes on no other's."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np

import jaxll
from jaxll.learners import Hedge
from tests.study.common import small_run
from tests.study.releases import COINS


def flipping(chance):
    class Flipping(jaxll.Environment):
        space = jaxll.Simplex(2)

        def step(self, state, round, play):
            is_flipped = round.uniform() < chance if chance else False
            return state, jaxll.Outcome(loss=jnp.where(is_flipped, 1, 0) ^ jnp.arange(2))

    return jaxll.simulate(Hedge(1), Flipping(), key=0, seeds=4, num_rounds=5)


def has_interval(result):
    final = result.mean().final
    return bool(final.low == final.high)


def test_one_jit_gives_each_result_its_own_facts():
    same, fixed, rare = jax.jit(lambda result: result), flipping(0), flipping(1e-6)
    np.testing.assert_array_equal(fixed.regret, rare.regret)
    assert [has_interval(same(one)) for one in (fixed, rare, fixed)] == [True, False, True]
    runs = [small_run(Hedge(rate), seeds=8) for rate in (0.5, 2)]
    for passed, run in zip([same(run) for run in runs], runs, strict=True):
        assert passed.info == pickle.loads(pickle.dumps(passed)).info == run.info
    assert not has_interval(jax.tree.map(jnp.subtract, fixed, rare))


def test_two_runs_map_together_and_their_difference_is_neither(whole):
    jax.tree.map(np.testing.assert_array_equal, whole, small_run(seeds=64))
    other = small_run(Hedge(2), seeds=64, key=1)
    gap = jax.tree.map(np.subtract, whole, other)
    np.testing.assert_array_equal(gap.regret, whole.regret - other.regret)
    assert gap.info == {} and jax.device_get(other).info == other.info
    assert jax.vmap(lambda one: one.regret[-1])(whole).shape == (64,)


def test_even_one_seed_tells_which_cells_are_random():
    both = {"fixed": jaxll.envs.Table(np.eye(3)[np.arange(40) % 3]), "random": COINS}
    assert small_run(env=both, seeds=1)._is_exact("regret").tolist() == [True, False]


def test_a_selected_learner_keeps_its_rank_in_a_file(tmp_path):
    result = small_run({name: Hedge(0.5) for name in "abc"}, seeds=8)
    for choice in ("c", ["c"]):
        result.select(learner=choice).save(tmp_path / "part.npz")
        assert jaxll.load(tmp_path / "part.npz").axes.ranks == {"c": 2}
