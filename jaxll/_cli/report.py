"""The folder that `jaxll run` and `jaxll merge` fill: the result, its summaries and figures."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import jaxll

if TYPE_CHECKING:
    from jaxll import Estimate, Result
    from jaxll.plot._panels import Drawn

RESULT = "result.npz"
_TABLES = ("summary.csv", "summary.md", "summary.tex", "curves.csv", "differences.csv")
_FIGURES = ("regret", "split", "weights", "sweep", "heatmap", "differences")
_IMAGE_TYPES = ("png", "pdf")
FILES = (RESULT, *_TABLES, *(f"{name}.{kind}" for name in _FIGURES for kind in _IMAGE_TYPES))
_MAX_CURVES = 16
_MAX_FACETS = 4
_MAX_PAIRS = 30
_PRINTED_ROWS = 40


def write_report(result: "Result", folder: Path) -> None:
    """Fill the folder, and delete what an earlier report there had and this one lacks."""
    from jaxll._results.tables import deliver
    from jaxll._results.text import csv_table
    from jaxll.plot._style import save_figure

    earlier = _earlier_files(folder)
    result.save(folder / RESULT)  # first, so that nothing later can lose it
    options, differences = _options(result), _differences(result)
    table = result._table(None, **options)
    shown = [table.plain(_PRINTED_ROWS), *([] if differences is None else [repr(differences)])]
    # The figures take seconds, so the numbers go out now. A closed pipe must not cost a file.
    with contextlib.suppress(OSError):
        print(*shown, sep="\n\n", flush=True)
    texts = {
        "summary.csv": csv_table(result.summary(**options), nan="NaN"),
        "summary.md": table.markdown(),
        "summary.tex": table.latex(),
        "curves.csv": result.mean(**options).to_csv(),
    }
    if differences is not None:
        texts["differences.csv"] = differences.to_csv()
        texts["summary.md"] += "\n" + differences.to_markdown()
    for name, text in texts.items():
        deliver(text, folder / name)
    pyplot = headless_pyplot()
    for name, draw in _figures(result, differences):
        figure: Any = draw().figure
        for kind in _IMAGE_TYPES:
            save_figure(figure, folder / f"{name}.{kind}")
        pyplot.close(figure)
    written = files_of(result)
    for name in {*earlier} - {*written}:
        (folder / name).unlink(missing_ok=True)
    if left := [name for name in FILES if name not in written and (folder / name).exists()]:
        warnings.warn(f"left in {folder}, but not of this run: {', '.join(left)}", stacklevel=1)
    print(f"\nWrote to {folder}: {', '.join(written)}")


def files_of(result: "Result") -> list[str]:
    """List the names that `write_report` writes for this result."""
    differences = _differences(result)
    tables = [name for name in _TABLES if name != "differences.csv" or differences is not None]
    figures = [name for name, _ in _figures(result, differences)]
    return [RESULT, *tables, *(f"{name}.{kind}" for name in figures for kind in _IMAGE_TYPES)]


def _earlier_files(folder: Path) -> list[str]:
    """Only the earlier result can tell our `heatmap.png` from a user's file of that name."""
    try:
        return files_of(jaxll.load(folder / RESULT)) if (folder / RESULT).is_file() else []
    except (ValueError, OSError, MemoryError):
        return []


def headless_pyplot() -> ModuleType:
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    return pyplot


def _options(result: "Result") -> dict[str, Any]:
    """Return what the experiment file said about intervals."""
    said = result.info.get("experiment_file", {})
    return {"over": said.get("over"), "confidence": said.get("confidence", 0.95)}


def _differences(result: "Result") -> "Estimate | None":
    """Compare all pairs of learners while they are few, and otherwise each with the first."""
    learners, options = result.axes.get("learner", ()), _options(result)
    if len(learners) < 2 or options["over"] == "learner":
        return None
    baseline = learners[0] if len(learners) > 5 else None
    return result.differences(baseline=baseline, **options).final


def _figures(
    result: "Result", differences: "Estimate | None"
) -> Iterator[tuple[str, Callable[[], "Drawn"]]]:
    """Yield the figures that suit the result's axes and stay legible, not yet drawn."""
    from jaxll import plot
    from jaxll._results.labels import is_number

    mean = result.mean(**_options(result))
    axes, count = mean.axes, mean.final.value.size
    swept = [name for name, labels in axes.items() if name != "learner" and len(labels) > 1]
    shown = mean
    facets: dict[str, Any] = {}
    if count > _MAX_CURVES // 2:
        long = [name for name in swept if "learner" not in axes or len(axes[name]) > _MAX_FACETS]
        ends = (*long, *swept[:-2])
        shown = mean.select({name: [axes[name][0], axes[name][-1]] for name in ends})
    if "learner" in axes:
        facets = dict(zip(("col", "row"), reversed(swept), strict=False))
    panels = math.prod(len(shown.axes[name]) for name in facets.values())
    if shown.final.value.size <= 2 * _MAX_CURVES * panels:
        yield "regret", functools.partial(plot.regret, shown, **facets)
    if count == 1 and result.by_task and result.meta_regret is not None:
        yield "split", functools.partial(plot.split, result, **_options(result))
    has_weights = (
        result.meta_weights is not None or getattr(result.weights, "ndim", 0) == len(axes) + 3
    )
    if count == 1 and mean.over is None and has_weights:
        yield "weights", functools.partial(plot.weights, result)
    if swept:
        x = max(reversed(swept), key=lambda name: len(axes[name]))
        labels = axes[x]
        is_wide = all(map(is_number, labels)) and 0 < 30 * min(labels) <= max(labels)
        others = [name for name in facets.values() if name != x]
        col = next((name for name in others if len(axes[name]) <= _MAX_FACETS), None)
        if count // len(labels) <= _MAX_CURVES * (len(axes[col]) if col else 1):
            yield "sweep", functools.partial(plot.sweep, mean, x=x, col=col, log_x=is_wide)
    if len(axes) == 2 and swept:
        yield "heatmap", functools.partial(plot.heatmap, mean)
    if differences is not None and differences.value.size <= _MAX_PAIRS:
        yield "differences", functools.partial(plot.differences, differences)


def throughput(result: "Result") -> str:
    """An update is one hypothesis of one representation, in one round of one seed."""
    updates, seconds, compiling = map(result.info.get, ("updates", "seconds", "compile_seconds"))
    if not (updates and seconds):
        return "Nothing was left to run."
    return (
        f"Throughput: {updates / seconds:.2e} updates/s ({updates:.2e} updates in {seconds:.2f} s "
        f"on {result.info['device']}, after {compiling:.1f} s of compilation)."
    )
