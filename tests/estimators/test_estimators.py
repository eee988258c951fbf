import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA

from benchmarks.baselines import on_examples as simple
from benchmarks.examples import Stream, streams
from jaxll import datasets, learners
from jaxll.estimators import CentroidHead, LifelongRegressor, RidgeHead
from jaxll.estimators._model import Programs
from tests.estimators.common import (
    CLASSES,
    REPRESENTATIONS,
    Frequency,
    classifier,
    last,
    play,
    regressor,
    stream,
    whole,
)

X, Y, TASK = stream()


def test_it_learns_and_trusts_the_useful_representation():
    X, y, task = stream(lengths=[20] * 10)
    model = classifier()
    assert model.classes_.tolist() == CLASSES
    found = play(model, X, y, task)
    assert (model.classes_[found.argmax(1)] == y)[100:].mean() > 0.85
    assert model.trust_["whole"] > 0.95 and sum(model.trust_.values()) == pytest.approx(1)
    assert model.score(*stream(1)[:2], task="new") > 0.8


def test_a_batch_is_its_rows_in_order_and_predicting_learns_nothing():
    one, other = classifier().partial_fit(X, Y, task=0), classifier()
    for row in range(len(X)):
        other.predict(1e3 + X[:2], task="unknown")
        other.partial_fit(X[[row]], Y[[row]], task=0)
    assert other.open_tasks == [0]
    np.testing.assert_array_equal(*(model.predict_proba(X, task=0) for model in (one, other)))


def test_interleaved_tasks_keep_their_own_rules():
    X, y, _ = stream(lengths=[60])
    renamed, model = np.roll(CLASSES, 1)[np.searchsorted(CLASSES, y)], classifier()
    for row in range(40):
        model.partial_fit(X[[row]], y[[row]], task="one")
        model.partial_fit(X[[row]], renamed[[row]], task=("other", 2))
    assert model.score(X[40:], y[40:], task="one") > 0.75
    assert model.score(X[40:], renamed[40:], task=("other", 2)) > 0.75
    assert np.isfinite(model.end_task("one").end_task(("other", 2)).predict_proba(X, task=0)).all()


def test_a_meta_level_is_not_fed_a_task_without_rounds():
    model = classifier(learner=learners.algorithm5(), sample=X)
    before = model.partial_fit(X, Y, task=0).partial_fit(X, Y, task=1).end_task(0).trust_
    assert model.end_task(1).trust_ == before and before["whole"] > 0.55


def test_memory_does_not_grow_with_ended_tasks():
    model, sizes = classifier(), []
    for task in range(30):
        sizes.append(len(pickle.dumps(model.partial_fit(X, Y, task=task).end_task(task))))
    assert max(sizes) == sizes[0]


@pytest.mark.parametrize("has_sample", [False, True])
@pytest.mark.parametrize(("offset", "size"), [(1e9, 1), (0, 1e-20), (0, 1e20)])
def test_units_of_the_features_do_not_matter(has_sample, offset, size):
    found = [
        play(classifier(sample=rows if has_sample else None), rows, Y, TASK)
        for rows in (X, offset + size * X)
    ]
    np.testing.assert_allclose(*found, atol=2e-4)


def test_one_wild_value_and_a_constant_representation_spoil_nothing():
    X, y, task = stream(lengths=[20] * 10)
    X[30, 0], X[:, 2] = 1e25, 7
    found = play(classifier(), X, y, task)
    assert (np.array(CLASSES)[found.argmax(1)] == y)[100:].mean() > 0.8


@pytest.mark.parametrize(
    "classes",
    [
        [3, 1, 2],
        [1, "1", None],
        [(0, 1), (1, 0), (1, 1)],
        [datetime.date(2000, 1, day) for day in (1, 2, 3)],
    ],
)
def test_labels_may_be_of_any_type(classes):
    y = [classes[CLASSES.index(label)] for label in Y]
    found = classifier(classes=classes).partial_fit(X, y, task=0).predict(X, task=0).tolist()
    plain = classifier().partial_fit(X, Y, task=0).predict(X, task=0)
    assert found == [classes[CLASSES.index(label)] for label in plain]


