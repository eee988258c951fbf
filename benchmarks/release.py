"""This checkout against an earlier commit, each in a process of its own, interleaved."""

import argparse
import contextlib
import functools
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SHAPES = ("W1", "W2", "odd-W1", "odd-W2", "H=2", "H=1000", "one-seed")
CHANGES = ("an edit", "a new horizon")


# What the two processes run. Each imports jaxll only once its own is first on the path.
def use(folder: str) -> None:
    sys.path.insert(0, folder)
    import jax

    import jaxll

    assert Path(jaxll.__file__).is_relative_to(folder), jaxll.__file__
    jax.devices()


@functools.cache
def case(name: str) -> Callable[[], object]:
    import jaxll
    from benchmarks import learners, workloads

    if name in workloads.WORKLOADS:
        return workloads.WORKLOADS[name].run
    transfer = jaxll.learners.transfer_lifelong()
    if name == "digits":
        return functools.partial(jaxll.run, transfer, jaxll.datasets.digits(), key=0, seeds=64)
    if name == "digits, one seed":
        return functools.partial(jaxll.run, transfer, jaxll.datasets.digits(), key=0, seeds=1)
    if name == "weather":
        return functools.partial(jaxll.replay, transfer, jaxll.datasets.weather())
    if name == "tiny call":
        return workloads.single_task(2, 1, 2).run
    learner, seeds, size = name.split()
    return learners.sized_program(learner, int(seeds), size)


def seconds(name: str) -> float:
    run, start = case(name), time.perf_counter()
    run()
    return time.perf_counter() - start


def learner_cases() -> list[str]:
    from benchmarks import learners

    shapes = ((name, *shape) for name in learners.built_in() for shape in learners.shapes_for(name))
    return [" ".join(map(str, shape)) for shape in shapes]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def after_a_change(what: str) -> float:
    """Seconds to a result, in a process that has just run a user's learner as it was before."""
    import jaxll
    from benchmarks import user_squint

    class Edited(user_squint.UserSquint):
        def play(self, state, round):
            state, weights = super().play(state, round)
            return state, 0.99 * weights + 0.01 / len(weights)

    env = jaxll.envs.Bernoulli(np.linspace(0.25, 0.65, 32))
    run = functools.partial(jaxll.run, env=env, key=0, seeds=64, num_rounds=1000)
    run(user_squint.UserSquint())
    start = time.perf_counter()
    run(Edited()) if what == "an edit" else run(user_squint.UserSquint(), num_rounds=1500)
    return time.perf_counter() - start


@contextlib.contextmanager
def processes(folders: list[str]) -> Iterator[list[ProcessPoolExecutor]]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(ProcessPoolExecutor(1, context, use, (f,))) for f in folders]


def in_turns(pools: list[ProcessPoolExecutor], name: str, turns: int) -> np.ndarray:
    """Seconds, `[turns, versions]`."""
    return np.array([[pool.submit(seconds, name).result() for pool in pools] for _ in range(turns)])


def report(name: str, times: np.ndarray) -> float:
    (before, now), ratios = np.median(times, 0), times[:, 0] / times[:, 1]
    spread = f"({ratios.min():.2f} to {ratios.max():.2f})"
    print(
        f"{name:34}{before:8.4f} s{now:8.4f} s{np.median(ratios):7.2f}x as fast {spread}",
        flush=True,
    )
    return float(np.median(ratios))


def waits(folders: list[str], name: str) -> np.ndarray:
    """Seconds for each version in a new process. Of a workload, its first call less its second."""
    with processes(folders) as pools:
        if name in CHANGES:
            return np.array([pool.submit(after_a_change, name).result() for pool in pools])
        first, second = in_turns(pools, name, 2)
    return first - second


def demos(folders: list[str]) -> np.ndarray:
    """Seconds `[first or second run, versions]`."""

    def twice(folder: str) -> list[float]:
        with tempfile.TemporaryDirectory() as scratch:
            settings = os.environ | {"PYTHONPATH": folder, "JAXLL_CACHE": scratch}
            command = [sys.executable, "-m", "jaxll", "demo"]
            demo = functools.partial(subprocess.check_output, command, cwd=scratch, env=settings)
            return timeit.repeat(demo, number=1, repeat=2)

    return np.transpose([twice(folder) for folder in folders])


def every_learner(folders: list[str], repeats: int) -> None:
    ratios, names = {}, learner_cases()
    # New processes now and then, since XLA's programs use up a process's memory maps.
    for first in range(0, len(names), 60):
        with processes(folders) as pools:
            for name in names[first : first + 60]:
                ratios[name] = report(name, in_turns(pools, name, 1 + repeats)[1:])
    least, median = min(ratios, key=ratios.get), np.median(list(ratios.values()))
    print(f"{len(ratios)} cases: median {median:.2f}x, least {ratios[least]:.2f}x ({least})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="9d1fcd1", help="by default, version 0.2.0")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[*SHAPES, "digits", "weather", "tiny call", "waits", "demo", "learners"],
    )
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", options.commit, "jaxll"])
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        folders = [earlier, str(ROOT)]
        print(f"{'':34}{options.commit:>10}{'now':>10}")
        for part in options.only:
            if part == "waits":
                for name in ("W1", "W2", "digits, one seed", *CHANGES):
                    times = [waits(folders, name) for _ in range(options.repeats)]
                    report(f"wait for {name}", np.array(times))
            elif part == "demo":
                both = np.array([demos(folders) for _ in range(options.repeats)])
                report("demo, first run", both[:, 0])
                report("demo, second run", both[:, 1])
            elif part == "learners":
                every_learner(folders, options.repeats)
            else:
                with processes(folders) as pools:
                    report(part, in_turns(pools, part, 1 + options.repeats)[1:])
                    before, now = (pool.submit(peak_megabytes).result() for pool in pools)
                print(f"{'  peak memory':34}{before:7.0f} MB{now:7.0f} MB")


if __name__ == "__main__":
    main()
