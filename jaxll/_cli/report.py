"""The folder that `jaxll run` and `jaxll merge` fill: the result, its summaries and figures."""

import contextlib
from pathlib import Path
from typing import Any

import jaxll
from jaxll._cli.output import IMAGE_TYPES, REPORT, RESULT, TABLES, note
from jaxll._results.labels import is_number
from jaxll._results.result import Result
from jaxll._results.tables import deliver
from jaxll._results.text import csv_table

_MAX_CURVES = 16
_MAX_FACETS = 4
_MAX_PAIRS = 30
_PRINTED_ROWS = 40


class Report:
    """The tables and figures that suit a result, with the intervals that its file asked for."""

    def __init__(self, result: Result) -> None:
        asked = result.info.get("experiment_file", {})
        self.options = {"over": asked.get("over"), "confidence": asked.get("confidence", 0.95)}
        self.result, self.mean, self.differences = result, result.mean(**self.options), None
        if len(learners := self.mean.axes.get("learner", ())) > 1:
            baseline = learners[0] if len(learners) > 5 else None  # all pairs, while they are few
            self.differences = result.differences(baseline=baseline, **self.options).final

    def files(self) -> list[str]:
        images = (f"{name}.{kind}" for name in self.figures() for kind in IMAGE_TYPES)
        return [RESULT, *(TABLES if self.differences else TABLES[:-1]), *images]

    def write(self, folder: Path) -> None:
        table = self.result._table(None, **self.options)
        # The figures take seconds, so the numbers go out now. A closed pipe must not cost a file.
        with contextlib.suppress(OSError):
            shown = filter(None, (table.plain(_PRINTED_ROWS), self.differences))
            print(*shown, sep="\n\n", flush=True)
        deliver(csv_table(self.result.summary(**self.options), nan="NaN"), folder / "summary.csv")
        deliver(table.latex(), folder / "summary.tex")
        self.mean.to_csv(folder / "curves.csv")
        markdown = table.markdown()
        if self.differences:
            self.differences.to_csv(folder / "differences.csv")
            markdown += "\n" + self.differences.to_markdown()
        deliver(markdown, folder / "summary.md")

        from matplotlib import pyplot

        from jaxll.plot._style import save_figure

        pyplot.switch_backend("agg")
        for name, arguments in self.figures().items():
            figure = getattr(jaxll.plot, name)(**arguments).figure
            for kind in IMAGE_TYPES:
                save_figure(figure, folder / f"{name}.{kind}")
            pyplot.close(figure)

    def figures(self) -> dict[str, dict[str, Any]]:
        """Pick the functions of `jaxll.plot` that give a legible figure, with their arguments."""
        result, mean, axes = self.result, self.mean, self.mean.axes
        swept = [name for name in axes.without("learner") if len(axes[name]) > 1]
        in_panels = swept[::-1][:2] if "learner" in axes else []
        few = [name for name in in_panels if len(axes[name]) <= _MAX_FACETS]
        # Of a crowded study, the curves show only the two ends of the other swept axes.
        ends = {name: [axes[name][0], axes[name][-1]] for name in swept if name not in few}
        shown = mean.select(ends) if axes.size > _MAX_CURVES // 2 else mean
        figures: dict[str, dict[str, Any]] = {}
        if shown.axes.without(*in_panels).size <= 2 * _MAX_CURVES:
            figures["regret"] = dict(zip(("col", "row"), in_panels, strict=False), result=shown)
        if axes.size == 1 and result.by_task and result.meta_regret is not None:
            figures["split"] = {"result": result, **self.options}
        has_weights = result.meta_weights is not None or len(result._inner_axes("weights")) == 1
        if axes.size == 1 and mean.over is None and has_weights:
            figures["weights"] = {"result": result}
        if swept:
            x = max(reversed(swept), key=lambda name: len(axes[name]))
            is_wide = all(map(is_number, axes[x])) and 0 < 30 * min(axes[x]) <= max(axes[x])
            col = next((name for name in few if name != x), None)
            if axes.without(x, col or x).size <= _MAX_CURVES:
                figures["sweep"] = {"result": mean, "x": x, "col": col, "log_x": is_wide}
        if len(axes) == 2 and swept:
            figures["heatmap"] = {"result": mean}
        if self.differences and self.differences.value.size <= _MAX_PAIRS:
            figures["differences"] = {"result": self.differences}
        return figures


def write_report(result: Result, folder: Path) -> None:
    """Fill the folder, and delete what an earlier report there had and this one lacks."""
    earlier = []
    # Only the earlier result can tell our `heatmap.png` from a user's file of that name.
    with contextlib.suppress(ValueError, OSError, MemoryError):
        if (folder / RESULT).is_file():
            earlier = Report(jaxll.load(folder / RESULT)).files()
    result.save(folder / RESULT)  # first, so that nothing later can lose it
    (report := Report(result)).write(folder)
    written = report.files()
    for name in {*earlier} - {*written}:
        (folder / name).unlink(missing_ok=True)
    if left := [name for name in REPORT if name not in written and (folder / name).exists()]:
        note(f"left in {folder}, but not of this run: {', '.join(left)}")
    print(f"\nWrote to {folder}: {', '.join(written)}")


def throughput(result: Result) -> str:
    """Report updates a second. One is a hypothesis of a representation, in a round of a seed."""
    updates, seconds, compiling = map(result.info.get, ("updates", "seconds", "compile_seconds"))
    if not (updates and seconds):
        return "Nothing was left to run."
    return (
        f"Throughput: {updates / seconds:.2e} updates/s ({updates:.2e} updates in {seconds:.2f} s "
        f"on {result.info['device']}, after {compiling:.1f} s of compilation)."
    )
