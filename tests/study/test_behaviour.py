"""Stored work is reused for the same computation only, wherever the user's code keeps a number."""

import dataclasses
import json
import warnings

import jax
import numpy as np
import pytest

import jaxll
from jaxll._study.behaviour import Programs
from jaxll._study.grid.cells import make_grid
from jaxll._study.schedule.programs import Traces
from jaxll.envs import Bernoulli
from tests.study.common import MEANS, small_run

SOURCE = """
import enum, jax, jax.numpy as jnp, numpy as np, jaxll
RATE = {rate}
RATES, ARRAY = dict(slow=RATE), np.full(99, RATE)
Speed = enum.Enum("Speed", dict(SLOW=RATE))
helper = jax.jit(lambda: RATE)

class Mine(jaxll.Learner):
    attribute = RATE
    held = property(lambda self: RATE)
    def init(self, problem, key): return jnp.zeros(problem.num_experts)
    def update(self, losses, feedback): return losses + feedback.loss
    def play(self, losses, round): return losses, jax.nn.softmax(-({read}) * losses)
"""
REWRITTEN = "jnp.where(round.index < 0, 0, RATE)"
LATE = "jnp.where(round.index < 30, RATE, 5)"
HOST = "jax.pure_callback(lambda: np.float32(RATE), jax.ShapeDtypeStruct((), 'float32'))"


def mine(rate=0.5, read="RATE"):
    scope = {"__name__": __name__}
    exec(SOURCE.format(rate=rate, read=read), scope)
    return scope["Mine"]()


def fingerprint(learner):
    grid = make_grid(learner, Bernoulli(MEANS), None, {"num_rounds": 2, "num_tasks": None})
    return Programs(grid, jax.random.key(0), Traces()).fingerprint(grid.cells[0])


@pytest.mark.parametrize(
    "read",
    [
        *("self.attribute", "self.held", "RATES['slow']", "Speed.SLOW.value", "helper()"),
        "jnp.asarray(ARRAY)[round.index]",
    ],
)
def test_the_least_edit_shows_wherever_it_is_made(read):
    first, again, edited = (fingerprint(mine(rate, read)) for rate in (0.5, 0.5, 0.5000001))
    assert first == again != edited


def test_code_that_calls_python_is_never_taken_on_trust():
    learner = mine(read=HOST)
    assert fingerprint(learner) != fingerprint(learner)


@pytest.fixture(scope="module")
def versions():
    """A learner; its equal, written otherwise; and two that differ from it."""
    rewritten = mine(read=REWRITTEN)
    return {"first": mine(), "rewritten": rewritten, "rate": mine(5), "late": mine(read=LATE)}


REASONS = [("rate", "a number that .* code reads"), ("late", "changed; in .*regret went from")]


@pytest.mark.parametrize(("edit", "reason"), REASONS)
def test_a_checkpoint_runs_edited_code_again(tmp_path, versions, edit, reason):
    before = small_run(versions["first"], seeds=16, checkpoint=tmp_path)
    with pytest.warns(UserWarning, match=reason):
        after = small_run(versions[edit], seeds=16, checkpoint=tmp_path)
    np.testing.assert_array_equal(after.regret, small_run(versions[edit], seeds=16).regret)
    assert abs(after.regret - before.regret).max() > 0.1
    with warnings.catch_warnings(action="error"):
        both = {name: versions[name] for name in ("first", edit)}
        result = small_run(both, seeds=16, checkpoint=tmp_path)
    np.testing.assert_array_equal(result.regret, [before.regret, after.regret])
    assert result.info["updates"] == 0


def test_a_checkpoint_checks_rewritten_code_once_and_keeps_its_blocks(
    tmp_path, versions, seeds_run
):
    small_run(versions["first"], seeds=16, checkpoint=tmp_path)
    for checked in (8, 0):
        seeds_run.clear()
        small_run(versions["rewritten"], seeds=16, checkpoint=tmp_path)
        assert len(seeds_run) == checked
    # Too small for a run to show, but the blocks now count as the rewritten code's own.
    with pytest.warns(UserWarning, match="a number that its code reads"):
        small_run(mine(0.5000001, REWRITTEN), seeds=16, checkpoint=tmp_path)


@pytest.mark.parametrize(("edit", "reason"), REASONS)
def test_merge_refuses_shards_of_edited_code(versions, edit, reason):
    first, second = (small_run(versions["first"], seeds=9, shard=(i, 3)) for i in (1, 2))
    last = small_run(versions["rewritten"], seeds=9, shard="3/3")
    assert len(jaxll.merge([first, second, last]).seeds) == 9
    with pytest.raises(ValueError, match=reason):
        jaxll.merge([first, small_run(versions[edit], seeds=9, shard="2/3"), last])


def test_merge_mixes_releases_only_after_comparing_a_seed():
    def of_first_release(result, error=0):
        info = {n: v for n, v in result.info.items() if n not in ("programs", "witness")}
        metrics = result.metrics | {"regret": result.regret + error}
        return dataclasses.replace(result, _info=json.dumps(info), _metrics=metrics)

    first, second = (small_run(seeds=8, shard=(i, 2)) for i in (1, 2))
    for parts in (map(of_first_release, (first, second)), [of_first_release(first), second]):
        assert len(jaxll.merge(parts).seeds) == 8
    with pytest.raises(ValueError, match="mean regret went from"):
        jaxll.merge([of_first_release(first, error=0.01), second])
    with pytest.raises(ValueError, match="share no seed to compare"):
        jaxll.merge([first, of_first_release(second)])


def test_knowing_the_program_costs_no_second_trace(tmp_path):
    plays = []

    class Counted(type(mine())):
        def play(self, losses, round):
            plays.append(round)
            return super().play(losses, round)

    jaxll.simulate(Counted(), Bernoulli(MEANS), key=0, seeds=8, num_rounds=40)
    for checkpoint in (None, tmp_path):
        once = len(plays)
        plays.clear()
        small_run(Counted(), seeds=8, checkpoint=checkpoint)
        assert len(plays) == once
