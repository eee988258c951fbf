"""Stored work is reused for the same computation only, wherever the user's code keeps a number."""

import warnings

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxll
from jaxll._study.grid.cells import make_grid
from jaxll._study.identities import Identities
from jaxll.envs import Bernoulli
from jaxll.learners import Hedge
from tests.study.common import MEANS, finish, small_run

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
# It acts only in seeds in which the best expert falls 4 behind.
RARE = "jnp.where(losses[0] - losses[1] >= 4, -9, RATE)"
DRAWING = "jax.nn.relu(helper()) * jax.random.uniform(round.key)"
HOST = "jax.pure_callback(lambda: np.float32(RATE), jax.ShapeDtypeStruct((), 'float32'))"


def mine(rate=0.5, read="RATE"):
    scope = {"__name__": __name__}
    exec(SOURCE.format(rate=rate, read=read), scope)
    return scope["Mine"]()


def fingerprint(learner):
    grid = make_grid(learner, Bernoulli(MEANS), None, {"num_rounds": 2, "num_tasks": None})
    identities = Identities(grid, jax.random.key(0), call=0)
    return identities.of(grid.cells[0]).fingerprint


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


@pytest.fixture(scope="module")
def versions():
    """A learner; its equal, written otherwise; and one that differs from it in few seeds."""
    return {"first": mine(), "rewritten": mine(read=REWRITTEN), "rare": mine(read=RARE)}


class Level(jaxll.Environment):
    mean: float
    space = jaxll.Simplex(2)

    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=self.mean * round.uniform((2,)))


class Fixed(type(mine())):
    """Its rate is a constant of the trace."""

    rate: float = eqx.field(static=True)

    def play(self, losses, round):
        return losses, jax.nn.softmax(-self.rate * losses)


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="error"):
        return small_run(*arguments, **options)


def test_a_checkpoint_runs_edited_code_again_however_few_seeds_it_changes(tmp_path, versions):
    before, right = (small_run(versions[name], seeds=64) for name in ("first", "rare"))
    is_changed = abs(before.regret - right.regret)[:, -1] > 0.01
    assert 0 < is_changed.sum() <= 8
    # The seeds that it leaves alone come first, where a sample would look.
    seeds = np.argsort(is_changed, kind="stable")
    small_run(versions["first"], seeds=seeds, checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="anew: your code.*same_code=True") as caught:
        after = small_run(versions["rare"], seeds=seeds, checkpoint=tmp_path)
    assert caught[0].filename.endswith("common.py")
    np.testing.assert_array_equal(after.regret, right.regret[seeds])
    np.testing.assert_array_equal(jaxll.load(tmp_path).regret, after.regret)
    both = quietly({n: versions[n] for n in ("first", "rare")}, seeds=64, checkpoint=tmp_path)
    np.testing.assert_array_equal(both.regret, [before.regret, right.regret])
    assert both.info["updates"] == 0


def test_the_user_vouches_for_the_latest_version_and_for_no_argument(tmp_path, versions, seeds_run):
    options = {"seeds": 64, "checkpoint": tmp_path}
    small_run(versions["rare"], **options)
    with pytest.warns(UserWarning, match="your code"):
        first = small_run(versions["first"], **options)
    seeds_run.clear()
    for _ in range(2):
        kept = quietly(versions["rewritten"], same_code=True, **options | {"seeds": 72})
        np.testing.assert_array_equal(kept.regret[:64], first.regret)
        assert seeds_run == list(range(64, 72))
    np.testing.assert_array_equal(jaxll.load(tmp_path).regret, kept.regret)
    with pytest.warns(UserWarning, match=r"env.means\[0\] is 0.3, not 0.5"):
        small_run(versions["first"], Bernoulli([0.5] * 3), same_code=True, **options)


