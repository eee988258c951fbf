"""Choosing the back end, and how large a block suits a device."""

import math

from jaxll._backends.backend import Backend
from jaxll._backends.loops import Scans, Whiles
from jaxll._core.environment import Environment
from jaxll._game.plan import Plan

# An accelerator needs enough elements in each array to hide a kernel's launch. These two are
# guesses, until `benchmarks/gpu.py` has tried others on a card.
ACCELERATOR_ELEMENTS, ACCELERATOR_UNROLL = 2**22, 1
# On a CPU a block is whole vectors of seeds, and more of them if it would end before it has repaid
# its call. The limit on its elements is for XLA, which works on all of a block's seeds at once.
_VECTOR_SEEDS, _CPU_SEEDS, _BLOCK_UPDATES, _CPU_ELEMENTS = 32, 64, 5 * 10**7, 2**16


def choose_backend(
    env: Environment, plan: Plan, *, num_seeds: int, platform: str, exactly: bool = False
) -> Backend:
    """For a device that has `num_seeds` seeds to run; with `exactly`, in one block."""
    cells = math.prod(env.space.loss_shape)
    if platform == "cpu":
        updates = cells * plan.save_at[-1] * (plan.num_rounds if plan.by_task else 1)
        seeds, loops = _cpu_seeds(num_seeds, cells, updates), Whiles(1, known_lengths=False)
    else:
        lanes = max(1, ACCELERATOR_ELEMENTS // cells)
        seeds, is_staged = even_share(num_seeds, lanes), plan.staged and env.task_lengths is None
        tasks = even_share(plan.save_at[-1], max(1, lanes // seeds)) if is_staged else 1
        loops = Whiles(tasks, known_lengths=True, unroll=ACCELERATOR_UNROLL)
    return Backend(num_seeds if exactly else seeds, Scans() if plan.backend == "plain" else loops)


def even_share(count: int, most: int) -> int:
    """The size of equal parts, so that the last one is not mostly padding."""
    return math.ceil(count / math.ceil(count / most))


def _cpu_seeds(num_seeds: int, cells: int, updates: int) -> int:
    most = max(_CPU_SEEDS, min(_CPU_ELEMENTS // cells, _BLOCK_UPDATES // updates))
    if num_seeds <= most:
        return num_seeds
    # A last block that is part empty would leave one core to finish alone.
    sizes = range(most - most % _VECTOR_SEEDS, most // 2, -_VECTOR_SEEDS)
    return min(sizes, key=lambda size: -num_seeds % size)
