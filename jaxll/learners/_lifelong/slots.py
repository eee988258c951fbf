"""Lifelong learners that run only a few of the within-task learners on each task.

Those that run fill a fixed number of slots, so that shapes never change.
"""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.arguments import argument
from jaxll._core.checks import as_choice, as_count, nan_unless
from jaxll._core.copies import for_each_copy
from jaxll._core.learner import Learner, as_learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.sampling import drawable
from jaxll._core.spaces import JointPlay, JointSimplex
from jaxll._core.sums import Sum
from jaxll.learners._bandit.adversarial import Exp3
from jaxll.learners._experts.wrapping import check_restarts, forwarded, nth_key
from jaxll.learners._lifelong.lifelong import (
    Lifelong,
    MetaLevel,
    MetaState,
    WithinState,
    meta_problem,
    play_copies,
    start_copies,
    within_feedback,
    within_problem,
    within_round,
)
from jaxll.learners._lifelong.presets import or_decreasing_hedge


def draw_slots(weights: Array, uniform: Array, count: int) -> Array:
    """Systematic sampling: g fills `count * weights[g]` slots on average, rounded up or down."""
    weights = drawable(weights)
    cumulative = jnp.cumsum(weights)
    points = (jnp.arange(count, dtype=float) + uniform) / count * cumulative[-1]
    # Rounding must not carry a point past the last representation that has any weight.
    last = jnp.where(weights > 0, jnp.arange(len(weights)), 0).max()
    return jnp.minimum((cumulative[None] <= points[:, None]).sum(-1), last).astype(jnp.int32)


def _unless_invalid(weights: Array, played: Array) -> Array:
    """`played`, or NaN if the weights behind it are no distribution, which a draw would hide."""

    return nan_unless((weights >= 0).all() & (abs(weights.sum() - 1) < 1e-3), played)


def _joint_play(meta: Array, slots: Array, rows: Float[Array, "slots H"]) -> JointPlay:
    """Each slot's row at its representation, and uniform weights elsewhere."""
    within = jnp.full((len(meta), rows.shape[-1]), 1 / rows.shape[-1])
    for slot, row in zip(slots, rows, strict=True):
        within = jnp.where(jnp.arange(len(meta))[:, None] == slot, row, within)
    return JointPlay(meta, within)


class _Slotted(Learner):
    """Two levels, with the slots filled before each task."""

    meta: Learner = argument(as_learner)
    within: Learner = argument(as_learner)
    spaces = (JointSimplex,)
    supports_sleeping = False

    def _check_restarts(self, problem: Problem) -> None:
        """A slot changes its representation between tasks, so its learner must keep nothing."""
        if problem.space.loss_shape[0] > 1:
            reason = f"{type(self).__name__} skips it on some tasks; use learners.Lifelong"
            check_restarts(self.within, within_problem(problem), reason)


class _BanditState(NamedTuple):
    meta: PyTree
    meta_round: Round
    meta_weights: Float[Array, " G"]
    slot: Int32[Array, "1"]  # the representation drawn
    within: PyTree
    weights: Float[Array, " H"]  # the within-task play of the round under way
    loss: Sum
    length: Int32[Array, ""]


def _bandit_problem(problem: Problem) -> Problem:
    return meta_problem(problem, "task").replace(feedback="bandit")


