"""What is known about an environment's losses, in one form for every kind of environment."""

from collections.abc import Iterable

import numpy as np

from jaxll import bounds
from jaxll._core.environment import Environment
from jaxll._core.law import Law, Pool, has_noise
from jaxll._core.minima import BINOMIAL_NOISES, Minima
from jaxll._core.spaces import JointSimplex
from jaxll.envs import Examples

_BIAS_DRAWS = 512
_BIAS_ELEMENTS = 2**22
_MAX_BINOMIAL_TERMS = 10**9  # past this, the exact bias would take minutes


class Instance:
    """Float64 facts. A single task has S = 1 if its means are constant, and else S = T."""

    means: np.ndarray  # [K, G, H], or [S, M]
    # Where rounds are i.i.d., the means and E (loss - best's loss)^2: [K, G, H], or [1, M].
    iid_means: np.ndarray | None = None
    moments: np.ndarray | None = None
    bias: np.ndarray | None = None  # the ERM's, [K, G]
    bias_basis: str | None = None

    def __init__(
        self, env: Environment, law: Law, num_rounds: int | None, num_tasks: int | None
    ) -> None:
        given = _as_means(env, law)
        self.num_rounds, self.names, self.epsilon = num_rounds, env.names, float(law.perturbation)
        self.width = env.loss_range[1] - env.loss_range[0]
        self.is_lifelong, self.is_constant = given.ndim > 2, given.ndim == 1
        self.is_recorded, self.is_population = law.is_recorded, law.is_population
        self.is_bandit = env.feedback == "bandit"
        self.has_heads = isinstance(env, Examples)  # hypotheses that learn, so no rounds are i.i.d.
        if law.is_recorded:
            self._read_table(given, env, law)
        else:
            self.means = np.atleast_2d(given).astype(float, copy=False)
        # Differences of means below this are rounding, which is float32's if they came in that.
        rounding = max(1e-9, float(np.finfo(given.dtype).eps))
        self.tolerance = rounding * (float(np.abs(self.means).max()) or 1.0)

        if self.has_heads:
            self.moments = self.iid_means = None
        elif law.is_recorded:
            self._bound_bias()
        elif given.ndim == 2:
            self.means = self.means[:num_rounds]
        elif law.pools is not None:
            self._read_pools(law.pools())
        else:
            self._read_noise(law)
        for name in ("means", "iid_means", "moments", "bias"):
            if self.is_lifelong and not law.is_population and getattr(self, name) is not None:
                setattr(self, name, getattr(self, name)[:num_tasks])
        self.risks = self.means.min(-1) if self.is_lifelong else self.means  # [steps, experts]
        steps = num_rounds if self.is_constant else len(self.risks)
        self.horizon = None if law.is_population else steps

    @property
    def size(self) -> dict[str, int]:
        """The counts, as the bounds name them."""
        counts = ("num_tasks", "num_representations", "num_hypotheses")
        if self.is_lifelong:
            return dict(zip(counts, self.means.shape, strict=True))
        return {"num_experts": self.means.shape[1]}

    def bernstein(self, kappa: float = 1.0) -> np.ndarray | None:
        """Return the smallest B of (3.5): `[K, G]`, or `[1]`."""
        if self.moments is None or self.iid_means is None:
            return None
        excess = self.iid_means - self.iid_means.min(-1, keepdims=True)
        is_tied = excess <= 1e-3 * self.tolerance
        ratios = self.moments / np.where(is_tied, 1, excess) ** kappa
        if kappa > 0:
            ratios = np.where(is_tied, np.where(self.moments > self.tolerance, np.inf, 0), ratios)
        return ratios.max(-1)

    def relative_bernstein(self) -> np.ndarray:
        """Return B in units of the width, as the bounds take it; infinite where it is not known."""
        table = self.bernstein()
        return np.full(self.means.shape[:-1], np.inf) if table is None else table / self.width

    def bias_bound(self) -> np.ndarray:
        """Return `bounds.erm_bias` for each (k, g)."""
        size = {"num_rounds": self.num_rounds, "num_hypotheses": self.means.shape[-1]}
        return self.width * bounds.erm_bias(**size, bernstein=self.relative_bernstein())

    def _bound_bias(self) -> None:
        if self.is_lifelong and self.num_rounds is not None and np.isfinite(self.width):
            self.bias, self.bias_basis = self.bias_bound(), "bound"

    def _read_noise(self, law: Law) -> None:
        self.iid_means = means = self.means
        is_binomial = has_noise(law.noise, *BINOMIAL_NOISES)
        if law.variances is not None or is_binomial.all():
            stated = 0.0 if law.variances is None else np.asarray(law.variances, float)
            variance = np.where(has_noise(law.noise, "bernoulli"), means * (1 - means), stated)
            excess = means - means.min(-1, keepdims=True)
            is_rival = np.arange(means.shape[-1]) != means.argmin(-1, keepdims=True)
            independent = (variance + _at_best(variance, means)) * is_rival + excess**2
            self.moments = np.where(has_noise(law.noise, "shared"), excess, independent)
        self._bound_bias()
        if self.bias is not None and self.num_rounds is not None:
            minima = Minima.of(means, law.noise)
            if minima.means.size * minima.window(self.num_rounds)[1] <= _MAX_BINOMIAL_TERMS:
                self.bias = np.where(is_binomial.T, minima.bias(self.num_rounds), self.bias)
                self.bias_basis = "exact" if is_binomial.all() else "bound"

    def _read_pools(self, pools: Iterable[Pool]) -> None:
        self.iid_means, self.moments = self.means, np.empty_like(self.means)
        bias, rng = np.empty(self.means.shape[:-1]), np.random.default_rng(0)
        for tasks, rows in pools:
            excess = _excess_losses(rows)
            self.moments[tasks] = (excess**2).mean(0)
            if self.is_lifelong and self.num_rounds is not None:
                bias[tasks] = _estimate_bias(excess, self.num_rounds, rng)
                self.bias, self.bias_basis = bias, "estimate"

    def _read_table(self, losses: np.ndarray, env: Environment, law: Law) -> None:
        """Let recorded losses, `[T, M]` or `[K, n, G, H]`, stand in for means."""
        tables = losses if self.is_lifelong else losses[None]
        rounds, given = self.num_rounds or tables.shape[1], env.task_lengths
        lengths = np.minimum(np.full(len(tables), rounds) if given is None else given, rounds)
        awake = np.reshape(law.awake, tables.shape) if law.awake is not None else None
        averages, moments = [], []
        for task, length in enumerate(lengths):
            if awake is not None and not awake[task, :length].all():
                raise ValueError(
                    "cannot certify a Table with sleeping experts: SCA compares totals over the "
                    "same rounds. Keep only the rounds or the experts that have no blanks"
                )
            rows = np.asarray(tables[task, :length], float)
            averages.append(rows.mean(0))
            moments.append((_excess_losses(rows) ** 2).mean(0))
        self.iid_means, self.moments = np.stack(averages), np.stack(moments)
        # A short task counts in proportion to its length, as it does in the regret.
        shares = (lengths / rounds)[:, None, None]
        self.means = self.iid_means * shares if self.is_lifelong else rows


