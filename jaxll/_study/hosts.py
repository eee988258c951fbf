"""Moved; this forwards until its last importer follows."""

from jaxll._study.cluster.hosts import connected, watching  # noqa: F401
