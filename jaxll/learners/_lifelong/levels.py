"""The two levels live beside `Lifelong`."""

from jaxll.learners._lifelong.lifelong import Computed, MetaLevel, WithinLevel

__all__ = ["Computed", "MetaLevel", "WithinLevel"]
