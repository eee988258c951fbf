"""`transfer_lifelong`, its advisers that carry experience across tasks, and their arbiter.

The advisers compare tasks by their profiles: a task's losses, freed of their offset and units.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxll._core.arguments import argument, as_several
from jaxll._core.checks import Scalar, as_count, as_number
from jaxll._core.learner import Learner, as_learner
from jaxll._core.numerics import softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointSimplex, Play, Simplex
from jaxll._core.sums import Sum
from jaxll.learners._experts.ada_hedge import AdaHedge, AdaHedgeState
from jaxll.learners._experts.panel import Guarded, Panel, Plays, States
from jaxll.learners._experts.wrapping import as_play, probabilities
from jaxll.learners._lifelong.adaptive import adaptive_lifelong
from jaxll.learners._lifelong.algorithm5 import algorithm5

# Following the best estimate would be best. The weights stop just short of that, so that rounding
# cannot flip them.
_DECISIVENESS = 64.0
# Added under the root, whose slope at 0 is infinite: a share of the mean, and a least amount.
_SOFTENING, _LEAST = 0.01, 1e-6


def excess(loss: Float[Array, "*experts"]) -> Float[Array, "*experts"]:
    """Measured from the least, which keeps ties exact."""
    return loss - loss.min()


def roots(profile: Float[Array, " M"]) -> Float[Array, " M"]:
    """The root of each entry's distance from the best, so that likeness rests on good experts."""
    behind = excess(profile)
    return jnp.sqrt(behind + (_SOFTENING * behind.mean() + _LEAST))


def standardised(values: Float[Array, " M"]) -> tuple[Float[Array, " M"], Float[Array, ""]]:
    """Centred, and the factor that gives that length 1."""
    above = excess(values)
    centred = above - above.mean()
    return centred, lax.rsqrt((centred**2).sum() + _LEAST)


class _Progress(NamedTuple):
    """The task under way."""

    total: Sum
    rounds: Int[Array, ""]

    @classmethod
    def start(cls, num_experts: int) -> "_Progress":
        return cls(Sum.zeros(num_experts), jnp.zeros((), jnp.int32))

    def add(self, loss: Float[Array, "*experts"]) -> "_Progress":
        return _Progress(self.total + excess(loss).ravel(), self.rounds + 1)

    @property
    def length(self) -> Float[Array, ""]:
        return self.rounds.astype(float)

    @property
    def profile(self) -> Float[Array, " M"]:
        mean = self.total.value.mean()
        return self.total.value * (1 / jnp.where(mean == 0, 1, mean))

    def advise(
        self, guess: Float[Array, " M"], strength: Scalar, awake: Bool[Array, "*experts"] | None
    ) -> Float[Array, " M"]:
        """Weights on the leaders, if a guess at the profile counts as `strength` rounds."""
        rate = -_DECISIVENESS * lax.rsqrt(self.length + strength)
        logits = (rate * self.length) * self.profile + (rate * strength) * guess
        return softmax(logits, None if awake is None else awake.ravel())


_FLOOR = 1 / 8


class _Trust(NamedTuple):
    """AdaHedge over advisers, with a floor under its gap.

    Without one it has no scale, and would take the rounding error of a tie for a lead.
    """

    ada_hedge: AdaHedgeState
    floor: Float[Array, ""]

    @classmethod
    def start(cls, num_advisers: int, problem: Problem, key: PRNGKeyArray) -> "_Trust":
        state = AdaHedge().init(problem.replace(space=Simplex(num_advisers)), key)
        return cls(state, jnp.zeros(()))

    def mix(self, advice: Sequence[Array]) -> Array:
        _, weights = AdaHedge().play(self.ada_hedge, Round(index=0))
        return jnp.asarray(sum(weights[seat] * one for seat, one in enumerate(advice)))

    def update(self, advice: Sequence[Array], loss: Array) -> "_Trust":
        round, loss = Round(index=0), excess(loss)
        state, weights = AdaHedge().play(self.ada_hedge, round)
        losses = jnp.stack([(one * loss).sum() for one in advice])
        state = AdaHedge().update(
            state, Feedback.from_weights(play=weights, loss=losses, round=round)
        )
        floor = jnp.maximum(self.floor, _FLOOR * losses.max())
        return _Trust(state._replace(gap=state.gap + (floor - self.floor)), floor)


