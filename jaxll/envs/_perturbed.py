"""An environment whose losses the learner sees with errors."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, Range, Scalar, as_array, as_choice, as_number, is_traced
from jaxll._core.claims import law_of
from jaxll._core.environment import Environment
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointSimplex, Play
from jaxll.envs._arguments import as_finite, check_broadcasts
from jaxll.envs._wrappers import Wrapper, over_experts

_RULES = ("uniform", "sign", "worst")
Perturber = Callable[[Round, Play, Array], ArrayLike]


class _Rule(eqx.Module):
    """Keeps a name or a function out of the leaves, so that `jit` accepts the environment."""

    rule: str | Perturber = eqx.field(static=True)


class _State(NamedTuple):
    inner: PyTree
    worst_sign: Array | None


class Perturbed(Wrapper):
    """The learner is shown loss + nu, and is charged the loss itself.

    `Result.regret` and `pseudo_regret` are on the true losses, and `perturbed_regret` on those
    shown. Nothing is clipped: the range that the learner is told of grows by epsilon at each end.
    A seed meets the same true losses with and without this wrapper.

    Args:
        env: an environment over experts or representations.
        perturbation: nu. An array that broadcasts against the losses, `[T, M]` or `[K, n, G, H]`,
            or one of these rules:

            - `"uniform"`: independent and uniform on [-epsilon, epsilon].
            - `"sign"`: independent, -epsilon or epsilon.
            - `"worst"`: epsilon for the expert or representation that is best over the whole run,
              and -epsilon for the others, which narrows every gap by 2 epsilon.
            - a function `(round, play, loss) -> nu`, written in JAX for one round. It makes the
              environment adaptive, and its values are clipped to [-epsilon, epsilon].
        epsilon: the largest |nu|. A rule needs it; an array is checked against it, if given.

    >>> import jaxll
    >>> jaxll.envs.Perturbed(jaxll.envs.Bernoulli([0.3, 0.5]), [0.25, -0.25]).shown_range
    (-0.25, 1.25)
    """

    perturbation: PyTree  # an array or a `_Rule`
    epsilon: float | None

    def __init__(
        self,
        env: Environment,
        perturbation: ArrayLike | str | Perturber,
        *,
        epsilon: Scalar | None = None,
    ) -> None:
        self.env = over_experts(env)
        self.epsilon = None if epsilon is None else as_number("epsilon", epsilon)
        given = perturbation.rule if isinstance(perturbation, _Rule) else perturbation
        if not (isinstance(given, str) or callable(given)):
            self.perturbation = _as_errors(given, env, self.epsilon)
            return
        if epsilon is None:
            raise ValueError("epsilon, the largest perturbation, is needed with a rule")
        rule = given if callable(given) else as_choice("perturbation", given, _RULES)
        self.perturbation = _Rule(rule)
        if rule == "worst" and not _knows_its_best(env):
            raise ValueError(
                "perturbation 'worst' needs the best expert, known from means or a full table, "
                f"which this {type(env).__name__} does not have; give an array or a function"
            )

    @property
    def _rule(self) -> str | Perturber | None:
        return getattr(self.perturbation, "rule", None)

    def _own_length(self, axis: int) -> int | None:
        """Return the array's rounds (axis 1) or tasks (axis 2), unless it broadcasts there."""
        leading = getattr(self.perturbation, "shape", ())[: -len(self.space.loss_shape)]
        return leading[-axis] if len(leading) >= axis and leading[-axis] > 1 else None

    @property
    def num_rounds(self) -> int | None:
        return self.env.num_rounds or self._own_length(1)

    @property
    def num_tasks(self) -> int | None:
        return self.env.num_tasks or self._own_length(2)

    @property
    def oblivious(self) -> bool:
        return self.env.oblivious and not callable(self._rule)

    @property
    def _size(self) -> float:
        size = abs(self.perturbation).max() if self.epsilon is None else self.epsilon
        return size if is_traced(size) else float(size)

    @property
    def shown_range(self) -> Range:
        low, high = self.env.shown_range
        return (low - self._size, high + self._size)

    @property
    def law(self) -> Law | None:
        law = law_of(self.env)
        return law and dataclasses.replace(law, perturbation=law.perturbation + self._size)

    def check_horizon(self, *, num_rounds: int, num_tasks: int) -> None:
        super().check_horizon(num_rounds=num_rounds, num_tasks=num_tasks)
        for axis, unit, asked in ((1, "rounds", num_rounds), (2, "tasks", num_tasks)):
            if asked > (own := self._own_length(axis) or asked):
                raise ValueError(f"num_{unit} is {asked}, but perturbation has only {own}")

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        sign = _worst_sign(self.env, problem) if self._rule == "worst" else None
        return _State(self.env.init(problem, key), sign)

    def start_task(self, state: _State, round: Round) -> _State:
        return state._replace(inner=self.env.start_task(state.inner, round))

    def reveal(self, state: _State, round: Round) -> Round:
        return self.env.reveal(state.inner, round)

    def step(self, state: _State, round: Round, play: Play) -> tuple[_State, Outcome]:
        inner, outcome = self.env.step(state.inner, round, play)
        shown = outcome.loss if outcome.shown is None else outcome.shown
        error = self._error(state, self._own_round(round), play, outcome.loss)
        shown = shown + jnp.broadcast_to(error, self.space.loss_shape)
        return state._replace(inner=inner), outcome.replace(shown=shown)

    def _error(self, state: _State, round: Round, play: Play, loss: Array) -> Array:
        if (rule := self._rule) is None:
            error = jnp.asarray(self.perturbation)
            for axis, position in ((2, round.task), (1, round.index)):
                if error.ndim == loss.ndim + axis:
                    error = error[position if len(error) > 1 else 0]
            return error
        if callable(rule):
            error = jnp.asarray(rule(round, play, loss + self.loss_offset), float)
            return jnp.clip(error, -self._size, self._size)
        if state.worst_sign is not None:
            return self._size * state.worst_sign
        centred = 2 * round.uniform(loss.shape) - 1
        return self._size * (centred if rule == "uniform" else jnp.where(centred < 0, -1.0, 1.0))


