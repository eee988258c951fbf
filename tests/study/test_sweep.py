import functools

import numpy as np
import pytest

import jaxll
from jaxll._study.grid.cells import make_grid
from jaxll._study.schedule.sharing import make_units
from jaxll.envs import Bernoulli, Resampled, Table
from jaxll.learners import DecreasingHedge, Hedge, Lifelong, Squint, algorithm5
from tests.study.common import MEANS, hedge_regret, small_run

TABLES = np.random.default_rng(0).random((3, 12, 3))
TASKS = np.random.default_rng(1).random((4, 6, 3, 2))


def grid_of(learner, env, sweep, **options):
    return make_grid(learner, env, sweep, {"num_rounds": None, "num_tasks": None} | options)


def test_numeric_sweeps_share_blocks_and_one_compilation(compilations, seeds_run):
    def check(rates, tables):
        sweep = {"learner.rate": rates, "env.losses": tables}
        result = jaxll.run(Hedge(1), Table(TABLES[0]), key=0, seeds=2, sweep=sweep)
        expected = np.array([[hedge_regret(table, rate) for table in tables] for rate in rates])
        np.testing.assert_allclose(result.regret, np.stack([expected] * 2, 2), atol=1e-5)
        return result

    result = check(np.linspace(0, 4, 17), TABLES)
    assert list(result.axes) == ["learner.rate", "env.losses"]
    assert result.axes["learner.rate"][:2] == (0.0, 0.25)
    assert len(seeds_run) < 2 * 17 * 3
    compilations.clear()
    check(list(range(17)), 1 - TABLES)
    assert compilations == []


def test_swept_values_meet_the_draws_of_single_runs(whole):
    sweep = {"learner.rate": [1, 0.5, 2], "env.means": {"flat": [0.5] * 3, "gap": MEANS}}
    ids = [9, 4, 30]
    one_at_a_time = small_run(seeds=ids, sweep=sweep)
    np.testing.assert_array_equal(
        one_at_a_time.select(rate=0.5, means="gap").regret, whole.regret[ids]
    )
    together = small_run(seeds=ids, sweep=sweep, block_size=None)
    np.testing.assert_allclose(together.regret, one_at_a_time.regret, atol=1e-5)
    assert (together.pseudo_regret[:, 0] == 0).all()


def test_named_learners_come_first_and_a_missing_path_runs_once(whole, seeds_run):
    learners = {"built": lambda: Hedge(0.5), "swept": Hedge(1)}
    result = small_run(learners, seeds=5, sweep={"learner.rate": [0, 0.5, 3]})
    assert result.axes == {"learner": ("built", "swept"), "learner.rate": (0, 0.5, 3)}
    assert len(seeds_run) == 4 * 5
    for cell in (*result.regret[0], result.regret[1, 1]):
        np.testing.assert_array_equal(cell, whole.regret[:5])
    assert not np.allclose(result.regret[1, 0], whole.regret[:5])


def test_shape_sweeps_through_a_factory():
    def instance(*, num_rounds, num_experts):
        return Table(TABLES[0, :num_rounds, :num_experts], names=[*"abc"[:num_experts]])

    env = functools.partial(instance, num_experts=2)
    result = jaxll.run(Hedge(1), env, key=0, seeds=1, sweep={"num_rounds": [4, 12]})
    assert result.save_at.tolist() == [[1, 2, 3, 4], [3, 6, 9, 12]]
    assert result.names == ("a", "b")
    expected = hedge_regret(TABLES[0, :, :2], 1)
    np.testing.assert_allclose(result.regret[:, 0], expected[result.save_at - 1], atol=1e-6)

    env, sweep = functools.partial(instance, num_rounds=4), {"env.num_experts": [2, 3]}
    result = jaxll.run(Hedge(1), env, key=0, seeds=1, sweep=sweep, record="weights")
    assert result.names is None
    np.testing.assert_allclose(result.weights[:, 0, 0], [[1 / 2, 1 / 2, np.nan], [1 / 3] * 3])
    np.testing.assert_allclose(result.regret[1, 0], hedge_regret(TABLES[0, :4], 1), atol=1e-6)


