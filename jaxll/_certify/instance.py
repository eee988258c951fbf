"""What is known about an environment's losses, in one form for every kind of environment."""

import dataclasses
from typing import Any

import numpy as np

from jaxll import bounds
from jaxll._core.checks import as_count, is_traced
from jaxll._core.environment import Environment, as_environment
from jaxll.envs._bernoulli import Bernoulli
from jaxll.envs._minimum import BINOMIAL_NOISES, Minima
from jaxll.envs._perturbed import Perturbed
from jaxll.envs._resampled import Resampled
from jaxll.envs._stochastic import Stochastic, has_noise
from jaxll.envs._table import Table
from jaxll.envs._tasks.suite import SuiteInstance
from jaxll.envs._wrappers import FreshTasks, layers, loss_source

_BIAS_DRAWS = 512
_BIAS_ELEMENTS = 2**22
_MAX_BINOMIAL_TERMS = 10**9  # past this, the exact bias would take minutes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Instance:
    """Float64 facts. A single task has S = 1 if its means are constant, and else S = T."""

    means: np.ndarray  # [K, G, H], or [S, M]
    moments: np.ndarray | None  # E (loss - best's loss)^2: [K, G, H], or [1, M] if i.i.d.
    iid_means: np.ndarray | None  # the means that `moments` belong to
    num_rounds: int | None
    tolerance: float  # differences of means below this are rounding
    loss_range: tuple[float, float] = (0.0, 1.0)
    is_exact: bool = True
    is_constant: bool = False
    bias: np.ndarray | None = None
    bias_basis: str | None = None
    names: tuple[str, ...] | None = None
    epsilon: float = 0.0
    is_bandit: bool = False
    is_population: bool = False

    @property
    def is_lifelong(self) -> bool:
        return self.means.ndim == 3

    @property
    def width(self) -> float:
        return self.loss_range[1] - self.loss_range[0]

    def bernstein(self, kappa: float = 1.0) -> np.ndarray | None:
        """The smallest B of (3.5): `[K, G]`, or `[1]`."""
        if self.moments is None or self.iid_means is None:
            return None
        excess = self.iid_means - self.iid_means.min(-1, keepdims=True)
        is_tied = excess <= 1e-3 * self.tolerance
        ratios = self.moments / np.where(is_tied, 1, excess) ** kappa
        if kappa > 0:
            ratios = np.where(is_tied, np.where(self.moments > self.tolerance, np.inf, 0), ratios)
        return ratios.max(-1)

    def bias_bound(self) -> np.ndarray | None:
        """`bounds.erm_bias` for each (k, g)."""
        constants = self.bernstein()
        if not self.is_lifelong or self.num_rounds is None or np.isinf(self.width):
            return None
        assert constants is not None
        size = {"num_rounds": self.num_rounds, "num_hypotheses": self.means.shape[-1]}
        return self.width * np.asarray(bounds.erm_bias(**size, bernstein=constants / self.width))


def describe(env: Environment, num_rounds: int | None) -> Instance:
    if not isinstance(env, Environment) and np.ndim(env) > 0:
        raise ValueError(
            "env must be an Environment: use envs.Bernoulli(means) for means, or "
            "envs.Table(losses) for recorded losses"
        )
    chain = layers(as_environment("env", env))
    if is_traced(env):
        raise ValueError("certify works on the host in float64, so call it outside jit and grad")
    if num_rounds is not None:
        num_rounds = as_count("num_rounds", num_rounds)
        env.check_horizon(num_rounds=num_rounds, num_tasks=1)
    base, num_rounds = loss_source(env), num_rounds or env.num_rounds
    if isinstance(base, Bernoulli):
        base = Stochastic(base.means)
    elif isinstance(base, SuiteInstance) and not base.swing.any():
        noise = ["uniform" if width else "bernoulli" for width in base.width[:, 0]]
        base = Stochastic(base.means, noise=noise, width=base.width)
    if isinstance(base, Stochastic):
        instance = _from_noise(base, num_rounds)
    elif isinstance(base, Resampled):
        instance = _from_pools(base, num_rounds)
    elif isinstance(base, Table):
        instance = _from_table(base, num_rounds)
    else:
        raise ValueError(
            f"cannot certify this {type(base).__name__}: certify takes Bernoulli, Stochastic, "
            "Resampled and Table, also inside Perturbed, FreshTasks or Bandit. If you know its "
            "means, certify envs.Stochastic(means). Against an adversary, bounds.decreasing_hedge "
            "and bounds.adversarial_lifelong hold without any assumption"
        )
    return dataclasses.replace(
        instance,
        names=env.names,
        epsilon=sum(float(layer._size) for layer in chain if isinstance(layer, Perturbed)),
        is_bandit=env.feedback == "bandit",
        is_population=any(isinstance(layer, FreshTasks) for layer in chain),
    )


def _tolerance(values: Any, means: np.ndarray) -> float:
    """Means that were given in float32 carry its rounding."""
    return max(1e-9, float(np.finfo(values.dtype).eps)) * (float(np.abs(means).max()) or 1.0)


def _at_best(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, means.argmin(-1)[..., None], -1)


