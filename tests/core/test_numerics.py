from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxll import Sum
from jaxll._core.numerics import maximum, mix, normalise_or_uniform, softmax

pytestmark = pytest.mark.optimised


def test_softmax_among_the_awake_survives_a_sleeping_leader():
    weights = softmax(jnp.array([0.0, -1000, -1001]), jnp.array([False, True, True]))
    np.testing.assert_allclose(weights, [0, 1 / (1 + np.exp(-1)), 1 / (1 + np.e)], rtol=1e-6)


def test_weights_without_mass_become_uniform_over_the_awake():
    weights = normalise_or_uniform(jnp.array([1.0, 0, 0]), jnp.array([False, True, True]))
    np.testing.assert_array_equal(weights, [0, 0.5, 0.5])


def test_regret_to_a_dominant_expert_keeps_its_digits():
    _, regret = jax.jit(mix)(jnp.array([1.0, 1e-9]), jnp.array([0.3, 0.8]))
    np.testing.assert_allclose(regret, [5e-10, -0.5], rtol=1e-5)


@given(st.floats(-1e6, 1e6, width=32), st.floats(-100, 100, width=32))
def test_settling_loses_nothing(large, small):
    large, small = (np.float32(x if abs(x) > 1e-20 else 0) for x in (large, small))
    after = jax.jit(Sum.settled)(Sum(large, small))
    exact = sum(Fraction(float(part)) for part in jax.tree.leaves(after))
    assert exact == Fraction(float(large)) + Fraction(float(small))
    assert abs(after._recent) <= abs(np.spacing(np.float32(after._settled)))


def test_the_maximum_has_the_gradient_of_max_with_ties_shared():
    values = np.array([[1, 3, 3], [2, -np.inf, 0]], np.float32)
    gradient = jax.grad(lambda rows: maximum(rows).sum())(values)
    np.testing.assert_array_equal(gradient, [[0, 0.5, 0.5], [1, 0, 0]])
