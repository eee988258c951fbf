"""The thesis's theorems, as corrected in this project, evaluated on one instance."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxll import bounds
from jaxll._certify.curve import Curve
from jaxll._certify.instance import Instance

_CANDIDATES = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guarantee:
    """One bound on one instance.

    Attributes:
        statement: the theorem, and the learner that it is about.
        value: the bound on pseudo-regret at the horizon, in the losses' units.
        informative: whether that is below the pseudo-regret of the worst possible plays.
        tau: with `gap`, the valid pair that gave the smallest value, if the bound needs one.
        gap: see `tau`.
    """

    statement: str
    value: float
    informative: bool
    tau: int | None = None
    gap: float | None = None


def worst_regret(instance: Instance) -> float | None:
    """The pseudo-regret of always playing the largest mean."""
    means, rounds = instance.means, instance.num_rounds
    if rounds is None:
        return None
    risks = means.min(-1) if instance.is_lifelong else means
    regret = float(means.reshape(len(means), -1).max(1).sum() - risks.sum(0).min())
    return regret * rounds if instance.is_lifelong or instance.is_constant else regret


def guarantees(instance: Instance, curve: Curve) -> dict[str, Guarantee]:
    """Each bound that applies, under the name of its function in `bounds`."""
    worst, width = worst_regret(instance), instance.width
    if worst is None or np.isinf(width) or instance.is_bandit or instance.is_population:
        return {}

    def entry(statement: str, value: Any, **pair: Any) -> Guarantee:
        value = float(value) * width
        return Guarantee(statement=statement, value=value, informative=value < worst, **pair)

    found = {}
    always, under_sca = _lifelong(instance, curve) if instance.is_lifelong else _single(instance)
    for name, (statement, bound) in always.items():
        found[name] = entry(statement, bound())
    if pairs := curve.corners(_CANDIDATES):
        for name, (statement, bound) in under_sca.items():
            value, tau, gap = min(
                (bound(tau=tau, gap=min(gap / width, 1)), tau, gap) for tau, gap in pairs
            )
            found[name] = entry(statement, value, tau=tau, gap=gap)
    return found


_Bounds = dict[str, tuple[str, Callable[..., Any]]]


def _single(instance: Instance) -> tuple[_Bounds, _Bounds]:
    size: dict[str, Any] = {"num_rounds": instance.num_rounds}
    size["num_experts"] = instance.means.shape[1]
    sca = functools.partial(
        bounds.sca_single_task, **size, epsilon=instance.epsilon / instance.width
    )
    if instance.epsilon > 0:
        return {}, {"sca_single_task": ("Theorem 1, Decreasing Hedge", sca)}
    worst_case = functools.partial(bounds.decreasing_hedge, **size)
    always: _Bounds = {"decreasing_hedge": ("Worst case, Decreasing Hedge", worst_case)}
    if instance.is_constant:
        squint = functools.partial(
            bounds.squint_bernstein, **size, bernstein=instance.relative_bernstein.item()
        )
        always["squint_bernstein"] = ("I.i.d. losses, Squint", squint)
    return always, {"sca_single_task": ("Corollary 1, Decreasing Hedge", sca)}


def _lifelong(instance: Instance, curve: Curve) -> tuple[_Bounds, _Bounds]:
    if instance.epsilon > 0:
        return {}, {}
    counts = ("num_tasks", "num_representations", "num_hypotheses")
    size: dict[str, Any] = dict(zip(counts, instance.means.shape, strict=True))
    size["num_rounds"] = instance.num_rounds
    worst_case = functools.partial(bounds.adversarial_lifelong, **size)
    always: _Bounds = {"adversarial_lifelong": ("Theorem 3, Algorithm 5", worst_case)}
    if instance.has_heads:
        return always, {}
    sca = functools.partial(bounds.sca_lifelong, **size, bernstein=instance.relative_bernstein)
    bias: Any = instance.bias if instance.bias_basis == "exact" else instance.bias_bound()
    return always, {
        "sca_lifelong": (
            "Theorem 2, Algorithm 5",
            functools.partial(sca, bias=min(1, bias.max() / instance.width)),
        ),
        "sca_lifelong_online": (
            "Theorem 2, with meta_loss='online'",
            functools.partial(sca, meta_loss="online", best=curve.leader),
        ),
        "sca_every_round": (
            "Under SCA, every_round()",
            functools.partial(bounds.sca_every_round, **size),
        ),
    }
