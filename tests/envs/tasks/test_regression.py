import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, linprog, minimize
from scipy.special import expit

import jaxll
from jaxll.envs import RegressionTasks
from jaxll.learners import FixedDictionary

TASK = np.array(list("babbcabbaabbabbabbab"))
ROWS = [np.flatnonzero(name == TASK) for name in "bac"]
IDLE = FixedDictionary(rate=0.0)


def data(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(20, 3)), rng.normal(size=20)


def best_losses(env, loss_of_zero, **options):
    """Each task's comparator's loss, from the regret of a learner that always plays 0."""
    regret = jaxll.simulate(IDLE, env, key=0, **options).regret
    return loss_of_zero - np.diff(regret, prepend=0)


def ridge_loss(x, y, penalty):
    stacked = np.vstack([x, penalty**0.5 * np.eye(x.shape[1])])
    weights = np.linalg.lstsq(stacked, np.pad(y, (0, x.shape[1])))[0]
    return ((x @ weights - y) ** 2).sum()


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.7]))
def test_the_comparator_is_each_tasks_ridge_fit_whatever_the_columns(seed, penalty):
    x, y = data(seed)
    for columns in (x, x * [1, 0, 1], x[:, [0, 1, 0]] * [1, 1, 3]):
        expected = [ridge_loss(columns[rows], y[rows], penalty) for rows in ROWS]
        units = 1 if penalty else [1e-6, 1, 1e7]
        env = RegressionTasks(columns * units, y, TASK, regularization=penalty)
        found = best_losses(env, [(y[rows] ** 2).sum() for rows in ROWS])
        np.testing.assert_allclose(found[0], expected, atol=1e-4)


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.3]))
def test_the_logistic_comparator_has_the_least_loss_even_if_labels_are_separable(seed, penalty):
    x, y = data(seed)

    def least(rows):
        signed = x[rows] * np.sign(y[rows])[:, None]

        def objective(w):
            slope = 2 * penalty * w - expit(-signed @ w) @ signed
            return np.logaddexp(0, -signed @ w).sum() + penalty * w @ w, slope

        best = minimize(objective, np.zeros(3), jac=True, tol=1e-9)
        return best.fun - penalty * best.x @ best.x

    env = RegressionTasks(x, y > 0, TASK, loss="logistic", regularization=penalty)
    found = best_losses(env, [len(rows) * np.log(2) for rows in ROWS])
    np.testing.assert_allclose(found[0], [least(rows) for rows in ROWS], atol=1e-3)


def test_rows_are_played_as_equal_tasks_are_and_a_sweep_can_copy_them():
    x, y = data(0)
    frame = pd.DataFrame(x), pd.Series(y), pd.Categorical(list("ba") * 10)
    rows = dataclasses.replace(RegressionTasks(*frame), regularization=0)
    cube = RegressionTasks([x[0::2], x[1::2]], [y[0::2], y[1::2]])
    played, expected = (jaxll.replay(FixedDictionary(), env) for env in (rows, cube))
    np.testing.assert_array_equal(played.weights, expected.weights)
    np.testing.assert_array_equal(played.regret, expected.regret)


def test_each_seed_draws_its_own_order_and_is_compared_with_the_rows_that_it_met():
    y = np.array([1, 2, 4, 8, 5.0])
    env = RegressionTasks(np.ones((5, 1)), y, list("aaabb"), shuffle=True)
    # Against the mean of two targets, playing 0 has regret (their sum)^2 / 2.
    regret = jaxll.simulate(IDLE, env, key=0, seeds=300, num_rounds=2).regret
    sums = np.sqrt(2 * np.diff(regret, prepend=0)).round(2)
    values, counts = np.unique(sums[:, 0], return_counts=True)
    assert values.tolist() == [3, 5, 6] and counts.min() > 75 and (sums[:, 1] == 13).all()


def test_the_gradient_is_right_with_a_column_of_zeros(x64):
    x, y = data(1)

    def regret(flat):
        inputs = flat[:40].reshape(1, 20, 2) @ np.eye(2, 3)
        env = RegressionTasks(inputs, flat[None, 40:])
        return jaxll.simulate(FixedDictionary(), env, key=0, save_at=[15]).regret[0, 0]

    def reference(flat):
        inputs, targets = flat[:40].reshape(20, 2), flat[40:]
        scaled = inputs / np.maximum.accumulate(np.linalg.norm(inputs, axis=1))[:, None]
        errors = (inputs @ np.linalg.lstsq(inputs, targets)[0] - targets)[:15]
        code, total = np.zeros(2), -errors @ errors
        for z, target in zip(scaled[:15], targets[:15], strict=True):
            total, code = total + (code @ z - target) ** 2, code - (code @ z - target) * z
        return total

    flat = np.append(x[:, :2], y)
    np.testing.assert_allclose(jax.grad(regret)(flat), approx_fprime(flat, reference), atol=1e-5)


