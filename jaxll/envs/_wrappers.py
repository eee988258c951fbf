"""Environments that change one thing about another."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.claims import claims_of, law_of
from jaxll._core.environment import Environment, as_environment
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointSimplex

# Stream labels start here, far from those that a wrapped environment may use.
_FIRST_LABEL = 0x70000000


def _inherited(name: str) -> Any:
    return property(lambda self: getattr(self.env, name), doc="That of the wrapped environment.")


class Wrapper(Environment):
    """Behaves as `env` does, until a subclass overrides something."""

    env: Environment

    space = _inherited("space")
    num_rounds = _inherited("num_rounds")
    num_tasks = _inherited("num_tasks")
    task_lengths = _inherited("task_lengths")
    loss_range = _inherited("loss_range")
    shown_range = _inherited("shown_range")
    loss_scale = _inherited("loss_scale")
    loss_offset = _inherited("loss_offset")
    feedback = _inherited("feedback")
    oblivious = _inherited("oblivious")
    independent_tasks = _inherited("independent_tasks")
    stationary = _inherited("stationary")
    names = _inherited("names")

    @property
    def law(self) -> Law | None:
        return law_of(self.env)

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        self.env.check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)

    def init(self, problem: Problem, key: PRNGKeyArray) -> Any:
        return self.env.init(problem, key)

    def start_task(self, state: Any, round: Round) -> Any:
        return self.env.start_task(state, round)

    def reveal(self, state: Any, round: Round) -> Round:
        return self.env.reveal(state, round)

    def step(self, state: Any, round: Round, play: Any) -> tuple[Any, Outcome]:
        return self.env.step(state, round, play)

    def _own_round(self, round: Round) -> Round:
        """Draws that are independent of the wrapped environment's, and of other wrappers'."""
        return round.fork(_FIRST_LABEL + _depth(self))


def _depth(env: Environment) -> int:
    return 1 + _depth(env.env) if isinstance(env, Wrapper) else 1


class Bandit(Wrapper):
    """The same losses, of which a learner may see only the one that it drew.

    A bandit learner is given bandit feedback on any environment. This wrapper makes that a rule of
    the problem, so that a learner which needs every loss is refused.

    >>> import jaxll
    >>> jaxll.envs.Bandit(jaxll.envs.Bernoulli([0.3, 0.5])).feedback
    'bandit'
    """

    feedback = "bandit"

    def __init__(self, env: Environment) -> None:
        self.env = as_environment("env", env)
        if not env.space.is_distribution:
            raise ValueError(f"Bandit needs plays that can be drawn from, not {env.space}")


class _Drawn(NamedTuple):
    inner: Any
    task: Array


class FreshTasks(Wrapper):
    """Each seed draws its own tasks, uniformly and with replacement, from those of `env`.

    Without this wrapper an instance is fixed: every seed meets the same tasks in the same order,
    and only the noise differs. Here `env` is a population and its order is lost. Each seed has its
    own (tau, gap) and its own best representation, to which its regrets are measured.

    Args:
        env: an oblivious environment of K independent, equally long tasks. A run has K tasks too,
            unless it asks for another number.

    >>> import jaxll
    >>> population = jaxll.envs.Bernoulli([[[0.2], [0.5]], [[0.5], [0.4]]])
    >>> jaxll.envs.FreshTasks(population).check_horizon(num_rounds=20, num_tasks=1000)
    """

    def __init__(self, env: Environment) -> None:
        self.env = as_environment("env", env)
        is_population = isinstance(env.space, JointSimplex) and env.num_tasks is not None
        claims = claims_of(env)
        can_reorder = claims.oblivious and claims.independent_tasks and env.task_lengths is None
        if not (is_population and can_reorder):
            raise ValueError(
                "FreshTasks draws from an oblivious environment of K independent, equally long "
                "tasks, such as envs.Bernoulli(means) with means [K, G, H]; this "
                f"{type(env).__name__} is not one"
            )

    @property
    def law(self) -> Law | None:
        law = law_of(self.env)
        return law and dataclasses.replace(law, is_population=True)

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        self.env.check_horizon(num_rounds=num_rounds, num_tasks=1)

    def init(self, problem: Problem, key: PRNGKeyArray) -> _Drawn:
        population = problem.replace(num_tasks=self.env.num_tasks)
        return _Drawn(self.env.init(population, key), jnp.zeros((), jnp.int32))

    def start_task(self, state: _Drawn, round: Round) -> _Drawn:
        task = self._own_round(round).integer(self.env.num_tasks)
        return _Drawn(self.env.start_task(state.inner, round.replace(task=task)), task)

    def reveal(self, state: _Drawn, round: Round) -> Round:
        return self.env.reveal(state.inner, round.replace(task=state.task)).replace(task=round.task)

    def step(self, state: _Drawn, round: Round, play: Any) -> tuple[_Drawn, Outcome]:
        inner, outcome = self.env.step(state.inner, round.replace(task=state.task), play)
        return state._replace(inner=inner), outcome
