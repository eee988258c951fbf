import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import jaxll
from jaxll.datasets._digits import REPRESENTATIONS, _images_and_labels


@pytest.fixture(scope="module")
def env():
    return jaxll.datasets.digits()


def test_it_knows_its_horizon_and_names(env):
    assert (env.num_tasks, env.num_rounds, env.means.shape) == (180, 50, (180, 8, 48))
    assert env.names[:2] == ("pca", "pixels")
    assert jaxll.datasets.digits(num_rounds=7).num_rounds == 7


def test_pca_is_best_on_average_but_emerges_late(env):
    best = env.means.min(axis=2)
    expected = [0.0761, 0.1010, 0.1046, 0.1797, 0.1139, 0.1520, 0.1352, 0.2261]
    np.testing.assert_allclose(best.mean(axis=0), expected, atol=5e-5)
    assert (best[:45].argmin(axis=1) == 0).sum() == 23
    gaps = np.cumsum(best[:, 1:] - best[:, :1], axis=0).min(axis=1) / np.arange(1, 181)
    lasting = [gaps[tau - 1 :].min() for tau in (34, 35, 41, 45)]
    np.testing.assert_allclose(lasting, [-0.0013, 0.0007, 0.0141, 0.0212], atol=5e-5)


def test_the_images_are_scikit_learns_without_importing_it():
    for ours, theirs in zip(
        _images_and_labels(), map(load_digits().get, ("images", "target")), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    script = "import sys, jaxll; jaxll.datasets.digits(); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_components_equal_scikit_learn_signs_included():
    data = load_digits()
    expected = PCA(8, svd_solver="full").fit_transform(data.data)
    np.testing.assert_allclose(REPRESENTATIONS["pca"](data.images), expected, atol=1e-8)


def test_no_feature_is_near_enough_to_a_threshold_for_rounding_to_matter():
    images = load_digits().images
    for name in ("pca", "random"):
        ordered = np.sort(REPRESENTATIONS[name](images), axis=0)
        assert np.diff(ordered, axis=0)[[448, 449, 897, 898, 1346, 1347]].min() > 1e-6


def test_the_risk_of_one_stump_by_hand(env):
    data = load_digits()
    top_row = data.images[:, 0].sum(axis=1)
    says_one = top_row > np.median(top_row)
    risk = (says_one != (data.target == 1))[data.target < 2].mean()
    task = 45 + np.random.default_rng(1).permutation(45).tolist().index(0)
    np.testing.assert_allclose(env.means[task, 2, [1, 25]], [risk, 1 - risk])


@pytest.mark.optimised
def test_algorithm_5_has_the_pseudo_regret_of_a_numpy_implementation(env):
    result = jaxll.simulate(jaxll.learners.algorithm5(), env, key=0, seeds=16, save_at=[180])
    final = np.asarray(result.pseudo_regret)[:, -1]
    error = np.hypot(final.std(ddof=1) / 4, 3)
    assert error < 15
    assert abs(final.mean() - 2203) < 3 * error
