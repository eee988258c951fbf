"""Any optax optimiser as a learner. optax is slow to import, so each function imports it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxll._core.arguments import argument
from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Ball, Simplex, Space, dual_exponent
from jaxll._core.states import is_key

if TYPE_CHECKING:
    from optax import GradientTransformation, GradientTransformationExtraArgs

Maker = Callable[..., "GradientTransformation"]


class _State(eqx.Module):
    point: Float[Array, " d"]
    inner: PyTree
    space: Space = eqx.field(static=True)


def _named(name: str) -> Maker | None:
    """The optimiser of this name, or None. Its parts, such as `scale_by_adam`, would climb."""

    import optax

    maker = getattr(optax, name, getattr(optax.contrib, name, None))
    if not inspect.isfunction(maker) or name.startswith("scale"):
        return None
    parameters = inspect.signature(maker).parameters
    if not next(iter(parameters), "").endswith("learning_rate"):
        return None
    return functools.partial(maker, key=0) if "key" in parameters else maker


def _holds(state: PyTree, *kinds: type) -> bool:
    """Whether an optimiser's state has a part of one of these kinds."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kinds))
    return any(isinstance(part, kinds) for part in parts)


def _reseeded(state: PyTree, key: PRNGKeyArray) -> PyTree:
    """An optimiser's state, with each of its keys drawn from that key and the run's together."""

    def reseed(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        if is_key(leaf) or (jnp.result_type(leaf) == jnp.uint32 and "key" in str(path[-1:])):
            return functools.reduce(jax.random.fold_in, jax.random.key_data(key), leaf)
        return leaf

    return jax.tree.map_with_path(reseed, state)


def _least_loss(space: Space, loss: Array) -> Array:
    """The loss of the round's best comparator."""
    if isinstance(space, Ball):
        return -space.radius * jnp.linalg.norm(loss, dual_exponent(space.norm))
    return loss.min()


def _project(space: Space, point: Array) -> Array:
    """The Euclidean projection onto a simplex, or onto a ball of norm 1 or 2."""
    from optax.projections import projection_l2_ball, projection_simplex

    # A simplex's projection ignores a common shift, which would only cost digits.
    if not isinstance(space, Ball):
        return projection_simplex(point - point.max())
    if not space.constrained:
        return point
    if space.norm == 2:
        return projection_l2_ball(point, space.radius)
    # optax's own for norm 1 lacks that shift, and so lands outside the ball after a long step.
    sizes = abs(point)
    shrunk = projection_simplex(sizes - sizes.max(), space.radius)
    return jnp.where(sizes.sum() <= space.radius, point, jnp.sign(point) * shrunk)


class Optax(Learner):
    """An optax optimiser that takes each loss vector as its gradient, followed by a projection.

    It starts at the centre of a ball or of a simplex. No regret bound is claimed.

    An optimiser that asks for the objective, such as `polyak_sgd` or `momo`, is given the round's
    loss less the least in the ball or simplex, so its lower bound is 0. One that draws noise is
    seeded by the run. L-BFGS and the zoom line search need curvature, and are refused.

    Args:
        optimizer: a function from a learning rate to an optimiser, such as `optax.adam`; the name
            of one in `optax` or `optax.contrib`; or a finished `GradientTransformation`.
        rate: the learning rate for a function or a name. Unlike a rate inside a finished
            optimiser, it can be swept and differentiated without recompiling.
        projection: a function from a point to a feasible one, as in `optax.projections`. The
            default is the Euclidean projection onto the simplex or onto a ball of norm 1 or 2,
            and none if the ball is unconstrained.

    >>> import jaxll
    >>> env = jaxll.envs.LinearTable([[1]] * 3)
    >>> jaxll.replay(jaxll.learners.Optax("sgd", 0.75), env).weights[:, 0].tolist()
    [0.0, -0.75, -1.0]
    """

    optimizer: "str | Maker | GradientTransformation" = eqx.field(static=True)
    rate: Scalar | None = argument(as_number, None)
    _: KW_ONLY
    projection: Callable[[Array], Array] | None = eqx.field(default=None, static=True)
    spaces = (Ball, Simplex)

    def __check_init__(self) -> None:
        import optax

        if self.projection is not None and not callable(self.projection):
            raise ValueError(f"projection must be a function of a point, got {self.projection!r}")
        if self._has(optax.ScaleByLBFGSState, optax.ScaleByZoomLinesearchState):
            raise ValueError(
                "optimizer uses L-BFGS or a zoom line search, which measure the curvature of one "
                "fixed objective, but the losses here are linear and change in every round"
            )

    def _has(self, *kinds: type) -> bool:
        point = jax.ShapeDtypeStruct((2,), jnp.result_type(float))
        return _holds(jax.eval_shape(self._transformation().init, point), *kinds)

    @property
    def randomized(self) -> bool:
        import optax

        return self._has(optax.AddNoiseState, optax.contrib.DifferentiallyPrivateAggregateState)

    def _transformation(self) -> "GradientTransformationExtraArgs":
        import optax

        made: object = self.optimizer
        if isinstance(made, str):
            made = _named(made.lower())
        if callable(made):
            try:
                made = made() if self.rate is None else made(self.rate)
            except TypeError as error:
                raise ValueError(f"optimizer cannot take rate={self.rate}: {error}") from None
        elif self.rate is not None and isinstance(made, optax.GradientTransformation):
            raise ValueError(
                "a finished optimizer has its own rate; drop rate, or pass a function such as "
                "optax.adam"
            )
        if not isinstance(made, optax.GradientTransformation):
            raise ValueError(
                "optimizer must be an optax optimiser, a function that makes one, or a name such "
                f"as 'adam', got {self.optimizer!r}"
            )
        return optax.with_extra_args_support(made)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        ball = problem.space if self.projection is None else None
        if isinstance(ball, Ball) and ball.constrained and ball.norm not in (1, 2):
            raise ValueError(f"optax has no projection for norm={ball.norm:g}; give a projection")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        point = jnp.zeros(problem.space.play_shape)
        if isinstance(problem.space, Simplex):
            point += 1 / problem.num_experts
        if self.projection is not None:
            point = self.projection(point)
        return _State(point, _reseeded(self._transformation().init(point), key), problem.space)

    def play(self, state: _State, round: Round) -> tuple[_State, Array]:
        return state, state.point

    def update(self, state: _State, feedback: Feedback) -> _State:
        import optax

        least = _least_loss(state.space, feedback.loss)

        def value_at(point: Array) -> Array:
            return (point * feedback.loss).sum() - least

        objective = {"value": value_at(state.point), "grad": feedback.loss, "value_fn": value_at}
        # Sophia has its own name for the objective, and line searches refuse any other.
        if _holds(state.inner, optax.contrib.HutchinsonState):
            objective["obj_fn"] = value_at
        with jax.threefry_partitionable(True):  # the flag would change the draws
            step, inner = self._transformation().update(
                feedback.loss, state.inner, state.point, **objective
            )
        project = self.projection or functools.partial(_project, state.space)
        return _State(project(state.point + step), inner, state.space)