class _ArbiterState(NamedTuple):
    inner: States
    plays: Plays
    trust: _Trust


class Arbiter(Panel):
    """A mixture of learners, weighed by an AdaHedge on their losses that never restarts.

    Each learner is updated on its own plays, and lifelong ones are mixed as distributions over
    pairs (representation, hypothesis). AdaHedge's summed gap is raised by an eighth of the largest
    amount so far by which a learner's loss exceeded its round's least. For J learners and losses in
    [0, 1], the regret to each after T rounds is at most 1/8 more than
    `bounds.ada_hedge_worst_case` for T and J. It needs no loss range.

    Args:
        learners: learners with full feedback, all over experts or all lifelong.

    >>> import jaxll
    >>> from jaxll.learners import Arbiter, FollowTheLeader, Hedge
    >>> played = jaxll.replay(Arbiter([FollowTheLeader(), Hedge(0)]), [[0, 1]] * 100)
    >>> round(float(played.regret[-1]), 1)
    0.9
    """

    learners: Sequence[Learner] = argument(as_several, each=as_learner, kind="learner")
    sensitive_to_ties = True

    @property
    def _members(self) -> tuple[Learner, ...]:
        return tuple(self.learners)

    def _start(
        self, inner: States, plays: Plays, problem: Problem, key: PRNGKeyArray
    ) -> _ArbiterState:
        return _ArbiterState(inner, plays, _Trust.start(len(inner), problem, key))

    def _mix(self, state: _ArbiterState) -> Play:
        return as_play(state.trust.mix([probabilities(play) for play in state.plays]))

    def _reweigh(self, state: _ArbiterState, feedback: Feedback) -> _ArbiterState:
        advice = [probabilities(play) for play in state.plays]
        return state._replace(trust=state.trust.update(advice, feedback.loss))


def _is_time_to_search(rounds: Int[Array, ""]) -> Bool[Array, ""]:
    """After 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, ... rounds. Searches are the main cost."""
    lowest_bit = rounds & -rounds
    return (rounds - 1) // 3 < lowest_bit


class _Memory(NamedTuple):
    roots: Float[Array, "slots M"]
    scales: Float[Array, " slots"]
    lengths: Float[Array, " slots"]  # 0 in an empty slot
    next_slot: Int[Array, ""]

    @classmethod
    def empty(cls, *, num_slots: int, num_experts: int) -> "_Memory":
        blank = jnp.zeros(num_slots)
        return cls(jnp.zeros((num_slots, num_experts)), blank, blank, jnp.zeros((), jnp.int32))

    def store(self, task: _Progress) -> "_Memory":
        def put(rows: Array, row: Array) -> Array:
            return lax.dynamic_update_index_in_dim(rows, row, self.next_slot, 0)

        new = roots(task.profile)
        return _Memory(
            put(self.roots, new),
            put(self.scales, standardised(new)[1]),
            put(self.lengths, task.length),
            (self.next_slot + 1) % len(self.lengths),
        )

    def guess(self, task: _Progress, sharpness: Scalar) -> Float[Array, " M"]:
        """The remembered profiles, averaged by their likeness to this one, up to a constant."""
        centred, scale = standardised(roots(task.profile))
        # Empty slots hold zeros anyway, but a kernel skips the rows that a sum masks.
        is_used = self.lengths > 0
        products = jnp.where(is_used[:, None], self.roots * centred[None], 0).sum(1)
        likeness = products * self.scales * scale
        logits = sharpness * likeness + jnp.log(jnp.maximum(self.lengths, 1))
        weights = softmax(logits, is_used)
        return jnp.where(is_used[:, None], weights[:, None] * self.roots**2, 0).sum(0)


