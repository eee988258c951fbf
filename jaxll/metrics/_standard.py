"""The metrics that every run records, and those that a string in `record` names."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
from jaxtyping import Array, ArrayLike

from jaxll._core.environment import Environment
from jaxll._core.metric import Metric, Step
from jaxll._core.spaces import JointPlay, JointSimplex
from jaxll.metrics._cumulative import Cumulative
from jaxll.metrics._lifelong import LifelongRegret
from jaxll.metrics._meta_weights import MetaWeights
from jaxll.metrics._regret import Regret
from jaxll.metrics._switching import SwitchingRegret
from jaxll.metrics._view import View

Recordable = Metric | Callable[[Step], ArrayLike | Mapping[str, ArrayLike]]

# For each view of the losses, the name of each part of its regret.
_REGRETS = {
    "loss": {
        "best": "regret",
        "meta": "meta_regret",
        "within": "within_regret",
        "each": "expert_regret",
        "best_per_task": "best_per_task_regret",
        "switching": "switching_regret",
    },
    "mean": {
        "best": "pseudo_regret",
        "meta": "meta_pseudo_regret",
        "within": "within_pseudo_regret",
        "each": "expert_pseudo_regret",
    },
    "shown": {"best": "perturbed_regret"},
    "chosen": {"best": "realized_regret"},
}
ON_REQUEST = (
    "realized_regret",
    "loss",
    "weights",
    "meta_weights",
    "expert_regret",
    "expert_pseudo_regret",
    "best_per_task_regret",
)
NAMES = frozenset(ON_REQUEST).union(*(parts.values() for parts in _REGRETS.values()))
NEED_WHOLE_PLAYS = frozenset({"realized_regret", "loss", "weights"})
"""They cannot be worked out from tasks that ran before their meta weights were known."""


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
    """`step` has the shapes of any round. What the environment does not know is left out."""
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
        names = _REGRETS[view.losses]
        parts = {part: n for part, n in names.items() if n in record or n not in ON_REQUEST}
        paths = switches if "switching" in names else None
        metric = LifelongRegret(space, view, paths) if by_task else Regret(space, view)
        entries.append(Entry(names["best"], metric, parts))
    if switches is not None and not by_task:
        entries.append(Entry("switching_regret", SwitchingRegret(switches)))
    if "loss" in record:
        entries.append(Entry("loss", Cumulative(jax.tree_util.Partial(_loss, env.loss_offset))))
    if "weights" in record:
        entries.append(Entry("weights", weights))
    if "meta_weights" in record and isinstance(space, JointSimplex):
        entries.append(Entry("meta_weights", MetaWeights()))
    return entries


def _loss(offset: float, step: Step) -> Array:
    return step.incurred + offset


def weights(step: Step) -> Array:
    return step.play.within if isinstance(step.play, JointPlay) else step.play
