"""A back end by its name."""

import dataclasses

from jaxll._backends.interface import Backend
from jaxll._backends.layout import choose_layout
from jaxll._backends.plain import Plain
from jaxll._backends.tuned import TunedBackend, Whiles
from jaxll._core.environment import Environment
from jaxll._game.plan import Plan


def choose_backend(
    env: Environment, plan: Plan, *, num_seeds: int, platform: str, exactly: bool = False
) -> Backend:
    """For a device that has `num_seeds` seeds to run; with `exactly`, in one block."""
    layout = choose_layout(env, plan, num_seeds=num_seeds, platform=platform)
    if exactly:
        layout = dataclasses.replace(layout, seeds=num_seeds)
    if plan.backend == "plain":
        return Plain(layout.seeds)
    return TunedBackend(layout.seeds, Whiles(layout.tasks, platform != "cpu", layout.unroll))
