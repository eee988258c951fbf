"""The task that each row of a user's data belongs to."""

import numpy as np
from jaxtyping import Int32, Shaped
from numpy.typing import ArrayLike

from jaxll._core.checks import is_traced


def plain_scalar(label: object) -> object:
    """Unwrap an array of one number, which has no hash, or one that ignores its value."""
    is_array = getattr(label, "ndim", None) == 0 and not isinstance(label, np.generic)
    return label.item() if is_array else label  # type: ignore[attr-defined]


def number_tasks(
    task: ArrayLike, num_rows: int
) -> tuple[Int32[np.ndarray, " rows"], Shaped[np.ndarray, " tasks"]]:
    """Each row's task, numbered by first appearance, and the label of each number."""
    import pandas as pd

    if is_traced(task):
        raise ValueError("task sets the tasks' lengths, so it cannot be traced")
    labels = np.asarray(task, None if hasattr(task, "dtype") else object)
    if labels.shape != (num_rows,):
        raise ValueError(
            f"task must have shape [{num_rows}], one for each row, not {list(labels.shape)}"
        )
    if labels.dtype == object:
        labels = np.frompyfunc(plain_scalar, 1, 1)(labels)
    codes, names = pd.factorize(labels)
    blanks = [code for code, name in enumerate(names) if not str(name).strip()]
    if (is_missing := np.isin(codes, [-1, *blanks])).any():
        raise ValueError(f"task[{is_missing.argmax()}] is missing")
    return codes.astype(np.int32), names
