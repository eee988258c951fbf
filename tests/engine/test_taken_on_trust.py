"""What a label or a state's record can settle is checked, through every entry point it reaches."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxll
from jaxll import envs, learners
from jaxll._cli import main
from jaxll._core.states import encode
from jaxll.learners import UCB, AdaHedge, Ader, Exp3, FixedDictionary, Hedge, Squint
from tests import thesis_reference as reference
from tests.study import write_states as released

LOSSES = np.random.default_rng(0).random((12, 3))
KEPT = {"key": 0, "seeds": 2, "record": ["final_state", "weights"]}
TABLES = {"a": envs.Table(LOSSES), "b": envs.Table(1 - LOSSES)}


def through_a_file(result, folder):
    result.save(folder / "result.npz")
    return jaxll.load(folder / "result.npz")


# Which cell, seed and expert a state belongs to


@pytest.mark.parametrize("source", ["fresh", "file", "checkpoint", "merged", "selected"])
def test_each_cell_finds_its_state_by_label(source, tmp_path):
    def run(tables=TABLES, rates=(0.5, 2.0), **options):
        return jaxll.run(Hedge(), tables, sweep={"learner.rate": rates}, **KEPT | options)

    fresh = run(checkpoint=tmp_path / "blocks")
    first = {
        "fresh": lambda: fresh,
        "file": lambda: through_a_file(fresh, tmp_path),
        "checkpoint": lambda: jaxll.load(tmp_path / "blocks"),
        "merged": lambda: jaxll.merge([run(shard=(part, 2)) for part in (2, 1)]),
        "selected": lambda: fresh.select(rate=[2.0, 0.5]),
    }[source]()
    assert type(first.final_state) is type(fresh.final_state)
    assert (first.final_state.rounds == 12).all()
    for tables, rates in ((dict(reversed(TABLES.items())), [2.0, 0.5]), ({"b": TABLES["b"]}, [2])):
        second = run(tables, rates, state=first.final_state)
        for name, table in tables.items():
            for rate in rates:
                whole = reference.hedge(np.tile(table.losses, (2, 1)), lambda t, r=rate: r)
                played = second.select(env=name, rate=rate).weights[0]
                assert_allclose(played, whole[12:], atol=1e-5)
    with pytest.raises(ValueError, match="no cell with env='c'"):
        run({"a": TABLES["a"], "c": TABLES["b"]}, state=first.final_state)
    with pytest.raises(ValueError, match="axis 'env', which this study lacks"):
        run(TABLES["a"], state=first.final_state)


def test_axes_may_swap_places():
    sweep = {"learner.rate": [0.5, 2.0], "env.losses": {"a": LOSSES, "b": 1 - LOSSES}}
    state = jaxll.run(Hedge(), TABLES["a"], sweep=sweep, **KEPT).final_state
    swapped = jaxll.run(
        Hedge(), TABLES["a"], sweep=dict(reversed(sweep.items())), state=state, **KEPT
    )
    whole = reference.hedge(np.tile(1 - LOSSES, (2, 1)), lambda t: 0.5)
    assert_allclose(swapped.select(rate=0.5, losses="b").weights[0], whole[12:], atol=1e-5)


def by_simulate(learner, env, state, **options):
    return jaxll.simulate(learner, env, state=state, **KEPT | options)


def by_jit(learner, env, state, **options):
    return jax.jit(lambda state: by_simulate(learner, env, state, **options))(state)


def by_run(learner, env, state, **options):
    return jaxll.run(learner, env, state=state, **KEPT | options)


GOING_ON = pytest.mark.parametrize("go_on", [by_simulate, by_jit, by_run])


def assert_refused(message, go_on, *arguments, **options):
    if go_on is by_jit:
        assert np.isnan(go_on(*arguments, **options).regret).all()
        return
    with pytest.raises(ValueError, match=message):
        go_on(*arguments, **options)


@GOING_ON
def test_each_seed_finds_its_state_by_id(go_on):
    state = by_simulate(Exp3(0.5), TABLES["a"], None, seeds=[4, 9, 2]).final_state
    whole = by_simulate(Exp3(0.5), envs.Table(np.tile(LOSSES, (2, 1))), None, seeds=[2, 4, 9])
    second = go_on(Exp3(0.5), TABLES["a"], state, seeds=[2, 4, 9])
    assert_allclose(second.weights, whole.weights[:, 12:], atol=1e-5)


@GOING_ON
def test_a_state_is_refused_for_reordered_experts_or_another_class(go_on):
    state = by_simulate(learners.BOA(), envs.Table(LOSSES, names=["a", "b", "c"]), None).final_state
    with pytest.raises(ValueError, match="has 'a' where this environment has 'b'"):
        go_on(learners.BOA(), envs.Table(LOSSES, names=["b", "a", "c"]), state)
    # Its state has the same parts as BOA's, with another meaning.
    assert_refused("comes from a BOA", go_on, learners.OperaMLProd(), TABLES["a"], state)


def test_the_final_states_of_0_2_0_go_on():
    study, alone = (jaxll.load(released.FOLDER / f"{name}.npz") for name in ("study", "simulated"))
    tables = dict(reversed(released.TABLES.items()))
    second = jaxll.run(released.STUDY, tables, state=study.final_state, **KEPT)
    twice = np.tile(released.TABLES["a"].losses, (2, 1))
    for name, learner in released.STUDY.items():
        played = second.select(learner=name, env="a").weights[0]
        assert_allclose(played, jaxll.replay(learner, twice).weights[6:], atol=1e-5)
    played = by_simulate(released.optimiser(), tables["a"], alone.final_state).weights[0]
    assert_allclose(played, jaxll.replay(released.optimiser(), twice).weights[6:], atol=1e-5)


def test_the_live_states_of_0_2_0_go_on():
    with pytest.warns(UserWarning, match="nothing to compare"):
        own = jaxll.Live.load(released.FOLDER / "live-own.npz", released.optimiser())
    built_in = jaxll.Live.load(released.FOLDER / "live-built-in.npz", learners.BOA())
    awake = np.ones((8, 3), bool)
    awake[6] = released.AWAKE
    for live, learner, marks in (
        (own, released.optimiser(), None),
        (built_in, learners.BOA(), awake),
    ):
        expected = jaxll.replay(learner, released.LOSSES[:8], awake=marks)
        live.update(released.LOSSES[6])
        assert_allclose(live.predict(), expected.weights[7], atol=1e-5)
        assert live.regret == pytest.approx(float(expected.regret[6]), abs=1e-5)
    assert built_in.names == ("b", "c", "a")


def test_a_live_state_of_0_2_0_refuses_code_that_plays_otherwise():
    path, edited = released.FOLDER / "live-own.npz", released.optimiser(rate=0.12)
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="plays otherwise"):
        jaxll.Live.load(path, edited)
    assert jaxll.Live.load(path, edited, same_code=True).rounds == 6


# The problem that a state came from


@GOING_ON
@pytest.mark.parametrize("learner", [UCB(), Squint()], ids=repr)
def test_a_state_that_holds_its_loss_range_is_refused_in_another(go_on, learner, tmp_path):
    state = through_a_file(by_simulate(learner, TABLES["a"], None), tmp_path).final_state
    wider = envs.Table(10 * LOSSES, loss_range=(0, 10))
    assert_refused("another loss range", go_on, learner, wider, state)


@GOING_ON
@pytest.mark.parametrize(("learner", "low", "width"), [(AdaHedge(), 0, 10), (Squint(), -1, 1)])
def test_a_range_may_change_where_the_state_does_not_hold_it(go_on, learner, low, width):
    state = by_simulate(learner, TABLES["a"], None).final_state
    second = go_on(learner, envs.Table(low + width * LOSSES, loss_range=(low, low + width)), state)
    whole = jaxll.replay(learner, np.vstack([LOSSES, width * LOSSES]), loss_range=(0, width))
    assert_allclose(second.weights[0], whole.weights[12:], atol=1e-5)


@GOING_ON
def test_a_state_is_refused_in_another_ball(go_on):
    small, large = (envs.LinearTable(LOSSES / 2, radius=radius) for radius in (1, 2))
    state = by_simulate(learners.AdaptiveGradientDescent(), small, None).final_state
    assert_refused("another ball", go_on, learners.AdaptiveGradientDescent(), large, state)


TASKS = np.random.default_rng(1).random((12, 2, 2, 3))
SIZED_BY_HORIZON = {
    "Ader": (Ader(), LOSSES, "num_rounds"),
    "StronglyAdaptive": (learners.StronglyAdaptive(Hedge()), LOSSES, "num_rounds"),
    "a meta Ader": (learners.Lifelong(Ader(), Hedge(1)), TASKS, "num_tasks"),
}


@pytest.mark.parametrize(
    ("go_on", "name"),
    [(by_simulate, name) for name in SIZED_BY_HORIZON] + [(by_jit, "Ader"), (by_run, "Ader")],
)
def test_a_learner_goes_on_with_its_first_tuning_for_any_horizon(go_on, name, tmp_path):
    learner, table, horizon = SIZED_BY_HORIZON[name]
    whole = by_simulate(learner, envs.Table(table), None)
    result = by_simulate(learner, envs.Table(table), None, save_at=[8])
    for start in (8, 10):
        state = through_a_file(result, tmp_path).final_state
        result = go_on(learner, envs.Table(table[start:]), state, **{horizon: 2})
        assert_allclose(result.weights, whole.weights[:, start : start + 2], atol=1e-5)
    for name, leaf in encode(result.final_state.learner).items():
        assert_allclose(leaf, encode(whole.final_state.learner)[name], atol=1e-5, err_msg=name)


class Remembers(jaxll.Learner):
    """Hedge from a table of all its losses, which has a row for each round of the horizon."""

    def init(self, problem, key):
        return jnp.zeros((problem.num_rounds, problem.num_experts))

    def play(self, table, round):
        return table, jax.nn.softmax(-table.sum(0))

    def update(self, table, feedback):
        return table.at[feedback.round.index].set(feedback.loss)


@GOING_ON
def test_a_state_with_a_row_for_each_round_goes_on_only_while_it_has_room(go_on):
    state = by_simulate(Remembers(), TABLES["a"], None, save_at=[8]).final_state
    played = go_on(Remembers(), envs.Table(LOSSES[8:]), state).weights[0]
    assert_allclose(played, reference.hedge(LOSSES, lambda t: 1)[8:], atol=1e-5)
    assert_refused("room for 12", go_on, Remembers(), envs.Table(LOSSES[7:]), state)


# Losses and labels that come round by round


def by_live(learner, space, rounds, **options):
    live = jaxll.Live(learner, space, **options)
    for revealed, outcome in rounds:
        live.predict(**revealed)
        live.update(**outcome)
    return live.predict(**revealed), live.regret


def by_stepper(learner, space, rounds, transform=lambda function: function, **options):
    stepper = jaxll.Stepper(learner, space, **options)

    @transform
    def one_round(state, revealed, outcome):
        return stepper.update(stepper.play(state, **revealed)[0], **outcome)

    state = stepper.init(0)
    for revealed, outcome in rounds:
        state = one_round(state, revealed, outcome)
    return stepper.play(state, **revealed)[1], stepper.regret(state)


def by_jitted_stepper(*arguments, **options):
    # Its last play is outside the trace, where a fault that the state carries raises.
    return by_stepper(*arguments, transform=jax.jit, **options)


def rounds_of(losses):
    return [({}, {"loss": loss}) for loss in losses]


@pytest.mark.parametrize("offset", [1e8, -3e6])
def test_live_takes_the_offset_of_a_far_range_off_as_replay_does(offset, tmp_path):
    options = {"loss_range": (offset, offset + 1)}
    live, learner = (
        jaxll.Live(learners.OptimisticHedge(1.0), 3, **options),
        learners.OptimisticHedge(1.0),
    )
    expected = jaxll.replay(learner, LOSSES, hints=LOSSES / 2)
    for loss, weights in zip(LOSSES, expected.weights, strict=True):
        assert_allclose(live.predict(hint=offset + loss / 2), weights, atol=1e-5)
        if live.rounds == 5:
            live.save(tmp_path / "live")
            live = jaxll.Live.load(tmp_path / "live", learner)
        live.update(offset + loss)
    assert live.regret == pytest.approx(float(expected.regret[-1]), abs=1e-5)


@pytest.mark.parametrize(
    ("play", "loss_range"),
    [(play, (0, 2e8)) for play in (by_live, by_stepper)]
    + [(play, (1e8, 1e8 + 1)) for play in (by_stepper, by_jitted_stepper)],
)
@pytest.mark.parametrize("ordinary_rounds", [0, 3])
def test_differences_that_rounding_would_lose_are_refused(play, loss_range, ordinary_rounds):
    losses = np.vstack([loss_range[0] + LOSSES[:ordinary_rounds], 1e8 + LOSSES])
    with pytest.raises(ValueError, match="rounding loses their differences"):
        play(Hedge(1), 3, rounds_of(losses), loss_range=loss_range)


@pytest.mark.parametrize("play", [by_live, by_stepper, by_jitted_stepper])
@pytest.mark.parametrize("loss_range", [(1e5, 1e5 + 1), (0, 2e5)])
def test_large_losses_that_float32_holds_exactly_are_played(play, loss_range):
    losses = 1e5 + np.array([[0, 0], [0, 1], [1, 1], [0, 1]])
    _, regret = play(Hedge(1), 2, rounds_of(losses), loss_range=loss_range)
    assert regret == pytest.approx(0.5 + 1 / (1 + np.e), abs=1e-5)


@pytest.mark.parametrize("entry", ["combine", "Combiner", "command line"])
def test_an_offset_in_a_table_changes_no_weight(entry, tmp_path, capsys):
    frame = (1e8 + FRAME).assign(y=0.5)
    if entry == "command line":
        frame.drop(columns="y").to_csv(tmp_path / "far.csv")
        options = ["--learner", "hedge(rate=1)", "--loss-range", "0", "2e8", "--json"]
        assert not main(["replay", str(tmp_path / "far.csv"), *options])
        weights = json.loads(capsys.readouterr().out)["last_weights"]
    elif entry == "combine":
        table = jaxll.data.read_forecasts(frame, target="y")
        weights = jaxll.data.combine(Hedge(1), table, loss="absolute").weights[-1]
    else:
        combiner = jaxll.data.Combiner(Hedge(1), target="y", loss="absolute")
        combiner.update(frame)
        weights = combiner.backtest().weights[-1]
    assert_allclose(weights, jax.nn.softmax(-FRAME[:-1].sum().to_numpy()), atol=1e-5)


def test_traced_losses_that_rounding_has_merged_make_the_regret_nan():
    assert np.isnan(by_jitted_stepper(Hedge(1), 3, rounds_of(1e8 + LOSSES))[1])
    stepper = jaxll.Stepper(Hedge(1), 3)
    state = jax.jit(stepper.update)(stepper.init(0), 1e8 + LOSSES[0])
    with pytest.raises(ValueError, match="rounding loses their differences"):
        stepper.play(stepper.end_task(state))


@pytest.mark.parametrize("play", [by_live, by_stepper, by_jitted_stepper])
def test_a_tie_in_the_first_round_is_no_offset(play):
    losses = np.array([[1e5, 1e5], [0, 1e5]])
    assert play(Hedge(0), 2, rounds_of(losses), loss_range=(0, 1e6))[1] == 5e4


@pytest.mark.parametrize("play", [by_live, by_stepper, by_jitted_stepper])
def test_a_near_tie_among_large_losses_is_no_offset(play):
    losses = np.vstack([1e6 * LOSSES[:3], 5e5 + 1e-3 * LOSSES[:1]])
    weights, _ = play(Hedge(1e-6), 3, rounds_of(losses), loss_range=(0, 1e6))
    assert_allclose(weights, jax.nn.softmax(-1e-6 * losses.sum(0)), atol=1e-5)


LOGISTIC = jaxll.Predictions(num_comparators=1, shape=(1,), loss="logistic")


class Classes(jaxll.Environment):
    labels: jax.Array
    space = LOGISTIC

    def reveal(self, state, round):
        return round.replace(context=jnp.ones(1))

    def step(self, state, round, play):
        label = jnp.asarray(self.labels)[round.index]
        return state, jaxll.Outcome(loss=jnp.zeros(1), incurred=jnp.zeros(()), label=label)


def by_environment(learner, space, rounds):
    labels = np.array([outcome["label"] for _, outcome in rounds] + [1])
    return jaxll.replay(learner, Classes(labels), num_rounds=len(labels)).weights[-1], None


@pytest.mark.parametrize("play", [by_live, by_stepper, by_jitted_stepper, by_environment])
def test_a_logistic_label_is_a_class(play):
    def weight(labels):
        outcome = {"loss": np.zeros(1), "incurred": 0.0}
        rounds = [({"context": np.ones(1)}, outcome | {"label": label}) for label in labels]
        return play(FixedDictionary(rate=1.0), LOGISTIC, rounds)[0].item()

    env = envs.RegressionTasks(np.ones((1, 4, 1)), [[0, 1, 0, 1]], loss="logistic")
    expected = jaxll.replay(FixedDictionary(rate=1.0), env).weights[-1].item()
    assert expected < -0.1
    for labels in ([0, 1, 0], [-1.0, 1.0, -1.0], [False, True, False]):
        assert weight(labels) == pytest.approx(float(expected), abs=1e-6)
    for labels in [[0, 1, 7], [0.5]] + [[0, 1, -1]] * (play is not by_environment):
        with pytest.raises(ValueError, match="all 0 or 1, or all -1 or 1"):
            weight(labels)


@pytest.mark.parametrize("play", [by_stepper, by_jitted_stepper])
def test_a_stepper_has_a_default_range_only_for_a_learner_that_reads_it(play):
    losses = 10 * LOSSES[:3] - 2
    for learner in (AdaHedge(), Hedge(0.5), learners.MLPoly()):
        expected = jaxll.replay(learner, np.vstack([losses, [0, 0, 0]]), loss_range=(-2, 8))
        assert_allclose(play(learner, 3, rounds_of(losses))[0], expected.weights[-1], atol=1e-5)
    for learner in (Squint(), learners.DecreasingHedge(), UCB()):
        with pytest.raises(ValueError, match=r"loss_range \[0, 1\]"):
            play(learner, 3, rounds_of(losses))
    with pytest.raises(ValueError, match="finite"):
        play(AdaHedge(), 3, rounds_of([np.array([0, np.inf, 0])]))


def test_a_lifelong_learner_of_such_learners_needs_no_range():
    stepper = jaxll.Stepper(learners.Lifelong(AdaHedge(), AdaHedge()), (2, 3), num_rounds=2)
    assert stepper.loss_range == (-np.inf, np.inf)


@pytest.mark.parametrize("last", ["init", "play", "update", "end_task"])
def test_a_steppers_state_can_be_donated(last):
    prior = jnp.array([0.2, 0.3, 0.5])
    stepper = jaxll.Stepper(learners.FixedShare(1.0, 0.1, prior=prior), 3)
    states = {"init": stepper.init(0)}
    states["play"] = stepper.play(states["init"])[0]
    states["update"] = stepper.update(states["play"], LOSSES[0])
    states["end_task"] = stepper.end_task(states["update"])
    expected = stepper.regret(stepper.update(states[last], LOSSES[1]))
    step = jax.jit(lambda s: (s, stepper.update(s, LOSSES[1])), donate_argnums=0)
    assert stepper.regret(step(states.pop(last))[1]) == pytest.approx(float(expected))
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves((states, prior)))


# The order of pandas rows and columns

FRAME = pd.DataFrame(LOSSES / 2, pd.date_range("2024-01-01", periods=12), list("abc"))
ROW, COLUMN = FRAME.iloc[0], FRAME.a
TASK = pd.Series(np.arange(12) % 2, FRAME.index)
PAIRED = {
    "replay hints": lambda f: jaxll.replay(Hedge(1), FRAME, hints=f(FRAME)),
    "replay awake": lambda f: jaxll.replay(Hedge(1), FRAME, awake=f(FRAME > 0)),
    "replay columns": lambda f: jaxll.replay(Hedge(1), FRAME, hints=f(FRAME.T).T),
    "LinearTable": lambda f: envs.LinearTable(FRAME, hints=f(FRAME)),
    "Supervised": lambda f: envs.Supervised(FRAME, f(COLUMN)),
    "RegressionTasks targets": lambda f: envs.RegressionTasks(FRAME, f(COLUMN), TASK),
    "RegressionTasks task": lambda f: envs.RegressionTasks(FRAME.to_numpy(), COLUMN, f(TASK)),
    "RandomLinear": lambda f: envs.RandomLinear(ROW, width=f(ROW / 4)),
    "Stochastic": lambda f: envs.Stochastic(ROW, noise="uniform", width=f(ROW / 4)),
    "from_examples": lambda f: jaxll.datasets.from_examples(
        FRAME, f(COLUMN > 0.2), TASK, representations={"all": np.asarray}, num_rounds=2
    ),
}


@pytest.mark.parametrize("name", PAIRED)
def test_labels_in_different_orders_are_refused(name):
    PAIRED[name](lambda same: same)
    PAIRED[name](lambda labelled: labelled if name == "replay columns" else labelled.to_numpy())
    with pytest.raises(ValueError, match=r"(index|columns) in different orders"):
        PAIRED[name](lambda labelled: labelled.iloc[np.roll(np.arange(len(labelled)), 1)])


@pytest.mark.parametrize(
    ("one", "other", "is_refused"),
    [
        ([0, 1, 2], [1, 2, 3], False),  # a lag
        ([0, 1, 2], [0, 2, 5], False),  # one side renumbered after a filter
        ([0, 1, 2], list("xyz"), False),
        ([7, 7, 8], [7, 7, 8], False),
        ([0, 1, 2], [2, 0, 1], True),
        ([7, 7, 8], [7, 8, 7], True),
        ([3, 5, 6, 7], [3, 4, 5, 7], True),  # each side lost another row
    ],
)
def test_which_indices_disagree(one, other, is_refused):
    losses, hints = (pd.DataFrame(LOSSES[: len(index)], index) for index in (one, other))
    if is_refused:
        with pytest.raises(ValueError, match="index in different orders"):
            envs.Table(losses, hints=hints)
    else:
        np.testing.assert_array_equal(envs.Table(losses, hints=hints).hints, hints)


def test_replay_reads_a_frames_names_and_refuses_time_that_runs_backwards():
    assert jaxll.replay(Hedge(1), FRAME).names == ("a", "b", "c")
    for frame in (FRAME, FRAME.to_period(), FRAME.set_axis(FRAME.index.astype(str))):
        with pytest.raises(ValueError, match="backwards in time"):
            jaxll.replay(Hedge(1), frame[::-1])


@pytest.mark.parametrize("play", [by_live, by_stepper])
def test_a_series_is_matched_to_the_first(play):
    rows = [
        row.iloc[np.roll([0, 1, 2], turn)] for turn, (_, row) in enumerate(FRAME[:4].iterrows())
    ]
    weights, _ = play(Hedge(1), 3, rounds_of(rows))
    assert_allclose(weights, jax.nn.softmax(-FRAME[:4].sum().to_numpy()), atol=1e-6)


def combiner_on(learner):
    combiner = jaxll.data.Combiner(learner, target="y")
    combiner.update(FRAME.assign(y=0.0)[:-1])
    combiner.predict(FRAME[-1:])


WITH_NAMED_EXPERTS = {
    "replay": lambda own: jaxll.replay(own, FRAME),
    "simulate": lambda own: jaxll.simulate(own, envs.Table(FRAME), key=0),
    "means": lambda own: jaxll.simulate(own, envs.Bernoulli(ROW), key=0, num_rounds=2),
    "sweep": lambda own: jaxll.run(
        own, envs.Table(FRAME), key=0, seeds=1, sweep={"learner.rate": [1, 2]}
    ),
    "wrapped": lambda own: jaxll.replay(learners.Delayed(own, delay=1), FRAME),
    "Live": lambda own: jaxll.Live(own, 3).update(ROW),
    "Stepper": lambda own: by_stepper(own, 3, rounds_of([ROW])),
    "combine": lambda own: jaxll.data.combine(
        own, jaxll.data.read_forecasts(FRAME.assign(y=0.0), target="y")
    ),
    "Combiner": combiner_on,
}


@pytest.mark.parametrize("entry", WITH_NAMED_EXPERTS)
def test_a_prior_in_another_order_than_the_experts_is_refused(entry):
    prior = pd.Series({"a": 0.7, "b": 0.2, "c": 0.1})
    WITH_NAMED_EXPERTS[entry](Hedge(1, prior=prior))
    with pytest.raises(ValueError, match=r"prior .* different orders.*\['a', 'b', 'c'\]"):
        WITH_NAMED_EXPERTS[entry](Hedge(1, prior=prior.sort_values()))


@pytest.mark.parametrize("scalar", [jnp.asarray, np.asarray, np.int8])
def test_task_labels_may_be_arrays_of_one_number(scalar):
    task = [scalar(label) for label in np.arange(12) // 4]
    assert envs.RegressionTasks(LOSSES, LOSSES[:, 0], task).num_tasks == 3
    options = {"representations": {"all": np.asarray}, "num_rounds": 2, "order": task[3:5]}
    assert jaxll.datasets.from_examples(LOSSES, LOSSES[:, 0] > 0.5, task, **options).num_tasks == 2