def lifelong_regret(meta_rate, within_rate, *, each_round):
    """Hedge over Hedge on TASKS, line by line."""
    meta_total, own, best, regrets = np.zeros(3), 0.0, np.zeros(3), []
    for task in TASKS:
        totals = np.zeros((3, 2))
        for loss in task:
            meta, within = np.exp(-meta_rate * meta_total), np.exp(-within_rate * totals)
            incurred = (within * loss).sum(1) / within.sum(1)
            own += meta @ incurred / meta.sum()
            totals += loss
            meta_total += incurred * each_round
        meta_total += totals.min(1) / len(task) * (not each_round)
        best += totals.min(1)
        regrets.append(own - best.min())
    return regrets


@pytest.mark.parametrize("updates", [["task"], ["task", "round"]])
def test_meta_learners_share_their_within_task_runs(updates):
    learners = {kind: Lifelong(Hedge(1), Hedge(1), meta_update=kind) for kind in updates}
    sweep = {"learner.meta.rate": [0.5, 4, 20], "learner.within.rate": [0.1, 3]}
    units = make_units(grid_of(learners, Table(TASKS), sweep).cells)
    assert [len(unit.cells) for unit in units] == [3 * len(updates)] * 2
    result = jaxll.run(learners, Table(TASKS), key=0, seeds=1, sweep=sweep, record="meta_weights")
    assert result.meta_weights.shape == (len(updates), 3, 2, 1, 4, 3)
    for index in np.ndindex(result.regret.shape[:3]):
        kind, meta, within = (
            labels[i] for labels, i in zip(result.axes.values(), index, strict=True)
        )
        expected = lifelong_regret(meta, within, each_round=kind == "round")
        np.testing.assert_allclose(result.regret[index][0], expected, atol=1e-5)


def test_unlike_meta_learners_keep_their_places():
    metas = [Hedge(0.5), Hedge(4, prior=[1 / 3] * 3), Hedge(20)]
    learner, sweep = Lifelong(Hedge(1), Hedge(3)), {"learner.meta": metas}
    result = jaxll.run(learner, Table(TASKS), key=0, seeds=1, sweep=sweep)
    expected = [lifelong_regret(meta.rate, 3, each_round=False) for meta in metas]
    np.testing.assert_allclose(result.regret[:, 0], expected, atol=1e-5)
    assert result.axes["learner.meta"] == ("Hedge #0", "Hedge #1", "Hedge #2")


@pytest.mark.parametrize(
    ("env", "record"),
    [
        (Table(TASKS), {"incurred": lambda step: step.incurred}),
        (Table(TASKS, awake=TASKS > 0.1), ()),
    ],
)
def test_nothing_is_shared_where_the_levels_interact(env, record):
    grid = grid_of(algorithm5(), env, {"learner.meta.scale": [1, 2]}, record=record)
    assert len(make_units(grid.cells)) == 2


def test_shared_runs_keep_each_members_own_draws_and_plays():
    options = {"key": 0, "seeds": 3, "record": ["realized_regret", "weights", "loss"]}
    learner, env = Lifelong(Hedge(9), Hedge(1), meta_update="round"), Table(TASKS)
    shared = jaxll.run(learner, env, sweep={"learner.meta.rate": [0, 9]}, **options)
    for name, values in jaxll.simulate(learner, env, **options).metrics.items():
        np.testing.assert_allclose(shared.metrics[name][1], values, atol=1e-5)


def test_changes_to_one_object_are_validated_together():
    sweep = {"learner.meta_update": ["round"], "learner.meta_loss": ["online"]}
    sweep |= {"learner.within.rate": [3], "learner.within": [Hedge()]}
    (cell,) = grid_of(algorithm5(), Table(TASKS), sweep).cells
    assert (cell.learner.meta_update, cell.learner.within.rate) == ("round", 3)


