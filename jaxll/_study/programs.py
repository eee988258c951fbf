"""Moved; this forwards until its last importer follows."""

from jaxll._study.schedule.programs import block_program  # noqa: F401
