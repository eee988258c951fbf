"""Each check must catch a learner with the one fault that it is for."""

import contextlib
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll.testing import check_learner
from jaxll.testing._checks import names_of_checks
from jaxll.testing._learner import Recorded, Trials

CHECKS = set(names_of_checks(Trials))


class Sound(jaxll.Learner):
    rate: float = 1.0

    def init(self, problem, key):
        return jaxll.Sum.zeros(problem.num_experts)

    def weights(self, regret, round):
        return jax.nn.softmax(self.rate * regret)

    def play(self, state, round):
        return state, self.weights(state.value, round)

    def update(self, state, feedback):
        return state + feedback.regret


class PlaysAColumn(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret)[:, None]


class LosesItsStateWithATask(Sound):
    def end_task(self, state, problem, key):
        return state.value


class BranchesOnItsRate(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret if self.rate > 1 else 2 * regret)


TRACES = itertools.count(1)


class CountsInPython(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret / next(TRACES))


class DrawsOnceForAll(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(jax.vmap(lambda own: own + round.uniform())(regret))


class NormalisesTheWholeBatch(Sound):
    def weights(self, regret, round):
        def on_host(regret):
            return np.exp(regret) / np.exp(regret).sum()

        return jax.pure_callback(on_host, regret, regret, vmap_method="broadcast_all")


class DoesNotNormalise(Sound):
    def weights(self, regret, round):
        return jax.nn.sigmoid(regret)


class GoesNegative(Sound):
    def weights(self, regret, round):
        return 1 / len(regret) + regret - regret.mean()


class TrustsItsHint(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret - round.hint)


class FavoursTheFirst(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret.at[0].multiply(2))


class BreaksTiesByPosition(Sound):
    def weights(self, regret, round):
        return jax.nn.one_hot(regret.argmax(), len(regret))


class DividesByTheSpread(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(jnp.where(round.index > 0, regret / regret.std(), 0))


class DividesByLogCount(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret / jnp.log(len(regret)))


class Cancels(Sound):
    def weights(self, regret, round):
        return jax.nn.softmax(regret + 1e6 * self.rate)


class Underflows(Sound):
    def weights(self, regret, round):
        weights = jnp.exp(regret - 0.01 * round.index)
        return weights / weights.sum()


class SumsLossesPlainly(Sound):
    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, state, round):
        return state, jax.nn.softmax(-self.rate * state)

    def update(self, state, feedback):
        return state + feedback.loss


class Descends(jaxll.Learner):
    reach: float
    spaces = (jaxll.Ball,)

    def init(self, problem, key):
        return jnp.zeros(problem.space.dimension)

    def play(self, state, round):
        return state, state

    def update(self, state, feedback):
        moved = state - feedback.loss
        return moved / jnp.maximum(1, jnp.linalg.norm(moved) / self.reach)


class Diverges(jaxll.Learner):
    spaces = (jaxll.Predictions,)

    def init(self, problem, key):
        return jnp.zeros(())

    def play(self, state, round):
        return state, state * round.context[0]

    def update(self, state, feedback):
        return state - 1e4 * (feedback.play - feedback.label)


class PerturbsItsLeader(Sound):
    randomized = True

    def weights(self, regret, round):
        noisy = regret + jax.random.gumbel(round.key, regret.shape)
        return jax.nn.one_hot(noisy.argmax(), len(regret))


@pytest.mark.parametrize(
    ("check", "learner", "evidence"),
    [
        ("shapes", PlaysAColumn(), r"play is an array of shape \[4\]"),
        ("shapes", LosesItsStateWithATask(), "state must keep its structure"),
        ("jit", BranchesOnItsRate(), "a Python `if`"),
        ("jit", CountsInPython(), "two traces differ"),
        ("draws", DrawsOnceForAll(), "the same draw throughout a vmap"),
        ("vmap", NormalisesTheWholeBatch(), "in a batch, play 0 changes"),
        ("plays", DoesNotNormalise(), "play 0 is not a distribution"),
        ("plays", GoesNegative(), "is not a distribution"),
        ("plays", Descends(1.1), "is not in the ball"),
        ("plays", Diverges(), "is not finite"),
        ("symmetry", FavoursTheFirst(), "relabelled on random losses, play 1"),
        ("ties", BreaksTiesByPosition(), "relabelled on tied losses"),
        ("ties", DividesByTheSpread(), "play 1 is not a distribution"),
        ("one_expert", DividesByLogCount(), "nan"),
        ("float32", Cancels(), "from float64 to float32"),
        ("long_run", Underflows(), "is not a distribution"),
        ("long_run", SumsLossesPlainly(), "in a jaxll.Sum"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_each_check_catches_its_fault(check, learner, evidence):
    rounds = None if check == "long_run" else 40
    message = f"(?s){type(learner).__name__} fails the check '{check}': .*{evidence}"
    with pytest.raises(AssertionError, match=message):
        check_learner(learner, num_rounds=rounds, skip=CHECKS - {check})


@pytest.mark.parametrize("lag", [0, 1])  # the second also shows that no trace is kept
def test_look_ahead_of_one_round_is_caught(monkeypatch, lag):
    """The protocol hides the coming loss, so the test leaks it. The last loss is fair to use."""

    def reveal(env, state, round):
        return round.replace(hint=env.losses[round.task, jnp.maximum(round.index - lag, 0)])

    monkeypatch.setattr(Recorded, "reveal", reveal)
    caught = pytest.raises(AssertionError, match=r"'look_ahead'.* from round 30 on change, play 30")
    with contextlib.nullcontext() if lag else caught:
        check_learner(TrustsItsHint(), num_rounds=48, skip=CHECKS - {"look_ahead"})


def test_a_sound_ball_learner_passes():
    check_learner(Descends(1.0), num_rounds=40)


def test_draws_from_jax_random_are_not_taken_for_rounding_errors():
    check_learner(PerturbsItsLeader(), num_rounds=40, skip=CHECKS - {"float32"})


def test_only_the_named_check_is_skipped():
    with pytest.raises(AssertionError, match="'ties'"):
        check_learner(BreaksTiesByPosition(), num_rounds=40, skip="symmetry")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["tie"]}, "skip must be one of"),
        ({"num_rounds": 0}, "num_rounds must be between"),
        ({"num_rounds": 10**9}, "the number of experts must be between"),
        ({"space": jaxll.Ball(dimension=2)}, "Sound plays in a Simplex"),
        ({"space": jaxll.Predictions(num_comparators=2, shape=(2, 2))}, "makes no losses for"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        check_learner(Sound(), **options)


class Hours(jaxll.Environment):
    """Shows one of three hours, in which the expert of that number is best."""

    space = jaxll.Simplex(3)
    oblivious = True

    def reveal(self, state, round):
        return round.replace(context={"hour": round.integer(3)})

    def step(self, state, round, play):
        excess = 0.2 * (jnp.arange(3) != round.context["hour"])
        return state, jaxll.Outcome(loss=0.8 * round.uniform((3,)) + excess)


class ByHour(Sound):
    def init(self, problem, key):
        return jnp.zeros((3, problem.num_experts))

    def play(self, state, round):
        return state, self.weights(state[round.context["hour"]], round)

    def update(self, state, feedback):
        return state.at[feedback.round.context["hour"]].add(feedback.regret)


def by_hour(fault):
    return type(fault.__name__, (ByHour,), {"weights": fault.weights})()


def test_a_contextual_learner_is_checked_on_its_environment():
    with pytest.raises(AssertionError, match="'shapes'"):
        check_learner(ByHour())
    check_learner(ByHour(), Hours(), num_rounds=300)


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("draws", DrawsOnceForAll),
        ("plays", DoesNotNormalise),
        ("float32", Cancels),
        ("long_run", Underflows),
    ],
)
def test_the_checks_catch_their_faults_there_too(check, fault):
    with pytest.raises(AssertionError, match=f"{fault.__name__} fails the check '{check}'"):
        check_learner(by_hour(fault), env=Hours(), skip=CHECKS - {check})


def test_built_ins_pass_on_sleepers_short_tasks_and_an_adversary():
    losses = np.random.default_rng(0).random((3, 12, 2, 2))
    table = jaxll.envs.Table(losses, awake=losses > 0.1, task_lengths=[12, 3, 7])
    check_learner(jaxll.learners.every_round(), table)
    adversary = jaxll.envs.Adversary("punish_leader", num_experts=3)
    check_learner(jaxll.learners.AdaHedge(), adversary, num_rounds=50)
