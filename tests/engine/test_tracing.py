"""How often a run traces its code, and that tracing less has lost no check."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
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


@pytest.mark.parametrize(
    ("learner", "count"), [(Rated(lambda: 0.5), 3), (learners.Optax(optax.sgd(0.1)), 2)]
)
def test_a_repeated_run_checks_a_users_code_with_two_traces_and_a_librarys_with_one(
    moves, learner, count
):
    for _ in range(2):
        moves.clear()
        jaxll.run(learner, TABLE, key=0, seeds=1)
    assert len(moves) == count


@pytest.mark.parametrize("source", ["generator", "list"])
def test_code_that_was_pure_is_refused_once_it_is_not(source):
    rng, rates, is_noisy = np.random.default_rng(0), [1.0, 1.0], False

    def noisy():
        return 1.0 + (is_noisy and rng.random() < 1e-9)

    learner = Rated(noisy if source == "generator" else lambda: rates.pop())
    make_plan(learner, TABLE)
    is_noisy, rates = True, [2.0, 1.0]
    # Its first trace is the one that was found to be pure.
    with pytest.raises(ValueError, match="changes a Python object"):
        make_plan(learner, TABLE)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_array_changed_in_place_is_seen_inside_jitted_helpers(tmp_path, shape):
    def reading(rate):
        inner = jax.jit(lambda: jnp.ones(2) * rate)
        return Rated(jax.jit(lambda: inner() + 0))

    def regret(learner, **options):
        return jaxll.run(learner, TABLE, key=0, seeds=1, **options).regret

    learner = reading(rate := np.full(shape, 0.5, np.float32))
    before = regret(learner, checkpoint=tmp_path)
    rate[...] = 3
    with pytest.warns(UserWarning, match="anew: your code"):
        after = regret(learner, checkpoint=tmp_path)
    np.testing.assert_allclose(after, regret(learners.Hedge(3)), atol=1e-5)
    # Nor has the change reached the program that was compiled for the old value.
    np.testing.assert_array_equal(regret(reading(np.full(shape, 0.5, np.float32))), before)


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
