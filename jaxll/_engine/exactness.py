"""Finding the metrics that no random draw reaches."""

import functools

from jaxll._backends.kernels import program_of
from jaxll._backends.lane import Lane
from jaxll._backends.program import varying


@functools.lru_cache(maxsize=256)
def fixed_metrics(lane: Lane) -> list[str]:
    """Return the names of the deterministic metrics, if only the seed differs between rows."""
    program = program_of(lane)
    is_random = varying(program, [program.inputs[place] for place in lane.per_seed])
    played = lane.played(program.outputs)  # type: ignore[arg-type]
    # A fault turns every metric into NaN, but a run that returns has none in any seed.
    is_random.difference_update(played.fault)
    for step in program.steps:
        if not step.parts and is_random.isdisjoint(step.inputs):
            is_random.difference_update(step.outputs)
    return [name for name, node in played.metrics.items() if node not in is_random]
