"""Moved; this forwards until its last importer follows."""

from jaxll._study.cluster.shards import as_shard  # noqa: F401
