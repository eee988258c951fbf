"""Saved and pickled estimators. The fixtures are never written again."""

import copy
import datetime
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxll import learners
from jaxll.estimators import LifelongClassifier, LifelongRegressor, RidgeHead
from tests.estimators.common import (
    CLASSES,
    REPRESENTATIONS,
    Frequency,
    classifier,
    last,
    regressor,
    stream,
    whole,
)

FIXTURES = Path(__file__).parent / "fixtures"
X, Y, TASK = stream()
TARGETS = {"classifier": Y, "regressor": X @ [1, 2, 3]}


def begun(kind):
    """One task ended, and two open."""
    model = classifier() if kind == "classifier" else regressor(sample=X)
    for number, name in enumerate([0, "0", ("north", np.int64(2))]):
        model.partial_fit(X[number == TASK], TARGETS[kind][number == TASK], task=name)
    return model.end_task(0)


def goes_on(model, kind):
    model.partial_fit(X[-12:], TARGETS[kind][-12:], task="0").end_task("0")
    predict = getattr(model, "predict_proba", model.predict)
    return np.array([predict(X[:4], task=task) for task in (("north", 2), "new")])


@pytest.mark.parametrize("kind", TARGETS)
def test_a_file_a_pickle_and_a_copy_go_on_exactly(kind, tmp_path):
    model = begun(kind)
    model.save(tmp_path / "model")
    twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    reordered = {"last": last, "whole": whole}
    twins.append(type(model).load(tmp_path / "model", representations=reordered))
    expected = goes_on(model, kind)
    for twin in twins:
        assert twin.open_tasks == ["0", ("north", 2)]
        np.testing.assert_array_equal(goes_on(twin, kind), expected)


@pytest.mark.parametrize(
    ("kind", "estimator"), [("classifier", LifelongClassifier), ("regressor", LifelongRegressor)]
)
def test_version_1_opens_and_goes_on(kind, estimator):
    model = estimator.load(FIXTURES / f"{kind}-v1.npz", representations=REPRESENTATIONS)
    expected = np.load(FIXTURES / "next-v1.npz")[kind]
    np.testing.assert_allclose(goes_on(model, kind), expected, atol=1e-5)
    assert kind == "regressor" or model.classes_.tolist() == CLASSES


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LifelongRegressor, {}, "holds no LifelongRegressor"),
        (LifelongClassifier, {"representations": {"whole": whole}}, "has the representations"),
        (LifelongClassifier, {"learner": learners.every_round()}, "different learner"),
        (LifelongClassifier, {"heads": [RidgeHead(2)]}, "different heads"),
    ],
)
def test_another_model_is_refused(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        estimator.load(
            FIXTURES / "classifier-v1.npz", **{"representations": REPRESENTATIONS} | options
        )


def test_an_edited_head_is_refused_unless_vouched_for(tmp_path, monkeypatch):
    path, options = tmp_path / "model", {"representations": REPRESENTATIONS, "heads": [Frequency()]}
    expected = classifier(**options).partial_fit(X[:7], Y[:7], task=0)
    expected.save(path)
    found = LifelongClassifier.load(path, **options)
    np.testing.assert_array_equal(*(one.predict_proba(X, task=0) for one in (found, expected)))
    monkeypatch.setattr(Frequency, "predict", lambda self, prior, state, x: jnp.log1p(state - 1))
    with pytest.raises(ValueError, match="same_code=True"):
        LifelongClassifier.load(path, **options)
    assert LifelongClassifier.load(path, **options, same_code=True).open_tasks == [0]


def test_a_name_that_no_file_holds_is_refused(tmp_path):
    model = classifier().partial_fit(X, Y, task=datetime.date(2000, 1, 1))
    with pytest.raises(ValueError, match=r"not the task datetime\.date"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_classifier_keeps_the_precision_with_which_it_began(tmp_path):
    options = {"representations": {"last": last}, "heads": [RidgeHead()]}
    with jax.enable_x64(True):
        model = classifier(learner=learners.every_round(), **options).partial_fit(X, Y, task=0)
    model.save(tmp_path / "model")
    loaded = LifelongClassifier.load(tmp_path / "model", learner=model.learner, **options)
    for twin in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(*(one.predict_proba(X, task=0) for one in (twin, model)))
