import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

from jaxll._core.streams import Stream, as_key, bernoulli_threshold, threefry

STREAM = Stream(np.uint32(11), np.uint32(22))


def test_cipher_is_jaxs_threefry():
    key, x, y = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32)
    ours = threefry(np.full(2, key[0]), np.full(2, key[1]), x, y)
    np.testing.assert_array_equal(np.concatenate(ours), threefry_2x32(key, np.concatenate([x, y])))


def draws_behind(block, cells):
    """The 24-bit draws [32, cells] of a block, put together bit by bit."""
    values = np.zeros((32, cells), np.int64)
    for place in range(24):
        counters = np.arange(cells) * 24 * (place >= 12) + place - place % 2
        word = np.asarray(STREAM.words(2**31 + block, counters)[place % 2]).astype(np.int64)
        values |= (1 - ((word >> np.arange(32)[:, None]) & 1)) << place
    return values


def test_packed_draws_compare_all_24_places():
    values = draws_behind(block=3, cells=32)
    packed = jax.jit(STREAM.packed_bernoulli)
    # Thresholds at a cell's own draw and just above it differ only in the lowest place.
    for threshold in (values.diagonal(), values.diagonal() + 1, np.tile([0, 2**24], 16)):
        bits = np.asarray(packed(3, threshold.astype(np.uint32))) >> np.arange(32)[:, None] & 1
        np.testing.assert_array_equal(bits, values < threshold)


def test_means_are_honoured_to_24_places():
    means = np.array([0, 0.5, 0.500004, 1e-6, 1])
    np.testing.assert_allclose(bernoulli_threshold(means) / 2**24, means, rtol=0, atol=2**-24)


def test_paired_draws_are_comparisons_of_separate_words():
    means = np.linspace(0, 1, 101, dtype=np.float32)
    words = np.concatenate(STREAM.words(7, np.arange(51)))[:101]
    expected = (words >> 8) < np.round(means * 2**24)
    np.testing.assert_array_equal(jax.jit(STREAM.bernoulli)(7, means), expected)


@pytest.mark.parametrize("count", [1, 3, 361, 2**31 - 1])
def test_integers_are_the_top_of_the_exact_product(count):
    rounds = np.arange(200)
    upper, lower = (np.asarray(word).tolist() for word in STREAM.words(rounds, 0))
    expected = [((a << 32 | b) * count) >> 64 for a, b in zip(upper, lower, strict=True)]
    assert jax.jit(STREAM.integer)(rounds, count).tolist() == expected


def test_uniform_draws_are_uniform():
    assert stats.kstest(STREAM.uniform(0, (20_000,)), "uniform").pvalue > 0.01


def test_folds_and_families_differ():
    streams = [STREAM.fold(label, family=family) for label in range(3) for family in range(3)]
    assert len({(int(stream.high), int(stream.low)) for stream in streams}) == 9


def test_every_spelling_of_a_key_is_the_same_key():
    assert as_key(5) == as_key(jax.random.PRNGKey(5)) == as_key(jax.random.key(5))
    for bad in (None, 0.5, jax.random.split(jax.random.key(0)), jnp.zeros(2)):
        with pytest.raises(ValueError, match="key must be"):
            as_key(bad)


@pytest.mark.parametrize("impl", ["rbg", "philox2x32"])
def test_keys_of_other_generators(impl):
    usual = as_key(5)
    with jax.default_prng_impl(impl):
        assert as_key(5).dtype == usual.dtype and as_key(5) == usual
        assert as_key(jax.random.PRNGKey(5)) == jax.random.key(5)
        first, second = (Stream.from_key(jax.random.key(seed)) for seed in (5, 6))
    assert first.low != second.low


@pytest.mark.parametrize("key", [np.array(2**32 + 5), np.array(-1)])
def test_an_array_cannot_name_a_key_that_depends_on_x64(key):
    with pytest.raises(ValueError, match="key must be between"):
        as_key(key)


@pytest.mark.parametrize("label", [0.5, -1, np.int64(2**32)])
def test_labels_that_would_share_a_stream_are_refused(label):
    with pytest.raises(ValueError, match="label must be"):
        STREAM.fold(label)
