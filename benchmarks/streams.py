"""Streams of labelled tasks from data that comes with scikit-learn and jaxll. No row recurs."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import RBFSampler

import jaxll

Rows = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]  # representations, labels, tasks


def _representations(X: np.ndarray, num_components: int) -> dict[str, np.ndarray]:
    """The columns, their principal components and random Fourier features. None sees a label."""
    return {
        "raw": X,
        "pca": PCA(num_components, svd_solver="full").fit_transform(X),
        "fourier": RBFSampler(gamma="scale", n_components=128, random_state=0).fit_transform(X),
    }


def _digits(tasks: Sequence[Sequence[int]], per_digit: int) -> Rows:
    """Each task tells its own digits apart, on images that no other task has."""
    X, digit = datasets.load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    unused = [iter(rng.permutation(np.flatnonzero(digit == one))) for one in range(10)]
    rows = []
    for task, digits in enumerate(rng.permutation(tasks)):
        labels = rng.permutation(np.repeat(range(len(digits)), per_digit))
        rows += [(next(unused[digits[label]]), label, task) for label in labels]
    image, y, task = np.transpose(rows)
    return _representations(X[image], 8), y, task


def digit_pairs() -> Rows:
    return _digits(list(itertools.combinations(range(10), 2)), per_digit=16)


def five_digits() -> Rows:
    """Twenty random ways to split the digits in halves, with a task for each half."""
    rng = np.random.default_rng(0)
    halves = np.reshape([rng.permutation(10) for _ in range(20)], (40, 5))
    return _digits(halves.tolist(), per_digit=8)


def diabetes() -> Rows:
    """Whether the disease progresses more than the median, in 12 groups by sex and age."""
    X, progress = datasets.load_diabetes(return_X_y=True)
    age = np.searchsorted(np.quantile(X[:, 0], np.arange(1, 6) / 6), X[:, 0])
    group = 2 * age + (X[:, 1] > 0)
    rows = np.argsort(group, kind="stable")
    y = (progress > np.median(progress)).astype(int)
    return _representations(X[rows, 2:], 3), y[rows], group[rows]


def flights() -> Rows:
    """Whether a flight is longer than usual, on each of the first 60 days."""
    days = jaxll.datasets.flights()
    X, delay, day = (np.asarray(one) for one in (days.inputs, days.targets, days.task))
    rows = np.isin(day, np.unique(day)[:60])
    return _representations(X[rows, 1:].astype(float), 2), (delay[rows] > 0).astype(int), day[rows]


STREAMS: dict[str, Callable[[], Rows]] = {
    "digit pairs": digit_pairs,
    "five digits": five_digits,
    "diabetes": diabetes,
    "flights": flights,
}
