"""The lifelong classifier and regressor: arguments, labels and errors, over one `Model`."""

import abc
import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from jaxll._archive.files import PathLike
from jaxll._core.labelled import check_aligned
from jaxll._core.learner import Learner
from jaxll.envs._examples.features import Features, Inputs, Layout, Representations
from jaxll.envs._examples.heads import Head
from jaxll.envs._examples.hypotheses import Hypotheses
from jaxll.envs._tasks.labels import plain_scalar
from jaxll.estimators._model import Model
from jaxll.estimators._storage import Stored, write
from jaxll.learners import AdaHedge, DecreasingHedge, Guarded, Pooled, every_round

_LARGEST_TARGET = 1e100  # its square must be finite


class _Lifelong(BaseEstimator, abc.ABC):
    representations: Representations
    sample: Inputs | None
    learner: Learner | None
    heads: Sequence[Head] | None

    def partial_fit(self, X: Inputs, y: Iterable[Hashable], *, task: Hashable) -> Self:
        """Learn these rows of one task, in order. If one of them is refused, none is learned."""
        check_aligned({"X": X, "y": y})
        model, features = self._read(X)
        if isinstance(y, str) or not isinstance(y, Iterable) or getattr(y, "ndim", 1) != 1:
            raise ValueError("y must be a list or a vector, with one label for each row of X")
        if len(labels := list(map(plain_scalar, y))) != len(features):
            raise ValueError(f"X has {len(features)} rows, but y has {len(labels)}")
        model.learn(features, self._targets(labels, model), _as_task(task))
        self.model_ = model
        return self

    def fit(self, X: Inputs, y: Iterable[Hashable], *, task: Hashable) -> Self:
        """Forget every task, and learn these rows as `partial_fit` does."""
        self.model_ = self.__sklearn_clone__().partial_fit(X, y, task=task).model_
        return self

    def end_task(self, task: Hashable) -> Self:
        """Fold an open task into the priors and forget it. Its name may then start a new one."""
        if not hasattr(self, "model_") or _as_task(task) not in self.model_.open:
            raise ValueError(f"task {task!r} is not open: it has had no rows, or has ended")
        self.model_.end_task(_as_task(task))
        return self

    @property
    def open_tasks(self) -> list[Hashable]:
        """The tasks that have had rows and have not ended."""
        return list(self.model_.open) if hasattr(self, "model_") else []

    @property
    def trust_(self) -> dict[str, float]:
        """Each representation's weight in the next prediction. They sum to 1."""
        weights = self.model_.weights().sum(1)
        return dict(zip(self.model_.representations, weights.tolist(), strict=True))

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
        heads: Sequence[Head] | None = None,
        same_code: bool = False,
    ) -> Self:
        """Go on from `save`. A file holds no code, so give the same arguments again.

        Another learner or other heads are refused, unless they differ only in your own code and
        `same_code` vouches for it. Of the representations, only names, widths and columns can be
        checked. The sample's centres and scales are restored, but not its rows.
        """
        stored = Stored.read(path, representations)
        if bool(stored.classes) == issubclass(cls, LifelongRegressor):
            raise ValueError(f"{path} holds no {cls.__name__}")
        classes = {"classes": stored.classes} if stored.classes else {}
        self = cls(representations=representations, learner=learner, heads=heads, **classes)
        self.model_ = self._start(stored.representations, stored.layout, stored.x64)
        stored.restore(self.model_, same_code=same_code)
        return self

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own clone would unfit the transformers.
        return type(self)(**{n: getattr(self, n) for n in self.get_params(deep=False)})

    def _predict(self, X: Inputs, task: Hashable) -> Float[np.ndarray, "rows outputs"]:
        model, features = self._read(X)
        return model.predict(features, _as_task(task))

    def _read(self, X: Inputs) -> tuple[Model, Features]:
        """Return the model, or a new one that is not yet kept, and the checked features."""
        if (model := getattr(self, "model_", None)) is None:
            rows, is_sample = (X, False) if self.sample is None else (self.sample, True)
            layout = Layout.of(self.representations, rows, is_sample=is_sample)
            model = self._start(dict(self.representations), layout, jax.enable_x64.value)
        return model, model.layout.features(model.representations, X)

    @abc.abstractmethod
    def _start(self, representations: Representations, layout: Layout, x64: bool) -> Model:
        """Return a model that has learned nothing."""

    @abc.abstractmethod
    def _targets(self, labels: list[Hashable], model: Model) -> Iterable[np.ndarray]:
        """Check every label, and return them as the heads take them."""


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
        heads: Sequence[Head] | None = None,
    ) -> None:
        self.representations, self.classes = representations, classes
        self.sample, self.learner, self.heads = sample, learner, heads

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        return _as_vector(self.model_.classes if hasattr(self, "model_") else self.classes)

    def predict_proba(self, X: Inputs, *, task: Hashable) -> Float[np.ndarray, "rows classes"]:
        """Return each row's probabilities in this task, which may be new. It learns nothing."""
        mixed = self._predict(X, task)
        return mixed / mixed.sum(1, keepdims=True)

    def predict(self, X: Inputs, *, task: Hashable) -> np.ndarray:
        """Return each row's likeliest class in this task, which may be new. It learns nothing."""
        model, features = self._read(X)
        return _as_vector(model.classes)[model.predict(features, _as_task(task)).argmax(1)]

    def score(self, X: Inputs, y: Iterable[Hashable], *, task: Hashable) -> float:
        """Return the share of rows that `predict` gets right."""
        check_aligned({"X": X, "y": y})
        return float(np.mean([a == b for a, b in zip(self.predict(X, task=task), y, strict=True)]))

    def _start(self, representations: Representations, layout: Layout, x64: bool) -> Model:
        is_list = isinstance(self.classes, Iterable) and not isinstance(self.classes, str | set)
        listed = list(map(plain_scalar, self.classes)) if is_list else []
        classes = {c: i for i, c in enumerate(listed) if isinstance(c, Hashable) and c == c}
        if not 2 <= len(classes) == len(listed):
            raise ValueError(f"classes must list two or more distinct labels, got {self.classes!r}")
        hypotheses = Hypotheses(self.heads, layout.widths, len(classes), layout.is_standard)
        default = Guarded(Pooled(DecreasingHedge()), every_round())
        learner = default if self.learner is None else self.learner
        return Model(representations, layout, classes, hypotheses, learner, x64)

    def _targets(self, labels: list[Hashable], model: Model) -> Iterable[np.ndarray]:
        classes = model.classes
        for row, label in enumerate(labels):
            if not isinstance(label, Hashable) or label not in classes:
                raise ValueError(
                    f"row {row} of y (counting from 0) is {label!r}, which is not among the classes"
                )
        return (np.eye(1, len(classes), classes[label])[0] for label in labels)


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

    def __init__(
        self,
        representations: Representations,
        *,
        sample: Inputs | None = None,
        learner: Learner | None = None,
        heads: Sequence[Head] | None = None,
    ) -> None:
        self.representations = representations
        self.sample, self.learner, self.heads = sample, learner, heads

    def predict(self, X: Inputs, *, task: Hashable) -> Float[np.ndarray, " rows"]:
        """Return each row's prediction in this task, which may be new. It learns nothing."""
        return self._predict(X, task)[:, 0]

    def score(self, X: Inputs, y: ArrayLike, *, task: Hashable) -> float:
        """Return the R^2 of `predict`."""
        check_aligned({"X": X, "y": y})
        return float(r2_score(y, self.predict(X, task=task)))

    def _start(self, representations: Representations, layout: Layout, x64: bool) -> Model:
        hypotheses = Hypotheses(self.heads, layout.widths, 1, layout.is_standard)
        learner = Pooled(AdaHedge()) if self.learner is None else self.learner
        return Model(representations, layout, {}, hypotheses, learner, x64=True)

    def _targets(self, labels: list[Hashable], model: Model) -> Iterable[np.ndarray]:
        for row, label in enumerate(labels):
            if not (
                isinstance(label, numbers.Real | np.bool_) and abs(float(label)) <= _LARGEST_TARGET
            ):
                raise ValueError(
                    f"row {row} of y (counting from 0) is {label!r}, but must be a finite number "
                    f"of at most {_LARGEST_TARGET:g} in size"
                )
        return np.array(labels, float)[:, None]


def _as_task(task: Hashable) -> Hashable:
    task = plain_scalar(task)
    # NaN and pandas' NA do not equal themselves, so each row would open a task of its own.
    if not isinstance(task, Hashable) or str(task == task) != "True":
        raise ValueError(f"task must be one name or number for all the rows, got {task!r}")
    return task


def _as_vector(classes: Iterable[Hashable]) -> np.ndarray:
    """An array of the labels, with their own dtype only where NumPy would change none."""
    labels = list(classes)
    if len(set(map(type, labels))) == 1 and np.isscalar(labels[0]):
        return np.array(labels)
    return np.fromiter(labels, object)
