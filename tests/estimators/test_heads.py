"""The heads' rank-one updates against batch formulas in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from jaxll.envs._examples.hypotheses import Hypotheses, Units
from jaxll.estimators import CentroidHead, RidgeHead
from tests.estimators.common import Frequency, classifier, play, stream


@jax.jit
def after(head, prior, X, Y):
    def one_row(both, row):
        return head.update(*both, *row), None

    return jax.lax.scan(one_row, (prior, head.start_task(prior)), (X, Y))[0]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("outputs", [1, 3])
@given(
    seed=st.integers(0, 999), scale=st.sampled_from([0.1, 30.0]), drift=st.sampled_from([0, 0.8])
)
def test_ridge_holds_the_batch_posterior_in_every_task(outputs, seed, scale, drift):
    rng, head = np.random.default_rng(seed), RidgeHead(scale, drift=drift)
    mean, cov, error = np.zeros((5, outputs)), scale * np.eye(5), 0
    with jax.enable_x64(True):
        prior = head.init(4, outputs)
        for k in (1, 2, 3):
            X, x = rng.normal(size=(7, 4)), rng.normal(size=4)
            Y = np.eye(3)[rng.integers(3, size=7)] if outputs == 3 else rng.normal(size=(7, 1))
            Z, z, T = np.c_[X, np.full(7, 0.5)], np.r_[x, 0.5], Y - (outputs == 3) / 3
            posterior = np.linalg.inv(np.linalg.inv(cov) + Z.T @ Z)
            weights = posterior @ (np.linalg.solve(cov, mean) + Z.T @ T)
            prior, state = after(head, prior, X, Y)
            factor = 4 / (1 + z @ posterior @ z) if outputs == 3 else 1
            close(head.predict(prior, state, x), factor * z @ weights)
            close(state.weights.covariance, posterior)

            residuals, move = T - Z @ mean, weights - mean
            error += np.sum(residuals * np.linalg.solve(Z @ cov @ Z.T + np.eye(7), residuals))
            moment = move @ move.T / (error / (7 * k))
            ratio = np.clip(np.trace(moment) / np.trace(cov - posterior), 1 / 4, 4)
            cov = (cov + (moment + posterior - cov) / (k + 5)) * ratio ** (2 / (k + 1))
            mean = mean + max(2 / (k + 1), drift) * move
            prior = head.end_task(prior, state)


@pytest.mark.parametrize("seed", range(3))
def test_centroid_scores_come_from_the_batch_posterior(x64, seed):
    rng, head, d = np.random.default_rng(seed), CentroidHead(), 4
    prior, scatter, freedom, between = head.init(d, 3), np.eye(d), d, np.eye(d) / d
    centres, spreads = [[np.zeros(d)] for _ in range(3)], [1]
    for present in ([0, 1], [0, 1, 2], [2, 1]):
        y, X, x = np.resize(present, 7), rng.normal(size=(7, d)), rng.normal(size=d)
        means, counts = np.array([np.mean(own, 0) for own in centres]), np.bincount(y, minlength=3)
        for c in present:
            scatter += np.cov(X[y == c].T) * (counts[c] - 1)
        freedom += 7 - len(present)
        W, spread = scatter / freedom, np.mean(spreads)
        metric, expected, posteriors = np.linalg.inv(W), [], []
        for c in range(3):
            cov = np.linalg.inv(metric / spread + counts[c] * metric)
            posteriors.append((cov @ metric @ (means[c] / spread + X[y == c].sum(0)), cov))
        gaps = [metric @ (x - centre) for centre, _ in posteriors]
        usual = np.mean([gap @ between @ gap for gap in gaps])
        trust = counts / (counts + 1 / spread)
        for c, (centre, cov) in enumerate(posteriors):
            distance = (x - centre) @ np.linalg.solve(W + cov, x - centre)
            growth = np.linalg.det(metric @ (W + cov)) ** (1 / d)
            others = [other for other in range(3) if other != c]
            shift = sum(posteriors[o][0] - means[o] for o in others) / (1 + trust[others].sum())
            expected.append(
                [
                    -2 * np.log(1 + distance / 10),
                    -np.log(1 + 10 * gaps[c] @ between @ gaps[c] / growth / usual),
                    -np.log(growth),
                    np.log(1 + counts[c]),
                    2 * (1 - trust[c]) * gaps[c] @ shift / growth / (10 + distance),
                    -np.log(1 + (x - means[c]) @ metric @ (x - means[c]) / 10),
                ]
            )
        prior, state = after(head, prior, X, np.eye(3)[y])
        close(head.predict(prior, state, x).T, expected)

        moves = np.array([X[y == c].mean(0) - means[c] for c in present])
        between += moves.T @ moves
        spreads.append(np.mean([move @ metric @ move for move in moves]) / d)
        for c in present:
            centres[c].append(X[y == c].mean(0))
        prior = head.end_task(prior, state)


def test_a_blend_takes_online_newton_steps(x64):
    hypotheses = Hypotheses([Frequency()], [1], 3, True)
    shared, learn = hypotheses.init(), jax.jit(lambda *given: hypotheses.learn(*given))
    task, weight, curvature, counts = hypotheses.start_task(shared), 0.5, 10, np.ones(3)
    for y in np.eye(3)[[0, 0, 1, 0, 2, 0]]:
        shared, task, forecasts, losses = learn(shared, task, np.zeros(1), y)
        p = softmax(weight * np.log(counts))
        close(forecasts, p[None, None])
        close(losses, [[np.sum((p - y) ** 2) / 2]])
        slope = np.log(counts) @ (y - p)
        curvature += slope**2
        weight, counts = weight + slope / curvature, counts + y


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_units_are_those_of_the_earlier_rows(size):
    X, units = np.random.default_rng(0).normal(5, 1, (9, 3)), Units.blank(3)
    for x in X[:-1]:
        units = units.add(size * x)
    expected = (X[-1] - X[:-1].mean(0)) / np.sqrt(X[:-1].var(0).sum())
    np.testing.assert_allclose(units.standard(size * X[-1]), expected, atol=1e-5)


def test_float32_lasts_through_a_long_task_with_collinear_features_and_no_noise():
    hypotheses = Hypotheses(None, [4], 2, True)

    def one_row(both, row):
        shared, task, _, losses = hypotheses.learn(*both, jnp.eye(4)[row], jnp.eye(2)[row % 2])
        return (shared, task), losses.max()

    def one_task(shared, rows):
        both, losses = jax.lax.scan(one_row, (shared, hypotheses.start_task(shared)), rows)
        return hypotheses.end_task(*both), losses

    rng = np.random.default_rng(0)
    shared, _ = jax.lax.scan(one_task, hypotheses.init(), rng.integers(4, size=(300, 8)))
    _, losses = jax.lax.scan(one_task, shared, rng.integers(4, size=(1, 50_000)))
    assert losses[0, 100:].max() < 0.01


def test_a_head_that_no_kernel_can_run_gives_the_same_predictions():
    class ThroughFourier(Frequency):
        def predict(self, prior, state, x):
            return jnp.log(jnp.fft.ifft(jnp.fft.fft(state)).real)

    heads = ThroughFourier(), Frequency()
    found, expected = (play(classifier(heads=[head]), *stream()) for head in heads)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_regressors_loss_is_its_squared_error_over_four_deviations(x64):
    hypotheses, rng = Hypotheses([RidgeHead()], [1], 1, True), np.random.default_rng(0)
    shared, learn = hypotheses.init(), jax.jit(lambda *given: hypotheses.learn(*given))
    task, targets = hypotheses.start_task(shared), rng.normal(size=6)
    for t, y in enumerate(targets):
        shared, task, forecasts, losses = learn(shared, task, rng.normal(size=1), y[None])
        error = abs(forecasts.item() - y)
        close(losses.item(), min(1, error / (4 * targets[: t + 1].std())) ** 2 if t else 1)


def test_ridge_stays_sound_in_float32_over_many_tasks_without_noise():
    head, rng = RidgeHead(), np.random.default_rng(0)
    X = rng.normal(size=(2000, 20, 3))

    def one_task(prior, rows):
        prior, state = after(head, prior, *rows)
        error = head.predict(prior, state, rows[0][0]) - rows[1][0]
        return head.end_task(prior, state), error

    prior, errors = jax.lax.scan(one_task, head.init(3, 1), (X, X @ rng.normal(size=(2000, 3, 1))))
    assert abs(errors[1000:]).max() < 0.01
    assert prior.weights.covariance.max() == pytest.approx(2 ** (23 * 0.4), rel=1e-4)
