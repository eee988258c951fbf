"""A user's labelled rows as a lifelong problem whose hypotheses are heads."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.checks import Numbers, is_traced
from jaxll._core.environment import Environment
from jaxll._core.labelled import check_aligned
from jaxll._core.law import Law
from jaxll._core.leaves import freeze, thaw
from jaxll._core.records import Outcome, Problem, Round
from jaxll._core.spaces import JointPlay, Space, space_of
from jaxll._core.sums import select
from jaxll.envs._examples.features import Inputs, Layout, Representations, as_labels
from jaxll.envs._examples.hypotheses import Heads, Hypotheses, Shared, TaskState
from jaxll.envs._tasks.labels import number_tasks


class _State(NamedTuple):
    shared: Shared
    task: TaskState
    rows: Int[Array, " n"]  # the task's, in the order played


class Examples(Environment):
    """Your labelled rows, with the heads of `estimators.LifelongClassifier` as hypotheses.

    In a round, every head on every representation forecasts one row's class, pays half its Brier
    score, and then learns the label. `metrics.Mistakes` counts the mistakes of the forecasts as the
    learner mixes them. The outcome's `label` is a dict of the `forecasts`, `[G, H, classes]`, and
    the one-hot `target`. Each run starts the heads afresh.

    Args:
        X: N examples, in any form that the representations take.
        y: N labels of any type. The classes are the distinct ones, sorted.
        task: N names or numbers. Tasks are played in order of first appearance, each to its end.
        representations: by name, functions from `X` to `[N, width]`, or fitted transformers.
        shuffle: whether each seed meets a task's rows in a random order of its own.
        sample: as in `estimators.LifelongClassifier`.
        heads: likewise.

    >>> import jaxll
    >>> X, y, task = [[0], [9], [1], [8], [2], [7]], list("ababab"), [0, 0, 0, 0, 1, 1]
    >>> env = jaxll.envs.Examples(X, y, task, representations={"raw": lambda X: X})
    >>> env.space.loss_shape, env.task_lengths.tolist()
    ((1, 3), [4, 2])
    """

    features: Numbers  # sorted by task
    labels: Numbers
    hypotheses: Hypotheses
    names: tuple[str, ...] = eqx.field(static=True)
    shuffle: bool = eqx.field(static=True)
    num_rounds: int = eqx.field(static=True)
    task_lengths: Numbers | None
    _starts: Numbers
    oblivious = True

    def __init__(
        self,
        X: Inputs,
        y: Iterable[Hashable],
        task: ArrayLike,
        *,
        representations: Representations,
        shuffle: bool = False,
        sample: Inputs | None = None,
        heads: Heads = None,
    ) -> None:
        check_aligned({"X": X, "y": y, "task": task})
        layout = Layout.of(representations, X, sample)
        features = layout.features(X)
        tasks, labels = number_tasks(task, len(features))[0], _number_classes(y, len(features))
        order, lengths = np.argsort(tasks, kind="stable"), np.bincount(tasks).astype(np.int32)
        self.features, self.labels = features[order], labels[order]
        count = int(labels.max()) + 1
        self.hypotheses = Hypotheses(heads, layout.widths, count, layout.is_standard)
        self.names, self.shuffle = tuple(map(str, representations)), bool(shuffle)
        self.num_rounds, self._starts = int(lengths.max()), lengths.cumsum(dtype=np.int32) - lengths
        self.task_lengths = lengths if lengths.min() < lengths.max() else None

    @property
    def space(self) -> Space:
        return space_of(self.hypotheses.shape)

    @property
    def num_tasks(self) -> int:
        return len(self._starts)

    @property
    def law(self) -> Law | None:
        """The losses in the order given, which this plays to find. A shuffle has none."""
        if self.shuffle or is_traced(self):
            return None
        losses = np.asarray(jax.jit(lambda env: thaw(env)._losses())(freeze(self)))
        rows = np.minimum(self._starts[:, None] + np.arange(self.num_rounds), len(losses) - 1)
        return Law(means=losses[rows], is_recorded=True)

    def init(self, problem: Problem | None, key: PRNGKeyArray | None) -> _State:
        shared, rows = self.hypotheses.init(), jnp.zeros(self.num_rounds, jnp.int32)
        return _State(shared, self.hypotheses.start_task(shared), rows)

    def start_task(self, state: _State, round: Round) -> _State:
        places = jnp.arange(self.num_rounds, dtype=jnp.int32)
        if self.shuffle:
            lengths = self.task_lengths
            length = self.num_rounds if lengths is None else jnp.asarray(lengths)[round.task]
            places = places[jnp.argsort(jnp.where(places < length, round.uniform(places.shape), 1))]
        ended = self.hypotheses.end_task(state.shared, state.task)
        shared = select(round.task > 0, ended, state.shared)
        rows = jnp.minimum(jnp.asarray(self._starts)[round.task] + places, len(self.labels) - 1)
        return _State(shared, self.hypotheses.start_task(shared), rows)

    def step(self, state: _State, round: Round, play: JointPlay | None) -> tuple[_State, Outcome]:
        return self._learn(state, state.rows[round.index])

    def _learn(self, state: _State, row: Array) -> tuple[_State, Outcome]:
        x = jnp.asarray(self.features)[row]
        y = jax.nn.one_hot(jnp.asarray(self.labels)[row], self.hypotheses.num_outputs)
        shared, task, forecasts, loss = self.hypotheses.learn(state.shared, state.task, x, y)
        outcome = Outcome(loss=loss, label={"forecasts": forecasts, "target": y})
        return _State(shared, task, state.rows), outcome

    def _losses(self) -> Array:
        def one_row(state: _State, row: Array) -> tuple[_State, Array]:
            round = Round(index=0, task=jnp.searchsorted(self._starts, row))
            is_first = (self._starts == row).any()
            state = lax.cond(is_first, lambda: self.start_task(state, round), lambda: state)
            state, outcome = self._learn(state, row)
            return state, outcome.loss

        return lax.scan(one_row, self.init(None, None), jnp.arange(len(self.labels)))[1]


def _number_classes(y: Iterable[Hashable], count: int) -> Int[np.ndarray, " rows"]:
    import pandas as pd

    labels = pd.Series(as_labels(y, count), dtype=object)
    if labels.isna().any():
        raise ValueError(f"row {labels.isna().argmax()} of y (counting from 0) is missing")
    codes, classes = pd.factorize(labels, sort=True)
    if len(classes) < 2:
        raise ValueError(f"y must have at least two classes, got only {classes[0]!r}")
    for code, label in enumerate(classes):
        if isinstance(label, float | np.floating) and label % 1:
            fault = f"row {(codes == code).argmax()} of y (counting from 0) is {label}"
            raise ValueError(f"{fault}, which names no class; use estimators.LifelongRegressor")
    return codes.astype(np.int32)
