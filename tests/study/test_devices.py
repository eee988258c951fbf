import json
import os
import signal
import socket
import warnings

import jax
import numpy as np
import pytest

import jaxll
from jaxll._study import cache
from jaxll._study.cluster import cards, hosts
from jaxll._study.schedule import hardware
from jaxll._study.schedule.workers import work_through
from tests.study.common import blocks_in, finish, small_run, wait_for_blocks


def slurm_task(number, port):
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    ranks = dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID"), str(number))
    return job | ranks | {"JAX_COORDINATOR_PORT": str(port)}


def with_cards(folder, count):
    """A PATH on which `nvidia-smi` lists that many cards."""
    lines = (f"echo 'GPU {n}: A card (UUID: GPU-{n}abc)'\n" for n in range(count))
    (folder / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(lines))
    (folder / "nvidia-smi").chmod(0o700)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def test_seeds_spread_over_several_devices(tmp_path, whole, start_child):
    child = start_child("devices", tmp_path / "out.npz", JAX_NUM_CPU_DEVICES="3")
    assert json.loads(finish(child)) == {"seeds1": 3, "seeds50": 3, "swept": 3, "alone": 1}
    with np.load(tmp_path / "out.npz") as regrets:
        for name, count in (("seeds1", 1), ("seeds50", 50), ("alone", 50)):
            np.testing.assert_array_equal(regrets[name], whole.regret[:count])
        expected = small_run(seeds=2, sweep={"learner.rate": [2, 1, 0.5, 0]})
        np.testing.assert_allclose(regrets["swept"], expected.regret, atol=1e-5)


def test_two_processes_survive_the_death_of_one(tmp_path, whole, start_child):
    folder, output = tmp_path / "blocks", tmp_path / "result.npz"

    def start_pair(mode):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # The first pair is a SLURM job. The second has different numbers of devices.
        counts = ("1", "1" if mode == "stall" else "2")
        host = {"CUDA_VISIBLE_DEVICES": "4,5,6,7,8,9", "PATH": with_cards(tmp_path, 8)}
        options = [
            {"JAX_NUM_CPU_DEVICES": count} | host | slurm_task(n, port)
            for n, count in enumerate(counts)
        ]
        return [start_child("host", port, n, folder, output, mode, **options[n]) for n in (0, 1)]

    survivor, victim = start_pair("stall")
    wait_for_blocks(folder, 4, survivor, victim)
    victim.terminate()
    assert victim.wait(timeout=60) == -signal.SIGTERM
    _, errors = survivor.communicate(timeout=120)
    assert survivor.returncode == 1 and not output.exists()
    assert "another process of this run has died" in errors and "Traceback" not in errors

    before = blocks_in(folder)
    outputs = [finish(child) for child in start_pair("finish")]
    assert all("process 1 was given another experiment" in text for text in outputs)
    assert "max_memory" in outputs[0] and "process 0 of this run failed" in outputs[1]
    first, second = (json.loads(text.splitlines()[-1]) for text in outputs)
    assert (first["writes"], second["writes"]) == (True, False)
    assert (first["cards"], second["cards"]) == ("0,1", "2,3")
    assert first["gloo"] == second["gloo"] == ["127.0.0.1"]
    assert first["total"] == second["total"]
    result = jaxll.load(output)
    np.testing.assert_array_equal(result.regret, whole.regret[:51])
    np.testing.assert_allclose(result.metrics["twice"].sum(-1), np.full((51, 2), 2), rtol=1e-6)
    assert result.final_state.rounds.tolist() == [40] * 51
    assert before.items() <= blocks_in(folder).items()
    assert result.info["num_processes"] == 2
    assert result.info["updates"] == (51 - 4 * 8) * 40 * 3


def test_a_containers_cpu_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 3)
    monkeypatch.setattr(hardware, "usable_cores", hardware.usable_cores.__wrapped__)  # uncached
    assert hardware.Hardware.choose(jax.devices("cpu")[:1]).threads == 3


def test_workers_keep_the_callers_settings():
    device, seen = jax.devices()[0], []

    def look(_):
        seen.append((jax.default_device.value, jax.debug_nans.value, jax.debug_infs.value))

    with jax.default_device(device), jax.debug_nans(True), jax.debug_infs(True):
        work_through([0], look, threads=1, tick=lambda: None)
    assert seen == [(device, True, True)]


