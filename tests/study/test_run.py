import io
import sys
import threading

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxll
from jaxll._study.schedule.workers import work_through
from jaxll.envs import Bernoulli, Table
from jaxll.learners import Hedge
from tests.study.common import MEANS, hedge_regret, small_run


def test_run_equals_simulate(whole):
    options = {"key": 7, "seeds": 64, "num_rounds": 40, "save_at": [10, 40]}
    expected = jaxll.simulate(Hedge(0.5), Bernoulli(MEANS), **options)
    assert isinstance(whole.regret, np.ndarray) and whole.regret.dtype == np.float32
    np.testing.assert_allclose(whole.regret, expected.regret, atol=1e-5)
    np.testing.assert_allclose(whole.pseudo_regret, expected.pseudo_regret, atol=1e-5)


@given(ids=st.lists(st.integers(0, 63), min_size=1, max_size=30, unique=True))
def test_a_seed_has_the_same_result_in_any_company(whole, ids):
    result = small_run(seeds=ids)
    assert result.seeds.tolist() == ids
    np.testing.assert_array_equal(result.regret, whole.regret[ids])


def test_new_values_keys_and_counts_do_not_compile(whole, compilations):
    other = small_run(Hedge(2), Bernoulli(np.float32([0.9, 0.1, 0.5])), key=1, seeds=3)
    assert compilations == []
    assert not np.allclose(other.regret, whole.regret[:3])


def test_x64_context_reaches_the_workers(x64, compilations):
    losses = np.random.default_rng(0).random((6, 2))
    result = jaxll.run(Hedge(0.7), Table(losses), key=0, seeds=2, block_size=1)
    assert compilations and result.info["dtype"] == "float64"
    np.testing.assert_allclose(result.regret[1], hedge_regret(losses, 0.7), atol=1e-14)


def test_a_brief_run_is_one_block_and_a_long_one_has_a_block_for_each_core(monkeypatch):
    monkeypatch.setattr("jaxll._study.schedule.hardware.usable_cores", lambda: 4)
    sizes = [small_run(seeds=seeds, block_size=None).info["block_size"] for seeds in (8, 512)]
    assert sizes == [8, 128]


def test_info_records_the_run(whole):
    info = whole.info
    assert info["experiment"]["learner"] == {"type": "Hedge", "rate": 0.5, "prior": None}
    assert info["experiment"]["env"]["means"] == MEANS
    assert (info["key"], info["dtype"], info["block_size"]) == ([0, 7], "float32", 8)
    assert info["versions"]["jax"] == jax.__version__
    assert info["updates"] == 64 * 40 * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 10**9, "save_at": None}, "needs at least 160 GB.*reduce seeds"),
        ({"seeds": 1000, "max_memory": 15_000}, "1.6e-05 GB for its results,"),
        (
            {"seeds": 1000, "max_memory": 16_001},
            "a block needs .* its results leave 1e-09 GB of max_memory",
        ),
        ({"seeds": 0}, "seeds must be between"),
        ({"seeds": 4, "block_size": 0}, "block_size"),
        ({"seeds": 4, "devices": []}, "devices must be"),
        ({"seeds": 4, "devices": "gpu"}, "devices must be"),
    ],
)
def test_refusals_run_nothing(options, message, seeds_run):
    with pytest.raises(ValueError, match=message):
        small_run(**options)
    assert seeds_run == []


def test_traced_arguments_point_to_simulate():
    with pytest.raises(ValueError, match=r"jaxll\.simulate"):
        jax.eval_shape(lambda rate: small_run(Hedge(rate), seeds=1), 0.5)


@pytest.mark.parametrize(
    ("terminal", "wanted", "drawn"),
    [(True, True, True), (True, False, False), (False, True, False)],
)
def test_progress_is_drawn_only_on_a_terminal(monkeypatch, terminal, wanted, drawn):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    small_run(seeds=20, progress=wanted)
    assert "100%" in stream.getvalue() if drawn else stream.getvalue() == ""


def test_workers_overlap_and_take_each_item_once():
    meeting, kept = threading.Barrier(3, timeout=30), []
    keep = lambda item, _: kept.append(item)  # noqa: E731
    work_through(range(9), lambda _: meeting.wait(), keep, threads=3, tick=lambda: None)
    assert sorted(kept) == list(range(9))


def test_of_several_errors_the_earliest_items_is_raised():
    later_failed = threading.Event()

    def compute(item):
        if item == 0:
            later_failed.wait(30)
        raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 0"):
        work_through(range(4), compute, threads=2, tick=later_failed.set, grace=0)


def test_an_interrupt_waits_for_what_is_being_kept():
    keeping, interrupted, kept = threading.Event(), threading.Event(), []

    def keep(item, _):
        keeping.set()
        interrupted.wait(30)
        threading.Event().wait(0.05)
        kept.append(item)

    def tick():
        keeping.wait(30)
        interrupted.set()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work_through(range(5), lambda item: item, keep, threads=1, tick=tick, grace=0)
    assert kept == [0]
