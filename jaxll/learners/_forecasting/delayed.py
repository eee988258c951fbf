"""A learner whose feedback comes late, or in blocks."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxll._core.checks import as_count
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import Play, Predictions, Space
from jaxll._core.sums import Sum
from jaxll.learners._experts.wrapping import Wrapper
from jaxll.learners._forecasting.scorer import among_awake, feedback_for

MAX_WAITING = 100_000
MAX_BYTES = 10**9  # of the ring, for one seed


class _Kept(eqx.Module):
    """A `Sum` in the ring. The engine would settle every slot of a real one, every few rounds."""

    _settled: Array
    _recent: Array


def _recast(tree: PyTree, old: type[Sum | _Kept], new: type[Sum | _Kept]) -> PyTree:
    def recast(node: PyTree) -> PyTree:
        return new(node._settled, node._recent) if isinstance(node, old) else node

    return jax.tree.map(recast, tree, is_leaf=lambda node: isinstance(node, old))


class _State(eqx.Module):
    latest: PyTree  # the learner's state after every round so far
    waiting: PyTree  # a ring of the states from which this block and the next ones play
    space: Space = eqx.field(static=True)


class Delayed(Wrapper):
    """Round t plays what `learner` alone would have played in round t // block * block - delay.

    Rounds count from 0, and from 0 again in each task; before round 0 it plays as in round 0. The
    learner is told how its own plays would have done, so it learns as it would alone, only late.
    The experts awake, the hint and the context are those of round t itself.

    A bandit learner plays from what it had learnt by that earlier round. It learns from the arms
    that were really drawn, and must take their probabilities from `feedback.play`.

    Args:
        learner: any learner but one that predicts a single number.
        delay: how many of the rounds before a block have no feedback yet when it starts. A
            forecast made h steps ahead has a delay of h - 1. A state is kept for each block that
            waits: at most 100,000 of them, and 1 GB.
        block: how many rounds are played at once, such as the 24 hours of the next day.

    >>> import jaxll
    >>> from jaxll.learners import Delayed, FollowTheLeader
    >>> jaxll.replay(Delayed(FollowTheLeader(), block=2), [[0, 1]] * 4).weights[:, 0].tolist()
    [0.5, 0.5, 1.0, 1.0]
    """

    delay: int = eqx.field(static=True)
    block: int = eqx.field(static=True)

    def __init__(self, learner: Learner, *, delay: int = 0, block: int = 1) -> None:
        super().__init__(learner)
        self.block = as_count("block", block, maximum=10**9)
        self.delay = as_count("delay", delay, minimum=0, maximum=min(MAX_WAITING * block, 10**9))

    def check(self, problem: Problem) -> None:
        self.learner.check(problem)
        if isinstance(problem.space, Predictions) and not problem.space.play_shape:
            raise ValueError("Delayed cannot tell the slope at a prediction that was not made")
        state = jax.eval_shape(lambda: self.learner.init(problem, jax.random.key(0)))
        size = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
        if size * self._slots > MAX_BYTES:
            raise ValueError(
                f"a delay of {self.delay} keeps {self._slots} states, which take "
                f"{size * self._slots / 1e9:.3g} GB for each seed, and the limit is "
                f"{MAX_BYTES / 1e9:g} GB; shorten the delay or lengthen the block"
            )

    @property
    def _slots(self) -> int:
        return -(-self.delay // self.block) + 1

    def _start(self, state: PyTree, problem: Problem) -> _State:
        waiting = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._slots, *jnp.shape(x))), state)
        return _State(state, _recast(waiting, Sum, _Kept), problem.space)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._start(self.learner.init(problem, key), problem)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        return self._start(self.learner.end_task(state.latest, problem, key), problem)

    def play(self, state: _State, round: Round) -> tuple[_State, Play]:
        number = round.index // self.block
        earlier = jax.tree.map(lambda ring: ring[number % self._slots], state.waiting)
        index = jnp.maximum(number * self.block - self.delay, 0)
        late = round.replace(index=index)
        if self.feedback == "bandit":
            # Each round of a block draws afresh, or Thompson sampling would keep to one arm.
            late = late.replace(_skipped=round._place - index)
        return state, self.learner.play(_recast(earlier, _Kept, Sum), late)[1]

    def update(self, state: _State, feedback: Feedback) -> _State:
        round, space = feedback.round, state.space
        latest, play = self.learner.play(state.latest, round)
        told = feedback.replace(round=round.again())
        if self.feedback == "full":
            told = feedback_for(space, among_awake(space, play, round), told)
        latest = self.learner.update(latest, told)
        # The state is kept for a block if this is the last round that the block may know.
        slot = ((round.index + self.delay) // self.block + 1) % self._slots
        is_last = (round.index + 1 + self.delay) % self.block == 0

        def keep(ring: Array, value: Array) -> Array:
            return ring.at[slot].set(jnp.where(is_last, value, ring[slot]))

        return _State(latest, jax.tree.map(keep, state.waiting, _recast(latest, Sum, _Kept)), space)
