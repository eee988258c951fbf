"""The means of an environment that states no law, read from `Outcome.mean` by playing it."""

import math

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.claims import claims_of, play_uniformly, problem_for
from jaxll._core.environment import Environment
from jaxll._core.law import Law
from jaxll._core.records import Outcome, Round
from jaxll._core.spaces import JointSimplex

_SEEDS = 3
_MAX_MEANS = 10**8
_STEADY_ROUNDS = 2


def _refusal(env: Environment, reason: str) -> ValueError:
    return ValueError(
        f"cannot certify this {type(env).__name__}: {reason}. Against an adversary, "
        "bounds.decreasing_hedge and bounds.adversarial_lifelong hold without any assumption"
    )


def played_law(env: Environment, *, num_rounds: int | None, num_tasks: int | None) -> Law:
    claims, is_joint = claims_of(env), isinstance(env.space, JointSimplex)
    if not env.space.is_distribution:
        raise _refusal(env, f"the assumptions are about experts, not {env.space}")
    if not claims.oblivious:
        raise _refusal(env, "its losses may depend on the plays; if not, set `oblivious = True`")
    if env.task_lengths is not None:
        raise _refusal(env, "its tasks differ in length")
    if num_rounds is None and not claims.stationary:
        raise _refusal(env, "its means may change by round, so num_rounds is needed")
    if is_joint and num_tasks is None:
        raise _refusal(env, "it has no number of tasks, so num_tasks is needed")
    problem = problem_for(env, num_rounds, num_tasks)
    rounds = min(problem.num_rounds, _STEADY_ROUNDS) if claims.stationary else problem.num_rounds
    if not is_joint and rounds * math.prod(env.space.loss_shape) > _MAX_MEANS:
        raise _refusal(env, f"it has over {_MAX_MEANS:,} means; if constant, set `stationary`")

    def mean_of(round: Round, outcome: Outcome) -> Array:
        if round.awake is not None:
            raise _refusal(env, "it has sleeping experts, whose totals cannot be compared")
        if outcome.mean is None:
            raise _refusal(env, "it gives no means; set `Outcome.mean`, or give it a `law`")
        return outcome.mean

    def ends(means: Array) -> tuple[Array, Array]:
        return (means.min(0), means.max(0)) if is_joint else (means, means)

    @jax.jit
    def play(key: PRNGKeyArray) -> tuple[Array, Array]:
        """Return each task's least and largest means `[K, G, H]`; or, twice, all `[K, T, M]`."""
        return play_uniformly(env, claims, problem, key, mean_of, num_rounds=rounds, of_task=ends)

    lowest, highest = jax.device_get(play(jax.random.key(0)))
    if not np.isfinite(lowest).all():
        raise _refusal(env, "its means are not finite")
    if not all(np.array_equal(play(jax.random.key(seed))[0], lowest) for seed in range(1, _SEEDS)):
        raise _refusal(env, "its means differ from seed to seed")
    if is_joint and (lowest != highest).any():
        raise _refusal(env, "its means change within a task, where the theorems need them fixed")
    if not is_joint and (lowest != lowest[0]).any():
        raise _refusal(env, "its means change from task to task, but it has no representations")
    means = lowest if is_joint else lowest[0]
    is_constant = not is_joint and (means == means[0]).all()
    widenings = (env.loss_range[0] - env.shown_range[0], env.shown_range[1] - env.loss_range[1])
    # An infinite end widens by NaN, which `max` passes over since it comes after a number.
    return Law(means=means[0] if is_constant else means, perturbation=float(max(0, *widenings)))
