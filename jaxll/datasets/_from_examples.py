"""A lifelong problem from labelled examples that are grouped into tasks."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxll._core.checks import check_within
from jaxll._core.labelled import check_aligned
from jaxll.datasets._stumps import predict_all, stumps
from jaxll.envs import Resampled
from jaxll.envs._tasks.labels import number_tasks, plain_scalar


def from_examples(
    X: PyTree,
    y: ArrayLike,
    task: ArrayLike,
    *,
    representations: Mapping[str, object],
    num_rounds: int,
    order: Sequence[object] | None = None,
    hypotheses: Callable[[np.ndarray], ArrayLike] | None = None,
    loss: Callable[[np.ndarray, np.ndarray], ArrayLike] | None = None,
) -> Resampled:
    """Build a lifelong problem from examples `X`, their labels `y` and the task of each.

    A round draws one of the task's examples with replacement, so the true risks are exact.

    Args:
        X: N examples, in any form that the representations take.
        y: N labels. Under the default loss there are two classes, either in all or in each task,
            and the later one in sorted order counts as 1.
        task: N task names or numbers.
        representations: by name, scikit-learn transformers or functions from `X` to `[N, D]`
            features. A copy of each transformer is fitted on all of `X`, without labels.
        num_rounds: the rounds in each task.
        order: the tasks in the order played, repeats allowed; by default as they first appear.
        hypotheses: maps `[N, D]` features to `[N, H]` predictions. The default is stumps: one
            feature above each of its quartiles, or at least at one that rows tie at; the constant
            1; and the opposites of all these. Where H differs between representations, those with
            fewer repeat their hypotheses in turn up to the largest H.
        loss: maps `[N, G, H]` predictions and `[N, 1, 1]` labels to losses in [0, 1]; by default
            the 0/1 loss.

    >>> from sklearn.decomposition import PCA
    >>> X = np.random.default_rng(0).normal(size=(60, 5))
    >>> maps = {"pca": PCA(2), "first two": lambda X: X[:, :2]}
    >>> from_examples(X, X[:, 0] > 0, np.arange(60) % 3, representations=maps, num_rounds=20).names
    ('pca', 'first two')
    """
    import pandas as pd

    if not isinstance(representations, Mapping) or not representations:
        raise ValueError("representations must be a dict that names at least one transformer")
    check_aligned({"X": X, "y": y, "task": task})
    count, labels = np.shape(X)[0], np.asarray(y)
    if labels.shape != (count,):
        raise ValueError(f"y must have shape [{count}], like X, not {list(labels.shape)}")
    if pd.isna(labels).any():
        raise ValueError(f"y[{pd.isna(labels).argmax()}] is missing")
    codes, tasks = number_tasks(task, count)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    played = tasks if order is None else [*map(plain_scalar, order)]
    if (sequence := pd.Index(tasks).get_indexer(played)).min(initial=0) < 0:
        unknown = int(sequence.argmin())
        raise ValueError(f"order[{unknown}] is {played[unknown]!r}, which is not in task")

    predictions = predict_all(X, representations, hypotheses or stumps)
    if loss is None:
        if not np.isin(predictions, (0, 1)).all():
            raise ValueError("hypotheses must predict 0 or 1 under the 0/1 loss; or pass a loss")
        losses = predictions != _is_later_class(labels, rows, tasks.tolist())[:, None, None]
    else:
        losses = np.asarray(loss(predictions.astype(float), labels[:, None, None]))
        if losses.shape != predictions.shape:
            raise ValueError(f"loss must give shape {[*predictions.shape]}, not {[*losses.shape]}")
        check_within("loss(predictions, y)", losses.astype(float), (0, 1))
    pools = [losses[own] for own in rows]
    return Resampled(pools, num_rounds=num_rounds, order=sequence, names=tuple(representations))


def _is_later_class(labels: np.ndarray, rows: list[np.ndarray], tasks: list[object]) -> np.ndarray:
    """Mark the later of the two classes that there are in all, or else in each task."""
    classes, ranks = np.unique(labels, return_inverse=True)
    if len(classes) <= 2:
        return ranks == 1
    is_later = np.zeros(len(labels), dtype=bool)
    for task, own in zip(tasks, rows, strict=True):
        if (count := len(np.unique(ranks[own]))) > 2:
            raise ValueError(
                f"y has {count} classes in task {task!r}, and the 0/1 loss takes two; "
                "for other labels pass hypotheses and loss"
            )
        is_later[own] = ranks[own] > ranks[own].min()
    return is_later
