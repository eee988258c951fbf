from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxll
from jaxll.learners import DecreasingHedge, Hedge, Lifelong, Squint, algorithm5
from tests import thesis_reference as reference

PRIOR = np.array([0.2, 0.0, 0.8])
TASKS = np.random.default_rng(0).random((5, 12, 3, 4))
CASES = {
    "hedge": (Hedge(0.7), lambda losses: reference.hedge(losses, lambda t: 0.7)),
    "tuned": (Hedge(), lambda losses: reference.hedge(losses, lambda t: (np.log(3) / 14) ** 0.5)),
    "hedge prior": (Hedge(2, PRIOR), lambda losses: reference.hedge(losses, lambda t: 2, PRIOR)),
    "decreasing": (DecreasingHedge(), reference.decreasing_hedge),
    "decreasing prior": (
        DecreasingHedge(1, PRIOR),
        lambda losses: reference.decreasing_hedge(losses, 1, PRIOR),
    ),
    "squint": (Squint(), reference.squint),
    "squint prior": (Squint(PRIOR), lambda losses: reference.squint(losses, PRIOR)),
}


@pytest.mark.parametrize("name", CASES)
@given(losses=arrays(float, (112, 3), elements=st.floats(0, 1)))
def test_weights_follow_the_thesis(name, losses):
    learner, expected = CASES[name]
    with jax.enable_x64(True):
        played = jaxll.replay(learner, losses)
    np.testing.assert_allclose(played.weights, expected(losses), atol=1e-11)
    np.testing.assert_allclose(played.regret, reference.regret(expected(losses), losses), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "learner"),
    [
        ("opera_ewa_eta5", Hedge(5)),
        ("opera_ewa_eta0.5", Hedge(0.5)),
        ("opera_ewa_eta5_prior", Hedge(5, np.array([1, 2, 3]) / 6)),
        ("pynol_dechedge_c4", DecreasingHedge()),
        ("pynol_dechedge_c8", DecreasingHedge(8**0.5)),
        ("koolen_squint", Squint()),
    ],
)
def test_weights_match_other_tools(name, learner, shared, x64):
    losses, expected = (
        np.loadtxt(shared / f"peers/electric/{file}.csv", delimiter=",", skiprows=1)
        for file in ("losses", name)
    )
    np.testing.assert_allclose(jaxll.replay(learner, losses).weights, expected, rtol=0, atol=1e-9)


def assert_lifelong(played, meta, within, losses):
    np.testing.assert_allclose(played.meta_weights, meta, atol=1e-12)
    np.testing.assert_allclose(played.weights, within, atol=1e-12)
    parts = (played.regret, played.meta_regret, played.within_regret)
    np.testing.assert_allclose(parts, reference.lifelong_regret(meta, within, losses), atol=1e-10)


def test_algorithm5_follows_the_thesis(x64):
    assert_lifelong(jaxll.replay(algorithm5(), TASKS), *reference.algorithm5(TASKS), TASKS)


def test_the_manuals_flat_algorithm5_is_ours(x64):
    page = (Path(__file__).parents[2] / "docs" / "lifelong.md").read_text("utf-8")
    names = {"__name__": __name__}
    exec(page.split("```python\n")[1].split("```")[0], names)
    flat, ours = (jaxll.replay(one, TASKS) for one in (names["Algorithm5"](), algorithm5()))
    np.testing.assert_allclose(flat.weights, ours.weights, atol=1e-12)
    np.testing.assert_allclose(flat.meta_weights[:, 0], ours.meta_weights, atol=1e-12)
    np.testing.assert_allclose(flat.regret, ours.regret, atol=1e-12)


def test_online_feed_by_task_and_by_round(x64):
    _, within = reference.algorithm5(TASKS)
    online = (within * TASKS).sum(-1)
    by_task = Lifelong(DecreasingHedge(), Squint(), meta_loss="online")
    meta = reference.decreasing_hedge(online.mean(1))
    assert_lifelong(jaxll.replay(by_task, TASKS), meta, within, TASKS)
    by_round = Lifelong(DecreasingHedge(), Squint(), meta_update="round")
    meta = reference.decreasing_hedge(online.reshape(-1, 3)).reshape(online.shape)
    assert_lifelong(jaxll.replay(by_round, TASKS), meta, within, TASKS)


