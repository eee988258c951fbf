"""Environments that change one thing about another."""

import dataclasses
from operator import attrgetter
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, is_traced
from jaxll._core.claims import claims_of, law_of
from jaxll._core.environment import Environment, as_environment
from jaxll._core.labelled import check_aligned
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointSimplex, Play
from jaxll._core.traits import trait
from jaxll.envs._arguments import as_shaped, as_whole, require

# Stream labels start here, far from those that a wrapped environment may use.
_FIRST_LABEL = 0x70000000


class Wrapper(Environment):
    """Behaves as `env` does, until a subclass overrides something."""

    env: Environment

    @property
    def law(self) -> Law | None:
        return law_of(self.env)

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        self.env.check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)

    def init(self, problem: Problem, key: PRNGKeyArray) -> PyTree:
        return self.env.init(problem, key)

    def start_task(self, state: PyTree, round: Round) -> PyTree:
        return self.env.start_task(state, round)

    def reveal(self, state: PyTree, round: Round) -> Round:
        return self.env.reveal(state, round)

    def step(self, state: PyTree, round: Round, play: Play) -> tuple[PyTree, Outcome]:
        return self.env.step(state, round, play)

    def _own_round(self, round: Round) -> Round:
        """Return draws that are independent of the wrapped environment's and of other wrappers'."""
        return round.fork(_FIRST_LABEL + _depth(self))


# Every other trait is the wrapped environment's, so that a new one cannot be forgotten here.
for _name, _member in vars(Environment).items():
    if isinstance(_member, trait) and _name not in vars(Wrapper):
        setattr(Wrapper, _name, property(attrgetter(f"env.{_name}")))


def _depth(env: Environment) -> int:
    return 1 + _depth(env.env) if isinstance(env, Wrapper) else 1


def over_experts(env: Environment) -> Environment:
    if not as_environment("env", env).space.is_distribution:
        raise ValueError(f"env must be over experts or representations, not over {env.space}")
    return env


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
        self.env = over_experts(env)


class _Drawn(NamedTuple):
    inner: PyTree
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
        self.env, claims = as_environment("env", env), claims_of(env)
        can_reorder = claims.oblivious and claims.independent_tasks and env.task_lengths is None
        if not (isinstance(env.space, JointSimplex) and env.num_tasks and can_reorder):
            raise ValueError(
                "FreshTasks draws from an oblivious environment of K independent, equally long "
                f"tasks, such as a Bernoulli with means [K, G, H], not this {type(env).__name__}"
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

    def step(self, state: _Drawn, round: Round, play: Play) -> tuple[_Drawn, Outcome]:
        inner, outcome = self.env.step(state.inner, round.replace(task=state.task), play)
        return state._replace(inner=inner), outcome


class Branching(Wrapper):
    """Branching experts, the setting of Wu, Hong and Lu (2021), on top of any table or noise.

    Until its birth an expert has the loss of its nearest living ancestor. So it inherits that
    history exactly (their epsilon is 0), and regret is measured against whole lineages. Experts
    (hypotheses) branch by round, anew in each task; representations branch by task.

    Before each play `round.context["experts"]` gives, for each expert, the living one that stands
    for it, and `round.context["representations"]` likewise. `learners.branching_lifelong()` plays
    only the living. Other learners run too, but they know in advance how many will be born.

    Args:
        env: the losses after birth, over experts or over representations and hypotheses.
        parents: `[M]` or `[H]`. Each expert's parent; ignored for those alive from the start.
        births: rounds of the task completed before each expert is born, so 0 for the first ones.
        representation_parents: `[G]`, likewise.
        representation_births: `[G]`, in completed tasks.

    >>> import jaxll
    >>> table = jaxll.envs.Table([[1, 0], [1, 0], [1, 0]])
    >>> env = jaxll.envs.Branching(table, parents=[0, 0], births=[0, 2])
    >>> jaxll.replay(jaxll.learners.BranchingHedge(), env).regret.tolist()
    [0.0, 0.0, 0.5]
    """

    parents: Numbers | None
    births: Numbers | None
    representation_parents: Numbers | None
    representation_births: Numbers | None
    law = None

    def __init__(
        self,
        env: Environment,
        *,
        parents: ArrayLike | None = None,
        births: ArrayLike | None = None,
        representation_parents: ArrayLike | None = None,
        representation_births: ArrayLike | None = None,
    ) -> None:
        self.env, shape = over_experts(env), env.space.loss_shape
        if representation_births is not None and len(shape) == 1:
            raise ValueError("representation_births needs an env with representations")
        self.parents, self.births = _as_tree("", parents, births, shape[-1])
        tree = _as_tree("representation_", representation_parents, representation_births, shape[0])
        self.representation_parents, self.representation_births = tree

    @property
    def stationary(self) -> bool:
        return self.env.stationary and self.births is None

    def reveal(self, state: PyTree, round: Round) -> Round:
        round = self.env.reveal(state, round)
        if round.awake is not None or round.context is not None:
            raise ValueError("Branching needs an env without sleeping experts or a context")
        tree = self.representation_parents, self.representation_births
        living = _ancestors("experts", self.parents, self.births, round.index)
        living |= _ancestors("representations", *tree, round.task)
        return round.replace(context=living, hint=_inherit(round.hint, living))

    def step(self, state: PyTree, round: Round, play: Play) -> tuple[PyTree, Outcome]:
        state, outcome = self.env.step(state, round.replace(context=None), play)
        parts = {n: _inherit(getattr(outcome, n), round.context) for n in ("loss", "mean", "shown")}
        return state, outcome.replace(**parts)


def _ancestors(level: str, parents: PyTree, births: PyTree, time: Array) -> dict[str, Array]:
    """Find each one's nearest living ancestor by pointer doubling, if this level branches."""
    if births is None:
        return {}
    parents, births = parents.astype(np.int32), births.astype(np.int32)
    pointer = jnp.where(births <= time, jnp.arange(len(births)), parents)
    for _ in range((len(births) - 1).bit_length()):
        pointer = pointer[pointer]
    return {level: pointer}


def _inherit(values: Array | None, living: dict[str, Array]) -> Array | None:
    for level, axis in (("experts", -1), ("representations", 0)):
        if values is not None and level in living:
            values = jnp.take(jnp.asarray(values), living[level], axis, mode="clip")
    return values


def _as_tree(
    prefix: str, parents: ArrayLike | None, births: ArrayLike | None, count: int
) -> tuple[Numbers, Numbers] | tuple[None, None]:
    names = f"{prefix}parents", f"{prefix}births"
    if parents is None and births is None:
        return None, None
    if parents is None or births is None:
        raise ValueError(f"give both {' and '.join(names)}, or neither")
    check_aligned({names[0]: parents, names[1]: births}, axes=[-1])
    parents = as_whole(names[0], as_shaped(names[0], parents, (count,)), (0, count - 1))
    births = as_whole(names[1], as_shaped(names[1], births, (count,)), (0, 2**31 - 1))
    born = jnp.asarray(births) if is_traced(parents) else births
    is_late = (born == 0) | (born[parents.astype(int)] < born)
    return parents, require(names[1], births, is_late, "must be 0 or after its parent's birth")
