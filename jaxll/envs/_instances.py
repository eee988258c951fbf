"""Instances built to order. Only their counts and noise names affect compilation.

The constructions are this project's. The last three are the counterexamples of docs/theory.md.
"""

import math

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.random import Generator
from numpy.typing import ArrayLike

from jaxll._core.checks import as_choice, as_count, as_number
from jaxll._core.law import Noise
from jaxll._core.streams import as_key
from jaxll.envs._means import Stochastic
from jaxll.envs._perturbed import Perturbed

_MAX_MEANS = 2 * 10**8
_COIN_ATTEMPTS = 200
_DEFAULT_NOISE = {"tent": "bernoulli", "coins": "none", "flat": "bernoulli", "strict": "bernoulli"}


def numpy_generator(key: PRNGKeyArray | int) -> Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))


def check_size(**counts: int) -> None:
    """Refuse a table of means that would not fit in memory, before it is built."""
    if (size := math.prod(counts.values())) > _MAX_MEANS:
        raise ValueError(f"{' * '.join(counts)} is {size:,}, but must be at most {_MAX_MEANS:,}")


def sca(
    *,
    num_experts: int,
    gap: float,
    tau: int = 1,
    num_rounds: int | None = None,
    pattern: str = "tent",
    amplitude: float | None = None,
    noise: str | None = None,
    width: ArrayLike = 0.1,
    concentration: float = 10.0,
    key: PRNGKeyArray | int = 0,
) -> Stochastic:
    """One task that meets the SCA assumption (3.3) with exactly this `tau` and `gap`.

    From round `tau` on, one expert's mean total leads every other by `gap` a round. No earlier
    round has that property, and no larger gap holds from `tau`. The instance is fixed: every seed
    meets the same means. With `noise="none"` the losses themselves have the gap, which is the
    "adversarial with a gap" setting. The patterns are this project's:

    - `"tent"`: the rivals lead, fall behind by round `tau`, and then take turns to win a round, so
      no expert is best throughout.
    - `"coins"`: the means are fair coins for the first (1 - gap) tau rounds. Every learner pays on
      the order of sqrt(tau ln M).
    - `"flat"`: constant means, 1/2 - gap against 1/2. The hard instance for ln(M)/gap.
    - `"strict"`: means at random levels, with the gap in every round, as in (3.2).

    Args:
        num_experts: M, at least 2.
        gap: below 1/2 for `"tent"`, at most 1/2 for `"flat"`, and below 1 otherwise.
        tau: at most `num_rounds`; 1 for `"flat"` and `"strict"`.
        num_rounds: T. Only `"flat"` can do without.
        pattern: one of the names above.
        amplitude: how far a tent's rivals swing about 1/2; above `gap`. By default, halfway from
            `gap` to the largest that fits.
        noise: as in `Stochastic`. By default `"none"` for `"coins"`, else `"bernoulli"`.
        width: as in `Stochastic`.
        concentration: as in `Stochastic`.
        key: fixes which expert is the best, and whatever else the pattern draws.

    >>> import jaxll
    >>> env = jaxll.envs.sca(num_experts=4, num_rounds=100, tau=30, gap=0.1)
    >>> jaxll.certify(env).tau(0.1)
    30
    """
    if num_rounds is None and pattern != "flat":
        raise ValueError("num_rounds is needed, unless the pattern is 'flat'")
    steps = 1 if pattern == "flat" else as_count("num_rounds", num_rounds)
    experts = as_count("num_experts", num_experts, minimum=2)
    check_size(num_rounds=steps, num_experts=experts)
    risks = _risks(pattern, (steps, experts), tau, gap, amplitude, 1, numpy_generator(key))
    means = (risks[0] if pattern == "flat" else risks).clip(0, 1)
    noise = _DEFAULT_NOISE[pattern] if noise is None else noise
    return Stochastic(
        means, noise=noise, width=width, concentration=concentration, num_rounds=num_rounds
    )


