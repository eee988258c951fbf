"""Each expert learner's bound, recomputed one round and one expert at a time."""

import itertools
from math import e, log, sqrt

import mpmath
import numpy as np
import pytest
from pytest import approx

from jaxll import bounds
from tests.bounds import reference

ROUNDS, EXPERTS = 40, 3
RNG = np.random.default_rng(1)
LOSSES = RNG.random((ROUNDS, EXPERTS))
WEIGHTS = RNG.dirichlet(np.ones(EXPERTS), ROUNDS)
PRIOR = np.array([0.2, 0.3, 0.5])
RATES = [0.5, 0.1, 0.25]
LAM = log(EXPERTS)
PLAYED = {"weights": WEIGHTS, "prior": PRIOR}


def excess(t, i):
    return np.array([WEIGHTS[s] @ LOSSES[s] - LOSSES[s, i] for s in range(t)])


def variance(t, i):
    return sum(excess(t, i) ** 2)


def squint(t, i):
    root = sqrt(2 * variance(t, i)) * (1 + sqrt(2 * log((0.5 + log(t + 1)) / PRIOR[i])))
    return root + 5 * log(1 + (1 + 2 * log(t + 1)) / PRIOR[i])


def conjugate(linear, quadratic):
    with mpmath.workdps(20):
        knots = [0, 1e-4, 1e-3, 0.01, 0.1, 0.2, 0.3, 0.5]
        mass = float(mpmath.quad(lambda x: mpmath.exp(linear * x - quadratic * x**2), knots))

    def bound(t, i):
        spread, ratio = variance(t, i) + quadratic, mass / PRIOR[i]
        root = 2 * sqrt(spread * (0.5 + log(max(1, ratio * sqrt(2 * spread)))))
        return root + 5 * log(max(1, 2 * sqrt(5) * ratio)) - linear

    return bounds.conjugate_squint, {**PLAYED, "linear": linear, "quadratic": quadratic}, bound


def grid(num_rates):
    return lambda t, i: min(
        variance(t, i) / 2**j + 2**j * log(num_rates / PRIOR[i]) for j in range(1, num_rates + 1)
    )


def adapt_ml_prod(t, i):
    cost = 3 * LAM + log(1 + EXPERTS / (2 * e) * (1 + log(t + 1)))
    return cost * sqrt((1 + variance(t, i)) / LAM) + 2 * cost


def ada_normal_hedge(t, i):
    sizes = [sum(abs(excess(t, j))) for j in range(EXPERTS)]
    potential = 1 + 1.5 * sum(PRIOR[j] * (1 + log(1 + sizes[j])) for j in range(EXPERTS))
    return sqrt(3 * sizes[i] * (log(1 / PRIOR[i]) + log(potential) + 1))


def optimistic(hints):
    spans = [max(miss) - min(miss) for miss in LOSSES - hints]
    return lambda t, i: log(1 / PRIOR[i]) / 3 + 3 / 8 * sum(span**2 for span in spans[:t])


CASES = {
    "squint": (bounds.squint, PLAYED, squint),
    "uniform": conjugate(0, 0),
    "peaked": conjugate(40, 100),
    "falling": conjugate(-3000, 2),
    "rising": conjugate(5, 1e-9),
    "grid": (bounds.grid_squint, PLAYED, grid(4)),
    "longer grid": (bounds.grid_squint, {**PLAYED, "num_rounds": 1024}, grid(6)),
    "prod": (
        bounds.prod,
        {"rate": 0.3, "prior": PRIOR},
        lambda t, i: log(1 / PRIOR[i]) / 0.3 + 0.3 * sum(LOSSES[:t, i] ** 2),
    ),
    "ml_prod": (
        bounds.ml_prod,
        {**PLAYED, "rate": RATES},
        lambda t, i: log(1 / PRIOR[i]) / RATES[i] + RATES[i] * variance(t, i),
    ),
    "adapt_ml_prod": (bounds.adapt_ml_prod, {"weights": WEIGHTS}, adapt_ml_prod),
    "ada_normal_hedge": (bounds.ada_normal_hedge, PLAYED, ada_normal_hedge),
    "previous loss": (
        bounds.optimistic_hedge,
        {"rate": 3, "prior": PRIOR},
        optimistic(np.vstack([np.zeros(EXPERTS), LOSSES[:-1]])),
    ),
    "given hint": (
        bounds.optimistic_hedge,
        {"rate": 3, "prior": PRIOR, "hints": WEIGHTS},
        optimistic(WEIGHTS),
    ),
}


@pytest.mark.parametrize(("bound", "options", "by_hand"), CASES.values(), ids=CASES)
def test_bounds_against_an_expert(bound, options, by_hand):
    expected = np.array([[by_hand(t + 1, i) for i in range(EXPERTS)] for t in range(ROUNDS)])
    for i in range(EXPERTS):
        assert bound(losses=LOSSES, comparator=i, **options) == approx(expected[:, i])
    leader = LOSSES.cumsum(0).argmin(1)
    assert len(set(leader)) > 1
    assert bound(losses=LOSSES, **options) == approx(expected[range(ROUNDS), leader])

    batched = {k: np.stack([v[::-1], v]) if np.ndim(v) == 2 else v for k, v in options.items()}
    both = bound(losses=np.stack([1 - LOSSES, LOSSES]), **batched)
    assert both[1] == approx(expected[range(ROUNDS), leader])


