"""The records that learners, environments and the engine exchange.

All are keyword-only and grow only by fields with defaults, so signatures never change.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.checks import Range
from jaxll._core.spaces import Ball, JointSimplex, Play, Score, Simplex, Space, score_weights
from jaxll._core.streams import BATCH, DRAW, Stream, bernoulli_threshold, bit_at

# The families of streams for draws after the first, and for a `step` apart; `fork` has family 0.
_LATER_CALLS, _APART = 1, 2


class _Record(eqx.Module):
    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


class Problem(_Record):
    """What a learner knows before the first round.

    Attributes:
        space: the decision space.
        num_rounds: rounds in a task; the longest, if tasks differ.
        num_tasks: tasks in the run.
        loss_range: (low, high) of the losses that the learner is shown. It may be traced.
        loss_scale: the width of the true losses' range, which perturbations leave unchanged.
        feedback: the most that is revealed, `"full"` or `"bandit"`.
        sleeping: whether `Round.awake` is given.
        oblivious: whether the losses ignore the plays.
    """

    _: dataclasses.KW_ONLY
    space: Space = eqx.field(static=True)
    num_rounds: int = eqx.field(static=True)
    num_tasks: int = eqx.field(static=True, default=1)
    loss_range: Range = (0.0, 1.0)
    loss_scale: float = 1.0
    feedback: str = eqx.field(static=True, default="full")
    sleeping: bool = eqx.field(static=True, default=False)
    oblivious: bool = eqx.field(static=True, default=False)

    @property
    def num_experts(self) -> int:
        """M, on a simplex."""
        if not isinstance(self.space, Simplex):
            raise ValueError(f"num_experts is defined on a Simplex, not on {self.space}")
        return self.space.num_experts

    @property
    def loss_width(self) -> float:
        """high - low of `loss_range`."""
        return self.loss_range[1] - self.loss_range[0]


@jax.tree_util.register_pytree_node_class
class _Calls:
    """How often a round has drawn while it is traced. It is no part of the round's value."""

    count = 0

    def tree_flatten(self) -> tuple[tuple[()], None]:
        return (), None

    @classmethod
    def tree_unflatten(cls, *_: object) -> "_Calls":
        return cls()


class Round(_Record):
    """What is known before a play.

    Attributes:
        index: rounds completed in this task, so 0 in the first.
        task: tasks completed.
        awake: booleans in the loss's shape, where experts may sleep.
        hint: a guess at the coming loss.
        context: any pytree of side information, such as an input x.
    """

    _: dataclasses.KW_ONLY
    index: Any
    task: Any = 0
    awake: Array | None = None
    hint: Array | None = None
    context: Any = None
    _stream: Stream | None = None
    _skipped: Array | int | None = None  # rounds of this task that an earlier run drew for
    # `_place // BATCH`, in a form that the engine can see to be constant for many rounds.
    _batch: Array | None = None
    _calls: _Calls = eqx.field(default_factory=_Calls, repr=False)
    # For a `step` whose key or forks would give it the draws of `reveal`.
    _is_apart: bool = eqx.field(static=True, default=False, repr=False)

    @classmethod
    def from_key(cls, key: PRNGKeyArray) -> "Round":
        """A first round whose draws depend on `key` alone; `replace(index=...)` gives others."""
        return cls(index=0, _stream=Stream.from_key(key))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        if "index" in changes:
            changes = {"_batch": None} | changes
        if changes.keys() & {"index", "_stream"}:
            changes = {"_calls": _Calls()} | changes
        return super().replace(**changes)

    @property
    def _draws(self) -> Stream:
        if self._stream is None:
            raise ValueError("only rounds made by the engine carry random numbers")
        return self._stream.fold(0, family=_APART) if self._is_apart else self._stream

    @property
    def _place(self) -> Array:
        return self.index if self._skipped is None else self.index + self._skipped

    def _draw(self, method: Callable[..., Array], place: Array, argument: object) -> Array:
        earlier, self._calls.count = self._calls.count, self._calls.count + 1
        stream = self._draws.fold(earlier, family=_LATER_CALLS) if earlier else self._draws
        with jax.named_scope(DRAW):
            return method(stream, place, argument)

    def _restarted(self) -> "Round":
        return self.replace(_calls=_Calls())

    @property
    def key(self) -> PRNGKeyArray:
        """A JAX key for this seed, task and round. Learner and environment get different ones.

        It is the same each time that it is read, so split it for a second draw. `update` sees the
        key of `play`. `step` never meets the draws of `reveal`, except through `again`.
        """
        return self._draws.key(self._place)

    def uniform(self, shape: tuple[int, ...] = ()) -> Array:
        """Draws on [0, 1), faster than `jax.random` on a CPU. Each call draws afresh.

        `step` goes on from the draws of `reveal`. `update` meets those of `play` again, in order.
        """
        return self._draw(Stream.uniform, self._place, tuple(shape))

    def bernoulli(self, mean: Array, *, steady: bool = False) -> Array:
        """Draws of 0 or 1 with these means, each honoured to 2^-24.

        `steady` is for an environment whose means are constant within a task. The engine then
        draws 32 rounds at a time, and two draws of one round have a covariance of at most 2^-26.
        """
        if not steady:
            return self._draw(Stream.bernoulli, self._place, mean)
        batch = self._place // BATCH if self._batch is None else self._batch
        packed = self._draw(Stream.packed_bernoulli, batch, bernoulli_threshold(mean))
        return bit_at(packed, self._place & (BATCH - 1))

    def integer(self, count: Any) -> Array:
        """One integer drawn uniformly from 0 to `count - 1`."""
        return self._draw(Stream.integer, self._place, count)

    def again(self) -> "Round":
        """The same round, whose draws start over from the first: in `step`, from `reveal`'s."""
        stream = None if self._stream is None else self._stream.marked()
        return self.replace(_stream=stream, _is_apart=False)

    def fork(self, label: Any) -> "Round":
        """The same round with independent random numbers, different for each integer label."""
        return self if self._stream is None else self.replace(_stream=self._stream.fold(label))


