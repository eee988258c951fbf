"""The estimators on real streams of tasks: `python -m benchmarks.examples [PART] [FOLDER]`.

The parts are `bundled`, `mistakes`, `learners`, `flights` and `time`; only the last is timed.
`bundled` counts mistakes on benchmarks/streams.py, and `mistakes` on the folder's streams. It holds
`streams/*.npz`, each with `y`, `task` and one `X_name` for each representation, in playing order.
If it also holds the prototype, `baselines/heads.py`, that is played and timed too.
"""

import argparse
import operator
import pickle
import runpy
import time
from pathlib import Path

import numpy as np

import jaxll
from benchmarks.baselines import on_examples as simple
from benchmarks.streams import STREAMS
from jaxll import envs, learners
from jaxll.datasets._stumps import predict_all, stumps
from jaxll.estimators import LifelongClassifier, LifelongRegressor


class Stream:
    def __init__(self, X: dict[str, np.ndarray], y: np.ndarray, task: np.ndarray) -> None:
        self.X, self.y, self.task = X, y, task
        self.representations = {name: operator.itemgetter(name) for name in X}
        self.tasks = simple.tasks_of(task)

    def classifier(self, **options) -> LifelongClassifier:
        return LifelongClassifier(self.representations, range(self.y.max() + 1), **options)

    def play(self, model, tasks: slice = slice(None)) -> np.ndarray:
        """Predict each row, then learn it."""
        predict, predictions = getattr(model, "predict_proba", model.predict), []
        for rows in self.tasks[tasks]:
            name = self.task[rows[0]]
            for row in rows:
                x = {key: part[row : row + 1] for key, part in self.X.items()}
                predictions.append(predict(x, task=name)[0])
                model.partial_fit(x, self.y[row : row + 1], task=name)
            model.end_task(name)
        return np.array(predictions)

    def seconds_per_row(self, model, tasks: slice) -> float:
        start = time.perf_counter()
        rows = len(self.play(model, tasks))
        return (time.perf_counter() - start) / rows


class Prototype:
    """The NumPy prototype behind the estimators' methods."""

    def __init__(self, folder: Path, stream: Stream) -> None:
        heads = runpy.run_path(str(folder / "baselines" / "heads.py"))["Heads"]
        self.model = heads(stream.X, stream.y.max() + 1)
        self.end_task = self.model.end

    def predict(self, X, task):
        return [self.model.predict(task, {name: part[0] for name, part in X.items()})]

    def partial_fit(self, X, y, task):
        self.model.learn(task, {name: part[0] for name, part in X.items()}, y[0])


def streams(folder: Path) -> dict[str, Stream]:
    found = {}
    for path in sorted(folder.glob("streams/*.npz")):
        with np.load(path) as file:
            X = {key[2:]: file[key].astype(float) for key in file if key.startswith("X_")}
            found[path.stem] = Stream(X, file["y"].astype(int), file["task"])
    if not found:
        print(f"There are no streams in {folder}.")
    return found


def has_prototype(folder: Path) -> bool:
    return (folder / "baselines" / "heads.py").exists()


def verdict(is_reached: bool) -> str:
    return "reached" if is_reached else "MISSED"


def paired(stream: Stream, differences: np.ndarray) -> tuple[float, float]:
    """The mean difference in a row, and its standard error with tasks as the independent units."""
    totals = [(differences[rows] - differences.mean()).sum() for rows in stream.tasks]
    return differences.mean(), np.std(totals, ddof=1) * np.sqrt(len(totals)) / len(differences)


def with_stumps(stream: Stream) -> float:
    """The expected mistakes of `transfer_lifelong()` over decision stumps, for two classes."""
    views = {name: part.__getitem__ for name, part in stream.X.items()}
    wrong = predict_all(np.arange(len(stream.y)), views, stumps) != stream.y[:, None, None]
    lengths = [len(rows) for rows in stream.tasks]
    table = np.array([wrong[np.resize(rows, max(lengths))] for rows in stream.tasks], np.float32)
    env = envs.Table(table, task_lengths=lengths)
    result = jaxll.simulate(learners.transfer_lifelong(), env, key=0, seeds=1, record=["loss"])
    return float(result.loss[0, -1]) / len(stream.y)


def bundled(folder: Path) -> None:
    count_mistakes({name: Stream(*build()) for name, build in STREAMS.items()}, folder)


def mistakes(folder: Path) -> None:
    count_mistakes(streams(folder), folder)


def count_mistakes(played: dict[str, Stream], folder: Path) -> None:
    ours, theirs = [], []
    for name, stream in played.items():
        y, rows = stream.y, {}
        for kind in (simple.untuned, simple.tuned):
            found = kind(list(stream.X.values()), y, stream.task)
            # The tuned one may also be an untuned one.
            label, own = min((found | rows).items(), key=lambda item: item[1].mean())
            rows[f"{kind.__name__}: {label.removeprefix('untuned: ')}"] = own
        untuned, tuned = rows.values()
        if has_prototype(folder):
            rows["prototype"] = simple.mistakes(stream.play(Prototype(folder, stream)), y)
            theirs.append(rows["prototype"].mean())
        rows["no sample"] = simple.mistakes(stream.play(stream.classifier()), y)
        rows["with sample"] = simple.mistakes(stream.play(stream.classifier(sample=stream.X)), y)
        ours.append([rows["no sample"].mean(), rows["with sample"].mean()])
        print(f"{name}: mistakes in 100 rows")
        if y.max() == 1:
            print(f"  {100 * with_stumps(stream):5.1f}  stumps")
        for label, own in rows.items():
            print(f"  {100 * own.mean():5.1f}  {label}")
        for label in ("no sample", "with sample"):
            gap, error = paired(stream, 100 * (rows[label] - untuned))
            ratio = rows[label].mean() / tuned.mean()
            print(
                f"  {label}: {gap:+.1f} +- {error:.1f} against untuned, {verdict(gap <= error)}; "
                f"{ratio:.2f} of tuned",
                flush=True,
            )
    if theirs:
        for label, mean in zip(("no sample", "with sample"), np.mean(ours, 0), strict=True):
            pair = f"{100 * mean:.2f} against the prototype's {100 * np.mean(theirs):.2f}"
            print(f"average, {label}: {pair}, {verdict(mean <= np.mean(theirs))}")