def test_short_tasks_count_by_their_length(x64):
    lengths = np.array([12, 3, 7, 1, 10])
    is_played = (np.arange(12) < lengths[:, None])[..., None, None]
    padded, losses = np.where(is_played, TASKS, np.nan), TASKS * is_played
    meta, within = reference.algorithm5(losses)
    played = jaxll.replay(algorithm5(), padded, task_lengths=lengths)
    assert_lifelong(played, meta, within * is_played, losses)
    result = jaxll.simulate(algorithm5(), jaxll.envs.Table(padded, task_lengths=lengths), key=0)
    np.testing.assert_allclose(result.regret[0], played.regret, atol=1e-12)


def test_the_rate_applies_to_the_total():
    played = jaxll.replay(DecreasingHedge(8**0.5), [[0, 1]] * 3)
    assert played.weights[2, 1] == pytest.approx(0.061855, abs=1e-6)


@pytest.mark.parametrize(("is_double", "tolerance"), [(False, 1e-5), (True, 1e-11)])
def test_squint_crosses_the_band_where_erfcx_fails(is_double, tolerance):
    with jax.enable_x64(is_double):
        played = jaxll.replay(Squint(), [[0, 1]] * 3000)
    assert np.isfinite(played.weights).all()
    assert float(played.regret[-1]) == pytest.approx(6.157807616808583, rel=tolerance)


@pytest.mark.parametrize("learner", [Squint([0, 1]), Hedge(1, [0, 1])])
def test_a_winner_without_prior_weight_is_never_played(learner):
    played = jaxll.replay(learner, [[0, 1]] * 3000)
    np.testing.assert_allclose(played.weights, [[0, 1]] * 3000, rtol=1e-6)
    assert float(played.regret[-1]) == pytest.approx(3000)


@pytest.mark.parametrize("name", ["tuned", "decreasing", "squint"])
def test_self_tuned_learners_ignore_the_units_of_loss(name, x64):
    losses, (learner, expected) = np.random.default_rng(1).random((112, 3)), CASES[name]
    played = jaxll.replay(learner, 5 * losses - 2, loss_range=(-2, 3))
    np.testing.assert_allclose(played.weights, expected(losses), atol=1e-11)
    with pytest.raises(ValueError, match="finite loss_range"):
        jaxll.replay(learner, losses, loss_range=(0, np.inf))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 4, 2, 1), (3, 1, 1, 2)])
def test_degenerate_shapes(shape, x64):
    losses = np.random.default_rng(2).random(shape)
    assert_lifelong(jaxll.replay(algorithm5(), losses), *reference.algorithm5(losses), losses)


def test_identical_columns_have_no_regret(x64):
    played = jaxll.replay(algorithm5(), np.broadcast_to(TASKS[..., :1, :1], TASKS.shape))
    np.testing.assert_allclose(played.regret, 0, atol=1e-14)
    np.testing.assert_allclose(played.weights, 0.25)


def test_a_single_task_is_one_task_of_one_representation(x64):
    losses = np.random.default_rng(3).random((112, 3))
    expected = reference.squint(losses)
    np.testing.assert_allclose(jaxll.replay(algorithm5(), losses).weights, expected, atol=1e-12)
    played = jaxll.replay(Squint(), losses[None, :, None])
    np.testing.assert_allclose(played.weights[0, :, 0], expected, atol=1e-12)


def test_close_losses_keep_their_digits():
    losses = np.tile(0.5 + 1e-5 * np.arange(128), (500, 1)).astype(np.float32)
    expected = reference.regret(
        reference.decreasing_hedge(losses.astype(float)), losses.astype(float)
    )
    np.testing.assert_allclose(jaxll.replay(DecreasingHedge(), losses).regret, expected, rtol=1e-5)
