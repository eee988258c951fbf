"""The least value of a convex function on a ball, with a proof of it. In float64, on the host.

SciPy finds the point, but its report of success means little at a kink. By convexity every tangent
plane lies under the function, so tangents give a lower bound, and the gap to it decides.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxll._core.spaces import Ball, dual_exponent

Point = Float[np.ndarray, " d"]
Oracle = Callable[[Point], tuple[float, Point]]

TOLERANCE = 1e-6  # of the least value, or of its distance from the value at the centre
_MOST_CUTS = 300_000
_KEPT_TANGENTS = 200


def least_point(oracle: Oracle, ball: Ball, name: str) -> Point:
    """Minimise a function, given its value and slope. Errors call it `name`."""
    search = _Search(oracle, ball)
    for step in (search.descend, search.polish, search.cut):
        if not search.is_done:
            step()
        if not search.is_convex():
            raise ValueError(f"{name} is not convex: one of its tangents passes above it")
    if not search.is_done:
        raise ValueError(
            f"the solver did not converge on {name}: its best value, {search.least:g}, may be "
            f"{search.least - search.floor:g} too high; give the best point as comparator"
        )
    return search.best


class _Search:
    """The best point so far, and a `floor` that no point of the ball goes under."""

    def __init__(self, oracle: Oracle, ball: Ball) -> None:
        self.oracle, self.ball = oracle, ball
        self.best: Point = np.zeros(ball.dimension)
        self.least, self.floor = math.inf, -math.inf
        self.tangents: list[tuple[Point, float, Point]] = []
        # Far points show a function that is not convex, where descent would stop at a local least.
        for point in np.random.default_rng(0).normal(size=(8, ball.dimension)):
            self.visit(point * ball.radius / self.length(point))
        self.at_centre, slope = self.visit(0 * self.best)
        self.reach = max(np.linalg.norm(slope) for *_, slope in self.tangents) * ball.radius
        self.unit = float(np.linalg.norm(slope)) * min(ball.radius, 1) or 1.0

    @property
    def slack(self) -> float:
        scale = max(abs(self.least), self.at_centre - self.least)
        return TOLERANCE * scale or 1e-12 * self.reach

    @property
    def is_done(self) -> bool:
        return self.least - self.floor <= self.slack

    def length(self, point: Point) -> float:
        return float(np.linalg.norm(point, self.ball.norm))

    def outward(self, point: Point) -> Point:
        """The gradient of the length."""
        return np.sign(point) * (abs(point) / (self.length(point) or 1)) ** (self.ball.norm - 1)

    def visit(self, point: Point) -> tuple[float, Point]:
        """Evaluate at the point, pulled into the ball, and learn from the tangent there."""
        point = point * min(1, self.ball.radius / (self.length(point) or 1))
        value, slope = self.oracle(point)
        steepness = np.linalg.norm(slope, dual_exponent(self.ball.norm))
        self.floor = max(self.floor, value - (slope @ point + self.ball.radius * steepness))
        if value <= self.least:
            self.best, self.least = point, value
        if len(self.tangents) < _KEPT_TANGENTS:
            self.tangents.append((point, value, slope))
        return value, slope

    def is_convex(self) -> bool:
        points, values, slopes = map(np.array, zip(*self.tangents, strict=True))
        heights = (values - (slopes * points).sum(1))[:, None] + slopes @ points.T
        rounding = self.slack + TOLERANCE * (self.reach + abs(values).max())
        return bool((heights <= values + rounding).all())

    def descend(self) -> None:
        from scipy.optimize import NonlinearConstraint, minimize

        def scaled(point: Point) -> tuple[float, Point]:
            # The function need not exist outside the ball, so there its tangent stands for it.
            value, slope = self.visit(point)
            beyond = 1 - min(1, self.ball.radius / (self.length(point) or 1))
            return (value + beyond * slope @ point) / self.unit, slope / self.unit

        inside = NonlinearConstraint(self.length, -np.inf, self.ball.radius, jac=self.outward)
        options = {"ftol": 1e-15, "maxiter": min(100 + 20 * self.ball.dimension, 2000)}
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            minimize(
                scaled, 0 * self.best, jac=True, method="SLSQP", constraints=inside, options=options
            )

    def polish(self) -> None:
        """Inside a large ball only a slope near 0 proves anything, and values cannot find one."""
        from scipy.optimize import root

        options = {"xtol": 1e-14, "maxiter": 10 * (self.ball.dimension + 1)}
        root(lambda point: self.visit(point)[1], self.best, method="lm", options=options)

    def cut(self) -> None:
        """The ellipsoid method: slow, but kinks do not stop it. The least stays inside."""
        ball, centre = self.ball, self.best
        d = ball.dimension
        if 10 * d**2 > _MOST_CUTS:
            return
        axes = np.eye(d) * 2 * ball.radius * max(1, d ** (1 / 2 - 1 / ball.norm))
        for _ in range(min(200 + 100 * d**2, _MOST_CUTS)):
            if (excess := self.length(centre) - ball.radius) > 0:
                slope = self.outward(centre)
            else:
                value, slope = self.visit(centre)
                excess = value - self.least
                self.floor = max(self.floor, value - float(np.linalg.norm(slope @ axes)))
            width = np.linalg.norm(slope @ axes)
            if self.is_done or not excess < width:
                return
            depth, normal = excess / width, slope @ axes / width
            along = d * (1 - depth) / (d + 1)
            across = d * math.sqrt((1 - depth**2) / max(d**2 - 1, 1))
            longest = axes @ normal
            centre = centre - (1 - along) * longest
            axes = across * axes + (along - across) * np.outer(longest, normal)
