import jax.numpy as jnp
import numpy as np
import pytest

import jaxll
from jaxll import bounds, envs, learners
from jaxll.learners import Guarded, Hedge
from tests.learners.transfer.reference import guard

# Each always plays one of two experts, so the losses set d directly.
FIRST, SECOND = Hedge(0.0, prior=[1, 0]), Hedge(0.0, prior=[0, 1])


def shares(gains, budget=4, width=1):
    losses = width * np.stack([1 - gains, 1 + gains], -1) / 2 - 3
    played = jaxll.replay(Guarded(FIRST, SECOND, budget=budget), losses, loss_range=(-3, width - 3))
    return np.asarray(played.weights, float)[:, 0]


def test_the_oracle(x64):
    found = shares(np.resize([-1.0, -1, -1, 1, 1, 0], 600))[:6]
    np.testing.assert_allclose(found, [1, 1, 0.529411, 0.287543, 0.412894, 0.593863], atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_the_rule_its_identity_and_both_bounds_on_runs_of_luck(seed, x64):
    rng = np.random.default_rng(seed)
    trends = np.repeat(rng.uniform(-2, 2, 6), rng.multinomial(600, rng.dirichlet(np.ones(6))))
    gains = (trends + rng.choice([0.1, 3]) * rng.normal(size=600)).clip(-1, 1)
    budget = rng.choice([0.1, 4, 30])
    found, (expected, wealth) = shares(gains, budget, width=5), guard(gains, budget)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    lead, price = (found * gains).cumsum(), (1 - found) * gains
    np.testing.assert_allclose(budget + lead, wealth, atol=1e-7)
    assert lead.min() > -budget
    size = {"num_rounds": np.arange(1, 601), "budget": budget, "variance": (price**2).cumsum()}
    assert (price.cumsum() <= bounds.guarded(**size)).all()


def test_in_float32_it_counts_small_losses_after_a_large_gain_and_recovers_from_ruin():
    gains = np.repeat([1, -(2.0**-13), -1, 1], [3000, 20_000, 4000, 2000])
    np.testing.assert_allclose(shares(gains), guard(gains, 4)[0], atol=2e-3)


def test_it_stops_the_regret_of_the_adaptive_learner_where_that_grows_under_sca():
    means = np.tile([[[0], [13 / 16]], [[7 / 16], [0]]], (5000, 1, 1))
    env = envs.Stochastic(means, noise="none", num_rounds=2)
    learner = Guarded(learners.adaptive_lifelong(), learners.algorithm5())
    regret = jaxll.simulate(learner, env, key=0, save_at=[1000, 10_000]).regret[0]
    # Unguarded it pays 7.10 and then 21.61, and Algorithm 5 pays 8.10.
    np.testing.assert_allclose(regret, [7.10, 11.37], atol=0.02)


def test_what_it_refuses():
    with pytest.raises(ValueError, match="budget must be positive"):
        Guarded(FIRST, SECOND, budget=0)
    with pytest.raises(ValueError, match="got Hedge, Lifelong"):
        Guarded(FIRST, learners.algorithm5())
    with pytest.raises(ValueError, match="Guarded gives full feedback, which Exp3 cannot use"):
        jaxll.replay(Guarded(learners.Exp3(), SECOND), [[0, 1]])
    with pytest.raises(ValueError, match="needs a finite loss_range"):
        jaxll.replay(Guarded(FIRST, SECOND), [[0, 1]], loss_range=(0, jnp.inf))
    with pytest.raises(ValueError, match=r"num_rounds must be at most 2\^35"):
        bounds.guarded(num_rounds=2**35 + 1)
