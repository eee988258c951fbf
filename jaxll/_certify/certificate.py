"""`certify` and what it returns."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from jaxll._certify import report
from jaxll._certify.curve import Curve
from jaxll._certify.instance import Instance
from jaxll._certify.played import played_law
from jaxll._certify.theorems import Guarantee, guarantees, worst_regret
from jaxll._core.checks import as_count, as_number, is_traced
from jaxll._core.claims import law_of
from jaxll._core.environment import Environment, as_environment
from jaxll.envs import Examples


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class Certificate:
    """Which of the thesis's assumptions an instance meets, up to its horizon and no further.

    A step is a task for a lifelong instance, and a round otherwise; its experts are then the
    representations, each at its best hypothesis. All figures are float64, in the losses' units.
    What does not apply, or needs an unknown number of rounds, is None. `print` gives a report.
    Only `certify` makes one.

    Attributes:
        exact: True if the figures come from true means, and False if from recorded losses.
        num_rounds: the rounds in a task.
        epsilon: the largest perturbation; 0 if there is none.
        best: g* or i*, whose total risk is the smallest. None if there is a tie, and SCA fails.
        tied: those that share the smallest total risk; empty if one alone has it.
        gaps: `[steps]`, the whole curve: `gaps[tau - 1]` is `gap(tau)`. `[1]` for constant means.
        running_gap: `[steps]`, the best's lead over its nearest rival after each step, per step.
        erm_bias: `[K, G]`, the best true risk minus the mean of what Algorithm 5's meta level is
            fed.
        erm_bias_basis: what that is: `"exact"`, a Monte Carlo `"estimate"`, or an upper `"bound"`.
    """

    exact: bool
    num_rounds: int | None
    epsilon: float
    best: int | None
    tied: tuple[int, ...]
    gaps: np.ndarray
    running_gap: np.ndarray
    erm_bias: np.ndarray | None
    erm_bias_basis: str | None
    _instance: Instance
    _curve: Curve

    def __init__(self, _instance: Instance) -> None:
        instance, curve = _instance, Curve(_instance, _instance.risks)
        assign = vars(self).update  # a frozen class refuses plain assignment
        assign(_instance=instance, _curve=curve, num_rounds=instance.num_rounds)
        assign(exact=not instance.is_recorded, epsilon=instance.epsilon)
        assign(best=curve.best, tied=curve.tied, gaps=curve.gaps, running_gap=curve.running_gap)
        assign(erm_bias=instance.bias, erm_bias_basis=instance.bias_basis)

    def gap(self, tau: int) -> float:
        """The largest gap that holds at every step from `tau` on. SCA needs it to be positive."""
        tau = as_count("tau", tau, maximum=self._instance.horizon or 2**31 - 1)
        return float(self.gaps[min(tau, len(self.gaps)) - 1])

    def tau(self, gap: float) -> int | None:
        """The first step from which `gap` holds, or None if it does not hold at the horizon.

        `tau(0)` is the first step from which the best is strictly ahead.
        """
        return self._curve.tau(as_number("gap", gap))

    @property
    def strict_gap(self) -> float:
        """The best's least lead in any one step. The strict gap (3.2) needs it to be positive."""
        risks, leader = self._instance.risks, self._curve.leader
        return self._least(np.delete(risks, leader, 1) - risks[:, [leader]])

    @property
    def winners(self) -> np.ndarray:
        """`[steps]`: who has the smallest risk in each step, or -1 where that is shared."""
        risks = self._instance.risks
        is_least = risks <= risks.min(1, keepdims=True) + self._instance.tolerance
        return np.where(is_least.sum(1) == 1, is_least.argmax(1), -1)

    @property
    def hypothesis_gap(self) -> float | None:
        """Delta_h of (3.4): the least lead of g*'s best hypothesis over its second best."""
        means = self._instance.iid_means
        if not self._instance.is_lifelong or self.best is None or means is None:
            return None
        return self._least(np.diff(np.sort(means[:, self.best], axis=-1)[:, :2], axis=-1))

    def _least(self, leads: np.ndarray) -> float:
        lead = float(leads.min(initial=math.inf))
        return lead if abs(lead) > self._instance.tolerance else 0.0

    def bernstein(self, kappa: float = 1.0) -> float | None:
        """The smallest B for which (3.5) holds on every task and representation; may be infinite.

        None if the variances are unknown, or if the means change by round, since the condition is
        about i.i.d. losses.
        """
        constants = self._instance.bernstein(as_number("kappa", kappa, high=1))
        return None if constants is None else float(constants.max())

    @property
    def bernstein_table(self) -> np.ndarray | None:
        """`[K, G]`: B for kappa = 1, as `bounds.sca_lifelong` takes it."""
        return self._instance.bernstein() if self._instance.is_lifelong else None

    @property
    def erm_best(self) -> int | None:
        """The representation that looks best once the ERM's bias is counted, where that is known.

        If it is not `best`, Algorithm 5 settles on the wrong one.
        """
        if self.erm_bias is None or self.erm_bias_basis == "bound":
            return None
        return Curve(self._instance, self._instance.risks - self.erm_bias).best

    @property
    def plateau(self) -> int | None:
        """A rough count of the steps that Decreasing Hedge's regret needs to level off."""
        width = self._instance.width
        return None if math.isinf(width) else self._curve.plateau(width)

    @functools.cached_property
    def bounds(self) -> dict[str, Guarantee]:
        """The bounds that apply. Each has `statement`, `value`, `informative`, `tau` and `gap`.

        The keys are the names in `jaxll.bounds`: `decreasing_hedge`, `sca_single_task` and
        `squint_bernstein` for one task; `adversarial_lifelong`, `sca_lifelong` and
        `sca_every_round` for many, with `sca_lifelong_online` for `meta_loss="online"`. One that
        needs (tau, gap) is minimised over up to 16 points of the curve. It is `informative` if it
        is below the pseudo-regret of always playing the largest mean.
        """
        return guarantees(self._instance, self._curve)

    @property
    def notes(self) -> dict[str, str]:
        """What to know before quoting a result on this instance, by a short fixed name.

        - `tie`: the smallest total is shared, so SCA fails.
        - `no_rival`: there is one expert or representation.
        - `tau_is_1`: the best leads from the first step, so the instance does not test tau.
        - `late_tau`: it takes the lead only in the second half.
        - `short_horizon`: the horizon is below `plateau`.
        - `negative_regret`: the best loses some steps, so regret may be negative.
        - `infinite_bernstein`: different losses tie for the best risk, so B is infinite.
        - `lock_on`: the ERM's bias makes another representation look best.
        - `large_bias`: short of that, the bias is not below the gap.
        - `large_epsilon`: the perturbation is not below a quarter of the gap.
        - `empirical`: recorded losses stand in for means.
        - `heads`: the hypotheses learn, so Theorem 2 does not apply.
        - `unknown_rounds`, `unbounded`, `bandit`, `population`, `perturbed`: why no bound is given.
        """
        instance, first = self._instance, self.tau(0)
        horizon = instance.horizon or math.inf
        has_sca = not self.tied and first is not None
        has_rival = has_sca and self._curve.experts > 1
        is_locked = has_rival and self.erm_best not in (None, self.best)
        is_biased = self.erm_bias is not None and self.erm_bias.max() >= self.gaps[-1]
        is_perturbed = self.epsilon > 0 and not instance.is_lifelong and not self.tied
        applies = {
            "tie": not has_sca,
            "no_rival": has_sca and not has_rival,
            "tau_is_1": has_rival and first == 1 and not instance.is_population,
            "late_tau": has_rival and (first or 0) > max(1, horizon / 2),
            "short_horizon": has_rival and horizon < (self.plateau or 0),
            "negative_regret": has_rival and self.strict_gap < 0,
            "infinite_bernstein": self.bernstein() == math.inf,
            "lock_on": is_locked,
            "large_bias": has_rival and is_biased and not is_locked,
            "heads": instance.has_heads,
            "empirical": instance.is_recorded and not instance.has_heads,
            "perturbed": self.epsilon > 0 and instance.is_lifelong,
            "large_epsilon": is_perturbed and 4 * self.epsilon >= self.gaps[-1],
            "population": instance.is_population,
            "bandit": instance.is_bandit,
            "unbounded": math.isinf(instance.width),
            "unknown_rounds": self.num_rounds is None,
        }
        table = self.bernstein_table
        where = "" if table is None else f" on {np.isinf(table).mean():.1%} of (task, g) pairs"
        facts = self._facts | {"first": first, "horizon": horizon, "where": where}
        return report.notes([name for name in applies if applies[name]], facts)

    @functools.cached_property
    def _facts(self) -> report.Facts:
        """Collect all that `to_dict` holds and the report shows, but the notes and the bounds."""
        plain = ["num_rounds", "exact", "best", "tied", "gaps", "strict_gap", "winners"]
        plain += ["hypothesis_gap", "erm_bias_basis", "erm_best", "epsilon", "plateau"]
        return {
            **self._instance.size,
            **{name: getattr(self, name) for name in plain},
            "names": self._instance.names,
            "sca": self.best is not None,
            "pairs": [{"tau": tau, "gap": gap} for tau, gap in self._curve.corners(5)],
            "bernstein": self.bernstein(),
            "largest_erm_bias": None if self.erm_bias is None else float(self.erm_bias.max()),
            "worst_regret": worst_regret(self._instance),
        }

    def to_dict(self) -> dict[str, Any]:
        """The certificate as strict JSON data. An infinite value is the string `"inf"`."""
        bounds = {name: dataclasses.asdict(one) for name, one in self.bounds.items()}
        return _as_json(self._facts | {"notes": self.notes, "bounds": bounds})

    def __str__(self) -> str:
        return report.text(self._facts, self.bounds, self.notes)

    def __repr__(self) -> str:
        return f"<Certificate best={self.best} exact={self.exact}; print it for the report>"


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else _as_json(value.tolist())
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return "inf" if value == math.inf else value