def _as_errors(given: ArrayLike, env: Environment, epsilon: float | None) -> Numbers:
    errors, cell = as_array("perturbation", given), env.space.loss_shape
    # Entries for rounds that no task plays would widen the range that the learner is told of.
    if env.task_lengths is not None and (leading := errors.ndim - len(cell)) > 0:
        errors = errors[(slice(None),) * (leading - 1) + (slice(env.num_rounds),)]
        if leading == 2 and len(errors) == len(env.task_lengths):
            played = np.arange(errors.shape[1])[None] < env.task_lengths[:, None]
            where = jnp.where if is_traced(errors, played) else np.where
            errors = where(played.reshape(played.shape + (1,) * len(cell)), errors, 0)
    horizon = (env.num_tasks, env.num_rounds)[-len(cell) :]
    axes = "[T, M]" if len(cell) == 1 else "[K, n, G, H]"
    check_broadcasts("perturbation", errors.shape, f"the losses {axes}", horizon + cell)
    limit = np.inf if epsilon is None else epsilon
    return as_finite("perturbation", errors, bounds=(-limit, limit))


def _knows_its_best(env: Environment) -> bool:
    return (law := law_of(env)) is not None and law.awake is None and env.task_lengths is None


def _worst_sign(env: Environment, problem: Problem) -> Array:
    """Return 1 for the best expert or representation of the run, and -1 for the others."""
    assert env.law is not None
    risks, is_joint = jnp.asarray(env.law.means), isinstance(env.space, JointSimplex)
    if is_joint:
        risks = (risks[:, : problem.num_rounds].mean(1) if risks.ndim == 4 else risks).min(-1)
        risks = risks if env.law.is_population else risks[: problem.num_tasks]
    else:
        risks = jnp.atleast_2d(risks)[: problem.num_rounds]
    totals = (risks - risks[:, :1]).sum(0)
    sign = jnp.where(jnp.arange(len(totals)) == totals.argmin(), 1.0, -1.0)
    return sign[:, None] if is_joint else sign
