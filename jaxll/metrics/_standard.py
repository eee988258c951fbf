"""The metrics that every run records, those that a string in `record` names, and plain totals."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxll._core.environment import Environment
from jaxll._core.metric import Metric, Step
from jaxll._core.records import Problem
from jaxll._core.spaces import JointPlay, JointSimplex
from jaxll._core.sums import NOTHING, Sum
from jaxll.metrics._regret import LifelongRegret, Regret, View, weights

Recordable = Metric | Callable[[Step], ArrayLike | Mapping[str, ArrayLike]]

# For each view of the losses, the name of its regret, and the parts that are named after it: the
# part "meta" of "pseudo_regret" is "meta_pseudo_regret".
_REGRETS = {
    "loss": ("regret", "meta", "within", "expert", "best_per_task", "switching"),
    "mean": ("pseudo_regret", "meta", "within", "expert"),
    "shown": ("perturbed_regret",),
    "chosen": ("realized_regret",),
}
_PARTS = {
    view: {"best": name} | {part: f"{part}_{name}" for part in parts}
    for view, (name, *parts) in _REGRETS.items()
}
NEED_WHOLE_PLAYS = ("realized_regret", "loss", "weights")
"""They cannot be worked out from tasks that ran before their meta weights were known."""
_OTHER_COMPARATORS = ("expert_regret", "expert_pseudo_regret", "best_per_task_regret")
ON_REQUEST = (*NEED_WHOLE_PLAYS, "meta_weights", *_OTHER_COMPARATORS)
NAMES = frozenset(ON_REQUEST).union(*(parts.values() for parts in _PARTS.values()))


class Entry(NamedTuple):
    """A metric and the name of what it gives."""

    name: str
    metric: Recordable
    parts: Mapping[str, str] | None = None  # the entries of its dict to keep, and their names


def standard_metrics(
    env: Environment,
    step: Step,
    *,
    by_task: bool,
    stationary: bool,
    record: Collection[str],
    switches: int | None,
) -> list[Entry]:
    """List a run's built-in metrics, leaving out what the environment does not know.

    `step` has the shapes of any round.
    """
    outcome, space, entries = step.outcome, env.space, []
    if outcome.compared is not None and "expert_regret" in record:
        raise ValueError("expert_regret needs linear losses, but this environment's are convex")
    views = [View()]
    if outcome.incurred is None and outcome.mean is not None:
        needs_each = "expert_pseudo_regret" in record or step.round.awake is not None
        views.append(View("mean", stationary and space.is_distribution and not needs_each))
    if outcome.incurred is None and outcome.shown is not None:
        views.append(View("shown"))
    if "realized_regret" in record:
        views.append(View("chosen"))
    for view in views:
        names, kind = _PARTS[view.losses], LifelongRegret if by_task else Regret
        parts = {part: n for part, n in names.items() if n in record or n not in ON_REQUEST}
        metric = kind(space, view, switches if "switching" in names else None)
        entries.append(Entry(names["best"], metric, parts))
    loss = Cumulative(jax.tree_util.Partial(_loss, env.loss_offset))
    others = [Entry("loss", loss), Entry("weights", weights)]
    others += [Entry("meta_weights", MetaWeights())] if isinstance(space, JointSimplex) else []
    return entries + [entry for entry in others if entry.name in record]


def _loss(offset: float, step: Step) -> Array:
    return step.incurred + offset


class _Total(Metric[Sum]):
    def init(self, problem: Problem) -> Sum:
        return NOTHING

    def value(self, state: Sum) -> Array:
        return state.value


class Cumulative(_Total):
    """The sum over rounds of a function of each `Step`. It does not drift in float32.

    Args:
        function: from a `Step` to a number or an array.

    >>> import jaxll
    >>> record = {"spent": jaxll.metrics.Cumulative(lambda step: step.incurred)}
    >>> played = jaxll.replay(jaxll.learners.Hedge(0), [[0, 1], [1, 1]], record=record)
    >>> played.metrics["spent"].tolist()
    [0.5, 1.5]
    """

    function: Callable[[Step], ArrayLike]

    def __check_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"Cumulative needs a function of a Step, got {self.function!r}")

    def update(self, state: Sum, step: Step) -> Sum:
        term = self.function(step)
        if term is None or isinstance(term, Mapping):
            raise ValueError(f"its function must return an array, not {type(term).__name__}")
        return state + jnp.asarray(term, float)


class Mistakes(_Total):
    """On `envs.Examples`, the rows so far whose class the mixed forecast did not put first.

    Where k classes tie for first, the true one among them, the row counts 1 - 1/k.
    """

    def update(self, state: Sum, step: Step) -> Sum:
        label = step.outcome.label
        if not (isinstance(label, Mapping) and "forecasts" in label):
            raise ValueError("Mistakes needs the forecasts of an envs.Examples")
        weights = step.space.probabilities(step.play)
        mixed = (weights[..., None] * label["forecasts"]).sum((0, 1))
        is_first = (mixed == mixed.max()).astype(float)
        return state + (1 - (is_first * label["target"]).sum() / is_first.sum())


class _Average(NamedTuple):
    total: Sum
    latest: Float[Array, " G"]


class MetaWeights(Metric[_Average]):
    """The weights over representations, averaged over the rounds of the latest task."""

    def init(self, problem: Problem) -> _Average:
        count = problem.space.loss_shape[0]
        return _Average(Sum.zeros(count), jnp.zeros(count))

    def update(self, state: _Average, step: Step) -> _Average:
        assert isinstance(step.play, JointPlay)
        is_known = step.play.meta is not None
        return state._replace(total=state.total + step.play.meta) if is_known else state

    def end_task(self, state: _Average) -> _Average:
        total = state.total.value
        return _Average(Sum.zeros(total.shape), total / total.sum())

    def add_task(self, state: _Average, alone: _Average, weights: Array) -> _Average:
        return state._replace(latest=weights)

    def value(self, state: _Average) -> Array:
        return state.latest


class _Rows(NamedTuple):
    open: dict[str, Array]
    closed: dict[str, Array]


class Plays(Metric[_Rows]):
    """The latest task's plays, `[n, ...]`, with zeros past its end. It serves `replay`."""

    def init(self, problem: Problem) -> _Rows:
        blank = {"weights": jnp.zeros((problem.num_rounds, *problem.space.play_shape))}
        if isinstance(problem.space, JointSimplex):
            blank["meta_weights"] = blank["weights"][..., 0]
        return _Rows(blank, blank)

    def update(self, state: _Rows, step: Step) -> _Rows:
        parts = {"weights": weights(step), "meta_weights": getattr(step.play, "meta", None)}
        put, index = jax.lax.dynamic_update_index_in_dim, step.round.index
        return state._replace(open={n: put(x, parts[n], index, 0) for n, x in state.open.items()})

    def end_task(self, state: _Rows) -> _Rows:
        return _Rows(jax.tree.map(jnp.zeros_like, state.open), state.open)

    def value(self, state: _Rows) -> dict[str, Array]:
        return state.closed
