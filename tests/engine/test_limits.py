"""Sizes past the limits are refused before anything large is made; a failure names one seed."""

import tracemalloc

import jax.numpy as jnp
import pytest

import jaxll
from jaxll import envs
from jaxll.learners import Hedge
from tests.entries import WITH_AN_ENV

COINS = envs.Bernoulli([0.4, 0.5])


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


@pytest.mark.parametrize("run", [jaxll.simulate, jaxll.run])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_rounds": 10**9, "save_at": range(1, 10**9)}, "save_at has 999,999,999 points"),
        ({"save_at": range(10**30)}, "save_at has"),
        ({"seeds": 10**9}, "seeds"),
        ({"seeds": range(10**9)}, "seeds"),
        ({"seeds": range(10**30)}, "seeds"),
        ({"seeds": 10**9, "save_at": [1]}, "seeds"),
    ],
)
def test_a_huge_argument_is_refused_at_once(run, options, message, little_memory):
    with pytest.raises(ValueError, match=message):
        run(Hedge(1), COINS, key=0, **{"seeds": 2, "num_rounds": 100} | options)


def test_a_huge_range_is_refused_wherever_an_array_is_asked_for(little_memory):
    with pytest.raises(ValueError, match="may have at most"):
        envs.Bernoulli(range(10**9))


class Hoarding(Hedge):
    def init(self, problem, key):
        return jnp.zeros((10**6, 10**6))

    def play(self, state, round):
        return state, jnp.full(2, 0.5)

    def update(self, state, feedback):
        return state + 1


@pytest.mark.parametrize("entry", WITH_AN_ENV)
def test_a_state_that_cannot_fit_is_refused_before_it_is_compiled(entry):
    with pytest.raises(ValueError, match="GB, of which the learner's state takes"):
        WITH_AN_ENV[entry](Hoarding(1), COINS, seeds=1, num_rounds=5)


class Failing(jaxll.Environment):
    """Every seed leaves the range sooner or later."""

    space = jaxll.Simplex(2)

    def step(self, state, round, play):
        return state, jaxll.Outcome(loss=jnp.full(2, 2.0) * (round.uniform() < 1e-3))


@pytest.mark.parametrize("entry", ["simulate", "run", "command line"])
def test_when_every_seed_fails_the_first_is_named(entry):
    with pytest.raises(ValueError, match=r"in round \d+ of seed 0 "):
        WITH_AN_ENV[entry](Hedge(1), Failing(), seeds=300, num_rounds=20_000)