class _RecallState(NamedTuple):
    memory: _Memory
    trust: _Trust
    task: _Progress
    guess: Float[Array, " M"]
    advice: tuple[Array, ...]


def _as_strengths(name: str, values: object) -> tuple[Scalar, ...]:
    return as_several(name, values, as_number, "number", positive=True)


class Recall(Learner):
    """Follows the leader of the task so far, started from the past tasks that resemble it.

    A task's *profile* is the sum over its rounds of each expert's loss minus the round's least,
    divided by the mean of those sums. The last `memory` profiles are kept. After t = 0, 1, 2, 3, 4,
    6, 8, 12, 16, 24, ... rounds of a task with the profile x so far, a kept profile m of a task of
    n rounds gets the weight

        n exp(sharpness * correlation(root(x), root(m))),   root(x) = sqrt(b + mean(b)/100)

    with b = x - min(x), and the guess g becomes their weighted mean. For each strength s, an
    adviser counts g as s rounds of data, and plays in proportion to
    exp(-64 (t x + s g) / sqrt(t + s)). The advisers are mixed as in `Arbiter`, so it learns across
    tasks how far to trust the past.

    It plays over experts, or over all pairs of a representation and a hypothesis, and needs no
    loss range. Like Follow-the-Leader it has no regret bound, so put it in an `Arbiter` or a
    `Guarded`, as `transfer_lifelong` does. The rule is this project's.

    Args:
        memory: the tasks kept. Time and space grow in proportion.
        sharpness: how much the most alike tasks are preferred; 0 averages them all.
        strengths: the numbers of rounds that the past may count for.

    >>> import jaxll
    >>> losses = [[[[0, 1]]] * 2, [[[0, 1]]] * 2]  # the same task twice
    >>> jaxll.replay(jaxll.learners.Recall(), losses).regret.round(3).tolist()
    [0.5, 0.5]
    """

    _: KW_ONLY
    memory: int = argument(as_count, 128, static=True, maximum=2**16)
    sharpness: Scalar = argument(as_number, 12.0)
    strengths: Sequence[Scalar] = argument(_as_strengths, (4.0, 32.0, 256.0))
    spaces = (Simplex, JointSimplex)

    def _no_advice(self, loss_shape: tuple[int, ...]) -> tuple[Array, ...]:
        return (jnp.zeros(loss_shape),) * len(self.strengths)

    def _begin_task(self, memory: _Memory, trust: _Trust, problem: Problem) -> _RecallState:
        count, advice = memory.roots.shape[1], self._no_advice(problem.space.loss_shape)
        return _RecallState(memory, trust, _Progress.start(count), jnp.zeros(count), advice)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _RecallState:
        count = math.prod(problem.space.loss_shape)
        memory = _Memory.empty(num_slots=self.memory, num_experts=count)
        return self._begin_task(memory, _Trust.start(len(self.strengths), problem, key), problem)

    def end_task(self, state: _RecallState, problem: Problem, key: PRNGKeyArray) -> _RecallState:
        return self._begin_task(state.memory.store(state.task), state.trust, problem)

    def play(self, state: _RecallState, round: Round) -> tuple[_RecallState, Play]:
        guess = lax.cond(
            _is_time_to_search(state.task.rounds),
            lambda: state.memory.guess(state.task, self.sharpness),
            lambda: state.guess,
        )
        advice = tuple(
            state.task.advise(guess, strength, round.awake).reshape(state.advice[0].shape)
            for strength in self.strengths
        )
        return state._replace(guess=guess, advice=advice), as_play(state.trust.mix(advice))

    def update(self, state: _RecallState, feedback: Feedback) -> _RecallState:
        return state._replace(
            trust=state.trust.update(state.advice, feedback.loss),
            task=state.task.add(feedback.loss),
            advice=self._no_advice(feedback.loss.shape),
        )


_SPANS = np.array([1, 4, 16, 64, 256])
_SHARPNESS = 12.0


def _direction(profile: Float[Array, " M"]) -> Float[Array, " M"]:
    centred, scale = standardised(roots(profile))
    return centred * scale


