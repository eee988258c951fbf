"""The tuned back end against the plain one."""

import contextlib
import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxll
from benchmarks.learners import built_in
from jaxll import envs, learners
from jaxll._backends import kernels
from jaxll._backends.lane import PerSeedArgs, SharedArgs
from jaxll._core.leaves import freeze
from jaxll._engine.blocks import play_seeds, prepare
from jaxll._game.game import RunInputs
from jaxll._game.plan import make_plan
from tests.engine.random_learners import NATIVE, Composed, random_case
from tests.testing.test_check_environment import BUILT_IN as ENVIRONMENTS

EXPERTS = envs.Bernoulli(np.linspace(0.2, 0.8, 19))


def assert_agree(tuned, plain, tolerance=1e-4):
    assert tuned.keys() == plain.keys()
    for name, expected in plain.items():
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(tuned[name], expected, tolerance, tolerance, err_msg=name)


def thorough(values):
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]


def recorded_problems():
    """One of each kind. Without draws a program takes half the time to trace and compile."""
    rng = np.random.default_rng(0)
    inputs, points = rng.uniform(-0.1, 0.1, (12, 3)), rng.random((12, 1))
    return [
        envs.Table(rng.random((12, 19))),
        envs.Table(rng.random((3, 6, 3, 4))),
        *(envs.LinearTable(inputs, constrained=flag) for flag in (True, False)),
        envs.Supervised(inputs, inputs[:, 0]),
        envs.Supervised(points, points[:, 0] / 2),
        envs.RegressionTasks(rng.normal(size=(3, 6, 5)), rng.normal(size=(3, 6))),
    ]


def first_plan(learner):
    for env in recorded_problems():
        with contextlib.suppress(ValueError):
            return env, make_plan(learner, env)
    pytest.fail("no problem here suits this learner")


# Each is a `Lifelong` or a part of a learner that is tried anyway.
REPEATS = {"adaptive_lifelong", "bandit_meta", "branching_lifelong", "every_round", "ewa_ll"}
REPEATS |= {"explore_then_commit", "Arbiter", "Recall", "Recent", "tuned_fixed_share"}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's kernels")
@pytest.mark.parametrize("name", sorted(built_in().keys() - REPEATS))
def test_each_built_in_is_a_kernel(name):
    env, plan = first_plan(learner := built_in()[name])
    shared = SharedArgs(RunInputs(learner, env, {}), jax.random.key(0))
    backend, lane, _ = prepare(plan, shared, PerSeedArgs(np.uint32([0])))
    assert kernels.obstacle(lane, backend.seeds) is None


@pytest.mark.thorough
@pytest.mark.parametrize("name", built_in())
def test_every_learner(name):
    env, plan = first_plan(learner := built_in()[name])
    inputs = RunInputs(learner, env, {})
    # Each of three lanes has the environment's arrays at a scale of its own.
    first, arrays = len(jax.tree.leaves(freeze(learner))), jax.tree.leaves(freeze(env))
    swept = {
        place: np.multiply.outer(np.float32([1, 0.9, 0.5]), array)
        for place, array in enumerate(arrays, first)
        if array.ndim and array.dtype.kind == "f"
    }
    arguments = SharedArgs(inputs, jax.random.key(0)), PerSeedArgs(np.uint32(range(3)), swept)
    plain = play_seeds(dataclasses.replace(plan, backend="plain"), *arguments)[0].metrics
    assert len(set(plain["regret"][:, -1].tolist())) == 3
    assert_agree(play_seeds(plan, *arguments)[0].metrics, plain)


class Still(jaxll.Learner):
    """Plays one point of any space."""

    spaces = (jaxll.Simplex, jaxll.JointSimplex, jaxll.Ball, jaxll.Predictions)
    feedback: str = eqx.field(static=True)

    def init(self, problem, key):
        space = problem.space
        if not space.is_distribution:
            return jnp.full(space.play_shape, 0.1)
        weights = [jax.nn.softmax(jnp.arange(float(count))) for count in space.loss_shape]
        if len(weights) == 1:
            return weights[0]
        return jaxll.JointPlay(weights[0], jnp.broadcast_to(weights[1], space.loss_shape))

    def play(self, state, round):
        return state, state

    def update(self, state, feedback):
        return state


