"""Live states of version 2. This file as a script wrote them, and must never do so again."""

from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxll
from jaxll import learners
from tests.archive.raw import read_archive

FOLDER = Path(__file__).parent / "fixtures" / "live-v2"
LOSSES = np.random.default_rng(0).random((8, 3))
AWAKE = LOSSES.min(1, keepdims=True) < LOSSES
TASKS = np.random.default_rng(1).random((2, 4, 2, 3))
FAR = 1e8
LOGISTIC = jaxll.Predictions(num_comparators=1, shape=(3,), loss="logistic")
LABELS = np.array([1, 0, 0, 1, 0, 1, 1, 0])


def named(row):
    return pd.Series(row, list("bca"))


# Each has a learner, a space, options, and the arguments of `predict` and `update` in round t.
CASES = {
    "named": (
        learners.OptimisticHedge(1.0),
        3,
        {"loss_range": (FAR, FAR + 1), "sleeping": True},
        lambda t: (
            {"awake": named(AWAKE[t]), "hint": FAR + LOSSES[t] / 2},
            {"loss": named(FAR + LOSSES[t])},
        ),
    ),
    "bandit": (learners.Exp3(0.5), 3, {"key": 7}, lambda t: ({}, {"loss": LOSSES[t]})),
    "tasks": (
        learners.algorithm5(),
        (2, 3),
        {"num_rounds": 4, "num_tasks": 2},
        lambda t: ({}, {"loss": TASKS[t // 4, t % 4]}),
    ),
    "own": (learners.Optax(optax.adam(0.1)), 3, {}, lambda t: ({}, {"loss": LOSSES[t]})),
    "logistic": (
        learners.FixedDictionary(rate=1.0),
        LOGISTIC,
        {},
        lambda t: (
            {"context": LOSSES[t] / 2},
            {"loss": [0.1], "incurred": 0.3, "label": LABELS[t]},
        ),
    ),
}


def play(live, name, rounds):
    plays = []
    for t in rounds:
        revealed, outcome = CASES[name][3](t)
        plays.append(np.concatenate(jax.tree.leaves(live.predict(**revealed)), axis=None))
        live.update(**outcome)
        if name == "tasks" and t == 3:
            live.end_task()
    return plays


def saved_live(name):
    """Five rounds have been played, and the sixth awaits its losses."""
    learner, space, options, arguments = CASES[name]
    live = jaxll.Live(learner, space, **options)
    play(live, name, range(5))
    live.predict(**arguments(5)[0])
    return live


def load(name):
    # Another JAX traces the same optimiser differently.
    return jaxll.Live.load(FOLDER / f"{name}.npz", CASES[name][0], same_code=name == "own")


def logistic_descent():
    weights = [np.zeros(3)]
    for x, y in zip(LOSSES / 2, 2 * LABELS - 1, strict=True):
        weights.append(weights[-1] + y * x / (1 + np.exp(y * x @ weights[-1])))
    return np.array(weights[:8]), 8 * 0.2


def expected(name):
    """The plays of all eight rounds and the final regret, without a `Live`."""
    if name == "logistic":
        return logistic_descent()
    options = {"named": {"awake": AWAKE, "hints": LOSSES / 2}, "bandit": {"key": 7}}.get(name, {})
    played = jaxll.replay(CASES[name][0], TASKS if name == "tasks" else LOSSES, **options)
    plays = np.reshape(played.weights, (8, -1))
    if name == "tasks":
        plays = np.hstack([np.repeat(played.meta_weights, 4, 0), plays])
    return plays, float(played.regret[-1])


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole_and_goes_on(name, tmp_path):
    live = load(name)
    live.save(tmp_path / "again")
    (header, arrays), (again, kept) = (
        read_archive(path, kind="live", version=99)
        for path in (FOLDER / f"{name}.npz", tmp_path / "again")
    )
    assert header["version"] == 2
    for key in header.keys() - {"version", "written_by", "identity"}:
        assert again[key] == header[key], key
    for key, array in arrays.items():
        assert_allclose(kept[key], array, rtol=1e-12, err_msg=key)

    live.update(**CASES[name][3](5)[1])  # the pending play came with the file
    plays, regret = expected(name)
    assert_allclose(play(live, name, [6, 7]), plays[6:], atol=1e-5)
    assert live.regret == pytest.approx(regret, abs=1e-5)


def test_it_remembers_its_names_and_its_negative_label():
    assert load("named").names == ("b", "c", "a")
    with pytest.raises(ValueError, match="all 0 or 1, or all -1 or 1"):
        load("logistic").update([0.1], incurred=0.3, label=-1)


if __name__ == "__main__":
    FOLDER.mkdir()
    for case in CASES:
        saved_live(case).save(FOLDER / f"{case}.npz")