@pytest.mark.parametrize(
    ("learner", "sweep", "message"),
    [
        (DecreasingHedge(), {"learner.scael": [1]}, "Did you mean 'learner.scale'"),
        (algorithm5(), {"learner.scale": [1]}, "Did you mean 'learner.meta.scale'"),
        (Hedge(), {"means": [MEANS]}, "Did you mean 'env.means'"),
        (Hedge(), {"num_round": [5]}, "Did you mean 'num_rounds'"),
        (DecreasingHedge(), {"learner.scale": [1, -1]}, "at learner.scale=-1: scale is -1"),
        (Hedge(), {"learner.rate": [np.nan]}, "rate is nan"),
        (Hedge(), {"env.means": [[0.5, 1.5]]}, r"means\[1\] is 1.5"),
        (Hedge(), {"learner.rate": []}, "has 0 values"),
        (Hedge(), {"learner.rate": 0.5}, "must be a list"),
        (Hedge(), {"learner.rate": [1, 1.0]}, "twice"),
        (Hedge(), ["learner.rate"], "sweep must map"),
        (Hedge(), {"learner.rate": range(1000), "num_rounds": range(1, 999)}, "limit is 100000"),
        (Hedge(), {"num_rounds": range(40, 5040)}, "over 1000 different horizons"),
        (Hedge(), {"num_tasks": [1, 2]}, "has only 1"),
        ({}, None, "has 0 values"),
        ({"a": Squint(), "b": "hedge"}, None, "at learner='b': learner must be a Learner"),
        ({"a": Squint()}, {"learner": [Hedge()]}, "an axis already"),
        (lambda rate: Hedge(rate), None, "needs 'rate'"),
    ],
)
def test_bad_sweeps_are_named(learner, sweep, message):
    with pytest.raises(ValueError, match=message):
        small_run(learner, Bernoulli(MEANS), seeds=1, sweep=sweep)


def test_an_environments_own_horizons_are_each_run_or_refused():
    env = functools.partial(jaxll.envs.suite_instance, "gap", num_tasks=3)
    sweep = {"env.num_rounds": [5, 50]}
    assert [cell.plan.num_rounds for cell in grid_of(algorithm5(), env, sweep).cells] == [5, 50]
    with pytest.raises(
        ValueError, match=r"env.num_rounds=50: the run would end after num_rounds=5"
    ):
        jaxll.run(algorithm5(), env, key=0, seeds=1, num_rounds=5, sweep=sweep)


def test_shapes_count_towards_the_limit_on_programs(monkeypatch):
    monkeypatch.setattr("jaxll._study.grid.cells.MAX_PROGRAMS", 2)
    assert grid_of(Hedge(1), Table(TABLES[0]), {"env.losses": TABLES}).axes.shape == (3,)
    with pytest.raises(ValueError, match="over 2 different horizons or shapes"):
        grid_of(Hedge(1), Table(TABLES[0]), {"env.losses": [np.eye(n) for n in (2, 3, 4)]})


def test_an_object_that_cannot_be_rebuilt_asks_for_a_factory():
    with pytest.raises(ValueError, match=r"functools\.partial"):
        small_run(env=Resampled([TABLES[0]]), seeds=1, sweep={"env.means": [MEANS]})


class Halving(Hedge):
    def __init__(self, rate, prior=None):
        super().__init__(rate / 2, prior)


def test_a_constructor_that_transforms_its_arguments_is_not_run_twice():
    sweep, env = {"learner.prior": [[0.2, 0.3, 0.5]]}, Table(TABLES[0])
    with pytest.raises(ValueError, match=r"a copy's rate is 0.5, not 1.0. Pass functools.partial"):
        grid_of(Halving(2), env, sweep)
    assert grid_of(functools.partial(Halving, 2), env, sweep).cells[0].learner.rate == 1
