"""The lifelong classifier and regressor: arguments and errors, over one `Model`."""

from collections.abc import Hashable, Iterable
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from jaxll._archive.files import PathLike
from jaxll._core.labelled import check_aligned
from jaxll._core.learner import Learner
from jaxll.envs._examples.features import Features, Inputs, Layout, Representations, as_labels
from jaxll.envs._examples.hypotheses import Heads
from jaxll.envs._tasks.labels import plain_scalar
from jaxll.estimators._model import Model
from jaxll.estimators._storage import read, write


class _Lifelong(BaseEstimator):
    def __init__(
        self,
        representations: Representations,
        *,
        sample: Inputs | None = None,
        learner: Learner | None = None,
        heads: Heads = None,
    ) -> None:
        self.representations = representations
        self.sample, self.learner, self.heads = sample, learner, heads

    def partial_fit(self, X: Inputs, y: Iterable[Hashable], *, task: Hashable) -> Self:
        """Learn these rows of one task, in order. If one of them is refused, none is learned."""
        check_aligned({"X": X, "y": y})
        model, features = self._read(X)
        model.learn(features, as_labels(y, len(features)), _as_task(task))
        self.model_ = model
        return self

    def fit(self, X: Inputs, y: Iterable[Hashable], *, task: Hashable) -> Self:
        """Forget every task, and learn these rows as `partial_fit` does."""
        self.model_ = self.__sklearn_clone__().partial_fit(X, y, task=task).model_
        return self

    def end_task(self, task: Hashable) -> Self:
        """Fold an open task into the priors and forget it. Its name may then start a new one."""
        if not hasattr(self, "model_") or (task := _as_task(task)) not in self.model_.open:
            raise ValueError(f"task {task!r} is not open: it has had no rows, or has ended")
        self.model_.end_task(task)
        return self

    @property
    def open_tasks(self) -> list[Hashable]:
        """The tasks that have had rows and have not ended."""
        return list(self.model_.open) if hasattr(self, "model_") else []

    @property
    def trust_(self) -> dict[str, float]:
        """Each representation's weight in the next prediction. They sum to 1."""
        weights = np.array(self.model_.programs.call("weights", self.model_.lasting), float)
        return dict(zip(self.model_.layout.representations, weights.sum(1).tolist(), strict=True))

    def save(self, path: PathLike) -> None:
        """Write all that it has learned, open tasks included, to exactly `path`, atomically."""
        if not hasattr(self, "model_"):
            raise ValueError("there is nothing to save before the first partial_fit")
        write(path, self.model_)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        representations: Representations,
        learner: Learner | None = None,
        heads: Heads = None,
        same_code: bool = False,
    ) -> Self:
        """Go on from `save`. A file holds no code, so give the same arguments again.

        Another learner or other heads are refused, unless they differ only in your own code and
        `same_code` vouches for it. Of the representations, only names, widths and columns can be
        checked. The sample's centres and scales are restored, but not its rows.
        """
        model = read(path, representations, heads, learner, same_code)
        if bool(model.classes) == issubclass(cls, LifelongRegressor):
            raise ValueError(f"{path} holds no {cls.__name__}")
        classes = {"classes": list(model.classes)} if model.classes else {}
        self = cls(representations=representations, learner=learner, heads=heads, **classes)
        self.model_ = model
        return self

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own clone would unfit the transformers.
        return type(self)(**{n: getattr(self, n) for n in self.get_params(deep=False)})

    def _read(self, X: Inputs) -> tuple[Model, Features]:
        """Return the model, or a new one that is not yet kept, and the checked features."""
        if (model := getattr(self, "model_", None)) is None:
            layout = Layout.of(self.representations, X, self.sample)
            model = Model(layout, self._classes(), self.heads, self.learner)
        return model, model.layout.features(X)

    def _classes(self) -> list[Hashable]:
        return []


