"""A single task is a lifelong problem with one representation, and the other way round."""

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.spaces import JointPlay, JointSimplex, Simplex, Space
from jaxll.learners._experts.hedge import Hedge
from jaxll.learners._experts.wrapping import Wrapper
from jaxll.learners._lifelong.lifelong import (
    Lifelong,
    within_feedback,
    within_problem,
    within_round,
)
from jaxll.learners._lifelong.slots import BanditLifelong


def fit_to_space(learner: Learner, space: Space) -> Learner:
    if isinstance(learner, Lifelong | BanditLifelong) and isinstance(space, Simplex):
        return learner.within
    is_over_experts = Simplex in learner.spaces and JointSimplex not in learner.spaces
    if not (is_over_experts and isinstance(space, JointSimplex)):
        return learner
    name, is_bandit = type(learner).__name__, learner.feedback == "bandit"
    if space.num_representations > 1:
        raise ValueError(
            f"{name} plays over one set of experts, but there are {space.num_representations} "
            f"representations; use learners.{'Bandit' * is_bandit}Lifelong(meta, {name})"
        )
    return BanditOnTasks(learner) if is_bandit else Lifelong(Hedge(0.0), learner)


class BanditOnTasks(Wrapper):
    """A bandit learner on tasks that have one representation, so no meta level is needed."""

    spaces = (JointSimplex,)
    meta_update = "task"

    def check(self, problem: Problem) -> None:
        self.learner.check(within_problem(problem))

    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        return self.learner.init(within_problem(problem), key)

    def end_task(self, state: PyTree, problem: Problem, key: PRNGKeyArray) -> PyTree:
        return self.learner.end_task(state, within_problem(problem), key)

    def play(self, state: PyTree, round: Round) -> tuple[PyTree, JointPlay]:
        state, weights = self.learner.play(state, within_round(round, jnp.int32(0)))
        return state, JointPlay(jnp.ones(1), jnp.asarray(weights)[None])

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        own = within_feedback(feedback, jnp.int32(0), feedback.play.within[0])
        return self.learner.update(state, own)