ONES = np.ones((3, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((2, 3, 1)), np.ones((3, 2))), r"shape \[2, 3\]"),
        (([[[np.nan]]], [[1]]), r"inputs\[0, 0, 0\] is nan"),
        ((ONES, [0, 1, 1]), r"or \[N, d\] with task"),
        (([[1], [np.inf], [1]], [0, 1, 1], [0, 0, 0]), "row 1, column 0"),
        ((pd.DataFrame({"x": [1, 2, "n/a"]}), [0, 1, 1], [0, 0, 0]), r"inputs\[2\]\[0\].*'n/a'"),
        ((ONES, pd.array([1, pd.NA, 0], "boolean"), [0, 0, 0]), r"targets\[1\] (is|must)"),
        ((ONES, [0, 1, 2], [0, 0, 0]), r"targets\[2\] is 2"),
        ((ONES, [-1, 0, -1], [0, 0, 0]), r"targets\[1\] is 0"),
        ((ONES, [0, 1, 1], ["a", None, "a"]), r"task\[1\] is missing"),
        ((ONES, [0, 1, 1], ["a", "a", " "]), r"task\[2\] is missing"),
        ((ONES, [0, 1, 1], ["a", "a"]), r"task must have shape \[3\]"),
    ],
)
def test_bad_data_is_named_by_its_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        RegressionTasks(*arguments, loss="logistic")


def least_deviation(x, y):
    return -linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=(-1, 1)).fun


@given(st.integers(0, 10**6), st.sampled_from([1e-5, 1, 1e5]))
def test_the_absolute_comparator_has_the_value_of_the_linear_program(seed, unit):
    x, y = data(seed)
    # Whole numbers make many points best.
    for columns, targets in ((x, y), (x[:, [0, 1, 0]], y**3), (x.round(), y.round())):
        env = RegressionTasks(columns * [1e-6, 1, 1e7], targets * unit, TASK, loss="absolute")
        found = best_losses(env, [abs(targets[rows]).sum() * unit for rows in ROWS]) / unit
        expected = [least_deviation(columns[rows], targets[rows]) for rows in ROWS]
        np.testing.assert_allclose(found[0], expected, atol=1e-4)


@pytest.mark.parametrize("penalty", [0.0, 0.1, 5.0])
def test_the_absolute_comparator_and_its_derivative_against_a_grid(x64, penalty):
    x, y = (3 * part for part in data(1))
    x = x[:, 0]

    def brute_force(y):
        slopes = np.sign(x[:, None] * np.linspace(-9, 9, 100_001) - y[:, None]).T @ x
        grid = np.r_[y / x, -np.unique(slopes) / (2 * penalty or 1)]  # kinks and flat points
        losses = abs(grid[:, None] * x - y).sum(1)
        return abs(y).sum() - losses[(losses + penalty * grid**2).argmin()]

    def regret(y):
        env = RegressionTasks(x[None, :, None], y[None], loss="absolute", regularization=penalty)
        return jaxll.simulate(IDLE, env, key=0).regret[0, -1]

    value, slope = jax.value_and_grad(regret)(y)
    np.testing.assert_allclose(value, brute_force(y), atol=1e-9)
    np.testing.assert_allclose(slope, approx_fprime(y, brute_force), atol=1e-4)


def test_learners_follow_the_absolute_loss(x64):
    x, y = data(2)
    env = RegressionTasks(x[None], y[None], loss="absolute")
    steady, default, bias = (
        np.asarray(jaxll.replay(learner, env).weights)
        for learner in (FixedDictionary(rate=0.1), FixedDictionary(), jaxll.learners.OnlineBias())
    )

    def slopes(weights):
        return (np.sign((weights * x).sum(1) - y)[:, None] * x).cumsum(0)[:-1]

    np.testing.assert_allclose(steady[1:], -0.1 * slopes(steady), atol=1e-12)
    np.testing.assert_allclose(bias[1:], -slopes(bias) / (0.3 * np.c_[2:21]), atol=1e-12)
    scaled = np.zeros(3)
    for t, peak in enumerate(np.maximum.accumulate(np.linalg.norm(x, axis=1))):
        np.testing.assert_allclose(default[t], scaled / peak, atol=1e-12)
        scaled -= np.clip(scaled @ x[t] / peak - y[t], -0.5, 0.5) * x[t] / peak
