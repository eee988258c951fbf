"""Linear losses and supervised data."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import jaxll
from jaxll.envs import LinearAdversary, LinearTable, RandomLinear, Supervised


class Scripted(jaxll.Learner):
    """Plays its rows in turn, plus the hint."""

    rows: np.ndarray
    spaces = (jaxll.Ball, jaxll.Predictions)

    def init(self, problem, key):
        return None

    def play(self, state, round):
        hint = 0 if round.hint is None else round.hint
        return state, self.rows[round.index % len(self.rows)] + hint

    def update(self, state, feedback):
        return state


def test_a_table_gives_the_regret_to_any_point():
    env = LinearTable([[0.6, 0.8], [-1, 0.5]], hints=[[0, 0], [1, 0]], norm=1, radius=2)
    result = jaxll.simulate(Scripted(np.array([[0.0, 1]])), env, key=0, record="expert_regret")
    assert_allclose(result.expert_regret[0], [[0.8, 0.6, 0.8], [0.3, -0.4, 1.3]], atol=1e-6)
    assert_allclose(result.regret[0], [0.8 + 1.6, 0.3 + 2.6], atol=1e-6)


def test_random_losses_have_their_means_and_independent_signs():
    means, noise = np.array([0.2, -0.1, 0]), np.array([0.5, 0.25, 0])
    env = RandomLinear(means, width=2 * noise, hinted=True)
    options = {"key": 0, "seeds": 400, "num_rounds": 100, "record": "expert_regret"}
    result = jaxll.simulate(Scripted(np.zeros((1, 3))), env, **options)
    losses = np.diff(result.expert_regret[..., 1:], axis=1, prepend=0).reshape(-1, 3)
    assert abs(abs(losses - means) - noise).max() < 1e-4
    assert_allclose(losses.mean(0), means, atol=0.01)
    assert_allclose(np.cov(losses.T), np.diag(noise**2), atol=0.003)
    assert_allclose(result.pseudo_regret[:, -1], 100 * (0.05 + 0.05**0.5), rtol=1e-5)


def test_the_orthogonal_adversary_forces_root_t_and_charges_the_play():
    env = LinearAdversary(dimension=3, radius=2, max_norm=3, constrained=False)
    regret = jaxll.replay(Scripted(np.zeros((50, 3))), env, num_rounds=50).regret
    assert_allclose(regret, 6 * np.sqrt(np.arange(1, 51)), rtol=1e-5)
    for size in (1, 1e25):
        plays = size * np.random.default_rng(0).normal(size=(50, 3))
        total, cost = np.zeros(3), 0
        for play in plays[:8]:
            across = play - total * (play @ total) / (total @ total or 1)
            total, cost = total + across / np.linalg.norm(across), cost + np.linalg.norm(across)
        regret = jaxll.replay(Scripted(plays), env, num_rounds=50).regret
        assert regret[7] == approx(3 * cost + 6 * np.sqrt(8), rel=1e-4)


def test_the_adversary_starts_afresh_in_each_task():
    env = LinearAdversary(dimension=2)
    regret = jaxll.replay(Scripted(np.zeros((1, 2))), env, num_rounds=9, num_tasks=3).regret
    assert_allclose(regret, [3, 6, 9], rtol=1e-5)


@pytest.mark.parametrize("norm", [1, 1.5])
def test_the_aligned_adversary_charges_the_norm_of_the_play(norm):
    play = np.array([[0.3, -0.2, 0]])
    env = LinearAdversary(dimension=3, strategy="aligned", norm=norm)
    regret = jaxll.replay(Scripted(play), env, num_rounds=2).regret
    assert regret[1] == approx(2 * (np.linalg.norm(play[0], norm) + 1), rel=1e-5)


class Echo(Scripted):
    """Predicts its input's first feature plus the last slope, and ignores its rows."""

    def init(self, problem, key):
        return jnp.zeros(())

    def play(self, state, round):
        return state, round.context[0] + state

    def update(self, state, feedback):
        return feedback.loss


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("absolute", lambda p, y: abs(p - y)),
        ("huber", lambda p, y: np.where(abs(p - y) < 1, (p - y) ** 2 / 2, abs(p - y) - 0.5)),
        (lambda p, y: jnp.hypot(1, p - y), lambda p, y: np.hypot(1, p - y)),
        ("hinge", lambda p, y: np.maximum(1 - p * y, 0)),
        ("logistic", lambda p, y: np.log1p(np.exp(-p * y))),
    ],
)
def test_named_losses_and_their_slopes(name, loss):
    inputs, targets = np.array([0.3, 2.5, -0.4, 0.1, -3]), np.array([1, 1, -1, 1, -1])
    comparators = np.stack([inputs / 2, -inputs], 1)
    env = Supervised(inputs, targets, loss=name, comparators=comparators)
    played = jaxll.replay(Echo(np.zeros(1)), env)
    plays = np.float64(played.weights)
    slopes = (loss(plays + 1e-6, targets) - loss(plays - 1e-6, targets)) / 2e-6
    assert_allclose(plays[1:], inputs[1:] + slopes[:-1], atol=1e-5)
    best = loss(comparators, targets[:, None]).cumsum(0).min(1)
    assert_allclose(played.regret, loss(plays, targets).cumsum() - best, atol=1e-5)


