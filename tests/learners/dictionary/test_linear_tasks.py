import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, brentq
from scipy.special import expit

import jaxll
from jaxll import envs
from jaxll._core.describe import classes_in, describe, first_difference, updated
from jaxll.learners import (
    FixedDictionary,
    GradientDictionary,
    OnlineBias,
    OnlineFeatureMap,
    SampledDictionary,
)

RNG = np.random.default_rng(0)
INPUTS, TARGETS = RNG.uniform(-1, 1, (4, 6, 3)), RNG.normal(size=(4, 6))
TASKS = envs.RegressionTasks(INPUTS, TARGETS)


def descend(dictionary, inputs, targets, rate):
    """The plays [n, d] on one task, and their mean loss."""
    code, plays = np.zeros(dictionary.shape[1]), []
    for x, y in zip(inputs, targets, strict=True):
        plays.append(dictionary @ code)
        code = code - 2 * rate * (plays[-1] @ x - y) * dictionary.T @ x
    return np.array(plays), (((plays * inputs).sum(-1) - targets) ** 2).mean()


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("dictionary", [None, RNG.normal(size=(3, 2))])
def test_fixed_dictionary_and_regret_to_least_squares(x64, dictionary):
    played = jaxll.replay(FixedDictionary(dictionary, rate=0.2), TASKS)
    matrix = np.eye(3) if dictionary is None else dictionary
    for k, regret in enumerate(np.diff(played.regret, prepend=0)):
        plays, loss = descend(matrix, INPUTS[k], TARGETS[k], 0.2)
        np.testing.assert_allclose(played.weights[k], plays, atol=1e-12)
        assert regret == pytest.approx(6 * loss - np.linalg.lstsq(INPUTS[k], TARGETS[k])[1][0])


SLOPES = {"square": lambda p, y: 2 * (p - y), "logistic": lambda p, y: -y * expit(-y * p)}


def default_descent(features, targets, loss):
    """The predictions of steps of 1/2 on features that are divided by their peak so far."""
    scaled = features / np.maximum.accumulate(np.linalg.norm(features, axis=1))[:, None]
    code, predictions = np.zeros(features.shape[1]), []
    for z, y in zip(scaled, targets, strict=True):
        predictions.append(code @ z)
        code = code - SLOPES[loss](code @ z, y) * z / 2
    return predictions


@pytest.mark.parametrize("loss", SLOPES)
def test_the_default_step_follows_the_longest_input(loss):
    dictionary, labels = INPUTS[0, :2].T, np.sign(TARGETS)
    env = envs.RegressionTasks(INPUTS, labels, loss=loss)
    for learner, matrix in (
        (FixedDictionary(dictionary), dictionary),
        (OnlineFeatureMap(meta_rate=0), np.eye(3)),
    ):
        predictions = (jaxll.replay(learner, env).weights * INPUTS).sum(-1)
        expected = [
            default_descent(x @ matrix, y, loss) for x, y in zip(INPUTS, labels, strict=True)
        ]
        np.testing.assert_allclose(predictions, expected, atol=1e-5)


DEFAULTS = FixedDictionary(), GradientDictionary(), OnlineFeatureMap(), SampledDictionary()


@given(st.integers(0, 10**6), st.integers(-15, 15), st.integers(-12, 12))
def test_no_default_diverges_or_depends_on_units(seed, input_power, target_power):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(4, 6, 3)) * 10 ** rng.uniform(-2, 2, (4, 6, 1))
    inputs[0, 0] = 0

    def predictions(learner, across, up):
        env = envs.RegressionTasks(across * inputs, up * TARGETS)
        return (np.asarray(jaxll.replay(learner, env).weights) * inputs).sum(-1) * across / up

    for learner in DEFAULTS:
        # The sampler's meta_rate is in the loss's units, as in its paper.
        up = 1 if isinstance(learner, SampledDictionary) else 8.0**target_power
        scaled = predictions(learner, 8.0**input_power, up)
        assert ((scaled**2).sum(1) <= (TARGETS**2).sum(1)).all()
        np.testing.assert_allclose(scaled, predictions(learner, 1, 1), atol=1e-3)


