"""What the author of a learner sees when it goes wrong."""

import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs
from jaxll.learners import ABProd, Delayed, Exp3, Hedge, Lifelong, Squint
from tests.entries import LOSSES, WITH_A_LEARNER, WITH_AN_ENV

TASKS = np.random.default_rng(0).random((3, 5, 2, 3))


class Counting(jaxll.Learner):
    """Plays `late` from its sixth round on, and counts its rounds."""

    late: object = 0.5

    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, state, round):
        return state, jnp.where(state < 5, 1 / len(state), self.late)

    def update(self, state, feedback):
        return state + 1


class Branching(Counting):
    def play(self, state, round):
        if round.index == 0:
            return state, jnp.ones_like(state) / len(state)
        return state, jax.nn.softmax(-state * float(state[0]))


@pytest.mark.parametrize("entry", WITH_A_LEARNER)
def test_python_control_flow_gets_a_few_lines_that_name_the_method(entry):
    with pytest.raises(
        ValueError, match=r"Branching.play .*jnp.where(?s:.*)if round.index"
    ) as info:
        WITH_A_LEARNER[entry](Branching())
    assert info.value.__suppress_context__ or entry == "command line"
    if entry == "simulate":
        assert "".join(traceback.format_exception(info.value)).count("\n") < 25


@pytest.mark.parametrize(
    ("update", "remedy"),
    [
        (lambda state, round: state + float(state[0]), "keep it an array"),
        (lambda state, round: np.exp(state), "use jax.numpy"),
        (lambda state, round: state + [1, 2][round.index], "index a jax.numpy array"),
        (lambda state, round: state + state[state > 0].sum(), "mask"),
    ],
)
def test_each_use_of_a_traced_value_has_its_remedy(update, remedy):
    class Own(Counting):
        def update(self, state, feedback):
            return update(state, feedback.round)

    with pytest.raises(ValueError, match=f"Own.update cannot be compiled.*{remedy}"):
        jaxll.replay(Lifelong(Hedge(), Own()), TASKS)


class Spy(Hedge):
    def update(self, state, feedback):
        SEEN.append(float(feedback.loss[0]))
        return super().update(state, feedback)


SEEN = []


