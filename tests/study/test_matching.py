"""Stored numbers serve no cell that differs in one thing, in a checkpoint or through `merge`."""

import jax
import numpy as np
import pytest

import jaxll
from jaxll.envs import Bernoulli
from jaxll.metrics import QuantileRegret
from tests.study.common import small_run
from tests.study.test_behaviour import RARE, REWRITTEN, mine


def named_part(name):
    return {"record": {"metric": lambda step: {name: step.incurred}}}


@pytest.mark.parametrize(
    ("stored", "asked", "reason"),
    [
        ({"record": "final_state"}, {"record": "final_state", "save_at": [10]}, "its save_at"),
        ({"switches": 1}, {"switches": 2}, "its switches"),
        ({"record": {"q": QuantileRegret(0.5)}}, {"record": {"q": QuantileRegret(1)}}, "its metr"),
        (named_part("a"), named_part("b"), "your code"),
        (named_part("a") | {"switches": 1}, named_part("a"), "its switches"),
    ],
)
def test_a_cell_that_is_recorded_otherwise_runs_anew(tmp_path, stored, asked, reason):
    small_run(seeds=8, checkpoint=tmp_path, **stored)
    with pytest.warns(UserWarning, match=f"anew: {reason}"):
        result = small_run(seeds=8, checkpoint=tmp_path, **asked)
    np.testing.assert_equal(result.metrics, small_run(seeds=8, **asked).metrics)


def test_another_state_at_the_same_clock_runs_anew(tmp_path):
    one, other = (small_run(seeds=8, key=key, record="final_state").final_state for key in (1, 2))
    small_run(seeds=8, state=one, checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="anew: its state"):
        result = small_run(seeds=8, state=other, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, small_run(seeds=8, state=other).regret)


@pytest.mark.parametrize("kind", [Bernoulli, QuantileRegret])
def test_a_corrected_environment_or_metric_runs_anew(tmp_path, monkeypatch, kind):
    options = {"seeds": 8, "checkpoint": tmp_path, "record": {"q": QuantileRegret(0.5)}}
    small_run(**options)
    monkeypatch.setattr(kind, "_revision", 99, raising=False)
    with pytest.warns(UserWarning, match=f"corrected {kind.__name__}"):
        assert small_run(**options).info["updates"]


def test_vouching_gives_one_stored_version_to_only_one_of_two(tmp_path):
    small_run({"a": mine()}, seeds=8, checkpoint=tmp_path)
    both = {"a": mine(read=REWRITTEN), "b": mine(read=RARE)}
    with pytest.warns(UserWarning, match="learner = b anew"):
        result = small_run(both, seeds=8, checkpoint=tmp_path, same_code=True)
    assert result.info["updates"] == 8 * 40 * 3


def test_code_that_was_never_traced_merges_only_on_the_users_word():
    with jax.disable_jit():
        parts = [small_run(mine(), seeds=[n], num_rounds=1, save_at=None) for n in (0, 1)]
    with pytest.raises(ValueError, match="nothing to compare"):
        jaxll.merge(parts)
    assert len(jaxll.merge(parts, same_code=True).seeds) == 2


def test_merge_refuses_a_factory_that_was_edited_between_overlapping_sweeps():
    def swept(best, gaps):
        def coins(gap):
            return Bernoulli([best, best + gap, 0.9])

        return small_run(env=coins, seeds=8, sweep={"env.gap": gaps})

    first = swept(0.1, [0.1, 0.2])
    assert jaxll.merge([first, swept(0.1, [0.2, 0.3])]).axes == {"env.gap": (0.1, 0.2, 0.3)}
    with pytest.raises(ValueError, match=r"env.means\[0\] is 0.2, not 0.1"):
        jaxll.merge([first, swept(0.2, [0.2, 0.3])])
