"""The numbers of a certificate, apart from the words that report them."""

import functools
import math

import numpy as np

from jaxll._certify.curve import Curve
from jaxll._certify.instance import Instance
from jaxll._certify.theorems import Guarantee, guarantees
from jaxll._core.checks import as_count, as_number


class Figures:
    def __init__(self, _instance: Instance) -> None:
        self._instance = instance = _instance
        self._risks = instance.means.min(-1) if instance.is_lifelong else instance.means
        self._is_steady = instance.is_constant or instance.is_population
        self._curve = self._curve_of(self._risks)

    def _curve_of(self, risks: np.ndarray) -> Curve:
        risks = risks.mean(0, keepdims=True) if self._is_steady else risks
        return Curve(risks, self._instance.tolerance)

    @property
    def _horizon(self) -> int | None:
        if self._instance.is_population:
            return None
        return self.num_rounds if self._instance.is_constant else len(self._risks)

    @property
    def exact(self) -> bool:
        """True if the figures come from true means, and False if from recorded losses."""
        return self._instance.is_exact

    @property
    def num_rounds(self) -> int | None:
        """The rounds in a task."""
        return self._instance.num_rounds

    @property
    def best(self) -> int | None:
        """g* or i*, whose total risk is the smallest. None if there is a tie, and SCA fails."""
        return None if self.tied else self._curve.leader

    @property
    def tied(self) -> tuple[int, ...]:
        """Those that share the smallest total risk; empty if one alone has it."""
        return self._curve.tied

    def gap(self, tau: int) -> float:
        """The largest gap that holds at every step from `tau` on. SCA needs it to be positive."""
        tau = as_count("tau", tau, maximum=self._horizon or 2**31 - 1)
        return float(self._curve.gaps[0 if self._is_steady else tau - 1])

    def tau(self, gap: float) -> int | None:
        """The first step from which `gap` holds, or None if it does not hold at the horizon.

        `tau(0)` is the first step from which the best is strictly ahead.
        """
        return self._curve.tau(as_number("gap", gap))

    @property
    def gaps(self) -> np.ndarray:
        """`[steps]`, the whole curve: `gaps[tau - 1]` is `gap(tau)`. `[1]` for constant means."""
        return self._curve.gaps

    @property
    def running_gap(self) -> np.ndarray:
        """`[steps]`: the best's lead over its nearest rival after each step, per step."""
        return self._curve.running_gap

    @property
    def strict_gap(self) -> float:
        """The best's least lead in any one step. The strict gap (3.2) needs it to be positive."""
        leader = self._curve.leader
        leads = np.delete(self._risks, leader, 1) - self._risks[:, [leader]]
        lead = float(leads.min(initial=math.inf))
        return lead if abs(lead) > self._instance.tolerance else 0.0

    @property
    def winners(self) -> np.ndarray:
        """`[steps]`: who has the smallest risk in each step, or -1 where that is shared."""
        is_least = self._risks <= self._risks.min(1, keepdims=True) + self._instance.tolerance
        return np.where(is_least.sum(1) == 1, is_least.argmax(1), -1)

    @property
    def hypothesis_gap(self) -> float | None:
        """Delta_h of (3.4): the least lead of g*'s best hypothesis over its second best."""
        means = self._instance.iid_means
        if not self._instance.is_lifelong or self.best is None or means is None:
            return None
        leads = np.diff(np.sort(means[:, self.best], axis=-1)[:, :2], axis=-1)
        lead = float(leads.min(initial=math.inf))
        return lead if lead > self._instance.tolerance else 0.0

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
    def erm_bias(self) -> np.ndarray | None:
        """`[K, G]`: the best true risk minus the mean of what Algorithm 5's meta level is fed."""
        return self._instance.bias

    @property
    def erm_bias_basis(self) -> str | None:
        """What `erm_bias` is: `"exact"`, a Monte Carlo `"estimate"`, or an upper `"bound"`."""
        return self._instance.bias_basis

    @property
    def erm_best(self) -> int | None:
        """The representation that looks best once the ERM's bias is counted, where that is known.

        If it is not `best`, Algorithm 5 settles on the wrong one.
        """
        if self.erm_bias is None or self.erm_bias_basis == "bound":
            return None
        curve = self._curve_of(self._risks - self.erm_bias)
        return None if curve.tied else curve.leader

    @property
    def epsilon(self) -> float:
        """The largest perturbation; 0 if there is none."""
        return self._instance.epsilon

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