def test_frames_lists_and_sparse_features_are_arrays():
    expected = classifier().partial_fit(X, Y, task=0).predict_proba(X, task=0)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = classifier().partial_fit(frame, pd.Series(Y, dtype="category"), task=np.int64(0))
    np.testing.assert_array_equal(model.predict_proba(frame, task=0), expected)
    with pytest.raises(ValueError, match=r"'whole' has the columns \['b', 'a', 'c'\]"):
        model.predict(frame[list("bac")], task=0)
    bare = classifier(representations={"bare": np.asarray}).partial_fit(frame, Y, task=0)
    with pytest.raises(ValueError, match="'bare' has the columns"):
        bare.predict(frame[list("bac")], task=0)
    with pytest.raises(ValueError, match="different orders"):
        model.partial_fit(frame, pd.Series(Y)[::-1], task=0)
    model = classifier(representations={"whole": sparse.csr_array, "last": last})
    model.partial_fit(X.tolist(), Y.tolist(), task=0)
    np.testing.assert_array_equal(model.predict_proba(X, task=0), expected)


def spoiled(value, row=2, dtype=float):
    rows = X[:4].astype(dtype)
    rows[row, 1] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "y", "task", "message"),
    [
        (spoiled(np.nan), Y[:4], 0, "row 2 of X .* 'whole' has nan in feature 1"),
        (spoiled(-np.inf, 3), Y[:4], "new", "row 3 of X .* 'whole' has -inf"),
        (spoiled(1e200), Y[:4], 0, "row 2 of X .* 'whole' has 1e.200"),
        (spoiled("n/a", dtype=object), Y[:4], 0, "row 2 of X .* 'whole' cannot be read"),
        (np.ma.masked_invalid(spoiled(np.nan)), Y[:4], 0, "row 2 of X .* 'whole' has nan"),
        ([[1, 2, 3], [1, 2]], Y[:2], 0, "row 1 of X .* 'whole' cannot be read"),
        (np.ones((4, 4)), Y[:4], 0, "row 0 of X .* 'whole' has 4 features, but 3 are needed"),
        (X[:4] * 1j, Y[:4], 0, "complex"),
        (X[0], Y[:1], 0, r"'whole' must give \[rows, features\]"),
        (X[:0], [], 0, "at least one"),
        (X[:3], ["cat", "dog", "fox"], 0, "row 2 of y .* 'fox', which is not among"),
        (X[:3], Y[:2], 0, "3 rows, but y has 2"),
        (X[:3], "cat", 0, "y must be a list"),
        (X[:3], Y[:3], TASK[:3], "task must be one name"),
        (X[:3], Y[:3], np.nan, "task must be one name"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(rows, y, task, message):
    model = classifier().partial_fit(X, Y, task=0)
    before = pickle.dumps(model)
    for method in (model.partial_fit, model.fit)[: 1 if "needed" in message else 2]:
        with pytest.raises(ValueError, match=message):
            method(rows, y, task=task)
    assert pickle.dumps(model) == before


def test_a_transformers_own_error_gains_the_row():
    model = classifier(representations={"pca": PCA(2).fit(X)})
    with pytest.raises(ValueError, match=r"row 2 of X .* 'pca' cannot be read: .*NaN"):
        model.partial_fit(spoiled(np.nan), Y[:4], task=0)
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["cat", "cat"]}, "distinct labels"),
        ({"classes": 3}, "distinct labels"),
        ({"representations": [whole]}, "must be a dict"),
        ({"representations": {"pca": PCA(2)}}, "not fitted"),
        ({"representations": {"a": whole, "b": lambda X: X[:1]}}, "different numbers of rows"),
        (
            {"representations": {"wide": lambda X: sparse.csr_array((len(X), 10**9))}},
            "limit is 4096",
        ),
        ({"sample": X[:1]}, "at least two rows"),
        ({"sample": spoiled(np.nan)}, "row 2 of sample"),
        ({"heads": RidgeHead()}, "heads must be a list"),
        ({"heads": [Frequency()], "classes": [*CLASSES, "fox"]}, r"Frequency.predict must .*\[4\]"),
        ({"learner": learners.ewa_ll()}, "knows neither num_rounds nor num_tasks"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        classifier(**options).partial_fit(X, Y, task=0)


def test_a_large_model_updates_in_place_to_the_same_predictions(monkeypatch, tmp_path):
    expected = play(classifier(), X, Y, TASK)
    monkeypatch.setattr("jaxll.estimators._model._SMALL", 0)
    monkeypatch.setattr(
        "jaxll.estimators._model._programs_for", lambda *parts: Programs(*parts[:2])
    )
    model = classifier()
    play(model, X[:12], Y[:12], TASK[:12])
    model.partial_fit(X[12:14], Y[12:14], task=1).save(tmp_path / "model")
    assert len(model.model_.lasting) > 20
    twin = type(model).load(tmp_path / "model", representations=REPRESENTATIONS)
    twin.model_.programs = model.model_.programs
    for one in (model, twin):
        np.testing.assert_allclose(play(one, X[14:], Y[14:], TASK[14:]), expected[14:], atol=1e-5)


def test_only_an_open_task_can_end():
    model = classifier().partial_fit(X, Y, task=0).end_task(0)
    with pytest.raises(ValueError, match="task 0 is not open"):
        model.end_task(0)


def test_a_clone_keeps_fitted_transformers_and_forgets_the_tasks():
    model = classifier(representations=REPRESENTATIONS | {"last": PCA(1).fit(X)})
    expected = model.partial_fit(X, Y, task=0).predict_proba(X, task=0)
    twin = clone(model)
    assert twin.open_tasks == []
    twin.partial_fit(X[::-1], Y, task=1)
    np.testing.assert_array_equal(twin.fit(X, Y, task=0).predict_proba(X, task=0), expected)


def test_the_regressor_ignores_the_targets_units():
    y = X @ [1, 2, 3] + TASK
    plain = play(regressor(), X, y, TASK)
    for offset, size in ((1e9, 1), (0, 1e-12), (-5, 1e12)):
        found = play(regressor(), X, offset + size * y, TASK)
        np.testing.assert_allclose((found[2:] - offset) / size, plain[2:], atol=1e-4)
    assert np.mean((plain - y)[-6:] ** 2) < 0.02 * y.var()


def test_the_regressors_score_is_the_share_of_variance_explained():
    y = X @ [1, 2, 3]
    model = regressor().partial_fit(X[:6], y[:6], task=0)
    expected = 1 - np.mean((model.predict(X, task=0) - y) ** 2) / y.var()
    assert model.score(X, y, task=0) == pytest.approx(expected)


def test_a_head_that_gives_nan_is_an_error_and_not_the_first_class():
    class Broken(Frequency):
        def predict(self, prior, state, x):
            return np.nan * state

    with pytest.raises(ValueError, match="not finite"):
        classifier(heads=[Broken()], learner=learners.every_round()).predict(X, task=0)


def test_the_regressor_refuses_what_is_no_number():
    for bad in (np.nan, "3", None):
        with pytest.raises(ValueError, match=r"row 1 of y .* finite number"):
            regressor().partial_fit(X[:2], [1, bad], task=0)
    with pytest.raises(ValueError, match="needs classes"):
        regressor(heads=[CentroidHead()]).predict(X, task=0)


def test_the_regressor_beats_ridge_on_the_first_flights():
    days = datasets.flights()
    X, y, day = (
        np.asarray(part)[days.task < 60] for part in (days.inputs, days.targets, days.task)
    )
    flights = Stream({"raw": X[:, 1:]}, y, day)
    error = np.mean((flights.play(LifelongRegressor(flights.representations)) - y) ** 2)
    for start in ("afresh", "pooled"):
        ridge = simple.ridge(simple.standard(X[:, 1:]), y[:, None], day, start=start)
        assert error < np.mean((ridge[:, 0] - y) ** 2)


@pytest.mark.parametrize("name", ["digits", "vowel"])
def test_it_makes_far_fewer_mistakes_than_the_simple_baselines(shared, name):
    tasks = streams(shared)[name]
    found = simple.mistakes(tasks.play(tasks.classifier()), tasks.y).mean()
    X, Y = (
        np.hstack(list(map(simple.standard, tasks.X.values()))),
        np.eye(tasks.y.max() + 1)[tasks.y],
    )
    for baseline in (simple.ridge, simple.nearest_mean):
        assert found < 0.65 * simple.mistakes(baseline(X, Y, tasks.task), tasks.y).mean()