class LifelongClassifier(ClassifierMixin, _Lifelong):
    """Class probabilities for many small tasks, from several representations. Nothing is tuned.

    Heads on each representation learn within a task, from priors that they learn across tasks, and
    a lifelong learner mixes their forecasts. Tasks may be of any length, and may interleave.
    `bounds.lifelong_classifier` bounds the regret.

    Args:
        representations: by name, functions from `X` to `[rows, width]`, or fitted transformers.
            Each must treat rows one by one, and give at most 4,096 features.
        classes: every label that any task may have, in the order of `predict_proba`'s columns.
        sample: unlabelled rows that set each representation's centre and overall scale. Without
            it they come from the rows learned so far.
        learner: a lifelong learner that needs no horizon to set its rate. The default is
            `Guarded(Pooled(DecreasingHedge()), every_round())`.
        heads: by default `[RidgeHead(), CentroidHead()]`.

    >>> model = LifelongClassifier(representations={"raw": lambda X: X}, classes=["low", "high"])
    >>> model = model.partial_fit([[0], [9], [1], [8]], ["low", "high"] * 2, task="Ann")
    >>> model.predict([[2], [7]], task="Ann").tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        representations: Representations,
        classes: Iterable[Hashable],
        *,
        sample: Inputs | None = None,
        learner: Learner | None = None,
        heads: Heads = None,
    ) -> None:
        super().__init__(representations, sample=sample, learner=learner, heads=heads)
        self.classes = classes

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        return _as_vector(self.model_.classes if hasattr(self, "model_") else self.classes)

    def predict_proba(self, X: Inputs, *, task: Hashable) -> Float[np.ndarray, "rows classes"]:
        """Return each row's probabilities in this task, which may be new. It learns nothing."""
        model, features = self._read(X)
        mixed = model.predict(features, _as_task(task))
        return mixed / mixed.sum(1, keepdims=True)

    def predict(self, X: Inputs, *, task: Hashable) -> np.ndarray:
        """Return each row's likeliest class in this task, which may be new. It learns nothing."""
        model, features = self._read(X)
        return _as_vector(model.classes)[model.predict(features, _as_task(task)).argmax(1)]

    def score(self, X: Inputs, y: Iterable[Hashable], *, task: Hashable) -> float:
        """Return the share of rows that `predict` gets right."""
        check_aligned({"X": X, "y": y})
        return float(np.mean([a == b for a, b in zip(self.predict(X, task=task), y, strict=True)]))

    def _classes(self) -> list[Hashable]:
        is_list = isinstance(self.classes, Iterable) and not isinstance(self.classes, str | set)
        listed = list(map(plain_scalar, self.classes)) if is_list else []
        if not 2 <= len({c for c in listed if isinstance(c, Hashable) and c == c}) == len(listed):
            raise ValueError(f"classes must list two or more distinct labels, got {self.classes!r}")
        return listed


class LifelongRegressor(RegressorMixin, _Lifelong):
    """Predictions of a number for many small tasks, as `LifelongClassifier` gives for classes.

    It works in float64. Its learner sees min(1, (error / 4 s)^2), where s is the standard
    deviation of the targets so far. That loss is not convex, so no regret bound is claimed.

    Args:
        representations: as in `LifelongClassifier`.
        sample: likewise.
        learner: by default `Pooled(AdaHedge())`, which suits errors of any size.
        heads: by default `[RidgeHead(), RidgeHead(100), RidgeHead(drift=0.5)]`.

    >>> X = np.linspace(0, 1, 40).reshape(-1, 1)
    >>> model = LifelongRegressor({"raw": lambda X: X}, sample=X)
    >>> model.partial_fit(X, 10 * X[:, 0], task=0).predict([[0.5]], task=0).round(1).tolist()
    [5.0]
    """

    def predict(self, X: Inputs, *, task: Hashable) -> Float[np.ndarray, " rows"]:
        """Return each row's prediction in this task, which may be new. It learns nothing."""
        model, features = self._read(X)
        return model.predict(features, _as_task(task))[:, 0]

    def score(self, X: Inputs, y: ArrayLike, *, task: Hashable) -> float:
        """Return the R^2 of `predict`."""
        check_aligned({"X": X, "y": y})
        return float(r2_score(y, self.predict(X, task=task)))


def _as_task(task: Hashable) -> Hashable:
    task = plain_scalar(task)
    # NaN and pandas' NA do not equal themselves, so each row would open a task of its own.
    if not isinstance(task, Hashable) or str(task == task) != "True":
        raise ValueError(f"task must be one name or number for all the rows, got {task!r}")
    return task


def _as_vector(classes: Iterable[Hashable]) -> np.ndarray:
    """Make an array of the labels, with their own dtype only where NumPy would change none."""
    labels = list(classes)
    if len(set(map(type, labels))) == 1 and np.isscalar(labels[0]):
        return np.array(labels)
    return np.fromiter(labels, object)