def _from_noise(env: Stochastic, num_rounds: int | None) -> Instance:
    means = np.atleast_2d(np.asarray(env.means, float))
    known: dict[str, Any] = {"num_rounds": num_rounds, "tolerance": _tolerance(env.means, means)}
    if not env.stationary:
        return Instance(means=means[:num_rounds], moments=None, iid_means=None, **known)
    coin, square = means * (1 - means), np.asarray(env.width, float) ** 2
    variances = {
        "bernoulli": coin,
        "beta": coin / (env.concentration + 1),
        "uniform": square / 12,
        "sign": square / 4,
    }
    variance = np.zeros_like(means)
    for noise, value in variances.items():
        variance = np.where(has_noise(env.noise, noise), value, variance)
    excess = means - means.min(-1, keepdims=True)
    is_rival = np.arange(means.shape[-1]) != means.argmin(-1)[..., None]
    independent = (variance + _at_best(variance, means)) * is_rival + excess**2
    moments = np.where(has_noise(env.noise, "shared"), excess, independent)
    instance = Instance(
        means=means, moments=moments, iid_means=means, is_constant=means.ndim == 2, **known
    )
    if not instance.is_lifelong or num_rounds is None:
        return instance
    minima, is_binomial = Minima.of(means, env.noise), has_noise(env.noise, *BINOMIAL_NOISES)
    bound: Any = instance.bias_bound()
    if minima.means.size * minima.window(num_rounds)[1] > _MAX_BINOMIAL_TERMS:
        return dataclasses.replace(instance, bias=bound, bias_basis="bound")
    bias = np.where(is_binomial.T, minima.bias(num_rounds), bound)
    basis = "exact" if is_binomial.all() else "bound"
    return dataclasses.replace(instance, bias=bias, bias_basis=basis)


def _excess_losses(rows: np.ndarray) -> np.ndarray:
    """Each row's losses less those of the hypothesis with the smallest mean."""
    return rows - _at_best(rows, rows.mean(0, keepdims=True))


def _estimate_bias(excess: np.ndarray, num_rounds: int, rng: np.random.Generator) -> np.ndarray:
    """The ERM's mean advantage over the best hypothesis, on tasks drawn from a pool."""
    flat, chances = excess.reshape(len(excess), -1), np.full(len(excess), 1 / len(excess))
    batch = int(np.clip(_BIAS_ELEMENTS // max(flat.shape), 1, _BIAS_DRAWS))
    minima = [
        (rng.multinomial(num_rounds, chances, batch) @ flat).reshape(-1, *excess.shape[1:]).min(-1)
        for _ in range(0, _BIAS_DRAWS, batch)
    ]
    return 0.0 - np.concatenate(minima).mean(0) / num_rounds


def _from_pools(env: Resampled, num_rounds: int | None) -> Instance:
    means, rng = np.atleast_2d(np.asarray(env.means, float)), np.random.default_rng(0)
    _, tasks, pool_of = np.unique(env._starts, return_index=True, return_inverse=True)
    moments, biases = [], []
    for task in tasks:
        excess = _excess_losses(env.pool(task))
        moments.append((excess**2).mean(0))
        if means.ndim == 3 and num_rounds is not None:
            biases.append(_estimate_bias(excess, num_rounds, rng))
    return Instance(
        means=means,
        moments=np.stack(moments)[pool_of],
        iid_means=means,
        num_rounds=num_rounds,
        tolerance=_tolerance(env.means, means),
        loss_range=env.loss_range,
        is_constant=means.ndim == 2,
        bias=np.stack(biases)[pool_of] if biases else None,
        bias_basis="estimate" if biases else None,
    )


def _from_table(env: Table, num_rounds: int | None) -> Instance:
    tables = env.losses if env.losses.ndim == 4 else env.losses[None]
    rounds = num_rounds or env.num_rounds
    lengths = np.full(len(tables), rounds) if env.task_lengths is None else env.task_lengths
    lengths = np.minimum(lengths, rounds)
    if env.awake is not None:
        awake = np.reshape(env.awake, tables.shape)
        if not all(task[:length].all() for task, length in zip(awake, lengths, strict=True)):
            raise ValueError(
                "cannot certify a Table with sleeping experts: the SCA assumption compares totals "
                "over the same rounds. Keep only the rounds or the experts that have no blanks"
            )
    averages, moments = [], []
    for table, length in zip(tables, lengths, strict=True):
        rows = np.asarray(table[:length], float)
        averages.append(rows.mean(0))
        moments.append((_excess_losses(rows) ** 2).mean(0))
    # A short task counts in proportion to its length, as it does in the regret.
    means = rows if env.losses.ndim == 2 else np.stack(averages) * (lengths / rounds)[:, None, None]
    instance = Instance(
        means=means,
        moments=np.stack(moments),
        iid_means=np.stack(averages),
        num_rounds=rounds,
        tolerance=_tolerance(env.losses, means),
        loss_range=env.loss_range,
        is_exact=False,
    )
    bias = instance.bias_bound()
    return dataclasses.replace(instance, bias=bias, bias_basis=None if bias is None else "bound")
