"""The host loop's entry point."""

import contextlib
import dataclasses
import math
import platform
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jaxll import __version__
from jaxll._archive.files import PathLike
from jaxll._archive.migrations import Arrays, Header
from jaxll._core.checks import as_count, as_number, is_stepped, is_traced
from jaxll._core.describe import distinct
from jaxll._core.environment import Environment
from jaxll._core.learner import Learner
from jaxll._core.streams import as_key
from jaxll._engine.resuming import state_shapes
from jaxll._game.plan import as_seed_ids, count_seeds
from jaxll._game.recording import Record
from jaxll._results.intervals import as_confidence
from jaxll._results.result import Result
from jaxll._study.checkpoint import Checkpoint
from jaxll._study.cluster import cards, hosts
from jaxll._study.cluster.shards import as_shard, take_shard
from jaxll._study.final_states import metrics_in
from jaxll._study.grid.cells import make_grid, with_states
from jaxll._study.identities import Identities
from jaxll._study.precision import as_targets, until_precise
from jaxll._study.schedule.hardware import Hardware
from jaxll._study.study import Study
from jaxll._study.table import check_memory


def run(
    learner: Learner | Callable[..., Learner] | Mapping[str, Any],
    env: Environment | Callable[..., Environment] | Mapping[str, Any],
    *,
    key: PRNGKeyArray | int,
    seeds: int | ArrayLike,
    num_rounds: int | None = None,
    num_tasks: int | None = None,
    save_at: ArrayLike | None = None,
    save_by: str | None = None,
    sweep: Mapping[str, Any] | None = None,
    checkpoint: PathLike | None = None,
    same_code: bool = False,
    record: Record = (),
    switches: int | None = None,
    state: PyTree = None,
    backend: str = "tuned",
    precision: float | Mapping[str, float] | None = None,
    confidence: float = 0.95,
    shard: str | tuple[int, int] | None = None,
    devices: Sequence[jax.Device] | None = None,
    block_size: int | None = None,
    max_memory: float = 8e9,
    progress: bool = True,
) -> Result:
    """Run a study on all cores, devices and, under `jax.distributed`, processes.

    The numbers are those of `simulate`. Every learner and every swept value meets the same random
    draws, so their differences are paired.

    Args:
        learner: a `Learner`; or a function that builds one, whose arguments may be swept; or a
            dict of either, which adds a first axis named `"learner"`.
        env: likewise an `Environment`, a function, or a dict, whose axis is named `"env"`.
        key: as in `simulate`.
        seeds: a count, or an array of ids. With `precision`, the most that may be used.
        num_rounds: as in `simulate`.
        num_tasks: as in `simulate`.
        save_at: as in `simulate`.
        save_by: as in `simulate`.
        sweep: values for paths such as `"learner.meta.scale"`, `"env.means"` or `"num_rounds"`,
            as a list or as a dict from labels to values. Each path adds an axis.
        checkpoint: a folder that keeps each finished block. The same call resumes from it, and a
            call with more learners, environments, swept values or seeds runs only what is new.
        same_code: vouch that your own code computes what it did for the checkpoint's blocks, after
            a rewrite or an upgrade, or if it calls back into Python. If not, those cells run anew.
        record: as in `simulate`.
        switches: as in `simulate`.
        state: as in `simulate`, for every cell; or the `final_state` of a study, in which each
            cell finds its own by label.
        backend: as in `simulate`.
        precision: add seeds until the confidence interval of the mean final regret has at most
            this half-width in every cell. A dict such as `{"pseudo_regret": 0.1}` names fields.
        confidence: the level of that interval.
        shard: `"i/n"` runs only the i-th of n parts of the seeds, counted from 1; see `merge`.
        devices: local JAX devices; by default all, or the one set by `jax.default_device`.
        block_size: seeds that a core or device runs side by side; by default what is fastest.
        max_memory: bytes. Blocks are made smaller until they fit in it beside the results.
        progress: whether to draw a bar when stderr is a terminal.

    Returns:
        A `Result` of NumPy arrays with shape `[*axes, seeds, saves]`.

    >>> import jaxll
    >>> learner, env = jaxll.learners.DecreasingHedge(), jaxll.envs.Bernoulli([0.3, 0.5])
    >>> sweep = {"learner.scale": [1, 2, 4]}
    >>> jaxll.run(learner, env, key=0, seeds=8, num_rounds=50, sweep=sweep).regret.shape
    (3, 8, 50)
    """
    if is_traced(key, seeds):
        raise ValueError("run works on the host; under jit, vmap or grad use jaxll.simulate")
    if precision is not None and shard is not None:
        raise ValueError("precision looks at all seeds, so it cannot be used with shard")
    if checkpoint is not None and is_stepped():
        raise ValueError("a checkpoint compares traced code, so cannot be used under disable_jit")
    horizons = {"num_rounds": num_rounds, "num_tasks": num_tasks, "save_at": save_at}
    options = {"record": record, "switches": switches, "save_by": save_by, "backend": backend}
    grid = make_grid(learner, env, sweep, {**horizons, **options, "resumes": state is not None})
    key, hardware, confidence = as_key(key), Hardware.choose(devices), as_confidence(confidence)
    block_size = None if block_size is None else as_count("block_size", block_size)
    max_memory = max_memory if max_memory == math.inf else as_number("max_memory", max_memory)
    targets, most = None if precision is None else as_targets(precision), count_seeds(seeds)
    if targets is None:
        # Refuse before anything is traced or allocated, if `regret` alone is too large.
        own_count = most if shard is None else most // as_shard(shard)[1]
        values = own_count * grid.axes.size * len(grid.cells[0].plan.save_at)
        check_memory(values * jnp.result_type(float).itemsize, max_memory)
    # With precision a count is only a limit, so the ids are made stage by stage.
    is_limit = targets and not isinstance(seeds, range) and np.ndim(seeds) == 0 and state is None
    ids = every_id = as_seed_ids(1 if is_limit else seeds)
    notes: Header = {}
    if shard is not None:
        ids, notes["shard"] = take_shard(shard, ids)
    if state is not None:
        grid = with_states(grid, state, key, every_id, ids)
    if devices is None:
        cards.note_ignored_card()
    processes = jax.process_count() if shard is None else 1
    # Code that calls back into Python equals itself only within this call, in all of its processes.
    call = secrets.randbits(48) if processes == 1 else hosts.total(secrets.randbits(48))
    identities = Identities(grid, key, call)
    if processes > 1:
        hosts.check_agreement([identities.info, targets, confidence, most], ids)
        progress &= jax.process_index() == 0
    study, arrays = Study(identities, hardware, block_size, max_memory, progress), Arrays()

    def extended(count: int) -> Result:
        """Return the result of the first `count` seeds, running those that `arrays` lacks."""
        asked = as_seed_ids(count) if is_limit else ids[:count].copy()
        new = asked[arrays["regret"].shape[1] :] if arrays else asked
        with hosts.watching() if processes > 1 else contextlib.nullcontext() as tick:
            if checkpoint is not None:
                of_all_shards = asked if shard is None else every_id
                study.checkpoint = Checkpoint(checkpoint, identities, of_all_shards, same_code)
            own = hosts.own_part(new) if processes > 1 else new
            with jax.set_mesh(None):  # the caller's mesh would clash with the run's own devices
                more = study.compute(own, seeds_kept=count, tick=tick)
        for name in sorted(more):  # one at a time, so that only one is in memory twice
            array = hosts.gather(more.pop(name), len(new)) if processes > 1 else more.pop(name)
            arrays[name] = np.concatenate([arrays[name], array], 1) if name in arrays else array
        exact = identities.exact(metrics_in(arrays)) if state is None and not is_stepped() else {}
        info = identities.info | _account(study, processes) | notes
        result = grid.layout.result(arrays, asked, info, exact)
        if result.final_state is None or result.final_state.is_mixed:
            return result
        # All cells have one kind of state, so its arrays can go into the learner's own classes.
        template = state_shapes(grid.cells[0].inputs, grid.cells[0].plan, key)
        return dataclasses.replace(result, final_state=result.final_state.in_classes(template))

    if targets is None:
        return extended(len(ids))
    return until_precise(extended, most=most, targets=targets, confidence=confidence)


def _account(study: Study, processes: int) -> Header:
    """Record what a run was computed with, and what it cost."""
    versions = {module.__name__: module.__version__ for module in (jax, jaxlib, np)}
    return {
        "versions": {"jaxll": __version__, **versions, "python": platform.python_version()},
        "device": study.hardware.devices[0].device_kind,
        "num_devices": len(study.hardware.devices),
        "num_processes": processes,
        "block_size": distinct(sorted(study.block_sizes)),
        "backend": distinct(sorted(study.backends)),
        "updates": study.updates if processes == 1 else hosts.total(study.updates),
        "seconds": study.seconds,
        "compile_seconds": study.compile_seconds,
    }
