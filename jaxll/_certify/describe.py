"""From an environment's law to the facts that the theorems need."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxll._certify.instance import Instance
from jaxll._certify.played import played_law
from jaxll._core.checks import Numbers, as_count, is_traced
from jaxll._core.claims import law_of
from jaxll._core.environment import Environment, as_environment
from jaxll._core.law import Law, Pool, has_noise
from jaxll._core.minima import BINOMIAL_NOISES, Minima
from jaxll._core.spaces import JointSimplex
from jaxll.envs._examples.environment import Examples

_BIAS_DRAWS = 512
_BIAS_ELEMENTS = 2**22
_MAX_BINOMIAL_TERMS = 10**9  # past this, the exact bias would take minutes


def describe(env: Environment, *, num_rounds: int | None, num_tasks: int | None) -> Instance:
    if not isinstance(env, Environment) and np.ndim(env) > 0:
        raise ValueError(
            "env must be an Environment: use envs.Bernoulli(means) for means, or "
            "envs.Table(losses) for recorded losses"
        )
    if is_traced(as_environment("env", env)):
        raise ValueError("certify works on the host in float64, so call it outside jit and grad")
    num_rounds = env.num_rounds if num_rounds is None else as_count("num_rounds", num_rounds)
    num_tasks = env.num_tasks if num_tasks is None else as_count("num_tasks", num_tasks)
    env.check_horizon(num_rounds=num_rounds or 1, num_tasks=num_tasks or 1)
    if isinstance(env, Examples) and env.shuffle:
        raise ValueError(
            "the heads' losses depend on the rows' order, so certify with shuffle=False"
        )
    law = law_of(env) or played_law(env, num_rounds=num_rounds, num_tasks=num_tasks)
    given = _as_means(env, law)
    instance = Instance(
        means=np.atleast_2d(given),
        num_rounds=num_rounds,
        tolerance=0.0,
        loss_range=env.loss_range,
        is_constant=given.ndim == 1,
        names=env.names,
        epsilon=float(law.perturbation),
        is_bandit=env.feedback == "bandit",
        is_population=law.is_population,
        has_heads=isinstance(env, Examples),
    )
    if law.is_recorded:
        instance = _from_table(instance, law.awake, env.task_lengths)
    else:
        instance = dataclasses.replace(instance, means=np.asarray(instance.means, float))
    # Means that were given in float32 carry its rounding.
    rounding = max(1e-9, float(np.finfo(given.dtype).eps))
    tolerance = rounding * (float(np.abs(instance.means).max()) or 1.0)
    instance = dataclasses.replace(instance, tolerance=tolerance)
    if instance.has_heads:
        instance = dataclasses.replace(instance, moments=None, iid_means=None)
    elif law.is_recorded:
        instance = _with_bias_bound(instance)
    elif given.ndim == 2:
        instance = dataclasses.replace(instance, means=instance.means[:num_rounds])
    elif law.pools is not None:
        instance = _from_pools(instance, law.pools())
    else:
        instance = _from_noise(instance, law)
    return _first_tasks(instance, None if law.is_population else num_tasks)


def _as_means(env: Environment, law: Law) -> np.ndarray:
    means, cell = np.asarray(law.means), env.space.loss_shape
    leading = (1 + law.is_recorded,) if isinstance(env.space, JointSimplex) else (0, 1)
    if means.shape[-len(cell) :] != cell or means.ndim - len(cell) not in leading:
        raise ValueError(
            f"{type(env).__name__}.law has means {list(means.shape)}, which are not [M], [T, M] or "
            f"[K, G, H] for {env.space}"
        )
    return means if means.dtype == np.float32 else means.astype(float, copy=False)


def _first_tasks(instance: Instance, count: int | None) -> Instance:
    if not instance.is_lifelong:
        return instance
    tables = {name: getattr(instance, name) for name in ("means", "moments", "iid_means", "bias")}
    kept = {name: table[:count] for name, table in tables.items() if table is not None}
    return dataclasses.replace(instance, **kept)


def _with_bias_bound(instance: Instance) -> Instance:
    bias = instance.bias_bound()
    return dataclasses.replace(instance, bias=bias, bias_basis=None if bias is None else "bound")


def _at_best(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, means.argmin(-1)[..., None], -1)


def _from_noise(instance: Instance, law: Law) -> Instance:
    means, rounds = instance.means, instance.num_rounds
    is_binomial = has_noise(law.noise, *BINOMIAL_NOISES)
    instance = dataclasses.replace(instance, iid_means=means)
    if law.variances is not None or is_binomial.all():
        stated = 0.0 if law.variances is None else np.asarray(law.variances, float)
        variance = np.where(has_noise(law.noise, "bernoulli"), means * (1 - means), stated)
        excess = means - means.min(-1, keepdims=True)
        is_rival = np.arange(means.shape[-1]) != means.argmin(-1)[..., None]
        independent = (variance + _at_best(variance, means)) * is_rival + excess**2
        moments = np.where(has_noise(law.noise, "shared"), excess, independent)
        instance = dataclasses.replace(instance, moments=moments)
    instance = _with_bias_bound(instance)
    if instance.bias is None or rounds is None:
        return instance
    minima = Minima.of(means, law.noise)
    if minima.means.size * minima.window(rounds)[1] > _MAX_BINOMIAL_TERMS:
        return instance
    bias = np.where(is_binomial.T, minima.bias(rounds), instance.bias)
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


def _from_pools(instance: Instance, pools: Iterable[Pool]) -> Instance:
    means, rounds, rng = instance.means, instance.num_rounds, np.random.default_rng(0)
    moments, bias = np.empty_like(means), np.empty(means.shape[:-1])
    for tasks, rows in pools:
        excess = _excess_losses(rows)
        moments[tasks] = (excess**2).mean(0)
        if instance.is_lifelong and rounds is not None:
            bias[tasks] = _estimate_bias(excess, rounds, rng)
    instance = dataclasses.replace(instance, moments=moments, iid_means=means)
    if not instance.is_lifelong or rounds is None:
        return instance
    return dataclasses.replace(instance, bias=bias, bias_basis="estimate")


def _from_table(
    instance: Instance, awake: Numbers | None, task_lengths: Numbers | None
) -> Instance:
    """`instance.means` holds the losses, `[T, M]` or `[K, n, G, H]`."""
    is_single = instance.means.ndim == 2
    tables = instance.means[None] if is_single else instance.means
    rounds = instance.num_rounds or tables.shape[1]
    lengths = np.minimum(
        np.full(len(tables), rounds) if task_lengths is None else task_lengths, rounds
    )
    if awake is not None:
        tasks = zip(np.reshape(awake, tables.shape), lengths, strict=True)
        if not all(task[:length].all() for task, length in tasks):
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
    means = rows if is_single else np.stack(averages) * (lengths / rounds)[:, None, None]
    return dataclasses.replace(
        instance,
        means=means,
        moments=np.stack(moments),
        iid_means=np.stack(averages),
        is_exact=False,
    )
