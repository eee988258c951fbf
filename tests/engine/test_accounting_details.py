"""The accounts where tasks meet draws, sleepers, a shortened horizon or an environment's memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxll
from jaxll import envs
from jaxll._core.sums import Sum
from jaxll.learners import Hedge, Lifelong
from tests import thesis_reference as reference

pytestmark = pytest.mark.usefixtures("x64")

TASKS = np.random.default_rng(0).random((4, 6, 3, 2))
UNIFORM = Lifelong(Hedge(0), Hedge(0))


def test_realized_regret_charges_one_entry_on_each_task_of_one_round():
    losses = TASKS[:, :1]
    result = jaxll.simulate(UNIFORM, envs.Table(losses), key=0, record=["realized_regret"])
    best = losses[:, 0].min(-1).cumsum(0).min(-1)
    charged = np.diff(result.realized_regret[0] + best, prepend=0)
    assert_allclose(abs(losses.reshape(4, 6) - charged[:, None]).min(1), 0, atol=1e-12)


class HalvedMeans(envs.Table):
    def step(self, state, round, play):
        state, outcome = super().step(state, round, play)
        return state, outcome.replace(mean=outcome.loss / 2)


def test_representations_that_sleep_in_part_or_whole():
    awake = np.random.default_rng(1).random(TASKS.shape) < 0.5
    awake[:, :, 0, 0] = True
    assert set(awake.sum(-1).ravel()) == {0, 1, 2}
    totals, regrets = np.zeros(3), []
    for losses, present in zip(TASKS, awake, strict=True):
        meta = reference.exponential_weights(totals, 2) * present.any(-1)
        own = (losses * present).sum(-1) / present.sum(-1).clip(1)
        mixed = (meta * own).sum(-1, keepdims=True) / meta.sum(-1, keepdims=True)
        own = np.where(present.any(-1), own, mixed)
        within = ((own[..., None] - losses) * present).sum(0).max(-1)
        regrets.append((mixed - own).sum(0) + within)
        totals = totals + own.mean(0)
    learner, env = Lifelong(Hedge(2), Hedge(0), meta_loss="online"), HalvedMeans(TASKS, awake=awake)
    result = jaxll.simulate(learner, env, key=0, record=["expert_regret"])
    assert_allclose(result.expert_regret[0], np.cumsum(regrets, 0), atol=1e-12)
    assert_allclose(result.pseudo_regret, result.regret / 2, atol=1e-12)


def test_num_rounds_cuts_the_longer_tasks():
    lengths = np.array([6, 2, 5, 4])
    result = jaxll.simulate(UNIFORM, envs.Table(TASKS, task_lengths=lengths), key=0, num_rounds=4)
    losses = TASKS[:, :4] * (np.arange(4) < lengths[:, None])[..., None, None]
    expected, _, _ = reference.lifelong_regret(np.full((4, 3), 1 / 3), 0.5, losses)
    assert_allclose(result.regret[0], expected, atol=1e-12)


class Grudge(jaxll.Environment):
    """Charges the first expert a tenth of all the weight that it has had so far."""

    space = jaxll.Simplex(2)

    def init(self, problem, key):
        return jnp.zeros(())

    def step(self, state, round, play):
        return state + play[0], jaxll.Outcome(loss=jnp.array([state / 10, 0]))


def test_an_adaptive_environment_remembers_earlier_tasks():
    played = jaxll.replay(Hedge(0), Grudge(), num_rounds=2, num_tasks=3)
    assert_allclose(played.regret, (np.arange(6) / 40).cumsum()[1::2])


def test_settling_a_sum_loses_nothing_whichever_part_is_larger():
    large, small = np.float32([2**20, 2**20]), np.float32([2**-10, -(2**-10)])
    for parts in ((large, small), (small, large)):
        settled = jax.jit(Sum.settled)(Sum(*parts))
        np.testing.assert_array_equal(jax.tree.leaves(settled), [large, small])
