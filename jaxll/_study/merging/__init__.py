"""Join results: check that they belong together, and unite their cells."""

from jaxll._study.merging.joining import merge

__all__ = ["merge"]
