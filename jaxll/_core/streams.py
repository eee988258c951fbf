"""Counter-based random streams, so that a draw depends on its address and on nothing else.

The generator is JAX's own, Threefry-2x32 with 20 rounds. It is written out as plain arithmetic,
which both back ends fuse with the code around it.
"""

import functools
import math
import numbers
from collections.abc import Iterable
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxll._core.checks import as_count, is_traced

MEAN_BITS = 24
"""Bernoulli means are rounded to this many binary places."""

BATCH = 32
"""Rounds whose Bernoulli draws are made at once, as the bits of a word."""

DRAW, AGAIN = "jaxll_draw", "jaxll_again"
"""The names of the scopes that show a round's draws, and a wish to repeat them, in a trace."""

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
# Rounds count below 2^31, which leaves the rest of the first counter word to other uses.
_FOLD = _KEY = 0xFFFFFFFF
_PACKED = 0x80000000
_OWN_BITS = 12
_IMPL = "threefry2x32"
_LARGEST_WORD = 2**32 - 1


def _word(value: Any) -> Array:
    if isinstance(value, int):
        value = np.uint32(value)
    return lax.convert_element_type(value, jnp.uint32)


@jax.jit
def threefry(key0: Array, key1: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Encrypt the counter (x, y). All four are uint32 arrays of one shape."""
    keys = (key0, key1, key0 ^ key1 ^ np.uint32(_PARITY))
    x, y = x + key0, y + key1
    for group in range(1, 6):
        for turn in range(4 * group - 4, 4 * group):
            rotation = _ROTATIONS[turn % 8]
            x = lax.add(x, y)
            left = lax.shift_left(y, np.uint32(rotation))
            right = lax.shift_right_logical(y, np.uint32(32 - rotation))
            y = lax.bitwise_xor(lax.bitwise_or(left, right), x)
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return x, y


def as_key(key: Any) -> PRNGKeyArray:
    """A typed JAX key, from one, from a raw `PRNGKey` or from an integer."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) and shape == ():
        return key
    is_whole = isinstance(key, numbers.Integral) and not isinstance(key, bool)
    if is_whole or (dtype is not None and shape == () and jnp.issubdtype(dtype, jnp.integer)):
        # An integer names the same draws whichever generator is JAX's default.
        if is_traced(key):
            return jax.random.key(key, impl=_IMPL)
        # Larger ones would name different keys with and without x64. These are the words of
        # `jax.random.key`, which would start XLA's compiler.
        words = np.array([0, as_count("key", key, minimum=0, maximum=_LARGEST_WORD)], np.uint32)
        return jax.random.wrap_key_data(words, impl=_IMPL)  # type: ignore[arg-type]
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key, impl=_IMPL)
    if dtype == np.uint32 and shape == jax.random.PRNGKey(0).shape:
        return jax.random.wrap_key_data(key)
    raise ValueError(f"key must be one JAX key, such as jax.random.key(0), or an integer: {key!r}")


@jax.custom_jvp
def decides_a_draw(value: Array) -> Array:
    """Marks what a discrete draw depends on, since a gradient would silently miss that path."""
    return value


def refuse_gradient(*_: object) -> NoReturn:
    raise ValueError(
        "a gradient through a discrete draw (a Bernoulli loss, a sampled play) would be wrong; "
        "differentiate a full-feedback learner's regret on a loss table (envs.Table) instead"
    )


decides_a_draw.defjvp(refuse_gradient)


def bernoulli_threshold(mean: Array) -> Array:
    """The mean in units of 2^-24: a 24-bit draw below it is a loss of 1."""
    return jnp.round(decides_a_draw(mean) * 2.0**MEAN_BITS).astype(jnp.uint32)


