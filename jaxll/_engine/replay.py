"""One run over recorded losses, keeping every play."""

import dataclasses
import os
from typing import Any, Protocol, runtime_checkable

import equinox as eqx
from jaxtyping import Array, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._backends.lane import PerSeedArgs, SharedArgs
from jaxll._core.checks import Range
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.streams import as_key
from jaxll._engine.blocks import play_seeds
from jaxll._game.game import RunInputs
from jaxll._game.plan import as_seed_ids, make_plan
from jaxll._game.recording import FINAL_STATE, Record, split_record
from jaxll.envs._table import Table
from jaxll.learners._lifelong.fitting import fit_to_space
from jaxll.metrics._standard import Plays, weights

_PLAYS = ""  # a name that no metric of the user's can have


@runtime_checkable
class _ReadLosses(Protocol):
    """`data.Losses`, which this layer cannot import."""

    def to_env(self) -> Environment: ...


class Replay(eqx.Module):
    """Every play of one run.

    Attributes:
        weights: what was played before each round's losses were seen, in the shape of the losses.
            For a lifelong learner, each representation's weights over hypotheses. Rounds past a
            short task's end hold zeros.
        regret: cumulative regret, `[T]`, or `[K]` after each task.
        meta_weights: `[K, G]`, or `[K, n, G]` if they can change within a task; None for a single
            task.
        meta_regret: `[K]`, the meta part of `regret`; None for a single task.
        within_regret: `[K]`, the within-task part; None for a single task.
        metrics: the regrets and all that `record` asked for, by name: `[T, ...]` or `[K, ...]`.
        names: the experts' or representations' names, if the losses have them.
    """

    _: dataclasses.KW_ONLY
    weights: Array
    regret: Array
    meta_weights: Array | None = None
    meta_regret: Array | None = None
    within_regret: Array | None = None
    metrics: dict[str, Array] = eqx.field(default_factory=dict)
    names: tuple[str, ...] | None = eqx.field(static=True, default=None)


def replay(
    learner: Learner,
    losses: ArrayLike | Environment | _ReadLosses,
    *,
    awake: ArrayLike | None = None,
    loss_range: Range = (0, 1),
    hints: ArrayLike | None = None,
    task_lengths: ArrayLike | None = None,
    key: PRNGKeyArray | int = 0,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    record: Record = (),
    backend: str = "tuned",
) -> Replay:
    """Run a learner once over a table of losses and keep every play. Pure, like `simulate`.

    Args:
        learner: any `Learner`.
        losses: `[T, M]` or `[K, n, G, H]`; what `data.read_losses` returns; or an environment, to
            see seed 0 of it play by play.
        awake: as in `envs.Table`. Regret is then sleeping regret.
        loss_range: as in `envs.Table`.
        hints: as in `envs.Table`.
        task_lengths: as in `envs.Table`.
        key: for bandit draws and for learners or environments that randomize.
        num_rounds: as in `simulate`.
        num_tasks: as in `simulate`.
        record: as in `simulate`, without `"final_state"`. Each is read after every round or task.
        backend: as in `simulate`.

    >>> import jaxll
    >>> jaxll.replay(jaxll.learners.Hedge(1.0), [[0, 1], [0, 1]]).weights[0].tolist()
    [0.5, 0.5]
    """
    options: dict[str, Any] = {"awake": awake, "hints": hints, "task_lengths": task_lengths}
    if isinstance(losses, str | os.PathLike):
        raise ValueError(f"losses must be numbers; read a file with data.read_losses({losses!r})")
    if isinstance(losses, _ReadLosses):
        losses = losses.to_env()
    if not isinstance(losses, Environment):
        columns = [*getattr(losses, "columns", ())]
        names = columns if columns and all(isinstance(name, str) for name in columns) else None
        env: Environment = Table(losses, loss_range=loss_range, names=names, **options)
    elif any(value is not None for value in options.values()) or tuple(loss_range) != (0, 1):
        raise ValueError("an environment has its own awake, loss_range, hints and task_lengths")
    else:
        env = losses
    strings, metrics = split_record(record)
    if FINAL_STATE in strings:
        raise ValueError("replay keeps no final_state; use simulate on envs.Table(losses)")
    options = {"num_rounds": num_rounds, "num_tasks": num_tasks, "backend": backend}
    plan = make_plan(learner, env, save_at=[1], record=[*strings, metrics], **options)
    every = range(1, 1 + (plan.num_tasks if plan.by_task else plan.num_rounds))
    plan = dataclasses.replace(plan, save_at=every, staged=False)
    inputs = RunInputs(learner, env, metrics | {_PLAYS: Plays() if plan.by_task else weights})
    played, _ = play_seeds(plan, SharedArgs(inputs, as_key(key)), PerSeedArgs(as_seed_ids(1)))
    kept = {name: values[0] for name, values in played.metrics.items()}
    meta_weights = kept.pop(f"{_PLAYS}.meta_weights", None)
    is_fixed = getattr(fit_to_space(learner, env.space), "meta_update", "round") == "task"
    if meta_weights is not None and is_fixed and not plan.sleeping:
        meta_weights = meta_weights[:, 0]
    return Replay(
        weights=kept.pop(f"{_PLAYS}.weights" if plan.by_task else _PLAYS),
        regret=kept["regret"],
        meta_weights=meta_weights,
        meta_regret=kept.get("meta_regret"),
        within_regret=kept.get("within_regret"),
        metrics=kept,
        names=env.names,
    )
