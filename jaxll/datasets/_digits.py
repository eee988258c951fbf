"""Handwritten digits as a sequence of two-class tasks."""

import functools
import itertools
from importlib.metadata import distribution

import numpy as np

from jaxll.datasets._stumps import predict_all, quartile_stumps
from jaxll.envs import Resampled

_NUM_FEATURES = 8
_NUM_PASSES = 4


def _principal_components(images: np.ndarray) -> np.ndarray:
    centred = _centred(images)
    _, vectors = np.linalg.eigh(centred.T @ centred)
    top = vectors[:, ::-1][:, :_NUM_FEATURES]
    # LAPACK builds differ in the signs they return, so make each largest loading positive.
    return centred @ (top * np.sign(top[np.abs(top).argmax(axis=0), np.arange(_NUM_FEATURES)]))


def _varied_pixels(images: np.ndarray) -> np.ndarray:
    pixels = images.reshape(len(images), -1)
    return pixels[:, np.argsort(-pixels.var(axis=0), kind="stable")[:_NUM_FEATURES]]


def _centred(images: np.ndarray) -> np.ndarray:
    return (images - images.mean(axis=0)).reshape(len(images), -1)


REPRESENTATIONS = {
    "pca": _principal_components,
    "pixels": _varied_pixels,
    "rows": lambda images: images.sum(axis=2),
    "columns": lambda images: images.sum(axis=1),
    "blocks": lambda images: images.reshape(-1, 4, 2, 2, 4).sum(axis=(2, 4)).reshape(-1, 8),
    "random": lambda images: _centred(images) @ np.random.default_rng(0).normal(size=(64, 8)),
    "horizontal edges": lambda images: np.abs(np.diff(images, axis=2)).sum(axis=2),
    "vertical edges": lambda images: np.abs(np.diff(images, axis=1)).sum(axis=1),
}


def _images_and_labels() -> tuple[np.ndarray, np.ndarray]:
    """Read the file behind `sklearn.datasets.load_digits`, which takes a second to import."""
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    return rows[:, :-1].reshape(-1, 8, 8), rows[:, -1].astype(int)


@functools.cache
def _digit_tasks() -> tuple[list[np.ndarray], np.ndarray]:
    """Return each pair's mistakes `[images, G, H]`, and the order in which the pairs are played."""
    images, labels = _images_and_labels()
    says_b = predict_all(images, REPRESENTATIONS, quartile_stumps)
    pools = []
    for a, b in itertools.combinations(range(10), 2):
        shown = np.isin(labels, (a, b))
        pools.append(says_b[shown] != (labels[shown] == b)[:, None, None])
    # Whole counts and one division, so that equal differences tie exactly on every platform.
    pca, pixels = np.transpose([pool[:, :2].sum(axis=0).min(axis=1) for pool in pools])
    passes = [np.argsort((pixels - pca) / [len(pool) for pool in pools], kind="stable")]
    passes += [np.random.default_rng(c).permutation(len(pools)) for c in range(1, _NUM_PASSES)]
    return pools, np.concatenate(passes)


def digits(*, num_rounds: int = 50) -> Resampled:
    """Tell two handwritten digits apart: K = 180 tasks, G = 8 representations, H = 48 stumps.

    A task is one of the 45 pairs a < b, and a round draws one of the pair's images with
    replacement, so the true risks are exact. Each representation maps an image to 8 features
    without using labels. A hypothesis says "is b" when one feature is above (or not above) one of
    its quartiles, and pays the 0/1 loss.

    The tasks are four passes over the pairs. The first is ordered on purpose, with the pairs on
    which "pixels" beats "pca" first, so that the best representation emerges late; the other three
    are shuffled.

    The images are scikit-learn's copy of the UCI optical digits, by E. Alpaydin and C. Kaynak.

    >>> digits().names[:2]
    ('pca', 'pixels')
    """
    pools, order = _digit_tasks()
    return Resampled(pools, num_rounds=num_rounds, order=order, names=tuple(REPRESENTATIONS))
