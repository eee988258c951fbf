import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxll import minimax
from jaxll.minimax import _round, _states
from tests.minimax import reference

COVER = "1/2 1/2 3/4 3/4 15/16 15/16 35/32 35/32 315/256 315/256"


def fractions(text):
    return [float(Fraction(word)) for word in text.split()]


@pytest.mark.parametrize(
    ("num_experts", "offsets", "expected"),
    [
        (1, None, "0 0 0"),
        (2, None, COVER),
        (3, None, "2/3 5/6 1 9/8 5/4 65/48 35/24 595/384"),
        (4, None, "3/4 1 23/20 4/3 29/20"),
        (2, (0, 1), "0 1/4 1/4 7/16 7/16 19/32"),
    ],
)
def test_known_values(num_experts, offsets, expected):
    for n, value in enumerate(fractions(expected), 1):
        found = minimax.experts_value(num_rounds=n, num_experts=num_experts, offsets=offsets)
        assert type(found) is float
        assert found == pytest.approx(value, abs=1e-13)


def test_covers_formula_for_experts_and_for_the_two_constants():
    for n in (*range(1, 11), 101):
        cover = n * math.comb(n - 1, n // 2) / 2**n
        assert minimax.experts_value(num_rounds=n, num_experts=2) == pytest.approx(cover, 1e-13)
        assert minimax.prediction_game([[0], [1]], num_rounds=n).value == pytest.approx(
            cover, 1e-13
        )


def test_half_the_loss_needs_one_half_more():
    for n in range(1, 7):
        game = minimax.experts_game(num_rounds=n, num_experts=2, bound=lambda losses: losses / 2)
        assert game.value == 0.5


def test_value_is_the_least_constant_to_add():
    game = minimax.experts_game(num_rounds=4, num_experts=2, offsets=[0, 2])
    assert (game.value, game.achievable, game.first_play[0]) == (1 / 8, False, 7 / 8)
    offsets = np.array([0, 1, 2])
    assert minimax.experts_value(num_rounds=8, num_experts=3, offsets=offsets) == pytest.approx(
        103 / 128, abs=1e-13
    )
    for added, achievable in ((103 / 128, True), (103 / 128 - 1e-7, False), (5, True)):
        game = minimax.experts_game(num_rounds=8, num_experts=3, offsets=offsets + added)
        assert game.achievable is achievable


@pytest.mark.parametrize("num_experts", [1, 2, 3, 4, 6, 9])
def test_one_round_agrees_with_scipy(num_experts):
    rng = np.random.default_rng(num_experts)
    moves = reference.cube(num_experts)
    smooth = np.log(np.exp(-moves) @ rng.dirichlet(np.ones(num_experts), 5).T).T
    tied = rng.integers(3, size=smooth.shape) / 2 - moves.mean(axis=1)
    noisy = smooth + rng.normal(size=smooth.shape) * np.logspace(-5, 3, 5)[:, None]
    continuation = np.concatenate([smooth, tied, noisy])
    expected = [reference.min_max(moves, row) for row in continuation]
    solvers = [(_round.weights, 1e-9)]
    if num_experts == 6:
        solvers.append((jax.jit(jax.vmap(_round.weights)), 1e-5))
    for solve, tolerance in solvers:
        plays = np.asarray(solve(continuation), float)
        assert plays.min() >= 0
        np.testing.assert_allclose(plays.sum(axis=1), 1, atol=tolerance)
        worst = (plays @ moves.T + continuation).max(axis=1)
        np.testing.assert_allclose(worst, expected, rtol=0, atol=tolerance)


def test_equal_experts_get_equal_weight_when_many_plays_are_optimal():
    game = minimax.experts_game(num_rounds=1, num_experts=4, bound=lambda y: -5.0 * y.min())
    np.testing.assert_allclose(game.first_play, 1 / 4)
    assert game.value == pytest.approx(5)


@given(st.lists(st.floats(-2, 2), min_size=3, max_size=3), st.integers(2, 3))
def test_the_three_kinds_of_bound_agree(offsets, num_experts):
    offsets = np.array(offsets[:num_experts])
    size = {"num_rounds": 5 - num_experts, "num_experts": num_experts}
    value = minimax.experts_value(**size, offsets=offsets)
    assert minimax.experts_game(**size, bound=lambda _: offsets).value == pytest.approx(value)
    assert minimax.experts_game(**size, history_bound=lambda _: offsets).value == pytest.approx(
        value
    )
    assert minimax.experts_value(**size, offsets=offsets[::-1] + 1) == pytest.approx(value - 1)


@pytest.mark.parametrize(("num_rounds", "num_experts"), [(3, 2), (2, 3)])
def test_arbitrary_bounds_agree_with_exhaustive_linear_programs(num_rounds, num_experts):
    rng = np.random.default_rng(0)
    for _ in range(3):
        mix, offsets = rng.normal(size=(num_rounds, num_experts)), rng.random(num_experts)

        def of_history(y, mix=mix):
            return np.sin((y * mix).sum() + (y * mix).sum(axis=0))

        def of_losses(losses):
            return np.sqrt(losses.min()) + np.cos(3 * losses)

        size = {"num_rounds": num_rounds, "num_experts": num_experts, "offsets": offsets}
        for extra in (None, of_history):

            def whole(y, extra=extra, offsets=offsets):
                return offsets + of_losses(y.sum(axis=0)) + (extra(y) if extra else 0)

            game = minimax.experts_game(**size, bound=of_losses, history_bound=extra)
            assert game.value == pytest.approx(
                reference.experts_value(num_rounds, num_experts, whole), abs=1e-9
            )


@pytest.mark.parametrize("shape", [(3, 2), (2, 5), (5, 3)])
def test_prediction_agrees_with_exhaustive_search(shape):
    rng = np.random.default_rng(sum(shape))
    table, offsets = rng.integers(2, size=shape), rng.random(shape[0])

    def of_history(rows):
        return np.cos(rows[:, 0] @ [1, 2, 4] + rows[:, 1] @ [3, 0, 1] + np.arange(shape[0]))

    for options, whole in [
        ({"offsets": offsets}, lambda rows, mistakes: offsets),
        ({"bound": np.sqrt}, lambda rows, mistakes: np.sqrt(mistakes)),
        ({"history_bound": of_history}, lambda rows, mistakes: of_history(rows)),
    ]:
        value = minimax.prediction_game(table, num_rounds=3, **options).value
        assert value == pytest.approx(reference.prediction_value(table, 3, whole), abs=1e-12)


def test_an_infinite_offset_removes_the_expert():
    value = minimax.experts_value(num_rounds=5, num_experts=3, offsets=[0, np.inf, 0])
    assert value == pytest.approx(15 / 16, abs=1e-13)


def test_blocks_do_not_change_the_value(monkeypatch):
    monkeypatch.setattr(_states, "_BLOCK_ENTRIES", 100)
    assert minimax.experts_value(num_rounds=6, num_experts=3) == pytest.approx(65 / 48)


@pytest.mark.parametrize(
    "states",
    [
        _states.Gaps(5, 3),
        _states.Totals(5, 3),
        _states.Totals(1, 6),
        _states.Histories(3, reference.cube(2)),
        _states.Walk(5, reference.thresholds(4)),
        _states.Walk(4, reference.cube(3).T - 0.5),
    ],
    ids=lambda states: type(states).__name__,
)
def test_sizes_are_upper_bounds_and_not_far_off(states):
    starts = states.starts()
    for log_count, count in zip(
        (states.log_inner, states.log_last), (starts[-2], np.diff(starts)[-1]), strict=True
    ):
        assert count * (1 - 1e-9) <= math.exp(log_count) <= 10 * count


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((1000, 3), {}, r"1000 rounds with 3 experts.*2\.40e\+10.*limit is 1\.00e\+08"),
        ((10**9, 2), {}, r"8\.00e\+18.*limit"),
        ((1000, 10**6), {}, "limit is 12 experts"),
        ((1, 13), {}, "limit is 12 experts"),
        ((50, 2), {"history_bound": np.sum}, r"6\.34e\+31.*limit"),
        ((10, 2), {"max_size": 799}, r"8\.00e\+02.*limit is 7\.99e\+02"),
        ((0, 2), {}, "num_rounds must be between 1 and"),
        ((2, 2.5), {}, "num_experts must be a whole number"),
        ((2, 2), {"offsets": [0, 1, 2]}, r"offsets must .* shape \(2,\)"),
        ((2, 2), {"offsets": [0, np.nan]}, r"offsets\[1\] must be .*; got nan"),
        ((2, 2), {"offsets": np.inf}, "at least one must be finite"),
        ((2, 2), {"bound": [0, 1]}, "bound must be a function"),
        (
            (2, 2),
            {"bound": lambda losses: [0, np.nan]},
            r"bound\(\[0.0, 0.0\]\)\[1\] must be .*; got nan",
        ),
        ((2, 2), {"history_bound": lambda y: y}, r"history_bound.*got \(2, 2\)"),
    ],
)
def test_refusals(size, options, message):
    with pytest.raises(ValueError, match=message):
        minimax.experts_game(num_rounds=size[0], num_experts=size[1], **options)


def test_prediction_refusals():
    with pytest.raises(ValueError, match=r"predictions\[1, 0\] must be 0 or 1; got -1"):
        minimax.prediction_game([[1], [-1]], num_rounds=2)
    with pytest.raises(ValueError, match=r"51 hypotheses on 50 inputs.*size is .* limit is"):
        minimax.prediction_game(reference.thresholds(50), num_rounds=1000)