@pytest.mark.parametrize("learner", DEFAULTS[1::2], ids=lambda learner: type(learner).__name__)
def test_the_draws_ignore_jaxs_flag(learner):
    with jax.threefry_partitionable(False):
        flagged = jaxll.replay(learner, TASKS).weights
    np.testing.assert_array_equal(flagged, jaxll.replay(learner, TASKS).weights)


def test_online_bias_follows_the_logistic_slope():
    labels = np.sign(TARGETS)
    env = envs.RegressionTasks(INPUTS, labels > 0, loss="logistic")
    weights = np.asarray(jaxll.replay(OnlineBias(), env).weights)
    steps = SLOPES["logistic"]((weights * INPUTS).sum(-1), labels)[..., None] * INPUTS
    biases = (steps.mean(1) - steps.mean(1).cumsum(0))[:, None]
    expected = biases - (steps.cumsum(1) - steps) / (0.3 * np.arange(1, 7)[:, None])
    np.testing.assert_allclose(weights, expected, atol=1e-5)


@pytest.mark.parametrize("rate", [None, 0.25])
def test_a_live_state_of_the_first_release_opens_under_the_default_rate_and_its_old_value(rate):
    stored = {"type": "FixedDictionary", "rate": 0.25, "dictionary": None}
    learner = FixedDictionary(rate=rate)
    assert first_difference(updated(stored, classes_in(learner)), describe(learner)) is None


def test_gradient_dictionary_steps_along_the_gradient_of_the_online_loss(x64):
    learner = GradientDictionary(optax.sgd(0.5, momentum=0.5), num_atoms=1, rate=0.2, meta_rate=2)
    weights = np.asarray(jaxll.replay(learner, TASKS).weights)
    # With one atom every play lies along it, and its sign changes nothing.
    atom, velocity = unit(weights[0, 1]), 0
    for k in range(4):

        def run(atom, k=k):
            return descend(unit(atom)[:, None], INPUTS[k], TARGETS[k], 0.2)

        np.testing.assert_allclose(weights[k], run(atom)[0], atol=1e-5)
        velocity = 0.5 * velocity + approx_fprime(atom, lambda atom: run(atom)[1])
        atom = unit(atom - velocity)


def test_the_sampler_draws_from_the_gibbs_posterior_of_all_past_tasks():
    inputs, targets = (
        INPUTS[:3, :, :2],
        np.einsum("knd,kd->kn", INPUTS[:3, :, :2], np.eye(3, 2) + 0.3),
    )
    learner = SampledDictionary(
        num_atoms=1, rate=0.4, meta_rate=12, num_steps=150, proposal_scale=3
    )
    env, keys = (
        envs.RegressionTasks(inputs, targets + 0.01),
        jax.random.split(jax.random.key(0), 1500),
    )
    plays = np.asarray(jax.vmap(lambda key: jaxll.replay(learner, env, key=key).weights)(keys))
    drawn = np.arctan2(plays[:, :, -1, 1], plays[:, :, -1, 0]) % np.pi
    angles, total = (np.arange(180) + 0.5) * np.pi / 180, np.zeros(180)
    atoms = np.stack([np.cos(angles), np.sin(angles)], -1)[..., None]
    for k in range(3):
        density = np.exp(-12 * total)
        counts, _ = np.histogram(drawn[:, k], 180, (0, np.pi))
        assert abs((counts / 1500 - density / density.sum()).cumsum()).max() < 0.045
        total += [descend(atom, inputs[k], targets[k] + 0.01, 0.4)[1] for atom in atoms]


def dual_averaging(k, predict):
    q, plays = np.zeros(3), []
    for t, (x, y) in enumerate(zip(INPUTS[k], TARGETS[k], strict=True), 1):
        plays.append(predict(q / (0.4 * t)))
        q = q + np.sign(plays[-1] @ x - y) * x
    return plays, q


def test_online_bias(x64):
    played, bias = jaxll.replay(OnlineBias(regularization=0.4, meta_rate=0.7), TASKS), np.zeros(3)
    for k in range(4):
        plays, q = dual_averaging(k, lambda step, bias=bias: bias - step)
        np.testing.assert_allclose(played.weights[k], plays, atol=1e-12)
        bias = bias - 0.7 * q / 6