def test_a_prior_in_another_order_than_the_inputs_columns_is_refused():
    env = Supervised(pd.DataFrame(np.eye(2), columns=["a", "b"]), [0, 1])
    learner = jaxll.learners.FiniteClass(prior=pd.Series({"b": 0.9, "a": 0.1}))
    with pytest.raises(ValueError, match="different orders"):
        jaxll.replay(learner, env)


def test_resampling_keeps_each_row_together():
    values = np.array([0.0, 1, 10])
    env = Supervised(0 * values, values, hints=values, resample=True)
    options = {"key": 0, "seeds": 300, "num_rounds": 50, "record": "loss"}
    result = jaxll.simulate(Scripted(np.zeros(1)), env, **options)
    assert not np.asarray(result.loss).any()
    drawn = -np.diff(result.regret, axis=1, prepend=0)
    assert [(drawn == value).mean() for value in values] == approx([1 / 3] * 3, abs=0.015)


@pytest.mark.parametrize(
    "env",
    [
        LinearTable([[1, 0]], hints=[[0, 0]], radius=2),
        RandomLinear([0.1], width=1.0, hinted=True),
        LinearAdversary(dimension=2),
        Supervised([1, 2], [1, 2], comparators=[0, 0]),
    ],
)
def test_an_environment_can_be_rebuilt_from_its_fields(env):
    assert dataclasses.replace(env).space == env.space


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LinearTable([[1, 0], [3, 4]]), r"2-norm of losses\[1\] is 5,.*raise max_norm"),
        (lambda: LinearTable([[0.8, 0.6]], norm=3), "1.5-norm of losses"),
        (lambda: LinearTable([[0, np.inf]]), "row 0, column 1"),
        (lambda: LinearTable([[0, 1]], hints=[0, 1]), r"hints has shape \[2\]"),
        (lambda: LinearTable([[0, 1]], hints=[[np.nan, 1]]), r"hints\[0, 0\]"),
        (lambda: LinearTable([[0, 1]], norm=0.5), "norm is 0.5"),
        (lambda: RandomLinear([-0.5, 0], width=1.0), r"\|means\| \+ width"),
        (lambda: RandomLinear([0, 0], width=[0.1] * 3), r"width has shape \[3\]"),
        (lambda: LinearAdversary(dimension=1), "use strategy='aligned'"),
        (lambda: Supervised([1, 2], [1]), "targets has 1 rows, but inputs has 2"),
        (lambda: Supervised([1, np.nan], [1, 1]), r"inputs\[1\] is nan"),
        (lambda: Supervised([1, 2], [1, 0], loss="hinge"), r"targets\[1\] is 0.*2 \* targets - 1"),
        (lambda: Supervised([1], [1], loss="squared"), "loss must be one of 'absolute'"),
        (lambda: Supervised([1], [1], lipschitz=0.5), r"lipschitz is 0.5.*\[1, inf\]"),
        (
            lambda: jaxll.replay(Scripted(np.zeros(1)), Supervised([1], [1]), num_rounds=9),
            "num_rounds is 9, but this Supervised has only 1",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