@pytest.fixture
def initialize(monkeypatch):
    """The options that JAX would get. No socket is opened, and only SLURM is looked for."""
    asked = {}
    for name in [name for name in os.environ if name.startswith(("JAX_COORD", "SLURM", "CUDA"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(hosts.clusters.ClusterEnv, "_cluster_types", [hosts.clusters.SlurmCluster])
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: asked.update(options))
    return asked


def test_the_coordinator_listens_on_its_own_address_alone(initialize, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", with_cards(tmp_path, 1))
    with hosts.connected("127.0.0.1:1234", num_processes=1, process_id=0):
        assert initialize["coordinator_bind_address"] == "127.0.0.1:1234"
    for address, process, message in (
        ("127.0.0.1", 0, "HOST:PORT"),
        (":1", 0, "HOST:PORT"),
        ("127.0.0.1:1", 2, "process_id"),
        (None, None, "no cluster was found"),
    ):
        with pytest.raises(ValueError, match=message):
            hosts.connected(address, num_processes=2, process_id=process).__enter__()
    # As under --gpus-per-task=1, where the second task's only card is its number 0.
    for name, value in (slurm_task(1, 4321) | {"CUDA_VISIBLE_DEVICES": "0"}).items():
        monkeypatch.setenv(name, value)
    with hosts.connected():
        assert initialize["coordinator_bind_address"] == "127.0.0.1:4321"
        assert initialize["local_device_ids"] is None


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (["a", "b", "c"], [[0], [0], [0]]),
        (["abcd", "efgh"], [[0, 1, 2, 3], [0, 1, 2, 3]]),
        (["ab", "cd", "ab", "cd"], [[0], [0], [1], [1]]),
        (["abc", "abc", ""], [[0], [1], []]),
        (["ab", "ab", "ab"], [[0], [1], [0]]),
    ],
)
def test_processes_divide_the_cards_that_they_share(seen, expected):
    assert [cards.own_cards(seen, process) for process in range(len(seen))] == expected


@pytest.mark.parametrize(
    ("listed", "count"),
    [("1, 0", 2), ("0,1,2,3", 2), ("0,2,1", 1), ("-1,0", 0), ("GPU-1a,GPU-7,0", 1), ("", 0)],
)
def test_the_visible_cards_end_at_the_first_that_is_absent(tmp_path, monkeypatch, listed, count):
    monkeypatch.setenv("PATH", with_cards(tmp_path, 2))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert len(cards.visible_cards()) == count


def test_a_wildcard_is_no_address_to_send_results_to():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert hosts._own_address(f"0.0.0.0:{port}") is None
        assert hosts._own_address(f"0.0.0.0:{port}", f"127.0.0.1:{port}") == "127.0.0.1"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the card is in use")
@pytest.mark.parametrize(
    ("platforms", "visible", "notes"), [(None, None, 1), (None, "", 0), ("cpu", None, 0)]
)
def test_a_run_that_ignores_a_card_says_so_once(tmp_path, monkeypatch, platforms, visible, notes):
    monkeypatch.setenv("PATH", with_cards(tmp_path, 1))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    settings = jax.config.values | {"jax_platforms": platforms}
    monkeypatch.setattr(type(jax.config), "values", settings)
    cards.note_ignored_card.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        small_run(seeds=8)
        small_run(seeds=8)
    assert sum("`cuda` extra" in str(note.message) for note in caught) == notes


def test_the_default_cache_is_private_serves_a_second_start_and_heals(tmp_path, start_child):
    unset = dict.fromkeys(("JAX_COMPILATION_CACHE_DIR", "JAXLL_CACHE"), "")
    child = start_child(
        "cached", XDG_CACHE_HOME=str(tmp_path), JAX_ENABLE_COMPILATION_CACHE="true", **unset
    )
    cold, warm, cut_short, healed = map(int, finish(child).split())
    assert cold == cut_short == 0 < warm == healed
    (programs,) = (tmp_path / "jaxll").iterdir()
    assert any(programs.glob("*-cache")) and not programs.stat().st_mode & 0o077
    programs.chmod(0o777)
    with pytest.raises(PermissionError, match="open to other users"):
        cache._private_folder(programs.parent)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    for name, size, used in (("a", 10, 5), ("b", 10, 2), ("c", 10, 3), ("empty", 0, 9)):
        (tmp_path / f"{name}-cache").write_bytes(bytes(size))
        os.utime(tmp_path / f"{name}-cache", (used, 1))
    cache.trim(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["a-cache", "c-cache"]