class Stream(eqx.Module):
    """A Threefry key. Its draws are addressed by a round's index."""

    high: Array
    low: Array

    @classmethod
    def from_key(cls, key: PRNGKeyArray) -> "Stream":
        words = list(jax.random.key_data(key))
        # JAX's generators have keys of one, two or four words.
        high, low, *rest = words * 2 if len(words) == 1 else words
        stream = cls(high, low)
        for word in rest:
            stream = stream.fold(word)
        return stream

    def words(self, index: Any, counter: Any) -> tuple[Array, Array]:
        """Two random uint32 words for each counter."""
        return threefry(*jnp.broadcast_arrays(self.high, self.low, _word(index), _word(counter)))

    def fold(self, label: Any, *, family: int = 0) -> "Stream":
        """An independent stream for each integer label and each small `family`."""
        if isinstance(label, numbers.Real) and not isinstance(label, bool):
            # The cast to a word would give 0.5 and 2^32 the stream of 0.
            label = as_count("label", label, minimum=0, maximum=_LARGEST_WORD)
        return Stream(*self.words(_FOLD - family, label))

    def marked(self) -> "Stream":
        """The same stream, through an operation that changes nothing but shows in a trace."""
        with jax.named_scope(AGAIN):
            return Stream(lax.bitwise_or(self.high, np.uint32(0)), self.low)

    def key(self, index: Any) -> PRNGKeyArray:
        return jax.random.wrap_key_data(jnp.stack(self.words(index, _KEY)), impl=_IMPL)

    @functools.partial(jax.jit, static_argnums=2)
    def uniform(self, index: Any, shape: tuple[int, ...]) -> Array:
        """Multiples of 2^-24 in [0, 1), the same in float32 and float64."""
        word, _ = self.words(index, _cells(shape))
        return (word >> (32 - MEAN_BITS)).astype(jnp.int32).astype(float) * 2.0**-MEAN_BITS

    @jax.jit
    def integer(self, index: Any, count: Any) -> Array:
        """One integer in [0, count), uniform to within 2^-64: the top of a 96-bit product."""
        (upper, lower), count = self.words(index, 0), _word(count)
        middle = upper * count
        carry = middle + lax.mulhi(lower, count) < middle
        return (lax.mulhi(upper, count) + carry.astype(jnp.uint32)).astype(jnp.int32)

    @jax.jit
    def bernoulli(self, index: Any, mean: Array) -> Array:
        """Independent 0/1 draws, two from each call of Threefry."""
        half = (mean.size + 1) // 2
        threshold = bernoulli_threshold(mean).ravel()
        words = jnp.concatenate(self.words(index, _cells((half,))))[: mean.size]
        return (words >> (32 - MEAN_BITS) < threshold).astype(float).reshape(mean.shape)

    @jax.jit
    def packed_bernoulli(self, block: Any, threshold: Array) -> Array:
        """The draws of 32 rounds for each mean, as the bits of one word.

        The comparison of a 24-bit draw with its threshold is done on all 32 rounds at once, one
        binary place at a time from the lowest. Each cell has its own top 12 places; the cells of
        a round share the lower 12, which matter only on a tie. So every mean is exact, rounds
        are independent, and the covariance of two cells is at most 2^-26.
        """

        index, shared = _word(block) | _word(_PACKED), MEAN_BITS - _OWN_BITS

        def compare(below: Array, place: Any, words: Iterable[Array]) -> Array:
            for offset, word in enumerate(words):
                is_set = -((threshold >> (place + offset)) & 1)
                below = (word & below) | (is_set & (word | below))
            return below

        def two_own_places(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            place, below = carry
            words = self.words(index, _cells(threshold.shape) * MEAN_BITS + place)
            return place + 2, compare(below, place, words)

        even, odd = self.words(index, _cells((shared // 2,)) * 2)
        words = (half[pair] for pair in range(shared // 2) for half in (even, odd))
        start = (_word(shared), compare(jnp.zeros_like(threshold), 0, words))
        _, below = lax.while_loop(lambda carry: carry[0] < MEAN_BITS, two_own_places, start)
        return below | -(threshold >> MEAN_BITS)


BLANK_STREAM = Stream(np.uint32(0), np.uint32(0))  # type: ignore[arg-type]
"""For a trace whose draws do not matter."""


def bit_at(words: Array, place: Any) -> Array:
    """One binary place of each word, as a float."""
    return ((words >> _word(place)) & 1).astype(jnp.int32).astype(float)


def _cells(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
