"""How `run` scales with seeds, rounds, tasks and swept values: `python -m benchmarks.scaling`."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import jaxll
from benchmarks.timing import interleave, machine
from benchmarks.workloads import lifelong, single_task
from jaxll._study.cache import use_compilation_cache
from jaxll._study.schedule.hardware import usable_cores

REPEATS = 5
BASE = {"seeds": 256, "rounds": 200, "tasks": 5}
SIZES = {"base": BASE} | {f"10x {name}": BASE | {name: 10 * n} for name, n in BASE.items()}
VALUES = np.linspace(0.5, 5, 50)


def algorithm5(*, seeds: int, rounds: int, tasks: int, **options: Any) -> jaxll.Result:
    env = jaxll.envs.Bernoulli(lifelong(seeds, tasks, rounds, 8, 16).means)
    learner = jaxll.learners.algorithm5()
    return jaxll.run(learner, env, key=0, seeds=seeds, num_rounds=rounds, **options)


def hedge(*, seeds: int, rounds: int, experts: int = 32, **options: Any) -> jaxll.Result:
    env = jaxll.envs.Bernoulli(single_task(seeds, rounds, experts).means)
    learner = jaxll.learners.DecreasingHedge()
    return jaxll.run(learner, env, key=0, seeds=seeds, num_rounds=rounds, **options)


def measure(study: Callable[[], jaxll.Result], cache: str | None) -> dict[str, float]:
    if cache is not None:
        use_compilation_cache(cache)
    result = study()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "peak": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
        "results": sum(array.nbytes for array in result.metrics.values()) / 1e6,
        "compile": result.info["compile_seconds"],
    }


def in_new_process(study: Callable[[], jaxll.Result], cache: str | None = None) -> dict[str, float]:
    """Megabytes at the peak and in the results, and seconds compiling and in all."""
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(measure, study, cache).result()
    return figures | {"seconds": time.perf_counter() - start}


def medians(studies: dict[str, Callable[[], Any]]) -> dict[str, float]:
    timings = interleave(studies, REPEATS)
    return {name: float(np.median(timing.seconds)) for name, timing in timings.items()}


def times() -> None:
    seconds = medians({name: partial(algorithm5, **size) for name, size in SIZES.items()})
    for name, median in seconds.items():
        print(f"{name:12}{median:8.3f} s{median / seconds['base']:7.1f}x the base")
    tiny = medians({"tiny": partial(hedge, seeds=2, rounds=1, experts=2)})["tiny"]
    print(f"a repeated call that has almost nothing to do: {1000 * tiny:.1f} ms")
    study, start, cpu = SIZES["10x seeds"], time.perf_counter(), time.process_time()
    algorithm5(**study)
    busy = (time.process_time() - cpu) / (time.perf_counter() - start)
    print(f"cores kept busy: {busy:.2f} of {usable_cores()}")


def sweeps() -> None:
    cases = {
        "Decreasing Hedge, 4 seeds": (partial(hedge, seeds=4, rounds=10_000), "learner.scale"),
        "Decreasing Hedge, 512 seeds": (partial(hedge, seeds=512, rounds=1000), "learner.scale"),
        "Algorithm 5's meta scale": (partial(algorithm5, **BASE), "learner.meta.scale"),
    }
    print("time for each update in a 50-value sweep, over that in a single run (target: 1 or less)")
    for name, (study, path) in cases.items():
        seconds = medians({"single": study, "sweep": partial(study, sweep={path: VALUES})})
        ratio = seconds["sweep"] / len(VALUES) / seconds["single"]
        print(f"  {name:30}{ratio:6.2f}   ({seconds['single']:.3f} s and {seconds['sweep']:.3f} s)")


def memory() -> None:
    studies = {name: partial(algorithm5, **size) for name, size in SIZES.items()}
    studies["1e6 seeds"] = partial(hedge, seeds=10**6, rounds=100, experts=4)
    for name, study in studies.items():
        used = in_new_process(study)
        print(
            f"{name:12} peak {used['peak']:5.0f} MB, of which results {used['results']:6.1f} MB; "
            f"{used['seconds']:.1f} s with start-up"
        )


def cache() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for start in ("first", "second"):
            used = in_new_process(partial(algorithm5, **BASE), folder)
            print(f"{start} start: {used['seconds']:.2f} s, {used['compile']:.2f} s to compile")


def main() -> None:
    # On Linux a child starts from its parent's peak memory, so memory comes first.
    parts = {part.__name__: part for part in (memory, cache, times, sweeps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    print(f"{machine()}, {usable_cores()} cores; the base is Algorithm 5 with {BASE}, G=8, H=16")
    for name, part in parts.items():
        if name in chosen:
            print(f"\n{name}", flush=True)
            part()


if __name__ == "__main__":
    main()
