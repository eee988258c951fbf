"""Measure what training on some tasks is worth on fresh ones."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import as_integers
from jaxll._core.environment import Environment, as_environment
from jaxll._core.learner import Learner
from jaxll._core.records import Feedback, Problem, Round
from jaxll._core.streams import as_key
from jaxll._core.sums import select
from jaxll._engine.simulate import simulate
from jaxll._game.plan import as_seed_ids, plan_for
from jaxll._results.result import Result
from jaxll.learners._experts.wrapping import Wrapper


class _State(NamedTuple):
    current: PyTree
    trained: PyTree
    tasks: Int[Array, ""]  # that `trained` has learned from


class _TrainedOn(Wrapper):
    """Learns from the first `limit` tasks, and starts every later one from where they left it."""

    limit: np.ndarray
    # The rounds and tasks that it is told in training and in testing, so that its state fits both.
    horizon: tuple[int, int] = eqx.field(static=True)

    def __init__(self, learner: Learner, limit: int, horizon: tuple[int, int]) -> None:
        super().__init__(learner)
        self.limit, self.horizon = np.array(limit), horizon

    def _told(self, problem: Problem) -> Problem:
        return problem.replace(num_rounds=self.horizon[0], num_tasks=self.horizon[1])

    def check(self, problem: Problem) -> None:
        self.learner.check(self._told(problem))

    def init(self, problem: Problem, key: PRNGKeyArray) -> _State:
        state = self.learner.init(self._told(problem), key)
        return _State(state, state, jnp.zeros((), jnp.int32))

    def play(self, state: _State, round: Round) -> tuple[_State, PyTree]:
        current, play = self.learner.play(state.current, round.replace(task=state.tasks))
        return state._replace(current=current), play

    def update(self, state: _State, feedback: Feedback) -> _State:
        feedback = feedback.replace(round=feedback.round.replace(task=state.tasks))
        return state._replace(current=self.learner.update(state.current, feedback))

    def end_task(self, state: _State, problem: Problem, key: PRNGKeyArray) -> _State:
        learns = state.tasks < self.limit
        trained = self.learner.end_task(state.current, self._told(problem), key)
        trained = select(learns, trained, state.trained)
        return _State(trained, trained, state.tasks + learns.astype(jnp.int32))


def transfer_risk(
    learners: Learner | Mapping[str, Learner],
    train: Environment,
    test: Environment,
    *,
    key: PRNGKeyArray | int,
    seeds: int | ArrayLike = 32,
    training_tasks: ArrayLike | None = None,
    num_rounds: int | None = None,
    num_test_tasks: int | None = None,
) -> Result:
    """Measure the excess risk on fresh tasks, against the number of tasks trained on.

    For each count k, the learner plays the first k tasks of `train`. It then plays each task of
    `test` from that same state, so it learns within a test task but carries nothing between them.
    The excess risk is its pseudo-regret on `test`, or its regret if the means are unknown, divided
    by the rounds played there. Every count meets the same training and test draws.

    Args:
        learners: a learner, or a dict of them by name. Each is told that there are
            `max(training_tasks) + 1` tasks.
        train: at least two tasks. Only if each seed draws its own, as with `envs.FreshTasks`,
            do the intervals cover the choice of training tasks.
        test: other tasks, with the same space and loss range. Its draws are independent of
            `train`'s, so an environment that draws its tasks can serve as both.
        key: as in `simulate`.
        seeds: as in `simulate`.
        training_tasks: increasing counts; by default 0, 1, 2, 4, ... and all of `train`'s.
        num_rounds: rounds in a task; by default each environment's own.
        num_test_tasks: by default all of `test`'s.

    Returns:
        A `Result` with the metric `"excess_risk"`, whose `save_at` is `training_tasks`.

    >>> import jaxll
    >>> env = jaxll.envs.factor_n(num_tasks=4, num_rounds=100)
    >>> result = jaxll.transfer_risk(jaxll.learners.algorithm5(), env, env, key=0, seeds=1)
    >>> result.save_at.tolist(), result.mean("excess_risk").value.round(2).tolist()
    ([0, 1, 2, 4], [0.14, 0.13, 0.12, 0.11])
    """
    train, test = as_environment("train", train), as_environment("test", test)
    for name in ("space", "loss_range"):
        if (one := getattr(train, name)) != (other := getattr(test, name)):
            raise ValueError(f"train has the {name} {one}, but test has {other}")
    if num_test_tasks is None and test.num_tasks is None:
        raise ValueError("num_test_tasks is needed, since test has no number of tasks")
    counts = _as_counts(training_tasks, train)
    lengths = _lengths("test", test, num_rounds, num_test_tasks)
    if train.num_tasks == 1:  # a run of one task would not end it
        raise ValueError("train has one task, but needs at least two")
    num_training_tasks = max(2, int(counts[-1]))
    longest = max(lengths.max(), _lengths("train", train, num_rounds, num_training_tasks).max())
    with jax.threefry_partitionable(True):  # the flag would change the draws
        keys = jax.random.split(as_key(key))

    play = functools.partial(simulate, seeds=seeds, num_rounds=num_rounds)
    play_train = functools.partial(play, env=train, key=keys[0], num_tasks=num_training_tasks)
    play_test = functools.partial(play, env=test, key=keys[1], num_tasks=len(lengths))

    def curve(learner: Learner) -> tuple[np.ndarray, bool]:
        """Return the risks `[seeds, counts]`, and whether no draw reaches them."""
        totals = []
        for count in counts:
            limited = _TrainedOn(learner, count, (int(longest), int(counts[-1]) + 1))
            trained = play_train(limited, record=["final_state"])
            tested = play_test(limited, state=trained.final_state).metrics
            totals.append(tested.get("pseudo_regret", tested["regret"])[:, -1])
        # Only a run from the start knows whether it is random.
        is_exact = trained._is_exact("regret") and play_test(limited)._is_exact("regret")
        return np.array(totals, float).T / lengths.sum(), bool(is_exact)

    named = learners if isinstance(learners, Mapping) else {"": learners}
    if not named:
        raise ValueError("learners is empty")
    risks, is_exact = map(np.array, zip(*map(curve, named.values()), strict=True))
    has_axis = named is learners
    return Result._from_arrays(
        {"excess_risk": risks if has_axis else risks[0]},
        seeds=as_seed_ids(seeds),
        save_at=counts,
        by_task=True,
        axes=(("learner", tuple(named)),) if has_axis else (),
        exact={"excess_risk": is_exact if has_axis else is_exact[0]},
    )


def _as_counts(training_tasks: ArrayLike | None, train: Environment) -> np.ndarray:
    if training_tasks is None:
        if train.num_tasks is None:
            raise ValueError("training_tasks is needed, since train has no number of tasks")
        return np.unique([0, *2 ** np.arange(train.num_tasks.bit_length()), train.num_tasks])
    counts = as_integers("training_tasks", training_tasks, (0, 2**31 - 2))
    if (np.diff(counts) <= 0).any():
        raise ValueError(f"training_tasks must increase, got {counts.tolist()}")
    return counts


def _lengths(
    name: str, env: Environment, num_rounds: int | None, num_tasks: int | None
) -> np.ndarray:
    """Return the rounds in each task that a run of `env` plays."""
    try:
        plan = plan_for(env, num_rounds, num_tasks)
    except ValueError as error:
        raise ValueError(f"in {name}: {error}") from None
    own = plan.num_rounds if env.task_lengths is None else env.task_lengths[: plan.num_tasks]
    return np.broadcast_to(np.minimum(own, plan.num_rounds), plan.num_tasks)
