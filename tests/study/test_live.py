import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxll
from jaxll.learners import DecreasingHedge, Exp3, Hedge, Lifelong, Optax, Squint, algorithm5
from tests.archive.raw import read_archive, write_archive
from tests.study.common import FIXTURES, hedge_regret
from tests.study.write_fixtures import LOSSES as TASKS

LOSSES = np.random.default_rng(0).random((12, 3))


@pytest.fixture
def reopen(tmp_path):
    def save_and_load(live, learner):
        live.save(tmp_path / "state")
        return jaxll.Live.load(tmp_path / "state", learner)

    return save_and_load


@given(seed=st.integers(0, 99), rate=st.floats(0, 3), predictions=st.integers(0, 2))
def test_live_hedge_is_exponential_weights(seed, rate, predictions):
    losses, live, regrets = (
        np.random.default_rng(seed).random((8, 3)),
        jaxll.Live(Hedge(rate), 3),
        [],
    )
    for loss in losses:
        for _ in range(predictions):
            live.predict()
        live.update(loss)
        regrets.append(live.regret)
    np.testing.assert_allclose(regrets, hedge_regret(losses, rate), atol=1e-5)


def test_sleeping_experts_equal_replay_across_saves(reopen):
    awake = (LOSSES > 0.3) | (LOSSES.max(1, keepdims=True) == LOSSES)
    losses, learner = np.where(awake, 4 * LOSSES - 2, np.nan), DecreasingHedge()
    expected = jaxll.replay(learner, losses, awake=awake, loss_range=(-2, 2))
    live = jaxll.Live(learner, 3, loss_range=(-2, 2), sleeping=True)
    for index, loss in enumerate(losses):
        np.testing.assert_allclose(
            live.predict(awake=awake[index]), expected.weights[index], atol=1e-6
        )
        live = reopen(live, learner) if index % 4 == 1 else live
        live.update(loss)
        assert live.regret == pytest.approx(float(expected.regret[index]), abs=1e-5)


def play_tasks(live, expected, start):
    for task, index in list(np.ndindex(TASKS.shape[:2]))[start:]:
        play, meta = live.predict(), expected.meta_weights[task]
        np.testing.assert_allclose(play.within, expected.weights[task, index], atol=1e-6)
        np.testing.assert_allclose(play.meta, meta[index] if meta.ndim == 2 else meta, atol=1e-6)
        live.update(TASKS[task, index])
        if live.rounds == 4:
            live.end_task()
            assert live.regret == pytest.approx(float(expected.regret[task]), abs=1e-5)
    assert (live.tasks, live.rounds) == (3, 0)


def test_round_updates_equal_replay():
    learner = Lifelong(Hedge(), Hedge(2), meta_update="round")
    live = jaxll.Live(learner, (2, 3), num_rounds=4, num_tasks=3)
    play_tasks(live, jaxll.replay(learner, TASKS), 0)
    with pytest.raises(ValueError, match=r"num_tasks have ended, in round 0 of task 3"):
        live.predict()


def test_a_version_1_state_of_algorithm_5_goes_on_as_replay_does():
    live = jaxll.Live.load(FIXTURES / "live-v1.npz", algorithm5())
    play_tasks(live, jaxll.replay(algorithm5(), TASKS), 5)


def test_a_bandit_needs_only_the_chosen_loss(reopen):
    learner, losses = Exp3(0.5), LOSSES.reshape(2, 6, 3)
    expected = jaxll.replay(learner, LOSSES[:6], key=3)
    live = jaxll.Live(learner, 3, key=3)
    for loss, weights in zip(losses[0], expected.weights, strict=True):
        np.testing.assert_allclose(live.predict(), weights, atol=1e-6)
        live = reopen(live, learner)
        live.update(loss[live.chosen])
    assert live.regret is None


class Drifting(jaxll.Learner):
    """Keeps a key and a dict in its state, moves in `play`, and reads a context and a label."""

    spaces = (jaxll.Predictions,)

    def init(self, problem, key):
        return {"key": key, "offset": jnp.zeros(())}

    def play(self, state, round):
        key = jax.random.wrap_key_data(jax.random.key_data(state["key"]) + 1)
        noise = jax.random.key_data(key)[0] % 5
        return state | {"key": key}, state["offset"] + round.context["x"].sum() + noise

    def update(self, state, feedback):
        return state | {"offset": feedback.label + feedback.round.context["x"][0]}


def test_any_state_and_context_survive_a_save(reopen):
    def plays(between):
        live, played = jaxll.Live(Drifting(), jaxll.Predictions(num_comparators=1)), []
        for x in LOSSES[:3]:
            live.predict(context={"x": x})
            played.append(live.predict(context={"x": x}))
            live = between(live, Drifting())
            live.update([0.25], incurred=1, label=x[1])
        assert live.regret == 3 * 0.75
        return played

    assert plays(reopen) == plays(lambda live, _: live)


