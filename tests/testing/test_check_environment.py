"""Each check must catch an environment with the one fault that it is for, and pass all of ours."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import envs
from jaxll.testing import check_environment
from jaxll.testing._checks import names_of_checks
from jaxll.testing._environment import Runs

CHECKS = set(names_of_checks(Runs))
MEANS = np.array([0.3, 0.5])


class Sound(jaxll.Environment):
    top: float = 1.0
    space = jaxll.Simplex(2)
    oblivious = stationary = True
    law = jaxll.Law(means=MEANS)

    def outcome(self, draws, round, play):
        return jaxll.Outcome(loss=self.top * draws, mean=MEANS)

    def step(self, state, round, play):
        return state, self.outcome(round.bernoulli(jnp.asarray(MEANS)), round, play)


def over_the_batch(draws):
    def on_host(draws):
        return np.asarray(draws) / max(np.sum(draws), 1)

    return jax.pure_callback(on_host, draws, draws, vmap_method="expand_dims")


class Grows(Sound):
    def init(self, problem, key):
        return jnp.zeros(2)

    def step(self, state, round, play):
        return jnp.append(state, 0), jaxll.Outcome(loss=MEANS)


class MisstatesItsLaw(Sound):
    law = jaxll.Law(means=MEANS[::-1])


FAULTY = {
    "Short": ("shapes", r"gave `loss` the shape \[1\]", lambda _, draws, *rest: (draws[:1],)),
    "Branches": ("jit", "TracerBool", lambda env, draws, *_: (draws if env.top > 0 else -draws,)),
    "UsesNumpy": ("jit", "two traces differ", lambda *_: (np.random.default_rng().random(2),)),
    "SeesTheBatch": (
        "vmap",
        "with the others in its batch",
        lambda _, draws, *rest: (over_the_batch(draws),),
    ),
    "LeavesLate": (
        "range",
        r"loss_range does not hold.*loss\[0, 0, 300, 0\] is [23]",
        lambda _, draws, round, play: (draws + 2 * (round.index >= 300),),
    ),
    "ShowsTooMuch": ("range", "shown_range", lambda _, draws, *rest: (draws, MEANS, 2 * draws)),
    "Spiteful": ("oblivious", "`loss` changes", lambda _, draws, round, play: (play,)),
    "Misleads": ("oblivious", "`shown` changes", lambda _, draws, round, play: (draws, None, play)),
    "Drifts": (
        "stationary",
        "changes within a task",
        lambda _, draws, round, play: (draws, MEANS + 1e-6 * round.index),
    ),
    "Biased": (
        "mean",
        r"averages -0\.0[45]",
        lambda _, draws, *rest: (draws, np.array([0.3, 0.55])),
    ),
}


def faulty(name):
    def outcome(*arguments):
        parts = FAULTY[name][2](*arguments)
        return jaxll.Outcome(**dict(zip(("loss", "mean", "shown"), parts, strict=False)))

    return type(name, (Sound,), {"outcome": outcome})()


@pytest.mark.parametrize(
    ("check", "evidence", "env"),
    [
        *((check, evidence, faulty(name)) for name, (check, evidence, _) in FAULTY.items()),
        ("shapes", "state must keep its structure and shapes", Grows()),
        ("law", "0.5 against 0.3", MisstatesItsLaw()),
    ],
    ids=[*FAULTY, "Grows", "MisstatesItsLaw"],
)
def test_each_check_catches_its_fault(check, evidence, env):
    message = f"(?s){type(env).__name__} fails the check '{check}': .*{evidence}"
    with pytest.raises(AssertionError, match=message):
        check_environment(env, skip=CHECKS - {check})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": "ranges"}, "skip must be one of"),
        ({"num_rounds": 4}, "has only 3"),
        ({"num_rounds": 10**8}, "the number of experts must be between"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        check_environment(envs.Table(np.eye(3)), **options)


RANDOM = np.random.default_rng(0).random((3, 12, 2, 2))
INPUTS, TARGETS = RANDOM[0, :, 0] - 0.5, RANDOM[1, :, 0, 0]
SIZES = {"num_tasks": 6, "num_representations": 3, "num_hypotheses": 2}
BUILT_IN = {
    "Adversary": lambda make: make("punish_leader", num_experts=3),
    "Bandit": lambda make: make(envs.Bernoulli([1e-4, 0.5])),
    "Bernoulli": lambda make: make(RANDOM[0]),
    "Branching": lambda make: make(envs.Table(RANDOM[0, :, 0]), parents=[0, 0], births=[0, 2]),
    "Convex": lambda make: make(lambda w, x: abs(w - x).sum(), INPUTS, jaxll.Ball(dimension=2)),
    "Examples": lambda make: make(
        INPUTS, TARGETS > 0.5, [0] * 7 + [1] * 5, representations={"raw": np.asarray}
    ),
    "FreshTasks": lambda make: make(envs.Bernoulli(RANDOM[0])),
    "Gaussian": lambda make: make([-3.0, 2.0], noise_std=0.5),
    "LinearAdversary": lambda make: make(dimension=3),
    "LinearTable": lambda make: make(INPUTS),
    "LinearTasks": lambda make: make(),
    "Perturbed": lambda make: make(envs.Bernoulli(MEANS), [0.25, -0.25]),
    "RandomLinear": lambda make: make([0.1, 0.0], width=1.0),
    "RegressionTasks": lambda make: make(INPUTS, TARGETS, [0] * 7 + [1] * 5),
    "Resampled": lambda make: make(RANDOM),
    "Stochastic": lambda make: make(RANDOM[:, 0], noise=["beta", "bernoulli"]),
    "Supervised": lambda make: make(INPUTS, TARGETS, resample=True),
    "Table": lambda make: make(RANDOM, awake=RANDOM > 0.1, task_lengths=[12, 3, 7]),
    "bernstein": lambda make: make(num_experts=8, bernstein=0.3, kappa=0.5, gap=0.01),
    "change_points": lambda make: make(num_rounds=40, num_changes=3, num_experts=3),
    "drift": lambda make: make(num_rounds=40, path_length=3, dimension=2),
    "factor_n": lambda make: make(),
    "lock_on": lambda make: make(num_tasks=4),
    "masked_drift": lambda make: make(tau=100),
    "sca": lambda make: make(num_experts=4, num_rounds=100, tau=30, gap=0.1),
    "sca_lifelong": lambda make: make(gap=0.1, **SIZES),
    "suite_instance": lambda make: make("gap", num_rounds=40),
}


@pytest.mark.parametrize("name", sorted({*envs.__all__} - {"suite"}))
def test_built_in_environment_conforms(name):
    assert name in BUILT_IN, "give a small instance of the new environment in BUILT_IN"
    check_environment(BUILT_IN[name](getattr(envs, name)))
