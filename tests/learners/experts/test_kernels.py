"""The integral and the root that some weights need, far beyond what short runs reach."""

import jax
import numpy as np
import pytest

from jaxll.learners._experts.normal_hedge import solve_sharpness
from jaxll.learners._experts.squint_weight import conjugate_weight
from tests.learners.experts import reference


def squint_states():
    rng = np.random.default_rng(0)
    variance = 10 ** rng.uniform(-10, 6, 1500)
    regret = rng.uniform(-6, 6, 1500) * np.sqrt(variance)
    regret[::2] = -(10 ** rng.uniform(-3, 6, 750))
    # Every boundary between the cases lies on this grid.
    near = np.meshgrid(np.arange(-4, 12, 0.25), [0, 1e-6, 0.25, 0.5, 0.999, 1, 2, 4, 8])
    states = np.r_[regret, near[0].ravel()], np.r_[variance, near[1].ravel()]
    return [values.astype(np.float32).astype(np.float64) for values in states]


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 2e-5), (True, 1e-11)])
def test_conjugate_weight_matches_quadrature(x64, tolerance):
    states = squint_states()
    with jax.enable_x64(x64):
        weights = jax.jit(conjugate_weight)(*states)
    np.testing.assert_allclose(weights, reference.conjugate_integral(*states), rtol=tolerance)


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 3e-6), (True, 1e-13)])
@pytest.mark.parametrize("count", [54, 2900])
def test_normal_hedge_solves_for_its_scale(count, x64, tolerance):
    rng = np.random.default_rng(1)
    squares = rng.random((60, count)) ** (10 ** rng.uniform(-2, 3, (60, 1)))
    squares[::2] = rng.random((30, 1))
    squares[:, 0] = 1
    with jax.enable_x64(x64):
        sharpness = np.asarray(jax.jit(jax.vmap(solve_sharpness))(squares), np.float64)
    np.testing.assert_allclose(np.exp(sharpness[:, None] * squares).mean(1), np.e, rtol=tolerance)
