"""Each feature through each interface, on a small and a large input: its first call and its second.

Every row has a process of its own, so a first call pays for tracing and compiling, but not for
importing JAX. A command is timed whole, with an empty cache and then with a full one.
"""

import argparse
import functools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxll
from benchmarks.timing import interleave, machine
from benchmarks.workloads import lifelong, single_task

ROOT = Path(__file__).resolve().parents[1]
Call = Callable[[], object]


def hedge_calls(is_large: bool) -> dict[str, Call]:
    """The same work each way: Decreasing Hedge on 32 experts, for 1,024 seeds of 20,000 rounds."""
    values, rounds = (128, 20_000) if is_large else (2, 100)
    env = jaxll.envs.Bernoulli(single_task(1, 1, 32).means)
    scales, options = jnp.linspace(1, 3, values), {"key": 0, "num_rounds": rounds}

    def regret(scale, seeds=8 * values):
        learner = jaxll.learners.DecreasingHedge(scale)
        return jaxll.simulate(learner, env, seeds=seeds, **options).pseudo_regret[:, -1].mean()

    run = functools.partial(jaxll.run, jaxll.learners.DecreasingHedge(), env, **options)
    mapped = jax.vmap(functools.partial(regret, seeds=8))
    return {
        "run": lambda: run(seeds=8 * values).regret,
        "simulate": lambda: regret(2.0),
        "jit(simulate)": functools.partial(jax.jit(regret), 2.0),
        "vmap(simulate)": functools.partial(mapped, scales),
        "grad(simulate)": functools.partial(jax.grad(regret), 2.0),
        "jit(grad(grad(simulate)))": functools.partial(jax.jit(jax.grad(jax.grad(regret))), 2.0),
        "a sweep": lambda: run(seeds=8, sweep={"learner.scale": scales.tolist()}).regret,
    }


def other_calls(is_large: bool) -> dict[str, Call]:
    import pandas as pd

    rng, learner = np.random.default_rng(0), jaxll.learners.AdaHedge()
    losses = rng.random((100_000 if is_large else 100, 32), np.float32)
    forecasts = pd.DataFrame(losses[:, :8], columns=[*"abcdefg", "y"])
    tasks = jaxll.envs.Bernoulli(
        lifelong(1, *((1000, 1, 8, 16) if is_large else (5, 1, 2, 3))).means
    )
    stepper = jaxll.Stepper(learner, 32)

    def by_table(table):
        return jaxll.simulate(jaxll.learners.Hedge(0.1), jaxll.envs.Table(table), key=0).regret[
            0, -1
        ]

    @jax.jit
    def stepped(losses):
        def one_round(state, loss):
            return stepper.update(stepper.play(state)[0], loss), None

        return jax.lax.scan(one_round, stepper.init(0), losses)[0]

    def live():
        player = jaxll.Live(learner, 32)
        for loss in losses:
            player.predict()
            player.update(loss)

    worst = {"num_experts": 8 if is_large else 2, "num_rounds": 200 if is_large else 10, "key": 0}
    game = {"num_rounds": 100 if is_large else 5, "num_experts": 3 if is_large else 2}
    return {
        "grad in a table": functools.partial(jax.jit(jax.grad(by_table)), losses),
        "replay": lambda: jaxll.replay(learner, losses).regret,
        "Stepper in a scan": functools.partial(stepped, losses),
        "Live": live,
        "combine": lambda: jaxll.data.combine(
            learner, jaxll.data.read_forecasts(forecasts, target="y")
        ),
        "certify": lambda: str(jaxll.certify(tasks, num_rounds=200)),
        "find_worst_case": lambda: jaxll.find_worst_case(jaxll.learners.Hedge(), **worst),
        "check_learner": lambda: jaxll.testing.check_learner(
            jaxll.learners.transfer_lifelong() if is_large else learner
        ),
        "minimax": lambda: jaxll.minimax.experts_game(**game),
    }


def two_calls(name: str, is_large: bool) -> list[float]:
    call, seconds = (hedge_calls(is_large) | other_calls(is_large))[name], []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(call())
        seconds.append(time.perf_counter() - start)
    return seconds


def commands(folder: Path) -> dict[str, list[list[str]]]:
    rng = np.random.default_rng(0)
    for name, rows in (("small", 100), ("large", 100_000)):
        table = rng.random((rows, 8))
        np.savetxt(
            folder / f"{name}.csv", table, "%.4f", ",", header=",".join("abcdefgh"), comments=""
        )
    experiments = [str(ROOT / "examples" / name) for name in ("experts.toml", "digits.toml")]
    return {
        "jaxll demo": [["demo", "--seeds", "2"], ["demo"]],
        "jaxll run": [["run", path, "--out", "study"] for path in experiments],
        "jaxll replay": [["replay", f"{name}.csv"] for name in ("small", "large")],
        "jaxll list": [["list"]],
        "jaxll reproduce": [["reproduce", "--quick", "--out", "study"]],
    }


def two_commands(arguments: list[str], folder: Path) -> list[float]:
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            start, settings = time.perf_counter(), {"JAXLL_CACHE": cache, "PYTHONPATH": str(ROOT)}
            command = [sys.executable, "-m", "jaxll", *arguments]
            subprocess.run(
                command, cwd=folder, env=os.environ | settings, check=True, capture_output=True
            )
            seconds.append(time.perf_counter() - start)
            shutil.rmtree(folder / "study", ignore_errors=True)  # or its checkpoint would answer
    return seconds


def print_row(name: str, pairs: list[list[float]]) -> None:
    print(f"| {name} | " + " | ".join(f"{a:.2g}; {b:.2g}" for a, b in pairs) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["ratios", "functions", "commands"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    wanted = parser.parse_args().only
    print(machine())
    if "ratios" in wanted:
        timings = interleave(hedge_calls(True), 5)
        for name, timing in timings.items():
            print(
                f"{name:28}{np.median(timing.seconds / timings['run'].seconds):6.2f} x run's time"
            )
    print("| Seconds | Small: first; second | Large: first; second |")
    for name in hedge_calls(False) | other_calls(False) if "functions" in wanted else ():
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
        ) as pool:
            print_row(name, [pool.submit(two_calls, name, size).result() for size in (False, True)])
    with tempfile.TemporaryDirectory() as folder:
        for name, sizes in commands(Path(folder)).items() if "commands" in wanted else ():
            print_row(name, [two_commands(arguments, Path(folder)) for arguments in sizes])


if __name__ == "__main__":
    main()
