"""Combining forecasts: many series against pandas reading them, or each method's error on files."""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import interleave, machine
from jaxll import data, learners

ROWS, FORECASTERS = 1000, 10
METHODS = {
    "AdaHedge()": learners.AdaHedge(),
    "Squint()": learners.Squint(),
    "MLPoly()": learners.MLPoly(),
    "BOA()": learners.BOA(),
    "OperaMLProd()": learners.OperaMLProd(),
    "tuned_fixed_share()": learners.tuned_fixed_share(),
    "the same, chooser=FollowTheLeader()": learners.tuned_fixed_share(
        chooser=learners.FollowTheLeader()
    ),
    "Ridge()": learners.Ridge(),
}


def write_table(path: Path, num_series: int, decimals: int) -> None:
    """One random series under many names, as formatting each number would outlast the benchmark."""
    rng = np.random.default_rng(0)
    target = 100 + rng.normal(size=ROWS).cumsum()
    errors = rng.normal(rng.normal(size=FORECASTERS), 2, (ROWS, FORECASTERS))
    frame = pd.DataFrame(target[:, None] + errors).add_prefix("model")
    frame.insert(0, "y", target)
    frame.insert(0, "ds", pd.date_range("2020-01-01", periods=ROWS))
    frame.insert(0, "unique_id", "@")
    header, body = frame.to_csv(index=False, float_format=f"%.{decimals}f").split("\n", 1)
    with path.open("w") as file:
        file.write(header + "\n")
        file.writelines(body.replace("@", f"item_{number}") for number in range(num_series))


def read(path: Path) -> data.Forecasts:
    return data.read_forecasts(path, target="y", series="unique_id")


def read_and_combine(path: Path) -> int:
    return len(data.combine(learners.MLPoly(), read(path), gradient=True))


def measure(path: Path, repeats: int) -> dict[str, float]:
    """Median seconds of interleaved runs, and the peak of what Python and NumPy allocate."""
    programs = {
        "pandas": lambda: len(pd.read_csv(path)),
        "read": lambda: len(read(path).target),
        "both": lambda: read_and_combine(path),
    }
    timings = interleave(programs, repeats)
    tracemalloc.start()
    read_and_combine(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {name: np.median(timing.seconds) for name, timing in timings.items()} | {"peak": peak}


def speed(counts: list[int], decimals: int, repeats: int) -> None:
    print(f"MLPoly with the gradient, {ROWS} rows of {FORECASTERS} forecasters, on {machine()}")
    print("    series  pandas s  read s  with combine s  x pandas  peak MB")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for count in counts:
            write_table(path := Path(folder) / "series.csv", count, decimals)
            rows.append(row := measure(path, repeats))
            print(
                f"{count:10,}{row['pandas']:10.2f}{row['read']:8.2f}{row['both']:16.2f}"
                f"{row['both'] / row['pandas']:10.2f}{row['peak'] / 1e6:9.0f}"
            )
    if len(rows) > 1:
        slower, memory = (rows[-1][name] / rows[0][name] for name in ("both", "peak"))
        print(f"{counts[-1] / counts[0]:g}x the series: {slower:.1f}x time, {memory:.1f}x memory")


def daily(repeats: int) -> None:
    """Time a day of 24 rows in a `Combiner` with a short and a long history."""
    print(f"MLPoly with the gradient, 24 rows a day of {FORECASTERS} forecasters, on {machine()}")
    print("      days  predict and update ms  save and load ms")
    rng = np.random.default_rng(0)
    for days in (36, 3650):
        count = 24 * (days + 3 * repeats + 8)
        target = 100 + rng.normal(size=count)
        frame = pd.DataFrame(rng.normal(target[:, None], 2, (count, FORECASTERS))).add_prefix("m")
        frame = frame.assign(time=pd.date_range("2015", periods=count, freq="h"), y=target)
        combiner, seconds = data.Combiner(learners.MLPoly(), target="y", gradient=True), []
        combiner.update(frame[: 24 * days])
        with tempfile.TemporaryDirectory() as folder:
            for start in range(24 * days, count, 24):
                day, began = frame[start : start + 24], time.perf_counter()
                combiner.predict(day.drop(columns="y"))
                combiner.update(day)
                learned = time.perf_counter()
                combiner.save(path := Path(folder) / "state.npz")
                combiner = data.Combiner.load(path, learners.MLPoly())
                seconds.append((learned - began, time.perf_counter() - learned))
        work, files = 1000 * np.median(seconds, axis=0)
        print(f"{days:10,}{work:23.0f}{files:18.0f}")


def errors(path: Path) -> pd.DataFrame:
    """Each method's RMSE, and that of the rivals in `summary`."""
    table, found = data.read_forecasts(path, target="y"), {}
    for name, learner in METHODS.items():
        for gradient in (False,) if isinstance(learner, learners.Ridge) else (False, True):
            combined = data.combine(learner, table, gradient=gradient)
            found[name, "gradient" if gradient else "plain"] = combined.mean_loss
    rivals = combined.summary().mean_loss[["uniform", "best expert", "best convex"]]
    found |= {(name, "plain"): loss for name, loss in rivals.items()}
    return (pd.Series(found) ** 0.5).round().unstack(sort=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--decimals", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--errors", type=Path, nargs="+", help="tables whose target is named y")
    parser.add_argument("--daily", action="store_true", help="time a day in a Combiner")
    options = parser.parse_args()
    for path in options.errors or ():
        print(f"{path}\n{errors(path)}")
    if options.daily:
        daily(options.repeats)
    elif not options.errors:
        speed(options.series, options.decimals, options.repeats)


if __name__ == "__main__":
    main()
