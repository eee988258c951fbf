"""True regret on a user's convex loss, against closed forms, linear programs and grids."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, linprog

import jaxll
from jaxll import Ball, envs, learners
from jaxll.envs._linear import solver

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=60)
DISC, SGD = Ball(dimension=2), learners.Optax("sgd", 0.05)


def square(w, row):
    return (row[0] @ w - row[1]) ** 2


def absolute(w, row):
    return abs(row[0] @ w - row[1])


def least_squares(x, y, radius):
    def ridge(penalty):
        return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)

    if np.linalg.norm(ridge(0)) <= radius:
        return ridge(0)
    return ridge(
        brentq(lambda penalty: np.linalg.norm(ridge(penalty)) - radius, 0, 1e9, xtol=1e-14)
    )


def descent_regret(x, y, radius):
    w, best, regrets = np.zeros(2), least_squares(x, y, radius), []
    for row in zip(x, y, strict=True):
        regrets.append(square(w, row) - square(best, row))
        w = w - 0.05 * 2 * (row[0] @ w - row[1]) * row[0]
        w /= max(1, np.linalg.norm(w) / radius)
    return np.cumsum(regrets)


@pytest.mark.parametrize("radius", [1, 1000])
def test_regret_is_that_of_a_plain_loop_at_any_horizon(radius):
    env = envs.Convex(square, (X, Y), space=Ball(dimension=2, radius=radius))
    assert_allclose(jaxll.replay(SGD, env).regret, descent_regret(X, Y, radius), atol=2e-4)
    short = jaxll.simulate(SGD, env, key=0, num_rounds=7).regret[0]
    assert_allclose(short, descent_regret(X[:7], Y[:7], radius), atol=2e-4)


def test_the_best_point_is_not_kept_for_other_data():
    env = envs.Convex(square, (X, Y), space=DISC)

    def regret(targets):
        return jaxll.replay(SGD, eqx.tree_at(lambda env: env.data[1], env, targets)).regret

    assert_allclose(jax.jit(regret)(Y), descent_regret(X, Y, 1), atol=2e-4)
    assert np.isnan(jax.jit(regret)(-Y)).all()
    with pytest.raises(ValueError, match="data was replaced"):
        regret(-Y)


def test_an_offset_that_rounds_the_regret_away_is_refused_in_a_wide_ball_too():
    def regret(offset):
        wide = Ball(dimension=2, radius=1000)
        env = envs.Convex(lambda w, row: offset + square(w, row), (X, Y), space=wide)
        return jaxll.replay(SGD, env).regret

    assert_allclose(regret(1e3), descent_regret(X, Y, 1000), atol=2e-3)
    with pytest.raises(ValueError, match="rounding loses their differences"):
        regret(1e8)


def test_each_task_has_its_own_best_point():
    task = RNG.choice(["a", "b", "c"], 60)
    env = envs.Convex(square, (X, Y), space=DISC, task=task)
    expected = [descent_regret(X[task == k], Y[task == k], 1)[-1] for k in pd.unique(task)]
    result = jaxll.run(SGD, env, key=0, seeds=2, progress=False)
    assert_allclose(result.regret[0], np.cumsum(expected), atol=2e-4)


@pytest.mark.parametrize(
    "learner",
    [
        *(learners.AdaptiveGradientDescent(), learners.OptimisticGradientDescent()),
        *(learners.FullMatrixAdaGrad(), learners.Ader(), learners.Optax("adam", 0.1)),
        *(learners.KT(), learners.NormalPotential(), learners.PNormBetting()),
        learners.StronglyAdaptive(learners.AdaptiveGradientDescent()),
        learners.Delayed(learners.AdaptiveGradientDescent(), delay=2),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_every_learner_plays_as_on_its_gradients_and_pays_the_true_loss(learner):
    constrained = type(learner) not in (
        learners.KT,
        learners.NormalPotential,
        learners.PNormBetting,
    )
    env = envs.Convex(absolute, (X, Y), space=Ball(dimension=2, constrained=constrained))
    longest = np.linalg.norm(X, axis=1).max()
    assert env.shown_range[1] == pytest.approx(longest)
    played = jaxll.replay(learner, env)
    errors = (np.asarray(played.weights) * X).sum(1) - Y
    table = envs.LinearTable(
        np.sign(errors)[:, None] * X, max_norm=longest, constrained=constrained
    )
    linear = jaxll.replay(learner, table)
    assert_allclose(played.weights, linear.weights, atol=1e-5)
    angles = np.linspace(0, 2 * np.pi, 20_000)  # the unconstrained least is outside the disc
    least = abs(np.c_[np.cos(angles), np.sin(angles)] @ X.T - Y).sum(1).min()
    assert_allclose(played.regret[-1], abs(errors).sum() - least, atol=2e-3)
    assert played.regret[-1] < linear.regret[-1]


@pytest.mark.parametrize(
    ("dimension", "radius"), [(1, 9), (3, 0.5), (3, 1000), (12, 2), (12, 1000)]
)
def test_kinks_are_solved_as_a_linear_program_solves_them(dimension, radius):
    rng = np.random.default_rng(dimension)
    x, y = rng.normal(size=(40, dimension)) * rng.lognormal(size=dimension), rng.normal(size=40)
    program = linprog(
        np.r_[np.zeros(2 * dimension), np.ones(80)],
        [np.r_[np.ones(2 * dimension), np.zeros(80)]],
        [radius],
        np.c_[x, -x, np.eye(40), -np.eye(40)],
        y,
    )
    ball = Ball(dimension=dimension, radius=radius, norm=1)
    best = solver.least_point(lambda w: (abs(x @ w - y).sum(), np.sign(x @ w - y) @ x), ball, "it")
    assert abs(best).sum() <= radius * (1 + 1e-12)
    assert abs(x @ best - y).sum() == pytest.approx(program.fun, rel=1e-6)


@pytest.mark.parametrize(("radius", "scale"), [(1, 1), (1e4, 1), (1, 1e6), (1e3, 1e-6)])
def test_a_smooth_loss_is_solved_in_many_dimensions(radius, scale):
    rng = np.random.default_rng(0)
    x, y = scale * rng.normal(size=(300, 200)), rng.normal(size=300)

    def oracle(w):
        return ((x @ w - y) ** 2).sum(), 2 * (x @ w - y) @ x

    best = solver.least_point(oracle, Ball(dimension=200, radius=radius), "it")
    assert oracle(best)[0] == pytest.approx(oracle(least_squares(x, y, radius))[0], rel=1e-6)


def test_data_is_any_pytree_and_a_given_comparator_is_used():
    data = {"arm": [1, 0, 1], "rest": (pd.Series([1.0, 2.0, 3.0]),)}

    def loss(w, row):
        return (w[row["arm"]] - row["rest"][0]) ** 2

    env = envs.Convex(loss, data, space=DISC, comparator=[0, 1])
    played = jaxll.replay(learners.Optax("sgd", 0.0), env, record="loss")
    assert played.regret.tolist() == [1, 1, 6]
    assert played.metrics["loss"].tolist() == [1, 5, 14]


def test_a_loss_that_reads_a_changed_global_is_solved_again():
    target = [0.5]
    env = envs.Convex(lambda w, z: ((w - z * target[0]) ** 2).sum(), np.ones((3, 2)), space=DISC)
    for target[0] in (0.5, -0.25):
        regret = jaxll.replay(learners.Optax("sgd", 0.0), env).regret[-1]
        assert_allclose(regret, 6 * target[0] ** 2, rtol=1e-5)
        assert env.shown_range[1] == pytest.approx(2 * (1 + abs(target[0]) * 2**0.5))


def test_a_loss_that_calls_python_is_solved_again():
    target = [0.5]

    def loss(w, z):
        like = jax.ShapeDtypeStruct((), jnp.float32)
        centre = jax.pure_callback(lambda: np.float32(target[0]), like)
        return ((w - z * centre) ** 2).sum()

    env = envs.Convex(loss, np.ones((3, 2)), space=DISC)
    for target[0] in (0.5, -0.25):
        assert_allclose(env.init(jaxll.Problem(space=DISC, num_rounds=3), None), target[0], 1e-3)


def test_regret_is_differentiable_in_the_rate_under_jit():
    def regret(rate):
        env = envs.Convex(square, (X, Y), space=Ball(dimension=2, radius=9))
        return jaxll.simulate(learners.Optax("sgd", rate), env, key=0).regret[0, -1]

    value, slope = jax.jit(jax.value_and_grad(regret))(0.05)
    assert_allclose(value, descent_regret(X, Y, 9)[-1], rtol=1e-5)
    assert_allclose(slope, (regret(0.0505) - regret(0.0495)) / 0.001, rtol=0.01)


def test_the_longest_gradient_is_measured_and_binds_only_learners_that_read_it():
    longest = 2 * np.linalg.norm(X, axis=1) * (np.linalg.norm(X, axis=1) + abs(Y))
    assert envs.Convex(square, (X, Y), DISC).shown_range[1] == pytest.approx(longest.max())
    env = envs.Convex(square, (X, Y), DISC, max_norm=0.1)
    assert np.isfinite(jaxll.replay(SGD, env).regret).all()
    with pytest.raises(ValueError, match=r"max_norm.*round 0"):
        jaxll.replay(learners.Ader(), env)
    with pytest.raises(ValueError, match="KT needs a finite"):
        jaxll.replay(
            learners.KT(), envs.Convex(square, (X, Y), Ball(dimension=2, constrained=False))
        )


def barrier(w, z):
    return -jnp.log(z + w[0])


@pytest.mark.parametrize(
    ("loss", "data", "options", "message"),
    [
        (barrier, [2, 2, 2, 0.5], {"task": [0, 0, 1, 1]}, "not finite in round 1 of task 1"),
        (barrier, [2, 2, -3], {"comparator": [0, 0]}, "round 2"),
        (barrier, [2, 0.5], {"comparator": [-1, 0]}, "round 1"),
        (lambda w, z: z * w @ w, [1, -1], {"task": [0, 1]}, "task 1 is not convex"),
        (lambda w, z: 1e8 + z * w[0], [1, 2], {}, "rounding loses their differences"),
        (lambda w, z: w * z, [1, 2], {}, r"one number for one round, but returns shape \[2\]"),
        (square, (X, Y[:5]), {}, r"data\[1\] has shape \[5\]"),
        (square, (X, np.where(np.arange(60) == 7, np.nan, Y)), {}, r"data\[1\]\[7\] is nan"),
        (square, (X, Y), {"comparator": [1]}, r"comparator .* must have shape \[2\]"),
        (square, (X, Y), {"space": jaxll.Simplex(2)}, "space must be a jaxll.Ball"),
        ("square", (X, Y), {}, "loss must be a function"),
    ],
)
def test_refusals(loss, data, options, message):
    with pytest.raises(ValueError, match=message):
        jaxll.replay(SGD, envs.Convex(loss, data, **{"space": DISC} | options))


def test_a_point_that_cannot_be_proved_best_is_refused(monkeypatch):
    monkeypatch.setattr(solver, "_MOST_CUTS", 0)
    with pytest.raises(ValueError, match="did not converge on the total loss of task 0"):
        jaxll.replay(SGD, envs.Convex(absolute, (X, Y), Ball(dimension=2, radius=9)))


def test_traced_data_needs_a_comparator():
    def regret(y, **options):
        return jaxll.simulate(SGD, envs.Convex(square, (X, y), DISC, **options), key=0).regret[0]

    with pytest.raises(ValueError, match="give a comparator"):
        jax.jit(regret)(Y)
    given = jax.jit(regret)(Y, comparator=least_squares(X, Y, 1))
    assert_allclose(given, descent_regret(X, Y, 1), atol=2e-4)


@pytest.mark.parametrize("record", ["expert_regret", {"dynamic": jaxll.metrics.DynamicRegret()}])
def test_regrets_of_linear_losses_are_refused(record):
    with pytest.raises(ValueError, match="linear losses"):
        jaxll.replay(SGD, envs.Convex(square, (X, Y), DISC), record=record)
