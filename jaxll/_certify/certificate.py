"""`certify` and what it returns."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxll._certify import report
from jaxll._certify.describe import describe
from jaxll._certify.figures import Figures
from jaxll._certify.theorems import worst_regret
from jaxll._core.environment import Environment


class Certificate(Figures):
    """Which of the thesis's assumptions an instance meets, up to its horizon and no further.

    A step is a task for a lifelong instance, and a round otherwise; its experts are then the
    representations, each at its best hypothesis. All figures are float64, in the losses' units.
    What does not apply, or needs an unknown number of rounds, is None. `print` gives a report.
    Only `certify` makes one.
    """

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
        return report.notes(self)

    def to_dict(self) -> dict[str, Any]:
        """The certificate as strict JSON data. An infinite value is the string `"inf"`."""
        instance, bias = self._instance, self.erm_bias
        is_lifelong, shape = instance.is_lifelong, instance.means.shape
        counts = ("num_tasks", "num_representations", "num_hypotheses")
        size = dict(zip(counts, shape, strict=True)) if is_lifelong else {"num_experts": shape[1]}
        plain = ["num_rounds", "exact", "best", "tied", "gaps", "strict_gap", "winners"]
        plain += ["hypothesis_gap", "erm_bias_basis", "erm_best", "epsilon", "plateau", "notes"]
        return _as_json(
            size
            | {name: getattr(self, name) for name in plain}
            | {
                "names": instance.names,
                "sca": self.best is not None,
                "pairs": [{"tau": tau, "gap": gap} for tau, gap in self._curve.corners(5)],
                "bernstein": self.bernstein(),
                "largest_erm_bias": None if bias is None else float(bias.max()),
                "worst_regret": worst_regret(instance),
                "bounds": {name: dataclasses.asdict(one) for name, one in self.bounds.items()},
            }
        )

    def __str__(self) -> str:
        return report.text(self)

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
    return Certificate(describe(env, num_rounds=num_rounds, num_tasks=num_tasks))
