"""Starting each task from the past tasks that resemble it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxll._core.checks import Scalar, as_count, as_number
from jaxll._core.learner import Learner
from jaxll._core.numerics import softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointSimplex, Simplex
from jaxll.learners._transfer.arbiter import Trust
from jaxll.learners._transfer.pairs import as_play
from jaxll.learners._transfer.profiles import Progress, roots, standardised

_LARGEST_MEMORY = 2**16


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

    def store(self, task: Progress) -> "_Memory":
        def put(rows: Array, row: Array) -> Array:
            return lax.dynamic_update_index_in_dim(rows, row, self.next_slot, 0)

        new = roots(task.profile)
        return _Memory(
            put(self.roots, new),
            put(self.scales, standardised(new)[1]),
            put(self.lengths, task.length),
            (self.next_slot + 1) % len(self.lengths),
        )

    def guess(self, task: Progress, sharpness: Scalar) -> Float[Array, " M"]:
        """The remembered profiles, averaged by their likeness to this one, up to a constant."""
        centred, scale = standardised(roots(task.profile))
        # Empty slots hold zeros anyway, but a kernel skips the rows that a sum masks.
        is_used = self.lengths > 0
        products = jnp.where(is_used[:, None], self.roots * centred[None], 0).sum(1)
        logits = sharpness * (products * self.scales * scale) + jnp.log(
            jnp.maximum(self.lengths, 1)
        )
        weights = softmax(logits, is_used)
        return jnp.where(is_used[:, None], weights[:, None] * self.roots**2, 0).sum(0)


class _State(NamedTuple):
    memory: _Memory
    trust: Trust
    task: Progress
    guess: Float[Array, " M"]
    advice: tuple[Array, ...]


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

    memory: int = eqx.field(static=True)
    sharpness: float
    strengths: tuple[float, ...]
    spaces = (Simplex, JointSimplex)

    def __init__(
        self,
        *,
        memory: int = 128,
        sharpness: Scalar = 12.0,
        strengths: Sequence[Scalar] = (4.0, 32.0, 256.0),
    ) -> None:
        self.memory = as_count("memory", memory, maximum=_LARGEST_MEMORY)
        self.sharpness = as_number("sharpness", sharpness)
        if not isinstance(strengths, list | tuple) or not strengths:
            raise ValueError(f"strengths must be a list of at least one number, got {strengths!r}")
        self.strengths = tuple(
            as_number(f"strengths[{i}]", one, positive=True) for i, one in enumerate(strengths)
        )

    def _no_advice(self, loss_shape: tuple[int, ...]) -> tuple[Array, ...]:
        return (jnp.zeros(loss_shape),) * len(self.strengths)

    def _begin_task(self, memory: _Memory, trust: Trust, problem: Problem) -> _State:
        count, advice = memory.roots.shape[1], self._no_advice(problem.space.loss_shape)
        return _State(memory, trust, Progress.start(count), jnp.zeros(count), advice)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        count = math.prod(problem.space.loss_shape)
        memory = _Memory.empty(num_slots=self.memory, num_experts=count)
        return self._begin_task(memory, Trust.start(len(self.strengths), problem, key), problem)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._begin_task(state.memory.store(state.task), state.trust, problem)

    def play(self, state: _State, round: Round) -> tuple[_State, Any]:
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

    def update(self, state: _State, feedback: Feedback) -> _State:
        return state._replace(
            trust=state.trust.update(state.advice, feedback.loss),
            task=state.task.add(feedback.loss),
            advice=self._no_advice(feedback.loss.shape),
        )
