"""On an accelerator: both back ends against float64, their speed, and the best block and unrolling.

It writes JSON and a plot, and needs only jaxll's own dependencies. On a CPU it runs small sizes.
"""

import argparse
import contextlib
import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxll
from benchmarks.timing import interleave, machine
from benchmarks.workloads import WORKLOADS
from jaxll import envs, learners
from jaxll._backends import layout
from jaxll._backends.layout import choose_backend

TOLERANCE = 1e-4
BACKENDS = ("tuned", "plain")
# Nothing new starts after so many minutes, which leaves each part its turn within eight.
CHECKED_BY, TIMED_BY, TRIED_BY = 2, 4.5, 7
SEEDS = {"W1": [256, 4096, 32_768], "W2": [1024, 16_384, 131_072], "digits": [64, 512, 4096]}
VARIANTS = {
    "a quarter of the block": {"ACCELERATOR_ELEMENTS": layout.ACCELERATOR_ELEMENTS // 4},
    "four times the block": {"ACCELERATOR_ELEMENTS": layout.ACCELERATOR_ELEMENTS * 4},
    "2 rounds a turn": {"ACCELERATOR_UNROLL": 2},
    "4 rounds a turn": {"ACCELERATOR_UNROLL": 4},
}

Run = functools.partial[jaxll.Result]


def runner(learner: jaxll.Learner, env: jaxll.Environment, num_rounds: int | None) -> Run:
    return functools.partial(jaxll.run, learner, env, key=0, num_rounds=num_rounds, progress=False)


def workloads() -> dict[str, Run]:
    # Means that float32 holds exactly, so that both precisions draw the same losses.
    tasks, experts = (envs.Bernoulli(WORKLOADS[n].means.astype(np.float32)) for n in ("W1", "W2"))
    return {
        "W1": runner(learners.algorithm5(), tasks, WORKLOADS["W1"].num_rounds),
        "W2": runner(learners.DecreasingHedge(), experts, WORKLOADS["W2"].num_rounds),
        "digits": runner(learners.adaptive_lifelong(), jaxll.datasets.digits(), None),
    }


def errors(run: Run) -> dict[str, float]:
    """Each back end's largest against float64 on the CPU, relative to max(1, |regret|)."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        expected = run(seeds=8).regret
    found = {name: run(seeds=8, backend=name).regret for name in BACKENDS}
    scale = np.maximum(1, abs(expected))
    return {name: float((abs(one - expected) / scale).max()) for name, one in found.items()}


def rates(programs: dict[str, Callable[[], jaxll.Result]]) -> dict[str, float]:
    timings = interleave(programs, repeats=2).items()
    return {name: one.value.info["updates"] / np.median(one.seconds) for name, one in timings}


@contextlib.contextmanager
def accelerator(**settings: int) -> Iterator[None]:
    """The accelerator's form of each program, wherever it runs, with other defaults."""

    def choose(*arguments, platform, **options):
        return choose_backend(*arguments, platform="gpu", **options)

    defaults = {"ACCELERATOR_UNROLL": layout.ACCELERATOR_UNROLL}
    with (
        mock.patch("jaxll._study.schedule.jobs.choose_backend", choose),
        mock.patch.multiple(layout, **defaults | settings),
    ):
        yield


def draw(report: dict, path: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (name, rows) in zip(figure.subplots(1, 3), report["speed"].items(), strict=True):
        for backend, marker in zip(BACKENDS, "os", strict=True):
            axes.loglog(
                list(rows), [row[backend] for row in rows.values()], marker=marker, label=backend
            )
        axes.set(title=name, xlabel="seeds", ylabel="updates per second")
        axes.set_xticks(list(rows), map(str, rows))
        axes.set_xticks([], minor=True)
        axes.legend()
    figure.suptitle(report["machine"])
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    out, start, runs = parser.parse_args().out, time.monotonic(), workloads()
    out.mkdir(parents=True, exist_ok=True)
    seeds = dict.fromkeys(runs, (4, 8, 16)) if jax.default_backend() == "cpu" else SEEDS
    report: dict = {"machine": machine(), "errors": {}, "skipped": []}
    report |= {part: {name: {} for name in runs} for part in ("speed", "variants")}

    def measure(
        rows: dict, key: object, title: str, by: float, function: Callable[[], dict]
    ) -> None:
        if time.monotonic() - start > 60 * by:
            report["skipped"].append(title)
            print(f"{title}: out of time")
        else:
            rows[key] = function()
            print(f"{title}:", ", ".join(f"{k} {v:.3g}" for k, v in rows[key].items()), flush=True)
        (out / "gpu.json").write_text(json.dumps(report, indent=2))

    close = envs.Table(np.tile(0.5 + 1e-5 * np.arange(128), (2000, 1)).astype(np.float32))
    checked = {"close losses, which TF32 would blur": runner(learners.Squint(), close, None)} | runs
    # The adaptive learner merges ties within rounding, so on digits its rule depends on the dtype.
    checked["digits"] = runner(learners.algorithm5(), jaxll.datasets.digits(), None)
    checked["W1, adaptive"] = runner(learners.adaptive_lifelong(), runs["W1"].args[1], 200)
    for name, run in checked.items():
        measure(
            report["errors"], name, f"error on {name}", CHECKED_BY, functools.partial(errors, run)
        )
    for size in (1, 2, 0):
        for name, run in runs.items():
            count = seeds[name][size]
            both = {one: functools.partial(run, seeds=count, backend=one) for one in BACKENDS}
            title = f"updates/s on {name}, {count} seeds"
            measure(report["speed"][name], count, title, TIMED_BY, functools.partial(rates, both))
    for variant, settings in VARIANTS.items():
        for name, run in runs.items():
            largest = functools.partial(run, seeds=seeds[name][-1])
            both = {"default": accelerator()(largest), "variant": accelerator(**settings)(largest)}
            title = f"updates/s on {name} with {variant}"
            measure(
                report["variants"][name], variant, title, TRIED_BY, functools.partial(rates, both)
            )
    report["speed"] = {name: dict(sorted(rows.items())) for name, rows in report["speed"].items()}
    draw(report, out / "gpu.png")
    if not all(error <= TOLERANCE for row in report["errors"].values() for error in row.values()):
        sys.exit(f"some results are further than {TOLERANCE} from float64")


if __name__ == "__main__":
    main()