def test_the_precision_is_kept_outside_its_context(reopen):
    with jax.enable_x64(True):
        live = jaxll.Live(Hedge(1), 3)
    for loss in LOSSES:
        live.update(loss)
    live = reopen(live, Hedge(1))
    assert live.predict().dtype == np.float64
    assert live.regret == pytest.approx(hedge_regret(LOSSES, 1)[-1], abs=1e-13)


def test_tasks_restart_a_plain_learner_and_add_up():
    live = jaxll.Live(Hedge(1), 3)
    for task in LOSSES.reshape(2, 6, 3):
        for loss in task:
            live.update(loss)
        live.end_task()
    expected = hedge_regret(LOSSES[:6], 1)[-1] + hedge_regret(LOSSES[6:], 1)[-1]
    assert live.regret == pytest.approx(expected, abs=1e-5)


def test_bad_input_changes_nothing():
    live = jaxll.Live(Hedge(1), 3, num_rounds=2)
    with pytest.raises(ValueError, match="no rounds"):
        live.end_task()
    live.update(LOSSES[0])
    for loss, message in (
        ([0, 1], "shape"),
        (0.5, "shape"),
        ([0, 2, 0], r"loss\[1\] is 2"),
        ([0, 0, np.nan], "nan"),
    ):
        with pytest.raises(ValueError, match=message):
            live.update(loss)
    with pytest.raises(ValueError, match="sleeping=True"):
        live.predict(awake=[1, 0, 1])
    live.update(LOSSES[1])
    assert live.regret == pytest.approx(hedge_regret(LOSSES, 1)[1], abs=1e-6)
    with pytest.raises(ValueError, match="call end_task"):
        live.update(LOSSES[2])


@pytest.mark.parametrize(
    ("learner", "space", "options", "message"),
    [
        (Hedge(), 3, {}, "needs num_rounds"),
        (Lifelong(Hedge(1), Hedge(1)), (2, 3), {}, "needs num_rounds"),
        (Lifelong(Hedge(), Hedge(1)), (2, 3), {"num_rounds": 4}, "needs num_tasks"),
        (Squint(), 3, {"loss_range": (0, np.inf)}, "finite loss_range"),
        (Squint(), (2, 3), {}, "Lifelong"),
        (Squint(), 0, {}, "num_experts"),
    ],
)
def test_what_the_learner_needs_is_asked_for(learner, space, options, message):
    with pytest.raises(ValueError, match=message):
        jaxll.Live(learner, space, **options)


def test_other_learners_and_broken_files_are_refused(tmp_path):
    path = tmp_path / "state.npz"
    jaxll.Live(Hedge(1), 3).save(path)
    for learner, message in ((Hedge(2), "rate is 1.0, not 2.0"), (DecreasingHedge(1), "type")):
        with pytest.raises(ValueError, match=f"different learner.*{message}"):
            jaxll.Live.load(path, learner)
    header, arrays = read_archive(path, kind="live", version=2)
    name = next(name for name in arrays if name.startswith("state"))
    for version, changed, message in ((3, {}, "upgrade"), (2, {name: np.zeros(9)}, r"has \[9\]")):
        write_archive(path, kind="live", version=version, header=header, arrays=arrays | changed)
        with pytest.raises(ValueError, match=message):
            jaxll.Live.load(path, Hedge(1))


def test_a_series_is_matched_by_name_across_saves(reopen):
    rng, frame = np.random.default_rng(1), pd.DataFrame(LOSSES, columns=["b", "c", "a"])
    named, plain = (jaxll.Live(Hedge(1), 3, sleeping=True) for _ in range(2))
    assert named.names is None
    for index, row in frame.iterrows():
        awake, loss = (row.iloc[rng.permutation(3)] if index else row for _ in range(2))
        expected = plain.predict(awake=LOSSES[index] > row.min())
        np.testing.assert_array_equal(named.predict(awake=awake > row.min()), expected)
        named = reopen(named, Hedge(1)) if index == 3 else named
        named.update(loss.to_xarray() if index == 5 else loss)
        plain.update(LOSSES[index])
    assert (named.names, named.regret) == (("b", "c", "a"), pytest.approx(plain.regret))


def test_a_frame_is_matched_along_both_axes():
    frame = pd.DataFrame(TASKS[0, 0], index=["pixels", "edges"], columns=list("xyz"))
    named, plain = (jaxll.Live(algorithm5(), (2, 3), num_rounds=4) for _ in range(2))
    for shuffled in (frame, frame.iloc[::-1, [1, 2, 0]]):
        named.update(shuffled)
        plain.update(TASKS[0, 0])
    np.testing.assert_array_equal(named.predict().within, plain.predict().within)


