"""`vmap_lanes` against `jax.vmap`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from equinox.internal import while_loop
from jax import lax

from jaxll._backends.xla.lanes import vmap_lanes

TABLE = np.random.default_rng(0).random((8, 8)).astype(np.float32)


def shapes(label):
    x = TABLE * label
    joined = jnp.concatenate([x.T, TABLE]).reshape(4, -1)[::2, 1:]
    narrow = lax.bitcast_convert_type(x[0], jnp.uint8)
    return joined, x.sum(0), x.argmax(1), x.cumsum(1), jnp.sort(-x[0]), narrow, TABLE, jnp.pad(x, 1)


def indexing(label):
    x, fixed = TABLE + label, jnp.int32(2)
    stored = lax.dynamic_update_index_in_dim(TABLE, x[0], fixed, 0)
    return x[fixed], jnp.asarray(TABLE)[label], stored, x.at[label].set(-0.0), x * -0.0, x * 0.0


def control_flow(label):
    def body(carry):
        count, late, early = carry
        early = lax.cond(count % 2 == 0, lambda: early + label, lambda: jnp.asarray(TABLE))
        costly = jnp.sin(early * 2 + 1) * 3
        return count + 1, late + carry[2], costly / costly.max() + costly.mean()

    shared_trips = lax.while_loop(lambda carry: carry[0] < 5, body, (0, TABLE, TABLE))
    own_trips = lax.while_loop(lambda x: x < label, lambda x: x + 2, 0)
    own_branch = lax.cond(label > 2, lambda: 1.0, lambda: 2.0)
    return (
        shared_trips,
        own_trips,
        own_branch,
        lax.scan(lambda c, x: (c + x, c), label * 1.0, TABLE[0]),
    )


def randomness(label):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0), label))
    return jax.random.uniform(keys[1], (3,))


def loop_under_vmap(label):
    def double(start):
        return lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] * 2, c[1] + label), (start, 0))

    return jax.vmap(double)(TABLE[0])


def equinox_loop(label):
    options = {"max_steps": 2, "kind": "checkpointed"}
    return while_loop(lambda x: x < label, lambda x: x + 2, jnp.int32(0), **options)


def checked(label):
    return eqx.error_if(label, label > 4, "too large")


def mutable(label):
    ref = jax.new_ref(TABLE * label)
    ref[0] += 1
    return ref[...]


def two_settings(label):
    key = jax.random.key(label)
    with jax.threefry_partitionable(False):
        other = jax.random.bits(key, (2,))
    return other, jax.random.bits(key, (2,))


def hoisted(label):
    """What a loop does not change goes before it, but nothing leaves a branch."""

    def outer(first, total):
        def inner(second, total):
            steady = jnp.cos(TABLE * label + first).sum(0) + jnp.zeros(8)
            return total + lax.cond(second > label, lambda: steady * second, lambda: -total)

        return lax.fori_loop(0, first + jnp.int32(0), inner, total)

    return lax.while_loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, outer(*c)), (0, TABLE[0]))


@pytest.mark.parametrize(
    "function",
    [
        *(shapes, indexing, randomness, loop_under_vmap, equinox_loop),
        *(checked, mutable, two_settings, control_flow, hoisted),
    ],
)
def test_lanes_equal_vmap(function):
    labels = jnp.arange(5)
    found = jax.jit(lambda labels: vmap_lanes(function, labels))(labels)
    expected = jax.jit(jax.vmap(function, out_axes=-1))(labels)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
        np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


def test_a_check_that_fails_in_one_lane_raises():
    with pytest.raises(Exception, match="too large"):
        jax.jit(lambda labels: vmap_lanes(checked, labels))(jnp.arange(6)).block_until_ready()
