"""Run the meta level alone, where the law of what it is fed is known exactly."""

import functools
import json
from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxll._core.claims import claims_of, law_of
from jaxll._core.describe import describe
from jaxll._core.environment import Environment, as_environment
from jaxll._core.law import Law, has_noise
from jaxll._core.learner import Learner, as_learner
from jaxll._core.minima import BINOMIAL_NOISES, Minima
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import JointSimplex, Simplex, Space
from jaxll._game.plan import make_plan
from jaxll._results.result import Result
from jaxll._study.run import run
from jaxll.learners._lifelong.algorithm5 import algorithm5
from jaxll.learners._lifelong.lifelong import Lifelong

_MAX_TABLE = 5 * 10**8


class _TaskMinima(Environment):
    """A single task over representations. Its round k draws the ERMs' empirical risks on task k."""

    risks: Float[np.ndarray, "K G"]
    constant: Float[np.ndarray, "K G"]
    row: Int[np.ndarray, "K G"]
    first: Int[np.ndarray, " rows"]
    cumulative: Float[np.ndarray, "rows totals"]
    task_length: float
    is_population: bool = eqx.field(static=True)
    is_noisy: bool = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)
    oblivious = True

    def __init__(self, env: Environment, num_rounds: int) -> None:
        law = _binomial_law(env)
        minima = Minima.of(np.asarray(law.means), law.noise)
        first, count = minima.window(num_rounds)
        if len(first) * count > _MAX_TABLE:
            raise ValueError(
                f"{len(first):,} distinct (task, representation) pairs of {num_rounds:,} rounds "
                f"need {len(first) * count:,} probabilities, but the limit is {_MAX_TABLE:,}; use "
                "fewer or shorter tasks, or repeat their means"
            )
        self.cumulative = np.empty((len(first), count - 1), jnp.result_type(float))
        for rows, survival in minima.survival(num_rounds):
            self.cumulative[rows] = 1 - survival
        self.risks, self.constant = np.asarray(law.means).min(-1), minima.constant
        self.row, self.first = minima.row.astype(np.int32), first.astype(np.int32)
        self.task_length, self.names = float(num_rounds), env.names
        self.is_population = law.is_population
        self.is_noisy = not has_noise(law.noise, "none").all()

    @property
    def space(self) -> Space:
        return Simplex(self.risks.shape[1])

    def step(self, state: None, round: Round, play: Array) -> tuple[None, Outcome]:
        task = round.fork(0).integer(len(self.risks)) if self.is_population else round.index
        row, shape = jnp.asarray(self.row)[task], self.space.loss_shape
        uniform = round.uniform(shape) if self.is_noisy else jnp.full(shape, 0.5)
        count_at_most = jax.vmap(functools.partial(jnp.searchsorted, side="right"))
        steps = count_at_most(jnp.asarray(self.cumulative)[row], uniform)
        total = jnp.asarray(self.first)[row] + steps
        loss = jnp.asarray(self.constant)[task] + total / self.task_length
        return None, Outcome(loss=loss, mean=jnp.asarray(self.risks)[task])


def _binomial_law(env: Environment) -> Law:
    law = law_of(as_environment("env", env))
    is_plain = isinstance(env.space, JointSimplex) and env.feedback == "full"
    is_plain = is_plain and claims_of(env).oblivious
    if not (is_plain and law and has_noise(law.noise, *BINOMIAL_NOISES).all()) or law.perturbation:
        raise ValueError(
            "run_meta_only needs task sums that are binomial: Bernoulli or Stochastic with means "
            f"[K, G, H] and noise in {BINOMIAL_NOISES}, or FreshTasks of those. Use run for this "
            f"{type(env).__name__}"
        )
    return law


def _meta_learner(learner: Learner | Mapping[str, Learner]) -> Learner | dict[str, object]:
    if isinstance(learner, Mapping):
        return {name: _meta_learner(one) for name, one in learner.items()}
    spaces = as_learner("learner", learner).spaces
    if Simplex in spaces and JointSimplex not in spaces:
        return learner
    if not isinstance(learner, Lifelong) or learner.meta_loss != "erm":
        raise ValueError(
            "run_meta_only needs a meta learner, or a Lifelong with meta_loss='erm'; any other "
            "meta level depends on the within-task learners, so use run"
        )
    return learner.meta


def run_meta_only(
    learner: Learner | Mapping[str, Learner],
    env: Environment,
    *,
    key: PRNGKeyArray | int,
    seeds: int | ArrayLike,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    save_at: ArrayLike | None = None,
) -> Result:
    """Compute the meta regret under ERM feedback, without a round or a within-task learner.

    The meta level sees only each representation's smallest task sum, whose law is

        P(minimum > j) = product over h of P(Binomial(n, means[k, g, h]) > j).

    It is tabulated in float64 for each distinct row of means, over the totals that hold all but
    2e-12 of it, and inverted with one 24-bit draw. The results have the distribution of `run`'s,
    but not its draws. The tables take about 30 sqrt(n) bytes for each distinct row.

    Args:
        learner: a `Lifelong` with `meta_loss="erm"`, or just its meta learner, or a dict of named
            ones, which adds the first axis.
        env: `Bernoulli` or `Stochastic` with means `[K, G, H]` and noise `"bernoulli"`, `"shared"`
            or `"none"`, or `FreshTasks` of one.
        key: as in `run`.
        seeds: as in `run`.
        num_rounds: as in `run`.
        num_tasks: as in `run`.
        save_at: as in `run`; counts of tasks.

    Returns:
        A `Result` with `meta_regret`, `meta_pseudo_regret` and `meta_weights`. The fields that
        need a within-task learner, `regret` among them, are None.

    >>> import jaxll
    >>> env = jaxll.envs.factor_n(num_rounds=1000)
    >>> result = jaxll.run_meta_only(jaxll.learners.algorithm5(), env, key=0, seeds=1)
    >>> round(float(result.meta_regret[0, -1]))
    1180
    """
    _binomial_law(env)
    metas = _meta_learner(learner)
    plan = make_plan(algorithm5(), env, num_rounds=num_rounds, num_tasks=num_tasks, save_at=save_at)
    # A task of the user's is one round of the stand-in.
    options = {"num_rounds": plan.num_tasks, "save_at": plan.save_at, "record": "weights"}
    result = run(metas, _TaskMinima(env, plan.num_rounds), key=key, seeds=seeds, **options)  # type: ignore[arg-type]
    # The record should name what the user asked for, not the stand-in that was run.
    asked = {"num_rounds": plan.num_rounds, "num_tasks": plan.num_tasks, "record": ["meta_weights"]}
    experiment = result.info["experiment"] | asked | {"env": describe(env), "meta_only": True}
    factors = {"regret": plan.num_rounds, "pseudo_regret": plan.num_rounds, "weights": 1}
    return Result._from_arrays(
        {f"meta_{name}": factor * result.metrics[name] for name, factor in factors.items()},
        seeds=result.seeds,
        save_at=result.save_at,
        by_task=True,
        names=result.names,
        axes=result._axes,
        info=json.dumps(result.info | {"experiment": experiment}),
        exact={f"meta_{name}": result._is_exact(name) for name in factors},
    )
