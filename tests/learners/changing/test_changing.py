"""Ader and the strongly adaptive wrapper against plain float64 loops and their bounds."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import softmax

import jaxll
from jaxll import bounds, envs, learners
from jaxll.learners import Ader, DecreasingHedge, Hedge, StronglyAdaptive

pytestmark = pytest.mark.usefixtures("x64")

ROUNDS, RADIUS, NORM = 70, 3.0, 2.0
UNIT = np.random.default_rng(0).random((ROUNDS, 3)) / 2
UNIT[np.arange(ROUNDS), np.arange(ROUNDS) // 25] += 0.5
BALL = envs.LinearTable(NORM * (UNIT - 0.5), radius=RADIUS, max_norm=NORM)
SIMPLEX = envs.Table(4 * UNIT - 1, loss_range=(-1, 3))


def onto_ball(point):
    return point / max(1, np.linalg.norm(point) / RADIUS)


def onto_simplex(point):
    level = brentq(
        lambda x: (point - x).clip(0).sum() - 1, point.min() - 1, point.max(), xtol=1e-15
    )
    return (point - level).clip(0)


def ader(losses, horizon, project, diameter, norm, width):
    count = math.ceil(math.log2(1 + 4 * horizon / 7) / 2) + 1
    steps = [2**i * diameter / norm * math.sqrt(7 / (2 * horizon)) for i in range(count)]
    weights = np.array([(1 + 1 / count) / (i * (i + 1)) for i in range(1, count + 1)])
    points, plays = np.array([project(np.zeros(3))] * count), []
    for loss in losses:
        plays.append(weights @ points)
        weights = softmax(np.log(weights) - math.sqrt(8 / horizon) / width * (points @ loss))
        points = np.array([project(x - step * loss) for x, step in zip(points, steps, strict=True)])
    return np.array(plays)


def ader_on_the_ball(losses, horizon):
    return ader(losses, horizon, onto_ball, 2 * RADIUS, NORM, 2 * RADIUS * NORM)


def hedge(losses, horizon):
    return softmax(-math.sqrt(8 * math.log(3) / horizon) / 4 * (losses.cumsum(0) - losses), 1)


def decreasing_hedge(losses, horizon):
    rates = 2 * np.sqrt(math.log(3) / np.arange(1, len(losses) + 1))[:, None] / 4
    return softmax(-rates * (losses.cumsum(0) - losses), 1)


def strongly_adaptive(base, losses, width):
    """Each interval's copy is run apart, from the start of its interval."""

    def potential(regret, size):
        return math.exp(max(regret, 0) ** 2 / (3 * size))

    lengths, gains, plays = 2 ** np.arange(math.ceil(math.log2(ROUNDS)) + 1), {}, []
    for t, loss in enumerate(losses):
        alive = [(t // length * length, length) for length in lengths]
        advice = np.array([base(losses[start : t + 1], min(n, ROUNDS))[-1] for start, n in alive])
        past = [np.array(gains.setdefault(interval, [])) for interval in alive]
        sums = [(r.sum(), abs(r).sum() + 1) for r in past]
        weights = lengths * np.array([potential(r + 1, c) - potential(r - 1, c) for r, c in sums])
        plays.append(weights @ advice / weights.sum())
        for interval, own in zip(alive, advice, strict=True):
            gains[interval].append((plays[-1] - own) @ loss / width)
    return np.array(plays)


def test_ader_follows_its_rule():
    expected = ader_on_the_ball(NORM * (UNIT - 0.5), ROUNDS)
    assert_allclose(jaxll.replay(Ader(), BALL).weights, expected, atol=1e-12)
    expected = ader(4 * UNIT - 1, ROUNDS, onto_simplex, math.sqrt(2), 2 * math.sqrt(3), 4)
    assert_allclose(jaxll.replay(Ader(), SIMPLEX).weights, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("inner", "base", "env", "losses", "width"),
    [
        (Hedge(), hedge, SIMPLEX, 4 * UNIT - 1, 4),
        (DecreasingHedge(), decreasing_hedge, SIMPLEX, 4 * UNIT - 1, 4),
        (Ader(), ader_on_the_ball, BALL, NORM * (UNIT - 0.5), 2 * RADIUS * NORM),
    ],
    ids=["told its horizon", "told its round", "states of several shapes"],
)
def test_strongly_adaptive_follows_its_rule(inner, base, env, losses, width):
    played = jaxll.replay(StronglyAdaptive(inner), env).weights
    assert_allclose(played, strongly_adaptive(base, losses, width), atol=1e-12)


def test_ader_keeps_its_bound_where_one_descent_breaks_it():
    rounds = 20_000
    for period in (20_000, 1000, 50):
        losses = (-1.0) ** (np.arange(rounds)[:, None] // period)
        bound = bounds.ader(num_rounds=rounds, path_length=abs(np.diff(losses[:, 0])).sum())
        points = jaxll.replay(Ader(), envs.LinearTable(losses)).weights
        assert (points * losses + 1).sum() <= bound
    points = jaxll.replay(learners.AdaptiveGradientDescent(), envs.LinearTable(losses)).weights
    assert (points * losses + 1).sum() > bound


def test_strongly_adaptive_keeps_its_bound_where_its_learner_breaks_it():
    rounds, length = 2**14, 5000
    losses = np.eye(2)[(np.arange(rounds) >= rounds - length) * 1]
    bound = bounds.strongly_adaptive(num_rounds=rounds, length=length, factor=np.log(2) ** 0.5)
    wrapped, alone = (
        np.asarray(jaxll.replay(one, losses).weights)[-length:, 1].sum()
        for one in (StronglyAdaptive(DecreasingHedge()), DecreasingHedge())
    )
    assert wrapped < bound < alone


def test_the_bounds_by_hand():
    expected = 0.75 * 3 * math.sqrt(200 * (7 * 4 + 4 * 2 * 14)) + 1.5 * 200**0.5 * (1 + math.log(9))
    assert bounds.ader(num_rounds=100, path_length=14, max_norm=3) == pytest.approx(expected)
    count = 100 * (math.log2(100) + 6)
    mixing = math.sqrt(3 * (math.log(count) + math.log(2.5 + 1.5 * math.log(101)) + 1))
    bound = bounds.strongly_adaptive(num_rounds=100, length=16, factor=2)
    assert bound == pytest.approx(4 * (4 + 2 * math.sqrt(2)) * (2 + mixing))


@pytest.mark.parametrize(
    ("make", "env", "message"),
    [
        (Ader, envs.LinearTable([[1]], norm=1), "Ader needs a ball of norm=2"),
        (Ader, envs.Table([[1]], loss_range=(0, np.inf)), "Ader needs a finite loss_range"),
        (
            lambda: StronglyAdaptive(learners.algorithm5()),
            SIMPLEX,
            "Simplex or all in a Ball; got Lifelong",
        ),
        (lambda: StronglyAdaptive(learners.Exp3()), SIMPLEX, "which Exp3 cannot use"),
        (
            lambda: StronglyAdaptive(learners.KT()),
            envs.LinearTable([[1]], constrained=False),
            "needs a constrained ball",
        ),
    ],
)
def test_refusals(make, env, message):
    with pytest.raises(ValueError, match=message):
        jaxll.replay(make(), env)
