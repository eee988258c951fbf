"""The pure entry point."""

from jaxtyping import PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll._backends.lane import PerSeedArgs, SharedArgs
from jaxll._core.checks import is_traced
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.streams import as_key
from jaxll._engine.blocks import play_seeds
from jaxll._engine.exactness import fixed_metrics
from jaxll._engine.resuming import resume
from jaxll._game.game import RunInputs
from jaxll._game.memory import Footprint, device_bytes
from jaxll._game.plan import as_seed_ids, count_seeds, make_plan
from jaxll._game.recording import Record, split_record
from jaxll._results.result import Result


def simulate(
    learner: Learner,
    env: Environment,
    *,
    key: PRNGKeyArray | int,
    seeds: int | ArrayLike = 1,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    save_at: ArrayLike | None = None,
    save_by: str | None = None,
    record: Record = (),
    switches: int | None = None,
    state: PyTree = None,
    backend: str = "tuned",
) -> Result:
    """Run a learner in an environment, as a pure function for `jit`, `vmap` and `grad`.

    Hyperparameters, the environment's arrays, the key and an array of seeds may all be traced.
    A bad argument, or a play or loss that breaks the rules in any round, raises. Under a trace it
    cannot, and makes the results from there on NaN. For large jobs use `run`, which spreads the
    same computation over all cores and devices.

    Args:
        learner: any `Learner`.
        env: any `Environment`.
        key: a JAX key, or an integer to make one from.
        seeds: a count, or an array of ids. A seed's draws depend only on the key and its id, so
            two learners meet the same losses.
        num_rounds: rounds in each task; by default the environment's own.
        num_tasks: tasks; by default the environment's own.
        save_at: increasing counts of completed tasks or rounds at which results are kept. The run
            ends at the last. By default, up to 100 that end at the horizon.
        save_by: what `save_at` counts: by default `"round"` for a single task, and else `"task"`.
            Rounds are counted over all tasks, and a task under way counts as if it ended there.
        record: what else to keep. A dict from names to `Metric`s or functions of a `Step`; or a
            list of such dicts and of `"realized_regret"`, `"loss"`, `"weights"`, `"meta_weights"`,
            `"expert_regret"`, `"expert_pseudo_regret"`, `"best_per_task_regret"`, `"final_state"`.
        switches: also keep `switching_regret`, against the best sequence of experts (or of
            representations, by task) with at most this many switches.
        state: an earlier result's `final_state`, for as many seeds. The learner goes on from it,
            and its rounds and tasks go on counting. The environment and the metrics start afresh.
        backend: `"tuned"`, or `"plain"` for an ordinary `lax.scan` under `jax.vmap`.

    Returns:
        A `Result` whose regrets have shape `[seeds, saves]`.

    >>> import jaxll
    >>> env = jaxll.envs.Bernoulli([0.3, 0.5])
    >>> jaxll.simulate(jaxll.learners.Hedge(), env, key=0, seeds=4, num_rounds=50).regret.shape
    (4, 50)
    """
    strings, metrics = split_record(record)
    plan = make_plan(
        learner,
        env,
        num_rounds=num_rounds,
        num_tasks=num_tasks,
        save_at=save_at,
        save_by=save_by,
        record=[*strings, metrics],
        switches=switches,
        backend=backend,
        resumes=state is not None,
    )
    # The ids alone can fill the memory, so the least that the results take is checked first.
    least = Footprint((("the metric 'regret'", 0, 4 * len(plan.save_at)),))
    least.check(device_bytes(), "the device has", seeds=count_seeds(seeds), lanes=0)
    shared, per_seed = (
        SharedArgs(RunInputs(learner, env, metrics), as_key(key)),
        PerSeedArgs(as_seed_ids(seeds)),
    )
    if state is not None:
        plan, clock, earlier = resume(state, shared.inputs, plan, shared.key, per_seed.seeds)
        shared, per_seed = shared._replace(clock=clock), per_seed._replace(state=earlier)
    (played, lane), exact = play_seeds(plan, shared, per_seed), []
    if state is None and lane is not None and not is_traced(played):
        exact = fixed_metrics(lane)
    return Result._from_arrays(
        played.metrics,
        seeds=per_seed.seeds,
        save_at=plan.save_at,
        by_task=plan.by_task,
        names=env.names,
        final_state=played.final_state,
        exact=dict.fromkeys(exact, True),
    )
