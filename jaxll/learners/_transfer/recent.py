"""Starting each task from the tasks just before it."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxll._core.checks import Scalar, as_number
from jaxll._core.learner import Learner
from jaxll._core.numerics import softmax
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointSimplex, Play, Simplex
from jaxll.learners._arguments import argument
from jaxll.learners._transfer.pairs import as_play
from jaxll.learners._transfer.profiles import Progress, roots, standardised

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

    def add(self, task: Progress) -> "_Averages":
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


class _State(NamedTuple):
    averages: _Averages
    task: Progress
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

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        guess, blank = jnp.zeros(problem.space.loss_shape), jnp.zeros(len(_SPANS))
        averages = _Averages(jnp.zeros((len(_SPANS), guess.size)), blank, blank)
        return _State(averages, Progress.start(guess.size), guess)

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        averages = state.averages.add(state.task)
        guess = averages.guess.reshape(state.guess.shape)
        return _State(averages, Progress.start(guess.size), guess)

    def play(self, state: _State, round: Round) -> tuple[_State, Play]:
        weights = state.task.advise(state.guess.ravel(), self.strength, round.awake)
        return state, as_play(weights.reshape(state.guess.shape))

    def update(self, state: _State, feedback: Feedback) -> _State:
        return state._replace(task=state.task.add(feedback.loss))
