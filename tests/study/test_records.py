"""Users' metrics and learners' states in studies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll.envs import Table
from jaxll.learners import DecreasingHedge, Hedge
from tests.study.common import FIXTURES, small_run

LOSSES = np.random.default_rng(0).random((12, 3))
SCALES = [1.0, 2.0, 4.0]


def scaled(factor):
    return {"a/b": lambda step: {"plays": factor * jnp.outer(step.play, step.play)}}


def test_a_metric_goes_through_shards_a_growing_checkpoint_and_an_edit(tmp_path):
    options = {"seeds": 8, "checkpoint": tmp_path, "record": scaled(2)}
    first = small_run(**options)
    parts = [small_run(sweep={"learner.rate": [0.5, 1]}, shard=(i, 2), **options) for i in (1, 2)]
    merged = jaxll.merge(parts)
    assert merged.info["updates"] == (8 * 40 * 3)
    for result in (merged, jaxll.load(tmp_path)):
        np.testing.assert_array_equal(result.metrics["a/b.plays"][0], first.metrics["a/b.plays"])
    np.testing.assert_allclose(first.metrics["a/b.plays"].sum((2, 3)), 2, rtol=1e-6)

    options |= {"record": scaled(3), "sweep": {"learner.rate": [0.5, 1]}}
    with pytest.warns(UserWarning, match="your code, or a number that it reads"):
        edited = small_run(shard="2/2", **options)
    np.testing.assert_allclose(edited.metrics["a/b.plays"].sum((3, 4)), 3, rtol=1e-6)
    with pytest.raises(ValueError, match="your code, or a number that it reads"):
        jaxll.merge([parts[0], edited])
    with pytest.warns(UserWarning, match=r'record\[0\] is "a/b", not "other"'):
        small_run(**options | {"record": {"other": lambda step: step.incurred}})


def halves(learner, *, seeds=3, **options):
    options |= {"key": 0, "seeds": seeds, "record": ["final_state", "weights"], "block_size": 4}
    first = jaxll.run(learner, Table(LOSSES[:6]), **options)
    return first, lambda **more: jaxll.run(learner, Table(LOSSES[6:]), **options | more)


def decreasing_weights(scale):
    """In the second half, from a run of the whole."""
    return jaxll.replay(DecreasingHedge(scale), LOSSES).weights[6:]


def test_each_cell_goes_on_from_its_own_final_state(tmp_path):
    first, go_on = halves(DecreasingHedge(), sweep={"learner.scale": SCALES}, checkpoint=tmp_path)
    assert first.final_state.rounds.tolist() == [[6] * 3] * 3
    expected = np.array([[decreasing_weights(scale)] * 3 for scale in SCALES])
    stored = jaxll.load(tmp_path).final_state
    second = go_on(state=first.final_state, checkpoint=tmp_path / "second")
    np.testing.assert_allclose(second.weights, expected, atol=1e-6)
    assert second.final_state.rounds.tolist() == [[12] * 3] * 3
    assert go_on(state=stored, checkpoint=tmp_path / "second").info["updates"] == 0
    with pytest.warns(UserWarning, match="its state is"):
        third = go_on(state=second.final_state, checkpoint=tmp_path / "second")
    assert third.final_state.rounds.tolist() == [[18] * 3] * 3
    together = go_on(state=stored, checkpoint=None, block_size=None)
    np.testing.assert_allclose(together.weights, expected, atol=1e-6)
    for state, message in (
        (first.select(scale=[1, 2]).final_state, "no cell with learner.scale="),
        (first.select(seeds=[0]).final_state, "does not fit"),
        (first.select(scale=1).final_state, "at learner.scale=2.0: .* other arguments"),
        (first.regret, "must be the `final_state`"),
    ):
        with pytest.raises(ValueError, match=message):
            go_on(state=state)


class Drifting(jaxll.Learner):
    """Its state holds a key, and differs from seed to seed."""

    def init(self, problem, key):
        return {"key": key, "turns": jnp.zeros((), jnp.int32)}

    def play(self, state, round):
        key = jax.random.fold_in(state["key"], state["turns"])
        return state, jax.nn.softmax(jax.random.uniform(key, (3,)))

    def update(self, state, feedback):
        return state | {"turns": state["turns"] + 1}


def test_unlike_learners_keep_their_states_through_shards_and_files(tmp_path):
    named, ids = {"drifting": Drifting(), "hedge": Hedge(1)}, [7, 2, 5, 1]
    whole = jaxll.simulate(Drifting(), Table(LOSSES), key=0, seeds=ids, record="weights").weights
    (one, go_on), (two, _) = (halves(named, seeds=ids, shard=(i, 2)) for i in (1, 2))
    jaxll.merge([two, one]).save(tmp_path / "first.npz")
    first = jaxll.load(tmp_path / "first.npz")
    parts = [go_on(state=one.final_state), go_on(state=first.final_state, shard="2/2")]
    np.testing.assert_allclose(jaxll.merge(parts).weights[0], whole[:, 6:], atol=1e-6)
    state, options = first.select(learner="hedge").final_state, {"key": 0, "record": "weights"}
    alone = jaxll.simulate(Hedge(1), Table(LOSSES[6:]), seeds=ids, state=state, **options)
    np.testing.assert_allclose(jaxll.merge(parts).weights[1], alone.weights, atol=1e-6)


def test_a_state_follows_a_value_whose_label_is_only_its_position(tmp_path):
    first, second, third = (LOSSES[:, order] for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1]))

    def swept(*tables, **options):
        options |= {"key": 0, "seeds": 2, "record": ["final_state", "weights"]}
        return jaxll.run(Hedge(1), Table(first), sweep={"env.losses": tables}, **options)

    earlier = swept(first, second, checkpoint=tmp_path)
    assert earlier.axes["env.losses"] == ("array[12] #0", "array[12] #1")
    expected = swept(first, second, state=earlier.final_state).weights
    for state in (earlier.final_state, jaxll.load(tmp_path).final_state):
        np.testing.assert_array_equal(swept(second, first, state=state).weights, expected[::-1])
    # New losses in an old place go on from that place's state; in a place that moved, from none.
    new = swept(first, third, state=earlier.final_state)
    np.testing.assert_array_equal(new.weights[:, :, 0], expected[:, :, 0])
    with pytest.raises(ValueError, match="state has no cell"):
        swept(second, third, state=earlier.final_state)


def test_a_stored_result_of_version_3_merges_and_goes_on():
    stored = jaxll.load(FIXTURES / "result-v3.npz")
    merged = jaxll.merge([stored, small_run(seeds=[8], record="final_state")])
    fresh = small_run(seeds=9, record="final_state")
    later = [small_run(seeds=9, state=one.final_state).regret for one in (merged, fresh)]
    np.testing.assert_allclose(*later, atol=1e-5)


def test_a_key_in_a_final_state_stays_a_key():
    result = jaxll.simulate(Drifting(), Table(LOSSES), key=0, seeds=2, record="final_state")
    assert result.final_state.learner["key"].dtype == jax.random.key(0).dtype
