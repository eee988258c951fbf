"""The thesis's theorems, as corrected in this project, evaluated on one instance."""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxll import bounds
from jaxll._certify.curve import Curve
from jaxll._certify.instance import Instance

_CANDIDATES = 16
_STATEMENTS = {
    "decreasing_hedge": "Worst case, Decreasing Hedge",
    "squint_bernstein": "I.i.d. losses, Squint",
    "sca_single_task": "Corollary 1, Decreasing Hedge",
    "adversarial_lifelong": "Theorem 3, Algorithm 5",
    "sca_lifelong": "Theorem 2, Algorithm 5",
    "sca_lifelong_online": "Theorem 2, with meta_loss='online'",
    "sca_every_round": "Under SCA, every_round()",
}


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
    """Return the pseudo-regret of always playing the largest mean."""
    means, rounds = instance.means, instance.num_rounds
    if rounds is None:
        return None
    regret = float(means.reshape(len(means), -1).max(1).sum() - instance.risks.sum(0).min())
    return regret * rounds if instance.is_lifelong or instance.is_constant else regret


def guarantees(instance: Instance, curve: Curve) -> dict[str, Guarantee]:
    """Evaluate each bound that applies, under the name of its function in `bounds`."""
    worst, width = worst_regret(instance), instance.width
    if worst is None or np.isinf(width) or instance.is_bandit or instance.is_population:
        return {}
    found, pairs = {}, curve.corners(_CANDIDATES)
    for name, bound in _applicable(instance, curve.leader).items():
        bound = partial(bound, num_rounds=instance.num_rounds, **instance.size)
        if not name.startswith("sca"):
            value, tau, gap = bound(), None, None
        elif pairs:
            value, tau, gap = min((bound(tau=t, gap=min(g / width, 1)), t, g) for t, g in pairs)
        else:
            continue
        statement = "Theorem 1, Decreasing Hedge" if instance.epsilon > 0 else _STATEMENTS[name]
        value = float(value * width)
        found[name] = Guarantee(
            statement=statement, value=value, informative=value < worst, tau=tau, gap=gap
        )
    return found


def _applicable(instance: Instance, best: int) -> dict[str, Callable[..., float]]:
    """Return the bounds that apply, each still to be given the size, and any tau and gap."""
    if instance.epsilon > 0:
        perturbed = partial(bounds.sca_single_task, epsilon=instance.epsilon / instance.width)
        return {} if instance.is_lifelong else {"sca_single_task": perturbed}
    bernstein = instance.relative_bernstein()
    if not instance.is_lifelong:
        found: dict[str, Callable[..., float]] = {"decreasing_hedge": bounds.decreasing_hedge}
        if instance.is_constant:
            found["squint_bernstein"] = partial(bounds.squint_bernstein, bernstein=bernstein.item())
        return found | {"sca_single_task": bounds.sca_single_task}
    if instance.bias is None:  # the hypotheses are heads, whose losses are not i.i.d.
        return {"adversarial_lifelong": bounds.adversarial_lifelong}
    bias = instance.bias if instance.bias_basis == "exact" else instance.bias_bound()
    theorem_2 = partial(bounds.sca_lifelong, bernstein=bernstein)
    return {
        "adversarial_lifelong": bounds.adversarial_lifelong,
        "sca_lifelong": partial(theorem_2, bias=min(1, bias.max() / instance.width)),
        "sca_lifelong_online": partial(theorem_2, meta_loss="online", best=best),
        "sca_every_round": bounds.sca_every_round,
    }
