"""Bandit learners against plain references that are told which arms the engine drew."""

import jax
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax

import jaxll
from jaxll._core.streams import Stream
from jaxll.learners import Exp3, Hedge, ImportanceWeighted, Lifelong, Squint, TsallisINF
from jaxll.learners._bandit.adversarial import tsallis_weights
from tests.learners.experts import reference
from tests.learners.experts.attacks import attack, regret_to_each

pytestmark = pytest.mark.usefixtures("x64")

LOW, WIDTH, ROUNDS, ARMS = -1.0, 4.0, 80, 3
UNIT = np.random.default_rng(0).random((ROUNDS, ARMS)) * [0.6, 1, 1]
PRIOR = np.array([0.0, 0.3, 0.7])


def weights_of(learner):
    losses = LOW + WIDTH * UNIT
    return np.asarray(jaxll.replay(learner, losses, loss_range=(LOW, LOW + WIDTH)).weights)


@jax.jit
def uniforms(task):
    """The numbers with which `replay` draws in each round of a task."""
    sampler = Stream.from_key(jax.random.key(0)).fold(0).fold(task, family=4)
    return jax.vmap(lambda index: sampler.uniform(index, ()))(np.arange(ROUNDS))


def estimates_for(weights, losses, task=0):
    flat = weights.reshape(len(weights), -1)
    drawn = (flat.cumsum(1) < np.asarray(uniforms(task))[: len(flat), None]).sum(1)
    chosen = np.eye(flat.shape[1], dtype=bool)[drawn].reshape(weights.shape)
    return np.divide(losses, weights, where=chosen, out=np.zeros(weights.shape))


def before(values):
    return values.cumsum(0) - values


def tsallis(totals, rate):
    def weights(x):
        return 4 / (rate * (totals - totals.min() + x)) ** 2

    reach = 3 * np.sqrt(len(totals)) / rate
    return weights(brentq(lambda x: weights(x).sum() - 1, 1 / rate, reach, xtol=1e-14))


def test_exp3_with_its_decreasing_rate():
    weights = weights_of(Exp3())
    rate = np.sqrt(np.log(ARMS) / (ARMS * np.arange(1, ROUNDS + 1)))[:, None]
    expected = softmax(-rate * before(estimates_for(weights, UNIT)), 1)
    np.testing.assert_allclose(weights, expected, atol=1e-12)


def test_exp3_with_a_fixed_rate_is_importance_weighted_hedge():
    weights = weights_of(Exp3(0.05, prior=PRIOR))
    expected = PRIOR * np.exp(-0.05 * before(estimates_for(weights, WIDTH * UNIT)))
    np.testing.assert_allclose(weights, expected / expected.sum(1, keepdims=True), atol=1e-12)
    wrapped = weights_of(ImportanceWeighted(Hedge(0.05, PRIOR), exploration=0))
    np.testing.assert_allclose(wrapped, weights, atol=1e-9)


def test_tsallis_inf():
    weights = weights_of(TsallisINF())
    totals = before(estimates_for(weights, UNIT))
    expected = [tsallis(row, 2 / np.sqrt(t)) for t, row in enumerate(totals, 1)]
    np.testing.assert_allclose(weights, expected, atol=1e-12)


@pytest.mark.parametrize(("double", "tolerance"), [(False, 1e-5), (True, 1e-11)])
@pytest.mark.parametrize("count", [256, 20_000])
def test_tsallis_weights_converge_for_many_arms(count, double, tolerance):
    behind = np.geomspace(0.1, 1000, 30)[:, None] * np.random.default_rng(1).uniform(0.8, 1, count)
    behind[:, 0] = 0
    with jax.enable_x64(double):
        weights = jax.jit(jax.vmap(tsallis_weights))(behind)
    np.testing.assert_allclose(weights, [tsallis(row, 2) for row in behind], rtol=tolerance)


def test_importance_weighting_explores_and_tells_the_range_of_its_estimates():
    weights = weights_of(ImportanceWeighted(jaxll.learners.AdaptMLProd()))
    exploration = (ARMS * np.log(ARMS) / ROUNDS) ** (1 / 3)
    unit_estimates = estimates_for(weights, UNIT) * exploration / ARMS
    inner = reference.play(reference.adapt_ml_prod(np.full(ARMS, 1 / ARMS)), unit_estimates)
    np.testing.assert_allclose(weights, (1 - exploration) * inner + exploration / ARMS, atol=1e-12)


def test_importance_weighting_over_a_lifelong_learner():
    losses = np.random.default_rng(2).random((3, 10, 2, 3))
    inner = Lifelong(jaxll.learners.DecreasingHedge(), Hedge(0.2), meta_loss="online")
    played = jaxll.replay(ImportanceWeighted(inner, exploration=0.3), losses)
    joint, totals = np.asarray(played.meta_weights[..., None] * played.weights), np.zeros(2)
    for task, (weights, table) in enumerate(zip(joint, losses, strict=True)):
        estimates = estimates_for(weights, table, task)
        within = softmax(-0.2 * before(estimates), -1)
        meta = softmax(-2 * np.sqrt(np.log(2) / (task + 1) / 6) * totals)
        np.testing.assert_allclose(weights, 0.7 * meta[:, None] * within + 0.3 / 6, atol=1e-12)
        totals += (within * estimates).sum(-1).mean(0)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (Exp3, {"awake": [[1, 0]]}, "Exp3 does not support sleeping"),
        (TsallisINF, {"loss_range": (0, np.inf)}, "TsallisINF needs a finite loss_range"),
        (lambda: ImportanceWeighted(Exp3()), {}, "full feedback, which Exp3 cannot use"),
        (lambda: ImportanceWeighted(Squint(), exploration=0), {}, "Squint needs a finite"),
        (lambda: ImportanceWeighted(Squint(), exploration=2), {}, "exploration is 2"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(ValueError, match=message):
        jaxll.replay(make(), [[0, 1]], **options)


@pytest.mark.parametrize(
    ("learner", "bound"), [(Exp3(), jaxll.bounds.exp3), (TsallisINF(), jaxll.bounds.tsallis_inf)]
)
def test_pseudo_regret_bound_holds_against_adaptive_adversaries(learner, bound):
    pseudo_regret = regret_to_each(*attack(learner, num_rounds=2000, seeds=32)).mean(1).max(-1)
    assert (pseudo_regret <= bound(num_rounds=np.arange(1, 2001), num_experts=ARMS)).all()