def certify(
    env: Environment, *, num_rounds: int | None = None, num_tasks: int | None = None
) -> Certificate:
    """Check an instance against the thesis's assumptions, and evaluate its theorems there.

    With C[k, g] the sum of g's best risks over the first k steps, and g* the g of least C[K, g],

        gap(tau) = min over k >= tau and g != g* of (C[k, g] - C[k, g*]) / k.

    Args:
        env: one with a `law`, as those built from means, pools or tables have; or any oblivious
            one that sets `Outcome.mean`, which is played to read its means.
        num_rounds: rounds in a task; by default the environment's own, if it has one.
        num_tasks: tasks; by default the environment's own.

    >>> import jaxll
    >>> means = [[0.5, 0.3], [0.1, 0.5], [0.1, 0.5], [0.3, 0.5]]
    >>> certificate = jaxll.certify(jaxll.envs.Bernoulli(means))
    >>> certificate.best, certificate.tau(0.2), round(certificate.gap(2), 6)
    (0, 3, 0.1)
    """
    if not isinstance(env, Environment) and np.ndim(env) > 0:
        raise ValueError("env must be an Environment: envs.Bernoulli(means) or envs.Table(losses)")
    if is_traced(as_environment("env", env)):
        raise ValueError("certify works on the host in float64, so call it outside jit and grad")
    num_rounds = env.num_rounds if num_rounds is None else as_count("num_rounds", num_rounds)
    num_tasks = env.num_tasks if num_tasks is None else as_count("num_tasks", num_tasks)
    env.check_horizon(num_rounds=num_rounds or 1, num_tasks=num_tasks or 1)
    if isinstance(env, Examples) and env.shuffle:
        raise ValueError("heads' losses depend on the rows' order, so certify with shuffle=False")
    law = law_of(env) or played_law(env, num_rounds=num_rounds, num_tasks=num_tasks)
    return Certificate(Instance(env, law, num_rounds, num_tasks))
