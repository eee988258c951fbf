"""Sequential Rademacher complexity, plain and offset: exact, or estimated from sampled paths."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import as_count
from jaxll._core.streams import Stream, as_key
from jaxll.minimax._inputs import Tree, bound_values, class_table, depth, refuse_large
from jaxll.minimax._players import look_up
from jaxll.minimax._round import outcomes
from jaxll.minimax._rules import Bound, BoundFunction, ExpertRules, GameTree
from jaxll.minimax._states import Histories, Totals, Walk

TreeFunction = Callable[[Array, Array], ArrayLike]

# The search tries these multiples of the exponential-weights rate. Zero is the random tree.
_SHARPNESS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 16.0)
_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, kw_only=True)
class Complexity:
    """An exact complexity, `value`, and the `tree` on which it is attained."""

    value: float
    tree: Tree


def rademacher(
    predictions: ArrayLike,
    *,
    num_rounds: int | None = None,
    offsets: ArrayLike | None = None,
    tree: Tree | None = None,
    max_size: float | None = None,
) -> Complexity:
    """The sequential Rademacher complexity of a finite class, not divided by n.

        sup over trees x of  E max_f [ sum_t e_t f(x_t(e)) - B_f ],   e_t uniform signs.

    For a class with values 0 and 1 this equals the value of `prediction_game` with the same
    offsets. The recursion over partial sums is this project's.

    Args:
        predictions: f(x), as [hypotheses, inputs].
        num_rounds: the depth n. Not needed with `tree`.
        offsets: B_f, as [hypotheses]. Zero gives the plain complexity.
        tree: average over the 2^n paths of this tree instead of taking the supremum.
        max_size: refuse a problem with more table entries than this; 10^8 by default.

    >>> thresholds = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]]
    >>> rademacher(thresholds, num_rounds=6).value
    1.5
    """
    table = class_table(predictions)
    bound = bound_values("offsets", offsets, len(table))
    n = depth(tree, num_rounds, table.shape[1])
    what = f"The complexity of {len(table)} hypotheses on {table.shape[1]} inputs over {n} rounds"
    if tree is not None:
        refuse_large(what, (n + 1) * math.log(2) + math.log(len(table)), max_size)
        return Complexity(value=_on_tree(table, bound, tree), tree=tree)

    walk = Walk(n, table)
    refuse_large(what, walk.log_size(), max_size)
    worth = np.concatenate([(walk.losses(n, ids) - bound).max(axis=1) for ids in walk.blocks(n)])
    starts, labels, children = walk.starts(), [], []
    for t in reversed(range(n)):
        ids = np.arange(walk.count(t))
        successors = walk.successors(t, ids).reshape(len(ids), -1, 2)
        means = worth[successors].mean(axis=2)
        worth = means.max(axis=1)
        labels.append(means.argmax(axis=1))
        children.append(starts[t + 1] + successors[ids, labels[-1]])
    worst = Tree._linked(n, np.concatenate(labels[::-1]), np.concatenate(children[::-1]))
    return Complexity(value=float(worth[0]), tree=worst)


def _on_tree(table: np.ndarray, bound: np.ndarray, tree: Tree) -> float:
    nodes, sums = np.zeros(1, int), -bound[None]
    for _ in range(tree.num_rounds):
        steps = table.T[tree._labels[nodes]]
        sums = np.stack([sums - steps, sums + steps], axis=1).reshape(-1, len(table))
        nodes = tree._children[nodes].ravel()
    return float(sums.max(axis=1).mean())


def experts_complexity(
    *,
    num_rounds: int,
    num_experts: int,
    offsets: ArrayLike | None = None,
    bound: BoundFunction | None = None,
    history_bound: BoundFunction | None = None,
    max_size: float | None = None,
) -> float:
    """The offset complexity of a bound for experts: an upper bound on `experts_game(...).value`.

    Each node of a tree holds two binary loss vectors. A fair sign picks the realized one, y_t,
    and the other is y'_t. The complexity is

        sup over trees of  E max_i [ sum_t (y'_ti - y_ti) - B_i(y_1 ... y_n) ].

    At most 0 proves the bound achievable on losses of 0 or 1, and so on [0, 1] if B is constant or
    concave. A positive value refutes nothing. For constant offsets it is `rademacher` on the inputs
    {-1, 1}^N. This form of the symmetrisation is this project's. Arguments as in `experts_game`.

    >>> experts_complexity(num_rounds=8, num_experts=3, offsets=[0, 1, 2]) * 256
    551.0
    """
    total = Bound(offsets, bound, history_bound)
    game = GameTree(ExpertRules(num_experts), num_rounds, total, max_size)
    realized, n, num_experts = game.states, game.num_rounds, game.states.width
    if total.is_constant:
        # z and -z make the same node, so the first expert's sign can be fixed.
        signs = 1 - 2 * outcomes(num_experts)[: 2 ** (num_experts - 1)]
        return rademacher(signs.T, num_rounds=n, offsets=offsets, max_size=max_size).value

    # The state is a pair: what the bound needs of y, and the cumulative sum of y'.
    ghost = Totals(n, num_experts)
    per_state = ghost.log_last + 2 * math.log(ghost.num_moves)
    layers = 0.0 if isinstance(realized, Histories) else math.log(2 * num_experts + 1)
    log_size = realized.log_inner + per_state + math.log(num_experts + 1) - layers
    refuse_large(f"The offset complexity of {game.rules.name} over {n} rounds", log_size, max_size)

    charged = game.charges(np.arange(realized.count(n)))
    worth = (ghost.losses(n, np.arange(ghost.count(n))) - charged[:, None]).max(axis=2)
    for t in reversed(range(n)):
        first, second = (s.successors(t, np.arange(s.count(t))).T for s in (realized, ghost))
        best = np.full((first.shape[1], second.shape[1]), -np.inf)
        for a, b in zip(*np.triu_indices(ghost.num_moves), strict=True):
            both = worth[np.ix_(first[a], second[b])] + worth[np.ix_(first[b], second[a])]
            best = np.maximum(best, both / 2)
        worth = best
    return float(worth[0, 0])


@dataclass(frozen=True, kw_only=True)
class LowerEstimate:
    """A Monte Carlo `value` with its `standard_error`, from `num_paths` paths of one tree.

    Its expectation is at most the supremum over trees, so it cannot prove a bound achievable.
    """

    value: float
    standard_error: float
    num_paths: int


def rademacher_lower_estimate(
    predictions: ArrayLike,
    *,
    key: Array | int,
    num_rounds: int | None = None,
    offsets: ArrayLike | None = None,
    tree: Tree | TreeFunction | Literal["search", "random"] = "search",
    num_paths: int = 10_000,
) -> LowerEstimate:
    """Estimates E max_f [sum_t e_t f(x_t(e)) - B_f] on one tree: a lower estimate of `rademacher`.

    The search, a heuristic of this project, grows trees along each path. It picks the input that
    most raises the expected soft maximum of the sums, at several temperatures. Pilot paths choose
    the temperature and fresh paths give the estimate, so the choice adds no upward bias.

    Args:
        predictions: f(x), as [hypotheses, inputs].
        key: a JAX key, or an integer to make one from.
        num_rounds: the depth n. Not needed with a `Tree`.
        offsets: B_f, as [hypotheses].
        tree: a `Tree`; "search"; "random", for uniform inputs; or a JAX function
            `(signs, t) -> input index`, where `signs` is [n] and zero from position t on.
        num_paths: the number of sign paths, run in batches.

    >>> thresholds = np.tri(32, 31, -1)
    >>> estimate = rademacher_lower_estimate(thresholds, num_rounds=5, key=0)
    >>> abs(estimate.value - 2.5) < 4 * estimate.standard_error
    True
    """
    table = class_table(predictions)
    bound = bound_values("offsets", offsets, len(table))
    num_paths = as_count("num_paths", num_paths, minimum=2, maximum=10**8)
    if not (isinstance(tree, Tree) or callable(tree) or str(tree) in ("search", "random")):
        raise ValueError(f'tree must be a Tree, a function, "search" or "random", got {tree!r}')
    n = depth(tree if isinstance(tree, Tree) else None, num_rounds, table.shape[1])
    # A large common offset would otherwise swamp the sums in float32.
    least = bound.min()
    sample = partial(_sample, jnp.asarray(table), jnp.asarray(bound - least), as_key(key), n)

    if isinstance(tree, Tree):
        draws = sample(num_paths, 0, (tree._labels, tree._children))
    elif callable(tree):
        draws = sample(num_paths, 0, jax.tree_util.Partial(tree))
        if np.isnan(draws).any():
            raise ValueError(f"tree returned an input outside 0 to {table.shape[1] - 1}")
    else:
        # Pilot runs have the size of one batch of the final run, and share its compilation.
        size, sharpness = min(num_paths, 1024), 0.0
        if tree == "search":
            sharpness = max(_SHARPNESS, key=lambda s: np.mean(np.asarray(sample(size, 0, s))))
        batches = range(1, 1 + -(-num_paths // size))
        draws = np.concatenate([sample(size, label, sharpness) for label in batches])[:num_paths]
    exact = np.asarray(draws, dtype=float) - least
    error = float(exact.std(ddof=1) / np.sqrt(num_paths))
    return LowerEstimate(value=float(exact.mean()), standard_error=error, num_paths=num_paths)


@partial(jax.jit, static_argnames=("n", "num_paths"))
def _sample(
    table: Array, bound: Array, key: Array, n: int, num_paths: int, label: int, tree: PyTree
) -> Array:
    """Return the maximum on each path. Different labels give independent paths.

    `tree` is a pair of labels and children, a user's function, or the sharpness of the search.
    """
    stream = Stream.from_key(key).fold(label)

    def path(number: Array) -> Array:
        coins, luck = stream.uniform(number, (2, n))
        signs = jnp.where(coins < 0.5, -1, 1)

        def step(carry: tuple[Array, Array], t: Array) -> tuple[tuple[Array, Array], None]:
            # Only the next node may depend on signs[t], and never the input x.
            sums, node = carry
            if isinstance(tree, tuple):
                x, node = tree[0][node], tree[1][node, (signs[t] + 1) // 2].astype(jnp.int32)
            elif callable(tree):
                x = jnp.asarray(tree(jnp.where(jnp.arange(n) < t, signs, 0), t), jnp.int32)
            else:
                x = _best_input(table, sums, tree, n - t, luck[t])
            return (sums + signs[t] * look_up(table.T, x), node), None

        (sums, _), _ = jax.lax.scan(step, (-bound, jnp.int32(0)), jnp.arange(n))
        return sums.max()

    # Equal batches, because a remainder would compile the scan a second time.
    num_batches = -(-num_paths * (sum(table.shape) + n) // _BLOCK_ENTRIES)
    numbers = jnp.arange(num_paths + -num_paths % num_batches).reshape(num_batches, -1)
    return jax.lax.map(jax.vmap(path), numbers).ravel()[:num_paths]


def _best_input(table: Array, sums: Array, sharpness: Array, left: Array, luck: Array) -> Array:
    """Pick the input that most raises the soft maximum of the sums, or any at sharpness 0."""
    centred = table - table.mean(axis=0)
    span = jnp.maximum(jnp.ptp(table, axis=0).max(), jnp.finfo(table.dtype).tiny ** 0.5)
    rate = sharpness * jnp.sqrt(2 * np.log(len(table)) / left)
    rate = jnp.clip(rate, 1e-3, 30) / span
    leaders = jax.nn.softmax(rate * sums)
    growth = (leaders @ jnp.exp(rate * centred)) * (leaders @ jnp.exp(-rate * centred))
    uniform = jnp.minimum((luck * table.shape[1]).astype(int), table.shape[1] - 1)
    return jnp.where(sharpness > 0, growth.argmax(), uniform)