def _as_means(env: Environment, law: Law) -> np.ndarray:
    means, cell = np.asarray(law.means), env.space.loss_shape
    leading = (1 + law.is_recorded,) if isinstance(env.space, JointSimplex) else (0, 1)
    if means.shape[-len(cell) :] != cell or means.ndim - len(cell) not in leading:
        raise ValueError(
            f"{type(env).__name__}.law has means {list(means.shape)}, which are not [M], [T, M] or "
            f"[K, G, H] for {env.space}"
        )
    return means if means.dtype == np.float32 else means.astype(float, copy=False)


def _at_best(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, means.argmin(-1, keepdims=True), -1)


def _excess_losses(rows: np.ndarray) -> np.ndarray:
    """Return each row's losses less those of the hypothesis with the smallest mean."""
    return rows - _at_best(rows, rows.mean(0, keepdims=True))


def _estimate_bias(excess: np.ndarray, num_rounds: int, rng: np.random.Generator) -> np.ndarray:
    """Estimate the ERM's mean advantage over the best hypothesis, on tasks drawn from a pool."""
    flat, chances = excess.reshape(len(excess), -1), np.full(len(excess), 1 / len(excess))
    batch = int(np.clip(_BIAS_ELEMENTS // max(flat.shape), 1, _BIAS_DRAWS))
    minima = [
        (rng.multinomial(num_rounds, chances, batch) @ flat).reshape(-1, *excess.shape[1:]).min(-1)
        for _ in range(0, _BIAS_DRAWS, batch)
    ]
    return 0.0 - np.concatenate(minima).mean(0) / num_rounds
