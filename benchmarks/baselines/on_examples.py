"""What one would write without jaxll for a stream of labelled tasks.

Each function gives every row's scores `[rows, outputs]` from the rows before it. `Y` is one-hot, or
one column of targets. Tasks are numbered from 0, and their rows are adjacent.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression


def tasks_of(task: np.ndarray) -> list[np.ndarray]:
    return np.split(np.arange(len(task)), np.flatnonzero(np.diff(task)) + 1)


def ridge(X, Y, task, penalty=1.0, start="afresh"):
    """Each task starts `afresh`, or from the fit of `earlier` tasks; or all are `pooled` as one."""
    Z = np.column_stack([X, np.ones(len(X))])
    precision, moment = penalty * np.eye(Z.shape[1]), np.zeros((Z.shape[1], Y.shape[1]))
    scores = []
    for rows in tasks_of(task):
        z, y, kernel, offset = Z[rows], Y[rows], Z[rows] @ Z[rows].T / penalty, 0
        if start != "afresh":
            factor = cho_factor(precision)
            offset = z @ cho_solve(factor, moment)
            kernel = z @ cho_solve(factor, z.T) if start == "pooled" else kernel
            precision, moment = precision + z.T @ z, moment + z.T @ y
        # A Cholesky factor holds each row's regression on the rows before it.
        root = np.linalg.cholesky(kernel + np.eye(len(rows)))
        scores.append(offset + np.tril(root, -1) @ solve_triangular(root, y - offset, lower=True))
    return np.concatenate(scores)


def logistic(X, Y, task, penalty=1.0, start="afresh"):
    """Refitted after every row, by gradient steps on one coefficient for each row."""
    scores, labels = np.zeros(Y.shape), Y.argmax(1)
    for rows in tasks_of(task):
        offset, earlier = np.zeros(Y[rows].shape), slice(rows[0])
        if start == "earlier" and Y[earlier].any(0).all():
            fit = LogisticRegression(C=1 / penalty, max_iter=500).fit(X[earlier], labels[earlier])
            offset = fit.predict_log_proba(X[rows])
        kernel, dual = (X[rows] @ X[rows].T + 1) / penalty, np.zeros(offset.shape)
        for n, row in enumerate(rows):
            step = 1 / (1 + np.linalg.norm(kernel[:n, :n]) / 2)
            for _ in range(30):
                fitted = softmax(offset[:n] + kernel[:n, :n] @ dual[:n], axis=1)
                dual[:n] += step * (Y[rows[:n]] - fitted - dual[:n])
            scores[row] = offset[n] + kernel[n] @ dual
    return scores


def nearest_mean(X, Y, task):
    scores = np.zeros(Y.shape)
    for rows in tasks_of(task):
        sums, counts = np.zeros((Y.shape[1], X.shape[1])), np.zeros(Y.shape[1])
        for row in rows:
            distances = ((X[row] - sums / np.maximum(counts, 1)[:, None]) ** 2).sum(1)
            scores[row] = np.where(counts > 0, -distances, -np.inf)
            sums, counts = sums + np.outer(Y[row], X[row]), counts + Y[row]
    return scores


def mistakes(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's mistake, with ties broken at random in expectation."""
    is_first = scores >= scores.max(1, keepdims=True) - 1e-9
    return 1 - is_first[np.arange(len(labels)), labels] / is_first.sum(1)


def standard(X: np.ndarray) -> np.ndarray:
    return (X - X.mean(0)) / np.sqrt(X.var(0).sum())


def untuned(parts, labels, task) -> dict[str, np.ndarray]:
    """Each baseline's mistakes on all the representations side by side, with the penalty 1."""
    X, Y = np.hstack([standard(part) for part in parts]), np.eye(labels.max() + 1)[labels]
    scores = {"nearest mean": nearest_mean(X, Y, task)}
    for start in ("afresh", "earlier"):
        scores[f"ridge, {start}"] = ridge(X, Y, task, start=start)
        scores[f"logistic, {start}"] = logistic(X, Y, task, start=start)
    return {name: mistakes(own, labels) for name, own in scores.items()}


def tuned(parts, labels, task) -> dict[str, np.ndarray]:
    """The same on each representation too, with ridge's penalty from 0.01 to 10."""
    parts, Y = [standard(part) for part in parts], np.eye(labels.max() + 1)[labels]
    found = {}
    for number, X in enumerate([*parts, np.hstack(parts)]):
        found[f"nearest mean on {number}"] = mistakes(nearest_mean(X, Y, task), labels)
        for start in ("afresh", "earlier", "pooled"):
            for penalty in (0.01, 0.1, 1, 10):
                scores = ridge(X, Y, task, penalty, start)
                found[f"ridge, {start}, {penalty} on {number}"] = mistakes(scores, labels)
    return found
