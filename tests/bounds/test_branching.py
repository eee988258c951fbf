"""The bounds for branching experts, by hand and against searches for a violation."""

import itertools
from math import log, sqrt

import numpy as np
import pytest
from pytest import approx

import jaxll
from jaxll import bounds, envs, learners
from tests.learners.lifelong import reference


def random_tree(rng, count, horizon):
    births = np.r_[0, np.sort(rng.integers(horizon, size=count - 1))]
    parents = [rng.choice(np.flatnonzero(births < birth)) if birth else 0 for birth in births]
    return np.array(parents), births


def stand_ins(parents, births, horizon):
    experts = range(len(births))
    return np.array(
        [[reference.stand_in(i, t, parents, births) for i in experts] for t in range(horizon)]
    )


def branchings_of_each(living):
    """The rounds in which the expert that stood for each one had children."""
    splits = [
        [(after[before == ancestor] != ancestor).any() for ancestor in before]
        for before, after in itertools.pairwise(living)
    ]
    return np.sum(splits, 0)


def regrets(rule, losses, parents, births, living):
    seen = np.take_along_axis(losses, living, 1)
    return (rule(seen, parents, births) * seen).sum(1, keepdims=True) - seen


def test_the_bounds_by_hand():
    size = {"num_rounds": 400, "num_experts": 8}
    assert bounds.branching_hedge(**size, branchings=3) == approx(3.5 * sqrt(400 * log(8)))
    assert bounds.branching_hedge(**size, branchings=0) == bounds.decreasing_hedge(**size, scale=1)
    cost = 1 + log(8 * 8 * 8.645) + 2 * log(8)
    assert bounds.branching_prod(**size, branchings=2) == approx(100 + 4 * (cost + log(16 * 3)))
    assert bounds.branching_prod(**size, branchings=2, variance=0) == approx(2 * (cost + log(8)))


def test_the_rate_counts_the_first_stretch():
    """After one birth m is 2. Release 0.2.0 took 1."""
    env = envs.Branching(envs.Table([[0, 1], [0, 1], [0, 1]]), parents=[0, 0], births=[0, 1])
    weights = jaxll.replay(learners.BranchingHedge(), env).weights[2]
    assert weights[0] / weights[1] == approx(np.exp(sqrt(2 * log(2) / 3)), rel=1e-5)


@pytest.mark.parametrize("births", [(0, 0, 0), (0, 0, 2), (0, 1, 2), (0, 3, 3)])
def test_hedge_keeps_its_bound_on_every_short_sequence(births):
    living, worst = stand_ins([0, 0, 0], births, 4), 0
    rows = [row for row in itertools.product([0.0, 1.0], repeat=3) if 0 < sum(row) < 3]
    for losses in itertools.product(rows, repeat=4):
        regret = regrets(reference.branching_hedge, np.array(losses), [0, 0, 0], births, living)
        worst = max(worst, regret.sum(0).max())
    bound = bounds.branching_hedge(num_rounds=4, num_experts=3, branchings=len({*births}) - 1)
    assert bound / 8 < worst <= bound


@pytest.mark.parametrize("seed", range(4))
def test_both_keep_their_bounds_when_a_late_child_wins(seed):
    """Over this many rounds the bounds are far below T, so a learner that stalls would fail."""
    rng, rounds, count = np.random.default_rng(seed), 1500, 6
    parents, births = random_tree(rng, count, rounds // 2)
    living = stand_ins(parents, births, rounds)
    losses = (rng.random((rounds, count)) < np.linspace(1, 0, count) ** 0.3).astype(float)
    size = {"num_rounds": np.arange(1, rounds + 1)[:, None], "num_experts": count}
    regret = regrets(reference.branching_hedge, losses, parents, births, living)
    assert (regret.cumsum(0) <= bounds.branching_hedge(**size, branchings=len({*births}) - 1)).all()
    regret = regrets(reference.branching_prod, losses, parents, births, living)
    variance, splits = (regret**2).cumsum(0), branchings_of_each(living)
    bound = bounds.branching_prod(**size, branchings=splits, variance=variance)
    assert (regret.cumsum(0) <= bound).all()
    assert bound.max() < rounds / 3


def test_the_lifelong_bound_holds_on_random_trees():
    rng, tasks, rounds = np.random.default_rng(0), 10, 500
    means = np.ones((tasks, 4, 3))
    means[:, -1, -1] = 0.05
    for _ in range(3):
        parents, births = random_tree(rng, 3, rounds // 5)
        elders, arrivals = random_tree(rng, 4, 3)
        env = envs.Branching(
            envs.Bernoulli(means),
            parents=parents,
            births=births,
            representation_parents=elders,
            representation_births=arrivals,
        )
        played = jaxll.simulate(learners.branching_lifelong(), env, key=0, num_rounds=rounds)
        bound = bounds.branching_lifelong(
            num_tasks=np.arange(1, tasks + 1),
            num_rounds=rounds,
            num_representations=4,
            num_hypotheses=3,
            branchings=len({*births}) - 1,
            representation_branchings=branchings_of_each(stand_ins(elders, arrivals, 3)).max(),
        )
        assert (played.regret <= bound).all()
        assert bound[-1] < tasks * rounds / 3
