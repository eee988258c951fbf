"""How often a run traces its code, and that tracing less has lost no check."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs, learners
from jaxll._game.plan import make_plan
from jaxll._game.player import Player
from tests.entries import LOSSES

TABLE = envs.Table(LOSSES)


@pytest.fixture
def moves(monkeypatch):
    """It gains an entry each time that a learner's play is traced."""
    calls, move = [], Player.move
    monkeypatch.setattr(Player, "move", lambda *a, **k: calls.append(1) or move(*a, **k))
    return calls


def test_a_built_ins_round_is_traced_once(moves):
    env = envs.Table(np.zeros((3, 7, 5, 2)))  # a shape that no other test has traced
    jax.eval_shape(lambda: jaxll.simulate(learners.algorithm5(), env, key=0).regret)
    assert len(moves) == 1


class Rated(jaxll.Learner):
    rate: object

    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, state, round):
        return state, jax.nn.softmax(-self.rate() * state)

    def update(self, state, feedback):
        return state + feedback.loss


def test_a_repeated_run_traces_a_users_round_once_to_check_it_and_once_to_play_it(moves):
    for _ in range(2):
        moves.clear()
        jaxll.run(Rated(lambda: 0.5), TABLE, key=0, seeds=1)
    assert len(moves) == 2


@pytest.mark.parametrize("source", ["generator", "list"])
def test_code_that_was_pure_is_refused_once_it_is_not(source):
    rng, rates, is_noisy = np.random.default_rng(0), [1.0, 1.0], False

    def rate():
        return 1.0 + (is_noisy and rng.random() < 1e-9)

    make_plan(Rated(rate), TABLE)
    make_plan(Rated(lambda: 1.0), TABLE)
    is_noisy, rates = True, [2.0, 1.0]
    # The first trace of either is the one that was found to be pure.
    with pytest.raises(ValueError, match="changes a Python object"):
        make_plan(Rated(rate if source == "generator" else lambda: rates.pop()), TABLE)


def test_a_metric_draws_on_from_where_the_environment_stopped():
    class Twice(jaxll.Environment):
        is_shown: bool
        space = jaxll.Simplex(2)

        def step(self, state, round, play):
            loss, label = round.uniform((2,)), round.uniform((2,)) if self.is_shown else None
            return state, jaxll.Outcome(loss=loss, label=label)

    def recorded(env, read):
        played = jaxll.replay(learners.Hedge(1), env, num_rounds=3, record={"draw": read})
        return played.metrics["draw"]

    np.testing.assert_array_equal(
        recorded(Twice(False), lambda step: step.round.uniform((2,))),
        recorded(Twice(True), lambda step: step.outcome.label),
    )
