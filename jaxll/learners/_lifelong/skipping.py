"""Running only a few of the within-task learners on each task."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, PRNGKeyArray, PyTree

from jaxll._core.checks import as_choice, as_count
from jaxll._core.copies import for_each_copy
from jaxll._core.learner import Learner, as_learner
from jaxll._core.numerics import normalise
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex
from jaxll.learners._experts.wrapping import full_feedback
from jaxll.learners._lifelong.levels import (
    MetaLevel,
    MetaState,
    WithinLevel,
    WithinState,
    split_key,
    within_problem,
    within_round,
)
from jaxll.learners._lifelong.lifelong import Lifelong
from jaxll.learners._lifelong.slots import check_restarts, draw_slots, place, row_of, unless_invalid

_MAX_ACTIVE = 256  # each slot is unrolled in the compiled program


class _Idle(Learner):
    """Stands where no learner runs, so that a `WithinLevel` only sums the losses."""

    def init(self, problem: Problem, key: PRNGKeyArray) -> None:
        return None

    def play(self, state: None, round: Round) -> tuple[None, None]:
        return None, None

    def update(self, state: None, feedback: Feedback) -> None:
        return None


class _State(NamedTuple):
    meta: MetaState
    sums: WithinState
    slots: Int32[Array, " slots"]
    weights: Float[Array, " G"]  # the meta weights that are played, 0 outside the slots
    copies: PyTree
    rows: Float[Array, "slots H"]  # the within-task plays of the round under way


class SkippingLifelong(Learner):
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

    meta: Learner
    within: Learner
    num_active: int = eqx.field(static=True)
    select: str = eqx.field(static=True)
    spaces = (JointSimplex,)
    meta_update = "task"
    supports_sleeping = False

    def __init__(
        self, meta: Learner, within: Learner, *, num_active: int = 1, select: str = "drawn"
    ) -> None:
        self.meta, self.within = as_learner("meta", meta), as_learner("within", within)
        self.num_active = as_count("num_active", num_active, maximum=_MAX_ACTIVE)
        self.select = as_choice("select", select, ("drawn", "heaviest"))

    @property
    def randomized(self) -> bool:
        return self.select == "drawn" or self.meta.randomized or self.within.randomized

    def check(self, problem: Problem) -> None:
        super().check(problem)
        Lifelong(self.meta, self.within).check(problem)
        as_count("num_active", self.num_active, maximum=problem.space.loss_shape[0])
        check_restarts(self, self.within, problem)

    def _levels(self) -> tuple[MetaLevel, WithinLevel]:
        return MetaLevel(self.meta, "erm", "task"), WithinLevel(_Idle(), ("erm",))

    def _begin(
        self, meta: MetaState, copies: PyTree, problem: Problem, key: PRNGKeyArray
    ) -> _State:
        """Fill the slots. `copies` are their learners after the last task, or None at the start."""
        assert meta.weights is not None
        representations = jnp.arange(len(meta.weights))
        if self.select == "drawn":
            uniform = Round.from_key(key).fork(1).uniform()
            slots = draw_slots(meta.weights, uniform, self.num_active)
            weights = (representations[None] == slots[:, None]).mean(0, dtype=float)
        else:
            slots = jax.lax.top_k(meta.weights, self.num_active)[1]
            weights = normalise(jnp.where(jnp.isin(representations, slots), meta.weights, 0))
        keys = split_key(key, len(representations))[slots]
        inner = within_problem(problem)
        if copies is None:
            copies = for_each_copy(lambda key: self.within.init(inner, key), keys)
        else:
            copies = for_each_copy(
                lambda copy, key: self.within.end_task(copy, inner, key), copies, keys
            )
        weights = unless_invalid(meta.weights, weights)
        rows = jnp.zeros((self.num_active, problem.space.loss_shape[1]))
        return _State(meta, self._levels()[1].init(problem, key), slots, weights, copies, rows)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._begin(self._levels()[0].init(problem, key), None, problem, key)

    def play(self, state: _State, round: Round) -> tuple[_State, JointPlay]:
        def play_one(copy: PyTree, representation: Array) -> tuple[PyTree, Array]:
            return self.within.play(copy, within_round(round, representation))

        copies, rows = for_each_copy(play_one, state.copies, state.slots)
        play = JointPlay(state.weights, place(rows, state.slots, len(state.weights)))
        return state._replace(copies=copies, rows=rows), play

    def update(self, state: _State, feedback: Feedback) -> _State:
        def update_one(copy: PyTree, representation: Array, play: Array, loss: Array) -> PyTree:
            round = within_round(feedback.round, representation)
            return self.within.update(copy, full_feedback(play, loss, round, feedback.label))

        losses = jnp.stack([row_of(feedback.loss, slot) for slot in state.slots])
        copies = for_each_copy(update_one, state.copies, state.slots, state.rows, losses)
        return state._replace(copies=copies, sums=self._levels()[1].update(state.sums, feedback))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        meta, sums = self._levels()
        meta_state = meta.after_task(state.meta, sums.task_losses(state.sums, problem))
        return self._begin(meta_state, state.copies, problem, key)