def other_learners(folder: Path) -> None:
    """Mistakes in 100 rows on `envs.Examples`, with a sample."""
    rivals = {
        "default": learners.Guarded(
            learners.Pooled(learners.DecreasingHedge()), learners.every_round()
        ),
        "algorithm5": learners.algorithm5(),
        "transfer_lifelong": learners.transfer_lifelong(),
    }
    for name, stream in streams(folder).items():
        X, record = stream.X, {"mistakes": jaxll.metrics.Mistakes()}
        env = envs.Examples(
            X, stream.y, stream.task, representations=stream.representations, sample=X
        )
        for label, learner in rivals.items():
            total = jaxll.simulate(learner, env, key=0, seeds=1, record=record).metrics["mistakes"]
            print(
                f"{name:10}{label:20}{100 * float(total[0, -1]) / len(stream.y):5.1f}", flush=True
            )


def flights(folder: Path) -> None:
    days = jaxll.datasets.flights()
    X, y, day = np.asarray(days.inputs)[:, 1:], np.asarray(days.targets), np.asarray(days.task)
    stream, errors = Stream({"raw": X}, y, day), {}
    for start in ("afresh", "earlier", "pooled"):
        fits = (
            simple.ridge(simple.standard(X), y[:, None], day, 10.0**k, start) for k in range(-2, 2)
        )
        errors[f"ridge, {start}, best penalty"] = min(
            ((fit[:, 0] - y) ** 2 for fit in fits), key=sum
        )
    own = (stream.play(LifelongRegressor(stream.representations)) - y) ** 2
    print(f"flights: mean squared error\n  {own.mean():.3f}  LifelongRegressor")
    for label, theirs in errors.items():
        gap, error = paired(stream, own - theirs)
        print(f"  {theirs.mean():.3f}  {label}: {gap:+.3f} +- {error:.3f}, {verdict(gap < 0)}")
    pooled = learners.Pooled(learners.FixedDictionary())
    total = jaxll.simulate(pooled, days, key=0, seeds=1, record=["loss"]).loss
    print(f"  {float(total[0, -1]) / len(y):.3f}  Pooled(FixedDictionary())")


def noise(width: int, num_tasks: int) -> Stream:
    rng, rows = np.random.default_rng(0), np.arange(20 * num_tasks)
    return Stream({"raw": rng.normal(size=(len(rows), width))}, rows % 5, rows // 20)


def timing(folder: Path) -> None:
    print("milliseconds for a row's prediction and update, the ends of tasks included")
    for name, stream in streams(folder).items():
        model, start = stream.classifier(sample=stream.X), time.perf_counter()
        stream.play(model, slice(1))
        first, own = time.perf_counter() - start, stream.seconds_per_row(model, slice(1, 15))
        print(f"  {name:10}{1e3 * own:6.2f}, after {first:.1f} s for the first task", end="")
        if has_prototype(folder):
            theirs = stream.seconds_per_row(Prototype(folder, stream), slice(15))
            print(f"; prototype {1e3 * theirs:.2f}, {verdict(own <= theirs)}", end="")
        print(flush=True)

    stream, costs = noise(32, 400), []
    stream.play(model := stream.classifier(), slice(1))
    for tasks in (slice(1, 50), slice(50, 350), slice(350, 400)):
        costs.append((stream.seconds_per_row(model, tasks), len(pickle.dumps(model))))
    (early, small), _, (late, large) = costs
    print(f"  tasks 2 to 50: {1e3 * early:.2f} and {small} bytes; 351 to 400: ", end="")
    print(f"{1e3 * late:.2f} and {large} bytes, {verdict(late < 1.2 * early and large <= small)}")

    for width in (2048, 4096):
        seconds = []
        for stream in (noise(width // 10, 20), noise(width, 3)):
            stream.play(model := stream.classifier(), slice(1))
            seconds.append(stream.seconds_per_row(model, slice(1, None)))
        ratio = seconds[1] / seconds[0]
        print(f"  width {width // 10}: {1e3 * seconds[0]:.2f}; {width}: ", end="")
        print(f"{1e3 * seconds[1]:.2f}, {ratio:.0f} times, {verdict(ratio <= 100)}", flush=True)


PARTS = {
    "bundled": bundled,
    "mistakes": mistakes,
    "learners": other_learners,
    "flights": flights,
    "time": timing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="all", choices=[*PARTS, "all"])
    beside = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("folder", nargs="?", type=Path, default=beside)
    arguments = parser.parse_args()
    for part in PARTS if arguments.part == "all" else [arguments.part]:
        PARTS[part](arguments.folder)
