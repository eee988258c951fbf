"""The game's round as pure functions, for losses that come from the caller."""

import contextlib
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.blame import UntraceableError
from jaxll._core.checks import REALS, Range, as_count, as_range, is_traced
from jaxll._core.environment import like_loss
from jaxll._core.labelled import Names
from jaxll._core.learner import Learner, as_learner
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import Ball, Play, Space, space_of
from jaxll._core.streams import BATCH, Stream, as_key
from jaxll._core.sums import select, settle
from jaxll._game import faults
from jaxll._game.faults import Code, Kind, cause_of, first, first_failed, nan_after_fault
from jaxll._game.horizons import UNKNOWN, check_unread, reads_range
from jaxll._game.player import Move, Player
from jaxll._game.shapes import fit
from jaxll._game.vetting import vet_learner
from jaxll.envs._offset import check_resolved
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.metrics._regret import Running, RunningRegret

_SOURCE = "caller"  # of the losses, in messages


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
        later = learner
        if any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(learner)):
            # A plain number takes the shape and type that a round gives it, as a scan needs.
            # A learner that cannot play without side information is left as it is.
            with contextlib.suppress(TypeError, ValueError, AttributeError):
                zeros = np.zeros(self.space.loss_shape)
                later = jax.eval_shape(lambda state: self.update(state, zeros).learner, state)
        return _unshared(state._replace(learner=fit(learner, later)))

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
        state, given = self._by_name(state, awake=awake, hint=hint, context=context)
        if self.sleeping:
            given.setdefault("awake", np.ones(self.space.loss_shape))
        revealed = Round(index=state.rounds, context=given.pop("context", None))
        revealed = revealed.replace(**like_loss(_SOURCE, self.space, **given))
        player = self._player(state.seed)
        move = player.move(state.learner, revealed, index=state.rounds, task=state.tasks)
        checks = {
            Kind.NO_TASK_LEFT: state.tasks < (self.num_tasks or 2**31 - 1),
            Kind.NO_ROUND_LEFT: state.rounds < (self.num_rounds or 2**31 - 1),
            Kind.NOBODY_AWAKE: revealed.awake is None or revealed.awake.any(),
        }
        move = move._replace(fault=first(first_failed(checks), move.fault))
        self._raise(fault := first(state.fault, move.fault), state, move)
        return _unshared(state._replace(move=move)), nan_after_fault(move.play, fault == 0)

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
        move: PyTree = state.move or self.play(state)[0].move
        state, given = self._by_name(state, loss=loss, shown=shown, label=label)
        player, loss, awake = self._player(state.seed), given.get("loss", []), move.round.awake
        if is_partial := move.chosen is not None and jnp.asarray(loss).ndim == 0:
            loss = jnp.full(self.space.loss_shape, loss)
        if incurred is not None and jnp.asarray(incurred).size != 1:
            raise ValueError("incurred must have shape [], as one number")
        outcome = Outcome(
            **like_loss(_SOURCE, self.space, loss=loss),
            shown=None if shown is None else jnp.asarray(given["shown"], float),
            incurred=None if incurred is None else jnp.asarray(incurred, float).reshape(()),
            label=given.get("label"),
        )
        state = self._checked(state._replace(fault=first(state.fault, move.fault)), outcome, awake)
        if not is_traced(loss, incurred, awake, state.spread):
            check_rounding(self.space, loss, incurred, awake, state.spread, outcome.loss.dtype)
        elif is_traced(loss) and not (is_partial or isinstance(self.space, Ball)):
            # It was rounded before it came, so only the run of rounds can show what was lost.
            state = state._replace(margin=state.margin + faults.rounding_margin(outcome, awake))
        # A user's learner is checked whenever the round is traced, and else in the first round,
        # where code that could not be compiled is no fault.
        if (is_compiled := is_traced(state.rounds)) or state.rounds == state.tasks == 0:
            with contextlib.suppress(() if is_compiled else UntraceableError):  # type: ignore[arg-type]
                vet_learner(player.learner, player.problem, move.round, outcome)
        step = player.learn(state.learner, move, outcome, move.round)
        regret = RunningRegret(self.space).update(state.regret, step)
        regret = settle(nan_after_fault(regret, not is_partial))
        rounds, learner = state.rounds + 1, fit(step.state, step.state)
        # Sums settle in the rounds that a simulation settles them, so the two round alike.
        learner = select(rounds % BATCH == 0, settle(learner), learner)
        *_, low, high = faults.counted_losses(outcome, awake)
        state = state._replace(spread=jnp.maximum(state.spread, high - low), move=None)
        return _unshared(state._replace(learner=learner, rounds=rounds, regret=regret))

    def end_task(self, state: StepperState) -> StepperState:
        """The state for the next task. Within-task learners restart, and a meta learner learns."""
        learner = self._player(state.seed).end_task(settle(state.learner), state.tasks)
        regret = settle(RunningRegret(self.space).end_task(state.regret))
        state = state._replace(fault=_settled_fault(state), margin=0 * state.margin, move=None)
        state = state._replace(rounds=0 * state.rounds, tasks=state.tasks + 1)
        return _unshared(state._replace(learner=learner, regret=regret))

    def regret(self, state: StepperState) -> Float[Array, ""]:
        """Cumulative regret so far, the task under way included."""
        regret = RunningRegret(self.space).value(state.regret)
        return nan_after_fault(regret, _settled_fault(state) == 0)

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

    def _by_name(self, state: StepperState, **given: PyTree) -> tuple[StepperState, PyTree]:
        names, ordered = state.names.match(given, self.space.loss_shape, self.learner)
        # Names are part of the state's structure, which a loop under a trace cannot change.
        return state if is_traced(state) else state._replace(names=names), ordered

    def _checked(self, state: StepperState, outcome: Outcome, awake: Array | None) -> StepperState:
        """Note the outcome's fault in the state, or raise it."""
        # Only what the learner sees has to be in its range.
        bounds, negative = self.loss_range if outcome.shown is None else REALS, state.negative
        fault = faults.check_outcome(self.learner, self._problem, outcome, awake, bounds)
        if faults.has_signs(self.space, outcome.label):
            # Labels of both 0 and -1 are three classes, which the logistic loss would merge.
            label = jnp.asarray(outcome.label, float)
            negative = jnp.where(negative == 1, label.min(), negative)
            fault = first(fault, first_failed({Kind.LABEL: (label == 1) | (label == negative)}))
        self._raise(fault := first(state.fault, fault), state)
        return state._replace(fault=fault, negative=negative)

    def _raise(self, fault: Code, state: StepperState, move: PyTree = None) -> None:
        """Raise a fault, unless it is traced."""
        if not is_traced(fault) and (kind := Kind(int(fault))):
            cause = cause_of(kind, self.learner, self.space, _SOURCE, loss_range=self.loss_range)
            is_new = move and not state.fault
            seen = faults.BadPlay(move.play, move.round.awake, state.learner) if is_new else None
            message = f"{cause}, in round {state.rounds} of task {state.tasks}"
            raise faults.error_for(kind, message, self.space, seen)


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
    values = (
        values if awake is None or values.shape != np.shape(awake) else values[np.asarray(awake)]
    )
    values = values if incurred is None else np.append(values, incurred)
    if isinstance(space, Ball) or abs(values).max() <= faults.LARGE_LOSS:
        return
    if np.ptp(values - values.astype(dtype)) > 1e-3 * max(float(spread), np.ptp(values)):  # type: ignore[arg-type]
        raise ValueError(
            f"the losses {values.min():.10g} and {values.max():.10g} lie so far from 0 that "
            "rounding loses their differences; subtract a constant from them and from loss_range, "
            "or enable JAX's x64 mode"
        )


def _settled_fault(state: StepperState) -> Code:
    """Return the fault that the task would have if it ended now."""
    return first(state.fault, first_failed({Kind.ROUNDING: state.margin >= 0}))


def _unshared(state: StepperState) -> StepperState:
    """Give each leaf a buffer of its own, so that the state can be donated."""
    if is_traced(state):
        return state
    return jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, state)


def as_space(space: object) -> Space:
    if isinstance(space, Space):
        return space
    sizes = np.asarray(space)
    if sizes.shape not in ((), (1,), (2,)) or sizes.dtype.kind not in "iuf":
        raise ValueError(f"space must be a number of experts, a pair (G, H) or a Space: {space!r}")
    return space_of(tuple(np.atleast_1d(sizes).tolist()))