class BanditLifelong(_Slotted):
    """A bandit over representations, which runs one within-task learner on each task.

    The meta learner's weights give one draw for each task. Only that representation's learner
    runs, and the meta learner is told only its mean online loss. With Exp3, the expected regret
    against an oblivious environment is at most 2 n sqrt(K G ln G) plus K times the within-task
    bound (`bounds.bandit_meta`, derived in this project). With a bandit learner at both levels it
    needs only the loss of one drawn (representation, hypothesis) in each round.

    The meta weights of its plays mark the draw. The representations that do not run show uniform
    weights, which count for nothing.

    Args:
        meta: a learner with bandit feedback, such as `Exp3()`.
        within: any learner over experts, with full or bandit feedback. Among several
            representations, its `end_task` must keep nothing.
    """

    meta_update = "task"
    feedback = forwarded("feedback", "within")
    randomized = True

    def __check_init__(self) -> None:
        if self.meta.feedback != "bandit":
            raise ValueError(
                f"BanditLifelong gives bandit feedback, but meta is {type(self.meta).__name__}, "
                f"which needs {self.meta.feedback} feedback; wrap it in learners.ImportanceWeighted"
            )

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.meta.check(_bandit_problem(problem))
        self.within.check(within_problem(problem))
        self._check_restarts(problem)

    def _begin(
        self, problem: Problem, meta: PyTree, within: PyTree, task: Array, key: PRNGKeyArray
    ) -> _BanditState:
        round = Round.from_key(key).fork(0).replace(index=task)
        meta, weights = self.meta.play(meta, round)
        slot = draw_slots(weights, Round.from_key(key).fork(1).uniform(), 1)
        blank, length = jnp.zeros(problem.space.loss_shape[1]), jnp.zeros((), jnp.int32)
        return _BanditState(meta, round, weights, slot, within, blank, Sum.zeros(), length)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _BanditState:
        meta = self.meta.init(_bandit_problem(problem), nth_key(key, 0))
        within = self.within.init(within_problem(problem), nth_key(key, 1))
        return self._begin(problem, meta, within, jnp.zeros((), jnp.int32), key)

    def play(self, state: _BanditState, round: Round) -> tuple[_BanditState, JointPlay]:
        within, weights = self.within.play(state.within, within_round(round, state.slot[0]))
        is_drawn = jnp.arange(len(state.meta_weights)) == state.slot
        meta = _unless_invalid(state.meta_weights, is_drawn.astype(float))
        play = _joint_play(meta, state.slot, weights[None])
        return state._replace(within=within, weights=weights), play

    def update(self, state: _BanditState, feedback: Feedback) -> _BanditState:
        own = within_feedback(feedback, state.slot[0], state.weights)
        within = self.within.update(state.within, own)
        loss, length = state.loss + own.incurred, state.length + 1
        return state._replace(within=within, loss=loss, length=length)

    def end_task(self, state: _BanditState, problem: Problem, key: PRNGKeyArray) -> _BanditState:
        # Bandits count losses from the low end, so there the rounds that a task lacks cost nothing.
        low = jnp.where(jnp.isinf(problem.loss_range[0]), 0, problem.loss_range[0])
        missing = (problem.num_rounds - state.length).astype(float)
        loss = (state.loss.value + missing * low) / problem.num_rounds
        chosen = jnp.arange(len(state.meta_weights)) == state.slot
        feedback = Feedback(
            loss=jnp.where(chosen, loss, 0),
            incurred=loss,
            chosen=chosen,
            play=state.meta_weights,
            round=state.meta_round,
        )
        within = self.within.end_task(state.within, within_problem(problem), nth_key(key, 1))
        meta = self.meta.update(state.meta, feedback)
        return self._begin(problem, meta, within, state.meta_round.index + 1, key)


def bandit_meta(within: Learner | None = None) -> BanditLifelong:
    """Exp3 over representations, with one draw and one within-task learner for each task.

    This project's stand-in for the bandit learners of Wu, Wang and Lu (2019), whose rules were not
    checked. For their setting, in which only one loss is seen in each round, pass `within=Exp3()`.

    Args:
        within: the within-task learner; Decreasing Hedge by default.
    """
    return BanditLifelong(Exp3(), or_decreasing_hedge(within))


class _SkipState(NamedTuple):
    meta: MetaState
    sums: WithinState
    slots: Int32[Array, " slots"]
    weights: Float[Array, " G"]  # the meta weights that are played, 0 outside the slots
    copies: PyTree
    rows: Float[Array, "slots H"]  # the within-task plays of the round under way


