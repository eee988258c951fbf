"""Finding the metrics that no random draw reaches."""

import functools

import numpy as np

from jaxll._backends.kernels import program_of
from jaxll._backends.lane import Lane
from jaxll._backends.program import varying
from jaxll._results.intervals import lacks_spread


@functools.lru_cache(maxsize=256)
def fixed_metrics(lane: Lane) -> list[str]:
    """Return the names of the deterministic metrics, if only the seed differs between rows."""
    program = program_of(lane)
    is_random = varying(program, [program.inputs[place] for place in lane.own])
    nodes = lane.played(program.outputs).metrics  # type: ignore[arg-type]
    return [name for name, node in nodes.items() if node not in is_random]


def seeds_agree(regret: np.ndarray) -> bool:
    last = np.asarray(regret)[:, -1]
    return len(last) > 1 and bool(lacks_spread(last[0], np.ptp(last), last.dtype))
