"""`envs.Examples`: the estimator's game, its bound and its certificate."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxll
from jaxll import bounds, envs, learners, metrics
from tests.estimators.common import CLASSES, REPRESENTATIONS, classifier, play, stream

DEFAULT = learners.Guarded(learners.Pooled(learners.DecreasingHedge()), learners.every_round())


def examples(X, y, task, **options):
    return envs.Examples(X, y, task, representations=REPRESENTATIONS, **options)


def half_brier(probabilities, y):
    return ((probabilities - (y[:, None] == np.array(CLASSES))) ** 2).sum(1) / 2


def mixed_loss(step):
    label = step.outcome.label
    mixed = (step.play.joint[..., None] * label["forecasts"]).sum((0, 1))
    return ((mixed - label["target"]) ** 2).sum() / 2


@pytest.mark.parametrize(
    ("learner", "lengths", "has_sample"),
    [(None, (12, 5, 9, 12), False), (learners.algorithm5(), (8, 8, 8), True)],
)
def test_the_estimator_plays_the_environments_game(learner, lengths, has_sample):
    X, y, task = stream(lengths=lengths)
    sample = stream(1)[0] if has_sample else None
    found = play(classifier(learner=learner, sample=sample), X, y, task)
    record = {"brier": metrics.Cumulative(mixed_loss), "mistakes": metrics.Mistakes()}
    env, ends = examples(X, y, task, sample=sample), np.cumsum(lengths) - 1
    played = jaxll.simulate(learner or DEFAULT, env, key=0, seeds=1, record=record).metrics
    np.testing.assert_allclose(played["brier"][0], half_brier(found, y).cumsum()[ends], rtol=1e-4)
    is_first = found == found.max(1, keepdims=True)
    wrong = 1 - is_first[y[:, None] == np.array(CLASSES)] / is_first.sum(1)
    assert wrong[0] == pytest.approx(2 / 3)
    np.testing.assert_allclose(played["mistakes"][0], wrong.cumsum()[ends], rtol=1e-5)


@pytest.mark.parametrize("is_hostile", [True, False])
def test_the_bound_holds_also_when_each_label_is_the_least_expected(is_hostile):
    X, _, task = stream(lengths=[60, 20, 40])
    model, y, found = classifier(), [], []
    for row, name in enumerate(task):
        found.append(model.predict_proba(X[[row]], task=name)[0])
        y.append(CLASSES[found[-1].argmin() if is_hostile else X[row].argmax()])
        model.partial_fit(X[[row]], y[-1:], task=name)
        if name not in task[row + 1 :]:
            model.end_task(name)
    losses = examples(X, y, task).law.means
    best = sum(own[:n].sum(0).min(1) for own, n in zip(losses, np.bincount(task), strict=True))
    regret = half_brier(np.array(found), np.array(y)).sum() - best.min()
    bound = bounds.lifelong_classifier(num_tasks=3, num_rounds=40, num_representations=2)
    assert bound == pytest.approx(np.sqrt(120 * np.log(2)) + 3 * np.sqrt(40 * np.log(3)) + 4)
    assert regret < bound < len(y) / 3


def test_no_loss_depends_on_a_later_row():
    X, y, task = stream()
    other_X, other_y = X.copy(), y.copy()
    other_X[20:], other_y[20:] = 1e6 * X[20:], y[20:][::-1]
    one, other = (examples(*rows, task).law.means for rows in ((X, y), (other_X, other_y)))
    np.testing.assert_array_equal(one[0], other[0])
    np.testing.assert_array_equal(one[2, :3], other[2, :3])
    assert not np.allclose(one[2, 3], other[2, 3])


def test_a_shuffle_plays_each_of_a_tasks_rows_once():
    X, y, task = stream()
    task = np.random.default_rng(0).permutation(task)
    record = {"seen": metrics.Cumulative(lambda step: step.outcome.label["target"])}
    result = jaxll.simulate(
        DEFAULT, examples(X, y, task, shuffle=True), key=0, seeds=3, record=record
    )
    expected = pd.crosstab(task, y).loc[pd.unique(task)].cumsum()
    for seen in result.metrics["seen"]:
        np.testing.assert_array_equal(seen, expected)
    assert len(set(result.regret[:, -1].tolist())) == 3


def test_certify_names_the_best_representation_and_claims_no_iid_bound():
    X, y, task = stream()
    env = examples(X, y, task)
    certificate, lengths = jaxll.certify(env), np.bincount(task)
    best = sum(own[:n].sum(0).min(1) for own, n in zip(env.law.means, lengths, strict=True))
    assert certificate.best == 0 and "whole" in str(certificate)
    assert certificate.gap(4) == pytest.approx((best[1] - best[0]) / (4 * 12), rel=1e-5)
    assert list(certificate.bounds) == ["adversarial_lifelong"] and certificate.erm_bias is None
    with pytest.raises(ValueError, match="shuffle=False"):
        jaxll.certify(examples(X, y, task, shuffle=True))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, None, 1], "row 1 of y .* missing"),
        ([0, 1, 0.5], "row 2 of y .*LifelongRegressor"),
        ([1, 1, 1], "at least two classes"),
        ([0, 1], "3 rows, but y has 2"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        examples(np.eye(3), y, [0, 0, 0])


def test_mistakes_need_forecasts():
    with pytest.raises(ValueError, match=r"envs\.Examples"):
        jaxll.replay(learners.Hedge(1), [[0, 1]], record={"mistakes": metrics.Mistakes()})


def test_the_example_reaches_a_table_and_a_picture(tmp_path, monkeypatch):
    path = Path(__file__).parents[2] / "examples" / "heads.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    found = runpy.run_path(str(path))
    assert len(path.read_text("utf-8").splitlines()) < 40
    assert Path("mistakes.png").read_bytes().startswith(b"\x89PNG")
    assert found["result"].metrics["mistakes"][..., -1].mean() < 0.7 * found["wrong"].sum()


def test_a_sample_centres_each_representation_and_scales_it_as_a_whole():
    (X, y, task), sample = stream(), stream(1)[0] * [1, 10, 100]
    scales = np.sqrt([*[sample.var(0).sum()] * 3, sample[:, 2].var()])
    expected = (X - sample.mean(0))[:, [0, 1, 2, 2]] / scales
    np.testing.assert_allclose(examples(X, y, task, sample=sample).features, expected)
