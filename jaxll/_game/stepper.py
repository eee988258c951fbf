"""The game's round as pure functions, for losses that come from the caller."""

import contextlib
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.blame import author
from jaxll._core.checks import REALS, Range, as_count, as_range, is_traced
from jaxll._core.labelled import Names
from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Ball, Play, Space, space_of
from jaxll._core.streams import BATCH, Stream, as_key
from jaxll._core.sums import select, settle
from jaxll._game import faults
from jaxll._game.faults import (
    LARGE_LOSS,
    Code,
    Kind,
    check_binary,
    check_outcome,
    nan_after_fault,
    unless,
)
from jaxll._game.horizons import UNKNOWN, check_unread, reads_range
from jaxll._game.messages import LABEL_CAUSE, PlayError, binary_cause, play_cause
from jaxll._game.player import Move, Player
from jaxll._game.shapes import check_kept, fit
from jaxll._game.vetting import vet_step
from jaxll.envs._offset import check_resolved
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.metrics._running import Running, RunningRegret

_TOO_FAR = (
    "so far from 0 that rounding loses their differences; subtract a constant from them and from "
    "loss_range, or enable JAX's x64 mode"
)


class StepperState(NamedTuple):
    learner: PyTree
    seed: Stream
    rounds: Int32[Array, ""]
    tasks: Int32[Array, ""]
    regret: Running
    fault: Code
    spread: Float[Array, ""]  # the largest difference between two losses of one round so far
    margin: Float[Array, ""]  # the total `rounding_margin` of this task's traced losses
    negative: Float[Array, ""]  # the logistic loss's other label than 1, once one has come
    names: Names = Names()
    move: Move | None = None  # between `play` and `update`


