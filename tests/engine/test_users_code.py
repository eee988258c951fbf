"""Learners and environments written the way people write them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxll
from jaxll import envs, learners
from jaxll.learners import DecreasingHedge, Exp3, Hedge, Lifelong, Squint, algorithm5
from tests import thesis_reference as reference
from tests.spy import draws

LOSSES = np.random.default_rng(0).random((20, 3))


class Leader(jaxll.Learner):
    """Starts from a plain 0, keeps counts in a dict, and plays booleans."""

    settings: dict

    def init(self, problem, key):
        return 0

    def play(self, state, round):
        totals = jnp.zeros(self.settings["experts"]) + state
        return state, jnp.arange(3) == totals.argmin()

    def update(self, state, feedback):
        return state + feedback.loss


def test_loosely_typed_states_and_plays():
    result = jaxll.simulate(Leader({"experts": 3}), envs.Table(LOSSES), key=0, record="weights")
    weights = np.eye(3)[(LOSSES.cumsum(0) - LOSSES).argmin(1)]
    np.testing.assert_array_equal(result.weights[0], weights)
    np.testing.assert_allclose(result.regret[0], reference.regret(weights, LOSSES), atol=1e-5)


class FreshMeans(jaxll.Environment):
    space = jaxll.Simplex(3)

    def start_task(self, state, round):
        return round.uniform((3,))

    def step(self, means, round, play):
        return means, jaxll.Outcome(loss=round.uniform((3,)) < means)


def test_a_tasks_start_and_its_first_round_draw_apart():
    assert draws(FreshMeans(), seeds=1000, num_rounds=2).mean() == pytest.approx(0.5, abs=0.04)


class Later(jaxll.Environment):
    """Forwards only the required methods, and starts part of the way through."""

    inner: jaxll.Environment
    space = jaxll.Simplex(3)

    def init(self, problem, key):
        return self.inner.init(problem, key)

    def step(self, state, round, play):
        return self.inner.step(state, round.replace(index=round.index + 5), play)


def test_an_environment_can_delegate_to_bernoulli():
    coins = envs.Bernoulli([0.3, 0.5, 0.6])
    expected = draws(coins, seeds=4, num_rounds=45)[:, 5:]
    np.testing.assert_array_equal(draws(Later(coins), seeds=4, num_rounds=40), expected)


class AlwaysFirst(Lifelong):
    def play(self, state, round):
        state, play = super().play(state, round)
        return state, jaxll.JointPlay(jnp.array([1.0, 0]), play.within)


def test_a_subclass_of_lifelong_keeps_its_own_play():
    losses = np.zeros((3, 4, 2, 2))
    losses[:, :, 0] = 1
    result = jaxll.simulate(AlwaysFirst(DecreasingHedge(), Hedge(1)), envs.Table(losses), key=0)
    np.testing.assert_allclose(result.regret[0], [4, 8, 12])


class Window(Hedge):
    def play(self, state, round):
        start = (round.index - 1,)
        shift = lax.dynamic_slice(state.regret.value, start, (1,), allow_negative_indices=False)
        return state, jax.nn.softmax(jnp.arange(3.0) * shift)

    def init(self, problem, key):
        state = super().init(problem, key)
        return state._replace(regret=state.regret + jax.random.normal(key, (3,)))


def test_slices_clamp_as_they_do_unbatched():
    batched = jaxll.simulate(Window(1), envs.Table(LOSSES), key=0).regret[0]
    np.testing.assert_allclose(batched, jaxll.replay(Window(1), LOSSES).regret, atol=1e-5)


class WrongMean(envs.Table):
    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=jnp.zeros(3), mean=jnp.zeros(1))


def test_a_misshapen_mean_is_refused():
    with pytest.raises(ValueError, match=r"WrongMean gave `mean` the shape \[1\]"):
        jaxll.simulate(Squint(), WrongMean(LOSSES), key=0)


def test_a_gradient_through_a_bandits_draw_is_refused():
    def regret(rate):
        return jaxll.simulate(Exp3(rate=rate), envs.Table(LOSSES), key=0).regret.sum()

    with pytest.raises(ValueError, match="discrete draw"):
        jax.eval_shape(jax.grad(regret), 1.0)


def test_padding_does_not_reach_a_gradient():
    losses = np.random.default_rng(1).random((2, 4, 2, 2))
    losses[0, 2:] = np.nan

    def regret(rate):
        return jaxll.replay(Lifelong(Hedge(1), Hedge(rate)), losses, task_lengths=[2, 4]).regret[-1]

    difference = float(regret(1.05) - regret(0.95)) / 0.1
    assert float(jax.grad(regret)(1.0)) == pytest.approx(difference, abs=1e-4)


class Wide(Hedge):
    def play(self, state, round):
        spread = jnp.exp(state.regret.value[:, None] * jnp.linspace(0, 1e-4, 2000))
        return state, spread.sum(1) / spread.sum()


@pytest.mark.optimised
def test_a_long_replay_with_a_large_reduction():
    losses = np.tile(LOSSES, (1000, 1))
    long, short = jaxll.replay(Wide(1), losses), jaxll.replay(Wide(1), LOSSES)
    np.testing.assert_allclose(long.weights[:20], short.weights, rtol=1e-5)


TASKS = envs.Bernoulli(np.full((2, 2, 2), 0.5))


@pytest.mark.parametrize(
    ("learner", "env"),
    [
        (algorithm5(), envs.suite_instance("gap", num_rounds=300, num_tasks=2)),
        (learners.adaptive_lifelong(), TASKS),
        (learners.branching_lifelong(), envs.Branching(TASKS, parents=[0, 0], births=[0, 2])),
        (learners.explore_then_commit(), envs.Stochastic(TASKS.means, noise="shared")),
        (learners.SkippingLifelong(Hedge(), Hedge(), select="heaviest"), TASKS),
        (learners.FixedDictionary(), envs.LinearTasks(num_tasks=2)),
    ],
)
def test_strict_promotion_rules_are_no_obstacle(learner, env):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        shapes = jax.eval_shape(lambda: jaxll.simulate(learner, env, key=0, num_rounds=300))
    assert shapes.regret.shape == (1, 2)
