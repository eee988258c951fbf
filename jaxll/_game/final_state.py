"""The name by which the back ends know `FinalState`."""

from jaxll._core.final_state import FinalState as FinalState