class SkippingLifelong(_Slotted):
    """`Lifelong` with ERM feedback that runs only `num_active` within-task learners on each task.

    The ERM's risk needs only sums of losses, so the meta learner still hears of every
    representation, its weights P are exactly those of `Lifelong(meta, within)`, and a skipped
    representation returns when its weight does. The scheme is this project's.

    Args:
        meta: any learner over experts with full feedback.
        within: likewise. Among several representations, its `end_task` must keep nothing.
        num_active: the number of slots, at most G.
        select: how the slots are filled before each task. `"drawn"` samples them systematically
            from P and weights them equally, so a representation with P >= 1/num_active always
            runs. The play is P on average, so the expected regret to each representation is that
            of `Lifelong`, but the environment must be oblivious. `"heaviest"` takes the largest
            weights, the lowest index first among ties, and rescales them to sum to 1. It draws
            nothing, and pays at most n times the skipped weight extra on each task.

    >>> import jaxll
    >>> from jaxll.learners import DecreasingHedge, SkippingLifelong, Squint
    >>> learner = SkippingLifelong(DecreasingHedge(), Squint(), num_active=1, select="heaviest")
    >>> jaxll.replay(learner, [[[[1, 1], [0, 1]]]] * 2).meta_weights.tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    _: KW_ONLY
    num_active: int = argument(as_count, 1, static=True, maximum=256)  # each slot is unrolled
    select: str = argument(as_choice, "drawn", static=True, choices=("drawn", "heaviest"))
    meta_update = "task"

    @property
    def randomized(self) -> bool:
        return self.select == "drawn" or self.meta.randomized or self.within.randomized

    def check(self, problem: Problem) -> None:
        super().check(problem)
        Lifelong(self.meta, self.within).check(problem)
        as_count("num_active", self.num_active, maximum=problem.space.loss_shape[0])
        self._check_restarts(problem)

    @property
    def _meta_level(self) -> MetaLevel:
        return MetaLevel(self.meta, "erm", "task")

    def _begin(
        self, meta: MetaState, copies: PyTree, problem: Problem, key: PRNGKeyArray
    ) -> _SkipState:
        """Fill the slots. `copies` are their learners after the last task, or None at the start."""

        assert meta.weights is not None
        representations = jnp.arange(len(meta.weights))
        if self.select == "drawn":
            slots = draw_slots(meta.weights, Round.from_key(key).fork(1).uniform(), self.num_active)
            weights = (representations[None] == slots[:, None]).mean(0, dtype=float)
        else:
            slots = jax.lax.top_k(meta.weights, self.num_active)[1]
            weights = normalise(jnp.where(jnp.isin(representations, slots), meta.weights, 0))
        copies = start_copies(self.within, copies, problem, key, slots)
        rows = jnp.zeros((self.num_active, problem.space.loss_shape[1]))
        sums = WithinState.start(None, problem, ("erm",))
        return _SkipState(meta, sums, slots, _unless_invalid(meta.weights, weights), copies, rows)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _SkipState:
        return self._begin(self._meta_level.init(problem, key), None, problem, key)

    def play(self, state: _SkipState, round: Round) -> tuple[_SkipState, JointPlay]:
        copies, rows = play_copies(self.within, state.copies, round, state.slots)
        play = _joint_play(state.weights, state.slots, rows)
        return state._replace(copies=copies, rows=rows), play

    def update(self, state: _SkipState, feedback: Feedback) -> _SkipState:
        def update_one(copy: PyTree, representation: Array, play: Array) -> PyTree:
            return self.within.update(copy, within_feedback(feedback, representation, play))

        copies = for_each_copy(update_one, state.copies, state.slots, state.rows)
        return state._replace(copies=copies, sums=state.sums.add(feedback))

    def end_task(self, state: _SkipState, problem: Problem, key: PRNGKeyArray) -> _SkipState:
        meta = self._meta_level.after_task(state.meta, state.sums.task_losses(problem))
        return self._begin(meta, state.copies, problem, key)