def sca_lifelong(
    *,
    num_tasks: int,
    num_representations: int,
    num_hypotheses: int,
    gap: float,
    tau: int = 1,
    hypothesis_gap: float = 0.1,
    num_rounds: int | None = None,
    pattern: str = "tent",
    amplitude: float | None = None,
    noise: Noise | None = None,
    width: ArrayLike = 0.1,
    concentration: float = 10.0,
    key: PRNGKeyArray | int = 0,
) -> Stochastic:
    """K tasks that meet the thesis's Assumption 1 with exactly this `tau` and `gap`.

    The representations' best risks follow a pattern of `sca`, with a task for each of its rounds.
    On each task a representation has one best hypothesis, placed at random, and the others are
    `hypothesis_gap` worse. The instance is fixed; `FreshTasks` draws tasks for each seed instead.

    Args:
        num_tasks: K.
        num_representations: G, at least 2.
        num_hypotheses: H.
        gap: as in `sca`, less the room that `hypothesis_gap` takes.
        tau: in tasks, at most K.
        hypothesis_gap: Delta_h of (3.4), in [0, 1/2].
        num_rounds: the default n. A run may ask for any other.
        pattern: as in `sca`. `"strict"` is the strict gap (3.2).
        amplitude: as in `sca`, at most 1/2 - `hypothesis_gap`.
        noise: as in `sca`, or one name for each representation. `certify(env).best` tells which
            representation is the best; it depends only on `key` and G.
        width: as in `Stochastic`.
        concentration: as in `Stochastic`.
        key: fixes the best representation, the best hypotheses and whatever the pattern draws.

    >>> import jaxll
    >>> size = dict(num_tasks=50, num_representations=4, num_hypotheses=8)
    >>> round(jaxll.certify(jaxll.envs.sca_lifelong(tau=20, gap=0.1, **size)).gap(20), 6)
    0.1
    """
    tasks, rng = as_count("num_tasks", num_tasks), numpy_generator(key)
    representations = as_count("num_representations", num_representations, minimum=2)
    hypotheses = as_count("num_hypotheses", num_hypotheses)
    check_size(num_tasks=tasks, num_representations=representations, num_hypotheses=hypotheses)
    hypothesis_gap = as_number("hypothesis_gap", hypothesis_gap, high=0.5)
    top = 1 - hypothesis_gap if hypotheses > 1 else 1
    risks = _risks(pattern, (tasks, representations), tau, gap, amplitude, top, rng)
    is_worse = np.arange(hypotheses) != rng.integers(hypotheses, size=(*risks.shape, 1))
    means = (risks[..., None] + hypothesis_gap * is_worse).clip(0, 1)
    noise = _DEFAULT_NOISE[pattern] if noise is None else noise
    return Stochastic(
        means, noise=noise, width=width, concentration=concentration, num_rounds=num_rounds
    )


def _risks(
    pattern: str,
    shape: tuple[int, int],
    tau: int,
    gap: float,
    amplitude: float | None,
    top: float,
    rng: Generator,
) -> np.ndarray:
    """Build risks `[steps, experts]` of at most `top`, with exactly this tau and gap."""
    steps, experts = shape
    is_strict = as_choice("pattern", pattern, _DEFAULT_NOISE) in ("flat", "strict")
    if is_strict and as_count("tau", tau) != 1:
        raise ValueError(f"tau must be 1 for the pattern {pattern!r}, whose gap is in every step")
    if amplitude is not None and pattern != "tent":
        raise ValueError(f"amplitude belongs to the pattern 'tent', not to {pattern!r}")
    tau, gap = as_count("tau", tau, maximum=steps), as_number("gap", gap, low=-math.inf)
    largest = {"tent": top - 0.5, "flat": 0.5}.get(pattern, top)
    if not (0 < gap < largest or (is_strict and gap == largest)):
        hint = "" if top == 1 or pattern == "flat" else "; a smaller hypothesis_gap allows more"
        feasible = f"(0, {largest:g}{']' if is_strict else ')'} for the pattern {pattern!r}{hint}"
        raise ValueError(f"gap is {gap:g}, but must be in {feasible}")
    # Each pattern makes column 0 the best, and this order then hides it.
    order = rng.permutation(experts)
    if pattern == "flat":
        return np.tile(0.5 - gap * (order == 0), (steps, 1))
    if pattern == "coins":
        return top * _coins(steps, experts, tau, gap / top, rng)[:, order]
    if pattern == "strict":  # one rival is worse by exactly the gap, and the others by more
        best = rng.uniform(0, top - gap, (steps, 1))
        extra = rng.uniform(0, top - gap - best, (steps, experts - 2))
        return np.column_stack([best, best + gap, best + gap + extra])[:, order]
    swing = as_number("amplitude", (gap + largest) / 2 if amplitude is None else amplitude)
    if not gap < swing <= largest + 1e-12:
        raise ValueError(f"amplitude is {swing:g}, but must be in ({gap:g}, {largest:g}]")
    return _tent(steps, experts, tau, gap, min(swing, largest))[:, order]


