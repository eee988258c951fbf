"""What the tests run in processes of their own."""

import json
import signal
import sys
import threading
from pathlib import Path

import jax
import numpy as np

import jaxll
from jaxll._study.cluster import hosts
from jaxll._study.schedule.jobs import Job
from tests.study.common import small_run

RECORD = ["final_state", {"twice": lambda step: 2 * step.play}]


def _stall_after(count):
    """Later blocks never end, so the parent finds the run under way whenever it looks."""
    run, allowed = Job.run, threading.Semaphore(count)
    Job.run = lambda *arguments: allowed.acquire() and run(*arguments)


def stalled(folder):
    _stall_after(3)
    small_run(seeds=50, checkpoint=folder)


def growing(folder):
    _stall_after(3)
    small_run(seeds=16, checkpoint=folder, sweep={"learner.rate": [1, 0.5, 2, 3]})


def endless():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run = Job.run
    Job.run = lambda *arguments: print("running", flush=True) or run(*arguments)
    small_run(seeds=512, block_size=512, num_rounds=2 * 10**9, save_at=None)


def host(port, process, folder, output, stall):
    explicit = {"coordinator": f"127.0.0.1:{port}", "num_processes": 2, "process_id": int(process)}
    gloo, make_gloo = [], hosts._jax.make_gloo_tcp_collectives
    hosts._jax.make_gloo_tcp_collectives = lambda **o: gloo.append(o["hostname"]) or make_gloo(**o)
    with hosts.connected(**explicit if stall != "stall" else {}) as writes:
        if stall == "stall":
            _stall_after(2)
        else:
            for options in ({"key": int(process)}, {"max_memory": 1000 if writes else 1e9}):
                try:
                    small_run(seeds=51, **options)
                except (ValueError, ConnectionError) as error:
                    print(error)
        result = small_run(seeds=51, checkpoint=folder, record=RECORD)
        print(
            json.dumps(
                {
                    "cards": jax.config.read("jax_cuda_visible_devices"),
                    "gloo": gloo,
                    "writes": writes,
                    "total": float(result.regret.sum()),
                }
            )
        )
        if writes:
            result.save(output)


def devices(output):
    assert jax.local_device_count() == 3
    results = {f"seeds{count}": small_run(seeds=count) for count in (1, 50)}
    with jax.set_mesh(jax.make_mesh((3,), ("outer",))):
        sweep = {"learner.rate": [2, 1, 0.5, 0]}
        results["swept"] = small_run(seeds=2, block_size=None, sweep=sweep)
    with jax.default_device(jax.devices()[2]):
        results["alone"] = small_run(seeds=50)
    np.savez(output, **{name: result.regret for name, result in results.items()})
    print(json.dumps({name: result.info["num_devices"] for name, result in results.items()}))


def fingerprint():
    from tests.study import test_behaviour as tests

    print(tests.fingerprint(tests.mine(read=tests.DRAWING)))


def cached():
    from jaxll._study.cache import use_compilation_cache

    use_compilation_cache(None)
    hits = []
    jax.monitoring.register_event_listener(lambda name, **_: hits.append("cache_hits" in name))
    table = jaxll.envs.Table([[0, 1]])
    for start in range(4):
        for entry in Path(jax.config.jax_compilation_cache_dir).iterdir() if start == 2 else ():
            entry.write_bytes(entry.read_bytes()[:50])
        jax.clear_caches()
        hits.clear()
        jaxll.run(jaxll.learners.Hedge(1.0), table, key=0, seeds=1, backend="plain")  # through XLA
        print(sum(hits))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