@pytest.mark.parametrize("entry", ["simulate", "run", "replay"])
def test_without_jit_a_learner_meets_each_round_once_in_real_numbers(entry):
    SEEN.clear()
    with jax.disable_jit():
        WITH_AN_ENV[entry](Lifelong(Hedge(), Spy(1)), envs.Table(TASKS), seeds=1, num_rounds=5)
    np.testing.assert_allclose(SEEN, TASKS[..., 0].ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    ("learner", "env", "options"),
    [
        (Exp3(), envs.Bernoulli([0.3, 0.6]), {"num_rounds": 3, "seeds": [4, 9]}),
        (Hedge(1), envs.Table(np.tile(TASKS[0, :, 0], (7, 1))), {"save_at": [2, 33]}),
        (Squint(), envs.Table(TASKS[0, :, 0], awake=TASKS[0, :, 0] > 0.1), {"save_at": [2, 4]}),
        (Lifelong(Hedge(), Hedge()), envs.Bernoulli(TASKS[:, 0]), {"num_rounds": 3}),
        (
            Lifelong(Hedge(), Hedge()),
            envs.Table(TASKS, task_lengths=[2, 5, 4]),
            {"save_by": "round", "save_at": [1, 2, 8]},
        ),
    ],
)
def test_without_jit_the_results_are_the_same(learner, env, options):
    record = ["loss", "final_state", {"index": lambda step: step.round.index}]
    compiled = jaxll.simulate(learner, env, key=3, record=record, **options)
    with jax.disable_jit():
        stepped = jaxll.simulate(learner, env, key=3, record=record, **options)
    parts = (jax.tree.leaves((one.metrics, one.final_state)) for one in (stepped, compiled))
    for ours, theirs in zip(*parts, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_debug_nans_stops_at_the_users_line():
    class Dividing(Counting):
        def update(self, state, feedback):
            return state + 0 / (feedback.round.index - 3.0)

    with jax.disable_jit(), jax.debug_nans(True), pytest.raises(FloatingPointError) as info:
        jaxll.replay(Dividing(), LOSSES)
    (frame,) = [entry for entry in info.traceback if entry.name == "update"]
    assert frame.locals["feedback"].round.index == 3


@pytest.mark.parametrize("entry", sorted(WITH_A_LEARNER.keys() - {"jit", "Stepper"}))
def test_a_bad_play_is_shown_with_the_condition_that_it_fails(entry):
    with pytest.raises(ValueError, match=r"Counting.play .* \[0.4, 0.4\] sum to 0.8; div") as info:
        WITH_A_LEARNER[entry](Counting(0.4))
    if entry in ("simulate", "run", "replay"):
        np.testing.assert_array_equal(info.value.state, [5, 5])
        np.testing.assert_array_equal(info.value.last_good_state, [4, 4])


@pytest.mark.parametrize("is_stepped", [False, True])
@pytest.mark.parametrize(
    ("learner", "losses", "message"),
    [
        (Counting(np.array([1.5, -0.5])), LOSSES, "-0.5 at entry 1; none may be negative"),
        (Counting(np.array([1, np.nan])), LOSSES, "nan at entry 1.*0 / 0"),
        (Lifelong(Counting(0.25), Hedge()), np.ones((7, 2, 2, 2)), "task 5.*meta weights .0.25"),
        (Lifelong(Hedge(), Counting(0.25)), np.ones((1, 7, 2, 2)), "Representation 0's weights"),
    ],
)
def test_each_condition_is_named(learner, losses, message, is_stepped):
    with jax.disable_jit(is_stepped), pytest.raises(ValueError, match=f"^Counting.*{message}"):
        jaxll.simulate(learner, envs.Table(losses), key=0)


def test_a_bad_play_among_sleepers_is_shown_as_it_was_made():
    with pytest.raises(ValueError, match=r"\[0.4, 0.4\] sum to 0.8"):
        jaxll.replay(Counting(0.4), LOSSES, awake=LOSSES)


def test_finding_a_bad_play_again_does_not_run_the_metrics_again():
    seen = []

    def logged(step):
        jax.debug.callback(lambda index: seen.append(int(index)), step.round.index)
        return step.incurred

    with pytest.raises(ValueError, match=r"sum to 0\.8"):
        jaxll.replay(Counting(0.4), LOSSES, record={"logged": jaxll.metrics.Cumulative(logged)})
    jax.effects_barrier()
    assert seen.count(0) == 1


def test_a_play_may_be_of_a_subclass_of_joint_play():
    class Own(jaxll.JointPlay):
        pass

    class Uniform(Counting):
        spaces = (jaxll.JointSimplex,)

        def init(self, problem, key):
            return 0

        def play(self, state, round):
            return state, Own(jnp.full(2, 1 / 2), jnp.full((2, 3), 1 / 3))

    best = TASKS.sum(1).min(-1).sum(0).min()
    regret = jaxll.simulate(Uniform(), envs.Table(TASKS), key=0).regret[0, -1]
    assert regret == pytest.approx(TASKS.mean((2, 3)).sum() - best, abs=1e-5)


class NoState(Counting):
    def play(self, state, round):
        return jax.nn.softmax(state)


class NoReturn(Counting):
    def update(self, state, feedback):
        state + 1


class Misshapen(Counting):
    def play(self, state, round):
        return state, jnp.ones(7) / 7


@pytest.mark.parametrize("mistake", [NoState, NoReturn, Misshapen])
@pytest.mark.parametrize(
    ("wrap", "losses"),
    [
        (lambda own: own, TASKS[:, :, :1]),
        (lambda own: Lifelong(Hedge(), own), TASKS),
        (lambda own: Lifelong(own, Hedge()), TASKS),
        (lambda own: ABProd(Hedge(), own), LOSSES),
        (lambda own: Delayed(own, delay=1), LOSSES),
    ],
    ids=["one representation", "within", "meta", "ABProd", "Delayed"],
)
def test_errors_name_the_users_learner_and_not_our_wrapper(wrap, losses, mistake):
    with pytest.raises(ValueError, match=f"^{mistake.__name__}(.play must return|'s state must)"):
        jaxll.replay(wrap(mistake()), losses)


def test_a_resumed_run_steps_and_shows_its_bad_play_from_its_own_state():
    options = {"key": 0, "seeds": 2, "num_rounds": 3, "record": "final_state"}
    env = envs.Bernoulli([0.3, 0.6])
    first = jaxll.simulate(Counting(0.4), env, **options)
    for is_stepped in (False, True):
        with jax.disable_jit(is_stepped), pytest.raises(ValueError, match="in round 2 ") as info:
            jaxll.simulate(Counting(0.4), env, state=first.final_state, **options)
        np.testing.assert_array_equal(info.value.state, [5, 5])
