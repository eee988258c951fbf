"""Final states travel with a study's metrics, as arrays under names of their own."""

from collections.abc import Mapping

import numpy as np

from jaxll._core.final_state import FinalState

Arrays = dict[str, np.ndarray]
STATE = "\0"  # starts their names, and is in no metric's


def metrics_in(arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {name: array for name, array in arrays.items() if STATE not in name}


def to_arrays(state: FinalState | None) -> Arrays:
    return {} if state is None else {STATE + n: array for n, array in state.to_arrays().items()}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> FinalState | None:
    own = {name.removeprefix(STATE): array for name, array in arrays.items() if STATE in name}
    return FinalState.from_arrays(own) if own else None
