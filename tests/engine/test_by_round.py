"""A lifelong run saved by round, against sums over its plays in float64."""

import jax
import numpy as np
import pytest

import jaxll
from jaxll import envs
from jaxll.learners import Hedge, Lifelong

LOSSES = np.random.default_rng(0).random((3, 40, 2, 3))
LEARNER = Lifelong(Hedge(2.0), Hedge(0.5))


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def by_hand(lengths):
    """The regret and its meta part after every round, with the task under way cut there."""
    paid, known, best, rows = 0.0, 0.0, np.zeros(2), []
    for losses, length in zip(LOSSES, lengths, strict=True):
        meta, totals = softmax(-2 * best / 40), np.zeros((2, 3))
        for loss in losses[:length]:
            paid += meta @ (softmax(-0.5 * totals) * loss).sum(-1)
            totals += loss
            least = (best + totals.min(-1)).min()
            rows.append((paid - least, known + meta @ totals.min(-1) - least))
        known, best = known + meta @ totals.min(-1), best + totals.min(-1)
    return np.array(rows).T


@pytest.mark.parametrize("backend", ["tuned", "plain"])
@pytest.mark.parametrize(
    ("lengths", "save_at"),
    [
        (None, range(1, 121)),
        (None, [8, 40, 48, 96]),
        ([3, 40, 33], [1, 3, 4, 35, 43, 64, 70]),
        ([3, 40, 33], None),
    ],
)
def test_every_save_counts_the_task_under_way(lengths, save_at, backend):
    env, options = (
        envs.Table(LOSSES, task_lengths=lengths),
        {"save_at": save_at, "backend": backend},
    )
    result = jaxll.simulate(LEARNER, env, key=0, save_by="round", **options)
    expected = by_hand(lengths or [40] * 3)
    assert not result.by_task
    assert result.save_at.tolist() == list(save_at or range(1, 77))
    found = result.regret[0], result.meta_regret[0]
    np.testing.assert_allclose(found, expected[:, result.save_at - 1], atol=1e-4)


def test_random_tasks_end_as_they_do_when_saved_by_task():
    env = envs.Bernoulli(LOSSES[:, 0])
    options = {"key": 1, "seeds": 3, "num_rounds": 64, "record": ["meta_weights", "final_state"]}
    tasks = jaxll.simulate(LEARNER, env, **options)
    rounds = jaxll.simulate(LEARNER, env, save_by="round", save_at=range(32, 193, 32), **options)
    for name, values in tasks.metrics.items():
        np.testing.assert_allclose(rounds.metrics[name][:, 1::2], values, atol=1e-5)
    for ours, theirs in zip(
        *(jax.tree.leaves(r.final_state) for r in (rounds, tasks)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_a_run_that_stops_inside_a_task_leaves_it_under_way():
    options = {"save_by": "round", "save_at": [50], "record": "final_state"}
    state = jaxll.simulate(LEARNER, envs.Table(LOSSES), key=0, **options).final_state
    assert (state.tasks.tolist(), state.rounds.tolist()) == ([1], [10])
    assert state.learner.within.length.tolist() == [10]


def test_a_fault_spoils_the_saves_from_its_round_on():
    class Late(envs.Table):
        def step(self, state, round, play):
            state, outcome = super().step(state, round, play)
            is_late = (round.task == 1) & (round.index == 5)
            return state, outcome.replace(loss=outcome.loss + 2.0 * is_late)

    def regret(key):
        options = {"save_by": "round", "save_at": [45, 46]}
        return jaxll.simulate(LEARNER, Late(LOSSES), key=key, **options).regret[0]

    np.testing.assert_allclose(jax.jit(regret)(0), [by_hand([40] * 3)[0, 44], np.nan], atol=1e-4)
