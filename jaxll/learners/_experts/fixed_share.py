"""Fixed Share lives beside Hedge."""

from jaxll.learners._experts.hedge import FixedShare

__all__ = ["FixedShare"]