def test_a_context_is_matched_by_name_unless_its_labels_change():
    live = jaxll.Live(Drifting(), jaxll.Predictions(num_comparators=1))
    for labels, first in (("ab", 1), ("ba", 2), ("bc", 1)):
        live.predict(context={"x": pd.Series([1.0, 2.0], list(labels))})
        live.update([0], incurred=0, label=0)
        assert live._state.tree.learner["offset"] == first


def test_other_names_are_refused_and_a_refused_series_names_nobody():
    live = jaxll.Live(Hedge(1), 2)
    for values, labels, message in (([0, 7], "xy", "is 7"), ([0, 1], "xx", "more than once")):
        with pytest.raises(ValueError, match=message):
            live.update(pd.Series(values, list(labels)))
    live.update(pd.Series({"a": 0, "b": 1}))
    for labels, message in (("a", "lacks 'b'"), ("abc", "unknown label 'c'")):
        with pytest.raises(ValueError, match=message):
            live.update(pd.Series(0, list(labels)))
    assert (live.names, live.rounds) == (("a", "b"), 1)


def scheduled(factor):
    return Optax(optax.sgd(optax.piecewise_constant_schedule(0.01, {100: factor})))


def reading(read):
    """A user's learner, whose rate is `read(round)`."""

    class Mine(jaxll.Learner):
        def init(self, problem, key):
            return jnp.zeros(problem.num_experts)

        def play(self, losses, round):
            return losses, jax.nn.softmax(-read(round) * losses)

        def update(self, losses, feedback):
            return losses + feedback.loss

    return Mine()


def from_python(round):
    return jax.pure_callback(lambda: np.float32(0.5), jax.ShapeDtypeStruct((), "float32"))


EDITS = {
    "an optimiser's rate": (lambda rate: Optax(optax.sgd(rate)), 0.01, 0.011),
    "a late step of a schedule": (scheduled, 0.1, 10.0),
    "a late round": (lambda x: reading(lambda r: jnp.where(r.index < 10**6, 0.5, x)), 0.5, 5.0),
    "a late task": (lambda x: reading(lambda r: jnp.where(r.task < 99, 0.5, x)), 0.5, 5.0),
    "an earlier kind of round": (lambda x: reading(lambda r: 0.5 if r.hint is None else x), 1, 2),
    "within rounding": (lambda rate: reading(lambda _: rate), 0.5, 0.5000001),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_code_is_refused_unless_the_user_vouches(edit, tmp_path, reopen):
    make, before, after = EDITS[edit]
    live = jaxll.Live(make(before), 3)
    live.predict(hint=LOSSES[0])
    for loss in LOSSES[:2]:
        live.update(loss)
    # A state that is loaded and saved again still knows every kind of round.
    again = reopen(reopen(live, make(before)), make(before))
    np.testing.assert_array_equal(again.predict(), live.predict())
    with pytest.raises(ValueError, match=r"different learner: your code.*same_code=True"):
        jaxll.Live.load(tmp_path / "state", make(after))
    assert jaxll.Live.load(tmp_path / "state", make(after), same_code=True).rounds == 2


def test_a_state_belongs_to_the_code_that_ran_and_not_to_the_code_at_its_save(reopen):
    rates = [0.5]
    live = jaxll.Live(learner := reading(lambda _: rates[0]), 3)
    live.update(LOSSES[0])
    rates[0] = 2.0
    with pytest.raises(ValueError, match="different learner"):
        reopen(live, learner)


def test_a_callback_needs_vouching_which_covers_no_argument(tmp_path, reopen):
    live = jaxll.Live(reading(from_python), 3)
    live.update(LOSSES[0])
    with pytest.raises(ValueError, match="calls back into Python"):
        reopen(live, reading(from_python))
    loaded = jaxll.Live.load(tmp_path / "state", reading(from_python), same_code=True)
    np.testing.assert_allclose(loaded.predict(), jax.nn.softmax(-0.5 * LOSSES[0]), rtol=1e-6)
    jaxll.Live(Hedge(1), 3).save(tmp_path / "state")
    with pytest.raises(ValueError, match=r"rate is 1.0, not 2.0"):
        jaxll.Live.load(tmp_path / "state", Hedge(2), same_code=True)


def test_a_version_1_state_of_a_users_learner_opens_with_a_warning():
    with pytest.warns(UserWarning, match="nothing to compare your code with"):
        live = jaxll.Live.load(FIXTURES / "live-v1-named.npz", reading(lambda _: 0.5))
    live.update(pd.Series({"b": 1, "a": 0}))
    np.testing.assert_allclose(live.predict(), np.array([np.e, 1]) / (np.e + 1), rtol=1e-6)


@pytest.mark.parametrize(
    "clone", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy, copy.copy]
)
def test_a_copy_goes_on_by_itself(clone):
    live, expected = jaxll.Live(Exp3(0.5), 3, key=3), jaxll.replay(Exp3(0.5), LOSSES, key=3)
    live.update(pd.Series(LOSSES[0], list("abc")))
    live.predict()
    other = clone(live)
    assert (other.chosen, other.names) == (live.chosen, ("a", "b", "c"))
    for one in (other, live):
        for loss in LOSSES[1:-1]:
            one.update(loss)
        np.testing.assert_allclose(one.predict(), expected.weights[-1], atol=1e-6)


