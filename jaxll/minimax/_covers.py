"""Sequential covering numbers: exact where small, bracketed beyond."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from jaxll._core.checks import as_number
from jaxll.bounds._inputs import REAL
from jaxll.minimax._inputs import Tree, class_table, depth
from jaxll.minimax._round import outcomes

_MAX_ROUNDS = 200
# Past this many subproblems, the size of a class stands in for its covering number.
_MAX_SUBPROBLEMS = 200_000
_MAX_EXACT_PAIRS = 1024
_MAX_EXACT_SETS = 3000
_MAX_EXACT_WORK = 300_000
_MAX_ARRAY_WORK = 10**8


@dataclass(frozen=True, kw_only=True)
class CoveringNumber:
    """`lower` <= N_p <= `upper`. The lower bound holds on `tree`."""

    lower: int
    upper: int
    tree: Tree

    @property
    def exact(self) -> bool:
        return self.lower == self.upper


def covering_number(
    predictions: ArrayLike,
    *,
    tree: Tree | None = None,
    num_rounds: int | None = None,
    alpha: float = 0.0,
    norm: float = math.inf,
    grid: ArrayLike | None = None,
) -> CoveringNumber:
    """The sequential covering number N_p(F, alpha, x), or its supremum over trees x.

    A set V of real-valued trees is a cover if each hypothesis f and each path e have a v in V with

        sum_t |f(x_t(e)) - v_t(e)|^p <= n alpha^p,

    as on the poster of Foster, Rakhlin and Sridharan. The algorithms are this project's. They
    are exact at alpha = 0 on a given tree (and over all trees if each input takes two values at
    most), and for p = inf on trees small enough for integer programming. Otherwise covers found
    by integer programming, greedily or by rounding give `upper`, and a packing gives `lower`.

    Args:
        predictions: f(x), as [hypotheses, inputs].
        tree: the tree x. Leave it out for the worst tree of depth `num_rounds`.
        num_rounds: the depth n, at most 200.
        alpha: the radius of the cover.
        norm: p, from 1 to inf.
        grid: for finite p, values that covering trees may take besides those of the class. The
            default is the midpoints of neighbouring values and the quarters of their range.

    >>> even = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> number = covering_number(even, tree=Tree.from_levels([[0], [1, 2]]), alpha=0.36, norm=2)
    >>> number.lower, number.upper
    (2, 2)
    """
    table = np.unique(class_table(predictions), axis=0)
    n = depth(tree, num_rounds, table.shape[1])
    if n > _MAX_ROUNDS:
        raise ValueError(f"num_rounds is {n}; the limit for covering numbers is {_MAX_ROUNDS}")
    alpha = as_number("alpha", alpha)
    if not norm >= 1:
        raise ValueError(f"norm must be from 1 to inf, got {norm}")
    points = None if grid is None else REAL("grid", grid).ravel()

    # Distances such as 0.4 - 0.1 must not exceed 2 * 0.15 through rounding alone.
    radius = alpha * (1 + 1e-9)
    splitter = _Splitter(table, radius)
    given = tree is not None
    if tree is None:
        upper, tree = splitter.worst(n)
    on_tree, finished = splitter.on_tree(tree)
    if given:
        upper = on_tree
    if alpha == 0 and finished:
        return CoveringNumber(lower=on_tree, upper=upper, tree=tree)

    problem = CoverProblem(table, tree, radius, norm, points)
    lower = problem.packing()
    if lower < on_tree and alpha > 0 and (given or norm == math.inf):
        optimum = problem.optimum()
        if optimum is not None and norm == math.inf:
            lower = optimum
        if given:
            upper = min(upper, optimum or problem.greedy(upper))
    return CoveringNumber(lower=lower, upper=upper, tree=tree)


class _Splitter:
    """Zero-radius covers of the class rounded to the fewest intervals of width 2 * radius.

    Sets of hypotheses are bit masks. Hypotheses that differ at a node need different covering
    trees, and the two subtrees share theirs:  N(G, node) = sum_v max over children N(G_v, child).
    """

    def __init__(self, table: np.ndarray, radius: float) -> None:
        self.everyone = (1 << len(table)) - 1
        self.groups = [_intervals(column, 2 * radius) for column in table.T]

    def split(self, group: int, x: int) -> list[int]:
        return [group & members for members in self.groups[x] if group & members]

    def on_tree(self, tree: Tree) -> tuple[int, bool]:
        """Return the size of the cover, and whether the recursion ran to the end."""
        labels, children = tree._labels, tree._children

        @cache
        def size(group: int, node: int, rounds_left: int) -> int:
            if rounds_left == 0 or group.bit_count() == 1:
                return 1
            if size.cache_info().currsize >= _MAX_SUBPROBLEMS:
                return group.bit_count()
            left, right = children[node].tolist()
            total = 0
            for part in self.split(group, labels[node]):
                most = size(part, left, rounds_left - 1)
                if most < part.bit_count():
                    most = max(most, size(part, right, rounds_left - 1))
                total += most
            return total

        total = size(self.everyone, 0, tree.num_rounds)
        return total, size.cache_info().currsize < _MAX_SUBPROBLEMS

    def worst(self, num_rounds: int) -> tuple[int, Tree]:
        """Bound the size over all trees, with a tree that attains it if splits have two parts."""
        branching, work = max(map(len, self.groups)), 0

        @cache
        def splits(group: int) -> list[tuple[int, list[int]]]:
            """List the distinct ways to split a group, the most even first."""
            nonlocal work
            work += len(self.groups)
            ways = {frozenset(self.split(group, x)): x for x in range(len(self.groups))}
            ordered = [(x, sorted(parts, key=int.bit_count)) for parts, x in ways.items()]
            return sorted(ordered, key=lambda way: (way[1][-1].bit_count(), way[0]))

        @cache
        def best(group: int, rounds_left: int) -> tuple[int, int]:
            nonlocal work
            ceiling = min(group.bit_count(), branching**rounds_left)
            if ceiling == 1:
                return 1, 0
            most, chosen = 1, splits(group)[0][0]
            for x, parts in splits(group):
                work += 1
                if work > 10 * _MAX_SUBPROBLEMS:
                    return ceiling, chosen
                total = 0
                for part in parts if len(parts) > 1 else ():
                    total += best(part, rounds_left - 1)[0]
                if total > most:
                    most, chosen = total, x
                if most == ceiling:
                    break
            return most, chosen

        labels: list[int] = []
        children: list[list[int]] = []

        @cache
        def build(group: int, rounds_left: int) -> int:
            """Each child serves one of the two parts that need the most covering trees."""
            node, x = len(labels), best(group, rounds_left)[1]
            labels.append(x)
            children.append([node, node])
            parts = self.split(group, x)
            if rounds_left > 1 and len(parts) > 1:
                parts.sort(key=lambda part: best(part, rounds_left - 1)[0])
                children[node] = [build(part, rounds_left - 1) for part in parts[-2:]]
            return node

        upper = best(self.everyone, num_rounds)[0]
        build(self.everyone, num_rounds)
        return upper, Tree(num_rounds, np.array(labels), np.array(children))


def _intervals(column: np.ndarray, width: float) -> list[int]:
    """Group the hypotheses into the fewest intervals of this width that hold all the values."""
    groups, left = [], np.ones(len(column), bool)
    while left.any():
        inside = left & (column - column[left].min() <= width)
        groups.append(int.from_bytes(np.packbits(inside, bitorder="little").tobytes(), "little"))
        left &= ~inside
    return groups


class _TooLarge(Exception):
    """The search for an exact cover has used up its allowance of work."""


@dataclass
class CoverProblem:
    """A cover at a positive radius, as set cover over (path, hypothesis) pairs.

    The last sign of a path selects no node, so a tree of depth n has 2^(n-1) paths here.
    """

    table: np.ndarray  # [hypotheses, inputs]
    tree: Tree
    radius: float
    norm: float
    grid: np.ndarray | None

    def cost(self, distance: np.ndarray) -> np.ndarray:
        """Price a distance as a share of a path's allowance; a covered pair sums to at most 1."""
        if self.norm == math.inf or self.radius == 0:
            return np.where(np.abs(distance) <= self.radius, 0.0, 2.0)
        with np.errstate(over="ignore"):
            return np.minimum(np.abs(distance / self.radius) ** self.norm / self.tree.num_rounds, 2)

    def choices(self, x: int) -> np.ndarray:
        """Price, for each hypothesis, each value that a covering tree may take at input x."""
        column = self.table[:, x]
        values = np.unique(column)
        if self.norm == math.inf:
            # Any interval can slide right until it starts at a value, and lose nobody.
            above = column - values[:, None]
            return np.where((above >= 0) & (above <= 2 * self.radius), 0.0, 2.0)
        extra = self.grid
        if extra is None:
            extra = np.r_[(values[1:] + values[:-1]) / 2, np.linspace(values[0], values[-1], 5)]
        return self.cost(np.union1d(values, extra)[:, None] - column)

    def packing(self) -> int:
        """Count pairs, no two of which one covering tree can serve."""
        size, n = len(self.table), self.tree.num_rounds
        num_paths = int(np.clip(_MAX_ARRAY_WORK // (8 * size**2 * n), 1, 64))
        if 2 ** (n - 1) <= num_paths:
            bits = (np.arange(2 ** (n - 1))[:, None] >> np.arange(n)) & 1
        else:
            bits = np.random.default_rng(0).integers(2, size=(num_paths, n))
        along = self.table[:, self.tree.inputs(2 * bits - 1)].swapaxes(0, 1)
        most = 1
        for first in range(min(len(bits), 8)):
            free, packed = np.roll(np.arange(len(bits) * size), -first * size), 0
            while len(free):
                paths, hypotheses = np.divmod(free, size)
                # Two paths share their nodes up to and including the first sign that differs.
                differs = bits != bits[paths[0]]
                shared = np.cumsum(differs, axis=1) - differs == 0
                values = along[paths, hypotheses]
                halfway = self.cost((values - values[0]) / 2) * shared[paths]
                free, packed = free[halfway.sum(axis=1) > 1], packed + 1
            most = max(most, packed)
        return most

    def optimum(self) -> int | None:
        """Find the least cover by trees made of `choices`, or None if that is out of reach."""
        from scipy.optimize import LinearConstraint, milp

        if (num_pairs := len(self.table) << (self.tree.num_rounds - 1)) > _MAX_EXACT_PAIRS:
            return None
        try:
            sets = self._maximal_sets()
        except _TooLarge:
            return None
        members = np.array([[mask >> pair & 1 for mask in sets] for pair in range(num_pairs)])
        covered, limits = LinearConstraint(np.unique(members, axis=0), lb=1), {"node_limit": 200}
        ones = np.ones(len(sets))
        result = milp(ones, integrality=ones, bounds=(0, 1), constraints=covered, options=limits)
        return round(result.fun) if result.success else None

    def _maximal_sets(self) -> list[int]:
        """Bit masks of the pairs that one tree covers, without those that another contains."""
        size, work = len(self.table), 0
        choices, children = cache(self.choices), self.tree._children

        @cache
        def below(node: int, rounds_left: int, already: tuple[float, ...]) -> list[int]:
            nonlocal work
            found: set[int] = set()
            for spent in already + choices(self.tree._labels[node]):
                alive = spent <= 1
                work += size
                if rounds_left == 1 or not alive.any():
                    found.add(sum(1 << int(f) for f in np.flatnonzero(alive)))
                else:
                    state = tuple(np.where(alive, spent, 2.0))
                    left, right = (below(child, rounds_left - 1, state) for child in children[node])
                    work += len(left) * len(right)
                    if len(left) * len(right) > _MAX_EXACT_SETS:
                        raise _TooLarge
                    found.update(a | b << (size << (rounds_left - 2)) for a in left for b in right)
                if work > _MAX_EXACT_WORK or len(found) > _MAX_EXACT_SETS:
                    raise _TooLarge
            kept: list[int] = []
            for mask in sorted(found, key=int.bit_count, reverse=True):
                if all(mask & other != mask for other in kept):
                    kept.append(mask)
            return kept

        return below(0, self.tree.num_rounds, (0.0,) * size)

    def greedy(self, known: int) -> int:
        """Count a greedy cover, or return `known` if that is less or the tree is too large."""
        size, n = len(self.table), self.tree.num_rounds
        inputs = np.unique(self.tree._labels)
        width = 2 * max(len(np.unique(self.table[:, x])) for x in inputs) + 4
        width += 0 if self.grid is None else len(self.grid)
        if max(2**n * known, len(inputs)) * size * max(width, 8 * n) > _MAX_ARRAY_WORK:
            return known
        options = [self.choices(x) for x in inputs]
        costs = np.stack([np.resize(c, (max(map(len, options)), size)) for c in options])
        met = self.tree.inputs(2 * outcomes(n)[::2] - 1)

        uncovered = np.ones((len(met), size), bool)
        for used in range(1, known):
            path, anchor = np.argwhere(uncovered)[0]
            trees = [self._grown(inputs, costs, uncovered, path, anchor)]
            trees += self._centred(met, uncovered, anchor)
            uncovered &= ~max(trees, key=lambda covered: (covered & uncovered).sum())
            if not uncovered.any():
                return used
        return known

    def _grown(
        self, inputs: np.ndarray, costs: np.ndarray, uncovered: np.ndarray, path: int, anchor: int
    ) -> np.ndarray:
        """Mark the pairs covered by a tree chosen node by node, which keeps (path, anchor)."""
        size, n = len(self.table), self.tree.num_rounds
        nodes, spent = np.zeros(1, int), np.zeros((1, size))
        for t in range(n):
            if t:
                nodes, spent = self.tree._children[nodes].ravel(), spent.repeat(2, axis=0)
            after = spent[:, None] + costs[np.searchsorted(inputs, self.tree._labels[nodes])]
            waiting = uncovered.reshape(2**t, -1, size).sum(axis=1)
            # A pair counts for less as it uses up an allowance that later rounds will need.
            worth = np.where(after <= 1, 1 - after * (1 - (t + 1) / n), 0)
            scores = np.einsum("ncf,nf->nc", worth, waiting)
            here = path >> (n - 1 - t)
            scores[here, after[here, :, anchor] > 1] = -1
            spent = after[np.arange(len(nodes)), scores.argmax(axis=1)]
        return spent <= 1

    def _centred(self, met: np.ndarray, uncovered: np.ndarray, anchor: int) -> list[np.ndarray]:
        """Mark the pairs covered by the midranges of more and more of the anchor's neighbours."""
        waiting = self.table[uncovered.any(axis=0)]
        nearest = waiting[np.abs(waiting - self.table[anchor])[:, met].sum(axis=(1, 2)).argsort()]
        centres = (np.minimum.accumulate(nearest) + np.maximum.accumulate(nearest)) / 2
        tried = np.unique(np.geomspace(1, len(nearest), 16).round().astype(int)) - 1
        return [self.cost(self.table - c)[:, met].sum(axis=2).T <= 1 for c in centres[tried]]
