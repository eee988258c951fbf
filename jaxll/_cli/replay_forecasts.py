"""`jaxll replay --target`: a backtest of one series or many, or one more day of a saved state."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxll._core.learner import Learner
from jaxll.data import Combination, Combiner, combine, read_forecasts
from jaxll.data import _reports as reports
from jaxll.data._forecasts import wide_sheet
from jaxll.data._tables.wide import asleep_notes, means_asleep


class Replayed(NamedTuple):
    """The report of a replay, with what can be saved for the file's `rows`."""

    report: reports.Report
    keys: pd.DataFrame
    parts: list[Combination]
    rows: np.ndarray | slice

    def weights(self) -> pd.DataFrame:
        weights = np.concatenate([part.weights for part in self.parts])[self.rows]
        return reports.beside(self.keys, weights, self.parts[0].names)

    def forecasts(self) -> pd.DataFrame:
        columns = [np.column_stack([p._table.target, p.forecast, p.losses]) for p in self.parts]
        values = np.concatenate(columns)[self.rows]
        return reports.beside(self.keys, values, ["target", "forecast", "loss"])

    def save_plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        from jaxll import plot
        from jaxll.plot._style import for_paper, save_figure

        (combined,) = self.parts
        figure = Figure(figsize=(6, 5.5), dpi=200, layout="constrained")
        upper, lower = figure.subplots(2)
        plot.weights(combined, ax=for_paper(upper))
        plot.cumulative_loss(combined, baseline="uniform", ax=for_paper(lower))
        save_figure(figure, path)


def backtest(
    learner: Learner,
    file: Path,
    reading: dict[str, Any],
    method: dict[str, Any],
    timing: dict[str, Any],
) -> Replayed:
    table = read_forecasts(file, **reading)
    combined = combine(learner, table, **method, **timing)
    keys, rows = reports.row_keys(table._keys, table.labels, len(table.target)), slice(None)
    if isinstance(combined, Combination):
        return Replayed(reports.forecast_report(combined, keys, rows), keys, [combined], rows)
    return Replayed(reports.series_report(combined, keys), keys, [*combined.values()], rows)


def go_on(
    learner: Learner,
    file: Path,
    state: Path,
    reading: dict[str, Any],
    method: dict[str, Any],
    timing: dict[str, Any],
    same_code: bool,
) -> Replayed:
    """Add the file's rows to the state. The report covers every row that the state has."""
    reading = dict(reading)
    if reading["series"] is not None or reading.pop("keep_order"):
        raise ValueError("--state holds one series in order, so drop --series and --keep-order")
    asleep, experts = means_asleep(reading.pop("blanks")), reading.pop("experts")
    combiner = Combiner(
        learner, target=reading["target"], experts=experts, index=reading["index"], **method
    )
    if state.exists():
        combiner._resume(state, same_code=same_code)
    # The backtest plays every row, so it makes the checks that `update` would.
    new, combiner._history = combiner._extended(wide_sheet(file, **reading), asleep=asleep)
    combined, rows = combiner.backtest(**timing), combiner._history.positions(new)
    combiner.save(state)
    keys = reports.row_keys(new.keys(slice(None)), None, len(rows))
    report = reports.forecast_report(combined, keys, rows)
    report["notes"] = new.notes + asleep_notes(new.values) + combined.notes
    return Replayed(report, keys, [combined], rows)