def test_a_refused_call_leaves_the_pending_play_and_earlier_answers_alone():
    live = jaxll.Live(reading(lambda round: 1 / round.context), 3)
    plays = []
    for loss in LOSSES[:4]:
        plays.append(live.predict(context=1.0))
        for _ in range(3):
            with pytest.raises(ValueError, match="not a distribution"):
                live.predict(context=0.0)
            with pytest.raises(ValueError, match=r"is 1.000000001"):
                live.update([0, 1 + 1e-9, 0])
        live.update(loss)
    np.testing.assert_allclose(plays, jaxll.replay(Hedge(1), LOSSES[:4]).weights, atol=1e-6)
    assert live.regret == pytest.approx(hedge_regret(LOSSES, 1)[3], abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": np.ma.array([0, 1, 0], mask=[0, 1, 0])}, "masked"),
        ({"loss": [0, 1j, 0]}, "real numbers"),
        ({"loss": [0, [1], 0]}, "regular shape"),
        ({"loss": None}, "real numbers"),
        ({"loss": [0, 1e300, 0]}, r"loss\[1\] is 1e\+300"),
        ({"loss": [0, -np.inf, 0]}, r"loss\[1\] is -inf"),
        ({"incurred": np.nan}, "incurred is nan"),
        ({"incurred": [0, 1]}, "incurred must have shape"),
        ({"shown": [0, np.nan, 0]}, r"shown\[1\] is nan"),
        ({"label": {"y": [np.inf]}}, r"label\['y'\]\[0\] is inf"),
        ({"label": 2**40}, "label is 1099511627776"),
        ({"awake": [1, 0.5, 0]}, "booleans"),
        ({"awake": [0, 0, 0]}, "at least one"),
        ({"hint": [0, 1]}, "hint must have shape"),
        ({"context": [np.nan]}, r"context\[0\] is nan"),
    ],
)
def test_each_argument_is_checked(arguments, message):
    live = jaxll.Live(Hedge(1), 3, loss_range=(-np.inf, np.inf), sleeping=True)
    is_revealed = arguments.keys() & {"awake", "hint", "context"}
    with pytest.raises(ValueError, match=message):
        live.predict(**arguments) if is_revealed else live.update(**{"loss": LOSSES[0]} | arguments)
    assert live.rounds == 0


def test_a_learner_can_be_stepped_through_without_jit():
    with jax.disable_jit():
        live = jaxll.Live(reading(lambda round: 1.0 if round.index > 0 else 0.0), 3)
        live.update(LOSSES[0])
        np.testing.assert_allclose(live.predict(), jax.nn.softmax(-LOSSES[0]), rtol=1e-6)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_any_kind_of_key_draws_as_in_replay(generator, reopen):
    key = jax.random.key(5, impl=generator)
    live = reopen(jaxll.Live(Exp3(0.5), 3, key=key), Exp3(0.5))
    for loss in LOSSES[:-1]:
        live.update(loss)
    expected = jaxll.replay(Exp3(0.5), LOSSES, key=key, backend="plain").weights[-1]
    np.testing.assert_allclose(live.predict(), expected, atol=1e-6)


class Widening(jaxll.Learner):
    """Starts from a plain 0, and cannot play without a context."""

    def init(self, problem, key):
        return 0

    def play(self, state, round):
        return state, jax.nn.softmax(round.context - state)

    def update(self, state, feedback):
        return state + feedback.loss


def test_a_state_whose_shape_grew_in_its_first_round_is_saved(reopen):
    live = jaxll.Live(Widening(), 3)
    for loss in LOSSES[:3]:
        live.predict(context=loss)
        live.update(loss)
        live = reopen(live, Widening())
    expected = jax.nn.softmax(-LOSSES[:3].sum(0))
    np.testing.assert_allclose(live.predict(context=[0.0] * 3), expected, atol=1e-6)


def test_integer_losses_are_not_cut_to_32_bits():
    live = jaxll.Live(Hedge(0), 2, loss_range=(0, 2**41))
    live.update([2**40, 0])
    assert live.regret == 2**39
