"""Losses that the learner sees with an error, as in Algorithm 4 of the thesis."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import (
    Numbers,
    Range,
    Scalar,
    as_array,
    as_choice,
    as_number,
    check_within,
    is_traced,
)
from jaxll._core.claims import law_of
from jaxll._core.environment import Environment, as_environment
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Problem, Round
from jaxll.envs._wrappers import Wrapper

_RULES = ("uniform", "sign", "worst")


class _Rule(eqx.Module):
    """Keeps a name or a function out of the leaves, so that `jit` accepts the environment."""

    rule: str | Callable[..., Any] = eqx.field(static=True)


class _State(NamedTuple):
    inner: Any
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

    perturbation: Any
    epsilon: float | None

    def __init__(
        self,
        env: Environment,
        perturbation: ArrayLike | str | Callable[[Round, Any, Array], ArrayLike],
        *,
        epsilon: Scalar | None = None,
    ) -> None:
        self.env = as_environment("env", env)
        if not env.space.is_distribution:
            raise ValueError(f"Perturbed needs experts or representations, not {env.space}")
        self.epsilon = None if epsilon is None else as_number("epsilon", epsilon)
        given = perturbation.rule if isinstance(perturbation, _Rule) else perturbation
        if isinstance(given, str) or callable(given):
            if epsilon is None:
                raise ValueError("epsilon, the largest perturbation, is needed with a rule")
            rule = given if callable(given) else as_choice("perturbation", given, _RULES)
            self.perturbation = _Rule(rule)
            if rule == "worst":
                _check_best_is_known(env)
        else:
            errors = _without_padding(as_array("perturbation", given), env)
            _check_broadcasts(errors.shape, env)
            limit = np.inf if self.epsilon is None else self.epsilon
            self.perturbation = check_within("perturbation", errors, (-limit, limit))

    @property
    def _rule(self) -> Any:
        return self.perturbation.rule if isinstance(self.perturbation, _Rule) else None

    def _own_length(self, axis: int) -> int | None:
        """The array's rounds (axis 1) or tasks (axis 2), counting back from one round's loss."""
        shape = () if self._rule else self.perturbation.shape
        position = len(shape) - len(self.space.loss_shape) - axis
        return shape[position] if position >= 0 and shape[position] > 1 else None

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
    def _size(self) -> Any:
        if self.epsilon is not None:
            return self.epsilon
        size = abs(self.perturbation).max()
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

    def step(self, state: _State, round: Round, play: Any) -> tuple[_State, Outcome]:
        inner, outcome = self.env.step(state.inner, round, play)
        shown = outcome.loss if outcome.shown is None else outcome.shown
        error = self._error(state, self._own_round(round), play, outcome.loss)
        shown = shown + jnp.broadcast_to(error, self.space.loss_shape)
        return state._replace(inner=inner), outcome.replace(shown=shown)

    def _error(self, state: _State, round: Round, play: Any, loss: Array) -> Array:
        epsilon: Any = self.epsilon
        if self._rule is None:
            error = jnp.asarray(self.perturbation)
            for axis, position in ((2, round.task), (1, round.index)):
                if error.ndim == loss.ndim + axis:
                    error = error[position if len(error) > 1 else 0]
            return error
        if callable(self._rule):
            error = self._rule(round, play, loss + self.loss_offset)
            return jnp.clip(jnp.asarray(error, float), -epsilon, epsilon)
        if self._rule == "worst":
            return epsilon * state.worst_sign
        centred = 2 * round.uniform(loss.shape) - 1
        return epsilon * (centred if self._rule == "uniform" else jnp.where(centred < 0, -1.0, 1.0))


def _without_padding(errors: Numbers, env: Environment) -> Numbers:
    """Entries for rounds that no task plays would widen the range that the learner is told of."""
    if env.task_lengths is None or errors.ndim < len(env.space.loss_shape) + 1:
        return errors
    axis = errors.ndim - len(env.space.loss_shape) - 1
    errors = errors[(slice(None),) * axis + (slice(env.num_rounds),)]
    if axis != 1 or len(errors) != len(env.task_lengths):
        return errors
    played = np.arange(errors.shape[1])[None] < env.task_lengths[:, None]
    where = jnp.where if is_traced(errors, played) else np.where
    return where(played.reshape(played.shape + (1,) * (errors.ndim - 2)), errors, 0)


def _check_broadcasts(shape: tuple[int, ...], env: Environment) -> None:
    cell = env.space.loss_shape
    horizon = (env.num_rounds,) if len(cell) == 1 else (env.num_tasks, env.num_rounds)
    full = (*horizon, *cell)
    pairs = zip(shape[::-1], full[::-1], strict=False)
    if len(shape) > len(full) or any(own and size not in (1, own) for size, own in pairs):
        axes = "[T, M]" if len(cell) == 1 else "[K, n, G, H]"
        sizes = ", ".join(str(size or "any") for size in full)
        raise ValueError(
            f"perturbation has shape {list(shape)}, which does not broadcast against the losses "
            f"{axes} = [{sizes}]"
        )


def _check_best_is_known(env: Environment) -> None:
    law = law_of(env)
    if law is None or law.awake is not None or env.task_lengths is not None:
        raise ValueError(
            "perturbation 'worst' needs to know the best expert from means or from a full table, "
            f"which this {type(env).__name__} does not have; give an array or a function"
        )


def _worst_sign(env: Environment, problem: Problem) -> Array:
    """1 for the best expert or representation of the run, and -1 for the others."""
    law = env.law
    assert law is not None
    is_joint = len(env.space.loss_shape) == 2
    values = jnp.asarray(law.means)
    if not is_joint:
        risks = jnp.atleast_2d(values)[: problem.num_rounds]
    elif values.ndim == 4:
        risks = values[:, : problem.num_rounds].mean(1).min(-1)
    else:
        risks = values.min(-1)
    if is_joint and not law.is_population:
        risks = risks[: problem.num_tasks]
    totals = (risks - risks[:, :1]).sum(0)
    sign = jnp.where(jnp.arange(len(totals)) == totals.argmin(), 1.0, -1.0)
    return sign[:, None] if is_joint else sign