@pytest.mark.thorough
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_every_environment(name):
    env = ENVIRONMENTS[name](getattr(envs, name))
    options = {"key": 1, "seeds": 3, "num_rounds": env.num_rounds or 10}
    simulate = functools.partial(jaxll.simulate, Still(env.feedback), env, **options)
    assert_agree(simulate().metrics, simulate(backend="plain").metrics)


@pytest.mark.parametrize("seed", [0, 1, *thorough(range(2, 12))])
def test_random_learners_alone_and_under_the_users_jit_and_vmap(seed):
    learner, env, seeds = random_case(seed)

    def metrics(rate, backend="tuned"):
        one = eqx.tree_at(lambda one: one.rate, learner, rate)
        return jaxll.simulate(one, env, key=0, seeds=seeds, num_rounds=40, backend=backend).metrics

    expected = metrics(0.3, "plain")
    assert_agree(metrics(0.3), expected)
    assert_agree(jax.jit(metrics)(0.3), expected)
    both = jax.vmap(jax.jit(metrics))(jnp.array([0.1, 0.3]))
    assert_agree({name: values[1] for name, values in both.items()}, expected)


def test_ordinary_jax_runs_as_a_kernel():
    learner = Composed(tuple(NATIVE))
    run = functools.partial(jaxll.run, learner, EXPERTS, key=0, seeds=40, num_rounds=40)
    result = run()
    assert result.info["backend"].startswith("tuned, as a native kernel")
    assert_agree(result.metrics, run(backend="plain").metrics)


@pytest.mark.parametrize(
    ("move", "cause"), [("factor", "qr"), ("transform", "complex64"), ("half", "bfloat16")]
)
def test_anything_else_runs_through_xla_and_is_named(move, cause):
    run = functools.partial(jaxll.run, Composed((move,)), EXPERTS, key=0, seeds=4, num_rounds=40)
    result = run()
    assert result.info["backend"].startswith("tuned, through XLA because of ")
    assert cause in result.info["backend"]
    assert_agree(result.metrics, run(backend="plain").metrics)


@pytest.mark.optimised
def test_algorithm_5_compiles_inside_the_users_jit():
    env = envs.Bernoulli(np.random.default_rng(0).random((2, 8, 16)))
    options = {"key": 0, "seeds": 64, "num_rounds": 40}
    simulate = functools.partial(jaxll.simulate, learners.algorithm5(), **options)
    assert_agree(jax.jit(simulate)(env).metrics, simulate(env, backend="plain").metrics)


class Marking(jaxll.Learner):
    place: np.ndarray

    def init(self, problem, key):
        return jnp.zeros(problem.num_experts)

    def play(self, state, round):
        return state, jax.nn.softmax(state)

    def update(self, state, feedback):
        place = self.place.astype(jnp.int32)
        return lax.dynamic_update_index_in_dim(state - feedback.loss, 0.0, place, 0)


def test_the_users_vmap_may_give_each_row_its_own_index():
    def metrics(place, backend="tuned"):
        options = {"key": 0, "seeds": 2, "num_rounds": 40, "backend": backend}
        return jaxll.simulate(Marking(place), EXPERTS, **options).metrics

    both = jax.vmap(jax.jit(metrics))(jnp.array([0.0, 5.0]))
    assert_agree(
        {name: values[1] for name, values in both.items()}, metrics(jnp.array(5.0), "plain")
    )


def test_a_drawn_bit_is_still_checked_against_a_range_that_excludes_it():
    class Narrow(envs.Bernoulli):
        @property
        def loss_range(self):
            return (0.0, 0.9)

    with pytest.raises(ValueError, match=r"loss_range \[0, 0.9\]"):
        jaxll.simulate(learners.Hedge(1.0), Narrow([0.1, 0.5]), key=0, seeds=3, num_rounds=40)
