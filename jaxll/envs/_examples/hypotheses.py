"""The heads on every representation, as the `[G, H]` hypotheses of a lifelong problem."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxll._core.checks import Numbers
from jaxll.envs._examples.heads import CentroidHead, Head, RidgeHead, Target, observe

Example = Float[Array, " features"]  # those of every representation, side by side
Heads = Sequence[Head] | None  # None for the defaults
TaskState = list[list[PyTree]]  # by representation, then by head

_FARTHEST = 16.0  # in units; a row further out is pulled in, so that one typo spoils nothing
# Rank-one updates cancel, which the 10-bit products that a GPU uses by default cannot bear.
_precisely = jax.default_matmul_precision("highest")


class Units(NamedTuple):
    """A centre, and the root mean square distance from it of the rows so far."""

    centre: Numbers
    scale: Numbers
    rows: Numbers

    @classmethod
    def blank(cls, width: int) -> "Units":
        return cls(jnp.zeros(width), jnp.zeros(()), jnp.zeros(()))

    def _gap(self, x: Array) -> tuple[Array, Array]:
        """Return the row's direction and distance from the centre, with no overflow in a square."""
        gap = x - self.centre
        size = jnp.maximum(abs(gap).max(), 1e-30)
        length = jnp.linalg.norm(gap / size)
        farthest = jnp.where(self.scale > 0, _FARTHEST * self.scale, jnp.inf)
        return gap / size / jnp.maximum(length, 1e-6), jnp.minimum(size * length, farthest)

    def standard(self, x: Array) -> Array:
        direction, distance = self._gap(x)
        return direction * (distance / jnp.where(self.scale > 0, self.scale, jnp.inf))

    def add(self, x: Array) -> "Units":
        (direction, distance), rows = self._gap(x), self.rows + 1
        centre = jnp.where(rows == 1, x, self.centre + direction * (distance / rows))
        scale = jnp.sqrt(self.rows / rows) * jnp.hypot(self.scale, distance / jnp.sqrt(rows))
        return Units(centre, scale, rows)


class _Blend(NamedTuple):
    """Online Newton steps on the log loss of a weighted sum of scores."""

    weights: Float[Array, " scores"]
    covariance: Float[Array, "scores scores"]

    def predict(self, scores: Float[Array, "scores classes"]) -> Target:
        return jax.nn.softmax((self.weights[:, None] * scores).sum(0))

    def update(self, scores: Float[Array, "scores classes"], y: Target) -> "_Blend":
        covariance, gain, _ = observe(self.covariance, scores @ (y - self.predict(scores)))
        return _Blend(self.weights + gain, covariance)


class _Targets(NamedTuple):
    first: Target  # heads see targets relative to it, so that no offset changes an error
    units: Units


class Shared(NamedTuple):
    """What all tasks learn together."""

    units: list[Units]
    priors: list[list[PyTree]]
    blends: _Blend | None  # `[G, H, ...]`, in a classifier
    targets: _Targets | None  # in a regressor