def project(matrix):
    values, vectors = np.linalg.eigh(matrix)
    cut = brentq(lambda cut: (values - cut).clip(0).sum() - 1, 0, values.max())
    return vectors * (values - cut).clip(0) @ vectors.T


def test_regularised_feature_map(x64):
    played = jaxll.replay(OnlineFeatureMap(regularization=0.4, meta_rate=3), TASKS)
    theta = unprojected = np.eye(3) / 3
    for k in range(4):
        plays, q = dual_averaging(k, lambda step, theta=theta: -theta @ step)
        np.testing.assert_allclose(played.weights[k], plays, atol=1e-9)
        unprojected = unprojected + 3 * np.outer(q, q) / (2 * 0.4 * 36)
        theta = project(unprojected)


@pytest.mark.parametrize("scale", [1, 1e-3, 1e3])
def test_feature_map_preconditions_gradient_descent_at_any_scale_of_targets(x64, scale):
    env = envs.RegressionTasks(INPUTS, scale * TARGETS)
    played = jaxll.replay(OnlineFeatureMap(rate=0.4, meta_rate=0.8), env)
    theta, sums = np.eye(3) / 3, np.zeros((4, 3))
    for k in range(4):
        values, vectors = np.linalg.eigh(theta)
        plays, _ = descend(vectors * values.clip(0) ** 0.5, INPUTS[k], TARGETS[k], 0.4)
        np.testing.assert_allclose(played.weights[k] / scale, plays, atol=1e-9)
        sums[k] = 2 * ((plays * INPUTS[k]).sum(-1) - TARGETS[k]) @ INPUTS[k]
        theta = project(np.eye(3) / 3 + 0.8 * sums.T @ sums / np.linalg.norm((sums**2).sum(-1)))


def test_a_first_task_without_errors_leaves_the_feature_map_as_it_was(x64):
    env = envs.RegressionTasks(INPUTS, TARGETS * [[0], [1], [1], [1]])
    played = jaxll.replay(OnlineFeatureMap(rate=0.6), env)
    np.testing.assert_allclose(played.weights[1], descend(np.eye(3), INPUTS[1], TARGETS[1], 0.2)[0])


def test_the_regularised_feature_map_finds_the_true_plane():
    env = envs.LinearTasks(num_tasks=80)

    def share_outside(meta_rate):
        learner = OnlineFeatureMap(regularization=0.2, meta_rate=meta_rate)
        plays = np.asarray(jaxll.replay(learner, env).weights)[-10:]
        outside = plays - plays @ env.dictionary @ np.linalg.pinv(env.dictionary)
        return (outside**2).sum() / (plays**2).sum()

    assert share_outside(0.3) < 0.1 * share_outside(0.0)


@pytest.mark.optimised
@pytest.mark.thorough
def test_learned_dictionaries_beat_learning_alone_and_approach_the_true_one():
    env = envs.LinearTasks(num_tasks=80)

    def late_regret(learner):
        regret = jaxll.replay(learner, env).regret
        return regret[-1] - regret[39]

    alone = min(late_regret(FixedDictionary(rate=rate)) for rate in (0.1, 0.15, 0.2, 0.25))
    true = late_regret(FixedDictionary(env.dictionary, rate=0.25))
    for learner in (SampledDictionary(), GradientDictionary(), OnlineFeatureMap()):
        assert late_regret(learner) < min(0.8 * alone, 1.15 * true)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GradientDictionary("adam"), "optimizer must be an optax"),
        (lambda: OnlineBias(regularization=0), "regularization must be positive"),
        (lambda: OnlineFeatureMap(rate=1, regularization=1), "rate or regularization, not both"),
        (lambda: SampledDictionary(num_atoms=0), "num_atoms must be between"),
        (lambda: jaxll.replay(FixedDictionary(np.eye(2)), TASKS), "2 entries, but there are 3"),
        (lambda: jaxll.replay(OnlineBias(), [[0, 1]]), "plays in a Predictions"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