class _Averages(NamedTuple):
    """The past profiles' moving average over each span, and how well each has foretold them."""

    profiles: Float[Array, "spans M"]
    lengths: Float[Array, " spans"]
    scores: Float[Array, " spans"]

    def add(self, task: _Progress) -> "_Averages":
        likeness = (jax.vmap(_direction)(self.profiles) * _direction(task.profile)[None]).sum(1)
        lengths = jnp.asarray(1 - 1 / _SPANS, float) * self.lengths + task.length
        step = task.length / jnp.maximum(lengths, 1)
        profiles = self.profiles + step[:, None] * (task.profile[None] - self.profiles)
        # Measured from the best, the scores that matter stay small, and so exact.
        scores = self.scores + (likeness - likeness.max())
        return _Averages(profiles, lengths, scores - scores.max())

    @property
    def guess(self) -> Float[Array, " M"]:
        return (softmax(_SHARPNESS * self.scores)[:, None] * self.profiles).sum(0)


class _RecentState(NamedTuple):
    averages: _Averages
    task: _Progress
    guess: Float[Array, "*experts"]


class Recent(Learner):
    """Follows the leader of the task so far, started from a moving average of the past tasks.

    It suits tasks that drift, or hardly change. For each span w in 1, 4, 16, 64 and 256 it
    averages the past profiles (see `Recall`), with the weight n (1 - 1/w)^j on a task of n rounds
    that j others have followed. A span's score sums, over the tasks so far, the correlation of the
    task's root profile with that of the average before it. The guess g mixes the averages in
    proportion to exp(12 score). After t rounds of a task with the profile x so far, it plays in
    proportion to exp(-64 (t x + s g) / sqrt(t + s)).

    It plays where `Recall` does, and has no regret bound either. The rule is this project's.

    Args:
        strength: s, the number of rounds that the past counts for.

    >>> import jaxll
    >>> losses = [[[[0, 1]]] * 2, [[[0, 1]]] * 2]  # the same task twice
    >>> jaxll.replay(jaxll.learners.Recent(), losses).regret.round(3).tolist()
    [0.5, 0.5]
    """

    _: KW_ONLY
    strength: Scalar = argument(as_number, 96.0, positive=True)
    spaces = (Simplex, JointSimplex)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _RecentState:
        guess, blank = jnp.zeros(problem.space.loss_shape), jnp.zeros(len(_SPANS))
        averages = _Averages(jnp.zeros((len(_SPANS), guess.size)), blank, blank)
        return _RecentState(averages, _Progress.start(guess.size), guess)

    def end_task(self, state: _RecentState, problem: Problem, key: PRNGKeyArray) -> _RecentState:
        averages = state.averages.add(state.task)
        guess = averages.guess.reshape(state.guess.shape)
        return _RecentState(averages, _Progress.start(guess.size), guess)

    def play(self, state: _RecentState, round: Round) -> tuple[_RecentState, Play]:
        weights = state.task.advise(state.guess.ravel(), self.strength, round.awake)
        return state, as_play(weights.reshape(state.guess.shape))

    def update(self, state: _RecentState, feedback: Feedback) -> _RecentState:
        return state._replace(task=state.task.add(feedback.loss))


def transfer_lifelong() -> Guarded:
    """The lifelong learner that this project recommends. It needs no tuning.

        Guarded(Arbiter([Recall(), Recent(), adaptive_lifelong()]), algorithm5())

    The first adviser starts each task from the past tasks that resemble it, the second from the
    latest ones, and the third learns hypotheses afresh. On every sequence its total loss is at
    most Algorithm 5's plus 4 widths of the loss range, which must be finite, so the thesis's
    bounds on the total regret hold for it (`bounds.guarded`). Its memory does not grow with the
    number of tasks. The learner is this project's, and is measured in docs/lifelong.md.

    >>> import jaxll
    >>> jaxll.learners.transfer_lifelong().budget
    4.0
    """
    return Guarded(Arbiter([Recall(), Recent(), adaptive_lifelong()]), algorithm5())
