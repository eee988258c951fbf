import itertools
import math

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp

from jaxll.minimax import Tree, _covers, covering_number
from tests.minimax.reference import cube, thresholds

EVEN = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
FORK = Tree.from_levels([[0], [1, 2]])


def least_cover(table, levels, grid, alpha, norm):
    """Set cover over every tree with values on the grid."""
    n = len(levels)
    signs = 2 * cube(n) - 1
    nodes = Tree.from_levels([2**t - 1 + np.arange(2**t) for t in range(n)]).inputs(signs)
    trees = np.array(list(itertools.product(grid, repeat=2**n - 1)))
    errors = table[:, np.concatenate(levels)[nodes]] - trees[:, None, nodes]
    covers = np.linalg.norm(errors, ord=norm, axis=-1) <= alpha * n ** (1 / norm) + 1e-12
    sets = np.unique(covers.reshape(len(trees), -1), axis=0)
    ones = np.ones(len(sets))
    return round(milp(ones, constraints=LinearConstraint(sets.T, lb=1), integrality=ones).fun)


def random_case(seed, num_values, n, size=6):
    rng = np.random.default_rng(seed)
    table = rng.integers(num_values, size=(size, 4)) / (num_values - 1)
    return table, [rng.integers(4, size=2**t) for t in range(n)]


@pytest.mark.parametrize(
    ("alpha", "norm", "expected"),
    [(0.49, math.inf, 4), (0.5, math.inf, 1), (0.35, 2, 4), (0.36, 2, 2), (0.5, 2, 1)],
)
def test_the_even_class(alpha, norm, expected):
    for grid in (None, np.arange(5) / 4):
        number = covering_number(EVEN, tree=FORK, alpha=alpha, norm=norm, grid=grid)
        assert (number.lower, number.upper, number.exact) == (expected, expected, True)


@pytest.mark.parametrize(("num_inputs", "expected"), [(3, [2, 4, 4, 4]), (7, [2, 4, 8, 8])])
def test_worst_trees_for_thresholds(num_inputs, expected):
    for n, size in enumerate(expected, 1):
        number = covering_number(thresholds(num_inputs), num_rounds=n)
        assert (number.lower, number.upper) == (size, size)
        assert covering_number(thresholds(num_inputs), tree=number.tree).upper == size


def test_zero_radius_agrees_with_integer_programming():
    for seed in range(20):
        table, levels = random_case(seed, 2, 3)
        number = covering_number(table, tree=Tree.from_levels(levels))
        assert number.lower == number.upper == least_cover(table, levels, (0, 1), 0, math.inf)


@pytest.mark.parametrize("num_values", [2, 3])
def test_the_worst_tree_against_every_tree(num_values):
    for seed in range(4):
        table = random_case(seed, num_values, 2, size=7)[0]
        trees = [Tree.from_levels([x[:1], x[1:]]) for x in itertools.product(range(4), repeat=3)]
        worst = max(covering_number(table, tree=tree).upper for tree in trees)
        number = covering_number(table, num_rounds=2)
        assert number.lower <= worst <= number.upper
        assert number.exact or num_values > 2


@pytest.mark.parametrize(
    ("norm", "alpha"), [(math.inf, 0.125), (math.inf, 0.25), (2, 0.2), (1, 0.2)]
)
def test_positive_radius_agrees_with_integer_programming(norm, alpha, monkeypatch):
    grid = np.arange(9) / 8
    for seed in range(6):
        table, levels = random_case(seed, 5, 2)
        options = {"tree": Tree.from_levels(levels), "alpha": alpha, "norm": norm, "grid": grid}
        least = least_cover(table, levels, grid, alpha, norm)
        number = covering_number(table, **options)
        assert number.lower <= number.upper == least
        assert number.exact or norm < math.inf
        with monkeypatch.context() as patch:
            patch.setattr(_covers, "_MAX_EXACT_SETS", 0)
            bracket = covering_number(table, **options)
        assert bracket.lower <= least <= bracket.upper <= least + 1


def test_the_greedy_cover_respects_the_allowance():
    """The midpoint misses each constant by 1.05 times the allowance in the one round."""
    for alpha, size in ((0.5 / 1.05, 2), (0.5, 1)):
        problem = _covers.CoverProblem(np.eye(2, 1), Tree.constant([0]), alpha, 1, None)
        assert problem.greedy(5) == size


def test_depth_three_in_the_supremum_norm():
    for seed in range(6):
        table, levels = random_case(seed, 4, 3, size=7)
        number = covering_number(table, tree=Tree.from_levels(levels), alpha=1 / 6)
        least = least_cover(table, levels, (1 / 6, 1 / 2, 5 / 6), 1 / 6, math.inf)
        assert number.lower == number.upper == least


def test_large_problems_are_bracketed(monkeypatch):
    constants = np.linspace(0, 1, 101)[:, None]
    deep = covering_number(constants, tree=Tree.constant([0] * 200), alpha=0.05, norm=2)
    assert (deep.lower, deep.upper) == (10, 10)
    # Rounding cannot merge thresholds at this radius, but the greedy cover can.
    steps = covering_number(thresholds(8), tree=Tree.constant(range(8)), alpha=0.36, norm=2)
    assert steps.lower == 2 <= steps.upper <= 3
    assert covering_number(thresholds(255), num_rounds=6).lower == 64
    monkeypatch.setattr(_covers, "_MAX_SUBPROBLEMS", 2)
    cut_short = covering_number(np.eye(9), num_rounds=4)
    assert cut_short.lower <= 5 < cut_short.upper


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_rounds": 201}, "limit for covering numbers is 200"),
        ({"tree": FORK, "alpha": -1}, "alpha is -1"),
        ({"tree": FORK, "norm": 0.5}, "norm must be"),
        ({"tree": FORK, "grid": [np.nan]}, r"grid\[0\]"),
        ({"tree": [[0], [1, 2]]}, "Tree.from_levels"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        covering_number(EVEN, **options)