def test_bounds_against_a_distribution():
    mix = np.array([0.6, 0.4, 0])
    found = bounds.squint(losses=LOSSES, comparator=mix, **PLAYED)[-1]
    assert found == approx(0.6 * squint(ROUNDS, 0) + 0.4 * squint(ROUNDS, 1))
    found = bounds.hedge(num_rounds=8, num_experts=3, rate=2, prior=[2, 3, 5], comparator=mix)
    assert found == approx((0.6 * log(3) + 0.4 * log(4 / 3)) / 2 + 2)


def test_hedge():
    size = {"num_rounds": 50, "num_experts": 3}
    assert bounds.hedge(**size) == approx(sqrt(25 * LAM))
    assert bounds.hedge(**size, rate=sqrt(8 * LAM / 50)) == approx(sqrt(25 * LAM))
    assert bounds.hedge(**size, rate=2, prior=PRIOR, loss_range=(-1, 2)) == approx(
        log(5) / 2 + 112.5
    )
    assert bounds.decreasing_hedge(**size, loss_range=(-1, 2)) == approx(3 * sqrt(50 * LAM))
    found = bounds.decreasing_hedge(**size, prior=PRIOR, comparator=2)
    assert found == approx(log(2) / (2 * sqrt(LAM / 50)) + sqrt(50 * LAM) / 2)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
@pytest.mark.parametrize("switches", [0, 2, 9])
def test_fixed_share_pays_for_the_least_likely_path(share, switches):
    changes = {np.count_nonzero(np.diff(path)) for path in itertools.product(range(3), repeat=5)}
    least = min((share / 3) ** m * (1 - share) ** (4 - m) / 3 for m in changes if m <= switches)
    found = bounds.fixed_share(num_rounds=5, num_experts=3, switches=switches, rate=2, share=share)
    assert found == approx(-log(least) / 2 + 10 / 8)


def test_tuned_fixed_share():
    cost = 5 * LAM + 4 * log(25) + 96 * log(25 / 24)
    found = bounds.fixed_share(num_rounds=[101, 101, 1], num_experts=3, switches=[4, 0, 4])
    assert found == approx([sqrt(101 * cost / 2), sqrt(101 * LAM / 2), sqrt(LAM / 2)])
    often = bounds.fixed_share(num_rounds=5, num_experts=3, switches=3)
    assert often == approx(sqrt(5 * (4 * LAM + 4 * log(2)) / 2))


def test_normal_hedge_takes_the_best_free_parameter():
    d = np.linspace(0.001, 0.5, 5000)
    length = (3 * (1 + 50 * d) * 10**6 + 16 * LAM**2 / d * (10.2 / d**2 + LAM)).min()
    size = {"num_rounds": 10**6, "num_experts": 3}
    assert bounds.normal_hedge(**size) == approx(sqrt((1 + LAM) * length), rel=1e-3)
    assert bounds.normal_hedge(**size, quantile=1) == approx(sqrt(length), rel=1e-3)


def test_bandit_oracles():
    size = {"num_rounds": 3000, "num_experts": 8}
    assert round(bounds.exp3(**size)) == 447
    assert round(bounds.exp3(**size, rate=sqrt(2 * log(8) / 24000))) == 316
    assert round(bounds.tsallis_inf(**size)) == 621


def test_leader_bounds_on_alternating_losses():
    losses = np.array([[0.5, 0]] + [[0, 1], [1, 0]] * 2000)
    changes = bounds.follow_the_leader(losses=losses)
    assert changes.tolist() == list(range(1, 4002))
    # Follow-the-Leader loses 1/4 and then 1 a round; the best expert loses 2000 in all.
    lam, spread = log(2), 2000 * 2001 / 4001
    flip_flop = bounds.flip_flop(losses=losses)
    assert flip_flop[2] == approx(5.64 * 1.25 + 3.73)
    assert flip_flop[-1] == approx(
        5.64 * sqrt(lam * spread) + 35.53 * lam + 5.64 * sqrt(lam) + 6.64
    )
    assert bounds.ada_hedge(losses=losses)[-1] == approx(2 * sqrt(lam * spread) + 16 * lam / 3 + 2)
    assert bounds.follow_the_leader(losses=[[1, 1], [0, 1], [1, 0], [1, 1]]).tolist() == [
        0,
        1,
        1,
        1,
    ]


def test_ada_hedge_with_weights():
    spread = sum(w @ loss**2 - (w @ loss) ** 2 for w, loss in zip(WEIGHTS, LOSSES, strict=True))
    found = bounds.ada_hedge(losses=LOSSES, weights=WEIGHTS)
    assert found[-1] == approx(2 * sqrt(LAM * spread) + 4 * LAM / 3 + 2)
    widest = bounds.ada_hedge(losses=np.eye(2)[[0, 1] * 8], weights=np.full((16, 2), 0.5))
    assert widest == approx(bounds.ada_hedge_worst_case(num_rounds=range(1, 17), num_experts=2))


def test_ab_prod():
    rate, pair = sqrt(log(ROUNDS) / ROUNDS) / 2, LOSSES[:, :2]
    to_a = log(1 / rate) / rate + rate * ((pair[:, 0] - pair[:, 1]) ** 2).cumsum()
    assert bounds.ab_prod(losses=pair, comparator=0) == approx(to_a)
    assert bounds.ab_prod(losses=pair, comparator=1) == approx(-log(1 - rate) / rate)
    assert bounds.ab_prod(losses=pair, rate=0.5, comparator=1) == approx(2 * log(2))
    assert np.isfinite(bounds.ab_prod(losses=pair[:1])).all()


def test_squint_meets_its_bound_on_every_short_binary_sequence():
    losses = np.array(list(itertools.product([[0, 1], [1, 0]], repeat=8)), dtype=float)
    weights = reference.squint(losses)
    assert (reference.regret(weights, losses) < bounds.squint(losses=losses, weights=weights)).all()