def test_code_that_calls_python_needs_the_users_word(tmp_path):
    learner, options = mine(read=HOST), {"seeds": 2, "num_rounds": 3, "save_at": None}
    parts = [small_run(learner, shard=(i, 2), **options) for i in (1, 2)]
    with pytest.raises(ValueError, match="calls back into Python"):
        jaxll.merge(parts)
    assert len(jaxll.merge(parts, same_code=True).seeds) == 2
    options["checkpoint"] = tmp_path
    small_run(learner, **options)
    with pytest.warns(UserWarning, match="calls back into Python"):
        assert small_run(learner, **options).info["updates"]
    assert not quietly(learner, same_code=True, **options).info["updates"]


def test_merge_refuses_shards_of_edited_code_whose_first_seed_agrees(versions):
    first, second = (small_run(versions["first"], seeds=9, shard=(i, 3)) for i in (1, 2))
    np.testing.assert_array_equal(small_run(versions["rare"], seeds=1).regret, first.regret[:1])
    for name in ("rare", "rewritten"):
        parts = [first, second, small_run(versions[name], seeds=9, shard="3/3")]
        with pytest.raises(ValueError, match=r"parts\[2\] does not match parts\[0\]: your code"):
            jaxll.merge(parts)
    assert len(jaxll.merge(parts, same_code=True).seeds) == 9


def test_merge_refuses_code_that_was_edited_between_swept_values(versions):
    def at(mean, name):
        return small_run(versions[name], Level(0.5), seeds=2, sweep={"env.mean": [mean]})

    assert jaxll.merge([at(0.1, "first"), at(0.2, "first")]).axes == {"env.mean": (0.1, 0.2)}
    with pytest.raises(ValueError, match=r"parts\[1\] does not match parts\[0\]: your code"):
        jaxll.merge([at(0.1, "first"), at(0.2, "rare")])
    static = [small_run(Fixed(1.0), seeds=2, sweep={"learner.rate": [r]}) for r in (0.1, 0.2)]
    assert jaxll.merge(static).axes == {"learner.rate": (0.1, 0.2)}


def test_a_corrected_built_in_runs_again_and_merges_with_nothing_older(tmp_path, monkeypatch):
    options = {"seeds": 8, "checkpoint": tmp_path, "same_code": True}
    named = {"hedge": Hedge(0.5), "other": jaxll.learners.DecreasingHedge()}
    before = small_run(named, **options)
    monkeypatch.setattr(Hedge, "_revision", 99, raising=False)
    with pytest.warns(UserWarning, match="learner = hedge anew: jaxll has corrected Hedge"):
        assert small_run(named, **options).info["updates"] == before.info["updates"] / 2
    with pytest.raises(ValueError, match="at learner = hedge: jaxll has corrected Hedge"):
        jaxll.merge([before, small_run(named, seeds=[8])], same_code=True)


def test_a_short_horizon_costs_a_users_learner_no_finished_cell(tmp_path, versions):
    options = {"seeds": 8, "save_at": None, "checkpoint": tmp_path}
    first = small_run(versions["first"], **options)
    both = quietly(versions["first"], sweep={"num_rounds": [40, 2]}, **options)
    assert both.info["updates"] == 8 * 2 * 3
    np.testing.assert_array_equal(both.regret[0], first.regret[:, [19, 39]])


def test_knowing_the_program_costs_no_second_trace(tmp_path):
    plays = []

    class Counted(type(mine())):
        def play(self, losses, round):
            plays.append(round)
            return super().play(losses, round)

    jaxll.simulate(Counted(), Bernoulli(MEANS), key=0, seeds=8, num_rounds=40)
    once = len(plays)
    for checkpoint in (None, tmp_path):
        plays.clear()
        small_run(Counted(), seeds=8, checkpoint=checkpoint)
        assert len(plays) <= once


def test_another_process_finds_the_same_fingerprint(start_child):
    child = start_child("fingerprint", PYTHONHASHSEED="1")
    assert finish(child).strip() == fingerprint(mine(read=DRAWING))
