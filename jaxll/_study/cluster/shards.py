"""Cut a run's seeds into shards."""

import re

import numpy as np

from jaxll._archive.migrations import Header
from jaxll._core.checks import as_count
from jaxll._core.describe import digest


def as_shard(shard: object) -> tuple[int, int]:
    """Return (i, n), from that pair or from `"i/n"`."""
    pair = shard
    if isinstance(shard, str) and (found := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)):
        pair = tuple(map(int, found.groups()))
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(f"shard must be 'i/n' with i from 1 to n, such as '1/4', got {shard!r}")
    count = as_count("n in shard i/n", pair[1])
    return as_count("i in shard i/n", pair[0], maximum=count), count


def take_shard(shard: object, seeds: np.ndarray) -> tuple[np.ndarray, Header]:
    """Return the seeds of a shard, counted from 1, and a record of it for `merge`."""
    index, count = as_shard(shard)
    as_count("n in shard i/n, with a seed or more for each,", count, maximum=len(seeds))
    start, stop = (len(seeds) * edge // count for edge in (index - 1, index))
    record = {"index": index, "count": count, "num_seeds": len(seeds), "seeds": digest(seeds)}
    return seeds[start:stop], record
