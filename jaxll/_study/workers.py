"""Moved; this forwards until its last importer follows."""

from jaxll._study.schedule.workers import work_through  # noqa: F401
