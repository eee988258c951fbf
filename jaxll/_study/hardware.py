"""Moved; this forwards until its last importer follows."""

from jaxll._study.schedule.hardware import Hardware  # noqa: F401
