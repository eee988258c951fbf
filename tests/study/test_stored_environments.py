"""A checkpoint holds its environment's description, and blocks made from its draws.

Changing either would strand users' checkpoints, or resume them with other losses. For a new
environment, `python -m tests.study.test_stored_environments` adds its entry.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from jaxll import Ball, envs
from jaxll._core.describe import classes_in, describe, first_difference, updated
from tests.envs.watch import outcomes

FIXTURE = Path(__file__).parent / "fixtures" / "environments-v1.json"
MEANS, ROWS = np.full((2, 5, 1), 0.5), [[0.0, 0.5], [0.5, 0.25]]
NOISY = envs.Stochastic(MEANS, noise=["bernoulli", "shared", "uniform", "sign", "none"])
ENVS = [
    envs.Adversary("coins", num_experts=2),
    envs.Bandit(envs.Table(ROWS)),
    envs.Bernoulli([0.25, 0.5]),
    envs.Branching(envs.Table(ROWS), parents=[0, 0], births=[0, 1]),
    envs.Convex(lambda w, row: w @ row, ROWS, Ball(dimension=2)),
    envs.Examples(ROWS, [0, 1], [0, 0], representations={"raw": np.asarray}),
    envs.FreshTasks(NOISY),
    envs.Gaussian(ROWS[0]),
    envs.LinearAdversary(dimension=2),
    envs.LinearTable(ROWS),
    envs.LinearTasks(ROWS),
    envs.Perturbed(envs.Table(ROWS), "sign", epsilon=0.25),
    envs.RandomLinear(ROWS[0], width=0.5),
    envs.RegressionTasks([ROWS], [ROWS[0]]),
    envs.Resampled([np.eye(2, dtype=bool)]),
    NOISY,
    envs.Supervised(ROWS, ROWS[0]),
    envs.Table(ROWS),
]


def descriptions():
    return {type(env).__name__: describe(env) for env in ENVS}


def draws():
    pools = envs.Resampled(np.arange(6).reshape(2, 3, 1, 1) / 8)
    wrapped = envs.Perturbed(envs.FreshTasks(pools), "uniform", epsilon=0.25)
    return {
        name: outcomes(env, num_rounds=4, num_tasks=2)
        for name, env in (("noises", NOISY), ("wrappers", wrapped))
    }


def shown(outcome):
    return (outcome.loss if outcome.shown is None else outcome.shown).ravel().tolist()


@pytest.fixture(scope="module")
def pinned():
    return json.loads(FIXTURE.read_text("utf-8"))


def test_every_environment_keeps_its_description(pinned):
    current = descriptions()
    assert current.keys() == {name for name in envs.__all__ if name[0].isupper()}
    for name, description in current.items():
        assert first_difference(updated(pinned[name], classes_in(ENVS)), description, name) is None


def test_the_draws_stay_the_same(pinned):
    for name, outcome in draws().items():
        np.testing.assert_allclose(shown(outcome), pinned[name], atol=1e-7)


if __name__ == "__main__":
    entries = descriptions() | {name: shown(outcome) for name, outcome in draws().items()}
    entries |= json.loads(FIXTURE.read_text("utf-8"))
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
