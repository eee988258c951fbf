import json
import socket

import jax
import numpy as np
import pytest

import jaxll
from jaxll._study import hosts
from jaxll._study.workers import work_through
from tests.study.common import blocks_in, finish, small_run, wait_for_blocks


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
        options = {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
        # After the restart, the processes have different numbers of devices.
        counts = ("1", "1" if mode == "stall" else "2")
        return [
            start_child("host", port, n, folder, output, mode, JAX_NUM_CPU_DEVICES=count, **options)
            for n, count in enumerate(counts)
        ]

    survivor, victim = start_pair("stall")
    wait_for_blocks(folder, 4, survivor, victim)
    victim.kill()
    _, errors = survivor.communicate(timeout=120)
    assert survivor.returncode == 1 and not output.exists()
    assert "another process of this run has died" in errors and "Traceback" not in errors

    before = blocks_in(folder)
    outputs = [finish(child) for child in start_pair("finish")]
    assert all("process 1 was given another experiment" in text for text in outputs)
    assert "max_memory" in outputs[0] and "process 0 of this run failed" in outputs[1]
    first, second = (json.loads(text.splitlines()[-1]) for text in outputs)
    assert (first["writes"], second["writes"]) == (True, False)
    assert first["total"] == second["total"]
    result = jaxll.load(output)
    np.testing.assert_array_equal(result.regret, whole.regret[:51])
    assert before.items() <= blocks_in(folder).items()
    assert result.info["num_processes"] == 2
    assert result.info["updates"] == (51 - 4 * 8) * 40 * 3


def test_workers_keep_the_callers_settings():
    device, seen = jax.devices()[0], []

    def look(_):
        seen.append((jax.default_device.value, jax.debug_nans.value, jax.debug_infs.value))

    with jax.default_device(device), jax.debug_nans(True), jax.debug_infs(True):
        work_through([0], look, threads=1, tick=lambda: None)
    assert seen == [(device, True, True)]


def test_the_coordinator_listens_only_where_it_is_asked_to(monkeypatch):
    asked = {}
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: asked.update(options))
    with hosts.connected("127.0.0.1:1234", num_processes=1, process_id=0):
        assert asked["coordinator_bind_address"] == "127.0.0.1:1234"
    for address, process, message in (
        ("127.0.0.1", 0, "HOST:PORT"),
        ("127.0.0.1:1", 2, "process_id"),
    ):
        with pytest.raises(ValueError, match=message):
            hosts.connected(address, num_processes=2, process_id=process).__enter__()


def test_the_compilation_cache_serves_a_second_start(tmp_path, start_child):
    cold, warm = map(int, finish(start_child("cached", tmp_path)).split())
    assert cold == 0 < warm
    assert any("block" in path.name for path in tmp_path.iterdir())