class Hypotheses(eqx.Module):
    """Each representation's forecasts of an example, and their losses in [0, 1].

    A regressor's hypotheses are its heads. A classifier's are a blend of each head's scores and,
    last, one of all their scores together.
    """

    heads: tuple[Head, ...]
    widths: tuple[int, ...] = eqx.field(static=True)
    num_outputs: int = eqx.field(static=True)  # the classes, or 1 in a regressor
    is_standard: bool = eqx.field(static=True)  # whether a sample has centred and scaled the rows

    def __init__(self, heads: Heads, widths: list[int], outputs: int, is_standard: bool) -> None:
        if heads is None and outputs == 1:
            heads = RidgeHead(), RidgeHead(100.0), RidgeHead(drift=0.5)
        elif heads is None:
            heads = RidgeHead(), CentroidHead()
        is_list = isinstance(heads, list | tuple) and len(heads) > 0
        if not (is_list and all(isinstance(head, Head) for head in heads)):
            raise ValueError(f"heads must be a list such as [RidgeHead()], got {heads!r}")
        self.heads, self.widths = tuple(heads), tuple(widths)
        self.num_outputs, self.is_standard = outputs, is_standard

    @property
    def shape(self) -> tuple[int, int]:
        count = len(self.heads)
        return len(self.widths), count + (count > 1 and self.num_outputs > 1)

    def init(self) -> Shared:
        priors = [[head.init(d, self.num_outputs) for head in self.heads] for d in self.widths]
        shared = Shared([Units.blank(d) for d in self.widths], priors, None, None)
        if self.num_outputs == 1:
            return shared._replace(targets=_Targets(jnp.zeros(1), Units.blank(1)))
        x = jnp.zeros(sum(self.widths))
        scores = jax.eval_shape(lambda: self._scores(shared, self.start_task(shared), x))
        covariance = jnp.tile(jnp.eye(scores.shape[2]) / 10, (*self.shape, 1, 1))
        return shared._replace(blends=_Blend(jnp.full(scores.shape[:3], 0.5, float), covariance))

    def start_task(self, shared: Shared) -> TaskState:
        return self._each("start_task", shared.priors)

    @_precisely
    def end_task(self, shared: Shared, task: TaskState) -> Shared:
        return shared._replace(priors=self._each("end_task", shared.priors, task))

    @_precisely
    def predict(self, shared: Shared, task: TaskState, x: Example) -> Float[Array, "G H outputs"]:
        return self._forecasts(shared, self._scores(shared, task, x))

    @_precisely
    def learn(
        self, shared: Shared, task: TaskState, x: Example, y: Target
    ) -> tuple[Shared, TaskState, Float[Array, "G H outputs"], Float[Array, "G H"]]:
        """Return both states after the example, and the forecasts before it with their losses."""
        scores = self._scores(shared, task, x)
        forecasts = self._forecasts(shared, scores)
        errors = forecasts - y[None, None]
        if shared.targets is None:
            update = jax.vmap(jax.vmap(lambda blend, own: blend.update(own, y)))
            shared = shared._replace(blends=update(shared.blends, scores))
            losses = (errors**2).sum(-1) / 2
        else:
            units = shared.targets.units.add(y)
            first = jnp.where(units.rows == 1, y, shared.targets.first)
            shared, y = shared._replace(targets=_Targets(first, units)), y - first
            losses = (errors[..., 0] / jnp.maximum(4 * units.scale, 1e-30)) ** 2
        targets = [[y] * len(self.heads)] * len(self.widths)
        pairs = self._each("update", shared.priors, task, self._inputs(shared, x), targets)
        priors, task = ([[pair[side] for pair in own] for own in pairs] for side in (0, 1))
        if not self.is_standard:
            shared = shared._replace(units=list(map(Units.add, shared.units, self._split(x))))
        return shared._replace(priors=priors), task, forecasts, jnp.minimum(losses, 1)

    def _each(self, method: str, *tables: list[list[PyTree]]) -> list[list[PyTree]]:
        """Call a method of each head on each representation, with its entry of every table."""
        return [
            [getattr(head, method)(*own) for head, *own in zip(self.heads, *rows, strict=True)]
            for rows in zip(*tables, strict=True)
        ]

    def _split(self, x: Example) -> list[Array]:
        return jnp.split(x, np.cumsum(self.widths)[:-1])

    def _inputs(self, shared: Shared, x: Example) -> list[list[Array]]:
        units = shared.units
        if self.is_standard:
            units = [own._replace(scale=jnp.ones(())) for own in units]
        return [[z] * len(self.heads) for z in map(Units.standard, units, self._split(x))]

    def _scores(self, shared: Shared, task: TaskState, x: Example) -> Array:
        """Return `[G, H, scores, classes]`, with 0 where a hypothesis does not read a score."""
        table = self._each("predict", shared.priors, task, self._inputs(shared, x))
        table = [[jnp.atleast_2d(scores) for scores in own] for own in table]
        for head, scores in zip(self.heads, table[0], strict=True):
            if scores.shape[1:] != (self.num_outputs,) or (self.num_outputs == 1 < len(scores)):
                shapes = f"the shape [{self.num_outputs}], got {list(scores.shape)}"
                raise ValueError(f"{type(head).__name__}.predict must return {shapes}")
        scores = jnp.stack([jnp.concatenate(own) for own in table])
        if self.num_outputs == 1:
            return scores
        author = np.repeat(np.arange(len(self.heads)), [len(own) for own in table[0]])
        reader = np.arange(self.shape[1])[:, None]
        reads = (reader == author) | (reader == len(self.heads))
        centred = scores - scores.mean(-1, keepdims=True)
        return jnp.where(reads[None, :, :, None], centred[:, None], 0)

    def _forecasts(self, shared: Shared, scores: Array) -> Array:
        if shared.targets is not None:
            return scores + shared.targets.first[0]
        assert shared.blends is not None
        return jax.vmap(jax.vmap(_Blend.predict))(shared.blends, scores)