class Stepper(eqx.Module):
    """Any learner as pure functions of a state, for your own `jit`, `vmap`, `scan` and `grad`.

    With the same key, its plays and regret are those of `replay`. A loss outside `loss_range`, a
    play outside the space or a round past the horizon raises. Under a trace it cannot, and makes
    the regret and every later play NaN.

    Args:
        learner: any `Learner`.
        space: the number of experts M; or a pair (G, H) of representations and hypotheses; or a
            decision space such as `Ball`.
        loss_range: (low, high) of the losses that the learner is shown. By default (0, 1) for a
            learner that reads the range, and no limit for one that does not, such as `AdaHedge`.
        num_rounds: the most rounds in a task. Needed only by learners that read it, such as a
            horizon-tuned `Hedge` and `Lifelong`.
        num_tasks: the most tasks, likewise.
        sleeping: whether `play` may be given `awake`.

    >>> import jax, jaxll
    >>> stepper = jaxll.Stepper(jaxll.learners.Hedge(0), 2)
    >>> def one_round(state, loss):
    ...     state, weights = stepper.play(state)
    ...     return stepper.update(state, loss), weights
    >>> state, _ = jax.lax.scan(one_round, stepper.init(0), jax.numpy.array([[0, 1], [0, 1]]))
    >>> float(stepper.regret(state))
    1.0
    """

    learner: Learner
    space: Space = eqx.field(static=True)
    loss_range: Range
    num_rounds: int | None = eqx.field(static=True)
    num_tasks: int | None = eqx.field(static=True)
    sleeping: bool = eqx.field(static=True)
    _unstated_horizon: ClassVar[int] = UNKNOWN

    def __init__(
        self,
        learner: Learner,
        space: int | tuple[int, int] | Space,
        *,
        loss_range: Range | None = None,
        num_rounds: int | None = None,
        num_tasks: int | None = None,
        sleeping: bool = False,
    ) -> None:
        self.learner, self.space = as_learner("learner", learner), as_space(space)
        self.loss_range = as_range("loss_range", (0, 1) if loss_range is None else loss_range)
        self.sleeping = bool(sleeping)
        self.num_rounds = None if num_rounds is None else as_count("num_rounds", num_rounds)
        self.num_tasks = None if num_tasks is None else as_count("num_tasks", num_tasks)
        fitted, problem = fit_to_space(self.learner, self.space), self._problem
        if loss_range is None and not reads_range(fitted, problem):
            self.loss_range = REALS
        else:
            check_unread(fitted, problem)
        self._check_range()

    def _check_range(self) -> None:
        """Traced losses come already rounded, so only the range can show at once what is lost."""
        if not is_traced(self.loss_range) and math.isfinite(self._problem.loss_width):
            check_resolved("the losses in this loss_range", np.array(self.loss_range), steps=8)

    def init(self, key: PRNGKeyArray | int) -> StepperState:
        """The state before the first round. The key is for draws, such as a bandit's."""
        seed, zero = Stream.from_key(as_key(key)).fold(0), jnp.zeros((), jnp.int32)
        regret = RunningRegret(self.space).init(self._problem)
        learner, seen = self._player(seed).init(), (jnp.zeros(()), jnp.zeros(()), jnp.ones(()))
        state = StepperState(learner, seed, zero, zero, regret, zero, *seen)
        if any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(state.learner)):
            # A plain number takes the shape and type that a round gives it, as a scan needs.
            # A learner that cannot play without side information is left as it is.
            with contextlib.suppress(TypeError, ValueError, AttributeError):
                later = jax.eval_shape(
                    lambda s: self.update(s, np.zeros(self.space.loss_shape)), state
                )
                state = state._replace(learner=fit(state.learner, later.learner))
        return _unshared(state._replace(learner=jax.tree.map(_strongly_typed, state.learner)))

    def play(
        self,
        state: StepperState,
        *,
        awake: ArrayLike | None = None,
        hint: ArrayLike | None = None,
        context: PyTree = None,
    ) -> tuple[StepperState, Play]:
        """The state that awaits the losses, and weights `[M]`, a `JointPlay` or a point.

        Args:
            state: from any method here. Playing again before `update` replaces the play.
            awake: booleans in the loss's shape; by default all are awake.
            hint: a guess at the coming loss.
            context: any pytree of side information, such as an input x.
        """
        if awake is not None and not self.sleeping:
            raise ValueError("awake needs sleeping=True")
        state, (awake, hint, context) = self._by_name(
            state, awake=awake, hint=hint, context=context
        )
        if self.sleeping:
            awake = np.ones(self.space.loss_shape) if awake is None else awake
        awake, hint = self._like_loss("awake", awake, bool), self._like_loss("hint", hint, float)
        revealed = Round(index=state.rounds, awake=awake, hint=hint, context=context)
        player = self._player(state.seed)
        move = player.move(state.learner, revealed, index=state.rounds, task=state.tasks)
        is_playable = state.rounds < (self.num_rounds or 2**31 - 1)
        is_playable &= state.tasks < (self.num_tasks or 2**31 - 1)
        is_playable &= True if awake is None else awake.any()
        move = move._replace(fault=faults.first(unless(is_playable, Kind.ROUND), move.fault))
        is_sound = self._raise(faults.first(state.fault, move.fault), state, move)
        return _unshared(state._replace(move=move)), nan_after_fault(move.play, is_sound)

    def update(
        self,
        state: StepperState,
        loss: ArrayLike,
        *,
        incurred: ArrayLike | None = None,
        shown: ArrayLike | None = None,
        label: PyTree = None,
    ) -> StepperState:
        """The state after the round. Without a `play` before it, the learner plays all the same.

        Args:
            state: from `play`.
            loss: `[M]` or `[G, H]`; a sleeping expert's may be NaN. A bandit learner also takes
                one number, the loss of `chosen`; the regret is then unknown, and NaN.
            incurred: as in `Outcome`, where the learner's loss is not linear in its play.
            shown: as in `Outcome`: what the learner sees in place of `loss`, such as a gradient.
            label: as in `Outcome`: any pytree, such as a target y.
        """
        move = state.move or self.play(state)[0].move
        assert move is not None
        state, (loss, shown, label) = self._by_name(state, loss=loss, shown=shown, label=label)
        is_partial = jnp.ndim(jnp.asarray(loss)) == 0 and move.chosen is not None
        loss = jnp.full(self.space.loss_shape, loss) if is_partial else loss
        outcome = Outcome(
            loss=self._like_loss("loss", loss, float),  # type: ignore[arg-type]
            shown=None if shown is None else jnp.asarray(shown, float),
            incurred=None if incurred is None else jnp.asarray(incurred, float).reshape(()),
            label=label,
        )
        awake = move.round.awake
        # Only what the learner sees has to be in its range.
        ranges = self.loss_range if shown is None else REALS, self.loss_range
        fault = faults.first(move.fault, check_outcome(outcome, awake, *ranges))
        fault = faults.first(fault, check_binary(self.learner, outcome, awake, self.loss_range))
        negative, label_fault = self._check_label(label, state.negative)
        fault = faults.first(state.fault, faults.first(fault, label_fault))
        self._raise(fault, state)
        if not is_traced(loss, incurred, awake, state.spread):
            check_rounding(self.space, loss, incurred, awake, state.spread, outcome.loss.dtype)
        player = self._player(state.seed)
        vet_step(player, move.round, outcome)
        step = player.learn(move, outcome, move.round)
        self._check_kept(state.learner, step.state)
        regret = nan_after_fault(
            RunningRegret(self.space).update(state.regret, step), not is_partial
        )
        rounds, learner = state.rounds + 1, jax.tree.map(_strongly_typed, step.state)
        # Sums settle in the rounds that a simulation settles them, so the two round alike.
        learner = select(rounds % BATCH == 0, settle(learner), learner)
        spread = jnp.maximum(state.spread, _spread_of(outcome, awake))
        state = state._replace(learner=learner, rounds=rounds, regret=settle(regret), move=None)
        if is_traced(loss) and not (is_partial or isinstance(self.space, Ball)):
            # It was rounded before it came, so only the run of rounds can show what was lost.
            state = state._replace(margin=state.margin + faults.rounding_margin(outcome, awake))
        return _unshared(state._replace(fault=fault, spread=spread, negative=negative))

    def end_task(self, state: StepperState) -> StepperState:
        """The state for the next task. Within-task learners restart, and a meta learner learns."""
        learner = self._player(state.seed).end_task(settle(state.learner), state.tasks)
        self._check_kept(learner, state.learner)
        regret = RunningRegret(self.space).end_task(state.regret)
        state = state._replace(learner=settle(fit(learner, state.learner)), regret=settle(regret))
        state = state._replace(fault=_settled_fault(state), margin=0 * state.margin)
        return _unshared(state._replace(rounds=0 * state.rounds, tasks=state.tasks + 1, move=None))

    def regret(self, state: StepperState) -> Float[Array, ""]:
        """Cumulative regret so far, the task under way included."""
        return nan_after_fault(
            RunningRegret(self.space).value(state.regret), _settled_fault(state) == 0
        )

    def chosen(self, state: StepperState) -> Bool[Array, "*loss"] | None:
        """After `play`, booleans that mark a bandit learner's arm; otherwise None."""
        return None if state.move is None else state.move.chosen

    @property
    def _problem(self) -> Problem:
        return Problem(
            space=self.space,
            num_rounds=self.num_rounds or self._unstated_horizon,
            num_tasks=self.num_tasks or self._unstated_horizon,
            loss_range=self.loss_range,
            loss_scale=self.loss_range[1] - self.loss_range[0],
            sleeping=self.sleeping,
            oblivious=True,
        )

    def _player(self, seed: Stream) -> Player:
        return Player(fit_to_space(self.learner, self.space), self._problem, seed)

    def _by_name(self, state: StepperState, **given: PyTree) -> tuple[StepperState, list[PyTree]]:
        names, ordered = state.names.match(given, self.space.loss_shape, self.learner)
        # Names are part of the state's structure, which a loop under a trace cannot change.
        state = state if is_traced(state) else state._replace(names=names)
        return state, [*map(ordered.get, given)]

    def _check_label(self, label: PyTree, negative: Array) -> tuple[Array, Code]:
        """Labels of both 0 and -1 are three classes, which the logistic loss would merge."""
        fault = faults.check_label(self.space, label)
        if not faults.has_signs(self.space, label):
            return negative, fault
        label = jnp.asarray(label, float)
        negative = jnp.where(negative == 1, label.min(), negative)
        is_binary = ((label == 1) | (label == negative)).all()
        return negative, faults.first(fault, unless(is_binary, Kind.LABEL))

    def _like_loss(self, name: str, value: ArrayLike | None, dtype: type) -> Array | None:
        array, shape = None if value is None else jnp.asarray(value, dtype), self.space.loss_shape
        if array is not None and array.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(array.shape)}")
        return array

    def _check_kept(self, state: PyTree, later: PyTree) -> None:
        check_kept(f"{author(self.learner, Learner)}'s state", state, later, is_loose=True)

    def _raise(self, fault: Code, state: StepperState, move: Move | None = None) -> Bool[Array, ""]:
        """Whether all is well; outside a trace it is, or this raises."""
        if not is_traced(fault) and (kind := Kind(int(fault))):
            cause = self._cause(kind, int(state.rounds), int(state.tasks))
            message = f"{cause}, in round {state.rounds} of task {state.tasks}"
            if move and not state.fault and kind in (Kind.PLAY, Kind.META_PLAY):
                raise PlayError.of(message, self.space, move.play, move.round.awake, state.learner)
            raise ValueError(message)
        return fault == 0

    def _cause(self, kind: Kind, rounds: int, tasks: int) -> str:
        if kind in (Kind.PLAY, Kind.META_PLAY):
            return play_cause(kind, self.learner, self.space)
        if kind == Kind.NOT_BINARY:
            return binary_cause(self.learner)
        if kind == Kind.ROUNDING:
            return f"an earlier task's losses lay {_TOO_FAR}"
        if kind == Kind.LABEL:
            return LABEL_CAUSE
        if kind == Kind.ROUND and tasks == self.num_tasks:
            return f"all of num_tasks={tasks} tasks have ended"
        if kind == Kind.ROUND and rounds == self.num_rounds:
            return f"this task has had all of num_rounds={rounds} (call end_task)"
        if kind == Kind.ROUND:
            return "no round can be played past num_rounds or num_tasks, or with nobody awake"
        bounds = "" if kind == Kind.INCURRED else f" in the loss_range {list(self.loss_range)}"
        return f"`{kind.name.lower()}` must be finite numbers{bounds}"