def _tent(steps: int, experts: int, tau: int, gap: float, amplitude: float) -> np.ndarray:
    """Rival j trails by gap t + amplitude e_j(t): e is a tent below 0 up to tau, then pulses."""
    t, rivals = np.arange(steps + 1)[:, None], np.arange(1, experts)
    pulses = (t - tau - rivals) % max(2, experts - 1) == 0
    excess = np.where(t <= tau, -np.minimum(t, tau - t), pulses)
    return np.column_stack([np.full(steps, 0.5 - gap), 0.5 + amplitude * np.diff(excess, axis=0)])


def _coins(steps: int, experts: int, tau: int, gap: float, rng: Generator) -> np.ndarray:
    """Toss fair coins for as long as their leader can still gain gap * tau by step tau."""
    if not (tosses := math.floor((1 - gap) * tau + 1e-9)):
        raise ValueError(f"the pattern 'coins' needs a tau of at least {math.ceil(1 / (1 - gap))}")
    for _ in range(_COIN_ATTEMPTS):
        coins = rng.integers(0, 2, (tosses, experts))
        coins = coins[:, np.argsort(coins.sum(0), kind="stable")]
        deficit = coins.sum(0) - coins[:, 0].sum()
        catch_up = np.clip((gap * tau - deficit) / (tau - tosses), gap, 1)
        # If no rival has to catch up, the gap is reached before tau.
        if catch_up[1] > gap + 2e-9 * tau:
            risks = np.full((steps, experts), gap)
            risks[:tosses], risks[tosses:tau] = coins, catch_up
            risks[tosses:, 0] = 0
            return risks
    raise ValueError(f"the coins' leader is ahead by chance; use a gap above about {tau**-0.5:.2g}")


def bernstein(
    *,
    num_experts: int,
    bernstein: float,
    gap: float,
    kappa: float = 1.0,
    largest_gap: float | None = None,
    num_rounds: int | None = None,
) -> Stochastic:
    """I.i.d. losses on which the (B, kappa)-Bernstein condition (3.5) is an equality.

    Expert 0 always loses 1/2 - `largest_gap`. A rival that is worse by d adds sign noise of
    variance B d^kappa - d^2, so that its excess loss has second moment B d^kappa. With finitely
    many experts some B fits every kappa, so kappa shows in the regret only while the horizon is too
    short to resolve the smallest gaps. The construction is this project's.

    Args:
        num_experts: M, at least 2.
        bernstein: B. An impossible value is refused with the range that the gaps allow.
        gap: the smallest d.
        kappa: the exponent, in [0, 1].
        largest_gap: the rivals' d are spaced geometrically from `gap` to this; all `gap` if None.
        num_rounds: the default horizon.

    >>> import jaxll
    >>> env = jaxll.envs.bernstein(num_experts=8, bernstein=0.3, kappa=0.5, gap=0.01)
    >>> round(jaxll.certify(env).bernstein(0.5), 6)
    0.3
    """
    experts = as_count("num_experts", num_experts, minimum=2, maximum=_MAX_MEANS)
    gap, kappa = as_number("gap", gap, high=0.5, positive=True), as_number("kappa", kappa, high=1)
    top = gap if largest_gap is None else as_number("largest_gap", largest_gap, low=gap, high=0.5)
    gaps = np.geomspace(gap, top, experts - 1)
    means = 0.5 - gaps[-1] + np.append(0, gaps)
    low, high = gaps[-1] ** (2 - kappa), ((means[1:] ** 2 + gaps**2) / gaps**kappa).min()
    if low > high:
        raise ValueError(f"no constant fits these gaps at kappa = {kappa:g}; lower largest_gap")
    constant = as_number("bernstein", bernstein, low=low * (1 - 1e-12), high=high * (1 + 1e-12))
    width = np.append(0, 2 * np.sqrt(np.maximum(constant * gaps**kappa - gaps**2, 0)))
    return Stochastic(means, noise="sign", width=width.clip(0, 1), num_rounds=num_rounds)


