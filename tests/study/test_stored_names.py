"""Stored files hold the learners' private names, so these must not change unnoticed.

A renamed field or a rearranged state strands users' files unless its class is marked with
`jaxll._archive.migrations.revised`. For a new learner, `python -m tests.study.test_stored_names`
adds its entry and leaves the others alone.
"""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks.learners import DIMENSION, built_in
from jaxll import envs
from jaxll._core.describe import classes_in, describe, updated
from jaxll._core.states import decode, encode
from jaxll._game.plan import make_plan, problem_of

FIXTURE = Path(__file__).parent / "fixtures" / "learners-v1.json"
LEARNERS = built_in()


@functools.cache
def environments():
    return {
        "experts": envs.Bernoulli([0.5] * 3),
        "lifelong": envs.Bernoulli(np.full((6, 4, 3), 0.5)),
        "ball": envs.LinearTable(np.zeros((7, 3))),
        "unconstrained": envs.LinearTable(np.zeros((7, 3)), constrained=False),
        "supervised": envs.Supervised(np.zeros((7, 3)), np.zeros(7)),
        "interval": envs.Supervised(np.zeros((7, 1)), np.zeros(7)),
        "linear tasks": envs.RegressionTasks(np.ones((6, 7, DIMENSION)), np.ones((6, 7))),
    }


def blank_state(learner):
    """The first problem that it accepts, and a state of the right shapes for that."""
    for kind, env in environments().items():
        if not isinstance(env.space, learner.spaces):
            continue
        try:
            problem = problem_of(env, make_plan(learner, env, num_rounds=7))
        except ValueError:
            continue
        shapes = jax.eval_shape(functools.partial(learner.init, problem), jax.random.key(0))
        return kind, jax.tree.map(lambda leaf: np.ones(leaf.shape), shapes)
    raise AssertionError(f"no problem here suits {type(learner).__name__}")


def stored_names(learner):
    kind, state = blank_state(learner)
    arrays = encode(state)
    shapes = {name: int(a) if "#" in name else list(a.shape) for name, a in arrays.items()}
    return {"learner": describe(learner), "problem": kind, "state": shapes}


def pinned():
    return json.loads(FIXTURE.read_text("utf-8"))


@pytest.mark.parametrize("name", sorted({*LEARNERS, *pinned()}))
def test_a_learner_keeps_the_names_that_files_store(name):
    learner, stored = LEARNERS[name], pinned()[name]
    assert updated(stored["learner"], classes_in(learner)) == describe(learner)
    kind, state = blank_state(learner)
    assert kind == stored["problem"]
    arrays = {n: np.array(v) if "#" in n else np.ones(v) for n, v in stored["state"].items()}
    decode(state, arrays)


if __name__ == "__main__":
    entries = {name: stored_names(learner) for name, learner in LEARNERS.items()} | pinned()
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