def check_rounding(
    space: Space,
    loss: ArrayLike,
    incurred: ArrayLike | None,
    awake: ArrayLike | None,
    spread: ArrayLike,
    dtype: np.dtype,
) -> None:
    """Refuse losses so far from 0 that the cast to `dtype` loses their differences.

    A near tie may be lost, if the `spread` of earlier rounds dwarfs it.
    """
    values = np.asarray(loss, float)
    values = values if awake is None or not values.ndim else values[np.asarray(awake)]
    values = values if incurred is None else np.append(values, incurred)
    if isinstance(space, Ball) or abs(values).max() <= LARGE_LOSS:
        return
    if np.ptp(values - values.astype(dtype)) > 1e-3 * max(float(spread), np.ptp(values)):  # type: ignore[arg-type]
        raise ValueError(f"the losses {values.min():.10g} and {values.max():.10g} lie {_TOO_FAR}")


def _settled_fault(state: StepperState) -> Code:
    """The fault, if the task ended now."""
    return faults.first(state.fault, unless(state.margin >= 0, Kind.ROUNDING))


def _spread_of(outcome: Outcome, awake: Array | None) -> Float[Array, ""]:
    loss, incurred = jax.lax.stop_gradient((outcome.loss, outcome.incurred))
    most, least = loss.max(initial=-math.inf, where=awake), loss.min(initial=math.inf, where=awake)
    if incurred is not None:
        most, least = jnp.maximum(most, incurred), jnp.minimum(least, incurred)
    return most - least


def _unshared(state: StepperState) -> StepperState:
    """Give each leaf a buffer of its own, so that the state can be donated."""
    if is_traced(state):
        return state
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, state)


def _strongly_typed(leaf: ArrayLike) -> Array:
    return (
        leaf
        if isinstance(leaf, jax.Array) and not leaf.weak_type
        else jnp.asarray(leaf, jnp.result_type(leaf))
    )


def as_space(space: object) -> Space:
    if isinstance(space, Space):
        return space
    sizes = np.asarray(space)
    if sizes.shape not in ((), (1,), (2,)) or sizes.dtype.kind not in "iuf":
        raise ValueError(f"space must be a number of experts, a pair (G, H) or a Space: {space!r}")
    return space_of(tuple(np.atleast_1d(sizes).tolist()))
