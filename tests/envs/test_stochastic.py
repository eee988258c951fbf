import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxll
from jaxll import envs
from tests.envs.watch import outcomes

NOISES = ("bernoulli", "shared", "shared", "beta", "uniform", "sign", "none")
ROUNDS = 4000
MEANS = np.broadcast_to([[[0.3, 0.45]], [[0.8, 0.6]]], (2, len(NOISES), 2))
MIXED = envs.Stochastic(MEANS, noise=NOISES, width=[[[0.4]], [[0.2]]], concentration=4)


@pytest.fixture(scope="module")
def drawn():
    return outcomes(MIXED, num_rounds=ROUNDS, num_tasks=2)


def test_every_noise_has_the_given_means(drawn):
    np.testing.assert_allclose(drawn.mean[:, -1], MEANS, rtol=1e-6)
    error = np.abs(drawn.loss.mean(1, dtype=float) - MEANS)
    assert (error <= 4 * drawn.loss.std(1, dtype=float) / np.sqrt(ROUNDS) + 1e-7).all()


def test_each_representation_has_its_own_law(drawn):
    first, second = drawn.loss[0], drawn.loss[1]
    assert set(first[:, :3].ravel()) == {0, 1}
    assert (first[:, 1, 0] <= first[:, 1, 1]).all() and (first[:, 0, 0] > first[:, 0, 1]).any()
    assert stats.kstest(first[:, 3, 0], stats.beta(1.2, 2.8).cdf).pvalue > 0.001
    assert stats.kstest(first[:, 4, 0], stats.uniform(0.1, 0.4).cdf).pvalue > 0.001
    assert stats.kstest(second[:, 4, 0], stats.uniform(0.7, 0.2).cdf).pvalue > 0.001
    np.testing.assert_allclose(np.unique(first[:, 5, 0]), [0.1, 0.5], atol=1e-6)
    assert (first[:, 6] == np.float32([0.3, 0.45])).all()


def test_only_shared_noise_is_correlated(drawn):
    cells = drawn.loss[0, :, :6].reshape(ROUNDS, -1)
    correlated = np.argwhere(np.triu(np.abs(np.corrcoef(cells.T)), 1) > 4 / np.sqrt(ROUNDS))
    assert correlated.tolist() == [[2, 3], [4, 5]]


def test_the_certified_bernstein_constants_are_the_measured_ones(drawn):
    measured = (np.diff(drawn.loss[0], axis=-1)[..., 0] ** 2).mean(0) / 0.15
    np.testing.assert_allclose(jaxll.certify(MIXED).bernstein_table[0], measured, rtol=0.1)


@pytest.mark.parametrize("shape", [(3,), (40, 3)])
def test_bernoulli_noise_repeats_the_draws_of_bernoulli(shape):
    means = np.random.default_rng(0).random(shape)
    ours, theirs = (
        outcomes(kind(means), num_rounds=40) for kind in (envs.Stochastic, envs.Bernoulli)
    )
    np.testing.assert_array_equal(ours.loss, theirs.loss)
    np.testing.assert_array_equal(ours.mean, theirs.mean)


def test_means_of_0_and_1_are_exact():
    means = np.broadcast_to([0.0, 1.0], MEANS.shape)
    env = dataclasses.replace(MIXED, means=means, width=np.zeros((2, 1, 1)))
    assert (outcomes(env, num_rounds=ROUNDS, num_tasks=2).loss == means[:, None]).all()


def uniform_regret(mean, noise):
    env = envs.Stochastic(jnp.stack([mean, 0.2]), noise=noise)
    return jaxll.replay(jaxll.learners.Hedge(0.0), env, num_rounds=10).regret[-1]


@pytest.mark.parametrize("noise", ["bernoulli", "shared"])
def test_a_gradient_through_a_discrete_draw_points_to_loss_tables(noise):
    with pytest.raises(ValueError, match="loss table"):
        jax.eval_shape(jax.grad(lambda mean: uniform_regret(mean, noise)), 0.6)


def test_continuous_noise_has_the_true_gradient():
    assert jax.jit(jax.grad(uniform_regret), static_argnums=1)(0.6, "uniform") == pytest.approx(5)


def test_the_compiled_run_does_not_grow_with_the_horizon():
    def largest_array(num_rounds):
        learner, env = jaxll.learners.Lifelong(*[jaxll.learners.Hedge(1.0)] * 2), MIXED
        env = envs.Perturbed(dataclasses.replace(env, noise="uniform"), "sign", epsilon=0.1)
        run = jax.jit(lambda: jaxll.simulate(learner, env, key=0, num_rounds=num_rounds))
        dimensions = re.findall(
            r"\d+(?=x)", "".join(re.findall(r"tensor<.*?>", run.lower().as_text()))
        )
        return max(map(int, dimensions))

    assert largest_array(10**8) < 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "normal"}, "'bernoulli', 'shared'"),
        ({"noise": ["none", "beta"]}, "one for each representation"),
        (
            {"noise": "uniform", "width": 0.5},
            r"means\[1\] is 0.9.*width/2 or more from 0 and from 1",
        ),
        ({"width": [0.1] * 3}, "does not broadcast"),
        ({"concentration": 0}, "concentration must be positive"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        envs.Stochastic([0.5, 0.9], **options)


def test_only_a_table_of_means_limits_the_horizon():
    envs.Stochastic([0.5], num_rounds=3).check_horizon(num_rounds=9, num_tasks=1)
    with pytest.raises(ValueError, match=r"num_rounds is 9.*only 3"):
        envs.Stochastic([[0.5]] * 3).check_horizon(num_rounds=9, num_tasks=1)


def test_beta_draws_do_not_depend_on_how_jax_partitions_its_generator():
    def regret(is_partitionable):
        env, learner = envs.Stochastic([0.3, 0.5], noise="beta"), jaxll.learners.Hedge()
        with jax.threefry_partitionable(is_partitionable):
            return jaxll.replay(learner, env, num_rounds=3).regret

    np.testing.assert_array_equal(regret(False), regret(True))