def masked_drift(
    *, tau: int, gap: float = 0.2, epsilon: float = 0.04, noise: str = "bernoulli"
) -> Perturbed:
    """Two experts and 2 tau rounds, on which Decreasing Hedge's regret grows as epsilon tau.

    Expert 0 is better in every round. For as long as (tau, gap) allows, its lead is 1.75 epsilon,
    which the perturbation (epsilon, -epsilon) turns into a deficit. Regret on the true losses then
    exceeds Theorem 1 as printed, while regret on the perturbed losses does not.

    Args:
        tau: the instance's exact tau.
        gap: its exact gap, in (0, 1).
        epsilon: in [0, gap / 2]. The thesis assumes less than gap / 4.
        noise: as in `Stochastic`.

    >>> import jaxll
    >>> jaxll.certify(jaxll.envs.masked_drift(tau=1000)).tau(0.2)
    1000
    """
    gap = as_number("gap", gap, high=1 - 1e-6, positive=True)
    epsilon = as_number("epsilon", epsilon, high=gap / 2)
    hidden = 1.75 * epsilon
    share = (1 - gap) / (1 - hidden)
    tau = as_count("tau", tau, minimum=math.ceil(1 / share), maximum=5 * 10**7)
    masked = max(1, math.floor(tau * share))
    lead = np.full(2 * tau, gap)
    lead[:masked] = hidden
    lead[masked:tau] = min(1, (gap * tau - hidden * masked) / (tau - masked))
    means = 0.5 + np.outer(lead, [-0.5, 0.5])
    return Perturbed(Stochastic(means, noise=noise), np.array([epsilon, -epsilon]))


def factor_n(*, num_tasks: int = 20, num_rounds: int | None = None) -> Stochastic:
    """Identical noiseless tasks, on which Algorithm 5's meta regret is proportional to n.

    The losses are [[0.2, 0.7], [0.4, 0.9]], so tau = 1, gap = 0.2 and B = 0.5. The meta term of
    Theorem 2 as printed does not grow with n.

    >>> import jaxll
    >>> jaxll.envs.factor_n(num_rounds=100).means.shape
    (20, 2, 2)
    """
    tasks = as_count("num_tasks", num_tasks, maximum=5 * 10**7)
    means = np.tile([[0.2, 0.7], [0.4, 0.9]], (tasks, 1, 1))
    return Stochastic(means, noise="none", num_rounds=num_rounds)


def lock_on(
    *, num_tasks: int, num_rounds: int = 20, gap: float = 0.1, num_hypotheses: int = 16
) -> Stochastic:
    """Identical tasks on which Algorithm 5 settles on the wrong representation if n is small.

    Representation 0 is noiseless, with best risk 1/2 - gap. Representation 1 is Bernoulli, with
    best risk 1/2. Their other hypotheses are 0.05 worse. The ERM's empirical risk flatters the
    noisy one, by more than the default gap up to n = 36. `meta_loss="online"` has no such bias.

    >>> import jaxll
    >>> certificate = jaxll.certify(jaxll.envs.lock_on(num_tasks=250))
    >>> certificate.best, certificate.erm_best
    (0, 1)
    """
    tasks, hypotheses = as_count("num_tasks", num_tasks), as_count("num_hypotheses", num_hypotheses)
    check_size(num_tasks=tasks, num_representations=2, num_hypotheses=hypotheses)
    best = np.array([[0.5 - as_number("gap", gap, high=0.5, positive=True)], [0.5]])
    means = np.tile(best + 0.05 * (np.arange(hypotheses) > 0), (tasks, 1, 1))
    return Stochastic(means, noise=("none", "bernoulli"), num_rounds=num_rounds)
