"""What must not matter to an environment: offsets, padding, and whether arguments are traced."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxll
from jaxll import envs, learners, minimax

SEEDS = st.integers(0, 10**6)
OFFSETS = st.sampled_from([300.0, -1e5, 1e8, -3e12])


def hedge_regret(losses):
    weights = np.exp(-(losses.cumsum(0) - losses))
    return (weights * losses / weights.sum(1, keepdims=True)).sum() - losses.sum(0).min()


def eighths(seed, shape):
    """Losses in [0, 1] that any offset leaves exact in float64."""
    return np.random.default_rng(seed).integers(0, 9, shape) / 8


@given(SEEDS, OFFSETS)
def test_a_table_with_an_offset_has_the_regret_of_one_without(seed, offset):
    losses = eighths(seed, (10, 2))
    env = envs.Table(losses + offset, loss_range=(offset, offset + 1))
    assert (env.loss_offset, env.loss_range) == (offset, (0, 1))
    for copy in (env, dataclasses.replace(env, names=None)):  # as a sweep copies it
        regret = jaxll.replay(learners.Hedge(1.0), copy).regret[-1]
        assert regret == pytest.approx(hedge_regret(losses), abs=1e-5)
        assert copy.loss_offset == offset


@given(SEEDS, OFFSETS, st.sampled_from([math.inf, 1e13]))
def test_in_a_wide_range_the_offset_comes_from_the_losses_that_are_played(seed, offset, reach):
    losses, hints = eighths(seed, (2, 10, 3))
    awake = np.arange(30).reshape(10, 3) != 4

    def played(offset):
        table = np.where(awake, losses + offset, 0)
        options = {"awake": awake, "hints": hints + offset, "loss_range": (-reach, reach)}
        env = envs.Table(table, **options)
        shown = (
            env.reveal(None, jaxll.Round(index=3)).hint
            - env.step(None, jaxll.Round(index=3), 0)[1].loss
        )
        return jaxll.replay(learners.AdaHedge(), env).regret, shown

    for shifted, plain in zip(played(offset), played(0), strict=True):
        np.testing.assert_allclose(shifted, plain, atol=1e-5)


@given(SEEDS, OFFSETS)
def test_pools_wrappers_and_certificates_ignore_an_offset(seed, offset):
    pools = eighths(seed, (2, 5, 2, 2))

    def build(offset):
        tasks = envs.Resampled(pools + offset, loss_range=(offset, offset + 1), num_rounds=4)
        np.testing.assert_allclose(tasks.means, pools.mean(1) + offset, rtol=1e-15)
        np.testing.assert_array_equal(tasks.pool(1), pools[1] + offset)
        env = envs.Perturbed(tasks, "worst", epsilon=0.1)
        assert env.loss_offset == offset
        result = jaxll.simulate(learners.every_round(), env, key=0)
        return result.regret, result.pseudo_regret, jaxll.certify(env).gaps

    for shifted, plain in zip(build(offset), build(0), strict=True):
        np.testing.assert_allclose(shifted, plain, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "shape"),
    [(envs.Table, (10, 2)), (envs.Table, (2, 5, 1, 2)), (envs.Resampled, (2, 5, 1, 2))],
)
def test_an_offset_that_moves_is_refused_where_rounding_loses_the_differences(build, shape):
    def losses(level):
        return (np.array([0.0, 1.0]) + level * (np.arange(10) >= 5)[:, None]).reshape(shape)

    with pytest.raises(ValueError, match="subtract each round's least loss"):
        build(losses(1e8), loss_range=(0, 1e9))
    env = build(losses(1e5), loss_range=(0, 1e9))
    if len(shape) == 2:
        regret = jaxll.replay(learners.Hedge(1), env).regret[-1]
        assert regret == pytest.approx(hedge_regret(losses(0)), abs=1e-5)


@pytest.mark.parametrize("ends", [(0, 1), (-1, 0), (100, 101), (0, 200)])
def test_ordinary_ranges_are_shown_as_given(ends):
    env = envs.Table(np.mean(ends) + np.array([[0, 1e-6]]), loss_range=ends)
    assert (env.loss_offset, env.loss_range) == (0, ends)


def test_targets_whose_differences_float32_loses_are_refused():
    env = envs.Supervised(1e8 + np.eye(2), 1e8 + np.arange(2))
    with pytest.raises(ValueError, match="subtract 100000000 from them"):
        jaxll.replay(learners.FiniteClass(), env)
    with jax.enable_x64(True):
        env.check_horizon(num_rounds=2, num_tasks=1)


@given(SEEDS, st.sampled_from([np.nan, 50.0]))
def test_padding_changes_nothing(seed, filler):
    (losses, errors), lengths = eighths(seed, (2, 3, 3, 2, 1)), np.array([2, 3, 1])

    def regret(width, filler):
        def padded(values):
            values = np.pad(values, ((0, 0), (0, width - 3), (0, 0), (0, 0)))
            return np.where((np.arange(width) < lengths[:, None])[..., None, None], values, filler)

        env = envs.Perturbed(envs.Table(padded(losses), task_lengths=lengths), padded(errors))
        return jaxll.simulate(learners.algorithm5(), env, key=0).regret

    np.testing.assert_allclose(regret(7, filler), regret(3, 0), atol=1e-6)


HALVES, TASKS = np.full((2, 2), 0.5), np.full((2, 2, 1, 2), 0.5)
TABLE = envs.Table(HALVES)
TRACED = {
    "losses": (envs.Table, HALVES, 10 * HALVES),
    "range": (lambda x: envs.Table(HALVES, loss_range=x), [0.0, 1], [0.0, 0.4]),
    "nobody awake": (lambda x: envs.Table(HALVES, awake=x), np.eye(2), [[1.0, 0], [0, 0]]),
    "half awake": (lambda x: envs.Table(HALVES, awake=x), np.eye(2), HALVES),
    "hints": (lambda x: envs.Table(HALVES, hints=x), HALVES, [[0, np.inf], [0, 0]]),
    "no rounds": (lambda x: envs.Table(TASKS, task_lengths=x), [2, 1], [2, 0]),
    "padding": (lambda x: envs.Table(TASKS, task_lengths=x), [1, 2], [1, 1]),
    "bernoulli": (envs.Bernoulli, [0.0, 1], [np.nan, 0.5]),
    "means": (envs.Stochastic, [0.0, 1], [0.5, 1.5]),
    "width": (lambda x: envs.Stochastic([0.1, 0.5], noise="sign", width=x), 0.2, 0.3),
    "pool": (lambda x: envs.Resampled([TASKS[0], x]), TASKS[0], 3 * TASKS[0]),
    "order": (lambda x: envs.Resampled(TASKS, order=x), [1, 0], [0, 2]),
    "errors": (lambda x: envs.Perturbed(TABLE, x, epsilon=0.1), [0.1, 0], [0.2, 0]),
    "births": (lambda x: envs.Branching(TABLE, parents=[1, 0], births=x), [0, 1], [1, 2]),
    "parents": (lambda x: envs.Branching(TABLE, parents=x, births=[0, 1]), [0, 0], [0, 2]),
    "vectors": (envs.LinearTable, HALVES, 1.5 * HALVES),
    "max_norm": (lambda x: envs.RandomLinear([0.5], width=1.0, max_norm=x), 1.0, 0.9),
    "labels": (lambda x: envs.Supervised(HALVES, x, loss="hinge"), [1.0, -1], [1.0, 0]),
    "inputs": (lambda x: envs.Supervised(x, [0, 1]), [0.0, 1], [0, np.inf]),
    "dictionary": (envs.LinearTasks, HALVES, [[0, np.nan], [0, 0]]),
    "examples": (lambda x: minimax.Examples([[0]], inputs=x, targets=[1]), [0], [1]),
}


@pytest.mark.parametrize(("build", "good", "bad"), TRACED.values(), ids=TRACED)
def test_a_bad_traced_argument_leaves_an_array_of_nan_which_spoils_every_run(build, good, bad):
    @jax.jit
    def is_spoilt(value):
        leaves = jax.tree.leaves(build(value))
        return jax.numpy.stack([jax.numpy.isnan(leaf).all() for leaf in leaves]).any()

    assert is_spoilt(np.array(bad)) and not is_spoilt(np.array(good))
