"""Means that move, on the simplex or the unit ball. The constructions are this project's."""

import math

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxll._core.checks import as_choice, as_count, as_number
from jaxll._core.environment import Environment
from jaxll.envs._instances import check_size, numpy_generator
from jaxll.envs._linear.ball import RandomLinear
from jaxll.envs._means import Stochastic


def drift(
    *,
    num_rounds: int,
    path_length: float,
    num_experts: int | None = None,
    dimension: int | None = None,
    gap: float = 0.2,
    noise: str | None = None,
    key: PRNGKeyArray | int = 0,
) -> Environment:
    """Means that move at a constant speed, so that the best play travels `path_length`.

    Among experts, the means are 1/2 + gap (1/2 - u), and the distribution u moves from one expert
    to the next along `path_length` edges of the simplex. The best expert changes once on each edge.
    In the unit ball, the mean loss vector is -gap u, and the best point u turns on a great circle
    by Euclidean steps that add up to `path_length`.

    Args:
        num_rounds: T.
        path_length: at most T - 1 among experts, and 2 (T - 1) in the ball.
        num_experts: M, at least 2, for a simplex.
        dimension: instead, d for a ball; at least 2.
        gap: in (0, 1].
        noise: among experts, as in `Stochastic` with a width of 1 - gap; by default `"bernoulli"`.
            In the ball, `"none"` or the default `"sign"`: +-(1 - gap)/sqrt(d) on each coordinate.
        key: fixes the order of the experts, or the circle. Every seed meets the same means.

    >>> import jaxll
    >>> jaxll.envs.drift(num_rounds=3, path_length=1, num_experts=2).means.round(2).tolist()
    [[0.6, 0.4], [0.5, 0.5], [0.4, 0.6]]
    """
    rounds, size = _size(num_rounds, num_experts, dimension, least=2)
    longest = (rounds - 1) * (1 if dimension is None else 2)
    speed = as_number("path_length", path_length, high=longest) / max(rounds - 1, 1)
    rng, steps = numpy_generator(key), np.arange(rounds)
    if dimension is not None:
        angles = 2 * math.asin(speed / 2) * steps
        first, second = _unit(rng.normal(size=(2, size)))
        second = _unit(second - (first @ second) * first)
        points = np.outer(np.cos(angles), first) + np.outer(np.sin(angles), second)
        return _in_ball(points, gap, noise)
    edge, along = np.divmod(speed * steps, 1)
    leaders, points = _leaders(rng, rounds + 1, size), np.zeros((rounds, size))
    points[steps, leaders[edge.astype(int)]] = 1 - along
    points[steps, leaders[edge.astype(int) + 1]] = along
    return _among_experts(points, gap, noise)


def change_points(
    *,
    num_rounds: int,
    num_changes: int,
    num_experts: int | None = None,
    dimension: int | None = None,
    gap: float = 0.2,
    noise: str | None = None,
    key: PRNGKeyArray | int = 0,
) -> Environment:
    """Constant means that jump `num_changes` times, at evenly spaced rounds.

    Among experts, one leads all the others by `gap`, and each change hands the lead to another. In
    the unit ball, the mean loss vector has length `gap`, and each change gives it a new random
    direction; in one dimension, the opposite one. `num_changes` is at most T - 1, and the other
    arguments are those of `drift`.

    >>> import jaxll
    >>> env = jaxll.envs.change_points(num_rounds=4, num_changes=1, num_experts=2)
    >>> env.means.argmin(1).tolist()
    [1, 1, 0, 0]
    """
    rounds, size = _size(num_rounds, num_experts, dimension, least=1)
    count = 1 + as_count("num_changes", num_changes, minimum=0, maximum=rounds - 1)
    rng, segment = numpy_generator(key), np.arange(rounds) * count // rounds
    if dimension is None:
        leaders = _leaders(rng, count, size)[segment]
        return _among_experts(leaders[:, None] == np.arange(size), gap, noise)
    if size == 1:
        return _in_ball(rng.choice([-1.0, 1.0]) * (-1.0) ** segment[:, None], gap, noise)
    return _in_ball(_unit(rng.normal(size=(count, size)))[segment], gap, noise)


def _size(rounds: int, experts: int | None, dimension: int | None, least: int) -> tuple[int, int]:
    """Check the number of rounds, and of experts or else of dimensions, which has its `least`."""
    if (experts is None) == (dimension is None):
        raise ValueError("give either num_experts, for a simplex, or dimension, for a ball")
    name, given = ("num_experts", experts) if dimension is None else ("dimension", dimension)
    size = as_count(name, given, minimum=2 if dimension is None else least)
    rounds = as_count("num_rounds", rounds)
    check_size(**{"num_rounds": rounds, name: size})
    return rounds, size


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _leaders(rng: np.random.Generator, count: int, num_experts: int) -> np.ndarray:
    """Draw experts, each different from the one before."""
    first = rng.integers(num_experts)
    return np.cumsum([first, *rng.integers(1, num_experts, count - 1)]) % num_experts


def _among_experts(points: np.ndarray, gap: float, noise: str | None) -> Stochastic:
    means = 0.5 + as_number("gap", gap, high=1, positive=True) * (0.5 - points)
    return Stochastic(means, noise="bernoulli" if noise is None else noise, width=1 - gap)


def _in_ball(points: np.ndarray, gap: float, noise: str | None) -> RandomLinear:
    gap = as_number("gap", gap, high=1, positive=True)
    is_noisy = noise is None or as_choice("noise", noise, ("sign", "none")) == "sign"
    return RandomLinear(-gap * points, width=is_noisy * 2 * (1 - gap) / math.sqrt(points.shape[1]))
