"""Drawing from a distribution by sums over groups, which vectorise where a running total cannot."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxll._core.streams import decides_a_draw

_GROUP = 8


def drawable(probabilities: Array) -> Array:
    """The probabilities, with 0 for those nearer to 0 than to the 2^-24 between uniform draws.

    Such an entry would otherwise take a whole step, as when it comes first and the draw is 0. Past
    1024 entries the limit shrinks, so that those left out never add up to more than 2^-15.
    """
    probabilities = decides_a_draw(probabilities)
    limit = 2.0**-15 / max(len(probabilities), 1024)
    return jnp.where(probabilities < limit, 0, probabilities)


def sample(probabilities: Array, uniform: Array) -> Array:
    """Booleans that mark the inverse CDF at `uniform`, which is never an entry of probability 0."""
    probabilities = drawable(probabilities)
    return _locate(probabilities, uniform * probabilities.sum())[0]


def _locate(masses: Array, target: Array) -> tuple[Array, Array]:
    """The entry where the running total reaches `target`, and how far into that entry it is."""
    count = len(masses)
    if count > _GROUP:
        groups = jnp.pad(masses, (0, -count % _GROUP)).reshape(-1, _GROUP)
        group, target = _locate(groups.sum(1), target)
        member, target = _locate(jnp.where(group[:, None], groups, 0).sum(0), target)
        return (group[:, None] & member[None]).ravel()[:count], target
    before = jnp.where(np.tri(count, k=-1, dtype=bool), masses[None], 0).sum(1)
    positions = np.arange(count, dtype=np.int32)
    # The last entry that starts by the target; rounding cannot carry this past the end.
    is_started = (before <= target) & (masses > 0)
    chosen = positions == jnp.where(is_started, positions, 0).max()
    return chosen, target - jnp.where(chosen, before, 0).sum()