class Outcome(_Record):
    """An environment's answer to a play.

    Attributes:
        loss: the loss of each comparator, on which regret is charged.
        mean: its expectation, where known; it gives pseudo-regret.
        shown: what the learner sees in place of `loss`, such as perturbed losses or a gradient.
        incurred: the learner's own loss, where that is not linear in the play.
        compared: for a convex loss on a ball, the comparator's loss. `incurred` is then the
            play's, and `loss` the gradient at the play.
        label: any pytree revealed with the loss, such as a target y.
    """

    _: dataclasses.KW_ONLY
    loss: Array
    mean: Array | None = None
    shown: Array | None = None
    incurred: Array | None = None
    compared: Array | None = None
    label: Any = None

    def score(self, space: Space, play: Play, awake: Array | None = None) -> Score:
        """A play measured against `loss`: as `Space.score` does, unless `incurred` is given."""
        if self.compared is not None:
            if not isinstance(space, Ball) or self.incurred is None:
                raise ValueError("`compared` is for a convex loss on a Ball, and needs `incurred`")
            # Laid out as `Ball.score` does, with nothing left for `Ball.best` to maximise.
            regret = jnp.pad(jnp.reshape(self.incurred - self.compared, 1), (0, space.dimension))
            return Score(self.loss, self.incurred, regret)
        if self.incurred is None:
            return space.score(play, self.loss, awake)
        if isinstance(space, Ball | JointSimplex):
            raise ValueError(f"losses are linear in {space}, so `incurred` cannot be given there")
        loss = self.loss if awake is None else jnp.where(awake, self.loss, self.incurred)
        return Score(loss, self.incurred, self.incurred - loss)


class Feedback(_Record):
    """What a learner is told after a play.

    Attributes:
        loss: the losses shown. A sleeping expert has the learner's own loss. Under bandit
            feedback, every entry but the one drawn is 0.
        play: what was played, with sleeping experts removed.
        round: the round that was played.
        incurred: <play, loss>; `[G]`, one for each representation, for a `JointPlay`. Under
            bandit feedback, the loss of the entry drawn.
        regret: `incurred - loss` without its rounding error, where plays are distributions and
            feedback is full.
        chosen: under bandit feedback, booleans that mark the entry drawn.
        label: the outcome's label.
    """

    _: dataclasses.KW_ONLY
    loss: Array
    play: Any
    round: Round
    incurred: Any = None
    regret: Any = None
    chosen: Any = None
    label: Any = None

    @classmethod
    def from_weights(cls, *, play: Array, loss: Array, round: Round) -> "Feedback":
        """Full feedback for weights `[M]`, as a wrapper gives it to the learner inside."""
        score = score_weights(play, loss, round.awake)
        return cls(play=play, round=round, **score._asdict())
